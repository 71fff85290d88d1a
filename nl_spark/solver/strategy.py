"""One solve: iterate until the answer is proven and its clusters stand still."""

import math
from dataclasses import replace

from nl_spark._typing import Floats
from nl_spark.solver.admm import Sweeps
from nl_spark.solver.clusters import indistinct, same_clusters, snap
from nl_spark.solver.judge import Judge, Verdict
from nl_spark.solver.newton import Newton
from nl_spark.solver.nonconvex import best_iterate
from nl_spark.solver.problem import Outcome, Problem, State

#: How many more looks a proven answer gets for its clusters to repeat.
SETTLING = 8
#: Within this many operations, a few milliseconds, a solve goes on to tell near-ties apart.
FREE_WORK = 3e6
DEBUG = int(__import__("os").environ.get("NLDEBUG", 0))


def minimise(
    problem: Problem, state: State, tol: float, limit: int, scale: Floats | None = None
) -> Outcome:
    """Solve from `state`, which is updated in place, in at most `limit` iterations.

    `scale` (n,), if given, is what the gap is measured against in place of the problem's own.
    """
    if not problem.penalty.convex:
        return best_iterate(problem, state, limit)
    judge, driver = Judge(problem, tol, scale), Driver(problem, state)
    proven: Verdict | None = None
    verdict, settling = None, 0
    while driver.iterations < limit and settling <= SETTLING:
        driver.advance(limit - driver.iterations)
        earlier, verdict = verdict, _examine(judge, driver)
        if DEBUG:
            print(
                driver.iterations,
                type(driver.method).__name__,
                getattr(driver.method, "level", ""),
                verdict.objective,
                verdict.gap,
                verdict.shortfall,
            )
        driver.note(verdict.shortfall)
        settling += proven is not None
        if verdict.shortfall <= 1:
            proven = verdict
            if proven.gap and proven.shortfall > 1e-5 and driver.work < FREE_WORK:
                settling = 0
            elif SETTLING == 0 or (
                earlier and same_clusters(problem.graph, earlier.x, proven.x, 5 * tol**0.5)
            ):
                break
    assert verdict is not None
    final = proven or verdict
    if problem.costs.has_conjugate:
        objective, status = final.objective, "optimal"
    else:
        objective, status = problem.objective(final.x), "residuals"
    return Outcome(final.x, objective, final.gap, status if proven else "limit", driver.iterations)


class Driver:
    """Sweeps for as long as they promise to finish sooner than Newton's method would."""

    def __init__(self, problem: Problem, state: State) -> None:
        self.problem, self.state = problem, state
        self.method: Sweeps | Newton
        self.method = self.sweeps = Sweeps(problem, state)
        self.iterations = 0
        self._history: list[tuple[int, float]] = []
        self._before_newton: State | None = None

    def advance(self, most: int) -> None:
        state, saved = self.state, self._before_newton
        if saved is None and self._stalled():
            self._before_newton = State(state.x.copy(), state.y.copy())
            self.method = Newton.start(self.problem, state) or self.sweeps
        elif saved and isinstance(self.method, Newton) and self.method.exhausted:
            state.x[:], state.y[:], self.method = saved.x, saved.y, self.sweeps
        self.iterations += self.method.advance(most, self._history[-1][1] if self._history else 0)

    @property
    def work(self) -> float:
        graph = self.problem.graph
        return self.iterations * ((graph.n + graph.m) * self.problem.costs.p + 3000)

    def note(self, shortfall: float) -> None:
        self._history.append((self.iterations, shortfall))

    def _stalled(self) -> bool:
        price = Newton.price(self.problem)
        if self.iterations < price / 8 or len(self._history) < 2:
            return False
        (then, was), (now, shortfall) = self._history[-2], self._history[-1]
        if shortfall <= 1:
            return False
        if now > 2 * price or not shortfall < was:
            return True
        return math.log(shortfall) / math.log(was / shortfall) * (now - then) > price


def _examine(judge: Judge, driver: Driver) -> Verdict:
    """Judge the iterate; if it passes, also merge the clusters that it cannot tell apart."""
    graph, y = judge.problem.graph, driver.state.y
    x, fused = driver.method.candidate()
    if judge.problem.costs.has_conjugate:
        verdict = judge.by_gap(snap(graph, x, fused), y)
    else:
        shortfall = judge.by_residuals(*driver.sweeps.residuals())
        verdict = Verdict(snap(graph, x, fused), math.nan, None, shortfall)
    if verdict.shortfall > 1:
        return verdict
    merged = snap(graph, x, fused | indistinct(graph, x, driver.method.earlier))
    if verdict.gap is None:
        return replace(verdict, x=merged)
    trial = judge.by_gap(merged, y)
    return trial if trial.shortfall <= 1 else verdict
