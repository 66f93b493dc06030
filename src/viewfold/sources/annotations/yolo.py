"""YOLO: a text file for each image, with a class index and a box or a polygon on each line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from viewfold.core.errors import InputError, quote_text
from viewfold.core.views import View
from viewfold.io.files import read_file, translate_read_errors
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.sources.annotations.objects import PolygonMask, create_object_view, read_annotated_size
from viewfold.sources.annotations.splits import order_splits, select_split
from viewfold.sources.dataset_files import FileIndex, parse_numbers

_MAX_SETTINGS_BYTES, _MAX_LABEL_BYTES = 2**20, 2**25
_NAME_FILES = ("classes.txt", "obj.names", "labels/classes.txt")
_MAX_FRACTION = 1.5  # A box may extend past the image, but a larger value is in pixels.


def is_yolo(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() != ".json"
    has_labels = (path / "images").is_dir() and next((path / "labels").rglob("*.txt"), None) is not None
    if has_labels or _find_settings(path):
        return True
    return _find_name_file(path) is not None and any(_find_labels(each).is_file() for each in _list_images(path))


def read_yolo(path: Path, is_held_out: bool) -> list[View]:
    """path: the data set's YAML file, its directory, or the directory of one split."""
    settings_path = _find_settings(path) if path.is_dir() else path
    if settings_path:
        settings = _read_settings(settings_path)
        images = _list_split_images(settings, settings_path, is_held_out)
    else:
        settings_path = _find_settings(path.absolute().parent)
        settings = _read_settings(settings_path) if settings_path else {"names": _read_names(path)}
        images = select_split(_list_images(path), path, is_held_out)
    names = settings["names"]
    names = {str(index): name for index, name in enumerate(names)} if isinstance(names, list) else names
    return [view for image in images for view in _read_labels(image, names, "kpt_shape" in settings)]


def _find_settings(directory: Path) -> Path | None:
    """Other YAML files may lie there too, such as a camera's."""
    for path in sorted(directory.glob("*.y*ml"), key=lambda each: (each.stem != "data", each)):
        with suppress(InputError):
            if re.search(r"(?:^|[\r\n])names:", _read_text(path, _MAX_SETTINGS_BYTES, "replace")):
                return path
    return None


def _find_name_file(directory: Path) -> Path | None:
    return next((directory / name for name in _NAME_FILES if (directory / name).is_file()), None)


def _read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    with translate_read_errors(path, "UTF-8 text"):
        return read_file(path, max_bytes, "check that it is a YOLO file").decode("utf-8-sig", errors)


def _read_names(directory: Path) -> list[str]:
    if (path := _find_name_file(directory)) is None:
        raise InputError(f"{directory}: has YOLO labels without class names; add data.yaml or classes.txt.")
    return _read_text(path, _MAX_SETTINGS_BYTES).splitlines()


def _read_settings(path: Path) -> dict[str, Any]:
    text = _read_text(path, _MAX_SETTINGS_BYTES)
    with translate_read_errors(path):
        settings = yaml.load(text, yaml.BaseLoader)  # Every value stays text, so that 007 and NO are names.
        if not isinstance(settings, dict) or not isinstance(settings.get("names"), list | dict):
            raise InputError("has no list of names; give a YOLO data set's data.yaml.")
    return settings


def _list_split_images(settings: dict[str, Any], path: Path, is_held_out: bool) -> list[Path]:
    """Return the images of the preferred split that has labels."""
    for split in order_splits(is_held_out):
        entries = settings.get(split) or []
        entries = [each for each in (entries if isinstance(entries, list) else [entries]) if isinstance(each, str)]
        sources = [_find_source(path.parent, str(settings.get("path", "")), entry) for entry in entries]
        if split == "train" and None in sources:
            entry = quote_text(entries[sources.index(None)])
            raise InputError(f"{path}: the train images {entry} are missing; correct the path.")
        images = [image for source in sources if source for image in _list_images(source)]
        if any(_find_labels(image).is_file() for image in images):
            return images
    return select_split(_list_images(path.parent), path.parent, is_held_out)


def _find_source(directory: Path, root: str, entry: str) -> Path | None:
    """Exporters write paths from the author's disk, or with a leading ../, so each tail of the path is tried."""
    parts = Path(entry.replace("\\", "/")).parts
    paths = [directory / root / entry, *(directory.joinpath(*parts[start:]) for start in range(len(parts)))]
    local = [path for path in paths if path.resolve().is_relative_to(directory.resolve())]
    return next((path for path in local + paths if path.exists()), None)


def _list_images(source: Path) -> list[Path]:
    """source: a directory, or a text file of paths."""
    if source.is_dir():
        return [path for path, _ in FileIndex(source).find_matches("[^/]+") if path.suffix.lower() in IMAGE_SUFFIXES]
    lines = filter(None, map(str.strip, _read_text(source, _MAX_LABEL_BYTES).splitlines()))
    return [_find_source(source.parent, "", line) or source.parent / line for line in lines]


def _find_labels(image: Path) -> Path:
    """They are beside the image, or under labels/ in place of the last images/."""
    path = image.with_suffix(".txt")
    before, separator, after = path.absolute().as_posix().rpartition("/images/")
    return Path(before, "labels", after) if separator and not path.is_file() else path


def _read_labels(image: Path, names: dict[str, Any], has_keypoints: bool) -> Iterator[View]:
    """An image without labels shows no object."""
    path = _find_labels(image)
    lines = _read_text(path, _MAX_LABEL_BYTES).splitlines() if path.is_file() else []
    rows = [(f"{path}, line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]
    size = read_annotated_size(image) if rows else (0, 0)
    for origin, line in rows:
        try:
            index, *values = parse_numbers(line)
        except ValueError as error:
            raise InputError(f"{origin}: is {quote_text(line[:60])}; expected numbers with decimal points.") from error
        if not isinstance(name := names.get(f"{index:g}"), str):
            raise InputError(f"{origin}: class {index:g} has no name; list it in the data set's names.")
        # An odd value at the end is a detector's confidence.
        points = np.reshape(values[: 4 if has_keypoints and len(values) > 4 else len(values) // 2 * 2], (-1, 2))
        if len(points) < 2 or abs(points).max() > _MAX_FRACTION:
            raise InputError(f"{origin}: expected a class, then a box or a polygon in fractions of the image's size.")
        points = points * size
        if len(points) == 2:
            yield create_object_view(image, name, points[0] + np.outer([-0.5, 0.5], points[1]), origin)
        else:
            yield create_object_view(image, name, points, origin, PolygonMask([points], size))
