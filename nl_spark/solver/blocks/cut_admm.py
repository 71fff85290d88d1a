"""The paper's ADMM on the cut edges alone, with a solve of each block as its x-update.

It converges on any partition, and needs no place where boundaries meet, but in more rounds than the
seam does.
"""

from dataclasses import dataclass, replace

import numpy as np

from nl_spark._typing import Floats, Mask
from nl_spark.solver.blocks import links, review
from nl_spark.solver.blocks.anchored import Anchored
from nl_spark.solver.blocks.mail import Post
from nl_spark.solver.blocks.reports import Review, total
from nl_spark.solver.blocks.steps import open_lambda
from nl_spark.solver.blocks.workspace import Answer, Order, Workspace
from nl_spark.solver.clusters import indistinct
from nl_spark.solver.strategy import minimise
from nl_spark.vectors import dots, means, sums

RELAX = 1.6


@dataclass
class _CutState:
    rho: Floats
    ends: Floats  # (2k, p) our ends' x, then theirs; relaxed, like the duals
    duals: Floats
    fused: Mask
    ties: Mask  # the block's edges whose ends may be equal


@dataclass(frozen=True)
class Progress:
    iterations: int
    #: How far the cut edges' x and duals moved, squared, in the norm that rho sets.
    primal: float
    dual: float
    #: The review that the state before this round would get if its clusters agreed across the cut.
    estimate: Review | None
    #: Whether no cluster crosses the cut, so that the estimate is of an answer.
    apart: bool


def greet(work: Workspace) -> None:
    """Tell the neighbours our ends, and our idea of rho."""
    work.greet(work.memory.state.x)


def start(work: Workspace) -> Progress:
    """Take the first step. Edges whose ends are far apart get their whole flow at once."""
    open_lambda(work)
    memory, ends, pairs = work.memory, _ends(work), work.pairs
    own = work.cut_rho()
    rho, stiffness = (np.sqrt(own) * np.sqrt(work.post.hear("rho", own))).T
    duals, fused = memory.cut_duals.copy(), np.zeros(pairs.m, bool)
    work.problem.penalty.update(pairs, stiffness, 1.0, ends, duals, np.zeros_like(ends), fused)
    duals[fused] = memory.cut_duals[fused]
    memory.cut_admm = _CutState(rho.copy(), ends, duals, fused, fused[:0])
    return _step(work, ends, 1.0, judged=False)


def iterate(work: Workspace, rho_factor: float) -> Progress:
    """Update the cut edges, as the far blocks do too, and solve against the new anchors."""
    return _step(work, _ends(work), rho_factor, judged=True)


def _step(work: Workspace, ends: Floats, rho_factor: float, judged: bool) -> Progress:
    memory, node, problem, order = work.memory, work.cut_node, work.problem, work.order
    cut: _CutState = memory.cut_admm
    x, k = memory.state.x, len(node)
    moved, before, g = ends - cut.ends, cut.duals, np.zeros_like(ends)
    cut.rho, cut.ends, cut.duals = cut.rho * rho_factor, cut.ends + RELAX * moved, before.copy()
    problem.penalty.update(work.pairs, cut.rho, RELAX, cut.ends, cut.duals, g, cut.fused)
    flowed = (cut.duals - before) / RELAX
    memory.cut_duals = before + flowed
    primal, dual = cut.rho @ dots(moved, moved)[:k], (dots(flowed, flowed) / cut.rho).sum()
    apart, estimate = not (cut.fused | indistinct(work.pairs, ends, cut.ends)).any(), None
    if judged and apart:
        estimate = review.submit(work, Answer(x, ends[k:]))
    elif judged:
        estimate = review.review(work, Answer(x, np.where(cut.fused[:, None], ends[:k], ends[k:])))

    iterations = 0
    if not (estimate and apart and total([estimate], order.goal).shortfall < 0.3):
        centre = x.copy()
        centre[node] = cut.ends[:k]
        costs = Anchored.pulling(
            problem.costs, work.at_cut(cut.rho), centre, sums(-g[:k], node, len(x))
        )
        scale, memory.state.x = work.scale, x.copy()  # x may be the answer's
        outcome = minimise(
            replace(problem, costs=costs), memory.state, order.tol, order.limit, scale
        )
        memory.state.x, iterations = outcome.x, outcome.iterations
        memory.assumed, memory.accuracy = costs.inflow(outcome.x)[node], outcome.accuracy(order.tol)
        # Slightly wrong flows over the cut can prise a tie apart.
        cut.ties = indistinct(work.graph, outcome.x, x)
    work.tell_ends(memory.state.x)
    return Progress(iterations, float(primal), float(dual), estimate, apart)


def ask_means(work: Workspace) -> None:
    """Have the hubs average the clusters that fused cut edges join."""
    x, cut = work.memory.state.x, work.memory.cut_admm
    linking = cut.fused | indistinct(work.pairs, _ends(work), cut.ends)
    piece, k = work.graph.pieces(cut.ties)
    for hub, entries in enumerate(np.array_split(x, work.order.hubs, axis=1)):
        work.post.send(
            hub, "means?", links.request(work.cut, linking, piece, np.zeros(k, bool), entries)
        )


def find_means(_: Order, post: Post) -> None:
    links.serve(post, "means")


def adopt_means(work: Workspace) -> None:
    """Make an answer with the hubs' averages, and tell the neighbours its ends."""
    piece, k = work.graph.pieces(work.memory.cut_admm.ties)
    values, replies = means(work.memory.state.x, piece, k), list(work.post.read("means").values())
    values[replies[0].number] = np.hstack([reply.mean for reply in replies])
    work.memory.answer = Answer(values[piece], values[:0])
    work.tell_ends(work.memory.answer.x)


def review_means(work: Workspace) -> Review:
    """Complete the answer with the neighbours' ends and review it; the iteration can then go on."""
    answer = work.memory.answer
    assert answer is not None
    answer.far_x = work.post.hear("x", answer.x)
    work.tell_ends(work.memory.state.x)
    return review.submit(work, answer)


def _ends(work: Workspace) -> Floats:
    x = work.memory.state.x
    return np.concatenate([x[work.cut_node], work.post.hear("x", x)])
