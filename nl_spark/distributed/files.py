"""What Spark's file readers and writers need to be told, and how they answer."""

import re
from collections.abc import Callable

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession


def literal(path: str, but: str = "") -> str:
    """Escape what Spark's readers, unlike its writers, take for wildcards, `but` for these."""
    return re.sub(r"[\\*?\[\]{}]", lambda mark: mark[0] if mark[0] in but else f"\\{mark[0]}", path)


def twice(pattern: str) -> list[str]:
    """For a path that may be absent: named once, it would make Spark 4 log a whole stack trace."""
    return [pattern] * 2


def unless_absent(read: Callable[[], list]) -> list:
    """What `read` finds, or nothing if its path does not exist."""
    try:
        return read()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return []


def files_under(spark: SparkSession, pattern: str) -> list[str]:
    """The URIs of the files at any depth, but for those whose names begin with _ or a dot."""
    reader = spark.read.option("recursiveFileLookup", True)
    return unless_absent(lambda: reader.text(twice(pattern)).inputFiles())


def one_row(spark: SparkSession, *columns: Column) -> DataFrame:
    """A row of constants, which is written as one file and starts no Python worker."""
    return spark.range(0, 1, numPartitions=1).select(*columns)
