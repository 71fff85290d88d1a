"""The coarse level across blocks: one small problem that holds every cut edge.

Each block contributes a band: the nodes near its boundary as they are, and beyond them its present
clusters, each as one node. Solving all bands together moves a cluster that spans many blocks as
one, and gives each cut edge a dual that suits both sides.
"""

from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.coarsening import Contraction, contract
from nl_spark.losses import Rows
from nl_spark.network import Graph
from nl_spark.solver.blocks.anchored import Anchored
from nl_spark.solver.blocks.links import pair_up
from nl_spark.solver.blocks.workspace import Workspace
from nl_spark.solver.certificate import admissible_duals
from nl_spark.solver.plan import Plan
from nl_spark.solver.problem import Landscape, Outcome, Problem, State
from nl_spark.solver.strategy import minimise
from nl_spark.vectors import means, sums

#: The most numbers, 8 bytes each, that the bands of all blocks may hold together.
CAPACITY = 12_000_000
HOPS = 24


@dataclass(frozen=True)
class Band:
    """One block's part of the seam."""

    rows: Rows
    graph: Graph
    state: State
    scale: Floats  # (n,) what the gap is measured against
    stiffness: Floats  # (n,) and inflow (n, p) stand in for the edges to the rest of the block
    inflow: Floats
    cut_node: Ints
    cut_block: Ints
    cut_weight: Floats
    cut_duals: Floats

    @property
    def size(self) -> int:
        arrays = (self.rows.features, self.state.x, self.inflow, self.state.y, self.cut_duals)
        return sum(array.size + 2 * len(array) for array in arrays)


def allowance(work: Workspace) -> float:
    """Return how many numbers this block's band may hold."""
    return CAPACITY / work.block.blocks


def choose_groups(work: Workspace) -> tuple[Ints, int]:
    """Return each node's node in the band, and their number k. The nodes left out get k."""
    graph, x, block = work.graph, work.memory.state.x, work.block
    fused, p = (graph.lengths(x) == 0) & work.order.plan.loss.additive, x.shape[1]
    numbers_per_node = (p + 2) * (3 + graph.m / graph.n)
    quota = min(max(graph.n, 800) * work.order.overlap, allowance(work) / numbers_per_node / 2)
    boundary = np.bincount(block.cut_node, minlength=graph.n) > 0
    fine = _spread(graph, boundary, quota / 2)
    group, k = graph.pieces(fused & ~fine[graph.src] & ~fine[graph.dst])
    inside = _spread(contract(graph, group, k).coarse, np.bincount(group, fine, k) > 0, quota)
    count = int(inside.sum())
    return np.where(inside, np.cumsum(inside) - 1, count).astype(np.uint32)[group], count


def _spread(graph: Graph, chosen: Mask, quota: float) -> Mask:
    """Add whole rings of neighbours while they fit the quota."""
    if quota >= graph.n:
        return np.ones(graph.n, bool)
    for _ in range(HOPS):
        wider = chosen | (graph.around(1.0 * (chosen[graph.src] | chosen[graph.dst])) > 0)
        if not chosen.sum() < wider.sum() <= quota:
            break
        chosen = wider
    return chosen


def cut_band(work: Workspace, groups: tuple[Ints, int]) -> Band:
    """Condense a block to its band."""
    block, problem, rows, state = work.block, work.problem, work.rows, work.memory.state
    (group, k), land = groups, problem.land
    merged = contract(problem.graph, group, k + 1)
    small, y = merged.coarse, merged.restrict(state.y)
    inner = small.dst < k
    stiffness = np.zeros(k)
    stiffness[small.src[~inner]] = means(land.stiffness[:, None], group, k + 1)[
        small.src[~inner], 0
    ]
    x = means(state.x, group, k + 1)[:k]
    # A piece without rows knows nothing yet; the seam then starts it from its component's mean.
    blank = (problem.by_component(rows.count) == 0)[land.component] & ~state.x.any(axis=1)
    x[group[blank & (group < k)]] = np.nan
    return Band(
        work.order.plan.loss.merge(rows, group, k),
        Graph(k, small.src[inner], small.dst[inner], small.weight[inner]),
        State(x, y[inner]),
        np.bincount(group, work.scale(), k)[:k],
        stiffness,
        sums(-y[~inner], small.src[~inner], k),
        group[block.cut_node],
        block.cut_block,
        work.cut.weight,
        work.memory.cut_duals,
    )


