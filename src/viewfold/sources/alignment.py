"""Align the azimuth zero and direction of several captures by circular cross-correlation of their descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from viewfold.core.arrays import Floats, Ints, validate_descriptors
from viewfold.core.errors import InputError

type Spectra = NDArray[np.complexfloating[Any, Any]]

_HARMONICS = np.arange(1, 17)
_PRIOR_VARIANCES = 1 / (1 + (_HARMONICS / 3) ** 2)  # Of each harmonic. The prior interpolates between views.
_NOISE_VARIANCE = 0.3
_OFFSETS_DEG = np.arange(0, 360, 0.5)
_PHASORS = np.exp(-1j * np.radians(_OFFSETS_DEG)[:, None] * _HARMONICS)
_START_COUNT = 10  # Nearly symmetric objects can converge to two groups that face opposite ways: a local maximum.
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Alignment:
    offsets_deg: Floats  # (capture_count,), as is the other field.
    directions: Ints  # +1 or -1.

    def apply(self, capture: int, azimuths_deg: ArrayLike) -> Floats:
        """Return the capture's azimuths in the shared frame."""
        return (self.directions[capture] * np.asarray(azimuths_deg, float) + self.offsets_deg[capture]) % 360


def align_captures(azimuths_deg: Sequence[ArrayLike], descriptors: Sequence[ArrayLike]) -> Alignment:
    """Return the offsets and directions that maximise the correlation summed over all pairs of captures.

    For each capture, azimuths_deg: (view_count,), with any spacing; descriptors: (view_count, dimension_count).
    The first capture keeps its labels. To align to a trained manifold, sample it and pass it first.
    """
    if not len(descriptors) or len(azimuths_deg) != len(descriptors):
        raise InputError(f"{len(azimuths_deg)} captures have azimuths, {len(descriptors)} descriptors; give both.")
    dimension_count = validate_descriptors(descriptors[0]).shape[1]
    captures = zip(azimuths_deg, descriptors, strict=True)
    spectra = np.stack([_compute_spectrum(*capture, dimension_count) for capture in captures], axis=1)
    # Reversal conjugates a spectrum and rotation shifts its phases, so the cross-spectra are computed only once.
    variants = spectra, spectra.conj()
    cross_spectra = np.stack([variant @ spectra.conj().mT for variant in variants]).transpose(2, 0, 1, 3).copy()
    starts = np.unique(np.linspace(0, len(cross_spectra) - 1, _START_COUNT).astype(int))
    _, flips, shifts = max((_maximise_correlation(cross_spectra, start) for start in starts), key=itemgetter(0))
    directions = 1 - 2 * (flips ^ flips[0])
    offsets_deg = (1 - 2 * flips[0]) * (_OFFSETS_DEG[shifts] - _OFFSETS_DEG[shifts[0]]) % 360
    return Alignment(offsets_deg, directions)


def _compute_spectrum(azimuths_deg: ArrayLike, descriptors: ArrayLike, dimension_count: int) -> Spectra:
    """Return the unit-norm Fourier coefficients of a Gaussian process fit: (harmonic_count, dimension_count)."""
    rows = validate_descriptors(descriptors, dimension_count)
    azimuths = np.radians(np.asarray(azimuths_deg, float))
    if azimuths.shape != (len(rows),) or not len(rows) or not np.isfinite(azimuths).all():
        raise InputError(f"a capture has {azimuths.size} azimuths; expected {len(rows)}, all finite, and at least 1.")
    phases = azimuths[:, None] * _HARMONICS
    scales = np.sqrt(_PRIOR_VARIANCES)
    basis = np.hstack([scales * np.cos(phases), scales * np.sin(phases)])
    basis -= basis.mean(axis=0)
    weights = np.linalg.solve(basis.T @ basis + _NOISE_VARIANCE * np.eye(basis.shape[1]), basis.T)
    cosines, sines = np.split(weights.astype(np.float32) @ (rows - rows.mean(axis=0, dtype=float)), 2)
    spectrum = (cosines - 1j * sines) * scales[:, None]
    return (spectrum / max(float(np.linalg.norm(spectrum)), 1e-30)).astype(np.complex64)


def _correlate_capture(cross_spectra: Spectra, flips: Ints, shifts: Ints, weights: Floats) -> Floats:
    """Return one capture's correlation with a weighted sum of the aligned captures: (direction_count, offset_count).

    cross_spectra: (direction_count, harmonic_count, capture_count). flips: 1 if reversed. shifts: offset indices.
    """
    aligned = np.where(flips, cross_spectra[::-1].conj(), cross_spectra) * _PHASORS[shifts].T.conj()
    return ((aligned @ weights) @ _PHASORS.T).real


def _maximise_correlation(cross_spectra: Spectra, start: int) -> tuple[float, Ints, Ints]:
    """Return the total correlation, flips and shifts from coordinate ascent that begins with the capture `start`."""
    capture_count = len(cross_spectra)
    flips, shifts = np.zeros((2, capture_count), int)
    weights = np.eye(1, capture_count, start)[0]
    scores = np.zeros(capture_count)
    for _ in range(_MAX_ITERATIONS):
        previous = np.array([flips, shifts])
        for capture in np.roll(np.arange(capture_count), -start - 1):
            weights[capture] = 0
            correlations = _correlate_capture(cross_spectra[capture], flips, shifts, weights)
            flips[capture], shifts[capture] = np.unravel_index(correlations.argmax(), correlations.shape)
            scores[capture] = correlations.max()
            weights[capture] = 1
        if np.array_equal(previous, [flips, shifts]):
            break
    return scores.sum(), flips, shifts
