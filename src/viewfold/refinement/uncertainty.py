"""How far a refined pose may be from the true one, nine times in ten, up to the shape's symmetry.

It has three parts: the residuals' covariance, the spread of the hypotheses that fit almost as well, and, with depth,
the sensor's own error. The factors were fitted to real frames.
"""

import math

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.refinement.shape import Shape

_CORRELATION_FACTOR = 3.0  # The covariance assumes independent residuals, and neighbouring ones are not.
_QUALITY_TEMPERATURE = 0.04
_ROTATION_FACTOR, _POSITION_FACTOR = 2.9, 2.1
_DEPTH_ERROR_FRACTION = 0.01  # Of the distance. A consumer depth camera is calibrated about this well.
_TRUSTED_DEPTH_SUPPORT, _MIN_DEPTH_SUPPORT = 0.5, 0.1


def estimate_uncertainty(
    shape: Shape, poses: Floats, qualities: Floats, information: Floats, depth_support: float | None
) -> tuple[float, float]:
    """Return the radius of the best pose's rotation in degrees, and of the object's origin in radii.

    information: the best pose's normal matrix. depth_support: its depth cue, or None without depth.
    """
    pose = poses[qualities.argmax()]
    rotation, origin = pose[:, :3], shape.shape_from_object[:, 3]
    axes = shape.symmetry.axes @ rotation.T
    observable = np.eye(3) - axes.T @ axes
    # A step moves the origin by its rotation too, with the lever from the shape's centre.
    by_rotation = np.hstack([observable, np.zeros((3, 3))])
    by_position = np.hstack([np.cross(rotation @ origin, np.eye(3)) @ observable, np.eye(3)])
    covariance = np.linalg.inv(information) * _CORRELATION_FACTOR**2
    variances = np.array([np.trace(each @ covariance @ each.T) for each in (by_rotation, by_position)])

    rivals = shape.symmetry.align_poses(poses, rotation)
    angles = np.arccos((((rivals[:, :, :3] * rotation).sum(axis=(1, 2)) - 1) / 2).clip(-1, 1))
    distances = np.linalg.norm((rivals - pose) @ np.append(origin, 1), axis=1)
    weights = np.exp((qualities - qualities.max()) / _QUALITY_TEMPERATURE)
    variances += np.square([angles, distances]) @ weights / weights.sum()

    angle, distance = (np.sqrt(variances.clip(0)) * (_ROTATION_FACTOR, _POSITION_FACTOR)).tolist()
    if depth_support is not None:  # Depth that mostly contradicts the pose may mean that every hypothesis is wrong.
        doubt = max(_TRUSTED_DEPTH_SUPPORT / max(depth_support, _MIN_DEPTH_SUPPORT), 1) ** 2
        angle, distance = angle * doubt, math.hypot(distance * doubt, _DEPTH_ERROR_FRACTION * pose[2, 3])
    return min(math.degrees(angle), 180.0), distance
