"""A weighted undirected graph as three arrays, and the operators on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import inline, kernel, width
from nl_spark.vectors import packed

#: Lighter edges count as this heavy, so that the squares of their duals do not underflow.
FAINTEST = 1e-140


@dataclass(frozen=True)
class Graph:
    """Each edge once. Ends are uint32, which spares the kernels a test for negative indices."""

    n: int
    src: Ints
    dst: Ints
    weight: Floats

    @classmethod
    def of(cls, n: int, src: Ints, dst: Ints, weight: Floats) -> "Graph":
        """Make a graph from arrays of any layout."""
        return cls(n, packed(src, np.uint32), packed(dst, np.uint32), packed(weight))

    @property
    def m(self) -> int:
        return len(self.weight)

    @cached_property
    def components(self) -> tuple[Ints, int]:
        """Each node's connected component, and their number."""
        return self.pieces(np.ones(self.m, bool))

    def pieces(self, joined: Mask) -> tuple[Ints, int]:
        """Number the components of the `joined` edges in the order of their first nodes."""
        piece = np.arange(self.n, dtype=np.uint32)
        return piece, _number_pieces(self.src, self.dst, joined, piece)

    def scaled(self, lam: float) -> "Graph":
        """Multiply the weights by lam. Zero removes the edges; no other factor does."""
        if lam == 0:
            return Graph(self.n, self.src[:0], self.dst[:0], self.weight[:0])
        return replace(self, weight=np.maximum(lam * self.weight, FAINTEST))

    def lengths(self, x: Floats) -> Floats:
        """Return ‖x_src − x_dst‖ for each edge."""
        out = np.empty(self.m)
        _lengths(width(x.shape[1]), self.src, self.dst, x, out)
        return out

    def differences(self, x: Floats) -> Floats:
        """Return x_src − x_dst for each edge."""
        return x.take(self.src, axis=0) - x.take(self.dst, axis=0)

    def inflow(self, y: Floats) -> Floats:
        """Return what each node receives when y (m, p) flows from src to dst."""
        total = np.zeros((self.n, y.shape[1]))
        _inflow(width(y.shape[1]), self.src, self.dst, y, total)
        return total

    def around(self, per_edge: Floats) -> Floats:
        """Sum a number per edge over each node's edges."""
        total = np.zeros(self.n)
        _around(self.src, self.dst, per_edge, total)
        return total


@inline
def _root(parent: Ints, i: int) -> int:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@kernel
def _number_pieces(src: Ints, dst: Ints, joined: Mask, parent: Ints) -> int:
    for e in range(len(src)):
        if joined[e]:
            a, b = _root(parent, src[e]), _root(parent, dst[e])
            parent[max(a, b)] = min(a, b)
    count = 0
    for i in range(len(parent)):  # a parent precedes its child, so it is numbered already
        if parent[i] == i:
            parent[i] = count
            count += 1
        else:
            parent[i] = parent[parent[i]]
    return count


@kernel
def _lengths(width: tuple[int, ...], src: Ints, dst: Ints, x: Floats, out: Floats) -> None:
    for e in range(len(src)):
        square = 0.0
        for k in range(len(width) or x.shape[1]):
            square += (x[src[e], k] - x[dst[e], k]) ** 2
        out[e] = np.sqrt(square)


@kernel
def _inflow(width: tuple[int, ...], src: Ints, dst: Ints, y: Floats, total: Floats) -> None:
    for e in range(len(src)):
        i, j = src[e], dst[e]
        for k in range(len(width) or y.shape[1]):
            total[i, k] -= y[e, k]
            total[j, k] += y[e, k]


@kernel
def _around(src: Ints, dst: Ints, per_edge: Floats, total: Floats) -> None:
    for e in range(len(src)):
        total[src[e]] += per_edge[e]
        total[dst[e]] += per_edge[e]
