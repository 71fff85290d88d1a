"""Publish to a folder that can be renamed: all results are written aside, then swapped in."""

import json
from collections.abc import Callable, Collection

from nl_spark.cli.locations import Location, Table, file_at
from nl_spark.cli.publishing import swap
from nl_spark.cli.publishing.folder import Folder
from nl_spark.cli.publishing.results import FIT, MODEL, NODES, Results, job_of, write_files

SUMMARY_FILE = "summary.json"


class Swapped:
    def __init__(self, location: Location, file_format: str | None) -> None:
        self.location, self.format = location, file_format or "parquet"
        self.attachments: dict[str, str] = {}  # Texts to publish with the rest, by file name.

    @property
    def checkpoint(self) -> Location:
        return self.location.sibling(f".{self.location.path.name}.checkpoint")

    def replaces(self, source: Location | Table) -> bool:
        return self.location.holds(source)

    def replaces_any(self, files: Collection[str]) -> bool:
        return any(self.replaces(file_at(file)) for file in files)

    def prepare(self) -> None:
        swap.prepare(self.location)

    def version(self) -> frozenset[str] | None:
        return swap.manifest(Folder(self.location))

    def job(self) -> str | None:
        """The job whose output is there."""
        if (files := self.version()) is None:
            return None
        if "metadata" in files or MODEL in files:
            return FIT
        try:
            return job_of(json.loads(Folder(self.location).read(SUMMARY_FILE)))
        except (FileNotFoundError, ValueError):  # A damaged output, which never had a model.
            return None

    def publish(self, results: Results, last_check: Callable[[], None]) -> None:
        tables = dict(results.tables)
        with swap.staged(self.location) as staging:
            if results.model and self.format == "parquet":
                results.model.save(staging.location.uri)
                del tables[NODES]  # The model has written them.
            elif results.model:
                results.model.save((staging.location / MODEL).uri)
            for name, table in tables.items():
                write_files(name, table, (staging.location / name).uri, self.format, results.names)
            staging.write_json(SUMMARY_FILE, results.summary)
            for name, text in self.attachments.items():
                staging.write(name, text)
            last_check()
            swap.swap_in(staging, self.location)
