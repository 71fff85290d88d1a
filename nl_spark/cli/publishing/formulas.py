"""Text in CSV that a spreadsheet would run as a formula gets an apostrophe in front."""

import logging
import re

from pyspark.sql import DataFrame
from pyspark.sql.types import StringType

from nl_spark.cli.reading.columns import by_position
from nl_spark.cli.reading.notation import FORMULA, GROUPED

log = logging.getLogger(__name__)


def without_formulas(table: DataFrame, title: str) -> DataFrame:
    """The table with such cells and headings escaped. A query counts them, if it has any text."""
    numbered = by_position(table)
    tests = {
        field.name: _is_formula(field.name)
        for field in numbered.schema
        if isinstance(field.dataType, StringType)
    }
    headings = [f"'{name}" if re.match(FORMULA, name) else name for name in table.columns]
    count = sum(new != old for new, old in zip(headings, table.columns, strict=True))
    if tests:
        counts = numbered.selectExpr(*(f"count_if({test})" for test in tests.values()))
        count += sum(counts.collect()[0])
    if not count:
        return table
    log.info("%s: %d cell(s) that a spreadsheet would run now begin with '", title, count)
    values = (
        f"if({tests[cell]}, concat(char(39), {cell}), {cell})" if cell in tests else cell
        for cell in numbered.columns
    )
    return numbered.selectExpr(*values).toDF(*headings)


def _is_formula(cell: str) -> str:
    """The columns that a job only passes on are text, and their signed numbers must stay."""
    no_number = " and ".join(notation.violated(cell) for notation in GROUPED.values())
    return f"{cell} rlike r'^{FORMULA}' and {no_number}"
