"""Counts for each node of a stacked table. Each takes a shuffle, which the survey does without."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nl_spark.distributed.inputs.columns import common_id_type


class RowsPerNode(NamedTuple):
    observed: int  # nodes with a row that counts: it has weight, and a label if any has
    repeated: int  # nodes with several


def rows_per_node(table: DataFrame) -> RowsPerNode:
    rows = table.where("not is_edge")
    if "label" in table.columns:
        rows = rows.where("label is not null")
    if "row_weight" in table.columns:
        rows = rows.where("row_weight > 0")
    nodes = rows.groupBy("id").agg(F.count("*").alias("n"))
    return RowsPerNode(*nodes.selectExpr("count(*)", "count_if(n > 1)").collect()[0])


def known_nodes(table: DataFrame, earlier: DataFrame) -> int:
    """How many of the `earlier` nodes have a row in the table."""
    key = f"cast(id as {common_id_type(table, earlier)}) as id"
    present = table.where("not is_edge").selectExpr(key)
    return earlier.selectExpr(key).join(present, "id", "left_semi").count()
