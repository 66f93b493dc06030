"""Find the table in a depth grid: fit planes to its planar blocks, and select one that faces up."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.detection.depth_grid import DISCONTINUITY, DepthGrid

_BLOCK_SIZE = 8
_SEED_COUNT = 40
_MIN_BLOCK_COUNT = 12
_MIN_UP_COSINE = 0.35
_OVERHEAD_SINE = np.sin(np.radians(70))
_PARALLEL_COSINE = np.cos(np.radians(25))
# A parallel plane this high and this large is a table on a floor. A lower or smaller one is a box on a table.
_MIN_TABLE_HEIGHT_M, _MIN_TABLE_AREA_M2 = 0.3, 0.12


@dataclass(frozen=True)
class SupportPlane:
    table_from_camera: Floats  # A rotation. The table's z is up, and its origin lies below the camera.
    distance_m: float  # The camera's height above the plane.
    noise: float  # The standard deviation of the inverse depth about the plane.
    roughness: float  # The part of `noise` that varies from cell to cell.
    hull: Floats  # The visible part, as lines a x + b y + c = 0 that are positive inside: (line_count, 3).

    @property
    def up(self) -> Floats:
        return self.table_from_camera[2]

    @property
    def is_seen_from_overhead(self) -> bool:
        return bool(self.up[2] < -_OVERHEAD_SINE)

    def transform_to_table(self, points: Floats) -> Floats:
        """points: (3, point_count), in the camera's frame."""
        return self.table_from_camera @ points + [[0], [0], [self.distance_m]]

    def transform_to_camera(self, points: Floats) -> Floats:
        """points: (..., 3), in the table's frame."""
        return (points - (0, 0, self.distance_m)) @ self.table_from_camera


def find_support_plane(grid: DepthGrid, up: Floats, is_allowed: Callable[[Floats], Bools]) -> SupportPlane | None:
    """up: approximate, in the camera's frame. is_allowed: which of (point_count, 3) points may lie on the table."""
    blocks = _fit_planar_blocks(grid)
    if blocks is None:
        return None
    rays, inverse_depths, block_planes, _ = blocks
    is_kept = is_allowed(rays / inverse_depths[:, None]) & (-block_planes @ up > 0)
    rays, inverse_depths, block_planes, block_roughness = (array[is_kept] for array in blocks)
    if len(rays) < _MIN_BLOCK_COUNT:
        return None
    planes, inliers = _fit_planes(rays, inverse_depths, block_planes)
    distances_m = 1 / np.linalg.norm(planes, axis=1)
    normals = -planes * distances_m[:, None]
    inlier_counts = inliers.sum(axis=1)
    cosines = normals @ up
    scores = np.where((cosines > _MIN_UP_COSINE) & (inlier_counts >= _MIN_BLOCK_COUNT), inlier_counts * cosines**3, 0)
    best = scores.argmax()
    areas_m2 = inliers @ inverse_depths**-3 * (_BLOCK_SIZE / grid.focal_cells) ** 2 / distances_m
    is_above = (normals @ normals[best] > 0.99) & (distances_m < distances_m[best] - _MIN_TABLE_HEIGHT_M)
    table_scores = scores * (is_above & (areas_m2 > _MIN_TABLE_AREA_M2))
    best = table_scores.argmax() if table_scores.any() else best
    if not scores[best]:
        return None

    is_inlier, normal, distance_m = inliers[best], normals[best], float(distances_m[best])
    noise = 1.48 * np.median(np.abs(rays[is_inlier] @ planes[best] - inverse_depths[is_inlier]))
    roughness = float(np.median(block_roughness[is_inlier]))
    x_axis = np.eye(3)[1 if abs(normal[0]) > 0.9 else 0]  # The camera's x, unless the camera lies on its side.
    x_axis -= normal * (x_axis @ normal)
    x_axis /= np.linalg.norm(x_axis)
    rotation = np.array([x_axis, np.cross(normal, x_axis), normal])
    points = rays / inverse_depths[:, None]
    # A wider tolerance than in the fit, since lens distortion bends the table in the image's corners.
    is_near = np.abs(points @ normal + distance_m) < 0.012 * np.maximum(points[:, 2], 0.5)
    is_parallel = -block_planes @ normal > _PARALLEL_COSINE * np.linalg.norm(block_planes, axis=1)
    hull = _compute_hull_lines(points[is_inlier | (is_near & is_parallel)] @ rotation[:2].T)
    return SupportPlane(rotation, distance_m, max(float(noise), roughness), roughness, hull)


