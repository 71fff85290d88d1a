"""Which method iterates, and for how long before the answer is looked at."""

import math
from functools import cached_property
from typing import NamedTuple

from nl_spark.solver.admm import Sweeps
from nl_spark.solver.judge import Verdict
from nl_spark.solver.newton import Newton, finest_unit
from nl_spark.solver.problem import Problem, State


class _Rescue(NamedTuple):
    """When to hand over to Newton's method. Both numbers are sweeps for each entry of x."""

    after: int  # by then the sweeps' rate means something
    price: int  # of the whole Newton solve
    multigrid: bool  # whether to go on even if the graph is too dense to eliminate


_TREE = _Rescue(20, 200, False)
_RESCUES = (_Rescue(60, 600, False), _Rescue(300, 2500, True))
#: The effort up to which elimination is about as quick as multigrid: see `Newton.start`.
ELIMINATION = 900
#: A gap that, after 80 sweeps, foretells a thousand.
FAR = 0.03


class Pace:
    """Sweeps for as long as they promise to finish sooner than Newton's method would."""

    def __init__(self, problem: Problem, state: State, tol: float) -> None:
        self.problem, self.state, self.tol = problem, state, tol
        self.method: Sweeps | Newton
        self.method = self.sweeps = Sweeps(problem, state)
        self.iterations = 0
        tree_like = problem.graph.m <= 1.1 * problem.graph.n
        self._rescues = [_TREE, *_RESCUES] if tree_like else [*_RESCUES]
        self._looks = [(0, 0.0)]  # iterations and shortfall
        self._motion, self._next_leap = math.inf, 80
        self._before_newton = state
        # Graphs of this density and size may fill in so little that Newton's method is cheap.
        self._map_like = 10_000 <= problem.graph.m <= min(4 * problem.graph.n, 200_000)

    def advance(self, limit: int) -> None:
        """Iterate until the gap may be small enough, or has gone unseen for too long.

        A look costs several sweeps, but the gap falls with the iterates' motion, which is free.
        """
        shortfall, motion = self._looks[-1][1], self._motion
        due = min(
            limit, 2 * self.iterations, self._next_leap if self.method is self.sweeps else limit
        )
        for _ in range(10 if self.method is self.sweeps else 4):
            count, self._motion = self.method.advance(limit - self.iterations)
            self.iterations += count
            if self.iterations >= due or not shortfall * self._motion > 1.5 * motion:
                break
            if isinstance(self.method, Newton) and self.method.promise < 3 * self.tol:
                break

    def note(self, verdict: Verdict) -> None:
        """Take in the result of a look."""
        self._looks.append((self.iterations, verdict.shortfall))
        method = self.method
        if isinstance(method, Newton) and method.promise < self.tol / 3 and verdict.shortfall > 10:
            method.linger(verdict.objective)

    def wants_leap(self) -> bool:
        """Tell, at doubling intervals, whether sweeps are running and still far from done."""
        due = self.method is self.sweeps and self.iterations >= self._next_leap
        if due:
            self._next_leap = 2 * self.iterations
        return due and self._looks[-1][1] > 100

    def restart(self) -> None:
        """Go on from a state that something else has changed."""
        self.method = self.sweeps = Sweeps(self.problem, self.state)
        self._motion = 0.0

    @property
    def exhausted(self) -> bool:
        """Whether Newton's method is running and can get no further."""
        return isinstance(self.method, Newton) and self.method.exhausted

    @property
    def work(self) -> float:
        """Roughly the operations so far, the interpreter's included."""
        graph = self.problem.graph
        return self.iterations * ((graph.n + graph.m) * self.problem.costs.p + 3000)

    def choose(self) -> None:
        """Go over to Newton's method, or back, if the looks so far advise it."""
        state = self.state
        if self.exhausted:
            state.x, state.y = self._before_newton.x, self._before_newton.y
            self.method, self._motion = self.sweeps, math.inf
        elif self._rescues and self._stalled(self._rescues[0]):
            self._hand_over(self._rescues.pop(0).multigrid, ELIMINATION)
        elif self._rescues and self._map_like and self.iterations >= 80:
            self._map_like = False
            if self._looks[-1][1] * self.tol > FAR:
                self._hand_over(False, ELIMINATION // 5)

    def _hand_over(self, multigrid: bool, effort: int) -> None:
        state = self.state
        before = State(state.x.copy(), state.y.copy())
        if newton := Newton.start(self.problem, state, multigrid, effort):
            self.method, self._rescues, self._motion = newton, [], 0.0
            self._before_newton = before

    @cached_property
    def _raw_units(self) -> bool:
        """Whether the entries of x differ so much in size that no rho suits them all."""
        return finest_unit(self.problem, self.state.x) < 0.01

    def _stalled(self, rescue: _Rescue) -> bool:
        p = self.problem.costs.p
        if self.iterations >= 40 and self._looks[-1][1] > 1e4 and self._raw_units:
            return True
        if self.iterations < rescue.after * p:
            return False
        now, shortfall = self.iterations, min(look[1] for look in self._looks[1:])
        then, was = [look for look in self._looks if look[0] <= 0.6 * now][-1]
        if shortfall <= 1:
            return False
        if now > 2 * rescue.price * p or not shortfall < was:
            return True
        return math.log(shortfall) / math.log(was / shortfall) * (now - then) > rescue.price * p
