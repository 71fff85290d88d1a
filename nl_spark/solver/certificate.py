"""The duality gap: a proof of how far an x is from the optimum.

With s the inflow of the duals y, the gap is the sum of f_i(x_i) + f_i*(s_i) − s_i·x_i over nodes
and of the like term over edges. No term is negative, so one wild value cannot cancel the others.
"""

import numpy as np

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel
from nl_spark.solver.problem import Problem
from nl_spark.solver.rerouting import admissible_duals
from nl_spark.vectors import norms


def gap_terms(
    problem: Problem, x: Floats, y: Floats, from_outside: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return each node's part of the gap, and by what factor each component's duals are too long.

    A part includes half of the node's edges' terms, and may be infinite. `from_outside` (n, p) is
    the inflow over edges that are not in the graph.
    """
    graph, land = problem.graph, problem.land
    reach = np.ones(land.k)
    inflow = graph.inflow(y) if from_outside is None else graph.inflow(y) + from_outside
    pinned = np.zeros(graph.n, bool) if from_outside is None else norms(from_outside) > 0
    repaired = admissible_duals(problem, y, inflow, pinned)
    if repaired is None:
        nodes = problem.costs.fenchel(x, inflow)
    else:
        y, slopes, balanced = repaired
        nodes = np.where(balanced, problem.costs.fenchel(x, slopes), np.inf)
    if repaired is not None or from_outside is not None:  # by a repair here, or one at the seam
        _raise_to(reach, land.component[graph.src], problem.penalty.reach(graph, y))
    terms = graph.around(problem.penalty.fenchel(graph, x, y))
    terms /= 2
    terms += nodes
    return terms, reach


@kernel
def _raise_to(highest: Floats, group: Ints, values: Floats) -> None:
    for e in range(len(group)):
        highest[group[e]] = max(highest[group[e]], values[e])
