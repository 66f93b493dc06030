"""Constraints from inside the outline: the image's brightness should be the surface's albedo under a distant light."""

import math

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.refinement.measurement import Measurement, sample_channel, sample_visibility
from viewfold.refinement.solver import project_point, rotate_vector, solve_in_place, write_constraint

_BASIS_SIZE = 5  # The albedo, its products with the normal, and a constant.
_RIDGE = 1e-2
_NOISE = 1.0  # In linear 8-bit levels.
_WEIGHT = 0.6
_FULL_WEIGHT_COSINE = 0.5  # A point that faces the camera less than this is near the outline, where pixels are mixed.


@compile_kernel
def add_shading_constraints(
    surface: Floats, measurement: Measurement, pose: Floats, step_px: float, constraints: Floats
) -> tuple[int, float]:
    """Return the number of constraints, and the log factor by which the lit surface explains the brightness.

    surface: a point, a normal and a linear albedo in each row. The brightness is that of the green channel.
    """
    pixels, focal_px, count = measurement.pixels, measurement.focal_px, len(surface)
    rows = np.zeros((count, _BASIS_SIZE + 1))  # The basis, then the brightness.
    weights = np.zeros(count)
    for index in range(count):
        point, row = surface[index], rows[index]
        x, y, _ = project_point(pose, point)
        row[0], row[1], row[2], row[3] = point[6], point[6] * point[3], point[6] * point[4], point[6] * point[5]
        row[4], row[5] = 1.0, sample_channel(pixels, x * focal_px, y * focal_px, 1)
        facing = rotate_vector(pose, point[3], point[4], point[5])[2] / _FULL_WEIGHT_COSINE
        is_object = sample_visibility(measurement.cells, x, y) * sample_channel(pixels, x * focal_px, y * focal_px, 3)
        weights[index] = is_object * min(facing**2, 1.0) + 1e-4
    initial_deviation, deviation = _subtract_lighting(rows, weights)
    for index in range(count):
        x, y, _ = project_point(pose, surface[index])
        u, v = x * focal_px, y * focal_px
        gain = focal_px / (2 * step_px * deviation)
        by_x = gain * (sample_channel(pixels, u + step_px, v, 1) - sample_channel(pixels, u - step_px, v, 1))
        by_y = gain * (sample_channel(pixels, u, v + step_px, 1) - sample_channel(pixels, u, v - step_px, 1))
        normal = by_x, by_y, rows[index, _BASIS_SIZE] / deviation - by_x * x - by_y * y
        write_constraint(constraints[index], surface[index], normal, 0.0, _WEIGHT * weights[index])
    return count, math.log(initial_deviation / deviation)


@compile_kernel
def _subtract_lighting(rows: Floats, weights: Floats) -> tuple[float, float]:
    """Replace the last column by its residual on the others. Return its mean absolute deviation before and after."""
    system = np.zeros((_BASIS_SIZE, _BASIS_SIZE + 1))
    for index in range(len(rows)):
        for row in range(_BASIS_SIZE):
            for column in range(_BASIS_SIZE + 1):
                system[row, column] += weights[index] * rows[index, row] * rows[index, column]
    total_weight = system[_BASIS_SIZE - 1, _BASIS_SIZE - 1]
    mean = system[_BASIS_SIZE - 1, _BASIS_SIZE] / total_weight
    for row in range(_BASIS_SIZE):
        system[row, row] += _RIDGE
    solve_in_place(system)
    before = after = 0.0
    for index in range(len(rows)):
        before += weights[index] * abs(rows[index, _BASIS_SIZE] - mean)
        for column in range(_BASIS_SIZE):
            rows[index, _BASIS_SIZE] -= rows[index, column] * system[column, _BASIS_SIZE]
        after += weights[index] * abs(rows[index, _BASIS_SIZE])
    return before / total_weight + _NOISE, after / total_weight + _NOISE
