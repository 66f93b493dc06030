"""Robust Gauss-Newton on a rigid pose, from constraints that each hold one point of a shape on one plane.

A pose is a 3x4 matrix window_from_shape, in radii. A step rotates about the shape's centre, then translates, both in
the window's axes. A constraint is a row of: the point, the plane's normal and offset, and a weight. Its residual is
(normal . point - offset) / depth, in standard deviations, so a plane through the camera measures pixels.
"""

from typing import Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel

type Vector = tuple[float, float, float]

CONSTRAINT_SIZE = 8
MIN_DISTANCE_RADII = 1.2  # So that the whole shape is in front of the camera.
_OUTLIER_VARIANCE = 4.0  # Of the Geman-McClure weights.


@compile_kernel
def rotate_vector(pose: Floats, x: float, y: float, z: float) -> Vector:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@compile_kernel
def project_point(pose: Floats, point: Floats) -> Vector:
    """Return x / z, y / z and z."""
    x, y, z = rotate_vector(pose, point[0], point[1], point[2])
    depth = z + pose[2, 3]
    return (x + pose[0, 3]) / depth, (y + pose[1, 3]) / depth, depth


@compile_kernel
def write_constraint(row: Floats, point: Floats, normal: Any, offset: float, weight: float) -> None:
    row[0], row[1], row[2] = point[0], point[1], point[2]
    row[3], row[4], row[5] = normal
    row[6], row[7] = offset, weight


@compile_kernel
def write_line_constraint(row: Floats, point: Floats, gains: Any, x: float, y: float, weight: float) -> None:
    """Hold the point's image on the line through the ray (x, y) whose normal, over its deviation, is `gains`."""
    write_constraint(row, point, (gains[0], gains[1], -gains[0] * x - gains[1] * y), 0.0, weight)


@compile_kernel
def linearise_constraint(row: Floats, pose: Floats, jacobian: Floats) -> float:
    """Return the residual, and write its derivatives by a step's rotation vector and translation."""
    x, y, z = rotate_vector(pose, row[0], row[1], row[2])
    inverse_depth = 1 / (z + pose[2, 3])
    distance = row[3] * (x + pose[0, 3]) + row[4] * (y + pose[1, 3]) + row[5] * (z + pose[2, 3]) - row[6]
    residual = distance * inverse_depth
    by_x, by_y, by_z = row[3] * inverse_depth, row[4] * inverse_depth, (row[5] - residual) * inverse_depth
    jacobian[0], jacobian[1], jacobian[2] = y * by_z - z * by_y, z * by_x - x * by_z, x * by_y - y * by_x
    jacobian[3], jacobian[4], jacobian[5] = by_x, by_y, by_z
    return residual


@compile_kernel
def step_pose(constraints: Floats, damping: Floats, pose: Floats, information: Floats) -> None:
    """Move `pose` by one damped step. information: receives the damped normal matrix, (6, 6).

    damping: the precision of each of the step's six components; of the last, as a fraction of the distance.
    """
    system = np.zeros((6, 7))
    jacobian = np.zeros(7)
    for index in range(len(constraints)):
        residual = linearise_constraint(constraints[index], pose, jacobian)
        jacobian[6] = -residual
        weight = constraints[index, 7] / (1 + residual**2 / _OUTLIER_VARIANCE) ** 2
        for row in range(6):
            for column in range(7):
                system[row, column] += weight * jacobian[row] * jacobian[column]
    for row in range(6):
        system[row, row] += damping[row] if row < 5 else damping[row] / pose[2, 3] ** 2
        for column in range(6):
            information[row, column] = system[row, column]
    solve_in_place(system)
    apply_step(system[:, 6], pose)
    pose[2, 3] = max(pose[2, 3], MIN_DISTANCE_RADII)


@compile_kernel
def apply_step(step: Floats, pose: Floats) -> None:
    """The rotation is the Cayley transform, which agrees with the exponential to second order."""
    a, b, c = step[0] / 2, step[1] / 2, step[2] / 2
    gain = 2 / (1 + a * a + b * b + c * c)
    for axis in range(3):
        x, y, z = pose[0, axis], pose[1, axis], pose[2, axis]
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        pose[0, axis] += gain * (u + b * w - c * v)
        pose[1, axis] += gain * (v + c * u - a * w)
        pose[2, axis] += gain * (w + a * v - b * u)
        pose[axis, 3] += step[3 + axis]


@compile_kernel
def solve_in_place(system: Floats) -> None:
    """Replace the last column by the solution of a positive definite system. LAPACK's call costs more at this size."""
    size = len(system)
    for pivot in range(size):
        for row in range(size):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(size + 1):
                    system[row, column] -= factor * system[pivot, column]
    for row in range(size):
        system[row, size] /= system[row, row]
