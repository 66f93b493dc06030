"""The image of a virtual pinhole camera that faces one object. It has no distortion, wherever the object lies."""

from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.camera import Camera
from viewfold.core.geometry import compute_camera_from_view

_MAX_SUPERSAMPLING_OCTAVES = 3
_MAX_DEPTH_STEP = 0.005  # A fraction of the depth. Pixels that differ by more are not interpolated.


class Window(NamedTuple):
    camera: Camera
    camera_from_window: Floats  # A rotation.
    focal_px: float
    side_px: int

    @classmethod
    def around_box(cls, camera: Camera, corners: Floats, object_px: float, side_px: int) -> tuple[Self, Floats]:
        """Return a window in which the box's longer side has `object_px`, and the box's width and height as rays."""
        left, top, right, bottom = corners - 0.5
        x, y = (left + right) / 2, (top + bottom) / 2
        rays = camera.unproject(np.array([(x, y), (left, y), (right, y), (x, top), (x, bottom)]))
        rays = np.column_stack([rays, np.ones(len(rays))])
        rotation = compute_camera_from_view(rays[0])
        sides = rays[1:] @ rotation
        extent = np.ptp(sides[:, :2] / sides[:, 2:], axis=0)
        return cls(camera, rotation, object_px / float(extent.max()), side_px), extent

    @property
    def pinhole(self) -> Camera:
        return Camera(self.focal_px, self.focal_px, (self.side_px - 1) / 2, (self.side_px - 1) / 2)

    @property
    def zoom(self) -> float:
        """Roughly, the window's pixels in one of the frame's."""
        return self.focal_px / self.camera.fx

    def resize(self, side_px: int) -> Self:
        return self._replace(focal_px=self.focal_px * side_px / self.side_px, side_px=side_px)

    def map_pixels(self) -> Floats:
        return self.camera.map_pixels(self.pinhole, self.camera_from_window, (self.side_px, self.side_px))

    def sample_image(self, image: Any, border: int = cv2.BORDER_REPLICATE) -> Pixels:
        """Supersample where the window shrinks the image."""
        factor = 2 ** int(np.clip(0.5 - np.log2(self.zoom), 0, _MAX_SUPERSAMPLING_OCTAVES))
        samples = cv2.remap(
            image, self.resize(self.side_px * factor).map_pixels(), None, cv2.INTER_LINEAR, None, border
        )
        return cv2.resize(samples, (self.side_px, self.side_px), interpolation=cv2.INTER_AREA)  # type: ignore[return-value]

    def sample_depth(self, depth: Floats) -> Floats:
        """Return the depth along the window's axis, and 0 in holes."""
        pixels = self.map_pixels()
        linear, nearest = (cv2.remap(depth, pixels, None, flag) for flag in (cv2.INTER_LINEAR, cv2.INTER_NEAREST))
        sampled = np.where(np.abs(linear - nearest) < _MAX_DEPTH_STEP * nearest, linear, nearest)
        rays = ((np.arange(self.side_px) - (self.side_px - 1) / 2) / self.focal_px).astype(np.float32)
        x_gain, y_gain, z_gain = self.camera_from_window[2].tolist()
        return sampled / np.maximum(x_gain * rays + (y_gain * rays + z_gain)[:, None], 0.1)
