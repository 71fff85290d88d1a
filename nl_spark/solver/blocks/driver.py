"""The rounds of a solve across blocks, as the driver sees them."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from statistics import median
from typing import Any

from nl_spark.solver.admm import balancing
from nl_spark.solver.block import Exchange
from nl_spark.solver.blocks import cut_admm, steps
from nl_spark.solver.blocks.reports import Census, Review, Totals, total
from nl_spark.solver.blocks.workspace import Order, Workspace
from nl_spark.solver.plan import Plan, Summary

log = logging.getLogger(__name__)

MOST_ROUNDS = 1000
#: The seam is left after this many answers in a row that do not halve the best gap.
PATIENCE = 6
#: A non-convex solve spends its budget on this many answers.
HEURISTIC_ANSWERS = 4


class BlockSolver:
    """Like `Solver`, for blocks behind an exchange. `block_solution` reads a block's last fit."""

    def __init__(self, plan: Plan, exchange: Exchange) -> None:
        self.plan, self.exchange = plan, exchange

    @property
    def can_score(self) -> bool:
        return self.plan.loss.supervised and any(scores for scores, _ in self._survey)

    def first_lambda(self) -> float:
        return float(median(guess for _, guess in self._survey))

    def solve(self, lam: float, tol: float) -> Summary:
        return _Solve(self.exchange, Order(self.plan, lam=lam, goal=tol)).run()

    def validate(self, lam: float, tol: float) -> Summary:
        return _Solve(self.exchange, Order(self.plan, lam=lam, goal=tol, training=True)).run()

    @cached_property
    def _survey(self) -> list[tuple[bool, float]]:
        return self.exchange.round(partial(steps.run, Order(self.plan), steps.survey))


class _Solve:
    def __init__(self, exchange: Exchange, order: Order) -> None:
        self.exchange, self.order, self.plan = exchange, order, order.plan
        self.convex = self.plan.penalty_at(order.lam).convex
        self.budget = self.plan.iteration_limit(order.lam)
        self.rounds = self.iterations = 0
        self.started = time.monotonic()
        self.shortfall = math.inf  # of the latest review
        self.provable = self.widening = False

    def run(self) -> Summary:
        best, status = self._best_answer()
        self._round(steps.ask_labels)
        self._round(steps.wait)
        census = Census(*map(sum, zip(*self._round(steps.conclude), strict=True)))
        has_bound = status == "optimal" or (status == "limit" and self.provable)
        return Summary(
            lam=float(self.order.lam),
            objective=best.objective,
            gap=best.relative_gap(self.order.goal) if has_bound else None,
            tol=self.order.goal,
            converged=status in ("optimal", "residuals"),
            status=status,
            clusters=census.clusters,
            components=census.components,
            nodes=census.nodes,
            edges=census.edge_ends // 2,
            iterations=self.iterations,
            rounds=self.rounds,
            score=census.held_out_loss / census.held_out_rows if census.held_out_rows else None,
            unlabelled=census.unlabelled,
            undetermined=census.undetermined,
            unbounded=best.unbounded,
        )

    def _best_answer(self) -> tuple[Totals, str]:
        """Review answers until one passes and its clusters repeat, or the budget is spent."""
        best, passes, fused = None, 0, math.inf
        for count, reviews in enumerate(self._answers(), 1):
            totals = self._total(reviews)
            passed = self.convex and self.shortfall <= 1
            if passed or best is None or (not passes and totals.objective < best.objective):
                best, self.order = totals, replace(self.order, keep=True)
            earlier, fused = fused, sum(review.fused_ends for review in reviews)
            passes += passed or passes > 0
            repeated = abs(fused - earlier) <= self.order.goal**0.5 * fused / 10
            if (passed and repeated) or passes > 2 or self._spent:
                break
            if not self.convex and count == HEURISTIC_ANSWERS:
                break
        assert best is not None
        if passes:
            return best, "optimal" if self.provable and best.shortfall <= 1 else "residuals"
        return best, "limit" if self.convex else "heuristic"

    def _answers(self) -> Iterator[list[Review]]:
        iterations, fits = zip(*self._round(steps.begin), strict=True)
        self.iterations += max(iterations)
        if self.order.lam == 0:
            self._round(cut_admm.adopt_means)
            yield self._round(cut_admm.review)
            return
        lowest, idle = 1 / self.order.goal, 0
        while all(fits) and idle < PATIENCE:
            self.widening = True
            self.iterations += max(self._round(steps.mend))
            iterations, fits, reviews = zip(*self._round(steps.follow_seam), strict=True)
            self.iterations += max(iterations)
            yield list(reviews)
            slow = self.convex and self.shortfall > max(lowest / 10, 1)
            if slow:  # reach further into the blocks, memory allowing
                self.order = replace(self.order, overlap=3 * self.order.overlap)
            idle = 0 if self.shortfall < lowest / 2 else idle + 1
            lowest = min(lowest, self.shortfall)
        self.widening = False
        yield from self._answers_by_admm()

    def _answers_by_admm(self) -> Iterator[list[Review]]:
        self._round(cut_admm.greet)
        factor, wait = 1.0, 2
        while True:
            done = 0
            while done < wait or (self.convex and self.shortfall > 0.3):
                reports = self._round(partial(cut_admm.iterate, rho_factor=factor))
                self.iterations += max(report.iterations for report in reports)
                self._total([report.estimate for report in reports])
                primal, dual = sum(r.primal for r in reports), sum(r.dual for r in reports)
                # Many small changes would add up to a drift, so they fade.
                factor = float(balancing(primal, dual)) ** (10 / (10 + self.rounds))
                factor = factor if self.convex else 2.0
                done += 1
                if self._spent:
                    break
            for step in (cut_admm.ask_means, steps.wait, cut_admm.adopt_means):
                self._round(step)
            yield self._round(cut_admm.review)
            wait += 2

    @property
    def _spent(self) -> bool:
        over = self.convex and self.iterations >= self.budget * (1 if self.plan.max_iter else 10)
        return over or self.rounds >= MOST_ROUNDS

    def _total(self, reviews: list[Review]) -> Totals:
        totals = total(reviews, self.order.goal)
        # A small piece of a block may lack a bound; a wider seam can still supply one.
        self.provable = all(review.provable for review in reviews)
        insist = self.provable and self.widening and self.order.overlap < 9
        self.shortfall = totals.shortfall if insist else totals.residual_shortfall
        gap = f"{totals.relative_gap(self.order.goal):.1e}" if totals.bounded else "unknown"
        seconds = time.monotonic() - self.started
        log.info("lambda %g, round %d: gap %s, %.1f s", self.order.lam, self.rounds, gap, seconds)
        return totals

    def _round(self, act: Callable[[Workspace], Any]) -> list[Any]:
        """Run a round whose solves are as accurate as the present gap warrants."""
        order, budget = self.order, self.budget
        tol = max(min(order.goal * self.shortfall / 1000, 1e-4), order.goal / 10)
        limit = min(budget, 5000) if self.convex else max(budget // HEURISTIC_ANSWERS, 1)
        order = replace(order, tol=tol if order.lam else order.goal / 2, limit=limit)
        self.order, self.rounds = replace(order, keep=False), self.rounds + 1
        return self.exchange.round(partial(steps.run, order, act))
