"""Compiling kernels once, wherever the package is installed.

Numba's own cache sits beside the source file, which fails in archives and read-only folders, and
goes stale whenever Spark unpacks the package anew. Ours is keyed by the source text instead.
"""

import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])

UNROLLED = 16
# All of fast-math but the assumption that NaN and infinity never occur.
FAST_MATH = ("reassoc", "contract", "arcp", "nsz")
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": set(FAST_MATH)}


def kernel(function: F) -> F:
    """Compile `function` at its first call with each signature, and cache the machine code."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if _cache_folder() is not None:
        compiled._cache = _Cache(function)
    return cast(F, compiled)


def inline(function: F) -> F:
    """Mark a helper that kernels absorb. It may take other such helpers as arguments."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def width(p: int) -> tuple[int, ...]:
    """Carry a small p in a type, so that `len(width) or p` is a constant and its loops unroll."""
    return (0,) * p if p <= UNROLLED else ()


@functools.cache
def _cache_folder() -> str | None:
    """Return the first usable folder. Its files run as code, so it must be the user's alone."""
    user = os.getuid() if hasattr(os, "getuid") else None
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for parent in (os.environ.get("NUMBA_CACHE_DIR"), home, tempfile.gettempdir()):
        if not parent or parent.startswith("~"):
            continue
        folder = os.path.join(parent, f"nl_spark-{user or 0}")
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            status = os.lstat(folder)
        except OSError:
            continue
        private = user is None or (status.st_uid == user and not status.st_mode & 0o022)
        if private and os.access(folder, os.W_OK):
            return folder
    return None


@functools.cache
def _digest(module_name: str) -> str:
    """Hash a module's source with that of every module whose kernels or helpers it can absorb."""
    module = sys.modules[module_name]
    names = {value.__module__ for value in vars(module).values() if hasattr(value, "py_func")}
    loader: Any = module.__loader__
    settings = (module_name, numba.__version__, FAST_MATH)  # cached code imports its module by name
    parts = [loader.get_data(module.__file__), repr(settings).encode()]
    parts += [_digest(name).encode() for name in sorted(names - {module_name})]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:20]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._stamp = _digest(function.__module__)
        self._line = function.__code__.co_firstlineno
        self._py_file = source

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_Locator":
        return cls(py_func, py_file)

    def get_cache_path(self) -> str:
        return os.path.join(str(_cache_folder()), self._stamp)

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Workers that save different signatures at the same moment can cross the index.
        found = super().load_overload(sig, target_context)
        return found if found is not None and found.signature.args == tuple(sig) else None
