"""The kernels of `RowCosts`: loops over rows, each of which is a sign times (a, 1)."""

from typing import Any

from nl_spark._typing import Floats, Ints
from nl_spark.jit import inline, kernel

PASSES = 20


@inline
def ascend(best_pull: Any, arrays: Any) -> None:
    """Compute the prox, given `best_pull(rest, give, pull, label, setting)`: the best pull of a row
    whose score is rest + give · pull."""
    setting, start, signed, square, weight, label, pull, ridge, v, rho, out = arrays
    d = v.shape[1] - 1
    for i in range(len(v)):
        slope_give, intercept_give = 1 / (rho[i] + 2 * ridge[i]), 1 / rho[i]
        for k in range(d):
            out[i, k] = rho[i] * slope_give * v[i, k]
        out[i, d] = v[i, d]
        for r in range(start[i], start[i + 1]):
            if pull[r] != 0:
                force = weight[r] * pull[r]
                _push(out, i, signed, r, force * slope_give, force * intercept_give)
        enough = 0.0
        for _ in range(PASSES if start[i + 1] - start[i] > 1 else 1):
            moved = 0.0
            for r in range(start[i], start[i + 1]):
                score = 0.0
                for k in range(d + 1):
                    score += signed[r, k] * out[i, k]
                give = weight[r] * (square[r] * slope_give + intercept_give)
                best = best_pull(score - give * pull[r], give, pull[r], label[r], setting)
                change, pull[r] = best - pull[r], best
                if change != 0:
                    force = weight[r] * change
                    _push(out, i, signed, r, force * slope_give, force * intercept_give)
                    moved += abs(change)
            # The next call goes on from here, so a tenth of this call's error is small enough.
            enough = max(enough, 0.1 * moved)
            if moved <= enough + 1e-15:
                break


@inline
def _push(x: Floats, i: int, signed: Floats, r: int, slopes: float, intercept: float) -> None:
    d = x.shape[1] - 1
    for k in range(d):
        x[i, k] += slopes * signed[r, k]
    x[i, d] += intercept * signed[r, d]


@kernel
def score_rows(node: Ints, signed: Floats, x: Floats, out: Floats) -> None:
    for r in range(len(node)):
        score = 0.0
        for k in range(x.shape[1]):
            score += signed[r, k] * x[node[r], k]
        out[r] = score


@kernel
def add_pulls(node: Ints, signed: Floats, weight: Floats, pull: Floats, total: Floats) -> None:
    for r in range(len(node)):
        _push(total, node[r], signed, r, weight[r] * pull[r], weight[r] * pull[r])


@kernel
def add_grams(node: Ints, signed: Floats, weight: Floats, total: Floats) -> None:
    for r in range(len(node)):
        for a in range(signed.shape[1]):
            scaled = weight[r] * signed[r, a]
            for b in range(signed.shape[1]):
                total[node[r], a, b] += scaled * signed[r, b]
