"""An output folder appears whole or not at all, and replaces only what an earlier job wrote.

Beside the output OUT, a run may leave hidden folders, each named .OUT.ROLE-RANDOM:

    staging     the new output while it is written; after an exchange, the old one
    previous    the old output, between the two renames that stand in for an exchange
    discarded   either of them, once it is known to hold nothing but a job's files
"""

import json
import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import fs

from nl_spark.cli.failures import ConflictError, SetupError
from nl_spark.cli.locations import Location
from nl_spark.cli.publishing.folder import Folder
from nl_spark.errors import InputError, few

log = logging.getLogger(__name__)

MANIFEST = "_nl_spark_files.json"
UNFINISHED = "_nl_spark_unfinished"


def prepare(output: Location) -> None:
    """Undo an interrupted swap, and fail now, not after hours, if `output` cannot be replaced."""
    if output.scheme == "file" and (os.path.ismount(output.path) or str(output) == os.getcwd()):
        raise InputError(
            f"--output {output} cannot be swapped for a new folder: name one inside it"
        )
    try:
        restore(output)
        _check_replaceable(Folder(output))
        trial = _hidden(output, "discarded")
        trial.files.create_dir(str(trial.path))
        trial.delete()
    except OSError as error:
        raise InputError(f"cannot write --output {output}: {error}") from error


def restore(output: Location) -> None:
    """Put back the last good output, if a run died between its two renames."""
    target = Folder(output)
    if target.exists():
        return
    whole = [
        folder
        for folder in _leftovers(output, "previous")
        if (ours := manifest(folder)) and ours <= folder.contents()
    ]
    if whole:
        written = target.files.get_file_info([str(folder.path / MANIFEST) for folder in whole])
        _, newest = max(zip(written, whole, strict=True), key=lambda pair: pair[0].mtime_ns)
        newest.move_to(target)
        log.warning("an interrupted run had moved %s away, and it is now back", output)


def manifest(folder: Folder) -> frozenset[str] | None:
    """What the job that made this folder put into it. No two runs have the same."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return frozenset({MANIFEST, *json.loads(folder.read(MANIFEST))})
    return None


@contextmanager
def staged(output: Location) -> Iterator[Folder]:
    """Yield an empty folder for the results, to be swapped in before the block ends."""
    staging = _hidden(output, "staging")
    try:
        staging.write(UNFINISHED, "")
        yield staging
    finally:
        restore(output)
        _discard(output, staging)
    # Only now, so that a run which merely starts, or fails, disturbs no other.
    for leftover in _leftovers(output, "staging|previous|discarded"):
        _discard(output, leftover)


def swap_in(staging: Folder, output: Location) -> None:
    _seal(staging, output)
    target = Folder(output)
    _check_replaceable(target)
    if manifest(target) and staging.exchange_with(target):
        return
    if target.exists():
        target.move_to(_hidden(output, "previous"))
    staging.move_to(target)


def _seal(staging: Folder, output: Location) -> None:
    written = sorted(staging.contents() - {UNFINISHED})
    try:  # Had another run discarded this folder, Spark would have made it anew without the mark.
        staging.files.delete_file(str(staging.path / UNFINISHED))
    except FileNotFoundError:
        raise ConflictError(output) from None
    if not any(name.startswith("nodes/part-") for name in written):
        raise SetupError(
            f"what Spark wrote under {output.path.parent} is not visible here: "
            "--output must be on a file system that this machine shares with the executors"
        )
    with staging.files.open_output_stream(str(staging.path / MANIFEST)) as file:
        file.write(json.dumps(written, indent=2).encode() + b"\n")


def _check_replaceable(target: Folder) -> None:
    if target.kind() == fs.FileType.File:
        raise InputError(f"--output {target.location} is a file: name a folder")
    if foreign := _foreign(target):
        raise InputError(
            f"--output {target.location} holds files that nl-spark did not write "
            f"({few(foreign)}): move them, or name another folder"
        )


def _foreign(folder: Folder) -> list[str]:
    ours = manifest(folder) or frozenset()
    # The top level first, so that a home folder named by mistake is not walked.
    return sorted(folder.contents(recursive=False) - ours or folder.contents() - ours)


def _discard(output: Location, folder: Folder) -> None:
    """Delete a hidden folder, unless it was an output and somebody has put a file into it."""
    role = folder.path.name.rpartition(".")[2].partition("-")[0]
    try:
        was_output = role == "previous" or (role == "staging" and manifest(folder))
        if was_output and (foreign := _foreign(folder)):
            log.warning("%s stays, as nl-spark did not write %s", folder.location, few(foreign))
            return
        # Renamed first, so that a half-deleted folder is never restored or swapped in.
        discarded = _hidden(output, "discarded")
        folder.move_to(discarded)
        discarded.delete()
    except OSError as error:  # The output is right either way.
        if folder.exists():
            log.warning("cannot remove %s: %s", folder.location, error)


def _hidden(output: Location, role: str) -> Folder:
    return Folder(output.sibling(f".{output.path.name}.{role}-{uuid.uuid4().hex[:12]}"))


def _leftovers(output: Location, roles: str) -> list[Folder]:
    ours = re.compile(rf"\.{re.escape(output.path.name)}\.({roles})-[0-9a-f]{{12}}")
    beside = Folder(output.sibling("")).contents(recursive=False)
    return [Folder(output.sibling(name)) for name in sorted(beside) if ours.fullmatch(name)]
