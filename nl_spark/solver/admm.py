"""The paper's ADMM in compact form: one pass over the edges, then one prox for every node."""

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.jit import kernel, width
from nl_spark.solver.problem import Problem, State
from nl_spark.vectors import dots, ratio

RELAX = 1.8


class Sweeps:
    """Iterates on a state in place, with a rho for each edge."""

    def __init__(self, problem: Problem, state: State, rho: Floats | None = None) -> None:
        self.problem, self.state, self.done = problem, state, 0
        self.fused = np.zeros(problem.graph.m, bool)
        self._aim, self._next = np.zeros_like(state.x), np.empty_like(state.x)
        self.set_rho(
            problem.land.rho(problem.graph.weight, problem.graph.src) if rho is None else rho
        )

    def set_rho(self, rho: Floats) -> None:
        """Change rho. The duals are unscaled, so they stay as they are."""
        land = self.problem.land
        self.rho, self.node_rho = rho, self.problem.graph.around(rho)
        # A node without edges takes long prox steps, which refine its own minimiser.
        lone = self.node_rho == 0
        self.node_rho[lone] = 0.1 * land.stiffness[lone]

    def run(self, count: int, relax: float = RELAX) -> None:
        """Sweep `count` times. The last is not relaxed, so x is a prox and y is within reach."""
        for done in range(1, count + 1):
            self._sweep(relax if done < count else 1.0)

    def advance(self, most: int) -> int:
        """Sweep until the answer is worth another look; return how often."""
        count = min(max(10, self.done // 4), most)
        self.adapt(count)
        self.done += count
        return count

    def candidate(self) -> tuple[Floats, Mask]:
        """Return x and the edges that seem fused."""
        return self.state.x, self.fused

    def adapt(self, count: int) -> None:
        """Run, then move each component's rho towards where x and y travel equally far."""
        problem, state = self.problem, self.state
        x, y = state.x.copy(), state.y.copy()
        self.run(count)
        x -= state.x
        y -= state.y
        primal = problem.by_component(self.node_rho * dots(x, x))
        dual = problem.by_component(problem.graph.around(dots(y, y) / self.rho))
        factor = np.where(primal * dual > 0, np.clip(ratio(dual, primal), 1e-2, 1e2), 1) ** 0.25
        self.set_rho(self.rho * factor[problem.land.component][problem.graph.src])

    def residuals(self) -> tuple[Floats, Floats, Floats]:
        """Sweep once; return the primal residuals (m, p), the dual ones and the slopes (n, p)."""
        graph, state = self.problem.graph, self.state
        before = state.y.copy()
        self._aim_and_prox(1.0)
        slopes = self.node_rho[:, None] * (self._aim - self._next)
        self._move(1.0)
        return (state.y - before) / self.rho[:, None], slopes - graph.inflow(state.y), slopes

    def _sweep(self, relax: float) -> None:
        self._aim_and_prox(relax)
        self._move(relax)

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
        for k in range(len(width) or x.shape[1]):
            g[i, k] = x[i, k] - step * g[i, k]


@kernel
def _move(x: Floats, target: Floats, relax: float, g: Floats) -> None:
    for i in range(len(x)):
        x[i] = target[i] if relax == 1 else x[i] + relax * (target[i] - x[i])
        g[i] = 0
