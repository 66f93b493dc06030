"""What a frame shows of one object, resampled for the kernels that compare a pose with it."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.refinement.cells import CellMap
from viewfold.refinement.window import Window

_BIN_SHIFT = 4
_BIN_COUNT = 256 >> _BIN_SHIFT
_BIN_BLUR = np.array([0.11, 0.78, 0.11])
_BIN_BLUR_MATRIX = sum(np.eye(_BIN_COUNT, k=offset - 1) * weight for offset, weight in enumerate(_BIN_BLUR))
_MIN_BIN_PROBABILITY = 1e-5
_BACKGROUND_VISIBILITY, _OBJECT_VISIBILITY = 0.3, 0.7  # Pixels between these train neither histogram.
# A lens blurs linear light, so an edge between gamma-encoded values is shifted towards its dark side.
_LINEAR_LEVELS = (255 * (np.arange(256) / 255) ** 2.2).astype(np.float32)
_NO_DEPTH = np.zeros((0, 0), np.float32)


class Measurement(NamedTuple):
    pixels: Floats  # (side, side, 4): linear RGB, and the probability that this colour is the object's.
    depths: Floats  # (side, side) in the shape's radii, and 0 in holes. Empty without depth.
    focal_px: float
    cells: CellMap

    @classmethod
    def from_image(cls, window: Window, image: Pixels, cells: CellMap) -> Self:
        colours = window.sample_image(image)
        scale = cells.focal_cells / window.focal_px
        shift = (len(cells.visibilities) - 1) / 2 - scale * (window.side_px - 1) / 2
        matrix = np.array([[scale, 0, shift], [0, scale, shift]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        visibilities = cv2.warpAffine(cells.visibilities, matrix, colours.shape[:2], flags=flags)
        bins = np.empty(colours.shape[:2], np.int32)
        counts = np.zeros((2, _BIN_COUNT**3))
        _count_colours(colours, visibilities, bins, counts)  # type: ignore[arg-type]
        pixels = np.empty((*bins.shape, 4), np.float32)
        _fill_pixels(colours, _LINEAR_LEVELS, bins, _compute_posteriors(counts), pixels)
        return cls(pixels, _NO_DEPTH, window.focal_px, cells)


def _compute_posteriors(counts: Floats) -> Floats:
    """Return the probability that each bin's colours are the object's, from the histograms of it and its background."""
    blurred = _BIN_BLUR_MATRIX @ counts.reshape(2, _BIN_COUNT, _BIN_COUNT, _BIN_COUNT) @ _BIN_BLUR_MATRIX
    blurred = (_BIN_BLUR_MATRIX @ blurred.reshape(2, _BIN_COUNT, -1)).reshape(2, -1)
    inside, outside = blurred / (blurred.sum(axis=1, keepdims=True) + 1e-9) + _MIN_BIN_PROBABILITY
    return inside / (inside + outside)


@compile_kernel
def _count_colours(colours: Pixels, visibilities: Floats, bins: Ints, counts: Floats) -> None:
    for row in range(len(bins)):
        for column in range(len(bins)):
            index = 0
            for channel in range(3):
                index = index * _BIN_COUNT + (colours[row, column, channel] >> _BIN_SHIFT)
            bins[row, column] = index
            visibility = visibilities[row, column]
            # The last term stands in where no cell is confident.
            counts[0, index] += max(visibility - _OBJECT_VISIBILITY, 0) + 1e-3 * visibility**2
            counts[1, index] += max(_BACKGROUND_VISIBILITY - visibility, 0)


@compile_kernel
def _fill_pixels(colours: Pixels, levels: Floats, bins: Ints, posteriors: Floats, pixels: Floats) -> None:
    for row in range(len(bins)):
        for column in range(len(bins)):
            for channel in range(3):
                pixels[row, column, channel] = levels[colours[row, column, channel]]
            pixels[row, column, 3] = posteriors[bins[row, column]]


@compile_kernel
def sample_channel(image: Floats, x: float, y: float, channel: int) -> float:
    """Interpolate a square image at a position from its centre. Its edge is repeated."""
    centre, last = (len(image) - 1) / 2, len(image) - 1.001
    x, y = min(max(x + centre, 0.0), last), min(max(y + centre, 0.0), last)
    row, column = np.uint32(y), np.uint32(x)  # Unsigned indices need no check for wrapping around.
    below, right = np.uint32(row + 1), np.uint32(column + 1)
    upper = image[row, column, channel] + (x - column) * (image[row, right, channel] - image[row, column, channel])
    lower = image[below, column, channel] + (x - column) * (
        image[below, right, channel] - image[below, column, channel]
    )
    return upper + (y - row) * (lower - upper)


@compile_kernel
def sample_visibility(cells: CellMap, x: float, y: float) -> float:
    """x, y: a ray."""
    return sample_channel(cells.visibilities, x * cells.focal_cells, y * cells.focal_cells, 0)
