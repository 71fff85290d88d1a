"""Costs on a convex set: a box, with some entries equal at all nodes.

The prox of a cost plus the set has no closed form, but each has its own. So the cost gets a dual,
its slope, just as an edge has one: a call moves that by the cost's prox and then projects x, which
is always feasible. What the projection takes away is the constraints' multiplier, u. For any valid
u, the gap is that of the cost at the slopes s − u, plus u times the distance to its bound.
"""

from functools import cached_property

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.jit import kernel, width
from nl_spark.lanes import add, chunks, clip, load, store
from nl_spark.losses.base import ALL, Costs, Loss, Rows
from nl_spark.losses.concession import conceded
from nl_spark.numerics.kinks import Smooth
from nl_spark.vectors import dots, means, medians, plus_diagonal, ratio


class ConstrainedCosts(Costs):
    compiled = False  # a prox needs all nodes at once

    def __init__(
        self, loss: Loss, rows: Rows, inner: Costs, lower: Floats, upper: Floats, shared: Ints
    ) -> None:
        super().__init__(loss, rows)
        self.inner, self.lower, self.upper, self.shared = inner, lower, upper, shared
        self.has_conjugate, self.fixed = inner.has_conjugate, lower == upper
        #: The places at which the multipliers' sum over all nodes may not change.
        self.balanced = shared
        self.memory = np.concatenate([[1.0], inner.memory, np.zeros(3 * self.n * self.p)])
        self.boost, inner.memory, own = np.split(self.memory, [1, 1 + len(inner.memory)])
        #: The last answer, the inner costs' slopes, and the multipliers.
        self.x, self.slope, self.u = own.reshape(3, self.n, self.p)
        self._box, self._probed = np.array([lower, upper]), np.empty_like(self.x)
        self._calls = self._due = 0

    def value(self, x: Floats) -> Floats:
        return self.inner.value(x)

    @property
    def work(self) -> float:
        return self.inner.work + 2 * self.n

    def minimiser(self) -> Floats:
        # Without multipliers, the bound at zero slopes is one on each node's cost by itself.
        self.slope[:] = self.u[:] = 0
        self.x[:] = self._unconstrained
        self.project(self.x, self.rows.mass)
        return self.x.copy()

    def noise(self, x: Floats) -> Floats | float:
        return self.inner.noise(x)

    def project(self, x: Floats, weight: Floats) -> None:
        """Move x in place to the nearest feasible point, with this weight for each node."""
        if len(self.shared):
            common = np.zeros(self.n, np.uint32)
            x[:, self.shared] = means(x[:, self.shared], common, 1, weight)
        np.clip(x, self.lower, self.upper, out=x)

    def restart(self, x: Floats) -> None:
        self.project(x, self.curvature)
        self.x[:], sigma = x, self.boost * self.curvature
        for _ in range(3):
            self.slope += sigma[:, None] * (x - self._inner_prox(sigma, np.empty(x.shape)))
        self._calls, self._due, self._marks = 0, 10, (self.x.copy(), self.slope.copy())

    def prox(self, v: Floats, rho: Floats, out: Floats, nodes: slice = ALL) -> None:
        sigma, unrolled = self.boost * self.curvature, width(self.p)
        self._inner_prox(sigma, out)
        mean = _aim(unrolled, v, rho, sigma, out, self.x, self.slope, self.u)
        _clip(unrolled, self._box, self.shared, mean, rho, sigma, self.x, self.u, out)
        self._calls += 1
        if self._calls == self._due:
            self._balance(sigma)

    def admissible(self, s: Floats, cell: Ints, k: int) -> tuple[Floats, Mask] | None:
        found = self.inner.admissible(s - self.u, cell, k)
        return found and (found[0] + self.u, found[1])

    def concede(self, s: Floats, cell: Ints, stuck: Mask) -> bool:
        u = conceded(self.inner, s, self.u, self.fixed, self.balanced, cell, stuck)
        if u is not None:
            self.u[:] = u
        return u is not None

    def fenchel(self, x: Floats, s: Floats) -> Floats:
        u, own = self.u.copy(), self.u[:, self.shared]
        net = own.mean(axis=0)  # only that presses on a shared entry's bound
        u[:, self.shared] = net * (np.abs(net) > 1e-13 * np.abs(own).mean(axis=0))
        room = np.where(u > 0, self.upper, self.lower) - x
        slack = dots(u, np.where(np.isinf(room), 0, room))  # rounding may point at no bound
        slack[np.nonzero((x < self.lower) | (x > self.upper))[0]] = np.inf
        return self.inner.fenchel(x, s - self.u) + slack

    def smooth(self, x: Floats, s: Floats) -> Smooth | None:
        inner = self.inner.smooth(x, s - self.u)
        return inner and _Smooth(self, inner)

    def unbounded(self, component: Ints, k: int) -> Mask:
        intercept = self._unconstrained[:, -1]
        stopped = (intercept < self.lower[-1]) | (intercept > self.upper[-1])
        if self.p - 1 in self.shared:
            component = np.zeros_like(component)
        free = self.inner.unbounded(component, k) & (np.bincount(component, stopped, k) == 0)
        return np.full(k, free[0]) if self.p - 1 in self.shared else free

    @cached_property
    def curvature(self) -> Floats:
        """A guess for each node, from what it would pay at another node's best x."""
        alone, mass = self._unconstrained, self.rows.mass
        other, seen = alone.copy(), np.flatnonzero(mass)
        other[seen] = alone[np.roll(seen, 1)]
        rise = self.inner.value(other) - self.inner.value(alone)
        secant = ratio(2 * rise, mass * dots(other - alone, other - alone))
        common = np.zeros(self.n, int)
        unit, typical = (medians(a, common, 1)[0] or 1.0 for a in (secant, mass))
        return unit * np.where(mass > 0, mass, typical / 100)

    @cached_property
    def _unconstrained(self) -> Floats:
        return self.inner.minimiser()

    def _inner_prox(self, sigma: Floats, out: Floats) -> Floats:
        _probe(width(self.p), self.x, self.slope, sigma, self._probed)
        self.inner.prox(self._probed, sigma, out)
        return out

    def _balance(self, sigma: Floats) -> None:
        """Move sigma towards where x and the slopes travel equally far in its norm."""
        x, slope = self.x - self._marks[0], self.slope - self._marks[1]
        primal, dual = sigma @ dots(x, x), (dots(slope, slope) / sigma).sum()
        if primal * dual > 0:
            self.boost *= np.clip(dual / primal, 1e-2, 1e2) ** 0.25
        self._due += max(10, self._calls // 4)
        self._marks = self.x.copy(), self.slope.copy()


class _Smooth(Smooth):
    """A bound is a spring that stiffens as the blur shrinks. Newton's system does the sharing."""

    def __init__(self, costs: ConstrainedCosts, inner: Smooth) -> None:
        self.costs, self.inner, self.kinked = costs, inner, inner.kinked
        self.stiffness: Floats | None = None

    def expand(self, at: Floats, level: float, length: Floats) -> tuple[Floats, Floats]:
        gradient, hessian = self.inner.expand(at, level, length)
        if level == 0:
            return gradient + self.costs.u, hessian
        if self.stiffness is None:  # an entry in raw units needs a spring to match
            typical = np.einsum("ikk->k", hessian) / self.costs.curvature.sum()
            self.stiffness = np.outer(self.costs.curvature, 1 + typical)
        beyond = self._beyond(at)
        spring = ((beyond != 0) | self.costs.fixed) * self.stiffness / level
        self._expansion = gradient, hessian, beyond, spring
        return gradient + spring * beyond, plus_diagonal(hessian, spring)

    def surplus(self, at: Floats, level: float, length: Floats) -> float:
        assert self.stiffness is not None
        springs = np.vdot(self.stiffness, self._beyond(at) ** 2) / (2 * level)
        return self.inner.surplus(at, level, length) + float(springs)

    def advance(self, step: Floats) -> None:
        costs, shared = self.costs, self.costs.shared
        gradient, hessian, beyond, spring = self._expansion
        self.inner.advance(step)
        costs.slope[:] = gradient + np.einsum("ijk,ik->ij", hessian, step)
        u = spring * (beyond + step)
        costs.u[:] = np.where((u * beyond > 0) | costs.fixed, u, 0)
        own = costs.slope[:, shared]
        excess = costs.u[:, shared].sum(axis=0) + own.sum(axis=0)
        costs.u[:, shared] = np.outer(costs.curvature / costs.curvature.sum(), excess) - own

    def sharpen(self, x: Floats, level: float, length: Floats) -> Floats:
        x = self.inner.sharpen(x, level, length).copy()
        self.costs.project(x, self.costs.curvature)
        return x

    def _beyond(self, x: Floats) -> Floats:
        return x - np.clip(x, self.costs.lower, self.costs.upper)


@kernel
def _probe(width: tuple[int, ...], x: Floats, slope: Floats, sigma: Floats, out: Floats) -> None:
    """Find the point whose prox is x, if the slopes are right."""
    for i in range(len(x)):
        give = 1 / sigma[i]
        for k in range(chunks(width, x.shape[1])):
            store(out, i, k, width, load(x, i, k, width) + give * load(slope, i, k, width))


@kernel
def _aim(
    width: tuple[int, ...],
    v: Floats,
    rho: Floats,
    sigma: Floats,
    near: Floats,
    x: Floats,
    slope: Floats,
    aim: Floats,
) -> Floats:
    """Move the slopes, and find where x would go without constraints. Returns its weighted mean."""
    total, mass = np.zeros((1, v.shape[1])), 0.0
    for i in range(len(v)):
        stiff, tight = sigma[i], rho[i]
        mass += tight + stiff
        give = 1 / (tight + stiff)
        for k in range(chunks(width, v.shape[1])):
            own = load(near, i, k, width)
            moved = load(slope, i, k, width) + stiff * (load(x, i, k, width) - own)
            pull = tight * load(v, i, k, width) + stiff * own - moved
            store(slope, i, k, width, moved)
            store(aim, i, k, width, pull * give)
            add(total, 0, k, width, pull)
    return total[0] / mass


@kernel
def _clip(
    width: tuple[int, ...],
    bounds: Floats,
    shared: Ints,
    mean: Floats,
    rho: Floats,
    sigma: Floats,
    x: Floats,
    aim: Floats,
    out: Floats,
) -> None:
    """Project the aim, as x and as `out`, and turn it into the multipliers."""
    box = bounds.copy()  # (2, p)
    for k in shared:
        box[0, k] = box[1, k] = min(max(mean[k], bounds[0, k]), bounds[1, k])
    for i in range(len(x)):
        for k in range(chunks(width, x.shape[1])):
            free = load(aim, i, k, width)
            held = clip(free, load(box, 0, k, width), load(box, 1, k, width))
            store(x, i, k, width, held)
            store(out, i, k, width, held)
            store(aim, i, k, width, (rho[i] + sigma[i]) * (free - held))
