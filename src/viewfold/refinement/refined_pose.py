"""What refinement takes and gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.core.camera import Camera
from viewfold.refinement.shape import Shape
from viewfold.refinement.viewpoints import get_view_rotations

_MAX_POINT_SPACING = 2.5  # Times the median. A longer step leads to another outline.
_AXIS_LENGTH_RADII = 0.8


class Target(NamedTuple):
    """One object in one frame."""

    image: Pixels
    depth_m: Floats | None
    camera: Camera
    corners: Floats  # Its box, hidden parts included.
    mask: Bools | None = None  # Its visible part, at the frame's size.


@dataclass(frozen=True, eq=False)
class RefinedPose:
    shape: Shape
    camera: Camera
    camera_from_shape: Floats  # 3x4, in radii.
    cues: Floats
    quality: float  # Compares fits to one box.
    agreement: float  # Tells the object from anything else, roughly in log odds.
    uncertainty_deg: float
    uncertainty_radii: float  # Of the object's origin.
    size_ratio: float | None  # What depth measures the object to be, over the shape's size; 1 if the shape fits.

    @property
    def rotation(self) -> Floats:
        return self.camera_from_shape[:, :3]

    @property
    def camera_from_object(self) -> Floats:
        """4x4, in metres. The shape must have a size."""
        assert self.shape.radius_m
        matrix = np.eye(4)
        matrix[:3] = self.rotation @ self.shape.shape_from_object
        matrix[:3, 3] = (matrix[:3, 3] + self.camera_from_shape[:, 3]) * self.shape.radius_m
        return matrix

    @cached_property
    def corners(self) -> Floats:
        """The box of the whole silhouette."""
        return np.concatenate([self._contour_px.min(axis=0), self._contour_px.max(axis=0)]) + 0.5

    def project_outlines(self) -> list[Floats]:
        """Return the closed outlines of the silhouette and of its holes, each (point_count, 2) in pixels."""
        steps_px = np.linalg.norm(np.diff(self._contour_px, axis=0), axis=1)
        return np.split(self._contour_px, 1 + np.flatnonzero(steps_px > _MAX_POINT_SPACING * np.median(steps_px)))

    def project_axes(self, rotation: Floats) -> Floats:
        """Return the pixels of the shape's centre, and of points from there along each column of `rotation`: (4, 2)."""
        offsets = np.vstack([np.zeros(3), _AXIS_LENGTH_RADII * rotation.T])
        return self.camera.project(offsets + self.camera_from_shape[:, 3])

    def align_to(self, other: RefinedPose) -> RefinedPose:
        """Return the equivalent pose that is nearest to another."""
        [aligned] = self.shape.symmetry.align_poses(self.camera_from_shape[None], other.rotation)
        return replace(self, camera_from_shape=aligned)

    @cached_property
    def _contour_px(self) -> Floats:
        translation = self.camera_from_shape[:, 3]
        viewpoint = (get_view_rotations()[:, 2] @ (translation @ self.rotation)).argmax()
        return self.camera.project(self.shape.tables.contours[viewpoint, :, :3] @ self.rotation.T + translation)
