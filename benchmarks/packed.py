"""Follow the manual's recipe for YARN, with two executor processes on this machine in its place.

It installs the package into a new environment, packs that, and submits a fit across two blocks with
conf/yarn.properties. The executors' only Python is the one they unpack. It takes a few minutes.

    python benchmarks/packed.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark

CHECKOUT = Path(__file__).resolve().parents[1]
LOOPBACK = "127.0.0.1"
RECIPE = """
"$0" -m venv packed && source packed/bin/activate
pip install --quiet --disable-pip-version-check . venv-pack
venv-pack --quiet -o environment.tar.gz
"$SPARK_HOME/bin/spark-submit" --properties-file conf/yarn.properties "$@"
"""
IN_PLACE_OF_YARN = {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.executor.instances": "2",
    "spark.executor.cores": "1",
    "spark.executor.memory": "1g",
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}
JOB = "jobs/fit.py --nodes nodes.csv --time id --features a --lambda 5 --blocks 2 --output out"


def main(folder: Path) -> None:
    for name in ("nl_spark", "conf", "jobs"):
        shutil.copytree(
            CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, folder)
    home = folder / "spark"  # Executors work under Spark's home, which should stay clean.
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__path__[0], name))

    # Two levels of 50 nodes each move towards each other by lambda / 50.
    pd.DataFrame({"a": np.repeat([0, 10], 50)}).to_csv(folder / "nodes.csv", index_label="id")
    variables = {k: v for k, v in os.environ.items() if "SPARK" not in k and k != "PYTHONPATH"}
    variables |= {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_SCALA_VERSION": next(home.glob("jars/spark-core_*")).name[11:15],
    }
    settings = [word for pair in IN_PLACE_OF_YARN.items() for word in ("--conf", "=".join(pair))]
    command = ["bash", "-ec", RECIPE, sys.executable, *settings, *JOB.split()]
    subprocess.run(command, cwd=folder, env=variables, check=True)

    x = np.concatenate(pd.read_parquet(folder / "out" / "nodes").sort_values("id").x.tolist())
    error = np.abs(x - np.repeat([0.1, 9.9], 50)).max()
    assert error < 1e-3, error
    executors = list(home.glob("work/*/*/environment/bin"))
    assert len(executors) == 2, executors
    print(f"Spark {pyspark.__version__}: two executors unpacked the environment; error {error:.0e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
