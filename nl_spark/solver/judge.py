"""Deciding whether an answer is good enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel
from nl_spark.numerics.threads import both
from nl_spark.solver.certificate import gap_terms
from nl_spark.solver.problem import Problem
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
        """The bound at zero duals, whose gap is the stake, is a proof of its own."""
        with np.errstate(invalid="ignore"):
            return np.fmin(self.stake, shortened_gap(self.terms, self.stake, self.reach))

    def shortfall(self, tol: float) -> float:
        return _worst(self.gap, tol * self.scale + self.floor)


def shortened_gap(terms: Any, stake: Any, reach: Any) -> Any:
    """The gap once the duals are shortened into reach.

    The bound is concave in them, so it is at least the mix of that at full length and that at zero.
    """
    return terms / reach + (1 - 1 / reach) * stake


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
        stake = problem.graph.around(problem.penalty.value(problem.graph, x))
        stake += 2 * outside
        objective, scale, land = np.empty(len(x)), np.empty(len(x)), problem.land
        cost = problem.costs.value(x)
        _stakes(cost, land.least, land.component, self._cap, objective, stake, scale)
        return objective, stake, scale if self.scale is None else self.scale

    def audit(self, stakes: tuple[Floats, Floats, Floats], terms: Floats, reach: Floats) -> Audit:
        """Total the nodes' parts by component."""
        parts = (*stakes, self.problem.land.rounding, terms)
        objective, stake, scale, rounding, gap = map(self.problem.by_component, parts)
        return Audit(objective, stake, scale, rounding + 1e-14 * np.abs(objective), gap, reach)

    def by_residuals(self, primal: Floats, dual: Floats, slopes: Floats) -> float:
        """Return the shortfall by the paper's two residuals, with typical sizes as their units."""
        problem, land, graph = self.problem, self.problem.land, self.problem.graph
        degree = graph.around(np.ones(graph.m))
        apart = problem.by_component(graph.around(norms(primal) ** 2))
        unbalanced = problem.by_component(norms(dual) ** 2)
        pull = np.minimum(land.force, np.where(degree > 0, graph.around(problem.pull), np.inf))
        forces = problem.by_component(np.minimum(norms(slopes), land.force) ** 2 + (pull / 10) ** 2)
        lengths = problem.by_component(degree * land.length**2)
        return float(np.sqrt(max(_worst(apart, lengths), _worst(unbalanced, forces))) / self.tol)

    @cached_property
    def _cap(self) -> Floats:
        """Ten times what a typical node of each component would pay for ignoring its neighbours.

        It is zero where there are none to disagree with, and then the cost itself is the scale.
        """
        problem, land = self.problem, self.problem.land
        if self.scale is not None:
            return np.zeros(land.k)
        stubborn = problem.graph.around(problem.penalty.value(problem.graph, land.alone)) / 2
        return 10 * medians(stubborn, land.component, land.k)


@kernel
def _stakes(
    cost: Floats,
    least: Floats,
    component: Ints,
    cap: Floats,
    objective: Floats,
    stake: Floats,
    scale: Floats,
) -> None:
    """`stake` arrives as the penalties of all of a node's edges."""
    for i in range(len(least)):
        own, penalty, most = cost[i], stake[i] / 2, cap[component[i]]
        objective[i] = own + penalty
        stake[i] = (0.0 if own < least[i] else own - least[i]) + penalty
        scale[i] = min(stake[i], most) if most > 0 else abs(own) + penalty


def _worst(error: Floats, allowed: Floats) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(error == 0, 0, error / allowed).max(initial=0))
