"""Output paths, checked so that they never overwrite an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from viewfold.core.errors import InputError
from viewfold.core.views import View
from viewfold.io.images import is_viewfold_png


def prepare_output_paths(
    directory: str | os.PathLike[str], names: Iterable[str], inputs: Iterable[View] = ()
) -> list[Path]:
    """Create `directory` and return the paths of `names` in it. Reject inputs, and PNGs from other programs."""
    paths = [Path(directory) / name for name in names]
    check_outputs_are_not_inputs(paths, (file for view in inputs for file in (view.image, view.depth, view.mask)))
    for path in paths:  # The user chose only the directory, and cameras number their images too.
        if path.suffix == ".png" and _get_file_id(path) and not is_viewfold_png(path):
            raise InputError(f"{path}: was not written by viewfold, and would be replaced; choose another directory.")
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{directory}: cannot create this directory ({error.strerror}); choose another.") from error
    return paths


def prepare_numbered_paths(directory: str | os.PathLike[str], inputs: list[View]) -> list[Path]:
    """Call `prepare_output_paths` with one name for each input: 000000.png, 000001.png and so on."""
    return prepare_output_paths(directory, (f"{row:06}.png" for row in range(len(inputs))), inputs)


def check_outputs_are_not_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Compare inodes, because links and case-insensitive file systems give a file many names. Skip arrays."""
    existing = {file_id: path for path in outputs if (file_id := _get_file_id(path))}
    for file in inputs if existing else ():
        if isinstance(file, str | os.PathLike) and (file_id := _get_file_id(Path(file))) and file_id in existing:
            raise InputError(f"{existing[file_id]}: is an input, and would be replaced; choose another output.")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
