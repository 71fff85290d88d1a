"""Reading clusters off an iterate."""

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.network import Graph
from nl_spark.vectors import means, norms


def snap(graph: Graph, x: Floats, joined: Mask) -> Floats:
    """Give all nodes that the `joined` edges connect their mean x."""
    piece, k = graph.pieces(joined)
    return means(x, piece, k).take(piece, axis=0)


def indistinct(graph: Graph, x: Floats, earlier: Floats) -> Mask:
    """Find the edges whose ends are closer than they moved of late.

    A tie leaves a fused edge's dual on its ball's rim, so the duals alone miss such edges.
    """
    blur = norms(x - earlier) + 1e-14 * norms(x)
    return graph.lengths(x) <= blur.take(graph.src) + blur.take(graph.dst)


def same_clusters(graph: Graph, a: Floats, b: Floats, slack: float) -> bool:
    """Tell whether two snapped x have the same clusters, but for a share `slack` of the pairs."""
    joined = [graph.lengths(x) == 0 for x in (a, b)]
    sizes = [np.bincount(graph.pieces(j)[0]) * 1.0 for j in (*joined, joined[0] & joined[1])]
    pairs = [size @ (size - 1) for size in sizes]
    splits = 2 * len(sizes[2]) - len(sizes[0]) - len(sizes[1])
    lost = pairs[0] + pairs[1] - 2 * pairs[2]
    return bool(splits <= slack * graph.n / 2 and lost <= slack * (pairs[0] + pairs[1]))


def first_members(cluster: Ints) -> Ints:
    """Return each cluster's first node, given numbers in the order of those nodes."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(cluster).astype(np.int64), prepend=-1))


def clusters_of(graph: Graph, x: Floats, lam: float) -> tuple[Ints, int]:
    """Number the clusters of a snapped x. An undetermined (NaN) component is one cluster."""
    return graph.pieces((graph.lengths(x) == 0) | (np.isnan(x[:, 0]).take(graph.src) & (lam > 0)))
