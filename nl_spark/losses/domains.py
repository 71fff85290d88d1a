"""Moving slopes to where conjugates are finite, for the commonest shapes of that domain."""

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.losses.base import Rows
from nl_spark.vectors import norms, ratio, sums


def rounding(size: Floats, cell: Ints, k: int) -> Floats:
    """Return the imbalance that rounding alone may leave in cells of slopes of these sizes."""
    return 1e-13 * (np.bincount(cell, size, k) + size.mean())


def admit_to_box(s: Floats, low: Floats, high: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
    """Serve `Costs.admissible` where the conjugates are finite on boxes, which may be unbounded."""
    clipped = np.clip(s, low, high)
    excess = sums(s - clipped, cell, k)
    wanted = excess[cell]
    room = np.minimum(np.where(wanted > 0, high - clipped, clipped - low), np.abs(wanted))
    capacity = sums(room, cell, k)
    share = np.clip(ratio(excess, capacity), -1, 1)
    return clipped + room * share[cell], (np.abs(excess) - capacity).max(axis=1) <= rounding(
        norms(s), cell, k
    )


def admit_to_observed(s: Floats, rows: Rows, cell: Ints, k: int) -> tuple[Floats, Mask] | None:
    """Serve `Costs.admissible` where only the nodes without rows have a restricted conjugate."""
    if rows.count.all():
        return None
    reach = np.where(rows.count > 0, np.inf, 0.0)[:, None]
    return admit_to_box(s, -reach, reach, cell, k)
