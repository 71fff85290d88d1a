"""The fit job on the Sacramento sales, against a bare Spark program on the same files.

The bare program starts Spark with the job's own settings, reads both files, passes them through
one Arrow UDF and writes Parquet. Each run is a new process, and the two take turns.

    python benchmarks/job.py [--repeats 5] [--format csv|parquet] [--lambda 10000]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from scipy import sparse

from nl_spark.cli.embedded import LOOPBACK, QUICK_START, embedded_settings
from nl_spark.graphs import neighbour_graph

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SALES = DATA / "sacramento" / "Sacramentorealestatetransactions.csv"
FEATURES = ["beds", "baths", "sq__ft"]

BARE = """
import json, sys
from pyspark.sql import SparkSession

settings, kind, nodes, edges, output = sys.argv[1:]
spark = SparkSession.builder.config(map=json.loads(settings)).getOrCreate()
nodes, edges = (spark.read.load(path, format=kind, header=True) for path in (nodes, edges))
both = nodes.unionByName(edges, allowMissingColumns=True).coalesce(1)
both.mapInArrow(lambda batches: batches, both.schema).write.parquet(output, mode="overwrite")
spark.stop()
"""


def write_inputs(folder: Path, kind: str) -> tuple[Path, Path]:
    sales = pd.read_csv(SALES)
    places = sales[["latitude", "longitude"]].to_numpy()
    graph = sparse.triu(neighbour_graph(places, 5, spherical=True), format="coo")
    nodes, edges = folder / f"nodes.{kind}", folder / f"edges.{kind}"
    for path, table in [
        (nodes, sales[[*FEATURES, "price"]].reset_index(names="id")),
        (edges, pd.DataFrame({"src": graph.row, "dst": graph.col, "weight": graph.data})),
    ]:
        getattr(table, f"to_{kind}")(path, index=False)
    return nodes, edges


def seconds(arguments: list[object]) -> float:
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": LOOPBACK}
    environment["SPARK_SUBMIT_OPTS"] = QUICK_START  # as the job chooses for files this small
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--lambda", dest="lam", type=float, default=10_000, help="in dollars")
    args = parser.parse_args()
    if not SALES.exists():
        print(f"skipped: {SALES} is absent")
        return

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        nodes, edges = write_inputs(folder, args.format)
        settings = json.dumps(embedded_settings(folder))
        programs = {
            "bare": ["-c", BARE, settings, args.format, nodes, edges, folder / "bare"],
            "job": [
                *("-m", "nl_spark", "fit", "--nodes", nodes, "--edges", edges),
                *("--loss", "least-squares", "--features", ",".join(FEATURES), "--label", "price"),
                *("--lambda", args.lam, "--output", folder / "job"),
            ],
        }
        # The first run after installing also compiles the kernels, so it is shown apart.
        print(f"first run of the job: {seconds(programs['job']):.1f} s")
        summary = json.loads((folder / "job" / "summary.json").read_text())
        print({name: summary[name] for name in ("nodes", "edges", "clusters", "gap")})
        runs = [
            {name: seconds(program) for name, program in programs.items()}
            for _ in range(args.repeats)
        ]

    for name in programs:
        times = [run[name] for run in runs]
        print(f"{name}: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")
    ratio = statistics.median(run["job"] / run["bare"] for run in runs)
    print(f"job / bare: {ratio:.2f} (median of {args.repeats}; the target is at most 2)")


if __name__ == "__main__":
    main()
