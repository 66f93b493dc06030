"""Alignment recovers the known azimuths of synthetic manifolds from scrambled labels."""

import numpy as np
import pytest

from viewfold.core.errors import InputError
from viewfold.sources.alignment import align_captures

HARMONICS = np.arange(1, 7)


def generate_captures(capture_count, rng, view_count=30, amplitudes=1 / HARMONICS, style=0.7, span_deg=360):
    """Return irregular azimuths, and descriptors that sum a shared manifold, an instance's manifold and a mean."""
    shared = rng.normal(size=(12, 200))
    azimuths = [(np.arange(view_count) + rng.random(view_count)) * span_deg / view_count for _ in range(capture_count)]
    descriptors = []
    for capture_azimuths in azimuths:
        phases = np.radians(capture_azimuths)[:, None] * HARMONICS
        basis = np.hstack([amplitudes * np.cos(phases), amplitudes * np.sin(phases)])
        descriptors.append(basis @ (shared + style * rng.normal(size=shared.shape)) + 5 * rng.normal(size=200))
    return azimuths, descriptors


def scramble_azimuths(azimuths, rng, directions=(-1, 1)):
    """Randomise the zero and the direction of every capture but the first."""
    return [azimuths[0], *(rng.choice(directions) * values + rng.uniform(-720, 720) for values in azimuths[1:])]


def compute_max_error_deg(alignment, scrambled, true_azimuths):
    errors = [alignment.apply(index, azimuths) - true_azimuths[index] for index, azimuths in enumerate(scrambled)]
    return abs((np.concatenate(errors) + 180) % 360 - 180).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("capture_count", "view_count", "limit_deg"), [(2, 30, 4), (100, 30, 4), (10, 8, 15)])
def test_scrambled_labels_are_aligned_to_first_capture(seed, capture_count, view_count, limit_deg):
    rng = np.random.default_rng(seed)
    azimuths, descriptors = generate_captures(capture_count, rng, view_count)
    scrambled = scramble_azimuths(azimuths, rng)
    alignment = align_captures(scrambled, descriptors)
    assert (alignment.offsets_deg[0], alignment.directions[0]) == (0, 1)
    assert compute_max_error_deg(alignment, scrambled, azimuths) < limit_deg


def test_weak_front_back_asymmetry_is_sufficient():
    rng = np.random.default_rng(0)
    azimuths, descriptors = generate_captures(20, rng, 60, np.array([0.15, 1, 0.1, 0.5, 0, 0.3]))
    scrambled = scramble_azimuths(azimuths, rng)
    assert compute_max_error_deg(align_captures(scrambled, descriptors), scrambled, azimuths) < 4


def test_single_capture_keeps_its_labels():
    alignment = align_captures(*generate_captures(1, np.random.default_rng(0)))
    np.testing.assert_allclose(alignment.apply(0, [10, 200]), [10, 200])


@pytest.mark.parametrize(
    ("azimuths", "descriptors"),
    [
        ([], []),
        ([[0, 90]], [np.eye(2), np.eye(2)]),
        ([[0, 90, 180]], [np.eye(2)]),
        ([[0, np.nan]], [np.eye(2)]),
        ([[0, 90], [0, 90]], [np.eye(2), np.ones((2, 3))]),
    ],
)
def test_inconsistent_captures_are_rejected(azimuths, descriptors):
    with pytest.raises(InputError):
        align_captures(azimuths, descriptors)
