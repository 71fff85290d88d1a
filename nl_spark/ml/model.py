"""The fitted model."""

from dataclasses import asdict, dataclass, replace
from os import fspath
from typing import Any, NamedTuple

from pyspark.ml import Model
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from nl_spark.distributed.columns import Columns
from nl_spark.distributed.fitted import Fitted
from nl_spark.distributed.inputs import Selection
from nl_spark.errors import InputError
from nl_spark.ml import storage
from nl_spark.ml.params import NetworkLassoParams
from nl_spark.ml.results import FitSummary


class Graph(NamedTuple):
    vertices: DataFrame
    edges: DataFrame | None


def tables_of(dataset: Any, edges: DataFrame | None) -> Graph:
    """Split a GraphFrame, or anything else with `vertices` and `edges`; or pair up two tables."""
    # Asked of the class, since a DataFrame has an attribute for each of its columns.
    if not hasattr(type(dataset), "mapInArrow") and hasattr(dataset, "vertices"):
        if edges is not None:
            raise InputError("a GraphFrame brings its own edges; give no others")
        dataset, edges = dataset.vertices, dataset.edges
    for table in (dataset,) if edges is None else (dataset, edges):
        if not hasattr(type(table), "mapInArrow"):
            raise TypeError(
                f"expected a Spark DataFrame, not {type(table).__module__}.{type(table).__name__}"
            )
    return Graph(dataset, edges)


@dataclass(frozen=True)
class Predictor:
    """What `transform` needs to know of the loss."""

    linear: bool
    negative_class: float | None  # -1 or 0 for a classifier, as its labels wrote it

    def sql(self) -> str:
        value = "aggregate(zip_with(slice(x, 1, size(features)), features, (w, a) -> w * a), "
        value += "element_at(x, -1), (total, term) -> total + term)"
        if self.negative_class is None:
            return value
        return f"case {value} > 0 when true then 1d when false then {self.negative_class:f}d end"


class NetworkLassoModel(Model, NetworkLassoParams, MLReadable, MLWritable):
    """Every node's x and cluster, and the rule that extends them to new nodes."""

    def __init__(self, fitted: Fitted, summary: FitSummary, predictor: Predictor) -> None:
        super().__init__()
        self._fitted, self._predictor = fitted, predictor
        self.summary = summary

    @property
    def nodes(self) -> DataFrame:
        """One row a node: id, x (in the features' own units; null if undetermined), cluster."""
        return self._fitted.nodes

    def transform(
        self, dataset: Any, params: Any = None, *, edges: DataFrame | None = None
    ) -> DataFrame:
        """Add x, cluster and, for a linear loss, the prediction to every row.

        A node of the fit gets its own x. A new node gets the Weber point of its fitted neighbours:
        those that `edges` names, or else the nearest by the fit's coordinates or time.
        """
        graph: Any = tables_of(dataset, edges)
        return super().transform(graph, params)

    def _transform(self, dataset: Any) -> DataFrame:
        table, edges = tables_of(dataset, None)
        columns = Columns(table, "the table")
        added = {"xCol": "x", "clusterCol": "cluster"}
        if self._predictor.linear:
            added["predictionCol"] = self._predictor.sql()
        names = [field.name for field in columns.fields]
        for param in added:
            if self._get(param).lower() in map(str.lower, names):
                raise InputError(
                    f"the table already has a column {self._get(param)!r}; "
                    f"set {param} to another name"
                )
            names.append(self._get(param))
        selection = self._available(columns, with_edges=edges is not None)
        rows = self._fitted.annotate(columns, selection, edges, self._get("combine"))
        return rows.selectExpr(*columns.aliases, *added.values()).toDF(*names)

    def _available(self, columns: Columns, with_edges: bool) -> Selection:
        """The fit's columns, less those that this table neither needs nor has."""
        selection = self._selection()

        def has(*names: str | None) -> bool:
            return all(name is not None and name in columns for name in names)

        placed = self._fitted.places is not None and not with_edges
        by_content = placed and (self._fitted.made_ids or not has(selection.id))
        if by_content:
            selection = replace(selection, id=None)
        elif not (placed and has(*selection.place_columns)):
            selection = replace(selection, coordinates=(), time=None, key=None)
        # Ids that were made from the features, and between twins the label, are made again.
        recognises = by_content and self._fitted.made_ids and has(*selection.features)
        return replace(
            selection,
            features=selection.features if self._predictor.linear or recognises else (),
            label=selection.label if recognises and has(selection.label) else None,
        )

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader()


class _Writer(MLWriter):
    def __init__(self, model: NetworkLassoModel) -> None:
        super().__init__()
        self.model = model
        self.session(model.nodes.sparkSession)

    def save(self, path: str) -> None:
        model, fitted = self.model, self.model._fitted
        metadata: dict[str, Any] = {
            "uid": model.uid,
            "params": model._plain_params(),
            "summary": model.summary.to_dict(),
            "predictor": asdict(model._predictor),
            "fitted": fitted.metadata(),
        }
        stored = storage.Stored(metadata, fitted.tables())
        stored = storage.save(self.sparkSession, stored, fspath(path), self.shouldOverwrite)
        model._fitted = Fitted.restore(metadata["fitted"], stored.tables)


class _Reader(MLReader[NetworkLassoModel]):
    def load(self, path: str) -> NetworkLassoModel:
        stored = storage.load(self.sparkSession, fspath(path))
        metadata = stored.metadata
        model = NetworkLassoModel(
            Fitted.restore(metadata["fitted"], stored.tables),
            FitSummary.from_dict(metadata["summary"]),
            Predictor(**metadata["predictor"]),
        )
        return model._resetUid(metadata["uid"]).setParams(**metadata["params"])
