"""Bounds and shared coefficients, which users give by the names of x's entries."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.ml.param import TypeConverters

from nl_spark.distributed.inputs.columns import Source
from nl_spark.errors import InputError, few
from nl_spark.losses import Constrained, Loss

INTERCEPT = "intercept"


def to_bounds(value: Any) -> float | list[float] | dict[str, float]:
    """A param's converter: one number for all entries, one for each, or some by name."""
    if isinstance(value, Mapping):
        return {TypeConverters.toString(k): TypeConverters.toFloat(v) for k, v in value.items()}
    if TypeConverters._can_convert_to_list(value):
        return TypeConverters.toListFloat(value)
    return TypeConverters.toFloat(value)


def constrained(
    loss: Loss, features: Source, lower: Any, upper: Any, shared: Sequence[str] | None
) -> Loss:
    """The loss under the constraints that the params give."""

    def by_place(bounds: Any) -> Any:
        if not isinstance(bounds, dict):
            return bounds
        return {_place(name, features, loss): bound for name, bound in bounds.items()}

    places = [_place(name, features, loss) for name in shared or ()]
    return Constrained(loss, lower=by_place(lower), upper=by_place(upper), shared=places)


def as_params(loss: Constrained) -> dict[str, Any]:
    """The params that stand for a constrained loss."""

    def by_name(bounds: Any) -> Any:
        if isinstance(bounds, Mapping):
            return {f"x[{place}]": float(bound) for place, bound in bounds.items()}
        return None if bounds is None else to_bounds(bounds)

    return {
        "loss": loss.loss,
        "lowerBounds": by_name(loss.lower),
        "upperBounds": by_name(loss.upper),
        "shared": [f"x[{place}]" for place in loss.shared] or None,
    }


def _place(name: str, features: Source, loss: Loss) -> int:
    """Where an entry stands in x. Besides by its name, any can be given as in x[2]."""
    places = {entry: at for at, entry in enumerate(features.entries)} if loss.name else {}
    if loss.linear:
        places[INTERCEPT] = -1
    loose = [at for entry, at in places.items() if entry.lower() == name.lower()]
    if name in places or len(loose) == 1:
        return places.get(name, loose[0])
    if numbered := re.fullmatch(rf"(?:x|{re.escape(features.columns[0])})\[(-?\d+)\]", name):
        return int(numbered[1])
    raise InputError(f"x has no entry {name!r}; name one such as {few(['x[0]', *places])}")
