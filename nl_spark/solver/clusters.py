"""Reading clusters off an iterate."""

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.numerics.network import Graph
from nl_spark.numerics.threads import both
from nl_spark.vectors import means, norms


def snap(graph: Graph, x: Floats, joined: Mask) -> Floats:
    """Give all nodes that the `joined` edges connect their mean x."""
    piece, k = graph.pieces(joined)
    return means(x, piece, k).take(piece, axis=0)


def indistinct(graph: Graph, x: Floats, earlier: Floats) -> Mask:
    """Find the edges whose difference is smaller than its recent change, or than rounding.

    A tie leaves a fused edge's dual on its ball's rim, so the duals alone miss such edges.
    """
    return graph.lengths(x) <= graph.lengths(x - earlier) + 1e-14 * norms(x).take(graph.src)


def disagreement(graph: Graph, a: Floats, b: Floats) -> float:
    """Compare the clusters of two snapped x: one minus their adjusted Rand index, or the share of
    the nodes by which their number of clusters differs, if that is more."""

    def cluster_sizes(joined: Mask) -> Floats:
        return np.bincount(graph.pieces(joined)[0]) * 1.0

    numbers = a.size + graph.m
    in_a, in_b = both(lambda: graph.lengths(a) == 0, lambda: graph.lengths(b) == 0, numbers)
    if np.array_equal(in_a, in_b):
        return 0.0
    sizes = [*both(lambda: cluster_sizes(in_a), lambda: cluster_sizes(in_b), numbers)]
    sizes.append(cluster_sizes(in_a & in_b))
    pairs_a, pairs_b, shared = (size @ (size - 1) for size in sizes)
    lost, splits = pairs_a + pairs_b - 2 * shared, 2 * len(sizes[2]) - len(sizes[0]) - len(sizes[1])
    by_chance = lost and pairs_a + pairs_b - 2 * pairs_a * pairs_b / (graph.n * (graph.n - 1.0))
    return float(max(lost and lost / by_chance, splits / graph.n))


def first_members(cluster: Ints) -> Ints:
    """Return each cluster's first node."""
    first = np.empty(int(cluster.max(initial=0)) + bool(len(cluster)), np.int64)
    first[cluster[::-1]] = np.arange(len(cluster))[::-1]  # the last assignment stands
    return first


def clusters_of(graph: Graph, x: Floats, lam: float) -> tuple[Ints, int]:
    """Number the clusters of a snapped x. An undetermined (NaN) component is one cluster."""
    return graph.pieces((graph.lengths(x) == 0) | (np.isnan(x[:, 0]).take(graph.src) & (lam > 0)))
