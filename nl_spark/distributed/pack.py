"""Turn a stacked table into Blocks, which do not depend on the order of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nl_spark.checks import simple_edges
from nl_spark.distributed.exchange import PARCELS, parcel
from nl_spark.distributed.inputs import Selection, unstack
from nl_spark.distributed.scales import Scales
from nl_spark.distributed.survey import unknown_nodes
from nl_spark.distributed.tasks import Batches, matrix, note_batch, run_tasks
from nl_spark.errors import SHOWN
from nl_spark.solver.block import Block

HOLD_OUT = ("nodes", "rows")
_FOLDS = 5


def with_draws(rows: DataFrame, labelled: bool, hold_out: str, seed: int) -> DataFrame:
    """Add `draw`, which orders a node's rows by their content, and `held_out`."""
    content = "features, label" if labelled else "features"
    unit = "id" if hold_out == "nodes" else f"id, {content}"
    held_out = f"pmod(xxhash64({unit}, {seed:d}L), {_FOLDS}) = 0" if labelled else "false"
    return rows.selectExpr("*", f"xxhash64({content}) as draw", f"{held_out} as held_out")


@dataclass(frozen=True)
class Packer:
    selection: Selection
    width: int
    scales: Scales | None
    combine: str | None

    def distribute(
        self, table: DataFrame, assignment: DataFrame, slots: Sequence[int]
    ) -> DataFrame:
        """Every block as parcels and one note. A cut edge goes to the blocks of both its ends."""
        for end in ("id", "dst"):
            # A row has no dst. Its own id stands in, where a null would send all rows to one task.
            table = table.withColumn("hashed", F.xxhash64(F.coalesce(end, "id")))
            table = table.join(assignment.toDF("hashed", f"{end}_block"), "hashed")
        routed = table.drop("hashed").selectExpr(
            "*", "explode(array_distinct(array(id_block, dst_block))) as block"
        )
        slot = F.expr(f"array({', '.join(f'{slot}L' for slot in slots)})[block]")

        def pack(batches: Batches) -> Iterator[pa.RecordBatch]:
            if received := list(batches):
                part = pa.Table.from_batches(received)
                for index in pc.unique(part["block"]).to_pylist():
                    block = self.block(part.filter(pc.equal(part["block"], index)), index)
                    for row in parcel(block, slots[index]):
                        yield pa.RecordBatch.from_pylist([row], schema=PARCELS)
                    yield note_batch(index, PARCELS)

        return run_tasks(routed.repartition(len(slots), slot), pack, PARCELS)

    def block(self, table: pa.Table, index: int = 0) -> Block:
        """Inside a task: the rows of one block, and every edge with an end in it."""
        rows, edges = unstack(table)
        rows = rows.sort_by([("id", "ascending"), ("draw", "ascending")])
        # `known` also has the far ends of cut edges; a place in it ranks an id.
        ends = [rows["id"], edges["id"], edges["dst"]]
        known = pc.unique(pa.concat_arrays([end.combine_chunks() for end in ends])).sort()
        observed, src, dst = (pc.index_in(end, known).to_numpy().astype(np.int64) for end in ends)
        ids = known.to_numpy(zero_copy_only=False)

        home = np.full(len(ids), index)
        if "block" in table.column_names:
            home[src], home[dst] = edges["id_block"].to_numpy(), edges["dst_block"].to_numpy()
        ours = home == index
        if (unknown := ours & (np.bincount(observed, minlength=len(ids)) == 0)).any():
            raise unknown_nodes(ids[unknown][: SHOWN + 1].tolist(), self.selection)
        place = np.cumsum(ours) - 1

        src, dst, weight = simple_edges(
            ids, src, dst, edges["weight"].to_numpy(), self.combine, self.selection.weight_title
        )
        inside = ours[src] & ours[dst]
        near, far = (np.where(ours[src], a, b)[~inside] for a, b in [(src, dst), (dst, src)])
        by_block = np.argsort(home[far], kind="stable")

        features = matrix(rows["features"], self.width)
        return Block(
            ids=ids[ours],
            node=place[observed],
            features=np.array(features)
            if self.scales is None
            else self.scales.standardise(features),
            labels=None if self.selection.label is None else np.array(rows["label"].to_numpy()),
            held_out=rows["held_out"].to_numpy(),
            src=place[src[inside]],
            dst=place[dst[inside]],
            weight=weight[inside],
            index=index,
            cut_node=place[near[by_block]],
            cut_block=home[far[by_block]],
            cut_weight=weight[~inside][by_block],
        )
