"""A folder that Spark writes into by URI, and that is listed and renamed through pyarrow."""

import ctypes
import json
import os
import sys
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from pyarrow import fs

from nl_spark.cli.locations import Location

AT_FDCWD, RENAME_EXCHANGE = -100, 2  # Linux's constants.


class Folder:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.files, self.path = location.mounted()

    def kind(self) -> fs.FileType:
        return self.files.get_file_info(str(self.path)).type

    def exists(self) -> bool:
        return self.kind() != fs.FileType.NotFound

    def contents(self, recursive: bool = True) -> set[str]:
        listing = fs.FileSelector(str(self.path), allow_not_found=True, recursive=recursive)
        found = self.files.get_file_info(listing)
        return {str(PurePosixPath(entry.path).relative_to(self.path)) for entry in found}

    def read(self, name: str) -> bytes:
        with self.files.open_input_stream(str(self.path / name), compression=None) as file:
            return file.read()

    def write(self, name: str, text: str) -> None:
        self.files.create_dir(str((self.path / name).parent))
        with self.files.open_output_stream(str(self.path / name), compression=None) as file:
            file.write(text.encode())

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=2) + "\n")

    def move_to(self, other: "Folder") -> None:
        self.files.move(str(self.path), str(other.path))

    def exchange_with(self, other: "Folder") -> bool:
        """Trade places in one step, if the system can. Python has no call for it."""
        if sys.platform != "linux" or self.location.scheme != "file":
            return False
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        one, two = os.fsencode(self.path), os.fsencode(other.path)
        return rename is not None and rename(AT_FDCWD, one, AT_FDCWD, two, RENAME_EXCHANGE) == 0

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self.files.delete_dir(str(self.path))
