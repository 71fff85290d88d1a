"""The neighbour graph on Spark: a million points should take at most 12 times as long as 100,000.

Points are towns on the globe, and one in twenty repeats another's place. They are read from
Parquet, and the time runs until every edge has been produced.

    python benchmarks/neighbours.py [--sizes 100000 1000000] [--neighbours 10] [--repeats 3]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nl_spark import graphs
from nl_spark.cli.session import spark_session
from nl_spark.distributed.geometry.neighbours import neighbour_graph


def towns(n: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = rng.uniform([25, -125], [50, -65], (200, 2))
    places = centres[rng.integers(200, size=n)] + rng.normal(0, 0.3, (n, 2))
    places[: n // 20] = places[rng.integers(n // 20, n, n // 20)]
    return rng.permutation(places)


def write(places: np.ndarray, path: Path) -> None:
    points = pa.ListArray.from_arrays(np.arange(0, places.size + 1, 2, np.int32), places.ravel())
    table = pa.table({"id": np.arange(len(places)), "point": points})
    pq.write_table(table, path, row_group_size=100_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--neighbours", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    print(f"{'points':>10} {'edges':>11} {'Spark s':>8} {'ratio':>6} {'arrays s':>9}")
    medians = []
    with tempfile.TemporaryDirectory() as folder, spark_session({}) as spark:
        for n in args.sizes:
            places, path = towns(n), Path(folder, f"{n}.parquet")
            write(places, path)
            points, seconds = spark.read.parquet(path.as_uri()), []
            for _ in range(args.repeats + 1):  # the first run starts the Python workers
                start = time.perf_counter()
                edges, _ = neighbour_graph(
                    points, args.neighbours, spherical=True, weighting="inverse"
                )
                count, weight = edges.selectExpr("count(*)", "sum(weight)").collect()[0]
                seconds.append(time.perf_counter() - start)
            medians.append(statistics.median(seconds[1:]))

            start = time.perf_counter()
            graph = graphs.neighbour_graph(places, args.neighbours, spherical=True)
            on_arrays = time.perf_counter() - start
            if count != graph.nnz // 2 or not np.isclose(weight, graph.sum() / 2, rtol=1e-10):
                raise SystemExit(f"Spark's graph of {n} points is not that of the arrays")
            ratio = medians[-1] / medians[0]
            print(f"{n:10,} {count:11,} {medians[-1]:8.2f} {ratio:6.1f} {on_arrays:9.2f}")


if __name__ == "__main__":
    main()
