"""Subtract a background from a frame's thumbnail, after matching its illumination to the frame's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.core.subroutines import sum_elements
from viewfold.imaging.backdrop import get_border_pixels

THUMBNAIL_PX = 160
MIN_CONTRAST = 8
MAX_NOISE = 6  # An image whose typical difference from a background is greater does not show that background.

_CELL_PX = 8  # Of a coarse background, which so has 20 cells along its longer side: too few to show a face or text.
_NOISE_QUANTILE = 0.6
_TERM_COUNT = 6  # The gain is a quadratic in x and y, which covers a lamp's falloff and a lens's vignetting.
_GRID_SIDE = 16  # The gain is fitted to this many rows and columns of samples.
_ITERATION_COUNT = 6
_GAIN_PRIOR_WEIGHT = 100.0  # Keeps the gain of a black background at 1. A sample's weight is its brightness squared.


class Difference(NamedTuple):
    pixels: Pixels  # The largest absolute difference among the channels.
    noise: float  # The typical difference where the background is visible.


@dataclass(frozen=True, eq=False)
class CoarseBackground:
    """The mean and the range of the colours in each cell of a thumbnail, without their positions within the cell."""

    shape: tuple[int, int, int]  # The thumbnail's.
    mean: Pixels
    minimum: Pixels
    maximum: Pixels

    @classmethod
    def from_thumbnail(cls, thumbnail: Pixels) -> Self:
        rows, columns = (np.arange(0, side, _CELL_PX) for side in thumbnail.shape[:2])
        minimum, maximum = (
            each.reduceat(each.reduceat(thumbnail, rows), columns, 1) for each in (np.minimum, np.maximum)
        )
        return cls(thumbnail.shape, _average_cells(thumbnail), minimum, maximum)

    def subtract(self, image: Pixels) -> Difference:
        """Return how far each pixel lies outside its cell's range."""
        mean, minimum, maximum = self._upsampled
        blurred: Pixels = cv2.resize(_average_cells(image), image.shape[1::-1])  # type: ignore[assignment]
        relight = _fit_illumination(blurred, mean)
        pixels = _reduce_channels(cv2.max(cv2.subtract(relight(minimum), image), cv2.subtract(image, relight(maximum))))
        # Wide ranges admit any image, so the means must match too.
        return Difference(pixels, max(_measure_noise(pixels), _measure_noise(_compare_images(blurred, relight(mean)))))

    @cached_property
    def _upsampled(self) -> list[Pixels]:
        height, width, _ = self.shape
        cells = np.ix_(np.arange(height) // _CELL_PX, np.arange(width) // _CELL_PX)
        return [cv2.resize(self.mean, (width, height)), self.minimum[cells], self.maximum[cells]]  # type: ignore[list-item]


def create_thumbnail(image: Pixels) -> Pixels:
    """Average four samples for each pixel, so that the cost does not grow with the frame."""
    scale = THUMBNAIL_PX / max(image.shape[:2])
    if scale == 1:
        return image
    width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
    samples = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA)  # type: ignore[return-value]


def subtract_background(image: Pixels, background: Pixels | CoarseBackground) -> Difference:
    """Subtract a background of the same shape. Most of the frame must show it."""
    if isinstance(background, CoarseBackground):
        return background.subtract(image)
    pixels = _compare_images(image, _fit_illumination(image, background)(background))
    return Difference(pixels, _measure_noise(pixels))


def subtract_backdrop(image: Pixels) -> Difference:
    """Subtract a plain backdrop. Most of the frame's border must show it."""
    colour = select_quantile(get_border_pixels(image), 0.5).astype(np.uint8)
    backdrop = np.repeat(np.tile(colour, (1, image.shape[1], 1)), image.shape[0], axis=0)
    pixels = _compare_images(image, _apply_gain(backdrop, _fit_gain(np.ascontiguousarray(image), backdrop, True)))
    return Difference(pixels, float(select_quantile(get_border_pixels(pixels), _NOISE_QUANTILE)))


def select_quantile(values: Pixels | Floats, fraction: float) -> Floats:
    """Select along the first axis. `np.quantile` takes longer than all the rest of the detection."""
    rank = int(fraction * len(values))
    return np.partition(values.astype(np.float32), rank, axis=0)[rank]


def _fit_illumination(image: Pixels, background: Pixels) -> Callable[[Pixels], Pixels]:
    """Return the tint and the smooth gain that take `background` to `image`."""
    gains = (image[::8, ::8].reshape(-1, 3) + np.float32(1)) / (background[::8, ::8].reshape(-1, 3) + np.float32(1))
    tint = np.diag(select_quantile(gains, 0.5))
    coefficients = _fit_gain(np.ascontiguousarray(image), cv2.transform(background, tint), False)  # type: ignore[arg-type]
    return lambda pixels: _apply_gain(cv2.transform(pixels, tint), coefficients)  # type: ignore[arg-type]