def _fit_planar_blocks(grid: DepthGrid) -> tuple[Floats, Floats, Floats, Floats] | None:
    """Return each planar block's ray (x, y, 1), inverse depth, plane p (inverse depth = p . ray) and RMS residual."""
    size = _BLOCK_SIZE
    row_count, column_count = (side // size for side in grid.inverse_depth.shape)
    blocks = grid.inverse_depth[: row_count * size, : column_count * size].reshape(row_count, size, column_count, size)
    cells = blocks.swapaxes(1, 2).reshape(-1, size**2)
    offsets = np.indices((size, size), np.float32).reshape(2, -1)[::-1] - np.float32(size - 1) / 2
    basis = np.vstack([offsets, np.ones((1, size**2), np.float32)])
    coefficients = cells @ (basis / (basis**2).sum(axis=1, keepdims=True)).T
    residuals = cells - coefficients @ basis
    roughness = np.sqrt(np.einsum("ij,ij->i", residuals, residuals)) / size
    planar = np.flatnonzero(roughness < DISCONTINUITY / 2 * coefficients[:, 2])
    if not len(planar):
        return None
    xs = grid.xs[: column_count * size].reshape(-1, size).mean(axis=1)
    ys = grid.ys[: row_count * size].reshape(-1, size).mean(axis=1)
    rays = np.column_stack([xs[planar % column_count], ys[planar // column_count], np.ones(len(planar))])
    inverse_depths = coefficients[planar, 2].astype(float)
    gradients = coefficients[planar, :2] / (grid.xs[1] - grid.xs[0], grid.ys[1] - grid.ys[0])
    planes = np.column_stack([gradients, inverse_depths - (gradients * rays[:, :2]).sum(axis=1)])
    return rays, inverse_depths, planes, roughness[planar]


def _fit_planes(rays: Floats, inverse_depths: Floats, block_planes: Floats) -> tuple[Floats, Bools]:
    """Refit seed blocks' planes to their inliers. Return (plane_count, 3) and (plane_count, block_count)."""
    normals = block_planes / np.linalg.norm(block_planes, axis=1, keepdims=True)
    points = rays / inverse_depths[:, None]
    normal_equations = (rays[:, :, None] * np.column_stack([rays, inverse_depths])[:, None]).reshape(-1, 12)
    # A golden-ratio sequence, since an even stride can select a single column of blocks.
    planes = block_planes[(np.arange(_SEED_COUNT) * 0.618034 % 1 * len(rays)).astype(int)]
    noise_scales = np.maximum(points[:, 2], 0.5)
    for tolerance_m in (0.015, 0.01, 0.007, 0.005):
        norms = np.linalg.norm(planes, axis=1, keepdims=True)
        inliers = np.abs((planes / norms) @ points.T - 1 / norms) < tolerance_m * noise_scales
        inliers &= (planes / norms) @ normals.T > _PARALLEL_COSINE
        sums = (inliers @ normal_equations).reshape(-1, 3, 4)
        # Regularised towards the previous plane, in case the inliers are collinear.
        planes = np.linalg.solve(sums[..., :3] + 1e-4 * np.eye(3), sums[..., 3:] + 1e-4 * planes[..., None])[..., 0]
    return planes, inliers


def _compute_hull_lines(points: Floats) -> Floats:
    corners = cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)
    edges = np.roll(corners, -1, axis=0) - corners
    normals = edges[:, ::-1] * (-1, 1) / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-9)
    return np.column_stack([normals, -(normals * corners).sum(axis=1)])
