"""Keep DataFrames: compute them once, and cut their lineage."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession


@contextmanager
def keeping(spark: SparkSession, checkpoint: str | None, *, whole: bool = False) -> Iterator[None]:
    """The scope of one fit or prediction."""
    yield


def keep(frame: DataFrame, *, eager: bool = True, lasting: bool = False) -> DataFrame:
    """The same rows, computed once. A `lasting` frame is a result, and outlives the scope."""
    return frame.localCheckpoint(eager=eager)


def settle(frame: DataFrame) -> tuple[DataFrame, int]:
    """Keep a frame and count it, in a loop of self-joins.

    A checkpoint inherits its plan's size estimate, whose digits multiply with every self-join
    until planning stalls. Taken from a filled cache, it inherits the true size.
    """
    frame.persist()
    try:
        count = frame.count()
        return frame.select("*").localCheckpoint(), count
    finally:
        frame.unpersist()
