"""Depth through a lens with distortion, as a pinhole camera would see it. Only there is a plane linear."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.camera import Camera

_MAX_MARGIN = 0.3  # Of the frame's side. A fisheye's periphery would need a far larger image.
_GRID_STEP_PX = 8


class Undistortion(NamedTuple):
    pinhole: Camera
    source_pixels: Floats  # For each of the pinhole's pixels.
    pinhole_pixels: Floats  # For each of the frame's.

    def undistort_depth(self, depth_m: Floats) -> Floats:
        return np.asarray(cv2.remap(depth_m, self.source_pixels, None, cv2.INTER_NEAREST), np.float32)

    def distort_labels(self, labels: Ints, label_count: int) -> tuple[Ints, Ints]:
        """Return the label image in the frame's pixels, and the box of each label from 1."""
        from scipy.ndimage import find_objects

        distorted = np.asarray(cv2.remap(labels, self.pinhole_pixels, None, cv2.INTER_NEAREST), np.uint16)
        boxes = np.zeros((label_count, 4), int)
        for index, window in enumerate(find_objects(distorted)):
            if window:
                rows, columns = window
                boxes[index] = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
        return distorted, boxes


@lru_cache(maxsize=4)
def create_undistortion(camera: Camera, height: int, width: int) -> Undistortion:
    """The pinhole has the same focal length, and an image that is large enough for the whole field of view."""
    # Inverting the lens is iterative, so it is done on a coarse grid, which is then interpolated.
    xs, ys = (np.arange(0, side + _GRID_STEP_PX, _GRID_STEP_PX, dtype=float) for side in (width, height))
    rays = camera.unproject(np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2))
    pixels = rays * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    size = np.array([width, height])
    start = np.floor(np.maximum(pixels.min(axis=0), -_MAX_MARGIN * size))
    end = np.minimum(pixels.max(axis=0), (1 + _MAX_MARGIN) * size)
    pinhole = Camera(camera.fx, camera.fy, camera.cx - start[0], camera.cy - start[1])
    grid = (pixels - start).reshape(len(ys), len(xs), 2).astype(np.float32)
    pinhole_pixels = cv2.warpAffine(grid, np.eye(2, 3) * _GRID_STEP_PX, (width, height))
    source_pixels = camera.map_pixels(pinhole, np.eye(3), (*(end - start).astype(int).tolist(),))
    return Undistortion(pinhole, source_pixels, np.asarray(pinhole_pixels, np.float32))
