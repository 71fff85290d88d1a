"""Linear systems on a graph: a p × p block for each node, plus a Laplacian with one for each edge."""

from nl_spark.linear.cholesky import Pattern, eliminate
from nl_spark.linear.multigrid import Multigrid
from nl_spark.linear.system import System, conjugate_gradients

__all__ = ["Multigrid", "Pattern", "System", "conjugate_gradients", "eliminate"]
