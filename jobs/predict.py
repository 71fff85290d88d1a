"""`nl-spark predict` for spark-submit; it takes the same arguments."""

import sys

from nl_spark.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
