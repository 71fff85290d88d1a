"""The command line. A flag of the estimator is stored under the name of its parameter."""

import argparse
import csv
from collections.abc import Sequence
from typing import NoReturn

from nl_spark.errors import InputError

LOSSES = "squared-distance, absolute-distance, sparse-distance, least-squares, hinge, logistic"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="nl-spark", description="The network lasso on Apache Spark.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        job = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        _add_files(job)
        return job

    fit = command("fit", "give every node a model and a cluster")
    _add_problem(fit)
    group = fit.add_argument_group("lambda (default, given --label: the best held-out score)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--lambda", dest="lam", type=float, metavar="L", help="the strength of the edge penalty")
    add("--clusters", type=int, metavar="N", help="find the lambda that leaves N clusters")

    path = command("path", "solve at many values of lambda")
    _add_problem(path)
    group = path.add_argument_group("lambda (default: a geometric series up to consensus)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--lambdas", type=numbers, metavar="L1,L2", help="the values to solve at")
    add("--growth", type=float, default=2.0, metavar="G", help="the series' ratio (default: 2)")

    predict = command("predict", "apply a fitted model to rows, of new nodes or fitted ones")
    predict.add_argument("--model", required=True, metavar="DIR", help="the output of a fit")
    return parser.parse_args(argv)


def _add_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("files").add_argument
    add("--nodes", required=True, metavar="PATH", help="Parquet or CSV, a file or a folder")
    add("--edges", metavar="PATH", help="the same; columns src, dst and perhaps weight")
    add("--output", required=True, metavar="DIR", help="a new folder, or an earlier output")
    add("--decimal-comma", action="store_true", help="numbers in CSV are written like 1234,5")
    for flag, purpose in [
        ("--csv", "an option of Spark's CSV reader, such as nullValue=NA"),
        ("--conf", "a Spark setting, such as spark.driver.memory=8g"),
    ]:
        add(flag, action="append", default=[], type=setting, metavar="KEY=VALUE", help=purpose)


def _add_problem(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add(
        "--features",
        dest="featuresCols",
        required=True,
        type=names,
        metavar="A,B",
        help="numeric columns, or one array or vector column",
    )
    add("--label", dest="labelCol", metavar="COL", help="an empty label marks an unlabelled row")
    add("--id", dest="idCol", metavar="COL", help="rows that share it are one node (default: id)")
    add("--src", dest="srcCol", metavar="COL", help="one end of an edge (default: src)")
    add("--dst", dest="dstCol", metavar="COL", help="its other end (default: dst)")
    add("--edge-weight", dest="edgeWeightCol", metavar="COL", help="default: weight, or else 1")
    add("--combine", metavar="RULE", help="for a repeated edge's weights: sum, mean, min or max")

    add = parser.add_argument_group("a graph built from columns, in place of --edges").add_argument
    add("--latitude", dest="latitudeCol", metavar="COL", help="in degrees; needs --longitude")
    add("--longitude", dest="longitudeCol", metavar="COL", help="in degrees")
    add("--coordinates", dest="coordinatesCols", type=names, metavar="A,B", help="Euclidean")
    add("--neighbours", type=int, metavar="K", help="link each node to its K nearest")
    add("--weighting", metavar="NAME", help="how a distance becomes a weight")
    add("--time", dest="timeCol", metavar="COL", help="link each node to the next in time")
    add("--key", dest="keyCol", metavar="COL", help="with --time: one chain for each value")

    add = parser.add_argument_group("cost and penalty").add_argument
    add(
        "--loss",
        metavar="NAME",
        help=f"{LOSSES}, or your own as MODULE:ATTRIBUTE "
        "(default: least-squares given --label, else squared-distance)",
    )
    add("--ridge", type=float, metavar="R", help="the weight of a node's squared slopes")
    add("--mu", type=float, metavar="M", help="the weight of the norm in sparse-distance")
    add(
        "--no-standardization",
        dest="standardization",
        action="store_false",
        help="leave the features of a regression or classifier in their own units",
    )
    add("--penalty", metavar="NAME", help="norm (default), or the non-convex log")
    add("--eps", type=float, metavar="E", help="the scale of the log penalty")

    add = parser.add_argument_group("solver").add_argument
    add("--tol", type=float, metavar="T", help="the relative duality gap to reach (default: 1e-6)")
    add("--max-iter", dest="maxIter", type=int, metavar="N", help="the limit on iterations")
    add("--blocks", type=int, metavar="B", help="cut the graph into B blocks (default: by size)")
    add("--hold-out", dest="holdOut", metavar="WHAT", help="score on nodes (default) or rows")
    add("--seed", type=int, metavar="N", help="decides what is held out")


def names(text: str) -> list[str]:
    """Split as a line of CSV, so that a name can hold a comma."""
    found = [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    if not (found and all(found)):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty column name")
    return found


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key, value
