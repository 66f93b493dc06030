"""Numba compilation with the options that all kernels share."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Every fast-math flag but nnan and ninf, so that NaN and infinity still compare as they do in NumPy.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}
_jit: Any = partial(numba.njit, nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)


class _OptionalCache(FunctionCache):
    """As `cache=True`, but a damaged file or a full disk costs a compilation, where Numba would raise."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # The base class first imports all that a compilation needs, which is a third of a short command's time.
            # Compiled code needs only the runtime, unless it hashes, and no kernel does.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # Unpickling fails in many ways.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, releasing the GIL. Use a thread pool for more cores: `parallel=True` aborts under one."""
    kernel = _jit(function)
    with suppress(RuntimeError):  # Numba found no writable cache directory.
        kernel._cache = _OptionalCache(function)
    return kernel


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that only kernels call, and that neither allocates nor returns an array.

    It has no Python wrapper and no reference counting, so it compiles and runs faster. Python cannot call it.
    """
    return _jit(function, no_cpython_wrapper=True, _nrt=False)
