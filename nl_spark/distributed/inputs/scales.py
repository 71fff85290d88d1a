"""Standardisation: the moments of the features, and the change of units for a linear model."""

from dataclasses import dataclass

import numpy as np

from nl_spark._typing import Floats

_ROUNDING = 1e-14  # a spread below this share of the mean is noise in a constant column
_BITS = 36  # kept of a scale, so that the order in which rows were summed does not show


@dataclass(frozen=True)
class Moments:
    count: int  # of rows with a positive weight
    weight: float
    mean: Floats  # (d,)
    squares: Floats  # (d,) summed squared deviations from the mean

    @classmethod
    def of(cls, features: Floats, weight: Floats | None = None) -> "Moments":
        """Weights are positive, and count like repeats of a row."""
        weight = np.ones(len(features)) if weight is None else weight
        shifted = features - features[0]  # which makes a constant column's moments exact
        mean = weight @ shifted / weight.sum()
        squares = weight @ (shifted - mean) ** 2
        return cls(len(features), float(weight.sum()), features[0] + mean, squares)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        step, share = other.mean - self.mean, other.weight / weight
        squares = self.squares + other.squares + step**2 * self.weight * share
        return Moments(self.count + other.count, weight, self.mean + step * share, squares)


@dataclass(frozen=True)
class Scales:
    """The solver sees (features - centre) / scale. An x is the slopes, then the intercept."""

    centre: Floats  # (d,)
    scale: Floats  # (d,)

    @classmethod
    def of(cls, moments: Moments) -> "Scales":
        # One observation goes to the mean. Weights below one make an observation that light.
        freedom = moments.weight - min(moments.weight / moments.count, 1)
        deviation = np.sqrt(moments.squares / (freedom or 1))
        scale = np.where(deviation > _ROUNDING * np.abs(moments.mean), deviation, 1.0)
        grid = np.ldexp(1.0, np.frexp(scale)[1] - _BITS)
        return cls(np.round(moments.mean / grid) * grid, np.round(scale / grid) * grid)

    def standardise(self, features: Floats) -> Floats:
        return (features - self.centre) / self.scale

    def to_original(self, x: Floats) -> Floats:
        slopes = x[:, :-1] / self.scale
        return np.column_stack([slopes, x[:, -1] - self._at_centre(slopes)])

    def to_standard(self, x: Floats) -> Floats:
        slopes = x[:, :-1]
        return np.column_stack([slopes * self.scale, x[:, -1] + self._at_centre(slopes)])

    def _at_centre(self, slopes: Floats) -> Floats:
        # Summed in order: a matrix product may round equal rows differently and split a cluster.
        return np.cumsum(slopes * self.centre, axis=1)[:, -1]
