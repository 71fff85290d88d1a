"""Input tables: Parquet or CSV, each a file or a folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import IntegralType

from nl_spark.cli.columns import Kind, Request
from nl_spark.cli.delimited import CsvTable, Dialect, inspect, opening_lines
from nl_spark.cli.locations import Location
from nl_spark.errors import InputError

PARQUET_MAGIC = "PAR1"
DAMAGED = re.compile(r"Encountered error while reading file \S+|\S+ is not a Parquet file")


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
    # Of Spark's wildcards only * stays one: brackets and the rest occur in ordinary names.
    pattern = re.sub(r"([\\\[\]{}?])", r"\\\1", request.location.uri)
    with _reading(request.location):
        files = spark.read.text(pattern).inputFiles()
        if not files:
            raise InputError(
                f"{request.location} holds no data (Spark skips names that begin with _ or .)"
            )
        if not any(file.lower().endswith(".parquet") for file in files):
            lines = opening_lines(spark, pattern, dialect)
            if not (lines and lines[0].startswith(PARQUET_MAGIC) and not lines[0].isprintable()):
                return CsvTable(spark, request, pattern, lines, dialect, len(files) > 1)
        table = spark.read.parquet(pattern)
        return table.toDF(*request.respell(table.columns))


def _has_integer_ids(table: DataFrame | CsvTable, request: Request) -> bool:
    if isinstance(table, CsvTable):
        return table.has_integer_ids()
    ids = [column for column in table.schema if request.kinds.get(column.name) is Kind.ID]
    return all(isinstance(column.dataType, IntegralType) for column in ids)


@contextmanager
def naming_damaged_files() -> Iterator[None]:
    """Spark opens most files of a folder only when their rows are needed, and may fail then."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if damaged := DAMAGED.search(str(error)):
            raise InputError(damaged[0]) from error
        raise


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    """Report in one line that Spark cannot open a table."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        if "PATH_NOT_FOUND" in text:
            raise InputError(f"{location} does not exist") from error
        causes = re.findall(r"(?:Exception|Error): (.+)", text) or text.splitlines()[:1]
        raise InputError(f"cannot read {location}: {causes[-1][:300]}") from error
