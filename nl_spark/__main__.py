"""`python -m nl_spark` is the `nl-spark` command."""

from nl_spark.cli import main

if __name__ == "__main__":
    main()
