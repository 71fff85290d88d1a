"""What a fit leaves behind, and the x and cluster that it gives to the rows of another table."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nl_spark import penalties
from nl_spark._typing import Floats
from nl_spark.checks import simple_edges
from nl_spark.distributed.columns import Columns, common_id_type
from nl_spark.distributed.inputs import Selection, select_edges, select_rows, stack
from nl_spark.distributed.keep import keep
from nl_spark.distributed.places import Geometry, one_per_node
from nl_spark.distributed.predict import weber_points
from nl_spark.distributed.scales import Scales
from nl_spark.distributed.survey import Survey, Surveyor
from nl_spark.distributed.tasks import Batches, arrow_id, matrix, read_notes, run_tasks, vectors
from nl_spark.errors import SHOWN, InputError, few
from nl_spark.graphs import Weighting


@dataclass(frozen=True)
class Fitted:
    nodes: DataFrame  # id, x (original units), cluster
    width: int  # of the features
    scales: Scales | None
    made_ids: bool
    geometry: Geometry | None
    places: DataFrame | None
    edges: DataFrame | None  # src, dst, weight, dual, fused; format 1 stored none
    dated: bool | None  # whether the places are dates, if that is known
    penalty: penalties.Penalty | None  # None unless it is built in
    unused_labels: range | None = None  # after a warm start: numbers that were never labels

    def tables(self) -> dict[str, DataFrame]:
        tables = {"nodes": self.nodes, "edges": self.edges, "places": self.places}
        return {name: table for name, table in tables.items() if table is not None}

    def metadata(self) -> dict[str, Any]:
        """All but the tables, as JSON values."""
        unused = self.unused_labels
        return {
            "width": self.width,
            "scales": self.scales and {k: v.tolist() for k, v in asdict(self.scales).items()},
            "made_ids": self.made_ids,
            "geometry": self.geometry and asdict(self.geometry),
            "dated": self.dated,
            "penalty": self.penalty and {"name": self.penalty.name} | options_of(self.penalty),
            # As text, since many readers of JSON round long numbers.
            "unused_labels": None if unused is None else [str(unused.start), str(unused.stop)],
        }

    @classmethod
    def restore(cls, metadata: dict[str, Any], tables: dict[str, DataFrame]) -> "Fitted":
        scales, geometry = metadata["scales"], metadata["geometry"]
        if scales is not None:
            scales = Scales(np.array(scales["centre"]), np.array(scales["scale"]))
        if geometry is not None:
            geometry = Geometry(**{**geometry, "weighting": Weighting(**geometry["weighting"])})
        unused, penalty = metadata.get("unused_labels"), metadata.get("penalty")
        return cls(
            nodes=tables["nodes"],
            width=metadata["width"],
            scales=scales,
            made_ids=metadata["made_ids"],
            geometry=geometry,
            places=tables.get("places"),
            edges=tables.get("edges"),
            dated=metadata.get("dated"),
            penalty=penalty and penalties.named(**penalty),
            unused_labels=unused and range(*map(int, unused)),
        )

    def annotate(
        self, columns: Columns, selection: Selection, edges: DataFrame | None, combine: str | None
    ) -> DataFrame:
        """The columns of a table under their aliases, with `x`, `cluster` and any `features`."""
        selected = select_rows(columns, selection, keep=columns.aliases)
        id_type = common_id_type(selected.frame, self.nodes)
        common_id = F.col("id").cast(id_type)
        rows = keep(selected.frame, eager=False, lasting=True)
        if edges is not None:
            edges = select_edges(edges, selection, id_type).where("stray is null")
            edges = keep(edges, eager=False)
        rows = rows.withColumn("id", common_id)
        surveyor = Surveyor(replace(selection, row_weight=None), selected.sources)
        self._check_widths(surveyor.survey(stack(rows.drop(*columns.aliases), edges)), surveyor)

        nodes = self.nodes.withColumn("id", common_id)
        # Ids of our making say nothing about the user's, nor the other way round.
        known = nodes if self.made_ids == (selection.id is None) else nodes.limit(0)
        new = keep(rows.drop(*columns.aliases).join(known, "id", "left_anti"), eager=False)
        if strangers := new.select("id").take(SHOWN + 1):
            if edges is not None:
                links = _links_by_edges(new, nodes, edges, selection, combine)
            elif selection.place_columns and self.geometry and self.places is not None:
                places = self.places.withColumn("id", common_id)
                links = self.geometry.links(one_per_node(new, selection), places)
            else:
                raise InputError(
                    f"column {selection.id!r} holds ids that were not in the fit, and nothing "
                    f"links them to it (edges, or the fit's coordinates or time): "
                    f"{few(dict.fromkeys(row.id for row in strangers))}"
                )
            known = known.unionByName(keep(self._between(links, nodes), lasting=True))
        return rows.join(known, "id", "left")

    def _check_widths(self, survey: Survey, surveyor: Surveyor) -> None:
        fitted = {"features": self.width, "point": self.geometry and self.geometry.dimensions}
        for vector in survey.lengths:
            if survey.width(vector) != fitted[vector]:
                raise InputError(
                    f"{few(surveyor.sources[vector].columns)} gives vectors of length "
                    f"{survey.width(vector)}, but the model was fitted on length {fitted[vector]}"
                )

    def _between(self, links: DataFrame, nodes: DataFrame) -> DataFrame:
        """New nodes' Weber points, taken in the units in which the fit measured distances."""
        if self.scales is None:
            return weber_points(links, nodes, self.penalty)
        nodes = nodes.where("x is not null")
        points = weber_points(links, _converted(nodes, self.scales.to_standard), self.penalty)
        points = _converted(points.selectExpr("*", "x as standard"), self.scales.to_original)
        points = keep(points, eager=False)
        # A point that lies on a cluster gets that cluster's x to the last bit.
        leaders = nodes.join(points, "cluster", "left_semi").dropDuplicates(["cluster"])
        leaders = _converted(
            leaders.selectExpr("cluster", "x", "x as original"), self.scales.to_standard
        )
        leaders = leaders.withColumnRenamed("x", "standard")
        return points.join(leaders, ["cluster", "standard"], "left").selectExpr(
            "id", "coalesce(original, x) as x", "cluster"
        )


