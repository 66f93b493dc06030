"""Atomic file replacement, and a lock that serialises writers."""

import logging
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from viewfold.core.errors import InputError

_SILENT_WAIT_S = 2.0


def write_atomically(path: str | os.PathLike[str], content: bytes, *, is_synced: bool = True) -> None:
    with replace_atomically(path, is_synced=is_synced) as temporary:
        temporary.write_bytes(content)


@contextmanager
def replace_atomically(path: str | os.PathLike[str], *, is_synced: bool = True) -> Iterator[Path]:
    """Yield a temporary file that then replaces `path`. After a crash or a full disk, `path` is old or complete.

    is_synced: call fsync, so that this also holds after a power failure.
    """
    target = Path(os.path.realpath(path))  # Write through a link, as `open` does.
    temporary = target.parent / f".viewfold-{uuid.uuid4().hex}.tmp"  # Files from `tempfile` have mode 0600.
    try:
        with _translate_write_errors(path):
            check_replaceable(path)
            temporary.touch(exist_ok=False)
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                shutil.copymode(target, temporary)
            mode = temporary.stat().st_mode
            yield temporary
            with suppress(OSError):  # The writer may have replaced it by a file of mode 0600.
                temporary.chmod(mode)
            if is_synced:
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise InputError unless `path` is writable. A rename would replace even a device or a read-only file."""
    target = Path(os.path.realpath(path))
    with _translate_write_errors(path):
        if not target.parent.is_dir():
            raise InputError(f"{path}: its directory does not exist; create it, or choose another.")
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: is a directory or a device; give the name of a file.")
        if not all(os.access(entry, os.W_OK) for entry in (target.parent, target) if entry.exists()):
            raise InputError(f"{path}: it or its directory is read-only; allow writing, or choose another name.")


@contextmanager
def lock_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Lock `path` against other threads and processes. The lock is reentrant, and is released if its holder dies."""
    from filelock import FileLock, Timeout

    check_replaceable(path)
    target = Path(os.path.realpath(path))
    # Hashed, because the name may have the maximum length; lower-cased for case-insensitive file systems.
    lock_path = target.parent / f".viewfold-{zlib.crc32(os.fsencode(target.name.lower())):08x}.lock"
    lock = FileLock(lock_path, mode=0o666, is_singleton=True)  # Other users open it too, even if its holder dies.
    with _translate_write_errors(path):
        try:
            lock.acquire(_SILENT_WAIT_S)
        except Timeout:
            logging.getLogger("viewfold").warning("viewfold: waiting for another edit of %r to end.", os.fspath(path))
            lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # A waiting process detects the deletion, and creates a new lock file.
                lock_path.unlink()
        lock.release()


@contextmanager
def _translate_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror}); check the directory and free space.") from error
