"""Pose spaces. A pose is a unit vector on the last axis of an array. The manual draws the axes.

Circle: (cos azimuth, sin azimuth). Sphere: the direction from the object to the camera. Rotations: the quaternion
wxyz of `camera_from_object`, where q and -q are one pose. No pose: the single point (1,).
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.results import Answer
from viewfold.core.views import View

ANGLE_NAMES = ("azimuth_deg", "elevation_deg", "roll_deg")


def normalise_vectors(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def find_widest_gap_deg(azimuths_deg: Floats) -> list[float]:
    """Return the start and end of the widest interval that contains none of the azimuths. The end may exceed 360."""
    ordered = np.sort(azimuths_deg % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    return [float(ordered[gaps.argmax()]), float(ordered[gaps.argmax()] + gaps.max())]


class PoseSpace(ABC):
    """Every method broadcasts over leading axes."""

    name: ClassVar[str]
    angle_names: ClassVar[tuple[str, ...]]  # The fields of a `View` or an `Answer` that hold a pose of this space.
    angle_count: ClassVar[int]  # Degrees of freedom. A pose has one more coordinate than this.
    has_pose: ClassVar[bool] = True
    has_elevation: ClassVar[bool] = False
    has_roll: ClassVar[bool] = False
    cover: ClassVar[int] = 1  # Unit vectors per pose, and so the ratio of a geodesic angle to the vectors' angle.
    volume: ClassVar[float]  # In radians to the power of `angle_count`.
    grid_size: ClassVar[int]  # Poses in a search grid: steps of 5, 6 and 11 degrees for circle, sphere, rotations.
    max_centre_count: ClassVar[int]  # How many kernel centres resolve an object's appearance over the whole space.

    @abstractmethod
    def from_angles(self, angles_deg: Floats) -> Floats:
        """Return poses from the first `angle_count` of azimuth, elevation and roll."""

    @abstractmethod
    def to_angles(self, poses: Floats) -> Floats:
        """Return the first `angle_count` of azimuth in [0, 360), elevation in [-90, 90] and roll in [-180, 180)."""

    @abstractmethod
    def create_grid(self, pose_count: int) -> Floats:
        """Return evenly spaced poses."""

    @property
    def grid_step(self) -> float:
        """The geodesic angle between neighbours on a search grid, in radians."""
        return (self.volume / self.grid_size) ** (1 / max(self.angle_count, 1))

    @property
    def azimuth_generator(self) -> Floats:
        """The matrix (4, 4) that maps a zero-padded pose to `cover` times its derivative in azimuth, up to sign."""
        if not self.has_pose:
            return np.zeros((4, 4))
        return np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])

    def to_quaternions(self, poses: Floats) -> Floats | None:
        """Return wxyz with w >= 0, or None if a pose of this space is not a full rotation."""
        return None

    def canonicalise(self, poses: Floats) -> Floats:
        """Return the same unit vector for all that represent one pose. poses: (pose_count, angle_count + 1)."""
        return poses

    def get_sort_keys(self, poses: Floats) -> Floats:
        """Return (key_count, pose_count) for `np.lexsort`, rounded so that -0.1 degrees ties with 359.9."""
        angles = self.to_angles(poses).round(7)
        return np.where(angles == 360, 0, angles).T[::-1]

    def sample_poses(self, pose_count: int, rng: np.random.Generator) -> Floats:
        if not self.has_pose:
            return np.ones((pose_count, 1))
        return normalise_vectors(rng.normal(size=(pose_count, self.angle_count + 1)))

    def compute_distance_deg(self, first: Floats, second: Floats) -> Floats:
        """Return the geodesic angle between poses."""
        half_angle = np.arctan2(np.linalg.norm(first - second, axis=-1), np.linalg.norm(first + second, axis=-1))
        angle = 2 * np.degrees(half_angle)
        return angle if self.cover == 1 else 2 * np.minimum(angle, 180 - angle)

    def compute_chords(self, first: Floats, second: Floats) -> Floats:
        """Return sin(geodesic angle / 2), which is a Euclidean distance, for every pair: (len(first), len(second))."""
        return np.sqrt(np.maximum((1 - (first @ second.T) ** self.cover) * (self.cover / 2), 0))

    def rotate_azimuth(self, poses: Floats, azimuth_deg: Floats | float) -> Floats:
        """Return the poses with `azimuth_deg` added to their azimuth."""
        offsets = np.where(np.arange(self.angle_count) == 0, np.asarray(azimuth_deg)[..., None], 0)
        return self.from_angles(self.to_angles(poses) + offsets)

    def compute_symmetric_distance_deg(self, first: Floats, second: Floats, orders: Ints) -> Floats:
        """Return the minimum distance over azimuth offsets in multiples of 360 / order. Order 0 allows any offset."""
        if self.has_pose and np.any(orders != 1):
            # The similarity is a sinusoid in the offset, so four samples give its peak.
            rotated = (self.rotate_azimuth(second, offset_deg) for offset_deg in (0, 90, 180, 270))
            at_0, at_90, at_180, at_270 = ((first * poses).sum(axis=-1) ** self.cover for poses in rotated)
            peak = np.degrees(np.arctan2(at_90 - at_270, at_0 - at_180))
            period = 360 / np.maximum(orders, 1)
            second = self.rotate_azimuth(second, np.where(orders == 0, peak, period * np.round(peak / period)))
        return self.compute_distance_deg(first, second)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Spaces are compared by identity, so they are pickled by the name of their module-radius constant."""
        return self.name.upper() if self.has_pose else "NO_POSE"


