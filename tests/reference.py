"""Right answers from CVXPY with Clarabel on the whole problem. Nothing here uses the solver."""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy


def edges_of(adjacency):
    """Return src, dst and weight of each undirected edge."""
    matrix = sp.csr_matrix(adjacency)
    upper = sp.triu(matrix.maximum(matrix.T), 1).tocoo()
    return upper.row, upper.col, upper.data


def total_cost(loss, x, features, labels, node, weights=None, exposure=None):
    """Write a built-in loss from its definition."""
    ones = np.ones(len(node))
    weights, exposure = (ones if a is None else np.asarray(a, float) for a in (weights, exposure))
    known = (weights > 0) & (exposure > 0) & (labels is None or ~np.isnan(labels))
    features, node, weights, exposure = (a[known] for a in (features, node, weights, exposure))
    seen, root = np.unique(node), np.sqrt(weights)
    if labels is None:
        offsets = x[node] - features
        if loss.name == "absolute-distance":
            return cp.sum(weights @ cp.abs(offsets))
        squares = cp.sum_squares(cp.multiply(root[:, None], offsets))
        if loss.name == "squared-distance":
            return squares / 2
        return squares + loss.mu * cp.sum(cp.norm(x[seen], axis=1))
    labels = labels[known]
    fitted = cp.sum(cp.multiply(x[node], np.column_stack([features, np.ones(len(node))])), axis=1)
    centre = np.tile(
        np.zeros(features.shape[1]) if loss.centre is None else loss.centre, (len(seen), 1)
    )
    ridge = loss.ridge * cp.sum_squares(x[seen, :-1] - centre)
    if loss.name == "least-squares":
        return cp.sum_squares(cp.multiply(root, fitted - labels)) + ridge
    if loss.name == "huber":
        return weights @ cp.huber(fitted - labels, loss.delta) + ridge
    if loss.name == "poisson":
        log_mean = fitted + np.log(exposure)
        half = cp.exp(log_mean) - labels + xlogy(labels, labels) - cp.multiply(labels, log_mean)
        return 2 * weights @ half + ridge
    margin = cp.multiply(np.where(labels > 0, 1, -1), fitted)
    rows = {"hinge": cp.pos(1 - margin), "logistic": cp.logistic(-margin)}[loss.name]
    return weights @ rows + ridge


def total_penalty(penalty, d, weight):
    """Write a built-in penalty from its definition."""
    name = "norm" if penalty is None else penalty.name
    if name == "l1":
        return cp.sum(weight @ cp.abs(d))
    if name == "squared":
        return cp.sum_squares(cp.multiply(np.sqrt(weight)[:, None], d))
    length = cp.norm(d, axis=1)
    return weight @ (cp.huber(length, penalty.knee) if name == "huber" else length)


def formulate(
    loss, adjacency, features, labels=None, *, lam, node=None, penalty=None, x=None, **rows
):
    """Return the objective at x, and x: by default a variable whose shared entries are one."""
    features = np.asarray(features, float).reshape(len(features), -1)
    labels = None if labels is None else np.asarray(labels, float)
    node = np.arange(len(features)) if node is None else np.asarray(node)
    if x is None:
        x = unknown(adjacency.shape[0], features.shape[1] + loss.linear, loss.shared)
    src, dst, weight = edges_of(adjacency)
    total = total_cost(getattr(loss, "loss", loss), x, features, labels, node, **rows)
    if lam and len(src):
        total += total_penalty(penalty, x[src] - x[dst], lam * weight)
    return total, x


def unknown(n, p, shared):
    if not shared:
        return cp.Variable((n, p))
    common = {place % p for place in shared}
    columns = [cp.Variable() * np.ones(n) if k in common else cp.Variable(n) for k in range(p)]
    return cp.vstack(columns).T


def constraints_on(x, loss):
    """Write the bounds of a `Constrained` loss, which must give them by place."""
    lower, upper = (getattr(loss, side, None) or {} for side in ("lower", "upper"))
    return [x[:, k] >= lower[k] for k in lower] + [x[:, k] <= upper[k] for k in upper]


def objective_at(x, *problem, **options):
    """Evaluate the objective at x. An undetermined node costs nothing wherever it is."""
    return float(formulate(*problem, x=cp.Constant(np.nan_to_num(x)), **options)[0].value)


def reference(loss, *problem, **options):
    """Return the least objective and an x that attains it."""
    total, x = formulate(loss, *problem, **options)
    for tol in (1e-11, 1e-9, 1e-8):
        try:
            whole = cp.Problem(cp.Minimize(total), constraints_on(x, loss))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # it may stop just short of 1e-11
                whole.solve(cp.CLARABEL, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
        except cp.SolverError:
            continue
        if x.value is not None:
            return float(total.value), x.value
    raise AssertionError("Clarabel could not solve the reference problem")


def clusters_of(x, adjacency, within):
    """Label each node with the smallest node that edges no longer than `within` join it to."""
    src, dst, weight = edges_of(adjacency)
    near = (np.linalg.norm(x[src] - x[dst], axis=1) <= within) & (weight > 0)
    joined = sp.coo_matrix((np.ones(near.sum()), (src[near], dst[near])), shape=adjacency.shape)
    piece = connected_components(joined, directed=False)[1]
    return np.unique(piece, return_index=True)[1][piece]


def assert_feasible(x, loss):
    """Check that bounds and sharing hold to the last digit."""
    known = x[~np.isnan(x[:, 0])]
    assert all(holds.all() for holds in constraints_on(known, loss))
    assert (known == known[:1])[:, list(loss.shared)].all()


def completed(loss, summary):
    """Give a loss the options that a fit took from the data."""
    if not summary.loss_options:
        return loss
    if hasattr(loss, "loss"):
        return replace(loss, loss=completed(loss.loss, summary))
    return replace(loss, **summary.loss_options)


def assert_optimal(summary, x, problem, lam, tol=1e-6):
    """Check an answer's claims against Clarabel's; return Clarabel's x."""
    problem = problem | {"loss": completed(problem["loss"], summary)}
    least, best = reference(**problem, lam=lam)
    achieved = objective_at(x, **problem, lam=lam)
    error = (achieved - least) / max(achieved, 1e-3)
    assert summary.converged
    assert_feasible(x, problem["loss"])
    assert abs(summary.objective - achieved) <= 1e-9 * achieved + 1e-12
    assert error <= tol
    assert summary.gap is None or error - 1e-9 <= summary.gap <= tol
    return best
