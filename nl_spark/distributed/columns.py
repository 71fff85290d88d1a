"""Find a user's columns and read them as ids, numbers, vectors and times."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from nl_spark.errors import InputError

NOT_A_NUMBER = "double('NaN')"
_SCALARS = (T.NumericType, T.BooleanType, T.StringType, T.NullType)
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Source:
    """The user's names for a vector: one column an entry, or one column that holds them all."""

    columns: tuple[str, ...]
    packed: bool = False

    def column_of(self, entry: int) -> str:
        return self.columns[0 if self.packed else entry]

    def names(self, width: int) -> list[str]:
        if self.packed:
            return [f"{self.columns[0]}[{entry}]" for entry in range(width)]
        return list(self.columns)


class Columns:
    """Gives SQL expressions over `frame`, whose columns are renamed by position.

    So no name of the user's is ever parsed, whatever dots, spaces or backticks it holds.
    """

    def __init__(self, table: DataFrame, title: str) -> None:
        self.title = title
        self.fields = table.schema.fields
        self.aliases = [f"c{position}" for position in range(len(self.fields))]
        self.frame = table.toDF(*self.aliases)

    def _matches(self, name: str) -> list[int]:
        names = [field.name for field in self.fields]
        exact = [position for position, found in enumerate(names) if found == name]
        return exact or [at for at, found in enumerate(names) if found.lower() == name.lower()]

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def _find(self, name: str) -> tuple[str, T.DataType]:
        matches = self._matches(name)
        if len(matches) != 1:
            present = ", ".join(repr(field.name) for field in self.fields)
            count = "more than one" if matches else "no"
            raise InputError(f"{self.title} has {count} column {name!r}; its columns are {present}")
        return self.aliases[matches[0]], self.fields[matches[0]].dataType

    def _wrong_type(self, name: str, wanted: str) -> InputError:
        found = self._find(name)[1].simpleString()
        return InputError(f"column {name!r} of {self.title} must hold {wanted}, not {found}")

    def id_type(self, name: str) -> str:
        """The SQL type of a column of ids."""
        kind = self._find(name)[1]
        if isinstance(kind, T.IntegralType):
            return kind.simpleString()
        if isinstance(kind, (T.StringType, T.NullType)):
            return "string"
        raise self._wrong_type(name, "integers or strings")

    def cast(self, name: str, sql_type: str) -> str:
        return f"cast({self._find(name)[0]} as {sql_type})"

    def number(self, name: str) -> str:
        """A double. Null stays null, and text that is no number becomes NaN."""
        alias, kind = self._find(name)
        if not isinstance(kind, _SCALARS):
            raise self._wrong_type(name, "numbers")
        if isinstance(kind, T.StringType):
            return f"nvl2({alias}, coalesce(try_cast({alias} as double), {NOT_A_NUMBER}), null)"
        return self.cast(name, "double")

    def vector(self, names: Sequence[str]) -> tuple[str, Source]:
        """An array of doubles, from numeric columns or from one array or ML vector column."""
        alias, kind = self._find(names[0])
        if len(names) > 1 or isinstance(kind, _SCALARS):
            return f"array({', '.join(map(self.number, names))})", Source(tuple(names))
        if kind.simpleString() == "vector":
            # Imported here because tasks, which import this module, should not wait for pyspark.ml.
            from pyspark.ml.functions import vector_to_array

            dense = F.when(F.col(alias).isNotNull(), vector_to_array(F.col(alias)))
            alias = f"dense{len(self.frame.columns)}"
            self.frame = self.frame.withColumn(alias, dense)
        elif not (isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)):
            raise self._wrong_type(names[0], "numbers, arrays of numbers or ML vectors")
        return f"cast({alias} as array<double>)", Source(tuple(names), packed=True)

    def time(self, name: str) -> str:
        """A number as it is, or a date or a timestamp as seconds since 1970."""
        alias, kind = self._find(name)
        if isinstance(kind, (T.DateType, T.TimestampNTZType)):
            # By the clock on the wall: a cast would bring in the session's time zone.
            clock = f"cast({alias} as timestamp_ntz)"
            return (
                f"double(unix_date(date({alias}))) * {_SECONDS_A_DAY} + hour({clock}) * 3600"
                f" + minute({clock}) * 60 + double(extract(second from {clock}))"
            )
        if isinstance(kind, T.StringType):
            return f"coalesce(try_cast({alias} as double), double(try_cast({alias} as timestamp)))"
        if isinstance(kind, (T.NumericType, T.TimestampType)):
            return self.cast(name, "double")
        raise self._wrong_type(name, "numbers, dates or timestamps")
