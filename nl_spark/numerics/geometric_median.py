"""The geometric median, or weighted Weber point, argmin over x of Σ w_k ‖x − q_k‖.

The answer often lies on a neighbour q, where the cost has a kink, or very near one, where
Weiszfeld's iteration crawls. So each round tests the closest neighbour exactly, takes a step that
keeps its kink, and then a Newton step.
"""

from typing import Any

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel

MAX_ROUNDS = 200
PRECISION = 1e-13
BISECTIONS = 24


def weber_points(points: Floats, starts: Ints, index: Ints, weights: Floats) -> tuple[Floats, Ints]:
    """Each group's Weber point, and the row of `points` that is closest to it.

    Group i is the `points` (n, p) listed in index[starts[i]:starts[i + 1]], with positive weights.
    An answer on one of them is a copy of it. An empty group gets NaN and -1.
    """
    # One layout and one type, so that the kernel is compiled once.
    floats = [np.require(array, np.float64, ["C", "W"]) for array in (points, weights)]
    ints = [np.require(array, np.int64, ["C", "W"]) for array in (starts, index)]
    return _solve_groups(*floats, *ints)


@kernel
def _solve_groups(points: Floats, weights: Floats, starts: Ints, index: Ints) -> Any:
    groups, p = len(starts) - 1, points.shape[1]
    x, closest = np.empty((groups, p)), np.empty(groups, np.int64)
    for i in range(groups):
        first, m = starts[i], starts[i + 1] - starts[i]
        if m == 0:
            x[i], closest[i] = np.nan, -1
            continue
        heaviest = first + np.argmax(weights[first : first + m])
        # Offsets from the heaviest point keep their digits however far the origin is.
        w, q, unit = np.empty(m), np.empty((m, p)), 0.0
        for k in range(m):
            w[k] = weights[first + k] / weights[heaviest]
            for j in range(p):
                q[k, j] = points[index[first + k], j] - points[index[heaviest], j]
                unit = max(unit, abs(q[k, j]))
        for k in range(m if unit else 0):
            for j in range(p):
                q[k, j] /= unit
        at = np.zeros(p)
        k, on_it = _minimise(q, w, at)
        closest[i] = index[first + k]
        for j in range(p):
            x[i, j] = points[closest[i], j] if on_it else points[index[heaviest], j] + unit * at[j]
    return x, closest


@kernel
def _minimise(q: Floats, w: Floats, x: Floats) -> tuple[int, bool]:
    """Move x to the minimum; return the closest point, and whether that point is the minimum."""
    pull, step, distance = np.empty(len(x)), np.empty(len(x)), np.empty(len(w))
    moved = np.inf
    for _ in range(MAX_ROUNDS):
        for k in range(len(w)):
            distance[k] = _distance(q[k], x)
        closest = int(np.argmin(distance))
        held, _stiffness = _pull_of_others(q, w, closest, q[closest], pull)
        if np.sqrt(_dot(pull, pull)) <= held * (1 + PRECISION):
            return closest, True
        held, stiffness = _pull_of_others(q, w, closest, x, pull)
        if moved <= PRECISION * (np.sqrt(_dot(x, x)) + 1 / stiffness):
            break
        # Weiszfeld's quadratic bound on the others, plus the closest's own norm: a shrinkage.
        for j in range(len(x)):
            step[j] = x[j] + pull[j] / stiffness - q[closest, j]
        kept = 1 - held / max(stiffness * np.sqrt(_dot(step, step)), held)
        for j in range(len(x)):
            step[j] = q[closest, j] + kept * step[j] - x[j]
        moved = _descend(q, w, x, step)
        moved += _descend(q, w, x, _newton_step(q, w, x))
    return closest, False


@kernel
def _pull_of_others(q: Floats, w: Floats, spot: int, x: Floats, pull: Floats) -> Any:
    """Set `pull` to the force on x of the points away from q[spot].

    Return the weight at q[spot], and the others' sum of weight over distance.
    """
    held = stiffness = 0.0
    pull[:] = 0.0
    for k in range(len(w)):
        distance = _distance(q[k], x)
        if distance == 0 or _distance(q[k], q[spot]) == 0:
            held += w[k]
            continue
        stiffness += w[k] / distance
        for j in range(len(x)):
            pull[j] += w[k] / distance * (q[k, j] - x[j])
    return held, stiffness


@kernel
def _newton_step(q: Floats, w: Floats, x: Floats) -> Floats:
    """By conjugate gradients, which need no p × p matrix. Zero at a kink."""
    m, p = q.shape
    step, residual, bent = np.zeros(p), np.zeros(p), np.empty(p)
    toward, stiffness = np.empty((m, p)), np.empty(m)
    for k in range(m):
        distance = _distance(q[k], x)
        if distance == 0:
            return step
        stiffness[k] = w[k] / distance
        for j in range(p):
            toward[k, j] = (q[k, j] - x[j]) / distance
            residual[j] += w[k] * toward[k, j]
    direction, error = residual.copy(), _dot(residual, residual)
    for _ in range(min(m, p)):
        bent[:] = 0.0
        for k in range(m):
            along = _dot(toward[k], direction)
            for j in range(p):
                bent[j] += stiffness[k] * (direction[j] - along * toward[k, j])
        curvature = _dot(direction, bent)
        if curvature <= PRECISION * stiffness.sum() * _dot(direction, direction):
            break  # solved, or the points are on a line
        for j in range(p):
            step[j] += error / curvature * direction[j]
            residual[j] -= error / curvature * bent[j]
        before, error = error, _dot(residual, residual)
        if error <= PRECISION * before:
            break
        for j in range(p):
            direction[j] = residual[j] + error / before * direction[j]
    return step


@kernel
def _descend(q: Floats, w: Floats, x: Floats, step: Floats) -> float:
    """Move x to the lowest point along `step`, and return how far that is.

    The search reads the slope, which keeps its digits near the minimum where the cost does not.
    """
    length = np.sqrt(_dot(step, step))
    if length == 0:
        return 0.0
    along, aside = np.zeros(len(w)), np.zeros(len(w))
    for k in range(len(w)):
        for j in range(len(x)):
            along[k] += (q[k, j] - x[j]) * step[j] / length
        for j in range(len(x)):
            aside[k] += (q[k, j] - x[j] - along[k] * step[j] / length) ** 2
    low, high = 0.0, length
    while _slope(w, along, aside, high) < 0:
        low, high = high, 2 * high
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if _slope(w, along, aside, middle) < 0 else (low, middle)
    for j in range(len(x)):
        x[j] += low * step[j] / length
    return low


@kernel
def _slope(w: Floats, along: Floats, aside: Floats, t: float) -> float:
    slope = 0.0
    for k in range(len(w)):
        distance = np.sqrt((t - along[k]) ** 2 + aside[k])
        slope += w[k] * (t - along[k]) / distance if distance else w[k]
    return slope


@kernel
def _distance(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - b[j]) ** 2
    return np.sqrt(total)


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
