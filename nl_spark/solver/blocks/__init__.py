"""One solve across many blocks that can only exchange mail between rounds."""

from nl_spark.solver.blocks.solver import BlockSolver
from nl_spark.solver.blocks.steps import block_solution

__all__ = ["BlockSolver", "block_solution"]
