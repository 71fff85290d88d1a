"""Publish to a folder that can be renamed: all results are written aside, then swapped in."""

from collections.abc import Callable

from nl_spark.cli.locations import Location, Table
from nl_spark.cli.publishing import swap
from nl_spark.cli.publishing.folder import Folder
from nl_spark.cli.publishing.results import MODEL, NODES, Results, write_files


class Swapped:
    def __init__(self, location: Location, file_format: str | None) -> None:
        self.location, self.format = location, file_format or "parquet"
        self.attachments: dict[str, str] = {}  # Texts to publish with the rest, by file name.

    @property
    def checkpoint(self) -> Location:
        return self.location.sibling(f".{self.location.path.name}.checkpoint")

    def replaces(self, source: Location | Table) -> bool:
        return self.location.holds(source)

    def prepare(self) -> None:
        swap.prepare(self.location)

    def version(self) -> frozenset[str] | None:
        return swap.manifest(Folder(self.location))

    def publish(self, results: Results, last_check: Callable[[], None]) -> None:
        tables = dict(results.tables)
        with swap.staged(self.location) as staging:
            if results.model and self.format == "parquet":
                results.model.save(staging.location.uri)
                del tables[NODES]  # The model has written them.
            elif results.model:
                results.model.save((staging.location / MODEL).uri)
            for name, table in tables.items():
                write_files(table, (staging.location / name).uri, self.format, results.names)
            staging.write_json("summary.json", results.summary)
            for name, text in self.attachments.items():
                staging.write(name, text)
            last_check()
            swap.swap_in(staging, self.location)