def _average_cells(image: Pixels) -> Pixels:
    size = [-(-side // _CELL_PX) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)  # type: ignore[return-value]


def _measure_noise(differences: Pixels) -> float:
    return float(select_quantile(differences[::4, ::4].ravel(), _NOISE_QUANTILE))


def _compare_images(first: Pixels, second: Pixels) -> Pixels:
    return _reduce_channels(cv2.absdiff(first, second))


def _reduce_channels(differences: cv2.typing.MatLike) -> Pixels:
    red, green, blue = cv2.split(differences)
    return cv2.max(cv2.max(red, green), blue)  # type: ignore[return-value]


@compile_kernel
def _apply_gain(background: Pixels, coefficients: Floats) -> Pixels:
    height, width = background.shape[:2]
    result = np.empty_like(background)
    gains = np.empty(3 * width, np.float32)  # For each channel of a row, so that the loop below is vectorised.
    for row in range(height):
        for column in range(width):
            gain = _evaluate_gain(coefficients, row / height, column / width)
            gains[3 * column] = gains[3 * column + 1] = gains[3 * column + 2] = gain
        source, target = background[row].ravel(), result[row].ravel()
        for index in range(3 * width):
            target[index] = min(max(np.int32(gains[index] * source[index] + np.float32(0.5)), 0), 255)
    return result


@compile_kernel
def _fit_gain(image: Pixels, background: Pixels, uses_border_noise: bool) -> Floats:
    """Return the coefficients of the gain minus 1, by least squares on the samples that the last iterate explains."""
    height, width = image.shape[:2]
    last = _GRID_SIDE - 1
    coefficients = np.zeros(_TERM_COUNT)
    errors = np.empty((_GRID_SIDE, _GRID_SIDE), np.int64)
    for _ in range(_ITERATION_COUNT):
        histogram = np.zeros(256, np.int64)
        for i in range(_GRID_SIDE):
            for j in range(_GRID_SIDE):
                row, column = i * (height - 1) // last, j * (width - 1) // last
                gain = _evaluate_gain(coefficients, row / height, column / width)
                errors[i, j] = _compare_pixel(image, background, row, column, gain)
                histogram[errors[i, j]] += not uses_border_noise or i % last == 0 or j % last == 0
        max_error = 2 * _find_quantile_bin(histogram, _NOISE_QUANTILE) + 1

        equations = np.zeros((_TERM_COUNT, _TERM_COUNT + 1))  # The normal equations, with their right-hand side.
        for i in range(_GRID_SIDE):
            for j in range(_GRID_SIDE):
                if errors[i, j] <= max_error:
                    _add_sample(equations, image, background, i * (height - 1) // last, j * (width - 1) // last)
        _solve_equations(equations, coefficients)
    return coefficients


@compile_kernel
def _compute_terms(y: float, x: float) -> tuple[float, ...]:
    """x and y run from 0 to 1 across the frame."""
    x, y = 2 * x - 1, 2 * y - 1
    return 1.0, x, y, x * x, x * y, y * y


@compile_kernel
def _evaluate_gain(coefficients: Floats, y: float, x: float) -> float:
    terms = _compute_terms(y, x)
    gain = 1.0
    for k in range(_TERM_COUNT):
        gain += coefficients[k] * terms[k]
    return gain


@compile_kernel
def _compare_pixel(image: Pixels, background: Pixels, row: int, column: int, gain: float) -> int:
    largest = 0.0
    for channel in range(3):
        expected = min(max(gain * background[row, column, channel], 0.0), 255.0)
        largest = max(largest, abs(image[row, column, channel] - expected))
    return int(largest + 0.5)


@compile_kernel
def _find_quantile_bin(histogram: Ints, fraction: float) -> int:
    remaining = fraction * sum_elements(histogram)
    index = 0
    while remaining > histogram[index]:
        remaining -= histogram[index]
        index += 1
    return index


@compile_kernel
def _add_sample(equations: Floats, image: Pixels, background: Pixels, row: int, column: int) -> None:
    terms = _compute_terms(row / image.shape[0], column / image.shape[1])
    weight = residual = 0.0
    for channel in range(3):
        expected = 1.0 * background[row, column, channel]
        weight += expected * expected
        residual += expected * (image[row, column, channel] - expected)
    for k in range(_TERM_COUNT):
        for m in range(_TERM_COUNT):
            equations[k, m] += weight * terms[k] * terms[m]
        equations[k, _TERM_COUNT] += residual * terms[k]


@compile_kernel
def _solve_equations(equations: Floats, solution: Floats) -> None:
    """Add the prior and eliminate. Numba's `np.linalg.solve` would import SciPy's LAPACK at every start-up."""
    for k in range(_TERM_COUNT):
        equations[k, k] += _GAIN_PRIOR_WEIGHT
    for pivot in range(_TERM_COUNT):
        for k in range(_TERM_COUNT):
            factor = 0.0 if k == pivot else equations[k, pivot] / equations[pivot, pivot]
            for m in range(_TERM_COUNT + 1):
                equations[k, m] -= factor * equations[pivot, m]
    for k in range(_TERM_COUNT):
        solution[k] = equations[k, _TERM_COUNT] / equations[k, k]
