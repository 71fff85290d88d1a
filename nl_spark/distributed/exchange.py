"""Blocks on Spark, and their rounds.

Everything a block owns or is sent is a pickle, cut into rows (slot, sender, part, data) so that the
JVM never holds one huge value. The blocks themselves never change: they are cached, already
partitioned, and stay out of every shuffle. A round joins them with the last round's state and mail,
and takes three Spark jobs: the shuffle of those, the step, and fetching its reports.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from nl_spark.distributed.tasks import read_notes
from nl_spark.errors import InputError
from nl_spark.solver.block import Block, Mail, Relay, Step

PARCELS = pa.schema(
    [
        ("slot", pa.int64()),
        ("sender", pa.int64()),
        ("part", pa.int64()),
        ("data", pa.binary()),
        ("note", pa.binary()),
    ]
)
OWN = -1  # the sender of a block and of its state
PART_BYTES = 8 << 20
_DRAWS = 40  # tries a partition; the chance of missing one is e^-40


def find_slots(spark: SparkSession, blocks: int) -> list[int]:
    """For each block, a number that Spark hashes to a partition of its own.

    Hashing the blocks' indexes would leave a third of the tasks idle and give others several.
    """
    candidates = spark.range(0, _DRAWS * blocks, numPartitions=1)
    slots = candidates.groupBy(F.expr(f"pmod(hash(id), {blocks})")).min("id").collect()
    return [slot for _, slot in sorted(slots)]


def parcel(content: object, slot: int, sender: int = OWN) -> Iterator[dict[str, Any]]:
    """The rows that carry an object to a slot."""
    data = cloudpickle.dumps(content)
    for part, start in enumerate(range(0, len(data), PART_BYTES)):
        yield {
            "slot": slot,
            "sender": sender,
            "part": part,
            "data": data[start : start + PART_BYTES],
        }


def _unwrap(parcels: pd.DataFrame) -> Mail:
    by_sender = parcels.sort_values("part").groupby("sender")["data"]
    return {int(sender): pickle.loads(b"".join(parts)) for sender, parts in by_sender}


class SparkExchange:
    """An Exchange over the output of `pack`. Close it to free the cached blocks."""

    def __init__(self, packed: DataFrame, slots: Sequence[int]) -> None:
        self._slots = slots
        packed = packed.localCheckpoint(eager=False)
        self.blocks = len(read_notes(packed))
        self._static = self._spread(packed).persist()
        self._static.count()  # only a filled cache tells the planner how it is partitioned
        self._post = packed.sparkSession.range(0, numPartitions=1).selectExpr(
            "id as slot", "id as sender", "id as part", "binary(null) as data", "null as note"
        )

    def round(self, step: Step) -> list[Any]:
        slots = self._slots

        def advance(block: Block, state: Any, inbox: Mail) -> pd.DataFrame:
            rows: list[dict[str, Any]] = []
            try:
                state, outbox, report = step(block, state, inbox)
            except InputError as error:
                note: object = error
            else:
                note = (block.index, report)
                rows += parcel(state, slots[block.index])
                for receiver, mail in outbox.items():
                    rows += parcel(mail, slots[receiver], block.index)
            rows.append({"note": cloudpickle.dumps(note)})
            columns = {name: [row.get(name) for row in rows] for name in PARCELS.names}
            return pd.DataFrame(columns, dtype=object)

        # Eager, because Connect's `collect` fills a lazy checkpoint without cutting its lineage.
        # No DataFrame method frees the old one, but Spark's cleaner does once it is dropped.
        self._post = self.apply(advance, PARCELS).localCheckpoint()
        reports = dict(read_notes(self._post))
        return [reports[index] for index in sorted(reports)]

    def relay(self, step: Relay) -> list[Any]:
        def pass_on(block: Block, state: Any, inbox: Mail) -> tuple[Any, Mail, Any]:
            outbox, report = step(block.index, inbox) if inbox else ({}, None)
            return state, outbox, [report] if inbox else []

        return [report for reports in self.round(pass_on) for report in reports]

    def apply(
        self, task: Callable[[Block, Any, Mail], pd.DataFrame], schema: pa.Schema
    ) -> DataFrame:
        """The rows of `task(block, state, inbox)` for every block, computed when they are used."""
        blocks = self.blocks

        def run(static: pd.DataFrame, post: pd.DataFrame) -> pd.DataFrame:
            inbox = _unwrap(post)
            state = inbox.pop(OWN, None)
            # How many blocks METIS filled is known only once they are packed.
            return task(replace(_unwrap(static)[OWN], blocks=blocks), state, inbox)

        joined = self._static.groupBy("slot").cogroup(self._spread(self._post).groupBy("slot"))
        return joined.applyInPandas(run, from_arrow_schema(schema))

    def close(self) -> None:
        self._static.unpersist()

    def _spread(self, parcels: DataFrame) -> DataFrame:
        # Adaptive execution merges small partitions unless their number is given.
        return parcels.where("data is not null").drop("note").repartition(len(self._slots), "slot")
