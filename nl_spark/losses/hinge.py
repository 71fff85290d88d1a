"""The support vector machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nl_spark._typing import Floats
from nl_spark.jit import inline, kernel
from nl_spark.kinks import Kinks
from nl_spark.losses.base import Costs, Rows
from nl_spark.losses.margin import MarginCosts, MarginLoss, ascend


@dataclass(frozen=True)
class Hinge(MarginLoss):
    """The sum of max(0, 1 − y (w·a + b)) over a node's rows, plus ridge ‖w‖² once."""

    name = "hinge"

    def bind(self, rows: Rows) -> Costs:
        return _Costs(rows, self.ridge)


@inline
def _best_pull(rest: float, give: float, _: float) -> float:
    return min(max((1 - rest) / give, 0.0), 1.0)


@kernel
def _ascend(*arrays: Any) -> None:
    ascend(_best_pull, arrays)


class _Costs(MarginCosts):
    certain = 1.0
    ascend = staticmethod(_ascend)

    def row_loss(self, margin: Floats) -> Floats:
        return np.maximum(1 - margin, 0)

    def row_gap(self, margin: Floats, pull: Floats) -> Floats:
        return self.row_loss(margin) - pull * (1 - margin)

    def row_expansion(self, margin: Floats, level: float) -> tuple[Floats, Floats]:
        slope, stiffness = self._kinks().expand(1 - margin[:, None], level, np.ones(len(margin)))
        return slope.ravel() + 0.5, stiffness.ravel()

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        return self._kinks().surplus(1 - self.margins(at)[:, None], level, np.ones(len(self.pull)))

    def _kinks(self) -> Kinks:
        """max(0, r) is r / 2 + |r| / 2."""
        return Kinks(np.full(len(self.pull), 0.5), self.pull[:, None] - 0.5)
