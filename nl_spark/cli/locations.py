"""Paths as users give them, resolved once so that Spark and pyarrow mean the same folder."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from pyarrow import fs
from pyspark.sql import SparkSession

from nl_spark.cli.session import on_databricks
from nl_spark.errors import InputError

URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(//(?P<authority>[^/]*))?(?P<path>/.*|$)", re.S)


@dataclass(frozen=True)
class Location:
    scheme: str
    authority: str
    path: PurePosixPath

    def __str__(self) -> str:
        return str(self.path) if self.scheme == "file" else self.uri

    @property
    def uri(self) -> str:
        """The name to give Spark, which takes no percent escapes."""
        return f"{self.scheme}://{self.authority}{self.path}"

    def holds(self, other: "Location") -> bool:
        return self.scheme == other.scheme and other.path.is_relative_to(self.path)

    def renamable(self) -> tuple[fs.FileSystem, PurePosixPath]:
        """The file system and this path in it, if folders can be renamed there."""
        if self.scheme == "file":
            return fs.LocalFileSystem(), self.path
        if self.scheme == "dbfs":  # Databricks mounts both volumes and DBFS on the driver.
            mount = "/" if self.path.is_relative_to("/Volumes") else "/dbfs"
            return fs.LocalFileSystem(), PurePosixPath(mount, *self.path.parts[1:])
        if self.scheme in ("hdfs", "viewfs"):
            return fs.FileSystem.from_uri(f"{self.scheme}://{self.authority}/")[0], self.path
        raise InputError(
            f"cannot publish to {self}: the output is swapped in by renaming a folder, so it "
            "must be on a local or mounted disk, or on HDFS"
        )


def default_file_system(spark: SparkSession) -> str:
    """Where Spark looks for a path without a scheme."""
    if on_databricks():
        return "dbfs:/"
    # Unlike spark.conf, SET also sees Hadoop's own configuration files.
    return spark.sql("SET fs.defaultFS").collect()[0][1]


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
