"""Select one object among the pixels that differ from the background, and give it a box."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.views import Box
from viewfold.detection.base import MIN_BOXED_FRACTION, PixelBox
from viewfold.detection.subtraction import MIN_CONTRAST, Difference, select_quantile
from viewfold.imaging.backdrop import get_border_pixels

DILATION_KERNEL = np.ones((5, 5), np.uint8)

_BOX_SIDE_RADII = 3.5  # The box's side over the object's radius of gyration. A disc needs 2.8 and a rod 3.5.
_MIN_AREA_PX = 12  # In the thumbnail.
_MIN_WEIGHT = 64  # Of a pixel that counts as foreground.


class Foreground(NamedTuple):
    weights: Pixels  # Up to 255 on the object.
    touches_border: bool
    object_count: int  # The components that are large enough to be selected.


def select_object(difference: Difference, box: Box | None = None) -> Foreground | None:
    """Return the largest connected component, with those near it; None if there is none.

    With a `box`, return the largest in it; None if much of that component lies outside it.
    """
    threshold = _get_threshold(difference)
    significant = difference.pixels[difference.pixels > threshold]
    if len(significant) < _MIN_AREA_PX:
        return None
    # Relative to the object's contrast, so that dim light keeps its outline and soft shadows stay outside it.
    ramp_start = max(0.15 * float(select_quantile(significant, 0.75)), threshold / 2)
    ramp = np.clip((np.arange(256) - ramp_start) / ramp_start * 255, 0, 255).astype(np.uint8)
    weights: Pixels = cv2.LUT(difference.pixels, ramp)  # type: ignore[assignment]
    labels, areas = _label_components(weights)
    label = int(areas.argmax()) if box is None else _find_boxed_label(labels, weights, areas, box)
    if label == 0:
        return None
    weights *= labels == label
    if np.count_nonzero(weights) < _MIN_AREA_PX:
        return None
    return Foreground(weights, bool(get_border_pixels(weights).max() > _MIN_WEIGHT), _count_components(areas))


def select_interior_object(image: Pixels, difference: Difference, box: Box | None = None) -> Foreground | None:
    """As `select_object`, without the surfaces that reach in from outside the frame, such as an arm or a table's edge.

    An object that such a surface adjoins counts as touching the border, since the surface may be a part of it.
    """
    threshold = _get_threshold(difference)
    is_foreground = difference.pixels > threshold
    if not get_border_pixels(is_foreground).any():
        return select_object(difference, box)
    is_exterior = _fill_from_border(image, is_foreground, threshold)
    interior = select_object(difference._replace(pixels=difference.pixels * ~is_exterior), box)
    if interior is None:
        return select_object(difference, box)
    is_adjacent = cv2.dilate(is_exterior.view(np.uint8), DILATION_KERNEL).view(bool)
    touches_border = bool((interior.weights[is_adjacent] > _MIN_WEIGHT).any())
    # The fill may split an object that is cut off, so its pieces are counted by the components before the fill.
    labels, _ = _label_components(is_foreground * np.uint8(255))
    object_count = min(_count_components(np.bincount(labels[is_foreground & ~is_exterior])), interior.object_count)
    return Foreground(interior.weights, touches_border, object_count)


def compute_moment_box(weights: Pixels, scale: Sequence[float] = (1, 1), origin: Sequence[int] = (0, 0)) -> PixelBox:
    """Return a square around the centroid. Unlike extremes, moments change smoothly with pose and ignore roll."""
    moments = cv2.moments(weights)
    radius = math.sqrt((moments["mu20"] * scale[0] ** 2 + moments["mu02"] * scale[1] ** 2) / moments["m00"])
    side = max(round(_BOX_SIDE_RADII * radius), 1)
    x = origin[0] + (moments["m10"] / moments["m00"] + 0.5) * scale[0]
    y = origin[1] + (moments["m01"] / moments["m00"] + 0.5) * scale[1]
    return round(x - side / 2), round(y - side / 2), side, side


def count_objects(weights: Pixels) -> int:
    """weights: up to 255 on the foreground of a thumbnail."""
    return _count_components(_label_components(weights)[1])


def _label_components(weights: Pixels) -> tuple[Ints, Floats]:
    """Return each pixel's component, and each component's area. Label 0 is the background, and has no area."""
    labels: Ints
    label_count, labels = cv2.connectedComponents(cv2.dilate((weights > _MIN_WEIGHT).view(np.uint8), DILATION_KERNEL))  # type: ignore[assignment]
    if label_count == 2:  # The usual case, at a fraction of the cost.
        return labels, np.array([0, cv2.sumElems(weights * (labels > 0))[0] / 255])
    is_labelled = labels > 0
    return labels, np.bincount(labels[is_labelled], weights[is_labelled], label_count) / 255


def _count_components(areas: Floats | Ints) -> int:
    return max(int((areas >= _MIN_AREA_PX).sum()), 1)


def _find_boxed_label(labels: Ints, weights: Pixels, areas: Floats, box: Box) -> int:
    """Return the heaviest component that lies in `box`, or 0. Objects that touch are one component, and exceed it."""
    left, top, width, height = box
    window = tuple(
        slice(max(math.floor(start), 0), max(math.ceil(start + side), 0))
        for start, side in ((top, height), (left, width))
    )
    inside = np.bincount(labels[window].ravel(), weights[window].ravel(), len(areas)) / 255
    label = int(inside[1:].argmax()) + 1 if len(areas) > 1 else 0
    return label if inside[label] >= MIN_BOXED_FRACTION * areas[label] else 0


def _get_threshold(difference: Difference) -> float:
    return MIN_CONTRAST + 2 * difference.noise


def _fill_from_border(image: Pixels, is_foreground: Bools, tolerance: float) -> Bools:
    """Return the foreground that is connected to the border by colour steps of at most `tolerance`."""
    filled = 2
    mask = np.pad(~is_foreground, 1).view(np.uint8)
    interior = mask[1:-1, 1:-1]
    seeds: Ints = get_border_pixels(np.indices(is_foreground.shape).transpose(1, 2, 0))
    flags = 4 | cv2.FLOODFILL_MASK_ONLY | filled << 8
    for y, x in seeds[get_border_pixels(is_foreground)].tolist():
        if not interior[y, x]:
            cv2.floodFill(image, mask, (x, y), [0], [tolerance] * 3, [tolerance] * 3, flags)
    # The dilation adds a surface's outline, whose colour is blended with the background's.
    return cv2.dilate((interior == filled).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
