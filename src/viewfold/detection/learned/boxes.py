"""Arrays of boxes as corners: left, top, right and bottom on the last axis, from the first pixel's corner."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.views import Box


def convert_to_corners(box: Box) -> Floats:
    left, top, width, height = box
    return np.array([left, top, left + width, top + height], float)


def convert_to_box(corners: Floats) -> Box:
    left, top, right, bottom = corners.tolist()
    return left, top, right - left, bottom - top


def compute_sizes(corners: Floats) -> Floats:
    return corners[..., 2:] - corners[..., :2]


def compute_intersections(first: Floats, second: Floats) -> Floats:
    """Return the common area of every pair: (len(first), len(second))."""
    overlaps = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return overlaps.clip(0).prod(axis=-1)


def compute_ious(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union of every pair: (len(first), len(second))."""
    intersections = compute_intersections(first, second)
    areas = compute_sizes(first).prod(axis=-1)[:, None] + compute_sizes(second).prod(axis=-1)
    return intersections / np.maximum(areas - intersections, 1e-9)


def compute_offsets(corners: Floats, targets: Floats) -> Floats:
    """Return how far each side must move to reach `targets`, as a fraction of the box's width or height."""
    return (targets - corners) / np.tile(compute_sizes(corners), 2)


def apply_offsets(corners: Floats, offsets: Floats) -> Floats:
    """Invert `compute_offsets`."""
    return corners + offsets * np.tile(compute_sizes(corners), 2)


def expand_boxes(corners: Floats, margin: float) -> Floats:
    """margin: on each side, as a fraction of the box's width or height."""
    return apply_offsets(corners, margin * np.array([-1, -1, 1, 1]))


def sample_window(image: Any, window: Floats, size: Sequence[int], padding: Sequence[float] | None = None) -> Any:
    """Stretch the region between sub-pixel corners to a width and a height, with supersampling where it shrinks.

    padding: the colour outside the image. By default its edge is repeated.
    """
    factor = 2 ** int(np.clip(np.log2((compute_sizes(window) / size).max()) + 0.5, 0, 3))
    sample_size = size[0] * factor, size[1] * factor
    x_step, y_step = compute_sizes(window) / sample_size
    matrix = np.array([[x_step, 0, window[0] + (x_step - 1) / 2], [0, y_step, window[1] + (y_step - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    border = cv2.BORDER_REPLICATE if padding is None else cv2.BORDER_CONSTANT
    samples = cv2.warpAffine(image, matrix, sample_size, None, flags, border, padding or [0])
    return cv2.resize(samples, size, interpolation=cv2.INTER_AREA)


def select_distinct_boxes(corners: Floats, scores: Floats, max_iou: float) -> Ints:
    """Return the rows that non-maximum suppression keeps, best first."""
    remaining = np.argsort(-scores, kind="stable")
    kept = []
    while len(remaining):
        best, remaining = remaining[0], remaining[1:]
        kept.append(best)
        remaining = remaining[compute_ious(corners[best, None], corners[remaining])[0] <= max_iou]
    return np.array(kept, int)
