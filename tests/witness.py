"""Holding an answer against Clarabel's, with both objectives in 120 digits.

Any feasible point that does better than an answer refutes its proof, so Clarabel need not be
accurate for this to be sound. Nothing here uses the solver.
"""

import warnings
from decimal import Decimal, localcontext

import cvxpy as cp
import numpy as np

from tests.reference import constraints_on, edges_of, formulate, unknown

ZERO = Decimal(0)
exact = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)


def held_against_clarabel(x, case):
    """Return the greatest `excess` of x, over all nodes and without the wild ones."""
    problem = case.problem
    found = [excess(x, witness, problem) for witness in witnesses(problem)]
    if case.tamed is not None:
        found += [excess(x, w, problem, case.wild_nodes) for w in witnesses(case.tamed)]
    return max(found, default=-1.0)


def witnesses(problem):
    """Return Clarabel's x for the problem as it stands, and in standardised unknowns."""
    loss, features = problem["loss"], problem["features"]
    n, p = problem["adjacency"].shape[0], features.shape[1] + loss.linear
    centre = np.median(features, axis=0)
    spread = np.median(np.abs(features - centre), axis=0)
    spread = np.where(spread > 0, spread, np.maximum(np.abs(centre), 1))
    z = unknown(n, p, loss.shared)
    if loss.linear:
        change = np.diag(1 / np.append(spread, 1))
        change[:-1, -1] = 0 if p - 1 in loss.shared else -centre / spread
        standardised = z @ change
    else:
        standardised = z @ np.diag(spread) + np.tile(centre, (n, 1))
    found = []
    for x in (z, standardised):
        whole = cp.Problem(cp.Minimize(formulate(**problem, x=x)[0]), constraints_on(x, loss))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an inaccurate answer will do
            try:
                whole.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-10, accept_unknown=True)
            except (cp.SolverError, ValueError):
                continue
        if x.value is not None and (np.abs(x.value) < 1e100).all():
            found.append(_feasible(x.value.copy(), loss))
    return found


def excess(x, witness, problem, left_out=()):
    """By what share of its objective x is worse than the witness, beyond what rounding explains.

    Nodes that are `left_out` keep their x in the witness. Neither they nor their edges count in
    that objective, so they cannot hide the others' errors.
    """
    x, witness, left_out = np.nan_to_num(x), witness.copy(), np.asarray(left_out, int)
    witness[left_out] = x[left_out]
    if len(left_out):
        witness[:, list(problem["loss"].shared)] = x[left_out[0], list(problem["loss"].shared)]
    src, dst, _ = edges_of(problem["adjacency"])
    counted = ~np.isin(np.arange(len(x)), left_out)
    counted = np.concatenate([counted, counted[src] & counted[dst]])
    with localcontext() as context:
        context.prec = 120
        ours, theirs = _terms(x, problem), _terms(witness, problem)
        rounding = _rounding(x, problem, ours)[(ours != theirs) | counted].sum()
        lead = ours.sum() - theirs.sum() - rounding
        return float(lead / max(ours[counted].sum(), _negligible(problem)))


def _negligible(problem):
    """A billionth of the cost of ignoring the features, so that a perfect fit can be measured."""
    loss, features, labels = problem["loss"], problem["features"], problem["labels"]
    x = np.zeros((problem["adjacency"].shape[0], features.shape[1] + loss.linear))
    if labels is None:
        x[:] = np.median(features, axis=0)
    elif not (loss.classifies or loss.exposed):
        x[:, -1] = np.nanmedian(labels)
    costs = sorted(cost for cost in _node_costs(exact(x), problem) if cost > 0) or [Decimal(1)]
    return Decimal("1e-9") * len(x) * costs[(len(costs) - 1) // 2]


def _rounding(x, problem, terms):
    """How far each term bends when all entries of x move by a few units in the last place."""
    nudge = 1e-15 * np.abs(x)
    return _terms(x + nudge, problem) + _terms(x - nudge, problem) - 2 * terms


def _feasible(x, loss):
    for side, clip in (("lower", np.maximum), ("upper", np.minimum)):
        for place, bound in (getattr(loss, side, None) or {}).items():
            x[:, place] = clip(x[:, place], bound)
    x[:, list(loss.shared)] = x[0, list(loss.shared)]
    return x


def _terms(x, problem):
    """Each node's cost, followed by each edge's."""
    x = exact(x)
    return np.concatenate([_node_costs(x, problem), _edge_costs(x, problem)])


def _node_costs(x, problem):
    loss, labels = getattr(problem["loss"], "loss", problem["loss"]), problem["labels"]
    weights = np.ones(len(problem["node"])) if problem["weights"] is None else problem["weights"]
    known = (weights > 0) & (labels is None or ~np.isnan(labels))
    node, features = problem["node"][known], exact(problem["features"][known])
    if labels is None:
        rows, once = _distances(loss, x[node] - features, x)
    else:
        score = (x[node, :-1] * features).sum(axis=1) + x[node, -1]
        rows = _row_losses(loss, score, exact(labels[known]))
        once = exact(loss.ridge) * (x[:, :-1] ** 2).sum(axis=1)
    costs = np.where(np.bincount(node, minlength=len(x)) > 0, once, ZERO)
    np.add.at(costs, node, exact(weights[known]) * rows)
    return costs


def _distances(loss, offsets, x):
    squares = (offsets**2).sum(axis=1)
    if loss.name == "sparse-distance":
        return squares, exact(loss.mu) * _norms(x)
    return (squares / 2 if loss.name == "squared-distance" else abs(offsets).sum(axis=1)), ZERO


def _row_losses(loss, score, labels):
    if loss.name == "least-squares":
        return (score - labels) ** 2
    if loss.name == "huber":
        return _huber(abs(score - labels), loss.delta)
    if loss.name == "poisson":
        log_labels = np.array([label.ln() if label else ZERO for label in labels])
        return 2 * (_exp(score) - labels + labels * (log_labels - score))
    margin = np.where(labels > 0, score, -score)
    if loss.name == "hinge":
        return np.maximum(1 - margin, ZERO)
    return np.maximum(-margin, ZERO) + np.array([(1 + tail).ln() for tail in _exp(-abs(margin))])


def _edge_costs(x, problem):
    src, dst, weight = edges_of(problem["adjacency"])
    penalty, d = problem["penalty"], x[src] - x[dst]
    if penalty.name == "l1":
        cost = abs(d).sum(axis=1)
    elif penalty.name == "squared":
        cost = (d**2).sum(axis=1)
    else:
        cost = _huber(_norms(d), penalty.knee) if penalty.name == "huber" else _norms(d)
    return exact(problem["lam"] * weight) * cost


def _norms(a):
    return np.sqrt((a**2).sum(axis=1))


def _huber(length, knee):
    inner = np.minimum(length, exact(knee))
    return inner * (2 * length - inner)


def _exp(a):
    return np.exp(np.clip(a, Decimal(-1000), Decimal(1000)))
