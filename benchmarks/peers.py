"""Run one peer on one saved problem, in a process of its own so that it can be stopped.

    python benchmarks/peers.py PEER PROBLEM.npz ANSWER.npz SECONDS

Imports and loading are not timed. Everything from the arrays to x is. This file needs only NumPy,
SciPy and the peer, since cut-pursuit lives in an environment of its own.
"""

import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

Solver = Callable[[dict[str, Any]], np.ndarray]


def through_cvxpy(solver: str, **settings: float) -> Solver:
    import cvxpy as cp

    def solve(problem: dict[str, Any]) -> np.ndarray:
        n, features, loss = int(problem["n"]), problem["features"], str(problem["loss"])
        if loss == "squared-distance":
            x = cp.Variable(features.shape)
            cost = cp.sum_squares(x - features) / 2
        else:
            rows, x = (
                np.column_stack([features, np.ones(len(features))]),
                cp.Variable((n, features.shape[1] + 1)),
            )
            fitted, labels = (
                cp.sum(cp.multiply(x[problem["node"]], rows), axis=1),
                problem["labels"],
            )
            if loss == "least-squares":
                cost = cp.sum_squares(fitted - labels)
            else:
                margin = cp.multiply(labels, fitted)
                cost = cp.sum(cp.pos(1 - margin) if loss == "hinge" else cp.logistic(-margin))
            cost += float(problem["ridge"]) * cp.sum_squares(x[:, :-1])
        nodes = sp.identity(n, format="csr")
        differences = (nodes[problem["src"]] - nodes[problem["dst"]]) @ x
        lengths = cp.norm(differences, axis=1) if x.shape[1] > 1 else cp.abs(differences[:, 0])
        cp.Problem(cp.Minimize(cost + problem["weight"] @ lengths)).solve(solver, **settings)
        return x.value

    return solve


def cut_pursuit() -> Solver:
    from pycut_pursuit.cp_prox_tv import cp_prox_tv
    from scipy.sparse.csgraph import connected_components

    def solve(problem: dict[str, Any]) -> np.ndarray:
        n, x = int(problem["n"]), problem["features"].copy()
        graph = sp.csr_matrix((problem["weight"], (problem["src"], problem["dst"])), (n, n))
        count, component = connected_components(graph, directed=False)
        for label in np.flatnonzero(np.bincount(component) > 1):
            nodes = np.flatnonzero(component == label)
            part = graph if count == 1 else graph[nodes][:, nodes]
            cluster, values = cp_prox_tv(
                np.asfortranarray(x[nodes].T),
                part.indptr.astype(np.uint32),
                part.indices.astype(np.uint32),
                edge_weights=part.data,
                d1p=2,
                verbose=0,
                max_num_threads=1,
            )
            x[nodes] = values.reshape(x.shape[1], -1).T[cluster]
        return x

    return solve


PEERS: dict[str, Callable[[], Solver]] = {
    "clarabel": lambda: through_cvxpy("CLARABEL", tol_gap_rel=1e-6, tol_feas=1e-6, max_threads=1),
    "scs": lambda: through_cvxpy("SCS", eps_abs=1e-6, eps_rel=1e-6),
    "cut-pursuit": cut_pursuit,
}

if __name__ == "__main__":
    peer, source, target, cap = sys.argv[1:]
    run, saved = PEERS[peer](), dict(np.load(source))
    signal.setitimer(signal.ITIMER_REAL, float(cap))  # unhandled, so it ends native code too
    started = time.perf_counter()
    answer = run(saved)
    seconds = time.perf_counter() - started
    signal.setitimer(signal.ITIMER_REAL, 0)
    np.savez(target, x=answer, seconds=seconds)
