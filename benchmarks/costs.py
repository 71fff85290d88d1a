"""The further costs, penalties and constraints against CVXPY with Clarabel, one thread each.

    python benchmarks/costs.py [--only huber shared ...] [--nodes 20000] [--cap 15]

Clarabel is stopped after `--cap` times our time. Every objective is recomputed by CVXPY.
"""

import argparse
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from solvers import Run  # first, since it limits the threads

# isort: split
import cvxpy as cp
import numpy as np
from cases import houses, mixture, sales
from scipy.spatial import cKDTree

sys.path.append(str(Path(__file__).resolve().parents[1]))

from nl_spark import losses, penalties, solve
from tests.reference import constraints_on, formulate, objective_at

Problem = dict[str, Any]


def prices(n: int, loss: losses.Loss, **more: Any) -> Problem:
    """Standardised sales, one a node, on their five-neighbour graph."""
    case = houses(n, raw=False)
    return (
        dict(loss=loss, adjacency=case.adjacency, features=case.features, labels=case.labels) | more
    )


def points(n: int, penalty: penalties.Penalty) -> Problem:
    case = mixture(n, 2)
    return dict(loss=case.loss, adjacency=case.adjacency, features=case.features, penalty=penalty)


def wild_prices(n: int) -> Problem:
    """One price in twenty is off by ten standard deviations or so."""
    rng, problem = np.random.default_rng(0), prices(n, losses.Huber(RIDGE, delta=0.5))
    problem["labels"] = problem["labels"] + (rng.random(n) < 0.05) * rng.normal(0, 10, n)
    return problem


def claims(n: int) -> Problem:
    """Counts at the same places, with exposures from 1 to 100 and a rate for each district."""
    rng, problem, where = np.random.default_rng(0), prices(n, losses.Poisson(RIDGE)), sales(n)[0]
    level = rng.normal(-2, 0.7, 60)[cKDTree(where[:60]).query(where)[1]]
    exposure = 10 ** rng.uniform(0, 2, n)
    counts = rng.poisson(exposure * np.exp(level + problem["features"] @ [0.1, -0.2, 0.3]))
    return problem | dict(labels=counts, exposure=exposure)


RIDGE = 0.5
SQUARES = losses.LeastSquares(RIDGE)
BOUNDED = losses.Constrained(SQUARES, lower={0: 0, 1: 0, 2: 0}, upper={2: 0.3})
#: Each problem with a lambda at which most nodes stand alone, and one at which few do.
SUITE: dict[str, tuple[Callable[[int], Problem], tuple[float, ...]]] = {
    "huber": (wild_prices, (0.03, 0.5)),
    "poisson": (claims, (0.2, 2)),
    "weights": (lambda n: prices(n, SQUARES, weights=10 ** np.sin(np.arange(n))), (0.055, 0.65)),
    "bounds": (lambda n: prices(n, BOUNDED), (0.055, 0.65)),
    "shared": (lambda n: prices(n, losses.Constrained(SQUARES, shared=[0, 1])), (0.055, 0.65)),
    "l1-points": (lambda n: points(n, penalties.L1()), (0.04, 5)),
    "l1-prices": (lambda n: prices(n, SQUARES, penalty=penalties.L1()), (0.04, 0.5)),
    "squared-points": (lambda n: points(n, penalties.Squared()), (0.1, 10)),
    "squared-prices": (lambda n: prices(n, SQUARES, penalty=penalties.Squared()), (0.1, 3)),
    "huber-points": (lambda n: points(n, penalties.Huber(0.02)), (1, 100)),
    "huber-prices": (lambda n: prices(n, SQUARES, penalty=penalties.Huber(0.1)), (0.3, 3)),
}


def clarabel(problem: Problem, lam: float, cap: float, answers: Any) -> None:
    signal.setitimer(signal.ITIMER_REAL, cap)  # unhandled, so it ends native code too
    started = time.perf_counter()
    total, x = formulate(**problem, lam=lam)
    whole = cp.Problem(cp.Minimize(total), constraints_on(x, problem["loss"]))
    whole.solve(cp.CLARABEL, tol_gap_rel=1e-6, tol_feas=1e-6, max_threads=1)
    answers.put(Run(time.perf_counter() - started, float(total.value)))


def run_clarabel(problem: Problem, lam: float, cap: float) -> Run:
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    process = context.Process(target=clarabel, args=(problem, lam, cap, answers))
    process.start()
    process.join()
    return (
        Run(cap, crashed=process.exitcode != -signal.SIGALRM) if process.exitcode else answers.get()
    )


def compare(name: str, problem: Problem, lam: float, cap: float) -> None:
    solve(**problem, lam=lam)  # loads or compiles the kernels that this problem needs
    started = time.perf_counter()
    fit = solve(**problem, lam=lam)
    seconds = time.perf_counter() - started
    assert fit.status == "optimal", fit
    ours, theirs = (
        objective_at(fit.x, **problem, lam=lam),
        run_clarabel(problem, lam, cap * seconds),
    )
    error = "" if theirs.objective is None else f"{theirs.objective / ours - 1:.0e}"
    ratio = f"{'>' * (theirs.objective is None)}{theirs.seconds / seconds:.1f}"
    cells = [name, f"{lam:g}", fit.clusters or "", fit.iterations, f"{seconds:.3g}", theirs, error]
    print("|", " | ".join(map(str, cells)), "|", "" if theirs.crashed else ratio, "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--cap", type=float, default=15)
    arguments = parser.parse_args()
    print("| case | lambda | clusters | iterations | ours, s | Clarabel, s | its error | ratio |")
    print("|---" * 8 + "|")
    for name in arguments.only:
        make, lambdas = SUITE[name]
        problem = make(arguments.nodes)
        for lam in lambdas:
            compare(name, problem, lam, arguments.cap)


if __name__ == "__main__":
    main()
