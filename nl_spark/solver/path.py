"""Following lambda, and choosing it. The same logic drives one block and many."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from nl_spark.errors import InputError
from nl_spark.solver.plan import Plan, Summary

MOST_LAMBDAS = 1000
#: Scores and cluster counts that only steer a search need no more accuracy than this.
SEARCH_TOL = 1e-3


class WarmSolver(Protocol):
    """A solver that starts each solve from its last one."""

    can_score: bool

    def first_lambda(self) -> float: ...
    def solve(self, lam: float, tol: float) -> Summary: ...
    def validate(self, lam: float, tol: float) -> Summary: ...


def follow(solver: WarmSolver, plan: Plan) -> Iterator[Summary]:
    """Solve at the plan's lambdas, or from zero to consensus, pausing at each solution."""

    def solve(lam: float) -> Summary:
        return solver.solve(lam, plan.tol)

    def scored(summary: Summary) -> Summary:
        if not solver.can_score:
            return summary
        trial = solver.validate(summary.lam, max(plan.tol, SEARCH_TOL))
        return replace(summary, score=None if trial.failure else trial.score)

    if plan.lams is not None:
        yield from (scored(solve(lam)) for lam in plan.lams)
        return
    alone = solve(0.0)
    yield scored(alone)
    if alone.clusters > alone.components:
        start = _opening(solve, solver.first_lambda(), alone)
        yield from map(scored, _climb(solve, start, plan.growth))


def choose(solver: WarmSolver, plan: Plan) -> list[Summary]:
    """Fit at the lambda that the plan names or implies. Returns the trials, then the fit."""
    if plan.lam is not None:
        return [solver.solve(plan.lam, plan.tol)]
    if plan.clusters is not None:
        return _by_clusters(solver, plan, plan.clusters)
    if not plan.loss.supervised:
        raise InputError("give lambda or a number of clusters: without labels nothing scores a fit")
    return _by_score(solver, plan)


def _opening(solve: Callable[[float], Summary], lam: float, alone: Summary) -> Summary:
    """Solve at the guessed first lambda, and back off while much has fused already."""
    summary = solve(lam)
    for _ in range(4):
        if summary.clusters >= 0.8 * (alone.clusters - alone.unlabelled):
            break
        summary = solve(summary.lam / 10)
    return summary


def _climb(solve: Callable[[float], Summary], last: Summary, growth: float) -> Iterator[Summary]:
    """Yield `last`, then solutions at growing lambdas up to consensus."""
    yield last
    factor, first = growth, last.lam
    for _ in range(MOST_LAMBDAS):
        if last.clusters <= last.components or last.lam * factor > 1e250:
            return
        summary = solve(last.lam * factor)
        yield summary
        rise = summary.objective / last.objective if last.objective else 1.0
        if (
            summary.status == "residuals"
            and summary.lam > 1e4 * first
            and summary.clusters == last.clusters
            and rise > 0.999 * factor
        ):
            return  # constraints keep the clusters apart for ever
        # Edges of minute weight can put consensus many powers of ten away from the last change.
        idle = summary.lam > 1e3 * first and abs(rise - 1) < 1e-6 * (growth - 1)
        factor, last = factor * growth if idle else growth, summary


def _by_score(solver: WarmSolver, plan: Plan) -> list[Summary]:
    def validate(lam: float) -> Summary:
        return solver.validate(lam, max(plan.tol, SEARCH_TOL))

    best = validate(solver.first_lambda()) if solver.can_score else None
    if best is None or best.score is None:
        raise InputError(
            "lambda cannot be chosen: no held-out row has a labelled neighbour to predict it; "
            "give lambda"
        )
    trials = []
    for trial in _climb(validate, best, plan.growth):
        trials.append(trial)
        if _score(trial) <= _score(best):
            best = trial
        elif trial.lam >= 8 * best.lam and trial.clusters <= best.clusters / 2:
            break  # well past the valley
    return [*trials, replace(solver.solve(best.lam, plan.tol), score=best.score)]


def _score(trial: Summary) -> float:
    return math.inf if trial.failure or trial.score is None else trial.score


def _by_clusters(solver: WarmSolver, plan: Plan, wanted: int) -> list[Summary]:
    trials: list[Summary] = []

    def solve(lam: float) -> Summary:
        trials.append(solver.solve(lam, plan.tol))
        return trials[-1]

    def miss(summary: Summary) -> int:
        return abs(summary.clusters - wanted)

    low = high = solve(0.0)
    if wanted < low.components:
        raise InputError(
            f"{wanted} clusters cannot be reached: the graph has {low.components} connected "
            "components, and no cluster spans two"
        )
    if wanted > low.nodes:
        raise InputError(f"{wanted} clusters cannot be reached: there are only {low.nodes} nodes")
    if wanted < low.clusters:
        for high in _climb(solve, solve(solver.first_lambda()), max(plan.growth, 3.0)):
            if high.clusters <= wanted:
                break
            low = high
    while low.clusters > wanted > high.clusters and high.lam > low.lam * (1 + 1e-5):
        if miss(trials[-1]) <= wanted // 200 or len(trials) > MOST_LAMBDAS // 10:
            break
        middle = solve(_between(low, high, wanted))
        low, high = (middle, high) if middle.clusters > wanted else (low, middle)
    nearest = min(reversed(trials), key=miss)
    if nearest is not trials[-1]:
        solve(nearest.lam)
    if miss(trials[-1]):
        remark = f"asked for {wanted} clusters; the nearest count found is {trials[-1].clusters}"
        trials[-1] = replace(trials[-1], remark=remark)
    return trials


def _between(low: Summary, high: Summary, wanted: int) -> float:
    """Interpolate lambda on log scales, but not so near an end that the bracket stalls."""
    if low.lam == 0:
        return high.lam / 10
    share = math.log(low.clusters / wanted) / math.log(low.clusters / high.clusters)
    return float(low.lam * (high.lam / low.lam) ** min(max(share, 0.25), 0.75))
