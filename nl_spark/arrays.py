"""The network lasso on NumPy and SciPy arrays, with no JVM."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from nl_spark import progress
from nl_spark._typing import Floats, Ints
from nl_spark.checks import check_classes, check_finite, refuse, simple_edges
from nl_spark.errors import ConvergenceWarning, InputError
from nl_spark.losses import Loss
from nl_spark.penalties import Norm, Penalty
from nl_spark.solver import Block, Plan, Solver, Summary, choose, follow
from nl_spark.solver.rows import check_weights, per_exposure

HELD_OUT = 0.2
MOST_NODES = 2**31 - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Summary):
    """A solution with its summary."""

    #: (n, p), exactly equal within a cluster; NaN for an undetermined node.
    x: Floats = field(repr=False)
    #: (n,), the smallest node of each node's cluster; None if the penalty does not fuse.
    cluster: Ints | None = field(repr=False)
    #: (edges, p), for the edges i < j in sorted order.
    duals: Floats = field(repr=False)
    #: The lambdas that were tried on the way to this one.
    trials: tuple[Summary, ...] = field(repr=False, default=())


def solve(
    loss: Loss,
    adjacency: Any,
    features: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    lam: float | None = None,
    clusters: int | None = None,
    node: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    penalty: Penalty | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    warm_start: Fit | None = None,
    combine: str | None = None,
    hold_out: str = "nodes",
    seed: int = 0,
) -> Fit:
    """Minimise the nodes' losses plus lam · Σ w_ij ‖x_i − x_j‖, or another penalty.

    Args:
        loss: the cost of a node, from `nl_spark.losses`. `Constrained` adds bounds and sharing.
        adjacency: (n, n) sparse weights, symmetric or one triangle.
        features: (rows, d), or (rows,) for one feature.
        labels: (rows,) for a supervised loss. NaN marks an unlabelled row.
        lam: the penalty's strength. Without it and `clusters`, held-out rows choose it.
        clusters: search for a lambda that gives this many clusters.
        node: (rows,) the node of each row. By default row i is node i.
        weights: (rows,) the factor of each row's cost. Zero leaves the row out.
        exposure: (rows,) for the Poisson loss: the time or size over which each row counted.
        penalty: from `nl_spark.penalties`; by default the Euclidean norm.
        tol: the relative duality gap to reach.
        max_iter: the most passes over the edges at one lambda.
        warm_start: an earlier fit on as many nodes.
        combine: "sum", "mean", "min" or "max", for an edge listed with different weights.
        hold_out: "nodes" or "rows": what a fifth of is held out to score a lambda.
        seed: picks that fifth.

    >>> from nl_spark import losses
    >>> chain = sp.eye(4, k=1)
    >>> solve(losses.SquaredDistance(), chain, [0, 1, 8, 9], lam=2.0).cluster
    array([0, 0, 2, 2])
    """
    plan = Plan(loss, penalty or Norm(), lam=lam, clusters=clusters, tol=tol, max_iter=max_iter)
    rows = (features, labels, node, weights, exposure)
    solver = Solver(plan, _block(loss, adjacency, *rows, combine, hold_out, seed))
    if warm_start is not None:
        solver.full.resume(warm_start.x, warm_start.duals)
    with progress.shown():
        *trials, summary = choose(solver, plan)
    return _fit(solver, summary, trials)


def solve_path(
    loss: Loss,
    adjacency: Any,
    features: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    lams: Sequence[float] | None = None,
    growth: float = 2.0,
    node: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    penalty: Penalty | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    combine: str | None = None,
    hold_out: str | None = "nodes",
    seed: int = 0,
) -> Iterator[Fit]:
    """Yield the fit at each of `lams`, each started from the last; only one is held at a time.

    Without `lams` the path runs from zero to consensus by factors of `growth`. A supervised fit is
    scored by a second solve without the held-out rows, unless `hold_out` is None. The other
    arguments are those of `solve`.
    """
    plan = Plan(loss, penalty or Norm(), lams=lams, growth=growth, tol=tol, max_iter=max_iter)
    rows = (features, labels, node, weights, exposure)
    solver = Solver(plan, _block(loss, adjacency, *rows, combine, hold_out, seed))
    summaries = follow(solver, plan)

    def step() -> Summary | None:
        with progress.shown():
            return next(summaries, None)

    return (_fit(solver, summary, []) for summary in iter(step, None))


def _fit(solver: Solver, summary: Summary, trials: list[Summary]) -> Fit:
    if summary.failure:
        warnings.warn(summary.failure, ConvergenceWarning, stacklevel=3)
    if summary.remark:
        warnings.warn(summary.remark, stacklevel=3)
    cluster = None if summary.clusters is None else solver.cluster
    solution = {"x": solver.x, "cluster": cluster, "duals": solver.full.duals()}
    return Fit(**vars(summary), **solution, trials=tuple(trials))  # type: ignore[arg-type]


def _block(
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

    if hold_out not in ("nodes", "rows", None):
        raise InputError(f"hold_out must be 'nodes' or 'rows', not {hold_out!r}")
    held_out = np.zeros(len(data), bool)
    if hold_out and loss.supervised:
        unit, count = (owner, n) if hold_out == "nodes" else (np.arange(len(data)), len(data))
        held_out = np.random.default_rng(seed).permutation(count)[unit] < round(HELD_OUT * count)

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
