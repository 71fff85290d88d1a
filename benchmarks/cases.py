"""Seeded problems for the benchmarks."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.spatial import cKDTree

from nl_spark import Fit, losses, solve


@dataclass(frozen=True)
class Case:
    loss: losses.Loss
    adjacency: sp.csr_matrix  # upper triangle
    features: np.ndarray
    labels: np.ndarray | None = None
    node: np.ndarray | None = None

    def timed(self, lam: float, **options: float) -> tuple[Fit, float]:
        """Solve from the arrays; return the fit and the seconds taken, set-up included."""
        data, started = (self.adjacency, self.features, self.labels), time.perf_counter()
        fit = solve(self.loss, *data, node=self.node, lam=lam, **options)
        return fit, time.perf_counter() - started


def from_pairs(n: int, src: np.ndarray, dst: np.ndarray) -> sp.csr_matrix:
    """Return the upper triangle of the simple graph with these edges, with unit weights."""
    listed = sp.coo_matrix((np.ones(len(src)), (src, dst)), shape=(n, n))
    return (sp.triu(listed + listed.T, 1) > 0).astype(float).tocsr()


def nearest(points: np.ndarray, k: int, weigh: Callable[[np.ndarray], np.ndarray]) -> sp.csr_matrix:
    """Return the union k-nearest-neighbour graph, weighted by `weigh(distances)`."""
    found = cKDTree(points).query(points, k + 1)[1]
    graph = from_pairs(len(points), np.repeat(np.arange(len(points)), k + 1), found.ravel()).tocoo()
    graph.data = weigh(np.linalg.norm(points[graph.row] - points[graph.col], axis=1))
    return graph.tocsr()


def mixture(n: int, p: int, seed: int = 0) -> Case:
    """Ten centres from N(0, 4²) with unit noise; ten neighbours with Gaussian weights."""
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 4, (10, p))[rng.integers(10, size=n)] + rng.normal(size=(n, p))
    graph = nearest(points, 10, lambda d: np.exp(-(d**2) / (2 * np.mean(d**2))))
    return Case(losses.SquaredDistance(), graph, points)


def image(side: int, seed: int = 0) -> Case:
    """Overlapping coloured discs on a gradient, with noise, on a four-neighbour grid."""
    rng = np.random.default_rng(seed)
    where = np.indices((side, side)).reshape(2, -1).T / side
    colour = 0.3 + 0.4 * where @ rng.random((2, 3)) / 2
    for _ in range(40):
        inside = np.linalg.norm(where - rng.random(2), axis=1) < rng.uniform(0.02, 0.2)
        colour[inside] = rng.random(3)
    index = np.arange(side * side).reshape(side, side)
    src, dst = (
        np.r_[index[:-1].ravel(), index[:, :-1].ravel()],
        np.r_[index[1:].ravel(), index[:, 1:].ravel()],
    )
    noisy = colour + 0.1 * rng.normal(size=colour.shape)
    return Case(losses.SquaredDistance(), from_pairs(side * side, src, dst), noisy)


def chain(n: int, seed: int = 0) -> Case:
    """A noisy step function with about a thousand points a step."""
    rng = np.random.default_rng(seed)
    level = rng.normal(0, 2, n)[np.cumsum(rng.random(n) < 1e-3)]
    graph = from_pairs(n, np.arange(n - 1), np.arange(1, n))
    return Case(losses.SquaredDistance(), graph, (level + rng.normal(size=n))[:, None])


def regular(n: int, p: int, seed: int = 0) -> Case:
    """Standard normal data on a random 3-regular graph (its few loops and repeats dropped)."""
    rng = np.random.default_rng(seed)
    ends = rng.permutation(np.repeat(np.arange(n), 3)).reshape(2, -1)
    return Case(losses.SquaredDistance(), from_pairs(n, *ends), rng.normal(size=(n, p)))


def power_law(n: int, p: int, seed: int = 0) -> Case:
    """Standard normal data on a graph whose degrees follow a power law of exponent 2.5."""
    rng = np.random.default_rng(seed)
    chance = np.arange(1, n + 1) ** (-2 / 3)
    dst = rng.permutation(n)[rng.choice(n, 3 * n, p=chance / chance.sum())]
    graph = from_pairs(n, np.repeat(np.arange(n), 3), dst)
    return Case(losses.SquaredDistance(), graph, rng.normal(size=(n, p)))


def sales(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places (miles), rooms and square feet, and dollars, in districts with their own prices."""
    rng = np.random.default_rng(seed)
    where = rng.uniform(0, 40, (12, 2))[rng.integers(12, size=n)] + rng.normal(0, 3, (n, 2))
    district = cKDTree(where[:60]).query(where)[1]
    area = rng.lognormal(7.3, 0.35, n).round()
    beds = np.clip(np.round(area / 550 + rng.normal(0, 0.6, n)), 1, 7)
    baths = np.clip(np.round(area / 800 + rng.normal(0, 0.4, n)), 1, 5)
    price = rng.normal(130, 35, 60)[district] * area + rng.normal(3e4, 2e4, 60)[district]
    price += 4e3 * baths + rng.normal(0, 2.5e4, n)
    return where, np.column_stack([beds, baths, area]), price


def houses(n: int, raw: bool, seed: int = 0) -> Case:
    """Those sales on their five-neighbour graph, in raw units or standardised."""
    where, features, price = sales(n, seed)
    if not raw:
        features = (features - features.mean(axis=0)) / features.std(axis=0)
        price = (price - price.mean()) / price.std()
    graph = nearest(where, 5, lambda d: 1 / (d + 0.1))
    return Case(losses.LeastSquares(ridge=0.5), graph, features, price)


