"""Tables and paths as users name them, resolved once so that Spark and pyarrow mean the same."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyarrow import fs
from pyspark.sql import SparkSession

from nl_spark.cli.arguments import TABLE
from nl_spark.cli.session import on_databricks
from nl_spark.distributed.files import files_under, literal
from nl_spark.errors import InputError

URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(//(?P<authority>[^/]*))?(?P<path>/.*|$)", re.S)


@dataclass(frozen=True)
class Table:
    name: str

    def __str__(self) -> str:
        return TABLE + self.name

    @property
    def uri(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Location:
    scheme: str
    authority: str
    path: PurePosixPath

    def __str__(self) -> str:
        return str(self.path) if self.scheme == "file" else self.uri

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=self.path / name)

    def sibling(self, name: str) -> "Location":
        return replace(self, path=self.path.parent / name)

    @property
    def uri(self) -> str:
        """The name to give Spark, which takes no percent escapes."""
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def pattern(self) -> str:
        """The name for Spark's file readers, which means this path alone."""
        return literal(self.uri)

    @property
    def glob(self) -> str:
        """The same for an input table. Only * is a wildcard: brackets occur in names."""
        return literal(self.uri, but="*")

    def check_readable(self) -> None:
        """Hadoop takes a colon for the end of a scheme wherever it expands or escapes wildcards."""
        if ":" in str(self.path) and self.pattern != self.uri:
            raise InputError(
                f"Spark cannot read {self}, a path with both a colon and one of \\*?[]{{}}: "
                "use another name"
            )

    def holds(self, other: "Location | Table") -> bool:
        return (
            isinstance(other, Location)
            and self.scheme == other.scheme
            and (self.renames or self.authority == other.authority)
            and other.path.is_relative_to(self.path)
        )

    @property
    def renames(self) -> bool:
        """Whether folders can be renamed here. Anything unknown is taken for an object store."""
        return self.scheme in ("file", "dbfs", "hdfs", "viewfs")

    def mounted(self) -> tuple[fs.FileSystem, PurePosixPath]:
        """The file system, which must be one that `renames`, and this path in it."""
        if self.scheme == "file":
            return fs.LocalFileSystem(), self.path
        if self.scheme == "dbfs":  # Databricks mounts both volumes and DBFS on the driver.
            mount = "/" if self.path.is_relative_to("/Volumes") else "/dbfs"
            return fs.LocalFileSystem(), PurePosixPath(mount, *self.path.parts[1:])
        if not self.renames:
            raise InputError(f"{self} must be on a local or mounted disk, or on HDFS")
        return fs.FileSystem.from_uri(f"{self.scheme}://{self.authority}/")[0], self.path


def default_file_system(spark: SparkSession) -> str:
    """Where Spark looks for a path without a scheme."""
    if on_databricks():
        return "dbfs:/"
    # Unlike spark.conf, SET also sees Hadoop's own configuration files.
    return spark.sql("SET fs.defaultFS").collect()[0][1]


def resolve(text: str, default: str) -> Location | Table:
    return Table(text.removeprefix(TABLE)) if text.startswith(TABLE) else locate(text, default)


def locate(text: str, default: str) -> Location:
    """Resolve a path or URI; `default` is the URI of the file system of a plain path."""
    stated = URI.fullmatch(text)
    parts = stated or URI.fullmatch(default)
    scheme, authority = (
        (parts["scheme"].lower(), parts["authority"] or "") if parts else ("file", "")
    )
    path = stated["path"] or "/" if stated else text
    if scheme == "file":
        return Location(scheme, "", PurePosixPath(os.path.realpath(os.path.expanduser(path))))
    if not path.startswith("/"):
        raise InputError(f"{text!r} must be an absolute path or a URI, as Spark reads {default}")
    return Location(scheme, authority, PurePosixPath(os.path.normpath(path)))


def file_at(uri: str) -> Location:
    """A file as Spark lists it, which is with percent escapes."""
    return locate(unquote(uri), "file:///")


def data_files(spark: SparkSession, location: Location) -> list[str]:
    return files_under(spark, location.pattern)


def is_delta(spark: SparkSession, pattern: str) -> bool:
    """Needs no Delta jar: as plain Parquet, a Delta table would show its deleted rows too."""
    return any(file.endswith(".json") for file in files_under(spark, f"{pattern}/_delta_log"))
