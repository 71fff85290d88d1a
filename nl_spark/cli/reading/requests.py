"""The columns that an estimator's parameters ask of the nodes and of the edges."""

from collections.abc import Mapping, Sequence
from typing import Any

from nl_spark.cli.locations import Location, Table
from nl_spark.cli.reading.columns import Kind, Request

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
    "weightCol": Kind.NUMBER,
    "exposureCol": Kind.NUMBER,
}


def node_request(
    location: Location | Table, params: Mapping[str, Any], has_edges: bool, lenient: bool
) -> Request:
    kinds = {}
    for param, kind in NODE_COLUMNS.items():
        names = params.get(param) or []
        kinds.update(dict.fromkeys([names] if isinstance(names, str) else names, kind))
    kinds[params.get("idCol") or "id"] = Kind.ID
    ids_can_be_made = not params.get("idCol") and not has_edges
    return Request(location, kinds, frozenset(kinds if lenient else ["id"] * ids_can_be_made))


def edge_request(
    location: Location | Table, params: Mapping[str, Any], header: Sequence[str]
) -> Request:
    weight = params.get("edgeWeightCol")
    kinds = {
        params.get("srcCol") or "src": Kind.ID,
        params.get("dstCol") or "dst": Kind.ID,
        weight or "weight": Kind.NUMBER,
    }
    return Request(location, kinds, frozenset([] if weight else ["weight"]), header)
