"""What a fit and a path report."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pyspark.sql import DataFrame

from nl_spark.solver import Summary


@dataclass(frozen=True, kw_only=True)
class FitSummary(Summary):
    """The solver's summary of the fit, and what the estimator adds to it."""

    blocks: int
    names: list[str] | None  # of the entries of x; None for a user's own cost
    path: list[Summary] = field(repr=False)  # every lambda that was tried; the last is the fit's

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, ready for JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "FitSummary":
        """Read `to_dict`'s output, also that of a version with more fields or fewer."""
        path = [Summary(**_known(Summary, tried)) for tried in stored["path"]]
        return cls(**_known(cls, {**stored, "path": path}))


def _known(kind: type[Summary], stored: dict[str, Any]) -> dict[str, Any]:
    """A value for each field: the stored one, else its default, else None."""
    return {f.name: stored.get(f.name, getattr(kind, f.name, None)) for f in fields(kind)}


@dataclass(frozen=True)
class LassoPath:
    table: list[Summary]  # one for each lambda
    nodes: DataFrame  # lam, id, x, cluster
    blocks: int
    names: list[str] | None
