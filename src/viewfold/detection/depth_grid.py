"""A depth image, downsampled for segmentation and stored as inverse depth.

A plane's inverse depth is linear in image coordinates, and a stereo sensor's noise in it is uniform.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.camera import Camera
from viewfold.core.jit import compile_kernel

_FOCAL_CELLS = 280  # A cell is 3.6 mm wide at 1 m. Depth cameras resolve little that is finer, at any resolution.
_MIN_SIDE_CELLS = 200  # So that a long lens keeps the detail of small objects.
DISCONTINUITY = 0.02  # Neighbours whose depths differ by more than this fraction lie on different surfaces.


@dataclass(frozen=True)
class DepthGrid:
    inverse_depth: Floats  # (row_count, column_count), and 0 in holes.
    xs: Floats  # x / z of each column's ray.
    ys: Floats  # y / z of each row's ray.
    cell_px: int
    focal_cells: float

    @classmethod
    def from_depth(cls, depth_m: Floats, intrinsics: Camera) -> Self:
        fx, fy, cx, cy = intrinsics
        cell_px = max(min(round(fx / _FOCAL_CELLS), min(depth_m.shape) // _MIN_SIDE_CELLS), 1)
        row_count, column_count = (side // cell_px for side in depth_m.shape)
        downsampled, smoothed = np.zeros((2, row_count, column_count), np.float32)
        _downsample_depth(depth_m, cell_px, downsampled)
        _smooth_grid(downsampled, smoothed)
        xs, ys = ((np.arange(count) + 0.5) * cell_px - 0.5 for count in (column_count, row_count))
        return cls(smoothed, (xs - cx) / fx, (ys - cy) / fy, cell_px, fx / cell_px)

    def unproject_cells(self, flat_indices: Ints) -> Floats:
        """Return the cells' points in the camera's frame: (3, cell_count)."""
        rows, columns = np.divmod(flat_indices, len(self.xs))
        depths = 1 / self.inverse_depth.ravel()[flat_indices]
        return np.array([self.xs[columns] * depths, self.ys[rows] * depths, depths])


@compile_kernel
def _downsample_depth(depth_m: Floats, cell_px: int, inverse_depth: Floats) -> None:
    """Average only each cell's nearest surface, since a mean across an edge would lie on neither surface."""
    for row in range(inverse_depth.shape[0]):
        for column in range(inverse_depth.shape[1]):
            total, count = 0.0, 0
            nearest = np.inf
            for y in range(row * cell_px, (row + 1) * cell_px):
                for x in range(column * cell_px, (column + 1) * cell_px):
                    depth = depth_m[y, x]
                    if 0 < depth < nearest * (1 - DISCONTINUITY):
                        total, count = depth, 1
                        nearest = depth
                    elif 0 < depth < nearest * (1 + DISCONTINUITY):
                        total, count = total + depth, count + 1
            if count:
                inverse_depth[row, column] = count / total


@compile_kernel
def _smooth_grid(source: Floats, target: Floats) -> None:
    """Average opposite neighbours in pairs, so that a slope keeps its shape up to its edge."""
    for row in range(1, source.shape[0] - 1):
        above, line, below = source[row - 1], source[row], source[row + 1]
        for left in range(source.shape[1] - 2):
            centre = line[left + 1]
            right = left + 2
            total, count = centre, np.float32(1)
            tolerance = centre * np.float32(DISCONTINUITY / 2)
            horizontal, vertical = line[left] + line[right], above[left + 1] + below[left + 1]
            for pair_sum in (horizontal, vertical, above[left] + below[right], above[right] + below[left]):
                weight = np.float32(abs(pair_sum - centre - centre) < tolerance)
                total, count = total + weight * pair_sum, count + weight + weight
            target[row, left + 1] = total / count
