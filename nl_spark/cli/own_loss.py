"""A user's own cost, named on the command line as MODULE:ATTRIBUTE."""

import importlib
import os
import sys
from pathlib import Path

from pyspark import cloudpickle

from nl_spark.errors import InputError
from nl_spark.losses import Loss


def import_loss(reference: str) -> Loss:
    """Import the loss from an installed module, or from one in the working directory."""
    module_name, _, attribute = reference.partition(":")
    here = os.getcwd()
    sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
        loss = getattr(module, attribute)
    except Exception as error:  # Whatever the user's module raises.
        raise InputError(f"cannot load --loss {reference}: {error!r}") from error
    finally:
        sys.path.pop()
    if not isinstance(loss, Loss):
        raise InputError(
            f"--loss {reference} is a {type(loss).__name__}, not a loss: "
            "name an object such as losses.Cvxpy(...) or losses.Prox(...)"
        )
    if Path(module.__file__ or "").is_relative_to(here):
        cloudpickle.register_pickle_by_value(module)  # Executors do not have this file.
    return loss
