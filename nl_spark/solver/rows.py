"""Getting from a block to the rows that a loss binds, and back to the user's ids."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.errors import InputError, few
from nl_spark.losses.base import NodeError, Rows
from nl_spark.solver.block import Block
from nl_spark.solver.plan import Plan
from nl_spark.vectors import packed


def rows_of(block: Block, among: Mask | None = None) -> Rows:
    """Return a block's rows that have a label, if its rows have labels at all."""
    node, features, labels = block.node, block.features, block.labels
    if labels is not None:
        among = ~np.isnan(labels) & (True if among is None else among)
        labels = labels[among]
    if among is not None:
        node, features = node[among], features[among]
    node = packed(node, np.int64)
    copies = np.minimum(np.bincount(node, minlength=len(block.ids)), 1.0)
    return Rows(node, packed(features), labels, copies, np.ones(len(node)))


def scored_rows(block: Block) -> Mask:
    """Return which rows are held out and labelled."""
    if block.labels is None:
        return np.zeros(len(block.node), bool)
    return block.held_out & ~np.isnan(block.labels)


def held_out_loss(plan: Plan, block: Block, x: Floats) -> tuple[float, int]:
    """Return the loss, without ridge, of the held-out rows that x predicts, and their count."""
    rows = rows_of(block, scored_rows(block) & ~np.isnan(x[block.node, 0]))
    costs = plan.loss.bind(replace(rows, copies=np.zeros(rows.n)))
    return float(costs.value(np.nan_to_num(x)).sum()), len(rows.node)


@contextmanager
def naming_nodes(block: Block) -> Iterator[None]:
    """Translate the places in a loss's complaint into the user's ids."""
    try:
        yield
    except NodeError as error:
        raise InputError(f"{error.cause}, at ids {few(block.ids[error.nodes].tolist())}") from None
