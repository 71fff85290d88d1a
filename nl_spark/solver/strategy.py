"""One solve: iterate until the answer is proven and its clusters stand still."""

import math
from collections.abc import Callable
from dataclasses import replace

from nl_spark._typing import Floats, Mask
from nl_spark.solver.clusters import disagreement, indistinct, snap
from nl_spark.solver.judge import Judge, Verdict
from nl_spark.solver.newton import Newton
from nl_spark.solver.nonconvex import best_iterate
from nl_spark.solver.pace import Pace
from nl_spark.solver.plan import SMALLEST_TOL
from nl_spark.solver.polish import FEW, HALF, VAST, balance, leap, polish
from nl_spark.solver.problem import Outcome, Problem, State
from nl_spark.solver.start import tamed

#: How many more looks a proven answer gets for its clusters to repeat.
SETTLING = 20
#: Clusters that a proof has seen leap must stand still for this many looks.
CALM = 4
#: Within this many operations, a few milliseconds, a solve goes on to tell near-ties apart.
FREE_WORK = 3e6


def minimise(
    problem: Problem,
    state: State,
    tol: float,
    limit: int,
    scale: Floats | None = None,
    *,
    settle: bool = True,
    watch: Callable[[int, float | None], None] | None = None,
) -> Outcome:
    """Solve from `state`, which is updated, in at most `limit` iterations.

    `scale` (n,), if given, is what the gap is measured against in place of the problem's own.
    Without `settle`, the first proof ends the solve. `watch` hears the iterations and the gap at
    every look.
    """
    if not problem.penalty.convex:
        return best_iterate(problem, state, limit)
    judge, state.x = Judge(problem, tol, scale), tamed(problem, state.x)
    if state.y.any():  # a warm start's clusters mostly last
        fused = problem.graph.lengths(state.x) == 0
        balance(problem, state, leap(judge, state, fused, FEW, limit, minimise))
    pace = Pace(judge, state)
    proven: Verdict | None = None
    verdict: Verdict | None = None
    lowest, settling, proof, awaited = None, 0, (state.y, problem.costs.memory), 1
    while pace.iterations < limit and settling <= SETTLING:
        _iterate(judge, pace, limit)
        earlier, verdict = verdict, _examine(judge, pace, settle)
        if watch:
            watch(pace.iterations, verdict.gap)
        if lowest is None or verdict.gap is None or verdict.objective < lowest.objective:
            lowest = verdict
        settling += proven is not None
        if verdict.shortfall <= 1:
            proven = verdict
            if not settle:
                break
            if proven.gap and proven.shortfall > 1e-5 and pace.work < FREE_WORK:
                settling = 0
            elif earlier:
                change = disagreement(problem.graph, earlier.x, proven.x) / (4 * tol**0.5)
                leapt = change > 3 and settling > 1
                awaited = CALM if leapt else awaited - (change <= 1)
                if not awaited:
                    break
        if proven and pace.exhausted:
            break
        if proven is verdict:
            proof = state.y.copy(), problem.costs.memory.copy()
    if proven and proven is not verdict:  # a later solve may start by checking this answer
        state.y, problem.costs.memory[:] = proof
    final = proven or lowest
    assert final is not None
    if problem.has_gap:
        objective, status = final.objective, "optimal"
    else:
        objective, status = problem.objective(final.x), "residuals"
    return Outcome(final.x, objective, final.gap, status if proven else "limit", pace.iterations)


def already_solved(problem: Problem, state: State, tol: float) -> Outcome | None:
    """Return the state's own x if its duals prove it, so that a rerun changes no cluster."""
    if not problem.has_gap:
        return None
    problem.costs.restart(state.x)
    problem.penalty.confine(problem.graph, state.y)
    verdict = Judge(problem, tol).by_gap(state.x, state.y)
    passed = verdict.shortfall <= 1
    return Outcome(state.x, verdict.objective, verdict.gap, "optimal", 0) if passed else None