class NoPose(PoseSpace):
    name = "none"
    angle_names = ()
    angle_count = 0
    has_pose = False
    volume = 0
    grid_size = max_centre_count = 1

    def from_angles(self, angles_deg: Floats) -> Floats:
        return np.ones((*np.shape(angles_deg)[:-1], 1))

    def to_angles(self, poses: Floats) -> Floats:
        return poses[..., :0]

    def create_grid(self, pose_count: int) -> Floats:
        return np.ones((1, 1))


class Circle(PoseSpace):
    name = "circle"
    angle_names = ANGLE_NAMES[:1]
    angle_count = 1
    volume = 2 * np.pi
    grid_size = max_centre_count = 72

    def from_angles(self, angles_deg: Floats) -> Floats:
        azimuth = np.radians(angles_deg)
        return np.concatenate([np.cos(azimuth), np.sin(azimuth)], axis=-1)

    def to_angles(self, poses: Floats) -> Floats:
        return _wrap_to_degrees(np.arctan2(poses[..., 1:], poses[..., :1]))

    def create_grid(self, pose_count: int) -> Floats:
        return self.from_angles(np.arange(pose_count)[:, None] * (360 / pose_count))


class Sphere(PoseSpace):
    name = "sphere"
    angle_names = ANGLE_NAMES[:2]
    angle_count = 2
    has_elevation = True
    volume = 4 * np.pi
    grid_size = 1000
    max_centre_count = 200

    def from_angles(self, angles_deg: Floats) -> Floats:
        azimuth, elevation = np.moveaxis(np.radians(angles_deg), -1, 0)
        radius = np.cos(elevation)
        return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), np.sin(elevation)], axis=-1)

    def to_angles(self, poses: Floats) -> Floats:
        x, y, z = poses[..., :1], poses[..., 1:2], poses[..., 2:]
        return np.concatenate([_wrap_to_degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))], axis=-1)

    def create_grid(self, pose_count: int) -> Floats:
        """Return a Fibonacci spiral."""
        steps = np.arange(pose_count) + 0.5
        elevation = np.arcsin(1 - 2 * steps / pose_count)
        return self.from_angles(np.degrees(np.stack([steps * np.pi * (3 - np.sqrt(5)), elevation], axis=-1)))


