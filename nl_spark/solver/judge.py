"""Deciding whether an answer is good enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nl_spark._typing import Floats
from nl_spark.solver.certificate import gap_terms
from nl_spark.solver.problem import Problem
from nl_spark.threads import both
from nl_spark.vectors import medians, norms


@dataclass(frozen=True)
class Verdict:
    x: Floats  # exactly equal within each cluster
    objective: float
    gap: float | None  # relative
    #: The worst component's error over what it is allowed; 1 or less passes.
    shortfall: float


class Audit(NamedTuple):
    """Totals for each component."""

    objective: Floats
    stake: Floats  # the objective above the nodes' own minima
    scale: Floats  # the same with its largest terms capped, so that no wild value inflates it
    floor: Floats  # what rounding hides
    terms: Floats  # the gap, if the duals were within reach
    reach: Floats  # the factor by which they are not

    @property
    def gap(self) -> Floats:
        """The duals are shortened into reach. The bound is concave in them, so it is at least the
        mix of that at full length and that at zero, which is also a proof of its own."""
        with np.errstate(invalid="ignore"):
            return np.fmin(self.stake, self.terms / self.reach + (1 - 1 / self.reach) * self.stake)

    def shortfall(self, tol: float) -> float:
        return _worst(self.gap, tol * self.scale + self.floor)


def relative_gap(gap: float, objective: float, floor: float, tol: float) -> float:
    """Divide by the objective, unless that is zero to rounding."""
    return gap and gap / max(objective, floor / tol)


class Judge:
    """Holds each component's gap against `tol` times its scale, or a given scale for each node."""

    def __init__(self, problem: Problem, tol: float, scale: Floats | None = None) -> None:
        self.problem, self.tol, self.scale = problem, tol, scale

    def by_gap(self, x: Floats, y: Floats) -> Verdict:
        """Judge a snapped x by the duality gap."""
        problem, numbers = self.problem, (x.size + y.size) * self.problem.costs.compiled
        stakes, terms = both(lambda: self.stakes(x), lambda: gap_terms(problem, x, y), numbers)
        audit = self.audit(stakes, *terms)
        gap, objective, floor = (float(a.sum()) for a in (audit.gap, audit.objective, audit.floor))
        relative = relative_gap(gap, objective, floor, self.tol)
        return Verdict(x, objective, relative, audit.shortfall(self.tol))

    def stakes(self, x: Floats, outside: Floats | float = 0.0) -> tuple[Floats, Floats, Floats]:
        """Return each node's objective, stake and scale. It pays for half of each of its edges,
        and `outside` for those that are not in the graph."""
        problem = self.problem
        cost = problem.costs.value(x)
        penalty = problem.graph.around(problem.penalty.value(problem.graph, x)) / 2 + outside
        stake = np.maximum(cost - problem.land.least, 0) + penalty
        if self.scale is not None:
            return cost + penalty, stake, self.scale
        alone = np.abs(cost) + penalty
        return cost + penalty, stake, np.where(self._cap > 0, np.minimum(stake, self._cap), alone)

    def audit(self, stakes: tuple[Floats, Floats, Floats], terms: Floats, reach: Floats) -> Audit:
        """Total the nodes' parts by component."""
        problem = self.problem
        floor = problem.land.rounding + 1e-14 * np.abs(stakes[0])
        totals = [problem.by_component(part) for part in (*stakes, floor, terms)]
        return Audit._make([*totals, reach])

    def by_residuals(self, primal: Floats, dual: Floats, slopes: Floats) -> float:
        """Return the shortfall by the paper's two residuals, with typical sizes as their units."""
        problem, land, graph = self.problem, self.problem.land, self.problem.graph
        degree = graph.around(np.ones(graph.m))
        apart = problem.by_component(graph.around(norms(primal) ** 2))
        unbalanced = problem.by_component(norms(dual) ** 2)
        pull = np.minimum(land.force, np.where(degree > 0, graph.around(graph.weight), np.inf))
        forces = problem.by_component(np.minimum(norms(slopes), land.force) ** 2 + (pull / 10) ** 2)
        lengths = problem.by_component(degree * land.length**2)
        return float(np.sqrt(max(_worst(apart, lengths), _worst(unbalanced, forces))) / self.tol)

    @cached_property
    def _cap(self) -> Floats:
        """Ten times what a typical node of the component would pay for ignoring its neighbours.

        It is zero where there are none to disagree with, and then the cost itself is the scale.
        """
        problem, land = self.problem, self.problem.land
        stubborn = problem.graph.around(problem.penalty.value(problem.graph, land.alone)) / 2
        return 10 * medians(stubborn, land.component, land.k)[land.component]


def _worst(error: Floats, allowed: Floats) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(error == 0, 0, error / allowed).max(initial=0))
