"""The paper's 100 million unknowns on `local[2]`, against a job that only copies them.

python benchmarks/headline.py [--p 50000]

2,000 nodes on a random 3-regular graph, at lambda 0.1. Both jobs read Parquet and write Parquet;
the copy passes the nodes through an Arrow UDF. Both first run at p = 20, untimed. Needs Linux.
"""

import argparse
import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import surveys
from cases import regular
from pyspark.sql import SparkSession
from scale import Workers

from nl_spark import NetworkLasso
from nl_spark.cli.session import spark_session
from nl_spark.distributed.tasks import vectors

NODES, ROWS_A_FILE = 2000, 100


def compare(spark: SparkSession, p: int, blocks: int | None, folder: Path) -> str:
    case, ids = regular(NODES, p), np.random.default_rng(1).permutation(NODES)
    parts = (slice(first, first + ROWS_A_FILE) for first in range(0, NODES, ROWS_A_FILE))
    files = (
        pa.table({"id": ids[part], "features": vectors(case.features[part])}) for part in parts
    )
    src, dst = case.adjacency.nonzero()
    nodes = spark.read.parquet(surveys.write(files, folder / "nodes"))
    pairs = pa.table({"src": ids[src], "dst": ids[dst]})
    edges = spark.read.parquet(surveys.write([pairs], folder / "edges"))

    started = time.perf_counter()
    nodes.mapInArrow(lambda batches: batches, nodes.schema).write.parquet(str(folder / "copy"))
    copy = time.perf_counter() - started

    workers, started = Workers(), time.perf_counter()
    workers.start()
    logging.getLogger("nl_spark").info("fitting")
    model = NetworkLasso(lam=0.1, blocks=blocks).fit(nodes, edges=edges)
    model.nodes.write.parquet(str(folder / "fit"))
    ours, fit = time.perf_counter() - started, model.summary
    assert fit.status == "optimal", fit
    return (
        f"{NODES * p:,} unknowns: {fit.blocks} blocks, {fit.rounds} rounds, gap {fit.gap:.0e}, "
        f"largest worker {workers.peak / 1e6:.0f} MB\n"
        f"fit {ours:.1f} s, copy {copy:.1f} s: {ours / copy:.1f} times (the target is at most 3)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--p", type=int, default=50_000)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("nl_spark").setLevel(os.environ.get("LOG_LEVEL", "WARNING"))
    with spark_session({"spark.master": "local[2]"}) as spark:
        for p, blocks in [(20, 2), (arguments.p, None)]:
            with tempfile.TemporaryDirectory() as folder:
                report = compare(spark, p, blocks, Path(folder))
    print(report)


if __name__ == "__main__":
    main()
