"""The Spark session of a job: the caller's, a configured cluster's, or an embedded local one."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from nl_spark.cli.embedded import CATALOG, embedded
from nl_spark.cli.failures import SetupError

log = logging.getLogger(__name__)

APP_NAME = "nl-spark"
SUBMITTED = "PYSPARK_GATEWAY_PORT"  # Set by spark-submit.


@contextmanager
def spark_session(
    settings: Mapping[str, str], *, catalog: bool = False, inputs: Sequence[str] = ()
) -> Iterator[SparkSession]:
    """Yield a session. One that was running already is neither changed nor stopped.

    With `catalog`, a new one gets the lasting catalog that Spark's own shells have. An embedded one
    is tuned to the size of the `inputs`.
    """
    remote = "SPARK_REMOTE" in os.environ or "spark.remote" in settings
    lasting = {CATALOG: "hive"} if catalog and not remote else {}
    if running := _running_session():
        if settings:
            log.warning("--conf is ignored, because Spark is running already")
        yield running
    elif cluster_is_configured(settings):
        with _start({**lasting, **settings}) as spark:
            _hide_spark_info_lines(spark)
            yield spark
    else:
        with embedded(_start, {**lasting, **settings}, inputs) as spark:
            yield spark


def on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def cluster_is_configured(settings: Mapping[str, str]) -> bool:
    """Whether the user has said where Spark runs, in any of the ways that Spark accepts."""
    if SUBMITTED in os.environ or "SPARK_REMOTE" in os.environ or "spark.remote" in settings:
        return True
    if master := settings.get("spark.master") or os.environ.get("MASTER"):
        return not re.fullmatch(r"local(\[.*\])?", master)
    stated = [os.environ.get("PYSPARK_SUBMIT_ARGS", "")]
    home = os.environ.get("SPARK_HOME", pyspark.__path__[0])
    with suppress(OSError):
        defaults = Path(os.environ.get("SPARK_CONF_DIR", f"{home}/conf"), "spark-defaults.conf")
        stated.append(defaults.read_text("latin-1"))
    return bool(re.search(r"(^\s*spark\.|--)(master|remote)\b", "\n".join(stated), re.MULTILINE))


def _running_session() -> SparkSession | None:
    if on_databricks():
        return SparkSession.builder.getOrCreate()
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    return None


def _start(settings: Mapping[str, str]) -> SparkSession:
    try:
        return SparkSession.builder.appName(APP_NAME).config(map=dict(settings)).getOrCreate()
    except PySparkRuntimeError as error:
        if "JAVA_GATEWAY_EXITED" in str(error):
            check_java()
        raise


def _hide_spark_info_lines(spark: SparkSession) -> None:
    """spark-submit logs at INFO, which buries the progress; a level the user chose stands."""
    if SUBMITTED in os.environ and "SPARK_REMOTE" not in os.environ:
        java_options = spark.conf.get("spark.driver.extraJavaOptions", None) or ""
        if not spark.conf.get("spark.log.level", None) and "log4j" not in java_options:
            spark.sparkContext.setLogLevel("ERROR")


def check_java() -> None:
    """Raise if Java is the reason that Spark did not start."""
    needed = 17 if int(pyspark.__version__.split(".")[0]) >= 4 else 8
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True).stderr if java else b""
    version = re.search(rb'version "(?:1\.)?(\d+)', banner)
    if version and int(version[1]) >= needed:
        return
    found = f"Java {int(version[1])}" if version else "no Java"
    where = f"in JAVA_HOME ({home})" if home else "on the PATH"
    raise SetupError(
        f"Spark needs Java {needed} or later, and there is {found} {where}: install Java 17 "
        "(apt install openjdk-17-jre-headless, or brew install --cask temurin@17)"
    )
