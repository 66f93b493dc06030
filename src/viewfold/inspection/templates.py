"""What is derived from a part's photo to find it: its edge points at two scales, its outline and its symmetry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels, select_evenly
from viewfold.core.errors import InputError
from viewfold.inspection.alignment import settle_points
from viewfold.inspection.edges import Edges, detect_edges, shrink_image

MAX_FINE_SIDE_PX = 256
_MAX_FINE_POINT_COUNT = 176
_MIN_POINT_COUNT = 12
_MIN_RELATIVE_STRENGTH = 0.35  # Of an edge that is learned, against the outline's.
_MIN_STRENGTH = 6
_OUTLINE_REACH_PX = 2
_PADDING_PX = 16
_MAX_ORDER = 64
_ROUND_TEST_ANGLES = np.radians([17.0, 101.0])  # No plausible order has both.
_SYMMETRY_QUANTILE = 0.985


@dataclass(frozen=True, eq=False)
class Template:
    """Its own frame has the origin at the part's centroid, and the pixels and the axes of `image`."""

    image: Pixels
    coverage: Pixels
    centroid_px: Floats
    outlines: list[Floats]  # In its own frame: the outer ones and those of holes.
    diameter_px: float

    @classmethod
    def from_image(cls, image: Pixels, coverage: Pixels) -> Self:
        moments = cv2.moments(coverage)
        centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        contours = cv2.findContours((coverage > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        outlines = [cv2.approxPolyDP(contour, 0.6, True)[:, 0] - centroid_px for contour in contours]
        diameter_px = 2 * cv2.minEnclosingCircle(np.vstack(contours))[1]
        return cls(np.ascontiguousarray(image), np.ascontiguousarray(coverage), centroid_px, outlines, diameter_px)

    def mirror(self) -> Self:
        """Return the part as it would lie face down, if both of its faces looked alike."""
        return self.from_image(self.image[:, ::-1], self.coverage[:, ::-1])

    @property
    def tolerance_px(self) -> float:
        """How far an edge may lie from its learned position. A part's thickness and height shift it a little."""
        return max(0.9, 0.008 * self.diameter_px)

    @cached_property
    def reach_px(self) -> float:
        """How far from the centroid its outline and the surroundings that are inspected extend."""
        return 1.12 * float(np.linalg.norm(np.vstack(self.outlines), axis=1).max())

    @property
    def fine_level(self) -> int:
        return max(int(np.ceil(np.log2(self.diameter_px / MAX_FINE_SIDE_PX))), 0)

    @cached_property
    def fine_points(self) -> Floats:
        """At full resolution, as `align_points` takes them."""
        points = self._all_points
        return points[select_evenly(np.argsort(np.arctan2(points[:, 1], points[:, 0])), _MAX_FINE_POINT_COUNT)]

    @cached_property
    def unit_variances(self) -> tuple[float, float]:
        """Those of the angle and of the centroid's position, if each fine point's offset has a variance of 1."""
        x, y, normal_x, normal_y, _ = self.fine_points.T
        jacobians = np.array([x * normal_y - y * normal_x, normal_x, normal_y])
        by_angle, by_x, by_y = np.linalg.inv(jacobians @ jacobians.T + 1e-6 * np.eye(3)).diagonal().tolist()
        return by_angle, by_x + by_y

    @cached_property
    def symmetry(self) -> int:
        """The order of the rotations about the centroid that keep its edges; 0 if all do."""
        from scipy.spatial import KDTree

        tree, points = KDTree(self._all_points[:, :2]), self.fine_points[:, :2] @ (1, 1j)
        max_gap_px = np.hypot(self.tolerance_px, 2**self.fine_level)

        def is_invariant(angle: float) -> bool:
            rotated = points * np.exp(1j * angle)
            gaps_px = tree.query(np.column_stack([rotated.real, rotated.imag]), distance_upper_bound=max_gap_px)[0]
            return bool(np.isfinite(gaps_px).mean() >= _SYMMETRY_QUANTILE)

        if all(map(is_invariant, _ROUND_TEST_ANGLES)):
            return 0
        # A small rotation moves any part by little, so every multiple must hold. The largest is tried first.
        for order in range(_MAX_ORDER, 1, -1):
            if all(is_invariant(2 * np.pi * step / order) for step in range(order // 2, 0, -1)):
                return order
        return 1

    def extract_points(self, level: int) -> tuple[Floats, Floats]:
        """Return the edge points on a level of the pyramid, in its pixels about the centroid, and their smoothness."""
        image = shrink_image(self.image, level)
        edges, rows = self._detect_edges(image, level)
        points = np.column_stack([edges.points, np.cos(edges.angles), np.sin(edges.angles), edges.strengths])[rows]
        _settle_points(image, points)
        is_kept = np.linalg.norm(points[:, :2] - edges.points[rows], axis=1) < 1.5
        if np.count_nonzero(is_kept) < _MIN_POINT_COUNT:
            raise InputError("the part has too few edges; photograph it closer, on a background of another colour.")
        points[:, :2] -= (self.centroid_px + 0.5) / 2**level - 0.5
        return points[is_kept], edges.smoothnesses[rows][is_kept]

    @cached_property
    def _all_points(self) -> Floats:
        points = self.extract_points(self.fine_level)[0]
        points[:, :2] = points[:, :2] * 2**self.fine_level + self.centroid_px
        _settle_points(self.image, points)
        points[:, :2] -= self.centroid_px
        return points

    def _detect_edges(self, image: Pixels, level: int) -> tuple[Edges, Ints]:
        """Return the image's edges, and the rows of those on the part that are not much weaker than its outline."""
        edges = detect_edges(image, (_MIN_STRENGTH, _MIN_STRENGTH))
        mask = (shrink_image(self.coverage, level) > 64).view(np.uint8)
        kernel = np.ones((2 * _OUTLINE_REACH_PX - 1,) * 2, np.uint8)
        columns, rows = edges.points.astype(int).T
        is_near, is_inside = (operation(mask, kernel)[rows, columns] > 0 for operation in (cv2.dilate, cv2.erode))
        outline_strengths = edges.strengths[is_near & ~is_inside]
        min_strength = _MIN_RELATIVE_STRENGTH * np.median(outline_strengths) if len(outline_strengths) else 0
        return edges, np.flatnonzero(is_near & (edges.strengths >= min_strength))


def _settle_points(image: Pixels, points: Floats) -> None:
    """A search along a normal needs room, which a crop may lack."""
    points[:, :2] += _PADDING_PX
    settle_points(np.pad(image, [(_PADDING_PX, _PADDING_PX)] * 2 + [(0, 0)], "edge"), points)
    points[:, :2] -= _PADDING_PX
