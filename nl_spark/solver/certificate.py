"""The duality gap: a proof of how far an x is from the optimum.

With s the inflow of the duals y, the gap is the sum of f_i(x_i) + f_i*(s_i) − s_i·x_i over nodes
and of the like term over edges. No term is negative, so one wild value cannot cancel the others.
"""

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import kernel
from nl_spark.network import Graph
from nl_spark.solver.problem import Problem


def gap_terms(problem: Problem, x: Floats, y: Floats, above_least: Floats) -> Floats | None:
    """Return each node's part of the gap, its edges' halves included, or None if it is infinite.

    `above_least` is each node's cost at x above its proven minimum.
    """
    graph, land = problem.graph, problem.land
    repaired = admissible_duals(problem, y)
    if repaired is None:
        return None
    y, slopes, rerouted = repaired
    nodes = problem.costs.fenchel(x, slopes)
    if rerouted:
        # Shorten a component's duals until all are within reach. A conjugate is convex, so its
        # term is at most the mix of those at the full slope and at slope zero.
        reach = np.ones(land.k)
        _raise_to(reach, land.component[graph.src], problem.penalty.reach(graph, y))
        share = 1 / reach[land.component]
        nodes = share * nodes + (1 - share) * above_least
        y *= share[graph.src, None]
    return nodes + graph.around(problem.penalty.fenchel(graph, x, y)) / 2


def admissible_duals(problem: Problem, y: Floats) -> tuple[Floats, Floats, bool] | None:
    """Reroute y until every node's inflow has a finite conjugate; return y, inflow, and if it moved.

    A cell, at first one node, that cannot absorb its inflow joins the cell across its roomiest edge,
    so flows change only as far away as they must.
    """
    graph = problem.graph
    inflow = graph.inflow(y)
    cell, k = np.arange(graph.n, dtype=np.uint32), graph.n
    found = problem.costs.admissible(inflow, cell, k)
    if found is None:
        return y, inflow, False
    room = graph.weight * (1.000001 - problem.penalty.reach(graph, y))
    forest = np.zeros(graph.m, bool)
    while not found[1].all():
        _join_roomiest(graph.src, graph.dst, room, cell, found[1], np.full(k, -1), forest)
        before, (cell, k) = k, graph.pieces(forest)
        found = problem.costs.admissible(inflow, cell, k)
        if found is None or k == before:
            return None
    return _rerouted(graph, y, forest, found[0] - inflow), found[0], True


def _rerouted(graph: Graph, y: Floats, forest: Mask, extra: Floats) -> Floats:
    """Return y plus the flow on the forest that brings each node its `extra` inflow."""
    y = y.copy()
    scratch = np.zeros((2, graph.n), np.int64)
    _route(graph.src, graph.dst, np.flatnonzero(forest), extra, scratch[0], scratch[1], y)
    return y


@kernel
def _raise_to(highest: Floats, group: Ints, values: Floats) -> None:
    for e in range(len(group)):
        highest[group[e]] = max(highest[group[e]], values[e])


@kernel
def _join_roomiest(
    src: Ints, dst: Ints, room: Floats, cell: Ints, content: Mask, best: Ints, forest: Mask
) -> None:
    for e in range(len(src)):
        a, b = cell[src[e]], cell[dst[e]]
        if a != b:
            for c in (a, b):  # ties go to the first edge, so the choices form no cycle
                if not content[c] and (best[c] < 0 or room[e] > room[best[c]]):
                    best[c] = e
    for e in best:
        if e >= 0:
            forest[e] = True


@kernel
def _route(
    src: Ints, dst: Ints, edges: Ints, extra: Floats, degree: Ints, link: Ints, y: Floats
) -> None:
    """Peel leaves. `link` is the xor of a node's remaining edges, so a leaf's is its only edge."""
    for e in edges:
        for i in (src[e], dst[e]):
            degree[i] += 1
            link[i] ^= e
    for start in range(len(degree)):
        i = start
        while degree[i] == 1:
            e = link[i]
            j, sign = (np.int64(src[e]), 1.0) if dst[e] == i else (np.int64(dst[e]), -1.0)
            for k in range(y.shape[1]):
                y[e, k] += sign * extra[i, k]
                extra[j, k] += extra[i, k]
            degree[i] = 0
            degree[j] -= 1
            link[j] ^= e
            i = j
