"""Running kernels side by side. They release the interpreter's lock, so plain threads will do."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

#: Past this, memory is the limit; and each thread needs an array of the size of x.
MOST_THREADS = 8
#: The numbers that a thread must have to work on, in order to earn its waits.
THREAD_WORK = 200_000

_pools = threading.local()


def available() -> int:
    """Follow OMP_NUM_THREADS, which Spark sets to a task's cores, or else use the process's."""
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(int(setting) if setting.isdigit() else cores or 1, MOST_THREADS))


def threads_for(numbers: int) -> int:
    """Return how many threads a pass over so many numbers should have."""
    return min(available(), numbers // THREAD_WORK) if numbers >= 2 * THREAD_WORK else 1


def both(first: Callable[[], T], second: Callable[[], U], numbers: int) -> tuple[T, U]:
    """Call two functions, side by side if they pass over enough numbers."""
    if threads_for(numbers) == 1:
        return first(), second()
    other = _pool().submit(second)
    return first(), other.result()


def for_each(function: Callable[[T], None], items: Sequence[T]) -> None:
    """Call the function on all items at once, and wait for all."""
    others = [_pool().submit(function, item) for item in items[1:]]
    try:
        function(items[0])
    finally:
        for other in others:
            other.result()


def _pool() -> ThreadPoolExecutor:
    """One for each calling thread, since a sweep's tasks wait for each other and must all run.

    And one for each process, since threads do not survive a fork.
    """
    if getattr(_pools, "process", None) != os.getpid():
        _pools.process, _pools.pool = os.getpid(), ThreadPoolExecutor(MOST_THREADS - 1, "nl_spark")
    return _pools.pool
