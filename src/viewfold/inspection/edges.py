"""The edge pixels of an image, each with a smoothed normal whose sign is arbitrary."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.jit import compile_kernel

_SOBEL_GAIN = 4
_TEXTURE_FACTOR, _TEXTURE_STRIDE = 9.0, 7  # The first is six standard deviations, from the median magnitude.
_HYSTERESIS = 0.65
_SMOOTHING_RADIUS_PX = 3
_MIN_ALIGNMENT = 0.7  # The cosine of twice 23 degrees. A neighbour that differs more is on another edge.


class Edges(NamedTuple):
    """A row for each pixel, in raster order."""

    points: Floats  # x and y.
    angles: Floats  # Of the normals, in radians.
    strengths: Floats  # The change over two pixels, in 8-bit levels.
    smoothnesses: Floats  # About 1 where the edge continues to both sides, so that its normal is precise.
    indices: Ints  # At the image's size: each pixel's row, or -1.
    min_strength: float


def detect_edges(image: Pixels, threshold_limits: tuple[float, float]) -> Edges:
    """image: grey or RGB. Between its limits, the threshold of strength follows the image's texture."""
    dx, dy = (cv2.Sobel(image, cv2.CV_16S, *order, borderType=cv2.BORDER_REPLICATE) for order in ((1, 0), (0, 1)))
    magnitudes = np.sort(np.abs(dx[::_TEXTURE_STRIDE, ::_TEXTURE_STRIDE]), axis=None)
    texture = magnitudes.item(len(magnitudes) // 2) * _TEXTURE_FACTOR / _SOBEL_GAIN
    min_strength = min(max(texture, threshold_limits[0]), threshold_limits[1])
    threshold = _SOBEL_GAIN * min_strength
    pixels = cv2.findNonZero(cv2.Canny(dx, dy, _HYSTERESIS * threshold, threshold, L2gradient=True))
    pixels = np.zeros((0, 2), np.int32) if pixels is None else pixels.reshape(-1, 2)
    indices = np.full(image.shape[:2], -1, np.int32)
    edges = Edges(pixels.astype(float), *np.zeros((3, len(pixels))), indices, min_strength)  # type: ignore[call-arg]
    _measure_edges(np.atleast_3d(dx), np.atleast_3d(dy), pixels, edges)  # type: ignore[arg-type]
    return edges


def compute_contrast(image: Pixels) -> Pixels:
    """Return each pixel's distance from the median colour. Unlike grey, this one channel shows a part of any colour."""
    samples = np.sort(image[:: 1 + len(image) // 16, :: 1 + image.shape[1] // 16].reshape(-1, 3), axis=0)
    background = np.empty_like(image[0])
    background[:] = samples[len(samples) // 2]
    differences = cv2.absdiff(image, cv2.repeat(background[None], len(image), 1))
    return np.asarray(cv2.transform(differences, np.full((1, 3), 1 / 3)), np.uint8)


def shrink_image(image: Pixels, level: int) -> Pixels:
    """Halve it `level` times. The remainders of its sides are dropped, so that every pixel maps exactly."""
    factor = 2**level
    height, width = (max(side // factor, 1) for side in image.shape[:2])
    for step in reversed(range(level)):  # OpenCV is fastest at a factor of 2.
        size = width * 2**step, height * 2**step
        image = cv2.resize(image[: 2 * size[1], : 2 * size[0]], size, interpolation=cv2.INTER_AREA)  # type: ignore[assignment]
    return image


@compile_kernel
def _measure_edges(dx: Ints, dy: Ints, pixels: Ints, edges: Edges) -> None:
    doubled = np.zeros((len(pixels), 2))  # The normal at twice its angle, which has no sign.
    for index in range(len(pixels)):
        column, row = pixels[index, 0], pixels[index, 1]
        edges.indices[row, column] = index
        peak = 1e-9
        for channel in range(dx.shape[2]):
            x, y = float(dx[row, column, channel]), float(dy[row, column, channel])
            if x * x + y * y > peak:
                peak = x * x + y * y
                doubled[index, 0], doubled[index, 1] = (x * x - y * y) / peak, 2 * x * y / peak
        edges.strengths[index] = math.sqrt(peak) / _SOBEL_GAIN
    height, width = edges.indices.shape
    for index in range(len(pixels)):
        column, row = pixels[index, 0], pixels[index, 1]
        x_sum = y_sum = 0.0
        aligned_count = count = 0
        for y in range(max(row - _SMOOTHING_RADIUS_PX, 0), min(row + _SMOOTHING_RADIUS_PX + 1, height)):
            for x in range(max(column - _SMOOTHING_RADIUS_PX, 0), min(column + _SMOOTHING_RADIUS_PX + 1, width)):
                other = edges.indices[y, x]
                if other >= 0:
                    count += 1
                    if doubled[index, 0] * doubled[other, 0] + doubled[index, 1] * doubled[other, 1] > _MIN_ALIGNMENT:
                        x_sum, y_sum, aligned_count = (
                            x_sum + doubled[other, 0],
                            y_sum + doubled[other, 1],
                            aligned_count + 1,
                        )
        edges.angles[index] = math.atan2(y_sum, x_sum) / 2
        edges.smoothnesses[index] = min(aligned_count / (2 * _SMOOTHING_RADIUS_PX + 1), 1.0) * aligned_count / count
