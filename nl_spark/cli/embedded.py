"""A Spark of the job's own on this machine, for users who have configured no cluster."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain
from pathlib import Path

from pyspark.sql import SparkSession

from nl_spark.cli.failures import EXIT_CODES

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
CATALOG, WAREHOUSE = "spark.sql.catalogImplementation", "spark.sql.warehouse.dir"
#: Up to this many bytes of input, a job is over before the JVM's optimising compiler pays off.
SMALL = 5_000_000
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"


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


@contextmanager
def embedded(
    start: Callable[[Mapping[str, str]], SparkSession],
    settings: Mapping[str, str],
    inputs: Sequence[str],
) -> Iterator[SparkSession]:
    """Run Spark on loopback. What it prints goes to a file, kept after an unexpected error."""
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP=LOOPBACK)
    if are_small(inputs):  # The user's own options come later, and so prevail.
        os.environ["SPARK_SUBMIT_OPTS"] = f"{QUICK_START} {os.getenv('SPARK_SUBMIT_OPTS', '')}"
    scratch = Path(tempfile.mkdtemp(prefix="nl-spark-"))
    spark_log = scratch / "spark.log"
    defaults = embedded_settings(scratch)
    if CATALOG in settings:  # Its tables must outlive the scratch folder.
        del defaults[WAREHOUSE]
    keep = False
    try:
        with _output_to(spark_log):
            spark = start({**defaults, **settings})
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


def are_small(paths: Sequence[str]) -> bool:
    """Whether these are known to be local files or folders that hold little."""
    files = (file for path in map(Path, paths) for file in chain([path], path.rglob("*")))
    with suppress(OSError, ValueError):
        sizes = accumulate(file.stat().st_size for file in files)
        return bool(paths) and all(total <= SMALL for total in sizes)
    return False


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
