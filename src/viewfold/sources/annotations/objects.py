"""The view of one annotated object."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError
from viewfold.core.text import normalise_name
from viewfold.core.views import ImageLike, View
from viewfold.io.files import translate_read_errors
from viewfold.io.image_files import MAX_PIXELS, read_image_size
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.sources.dataset_files import create_view

MAX_BYTES = 2**28  # Of one annotation file.
_FRACTION_BITS = 4


@dataclass(frozen=True, eq=False)
class PolygonMask:
    """Drawn when it is needed. The polygons are (point_count, 2), from the corner of the first pixel."""

    polygons: Sequence[Floats]
    size: tuple[int, int]

    def __array__(self) -> Pixels:
        mask = np.zeros(self.size[::-1], np.uint8)
        for polygon in self.polygons:  # One by one, since overlaps would cancel.
            points = np.rint((polygon - 0.5) * 2**_FRACTION_BITS).clip(-(2**24), 2**24).astype(np.int32)
            cv2.fillPoly(mask, [points], [255], shift=_FRACTION_BITS)
        return mask


def create_object_view(
    image: Path, name: str, points: Floats, origin: str, mask: ImageLike | None = None, category: str | None = None
) -> View:
    """points: (point_count, 2) in pixels. The box encloses them."""
    (left, top), (width, height) = points.min(axis=0).tolist(), np.ptp(points, axis=0).tolist()
    if not (np.isfinite(points).all() and width > 0 and height > 0):
        raise InputError(f"{origin}: the box is {width:g} by {height:g} pixels; correct or delete the annotation.")
    return create_view(image, normalise_name(name), category, origin=origin, box=(left, top, width, height), mask=mask)


def read_head(path: Path, size: int = 2**10) -> bytes:
    """Return the start of a file, to recognise its format, without the zero bytes of UTF-16."""
    with translate_read_errors(path), path.open("rb") as file:
        return file.read(size).replace(b"\0", b"")


def find_annotated_image(path: Path, *named: Path) -> Path:
    """Prefer the image of the annotation file's own name, since files are often renamed or copied together."""
    beside = [path.with_suffix(suffix) for each in IMAGE_SUFFIXES for suffix in (each, each.upper())]
    same_stem = [each for each in named if each.stem == path.stem]
    return next(filter(Path.is_file, [*same_stem, *beside, *named]), named[-1])


def read_annotated_size(image: Path, width: Any = None, height: Any = None) -> tuple[int, int]:
    """Return the image's size, which must be the one that it was annotated at, if that is given."""
    size = read_image_size(image)
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{image}: is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down.")
    if width and height and size != (float(width), float(height)):
        problem = f"{image}: is {size[0]}x{size[1]}, but was annotated at {width}x{height}"
        raise InputError(f"{problem}; it was resized or has an EXIF rotation, so export it with the annotations.")
    return size
