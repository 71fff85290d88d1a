"""A system in which some entries of the unknown are the same at all nodes."""

from collections.abc import Callable

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.numerics.linear.diagonal import factorise_blocks
from nl_spark.numerics.linear.system import Solve, System
from nl_spark.vectors import packed


def solve_bordered(
    system: System, b: Floats, common: Ints, shared: Ints, prepare: Callable[[System], Solve]
) -> Floats:
    """Solve for the other entries once with the shared ones held, and once for each moving alone.

    The shared ones then follow from a small system, which stays semidefinite even if those solves
    are rough. Entries that are `common` to all nodes but not `shared` do not move.
    """
    if not len(common):
        return prepare(system)(b)
    own = np.setdiff1d(np.arange(system.p), common)
    steps = np.zeros((len(shared) + 1, *b.shape))
    steps[np.arange(1, len(steps)), :, shared] = 1
    if len(own):
        blocks = (packed(a[:, own[:, None], own]) for a in (system.nodes, system.edges))
        solve = prepare(System(system.graph, *blocks))
        for step, force in zip(steps, [b, *(-system.nodes[:, k] for k in shared)], strict=True):
            step[:, own] = solve(packed(force[:, own]))
    if not len(shared):
        return steps[0]
    modes = steps[1:].reshape(len(shared), -1)
    products = np.stack([system.times(step).ravel() for step in steps])
    stiffness = modes @ products[1:].T
    force = modes @ (b.ravel() - products[0])
    amounts = factorise_blocks(stiffness[None])(force[None])[0]
    step = steps[0] + np.tensordot(amounts, steps[1:], 1)
    step[:, shared] = amounts
    return step
