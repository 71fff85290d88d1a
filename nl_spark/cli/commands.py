"""The three jobs: each reads its tables, calls the estimator or the model, and publishes."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from nl_spark.cli.failures import NotConvergedError
from nl_spark.cli.files import Files
from nl_spark.cli.own_loss import import_loss
from nl_spark.ml import NetworkLasso, NetworkLassoModel
from nl_spark.solver import Summary

log = logging.getLogger(__name__)

NODES, ROWS, SUMMARY = "nodes", "rows", "summary.json"
ADDED = {"xCol": "x", "clusterCol": "cluster", "predictionCol": "prediction"}


def fit(spark: SparkSession, args: Namespace) -> None:
    params, files = _params(args), Files(spark, args)
    lasso = NetworkLasso(**params)
    with files.publishing() as output:
        nodes, edges = files.read(params)
        model = lasso.fit(nodes, edges=edges)
        _report([model.summary])
        model.save(output.location.uri)  # Its table of nodes is the job's.
        if params.get("idCol", "id") not in nodes.columns:  # Made-up ids alone tell nobody much.
            _transformed(model, nodes).write.parquet(output.uri(ROWS))
        output.write_json(SUMMARY, model.summary.to_dict())


def path(spark: SparkSession, args: Namespace) -> None:
    params, files = _params(args), Files(spark, args)
    lasso = NetworkLasso(**params)
    with files.publishing() as output:
        nodes, edges = files.read(params)
        result = lasso.path(nodes, edges=edges, lams=args.lambdas, growth=args.growth)
        _report(result.table)
        result.nodes.write.parquet(output.uri(NODES))
        table = [asdict(summary) for summary in result.table]
        output.write_json(SUMMARY, {"blocks": result.blocks, "names": result.names, "path": table})


def predict(spark: SparkSession, args: Namespace) -> None:
    files = Files(spark, args)
    with files.publishing() as output:
        model = NetworkLassoModel.load(files.inputs["model"].uri)
        params = {p.name: model.getOrDefault(p) for p in model.params if model.isSet(p)}
        text_ids = dict(model.nodes.dtypes)["id"] == "string"
        nodes, edges = files.read(params | {"labelCol": None}, lenient=True, text_ids=text_ids)
        counts = Observation()
        _transformed(model, nodes, edges).observe(
            counts, F.expr("count(*) as rows"), F.expr("count_if(x is null) as undetermined")
        ).write.parquet(output.uri(NODES))
        summary = dict(counts.get)
        log.info("%(rows)d rows, %(undetermined)d of them with no x", summary)
        output.write_json(SUMMARY, summary)


def _params(args: Namespace) -> dict[str, Any]:
    """The flags that are the estimator's parameters."""
    params = {
        name: value
        for name, value in vars(args).items()
        if value is not None and hasattr(NetworkLasso, name)
    }
    if ":" in params.get("loss", ""):
        params["loss"] = import_loss(params["loss"])
    return params


def _report(summaries: Sequence[Summary]) -> None:
    for summary in summaries:
        if summary.failure:
            raise NotConvergedError(summary.failure)
        log.info(
            "lambda %.6g: %s, objective %.8g, gap %s, clusters %d of %d nodes, rounds %d%s",
            summary.lam,
            summary.status,
            summary.objective,
            "unknown" if summary.gap is None else f"{summary.gap:.1e}",
            summary.clusters,
            summary.nodes,
            summary.rounds,
            "" if summary.score is None else f", held-out score {summary.score:.6g}",
        )


def _transformed(
    model: NetworkLassoModel, table: DataFrame, edges: DataFrame | None = None
) -> DataFrame:
    """The rows with the model's columns. An input column of the same name becomes input_NAME."""
    spare = {model.getParam(param): f"nl_spark_{name}" for param, name in ADDED.items()}
    added = model.transform(table, spare, edges=edges)
    renamed = dict(zip(spare.values(), ADDED.values(), strict=True))
    renamed |= {name: f"input_{name}" for name in table.columns if name.lower() in ADDED.values()}
    return added.toDF(*(renamed.get(name, name) for name in added.columns))
