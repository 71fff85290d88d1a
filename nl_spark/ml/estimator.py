"""The estimator."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from nl_spark.distributed.columns import Columns
from nl_spark.distributed.engine import Course, Outcome, fit_course, path_course, run
from nl_spark.distributed.fitted import Fitted
from nl_spark.distributed.problem import Problem, prepare
from nl_spark.errors import ConvergenceWarning, InputError
from nl_spark.losses import Loss
from nl_spark.ml.model import NetworkLassoModel, Predictor, tables_of
from nl_spark.ml.params import NetworkLassoParams
from nl_spark.ml.results import FitSummary, LassoPath
from nl_spark.solver import Plan, Summary

log = logging.getLogger(__name__)


class NetworkLasso(Estimator[NetworkLassoModel], NetworkLassoParams):
    """Gives every node of a graph a vector x, and fuses neighbours into clusters that share one.

    Every param is a keyword of the constructor; `explainParams()` lists them.

        lasso = NetworkLasso(featuresCols=["beds", "area"], labelCol="price", lam=2.0)
        lasso.fit(nodes, edges=edges).nodes.show()
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def fit(self, dataset: Any, params: Any = None, *, edges: DataFrame | None = None) -> Any:
        """Fit a table of nodes with its `edges`, a GraphFrame, or a table with positions or times.

        As in pyspark.ml, `params` is a param map, or a list of them for a list of models.
        """
        graph: Any = tables_of(dataset, edges)
        return super().fit(graph, params)

    def _fit(self, dataset: Any) -> NetworkLassoModel:
        plan = self._plan(lam=self._get("lam"), clusters=self._get("clusters"))
        if plan.lam is None and plan.clusters is None and not plan.loss.supervised:
            raise InputError("without labels to score a lambda by, give lam or clusters")
        problem, outcome = self._solve(dataset, None, plan, fit_course)
        summary = FitSummary(
            **asdict(outcome.summaries[-1]),
            blocks=outcome.blocks,
            names=_names(plan.loss, problem),
            path=outcome.summaries,
        )
        _warn([summary])
        fitted = Fitted(
            nodes=outcome.nodes.drop("lam"),
            width=problem.packer.width,
            scales=problem.packer.scales,
            made_ids=problem.packer.selection.id is None,
            geometry=problem.geometry,
            places=problem.places,
        )
        classes = problem.negative_class if plan.loss.classifies else None
        model = NetworkLassoModel(fitted, summary, Predictor(plan.loss.linear, classes))
        return self._copyValues(model._resetUid(self.uid))

    def path(
        self,
        dataset: Any,
        *,
        edges: DataFrame | None = None,
        lams: Sequence[float] | None = None,
        growth: float = Plan.growth,
    ) -> LassoPath:
        """Solve at each of `lams`, or from 0 to consensus by factors of `growth`."""
        plan = self._plan(lams=lams, growth=growth)
        problem, outcome = self._solve(dataset, edges, plan, path_course)
        _warn(outcome.summaries)
        return LassoPath(
            outcome.summaries, outcome.nodes, outcome.blocks, _names(plan.loss, problem)
        )

    def _solve(
        self, dataset: Any, edges: DataFrame | None, plan: Plan, course: Course
    ) -> tuple[Problem, Outcome]:
        nodes, edges = tables_of(dataset, edges)
        selection, options = self._selection(), self._options()
        if (edges is None) != bool(selection.place_columns):
            raise InputError(
                "give either edges, or the columns to build a graph from: latitude and longitude, "
                "coordinates, or time"
            )
        columns = Columns(nodes, "the node table")
        if edges is None and not self.isSet("idCol") and self._get("idCol") not in columns:
            selection = replace(selection, id=None)
        graph = self._geometry(selection) if edges is None else edges
        problem = prepare(columns, graph, selection, plan.loss, options)
        return problem, run(problem, plan, course)


def _names(loss: Loss, problem: Problem) -> list[str] | None:
    if loss.linear:
        return [*problem.feature_names, "intercept"]
    return problem.feature_names if loss.name else None


def _warn(summaries: Sequence[Summary]) -> None:
    for summary in summaries:
        if summary.failure:
            warnings.warn(summary.failure, ConvergenceWarning, stacklevel=2)
        if summary.remark:
            log.warning(summary.remark)
