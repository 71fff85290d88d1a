"""Rounds and time on Spark as the mixture is cut into more blocks, with shuffled ids.

python benchmarks/blocks.py [--nodes 200000] [--blocks 16 64] [--lambdas 0.0125 3.5 100000]
"""

import argparse
import time

import numpy as np
import pandas as pd
from cases import mixture

from nl_spark import NetworkLasso
from nl_spark.cli.session import spark_session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--blocks", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--lambdas", type=float, nargs="+", default=[0.0125, 3.5, 100_000])
    arguments = parser.parse_args()
    case = mixture(arguments.nodes, 2)  # its points come in random order
    graph, (a, b) = case.adjacency.tocoo(), case.features.T
    tables = (
        {"id": np.arange(len(a)), "a": a, "b": b},
        dict(src=graph.row, dst=graph.col, weight=graph.data),
    )
    print(
        "| lambda | blocks | clusters | rounds | objective | gap | seconds |\n" + "|---" * 7 + "|"
    )
    with spark_session({"spark.master": "local[2]"}) as spark:
        nodes, edges = (spark.createDataFrame(pd.DataFrame(t)).localCheckpoint() for t in tables)
        for lam in arguments.lambdas:
            for blocks in arguments.blocks:
                started = time.perf_counter()
                lasso = NetworkLasso(featuresCols=["a", "b"], lam=lam, blocks=blocks)
                fit = lasso.fit(nodes, edges=edges).summary
                assert fit.status == "optimal", fit
                print(
                    f"| {lam:g} | {fit.blocks} | {fit.clusters:,} | {fit.rounds} | "
                    f"{fit.objective:.9g} | {fit.gap:.0e} | {time.perf_counter() - started:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
