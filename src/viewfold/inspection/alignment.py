"""Move a template's edge points onto an image's edges, by the solver of six degrees of freedom with three locked.

A pose is a clockwise angle in radians, then the pixel of the template's origin. A template's point is a row of x, y,
its normal and its edge's strength.
"""

import math

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.refinement.solver import CONSTRAINT_SIZE, step_pose, write_constraint

_SAMPLE_COUNT = 10  # Along a normal. Change n lies between samples n and n + 1.
_MIDDLE = _SAMPLE_COUNT // 2 - 1
_PRIOR_STEPS = 4.0  # At this distance, an edge counts half.
_PEAK_RADIUS_STEPS = 3.0
_MIN_RELATIVE_STRENGTH = 0.2  # Of an edge in the image, against the template's.
_STD_STEPS = 0.5
_DEPTH = 2.0  # Any distance serves, as it is locked.
_DAMPING = np.array([1e30, 1e30, 1e-3, 1e-3, 1e-3, 1e30])


@compile_kernel
def align_points(image: Pixels, points: Floats, steps_px: Floats, pose: Floats, offsets_px: Floats) -> None:
    """Refine `pose` in place, by one search of the edges for each step.

    offsets_px: receives each point's final distance to its edge; infinity without one, and NaN outside the image.
    """
    constraints, information = np.zeros((len(points), CONSTRAINT_SIZE)), np.zeros((6, 6))
    samples, origin, matrix = np.zeros((_SAMPLE_COUNT, 3), np.float32), np.zeros(3), np.zeros((3, 4))
    for step_px in steps_px:
        cosine, sine = math.cos(pose[0]), math.sin(pose[0])
        for index in range(len(points)):
            point = points[index]
            x, y = pose[1] + cosine * point[0] - sine * point[1], pose[2] + sine * point[0] + cosine * point[1]
            normal_x, normal_y = cosine * point[2] - sine * point[3], sine * point[2] + cosine * point[3]
            offset_px, strength = locate_edge(image, x, y, normal_x, normal_y, step_px, samples)
            is_found = strength > _MIN_RELATIVE_STRENGTH * point[4]
            offsets_px[index] = 0.0 if is_found else np.nan if np.isnan(strength) else np.inf
            gain = _DEPTH / (step_px * _STD_STEPS)
            origin[0], origin[1] = point[0], point[1]
            offset = gain * (normal_x * x + normal_y * y + offset_px)
            write_constraint(
                constraints[index], origin, (gain * normal_x, gain * normal_y, 0.0), offset, is_found * 1.0
            )
        matrix[0, 0], matrix[0, 1], matrix[0, 3] = cosine, -sine, pose[1]
        matrix[1, 0], matrix[1, 1], matrix[1, 3] = sine, cosine, pose[2]
        matrix[2, 2], matrix[2, 3] = 1.0, _DEPTH
        for _ in range(3):
            step_pose(constraints, _DAMPING, matrix, information)
        pose[0], pose[1], pose[2] = math.atan2(matrix[1, 0], matrix[0, 0]), matrix[0, 3], matrix[1, 3]
    for index in range(len(points)):
        row = constraints[index]
        x = matrix[0, 0] * row[0] + matrix[0, 1] * row[1] + matrix[0, 3]
        y = matrix[1, 0] * row[0] + matrix[1, 1] * row[1] + matrix[1, 3]
        offsets_px[index] += abs(row[3] * x + row[4] * y - row[6]) * steps_px[-1] * _STD_STEPS / _DEPTH


@compile_kernel
def settle_points(image: Pixels, points: Floats) -> None:
    """Move each point, given in the image's pixels, to where `locate_edge` puts its edge, and write its strength."""
    samples = np.zeros((_SAMPLE_COUNT, 3), np.float32)
    for index in range(len(points)):
        point = points[index]
        for _ in range(4):
            offset_px, point[4] = locate_edge(image, point[0], point[1], point[2], point[3], 1.0, samples)
            point[0], point[1] = point[0] + offset_px * point[2], point[1] + offset_px * point[3]


@compile_kernel
def locate_edge(
    image: Pixels, x: float, y: float, normal_x: float, normal_y: float, step_px: float, samples: Floats
) -> tuple[float, float]:
    """Return the distance along the normal to the strongest nearby edge, and its strength; NaN outside the image."""
    reach_px = step_px * (_MIDDLE + 0.5)
    x_margin, y_margin = abs(normal_x) * reach_px, abs(normal_y) * reach_px
    if not (x_margin <= x < image.shape[1] - 1.001 - x_margin and y_margin <= y < image.shape[0] - 1.001 - y_margin):
        return 0.0, np.nan
    for index in range(_SAMPLE_COUNT):
        distance_px = index * step_px - reach_px
        u, v = max(x + normal_x * distance_px, 0.0), max(y + normal_y * distance_px, 0.0)
        column, row = np.uint32(u), np.uint32(v)  # Unsigned indices need no check for wrapping around.
        right, below = np.uint32(column + 1), np.uint32(row + 1)
        across, down = np.float32(u - column), np.float32(v - row)
        for channel in range(3):
            upper = image[row, column, channel] * (np.float32(1) - across) + image[row, right, channel] * across
            lower = image[below, column, channel] * (np.float32(1) - across) + image[below, right, channel] * across
            samples[index, channel] = upper + down * (lower - upper)
    for index in range(_SAMPLE_COUNT - 1):
        for channel in range(3):
            samples[index, channel] = samples[index + 1, channel] - samples[index, channel]
    peak, peak_score = _MIDDLE, 0.0
    for index in range(1, _SAMPLE_COUNT - 2):
        score = _multiply_rows(samples, index, index) / (1 + ((index - _MIDDLE) / _PRIOR_STEPS) ** 2) ** 2
        if score > peak_score:
            peak, peak_score = index, score
    return _find_centroid(samples, peak, step_px)


@compile_kernel
def _find_centroid(changes: Floats, peak: int, step_px: float) -> tuple[float, float]:
    """Return the offset and the strength of the changes like the peak's. Unlike a parabola, it is nearly unbiased."""
    length = math.sqrt(_multiply_rows(changes, peak, peak) * 3) + 1e-9
    centre, total = float(peak), 0.0
    for _ in range(2):
        moment, total = 0.0, 1e-9
        for index in range(max(peak - 2, 0), min(peak + 3, _SAMPLE_COUNT - 1)):
            weight = max(1 - ((index - centre) / _PEAK_RADIUS_STEPS) ** 2, 0.0) * max(
                _multiply_rows(changes, index, peak), 0.0
            )
            moment, total = moment + weight * (index - centre), total + weight
        centre += moment / total
    return (centre - _MIDDLE) * step_px, total / length


@compile_kernel
def _multiply_rows(rows: Floats, first: int, second: int) -> float:
    return rows[first, 0] * rows[second, 0] + rows[first, 1] * rows[second, 1] + rows[first, 2] * rows[second, 2]
