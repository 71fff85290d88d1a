"""The Spark session of a job: the caller's, a configured cluster's, or an embedded local one."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from nl_spark.cli.failures import EXIT_CODES, SetupError

log = logging.getLogger(__name__)

APP_NAME = "nl-spark"
LOOPBACK = "127.0.0.1"
CATALOG, WAREHOUSE = "spark.sql.catalogImplementation", "spark.sql.warehouse.dir"
SUBMITTED = "PYSPARK_GATEWAY_PORT"  # Set by spark-submit.


@contextmanager
def spark_session(settings: Mapping[str, str], *, catalog: bool = False) -> Iterator[SparkSession]:
    """Yield a session. One that was running already is neither changed nor stopped.

    With `catalog`, a new one gets the lasting catalog that Spark's own shells have.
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
        with _embedded({**lasting, **settings}) as spark:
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


def embedded_settings(scratch: Path) -> dict[str, str]:
    """Settings for one machine: private to it, and with no work that only a cluster needs."""
    return {
        "spark.master": os.environ.get("MASTER") or "local[*]",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        # The solver's arrays live in the Python workers, outside this heap.
        "spark.driver.memory": os.environ.get(
            "SPARK_DRIVER_MEMORY", f"{max(1024, _memory_bytes() // 3 >> 20)}m"
        ),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        CATALOG: "in-memory",
        WAREHOUSE: str(scratch / "warehouse"),
        "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
        "spark.sql.session.timeZone": "UTC",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }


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


@contextmanager
def _embedded(settings: Mapping[str, str]) -> Iterator[SparkSession]:
    """Run Spark on loopback. What it prints goes to a file, kept after an unexpected error."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP=LOOPBACK)
    scratch = Path(tempfile.mkdtemp(prefix="nl-spark-"))
    spark_log = scratch / "spark.log"
    defaults = embedded_settings(scratch)
    if CATALOG in settings:  # Its tables must outlive the scratch folder.
        del defaults[WAREHOUSE]
    keep = False
    try:
        with _output_to(spark_log):
            spark = _start({**defaults, **settings})
        with spark:
            yield spark
    except Exception as error:
        keep = not isinstance(error, tuple(EXIT_CODES))
        raise
    finally:
        if keep:
            log.error("Spark's own log is in %s", spark_log)
        else:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Send to a file all that processes started here will ever print.

    The JVM warns before it reads any logging settings, so those cannot silence it.
    """
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with path.open("ab") as file:
            for stream in originals:
                os.dup2(file.fileno(), stream)
        yield
    finally:
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)


def _memory_bytes() -> int:
    """The machine's memory, or its container's share."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for cgroup in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            limits.append(int(Path("/sys/fs/cgroup", cgroup).read_text()))
    return min(limits, default=0)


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
