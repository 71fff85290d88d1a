"""Linear systems on a graph: a p × p block for each node, and a Laplacian of such blocks."""

from nl_spark.numerics.linear.cholesky import Pattern, eliminate
from nl_spark.numerics.linear.multigrid import Multigrid
from nl_spark.numerics.linear.system import System, conjugate_gradients

__all__ = ["Multigrid", "Pattern", "System", "conjugate_gradients", "eliminate"]
