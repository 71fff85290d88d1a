"""The array solver against CVXPY (Clarabel, SCS) and cut-pursuit, one thread each, in one run.

    python benchmarks/solvers.py [--others] [--only mixture-20k-p2 ...] [--lambdas 0.03 3]

Cut-pursuit needs NumPy 1, so the first run installs it in an environment of its own, .venv-peers.
Every objective is recomputed here from the solver's x.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")

import numpy as np
from cases import OTHERS, SUITE, Case

from nl_spark import ConvergenceWarning

HERE = Path(__file__).resolve().parent
PEER_ENVIRONMENT = HERE.parent / ".venv-peers"


@dataclass(frozen=True)
class Run:
    seconds: float
    objective: float | None = None  # None if it was stopped at its cap, or crashed
    crashed: bool = False

    def __str__(self) -> str:
        return "crashed" if self.crashed else f"{'>' * (self.objective is None)}{self.seconds:.3g}"


def objective(case: Case, lam: float, x: np.ndarray) -> float:
    edges = case.adjacency.tocoo()
    total = lam * edges.data @ np.linalg.norm(x[edges.row] - x[edges.col], axis=1)
    if case.labels is None:
        return float(total + np.sum((x - case.features) ** 2) / 2)
    rows = x if case.node is None else x[case.node]
    fitted = np.sum(rows[:, :-1] * case.features, axis=1) + rows[:, -1]
    losses = {
        "least-squares": (fitted - case.labels) ** 2,
        "hinge": np.maximum(0, 1 - case.labels * fitted),
        "logistic": np.logaddexp(0, -case.labels * fitted),
    }
    return float(total + losses[case.loss.name].sum() + case.loss.ridge * np.sum(x[:, :-1] ** 2))


def run_peer(peer: str, case: Case, lam: float, cap: float) -> Run:
    python = cut_pursuit_python() if peer == "cut-pursuit" else sys.executable
    edges, n = case.adjacency.tocoo(), case.adjacency.shape[0]
    problem = dict(n=n, src=edges.row, dst=edges.col, weight=lam * edges.data, loss=case.loss.name)
    if case.labels is not None:
        node = np.arange(n) if case.node is None else case.node
        problem |= dict(labels=case.labels, node=node, ridge=case.loss.ridge)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "problem.npz"), Path(folder, "answer.npz")
        np.savez(source, features=case.features, **problem)
        command = [python, HERE / "peers.py", peer, source, target, str(cap)]
        status = subprocess.run(command, capture_output=True).returncode
        if status:
            return Run(cap, crashed=status != -signal.SIGALRM)
        with np.load(target) as answer:
            return Run(float(answer["seconds"]), objective(case, lam, answer["x"]))


def cut_pursuit_python() -> Path:
    python, stamp = PEER_ENVIRONMENT / "bin" / "python", PEER_ENVIRONMENT / "installed"
    if not stamp.exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
        packages = ["pycut-pursuit", "numpy<2", "scipy"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.touch()
    return python


def time_to_reach(case: Case, lam: float, target: float) -> float:
    """Time the first run, on a ladder of iteration limits, whose objective is at most `target`."""
    limit = 2
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        while True:
            fit, seconds = case.timed(lam, max_iter=limit)
            if objective(case, lam, fit.x) <= target * (1 + 1e-14):  # rounding
                return seconds
            if fit.converged:
                return float("inf")
            limit += (limit + 1) // 2


def compare(name: str, case: Case, lam: float, least_cap: float) -> tuple[float, float | None]:
    """Print one row; return the ratios to the general solvers and, if it is close, cut-pursuit."""
    case.timed(lam)  # loads or compiles the kernels that this problem needs
    fit, seconds = case.timed(lam)
    assert fit.status == "optimal", fit
    ours, cap = objective(case, lam, fit.x), max(least_cap, 12 * seconds)
    clarabel = run_peer("clarabel", case, lam, cap)
    scs = run_peer("scs", case, lam, cap if clarabel.crashed else clarabel.seconds)
    for run in (clarabel, scs):
        assert run.objective is None or ours * (1 - fit.gap) <= run.objective * (1 + 1e-12)
    best = min((clarabel, scs), key=lambda run: (run.crashed, run.seconds, run.objective is None))
    error = "" if best.objective is None else f"{best.objective / ours - 1:.0e}"
    general, special = best.seconds / seconds, None
    cells = [name, f"{lam:g}", f"{fit.clusters:,}", f"{seconds:.3g}", clarabel, scs, error]
    cells.append(f"{'>' * (best.objective is None)}{general:.1f}")
    if case.loss.name == "squared-distance":
        cut = run_peer("cut-pursuit", case, lam, cap)
        cells += [cut, "" if cut.objective is None else f"{cut.objective / ours - 1:.0e}"]
        if cut.objective is not None and cut.objective <= ours * (1 + 1e-3):
            special = cut.seconds / time_to_reach(case, lam, cut.objective)
            cells.append(f"{special:.1f}")
    print("|", " | ".join(map(str, cells + [""] * (11 - len(cells)))), "|", flush=True)
    return general, special


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITE | OTHERS)
    parser.add_argument("--others", action="store_true", help="run the second set of cases")
    parser.add_argument("--lambdas", nargs="+", type=float)
    parser.add_argument("--cap", type=float, default=22, help="the least seconds a peer is given")
    arguments = parser.parse_args()
    print(
        "| case | lambda | clusters | ours, s | Clarabel, s | SCS, s | their error | ratio ", end=""
    )
    print("| cut-pursuit, s | its error | ratio at that error |\n" + "|---" * 11 + "|")
    ratios = []
    for name in arguments.only or (OTHERS if arguments.others else SUITE):
        make, lambdas = (SUITE | OTHERS)[name]
        case = make()
        ratios += [compare(name, case, lam, arguments.cap) for lam in arguments.lambdas or lambdas]
    for peer, column in zip(("CVXPY", "cut-pursuit"), zip(*ratios, strict=True), strict=True):
        if known := [ratio for ratio in column if ratio is not None]:
            mean = statistics.geometric_mean(known) if min(known) else 0
            print(f"\n{peer}: least ratio {min(known):.1f}, geometric mean {mean:.1f}")


if __name__ == "__main__":
    main()
