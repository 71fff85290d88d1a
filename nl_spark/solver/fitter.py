"""One set of rows on one graph, solved at lambda after lambda from warm starts."""

from dataclasses import replace

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.coarsening import Contraction
from nl_spark.errors import InputError
from nl_spark.losses.base import Rows
from nl_spark.network import Graph
from nl_spark.solver.clusters import clusters_of, snap
from nl_spark.solver.plan import Plan, Summary
from nl_spark.solver.problem import Landscape, Problem, State
from nl_spark.solver.strategy import minimise
from nl_spark.vectors import sums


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
        self._lam: float | None = None
        self._earlier: tuple[float, State] | None = None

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
        if lam > 0 and plan.penalty.convex:
            self._extrapolate(problem, lam)
        outcome = minimise(problem, state, tol, plan.iteration_limit(lam))
        state.x = outcome.x.copy()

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

    def _extrapolate(self, problem: Problem, lam: float) -> None:
        """Move the state along the line through the last two solutions, keeping its clusters."""
        state, last, earlier = self.state, self._lam, self._earlier
        self._lam, self._earlier = lam, None if last is None else (last, replace(state))
        if last is None:
            return
        state.y = state.y.copy()
        if earlier and abs(lam - last) < 4 * abs(last - earlier[0]):
            share, graph = (lam - last) / (last - earlier[0]), problem.graph
            x = state.x + share * (state.x - earlier[1].x)
            state.x = snap(graph, x, graph.lengths(state.x) == 0)
            state.y += share * (state.y - earlier[1].y)
            problem.penalty.confine(graph, state.y)
        else:
            state.x = state.x.copy()
