"""The one photo that a flat part is learned from, and how the part is told from its background there."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError

MARGIN_FRACTION, MIN_MARGIN_PX = 0.12, 10  # Of the part's longer side, around it.
_MIN_SIDE_PX = 20
_BACKGROUND_SIDE_PX = 48
_MIN_CONTRAST = 10  # In 8-bit levels.
_MAX_RIVAL_AREA = 0.3  # Of the largest region, for another to be dirt and not a second part.
_MIN_HOLE_PX = 6


@dataclass(frozen=True, eq=False)
class PartPhoto:
    """Pixel coordinates are those of the whole photo."""

    image: Pixels  # A crop around the part.
    coverage: Pixels  # 255 on the part, and fractions along its outline.
    origin_px: tuple[int, int]  # Of the crop.
    size: tuple[int, int]  # The whole photo's width and height.
    reference_px: tuple[float, float] | None = None  # The point whose position is answered. By default the centroid.
    azimuth_deg: float = 0.0  # The part's, in this photo.

    @classmethod
    def from_image(cls, image: Pixels, mask: Pixels | None, box: tuple[int, int, int, int] | None) -> Self:
        """box: left, top, right and bottom, roughly around the part."""
        height, width = image.shape[:2]
        coverage = mask
        if coverage is None:
            left, top, right, bottom = _expand_box(box, width, height) if box else (0, 0, width, height)
            coverage = np.zeros((height, width), np.uint8)
            coverage[top:bottom, left:right] = _segment_part(image[top:bottom, left:right])
        left, top, part_width, part_height = cv2.boundingRect((coverage > 127).view(np.uint8))
        if max(part_width, part_height) < _MIN_SIDE_PX:
            raise InputError(f"the part is under {_MIN_SIDE_PX} pixels across; move the camera closer.")
        left, top, right, bottom = _expand_box((left, top, left + part_width, top + part_height), width, height)
        return cls(
            image[top:bottom, left:right].copy(), coverage[top:bottom, left:right].copy(), (left, top), (width, height)
        )


def _expand_box(box: tuple[int, int, int, int], width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = box
    margin_px = max(round(MARGIN_FRACTION * max(right - left, bottom - top)), MIN_MARGIN_PX)
    return (
        max(left - margin_px, 0),
        max(top - margin_px, 0),
        min(right + margin_px, width),
        min(bottom + margin_px, height),
    )


def _segment_part(image: Pixels) -> Pixels:
    """Return the coverage of the one region that stands out from the background, and does not touch the border."""
    differences = cv2.subtract(image, _fit_background(image), dtype=cv2.CV_32F)
    distances = np.sqrt(cv2.transform(differences * differences, np.full((1, 3), 1 / 3)))
    smoothed = cv2.GaussianBlur(distances, (0, 0), 1).astype(np.uint8)
    _, is_part = cv2.threshold(smoothed, 0, 1, cv2.THRESH_OTSU)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_part)
    areas = statistics[:, cv2.CC_STAT_AREA] * (np.arange(len(statistics)) > 0)
    largest_area = areas.max()
    areas[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = 0
    is_part = (labels == areas.argmax()) & bool(areas.any())
    remedy = "photograph one whole part on a plain background, or give its box or its mask"
    if areas.max() < _MAX_RIVAL_AREA**3 * largest_area:
        raise InputError(f"the part touches the photo's border; {remedy}.")
    if not is_part.any() or np.median(distances[is_part]) < _MIN_CONTRAST:
        raise InputError(f"no part stands out from the background; {remedy}.")
    if (count := np.count_nonzero(areas > _MAX_RIVAL_AREA * areas.max())) > 1:
        raise InputError(f"the photo shows {count} separate things; {remedy}.")
    coverage = np.zeros(is_part.shape, np.uint8)
    left, top, width, height = statistics[areas.argmax(), :4].tolist()
    left, top, right, bottom = _expand_box((left, top, left + width, top + height), *is_part.shape[::-1])
    crop = np.s_[top:bottom, left:right]
    coverage[crop] = _compute_coverage(np.asarray(differences[crop], np.float32), is_part[crop].astype(np.uint8))
    return coverage


def _fit_background(image: Pixels) -> Floats:
    """Return a quadratic surface for each channel. It starts from the border, and excludes the outliers in turns."""
    side = _BACKGROUND_SIDE_PX
    colours = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA).reshape(-1, 3).astype(float)
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) / side * 2 - 1
    basis = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    is_border = np.maximum(np.abs(x), np.abs(y)) > 0.9
    fitted = np.median(colours[is_border], axis=0)
    for _ in range(4):
        errors = np.linalg.norm(colours - fitted, axis=1)
        is_inlier = errors <= 3 * np.median(errors[is_border]) + 1
        rows = basis[is_inlier]
        # The ridge keeps the middle level, if only the border shows the background.
        fitted = basis @ np.linalg.solve(
            rows.T @ rows + np.diag([0, 0, 0, 1, 1, 1]) + 1e-6 * np.eye(6), rows.T @ colours[is_inlier]
        )
    surface = fitted.reshape(side, side, 3).astype(np.float32)
    return np.asarray(cv2.resize(surface, image.shape[1::-1]), np.float32)


def _compute_coverage(differences: Floats, mask: Pixels) -> Pixels:
    """Return the mask without its tiny holes. Along its outline, a pixel covers its share of the local contrast."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(1 - mask, connectivity=4)
    mask = mask | (statistics[:, cv2.CC_STAT_AREA] < _MIN_HOLE_PX)[labels.astype(int)]
    inside, outside = (np.asarray(cv2.erode(each, np.ones((5, 5), np.uint8)), np.uint8) for each in (mask, 1 - mask))
    weights = (inside + np.float32(1e-3) * mask)[..., None]  # A thin feature has no inside.
    contrasts = cv2.blur(differences * weights, (9, 9)) / (cv2.blur(weights, (9, 9)) + 1e-9)[..., None]
    fractions = (differences * contrasts).sum(axis=2) / ((contrasts**2).sum(axis=2) + 1e-9)
    return np.rint(255 * np.where(inside | outside, mask, fractions.clip(0, 1))).astype(np.uint8)
