"""One convex solve: iterate until the answer is proven and its clusters stand still."""

from dataclasses import dataclass

import numpy as np

from nl_spark._typing import Floats
from nl_spark.solver.admm import Sweeps
from nl_spark.solver.judge import Judge, Verdict, indistinct, same_clusters, snap
from nl_spark.solver.problem import Problem, State

#: How many more looks a proven answer gets for its clusters to repeat.
SETTLING = 8


@dataclass(frozen=True)
class Outcome:
    x: Floats
    objective: float
    gap: float | None
    status: str
    iterations: int


def minimise(problem: Problem, state: State, tol: float, limit: int) -> Outcome:
    """Solve from `state`, which is updated in place, in at most `limit` iterations."""
    graph, judge = problem.graph, Judge(problem, tol)
    certified = problem.costs.has_conjugate
    sweeps = Sweeps(problem, state)
    done, settling = 0, 0
    earlier = answer = None
    proven: Verdict | None = None
    while True:
        before = state.x.copy()
        count = min(max(10, done // 3), limit - done)
        sweeps.adapt(count)
        done += count
        x = snap(graph, state.x, sweeps.fused)
        if certified:
            verdict = judge.by_gap(x, state.y)
        else:
            verdict = Verdict(x, np.nan, None, judge.by_residuals(*sweeps.residuals()))
        if verdict.shortfall <= 1:
            merged = snap(graph, state.x, sweeps.fused | indistinct(graph, state.x, before))
            trial = judge.by_gap(merged, state.y) if certified else Verdict(merged, np.nan, None, 0)
            if trial.shortfall <= 1:
                verdict = trial
            settled = proven is not None and same_clusters(graph, proven.x, verdict.x, tol**0.5)
            proven, settling = verdict, settling + 1
            if settled or settling > SETTLING:
                break
        if done >= limit:
            break
    final = proven or verdict
    objective = final.objective if certified else problem.objective(final.x)
    status = "limit" if proven is None else "optimal" if certified else "residuals"
    return Outcome(final.x, objective, final.gap, status, done)
