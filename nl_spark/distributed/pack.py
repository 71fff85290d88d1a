"""Bring each row of a stacked table to the task that makes its Block."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from nl_spark.distributed.assemble import Assembly, Packer
from nl_spark.distributed.inputs import joined_up
from nl_spark.distributed.tasks import Batches
from nl_spark.solver.block import Block

HOLD_OUT = ("nodes", "rows")
_FOLDS = 5
_BROADCAST_ROWS = 500_000  # an assignment this short takes the driver some 30 MB
_DRAWS = 40  # tries a partition; the chance of missing one is e^-40


def with_draws(rows: DataFrame, labelled: bool, hold_out: str, seed: int) -> DataFrame:
    """Add `draw`, which orders a node's rows by their content, and `held_out`."""
    content = "features, label" if labelled else "features"
    unit = "id" if hold_out == "nodes" else f"id, {content}"
    held_out = f"pmod(xxhash64({unit}, {seed:d}L), {_FOLDS}) = 0" if labelled else "false"
    content += "".join(f", {name}" for name in ("row_weight", "exposure") if name in rows.columns)
    return rows.selectExpr("*", f"xxhash64({content}) as draw", f"{held_out} as held_out")


def find_slots(spark: SparkSession, blocks: int) -> list[int]:
    """For each block, a number that Spark hashes to a partition of its own.

    Hashing the blocks' indexes would leave a third of the tasks idle and give others several.
    """
    candidates = spark.range(0, _DRAWS * blocks, numPartitions=1)
    slots = candidates.groupBy(F.expr(f"pmod(hash(id), {blocks})")).min("id").collect()
    return [slot for _, slot in sorted(slots)]


def route(table: DataFrame, n_rows: int, assignment: DataFrame, slots: Sequence[int]) -> DataFrame:
    """A partition for each block. A cut edge goes to the blocks of both its ends."""
    # Either way the table's wide rows are not sorted, and a broadcast spares them a shuffle.
    assignment = assignment.hint("broadcast" if n_rows <= _BROADCAST_ROWS else "shuffle_hash")

    def with_block(frame: DataFrame, end: str) -> DataFrame:
        blocks = assignment.select("key", "block").toDF("hashed", f"{end}_block")
        return frame.withColumn("hashed", F.xxhash64(end)).join(blocks, "hashed").drop("hashed")

    table = table.drop("stray")
    rows = with_block(table.where("not is_edge"), "id").selectExpr("*", "id_block as block")
    narrow = [name for name in table.columns if name in ("id", "dst", "weight", "start", "is_edge")]
    edges = with_block(with_block(table.where("is_edge").select(narrow), "id"), "dst").selectExpr(
        "*", "explode(array_distinct(array(id_block, dst_block))) as block"
    )
    slot = F.expr(f"array({', '.join(f'{slot}L' for slot in slots)})[block]")
    return joined_up(rows, edges).repartition(len(slots), slot)


def blocks_in(packer: Packer, batches: Batches) -> Iterator[Block]:
    """Inside a task: the blocks of a routed partition, or the one block of a whole table."""
    assemblies: dict[int, Assembly] = {}
    for batch in batches:
        table = pa.Table.from_batches([batch])
        indexes = pc.unique(table["block"]).to_pylist() if "block" in table.column_names else [0]
        for index in indexes:
            part = table.filter(pc.equal(table["block"], index)) if len(indexes) > 1 else table
            assemblies.setdefault(index, Assembly(packer, index)).add(part)
    while assemblies:
        block = assemblies.popitem()[1].block()
        pa.default_memory_pool().release_unused()  # the solver cannot use what Arrow holds back
        yield block
