"""Getting from a block to the rows that a loss binds, and back to the user's ids."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nl_spark._typing import Floats, Mask
from nl_spark.checks import LARGEST, check_finite, refuse
from nl_spark.errors import InputError, few
from nl_spark.losses.base import NodeError, Rows
from nl_spark.solver.block import Block
from nl_spark.solver.plan import Plan
from nl_spark.vectors import packed, ratio


def rows_of(block: Block, among: Mask | None = None) -> Rows:
    """Return those of a block's rows that count: they have a weight, and a label if any has."""
    node, features, labels, weight = block.node, block.features, block.labels, block.row_weight
    counted = _counted(block) if among is None else _counted(block) & among
    if not counted.all():
        node, features = node[counted], features[counted]
        labels, weight = (None if a is None else a[counted] for a in (labels, weight))
    node = packed(node, np.int64)
    copies = np.minimum(np.bincount(node, minlength=len(block.ids)), 1.0)
    labels = None if labels is None else packed(labels)
    weight = np.ones(len(node)) if weight is None else packed(weight)
    return Rows(node, packed(features), labels, copies, weight)


def _counted(block: Block) -> Mask:
    counted = np.ones(len(block.node), bool) if block.labels is None else ~np.isnan(block.labels)
    return counted if block.row_weight is None else counted & (block.row_weight > 0)


def scored_rows(block: Block) -> Mask:
    """Return which rows are held out and labelled."""
    return block.held_out & _counted(block) & (block.labels is not None)


def held_out_loss(plan: Plan, block: Block, x: Floats) -> tuple[float, float]:
    """Return the loss, without ridge, of the held-out rows that x predicts, and their weight."""
    rows = rows_of(block, scored_rows(block) & ~np.isnan(x[block.node, 0]))
    costs = plan.loss.bind(replace(rows, copies=np.zeros(rows.n)))
    return float(costs.value(np.nan_to_num(x)).sum()), float(rows.weight.sum())


def check_weights(weight: Floats, ids: NDArray[Any], column: str) -> None:
    """Refuse factors of rows that are negative or not finite; `ids` has each row's node."""
    check_finite(weight[:, None], ids, column)
    refuse(weight < 0, ids, f"{column} has negative values")


def per_exposure(
    counts: Floats, weight: Floats | None, exposure: Floats, ids: NDArray[Any], column: str
) -> tuple[Floats, Floats]:
    """Return labels and weights that stand for counts with exposures.

    The deviance of a count y with exposure e is e times that of the rate y / e.
    """
    exposure = np.where(np.isnan(counts), 1.0, exposure)
    check_weights(exposure, ids, column)
    refuse((exposure == 0) & (counts != 0), ids, f"{column} is zero where the count is not")
    rates = ratio(counts, exposure)
    refuse(rates > LARGEST, ids, f"{column} is too small for its count")
    return rates, exposure if weight is None else weight * exposure


@contextmanager
def naming_nodes(block: Block) -> Iterator[None]:
    """Translate the places in a loss's complaint into the user's ids."""
    try:
        yield
    except NodeError as error:
        raise InputError(f"{error.cause}, at ids {few(block.ids[error.nodes].tolist())}") from None
