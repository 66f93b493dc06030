"""Rigid transforms, boxes, and the virtual camera that faces an off-centre object."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import Floats, convert_to_floats
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.core.poses import ROTATIONS, PoseSpace
from viewfold.core.views import Box, Frame, Ray

if TYPE_CHECKING:
    from scipy.spatial.transform import RigidTransform

MAX_DISTANCE_M = 100  # A larger translation or workspace limit is assumed to be in another unit.
OPTICAL_AXIS: Ray = (0.0, 0.0)
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]  # For a cross product, at a tenth of the cost of NumPy's.


def validate_extrinsics(robot_from_camera: ArrayLike | None) -> RigidTransform:
    """Return the 4x4 matrix as a transform, or the identity for None."""
    from scipy.spatial.transform import RigidTransform

    matrix = np.eye(4) if robot_from_camera is None else convert_to_floats(robot_from_camera)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or tuple(matrix[3]) != (0, 0, 0, 1):
        raise InputError("robot_from_camera is not a 4x4 matrix whose last row is 0 0 0 1; give it row by row.")
    rotation = matrix[:3, :3]
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise InputError("robot_from_camera scales, shears or mirrors; give a rotation and a translation.")
    if np.abs(matrix[:3, 3]).max() > MAX_DISTANCE_M:
        raise InputError(f"robot_from_camera translates by over {MAX_DISTANCE_M} m; give its translation in metres.")
    return RigidTransform.from_matrix(matrix)


def compose_extrinsics(robot_from_sensor: ArrayLike | None, frame: Frame) -> RigidTransform | None:
    """Return robot_from_camera. A cloud's extrinsics are for its own axes; without any, those are the robot's."""
    if frame.cloud_from_camera is None:
        return None if robot_from_sensor is None else validate_extrinsics(robot_from_sensor)
    return validate_extrinsics(validate_extrinsics(robot_from_sensor).as_matrix() @ frame.cloud_from_camera)


def validate_workspace(workspace: ArrayLike | None) -> Floats:
    limits = convert_to_floats([-np.inf, np.inf] * 3 if workspace is None else workspace).ravel()
    if limits.size != 6 or not (limits[::2] < limits[1::2]).all():
        raise InputError(f"the workspace is {workspace!r}; expected x0 x1 y0 y1 z0 z1 in metres, each pair increasing.")
    if max(*limits[::2], *-limits[1::2]) >= MAX_DISTANCE_M:
        raise InputError(f"the workspace begins {MAX_DISTANCE_M} m away or more; give it in metres.")
    return limits.reshape(3, 2)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union."""
    width, height = (min(first[i] + first[i + 2], second[i] + second[i + 2]) - max(first[i], second[i]) for i in (0, 1))
    intersection = max(width, 0) * max(height, 0)
    return intersection / (first[2] * first[3] + second[2] * second[3] - intersection)


def compute_ray(box: Box, camera: Camera) -> Ray:
    """Return the ray through the box's centre. A box counts from the first pixel's corner, not from its centre."""
    left, top, width, height = map(float, box)
    [[x, y]] = camera.unproject(np.array([(left + (width - 1) / 2, top + (height - 1) / 2)])).tolist()
    return x, y


def compute_camera_from_view(target: ArrayLike, up: Floats | None = None) -> Floats:
    """Return the rotation matrix of a virtual camera that faces `target`, a point in the real camera's frame.

    Without `up` it is the shortest rotation, which adds no roll to a crop. With `up`, the virtual camera is level.
    """
    point = np.asarray(target, float)
    x, y, z = forward = point / math.hypot(*point)
    down = np.zeros(3) if up is None else forward * (up @ forward) - up
    length = math.hypot(*down)  # It is also 0 for a camera that looks along `up`, where level is undefined.
    down = down / length if length > 1e-6 else np.array([-x * y / (1 + z), 1 - y * y / (1 + z), -y])
    return np.array([down[_NEXT] * forward[_LAST] - down[_LAST] * forward[_NEXT], down, forward]).T


def rotate_poses(space: PoseSpace, poses: Floats, new_from_old: Floats, elevation_deg: float | None = None) -> Floats:
    """Return the poses for the axes of a rotated camera. The transposed rotation inverts it, except across a pole.

    A space without roll gets the pose nearest to the true rotation, as a method trained without roll would answer.
    poses: (pose_count, angle_count + 1). new_from_old: (pose_count, 3, 3). elevation_deg: if the space has none.
    """
    from scipy.spatial.transform import Rotation

    rotations = Rotation.from_matrix(new_from_old)
    if space.has_roll:
        return (rotations * Rotation.from_quat(poses, scalar_first=True)).as_quat(canonical=True, scalar_first=True)
    angles_deg = np.zeros((len(poses), 3))
    angles_deg[:, 1] = elevation_deg or 0
    angles_deg[:, : space.angle_count] = space.to_angles(poses)
    old_from_objects = Rotation.from_quat(ROTATIONS.from_angles(angles_deg), scalar_first=True)
    if space.has_elevation:
        angles_deg[:, 1] = np.clip(angles_deg[:, 1] + rotations.as_rotvec(degrees=True)[:, 0], -90, 90)
    angles_deg[:, 0] = find_nearest_azimuths_deg((rotations * old_from_objects).as_matrix(), angles_deg[:, 1])
    return space.from_angles(angles_deg[:, : space.angle_count])


def compute_nearest_angles_deg(space: PoseSpace, camera_from_object: Floats) -> Floats:
    """Return the angles of the space's pose that is nearest to a rotation."""
    from scipy.spatial.transform import Rotation

    if space.has_roll:
        return space.to_angles(Rotation.from_matrix(camera_from_object, assume_valid=True).as_quat(scalar_first=True))
    elevation_deg = np.degrees(np.arcsin(np.clip(-camera_from_object[2, 2], -1, 1)))
    [azimuth_deg] = find_nearest_azimuths_deg(camera_from_object[None], elevation_deg)
    return np.array([azimuth_deg % 360 % 360, elevation_deg])[: space.angle_count]


def find_nearest_azimuths_deg(camera_from_objects: Floats, elevations_deg: Floats | float) -> Floats:
    """Return the azimuth of the pose nearest to each matrix, (pose_count, 3, 3), at this elevation and no roll.

    Unlike the azimuth of Euler angles, it is continuous for a camera that passes overhead.
    """
    rights, downs, forwards = np.moveaxis(camera_from_objects, 1, 0)
    elevations = np.radians(elevations_deg)[..., None]
    headings = np.sin(elevations) * downs - np.cos(elevations) * forwards
    return np.degrees(np.arctan2(headings[:, 1] - rights[:, 0], headings[:, 0] + rights[:, 1]))
