"""Which ridge should be the default? Test error by ridge, relative to the best ridge's.

Features are standardised and the graph has the default weighting. For each ridge, `solve` chooses
lambda on its own held-out fifth of the training data; the test data is separate from both. Errors
are mean squared error or the share misclassified, averaged over the seeds.

    python benchmarks/ridge.py [--losses least-squares hinge logistic] [--sacramento FILE]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from nl_spark import graphs, losses, solve, weber
from nl_spark.experiments import house_prices

RIDGES = [0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
NEIGHBOURS = 5


@dataclass(frozen=True)
class Table:
    places: np.ndarray  # (nodes, 2)
    node: np.ndarray  # (rows,)
    features: np.ndarray
    labels: np.ndarray


Problem = Callable[[int], tuple[Table, Table, bool]]  # seed -> train, test, spherical


def districts(nodes: int, rows: int, width: int, noise: float, classes: bool, seed: int):
    """Eight districts of a square, whose linear models differ around a common one."""
    rng = np.random.default_rng(seed)
    district = KDTree(rng.random((8, 2)))
    models = (rng.normal(size=width + 1) + rng.normal(size=(8, width + 1))) / np.sqrt(2 * width + 2)

    def draw(count: int) -> Table:
        places, node = rng.random((count, 2)), np.repeat(np.arange(count), rows)
        features, model = (
            rng.normal(size=(len(node), width)),
            models[district.query(places)[1]][node],
        )
        y = (features * model[:, :-1]).sum(axis=1) + model[:, -1] + rng.normal(0, noise, len(node))
        return Table(places, node, features, (y > 0).astype(float) if classes else y)

    return draw(nodes), draw(4000), False


def sacramento(path: str, classes: bool, seed: int):
    """The experiment's splits; the class is whether a house costs more than the mean."""
    split = house_prices.Split.of(house_prices.read_sales(path), seed)

    def table(sales: pd.DataFrame) -> Table:
        places, features = (
            sales[c].to_numpy() for c in (house_prices.PLACE, house_prices.FEATURES)
        )
        y = sales["price"] > 0 if classes else sales["price"]
        return Table(places, np.arange(len(sales)), features, y.to_numpy(float))

    return table(split.train), table(split.test), True


def error(loss: losses.Loss, train: Table, test: Table, spherical: bool) -> float:
    adjacency = graphs.neighbour_graph(train.places, NEIGHBOURS, spherical=spherical)
    links = graphs.neighbour_links(test.places, train.places, NEIGHBOURS, spherical=spherical)
    fit = solve(loss, adjacency, train.features, train.labels, node=train.node, tol=1e-4)
    x, _ = weber.predict(fit.x, fit.cluster, links)
    return float(np.mean((loss.predict(x[test.node], test.features) - test.labels) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--losses", nargs="+", default=["least-squares", "hinge", "logistic"])
    parser.add_argument("--sacramento", help="Sacramentorealestatetransactions.csv")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    for name in args.losses:
        classes = losses.named(name).classifies
        problems: dict[str, Problem] = {
            f"{rows} x {width}, noise {noise}": partial(
                districts, nodes, rows, width, noise, classes
            )
            for nodes, rows, width, noise in [
                (800, 1, 3, 0.3),
                (800, 1, 10, 1.0),
                (200, 5, 5, 0.3),
                (100, 10, 20, 0.5),
            ]
        }
        if args.sacramento:
            problems["Sacramento"] = partial(sacramento, args.sacramento, classes)
        errors = pd.DataFrame(index=list(problems), columns=RIDGES, dtype=float)
        for title, problem in problems.items():
            cases = [problem(seed) for seed in range(args.seeds)]
            for ridge in RIDGES:
                loss = losses.named(name, ridge=ridge)
                errors.loc[title, ridge] = np.mean([error(loss, *case) for case in cases])
        relative = errors.div(errors.min(axis=1), axis=0)
        relative.loc["mean"] = relative.mean()
        table = relative.assign(best=errors.min(axis=1)).round(3)
        print(f"\n{name} (a node's rows x features)\n{table.to_string(na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