@dataclass(frozen=True)
class Mended:
    """The seam's solution on one band."""

    state: State
    accuracy: float  # the tolerance that was met
    cut_duals: Floats
    far_x: Floats  # at the other end of each cut edge
    memory: Floats  # `Costs.memory` of the band's rows

    def apply(self, graph: Graph, groups: tuple[Ints, int], state: State) -> None:
        """Write the solution into the block's state."""
        group, k = groups
        inside = group < k
        state.x[inside] = self.state.x[group[inside]]
        merged = contract(graph, group, k + 1)
        change, inner = -merged.restrict(state.y), merged.coarse.dst < k
        change[inner] += self.state.y
        change[~inner] = 0
        merged.share_out(change, state.y)


def mend(
    plan: Plan, bands: dict[int, Band], tol: float, limit: int
) -> tuple[dict[int, Mended], int]:
    """Solve the seam; return each band's part and the iterations taken."""
    parts = list(bands.values())
    first = np.cumsum([0] + [band.graph.n for band in parts])

    def nodes(arrays: list[Ints]) -> Ints:
        return np.concatenate([a + shift for a, shift in zip(arrays, first, strict=False)])

    near, far = pair_up({index: band.cut_block for index, band in bands.items()})
    ends = nodes([band.cut_node for band in parts])
    cut_duals = np.concatenate([band.cut_duals for band in parts])
    weights = [band.graph.weight for band in parts]
    listed = Graph.of(
        first[-1],
        np.concatenate([nodes([band.graph.src for band in parts]), ends[near]]),
        np.concatenate([nodes([band.graph.dst for band in parts]), ends[far]]),
        np.concatenate([*weights, np.concatenate([band.cut_weight for band in parts])[near]]),
    )
    y = np.concatenate([*(band.state.y for band in parts), cut_duals[near]])
    in_order = contract(listed, np.arange(listed.n, dtype=np.uint32), listed.n)
    outcome, memory = _solve(plan, parts, in_order, y, tol, limit)
    x = outcome.x

    *inner_duals, cut_duals[near] = np.split(y, np.cumsum([len(weight) for weight in weights]))
    cut_duals[far] = -cut_duals[near]
    ends[near], ends[far] = ends[far], ends[near]
    cuts = np.cumsum([len(band.cut_node) for band in parts])[:-1]
    states = map(State, np.split(x, first[1:-1]), inner_duals)
    memories = np.split(memory, np.cumsum([len(band.rows.node) for band in parts])[:-1])
    mended = map(
        Mended,
        states,
        repeat(outcome.accuracy(tol)),
        np.split(cut_duals, cuts),
        np.split(x[ends], cuts),
        memories,
    )
    return dict(zip(bands, mended, strict=True)), outcome.iterations


def _solve(
    plan: Plan, parts: list[Band], in_order: Contraction, y: Floats, tol: float, limit: int
) -> tuple[Outcome, Floats]:
    rows, graph = Rows.joined([band.rows for band in parts]), in_order.coarse
    costs = plan.loss.bind(rows)
    land = Landscape(costs, graph, rows.count)
    x, stiffness, inflow, scale = map(
        np.concatenate,
        zip(*((b.state.x, b.stiffness, b.inflow, b.scale) for b in parts), strict=True),
    )
    state = State(np.where(np.isnan(x), land.alone, x), in_order.restrict(y))
    problem = Problem(costs, land, graph, plan.penalty)
    anchored = Anchored.pulling(costs, stiffness, state.x, inflow)
    outcome = minimise(replace(problem, costs=anchored), state, tol, limit, scale)
    if costs.has_conjugate and plan.penalty.convex:
        # A small piece of a block cannot reroute what it cannot absorb, so do that for it here.
        inflow = graph.inflow(state.y) + anchored.inflow(outcome.x)
        state.y = (admissible_duals(problem, state.y, inflow) or (state.y,))[0]
    in_order.share_out(state.y - in_order.restrict(y), y)
    return outcome, costs.memory
