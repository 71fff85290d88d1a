"""Ids and keys that one program writes otherwise than another, as SQL on a column of text.

Among text, 7.0 may well be an id of its own, as 7.1 and 7.10 are. So it stays as it is written,
unless the model or another table knows that id by exactly one other spelling.
"""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nl_spark.cli.reading.columns import by_position
from nl_spark.cli.reading.notation import FORMULA, NO_BREAK

# A double holds 15 digits for certain. Three zeros could be thousands.
_DECIMAL = "^(0|-?[1-9][0-9]{0,14})[.,](00?|0{4,})$"
_ESCAPE = rf"^\x27(?={FORMULA})"  # The apostrophe of a job's own CSV.
_PADDING = f"^ *[{NO_BREAK}][ {NO_BREAK}]*|[ {NO_BREAK}]*[{NO_BREAK}] *$"


def with_plain_spaces(cell: str) -> str:
    """No-break spaces become spaces, and at either end they go. ASCII is spared the work."""
    trimmed = f"regexp_replace({cell}, '{_PADDING}', '')"
    spaced = f"translate({trimmed}, '{NO_BREAK}', '{' ' * len(NO_BREAK)}')"
    return f"if(octet_length({cell}) = length({cell}), {cell}, {spaced})"


def without_decimals(cell: str) -> str:
    """7 for 7.0, which is how pandas writes a column of integers that once held a null."""
    return f"regexp_replace({cell}, '{_DECIMAL}', '$1')"


def is_variant(cell: str) -> str:
    """Whether text with plain spaces has a plainer spelling."""
    return f"{cell} rlike r'{_DECIMAL}|{_ESCAPE}'"


def has_variants(names: DataFrame) -> bool:
    """Whether a frame of one column holds text that has a plainer spelling."""
    if names.dtypes[0][1] != "string":
        return False
    return not names.toDF("name").where(f"name != {_plain('name')}").isEmpty()


def stacked(columns: Sequence[DataFrame]) -> DataFrame:
    """Frames of one column, as the one column of text `name`."""
    texts = (column.toDF("name").selectExpr("string(name) as name") for column in columns)
    return reduce(lambda both, one: both.union(one), texts)


def respelt(table: DataFrame, columns: Sequence[str], known: DataFrame) -> DataFrame:
    """The rows in their order, with these columns spelt as the `name`s of `known` are."""
    spellings = (
        known.groupBy(F.expr(_plain("name")).alias("plain"))
        .agg(F.min("name").alias("spelling"), F.max("name").alias("last"))
        .where("spelling = last")
        .drop("last")
    )
    numbered = by_position(table)
    rows = numbered.withColumn("position", F.monotonically_increasing_id())
    for cell in (f"c{table.columns.index(name)}" for name in columns):
        rows = rows.withColumn("plain", F.expr(_plain(cell))).join(spellings, "plain", "left")
        rows = rows.withColumn(cell, F.coalesce("spelling", cell)).drop("plain", "spelling")
    return rows.orderBy("position").select(*numbered.columns).toDF(*table.columns)


def _plain(cell: str) -> str:
    return without_decimals(f"regexp_replace({with_plain_spaces(cell)}, r'{_ESCAPE}', '')")
