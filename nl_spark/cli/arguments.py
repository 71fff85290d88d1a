"""The command line. A flag of the estimator is stored under the name of its parameter."""

import argparse
import csv
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from nl_spark.cli.configuration import flags_in
from nl_spark.errors import InputError

TABLE = "table:"  # Before a name, in place of a path.
INPUTS = ("nodes", "edges", "model", "warm_start")
RIVALS = ({"--lambda", "--clusters"}, {"--lambdas", "--growth"})


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the flags of the configuration file and then the given ones, which so prevail."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser, jobs = _parsers(helping=not {"-h", "--help"}.isdisjoint(argv))
    finder = _Parser(prog=parser.prog, add_help=False, allow_abbrev=False)
    finder.add_argument("--config")
    path = finder.parse_known_args(argv)[0].config
    if path is not None and argv[0] in jobs:
        given = {_flag(word) for word in argv}
        overruled = {flag for rivals in RIVALS if rivals & given for flag in rivals}
        stored = flags_in(path, jobs[argv[0]]._option_string_actions)
        argv[1:1] = [word for word in stored if _flag(word) not in overruled]
    return parser.parse_args(argv)


def inputs(args: argparse.Namespace) -> list[str]:
    return [place for flag in INPUTS if (place := getattr(args, flag, None))]


def names_a_table(args: argparse.Namespace) -> bool:
    return any(
        place.startswith(TABLE) for place in [*inputs(args), args.checkpoint or "", args.output]
    )


def _flag(word: str) -> str:
    return word.partition("=")[0]


def _parsers(helping: bool) -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    """The command's parser, and each job's."""
    parser = _Parser(prog="nl-spark", description="The network lasso on Apache Spark.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        job = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        _add_files(job)
        return job

    fit = command("fit", "give every node a model and a cluster")
    _add_problem(fit, helping)
    fit.add_argument(
        "--warm-start",
        metavar="DIR",
        help="an earlier fit's output, or this one's: start there and keep its cluster labels",
    )
    fit.add_argument(
        "--allow-shrink",
        dest="allowShrink",
        action=argparse.BooleanOptionalAction,
        help="publish although under half of the warm start's nodes or labelled rows remain",
    )
    group = fit.add_argument_group("lambda (default: the warm start's, or the best held out)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--lambda", dest="lam", type=float, metavar="L", help="the strength of the edge penalty")
    add("--clusters", type=int, metavar="N", help="find the lambda that leaves N clusters")

    path = command("path", "solve at many values of lambda")
    _add_problem(path, helping)
    group = path.add_argument_group("lambda (default: a geometric series up to consensus)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--lambdas", type=numbers, metavar="L1,L2", help="the values to solve at")
    add("--growth", type=float, default=2.0, metavar="G", help="the series' ratio (default: 2)")

    predict = command("predict", "apply a fitted model to rows, of new nodes or fitted ones")
    predict.add_argument("--model", required=True, metavar="DIR", help="the output of a fit")
    return parser, commands.choices


def _add_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("files (table:NAME can stand for any PATH or DIR)").add_argument
    add("--config", metavar="FILE", help="TOML whose keys are these flags; given flags prevail")
    add("--nodes", required=True, metavar="PATH", help="Parquet, CSV, JSON lines or Delta")
    add("--edges", metavar="PATH", help="the same; columns src, dst and perhaps weight")
    add("--output", required=True, metavar="DIR", help="a new folder, or an earlier output")
    add("--output-format", choices=["parquet", "csv", "json", "delta"], help="default: parquet")
    add("--checkpoint", metavar="DIR", help="for the state of a run (default: beside the output)")
    add("--edge-columns", type=names, metavar="A,B", help="for an edge list with no header")
    for name, mark in [("comma", ","), ("point", ".")]:
        purpose = f"in CSV, 1{mark}234 is less than 2"
        add(f"--decimal-{name}", dest="decimal", action="store_const", const=mark, help=purpose)
    for flag, purpose in [
        ("--csv", "an option of Spark's CSV reader, such as nullValue=NA"),
        ("--json", "an option of Spark's JSON reader, such as allowComments=true"),
        ("--conf", "a Spark setting, such as spark.driver.memory=8g"),
    ]:
        add(flag, action="append", default=[], type=setting, metavar="KEY=VALUE", help=purpose)


def _add_problem(parser: argparse.ArgumentParser, helping: bool) -> None:
    def known(kind: str) -> str:
        """Only for the help, since importing the solver would delay the answer to a wrong flag."""
        return ", ".join(import_module(f"nl_spark.{kind}").NAMES) if helping else ""

    parser.add_argument("--report", metavar="FILE", help="write plots as one HTML file")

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
    add("--weight", dest="weightCol", metavar="COL", help="how much a row counts")
    add("--exposure", dest="exposureCol", metavar="COL", help="what a poisson count is out of")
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
        help=f"{known('losses')}, or your own as MODULE:ATTRIBUTE "
        "(default: least-squares given --label, else squared-distance)",
    )
    add("--ridge", type=float, metavar="R", help="the weight of the squared slopes")
    add("--mu", type=float, metavar="M", help="the weight of the norm in sparse-distance")
    add("--delta", type=float, metavar="D", help="the error beyond which the huber loss is linear")
    add(
        "--standardization",
        action=argparse.BooleanOptionalAction,
        help="put the features on one scale (default: for a regression or classifier, and "
        "without a lambda for several --features)",
    )
    add("--shared", type=names, metavar="A,B", help="entries of x that all nodes have in common")
    for side in ("lower", "upper"):
        purpose = f"the {side} bound of an entry of x, or without NAME= of all"
        add(f"--{side}", action="append", default=[], type=bound, metavar="NAME=V", help=purpose)
    add(
        "--penalty",
        metavar="NAME",
        help=f"{known('penalties')}, or your own as MODULE:ATTRIBUTE (default: norm)",
    )
    add("--knee", type=float, metavar="K", help="where the huber penalty turns linear")
    add("--eps", type=float, metavar="E", help="the scale of the non-convex log penalty")

    add = parser.add_argument_group("solver").add_argument
    add("--tol", type=float, metavar="T", help="the relative duality gap to reach (default: 1e-6)")
    add("--max-iter", dest="maxIter", type=int, metavar="N", help="the limit on iterations")
    add("--blocks", type=int, metavar="B", help="cut the graph into B blocks (default: by size)")
    add(
        "--hold-out",
        dest="holdOut",
        metavar="WHAT",
        help="score on nodes or rows (default: rows if most nodes have several)",
    )
    add("--seed", type=int, metavar="N", help="decides what is held out")


def names(text: str) -> list[str]:
    """Split as a line of CSV, so that a name can hold a comma."""
    found = [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    if not (found and all(found)):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty column name")
    return found


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def bound(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    return name, float(value)


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key, value
