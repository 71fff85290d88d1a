"""Models for nodes that were not in the fit. A link leads from a new node to a fitted one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nl_spark.distributed.chain import nearest_in_time
from nl_spark.distributed.neighbours import nearest, weighted
from nl_spark.distributed.tasks import Batches, matrix, vectors
from nl_spark.graphs import Weighting
from nl_spark.penalties import Penalty
from nl_spark.weber import best_points


def links_by_distance(
    queries: DataFrame, points: DataFrame, k: int, *, spherical: bool, weighting: Weighting
) -> DataFrame:
    """Links (src, dst, weight) to the k nearest points, weighted as the fit's edges were."""
    return weighted(nearest(queries, points, k, spherical=spherical), weighting)


def links_by_time(queries: DataFrame, times: DataFrame) -> DataFrame:
    """One link each: the Weber point of the two neighbours on a chain is the nearer of them."""
    return nearest_in_time(queries, times).withColumn("weight", F.lit(1.0))


def weber_points(links: DataFrame, fitted: DataFrame, penalty: Penalty | None = None) -> DataFrame:
    """The (id, x, cluster) of every new node that has a positive link to a node with an x."""
    known = fitted.where("x is not null").selectExpr("id as dst", "x", "cluster")
    neighbours = (
        links.where("weight > 0")
        .join(known, "dst")
        .groupBy(F.col("src").alias("id"))
        # Sorted, so that the smaller id wins where several points are equally good.
        .agg(F.expr("sort_array(collect_list(struct(dst, weight, x, cluster))) as around"))
        .selectExpr("id", "around.weight", "around.x", "around.cluster")
    )
    id_type = links.schema["src"].dataType.simpleString()
    cluster_type = fitted.schema["cluster"].dataType.simpleString()
    schema = f"id {id_type}, x array<double>, cluster {cluster_type}"
    return neighbours.mapInArrow(partial(_solve, penalty), schema)


def _solve(penalty: Penalty | None, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        weights = batch["weight"].flatten().to_numpy()
        starts = np.append(0, batch["weight"].value_lengths().to_numpy().cumsum())
        points = matrix(batch["x"].flatten(), len(batch["x"][0][0]))
        x, closest = best_points(points, starts, np.arange(len(weights)), weights, penalty)
        columns = [batch["id"], vectors(x), batch["cluster"].flatten().take(closest)]
        yield pa.RecordBatch.from_arrays(columns, ["id", "x", "cluster"])
