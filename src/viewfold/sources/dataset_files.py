"""File listing and label parsing that the readers of published data sets share."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from viewfold.core.arrays import Bools
from viewfold.core.errors import InputError, create_read_error
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import Box, View
from viewfold.sources.directories import list_directory

_MAX_DIRECTORY_DEPTH = 6  # Also terminates a cycle of symbolic links.
_MAX_LABEL_BYTES = 2**25


class FileIndex:
    """The files below a directory. A pattern matches the trailing components of a path, joined by "/"."""

    def __init__(self, root: Path) -> None:
        # Keys start with the root's name, since the root may be an instance's directory.
        self.paths = dict(_walk_files(os.fspath(root), root.resolve().name, _MAX_DIRECTORY_DEPTH))

    def find_matches(self, pattern: str) -> list[tuple[Path, re.Match[str]]]:
        search = re.compile(f"(?:^|/)(?:{pattern})$", re.ASCII).search
        matches = sorted(filter(None, map(search, self.paths)), key=lambda match: get_natural_sort_key(match.string))
        return [(Path(self.paths[match.string]), match) for match in matches]

    def has_only(self, pattern: str, suffixes: tuple[str, ...]) -> bool:
        """Return whether every file with one of `suffixes` matches `pattern`."""
        search = re.compile(f"(?:^|/)(?:{pattern})$", re.ASCII).search
        return all(search(key) for key in self.paths if key.lower().endswith(suffixes))


def _walk_files(directory: str, prefix: str, max_depth: int) -> Iterator[tuple[str, str]]:
    for entry, is_directory in list_directory(directory):
        if not is_directory:
            yield f"{prefix}/{entry.name}", entry.path
        elif max_depth:
            yield from _walk_files(entry.path, f"{prefix}/{entry.name}", max_depth - 1)


def create_view(path: Path, instance: str, category: str | None = None, *, origin: str = "", **labels: Any) -> View:
    return View(path, instance, category, given_as=str(path), origin=origin or str(path), **labels)


def find_file(path: Path) -> Path | None:
    return path if path.is_file() else None


@contextmanager
def translate_label_errors(path: Path, expected: str) -> Iterator[None]:
    """Raise any failure inside the block as an `InputError` that names `path` and its `expected` content."""
    try:
        if path.stat().st_size > _MAX_LABEL_BYTES:
            raise InputError(f"{path}: is over the limit of {_MAX_LABEL_BYTES // 2**20} MiB; expected {expected}.")
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # SciPy's MATLAB reader raises many exception types for a corrupt file.
        if isinstance(error, OSError) and error.strerror:
            raise create_read_error(path, error, "extract the whole data set") from error
        raise InputError(f"{path}: does not contain {expected}; extract the data set again.") from error


def read_nonblank_lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def parse_numbers(text: str) -> list[float]:
    values = [float(word) for word in text.split()]
    if not all(map(math.isfinite, values)):
        raise ValueError(text)
    return values


def read_numbers(path: Path) -> list[float]:
    return parse_numbers(path.read_text("utf-8-sig"))


def read_matlab_variable(path: Path, name: str) -> Any:
    """Return the variable with struct fields as attributes and one-element arrays squeezed to scalars."""
    from scipy.io import loadmat

    return loadmat(path, variable_names=[name], squeeze_me=True, struct_as_record=False)[name]


def convert_matlab_box(left: float, top: float, right: float, bottom: float) -> Box:
    """Return the box with these inclusive, 1-based pixel bounds."""
    return float(left) - 1, float(top) - 1, float(right) - float(left) + 1, float(bottom) - float(top) + 1


def compute_mask_box(mask: Bools, path: Path) -> Box:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        raise InputError(f"{path}: is an empty mask, so the object has no box; remove it and its image.")
    return columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1
