"""Constraints from depth: each surface point lies on its tangent plane through the point that its pixel measured."""

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.refinement.measurement import Measurement, sample_visibility
from viewfold.refinement.solver import MIN_DISTANCE_RADII, project_point, rotate_vector, write_constraint

_STD_STEPS = 1.0  # A depth camera's noise is about the width of a pixel on the object.
_WEIGHT = 3.0
_MAX_GAP_STDS = 10.0  # Along the ray. A point with a larger gap measured another surface.
_INLIER_STDS = 3.0
_MIN_VISIBILITY = 0.1
_MIN_POINT_COUNT = 10
_BISECTION_COUNT = 16


@compile_kernel
def add_depth_constraints(
    surface: Floats, measurement: Measurement, pose: Floats, step_px: float, stride: int, constraints: Floats
) -> tuple[int, float, float]:
    """Return the number of constraints, and two fractions of the measured points.

    The first is of those that agree, less those far in front of the measured surface. The second is of all in front.
    """
    count, measured_count, seen_through_count, support = 0, 0, 0, 0.0
    gain = measurement.focal_px / (step_px * _STD_STEPS)
    for index in range(0, len(surface), stride):
        point = surface[index]
        x, y, depth = project_point(pose, point)
        measured_x, measured_y, measured_depth = _sample_depth(measurement, x, y)
        if not measured_depth:
            continue
        measured_count += 1
        gap_stds = gain * (measured_depth / depth - 1)
        normal_x, normal_y, normal_z = rotate_vector(pose, point[3], point[4], point[5])
        seen_through_count += gap_stds * abs(normal_z) > _INLIER_STDS
        if abs(gap_stds) > _MAX_GAP_STDS:
            support -= gap_stds > 0  # A nearer surface may hide the object, but a farther one refutes it.
            continue
        support += 1 / (1 + (gap_stds * normal_z / _INLIER_STDS) ** 2)
        normal = gain * normal_x, gain * normal_y, gain * normal_z
        offset = measured_depth * (normal[0] * measured_x + normal[1] * measured_y + normal[2])
        weight = _WEIGHT * stride * (_MIN_VISIBILITY + sample_visibility(measurement.cells, x, y))
        write_constraint(constraints[count], point, normal, offset, weight)
        count += 1
    measured_count = max(measured_count, _MIN_POINT_COUNT)
    return count, support / measured_count, seen_through_count / measured_count


@compile_kernel
def move_to_depth(surface: Floats, measurement: Measurement, pose: Floats) -> None:
    """Move `pose` along its ray by the weighted median gap, since a box's size gives the distance only roughly."""
    gaps, weights = np.zeros(len(surface)), np.zeros(len(surface))
    low, high, total_weight = np.inf, -np.inf, 0.0
    for index in range(len(surface)):
        x, y, depth = project_point(pose, surface[index])
        _, _, measured_depth = _sample_depth(measurement, x, y)
        if measured_depth:
            gaps[index] = measured_depth - depth
            weights[index] = sample_visibility(measurement.cells, x, y) ** 2 + 1e-6
            low, high = min(low, gaps[index]), max(high, gaps[index])
            total_weight += weights[index]
    if not total_weight:
        return
    for _ in range(_BISECTION_COUNT):  # Numba's sort takes seconds to compile.
        middle, lower_weight = (low + high) / 2, 0.0
        for index in range(len(gaps)):
            lower_weight += weights[index] * (gaps[index] < middle)
        if lower_weight < total_weight / 2:
            low = middle
        else:
            high = middle
    factor = max(pose[2, 3] + low, MIN_DISTANCE_RADII) / pose[2, 3]
    for axis in range(3):
        pose[axis, 3] *= factor


@compile_kernel
def _sample_depth(measurement: Measurement, x: float, y: float) -> tuple[float, float, float]:
    """Return the ray and the depth of the pixel that is nearest to a ray. The depth is 0 outside the window."""
    centre = (len(measurement.depths) - 1) / 2
    u, v = x * measurement.focal_px, y * measurement.focal_px
    if not max(abs(u), abs(v)) < centre:
        return x, y, 0.0
    column, row = int(u + centre + 0.5), int(v + centre + 0.5)
    ray = (column - centre) / measurement.focal_px, (row - centre) / measurement.focal_px
    return ray[0], ray[1], float(measurement.depths[row, column])
