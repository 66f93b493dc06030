"""Map a function over small groups of views: in this process's threads, or on the workers of an executor."""

import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, InterpreterPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, islice, starmap
from typing import TYPE_CHECKING, Any

from viewfold.core.errors import InputError
from viewfold.core.parallel import call_single_threaded, get_thread_count
from viewfold.core.views import View

if TYPE_CHECKING:
    from distributed import Client

type AnyExecutor = Executor | Client
type Task = tuple[Sequence[View], *tuple[Any, ...]]  # A function's arguments, the views first.

_PREFETCH_PER_SLOT = 3  # Results are consumed in order, so this keeps workers busy behind one slow task.
_MAX_CACHED_JOBS = 4
_job_cache: dict[str, tuple[Callable[..., Any], str]] = {}  # In a worker: each job's function and client directory.
_job_cache_lock = threading.Lock()


def map_in_parallel[Result](
    function: Callable[..., Result], tasks: Iterable[Task], executor: AnyExecutor | None, tasks_per_message: int = 1
) -> Iterator[Result]:
    """Yield `function(*task)` for each task, in order, prefetching only a few tasks for each worker.

    Worker processes cache `function`, so it may hold a model.
    """
    batches = batched(tasks, tasks_per_message, strict=False)
    if executor is None:
        with ThreadPoolExecutor(get_thread_count()) as pool:
            yield from map_in_parallel(function, tasks, pool)
    elif isinstance(executor, InterpreterPoolExecutor):  # A subclass of ThreadPoolExecutor.
        raise InputError("NumPy cannot be loaded in an InterpreterPoolExecutor; use a thread pool or a process pool.")
    elif isinstance(executor, ThreadPoolExecutor):
        submissions = ((executor.submit(call_single_threaded, function, *task), task) for task in tasks)
        yield from (future.result() for future, _ in _prefetch_futures(submissions, executor))
    elif isinstance(executor, Executor):
        yield from _map_in_processes(function, batches, executor, pickle.dumps)
    elif hasattr(executor, "get_executor"):
        from distributed.protocol.pickle import dumps  # It also pickles lambdas.

        from viewfold.core.cluster import DaskExecutor, translate_dask_errors

        with translate_dask_errors():
            yield from _map_in_processes(function, batches, DaskExecutor(executor), dumps)
    else:
        kind = type(executor).__name__
        raise InputError(f"the executor is of type {kind}; expected a concurrent.futures.Executor or a Dask Client.")


def create_worker_error(worker_message: str) -> InputError:
    """Return the error for a task that fails on a worker and succeeds in this process."""
    cause = worker_message.rpartition("; ")[0] or worker_message
    return InputError(f"a worker fails where this machine does not ({cause}); give both the files at the same paths.")


def _map_in_processes[Result](
    function: Callable[..., Result], batches: Iterable[Sequence[Task]], executor: Executor, dumps: Callable[..., bytes]
) -> Iterator[Result]:
    """An executor cannot address a worker, so the job is sent with the first tasks, and again after a cache miss."""

    def serialise(value: object) -> bytes:
        try:
            return dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError, OSError) as error:
            reason = str(error).partition("\n")[0]
            remedy = "give images as paths or arrays, and features as a module-level function"
            raise InputError(f"the job cannot be sent to other processes ({reason}); {remedy}.") from error

    def submit(batch: Sequence[Task], with_job: bool) -> Future[Any]:
        return executor.submit(_run_batch, job_id, serialise(batch), job if with_job else None)

    job_id = uuid.uuid4().hex
    job = serialise((function, os.getcwd()))  # noqa: PTH109
    slot_count = _get_slot_count(executor)
    submissions = ((submit(batch, with_job=index < slot_count), batch) for index, batch in enumerate(batches))
    try:
        for future, batch in _prefetch_futures(submissions, executor):
            results = pickle.loads(future.result() or submit(batch, with_job=True).result())
            if isinstance(results, InputError):
                list(starmap(function, batch))  # If the input is invalid, this raises the single-process error.
                raise create_worker_error(str(results))
            yield from results
    except BrokenExecutor as error:
        remedy = 'give the workers more memory, and guard a script with `if __name__ == "__main__":`'
        raise InputError(f"a worker died and broke the executor; {remedy}.") from error


def _prefetch_futures[Item](submissions: Iterator[tuple[Any, Item]], executor: Executor) -> Iterator[tuple[Any, Item]]:
    """Yield the same (future, item) pairs, but submit them ahead of the consumer. Cancel those that it leaves."""
    pending: deque[tuple[Any, Item]] = deque()
    try:
        while True:
            pending += islice(submissions, max(_PREFETCH_PER_SLOT * _get_slot_count(executor) - len(pending), 0))
            if not pending:
                return
            yield pending.popleft()
    finally:
        while pending:
            if isinstance(future := pending.pop()[0], Future):  # A Dask future is cancelled when it is dropped.
                future.cancel()


def _get_slot_count(executor: Executor) -> int:
    """Executors have no public size. The standard library's, and those modelled on them, have `_max_workers`."""
    return getattr(executor, "_max_workers", None) or get_thread_count()


def _run_batch(job_id: str, batch: bytes, job: bytes | None) -> bytes | None:
    """In a worker: return the pickled results or InputError, or None if the job is neither given nor cached."""
    with _job_cache_lock:
        if job and job_id not in _job_cache:
            try:
                _job_cache[job_id] = pickle.loads(job)
            except AttributeError as error:  # The worker's copy of a module lacks the function.
                raise ImportError(str(error)) from error
            if len(_job_cache) > _MAX_CACHED_JOBS:
                del _job_cache[next(iter(_job_cache))]
        if job_id not in _job_cache:
            return None
        function, directory = _job_cache[job_id]
    tasks = [([_resolve_paths(view, directory) for view in views], *rest) for views, *rest in pickle.loads(batch)]
    try:
        return pickle.dumps([call_single_threaded(function, *task) for task in tasks])
    except InputError as error:
        return pickle.dumps(error)


def _resolve_paths(view: View, directory: str) -> View:
    absolute_paths: dict[str, Any] = {
        name: os.path.join(directory, file)  # noqa: PTH118
        for name in ("image", "depth", "mask")
        if isinstance(file := getattr(view, name), str | os.PathLike) and not os.path.isabs(file)  # noqa: PTH117
    }
    return replace(view, **absolute_paths) if absolute_paths else view
