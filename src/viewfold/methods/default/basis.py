"""A basis on a pose space in which ridge regression is Gaussian-process regression with a Matérn-3/2 kernel."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.poses import PoseSpace
from viewfold.methods.manifolds import sample_farthest_points

_MAX_FUNCTION_COUNT = 320_000  # Over all captures. Beyond it the centre count falls by up to half, to save memory.
LENGTH_SCALE = 0.9  # Of the kernel, as a chord.
_MIN_COVERAGE_DEG = 20.0
_MAX_COVERAGE_CENTRES = 200
CONSTANT = 3.0  # The constant function's value. It is large, so that the ridge hardly shrinks an object's mean.


@dataclass(frozen=True)
class Basis:
    """The kernel's eigenfunctions on centres among the training poses (Nyström), and a constant function."""

    space: PoseSpace
    centres: Floats  # (centre_count, angle_count + 1)
    whitener: Floats  # (centre_count, centre_count): the inverse square root of the centres' kernel matrix.

    @classmethod
    def from_poses(cls, space: PoseSpace, poses: Floats, capture_count: int) -> Self:
        count = min(max(_MAX_FUNCTION_COUNT // capture_count, space.max_centre_count // 2), space.max_centre_count)
        centres = sample_farthest_points(poses, count, space.cover, gap_deg=1)
        eigenvalues, eigenvectors = np.linalg.eigh(_evaluate_kernel(space.compute_chords(centres, centres)))
        return cls(space, centres, np.ascontiguousarray(eigenvectors / np.sqrt(eigenvalues)))

    @property
    def function_count(self) -> int:
        return len(self.centres) + 1

    def evaluate(self, poses: Floats) -> Floats:
        """Return the design matrix: (pose_count, function_count)."""
        functions = _evaluate_kernel(self.space.compute_chords(poses, self.centres)) @ self.whitener
        return np.column_stack([functions, np.full(len(poses), CONSTANT)])

    def covers(self, poses: Floats) -> bool:
        """Return whether every pose is near a centre, judged by the kernel variance that the basis omits."""
        return bool((1 - (self.evaluate(poses)[:, :-1] ** 2).sum(axis=1)).max() <= 0.02)

    def create_penalty(self, ridge: float) -> Floats:
        return ridge * np.eye(self.function_count)

    def compute_transfer_matrix(self, source: Basis) -> Floats:
        """Return the map from coefficients in `source` to this basis; exact if this has all centres of `source`."""
        transfer = np.zeros((self.function_count, source.function_count))
        transfer[:-1, :-1] = self.evaluate(source.centres)[:, :-1].T @ source.whitener
        transfer[-1, -1] = 1
        return transfer

    def compute_kernel_weights(self, coefficients: Floats) -> Floats:
        """Return the weights of each centre's kernel and of 1, which are cheaper to evaluate at a single pose."""
        return np.concatenate([self.whitener @ coefficients[..., :-1, :], CONSTANT * coefficients[..., -1:, :]], -2)


@cache
def get_search_grid(space: PoseSpace) -> Floats:
    return space.create_grid(space.grid_size)


def compute_coverage(space: PoseSpace, poses: Floats, grid: Floats) -> Bools:
    """Return where `grid` is as near to a view at `poses` as the views are to their nearest neighbours."""
    centres = sample_farthest_points(poses, _MAX_COVERAGE_CENTRES, space.cover, gap_deg=4)
    radius = np.sin(np.radians(_MIN_COVERAGE_DEG) / 2)
    if len(centres) > 1:
        neighbour_chords = np.sort(space.compute_chords(centres, centres))[:, 1]
        radius = max(radius, np.quantile(neighbour_chords, 0.95, method="lower"))  # Isolated views do not set it.
    return space.compute_chords(grid, centres).min(axis=1) <= radius + 1e-9


def _evaluate_kernel(chords: Floats) -> Floats:
    scaled = np.sqrt(3) / LENGTH_SCALE * chords  # On geodesic angles it would not be positive definite.
    return (1 + scaled) * np.exp(-scaled)
