"""A system in which some entries of the unknown are the same at all nodes."""

from collections.abc import Callable

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.numerics.linear.system import System
from nl_spark.vectors import packed

Solve = Callable[[Floats], Floats]


def solve_bordered(
    system: System, b: Floats, shared: Ints, prepare: Callable[[System], Solve]
) -> Floats:
    """Solve for the other entries once with the shared ones held, and once for each moving alone.

    The shared ones then follow from a small system, which stays semidefinite even if those solves
    are rough.
    """
    own = np.setdiff1d(np.arange(system.p), shared)
    steps = np.zeros((len(shared) + 1, *b.shape))
    steps[np.arange(1, len(steps)), :, shared] = 1
    if len(own):
        blocks = (packed(a[:, own[:, None], own]) for a in (system.nodes, system.edges))
        solve = prepare(System(system.graph, *blocks))
        for step, force in zip(steps, [b, *(-system.nodes[:, k] for k in shared)], strict=True):
            step[:, own] = solve(packed(force[:, own]))
    modes = steps[1:].reshape(len(shared), -1)
    products = np.stack([system.times(step).ravel() for step in steps])
    stiffness = modes @ products[1:].T
    unit = np.abs(np.diag(stiffness)) ** -0.5
    force = unit * (modes @ (b.ravel() - products[0]))
    amounts = unit * np.linalg.lstsq(unit * stiffness * unit[:, None], force, rcond=1e-14)[0]
    step = steps[0] + np.tensordot(amounts, steps[1:], 1)
    step[:, shared] = amounts
    return step
