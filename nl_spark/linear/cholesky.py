"""Exact solves by block elimination, for graphs that elimination does not fill in.

Each node's own block is kept apart from its edges' blocks, so that no step subtracts: edges 1e16
times stiffer than the nodes lose nothing. General sparse libraries offer neither this nor a way to
give up early on a graph that would fill.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import kernel, width
from nl_spark.lanes import chunks, load, store, total
from nl_spark.linear.system import System, add_product, invert, stacked
from nl_spark.network import Graph


@dataclass(frozen=True)
class Pattern:
    """An elimination order and its fill. Nodes are numbered by their turn."""

    order: Ints  # (n,) the node of each turn
    start: Ints  # the node of turn k is linked to later[start[k]:start[k + 1]], ascending
    later: Ints
    arrivals: Ints  # the links into turn k are link[arrivals[k]:arrivals[k + 1]], from `earlier`
    link: Ints
    earlier: Ints
    place: Ints  # (m,) the link of each of the graph's edges

    def factorise(self, system: System) -> Callable[[Floats], Floats]:
        """Return the function that solves the system."""
        p, unrolled = system.p, width(system.p)
        links = np.zeros((len(self.later), p, p))
        links[self.place] = system.edges
        own = system.nodes.take(self.order, axis=0)
        inverse = np.empty_like(own)
        shape = (self.start, self.later, self.arrivals, self.link, self.earlier)
        _factorise(unrolled, *shape, stacked(own), stacked(links), inverse)

        def solve(b: Floats) -> Floats:
            x = np.empty_like(b)
            _solve(
                unrolled, self.order, self.start, self.later, stacked(links), stacked(inverse), b, x
            )
            return x

        return solve


def eliminate(graph: Graph, most_work: float, most_links: float) -> Pattern | None:
    """Remove independent sets of low degree, round by round; give up past either limit.

    Work counts the block products of one factorisation, and links the blocks that it stores.
    """
    start, adjacent = graph.neighbours()
    name = np.arange(graph.n, dtype=np.uint32)
    order, counts, neighbours = [], [], []
    work = links = 0
    while len(name):
        degree = np.diff(start)
        low = np.searchsorted(np.cumsum(np.bincount(degree)), len(name) / 4)
        gone = np.zeros(len(name), bool)
        _pick(start, adjacent, max(int(low), 2), gone)
        count = degree[gone]
        fill = int(count @ count)
        work, links = work + fill // 2, links + int(count.sum())
        # What is left must still be eliminated, at no less than its present mean degree.
        ahead = len(adjacent) ** 2 / len(name) / 12
        if work + ahead > most_work or links + len(adjacent) / 4 > most_links:
            return None
        order.append(name[gone])
        counts.append(count)
        neighbours.append(name[adjacent[np.repeat(gone, degree)]])
        start, adjacent = _remove(start, adjacent, gone, fill)
        name = name[~gone]
    return _pattern(graph, *map(np.concatenate, (order, counts, neighbours)))


def _pattern(graph: Graph, order: Ints, count: Ints, neighbours: Ints) -> Pattern:
    turn = np.empty(graph.n, np.int64)
    turn[order] = np.arange(graph.n)
    start = np.concatenate([[0], np.cumsum(count)])
    rows = sp.csr_matrix((np.ones(start[-1], np.int64), turn[neighbours], start), (graph.n,) * 2)
    rows.sort_indices()
    rows.data[:] = np.arange(start[-1])
    columns = rows.tocsc()
    ends = turn[graph.src], turn[graph.dst]
    place = np.asarray(rows[np.minimum(*ends), np.maximum(*ends)]).ravel() if graph.m else turn[:0]
    parts = (order, start, rows.indices, columns.indptr, columns.data, columns.indices, place)
    return Pattern(*(part.astype(np.uint32) for part in parts))


@kernel
def _pick(start: Ints, adjacent: Ints, most: int, gone: Mask) -> None:
    for i in range(len(gone)):
        free = start[i + 1] - start[i] <= most
        for a in range(start[i], start[i + 1] if free else 0):
            j = adjacent[a]
            if gone[j] or start[j + 1] - start[j] < start[i + 1] - start[i]:
                free = False
                break
        gone[i] = free


@kernel
def _remove(start: Ints, adjacent: Ints, gone: Mask, fill: int) -> tuple[Ints, Ints]:
    """Return the graph of the other nodes, in which each removed node's neighbours are a clique."""
    number, left = np.empty(len(gone), np.int64), 0
    for i in range(len(gone)):
        number[i] = left
        left += not gone[i]
    new_start, new = np.zeros(left + 1, np.int64), np.empty(len(adjacent) + fill + 1, np.uint32)
    seen_by, size = np.zeros(len(gone), np.int64), 0
    for i in range(len(gone)):
        if not gone[i]:
            seen_by[i] = i + 1
            for a in range(start[i], start[i + 1]):
                j = adjacent[a]
                for b in range(start[j], start[j + 1]) if gone[j] else range(a, a + 1):
                    new[size] = number[adjacent[b]]
                    size += seen_by[adjacent[b]] != i + 1
                    seen_by[adjacent[b]] = i + 1
            new_start[number[i] + 1] = size
    return new_start, new[:size]


