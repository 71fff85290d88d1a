"""Solve a prepared problem: in one task if it is one block, else round by round."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from nl_spark._typing import Floats
from nl_spark.distributed.exchange import SparkExchange, find_slots
from nl_spark.distributed.pack import Packer
from nl_spark.distributed.partition import assign_blocks
from nl_spark.distributed.problem import Problem
from nl_spark.distributed.scales import Scales
from nl_spark.distributed.tasks import Batches, arrow_id, note_batch, read_notes, run_tasks, vectors
from nl_spark.solver import BlockSolver, Plan, Solver, Summary, block_solution, choose, follow
from nl_spark.solver.block import Block, Mail

log = logging.getLogger(__name__)

_BATCH_VALUES = 1 << 20

# Drives a solver. Whenever it yields, the solver holds the solution of the last summary.
Course = Callable[[Any, Plan], Iterator[list[Summary]]]


def fit_course(solver: Any, plan: Plan) -> Iterator[list[Summary]]:
    yield choose(solver, plan)


def path_course(solver: Any, plan: Plan) -> Iterator[list[Summary]]:
    return ([summary] for summary in follow(solver, plan))


@dataclass(frozen=True)
class Outcome:
    nodes: DataFrame  # lam, id, x, cluster; materialised
    summaries: list[Summary]
    blocks: int


def run(problem: Problem, plan: Plan, course: Course) -> Outcome:
    started = time.perf_counter()
    id_type = arrow_id(problem.id_type)
    x_type = pa.list_(pa.float64())
    schema = pa.schema(
        [("lam", pa.float64()), ("id", id_type), ("x", x_type), ("cluster", id_type)]
    )
    solve = _in_one_task if problem.blocks == 1 else _in_rounds
    nodes, summaries, blocks = solve(problem, plan, course, schema)
    last = summaries[-1]
    gap = "unknown" if last.gap is None else f"{last.gap:.2g}"
    log.info(
        "solved in %d block(s): lambda %.6g, round %d, gap %s, %d cluster(s), %.1f s",
        *(blocks, last.lam, last.rounds, gap, last.clusters, time.perf_counter() - started),
    )
    ids = [f"cast({name} as {problem.id_type}) as {name}" for name in ("id", "cluster")]
    return Outcome(nodes.selectExpr("lam", ids[0], "x", ids[1]), summaries, blocks)


def _in_one_task(
    problem: Problem, plan: Plan, course: Course, schema: pa.Schema
) -> tuple[DataFrame, list[Summary], int]:
    schema = schema.append(pa.field("note", pa.binary()))
    task = partial(_solve_whole, problem.packer, plan, course, schema)
    # Reading the notes runs the task, and the checkpoint keeps its other rows.
    output = run_tasks(problem.table.coalesce(1), task, schema).localCheckpoint(eager=False)
    (summaries,) = read_notes(output)
    return output.where("note is null"), summaries, 1


def _solve_whole(
    packer: Packer, plan: Plan, course: Course, schema: pa.Schema, batches: Batches
) -> Iterator[pa.RecordBatch]:
    block = packer.block(pa.Table.from_batches(list(batches)))
    solver = Solver(plan, block)
    summaries: list[Summary] = []
    for tried in course(solver, plan):
        summaries += tried
        solution = (solver.x, solver.cluster)
        yield from _node_batches(tried[-1].lam, block, solution, packer.scales, schema)
    yield note_batch(summaries, schema)


def _in_rounds(
    problem: Problem, plan: Plan, course: Course, schema: pa.Schema
) -> tuple[DataFrame, list[Summary], int]:
    assignment = assign_blocks(problem)
    slots = find_slots(problem.table.sparkSession, problem.blocks)
    exchange = SparkExchange(problem.packer.distribute(problem.table, assignment, slots), slots)
    summaries: list[Summary] = []
    solutions = []
    try:
        for tried in course(BlockSolver(plan, exchange), plan):
            summaries += tried
            task = partial(_block_nodes, tried[-1].lam, problem.packer.scales, schema)
            solutions.append(exchange.apply(task, schema).localCheckpoint())
    finally:
        exchange.close()
    return reduce(lambda a, b: a.union(b), solutions), summaries, exchange.blocks


def _block_nodes(
    lam: float, scales: Scales | None, schema: pa.Schema, block: Block, state: Any, _: Mail
) -> pd.DataFrame:
    batches = _node_batches(lam, block, block_solution(block, state), scales, schema)
    return pa.Table.from_batches(batches, schema).to_pandas()


def _node_batches(
    lam: float,
    block: Block,
    solution: tuple[Floats, NDArray[Any]],
    scales: Scales | None,
    schema: pa.Schema,
) -> Iterator[pa.RecordBatch]:
    x, cluster = solution
    size = max(_BATCH_VALUES // x.shape[1], 1)
    for start in range(0, len(x), size):
        part = slice(start, start + size)
        ids = block.ids[part]
        columns = {
            "lam": np.full(len(ids), float(lam)),
            "id": ids,
            "x": vectors(x[part] if scales is None else scales.to_original(x[part])),
            "cluster": cluster[part],
            "note": pa.nulls(len(ids), pa.binary()),
        }
        yield pa.RecordBatch.from_pydict(columns, schema=schema)
