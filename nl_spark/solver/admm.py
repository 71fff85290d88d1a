"""The paper's ADMM in compact form: one pass over the edges, then one prox for every node."""

import math

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import kernel, width
from nl_spark.lanes import chunks, load, store, total
from nl_spark.solver.problem import Problem, State
from nl_spark.vectors import ratio

RELAX = 1.8


class Sweeps:
    """Iterates on a state in place, with a rho for each edge."""

    def __init__(self, problem: Problem, state: State, rho: Floats | None = None) -> None:
        self.problem, self.state, self.done = problem, state, 0
        graph, land = problem.graph, problem.land
        self.fused = np.zeros(graph.m, bool)
        #: x before the last stretch of sweeps.
        self.earlier = state.x.copy()
        self._mark = State(state.x.copy(), state.y.copy())
        self._aim, self._next = np.zeros_like(state.x), np.empty_like(state.x)
        self._edge_component = land.component.take(graph.src)
        self._motion = math.inf
        self.set_rho(land.rho(graph.weight, graph.src) if rho is None else rho)

    def set_rho(self, rho: Floats) -> None:
        """Change rho. The duals are unscaled, so they stay as they are."""
        self.rho, self.node_rho = rho, self.problem.graph.around(rho)
        # A node without edges takes long prox steps, which refine its own minimiser.
        lone = self.node_rho == 0
        self.node_rho[lone] = 0.1 * self.problem.land.stiffness[lone]

    def run(self, count: int) -> None:
        """Sweep `count` times. The last is not relaxed, so x is a prox and y is within reach."""
        for done in range(1, count + 1):
            relax = RELAX if done < count else 1.0
            self._aim_and_prox(relax)
            self._move(relax)

    def advance(self, most: int, shortfall: float) -> int:
        """Sweep until the answer is worth another look, given the last; return how often.

        A look costs several sweeps. The gap falls with the iterates' motion, which is free.
        """
        start, before = self.done, self._motion
        most = min(most, max(2 * start, 10))
        while self.done - start < most:
            count = min(max(10, min(self.done // 5, 100)), most - (self.done - start))
            self._motion = self._adapt(count) / count**2
            self.done += count
            if not shortfall * self._motion > 1.5 * before:
                break
        return self.done - start

    def candidate(self) -> tuple[Floats, Mask]:
        """Return x and the edges that seem fused."""
        return self.state.x, self.fused

    def residuals(self) -> tuple[Floats, Floats, Floats]:
        """Sweep once; return the primal residuals (m, p), the dual ones and the slopes (n, p)."""
        graph, state = self.problem.graph, self.state
        before = state.y.copy()
        self._aim_and_prox(1.0)
        slopes = self.node_rho[:, None] * (self._aim - self._next)
        self._move(1.0)
        return (state.y - before) / self.rho[:, None], slopes - graph.inflow(state.y), slopes

    def _adapt(self, count: int) -> float:
        """Run, and move each component's rho towards where x and y travel equally far.

        Returns the squared distance travelled, in the norm that rho sets.
        """
        land, state, mark, unrolled = (
            self.problem.land,
            self.state,
            self._mark,
            width(self.problem.costs.p),
        )
        self.earlier[:] = state.x
        self.run(count)
        primal, dual = np.zeros(land.k), np.zeros(land.k)
        _travel(unrolled, state.x, mark.x, self.node_rho, False, land.component, primal)
        _travel(unrolled, state.y, mark.y, self.rho, True, self._edge_component, dual)
        factor = np.where(primal * dual > 0, np.clip(ratio(2 * dual, primal), 1e-2, 1e2), 1) ** 0.25
        _scale(self.rho, factor, self._edge_component)
        _scale(self.node_rho, factor, land.component)
        return float(primal.sum() + 2 * dual.sum())

    def _aim_and_prox(self, relax: float) -> None:
        problem, x, y = self.problem, self.state.x, self.state.y
        problem.penalty.update(problem.graph, self.rho, relax, x, y, self._aim, self.fused)
        _descend(width(x.shape[1]), x, self.node_rho, self._aim)
        problem.costs.prox(self._aim, self.node_rho, self._next)

    def _move(self, relax: float) -> None:
        _move(self.state.x.reshape(-1), self._next.reshape(-1), relax, self._aim.reshape(-1))


@kernel
def _descend(width: tuple[int, ...], x: Floats, rho: Floats, g: Floats) -> None:
    for i in range(len(x)):
        step = 1 / rho[i]
        for k in range(chunks(width, x.shape[1])):
            store(g, i, k, width, load(x, i, k, width) - step * load(g, i, k, width))


@kernel
def _move(x: Floats, target: Floats, relax: float, g: Floats) -> None:
    for i in range(len(x)):
        x[i] = target[i] if relax == 1 else x[i] + relax * (target[i] - x[i])
        g[i] = 0


@kernel
def _travel(
    width: tuple[int, ...],
    now: Floats,
    mark: Floats,
    rho: Floats,
    inverse: bool,
    group: Ints,
    out: Floats,
) -> None:
    """Add up rho (or its inverse) times the rows' squared moves since the mark; move the mark."""
    for i in range(len(now)):
        square = 0.0
        for k in range(chunks(width, now.shape[1])):
            move = load(now, i, k, width) - load(mark, i, k, width)
            square += total(move * move)
            store(mark, i, k, width, load(now, i, k, width))
        out[group[i]] += square / rho[i] if inverse else square * rho[i]


@kernel
def _scale(values: Floats, factor: Floats, group: Ints) -> None:
    for i in range(len(values)):
        values[i] *= factor[group[i]]
