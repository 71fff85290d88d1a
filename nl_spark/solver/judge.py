"""Turning an iterate into an answer, and deciding whether it is good enough."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.network import Graph
from nl_spark.solver.certificate import gap_terms
from nl_spark.solver.problem import Problem
from nl_spark.vectors import means, medians, norms, ratio


@dataclass(frozen=True)
class Verdict:
    x: Floats  # exactly equal within each cluster
    objective: float
    gap: float | None  # relative
    #: The worst component's error over what it is allowed; 1 or less passes.
    shortfall: float


def snap(graph: Graph, x: Floats, joined: Mask) -> Floats:
    """Give all nodes that the `joined` edges connect their mean x."""
    piece, k = graph.pieces(joined)
    return means(x, piece, k).take(piece, axis=0)


def indistinct(graph: Graph, x: Floats, earlier: Floats) -> Mask:
    """Find the edges whose ends are closer than they moved of late.

    A tie leaves a fused edge's dual on its ball's rim, so the duals alone miss such edges.
    """
    blur = norms(x - earlier) + 1e-14 * norms(x)
    return graph.lengths(x) <= blur.take(graph.src) + blur.take(graph.dst)


def same_clusters(graph: Graph, a: Floats, b: Floats, slack: float) -> bool:
    """Tell whether two snapped x have the same clusters, but for a share `slack` of the pairs."""
    joined = [graph.lengths(x) == 0 for x in (a, b)]
    sizes = [np.bincount(graph.pieces(j)[0]) * 1.0 for j in (*joined, joined[0] & joined[1])]
    pairs = [size @ (size - 1) for size in sizes]
    splits = 2 * len(sizes[2]) - len(sizes[0]) - len(sizes[1])
    lost = pairs[0] + pairs[1] - 2 * pairs[2]
    return bool(splits <= slack * graph.n / 10 and lost <= slack * (pairs[0] + pairs[1]))


class Judge:
    """Holds each component's gap against `tol` times a scale that no wild value can inflate."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol = problem, tol

    def by_gap(self, x: Floats, y: Floats) -> Verdict:
        """Judge a snapped x by the duality gap."""
        problem, land = self.problem, self.problem.land
        cost = problem.costs.value(x)
        penalty = problem.graph.around(problem.penalty.value(problem.graph, x)) / 2
        objective = float(cost.sum() + penalty.sum())
        above_least = np.maximum(cost - land.least, 0)
        terms = gap_terms(problem, x, y, above_least)
        if terms is None:
            return Verdict(x, objective, None, np.inf)
        at_stake = above_least + penalty
        # Zero duals are a proof too, and the better one while the others are poor.
        gap = np.minimum(problem.by_component(terms), problem.by_component(at_stake))
        floor = problem.by_component(land.rounding + 1e-14 * (cost + penalty))
        scale = np.where(self._cap > 0, np.minimum(at_stake, self._cap), cost)
        allowed = self.tol * problem.by_component(scale) + floor
        relative = ratio(gap.sum(), max(objective, floor.sum() / self.tol))
        return Verdict(x, objective, float(relative), _worst(gap, allowed))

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
        return float(np.where(error == 0, 0, error / allowed).max())
