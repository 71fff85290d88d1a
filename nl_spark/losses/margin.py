"""What classifiers share: a loss of the margin y (w·a + b) on each row, plus ridge ‖w‖².

Each row has a dual, its pull in [0, 1], which is minus the loss's slope at its margin. The prox is
coordinate ascent on the pulls, which persist from call to call.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import inline, kernel
from nl_spark.kinks import RESERVE, Smooth
from nl_spark.losses.base import (
    ALL,
    Costs,
    Loss,
    Rows,
    admit_to_box,
    require_non_negative,
    rounding,
)
from nl_spark.vectors import dots, norms, ratio, sums

PASSES = 20


@dataclass(frozen=True)
class MarginLoss(Loss):
    supervised = True
    linear = True
    classifies = True
    ridge: float = 0.01

    def __post_init__(self) -> None:
        require_non_negative("ridge", self.ridge)


class MarginCosts(Costs, Smooth):
    has_conjugate = True
    #: The intercept of a node that has seen only the positive class.
    certain: ClassVar[float]
    #: `ascend`, compiled around the loss's own update of one pull.
    ascend: Callable[..., None]

    def __init__(self, rows: Rows, ridge: float) -> None:
        assert rows.labels is not None
        self.n, self.p = rows.n, rows.features.shape[1] + 1
        self.rows, self.unit_ridge, self.ridge = rows, ridge, ridge * rows.copies
        self.sign = np.where(rows.labels > 0, 1.0, -1.0)
        self.signed = np.column_stack([rows.features * self.sign[:, None], self.sign])
        self.square = dots(rows.features, rows.features)
        self.positives = rows.total((self.sign > 0).astype(np.float64))
        self.negatives = rows.count - self.positives
        self.pull = self.memory = np.zeros(len(self.sign))

    @abstractmethod
    def row_loss(self, margin: Floats) -> Floats:
        """Return the loss of each margin."""

    @abstractmethod
    def row_gap(self, margin: Floats, pull: Floats) -> Floats:
        """Return loss(margin) + loss*(−pull) + pull · margin."""

    @abstractmethod
    def row_expansion(self, margin: Floats, level: float) -> tuple[Floats, Floats]:
        """Return the pull at each margin and how fast it falls, for Newton's method."""

    def value(self, x: Floats) -> Floats:
        ridge = self.ridge * dots(x[:, :-1], x[:, :-1])
        return self.rows.total(self.row_loss(self.margins(x))) + ridge

    def prox(self, v: Floats, rho: Floats, out: Floats, nodes: slice = ALL) -> None:
        start = self.rows.start[nodes.start :]
        self.ascend(start, self.signed, self.square, self.ridge[nodes], self.pull, v, rho, out)

    @property
    def work(self) -> float:
        return 10 * len(self.pull)

    def minimiser(self) -> Floats:
        x, last = np.zeros((self.n, self.p)), np.zeros((self.n, self.p))
        for _ in range(4):
            x, last = last, x
            self.prox(last, np.ones(self.n), x)
        one_class = self.positives * self.negatives == 0
        x[one_class] = 0
        x[one_class, -1] = self.certain * np.sign(self.positives - self.negatives)[one_class]
        self.pull[one_class[self.rows.node]] = 0
        return x

    def admissible(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
        if not self.unit_ridge:
            pull, kept = self._pulls_matching(s, cell, k)
            return -self.pulled(pull), kept
        high = np.repeat(np.where(self.rows.count > 0, np.inf, 0.0)[:, None], self.p, axis=1)
        low = -high
        low[:, -1], high[:, -1] = -self.positives, self.negatives
        return admit_to_box(s, low, high, cell, k)

    def fenchel(self, x: Floats, s: Floats) -> Floats:
        if not self.unit_ridge:
            pull, found = self._pulls_matching(s, np.arange(self.n), self.n)
            gaps = self.rows.total(self.row_gap(self.margins(x), pull))
            return np.where(found, gaps, np.where(s.any(axis=1), np.inf, self.value(x)))
        pull = self._pulls_adding_to(-s[:, -1])
        misfit = 2 * self.ridge[:, None] * x[:, :-1] - (s + self.pulled(pull))[:, :-1]
        rows = self.rows.total(self.row_gap(self.margins(x), pull))
        return rows + ratio(dots(misfit, misfit), 4 * self.ridge)

    def merged(self, group: Ints, k: int) -> Costs:
        return type(self)(self.rows.merged(group, k), self.unit_ridge)

    def smooth(self, x: Floats, s: Floats) -> Smooth:
        return self

    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        self._expansion = pull, fall = self.row_expansion(self.margins(at), level)
        gradient, hessian = -self.pulled(pull), self._gram(fall)
        slopes = np.arange(self.p - 1)
        gradient[:, slopes] += 2 * self.ridge[:, None] * at[:, slopes]
        hessian[:, slopes, slopes] += 2 * self.ridge[:, None]
        return gradient, hessian

    def advance(self, step: Floats) -> None:
        pull, fall = self._expansion
        reserved = RESERVE * self.pull, 1 - RESERVE * (1 - self.pull)
        self.pull[:] = np.clip(pull - fall * self.margins(step), *reserved)

    def margins(self, x: Floats) -> Floats:
        margin = np.empty(len(self.sign))
        _margins(self.rows.node, self.signed, x, margin)
        return margin

    def pulled(self, pull: Floats) -> Floats:
        """Sum pull · y · (a, 1) over each node's rows."""
        total = np.zeros((self.n, self.p))
        _pulled(self.rows.node, self.signed, pull, total)
        return total

    def _gram(self, weight: Floats) -> Floats:
        gram = np.zeros((self.n, self.p, self.p))
        _gram(self.rows.node, self.signed, weight, gram)
        return gram

    def _pulls_matching(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
        """Adjust the undecided pulls until they explain each cell's slopes, as no ridge demands."""
        pull, freedom = self.pull, self.pull * (1 - self.pull)
        gram = sums(self._gram(freedom).reshape(self.n, -1), cell, k).reshape(k, self.p, self.p)
        unit = np.sqrt(ratio(np.ones(1), np.einsum("kii->ki", gram)))
        inverse = np.linalg.pinv(gram * unit[:, None] * unit[:, :, None], 1e-13, hermitian=True)
        for _ in range(2):  # the second pass removes the rounding error of the first
            missing = sums(-s - self.pulled(pull), cell, k)
            shift = unit * np.einsum("kij,kj->ki", inverse, unit * missing)
            pull = np.clip(pull + freedom * self.margins(shift[cell]), 0, 1)
        size = self.rows.total(pull * np.sqrt(self.square + 1)) + norms(s)
        return pull, norms(sums(s + self.pulled(pull), cell, k)) <= rounding(size, cell, k)

    def _pulls_adding_to(self, target: Floats) -> Floats:
        """Adjust the pulls until Σ pull · y is the target, as a free intercept demands."""
        pull, node = self.pull, self.rows.node
        for undecided_first in (True, False):
            missing = target - self.rows.total(pull * self.sign)
            room = np.where(missing[node] * self.sign > 0, 1 - pull, pull)
            if undecided_first:  # moving a pull away from 0 or 1 costs far more
                room = pull * (1 - pull)
            share = np.clip(ratio(missing, self.rows.total(room)), -1, 1)
            pull = np.clip(pull + share[node] * self.sign * room, 0, 1)
        return pull


@inline
def ascend(best_pull: Any, arrays: Any) -> None:
    """Compute the prox, given `best_pull(rest, give, pull)`: the best pull of a row whose margin is
    rest + give · pull."""
    start, signed, square, ridge, pull, v, rho, out = arrays
    d = v.shape[1] - 1
    for i in range(len(v)):
        slope_give, intercept_give = 1 / (rho[i] + 2 * ridge[i]), 1 / rho[i]
        for k in range(d):
            out[i, k] = rho[i] * slope_give * v[i, k]
        out[i, d] = v[i, d]
        for r in range(start[i], start[i + 1]):
            if pull[r] != 0:
                _push(out, i, signed, r, pull[r] * slope_give, pull[r] * intercept_give)
        enough = 0.0
        for _ in range(PASSES if start[i + 1] - start[i] > 1 else 1):
            moved = 0.0
            for r in range(start[i], start[i + 1]):
                margin = 0.0
                for k in range(d + 1):
                    margin += signed[r, k] * out[i, k]
                give = square[r] * slope_give + intercept_give
                best = best_pull(margin - give * pull[r], give, pull[r])
                change, pull[r] = best - pull[r], best
                if change != 0:
                    _push(out, i, signed, r, change * slope_give, change * intercept_give)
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
def _margins(node: Ints, signed: Floats, x: Floats, out: Floats) -> None:
    for r in range(len(node)):
        margin = 0.0
        for k in range(x.shape[1]):
            margin += signed[r, k] * x[node[r], k]
        out[r] = margin


@kernel
def _pulled(node: Ints, signed: Floats, pull: Floats, total: Floats) -> None:
    for r in range(len(node)):
        _push(total, node[r], signed, r, pull[r], pull[r])


@kernel
def _gram(node: Ints, signed: Floats, weight: Floats, total: Floats) -> None:
    for r in range(len(node)):
        for a in range(signed.shape[1]):
            scaled = weight[r] * signed[r, a]
            for b in range(signed.shape[1]):
                total[node[r], a, b] += scaled * signed[r, b]
