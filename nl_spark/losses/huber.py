"""Regression that wild labels cannot drag."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nl_spark._typing import Floats
from nl_spark.jit import inline, kernel
from nl_spark.losses.ascent import ascend
from nl_spark.losses.base import Costs, LinearLoss, Rows
from nl_spark.losses.row_costs import RowCosts
from nl_spark.registry import require_positive
from nl_spark.vectors import ratio


@dataclass(frozen=True)
class Huber(LinearLoss):
    """Like least squares, but an error r beyond ±delta costs only 2 delta |r| − delta²."""

    name = "huber"
    delta: float = 1.35

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("delta", self.delta)

    def bind(self, rows: Rows) -> Costs:
        return _Costs(self, rows)


@inline
def _best_pull(rest: float, give: float, _: float, label: float, delta: float) -> float:
    return 2 * min(max((label - rest) / (1 + 2 * give), -delta), delta)


@kernel
def _ascend(*arrays: Any) -> None:
    ascend(_best_pull, arrays)


class _Costs(RowCosts):
    ascend = staticmethod(_ascend)

    def __init__(self, loss: Huber, rows: Rows) -> None:
        super().__init__(loss, rows)
        self.delta = self.setting = float(loss.delta)
        self.low, self.high = -2 * self.delta, 2 * self.delta

    def row_loss(self, score: Floats) -> Floats:
        error, inner = self._errors(score)
        return inner * (2 * error - inner)

    def row_gap(self, score: Floats, pull: Floats) -> Floats:
        error, inner = self._errors(score)
        return (inner - pull / 2) ** 2 + (2 * inner - pull) * (error - inner)

    def row_expansion(self, score: Floats, level: float) -> tuple[Floats, Floats]:
        # Beyond delta there is no curvature, but for that of a pull which is not yet at its end.
        error, inner = self._errors(score)
        return 2 * inner, np.where(error == inner, 2, ratio(2 * inner - self.pull, error))

    def _errors(self, score: Floats) -> tuple[Floats, Floats]:
        """Return the errors, and their parts within ±delta."""
        error = self.labels - score
        return error, np.clip(error, -self.delta, self.delta)
