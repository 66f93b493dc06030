"""How many of a 16-bit image's bits a camera uses. Read as 16 bits, its 10 or 12 would come out black."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from viewfold.core.errors import InputError
from viewfold.core.views import EncodedFile, View
from viewfold.io.image_files import decode_image, is_16_bit

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm")
_MIN_FILTERED_SIDE_PX = 16


def validate_bit_depth(bit_depth: Any) -> int:
    if not (isinstance(bit_depth, int | np.integer) and 8 <= bit_depth <= 16):
        raise InputError(f"bit_depth is {bit_depth!r}; expected a whole number from 8 to 16.")
    return int(bit_depth)


def measure_bit_depth(values: NDArray[Any]) -> int:
    """Return the least usual depth that holds the values, but for hot pixels and stuck columns."""
    if min(values.shape[:2]) >= _MIN_FILTERED_SIDE_PX:
        values = cv2.medianBlur(np.ascontiguousarray(values, np.uint16), 3)
    return next(bit_depth for bit_depth in _BIT_DEPTHS if values.max() < 2**bit_depth)


class BitDepthTracker:
    """For a stream, whose later frames are unknown. The depth never falls, so a dark frame stays dark."""

    def __init__(self) -> None:
        self.bit_depth: int | None = None

    def settle_view(self, view: View) -> View:
        if view.bit_depth is not None or not _may_be_16_bit(view.image) or not is_16_bit(view.image):
            return view
        if self.bit_depth != _BIT_DEPTHS[-1]:
            with suppress(InputError, ValueError, cv2.error):  # The image gets its error when it is used.
                values, _, stated = decode_image(view.image, "")
                colour = np.atleast_3d(values)[..., :3]
                self.bit_depth = max(self.bit_depth or 0, stated or measure_bit_depth(colour))
        return replace(view, bit_depth=self.bit_depth)


def settle_bit_depths(views: Sequence[View]) -> list[View]:
    """Give one depth to the 16-bit files of each directory, and one to all 16-bit images in memory."""
    rows_by_source: dict[Hashable, list[int]] = defaultdict(list)
    for row, view in enumerate(views):
        if view.bit_depth is None and _may_be_16_bit(view.image):
            is_path = isinstance(view.image, str | os.PathLike)
            rows_by_source[os.path.dirname(view.image) if is_path else None].append(row)  # type: ignore[arg-type]  # noqa: PTH120
    settled = list(views)
    for rows in rows_by_source.values():
        # The first header stands for its directory, since reading every one would slow all 8-bit data.
        if len(rows) > 1 and is_16_bit(views[rows[0]].image):
            tracker = BitDepthTracker()
            for row in rows:
                tracker.settle_view(views[row])
            for row in rows:
                settled[row] = replace(views[row], bit_depth=tracker.bit_depth)
    return settled


def _may_be_16_bit(image: Any) -> bool:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image).lower().endswith(_SUFFIXES)
    return not isinstance(image, EncodedFile) and is_16_bit(image)  # Uploads come from unrelated clients.
