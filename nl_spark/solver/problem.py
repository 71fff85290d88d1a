"""A problem at one lambda, and the scales that make the solver blind to units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel
from nl_spark.losses import Costs
from nl_spark.numerics.network import Graph
from nl_spark.penalties import Penalty
from nl_spark.vectors import means, medians, ratio, totals


@dataclass
class State:
    """All that a solve carries: x (n, p) and one dual per edge, y (m, p)."""

    x: Floats
    y: Floats
    #: The factor by which each component's rho has been found to exceed its first guess.
    boost: Floats | float = 1.0


@dataclass(frozen=True)
class Outcome:
    """A solve's answer. The fields mean what they do in a `Summary`."""

    x: Floats
    objective: float
    gap: float | None
    status: str
    iterations: int

    def accuracy(self, tol: float) -> float:
        """Return the relative error that a solve to `tol` can vouch for."""
        return 1.0 if self.status == "limit" else tol


class Landscape:
    """What the costs and the graph tell before any lambda is chosen."""

    def __init__(self, costs: Costs, graph: Graph, observed: Floats) -> None:
        self.costs, self.graph, self.observed = costs, graph, observed
        self.component, self.k = graph.components
        if len(costs.shared):  # no component then has an optimum, or a gap, of its own
            self.component, self.k = np.zeros_like(self.component), 1
        #: Each node's own best x; a node without rows starts from its component's mean.
        self.alone = costs.minimiser()
        if not observed.all():
            seen = observed > 0
            typical = means(self.alone[seen], self.component[seen], self.k)
            self.alone[~seen] = typical[self.component[~seen]]
        self.cost_alone = costs.value(self.alone)
        #: A proven lower bound on each node's cost, where there is a conjugate to prove it.
        self.least = self.cost_alone
        if costs.has_conjugate:
            slack = costs.fenchel(self.alone, np.zeros_like(self.alone))
            self.least = np.maximum(self.cost_alone - slack, 0)

    @cached_property
    def length(self) -> Floats:
        """For each node, a typical distance in its component between neighbours' own best x."""
        return self._typical(self._visit[0])

    @cached_property
    def force(self) -> Floats:
        """For each node, a typical slope of the costs in its component over such a distance."""
        return self._typical(ratio(self._visit[1], self._visit[0]))

    @cached_property
    def stiffness(self) -> Floats:
        """For each node, a typical curvature of the costs in its component."""
        return self.force / self.length

    def first_lambda(self, penalty: Penalty, outside: Floats | float = 0.0) -> float:
        """Return a twentieth of the lambda at which a typical node's edges match its cost's pull.

        `outside` is the weight of each node's edges that are not in the graph.
        """
        weight = self.graph.around(self.graph.weight) + outside
        matching = ratio(self.force, weight * penalty.slope(self.length, self.costs.p))
        return float(medians(matching, np.zeros(self.graph.n, int), 1)[0] or 1.0) / 20

    def rho(self, weight: Floats, node: Ints) -> Floats:
        """Return a first rho for edges at these nodes: their pull over a typical length.

        Strength that no cost could use does not count.
        """
        return np.minimum(weight, 10 * self.force.take(node)) / self.length.take(node)

    @cached_property
    def rounding(self) -> Floats:
        """The part of each node's cost that floating point cannot resolve."""
        if not self.costs.has_conjugate:  # a user's own cost may be dear to evaluate, and noisy
            return 1e-12 * self.force * self.length
        nudge = 4 * np.finfo(np.float64).eps * self.alone
        bend = self.costs.value(self.alone + nudge) + self.costs.value(self.alone - nudge)
        return np.abs(bend - 2 * self.cost_alone) + 1e-18 * self.force * self.length

    @cached_property
    def _visit(self) -> tuple[Floats, Floats]:
        """Move each node to the best x of a neighbour; return the distance and the added cost."""
        graph = self.graph
        host, distance = np.arange(graph.n), np.zeros(graph.n)
        _pick_hosts(graph.src, graph.dst, graph.lengths(self.alone), host, distance)
        distance[distance <= self.costs.noise(self.alone)] = 0  # as between nodes on one bound
        return distance, self.costs.value(self.alone.take(host, axis=0)) - self.cost_alone

    def _typical(self, values: Floats) -> Floats:
        typical = medians(values, self.component, self.k)
        overall = medians(typical, np.zeros(self.k, int), 1)[0] or 1.0
        return np.where(typical > 0, typical, overall).take(self.component)


@dataclass(frozen=True)
class Problem:
    """Minimise Σ f_i(x_i) + Σ c φ(x_i − x_j), where c is the graph's weight, lambda included."""

    costs: Costs
    land: Landscape
    graph: Graph
    penalty: Penalty

    @property
    def has_gap(self) -> bool:
        return self.costs.has_conjugate and self.penalty.has_conjugate

    @property
    def pull(self) -> Floats:
        """How hard each edge pulls over a typical length."""
        slope = self.penalty.slope(self.land.length, self.costs.p)
        return self.graph.weight * slope.take(self.graph.src)

    def objective(self, x: Floats) -> float:
        return float(self.costs.value(x).sum() + self.penalty.value(self.graph, x).sum())

    def by_component(self, per_node: Floats) -> Floats:
        return totals(per_node, self.land.component, self.land.k)


@kernel
def _pick_hosts(src: Ints, dst: Ints, apart: Floats, host: Ints, distance: Floats) -> None:
    for e in range(len(src)):
        if apart[e] > 0:
            host[src[e]], distance[src[e]] = dst[e], apart[e]
            host[dst[e]], distance[dst[e]] = src[e], apart[e]
