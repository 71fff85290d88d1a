"""Seeded problems that cross every cost and penalty with the awkward traits of real tables."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from nl_spark import losses, penalties, solve
from tests.local_blocks import solve_in_blocks

#: The chance of each trait. They are drawn independently.
CHANCES = {
    "raw units": 0.35,
    "wild values": 0.2,
    "constant column": 0.1,
    "collinear columns": 0.1,
    "unlabelled rows": 0.3,
    "weights": 0.3,
    "bounds": 0.25,
    "shared entries": 0.15,
    "blocks": 0.2,
}
#: The centre and the spread of a year, epoch seconds, an area, an income and a small share.
UNITS = [(2000, 10), (1.7e9, 1e7), (1500, 500), (6e4, 2e4), (5e-3, 1e-3), (0, 1)]
#: A wild value is brought this many spreads from the centre, where Clarabel can cope with it.
TAMED = 1e4


@dataclass
class Case:
    problem: dict  # keyword arguments of `solve`
    traits: list[str]
    owner: np.ndarray | None  # each node's block
    tamed: dict | None  # the same problem with its wild values brought near
    wild_nodes: np.ndarray

    def solve(self):
        """Return the summary and x, with default settings."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the summary tells
            if self.owner is not None:
                return solve_in_blocks(**self.problem, owner=self.owner)[:2]
            fit = solve(**self.problem)
        return fit, fit.x


def awkward_case(seed):
    rng = np.random.default_rng(seed)
    traits = [trait for trait, chance in CHANCES.items() if rng.random() < chance]
    name = rng.choice(list(losses.NAMES))
    kind = losses.NAMES[name]
    n, d = int(np.exp(rng.uniform(np.log(5), np.log(120)))), int(rng.integers(1, 4))
    adjacency, region = _graph(rng, n)
    node = np.arange(n) if rng.random() < 0.5 else rng.integers(n, size=rng.integers(n, 4 * n))
    features = rng.normal(size=(len(node), d))
    models = rng.normal(size=d + 1) + rng.normal(size=(3, d + 1))
    labels, unit = None, 1.0
    if kind.supervised:
        model = models[region[node]]
        labels = _labels(rng, kind, (features * model[:, :-1]).sum(axis=1) + model[:, -1])
    else:
        features += 2 * models[region[node], :-1]

    if "collinear columns" in traits:
        noise = rng.choice([0, 1e-9, 1e-6, 1e-3]) * rng.normal(size=len(node))
        features = np.column_stack([features, features[:, 0] + noise])
    if "constant column" in traits:
        features = np.column_stack([features, np.ones(len(node))])
    centre, spread = np.zeros(features.shape[1]), np.ones(features.shape[1])
    if "raw units" in traits:
        centre, spread = np.array(UNITS)[rng.integers(len(UNITS), size=features.shape[1])].T
        features = centre + spread * features
        if name in ("least-squares", "huber"):
            unit = 10 ** rng.uniform(0, 5)
            labels = unit * (labels + 3)
        elif not kind.supervised:
            unit = rng.choice(spread)
    if "unlabelled rows" in traits and kind.supervised:
        labels[1:][rng.random(len(node) - 1) < rng.uniform(0.1, 0.7)] = np.nan
    weights = None
    if "weights" in traits:
        weights = 10 ** rng.uniform(-2, 2, len(node))
        weights[1:][rng.random(len(node) - 1) < 0.1] = 0

    # A typical value of each entry of x, and how much it varies.
    if kind.supervised:
        middle, size = np.zeros(len(spread) + 1), unit / np.append(spread, 1)
    else:
        middle, size = centre, spread
    loss = _constrained(rng, _loss(rng, kind, unit), traits, middle, size)
    penalty = rng.choice(
        [penalties.Norm(), penalties.L1(), penalties.Squared(), penalties.Huber(0.3 * unit)],
        p=[0.55, 0.15, 0.15, 0.15],
    )
    force = 1.0 if name == "absolute-distance" else unit
    lam = 10 ** rng.uniform(-3, 2) * force / (1.0 if penalty.fuses else unit)
    problem = dict(loss=loss, adjacency=adjacency, features=features, labels=labels, node=node)
    problem |= dict(weights=weights, penalty=penalty, lam=lam)
    owner = rng.permutation(n) % rng.integers(2, 5) if "blocks" in traits else None
    if owner is not None and rng.random() < 0.5:
        owner = np.sort(owner)
    if "wild values" not in traits:
        return Case(problem, traits, owner, None, node[:0])

    rows = rng.choice(len(node), rng.choice([1, 1, 2]), replace=False)
    sign = 1 if kind.exposed else rng.choice([-1, 1])
    wild = 10 ** rng.choice([rng.uniform(4, 38), 38])
    if kind.supervised and not kind.classifies:
        column, place, reach = "labels", rows, TAMED * unit
    else:
        entry = rng.integers(features.shape[1])
        column, place = "features", (rows, entry)
        reach = centre[entry] + TAMED * spread[entry]
    tamed = problem | {column: problem[column].copy()}
    problem[column][place], tamed[column][place] = sign * wild, sign * min(wild, reach)
    return Case(problem, traits, owner, tamed, node[rows])


def _graph(rng, n):
    """A chain, a map or a random graph, and three regions of it."""
    shape, places = rng.choice(["chain", "map", "random"]), rng.random((n, 2))
    places = places[np.argsort(places[:, 0])]
    if shape == "chain":
        src, dst = np.arange(n - 1), np.arange(1, n)
    elif shape == "map":
        src, dst = np.repeat(np.arange(n), 4), KDTree(places).query(places, 5)[1][:, 1:].ravel()
    else:
        src, dst = rng.integers(n, size=(2, int(n * rng.uniform(1, 3))))
    listed = sp.coo_matrix((np.ones(len(src)), (src, dst)), (n, n))
    adjacency = sp.triu(listed + listed.T, 1).tocsr()
    adjacency.data = 10 ** (rng.integers(2) * rng.uniform(-1, 1, adjacency.nnz))
    return adjacency, (3 * places[:, 0]).astype(int)


def _labels(rng, kind, score):
    if kind.exposed:
        return rng.poisson(np.exp(1 + score / 3)).astype(float)
    noisy = score + rng.normal(size=len(score))
    return np.sign(noisy) if kind.classifies else noisy


def _loss(rng, kind, unit):
    if not kind.supervised:
        return kind(mu=unit * 10 ** rng.uniform(-1, 1)) if kind is losses.SparseDistance else kind()
    # Without a ridge, the logistic and Poisson costs of a few rows seldom have a minimiser.
    needs_ridge = kind in (losses.Logistic, losses.Poisson)
    ridge = rng.choice([0.001, 0.03, 1.0] + [0.0] * (not needs_ridge))
    return kind(ridge, delta=unit) if kind is losses.Huber else kind(ridge)


def _constrained(rng, loss, traits, middle, size):
    p, lower, upper, shared = len(size), {}, {}, []
    if "bounds" in traits:
        for place in rng.choice(p, rng.integers(1, p + 1), replace=False).tolist():
            low, high = middle[place] + size[place] * np.sort([0, rng.normal()])
            sides = rng.choice(["lower", "upper", "both"])
            if sides != "upper":
                lower[place] = low
            if sides != "lower":
                upper[place] = high
    if "shared entries" in traits:
        shared = rng.choice(p, rng.integers(1, max(p, 2)), replace=False).tolist()
    return losses.Constrained(loss, lower, upper, shared) if lower or upper or shared else loss
