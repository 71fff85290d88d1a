"""The nodes, the edges and a model refer to the same nodes, so they must agree on every id."""

import logging
from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, IntegralType

from nl_spark.cli.reading import spelling
from nl_spark.cli.reading.columns import NAMING, Kind, Request, by_position
from nl_spark.cli.reading.delimited import CsvTable
from nl_spark.cli.reading.text import TIGHT, mark_of
from nl_spark.errors import InputError

log = logging.getLogger(__name__)

Opened = DataFrame | CsvTable


def reconciled(
    requests: Sequence[Request], opened: Sequence[Opened], fitted: Mapping[Kind, DataFrame]
) -> list[DataFrame]:
    """The inspected tables, with one type and one spelling for an id or a key.

    Ids in CSV become integers only if every id of every table and of the model is one.
    """
    tables = [
        table if isinstance(table, CsvTable) else _without_doubles(table, request)
        for request, table in zip(requests, opened, strict=True)
    ]
    text_ids = [fitted[Kind.ID]] if Kind.ID in fitted and not _integers(fitted[Kind.ID]) else []
    for request, table in zip(requests, tables, strict=True):
        if isinstance(table, CsvTable) and table.marks:
            _tell_rows_from_comments(table, request, text_ids)
        text_ids += _text_ids(table, request)
    frames = [
        table.converted(integer_ids=not text_ids) if isinstance(table, CsvTable) else table
        for table in tables
    ]
    for kind in NAMING if text_ids else [Kind.TEXT]:
        frames = _spelt_alike(kind, requests, tables, frames, fitted.get(kind))
    return frames


def _tell_rows_from_comments(
    table: CsvTable, request: Request, node_ids: Sequence[DataFrame]
) -> None:
    """A line that begins with # is an edge if some node's id begins in the same way."""
    if len(request.ids) < 2:
        if TIGHT in table.marks:
            raise InputError(
                f"{table.comments(TIGHT)} in {table.location} could be rows or comments: put "
                "commas or tabs between the fields of rows, or a space after a comment's #"
            )
        return
    marks: set[str] = set()
    if node_ids and table.names[0] in request.ids:
        found = spelling.stacked(node_ids).selectExpr(mark_of("name")).distinct().collect()
        marks = table.marks & {mark for (mark,) in found}
    if marks:
        table.admit(marks)
    if TIGHT in table.marks - marks:
        log.warning(
            "skipped %s in %s as comments: no node's id begins with #",
            table.comments(TIGHT),
            table.location,
        )


def _spelt_alike(
    kind: Kind,
    requests: Sequence[Request],
    tables: Sequence[Opened],
    frames: Sequence[DataFrame],
    fitted: DataFrame | None,
) -> list[DataFrame]:
    """CSV follows the model, typed tables and earlier CSV. The joins are made only if needed."""
    frames = list(frames)
    known = [] if fitted is None else [fitted]
    csv: dict[int, list[str]] = {}
    varies = False
    for at, (request, table) in enumerate(zip(requests, tables, strict=True)):
        names = [name for name in frames[at].columns if request.kinds.get(name) is kind]
        if not isinstance(table, CsvTable):
            known += _columns(table, names)
        elif names:
            csv[at] = names
            varies |= any(map(table.has_variants, names))
    if csv and (varies or any(map(spelling.has_variants, known))):
        for at, names in csv.items():
            if known:
                frames[at] = spelling.respelt(frames[at], names, spelling.stacked(known))
            known += _columns(frames[at], names)
    return frames


def _without_doubles(table: DataFrame, request: Request) -> DataFrame:
    """Integers for ids that JSON or Parquet holds as 7.0. The estimator refuses other doubles."""
    doubles = [
        f"c{at}"
        for at, field in enumerate(table.schema)
        if field.name in request.ids and isinstance(field.dataType, DoubleType)
    ]
    if not doubles:
        return table
    numbered = by_position(table)
    inexact = " or ".join(f"{cell} != rint({cell}) or abs({cell}) >= 1e15" for cell in doubles)
    if not numbered.where(inexact).isEmpty():
        return table
    whole = numbered.withColumns({cell: F.col(cell).cast("bigint") for cell in doubles})
    return whole.toDF(*table.columns)


def _text_ids(table: Opened, request: Request) -> list[DataFrame]:
    """The table's columns of ids, if they are not integers."""
    if isinstance(table, CsvTable):
        return [] if table.has_integer_ids() else [table.text.select(cell) for cell in table.ids]
    return [column for column in _columns(table, request.ids) if not _integers(column)]


def _integers(column: DataFrame) -> bool:
    return isinstance(column.schema[0].dataType, IntegralType)


def _columns(table: DataFrame, names: Sequence[str]) -> list[DataFrame]:
    """A frame for each of these columns that the table has."""
    wanted = (f"c{at}" for at, name in enumerate(table.columns) if name in names)
    return [by_position(table).select(cell) for cell in wanted]
