"""CSV through Spark's reader: read as text, checked, and only then converted.

Spark's own conversion would turn 007 into 7 and a bad number into a null. Until the end the
columns are named c0, c1, ..., so that no text from a file or a flag is ever part of SQL.
"""

import csv
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from nl_spark.cli.columns import Kind, Request, listing
from nl_spark.errors import SHOWN, InputError, few

log = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
OPENING_LINES = 20
UNDECODED = "\ufffd"  # What Spark puts in place of bytes that are not of the stated encoding.
ENCODING_ADVICE = "save it as UTF-8, or pass --csv encoding=NAME"
READER_DEFAULTS = {
    "escape": '"',
    "ignoreLeadingWhiteSpace": "true",
    "ignoreTrailingWhiteSpace": "true",
}


@dataclass(frozen=True)
class Dialect:
    options: Mapping[str, str] = field(default_factory=dict)  # Those of Spark's CSV reader.
    decimal_comma: bool = False

    def option(self, *names: str) -> str | None:
        return next((value for key, value in self.options.items() if key.lower() in names), None)


def opening_lines(spark: SparkSession, pattern: str, dialect: Dialect) -> list[str]:
    """The first lines that are neither blank nor comments, each whole."""
    whole = {"sep": "\x1f", "quote": "\0", "header": "false", "mode": "PERMISSIVE"}
    reader = spark.read.options(**dialect.options).options(**whole).schema("line string")
    rows = reader.csv(pattern).head(OPENING_LINES)
    return [row.line.lstrip("\ufeff") for row in rows if row.line]


class CsvTable:
    """A file or folder of CSV. `inspect` must see it before it is `converted`."""

    def __init__(
        self,
        spark: SparkSession,
        request: Request,
        pattern: str,
        lines: Sequence[str],
        dialect: Dialect,
        several_files: bool,
    ) -> None:
        self.location, self.dialect = request.location, dialect
        separator, self.header = _find_header(request, lines, dialect)
        self.names = request.respell(self.header)
        self.cells = {name: f"c{index}" for index, name in enumerate(self.names)}
        self.kinds = {name: kind for name, kind in request.kinds.items() if name in self.cells}
        self.ids = [self.cells[name] for name, kind in self.kinds.items() if kind is Kind.ID]
        self.failed: set[str] = set()

        # Spark would skip each file's header unseen, and so mix up files whose columns are in
        # another order. Dropping lines that equal the first header leaves any other to be refused.
        ignored = ["", *["\x1f".join(filter(None, self.header)).lower()] * several_files]
        cells = list(self.cells.values())
        text = (
            spark.read.options(**READER_DEFAULTS)
            .options(**dialect.options)
            .options(sep=separator, header=not several_files)
            .options(mode="PERMISSIVE", columnNameOfCorruptRecord="malformed")
            .schema(", ".join(f"{cell} string" for cell in [*cells, "malformed"]))
            .csv(pattern)
        )
        # This reads every column, without which Spark does not count a row's fields.
        content = F.expr(f"lower(concat_ws(char(31), {', '.join(cells)}))")
        self.text = text.where(~content.isin(ignored) | F.expr("malformed rlike '[0-9]'"))

    def tests(self) -> list[str]:
        """Conditions on a row, as SQL, that decide whether and how the table is converted."""
        tests = ["malformed is not null"]
        for name, kind in self.kinds.items():
            cell = self.cells[name]
            tests += {
                Kind.ID: [_undecoded(cell), _not_integer(cell), _total(cell)],
                Kind.TEXT: [_undecoded(cell)],
                Kind.NUMBER: [self._not_number(cell)],
                Kind.TIME: [self._not_number(cell), _not_timestamp(cell)],
            }[kind]
        return tests

    def has_integer_ids(self) -> bool:
        return not any(_not_integer(cell) in self.failed for cell in self.ids)

    def converted(self, integer_ids: bool) -> DataFrame:
        if "malformed is not null" in self.failed:
            raise InputError(
                f"{self.location} has rows without the header's {len(self.header)} fields: "
                f"{few(self._examples('malformed', 'malformed is not null'))} (quote a value "
                "that holds the separator; for one with a line break, pass --csv multiLine=true)"
            )
        columns = [self._column(name, integer_ids) for name in self.names]
        return self.text.selectExpr(*columns).toDF(*self.names)

    def _column(self, name: str, integer_ids: bool) -> str:
        cell, kind = self.cells[name], self.kinds.get(name)
        if _undecoded(cell) in self.failed:
            raise InputError(
                f"column {name!r} of {self.location} has unreadable characters "
                f"({few(self._examples(cell, _undecoded(cell)))}): {ENCODING_ADVICE}"
            )
        if _total(cell) in self.failed:
            totals = few(self._examples(cell, _total(cell)))
            if _not_integer(cell) not in self.failed:
                raise InputError(f"{self.location} has a row of totals ({totals}): remove it")
            log.warning("%s in %s is taken for an id, not a row of totals", totals, self.location)
        if kind is Kind.ID and integer_ids:
            return f"try_cast({cell} as bigint)"
        if kind not in (Kind.NUMBER, Kind.TIME):
            return f"nullif({cell}, '')"
        if self._not_number(cell) not in self.failed:
            digits = f"replace({cell}, ',', '.')" if self.dialect.decimal_comma else cell
            return f"try_cast({digits} as double)"
        if kind is Kind.NUMBER:
            raise self._bad_numbers(name)
        if _not_timestamp(cell) in self.failed:
            raise InputError(
                f"column {name!r} of {self.location} must hold either numbers or times like "
                f"2024-03-31 18:30:00, not {few(self._examples(cell, _not_timestamp(cell)))}"
            )
        return f"try_cast({cell} as timestamp)"

    def _not_number(self, cell: str) -> str:
        # Stricter than a cast, which takes 12d and 5f for numbers.
        mark = "," if self.dialect.decimal_comma else "[.]"
        number = f"[+-]?([0-9]+({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
        return f"{cell} not rlike '^( *{number} *)?$'"

    def _bad_numbers(self, name: str) -> InputError:
        cell = self.cells[name]
        values = self._examples(cell, self._not_number(cell))
        where = ""
        if self.ids:
            ids = f"concat_ws(' - ', {', '.join(self.ids)})"
            where = f" (ids {few(self._examples(ids, self._not_number(cell)))})"
        if values[0].lower() in map(str.lower, self.header):
            advice = "every file needs one header, with the columns in the same order"
        elif self.dialect.decimal_comma:
            advice = "with --decimal-comma, write 1234,5"
        elif "," in values[0]:
            advice = "write 1234.5, or pass --decimal-comma for 1234,5"
        else:
            advice = "write 1234.5; if the text means a missing label, pass --csv nullValue=TEXT"
        return InputError(
            f"column {name!r} of {self.location} holds {few(values)} "
            f"in place of finite numbers{where}: {advice}"
        )

    def _examples(self, value: str, condition: str) -> list[str]:
        rows = self.text.where(condition).selectExpr(f"left({value}, 60)").head(SHOWN + 1)
        return [row[0] for row in rows]


