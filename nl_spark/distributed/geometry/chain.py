"""Neighbours in time, for DataFrames with `id`, `time` (double) and `key`. Ties go by id.

A window over a key would sort all its rows in one task. So time is cut into spans, and each span
borrows the fitted rows just before and after it.
"""

import math

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

ROWS_PER_SPAN = 1_000_000
QUANTILE_ACCURACY = 10_000


def chain_graph(times: DataFrame, *, count: int | None = None) -> DataFrame:
    """Edges (src < dst, weight 1) from each row to the next in time with the same key.

    `count` is the number of rows, for a caller who knows it.
    """
    rows = _in_spans(times.selectExpr("key", "time", "struct(time, id) as node"), count)
    earlier = F.lag("node.id").over(Window.partitionBy("key", "span").orderBy("node"))
    pairs = rows.select("own", "node.id", earlier.alias("earlier"))
    return pairs.where("own and earlier is not null").selectExpr(
        "least(id, earlier) as src", "greatest(id, earlier) as dst", "1D as weight"
    )


def nearest_in_time(queries: DataFrame, times: DataFrame) -> DataFrame:
    """Each query (src) with the nearest row in time that has its key (dst); earlier wins a tie."""
    fitted = times.selectExpr("key", "time", "struct(time, id) as node")
    asking = queries.selectExpr("key", "time", "id as src")
    rows = _in_spans(fitted.unionByName(asking, allowMissingColumns=True), None)
    # Both frames grow from the first row on: one that shrinks would cost quadratic time.
    span = Window.partitionBy("key", "span")
    around = rows.select(
        "src",
        "time",
        F.max("node").over(span.orderBy("time")).alias("before"),
        F.min("node").over(span.orderBy(F.desc("time"))).alias("after"),
    )
    return around.selectExpr(
        "src", "if(before is null or after.time - time < time - before.time, after, before).id dst"
    ).where("src is not null and dst is not null")


def _in_spans(rows: DataFrame, count: int | None) -> DataFrame:
    """Number the rows' spans, and add the borrowed rows, which are not `own`."""
    spans = math.ceil((rows.count() if count is None else count) / ROWS_PER_SPAN)
    rows = rows.withColumn("own", F.lit(True))
    if spans <= 1:
        # Always false. Spark would drop a constant, then warn of a window without partitions.
        return rows.withColumn("span", F.isnull("time") | F.isnan("time"))
    shares = [i / spans for i in range(1, spans)]
    cuts = sorted(set(rows.approxQuantile("time", shares, 1 / max(QUANTILE_ACCURACY, 10 * spans))))
    rows = rows.withColumn("span", F.expr(_span_of_time(cuts, 0)))

    ends = rows.groupBy("key", "span").agg(F.min("node").alias("head"), F.max("node").alias("tail"))
    key = Window.partitionBy("key", F.col("span") < 0)  # likewise, for a constant key
    before = F.max("tail").over(key.orderBy("span").rowsBetween(Window.unboundedPreceding, -1))
    after = F.min("head").over(
        key.orderBy(F.desc("span")).rowsBetween(Window.unboundedPreceding, -1)
    )
    borrowed = (
        ends.select("key", "span", F.array(before, after).alias("nodes"))
        .selectExpr("key", "span", "explode(nodes) as node")
        .where("node is not null")
        .selectExpr("*", "node.time", "false as own")
    )
    return rows.unionByName(borrowed, allowMissingColumns=True)


def _span_of_time(cuts: list[float], first: int) -> str:
    """A binary search among the cuts, in SQL."""
    if not cuts:
        return str(first)
    half = len(cuts) // 2
    below = _span_of_time(cuts[:half], first)
    above = _span_of_time(cuts[half + 1 :], first + half + 1)
    return f"if(time < {float(cuts[half])!r}D, {below}, {above})"
