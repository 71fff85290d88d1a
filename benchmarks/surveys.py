"""Seeded tables of any length, written to Parquet a chunk at a time. Ids tell nothing of places."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial import cKDTree

from nl_spark.distributed.tasks import vectors

CHUNK = 250_000
#: The mean number of nodes that share a true model.
DISTRICT = 1000


def _chunks(n: int) -> Iterator[tuple[np.ndarray, np.random.Generator]]:
    for first in range(0, n, CHUNK):
        yield np.arange(first, min(first + CHUNK, n)), np.random.default_rng([1, first])


def field(n: int, p: int = 10) -> Iterator[pa.Table]:
    """Noisy readings at random points of a square, which is tiled by districts of one value."""
    rng = np.random.default_rng(0)
    districts = cKDTree(rng.random((n // DISTRICT, 2)))
    value = rng.normal(size=(districts.n, p))
    for ids, rng in _chunks(n):
        where = rng.random((len(ids), 2))
        readings = value[districts.query(where)[1]] + rng.normal(size=(len(ids), p))
        yield pa.table({"id": ids, "point": vectors(where), "features": vectors(readings)})


def listings(n: int) -> Iterator[pa.Table]:
    """Homes in towns of very unequal size, in rooms, square feet and dollars."""
    rng = np.random.default_rng(0)
    share = 1 / np.arange(3, n // 10_000 + 4)
    share /= share.sum()
    centre = [38, -95] + rng.uniform(-1, 1, (len(share), 2)) * (n / 3e6) ** 0.5 * [8, 20]
    radius = np.sqrt(n * share) / 2500  # degrees

    def places(count: int, rng: np.random.Generator) -> np.ndarray:
        town = rng.choice(len(share), count, p=share)
        return centre[town] + radius[town, None] * rng.normal(size=(count, 2))

    districts = cKDTree(places(n // DISTRICT, rng))
    per_foot, base = rng.lognormal(5, 0.35, districts.n), rng.normal(5e4, 3e4, districts.n)
    for ids, rng in _chunks(n):
        where, area = places(len(ids), rng), rng.lognormal(7.3, 0.35, len(ids)).round()
        beds = np.clip(np.round(area / 550 + rng.normal(0, 0.6, len(ids))), 1, 7)
        baths = np.clip(np.round(area / 800 + rng.normal(0, 0.4, len(ids))), 1, 5)
        district = districts.query(where)[1]
        price = per_foot[district] * area + base[district] + 4e3 * baths
        price += rng.normal(0, 2.5e4, len(ids))
        columns = dict(latitude=where[:, 0], longitude=where[:, 1], beds=beds, baths=baths)
        yield pa.table({"id": ids, **columns, "sq_ft": area, "price": price.round()})


def write(tables: Iterator[pa.Table], folder: Path) -> str:
    folder.mkdir()
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"{number}.parquet")
    return str(folder)
