"""Linear models whose cost is a convex loss of each row's score w·a + b, plus ridge ‖w‖².

Each row has a dual, its pull, which is minus the loss's slope at its score. The prox is coordinate
ascent on the pulls, which persist from call to call. A subclass only describes one row.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import width
from nl_spark.losses.ascent import add_grams, add_rows, score_rows
from nl_spark.losses.base import ALL, Costs, LinearLoss, Rows
from nl_spark.losses.domains import admit_to_box, rounding
from nl_spark.numerics.kinks import RESERVE, Smooth
from nl_spark.vectors import dots, norms, packed, ratio, sums


class RowCosts(Costs, Smooth):
    has_conjugate = True
    kinked = False
    #: `ascend`, compiled around the loss's own update of one pull.
    ascend: Callable[..., None]
    #: A number that reaches that update.
    setting = 0.0
    #: The least and the greatest pull, of all rows or of each. Only the least may be infinite.
    low: float
    high: Floats | float

    def __init__(self, loss: LinearLoss, rows: Rows) -> None:
        super().__init__(loss, rows)
        assert rows.labels is not None
        self.labels, self.unit_ridge, self.ridge = rows.labels, loss.ridge, loss.ridge * rows.copies
        #: A classifier's score is its margin: it is multiplied by the class.
        self.sign = np.where((rows.labels > 0) | (not loss.classifies), 1.0, -1.0)
        self.signed = packed(np.column_stack([rows.features * self.sign[:, None], self.sign]))
        self.square = dots(rows.features, rows.features)
        self.memory = np.zeros(len(self.sign))

    @property
    def pull(self) -> Floats:
        """Each row's pull, for each unit of its weight."""
        return self.memory

    @abstractmethod
    def row_loss(self, score: Floats) -> Floats:
        """Return the loss of each row, which is never negative."""

    @abstractmethod
    def row_gap(self, score: Floats, pull: Floats) -> Floats:
        """Return loss(score) + loss*(−pull) + pull · score."""

    def row_expansion(self, score: Floats, level: float) -> tuple[Floats, Floats]:
        """Return the pull at each score and how fast it falls. Newton's method needs this."""
        raise NotImplementedError

    def intercepts(self) -> tuple[Floats, Mask]:
        """Guess each node's best intercept for zero slopes, and tell where that pair is best."""
        return ratio(self.rows.weighted(self.labels), self.rows.mass), self.rows.count <= 1

    def freedom(self, pull: Floats) -> Floats:
        """Return how cheaply each pull can be moved: not at all at an end of its range."""
        return (pull - self.low) * (self.high - pull) / (self.high - self.low)

    def value(self, x: Floats) -> Floats:
        ridge = self.ridge * dots(x[:, :-1], x[:, :-1])
        return self.rows.weighted(self.row_loss(self.scores(x))) + ridge

    def prox(self, v: Floats, rho: Floats, out: Floats, nodes: slice = ALL) -> None:
        rows = (self.signed, self.square, self.rows.weight, self.labels, self.pull)
        start = self.rows.start[nodes.start :]
        self.ascend(width(self.p), self.setting, start, *rows, self.ridge[nodes], v, rho, out)

    @property
    def work(self) -> float:
        count = self.rows.count
        return 3 * count.sum() + 10 * count[count > 1].sum()  # several rows take several passes

    def minimiser(self) -> Floats:
        intercept, best = self.intercepts()
        x, last = np.zeros((self.n, self.p)), np.zeros((self.n, self.p))
        x[:, -1] = intercept
        rho = np.where(self.rows.count > 0, ratio(self.rows.mass, self.rows.count), 1)
        for _ in range(4):
            x, last = last, x
            self.prox(last, rho, x)
        x[best, :-1], x[best, -1] = 0, intercept[best]
        self.pull[best[self.rows.node]] = 0
        return x

    def admissible(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
        if not self.unit_ridge:
            pull, kept = self._pulls_matching(s, cell, k)
            return -self.pulled(pull), kept
        return admit_to_box(s, *self._domain, cell, k)

    def fenchel(self, x: Floats, s: Floats) -> Floats:
        if not self.unit_ridge:
            pull, found = self._pulls_matching(s, np.arange(self.n), self.n)
            gaps = self.rows.weighted(self.row_gap(self.scores(x), pull))
            return np.where(found, gaps, np.where(s.any(axis=1), np.inf, self.value(x)))
        pull = self._pulls_adding_to(-s[:, -1])
        misfit = 2 * self.ridge[:, None] * x[:, :-1] - (s + self.pulled(pull))[:, :-1]
        rows = self.rows.weighted(self.row_gap(self.scores(x), pull))
        return rows + ratio(dots(misfit, misfit), 4 * self.ridge)

    def smooth(self, x: Floats, s: Floats) -> Smooth | None:
        return None if type(self).row_expansion is RowCosts.row_expansion else self

    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        self._expansion = pull, fall = self.row_expansion(self.scores(at), level)
        gradient, hessian = -self.pulled(pull), self._gram(fall)
        slopes = np.arange(self.p - 1)
        gradient[:, slopes] += 2 * self.ridge[:, None] * at[:, slopes]
        hessian[:, slopes, slopes] += 2 * self.ridge[:, None]
        return gradient, hessian

    def advance(self, step: Floats) -> None:
        pull, fall = self._expansion
        reserved = (RESERVE * self.pull + (1 - RESERVE) * end for end in (self.low, self.high))
        self.pull[:] = np.clip(pull - fall * self.scores(step), *reserved)

    def scores(self, x: Floats) -> Floats:
        score = np.empty(len(self.sign))
        score_rows(width(self.p), self.rows.node, self.signed, packed(x), score)
        return score

    def pulled(self, pull: Floats) -> Floats:
        """Sum weight · pull · sign · (a, 1) over each node's rows."""
        total = np.zeros((self.n, self.p))
        add_rows(width(self.p), self.rows.node, self.signed, self.rows.weight * pull, total)
        return total

    @cached_property
    def _domain(self) -> tuple[Floats, Floats]:
        """The box in which the conjugates are finite, given a ridge."""
        high = np.repeat(np.where(self.rows.count > 0, np.inf, 0.0)[:, None], self.p, axis=1)
        low, ends = -high, (-self.sign * self.low, -self.sign * self.high)
        low[:, -1], high[:, -1] = (self.rows.weighted(f(*ends)) for f in (np.minimum, np.maximum))
        return low, high

    def _gram(self, factor: Floats) -> Floats:
        gram = np.zeros((self.n * self.p, self.p))
        add_grams(width(self.p), self.rows.node, self.signed, self.rows.weight * factor, gram)
        return gram.reshape(self.n, self.p, self.p)

    def _pulls_matching(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask]:
        """Adjust the undecided pulls until they explain each cell's slopes, as no ridge demands."""
        pull, freedom = self.pull, self.freedom(self.pull)
        gram = sums(self._gram(freedom).reshape(self.n, -1), cell, k).reshape(k, self.p, self.p)
        unit = np.sqrt(ratio(np.ones(1), np.einsum("kii->ki", gram)))
        inverse = np.linalg.pinv(gram * unit[:, None] * unit[:, :, None], 1e-13, hermitian=True)
        for _ in range(2):  # the second pass removes the rounding error of the first
            missing = sums(-s - self.pulled(pull), cell, k)
            shift = unit * np.einsum("kij,kj->ki", inverse, unit * missing)
            pull = np.clip(pull + freedom * self.scores(shift[cell]), self.low, self.high)
        size = self.rows.weighted(np.abs(pull) * np.sqrt(self.square + 1)) + norms(s)
        return pull, norms(sums(s + self.pulled(pull), cell, k)) <= rounding(size, cell, k)

    def _pulls_adding_to(self, target: Floats) -> Floats:
        """Adjust the pulls until they add up to the target, as a free intercept demands."""
        pull, rows = self.pull, self.rows
        for undecided_first in (True, False):
            missing = target - rows.weighted(pull * self.sign)
            if undecided_first:  # moving a pull away from an end costs far more
                room = self.freedom(pull)
            else:
                wanted = missing[rows.node] * self.sign
                room = np.where(wanted > 0, self.high - pull, pull - self.low)
                room = np.minimum(room, np.abs(wanted) / rows.weight)
            share = np.clip(ratio(missing, rows.weighted(room)), -1, 1)
            pull = np.clip(pull + share[rows.node] * self.sign * room, self.low, self.high)
        return pull


class MarginCosts(RowCosts):
    """Classifiers, whose pulls run from 0 to 1."""

    low, high = 0.0, 1.0
    #: The intercept of a node that has seen only the positive class.
    certain: float

    def intercepts(self) -> tuple[Floats, Mask]:
        balance = self.rows.total(self.sign)
        one_class = np.abs(balance) == self.rows.count
        return self.certain * np.sign(balance) * one_class, one_class
