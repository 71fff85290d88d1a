"""The files that a job's flags name, and the columns that an estimator's parameters ask of them."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from nl_spark.cli.columns import Kind, Request, listing
from nl_spark.cli.delimited import Dialect
from nl_spark.cli.locations import default_file_system, locate
from nl_spark.cli.publish import Folder, publishing
from nl_spark.cli.tables import naming_damaged_files, read_tables

log = logging.getLogger(__name__)

# A column that serves twice is read as the later kind.
NODE_COLUMNS = {
    "keyCol": Kind.TEXT,
    "timeCol": Kind.TIME,
    "latitudeCol": Kind.NUMBER,
    "longitudeCol": Kind.NUMBER,
    "coordinatesCols": Kind.NUMBER,
    "featuresCol": Kind.NUMBER,
    "featuresCols": Kind.NUMBER,
    "labelCol": Kind.NUMBER,
}


class Files:
    def __init__(self, spark: SparkSession, args: Namespace) -> None:
        self.spark = spark
        self.dialect = Dialect(dict(args.csv), args.decimal_comma)
        default = default_file_system(spark)
        self.output = locate(args.output, default)
        self.inputs = {
            flag: locate(path, default)
            for flag in ("nodes", "edges", "model")
            if (path := getattr(args, flag, None)) is not None
        }

    @contextmanager
    def publishing(self) -> Iterator[Folder]:
        """Surround a job's work, and yield the folder for its results."""
        with publishing(self.output, self.inputs.values()) as folder, naming_damaged_files():
            yield folder
        log.info("wrote %s", self.output)

    def read(
        self, params: Mapping[str, Any], *, lenient: bool = False, text_ids: bool = False
    ) -> tuple[DataFrame, DataFrame | None]:
        """The nodes and the edges. `lenient` leaves it to the model to miss a column of nodes."""
        requests = [self._node_request(params, lenient)]
        if "edges" in self.inputs:
            requests.append(self._edge_request(params))
        nodes, *rest = read_tables(self.spark, requests, self.dialect, text_ids=text_ids)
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

    def _node_request(self, params: Mapping[str, Any], lenient: bool) -> Request:
        kinds = {}
        for param, kind in NODE_COLUMNS.items():
            names = params.get(param) or []
            kinds.update(dict.fromkeys([names] if isinstance(names, str) else names, kind))
        kinds[params.get("idCol") or "id"] = Kind.ID
        ids_can_be_made = not params.get("idCol") and "edges" not in self.inputs
        optional = kinds if lenient else ["id"] * ids_can_be_made
        return Request(self.inputs["nodes"], kinds, frozenset(optional))

    def _edge_request(self, params: Mapping[str, Any]) -> Request:
        weight = params.get("edgeWeightCol")
        kinds = {
            params.get("srcCol") or "src": Kind.ID,
            params.get("dstCol") or "dst": Kind.ID,
            weight or "weight": Kind.NUMBER,
        }
        return Request(self.inputs["edges"], kinds, frozenset([] if weight else ["weight"]))
