"""Newton's method on the problem with its kinks rounded off, less at every step.

Sweeps spread news by one edge at a time and treat all directions of x alike. They stall on clusters
of great diameter, on features in raw units and on piecewise linear costs. This takes about twenty
steps on any of those, each with one linear system.
"""

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.numerics.kinks import Smooth, near
from nl_spark.numerics.linear import Multigrid, Pattern, System, conjugate_gradients, eliminate
from nl_spark.numerics.linear.bordered import Solve, solve_bordered
from nl_spark.solver.problem import Problem, State
from nl_spark.vectors import norms, plus_diagonal

MOST_STEPS = 150
FIRST_LEVEL = 0.03
#: The most by which one step lessens the blur.
SHARPEN = 4


class Newton:
    """Steps on a state in place. Kinks are blurred over the share `level` of a typical length."""

    def __init__(
        self, problem: Problem, state: State, nodes: Smooth, edges: Smooth, pattern: Pattern | None
    ) -> None:
        self.problem, self.state, self.nodes, self.edges = problem, state, nodes, edges
        self.pattern = pattern
        self.length = problem.land.length.take(problem.graph.src)
        self.level = self._next_level = FIRST_LEVEL * finest_unit(problem, state.x)
        self.steps, self.earlier = 0, state.x
        #: The last step's promised decrease, as a share of the objective above the nodes' minima.
        self.promise = 1.0
        self._patience = 3.0
        self._objective = problem.objective(state.x)
        self._differences = problem.graph.differences(state.x)

    @classmethod
    def start(cls, problem: Problem, state: State, multigrid: bool, effort: int) -> "Newton | None":
        """Return the method, if the costs have derivatives and its systems are affordable.

        `effort` over p is how many block products elimination may take for each node and edge.
        """
        graph, p = problem.graph, max(problem.costs.p - len(problem.costs.shared), 1)
        size = graph.n + graph.m
        if p > 16 and size * p * p > 3e7:
            return None
        nodes = problem.costs.smooth(state.x, graph.inflow(state.y))
        if nodes is None:
            return None
        pattern = eliminate(graph, p, max(effort * size / p, 1e8 / p**2), max(4 * size, 1e7 / p**2))
        edges = problem.penalty.smooth(graph, state.y) if pattern or multigrid else None
        return None if edges is None else cls(problem, state, nodes, edges, pattern)

    @property
    def exhausted(self) -> bool:
        return self.steps >= MOST_STEPS or not self._next_level > 1e-16

    def advance(self, most: int) -> tuple[int, float]:
        """Take one step; return its linear iterations, and twice the decrease that it promised."""
        graph, land, x = self.problem.graph, self.problem.land, self.state.x
        self.level, self.steps, self.earlier = self._next_level, self.steps + 1, x
        gradient, hessian = self.nodes.expand(x, self.level, land.length)
        slope, stiffness = self.edges.expand(self._differences, self.level, self.length)
        # A trace of curvature keeps x in place along directions that nothing determines.
        hessian = plus_diagonal(hessian, 1e-9 * self.level * land.stiffness[:, None])
        descent = graph.inflow(slope) - gradient
        step, iterations = self._solve(System(graph, hessian, stiffness), descent, most)
        gain = float(np.vdot(descent, step))
        share = self._move(step, gain)
        self.nodes.advance(step)
        self.edges.advance(graph.differences(step))
        # Sharpen only as fast as the steps shrink: a sharp problem is hard to solve from afar.
        stake = max(self._objective - land.least.sum(), 1e-300)
        size = norms(self.state.y) @ self.length + land.force @ land.length
        if self.nodes.kinked:  # a raw feature can make kinked costs far cheaper than they look
            size = min(size, max(10 * stake, 1e-9 * size))
        remaining = 0.2 * gain / size
        self._next_level = float(np.clip(remaining, self.level / SHARPEN, self.level / 1.2))
        if self.nodes.kinked and 0 < share < 0.3:  # the kinks already cut the steps short
            self._next_level = self.level
        self.promise = gain / stake
        return iterations, gain

    def linger(self, objective: float) -> None:
        """If the candidate is as good as x, the duals lag. They catch up while the blur stays."""
        if objective <= self._objective:
            self._next_level = self.level / 1.2

    def candidate(self) -> tuple[Floats, Mask]:
        """Return x and the edges that seem fused."""
        x = self.nodes.sharpen(self.state.x, self.level, self.problem.land.length)
        return x, self.problem.graph.lengths(x) <= near(self.level) * self.length

    def _solve(self, system: System, b: Floats, most: int) -> tuple[Floats, int]:
        # Stiff edges turn a small error in x into a large one in their duals.
        tol, counts = max(min(0.1 * self.level**0.5, 30 * self.level), 1e-9), [1]

        def prepare(system: System) -> Solve:
            if self.pattern is not None:
                return self.pattern.factorise(system)
            multigrid = Multigrid(system)

            def iterate(b: Floats) -> Floats:
                step, count = conjugate_gradients(system, multigrid, b, tol, min(most, 200))
                counts.append(count)
                return step

            return iterate

        shared = self.problem.costs.shared
        step = solve_bordered(system, b, shared, prepare) if len(shared) else prepare(system)(b)
        return step, max(counts)

    def _move(self, step: Floats, gain: float) -> float:
        """Backtrack on the blurred objective, but forgive a few overshoots: the duals mend them.

        Returns the share of the step that was taken.
        """
        problem, state = self.problem, self.state
        before = self._objective * (1 + 1e-14) + self._surplus(state.x, self._differences)
        for share in 0.5 ** np.arange(40):
            x = state.x + share * step
            objective, differences = problem.objective(x), problem.graph.differences(x)
            rise = objective + self._surplus(x, differences) - before
            if rise <= (self._patience - 0.01) * share * gain:
                state.x, self._objective, self._differences = x, objective, differences
                self._patience *= 0.8 if rise > 0 else 1
                return float(share)
        return 0.0

    def _surplus(self, x: Floats, differences: Floats) -> float:
        on_nodes = self.nodes.surplus(x, self.level, self.problem.land.length)
        return on_nodes + self.edges.surplus(differences, self.level, self.length)


def finest_unit(problem: Problem, x: Floats) -> float:
    """Return by how much x is smaller along its stiffest entry, as it is with a raw feature."""
    land = problem.land
    if problem.costs.p == 1 or problem.costs.p > 16:
        return 1.0
    smooth = problem.costs.smooth(x, np.zeros_like(x))
    if smooth is None or smooth.kinked:
        return 1.0
    stiffest = np.einsum("ikk->ik", smooth.expand(x, 0.0, land.length)[1]).max(axis=1)
    return float(min(1, 2 / np.sqrt(np.median(stiffest / land.stiffness) + 1e-300)))
