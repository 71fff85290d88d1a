"""ADMM as a heuristic: a fixed number of sweeps, and the best iterate among them."""

import numpy as np

from nl_spark.solver.admm import Sweeps
from nl_spark.solver.convex import Outcome
from nl_spark.solver.judge import snap
from nl_spark.solver.problem import Problem, State


def best_iterate(problem: Problem, state: State, tol: float, budget: int) -> Outcome:
    """Return the best x seen, the start included, and leave `state` at its iterate."""
    graph, land = problem.graph, problem.land
    rho = np.sqrt(graph.weight * (land.force / land.length**3)[graph.src])
    sweeps = Sweeps(problem, state, rho)
    sweeps.fused[:] = graph.lengths(state.x) == 0
    least = np.inf
    for done in range(budget + 1):
        if done:
            sweeps.run(1)
        x = snap(graph, state.x, sweeps.fused)
        objective = problem.objective(x)
        if objective < least or not done:
            least, best, duals = objective, x, state.y.copy()
    state.x, state.y = best.copy(), duals
    return Outcome(best, least, None, "heuristic", budget)
