"""The inputs and the output that a job's flags name."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from nl_spark.cli.arguments import INPUTS
from nl_spark.cli.failures import ConflictError
from nl_spark.cli.locations import default_file_system, locate, resolve
from nl_spark.cli.publishing import load_model, output_at
from nl_spark.cli.publishing.report import Report
from nl_spark.cli.publishing.results import Results
from nl_spark.cli.reading.columns import listing
from nl_spark.cli.reading.layout import Dialect
from nl_spark.cli.reading.requests import edge_request, node_request
from nl_spark.cli.reading.tables import naming_causes, read_tables
from nl_spark.distributed.checkpoints.keep import keeping
from nl_spark.errors import InputError
from nl_spark.ml import NetworkLassoModel

log = logging.getLogger(__name__)


class Files:
    def __init__(self, spark: SparkSession, args: Namespace) -> None:
        self.spark, self.args = spark, args
        default = default_file_system(spark)
        self.places = {
            flag: resolve(text, default)
            for flag in (*INPUTS, "checkpoint")
            if (text := getattr(args, flag, None)) is not None
        }
        self.output = output_at(spark, resolve(args.output, default), args.output_format)
        self.checkpoint = self.places.setdefault("checkpoint", self.output.checkpoint).uri
        self.carries_on = self.places.get("warm_start") == self.output.location
        for flag, place in self.places.items():
            if self.output.replaces(place) and not (flag == "warm_start" and self.carries_on):
                raise InputError(
                    f"--output {self.output.location} would replace "
                    f"--{flag.replace('_', '-')} {place}: name another output"
                )
        self.output.prepare()
        self.followed = self.output.version() if self.carries_on else None
        report = getattr(args, "report", None)  # Not Spark's to write, so a plain path is local.
        self.report = None if report is None else Report(locate(report, "file:///"), self.output)

    def model(self) -> NetworkLassoModel:
        return load_model(self.spark, self.args.model)

    def warm_start(self) -> NetworkLassoModel | None:
        if self.carries_on and not self.followed:
            log.warning("nothing is published in %s yet: starting cold", self.output.location)
        elif "warm_start" in self.places:
            return load_model(self.spark, self.args.warm_start)
        return None

    def read(
        self, params: Mapping[str, Any], *, lenient: bool = False, text_ids: bool = False
    ) -> tuple[DataFrame, DataFrame | None]:
        """The nodes and the edges. `lenient` leaves it to the model to miss a column of nodes."""
        args, has_edges = self.args, "edges" in self.places
        requests = [node_request(self.places["nodes"], params, has_edges, lenient)]
        if has_edges:
            requests.append(edge_request(self.places["edges"], params, args.edge_columns or ()))
        dialect = Dialect(dict(args.csv), dict(args.json), args.decimal)
        nodes, *rest = read_tables(self.spark, requests, dialect, text_ids=text_ids)
        log.info("opened %s", " and ".join(str(request.location) for request in requests))
        if not rest:
            return nodes, None
        edges = rest[0]
        if len(edges.columns) > 2 and not set(requests[1].kinds) <= set(edges.columns):
            log.warning(
                "every edge has weight 1: name one of %s with --edge-weight to change that",
                listing([name for name in edges.columns if name not in requests[1].kinds]),
            )
        return nodes, edges

    def publish(self, results: Results, reported: object = None) -> None:
        with self.report.published(reported) if self.report else nullcontext():
            self.output.publish(results, self._check_succession)
        log.info("wrote %s", self.output.location)

    def _check_succession(self) -> None:
        """Two runs that carried on from the same output would give one label to two clusters."""
        if self.carries_on and self.output.version() != self.followed:
            raise ConflictError(self.output.location)


@contextmanager
def opened(spark: SparkSession, args: Namespace) -> Iterator[Files]:
    """Surround a job's work. Its checkpoints stay until it has published."""
    with naming_causes():
        files = Files(spark, args)
        with keeping(spark, files.checkpoint, whole=True):
            yield files
