"""Running kernels side by side. They release the interpreter's lock, so plain threads will do."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")

#: Past this, memory is the limit; and each thread needs an array of the size of x.
MOST_THREADS = 8


def available() -> int:
    """Follow OMP_NUM_THREADS, which Spark sets to a task's cores, or else use the process's."""
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(int(setting) if setting.isdigit() else cores or 1, MOST_THREADS))


def for_each(function: Callable[[T], None], items: Sequence[T]) -> None:
    """Call the function on all items at once, and wait for all."""
    others = [_pool(os.getpid()).submit(function, item) for item in items[1:]]
    try:
        function(items[0])
    finally:
        for other in others:
            other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(MOST_THREADS - 1, "nl_spark")
