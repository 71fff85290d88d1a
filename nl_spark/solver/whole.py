"""Solving a graph that fits in one process, at one lambda after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.coarsening import Contraction, contract
from nl_spark.errors import InputError, few
from nl_spark.losses.base import NodeError, Rows
from nl_spark.network import Graph
from nl_spark.solver.block import Block
from nl_spark.solver.clusters import clusters_of, first_members
from nl_spark.solver.plan import Plan, Summary
from nl_spark.solver.problem import Landscape, Problem, State
from nl_spark.solver.strategy import minimise
from nl_spark.vectors import medians, packed, ratio, sums


class Solver:
    """Each solve starts from the last one. `x` and `cluster` hold the last fit on all rows."""

    x: Floats
    cluster: NDArray[Any]

    def __init__(self, plan: Plan, block: Block) -> None:
        self.plan, self.block = plan, block
        self.graph = Graph.of(len(block.ids), block.src, block.dst, block.weight)
        self.can_score = bool(scored_rows(block).any())

    @cached_property
    def full(self) -> "Fitter":
        with naming_nodes(self.block):
            return Fitter(self.plan, self.graph, rows_of(self.block), self._layout)

    @cached_property
    def _training(self) -> "Fitter":
        with naming_nodes(self.block):
            return Fitter(
                self.plan, self.graph, rows_of(self.block, ~self.block.held_out), self._layout
            )

    @cached_property
    def _layout(self) -> Contraction | None:
        """Renumber the nodes if neighbours lie further apart in memory than the cache is long."""
        graph = self.graph
        sample = slice(None, None, graph.m // 1000 + 1)
        spread = np.abs(graph.src[sample].astype(np.int64) - graph.dst[sample]).sum() / 1000
        if not self.plan.loss.additive or spread * self.block.features.shape[1] < 20_000:
            return None
        return contract(graph, graph.breadth_first(), graph.n)

    def first_lambda(self) -> float:
        """Return a lambda at which a typical node barely feels its neighbours."""
        with naming_nodes(self.block):
            return first_lambda(
                self.full.land.force, self.full.graph.around(self.full.graph.weight)
            )

    def solve(self, lam: float, tol: float) -> Summary:
        """Fit all rows."""
        with naming_nodes(self.block):
            summary, self.x, cluster = self.full.solve(lam, tol)
        self.cluster = self.block.ids[first_members(cluster)[cluster]]
        return summary

    def validate(self, lam: float, tol: float) -> Summary:
        """Fit without the held-out rows, and score them."""
        with naming_nodes(self.block):
            summary, x, _ = self._training.solve(lam, tol)
            total, count = held_out_loss(self.plan, self.block, x)
        return replace(summary, score=total / count if count else None)


class Fitter:
    """The costs of some rows on a graph, and the state that their last solve left."""

    def __init__(self, plan: Plan, graph: Graph, rows: Rows, layout: Contraction | None) -> None:
        self.plan, self.given, self.layout = plan, graph, layout
        if layout is not None:
            graph, rows = layout.coarse, rows.merged(layout.group, graph.n)
        self.graph, self.rows = graph, rows
        self.costs = plan.loss.bind(rows)
        self.land = Landscape(self.costs, graph, rows.count)
        self.state = State(self.land.alone.copy(), np.zeros((graph.m, self.costs.p)))

    def resume(self, x: Floats, duals: Floats) -> None:
        """Start from an earlier solution. Its duals are used if there is one for every edge."""
        state = self.state
        if x.shape != state.x.shape:
            raise InputError(f"the warm start has x of shape {x.shape}, not {state.x.shape}")
        if self.layout is not None:
            x = sums(x, self.layout.group, len(x))
        np.copyto(state.x, x, where=np.isfinite(x))
        if duals.shape == state.y.shape:
            state.y[:] = duals if self.layout is None else self.layout.restrict(duals)

    def duals(self) -> Floats:
        """Return the duals of the edges as they were given."""
        if self.layout is None:
            return self.state.y.copy()
        duals = np.zeros_like(self.state.y)
        self.layout.share_out(self.state.y, duals)
        return duals

    def solve(self, lam: float, tol: float) -> tuple[Summary, Floats, Ints]:
        """Return the summary, x, and cluster numbers in the order of their first members."""
        plan, land, state = self.plan, self.land, self.state
        graph = self.graph.scaled(lam)
        if lam == 0:
            land = Landscape(self.costs, graph, self.rows.count)
            state = State(land.alone.copy(), state.y[:0])
        problem = Problem(self.costs, land, graph, plan.penalty_at(lam))
        outcome = minimise(problem, state, tol, plan.iteration_limit(lam))

        x = outcome.x
        undetermined = (problem.by_component(self.rows.count) == 0)[land.component]
        x[undetermined] = np.nan
        if self.layout is not None:
            x = x.take(self.layout.group, axis=0)
        cluster, clusters = clusters_of(self.given, x, lam)
        summary = Summary(
            lam=float(lam),
            objective=outcome.objective,
            gap=outcome.gap,
            tol=tol,
            converged=outcome.status in ("optimal", "residuals"),
            status=outcome.status,
            clusters=clusters,
            components=self.land.k,
            nodes=graph.n,
            edges=self.graph.m,
            iterations=outcome.iterations,
            unlabelled=int((self.rows.count == 0).sum()),
            undetermined=int(undetermined.sum()),
            unbounded=int(self.costs.unbounded(land.component, land.k)[land.component].sum()),
        )
        return summary, x, cluster


def rows_of(block: Block, among: Mask | None = None) -> Rows:
    """Return a block's rows that have a label, if its rows have labels at all."""
    node, features, labels = block.node, block.features, block.labels
    if labels is not None:
        among = ~np.isnan(labels) & (True if among is None else among)
        labels = labels[among]
    if among is not None:
        node, features = node[among], features[among]
    node = packed(node, np.int64)
    copies = np.minimum(np.bincount(node, minlength=len(block.ids)), 1.0)
    return Rows(node, packed(features), labels, copies, np.ones(len(node)))


def scored_rows(block: Block) -> Mask:
    """Return which rows are held out and labelled."""
    if block.labels is None:
        return np.zeros(len(block.node), bool)
    return block.held_out & ~np.isnan(block.labels)


def held_out_loss(plan: Plan, block: Block, x: Floats) -> tuple[float, int]:
    """Return the loss, without ridge, of the held-out rows that x predicts, and their count."""
    rows = rows_of(block, scored_rows(block) & ~np.isnan(x[block.node, 0]))
    costs = plan.loss.bind(replace(rows, copies=np.zeros(rows.n)))
    return float(costs.value(np.nan_to_num(x)).sum()), len(rows.node)


def first_lambda(force: Floats, degree: Floats) -> float:
    """Return a twentieth of the lambda at which a typical node's edges match its cost's pull."""
    return float(medians(ratio(force, degree), np.zeros(len(force), int), 1)[0] or 1.0) / 20


@contextmanager
def naming_nodes(block: Block) -> Iterator[None]:
    """Translate the places in a loss's complaint into the user's ids."""
    try:
        yield
    except NodeError as error:
        raise InputError(f"{error.cause}, at ids {few(block.ids[error.nodes].tolist())}") from None
