"""Rough poses to refine: given rotations fitted to a box, and the rotations that best explain a patch head's cells."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from viewfold.core.arrays import Floats, Ints
from viewfold.core.parallel import split_batches
from viewfold.refinement.cells import CellMap
from viewfold.refinement.iteration import ShapeTables, fit_patches
from viewfold.refinement.patch_terms import score_templates
from viewfold.refinement.solver import MIN_DISTANCE_RADII
from viewfold.refinement.viewpoints import DISTANCE_RADII, get_view_rotations

_ROLL_COUNT = 24
_VIEWPOINT_STRIDE = 2
_MAX_TEMPLATE_GAP_DEG = 14.0  # From a trained pose.
_BOX_SCALE = 1.1  # The box of a partly hidden object tends to be too small.
_TEMPLATE_COUNT, _TEMPLATE_SPACING_DEG = 32, 20.0
_PROPOSAL_COUNT, _PROPOSAL_SPACING_DEG = 12, 12.0
_MAX_RANKED_COUNT = 200
_TILT_DEG = 15.0
_MIN_EXTENT_RADII = 0.02


class Templates(NamedTuple):
    """Rotations of a shape, each with the box of its contour in radii."""

    rotations: Floats
    viewpoints: Ints
    corners: Floats

    @classmethod
    def from_rotations(cls, shape: ShapeTables, rotations: Floats) -> Self:
        viewpoints = (rotations[:, 2] @ shape.directions.T).argmax(axis=1)
        points = rotations @ shape.contours[viewpoints, :, :3].mT
        projected = points[:, :2] / (1 + points[:, 2:] / DISTANCE_RADII)
        return cls(rotations, viewpoints, np.hstack([projected.min(axis=2), projected.max(axis=2)]))

    def fit_box(self, extent: Floats) -> Floats:
        """Return the poses at which they fill a box at the window's centre. extent: its width and height, as rays."""
        sizes = np.maximum(self.corners[:, 2:] - self.corners[:, :2], _MIN_EXTENT_RADII)
        distances = np.maximum(np.sqrt((sizes / extent).prod(axis=1)), MIN_DISTANCE_RADII)
        translations = np.column_stack([-(self.corners[:, :2] + self.corners[:, 2:]) / 2, distances])
        return np.concatenate([self.rotations, translations[..., None]], axis=2)


def select_templates(quaternions: Floats) -> Ints:
    """Return the viewpoint and the roll of evenly spaced rotations near these, wxyz: (template_count, 2)."""
    indices = np.indices((len(get_view_rotations()), _ROLL_COUNT))[:, ::_VIEWPOINT_STRIDE].reshape(2, -1).T
    grid = Rotation.from_matrix(get_template_rotations(indices)).as_quat(scalar_first=True)
    similarities = [np.abs(grid[batch] @ quaternions.T).max(axis=1) for batch in split_batches(len(grid), 500)]
    return indices[np.concatenate(similarities) > np.cos(np.radians(_MAX_TEMPLATE_GAP_DEG) / 2)].astype(np.int16)


def get_template_rotations(indices: Ints) -> Floats:
    rolls = Rotation.from_rotvec(np.outer(np.arange(_ROLL_COUNT), (0, 0, 2 * np.pi / _ROLL_COUNT))).as_matrix()
    return rolls[indices[:, 1]] @ get_view_rotations()[indices[:, 0]]


def propose_poses(shape: ShapeTables, templates: Templates, cells: CellMap, extent: Floats) -> Floats:
    """Return distinct poses that the cells support, best first."""
    poses = templates.fit_box(extent * _BOX_SCALE)
    scores = np.zeros(len(poses))
    score_templates(shape.patches, templates.viewpoints, cells, poses, scores)
    poses = poses[select_distinct_poses(poses, scores, _TEMPLATE_COUNT, _TEMPLATE_SPACING_DEG)]
    fit_patches(shape, cells, poses, scores)
    return poses[select_distinct_poses(poses, scores[: len(poses)], _PROPOSAL_COUNT, _PROPOSAL_SPACING_DEG)]


def add_tilted_rotations(rotations: Floats) -> Floats:
    """Return them, then the first with each tilt out of the image plane, which contours correct least well."""
    return np.vstack([rotations, _create_tilts() @ rotations[0]])


def select_distinct_poses(poses: Floats, scores: Floats, max_count: int, spacing_deg: float) -> Ints:
    """Return the rows that non-maximum suppression by rotation keeps, best first."""
    ranked = np.argsort(-scores, kind="stable")[:_MAX_RANKED_COUNT]
    rotations = poses[ranked, :, :3].reshape(-1, 9)
    is_apart = rotations @ rotations.T < 1 + 2 * np.cos(np.radians(spacing_deg))
    is_free = np.ones(len(ranked), bool)
    kept: list[int] = []
    while len(kept) < max_count and is_free[row := int(is_free.argmax())]:
        kept.append(row)
        is_free &= is_apart[row]
    return ranked[kept]


@cache
def _create_tilts() -> Floats:
    angles = np.arange(6) * np.pi / 3
    axes = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(len(angles))])
    return Rotation.from_rotvec(axes * _TILT_DEG, degrees=True).as_matrix()
