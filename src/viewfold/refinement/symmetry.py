"""The rigid motions that leave a shape's geometry and colours unchanged, and poses up to them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats

_AXIS_TOLERANCE = 0.999  # The cosine of 2.6 degrees.


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Every motion is one of `rotations`, then any rotation about `axes`, all about `centre`."""

    rotations: Floats  # (rotation_count, 3, 3). The first is the identity.
    axes: Floats  # None, one for a solid of revolution, or three for a sphere: (axis_count, 3).
    centre: Floats

    @classmethod
    def create_upright(cls, order: int, centre: Floats) -> Self:
        """Return the symmetry of this order about z; 0 is round."""
        from scipy.spatial.transform import Rotation

        vectors = np.outer(np.linspace(0, 2 * np.pi, max(order, 1), endpoint=False), (0, 0, 1))
        return cls(Rotation.from_rotvec(vectors).as_matrix(), np.eye(3)[3 if order else 2 :], centre)

    def align_poses(self, poses: Floats, reference: Floats) -> Floats:
        """Return the equivalent of each pose, (pose_count, 3, 4), that is nearest to the rotation `reference`."""
        if len(self.rotations) == 1 and not len(self.axes):
            return poses
        equivalents = poses[:, None, :, :3] @ self.rotations
        if len(self.axes) == 3:
            equivalents = np.broadcast_to(reference, equivalents.shape)
        elif len(self.axes):
            equivalents = equivalents @ _find_best_spins(reference.T @ equivalents, self.axes[0])
        nearest = equivalents[np.arange(len(poses)), (equivalents * reference).sum(axis=(2, 3)).argmax(axis=1)]
        translations = poses[:, :, 3] + (poses[:, :, :3] - nearest) @ self.centre
        return np.concatenate([nearest, translations[..., None]], axis=2)

    def get_order(self, axis: Floats) -> int:
        """Return how many of its rotations are about a unit vector; 0 if all are."""
        if np.linalg.norm(self.axes @ axis) > _AXIS_TOLERANCE:
            return 0
        if len(self.axes):  # A flip may be about any perpendicular axis.
            return len(self.rotations) if abs(self.axes[0] @ axis) ** 2 < 1 - _AXIS_TOLERANCE**2 else 1
        return int(np.count_nonzero(self.rotations @ axis @ axis > _AXIS_TOLERANCE))

    def list_axes(self) -> list[tuple[Floats, int]]:
        """Return each distinct axis with its order, the round ones and then the highest orders first."""
        axes = list(self.axes)
        for rotation in self.rotations[1:]:
            axis = np.linalg.eigh(rotation + rotation.T)[1][:, -1]
            if all(abs(axis @ other) < _AXIS_TOLERANCE for other in axes):
                axes.append(axis)
        return sorted(((axis, self.get_order(axis)) for axis in axes), key=lambda pair: -(pair[1] or np.inf))


def _find_best_spins(matrices: Floats, axis: Floats) -> Floats:
    """Return the rotation about `axis` that maximises the trace of its product with each matrix."""
    along, cross = np.outer(axis, axis), np.cross(np.eye(3), axis)
    across = np.eye(3) - along
    angles = np.arctan2((matrices * cross.T).sum(axis=(-2, -1)), (matrices * across).sum(axis=(-2, -1)))[
        ..., None, None
    ]
    return along + np.cos(angles) * across + np.sin(angles) * cross
