"""The conceptual manifold: a pose as a point on a unit circle, sphere or 3-sphere (section 4.1)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.errors import InputError
from viewfold.core.poses import PoseSpace

# Chords. The minimum spans dropped frames and camera heights; with the maximum, three views cover a circle.
MIN_COVERAGE_RADIUS, _MAX_COVERAGE_RADIUS = 2 * np.sin(np.radians([15, 60]) / 2)


def embed(space: PoseSpace, poses: Floats) -> Floats:
    """Eq. 4: map poses (pose_count, angle_count + 1) to points of the same shape."""
    angles_deg = space.to_angles(np.asarray(poses, float))
    # At 90 degrees of roll every azimuth and elevation maps to one point; beyond it the map is not injective.
    if (roll_deg := np.abs(angles_deg[:, 2:]).max(initial=0)) > 90 - 1e-6:
        raise InputError(
            f"hma: a pose has {roll_deg:.0f} degrees of roll, but the published embedding only covers roll between "
            "-90 and 90; use the default method, which covers every rotation."
        )
    points: Floats = np.ones((len(angles_deg), 1))
    for angle in np.radians(angles_deg).T[..., None]:
        points = np.hstack([points * np.cos(angle), np.sin(angle)])
    return points


def unembed(space: PoseSpace, points: Floats) -> Floats:
    """Eq. 14, for any number of angles: map points (point_count, angle_count + 1) to poses."""
    adjacent = np.sqrt(np.cumsum(points[:, :-1] ** 2, axis=1))
    adjacent[:, :1] = points[:, :1]  # Only azimuth spans 360 degrees, so only it needs the sign.
    return space.from_angles(np.degrees(np.arctan2(points[:, 1:], adjacent)))


def compute_distances(first: Floats, second: Floats) -> Floats:
    """Return the Euclidean distances between unit vectors: (len(first), len(second))."""
    return np.sqrt(np.maximum(2 - 2 * first @ second.T, 0))


def compute_neighbour_distances(points: Floats) -> Floats:
    """Return the distance from each of the distinct `points` to its nearest neighbour; 0 for a single point."""
    if len(points) == 1:
        return np.zeros(1)
    blocks = np.array_split(points, len(points) // 512 + 1)
    return np.concatenate([np.partition(compute_distances(block, points), 1)[:, 1] for block in blocks])


@dataclass(frozen=True)
class Coverage:
    points: Floats  # (point_count, angle_count + 1): the distinct training poses of every capture, embedded.
    counts: Ints  # (capture_count,): how many of the points belong to each capture.
    radii: Floats  # (capture_count,): the radius that a capture covers around each of its points.

    @classmethod
    def from_points(cls, points_by_capture: list[Floats]) -> Self:
        distinct = [np.unique(points.round(12), axis=0) for points in points_by_capture]
        gaps = [np.quantile(compute_neighbour_distances(points), 0.9) for points in distinct]
        counts = np.array([len(points) for points in distinct])
        return cls(np.concatenate(distinct), counts, np.clip(gaps, MIN_COVERAGE_RADIUS, _MAX_COVERAGE_RADIUS))

    @cached_property
    def points_by_capture(self) -> list[Floats]:
        return np.split(self.points, np.cumsum(self.counts)[:-1])

    def is_covered(self, capture: int, points: Floats) -> Bools:
        return compute_distances(points, self.points_by_capture[capture]).min(axis=1) <= self.radii[capture]
