"""What a block does in the rounds that open and close a solve, and in those of the seam."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nl_spark._typing import Floats
from nl_spark.errors import InputError
from nl_spark.losses.base import NodeError
from nl_spark.solver.block import Block, Mail
from nl_spark.solver.blocks import links, seam
from nl_spark.solver.blocks.anchored import Anchored
from nl_spark.solver.blocks.reports import Census, Review
from nl_spark.solver.blocks.workspace import HUB, Answer, Order, Workspace
from nl_spark.solver.clusters import clusters_of, first_members, indistinct, snap
from nl_spark.solver.rows import held_out_loss, naming_nodes, scored_rows


def run(
    order: Order, act: Callable[[Workspace], Any], block: Block, state: Any, inbox: Mail
) -> tuple[Any, Mail, Any]:
    """The `Step` of every round: deal with the standing mail, then act."""
    work = Workspace(order, block, state or {}, inbox)
    if order.keep:
        work.memory.best = work.memory.answer
    for topic in ("components", "means", "labels"):
        if requests := work.read(f"{topic}?"):
            replies, work.memory.joined[topic] = links.answer(requests)
            for to, reply in replies.items():
                work.post(to, topic, reply)
    for reply in work.read("components").values():
        work.memory.components = reply
    with naming_nodes(block):
        report = act(work)
    return work.memories, work.outbox, report


def block_solution(block: Block, state: Any) -> tuple[Floats, NDArray[Any]]:
    """Return a block's x and cluster labels from the state that a fit on all rows left."""
    return state[False].best.x, state[False].cluster


def wait(work: Workspace) -> None:
    """Let the hub answer."""


def survey(work: Workspace) -> tuple[bool, float]:
    """Tell whether there are rows to score, and propose a first lambda."""
    guess = work.problem.land.first_lambda(
        work.order.plan.penalty, work.at_cut(work.block.cut_weight)
    )
    return bool(scored_rows(work.block).any()), guess


def begin(work: Workspace) -> tuple[int, bool]:
    """Solve with the last lambda's cut duals; return the iterations, and if the band was sent."""
    memory, lam = work.memory, work.order.lam
    memory.answer = memory.best = memory.cut_admm = None
    if memory.components is None:
        linking, seen = np.ones(len(work.block.cut_node), bool), work.rows.count[:, None]
        request = links.request(work.block, *work.graph.components, linking, seen)
        work.post(HUB, "components?", request)
    if lam == 0:
        memory.state.x = work.problem.land.alone.copy()
    _, iterations = work.solve(_springs(work) if lam and memory.cut_duals.any() else None)
    return iterations, lam > 0 and _send_band(work)


def mend(work: Workspace) -> int:
    """At the hub, solve the seam; return the iterations."""
    bands = work.read("band?")
    if not bands:
        return 0
    try:
        mended, iterations = seam.mend(work.order.plan, bands, work.order.tol, work.order.limit)
    except NodeError as error:  # the seam has its own numbers, and no ids
        raise InputError(f"{error.cause}, at a node near the boundary of a block") from None
    for to, letter in mended.items():
        work.post(to, "band", letter)
    return iterations


def follow_seam(work: Workspace) -> tuple[int, bool, Review]:
    """Solve with the seam's cut duals, review the seam's answer, and send a new band."""
    memory, graph = work.memory, work.problem.graph
    mended: seam.Mended = work.read("band")[HUB]
    assert memory.groups is not None
    mended.apply(graph, memory.groups, memory.state)
    memory.cut_duals, agreed = mended.cut_duals, memory.state.x.copy()
    if memory.groups[1] == graph.n:  # the seam held the whole block, so there is nothing to add
        memory.costs[:] = mended.memory
        memory.assumed, memory.accuracy = work.cut_inflow()[work.block.cut_node], mended.accuracy
        memory.answer = Answer(agreed, mended.far_x)
        return 0, _send_band(work), work.review(memory.answer)
    solved, iterations = work.solve(_springs(work))

    # The band keeps the seam's x, and so does every cluster that reaches into it.
    band = np.flatnonzero(memory.groups[0] < memory.groups[1])
    joined = indistinct(graph, solved, agreed)
    piece, k = graph.pieces(joined)
    donor = np.full(k, -1)
    donor[piece[band]] = band
    donor = donor[piece]
    donor[band] = band
    x = np.where(donor[:, None] < 0, snap(graph, solved, joined), agreed[donor])
    memory.answer = Answer(x, mended.far_x)
    return iterations, _send_band(work), work.review(memory.answer)


def ask_labels(work: Workspace) -> None:
    """Have the hub find the smallest id of each cluster of the best answer."""
    best, node = work.memory.best, work.block.cut_node
    assert best is not None
    best.x[work.undetermined] = np.nan
    linking = (best.x[node] == best.far_x).all(axis=1) | (
        work.undetermined[node] & (work.order.lam > 0)
    )
    request = links.request(
        work.block, *clusters_of(work.graph, best.x, work.order.lam), linking, best.x[:, :0]
    )
    work.post(HUB, "labels?", request)


def conclude(work: Workspace) -> Census:
    """Label the clusters, and count."""
    memory, block, graph = work.memory, work.block, work.graph
    assert memory.best is not None
    x, reply = memory.best.x, work.read("labels")[HUB]
    piece, k = clusters_of(graph, x, work.order.lam)
    label = block.ids[first_members(piece)]
    label[reply.number] = reply.label
    memory.cluster, memory.answer, memory.groups, memory.cut_admm = label[piece], None, None, None
    loss, rows = held_out_loss(work.order.plan, block, x) if work.order.training else (0.0, 0)
    return Census(
        nodes=graph.n,
        edge_ends=2 * graph.m + len(block.cut_node),
        components=graph.components[1] - memory.joined.get("components", 0),
        clusters=k - memory.joined.get("labels", 0),
        unlabelled=int((work.rows.count == 0).sum()),
        undetermined=int(work.undetermined.sum()),
        held_out_loss=loss,
        held_out_rows=rows,
    )


def _springs(work: Workspace) -> Anchored:
    """Fix the flows over the cut edges. Weak springs keep a piece bounded that cannot take them."""
    stiffness = np.where(work.at_cut(work.cut.weight) > 0, work.problem.land.stiffness, 0)
    return Anchored.pulling(work.problem.costs, stiffness, work.memory.state.x, work.cut_inflow())


def _send_band(work: Workspace) -> bool:
    """Send the hub this block's band, unless that exceeds its share of the hub's memory."""
    work.memory.groups = groups = seam.choose_groups(work)
    band = seam.cut_band(work, groups)
    fits = band.size <= seam.allowance(work)
    if fits:
        work.post(HUB, "band?", band)
    return fits
