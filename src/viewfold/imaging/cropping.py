"""From a frame and a detection to the square crop that a descriptor receives, in training and in queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame
from viewfold.imaging.depth import DepthCamera, join_modalities, resize_depth_patch

_MIN_INSIDE_FRACTION = 0.01
_MAX_SUPERSAMPLING = 8  # Per axis. More costs as much as decoding a large photo, and changes almost nothing.


@dataclass(frozen=True)
class Cropper:
    """Stretches a detection's box to a square. A mask never moves the box."""

    size: int
    camera: DepthCamera | None = None  # Set if the model uses depth: a crop's last channels are then a depth patch.
    has_colour: bool = True

    def crop(self, frame: Frame, detection: Detection | None) -> Pixels:
        """Return zeros for a missing modality, and a blank crop, which a model rejects, if `detection` is None."""
        if self.camera is None:
            return self._crop_colour(frame, detection)
        if frame.depth_m is None and not self.has_colour:
            raise InputError("there is no depth, and the model was fitted to depth alone; give a depth image.")
        colour = self._crop_colour(frame, detection) if self.has_colour else None
        box = detection.box if detection else None
        depth_m = np.zeros((1, 1), np.float32)
        if detection and frame.depth_m is not None:
            depth_m = frame.depth_m
            if box is not None:
                compute_box_edges(box, *depth_m.shape)  # Validates the box.
        patch = self.camera.compute_patch(depth_m, frame.intrinsics, box, frame.alpha)
        return join_modalities(colour, resize_depth_patch(patch, self.size))

    def _crop_colour(self, frame: Frame, detection: Detection | None) -> Pixels:
        if frame.colour is None:
            return np.zeros((self.size, self.size, 3), np.uint8)
        if detection is None:
            return np.full((self.size, self.size, 3), frame.colour[0, 0])
        return crop_image(frame.colour, detection.box, self.size)


def crop_image(image: Pixels, box: Box | None, size: int) -> Pixels:
    """Return the box, or the whole image, as a square. Edge pixels are repeated where the box leaves the image."""
    if box is None:
        return _resize_crop(image, size, size)
    height, width = image.shape[:2]
    left, top, right, bottom = compute_box_edges(box, height, width)
    inside = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    # Resized before it is padded, so that a huge box costs nothing.
    pad_top, pad_bottom = (int(size * max(gap, 0) / (bottom - top)) for gap in (-top, bottom - height))
    pad_left, pad_right = (int(size * max(gap, 0) / (right - left)) for gap in (-left, right - width))
    inside = _resize_crop(inside, size - pad_left - pad_right, size - pad_top - pad_bottom)
    return cv2.copyMakeBorder(inside, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REPLICATE)  # type: ignore[return-value]


def crop_at_image_scale(image: Pixels, box: Box | None) -> Pixels:
    """Return the box with its own aspect ratio and size, but no larger than the image."""
    if box is None:
        return image
    square = crop_image(image, box, 256)
    scale = min(max(image.shape) / max(box[2:]), 1)
    return resize_image(square, math.ceil(box[2] * scale), math.ceil(box[3] * scale))


def compute_box_edges(box: Box, height: int, width: int) -> tuple[int, int, int, int]:
    """Return left, top, right and bottom in whole pixels. Reject a box that is invalid or outside the image."""
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 1:
        raise InputError(f"the box is {box}; expected left, top, width and height in pixels, at least 1x1.")
    left, top, right, bottom = (math.floor(edge + 0.5) for edge in (*box[:2], box[0] + box[2], box[1] + box[3]))
    inside_area = max(min(right, width) - max(left, 0), 0) * max(min(bottom, height) - max(top, 0), 0)
    if inside_area < _MIN_INSIDE_FRACTION * box[2] * box[3]:
        raise InputError(f"the box {box} lies outside the {width}x{height} image; give it in this image's pixels.")
    return left, top, right, bottom


def resize_image(image: Pixels, width: int, height: int) -> Pixels:
    """Resize without aliasing. INTER_AREA is only fast when halving, so interpolate to a power-of-two multiple."""
    x_factor, y_factor = _select_supersampling(image, width, height)
    resampled = cv2.resize(image, (width * x_factor, height * y_factor))
    while x_factor * y_factor > 1:
        x_factor, y_factor = max(x_factor // 2, 1), max(y_factor // 2, 1)
        resampled = cv2.resize(resampled, (width * x_factor, height * y_factor), interpolation=cv2.INTER_AREA)
    return resampled  # type: ignore[return-value]


def _resize_crop(image: Pixels, width: int, height: int) -> Pixels:
    """As `resize_image` to within rounding, and far faster for a large reduction. Descriptors need Numba anyway."""
    factors = _select_supersampling(image, width, height)
    if max(factors) <= 2:
        return resize_image(image, width, height)
    from viewfold.imaging import resampling

    return resampling.average_samples(image, width, height, *factors)


def _select_supersampling(image: Pixels, width: int, height: int) -> tuple[int, int]:
    x_factor = min(1 << int(2 * image.shape[1] // (3 * width)).bit_length(), _MAX_SUPERSAMPLING)
    y_factor = min(1 << int(2 * image.shape[0] // (3 * height)).bit_length(), _MAX_SUPERSAMPLING)
    return x_factor, y_factor


def limit_size(size: Sequence[int], max_side_px: int) -> tuple[int, int]:
    """Return the width and height, scaled down so that neither exceeds `max_side_px`."""
    scale = min(max_side_px / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
