"""One solve: iterate until the answer is proven and its clusters stand still."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from nl_spark._typing import Floats, Mask
from nl_spark.coarsening import Contraction, contract
from nl_spark.solver.clusters import disagreement, indistinct, snap
from nl_spark.solver.judge import Judge, Verdict
from nl_spark.solver.nonconvex import best_iterate
from nl_spark.solver.pace import Pace
from nl_spark.solver.plan import SMALLEST_TOL
from nl_spark.solver.problem import Landscape, Outcome, Problem, State
from nl_spark.solver.repair import repair_duals
from nl_spark.vectors import means, totals

#: How many more looks a proven answer gets for its clusters to repeat.
SETTLING = 20
#: Clusters that a proof has seen leap must stand still for this many looks.
CALM = 4
#: Within this many operations, a few milliseconds, a solve goes on to tell near-ties apart.
FREE_WORK = 3e6
#: With fewer duals than this, setting up a second problem takes longer than sweeping.
SMALL = 10_000
#: Solving with each cluster as one node is cheap if at most this share of the nodes remains.
FEW = 1 / 6
#: With this share, clusters are so large that sweeps are slow to balance their duals.
VAST = 1 / 150


def minimise(
    problem: Problem,
    state: State,
    tol: float,
    limit: int,
    scale: Floats | None = None,
    watch: Callable[[int, float | None], None] | None = None,
) -> Outcome:
    """Solve from `state`, which is updated, in at most `limit` iterations.

    `scale` (n,), if given, is what the gap is measured against in place of the problem's own.
    `watch` hears the iterations and the gap at every look.
    """
    if not problem.penalty.convex:
        return best_iterate(problem, state, limit)
    judge = Judge(problem, tol, scale)
    if state.y.any():  # a warm start's clusters mostly last
        _balance(
            problem, state, _leap(judge, state, problem.graph.lengths(state.x) == 0, FEW, limit)
        )
    pace = Pace(problem, state, tol)
    proven: Verdict | None = None
    verdict: Verdict | None = None
    lowest, settling, proof, awaited = None, 0, state.y, 1
    while pace.iterations < limit and settling <= SETTLING:
        clusters = pace.wants_leap() and _leap(judge, state, pace.sweeps.fused, VAST, limit)
        pace.choose()
        if clusters and pace.method is pace.sweeps:
            _balance(problem, state, clusters)
            pace.restart()
        pace.advance(limit)
        earlier, verdict = verdict, _examine(judge, pace, settling)
        if watch:
            watch(pace.iterations, verdict.gap)
        if lowest is None or verdict.gap is None or verdict.objective < lowest.objective:
            lowest = verdict
        settling += proven is not None
        if verdict.shortfall <= 1:
            proven = verdict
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
            proof = state.y.copy()
    if proven and proven is not verdict:  # a later solve may start by checking this answer
        state.y = proof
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


def _examine(judge: Judge, pace: Pace, settling: int) -> Verdict:
    """Judge the iterate. If it passes, sharpen its clusters as far as the proof survives."""
    problem, graph, y = judge.problem, judge.problem.graph, pace.state.y
    x, fused = pace.method.candidate()
    penalty, length, earlier = problem.penalty, problem.land.length, pace.method.earlier
    snapped = penalty.settle(graph, snap(graph, x, fused), y, length) if penalty.fuses else x.copy()
    if problem.has_gap:
        verdict = judge.by_gap(snapped, y)
    else:
        shortfall = judge.by_residuals(*pace.sweeps.residuals())
        verdict = Verdict(snapped, math.nan, None, shortfall)
    pace.note(verdict)
    if verdict.shortfall > 1 or not penalty.fuses:
        return verdict
    tight, share = max(judge.tol / 1e4, SMALLEST_TOL), 3 * FEW if settling else FEW
    if pace.method is not pace.sweeps:  # Newton's steps have placed all but vast clusters
        share = VAST
    worthwhile = pace.work >= FREE_WORK and judge.tol <= 1e-5
    if worthwhile and (
        polished := _polish(judge, pace.state, fused, share, tight, pace.iterations / 3)
    ):
        sharper = polished.x
    else:
        sharper = snap(graph, x, fused | indistinct(graph, x, earlier))
        sharper = penalty.settle(graph, sharper, y, length, sharper - x + earlier)
    if verdict.gap is None:
        return replace(verdict, x=sharper)
    trial = judge.by_gap(sharper, y)
    return trial if trial.shortfall <= 1 else verdict


def _leap(judge: Judge, state: State, fused: Mask, share: float, limit: int) -> int:
    """Move whole clusters to their places; return their number, or zero if nothing was done."""
    problem = judge.problem
    if problem.graph.m * problem.costs.p < SMALL or not problem.penalty.fuses:
        return 0
    polished = _polish(judge, state, fused, share, judge.tol / 10, min(limit, 40))
    if polished is None:
        return 0
    state.x = polished.x
    polished.merged.share_out(polished.flows, state.y)
    return polished.merged.coarse.n


def _balance(problem: Problem, state: State, clusters: int) -> None:
    if 0 < clusters <= VAST * problem.graph.n:
        repair_duals(problem, state)


class _Polished(NamedTuple):
    x: Floats
    merged: Contraction
    flows: Floats  # the change of the duals between clusters


def _polish(
    judge: Judge, state: State, fused: Mask, share: float, tol: float, effort: float
) -> _Polished | None:
    """Solve with each cluster as one node, if that leaves at most `share` of the nodes.

    It takes no longer than `effort` sweeps of the whole graph. No fusion is final: the sweeps go
    on with every node free, and the gap shows a wrong one.
    """
    problem, graph = judge.problem, judge.problem.graph
    group, k = graph.pieces(fused)
    costs = problem.costs.merged(group, k) if k <= share * graph.n else None
    if costs is None:
        return None
    merged = contract(graph, group, k)
    land = Landscape(costs, merged.coarse, totals(problem.land.observed, group, k))
    flows = merged.restrict(state.y)
    small = State(means(state.x, group, k), flows.copy())
    scale = totals(judge.stakes(state.x)[2], group, k)
    cheaper = (graph.m + problem.costs.work) / (merged.coarse.m + costs.work)
    limit = min(math.ceil(effort * cheaper), 2000)
    outcome = minimise(
        Problem(costs, land, merged.coarse, problem.penalty), small, tol, limit, scale
    )
    return _Polished(outcome.x.take(group, axis=0), merged, small.y - flows)