def communities(loss: losses.Loss, n: int, seed: int = 0) -> Case:
    """Groups of 100 that share a classifier of 5 features; 5 rows a node; 10% of edges stray."""
    rng = np.random.default_rng(seed)
    src = np.repeat(np.arange(n), 4)
    within = src // 100 * 100 + rng.integers(100, size=len(src))
    dst = np.where(rng.random(len(src)) < 0.1, rng.integers(n, size=len(src)), within)
    node = np.repeat(np.arange(n), 5)
    features = rng.normal(size=(len(node), 5))
    truth = rng.normal(size=(n // 100, 6))[node // 100]
    margin = (features * truth[:, :-1]).sum(axis=1) + truth[:, -1] + rng.normal(size=len(node))
    return Case(loss, from_pairs(n, src, dst), features, np.sign(margin), node)


def uneven(case: Case, seed: int = 0) -> Case:
    """The same problem with its weights spread over six orders of magnitude."""
    graph = case.adjacency.copy()
    graph.data = 10 ** np.random.default_rng(seed).uniform(-3, 3, graph.nnz)
    return replace(case, adjacency=graph)


def patches(graph: sp.csr_matrix, p: int, seed: int = 0) -> Case:
    """Noisy data whose mean changes at twenty places in the order of the nodes."""
    rng, n = np.random.default_rng(seed), graph.shape[0]
    means = rng.normal(0, 2, (20, p))[np.arange(n) * 20 // n]
    return Case(losses.SquaredDistance(), graph, means + rng.normal(size=(n, p)))


def cube(side: int) -> sp.csr_matrix:
    line = sp.eye(side, k=1)
    return sp.kronsum(sp.kronsum(line, line), line).tocsr()


def tree(n: int, seed: int = 0) -> sp.csr_matrix:
    """Each node hangs on one of the fifty before it."""
    child = np.arange(1, n)
    return from_pairs(
        n, child, np.maximum(child - np.random.default_rng(seed).integers(1, 51, n - 1), 0)
    )


def small_world(n: int, seed: int = 0) -> sp.csr_matrix:
    """A ring with links to the next two nodes, and a shortcut for every fiftieth."""
    ring, shortcuts = np.arange(n), np.random.default_rng(seed).integers(n, size=(2, n // 50))
    src, dst = np.r_[ring, ring, shortcuts[0]], np.r_[(ring + 1) % n, (ring + 2) % n, shortcuts[1]]
    return from_pairs(n, src, dst)


def hubs(n: int, seed: int = 0) -> sp.csr_matrix:
    """A chain, each of whose nodes is also tied to one of five hubs."""
    nodes, hub = np.arange(n - 1), np.random.default_rng(seed).integers(5, size=n - 1) * (n // 5)
    return from_pairs(n, np.r_[nodes, nodes], np.r_[nodes + 1, hub])


#: Each problem with lambdas that leave about 70% of n, 5% of n, and under 100 clusters.
SUITE: dict[str, tuple[Callable[[], Case], tuple[float, float, float]]] = {
    "mixture-20k-p2": (lambda: mixture(20_000, 2), (0.04, 5, 100)),
    "mixture-20k-p10": (lambda: mixture(20_000, 10), (1.135, 1.155, 2)),
    "mixture-100k-p2": (lambda: mixture(100_000, 2), (0.018, 4, 50_000)),
    "mixture-100k-p10": (lambda: mixture(100_000, 10), (1.343, 1.36, 3)),
    "image-512": (lambda: image(512), (0.072, 0.35, 50)),
    "chain-1m": (lambda: chain(1_000_000), (0.28, 3.3, 8000)),
    "regular-50k": (lambda: regular(50_000, 3), (0.85, 1.48, 1.7)),
    "power-law-50k": (lambda: power_law(50_000, 3), (0.51, 0.76, 1.3)),
    "houses-20k": (lambda: houses(20_000, raw=False), (0.055, 0.65, 5)),
    "houses-20k-raw": (lambda: houses(20_000, raw=True), (2.5e6, 3e7, 1e9)),
    "logistic-5k": (lambda: communities(losses.Logistic(0.1), 5000), (0.41, 0.63, 1.5)),
    "hinge-5k": (lambda: communities(losses.Hinge(0.1), 5000), (0.93, 1.3, 2)),
}

#: Other seeds, sizes, weights and shapes.
OTHERS: dict[str, tuple[Callable[[], Case], tuple[float, ...]]] = {
    "uneven-mixture-8k": (lambda: uneven(mixture(8000, 3, seed=5)), (0.001, 0.1, 10)),
    "uneven-image-100": (lambda: uneven(image(100, seed=5)), (0.001, 0.1, 10)),
    "uneven-houses-6k": (lambda: uneven(houses(6000, raw=False, seed=5)), (0.003, 0.3, 30)),
    "cube-18": (lambda: patches(cube(18), 2), (0.3, 1, 5)),
    "tree-30k": (lambda: patches(tree(30_000), 4), (1, 10, 300)),
    "small-world-15k": (lambda: patches(small_world(15_000), 1), (0.2, 2, 30)),
    "hubs-15k": (lambda: patches(hubs(15_000), 2), (0.5, 2, 4)),
    "wide-mixture-1k": (lambda: mixture(1000, 30, seed=5), (1.15, 1.3, 2)),
}
