"""The solver: arrays in, arrays out. It knows no particular loss, penalty or cluster manager."""

from nl_spark.solver.block import Block, Exchange
from nl_spark.solver.blocks import BlockSolver, block_solution
from nl_spark.solver.path import choose, follow
from nl_spark.solver.plan import Plan, Summary
from nl_spark.solver.whole import Solver

__all__ = [
    "Block",
    "BlockSolver",
    "Exchange",
    "Plan",
    "Solver",
    "Summary",
    "block_solution",
    "choose",
    "follow",
]