def or_consensus(problem: Problem, outcome: Outcome, y: Floats, tol: float) -> Outcome:
    """An answer that was cut short should be no worse than one x for each component."""
    land = problem.land
    costs = None if outcome.gap is None else problem.costs.merged(land.component, land.k)
    if costs is None:
        return outcome
    x = costs.minimiser().take(land.component, axis=0)
    if not problem.objective(x) < outcome.objective:
        return outcome
    verdict = Judge(problem, tol).by_gap(x, y)
    return replace(outcome, x=x, objective=verdict.objective, gap=verdict.gap)


def _iterate(judge: Judge, pace: Pace, limit: int) -> None:
    """Go on to the next look, after a leap of vast clusters or a change of method if one is due."""
    fused = pace.sweeps.fused
    clusters = pace.wants_leap() and leap(judge, pace.state, fused, VAST, limit, minimise)
    pace.choose()
    if clusters and pace.method is pace.sweeps:
        balance(judge.problem, pace.state, clusters)
        pace.restart()
    pace.advance(limit)


def _examine(judge: Judge, pace: Pace, sharpen: bool) -> Verdict:
    """Judge the iterate. If it passes, sharpen its clusters as far as the proof survives."""
    x, fused = pace.method.candidate()
    problem, graph, y = judge.problem, judge.problem.graph, pace.state.y
    penalty, length = problem.penalty, pace.method.resolution
    snapped = penalty.settle(graph, snap(graph, x, fused), y, length) if penalty.fuses else x.copy()
    if problem.has_gap:
        verdict = judge.by_gap(snapped, y)
    else:
        shortfall = judge.by_residuals(*pace.sweeps.residuals())
        verdict = Verdict(snapped, math.nan, None, shortfall)
    if verdict.shortfall > 1 and problem.has_gap and isinstance(pace.method, Newton):
        verdict = _despite_snapping(judge, pace, pace.method, fused) or verdict
    pace.note(verdict)
    if verdict.shortfall > 1 or not (sharpen and penalty.fuses):
        return verdict
    sharper = _sharpened(judge, pace, x, fused)
    if verdict.gap is None:
        return replace(verdict, x=sharper)
    trial = judge.by_gap(sharper, y)
    return trial if trial.shortfall <= 1 else verdict


def _despite_snapping(judge: Judge, pace: Pace, newton: Newton, fused: Mask) -> Verdict | None:
    """Deal with an x that is proven as it is, but not with each cluster on its mean.

    In raw units clusters show only at a level at which the steps' duals are noise, so the proof's
    are kept. If they never show, solve with each as one node, or else leave x as it was proven.
    """
    if pace.unsnapped is None and newton.promise <= judge.tol:
        verdict = judge.by_gap(newton.unsnapped(), pace.state.y)
        if verdict.shortfall <= 0.3:
            pace.unsnapped = verdict
            newton.keep_duals()
    if pace.unsnapped is None or not newton.exhausted:
        return None
    if fused.any() and (
        found := polish(judge, pace.state, fused, 1, judge.tol / 10, 2000, minimise)
    ):
        verdict = judge.by_gap(found.x, pace.state.y)
        if verdict.shortfall <= 1:
            return verdict
    return pace.unsnapped


def _sharpened(judge: Judge, pace: Pace, x: Floats, fused: Mask) -> Floats:
    """Solve with each cluster as one node if that is cheap, and else fuse the ties."""
    problem, graph, earlier = judge.problem, judge.problem.graph, pace.method.earlier
    if pace.work >= FREE_WORK and judge.tol <= 1e-5:
        share, joined = HALF, fused
        if isinstance(pace.method, Newton):  # its steps have placed all but vast clusters
            share, joined = VAST, fused | indistinct(graph, x, earlier) | pace.method.near_kinks()
        tight, effort = max(judge.tol / 1e4, SMALLEST_TOL), pace.iterations / 3
        if polished := polish(judge, pace.state, joined, share, tight, effort, minimise):
            return polished.x
    sharper = snap(graph, x, fused | indistinct(graph, x, earlier))
    length = pace.method.resolution
    return problem.penalty.settle(graph, sharper, pace.state.y, length, sharper - x + earlier)
