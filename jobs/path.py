"""`nl-spark path` for spark-submit; it takes the same arguments."""

import sys

from nl_spark.cli import main

if __name__ == "__main__":
    main(["path", *sys.argv[1:]])
