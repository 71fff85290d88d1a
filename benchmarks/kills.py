"""Kill the real job at 20 moments, each on another night, and look at its output after each.

Every night has other data and another lambda, so each part of the output tells which night wrote
it. The job carries on from its own output. At the end, a fit across blocks is killed and resumed.

    python benchmarks/kills.py
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

NODES, TIMED = 300, 10
# What appears in the staging folder as a run publishes, in order.
STAGED = [".", "nodes", "nodes/_SUCCESS", "edges", "metadata", "clusters", "clusters/_SUCCESS"]
STAGED += ["summary.json", "_nl_spark_files.json"]
QUICK_START = [
    "--conf=spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "--conf=spark.sql.codegen.wholeStage=false",
    "--conf=spark.sql.shuffle.partitions=1",
]


def start(folder: Path, night: int, *flags: str) -> subprocess.Popen:
    """Three levels with noise, whose mean is the night's number."""
    noise = np.random.default_rng(0).normal(size=(NODES, 2))
    values = 20 * (np.arange(NODES) * 3 // NODES)[:, None] + noise
    nodes = pd.DataFrame(values - values.mean(axis=0) + night, columns=["a", "b"])
    nodes.to_csv(folder / "nodes.csv", index_label="id")
    ids = np.arange(NODES - 7)
    edges = pd.DataFrame({"src": np.tile(ids, 2), "dst": np.concatenate([ids + 1, ids + 7])})
    edges.to_csv(folder / "edges.csv", index=False)
    job = "fit --nodes nodes.csv --edges edges.csv --features a,b --output out --warm-start out"
    command = [sys.executable, "-m", "nl_spark", *job.split(), *QUICK_START]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            [*command, "--lambda", str(3 + night / 1000), *flags],
            cwd=folder,
            env=os.environ
            | {"TMPDIR": str(folder / "tmp"), "SPARK_LOCAL_DIRS": str(folder / "tmp")},
            stdout=log,
            preexec_fn=os.setpgrp,
        )


def kill_when(job: subprocess.Popen, due: Callable[[], bool], output: Path) -> None:
    """Kill the job and its JVM when due. A moment can pass unseen; then, just after the swap."""
    inode = output.stat().st_ino
    with suppress(FileNotFoundError):
        while job.poll() is None and not due() and output.stat().st_ino == inode:
            time.sleep(0.0005)
    with suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGKILL)
    assert job.wait() == -signal.SIGKILL, "the job ended before it was killed"


def night_of(output: Path) -> int:
    """The night that wrote the output, which must be whole and all of that night."""
    listed = json.loads((output / "_nl_spark_files.json").read_text())
    present = [str(path.relative_to(output)) for path in output.rglob("*")]
    assert sorted([*listed, "_nl_spark_files.json"]) == sorted(present), "files are missing"
    nodes, clusters = pd.read_parquet(output / "nodes"), pd.read_parquet(output / "clusters")
    assert len(nodes) == clusters["size"].sum() == NODES, "rows are missing"
    model = json.loads("".join(part.read_text() for part in output.glob("metadata/part-*")))
    summary = json.loads((output / "summary.json").read_text())
    nights = [
        np.mean(np.stack(nodes.x)),
        np.average(np.stack(clusters.x)[:, 0], weights=clusters["size"]),
        *(1000 * (facts["lam"] - 3) for facts in (summary, model["summary"])),
    ]
    assert len(set(map(round, nights))) == 1, f"the output is mixed: {nights}"
    return round(nights[0])


def moment(folder: Path, index: int, seconds: float) -> tuple[str, Callable[[], bool]]:
    if index < TIMED:
        delay = seconds * (index + 1) / (TIMED + 1)
        due = time.monotonic() + delay
        return f"after {delay:.1f} s", lambda: time.monotonic() > due
    if index < TIMED + len(STAGED):
        name, old = STAGED[index - TIMED], set(folder.glob(".out.staging-*"))
        return f"staged {name}", lambda: any(
            (staging / name).exists() for staging in set(folder.glob(".out.staging-*")) - old
        )
    return "swapped", lambda: False


def main(folder: Path) -> None:
    output, moments = folder / "out", TIMED + len(STAGED) + 1
    (folder / "tmp").mkdir()
    assert start(folder, 0).wait() == 0
    began = time.monotonic()
    assert start(folder, 1).wait() == 0
    seconds, last = time.monotonic() - began, 1

    for index in range(moments):
        night = index + 2
        name, due = moment(folder, index, seconds)
        kill_when(job := start(folder, night), due, output)
        if not output.exists():  # Only where folders cannot be exchanged.
            assert start(folder, night, "--label", "absent").wait() == 2
        found = night_of(output)
        assert found in (last, night), "the last good output is lost"
        print(f"night {night:2}, {name:30} exit {job.returncode:2}, output of night {found}")
        last = found

    night = moments + 2
    job = start(folder, night, "--blocks", "2", "--lambda", "0.5", "--tol", "1e-8")
    kill_when(job, lambda: ", round " in (folder / "log").read_text(), output)
    assert night_of(output) == last
    assert start(folder, night, "--blocks", "2", "--lambda", "0.5", "--tol", "1e-8").wait() == 0
    (resumed,) = (
        line for line in (folder / "log").read_text().splitlines() if "resuming a" in line
    )
    left = [path for path in folder.glob(".out.*") if any(path.iterdir())]
    assert not left, f"{left} were not removed"
    print(
        f"{moments} kills left no partial, mixed or lost output. Across blocks: {resumed.strip()}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
