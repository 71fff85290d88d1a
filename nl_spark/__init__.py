"""The network lasso for Apache Spark: a model for every node of a graph, and clusters of nodes.

Names load on first use, so the array API never imports pyspark and a driver starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nl_spark import losses, penalties
    from nl_spark.arrays import Fit, solve, solve_path
    from nl_spark.ml import NetworkLasso as NetworkLasso
    from nl_spark.ml import NetworkLassoModel as NetworkLassoModel

from nl_spark.errors import ConvergenceWarning, InputError

# The Spark classes are left out, so that `import *` works without pyspark.
__all__ = ["ConvergenceWarning", "Fit", "InputError", "losses", "penalties", "solve", "solve_path"]

_HOMES = {
    "Fit": "arrays",
    "solve": "arrays",
    "solve_path": "arrays",
    "NetworkLasso": "ml",
    "NetworkLassoModel": "ml",
}


def __getattr__(name: str) -> Any:
    if name in ("losses", "penalties"):
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
