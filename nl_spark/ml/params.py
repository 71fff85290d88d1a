"""The params that the estimator and its model share."""

from collections.abc import Callable
from dataclasses import fields
from os import PathLike, fspath
from typing import Any, TypeVar

from pyspark.ml.param import Param, Params, TypeConverters

from nl_spark import losses, penalties, registry
from nl_spark.graphs import Weighting
from nl_spark.ml import entries
from nl_spark.solver import Plan

Self = TypeVar("Self", bound="NetworkLassoParams")

_DEFAULTS = {
    "penalty": "norm",
    "featuresCol": "features",
    "idCol": "id",
    "srcCol": "src",
    "dstCol": "dst",
    "tol": Plan.tol,
    "seed": 0,
    "allowShrink": False,
    "xCol": "x",
    "clusterCol": "cluster",
    "predictionCol": "prediction",
    "neighbours": 10,
    "weighting": Weighting.kind,
}

#: In a stored model, this stands for a loss or a penalty that is the user's code.
OWN = "own"
CLASSES: dict[str, dict[str, Any]] = {"loss": losses.NAMES, "penalty": penalties.NAMES}
#: The params that are options of a loss or a penalty that is given by name.
OPTIONS = {"loss": ("ridge", "mu", "delta"), "penalty": ("eps", "knee")}


def _as_params(kind: str, part: Any) -> dict[str, Any]:
    """The JSON params that stand for a loss or a penalty object."""
    described = registry.describe(CLASSES[kind], part)
    if described is None:
        return {kind: OWN}
    options = {key: value for key, value in described.items() if key != "name"}
    defaults = {field.name: field.default for field in fields(part)}
    options = {key: value for key, value in options.items() if not (value is defaults[key] is None)}
    numbers = all(value is None or type(value) in (int, float) for value in options.values())
    if numbers and options.keys() <= set(OPTIONS[kind]):
        return {kind: part.name} | options
    return {kind: described}


def _name_or(kind: type) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, kind) else TypeConverters.toString(value)


def _location(value: Any) -> str:
    return TypeConverters.toString(fspath(value) if isinstance(value, PathLike) else value)


def _param(name: str, doc: str, converter: Callable[[Any], Any] = TypeConverters.toString) -> Param:
    return Param(Params._dummy(), name, doc, converter)


_number, _count = TypeConverters.toFloat, TypeConverters.toInt
_names = TypeConverters.toListString


