"""Convert a command's result or exception to an exit status and at most one error line."""

import _thread
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cyclopts import CycloptsError, UnusedCliTokensError

from viewfold.cli.console import print_error
from viewfold.core.errors import InputError

_EXIT_INVALID_INPUT = 2
EXIT_CHECK_FAILED = 3
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def run_command(command: Callable[[], int | None]) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The shell closed it.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    with _handle_sigint() as interrupted, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Unusable images get viewfold's own error line.
        try:
            status = command() or 0
            sys.stdout.flush()
            return status
        except BaseException as error:
            # Extension modules may convert a KeyboardInterrupt to any other exception.
            if interrupted.is_set() or isinstance(error, KeyboardInterrupt):
                return _EXIT_INTERRUPTED
            if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has exited.
                return _EXIT_BROKEN_PIPE
            if (message := _format_error(error)) is None:
                raise
            with suppress(OSError):
                print_error(message)
            return _EXIT_INVALID_INPUT
        finally:
            _discard_unwritable_output()


def _format_error(error: BaseException) -> str | None:
    """Return None for a bug in viewfold, which needs its traceback."""
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        argument = error.unused_tokens[0]
        return f"{argument}: is one argument too many; give several files as one directory or manifest, or see --help."
    if isinstance(error, InputError | CycloptsError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; give less data, or smaller images."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'cannot write'}: {error.strerror}; check the path and the disk's free space."
    return None


def _discard_unwritable_output() -> None:
    """Otherwise Python would flush the streams again at exit, and print a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _handle_sigint() -> Iterator[threading.Event]:
    """Yield an event that SIGINT sets. A handler that the caller installed is left in place."""
    interrupted = threading.Event()
    previous_hook = sys.unraisablehook

    def raise_interrupt(signal_number: int, frame: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C kills the process immediately.
        raise KeyboardInterrupt

    def resend_interrupt(unraisable: Any) -> None:
        """Python prints and ignores a KeyboardInterrupt that is raised in a finaliser or a compiler callback."""
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            signal.signal(signal.SIGINT, raise_interrupt)
            threading.Timer(0.01, _thread.interrupt_main).start()
        elif not interrupted.is_set():
            previous_hook(unraisable)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return
    signal.signal(signal.SIGINT, raise_interrupt)
    sys.unraisablehook = resend_interrupt
    try:
        yield interrupted
    finally:
        if not interrupted.is_set():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.unraisablehook = previous_hook
