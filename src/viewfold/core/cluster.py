"""Connect to a Dask cluster and use it as an executor. Requires the `cluster` extra."""

import logging
import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from viewfold.core.errors import InputError, require_extra

_SLOT_COUNT_TTL_S = 2


@contextmanager
def connect_cluster(address: str | None, connect_timeout_s: float = 10, worker_timeout_s: float = 60) -> Iterator[Any]:
    """Yield a Client of the scheduler at `address` once it has a worker, or None if `address` is None."""
    if address is None:
        yield None
        return
    with require_extra("cluster", "--cluster"):
        from distributed import Client
    for name in ("distributed", "distributed.client"):  # Every fatal error that they log is also raised.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if not address.strip() or not _is_scheduler(address, connect_timeout_s):
        remedy = "give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786"
        raise InputError(f"{address or '--cluster'}: no Dask scheduler responds at this address; {remedy}.")
    with Client(address, set_as_default=False) as client:
        try:
            client.wait_for_workers(1, timeout=worker_timeout_s)
        except TimeoutError as error:
            raise InputError(f"{address}: has no workers; start some with: dask worker {address}") from error
        yield client


def _is_scheduler(address: str, timeout_s: float) -> bool:
    """A Client's timeout does not cover the handshake, so a Client would hang on another program's port."""
    import asyncio

    from distributed import Security, rpc

    async def fetch_server_type() -> str:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
            return (await asyncio.wait_for(server.identity(), timeout_s))["type"]

    try:
        return asyncio.run(fetch_server_type()) == "Scheduler"
    except Exception:  # Another program's reply can make Dask raise any exception.
        return False


class DaskExecutor(Executor):
    """A Client as an Executor of Dask futures. Those of `Client.get_executor()` hang if fetching a result fails."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._version = version("viewfold")
        self._slot_count = 0
        self._slot_count_expiry_s = -math.inf

    @property
    def _max_workers(self) -> int:
        if time.monotonic() > self._slot_count_expiry_s:  # Workers may join or leave during a job.
            self._slot_count = sum(self._client.nthreads().values())
            self._slot_count_expiry_s = time.monotonic() + _SLOT_COUNT_TTL_S
        return max(self._slot_count, 1)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        from dask import config
        from distributed import get_worker

        expected_version = self._version

        # A local function is pickled by value, so the scheduler does not need viewfold. It must not refer to viewfold.
        def run_viewfold_task(pickled_function: bytes, *arguments: Any) -> Any:
            try:
                if (installed_version := version("viewfold")) != expected_version:
                    raise ImportError(f"it has viewfold {installed_version}")
                return pickle.loads(pickled_function)(*arguments, **keywords)
            except ImportError as error:
                reason = str(error).partition("\n")[0]
                remedy = f"install viewfold {expected_version} and the rest of this environment on every worker"
                address = get_worker().address
                raise ImportError(f"the worker {address} cannot load the job ({reason}); {remedy}.") from None

        with config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):  # A task may carry a model.
            return self._client.submit(run_viewfold_task, pickle.dumps(function), *arguments, pure=False)


@contextmanager
def translate_dask_errors() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError, FutureCancelledError
    from distributed.comm import CommClosedError

    try:
        yield
    except ImportError as error:  # From `run_viewfold_task`.
        raise InputError(str(error)) from error
    except KilledWorker as error:
        raise InputError("several workers died on the same images; give the workers more memory.") from error
    except (CommClosedError, ClosedClientError, FutureCancelledError) as error:
        raise InputError("the connection to the cluster was lost; check its scheduler, and run again.") from error
