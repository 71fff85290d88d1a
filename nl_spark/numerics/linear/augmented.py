"""Solves from the square roots of a system's blocks, which keep twice as many digits.

With B the stacked roots, Bᵀ B x = b is solved in the augmented form [−αI B; Bᵀ 0] by a sparse LU
with pivoting. For α near the least singular value, its condition is that of B and not of Bᵀ B
(Björck's scaling). It is far slower than elimination.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nl_spark._typing import Floats, Ints
from nl_spark.numerics.network import Graph

ALPHA = 1e-12


class Root(NamedTuple):
    """Vectors whose outer products add up to their owners' blocks."""

    owner: Ints  # (k,)
    vectors: Floats  # (k, p)

    @classmethod
    def of_diagonal(cls, diagonal: Floats) -> "Root":
        owner, place = np.nonzero(diagonal)
        unit = np.eye(diagonal.shape[1])[place]
        return cls(owner, np.sqrt(diagonal[owner, place])[:, None] * unit)

    @classmethod
    def of_blocks(cls, blocks: Floats) -> "Root":
        k, p, _ = blocks.shape
        unit = np.sqrt(np.einsum("kii->ki", blocks)) + 1e-150
        values, axes = np.linalg.eigh(np.nan_to_num(blocks / unit[:, None] / unit[:, :, None]))
        vectors = np.sqrt(np.maximum(values, 0))[:, None] * axes * unit[:, :, None]
        return cls(np.repeat(np.arange(k), p), vectors.transpose(0, 2, 1).reshape(-1, p))

    def matrix(self, n: int) -> sp.csr_matrix:
        k, p = self.vectors.shape
        columns = self.owner[:, None].astype(np.int64) * p + np.arange(p)
        return sp.csr_matrix(
            (self.vectors.ravel(), columns.ravel(), np.arange(k + 1) * p), (k, n * p)
        )


def solve_augmented(
    graph: Graph, nodes: list[Root], edges: Root, b: Floats, common: Ints, shared: Ints
) -> Floats:
    """Solve as `solve_bordered` does. The result is NaN if the system is singular."""
    from scipy.sparse.linalg import splu

    n, p = b.shape
    src, dst = (Root(end[edges.owner], edges.vectors).matrix(n) for end in (graph.src, graph.dst))
    roots = sp.vstack([src - dst, *(root.matrix(n) for root in nodes)])

    column = np.arange(n * p).reshape(n, p)
    column[:, shared] = shared  # the first node's
    moving = np.flatnonzero(np.tile(~np.isin(np.arange(p), np.setdiff1d(common, shared)), n))
    _, unknown = np.unique(column.ravel()[moving], return_inverse=True)
    k = unknown.max(initial=-1) + 1
    spread = sp.csr_matrix((np.ones(len(moving)), (moving, unknown)), (n * p, k))
    roots = roots @ spread
    unit = sp.diags(1 / np.sqrt(np.asarray(roots.power(2).sum(axis=0)).ravel()))
    roots, spread = roots @ unit, spread @ unit

    count = roots.shape[0]
    blocks = [[-ALPHA * sp.eye(count), roots], [roots.T, None]]
    matrix = sp.bmat(blocks, format="csc")
    right = np.append(np.zeros(count), spread.T @ b.ravel() / ALPHA)
    try:
        factors = splu(matrix)
    except RuntimeError:
        return np.full(b.shape, np.nan)
    solution = factors.solve(right)
    for _ in range(2):
        solution += factors.solve(right - matrix @ solution)
    return (spread @ solution[count:]).reshape(n, p)
