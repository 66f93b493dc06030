"""Where a found part differs from its photo: material that is missing, extra or of another colour.

The frame is resampled in the template's axes. The part is expected to be its photo times a gain that varies
linearly, and anything else to be more like the background around it than like the part.
"""

import math
from typing import NamedTuple, Self

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.inspection.edges import shrink_image
from viewfold.inspection.templates import Template
from viewfold.refinement.solver import solve_in_place

_RING_FRACTION, _MIN_RING_PX = 0.05, 4  # Of the diameter: how far beyond the outline extra material is sought.
# A pixel's contrast with the background is credible above this squared distance, which is 40 levels in each channel,
# or above this fraction of its part's squared contrast.
_CREDIBLE_CONTRAST, _CREDIBLE_CONTRAST_FRACTION = 3 * 40.0**2, 0.5
_NOISE_CONTRAST = 3 * 7.0**2
_MAX_GAIN_RESIDUAL = 0.25
_MAX_OWN_ERROR = 0.8
_SUPERSAMPLING = 4
_FAR, _RING, _HOLE, _OUTLINE, _INSIDE = range(5)


class Appearance(NamedTuple):
    """A template on the level at which it is compared."""

    colours: Floats  # The part's; beyond its outline, those of its nearest inner pixel.
    coverage: Floats
    zones: Pixels
    centroid_px: Floats
    level: int

    @classmethod
    def from_template(cls, template: Template) -> Self:
        from scipy.ndimage import distance_transform_edt

        level = template.fine_level
        image, coverage = (shrink_image(each, level) for each in (template.image, template.coverage))
        mask = coverage > 127
        depths_px = distance_transform_edt(mask)
        is_inside = depths_px >= min(2.5, depths_px.max())
        colours = image[tuple(distance_transform_edt(~is_inside, return_distances=False, return_indices=True))]
        gaps_px = distance_transform_edt(~mask)
        ring_px = max(_RING_FRACTION * template.diameter_px / 2**level, _MIN_RING_PX)
        is_hole = cv2.floodFill(np.pad(mask, 1).view(np.uint8), None, (0, 0), [1])[1][1:-1, 1:-1] == 0
        zones = np.select([is_inside, gaps_px < 2, is_hole, gaps_px < ring_px], [_INSIDE, _OUTLINE, _HOLE, _RING], _FAR)
        left, top, width, height = cv2.boundingRect(zones.astype(np.uint8))
        crop = np.s_[top : top + height, left : left + width]
        blurred = cv2.GaussianBlur(coverage / np.float32(255), (0, 0), 0.6)  # As a lens blurs the frame.
        centroid_px = (template.centroid_px + 0.5) / 2**level - 0.5 - (left, top)
        appearance = cls(
            colours[crop].astype(np.float32),
            blurred[crop].astype(np.float32),
            zones[crop].astype(np.uint8),
            centroid_px,
            level,
        )
        # Where the photo itself departs from this model of its outline, as under a rough mask, nothing can be told.
        errors = np.zeros(appearance.zones.shape, np.float32)
        _compare_pixels(appearance, image[crop].copy(), errors)
        is_unexplained = cv2.dilate(errors, None) > _MAX_OWN_ERROR  # type: ignore[call-overload]
        appearance.zones[is_unexplained & (appearance.zones != _INSIDE)] = _FAR
        return appearance

    def map_to_frame(self, pose: Floats) -> Floats:
        """Return the 2x3 matrix from its pixels to those of the frame at full resolution."""
        cosine, sine = 2**self.level * math.cos(pose[0]), 2**self.level * math.sin(pose[0])
        x, y = self.centroid_px.tolist()
        return np.array(
            [[cosine, -sine, pose[1] - cosine * x + sine * y], [sine, cosine, pose[2] - sine * x - cosine * y]]
        )


class Comparison(NamedTuple):
    errors: Floats  # At the appearance's size. Above 1, a pixel deviates.
    missing_fraction: float  # Of the part's area: what shows the background.
    deviating_fraction: float
    colour: Floats  # The part's median in the frame.
    background: Floats
    observed: Pixels  # The frame, at the appearance's size.


