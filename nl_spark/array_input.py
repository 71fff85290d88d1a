"""From a user's arrays to a checked Block."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from nl_spark._typing import Floats, Ints
from nl_spark.checks import (
    HOLD_OUT_FOLDS,
    check_classes,
    check_finite,
    check_hold_out,
    check_weights,
    per_exposure,
    refuse,
    simple_edges,
)
from nl_spark.errors import InputError
from nl_spark.losses import Loss
from nl_spark.solver import Block

MOST_NODES = 2**31 - 1


def block_of(
    loss: Loss,
    adjacency: Any,
    features: ArrayLike,
    labels: ArrayLike | None,
    node: ArrayLike | None,
    weights: ArrayLike | None,
    exposure: ArrayLike | None,
    combine: str | None,
    hold_out: str | None,
    seed: int,
) -> Block:
    """Check the user's arrays, and put the rows in the order of their nodes."""
    edges = sp.coo_matrix(adjacency)
    n = edges.shape[0]
    if edges.shape != (n, n) or not 0 < n <= MOST_NODES:
        raise InputError(f"adjacency must be square with 1 to 2³¹ − 1 nodes, not {edges.shape}")
    ids = np.arange(n)
    data = _numbers("features", features)
    data = data[:, None] if data.ndim == 1 else data
    if data.ndim != 2 or len(data) == 0 or (data.shape[1] == 0 and not loss.linear):
        raise InputError(f"features must have shape (rows, d), not {data.shape}")
    owner = _owners(node, len(data), n)
    check_finite(data, owner, "features")
    targets, factors = _targets(loss, labels, owner), None
    if weights is not None:
        factors = _per_row("weights", weights, owner)
        check_weights(factors, owner, "weights")
    if exposure is not None:
        if targets is None or not loss.exposed:
            raise InputError("an exposure goes with the Poisson loss only")
        spans = _per_row("exposure", exposure, owner)
        targets, factors = per_exposure(targets, factors, spans, owner, "exposure")

    if hold_out is not None:
        check_hold_out(hold_out)
    held_out = np.zeros(len(data), bool)
    if hold_out and loss.supervised:
        unit, count = (owner, n) if hold_out == "nodes" else (np.arange(len(data)), len(data))
        draw = np.random.default_rng(seed).permutation(count)
        held_out = draw[unit] < round(count / HOLD_OUT_FOLDS)

    if (np.diff(owner) < 0).any():
        order = np.argsort(owner, kind="stable")
        owner, data, held_out = owner[order], data[order], held_out[order]
        targets, factors = (None if a is None else a[order] for a in (targets, factors))
    weight = _numbers("adjacency", edges.data)
    src, dst, weight = simple_edges(ids, edges.row, edges.col, weight, combine)
    return Block(ids, owner, data, targets, held_out, src, dst, weight, row_weight=factors)


def _numbers(name: str, values: Any) -> Floats:
    try:
        return np.asarray(values.toarray() if sp.issparse(values) else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in rows of equal length ({error})") from None


def _per_row(name: str, values: ArrayLike, owner: Ints) -> Floats:
    numbers = _numbers(name, values)
    if numbers.shape != owner.shape:
        raise InputError(f"{name} must have shape {owner.shape}, not {numbers.shape}")
    return numbers


def _owners(node: ArrayLike | None, rows: int, n: int) -> Ints:
    if node is None:
        if rows != n:
            raise InputError(f"features has {rows} rows for {n} nodes; give each row's `node`")
        return np.arange(n)
    owner = np.asarray(node)
    if owner.shape != (rows,) or owner.dtype.kind not in "iu":
        raise InputError(f"node must be {rows} integers, one for each row of features")
    refuse((owner < 0) | (owner >= n), owner, f"node must be from 0 to {n - 1}")
    return owner.astype(np.int64)


def _targets(loss: Loss, labels: ArrayLike | None, owner: Ints) -> Floats | None:
    if (labels is not None) != loss.supervised:
        need = "needs labels" if loss.supervised else "takes no labels"
        raise InputError(f"the loss {type(loss).__name__} {need}")
    if labels is None:
        return None
    targets = _per_row("labels", labels, owner)
    check_finite(np.where(np.isnan(targets), 0, targets)[:, None], owner, "labels")
    if loss.classifies:
        check_classes(targets, owner)
    return targets
