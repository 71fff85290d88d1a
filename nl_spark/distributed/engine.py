"""Solve a prepared problem: in one task if it is one block, else round by round."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from nl_spark.distributed.assemble import Packer
from nl_spark.distributed.exchange import PARCELS, SparkExchange, find_slots, parcel
from nl_spark.distributed.keep import keep
from nl_spark.distributed.pack import blocks_in, route
from nl_spark.distributed.partition import assign_blocks
from nl_spark.distributed.problem import Problem
from nl_spark.distributed.results import Results
from nl_spark.distributed.tasks import Batches, note_batch, read_notes, run_tasks
from nl_spark.solver import BlockSolver, Plan, Solver, Summary, block_solution, choose, follow
from nl_spark.solver.block import Block, Mail, Solution

log = logging.getLogger(__name__)

# Drives a solver. Whenever it yields, the solver holds the solution of the last summary.
Course = Callable[[Any, Plan], Iterator[list[Summary]]]


def fit_course(solver: Any, plan: Plan) -> Iterator[list[Summary]]:
    yield choose(solver, plan)


def path_course(solver: Any, plan: Plan) -> Iterator[list[Summary]]:
    return ([summary] for summary in follow(solver, plan))


@dataclass(frozen=True)
class Outcome:
    nodes: DataFrame  # lam, id, x, cluster; materialised
    edges: DataFrame | None  # of a fit: src < dst, weight, dual (in the solver's units), fused
    summaries: list[Summary]
    blocks: int


def run(problem: Problem, plan: Plan, course: Course) -> Outcome:
    started = time.perf_counter()
    results = Results(problem.id_type, problem.packer.scales, with_edges=course is fit_course)
    solve = _in_one_task if problem.blocks == 1 else _in_rounds
    output, summaries, blocks = solve(problem, plan, course, results)
    last = summaries[-1]
    gap = "unknown" if last.gap is None else f"{last.gap:.2g}"
    log.info(
        "solved in %d block(s): lambda %.6g, round %d, gap %s, %s cluster(s), %.1f s",
        *(blocks, last.lam, last.rounds, gap, last.clusters, time.perf_counter() - started),
    )
    edges = results.edges(output) if results.with_edges else None
    return Outcome(results.nodes(output), edges, summaries, blocks)


def _in_one_task(
    problem: Problem, plan: Plan, course: Course, results: Results
) -> tuple[DataFrame, list[Summary], int]:
    task = partial(_solve_whole, problem.packer, plan, course, results)
    # Reading the notes runs the task, and its other rows are kept.
    output = run_tasks(problem.cargo.coalesce(1), task, results.schema)
    output = keep(output, eager=False, lasting=True)
    (summaries,) = read_notes(output)
    return output, summaries, 1


def _solve_whole(
    packer: Packer, plan: Plan, course: Course, results: Results, batches: Batches
) -> Iterator[pa.RecordBatch]:
    (block,) = blocks_in(packer, batches)
    solver = Solver(plan, block)
    summaries: list[Summary] = []
    for tried in course(solver, plan):
        summaries += tried
        duals = solver.full.duals() if results.with_edges else solver.x[:0]
        yield from results.batches(tried[-1].lam, block, Solution(solver.x, solver.cluster, duals))
    yield note_batch(summaries, results.schema)


def _in_rounds(
    problem: Problem, plan: Plan, course: Course, results: Results
) -> tuple[DataFrame, list[Summary], int]:
    exchange = open_exchange(problem)
    summaries: list[Summary] = []
    solutions = []
    try:
        for tried in course(BlockSolver(plan, exchange), plan):
            summaries += tried
            task = partial(_block_results, plan, tried[-1].lam, results)
            solutions.append(keep(exchange.apply(task, results.schema), lasting=True))
    finally:
        exchange.close()
    return reduce(lambda a, b: a.union(b), solutions), summaries, exchange.blocks


def open_exchange(problem: Problem) -> SparkExchange:
    assignment = assign_blocks(problem)
    slots = find_slots(problem.table.sparkSession, problem.blocks)
    packer = problem.packer

    def pack(batches: Batches) -> Iterator[pa.RecordBatch]:
        for block in blocks_in(packer, batches):
            for row in parcel(block, slots[block.index]):
                yield pa.RecordBatch.from_pylist([row], schema=PARCELS)
            yield note_batch(block.index, PARCELS)

    return SparkExchange(run_tasks(route(problem.cargo, assignment, slots), pack, PARCELS), slots)


def _block_results(
    plan: Plan, lam: float, results: Results, block: Block, state: Any, inbox: Mail
) -> pd.DataFrame:
    found = block_solution(plan, block, state, inbox)
    return (
        pa.Table.from_batches(results.batches(lam, block, found), results.schema)
        .to_pandas(integer_object_nulls=True)
        .astype(object)
    )
