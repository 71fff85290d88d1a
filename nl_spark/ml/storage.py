"""The stored form of a model: a folder of Parquet and JSON, with no pickle and no code.

    nodes/      id, x, cluster
    places/     id, and point or time and key; only if the graph was built from columns
    metadata/   one line of JSON, written last: with it, a model is complete

Spark's readers and writers do all the work, so any file system that Spark reaches will do. They
cannot rename, so an overwrite first completes a copy in `staged/`, which has priority until the
folder itself is complete again.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from nl_spark.errors import InputError

FORMAT = 1
MODEL_CLASS = "nl_spark.ml.NetworkLassoModel"  # by which a PipelineModel finds the loader
_TABLES = ("nodes", "places")


@dataclass(frozen=True)
class Stored:
    metadata: dict[str, Any]
    tables: dict[str, DataFrame]


def save(spark: SparkSession, stored: Stored, path: str, overwrite: bool) -> Stored:
    """Write a model. Returns it with tables that outlive whatever the folder held before."""
    staged = f"{path}/staged"
    if not (overwrite and (_metadata(spark, staged) or _metadata(spark, path))):
        _write(spark, stored, path, "error")
        return stored
    # The model may have been loaded from the very files that are about to go.
    stored = Stored(
        stored.metadata, {name: table.localCheckpoint() for name, table in stored.tables.items()}
    )
    if interrupted := _read(spark, staged):
        _promote(spark, interrupted, path)
    _write(spark, stored, staged, "overwrite")
    _promote(spark, stored, path)
    return stored


def load(spark: SparkSession, path: str) -> Stored:
    stored = _read(spark, f"{path}/staged") or _read(spark, path)
    if stored is None:
        raise InputError(f"{path!r} holds no stored model")
    return stored


def _promote(spark: SparkSession, stored: Stored, path: str) -> None:
    _write(spark, stored, path, "overwrite")
    # The metadata goes first, so that a half-removed copy never counts as complete.
    for folder in ("staged/metadata", "staged"):
        _line(spark, "").limit(0).write.mode("overwrite").text(f"{path}/{folder}")


def _write(spark: SparkSession, stored: Stored, path: str, mode: str) -> None:
    line = json.dumps(
        {"class": MODEL_CLASS, "format": FORMAT, "tables": list(stored.tables), **stored.metadata}
    )
    try:
        for name, table in stored.tables.items():
            table.write.mode(mode).parquet(f"{path}/{name}")
        _line(spark, line).write.mode(mode).text(f"{path}/metadata")
    except AnalysisException as error:
        if "PATH_ALREADY_EXISTS" not in str(error):
            raise
        raise InputError(
            f"{path!r} already holds data; write().overwrite() replaces a model, and nothing else"
        ) from None


def _read(spark: SparkSession, path: str) -> Stored | None:
    metadata = _metadata(spark, path)
    if metadata is None:
        return None
    names = [name for name in _TABLES if name in metadata["tables"]]
    return Stored(
        metadata, {name: spark.read.parquet(_literal(f"{path}/{name}")) for name in names}
    )


def _metadata(spark: SparkSession, path: str) -> dict[str, Any] | None:
    """None if there is none; an error if it is somebody else's."""
    try:
        lines = spark.read.text(_literal(f"{path}/metadata")).take(1)
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        return None
    if not lines:
        return None
    try:
        metadata = json.loads(lines[0][0])
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or metadata.get("class") != MODEL_CLASS:
        raise InputError(f"{path!r} holds something other than a network lasso model")
    if metadata.get("format") != FORMAT:
        raise InputError(
            f"the model in {path!r} has format {metadata.get('format')!r}, "
            f"and this version reads format {FORMAT}"
        )
    return metadata


def _line(spark: SparkSession, text: str) -> DataFrame:
    return spark.range(0, 1, numPartitions=1).select(F.lit(text).alias("value"))


def _literal(path: str) -> str:
    """Spark's readers, unlike its writers, take these characters for wildcards."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
