"""Where a job publishes: a folder that is swapped, or tables whose rows carry a run's id."""

from pyspark.sql import SparkSession

from nl_spark.cli.locations import (
    Location,
    Table,
    data_files,
    default_file_system,
    is_delta,
    resolve,
)
from nl_spark.cli.publishing import swap
from nl_spark.cli.publishing.results import MODEL, NODES
from nl_spark.cli.publishing.runs import Runs
from nl_spark.cli.publishing.stores import RUN
from nl_spark.cli.publishing.swapped import Swapped
from nl_spark.ml import NetworkLassoModel

Output = Swapped | Runs


def output_at(spark: SparkSession, location: Location | Table, file_format: str | None) -> Output:
    # A Delta table keeps its history and its readers only if it stays where it is.
    if isinstance(location, Location) and location.renames and file_format != "delta":
        return Swapped(location, file_format)
    return Runs(spark, location, file_format)


def load_model(spark: SparkSession, output: str) -> NetworkLassoModel:
    """The model that a fit published, given that fit's `--output`; or one that was saved there."""
    location = resolve(output, default_file_system(spark))
    if isinstance(location, Table):
        return Runs(spark, location, None).load_model()
    location.check_readable()
    if location.scheme == "file":
        swap.restore(location)
    if is_delta(spark, (location / NODES).pattern):
        return Runs(spark, location, "delta").load_model()
    files = data_files(spark, location / MODEL)
    if any(f"/{MODEL}/{RUN}=" in file for file in files):
        return Runs(spark, location, None).load_model()
    return NetworkLassoModel.load((location / MODEL if files else location).uri)
