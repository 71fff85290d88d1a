"""A user's own cost or penalty, named on the command line as MODULE:ATTRIBUTE."""

import importlib
import os
import sys
from pathlib import Path

from pyspark import cloudpickle

from nl_spark.errors import InputError


def import_own(reference: str, kind: type) -> object:
    """Import a Loss or a Penalty from an installed module, or from one in the working directory."""
    noun, package = kind.__name__.lower(), kind.__module__.split(".")[1]
    module_name, _, attribute = reference.partition(":")
    here = os.getcwd()
    sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
        found = getattr(module, attribute)
    except Exception as error:  # Whatever the user's module raises.
        raise InputError(f"cannot load --{noun} {reference}: {error!r}") from error
    finally:
        sys.path.pop()
    if not isinstance(found, kind):
        raise InputError(
            f"--{noun} {reference} is a {type(found).__name__}, not a {noun}: "
            f"name an object such as {package}.Cvxpy(...) or {package}.Prox(...)"
        )
    if Path(module.__file__ or "").is_relative_to(here):
        cloudpickle.register_pickle_by_value(module)  # Executors do not have this file.
    return found
