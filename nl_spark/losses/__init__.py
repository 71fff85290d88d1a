"""The costs of nodes: built in, or a user's own."""

from typing import Any

from nl_spark import registry
from nl_spark.losses.absolute_distance import AbsoluteDistance
from nl_spark.losses.base import Costs, LinearLoss, Loss, Rows
from nl_spark.losses.constrained import Constrained
from nl_spark.losses.cvxpy_cost import Cvxpy
from nl_spark.losses.hinge import Hinge
from nl_spark.losses.huber import Huber
from nl_spark.losses.least_squares import LeastSquares
from nl_spark.losses.logistic import Logistic
from nl_spark.losses.poisson import Poisson
from nl_spark.losses.prox_cost import Prox
from nl_spark.losses.sparse_distance import SparseDistance
from nl_spark.losses.squared_distance import SquaredDistance

__all__ = [
    "NAMES",
    "AbsoluteDistance",
    "Constrained",
    "Costs",
    "Cvxpy",
    "Hinge",
    "Huber",
    "LeastSquares",
    "LinearLoss",
    "Logistic",
    "Loss",
    "Poisson",
    "Prox",
    "Rows",
    "SparseDistance",
    "SquaredDistance",
    "named",
]

NAMES: dict[str, type[Loss]] = {
    str(loss.name): loss
    for loss in (
        SquaredDistance,
        AbsoluteDistance,
        SparseDistance,
        LeastSquares,
        Huber,
        Poisson,
        Hinge,
        Logistic,
    )
}


def named(name: str, **options: Any) -> Loss:
    """Return the built-in loss of that name. Options that are None keep their defaults."""
    return registry.build("loss", NAMES, name, options)
