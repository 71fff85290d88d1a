"""Newton's method on the problem with its kinks rounded off, less at every step.

Sweeps spread news by one edge at a time and treat all directions of x alike. They stall on clusters
of great diameter, on features in raw units and on piecewise linear costs. This takes about fifteen
steps on any of those, each with one linear system.
"""

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.kinks import Smooth, near
from nl_spark.linear import Multigrid, System, conjugate_gradients, eliminate
from nl_spark.solver.problem import Problem, State
from nl_spark.vectors import norms

MOST_STEPS = 100
FIRST_LEVEL = 0.03


class Newton:
    """Steps on a state in place. Kinks are blurred over the share `level` of a typical length."""

    def __init__(self, problem: Problem, state: State, nodes: Smooth, edges: Smooth) -> None:
        self.problem, self.state, self.nodes, self.edges = problem, state, nodes, edges
        graph, p = problem.graph, problem.costs.p
        self.length = problem.land.length.take(graph.src)
        self.level = self.next_level = FIRST_LEVEL
        self.steps, self.earlier = 0, state.x
        size = graph.n + graph.m
        # Eliminate if that is no slower than multigrid would be, or takes no time either way.
        most_work = max(300 * size / p, 1e8 / p**3)
        self.pattern = eliminate(graph, most_work, max(4 * size, 1e7 / p**2))

    @classmethod
    def start(cls, problem: Problem, state: State) -> "Newton | None":
        """Return the method, unless the costs lack derivatives or its blocks would not fit."""
        graph, p = problem.graph, problem.costs.p
        if p > 16 and (graph.n + graph.m) * p * p > 3e7:
            return None
        nodes = problem.costs.smooth(state.x, graph.inflow(state.y))
        edges = nodes and problem.penalty.smooth(graph, state.y)
        return cls(problem, state, nodes, edges) if nodes and edges else None

    @staticmethod
    def price(problem: Problem) -> float:
        """Estimate how many sweeps take as long as a whole solve by this method."""
        tree_like = problem.graph.m <= 1.1 * problem.graph.n
        return (150 if tree_like else 500) * problem.costs.p

    @property
    def exhausted(self) -> bool:
        return self.steps >= MOST_STEPS or not self.next_level > 1e-16

    def advance(self, most: int, shortfall: float) -> int:
        """Take one step; return the number of linear iterations in it."""
        graph, land, x = self.problem.graph, self.problem.land, self.state.x
        self.earlier = x.copy()
        self.level, self.steps = self.next_level, self.steps + 1
        gradient, hessian = self.nodes.expand(x, self.level, land.length)
        slope, stiffness = self.edges.expand(graph.differences(x), self.level, self.length)
        # A trace of curvature keeps x in place along directions that nothing determines.
        trace = 1e-9 * self.level * land.stiffness
        system = System(graph, hessian + trace[:, None, None] * np.eye(x.shape[1]), stiffness)
        descent = graph.inflow(slope) - gradient
        step, iterations = self._solve(system, descent, most)

        gain = float(np.vdot(descent, step))
        self._move(step, gain)
        self.nodes.advance(step)
        self.edges.advance(graph.differences(step))
        # Sharpen only as fast as the steps shrink: a sharp problem is hard to solve from afar.
        remaining = 0.7 * gain / (norms(self.state.y) @ self.length + land.force @ land.length)
        self.next_level = float(np.clip(remaining, self.level / 3, self.level / 1.1))
        return iterations

    def candidate(self) -> tuple[Floats, Mask]:
        """Return x and the edges that seem fused."""
        x = self.nodes.sharpen(self.state.x, self.level, self.problem.land.length)
        return x, self.problem.graph.lengths(x) <= near(self.level) * self.length

    def _solve(self, system: System, b: Floats, most: int) -> tuple[Floats, int]:
        if self.pattern is not None:
            return self.pattern.factorise(system)(b), 1
        # Stiff edges turn a small error in x into a large one in their duals.
        tol = max(min(0.1 * self.level**0.5, 30 * self.level), 1e-9)
        return conjugate_gradients(system, Multigrid(system), b, tol, min(most, 200))

    def _move(self, step: Floats, gain: float) -> None:
        """Backtrack until the blurred objective falls."""
        x, share = self.state.x, 1.0
        before = self._blurred(x) * (1 + 1e-14)
        while share > 1e-12 and not self._blurred(x + share * step) <= before - 0.01 * share * gain:
            share /= 2
        if share > 1e-12:
            x += share * step

    def _blurred(self, x: Floats) -> float:
        problem = self.problem
        edges = self.edges.surplus(problem.graph.differences(x), self.level, self.length)
        return problem.objective(x) + edges + self.nodes.surplus(x, self.level, problem.land.length)
