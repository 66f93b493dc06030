"""The pose errors of the BOP benchmark (Hodaň et al., 2020). A pose is a 3x4 matrix in the mesh's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from viewfold.core.arrays import Floats, sample_indices
from viewfold.core.camera import Camera
from viewfold.core.poses import SPHERE
from viewfold.imaging.rendering import Surface, draw_depth

FRACTIONS = np.arange(1, 11) * 0.05  # Of the diameter, for MSSD and VSD's tolerance; and VSD's own thresholds.
_VISIBILITY_TOLERANCE_MM = 15
_DIRECTION_COUNT, _SAMPLED_VERTEX_COUNT = 1000, 500


@dataclass(frozen=True, eq=False)
class ScoredMesh:
    surface: Surface
    diameter: float
    symmetries: Floats  # (symmetry_count, 4, 4), with the identity.

    def compute_mssd(self, estimate: Floats, truth: Floats) -> float:
        """Return the maximum symmetry-aware surface distance, in diameters."""
        offsets = self._points @ (truth @ self.symmetries - estimate).mT
        return float(np.linalg.norm(offsets, axis=2).max(axis=1).min() / self.diameter)

    def compute_mspd(self, estimate: Floats, truth: Floats, camera: Camera) -> float:
        """Return the maximum symmetry-aware projection distance, in pixels."""
        true_points = self._points @ (truth @ self.symmetries).mT
        true_pixels = camera.project(true_points.reshape(-1, 3)).reshape(len(true_points), -1, 2)
        return float(np.linalg.norm(true_pixels - camera.project(self._points @ estimate.T), axis=2).max(axis=1).min())

    def compute_vsds(self, estimate: Floats, truth: Floats, camera: Camera, depth_mm: Floats) -> Floats:
        """Return the visible surface discrepancy at each tolerance in FRACTIONS."""
        estimated, true = (self._render_depth(pose, camera, depth_mm.shape) for pose in (estimate, truth))
        rows, columns = np.nonzero(estimated + true)
        lengths = np.sqrt(1 + (camera.unproject(np.column_stack([columns, rows])) ** 2).sum(axis=1))
        estimated, true, measured = (depths[rows, columns] * lengths for depths in (estimated, true, depth_mm))
        is_true = (true > 0) & ((true - measured <= _VISIBILITY_TOLERANCE_MM) | (measured == 0))
        is_estimated = (estimated > 0) & (
            (estimated - measured <= _VISIBILITY_TOLERANCE_MM) | (measured == 0) | is_true
        )
        gaps = np.abs(estimated - true)[is_true & is_estimated] / self.diameter
        return 1 - (gaps < FRACTIONS[:, None]).sum(axis=1) / max(np.count_nonzero(is_true | is_estimated), 1)

    @cached_property
    def _vertices(self) -> Floats:
        """Homogeneous."""
        vertices = self.surface.vertices * self.surface.radius + self.surface.centre
        return np.column_stack([vertices, np.ones(len(vertices))])

    @cached_property
    def _points(self) -> Floats:
        """The extreme vertices, where the largest distances are, and a sample of the others."""
        extremes = [(self.surface.vertices @ direction).argmax() for direction in SPHERE.create_grid(_DIRECTION_COUNT)]
        return self._vertices[np.union1d(extremes, sample_indices(len(self._vertices), _SAMPLED_VERTEX_COUNT))]

    def _render_depth(self, pose: Floats, camera: Camera, shape: tuple[int, ...]) -> Floats:
        points = self._vertices @ pose.T
        if points[:, 2].min() <= 0:
            return np.zeros(shape)
        z_buffer, _ = draw_depth(self.surface, camera.project(points).T, 1 / points[:, 2], (shape[1], shape[0]))
        return np.divide(1, z_buffer, out=np.zeros(shape), where=z_buffer > 0)
