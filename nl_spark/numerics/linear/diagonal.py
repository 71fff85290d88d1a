"""A system without edges: one small semidefinite block for each node."""

import numpy as np

from nl_spark._typing import Floats
from nl_spark.jit import kernel
from nl_spark.numerics.linear.products import invert
from nl_spark.numerics.linear.system import Solve


def factorise_blocks(blocks: Floats) -> Solve:
    """Return the function that solves with blocks (k, p, p). Singular directions get zero."""
    inverse = np.array(blocks, order="C")
    _invert_all(inverse)
    return lambda b: np.einsum("kij,kj->ki", inverse, b)


@kernel
def _invert_all(blocks: Floats) -> None:
    scale = np.empty(blocks.shape[1])
    for k in range(len(blocks)):
        invert(len(scale), blocks, k, scale)
