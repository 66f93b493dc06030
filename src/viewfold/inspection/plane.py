"""The work plane: millimetres from pixels, and frames resampled so that a part has one shape wherever it lies."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels, convert_to_floats
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.inspection.photos import PartPhoto

_MAX_MARGIN = 0.5  # Of the frame's side. The far end of a steeply tilted view is left out.
_BORDER_POINT_COUNT = 9


@dataclass(frozen=True)
class WorkPlane:
    """homography: 3x3 as a flat tuple, from pixels without lens distortion to millimetres.

    size: the width and height that it was calibrated for. Other frames are then refused.
    """

    homography: tuple[float, ...]
    size: tuple[int, int] | None = None

    @classmethod
    def from_pixel_size(cls, pixel_size_mm: Any) -> Self:
        if not (isinstance(pixel_size_mm, Real) and 1e-6 <= float(pixel_size_mm) <= 1e3):
            raise InputError(f"pixel_size_mm is {pixel_size_mm!r}; expected the millimetres in a pixel, such as 0.25.")
        return cls.from_matrix(np.diag([float(pixel_size_mm)] * 2 + [1]))

    @classmethod
    def from_matrix(cls, matrix: Any, size: tuple[int, int] | None = None) -> Self:
        values = convert_to_floats(matrix)
        if values.size != 9 or not np.isfinite(values).all() or np.linalg.matrix_rank(values.reshape(3, 3)) < 3:
            raise InputError("the homography is not an invertible 3x3 matrix; give it from pixels to millimetres.")
        return cls(tuple(values.ravel().tolist()), size)

    @property
    def matrix(self) -> Floats:
        return np.reshape(self.homography, (3, 3))


@dataclass(frozen=True)
class Rectifier:
    """From one camera's frames to an image of the plane with square pixels, which at its centre is like the frame."""

    plane: WorkPlane | None
    lens: Camera | None  # Only if it has distortion.
    size: tuple[int, int]

    def __post_init__(self) -> None:
        if self.plane and self.plane.size not in (None, self.size):
            sizes = "x".join(map(str, self.plane.size or ())), "x".join(map(str, self.size))
            raise InputError(f"the homography is for {sizes[0]} and the frame is {sizes[1]}; calibrate at that size.")

    @cached_property
    def is_identity(self) -> bool:
        return self.lens is None and bool(np.allclose(self._geometry[0], np.eye(3), atol=1e-9))

    @property
    def millimetres_per_pixel(self) -> float | None:
        return math.sqrt(abs(np.linalg.det(self._geometry[1][:2, :2]))) if self.plane else None

    def rectify_image(self, image: Pixels) -> Pixels:
        if self.is_identity:
            return image
        return np.asarray(
            cv2.remap(image, self._source_pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.uint8
        )

    def rectify_photo(self, photo: PartPhoto) -> tuple[Pixels, Pixels, Floats]:
        """Return its image and coverage, and the rectified pixel of their corner."""
        if self.is_identity:
            return photo.image, photo.coverage, np.array(photo.origin_px, float)
        if photo.size != self.size:
            sizes = "x".join(map(str, photo.size)), "x".join(map(str, self.size))
            problem = f"a part was learned from a photo of {sizes[0]} and the frame is {sizes[1]}"
            raise InputError(f"{problem}; with a homography or a lens, learn from whole frames of this camera.")
        outline = self.convert_from_frame(_list_border_pixels(photo.image.shape[1::-1]) + photo.origin_px)
        start, end = np.floor(outline.min(axis=0)), np.ceil(outline.max(axis=0))
        if (end - start > 4 * max(photo.image.shape)).any():
            raise InputError("the homography stretches a part's photo over four times; check it, or calibrate again.")
        pixels = self._map_region(start, end) - np.array(photo.origin_px, np.float32)
        image, coverage = (
            np.asarray(cv2.remap(each, pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.uint8)
            for each in (photo.image, photo.coverage)
        )
        return image, coverage, start

    def convert_from_frame(self, pixels: Floats) -> Floats:
        return _apply_homography(self._geometry[0], undistort_pixels(self.lens, pixels))

    def convert_to_frame(self, pixels: Floats) -> Floats:
        if self.is_identity:
            return pixels
        ideal = _apply_homography(np.linalg.inv(self._geometry[0]), pixels)
        if self.lens is None:
            return ideal
        return self.lens.project(np.column_stack([ideal, np.ones(len(ideal))]) @ np.linalg.inv(self.lens.matrix).T)

    def convert_to_metres(self, pixel: Floats) -> tuple[float, float, float] | None:
        if self.plane is None:
            return None
        x, y = (self._geometry[1][:2] @ (*pixel, 1) / 1000).tolist()
        return x, y, 0.0

    @cached_property
    def _geometry(self) -> tuple[Floats, Floats, Floats]:
        """Return rectified_from_undistorted, the similarity plane_from_rectified, and the rectified image's size."""
        plane_from_pixel = self.plane.matrix if self.plane else np.eye(3)
        size = np.array(self.size, float)
        border = undistort_pixels(self.lens, _list_border_pixels(self.size))
        depths = np.column_stack([border, np.ones(len(border))]) @ plane_from_pixel[2]
        if depths.min() * depths.max() <= 0:
            raise InputError("the homography puts the plane's horizon in the frame; check it, or calibrate again.")
        centre = (size - 1) / 2
        middle, *steps = _apply_homography(plane_from_pixel, centre + np.array([(0, 0), (1, 0), (0, 1)]))
        left, scales, right = np.linalg.svd((np.array(steps) - middle).T)
        plane_from_rectified = np.eye(3)
        plane_from_rectified[:2, :2] = left @ right * math.sqrt(scales.prod())
        plane_from_rectified[:2, 2] = middle - plane_from_rectified[:2, :2] @ centre
        outline = _apply_homography(np.linalg.solve(plane_from_rectified, plane_from_pixel), border)
        start = np.rint(np.maximum(outline.min(axis=0), -_MAX_MARGIN * size))
        end = np.rint(np.minimum(outline.max(axis=0), (1 + _MAX_MARGIN) * size)) + 1
        plane_from_rectified[:2, 2] += plane_from_rectified[:2, :2] @ start
        return np.linalg.solve(plane_from_rectified, plane_from_pixel), plane_from_rectified, end - start

    @cached_property
    def _source_pixels(self) -> Floats:
        return self._map_region(np.zeros(2), self._geometry[2])

    def _map_region(self, start: Floats, end: Floats) -> Floats:
        """Return the frame's pixel for each rectified one."""
        camera = self.lens or Camera(1, 1, 0, 0)
        rays_from_rectified = np.linalg.inv(self._geometry[0] @ camera.matrix)
        width, height = (end - start).astype(int).tolist()
        sign = np.sign(rays_from_rectified[2] @ (*start, 1))
        return camera.map_pixels(Camera(1, 1, *-start), sign * rays_from_rectified, (width, height))


def undistort_pixels(lens: Camera | None, pixels: Floats) -> Floats:
    return pixels if lens is None else lens.unproject(pixels) * (lens.fx, lens.fy) + (lens.cx, lens.cy)


def _apply_homography(matrix: Floats, points: Floats) -> Floats:
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def _list_border_pixels(size: tuple[int, ...]) -> Floats:
    grid = np.dstack(np.meshgrid(*(np.linspace(0, side - 1, _BORDER_POINT_COUNT) for side in size)))
    return np.vstack([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
