"""Absolute distance to a node's rows: clustering that outliers cannot drag."""

from dataclasses import dataclass

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import kernel
from nl_spark.kinks import Kinks, Smooth
from nl_spark.losses.base import ALL, Costs, Loss, Rows, admit_to_box
from nl_spark.vectors import sums


@dataclass(frozen=True)
class AbsoluteDistance(Loss):
    """The sum of ‖x − a‖₁ over a node's rows a."""

    name = "absolute-distance"

    def bind(self, rows: Rows) -> Costs:
        return _Costs(rows)


class _Costs(Costs):
    has_conjugate = True

    def __init__(self, rows: Rows) -> None:
        self.n, self.p = rows.n, rows.features.shape[1]
        self.rows = rows
        # Coordinates are independent, so each is sorted by itself within each node.
        self.knots = rows.features
        if rows.count.max() > 1:
            node = np.broadcast_to(rows.node[:, None], self.knots.shape)
            self.knots = np.take_along_axis(self.knots, np.lexsort((self.knots, node), axis=0), 0)

    def value(self, x: Floats) -> Floats:
        return self.rows.total(np.abs(x[self.rows.node] - self.knots).sum(axis=1))

    def prox(self, v: Floats, rho: Floats, out: Floats, nodes: slice = ALL) -> None:
        _prox(self.rows.start[nodes.start :], self.knots, v, rho, out)

    def minimiser(self) -> Floats:
        start, seen = self.rows.start, self.rows.count > 0
        twice_middle = (start[:-1] + start[1:] - 1)[seen]
        x = np.zeros((self.n, self.p))
        x[seen] = (self.knots[twice_middle // 2] + self.knots[(twice_middle + 1) // 2]) / 2
        return x

    def admissible(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
        reach = self.rows.count[:, None]
        return admit_to_box(s, -reach, reach, cell, k)

    def fenchel(self, x: Floats, s: Floats) -> Floats:
        offset = x[self.rows.node] - self.knots
        return self.rows.total((np.abs(offset) - self._split(s) * offset).sum(axis=1))

    def merged(self, group: Ints, k: int) -> Costs:
        return _Costs(self.rows.merged(group, k))

    def smooth(self, x: Floats, s: Floats) -> Smooth:
        return _Smooth(self, Kinks(np.ones(self.knots.size), self._split(s).reshape(-1, 1)))

    def _split(self, s: Floats) -> Floats:
        """Share the slopes among the knots: +1 for the lowest ones and −1 for the highest."""
        node = self.rows.node
        rank = (np.arange(len(node)) - self.rows.start[node])[:, None]
        return np.clip((s + self.rows.count[:, None])[node] - 2 * rank - 1, -1, 1)


@dataclass
class _Smooth(Smooth):
    costs: _Costs
    kinks: Kinks

    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        node, n, p = self.costs.rows.node, self.costs.n, self.costs.p
        slope, stiffness = self.kinks.expand(*self._terms(at, level, length))
        diagonal = sums(stiffness.reshape(-1, p), node, n)
        return sums(slope.reshape(-1, p), node, n), diagonal[:, None] * np.eye(p)

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        return self.kinks.surplus(*self._terms(at, level, length))

    def advance(self, step: Floats) -> None:
        self.kinks.advance(step[self.costs.rows.node].reshape(-1, 1))

    def _terms(self, at: Floats, level: float, length: Floats) -> tuple[Floats, float, Floats]:
        node = self.costs.rows.node
        offset = (at[node] - self.costs.knots).reshape(-1, 1)
        return offset, level, np.repeat(length[node], self.costs.p)


@kernel
def _prox(start: Ints, knots: Floats, v: Floats, rho: Floats, out: Floats) -> None:
    for i in range(len(v)):
        first, end = start[i], start[i + 1]
        step = 1 / rho[i]
        for k in range(v.shape[1]):
            # Bisect for the first knot r that is not below the answer; the slope just under it
            # is (r − first) − (end − r).
            r, above = first, end
            while r < above:
                middle = (r + above) // 2
                if knots[middle, k] < v[i, k] - step * (2 * middle + 2 - first - end):
                    r = middle + 1
                else:
                    above = middle
            free = v[i, k] - step * (2 * r - first - end)
            out[i, k] = min(free, knots[r, k]) if r < end else free