@kernel
def _factorise(
    width: tuple[int, ...],
    start: Ints,
    later: Ints,
    arrivals: Ints,
    link: Ints,
    earlier: Ints,
    own: Floats,
    links: Floats,
    inverse: Floats,
) -> None:
    p, n = len(width) or own.shape[1], len(inverse)
    place, scale, share = np.empty(n, np.uint32), np.empty(p), np.empty((p, p))
    pivots = inverse.reshape(n * p, p)
    for j in range(n):
        for e in range(start[j], start[j + 1]):
            place[later[e]] = e
        for a in range(arrivals[j], arrivals[j + 1]):
            # Node j inherits its share of the eliminated node i's own block and further links.
            i, into = earlier[a], link[a]
            for r in range(p):
                for k in range(chunks(width, p)):
                    row = links[into * p, r] * load(pivots, i * p, k, width)
                    for t in range(1, p):
                        row = row + links[into * p + t, r] * load(pivots, i * p + t, k, width)
                    store(share, r, k, width, row)
            for r in range(p):
                add_product(width, own, j * p + r, own, i, share, r)
            for e in range(into + 1, start[i + 1]):
                target = place[later[e]] * p
                for r in range(p):
                    add_product(width, links, target + r, links, e, share, r)
        for r in range(p):
            for k in range(chunks(width, p)):
                row = load(own, j * p + r, k, width)
                for e in range(start[j], start[j + 1]):
                    row = row + load(links, e * p + r, k, width)
                store(pivots, j * p + r, k, width, row)
        invert(p, inverse, j, scale)


@kernel
def _solve(
    width: tuple[int, ...],
    order: Ints,
    start: Ints,
    later: Ints,
    links: Floats,
    inverse: Floats,
    b: Floats,
    x: Floats,
) -> None:
    p = len(width) or b.shape[1]
    force, move = np.empty_like(b), np.zeros_like(b)
    for j in range(len(b)):
        for r in range(p):
            force[j, r] = b[order[j], r]
    for j in range(len(b)):
        add_product(width, move, j, inverse, j, force, j)
        for e in range(start[j], start[j + 1]):
            add_product(width, force, later[e], links, e, move, j)
    for j in range(len(b) - 1, -1, -1):
        for r in range(p):  # fill is not symmetric, and here its other side faces the vector
            pull = 0.0
            for e in range(start[j], start[j + 1]):
                for k in range(chunks(width, p)):
                    pull += total(load(links, e * p + r, k, width) * load(move, later[e], k, width))
            force[j, r] = pull
        add_product(width, move, j, inverse, j, force, j)
        for r in range(p):
            x[order[j], r] = move[j, r]
