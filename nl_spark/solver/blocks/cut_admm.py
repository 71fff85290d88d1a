"""The paper's ADMM on the cut edges alone, with a solve of each block as its x-update.

It converges on any partition, and needs no place where all boundaries meet, but in more rounds than
the seam does.
"""

from dataclasses import dataclass

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.solver.blocks import links
from nl_spark.solver.blocks.anchored import Anchored
from nl_spark.solver.blocks.reports import Review
from nl_spark.solver.blocks.workspace import HUB, Answer, Workspace
from nl_spark.solver.clusters import indistinct
from nl_spark.vectors import dots, means, sums

RELAX = 1.6


@dataclass
class _CutState:
    rho: Floats
    ends: Floats  # (2k, p) our ends' x, then theirs; relaxed, like the duals
    duals: Floats
    fused: Mask
    earlier: Floats  # the block's x before its last solve


@dataclass(frozen=True)
class Progress:
    iterations: int
    #: How far the cut edges' x and duals moved, squared, in the norm that rho sets.
    primal: float
    dual: float
    #: The review that the state before this round would get if its clusters agreed across the cut.
    estimate: Review


def greet(work: Workspace) -> None:
    """Start: tell the neighbours our ends, and our idea of rho."""
    work.memory.cut_admm = None
    work.tell("rho", work.problem.land.rho(work.cut.weight, work.block.cut_node))
    _tell_ends(work, work.memory.state.x)


def iterate(work: Workspace, rho_factor: float) -> Progress:
    """Update the cut edges, as the far blocks do too, and solve against the new anchors."""
    memory, node, problem = work.memory, work.block.cut_node, work.problem
    x, k, ends = memory.state.x, len(node), _ends(work)
    if memory.cut_admm is None:
        own = problem.land.rho(work.cut.weight, node)
        rho = np.sqrt(own) * np.sqrt(work.hear("rho", own))
        memory.cut_admm = _CutState(rho, ends, memory.cut_duals.copy(), np.zeros(k, bool), x)
    cut: _CutState = memory.cut_admm
    moved, before, g = ends - cut.ends, cut.duals, np.zeros_like(ends)
    cut.rho, cut.ends, cut.duals = cut.rho * rho_factor, cut.ends + RELAX * moved, before.copy()
    problem.penalty.update(work.cut, cut.rho, RELAX, cut.ends, cut.duals, g, cut.fused)
    flowed = (cut.duals - before) / RELAX
    memory.cut_duals = before + flowed
    estimate = work.review(Answer(x, np.where(cut.fused[:, None], ends[:k], ends[k:])))

    cut.earlier, centre = x.copy(), x.copy()
    centre[node] = cut.ends[:k]
    inflow = sums(-g[:k], node, len(x))
    x, iterations = work.solve(
        Anchored.pulling(problem.costs, work.at_cut(cut.rho), centre, inflow)
    )
    _tell_ends(work, x)
    primal, dual = cut.rho @ dots(moved, moved)[:k], (dots(flowed, flowed) / cut.rho).sum()
    return Progress(iterations, float(primal), float(dual), estimate)


def ask_means(work: Workspace) -> None:
    """Have the hub average the clusters that fused cut edges join."""
    x, cut = work.memory.state.x, work.memory.cut_admm
    linking = cut.fused | indistinct(work.cut, _ends(work), cut.ends)
    work.post(HUB, "means?", links.request(work.block, *_pieces(work), linking, x))


def adopt_means(work: Workspace) -> None:
    """Make an answer, with the hub's averages if it sent any, and tell the neighbours its ends."""
    x = work.memory.state.x
    piece, k = _pieces(work)
    values = means(x, piece, k)
    for reply in work.read("means").values():
        values[reply.number] = reply.mean
    x = values[piece]
    work.memory.answer = Answer(x, x[:0])
    _tell_ends(work, x if work.order.lam else np.where(work.rows.count[:, None] > 0, x, np.nan))


def review(work: Workspace) -> Review:
    """Complete the answer with the neighbours' ends and review it; the iteration can then go on."""
    answer = work.memory.answer
    assert answer is not None
    answer.far_x = work.hear("x", answer.x)
    _tell_ends(work, work.memory.state.x)
    return work.review(answer)


def _pieces(work: Workspace) -> tuple[Ints, int]:
    """Number the block's clusters. Slightly wrong flows over the cut can prise a tie apart."""
    x, cut = work.memory.state.x, work.memory.cut_admm
    return work.graph.pieces(indistinct(work.graph, x, cut.earlier if cut else x))


def _tell_ends(work: Workspace, x: Floats) -> None:
    work.tell("x", x[work.block.cut_node])


def _ends(work: Workspace) -> Floats:
    x = work.memory.state.x
    return np.concatenate([x[work.block.cut_node], work.hear("x", x)])
