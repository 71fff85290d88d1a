"""What the experiments' sweeps share."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from nl_spark import Fit, penalties
from nl_spark.errors import InputError

PENALTIES = {"convex": penalties.Norm(), "non-convex": penalties.Log(eps=0.01)}


def geometric(first: float, last: float, growth: float) -> list[float]:
    """first, first * growth, ..., up to last."""
    if not 1.001 <= growth < math.inf:
        raise InputError(f"growth must be at least 1.001, not {growth}")
    return [first * growth**q for q in range(int(math.log(last / first, growth)) + 1)]


def outcome(fit: Fit) -> dict[str, Any]:
    """The columns that say how far a row of a sweep can be trusted."""
    return {"clusters": fit.clusters, "status": fit.status, "gap": fit.gap}


def read_csv(path: str | Path, **options: Any) -> pd.DataFrame:
    """Read a local file that must have a value in every column asked for."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            table = pd.read_csv(file, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if table.empty or table.isna().any(axis=None):
        raise InputError(f"{path} is empty or has missing values")
    return table