class NetworkLassoParams(Params):
    loss = _param(
        "loss",
        "a name in losses.NAMES, or a loss; by default least-squares given a labelCol, "
        "else squared-distance",
        _name_or(losses.Loss),
    )
    ridge = _param("ridge", "weight of the squared slopes in a linear loss", _number)
    mu = _param("mu", "weight of the norm in the sparse-distance loss", _number)
    delta = _param("delta", "the error beyond which the huber loss is linear", _number)
    penalty = _param(
        "penalty", "a name in penalties.NAMES, or a penalty", _name_or(penalties.Penalty)
    )
    eps = _param("eps", "scale of the log penalty", _number)
    knee = _param("knee", "the difference beyond which the huber penalty is linear", _number)
    shared = _param("shared", "entries of x, by name, that all nodes have in common", _names)
    lowerBounds = _param(
        "lowerBounds", "on x: one number, one for each entry, or {name: number}", entries.to_bounds
    )
    upperBounds = _param("upperBounds", "on x, like lowerBounds", entries.to_bounds)
    lam = _param("lam", "lambda; without it, `clusters` or the held-out score decides", _number)
    clusters = _param("clusters", "choose the lambda that leaves this many clusters", _count)
    holdOut = _param(
        "holdOut",
        "score a lambda on held-out nodes or rows; by default rows if most nodes have several",
    )
    seed = _param("seed", "decides which fifth is held out", _count)
    standardization = _param(
        "standardization",
        "put the features on one scale; by default for a linear loss, and without a lambda for "
        "several featuresCols",
        TypeConverters.toBoolean,
    )
    allowShrink = _param(
        "allowShrink",
        "fit although under half of the warm start's nodes or labelled rows remain",
        TypeConverters.toBoolean,
    )
    tol = _param("tol", "bound on the relative duality gap", _number)
    maxIter = _param("maxIter", "limit on a solve's iterations", _count)
    blocks = _param("blocks", "parts to cut the graph into; by default as memory needs", _count)
    checkpoint = _param(
        "checkpoint", "a folder, or table:PREFIX, for state that outlives an executor", _location
    )

    idCol = _param("idCol", "node ids, integers or strings; rows that share one are one node")
    featuresCol = _param("featuresCol", "one column of arrays, ML vectors or numbers")
    featuresCols = _param("featuresCols", "numeric columns, in place of featuresCol", _names)
    labelCol = _param("labelCol", "labels; null where a row has none")
    weightCol = _param("weightCol", "how many observations a row stands for; 0 or more")
    exposureCol = _param("exposureCol", "what a poisson count was observed over, such as years")
    srcCol = _param("srcCol", "one end of an edge")
    dstCol = _param("dstCol", "the other end of an edge")
    edgeWeightCol = _param("edgeWeightCol", "edge weights; by default `weight` if present, else 1")
    combine = _param("combine", "sum, mean, min or max of the weights of a repeated edge")

    latitudeCol = _param(
        "latitudeCol", "degrees; with longitudeCol, links the nearest on the globe"
    )
    longitudeCol = _param("longitudeCol", "degrees")
    coordinatesCols = _param("coordinatesCols", "links the nearest by Euclidean distance", _names)
    timeCol = _param("timeCol", "links each node to the next in time")
    keyCol = _param("keyCol", "with timeCol, makes one chain for each key")
    neighbours = _param("neighbours", "how many nearest nodes each node links to", _count)
    weighting = _param(
        "weighting", "inverse, gaussian or uniform, or a Weighting", _name_or(Weighting)
    )

    xCol = _param("xCol", "where transform puts a row's x")
    clusterCol = _param("clusterCol", "where transform puts a row's cluster")
    predictionCol = _param("predictionCol", "where transform puts a linear model's prediction")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**_DEFAULTS)

    def setParams(self: Self, **params: Any) -> Self:
        """Set params by name. None restores the default."""
        for name, value in params.items():
            if not isinstance(getattr(type(self), name, None), Param):
                raise TypeError(f"{type(self).__name__} has no param {name!r}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def _get(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _plain_params(self) -> dict[str, Any]:
        """The params that were set, as JSON values. The user's own code is only marked."""
        plain = {param.name: self._get(param.name) for param in self.params if self.isSet(param)}
        if isinstance(plain.get("loss"), losses.Constrained):
            plain |= entries.as_params(plain["loss"])
        for kind in CLASSES:
            if not isinstance(plain.get(kind, ""), str):
                plain |= _as_params(kind, plain[kind])
            elif self._get(kind) == OWN:
                plain[kind] = OWN
        if isinstance(weighting := plain.get("weighting"), Weighting):
            plain["weighting"] = [weighting.kind, weighting.scale and float(weighting.scale)]
        return plain

    def _restore_params(self: Self, plain: dict[str, Any]) -> Self:
        plain = dict(plain)
        if isinstance(weighting := plain.get("weighting"), list):
            plain["weighting"] = Weighting(*weighting)
        for kind, classes in CLASSES.items():
            if isinstance(plain.get(kind), dict):
                plain[kind] = registry.restore(kind, classes, plain[kind])
            elif plain.get(kind) == OWN:  # not a value that could be set, but the default no longer
                self._setDefault(**{kind: plain.pop(kind)})
        return self.setParams(**plain)


def _add_accessors(name: str) -> None:
    """Give a param the getLam and setLam that users of pyspark.ml expect."""
    title = name[0].upper() + name[1:]
    setattr(NetworkLassoParams, f"get{title}", lambda self: self._get(name))
    setattr(NetworkLassoParams, f"set{title}", lambda self, value: self.setParams(**{name: value}))


for _name in [name for name, value in vars(NetworkLassoParams).items() if isinstance(value, Param)]:
    _add_accessors(_name)
