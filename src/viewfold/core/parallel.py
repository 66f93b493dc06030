"""Thread pools for work that releases the GIL, BLAS thread limits, and the progress callback."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

type Progress = Callable[[str, int, int], None]  # (step name, completed count, total count), from any thread.

_thread_state = threading.local()
_blas_lock = threading.RLock()  # The limit is process-wide: overlapping callers would restore each other's values.


def ignore_progress(step: str, done: int, total: int) -> None:
    """Do nothing: the default `Progress`."""


def get_thread_count() -> int:
    return os.process_cpu_count() or 1


def split_batches(item_count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, item_count)) for start in range(0, item_count, size)]


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return the results in order. The pool lasts for one call, so a forked process inherits no dead threads."""
    if len(items) < 2 or getattr(_thread_state, "is_single_threaded", False):
        return [function(item) for item in items]
    with ThreadPoolExecutor(get_thread_count()) as pool:
        return list(pool.map(function, items))


def call_single_threaded[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` with `map_in_threads` confined to this thread, because other tasks use the other cores."""
    _thread_state.is_single_threaded = True
    try:
        return function(*arguments)
    finally:
        _thread_state.is_single_threaded = False


def share_blas_threads(task_count: int) -> AbstractContextManager[None]:
    """Divide the cores among concurrent tasks. Waits until no other thread holds a limit."""
    import scipy.linalg  # noqa: F401 (SciPy has its own BLAS, which must be loaded to be limited)

    _find_blas_libraries.cache_clear()
    return _limit_blas_threads(get_thread_count() // task_count, blocking=True)


def limit_blas_to_one_thread() -> AbstractContextManager[None]:
    """For small matrix products between periods of decoding. If another thread holds a limit, that one applies."""
    return _limit_blas_threads(1, blocking=False)


@contextmanager
def _limit_blas_threads(max_count: int, blocking: bool) -> Iterator[None]:
    """Lower the BLAS thread count to at most `max_count`. Idle BLAS threads spin, which starves other threads."""
    lock = _blas_lock  # A fork inside the block replaces the global.
    if not lock.acquire(blocking):
        yield
        return
    try:
        libraries = _find_blas_libraries()
        current_count = min((library["num_threads"] for library in libraries.info()), default=1)
        with libraries.limit(limits=max(min(max_count, current_count), 1)):
            yield
    finally:
        lock.release()


@cache
def _find_blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _reset_blas_lock() -> None:
    """A forked child inherits the lock, but not the thread that would release it."""
    global _blas_lock
    _blas_lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_reset_blas_lock)
