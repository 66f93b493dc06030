"""What all readers do with a file: limit its size, and name it in every failure."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from viewfold.core.errors import InputError, create_read_error
from viewfold.core.views import EncodedFile

type File = str | os.PathLike[str] | EncodedFile


def get_file_name(file: File) -> str:
    return file.name if isinstance(file, EncodedFile) else os.fspath(file)


def open_file(file: File) -> BinaryIO:
    return io.BytesIO(file.content) if isinstance(file, EncodedFile) else Path(file).open("rb")


def read_file(file: File, max_bytes: int, remedy: str) -> bytes:
    """remedy: what to do about a file that is too large."""
    with open_file(file) as opened:
        size = opened.seek(0, os.SEEK_END)
        if size > max_bytes:
            raise InputError(f"is over the limit of {max_bytes // 2**20} MiB; {remedy}.")
        opened.seek(0)
        return opened.read(size)


@contextmanager
def translate_read_errors(file: File, format_name: str | None = None) -> Iterator[None]:
    """Raise any failure inside the block as an `InputError` that starts with the file's name.

    format_name: what the file should be; by default its suffix.
    """
    name = get_file_name(file)
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(f"{name}, ") else f"{name}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Parsers report damage with many types of exception.
        if isinstance(error, OSError) and error.strerror:
            raise create_read_error(name, error) from error
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:80]
        problem = f"is damaged or not {format_name or Path(name).suffix[1:].upper()} ({cause or type(error).__name__})"
        raise InputError(f"{name}: {problem}; export it again.") from error
