"""The pyspark.ml face of the network lasso."""

from nl_spark.ml.estimator import NetworkLasso
from nl_spark.ml.model import NetworkLassoModel
from nl_spark.ml.results import FitSummary, LassoPath

__all__ = ["FitSummary", "LassoPath", "NetworkLasso", "NetworkLassoModel"]
