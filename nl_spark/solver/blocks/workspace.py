"""A block's view of one round: its problem, its memory and its mail."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.losses import Rows
from nl_spark.network import Graph
from nl_spark.solver.block import Block, Mail
from nl_spark.solver.blocks.anchored import Anchored
from nl_spark.solver.blocks.links import Pieces
from nl_spark.solver.blocks.reports import Ledger, Review
from nl_spark.solver.certificate import gap_terms
from nl_spark.solver.judge import Judge
from nl_spark.solver.plan import Plan
from nl_spark.solver.problem import Landscape, Problem, State
from nl_spark.solver.rows import rows_of
from nl_spark.solver.strategy import minimise
from nl_spark.vectors import norms, sums

#: The block that also does the work that needs all boundaries in one place.
HUB = 0


@dataclass(frozen=True)
class Order:
    """What the driver tells every block about a round."""

    plan: Plan
    lam: float = 1.0
    training: bool = False  # whether the held-out rows are left out
    goal: float = 1e-6  # the tolerance of the whole solve
    tol: float = 1e-6  # that of the solves within this round
    limit: int = 1  # and their iterations
    overlap: float = 0.25  # the share of a block's nodes that its band may have
    keep: bool = False  # whether the answer reviewed in the last round is the best so far


@dataclass
class Answer:
    """A snapped x on which all blocks agree, and the x at the far end of each cut edge."""

    x: Floats
    far_x: Floats


@dataclass
class Memory:
    """What a block carries from round to round, for one set of rows."""

    state: State
    costs: Floats  # `Costs.memory`
    cut_duals: Floats  # flowing out of the block
    assumed: Floats | None = None  # the inflow that the last solve saw at each cut edge's node
    accuracy: float = np.inf  # the tolerance that it met
    components: Pieces | None = None
    joined: dict[str, int] = field(default_factory=dict)  # pieces lost by linking; at the hub
    groups: tuple[Ints, int] | None = None  # of the band that is at the seam
    cut_admm: Any = None
    answer: Answer | None = None
    best: Answer | None = None
    cluster: NDArray[Any] | None = None


@dataclass
class Workspace:
    """Everything is built on first use, since many rounds need little."""

    order: Order
    block: Block
    memories: dict[bool, Memory]
    inbox: Mail
    outbox: Mail = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return rows_of(self.block, ~self.block.held_out if self.order.training else None)

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(len(self.block.ids), self.block.src, self.block.dst, self.block.weight)

    @cached_property
    def cut(self) -> Graph:
        """The k cut edges, times lambda, as a graph of our k ends followed by their k ends."""
        k = len(self.block.cut_node)
        pairs = Graph.of(2 * k, np.arange(k), np.arange(k, 2 * k), self.block.cut_weight)
        return pairs.scaled(self.order.lam)

    @cached_property
    def problem(self) -> Problem:
        """The block's problem without its cut edges."""
        plan, graph = self.order.plan, self.graph.scaled(self.order.lam)
        costs = plan.loss.bind(self.rows)
        land = Landscape(costs, graph, self.rows.count)
        if memory := self.memories.get(self.order.training):
            costs.memory[:] = memory.costs
            memory.costs = costs.memory
        return Problem(costs, land, graph, plan.penalty_at(self.order.lam))

    @property
    def memory(self) -> Memory:
        if self.order.training not in self.memories:
            costs, x = self.problem.costs, self.problem.land.alone.copy()
            y, cut_duals = (
                np.zeros((m, costs.p)) for m in (self.graph.m, len(self.block.cut_node))
            )
            self.memories[self.order.training] = Memory(State(x, y), costs.memory, cut_duals)
        return self.memories[self.order.training]

    @property
    def undetermined(self) -> Mask:
        """The nodes that no labelled row reaches."""
        if self.order.lam == 0:
            return self.rows.count == 0
        (component, k), shared = self.graph.components, self.memory.components
        assert shared is not None
        seen = np.bincount(component, self.rows.count, k)
        seen[shared.number] = shared.mean[:, 0]
        return (seen == 0)[component]

    def at_cut(self, per_edge: Floats) -> Floats:
        """Sum a number per cut edge over each node."""
        return np.bincount(self.block.cut_node[: len(per_edge)], per_edge, self.graph.n) * 1.0

    def cut_inflow(self) -> Floats:
        live = slice(self.cut.m)
        return sums(-self.memory.cut_duals[live], self.block.cut_node[live], self.graph.n)

    def scale(self) -> Floats:
        """What each node adds to the scale of the gap, at the present x."""
        land = self.problem.land
        at_stake = np.minimum(self.at_cut(self.cut.weight), land.force) * land.length
        return Judge(self.problem, 1.0).stakes(self.memory.state.x)[2] + at_stake / 100

    def solve(self, costs: Anchored | None) -> tuple[Floats, int]:
        """Improve the state against the anchors, or with none; return x snapped, and iterations."""
        memory, order, problem = self.memory, self.order, self.problem
        state = State(memory.state.x, memory.state.y[: problem.graph.m])
        scale = None if costs is None else self.scale()
        problem = replace(problem, costs=costs or problem.costs)
        outcome = minimise(problem, state, order.tol, order.limit, scale)
        x = outcome.x
        inflow = np.zeros_like(x) if costs is None else costs.inflow(x)
        memory.state.x, memory.state.y[: problem.graph.m] = x.copy(), state.y
        memory.assumed, memory.accuracy = inflow[self.block.cut_node], outcome.accuracy(order.tol)
        return x, outcome.iterations

    def review(self, answer: Answer) -> Review:
        """Account for an answer, with the present duals."""
        problem, memory, node, x = self.problem, self.memory, self.block.cut_node, answer.x
        costs, land, penalty, cut = problem.costs, problem.land, problem.penalty, self.cut
        ends, inflow = np.concatenate([x[node], answer.far_x]), self.cut_inflow()
        terms, reach, cut_terms = np.full(len(x), np.inf), np.ones(land.k), np.zeros(len(x))
        duals = memory.cut_duals[: cut.m]
        if penalty.convex:
            cut_terms = self.at_cut(penalty.fenchel(cut, ends, duals)) / 2
        if provable := costs.has_conjugate and penalty.convex:
            terms, reach = gap_terms(problem, x, memory.state.y[: problem.graph.m], inflow)
            np.maximum.at(reach, land.component[node[: cut.m]], penalty.reach(cut, duals))
        judge = Judge(problem, self.order.goal)
        stakes = judge.stakes(x, self.at_cut(penalty.value(cut, ends)) / 2)

        strength = problem.graph.around(problem.graph.weight) + self.at_cut(cut.weight)
        residual = np.minimum(land.force, strength) * norms(x - memory.state.x)
        assert memory.assumed is not None
        residual[node] += land.length[node] * norms(inflow[node] - memory.assumed)
        residual += cut_terms + memory.accuracy * stakes[2]
        limitless = costs.unbounded(land.component, land.k)
        ledger = Ledger(
            judge.audit(stakes, terms + cut_terms, reach),
            problem.by_component(residual),
            np.bincount(land.component) * 1.0,
            problem.by_component(self.rows.count) * ~limitless,
            limitless * 1.0,
        )
        assert memory.components is not None
        linked = slice(None if self.order.lam > 0 else 0)
        shared = np.isin(np.arange(land.k), memory.components.number[linked])
        fused = 2 * np.sum(self.graph.lengths(x) == 0) + np.sum(cut.lengths(ends) == 0)
        own = ledger.select(~shared).close(self.order.goal)
        return Review(
            own, ledger.select(shared), memory.components.label[linked], int(fused), provable
        )

    def post(self, to: int, topic: str, letter: Any) -> None:
        self.outbox.setdefault(to, {})[topic] = letter

    def read(self, topic: str) -> dict[int, Any]:
        """Return the letters on a topic, by sender, in the senders' order."""
        return {by: self.inbox[by][topic] for by in sorted(self.inbox) if topic in self.inbox[by]}

    def tell(self, topic: str, per_edge: Floats) -> None:
        """Send something about each cut edge to the block at its far end."""
        blocks, first = np.unique(self.block.cut_block, return_index=True)
        for to, letter in zip(blocks, np.split(per_edge, first)[1:], strict=True):
            self.post(int(to), topic, letter)

    def hear(self, topic: str, like: Floats) -> Floats:
        """Return what the far ends told about each cut edge; `like` has the shape of that."""
        return np.concatenate([like[:0], *self.read(topic).values()])