class Rotations(PoseSpace):
    """camera_from_object = Rz(roll) Rx(90 + elevation) Rz(-90 - azimuth); the camera's x is right and its y down."""

    name = "rotations"
    angle_names = ANGLE_NAMES
    angle_count = 3
    has_elevation = has_roll = True
    cover = 2
    volume = 8 * np.pi**2
    grid_size = 12000
    max_centre_count = 400

    @property
    def azimuth_generator(self) -> Floats:
        return np.array([[0.0, 0, 0, -1], [0, 0, 1, 0], [0, -1, 0, 0], [1, 0, 0, 0]])  # Right multiplication by k.

    def to_quaternions(self, poses: Floats) -> Floats:
        return np.where(poses[..., :1] < 0, -poses, poses)

    def canonicalise(self, poses: Floats) -> Floats:
        leading = poses[np.arange(len(poses)), (abs(poses) > 1e-6).argmax(axis=1)]
        return poses * np.sign(leading)[:, None] + 0.0  # The sum turns -0.0 into 0.0.

    def get_sort_keys(self, poses: Floats) -> Floats:
        return poses.round(9).T[::-1]

    def from_angles(self, angles_deg: Floats) -> Floats:
        from scipy.spatial.transform import Rotation  # Deferred: it takes 0.25 s, and only this space needs it.

        euler = np.reshape(angles_deg, (-1, 3)) * (-1, 1, 1) + (-90, 90, 0)
        quaternions = Rotation.from_euler("zxz", euler, degrees=True).as_quat(canonical=True, scalar_first=True)
        return quaternions.reshape(*np.shape(angles_deg)[:-1], 4)

    def to_angles(self, poses: Floats) -> Floats:
        from scipy.spatial.transform import Rotation

        rotations = Rotation.from_quat(poses.reshape(-1, 4), scalar_first=True)
        # At the poles, roll and azimuth share an axis (gimbal lock), and SciPy sets roll to zero.
        spin, tilt, roll = rotations.as_euler("zxz", suppress_warnings=True).T
        angles = [_wrap_to_degrees(-spin - np.pi / 2), np.degrees(tilt) - 90, _wrap_to_degrees(roll + np.pi) - 180]
        return np.stack(angles, axis=-1).reshape(*poses.shape[:-1], 3)

    def create_grid(self, pose_count: int) -> Floats:
        """Return a super-Fibonacci spiral (Alexa, 2022)."""
        steps = np.arange(pose_count) + 0.5
        inner = np.sqrt(steps / pose_count)
        outer = np.sqrt(1 - steps / pose_count)
        alpha = 2 * np.pi * steps / np.sqrt(2)
        beta = 2 * np.pi * steps / 1.533751168755204
        return np.stack([inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)], -1)


def _wrap_to_degrees(radians: Floats) -> Floats:
    # Twice, because the first remainder of a tiny negative angle rounds to 360.
    return np.degrees(radians) % 360 % 360


NO_POSE = NoPose()
CIRCLE = Circle()
SPHERE = Sphere()
ROTATIONS = Rotations()
POSE_SPACES: dict[str, PoseSpace] = {space.name: space for space in (NO_POSE, CIRCLE, SPHERE, ROTATIONS)}


def get_pose(labels: View | Answer) -> tuple[PoseSpace, Floats]:
    """Return the space that the filled pose fields select, and the pose in it."""
    # An answer's quaternion may be for a mesh file's axes or a robot's, whereas its angles are always as labelled.
    if labels.quaternion_wxyz is not None and not (isinstance(labels, Answer) and labels.azimuth_deg is not None):
        return ROTATIONS, normalise_vectors(np.array(labels.quaternion_wxyz, float))
    angles = [angle for name in ANGLE_NAMES if (angle := getattr(labels, name)) is not None]
    space = find_pose_space(len(angles))
    return space, space.from_angles(np.array(angles, float))


def find_pose_space(angle_count: int) -> PoseSpace:
    """Return the space of labels that give the first `angle_count` of azimuth, elevation and roll."""
    return next(space for space in POSE_SPACES.values() if space.angle_names == ANGLE_NAMES[:angle_count])
