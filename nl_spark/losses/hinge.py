"""The support vector machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nl_spark._typing import Floats
from nl_spark.jit import inline, kernel
from nl_spark.losses.ascent import ascend
from nl_spark.losses.base import Costs, LinearLoss, Rows
from nl_spark.losses.row_costs import MarginCosts
from nl_spark.numerics.kinks import Kinks


@dataclass(frozen=True)
class Hinge(LinearLoss):
    """The sum of max(0, 1 − y (w·a + b)) over a node's rows, plus ridge ‖w‖² once."""

    name = "hinge"
    classifies = True
    ridge: float = 0.01

    def bind(self, rows: Rows) -> Costs:
        return _Costs(self, rows)


@inline
def _best_pull(rest: float, give: float, _pull: float, _label: float, _setting: float) -> float:
    return min(max((1 - rest) / give, 0.0), 1.0)


@kernel
def _ascend(*arrays: Any) -> None:
    ascend(_best_pull, arrays)


class _Costs(MarginCosts):
    kinked = True
    certain = 1.0
    ascend = staticmethod(_ascend)

    def row_loss(self, margin: Floats) -> Floats:
        return np.maximum(1 - margin, 0)

    def row_gap(self, margin: Floats, pull: Floats) -> Floats:
        return self.row_loss(margin) - pull * (1 - margin)

    def row_expansion(self, margin: Floats, level: float) -> tuple[Floats, Floats]:
        kinks = Kinks(np.full(len(margin), 0.5), self.pull[:, None] - 0.5)  # r⁺ is r/2 + |r|/2
        slope, stiffness = kinks.expand(1 - margin[:, None], level, np.ones(len(margin)))
        return slope.ravel() + 0.5, stiffness.ravel()

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        kinks = Kinks(self.rows.weight / 2, self.pull[:, None])
        return kinks.surplus(1 - self.scores(at)[:, None], level, np.ones(len(self.pull)))
