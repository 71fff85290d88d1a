"""The costs of edges."""

from typing import Any

from nl_spark import registry
from nl_spark.penalties.base import Penalty
from nl_spark.penalties.log import Log
from nl_spark.penalties.norm import Norm

__all__ = ["NAMES", "Log", "Norm", "Penalty", "named"]

NAMES: dict[str, type[Penalty]] = {str(penalty.name): penalty for penalty in (Norm, Log)}


def named(name: str, **options: Any) -> Penalty:
    """Return the built-in penalty of that name. Options that are None keep their defaults."""
    return registry.build("penalty", NAMES, name, options)
