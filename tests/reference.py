"""Right answers from CVXPY with Clarabel on the whole problem. Nothing here uses the solver."""

import warnings

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components


def edges_of(adjacency):
    """Return src, dst and weight of each undirected edge."""
    matrix = sp.csr_matrix(adjacency)
    upper = sp.triu(matrix.maximum(matrix.T), 1).tocoo()
    return upper.row, upper.col, upper.data


def total_cost(loss, x, features, labels, node):
    """Write a built-in loss from its definition."""
    if labels is not None:
        known = ~np.isnan(labels)
        features, labels, node = features[known], labels[known], node[known]
    seen = np.unique(node)
    if loss.name == "squared-distance":
        return cp.sum_squares(x[node] - features) / 2
    if loss.name == "absolute-distance":
        return cp.sum(cp.abs(x[node] - features))
    if loss.name == "sparse-distance":
        return cp.sum_squares(x[node] - features) + loss.mu * cp.sum(cp.norm(x[seen], axis=1))
    fitted = cp.sum(cp.multiply(x[node], np.column_stack([features, np.ones(len(node))])), axis=1)
    ridge = loss.ridge * cp.sum_squares(x[seen, :-1])
    if loss.name == "least-squares":
        return cp.sum_squares(fitted - labels) + ridge
    margin = cp.multiply(np.where(labels > 0, 1, -1), fitted)
    rows = {"hinge": cp.pos(1 - margin), "logistic": cp.logistic(-margin)}[loss.name]
    return cp.sum(rows) + ridge


def formulate(loss, adjacency, features, labels=None, *, lam, node=None):
    """Return the objective and its variable."""
    features = np.asarray(features, float).reshape(len(features), -1)
    labels = None if labels is None else np.asarray(labels, float)
    node = np.arange(len(features)) if node is None else np.asarray(node)
    x = cp.Variable((adjacency.shape[0], features.shape[1] + loss.linear))
    src, dst, weight = edges_of(adjacency)
    total = total_cost(loss, x, features, labels, node)
    if lam and len(src):
        total += (lam * weight) @ cp.norm(x[src] - x[dst], axis=1)
    return total, x


def objective_at(x, *problem, **options):
    """Evaluate the objective at x. An undetermined node costs nothing wherever it is."""
    total, variable = formulate(*problem, **options)
    variable.value = np.nan_to_num(x)
    return float(total.value)


def reference(*problem, **options):
    """Return the least objective and an x that attains it."""
    total, x = formulate(*problem, **options)
    for tol in (1e-11, 1e-9, 1e-8):
        try:
            whole = cp.Problem(cp.Minimize(total))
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


def assert_optimal(summary, x, problem, lam, tol=1e-6):
    """Check an answer's claims against Clarabel's; return Clarabel's x."""
    least, best = reference(**problem, lam=lam)
    achieved = objective_at(x, **problem, lam=lam)
    error = (achieved - least) / max(achieved, 1e-3)
    assert summary.converged
    assert abs(summary.objective - achieved) <= 1e-9 * achieved + 1e-12
    assert error <= tol
    assert summary.gap is None or error - 1e-9 <= summary.gap <= tol
    return best
