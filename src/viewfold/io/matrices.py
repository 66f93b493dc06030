"""Matrices in small text files, as NumPy, JSON or a spreadsheet writes them."""

import os
import re
from pathlib import Path

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError, create_read_error
from viewfold.io.atomic import write_atomically

_MAX_CHARACTERS = 10_000
_SEPARATORS = str.maketrans('[],;"', " " * 5)
_SIZE_COMMENT = re.compile(r"^# *image_size +(\d{1,6}) +(\d{1,6})", re.MULTILINE)


def read_matrix(path: str | os.PathLike[str], side: int) -> tuple[Floats, tuple[int, int] | None]:
    """Return a square matrix, and the image size that a comment `# image_size WIDTH HEIGHT` states."""
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_CHARACTERS)
        matrix = np.array(re.sub("#.*", "", text).translate(_SEPARATORS).split(), float).reshape(side, side)
    except OSError as error:
        raise create_read_error(path, error) from error
    except ValueError as error:
        remedy = f"write {side} rows of {side} numbers, with decimal points"
        raise InputError(f"{path}: is not a {side}x{side} matrix; {remedy}.") from error
    size = _SIZE_COMMENT.search(text)
    return matrix, (int(size[1]), int(size[2])) if size else None


def write_matrix(path: str | os.PathLike[str], matrix: Floats, size: tuple[int, int] | None) -> None:
    comments = [f"# image_size {size[0]} {size[1]}"] if size else []
    rows = [" ".join(map(repr, row)) for row in matrix.tolist()]
    write_atomically(path, "\n".join([*comments, *rows, ""]).encode())
