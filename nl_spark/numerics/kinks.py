"""Rounding off the kink of a norm, so that Newton's method can pass it.

A term c ‖d‖ becomes c t with t = √(‖d‖² + blur²). Newton's method is applied to t y = c d, in the
term's dual y as well as in d (Chan, Golub and Mulet, 1999): unlike the plain method, it then
converges from afar.
"""

from abc import ABC, abstractmethod

import numpy as np

from nl_spark._typing import Floats
from nl_spark.jit import kernel, width
from nl_spark.vectors import dots

#: A step leaves a dual at least this share of its distance to the rim, where stiffness vanishes.
RESERVE = 0.1


def near(level: float) -> float:
    """Return the share of its natural scale within which a term counts as on its kink.

    A term whose dual is inside its ball lies a few blurs away; one whose dual is on the rim, by a
    tie, lies as far as the blur's 2/3 power.
    """
    return float(2 * level ** (2 / 3))


class Smooth(ABC):
    """A sum of terms with their kinks rounded off, as Newton's method sees it."""

    #: Whether there are kinks at all. If not, `expand` gives the true derivatives.
    kinked = True

    @abstractmethod
    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        """Return each term's gradient (k, p) and Hessian (k, p, p).

        Kinks are blurred over the share `level` of their natural scale: `length` (k,), if in x.
        """

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        """Return what the blur adds to the sum."""
        return 0.0

    def advance(self, step: Floats) -> None:
        """Move the terms' duals along with a step from the point of the last expansion."""
        return

    def sharpen(self, x: Floats, level: float, length: Floats) -> Floats:
        """Return x with those entries put exactly on their kinks that users expect there."""
        return x


class Kinks(Smooth):
    """The terms weight · ‖d‖, whose duals (k, p) are updated in place."""

    def __init__(self, weight: Floats, duals: Floats) -> None:
        self.weight, self.duals = weight, duals
        self.slope = np.empty_like(duals)
        self.stiffness = np.empty((*duals.shape, duals.shape[1]))

    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        terms = (self.weight, self.duals, self.slope, self.stiffness)
        _expand(width(at.shape[1]), *terms, at, level, length)
        return self.slope, self.stiffness

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        return _surplus(self.weight, dots(at, at), level, length)

    def advance(self, step: Floats) -> None:
        _advance(width(step.shape[1]), self.weight, self.duals, self.slope, self.stiffness, step)


@kernel
def _surplus(weight: Floats, square: Floats, level: float, length: Floats) -> float:
    added = 0.0
    for e in range(len(square)):
        blur = (level * length[e]) ** 2
        added += weight[e] * blur / (np.sqrt(square[e] + blur) + np.sqrt(square[e]))
    return added


@kernel
def _expand(
    width: tuple[int, ...],
    weight: Floats,
    duals: Floats,
    slope: Floats,
    stiffness: Floats,
    d: Floats,
    level: float,
    length: Floats,
) -> None:
    p = len(width) or d.shape[1]
    for e in range(len(d)):
        square = (level * length[e]) ** 2
        for k in range(p):
            square += d[e, k] ** 2
        per_t = 1 / np.sqrt(square)
        for r in range(p):
            for c in range(p):
                mixed = duals[e, r] * d[e, c] + duals[e, c] * d[e, r]
                stiffness[e, r, c] = -mixed * per_t * per_t / 2
            stiffness[e, r, r] += (
                weight[e] * per_t * (1 + 1e-14)
            )  # rounding must not turn it negative
        for k in range(p):
            slope[e, k] = weight[e] * per_t * d[e, k]


@kernel
def _advance(
    width: tuple[int, ...],
    weight: Floats,
    duals: Floats,
    slope: Floats,
    stiffness: Floats,
    step: Floats,
) -> None:
    p = len(width) or step.shape[1]
    for e in range(len(step)):
        square, old = 0.0, 0.0
        for r in range(p):
            old += duals[e, r] ** 2
            total = slope[e, r]
            for c in range(p):
                total += stiffness[e, r, c] * step[e, c]
            duals[e, r] = total
            square += total * total
        most = weight[e] - RESERVE * max(weight[e] - np.sqrt(old), 0)
        if square > most**2:
            for r in range(p):
                duals[e, r] *= most / np.sqrt(square)
