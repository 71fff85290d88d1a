"""The lines of a text file, and its rows as cells of text, both from Spark's CSV reader."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from nl_spark.cli.reading.layout import BLANKS, Dialect, Layout, is_comment

OPENING_LINES = 50
JOINER = "\x1f"  # The unit separator, which text does not hold.
DEFAULTS = {"escape": '"', "ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
FIXED = {"header": "false", "mode": "PERMISSIVE", "columnNameOfCorruptRecord": "malformed"}
#: How a line begins that may be a comment or a row: as in "# a b", or as in "#a b".
LOOSE, TIGHT = MARKS = ("loose", "tight")


def opening_lines(spark: SparkSession, pattern: str, dialect: Dialect) -> list[str]:
    """The first lines that are not blank."""
    rows = _lines(spark, pattern, dialect).head(OPENING_LINES)
    return [row.line.lstrip("\ufeff") for row in rows if row.line and not row.line.isspace()]


def cells(spark: SparkSession, pattern: str, layout: Layout, dialect: Dialect) -> DataFrame:
    """The columns c0, c1, ... and `malformed`, which holds a line with another number of them.

    Where comments can stand among the rows, `mark` is set for one that is shaped like a row.
    """
    names = [f"c{index}" for index in range(len(layout.header))]
    if layout.separator is BLANKS:
        words = F.regexp_extract_all("line", F.lit(r"\S+"), 0)
        text = _lines(spark, pattern, dialect)
        text = text.withColumn("words", words).selectExpr(
            *(f"get(words, {index}) as {name}" for index, name in enumerate(names)),
            f"if(size(words) = {len(names)}, null, line) as malformed",
        )
    else:
        reader = spark.read.options(**DEFAULTS).options(**dialect.csv).options(**FIXED)
        schema = ", ".join(f"{name} string" for name in [*names, "malformed"])
        text = reader.option("sep", layout.separator).schema(schema).csv(pattern)

    # Spark can skip only a first line, unseen, and would so mix up files whose columns are in
    # another order. Dropping the lines of the known preamble leaves any other to be refused.
    split = (dialect.split(line, layout.separator) for line in layout.preamble)
    known = ["", *(JOINER.join(filter(None, values)).lower() for values in split)]
    # This reads every column, without which Spark does not count a row's fields.
    content = F.expr(f"lower(concat_ws(char({ord(JOINER)}), {', '.join(names)}))")
    malformed = F.coalesce("malformed", F.lit(""))
    skipped = (content.isin(known) & ~malformed.rlike("[0-9]")) | malformed.isin(
        list(layout.preamble)
    )
    commented = layout.headless or layout.separator is BLANKS
    if commented or any(map(is_comment, layout.preamble)):
        skipped |= malformed.rlike(r"^\s*#")
    mark = mark_of("c0") if commented else "string(null)"
    return text.where(~skipped).withColumn("mark", F.expr(mark))


def mark_of(cell: str) -> str:
    """One of the MARKS, or null for text that does not begin with #."""
    form = rf"if({cell} rlike r'^#+(\s|$)', '{LOOSE}', '{TIGHT}')"
    return f"if(startswith({cell}, '#'), {form}, null)"


def _lines(spark: SparkSession, pattern: str, dialect: Dialect) -> DataFrame:
    """Unlike the text reader, this one takes an encoding."""
    reader = spark.read.options(**dialect.csv).options(**FIXED).options(sep=JOINER, quote="\0")
    return reader.schema("line string").csv(pattern)