def inspect(tables: Sequence[CsvTable]) -> None:
    """Run every table's tests, all in one query."""
    if not tables:
        return
    verdicts = [
        table.text.selectExpr(
            f"{index} as position",
            f"array({', '.join(f'bool_or({test})' for test in table.tests())}) as failed",
        )
        for index, table in enumerate(tables)
    ]
    for position, failed in reduce(lambda both, one: both.union(one), verdicts).collect():
        table = tables[position]
        table.failed = {test for test, found in zip(table.tests(), failed, strict=True) if found}


def _find_header(request: Request, lines: Sequence[str], dialect: Dialect) -> tuple[str, list[str]]:
    """The separator that makes the first line name the most wanted columns, and those names."""
    if not lines:
        raise InputError(f"{request.location} is empty")
    if UNDECODED in lines[0] and "\0" in lines[0]:
        raise InputError(f"{request.location} is neither Parquet nor text: {ENCODING_ADVICE}")
    stated = dialect.option("sep", "delimiter")
    separators = [stated.replace("\\t", "\t")] if stated else list(SEPARATORS)
    if len(separators[0]) != 1:
        raise InputError(f"the separator must be one character, not {stated!r}")

    def split(line: str) -> tuple[str, list[str]]:
        splits = [(sep, _fields(line, sep, dialect)) for sep in separators]
        return min(splits, key=lambda split: (len(request.missing(split[1])), -len(split[1])))

    separator, header = split(lines[0])
    if request.missing(header) and any(not request.missing(split(line)[1]) for line in lines[1:]):
        raise InputError(
            f"{request.location} has {listing(lines[:1])} above its header: "
            "remove the lines before the column names"
        )
    return separator, header


def _fields(line: str, separator: str, dialect: Dialect) -> list[str]:
    quote = (dialect.option("quote") or '"')[0]
    reader = csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True)
    return [name.strip() for name in next(reader, [])]


def _undecoded(cell: str) -> str:
    return f"contains({cell}, '{UNDECODED}')"


def _not_integer(cell: str) -> str:
    """True unless the text would come back as written from a 64-bit integer."""
    written = f"coalesce(cast(try_cast({cell} as bigint) as string), '')"
    return f"{cell} != {written} and not {_total(cell)}"


def _total(cell: str) -> str:
    return f"{cell} rlike '(?i)^(grand )?(totals?|sum):?$'"


def _not_timestamp(cell: str) -> str:
    return f"{cell} != '' and try_cast({cell} as timestamp) is null"