def options_of(part: Any) -> dict[str, float]:
    """The settings of a built-in loss or penalty, as JSON values."""
    return {name: float(value) for name, value in asdict(part).items()}


def _converted(frame: DataFrame, convert: Callable[[Floats], Floats]) -> DataFrame:
    """Change the units of the column x, which holds no null."""

    def task(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns["x"] = vectors(convert(matrix(batch["x"], len(batch["x"][0]))))
            yield pa.RecordBatch.from_pydict(columns)

    return frame.mapInArrow(task, frame.schema)


def _links_by_edges(
    new: DataFrame, nodes: DataFrame, edges: DataFrame, selection: Selection, combine: str | None
) -> DataFrame:
    """The edges between a new node (src) and a fitted one (dst), each once."""
    arcs = (
        edges.selectExpr(
            "inline(array(struct(id as src, dst), struct(dst as src, id as dst)))", "weight"
        )
        .join(new.selectExpr("id as src"), "src", "left_semi")
        .join(nodes.selectExpr("id as dst"), "dst", "left_semi")
    )
    id_type = arrow_id(arcs.schema["src"].dataType.simpleString())
    schema = pa.schema(
        {"src": id_type, "dst": id_type, "weight": pa.float64(), "note": pa.binary()}
    )

    def task(batches: Batches) -> Iterator[pa.RecordBatch]:
        if received := list(batches):
            part = pa.Table.from_batches(received)
            # New ids come first, so that src < dst keeps each link's direction.
            known = pa.concat_arrays([pc.unique(part["src"]), pc.unique(part["dst"])])
            src, dst = (pc.index_in(part[end], known).to_numpy() for end in ("src", "dst"))
            ids = known.to_numpy(zero_copy_only=False)
            src, dst, weight = simple_edges(
                ids, src, dst, part["weight"].to_numpy(), combine, selection.weight_title
            )
            yield pa.record_batch(
                [ids[src], ids[dst], weight, pa.nulls(len(src), pa.binary())], schema=schema
            )

    links = keep(run_tasks(arcs.repartition("src"), task, schema), eager=False)
    read_notes(links)
    return links.drop("note")
