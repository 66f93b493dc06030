"""Reduce an image many times over, in one pass and without the supersampled image."""

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.jit import compile_kernel


def average_samples(image: Pixels, width: int, height: int, x_factor: int, y_factor: int) -> Pixels:
    """Return an image in which each pixel is the mean of `x_factor` by `y_factor` bilinear samples."""
    rows = np.ascontiguousarray(image, np.uint8).reshape(len(image), -1)
    result = np.empty((height, width, *image.shape[2:]), np.uint8)
    y_taps, x_taps = _compute_taps(image.shape[0], height, y_factor), _compute_taps(image.shape[1], width, x_factor)
    _filter_rows(rows, *y_taps, *x_taps, result.reshape(height, width, -1))
    return result


@compile_kernel
def _compute_taps(source_size: int, size: int, factor: int) -> tuple[Ints, Ints, Floats]:
    """Return the sparse matrix that resizes one axis, as CSR: row offsets, source indices and weights."""
    offsets = np.empty(size + 1, np.uint32)
    indices = np.empty(2 * size * factor, np.uint32)
    weights = np.empty(2 * size * factor, np.float32)
    tap_count = 0
    for target in range(size):
        offsets[target] = first = tap_count
        for sample in range(target * factor, (target + 1) * factor):
            position = max((sample + 0.5) * source_size / (size * factor) - 0.5, 0.0)
            for side in range(2):
                index = min(int(position) + side, source_size - 1)
                # Samples ascend, so only the last two taps can have this index.
                tap = max(first, tap_count - 2)
                while tap < tap_count and indices[tap] != index:
                    tap += 1
                if tap == tap_count:
                    indices[tap], weights[tap] = index, 0
                    tap_count += 1
                weights[tap] += (1 - abs(int(position) + side - position)) / factor
    offsets[size] = tap_count
    return offsets, indices, weights


@compile_kernel
def _filter_rows(
    rows: Pixels,
    y_offsets: Ints,
    y_indices: Ints,
    y_weights: Floats,
    x_offsets: Ints,
    x_indices: Ints,
    x_weights: Floats,
    result: Pixels,
) -> None:
    """Filter vertically first, since that vectorises and leaves fewer rows."""
    height, width, channel_count = result.shape
    line = np.empty(rows.shape[1], np.float32)
    for y in range(height):
        for i in range(len(line)):
            line[i] = 0
        for tap in range(y_offsets[y], y_offsets[y + 1]):
            row, weight = rows[y_indices[tap]], y_weights[tap]
            for i in range(len(line)):
                line[i] += weight * np.float32(row[i])
        for x in range(width):
            for first in range(0, channel_count, 3):  # Three channels share each tap. Surplus ones repeat the last.
                second, third = min(first + 1, channel_count - 1), min(first + 2, channel_count - 1)
                first_sum = second_sum = third_sum = np.float32(0.5)
                for tap in range(x_offsets[x], x_offsets[x + 1]):
                    start, weight = x_indices[tap] * channel_count, x_weights[tap]
                    first_sum += weight * line[np.uint64(start + first)]
                    second_sum += weight * line[np.uint64(start + second)]
                    third_sum += weight * line[np.uint64(start + third)]
                result[y, x, first], result[y, x, second], result[y, x, third] = first_sum, second_sum, third_sum
