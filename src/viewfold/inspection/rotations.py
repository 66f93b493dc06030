"""The other angles at which a nearly symmetric part may lie, by circular correlation about its centroid.

The edge search stops at the first good pose, which for a gear may be whole teeth away from its keyway's.
"""

import math

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.inspection.deviation import Appearance, Comparison

_ANGLE_COUNT, _RADIUS_COUNT = 720, 48
_MAX_PEAK_COUNT = 6
_MIN_RELATIVE_CORRELATION = 0.8


def find_rotations(appearance: Appearance, comparison: Comparison) -> tuple[Floats, Floats]:
    """Return the clockwise angles to add to a match's own: for its template, and for that template's mirror image."""
    coverage = appearance.coverage[..., None]
    expected = coverage * (appearance.colours - appearance.colours[appearance.coverage > 0.5].mean(axis=0))
    expected += coverage * (comparison.colour - comparison.background)
    expected_spectra, observed_spectra = (
        _compute_ring_spectra(each, appearance.centroid_px)
        for each in (expected, comparison.observed - comparison.background)
    )
    # A template is mirrored about its vertical axis, which reverses the angles and adds half a turn.
    direct, reverse = (
        np.fft.irfft((observed_spectra * each).sum(axis=1), _ANGLE_COUNT)
        for each in (expected_spectra.conj(), expected_spectra)
    )
    min_correlation = _MIN_RELATIVE_CORRELATION * max(direct.max(), reverse.max())
    return _find_peaks(direct, min_correlation), _find_peaks(reverse, min_correlation) + math.pi


def _compute_ring_spectra(image: Floats | Pixels, centre_px: Floats) -> Floats:
    """Return (frequency_count, ring_count * 3), weighted by area, and without each ring's mean."""
    reach_px = np.linalg.norm(np.maximum(centre_px, np.array(image.shape[1::-1]) - centre_px))
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    rings = cv2.warpPolar(image.astype(np.float32), (_RADIUS_COUNT, _ANGLE_COUNT), centre_px.tolist(), reach_px, flags)
    rings = (rings - rings.mean(axis=0)) * np.sqrt(np.arange(_RADIUS_COUNT, dtype=np.float32))[:, None]
    return np.fft.rfft(rings.reshape(_ANGLE_COUNT, -1), axis=0)


def _find_peaks(correlations: Floats, minimum: float) -> Floats:
    is_peak = (correlations > np.roll(correlations, 1)) & (correlations >= np.roll(correlations, -1))
    peaks = np.flatnonzero(is_peak & (correlations >= minimum))
    return 2 * math.pi / _ANGLE_COUNT * peaks[np.argsort(-correlations[peaks])[:_MAX_PEAK_COUNT]]
