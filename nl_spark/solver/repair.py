"""Making the duals fit an x that is already right.

Inside a large cluster, sweeps carry an imbalance one edge at a time. A Laplacian solve moves it
across the whole cluster at once, through the edges that have room for it.
"""

import numpy as np

from nl_spark.numerics.linear import Multigrid, System, conjugate_gradients
from nl_spark.solver.problem import Problem, State
from nl_spark.vectors import plus_diagonal

#: Past this p the blocks cost more than the sweeps that they save.
MOST_ENTRIES = 6


def repair_duals(problem: Problem, state: State) -> None:
    """Change the duals inside the clusters of x until they nearly balance the costs' gradients."""
    graph, land, p = problem.graph, problem.land, problem.costs.p
    smooth = problem.costs.smooth(state.x, graph.inflow(state.y)) if p <= MOST_ENTRIES else None
    if smooth is None or smooth.kinked:
        return
    gradient, hessian = smooth.expand(state.x, 0.0, land.length)
    hessian = plus_diagonal(hessian, 1e-9 * land.stiffness[:, None])
    rigid = (graph.lengths(state.x) == 0) * graph.weight / (1e-6 * land.length.take(graph.src))
    reach = problem.penalty.confine(graph, state.y)
    for _ in range(2):  # the second pass reroutes what the first could not fit into the balls
        stiffness = rigid * (1.01 - reach**2)
        system = System(graph, hessian, stiffness[:, None, None] * np.eye(p))
        imbalance = graph.inflow(state.y) - gradient
        potential, _ = conjugate_gradients(system, Multigrid(system), imbalance, 0.01, 20)
        state.y += stiffness[:, None] * graph.differences(potential)
        reach = problem.penalty.confine(graph, state.y)
