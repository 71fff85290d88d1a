"""Input tables: a catalog's, or Delta, Parquet, JSON lines or CSV, each known by its content."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from nl_spark.cli.failures import SetupError
from nl_spark.cli.locations import Location, Table, is_delta
from nl_spark.cli.reading import text
from nl_spark.cli.reading.columns import Request
from nl_spark.cli.reading.delimited import CsvTable, inspect
from nl_spark.cli.reading.layout import Dialect, find_layout
from nl_spark.errors import SHOWN, InputError, few

PARQUET_MAGIC = "PAR1"
JSON_NAME, JSON_LINE = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.I), re.compile(r'\[?\s*\{\s*"')
CORRUPT = "_nl_spark_corrupt"
DAMAGED = re.compile(r"Encountered error while reading file \S+|\S+ is not a Parquet file")
NO_DELTA = re.compile(
    r"data source: delta|DELTA_CONFIGURE_SPARK_SESSION|Cannot find catalog plugin.*Delta"
)


def read_tables(
    spark: SparkSession, requests: Sequence[Request], dialect: Dialect, *, text_ids: bool = False
) -> list[DataFrame]:
    """Read tables that refer to the same nodes, and so must agree on the type of an id.

    Ids in CSV become integers only if every id of every table is one, and `text_ids` is false.
    """
    tables = [_open(spark, request, dialect) for request in requests]
    inspect([table for table in tables if isinstance(table, CsvTable)])
    integer_ids = not text_ids and all(map(_has_integer_ids, tables, requests))
    return [
        table.converted(integer_ids) if isinstance(table, CsvTable) else table for table in tables
    ]


def _open(spark: SparkSession, request: Request, dialect: Dialect) -> DataFrame | CsvTable:
    location = request.location
    with _reading(location):
        if isinstance(location, Table):
            table = spark.read.table(location.name)
        elif is_delta(spark, location):
            table = spark.read.format("delta").load(location.uri)
        else:
            return _open_files(spark, request, location, dialect)
        return _respelt(table, request)


def _open_files(
    spark: SparkSession, request: Request, location: Location, dialect: Dialect
) -> DataFrame | CsvTable:
    pattern = location.pattern
    files = spark.read.text(pattern).inputFiles()
    if not files:
        raise InputError(f"{location} holds no data (Spark skips names that begin with _ or .)")
    parquet = any(file.lower().endswith(".parquet") for file in files)
    lines = [] if parquet else text.opening_lines(spark, pattern, dialect)
    first = lines[0] if lines else ""
    if parquet or (first.startswith(PARQUET_MAGIC) and not first.isprintable()):
        return _respelt(spark.read.parquet(pattern), request)
    if first and (JSON_NAME.search(files[0]) or JSON_LINE.match(first)):
        return _respelt(_json(spark, location, first, dialect), request)
    if times := dialect.option("timestampformat", "dateformat"):  # A wrong one fails here.
        spark.range(1).select(F.date_format(F.current_timestamp(), times)).collect()
    layout = find_layout(request, lines, dialect)
    return CsvTable(request, layout, text.cells(spark, pattern, layout, dialect), dialect)


def _json(spark: SparkSession, location: Location, first: str, dialect: Dialect) -> DataFrame:
    """Spark infers the types from every line, so a corrupt one shows in the schema."""
    fixed = {"mode": "PERMISSIVE", "samplingRatio": "1", "columnNameOfCorruptRecord": CORRUPT}
    # Not the user's to say: given JSON lines, it would read the first and drop the rest.
    fixed["multiLine"] = str(first.lstrip()[0] == "[" and first.rstrip()[-1] != "]")
    table = spark.read.options(**dialect.json).options(**fixed).json(location.pattern)
    if CORRUPT not in table.columns:
        return table
    found = []
    if len(table.columns) > 1:  # Spark refuses to read that column alone.
        found = [row[CORRUPT][:60] for row in table.where(F.isnotnull(CORRUPT)).head(SHOWN + 1)]
    raise InputError(
        f"{location} has lines that are not JSON objects{f' ({few(found)})' * bool(found)}: "
        "write one object a line"
    )


def _respelt(table: DataFrame, request: Request) -> DataFrame:
    return table.toDF(*request.respell(table.columns))


def _has_integer_ids(table: DataFrame | CsvTable, request: Request) -> bool:
    if isinstance(table, CsvTable):
        return table.has_integer_ids()
    ids = [column for column in table.schema if column.name in request.ids]
    return all(isinstance(column.dataType, IntegralType) for column in ids)


@contextmanager
def naming_causes() -> Iterator[None]:
    """Spark opens most files, and loads a format, only when they are needed, and may fail then."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if NO_DELTA.search(str(error)):
            raise SetupError(
                "this Spark cannot use Delta tables: give it the jar and the two settings "
                "that conf/delta.properties shows"
            ) from error
        if damaged := DAMAGED.search(str(error)):
            raise InputError(damaged[0]) from error
        raise


@contextmanager
def _reading(location: Location | Table) -> Iterator[None]:
    """Report in one line that Spark cannot open a table."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        message = str(error)
        if NO_DELTA.search(message):
            raise
        if re.search("PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND", message):
            raise InputError(f"{location} does not exist") from error
        causes = re.findall(r"(?:Exception|Error): (.+)", message) or message.splitlines()[:1]
        raise InputError(f"cannot read {location}: {causes[-1][:300]}") from error
