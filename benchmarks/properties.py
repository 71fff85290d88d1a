"""What the array solver does apart from any peer: scaling, threads, start-up, paths and clusters.

python benchmarks/properties.py [scaling] [threads] [start] [path] [clusters] [svm]
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cases
import numpy as np
from cases import SUITE, Case

from nl_spark import losses, solve_path


def second_run(case: Case, lam: float, **options: float):
    case.timed(lam, **options)
    return case.timed(lam, **options)


def scaling() -> None:
    """Ten times the nodes, at a like share of clusters."""
    for name, make, sizes, lambdas in [
        ("mixture, p = 2", lambda n: cases.mixture(n, 2), (20_000, 200_000), (5, 3.5)),
        ("mixture, p = 2", lambda n: cases.mixture(n, 2), (20_000, 200_000), (0.04, 0.0125)),
        ("houses", lambda n: cases.houses(n, raw=False), (20_000, 200_000), (0.65, 0.2)),
        ("chain", cases.chain, (100_000, 1_000_000), (3.3, 3.3)),
    ]:
        measured = []
        for n, lam in zip(sizes, lambdas, strict=True):
            case = make(n)
            fit, seconds = second_run(case, lam)
            tracemalloc.start()
            case.timed(lam)
            measured.append((seconds, tracemalloc.get_traced_memory()[1], fit.clusters / n))
            tracemalloc.stop()
        (times, memory, _), shares = np.divide(*measured[::-1]), [f"{m[2]:.1%}" for m in measured]
        print(f"{name}, clusters {shares}: {times:.1f}x the time, {memory:.1f}x the memory")


def threads() -> None:
    for name, which in [
        ("mixture-100k-p2", 1),
        ("mixture-100k-p10", 0),
        ("image-512", 1),
        ("chain-1m", 1),
    ]:
        case, lam = SUITE[name][0](), SUITE[name][1][which]
        _, one = second_run(case, lam)
        os.environ["OMP_NUM_THREADS"] = "2"
        (first, _), (second, two) = case.timed(lam), case.timed(lam)
        os.environ["OMP_NUM_THREADS"] = "1"
        same = np.array_equal(first.x, second.x)
        print(f"{name}, lambda {lam}: {one / two:.2f}x on two threads; repeats exactly: {same}")


def start() -> None:
    solve = (
        "import numpy as np, scipy.sparse as sp; from nl_spark import solve, losses; "
        "data = np.random.default_rng(0).normal(size=(100, 2)); "
        "solve(losses.SquaredDistance(), sp.eye(100, k=1) + sp.eye(100, k=10), data, lam=0.5)"
    )
    with tempfile.TemporaryDirectory() as cache:

        def seconds(code: str) -> float:
            started = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            return time.perf_counter() - started

        cold = seconds(solve)
        pairs = [(seconds(solve), seconds("import numba, scipy.sparse")) for _ in range(5)]
    warm, bare = np.median(pairs, axis=0)
    print(f"100 nodes in a new process: {cold:.1f} s cold, {warm:.2f} s warm")
    print(f"that is {warm / bare:.1f}x the {bare:.2f} s of importing numba and scipy.sparse")


def path() -> None:
    """Thirty lambdas over the range of the automatic path."""
    for name in ("mixture-20k-p2", "houses-20k", "logistic-5k"):
        case = SUITE[name][0]()
        problem = dict(node=case.node, hold_out=None)
        data = (case.loss, case.adjacency, case.features, case.labels)
        automatic = [fit.lam for fit in solve_path(*data, growth=4, **problem)]
        lambdas = np.geomspace(automatic[1], automatic[-1], 30)
        cold = sum(case.timed(lam)[1] for lam in lambdas)
        started = time.perf_counter()
        assert all(fit.converged for fit in solve_path(*data, lams=lambdas, **problem))
        warm = time.perf_counter() - started
        print(f"{name}: path {warm:.2f} s, cold solves {cold:.2f} s, ratio {warm / cold:.2f}")


def clusters() -> None:
    """The clusters at the default tolerance against those at 1e-11, and those against 1e-13."""
    from sklearn.metrics import adjusted_rand_score

    blobs, picture = cases.mixture(20_000, 2, seed=1), cases.image(128, seed=1)
    counts = np.random.default_rng(1).poisson(2, (50_000, 1)) * 1.0
    for name, case, lambdas in [
        ("mixture", blobs, (0.04, 5, 100)),
        (
            "mixture of integers",
            Case(blobs.loss, blobs.adjacency.sign(), blobs.features.round()),
            (0.02, 1),
        ),
        ("image", picture, (0.07, 0.35, 3)),
        ("chain of counts", Case(blobs.loss, cases.chain(50_000).adjacency, counts), (0.5, 3)),
        ("houses", cases.houses(20_000, raw=False, seed=1), (0.055, 0.65, 5)),
        ("logistic", cases.communities(losses.Logistic(0.1), 2000, seed=1), (0.41, 0.63)),
        ("3-regular", cases.regular(10_000, 3, seed=1), (0.85, 1.45, 1.5)),
        ("power law", cases.power_law(10_000, 3, seed=1), (0.4, 0.52, 0.7)),
    ]:
        for lam in lambdas:
            default, tight = (case.timed(lam, tol=tol)[0].cluster for tol in (1e-6, 1e-11))
            score = adjusted_rand_score(default, tight)
            print(f"{name}, lambda {lam}: adjusted Rand index {score:.4f}")
            if score < 0.99:
                tightest = case.timed(lam, tol=1e-13)[0].cluster
                print(f"  the reference against 1e-13: {adjusted_rand_score(tight, tightest):.4f}")


def svm() -> None:
    """One iteration on the paper's SVM network, against a CVXPY solve for each node."""
    import cvxpy as cp

    from nl_spark.experiments.svm_network import LOSS, TRAIN, C, make_network

    network = make_network()
    features, labels = network.train.features, network.train.labels
    n, p = len(labels), features.shape[2] + 1
    node = np.repeat(np.arange(n), TRAIN)
    case = Case(LOSS, network.adjacency, features.reshape(n * TRAIN, -1), labels.ravel(), node)
    fit, seconds = second_run(case, 1 / C)
    ours = seconds / fit.iterations  # set-up and the checks of the gap included

    x, aim = cp.Variable(p), cp.Parameter(p)
    signed = cp.Parameter((TRAIN, p))
    cost = cp.sum_squares(x[:-1]) / 2 + C * cp.sum(cp.pos(1 - signed @ x))
    update = cp.Problem(cp.Minimize(cost + 17 * cp.sum_squares(x - aim)))  # rho 1, 34 neighbours
    started = time.perf_counter()
    for i in range(n):
        signed.value = labels[i, :, None] * np.column_stack([features[i], np.ones(TRAIN)])
        aim.value = fit.x[i]
        update.solve(cp.CLARABEL)
    theirs = time.perf_counter() - started
    print(f"an iteration: {ours * 1e3:.2f} ms, against {theirs:.2f} s: {theirs / ours:.0f}x")


if __name__ == "__main__":
    measures = {f.__name__: f for f in (scaling, threads, start, path, clusters, svm)}
    for chosen in sys.argv[1:] or measures:
        print(f"\n# {chosen}", flush=True)
        measures[chosen]()