def compare_part(appearance: Appearance, image: Pixels, pose: Floats) -> Comparison:
    """image: the frame on the appearance's level. pose: at full resolution."""
    matrix = appearance.map_to_frame(pose)
    matrix[:, 2] += 0.5
    matrix /= 2**appearance.level
    matrix[:, 2] -= 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    observed = cv2.warpAffine(image, matrix, appearance.zones.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    errors = np.zeros(appearance.zones.shape, np.float32)
    return Comparison(errors, *_compare_pixels(appearance, observed, errors), observed)  # type: ignore[arg-type]


def measure_deviation(appearance: Appearance, errors: Floats, others: Bools | None) -> tuple[float, Floats | None]:
    """Return the diameter of the largest disc of deviating pixels, at full resolution, and its centre in `errors`.

    others: the pixels of other parts. Outside this one they are no deviation, and on it they hide any.
    """
    if others is not None:
        is_near = cv2.dilate(others.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
        errors = np.where(is_near, 2 * (others & (appearance.zones == _INSIDE)), errors).astype(np.float32)
    left, top, width, height = cv2.boundingRect((errors > 1).view(np.uint8))
    if not width:
        return 0.0, None
    factor = _SUPERSAMPLING if width * height < 2000 else _SUPERSAMPLING // 2
    region = np.pad(errors, 1)[top : top + height + 2, left : left + width + 2]
    is_deviating = cv2.resize(np.minimum(region, 2), None, fx=factor, fy=factor) > 1
    _, radius, _, centre = cv2.minMaxLoc(cv2.distanceTransform(is_deviating.view(np.uint8), cv2.DIST_L2, 5))
    diameter_px = max(2 * radius - 0.5, 0) / factor * 2**appearance.level
    return diameter_px, (np.array(centre) + 0.5) / factor - 1.5 + (left, top)


@compile_kernel
def _compare_pixels(appearance: Appearance, observed: Pixels, errors: Floats) -> tuple[float, float, Floats, Floats]:
    colours, coverage, zones = appearance.colours, appearance.coverage, appearance.zones
    gains, background = _fit_gains(appearance, observed), _find_median_colour(zones, _RING, observed)
    part_contrast = _measure_contrast(zones, observed, background)
    min_contrast = np.float32(
        max(min(_CREDIBLE_CONTRAST, _CREDIBLE_CONTRAST_FRACTION * part_contrast), _NOISE_CONTRAST)
    )
    area = missing_area = deviating_area = 0
    for row in range(zones.shape[0]):
        for column in range(zones.shape[1]):
            zone = zones[row, column]
            if zone == _FAR:
                continue
            gain = np.float32(gains[0] + gains[1] * column + gains[2] * row)
            contrast = projection = change = np.float32(0)
            for channel in range(3):
                expected = gain * colours[row, column, channel]
                contrast += (expected - background[channel]) ** 2
                projection += (expected - background[channel]) * (observed[row, column, channel] - background[channel])
                change += (observed[row, column, channel] - expected) ** 2
            contrast = max(contrast, min_contrast)
            if zone == _INSIDE:
                errors[row, column] = 2 * math.sqrt(change / contrast)
                area += 1
                is_missing = change > contrast / 4 and change - 2 * (contrast - projection) < -contrast * 3 / 4
                missing_area += int(is_missing)
            elif contrast > min_contrast:  # Else the part's edge has the background's colour.
                errors[row, column] = 2 * abs(min(max(projection / contrast, 0.0), 1.0) - coverage[row, column])
            deviating_area += int(errors[row, column] > 1)
    return missing_area / area, deviating_area / area, _find_median_colour(zones, _INSIDE, observed), background


@compile_kernel
def _fit_gains(appearance: Appearance, observed: Pixels) -> Floats:
    """Return the gain at the first pixel, and its slopes. The second round omits what the first does not explain."""
    gains, system, basis = np.zeros(3), np.zeros((3, 4)), np.ones(4)
    for iteration in range(3):
        for row in range(3):
            for column in range(4):
                system[row, column] = (1e-6 if row == 0 else 1e3) * (row == column)
        for y in range(0, observed.shape[0], 3):
            for x in range(0, observed.shape[1], 3):
                if appearance.zones[y, x] != _INSIDE:
                    continue
                expected, actual = 3.0, 3.0
                for channel in range(3):
                    expected, actual = expected + appearance.colours[y, x, channel], actual + observed[y, x, channel]
                basis[1], basis[2], basis[3] = x, y, actual / expected
                predicted = gains[0] + gains[1] * x + gains[2] * y
                weight = 1 / (1 + ((basis[3] / predicted - 1) / _MAX_GAIN_RESIDUAL * 2) ** 2) ** 2 if iteration else 1.0
                for row in range(3):
                    for column in range(4):
                        system[row, column] += weight * basis[row] * basis[column]
        solve_in_place(system)
        for row in range(3):
            gains[row] = system[row, 3]
    return gains


@compile_kernel
def _measure_contrast(zones: Pixels, observed: Pixels, background: Floats) -> float:
    """Return the mean squared distance of the part's colours from the background."""
    total, count = 0.0, 0
    for row in range(0, zones.shape[0], 2):
        for column in range(0, zones.shape[1], 2):
            if zones[row, column] == _INSIDE:
                count += 1
                for channel in range(3):
                    total += (observed[row, column, channel] - background[channel]) ** 2
    return total / count if count else _CREDIBLE_CONTRAST


@compile_kernel
def _find_median_colour(zones: Pixels, zone: int, observed: Pixels) -> Floats:
    counts, median = np.zeros((3, 256), np.int32), np.zeros(3, np.float32)
    total = 0
    for row in range(zones.shape[0]):
        for column in range(row % 2, zones.shape[1], 2):
            if zones[row, column] == zone:
                total += 1
                for channel in range(3):
                    counts[channel, observed[row, column, channel]] += 1
    for channel in range(3):
        level, below = 0, counts[channel, 0]
        while 2 * below < total:
            level += 1
            below += counts[channel, level]
        median[channel] = level
    return median
