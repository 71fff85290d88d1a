"""Making a loss or a penalty from its name, and checking its settings."""

import math
from dataclasses import fields
from numbers import Real
from typing import Any, TypeVar

from nl_spark.errors import InputError

T = TypeVar("T")


def build(kind: str, classes: dict[str, type[T]], name: str, options: dict[str, Any]) -> T:
    """Call the class of that name with the options that are not None."""
    if name not in classes:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(classes)}")
    given = {key: value for key, value in options.items() if value is not None}
    chosen: Any = classes[name]
    unknown = sorted(given.keys() - {field.name for field in fields(chosen)})
    if unknown:
        raise InputError(f"the {name} {kind} takes no {' or '.join(unknown)}")
    return classes[name](**given)


def require_non_negative(name: str, value: object) -> None:
    """Refuse a setting that is not a finite number of zero or more."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be a finite number of zero or more, not {value!r}")


def require_positive(name: str, value: object) -> None:
    """Refuse a setting that is not a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a finite positive number, not {value!r}")
