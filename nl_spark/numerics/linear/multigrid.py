"""Approximate solves in linear time: relax, merge stiffly linked nodes, and recur."""

from collections.abc import Callable

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel, width
from nl_spark.numerics.coarsening import contract, gather
from nl_spark.numerics.linear.cholesky import eliminate
from nl_spark.numerics.linear.products import add_product, invert, stacked
from nl_spark.numerics.linear.system import System, conjugate_gradients
from nl_spark.vectors import sums


class Multigrid:
    """One cycle is a preconditioner. The system's edges are sorted by src, which is below dst."""

    def __init__(self, system: System, finest_size: int | None = None) -> None:
        graph, p = system.graph, system.p
        self.system, size = system, finest_size or graph.m + graph.n
        self.start = np.searchsorted(graph.src, np.arange(graph.n + 1)).astype(np.uint32)
        self.inverse = system.nodes.copy()
        _invert_diagonal(width(p), graph.src, graph.dst, system.edges, self.inverse)

        merged = contract(graph, *gather(graph, np.einsum("eii->e", system.edges)))
        small, self.group = merged.coarse, merged.group
        edges = system.edges.reshape(-1, p * p).take(merged.crossing, axis=0)
        self.coarse = System(
            small,
            sums(system.nodes.reshape(-1, p * p), self.group, small.n).reshape(-1, p, p),
            sums(edges, merged.image, small.m).reshape(-1, p, p),
        )
        pattern = None
        if small.n**2 <= 4 * size or small.n == graph.n:
            pattern = eliminate(small, p, 20 * size if small.n < graph.n else np.inf, np.inf)
        self.solve_coarse: Callable[[Floats], Floats]
        if pattern is not None:
            self.solve_coarse = pattern.factorise(self.coarse)
        else:
            deeper = Multigrid(self.coarse, size)
            steps = 2 if 2.5 * small.m < graph.m else 1  # so that the levels' costs add up finitely
            coarse = self.coarse
            self.solve_coarse = lambda b: conjugate_gradients(coarse, deeper, b, 0.0, steps)[0]

    def __call__(self, b: Floats) -> Floats:
        system = self.system
        level = (
            width(system.p),
            self.start,
            system.graph.dst,
            stacked(system.edges),
            stacked(self.inverse),
        )
        x, residual = np.zeros_like(b), np.zeros((self.coarse.graph.n, system.p))
        _relax_forward(*level, self.group, b.copy(), x, residual)
        x += self.solve_coarse(residual).take(self.group, axis=0)
        _relax_backward(*level, b.copy(), x)
        return x


@kernel
def _invert_diagonal(
    width: tuple[int, ...], src: Ints, dst: Ints, edges: Floats, blocks: Floats
) -> None:
    p = len(width) or blocks.shape[1]
    for e in range(len(src)):
        for r in range(p):
            for c in range(p):
                blocks[src[e], r, c] += edges[e, r, c]
                blocks[dst[e], r, c] += edges[e, r, c]
    scale = np.empty(p)
    for i in range(len(blocks)):
        invert(p, blocks, i, scale)


@kernel
def _relax_forward(
    width: tuple[int, ...],
    start: Ints,
    dst: Ints,
    edges: Floats,
    inverse: Floats,
    group: Ints,
    load: Floats,
    x: Floats,
    residual: Floats,
) -> None:
    """Gauss–Seidel from zero; then sum each group's residual, which only later nodes cause."""
    for i in range(len(x)):
        add_product(width, x, i, inverse, i, load, i)
        for e in range(start[i], start[i + 1]):
            add_product(width, load, dst[e], edges, e, x, i)
    for i in range(len(x)):
        for e in range(start[i], start[i + 1]):
            add_product(width, residual, group[i], edges, e, x, dst[e])


@kernel
def _relax_backward(
    width: tuple[int, ...],
    start: Ints,
    dst: Ints,
    edges: Floats,
    inverse: Floats,
    load: Floats,
    x: Floats,
) -> None:
    for i in range(len(x)):
        for e in range(start[i], start[i + 1]):
            add_product(width, load, dst[e], edges, e, x, i)
    for i in range(len(x) - 1, -1, -1):
        for e in range(start[i], start[i + 1]):
            add_product(width, load, i, edges, e, x, dst[e])
        for r in range(x.shape[1]):
            x[i, r] = 0
        add_product(width, x, i, inverse, i, load, i)
