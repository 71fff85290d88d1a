"""An output folder appears whole or not at all, and replaces only what an earlier job wrote."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from pyarrow import fs

from nl_spark.cli.failures import SetupError
from nl_spark.cli.locations import Location
from nl_spark.errors import InputError, few

MANIFEST = "_nl_spark_files.json"


class Folder:
    """A folder that Spark writes into by URI, and that is listed and renamed through pyarrow."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.files, self.path = location.renamable()

    def uri(self, name: str) -> str:
        return f"{self.location.uri}/{name}"

    def kind(self) -> fs.FileType:
        return self.files.get_file_info(str(self.path)).type

    def hidden_sibling(self, role: str) -> "Folder":
        name = f".{self.path.name}.{role}-{uuid.uuid4().hex[:12]}"
        return Folder(replace(self.location, path=self.location.path.with_name(name)))

    def contents(self, recursive: bool = True) -> set[str]:
        listing = fs.FileSelector(str(self.path), allow_not_found=True, recursive=recursive)
        found = self.files.get_file_info(listing)
        return {str(PurePosixPath(entry.path).relative_to(self.path)) for entry in found}

    def read_json(self, name: str) -> Any:
        with self.files.open_input_stream(str(self.path / name)) as file:
            return json.loads(file.read())

    def write_json(self, name: str, value: Any) -> None:
        with self.files.open_output_stream(str(self.path / name)) as file:
            file.write(json.dumps(value, indent=2).encode() + b"\n")

    def move_to(self, other: "Folder") -> None:
        self.files.move(str(self.path), str(other.path))

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.files.delete_dir(str(self.path))


@contextmanager
def publishing(output: Location, inputs: Iterable[Location]) -> Iterator[Folder]:
    """Yield an empty folder that becomes `output` if the block ends without an error."""
    for source in inputs:
        if output.holds(source):
            raise InputError(f"--output {output} holds the input {source}: name another folder")
    if output.scheme == "file" and (os.path.ismount(output.path) or str(output) == os.getcwd()):
        raise InputError(
            f"--output {output} cannot be swapped for a new folder: name one inside it"
        )
    target = Folder(output)
    staging = target.hidden_sibling("staging")
    try:  # Before the solve, which may take hours.
        _check_replaceable(target)
        staging.files.create_dir(str(staging.path))
    except OSError as error:
        raise InputError(f"cannot write --output {output}: {error}") from error
    try:
        yield staging
        _seal(staging)
        _check_replaceable(target)
        _swap(staging, target)
    finally:
        staging.delete()


def _check_replaceable(target: Folder) -> None:
    if target.kind() == fs.FileType.File:
        raise InputError(f"--output {target.location} is a file: name a folder")
    ours: set[str] = set()
    with suppress(FileNotFoundError, ValueError):
        ours = {MANIFEST, *target.read_json(MANIFEST)}
    # The top level first, so that a home folder named by mistake is not walked.
    if foreign := target.contents(recursive=False) - ours or target.contents() - ours:
        raise InputError(
            f"--output {target.location} holds files that nl-spark did not write "
            f"({few(sorted(foreign))}): move them, or name another folder"
        )


def _seal(staging: Folder) -> None:
    written = sorted(staging.contents())
    if not any(name.endswith(".parquet") for name in written):
        raise SetupError(
            f"what Spark wrote under {staging.location.path.parent} is not visible here: "
            "--output must be on a file system that this machine shares with the executors"
        )
    staging.write_json(MANIFEST, written)


def _swap(staging: Folder, target: Folder) -> None:
    previous = target.hidden_sibling("previous")
    try:
        if target.kind() != fs.FileType.NotFound:
            target.move_to(previous)
        staging.move_to(target)
    except BaseException:
        if previous.kind() != fs.FileType.NotFound and target.kind() == fs.FileType.NotFound:
            previous.move_to(target)
        raise
    previous.delete()
