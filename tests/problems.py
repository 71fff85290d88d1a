"""Small seeded problems, as keyword arguments of `solve` and of the reference."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.neighbors import kneighbors_graph

from nl_spark import losses, penalties

LOSSES = [
    losses.SquaredDistance(),
    losses.AbsoluteDistance(),
    losses.SparseDistance(mu=0.7),
    losses.LeastSquares(ridge=0.5),
    losses.LeastSquares(ridge=0),
    losses.Hinge(ridge=0.3),
    losses.Hinge(ridge=0),
    losses.Logistic(ridge=0.3),
]
EVERY_LOSS = [
    *LOSSES,
    losses.Huber(0.3, delta=0.5),
    losses.Huber(0, delta=1.35),
    losses.Poisson(ridge=0.3),
]
PENALTIES = [penalties.Norm(), penalties.L1(), penalties.Squared(), penalties.Huber(knee=0.3)]


def shrink(v, rho):
    return v * np.maximum(1 - 1 / np.maximum(rho * np.linalg.norm(v, axis=1)[:, None], 1e-300), 0)


OWN_NORM = penalties.Prox(lambda d: np.linalg.norm(d, axis=1), shrink, fuses=True)


def random_problem(loss, seed, n=30, rows=3, degree=4, unlabelled=0.2):
    """A random graph, mostly of several components. With rows > 1 some nodes have none."""
    rng = np.random.default_rng(seed)
    adjacency = sp.triu(sp.random(n, n, min(1, degree / n), random_state=seed), 1)
    node = np.arange(n) if rows == 1 else rng.integers(n, size=rows * n)
    features, labels = rng.normal(size=(len(node), 2)), None
    if loss.supervised:
        labels = features @ rng.normal(size=2) + rng.normal(size=len(node))
        labels = np.sign(labels) if loss.classifies else labels
        labels = rng.poisson(np.exp(1 + labels / 2)) * 1.0 if loss.exposed else labels
        labels[1:][rng.random(len(node) - 1) < unlabelled] = np.nan
    return dict(loss=loss, adjacency=adjacency, features=features, labels=labels, node=node)


def weighted(problem, seed=0):
    """Add weights over two orders of magnitude, a tenth of them zero."""
    rng, rows = np.random.default_rng(seed), len(problem["features"])
    weights = 10 ** rng.uniform(-1, 1, rows)
    weights[1:][rng.random(rows - 1) < 0.1] = 0
    return {**problem, "weights": weights}


def blobs(n, seed=0, centres=4):
    """Gaussian blobs in the plane on their six-nearest-neighbour graph."""
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 3, (centres, 2))[rng.integers(centres, size=n)] + rng.normal(size=(n, 2))
    graph = kneighbors_graph(points, 6)
    return dict(loss=losses.SquaredDistance(), adjacency=graph.maximum(graph.T), features=points)


def regions(n, seed=0):
    """One noisy sale at each point of a square whose two halves follow different lines."""
    rng = np.random.default_rng(seed)
    where, features = rng.random((n, 2)), rng.normal(size=(n, 2))
    slopes = np.where(where[:, :1] < 0.5, [2.0, -1.0], [-2.0, 1.0])
    labels = (features * slopes).sum(axis=1) + rng.normal(0, 0.5, n)
    graph = kneighbors_graph(where, 6)
    loss = losses.LeastSquares(ridge=0.03)
    return dict(loss=loss, adjacency=graph.maximum(graph.T), features=features, labels=labels)


def chain(n):
    return sp.eye(n, k=1)


def sacramento(shared_data, standardised):
    """Prices in dollars; the features standardised, or in rooms and square feet."""
    sales = pd.read_csv(shared_data / "sacramento" / "Sacramentorealestatetransactions.csv")
    features = sales[["beds", "baths", "sq__ft"]].to_numpy(float)
    if standardised:
        features = (features - features.mean(axis=0)) / features.std(axis=0)
    miles = np.column_stack([69 * sales.latitude, 54 * sales.longitude])
    graph = kneighbors_graph(miles, 5, mode="distance")
    graph.data = 1 / (graph.data + 0.1)
    return dict(
        loss=losses.LeastSquares(ridge=0.5),
        adjacency=graph.maximum(graph.T),
        features=features,
        labels=sales.price.to_numpy(float),
    )
