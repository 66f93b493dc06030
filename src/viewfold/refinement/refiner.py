"""From a box and rough rotations to one pose: many hypotheses are refined coarsely, and the best few finely."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats
from viewfold.features.backbone import CELL_SIZE_PX, Backbone
from viewfold.refinement.cells import CROP_PX, CellMap, create_crop
from viewfold.refinement.cues import Cue
from viewfold.refinement.hypotheses import Templates, add_tilted_rotations, propose_poses, select_distinct_poses
from viewfold.refinement.iteration import find_viewpoint, refine_poses
from viewfold.refinement.measurement import Measurement
from viewfold.refinement.refined_pose import RefinedPose, Target
from viewfold.refinement.shape import Shape
from viewfold.refinement.solver import MIN_DISTANCE_RADII
from viewfold.refinement.uncertainty import estimate_uncertainty
from viewfold.refinement.window import Window

_OBJECT_SIDES_PX = 64, 192  # In the window. Between these, an object keeps its size in the frame.
_WINDOW_FACTOR = 1.6
_STEP_REFERENCE_PX = 80  # Steps above a pixel grow in proportion to the object's side over this.
_COARSE_STEPS_PX, _FINE_STEPS_PX = np.array([4, 3, 3, 2, 2, 1.5]), np.array([2, 1.4, 1, 1])
_COARSE_STRIDE = 3
_SIZE_STEPS_PX = np.array([4, 3, 2, 1.4, 1])
_MIN_RESIZING_GAIN, _MIN_RESIZING_MARGIN = 1.3, 0.1  # How much better another size must fit the outline to be believed.
_FINALIST_COUNT, _FINALIST_SPACING_DEG = 4, 5.0
_MIN_MEASURED_FRACTION = 0.2  # Of the object's pixels, for the depth to be used.
# By `Cue`. One compares poses of one object, and the other tells the object from anything else.
_QUALITY_WEIGHTS = np.array([0.5, 0.4, 1.0, 0.2, 1.0, 0.0, 0.0, 0.17])
_AGREEMENT_WEIGHTS = np.array([0.0, 6.7, 0.0, 5.3, 5.0, 0.0, 1.1, 0.6])
_TYPICAL_DEPTH_SUPPORT = 0.5  # Of a true pose, so that a frame with depth scores like one without.
_CONTINUITY_BONUS, _CONTINUITY_TRACE = 0.04, 1 + 2 * np.cos(np.radians(20))


class _Fits(NamedTuple):
    poses: Floats
    cues: Floats
    informations: Floats

    @property
    def qualities(self) -> Floats:
        return self.cues @ _QUALITY_WEIGHTS


@dataclass(frozen=True)
class Refiner:
    shape: Shape
    backbone: Backbone | None = None  # For the shape's patch head.

    def estimate_pose(
        self, target: Target, rotations: Sequence[Floats] = (), previous: RefinedPose | None = None
    ) -> RefinedPose:
        """rotations: guesses of camera_from_shape, best first. Without a patch head, there must be one.

        previous: the pose in the last frame. It is a further guess, and the result is its nearest equivalent.
        """
        window, extent = _create_window(target)
        crop = create_crop(window, extent)
        guesses = window.camera_from_window.T @ np.reshape(rotations, (-1, 3, 3))
        if self.backbone and self.shape.patch_head:
            cells = self.shape.patch_head.classify_cells(self.backbone, crop, target.image)
            cells.hide_outside(crop, *target.image.shape[:2])
            proposals = propose_poses(self.shape.tables, self.shape.templates, cells, extent)
            poses = np.vstack([proposals, self._fit_box(guesses, extent)]) if len(guesses) else proposals
        else:
            poses = self._fit_box(add_tilted_rotations(guesses), extent)
            cells = self._create_cells(target, crop, poses[0])
        measurement = self._measure(target, window, cells)
        coarse = self._refine(measurement, poses, _COARSE_STEPS_PX, _COARSE_STRIDE)
        # Equivalent poses are made equal, so that they count as duplicates.
        poses = self.shape.symmetry.align_poses(coarse.poses, coarse.poses[coarse.qualities.argmax(), :, :3])
        poses = poses[select_distinct_poses(poses, coarse.qualities, _FINALIST_COUNT, _FINALIST_SPACING_DEG)]
        if previous:
            poses = np.vstack([poses, self._continue_pose(measurement, self._move_pose(previous, window, extent))])
        return self._select_pose(target, measurement, self._refine(measurement, poses), previous)

    def follow_pose(self, target: Target, previous: RefinedPose) -> RefinedPose:
        """Refine the last frame's pose alone. target: with that frame's box and mask, moved to this frame."""
        window, extent = _create_window(target)
        start = self._move_pose(previous, window, extent)
        measurement = self._measure(target, window, self._create_cells(target, create_crop(window, extent), start[0]))
        fits = self._refine(measurement, self._continue_pose(measurement, start))
        fits.cues[:, Cue.PATCH_MEAN :] = previous.cues[Cue.PATCH_MEAN :]
        return self._select_pose(target, measurement, fits, previous)

    def _move_pose(self, previous: RefinedPose, window: Window, extent: Floats) -> Floats:
        return self._fit_box((window.camera_from_window.T @ previous.rotation)[None], extent)

    def _continue_pose(self, measurement: Measurement, start: Floats) -> Floats:
        return self._refine(measurement, start, _COARSE_STEPS_PX[2:], _COARSE_STRIDE).poses

    def _fit_box(self, rotations: Floats, extent: Floats) -> Floats:
        return Templates.from_rotations(self.shape.tables, rotations).fit_box(extent)

    def _create_cells(self, target: Target, crop: Window, pose: Floats) -> CellMap:
        """Without a patch head, the object is where its mask is, or else where its first guess puts it."""
        if target.mask is not None:
            silhouette = crop.sample_image(target.mask.view(np.uint8), cv2.BORDER_CONSTANT)
        else:
            silhouette = np.zeros((CROP_PX, CROP_PX), np.uint8)
            points = self.shape.tables.surfaces[find_viewpoint(self.shape.tables.directions, pose), :, :3]
            columns, rows = np.rint(crop.pinhole.project(points @ pose[:, :3].T + pose[:, 3])).astype(int).T
            silhouette[rows.clip(0, CROP_PX - 1), columns.clip(0, CROP_PX - 1)] = 1
            silhouette = cv2.morphologyEx(silhouette, cv2.MORPH_CLOSE, np.ones((CELL_SIZE_PX + 1,) * 2, np.uint8))  # type: ignore[assignment]
        cells = CellMap.from_silhouette(crop, silhouette)
        cells.hide_outside(crop, *target.image.shape[:2])
        return cells

    def _measure(self, target: Target, window: Window, cells: CellMap) -> Measurement:
        measurement = Measurement.from_image(window, target.image, cells)
        if target.depth_m is None or self.shape.radius_m is None:
            return measurement
        depths = window.sample_depth(target.depth_m) / np.float32(self.shape.radius_m)
        margin_px = round(len(depths) * (1 - 1 / _WINDOW_FACTOR) / 2)
        inside = np.s_[margin_px:-margin_px, margin_px:-margin_px]
        # Glass, metal and black plastic may return no depth. That of their background must not stand in for it.
        weights = measurement.pixels[inside][..., 3] ** 2
        is_measured = weights[depths[inside] > MIN_DISTANCE_RADII / 10].sum() > _MIN_MEASURED_FRACTION * weights.sum()
        return measurement._replace(depths=depths) if is_measured else measurement

    def _refine(
        self, measurement: Measurement, poses: Floats, steps_px: Floats = _FINE_STEPS_PX, stride: int = 1
    ) -> _Fits:
        scale = len(measurement.pixels) / _WINDOW_FACTOR / _STEP_REFERENCE_PX
        fits = _Fits(poses.copy(), np.zeros((len(poses), len(Cue))), np.zeros((len(poses), 6, 6)))
        refine_poses(self.shape.tables, measurement, 1 + (steps_px - 1) * scale, stride, *fits)
        return fits

    def _select_pose(
        self, target: Target, measurement: Measurement, fits: _Fits, previous: RefinedPose | None
    ) -> RefinedPose:
        window, extent = _create_window(target)
        poses, qualities = fits.poses, fits.qualities
        if previous:
            last_rotation = window.camera_from_window.T @ previous.rotation
            poses = self.shape.symmetry.align_poses(poses, last_rotation)
            qualities += _CONTINUITY_BONUS * ((poses[:, :, :3] * last_rotation).sum(axis=(1, 2)) > _CONTINUITY_TRACE)
        best = int(qualities.argmax())
        cues, has_depth = fits.cues[best], len(measurement.depths) > 0
        agreement = cues @ _AGREEMENT_WEIGHTS - has_depth * _TYPICAL_DEPTH_SUPPORT * _AGREEMENT_WEIGHTS[Cue.DEPTH]
        size_ratio = self._measure_size(measurement, extent, poses[best], cues) if has_depth else None
        depth_support = cues.item(Cue.DEPTH) if has_depth else None
        uncertainty = estimate_uncertainty(self.shape, poses, qualities, fits.informations[best], depth_support)
        camera_from_shape = window.camera_from_window @ poses[best]
        return RefinedPose(
            self.shape,
            target.camera,
            camera_from_shape,
            cues,
            qualities.item(best),
            float(agreement),
            *uncertainty,
            size_ratio,
        )

    def _measure_size(self, measurement: Measurement, extent: Floats, pose: Floats, cues: Floats) -> float:
        """Return the object's size over the shape's: colour alone puts another size at another distance."""
        by_colour = measurement._replace(depths=measurement.depths[:0])
        starts = np.vstack([pose[None], self._fit_box(pose[None, :, :3], extent)])
        fits = self._refine(by_colour, starts, _SIZE_STEPS_PX, _COARSE_STRIDE)
        weights = _QUALITY_WEIGHTS[: Cue.SHADING]
        qualities = fits.cues[:, : Cue.SHADING] @ weights
        if qualities.max() < _MIN_RESIZING_GAIN * cues[: Cue.SHADING] @ weights + _MIN_RESIZING_MARGIN:
            return 1.0
        return float(pose[2, 3] / fits.poses[qualities.argmax(), 2, 3])


def _create_window(target: Target) -> tuple[Window, Floats]:
    """Return the window to refine in, and the box's width and height in it, as rays."""
    object_px = float(np.clip((target.corners[2:] - target.corners[:2]).max(), *_OBJECT_SIDES_PX))
    return Window.around_box(target.camera, target.corners, object_px, int(object_px * _WINDOW_FACTOR))
