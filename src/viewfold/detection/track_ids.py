"""Assign track ids to objects from frame to frame, while they or the camera move.

Positions on the table are complex numbers, so that the camera's motion is one product and one sum.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Bools, Floats, Ints

type _Positions = NDArray[np.complexfloating]

APPEARANCE_SIZE = 6
_MAX_MISSED_FRAMES = 90
_POSITION_NOISE_M, _MAX_OBJECT_SHIFT_M, _MAX_CAMERA_SHIFT_M = 0.03, 0.1, 0.6
_ANCHOR_COUNT, _SCORED_COUNT = 10, 16  # The objects that propose camera motions, and those that score them.


def describe_appearance(height_m: float, area_m2: float, colour: Sequence[float]) -> list[float]:
    """Return features that vary little with viewpoint and exposure, scaled so that a distance of 1 is a mismatch."""
    intensity = sum(colour) + 30
    chromaticity = [(channel + 10) / intensity / 0.12 for channel in colour]
    return [np.log(height_m + 0.02) / 0.4, np.log(area_m2) / 1.5, np.log(intensity) / 1.2, *chromaticity]


class TrackAssigner:
    def __init__(self) -> None:
        self._last_id = 0
        self._ids = np.zeros(0, int)
        self._missed_counts = np.zeros(0, int)
        self._positions = np.zeros(0, complex)
        self._appearances = np.zeros((0, APPEARANCE_SIZE))
        self._is_cut_off = np.zeros(0, bool)

    def assign_ids(self, positions: _Positions, appearances: Floats, is_cut_off: Bools) -> Ints:
        """Return the ids of one frame's objects, from 1. The appearance of a cut-off object gets less weight."""
        from scipy.optimize import linear_sum_assignment

        distances = np.linalg.norm(appearances[:, None] - self._appearances, axis=-1)
        is_unreliable = is_cut_off[:, None] | self._is_cut_off
        if distances.size:
            recency = np.where(self._missed_counts, 0.7, 1)
            weights = np.exp(-((distances + np.where(is_unreliable, 0.5, 0)) ** 2) * 2) * recency
            rotation, shift = _estimate_camera_motion(positions, self._positions, weights)
            self._positions = self._positions * rotation + shift
        shifts = np.abs(positions[:, None] - self._positions) / _MAX_OBJECT_SHIFT_M
        distances *= np.where(is_unreliable, 0.5, 1)
        costs = shifts + distances + np.where(self._missed_counts, 0.2, 0)
        scores = np.where((shifts < 1) & (distances < 1), 2.2 - costs, 0)
        rows, tracks = linear_sum_assignment(scores, maximize=True)
        rows, tracks = rows[scores[rows, tracks] > 0], tracks[scores[rows, tracks] > 0]

        ids = np.zeros(len(positions), int)
        ids[rows] = self._ids[tracks]
        ids[ids == 0] = self._last_id + 1 + np.arange(len(ids) - len(rows))
        self._last_id += len(ids) - len(rows)
        is_missed = self._missed_counts < _MAX_MISSED_FRAMES
        is_missed[tracks] = False
        is_leaving = is_cut_off[rows] & ~self._is_cut_off[tracks]
        complete_appearances = self._appearances[tracks[is_leaving]]
        self._ids = np.append(ids, self._ids[is_missed])
        self._missed_counts = np.append(np.zeros_like(ids), self._missed_counts[is_missed] + 1)
        self._positions = np.append(positions, self._positions[is_missed])
        self._appearances = np.vstack([appearances, self._appearances[is_missed]])
        self._is_cut_off = np.append(is_cut_off, self._is_cut_off[is_missed])
        # An object that is leaving the image keeps its last complete appearance.
        self._appearances[rows[is_leaving]] = complete_appearances
        self._is_cut_off[rows[is_leaving]] = False
        return ids


def _estimate_camera_motion(current: _Positions, previous: _Positions, weights: Floats) -> tuple[complex, complex]:
    """Return the rotation and shift that align most tracks with similar objects. weights: (current, previous)."""
    scored = np.argsort(-weights.max(axis=1))[:_SCORED_COUNT]
    current, weights = current[scored], weights[scored]
    anchors, tracks = current[:_ANCHOR_COUNT], previous[weights[:_ANCHOR_COUNT].argmax(axis=1)]
    i, j = np.triu_indices(len(anchors))  # An anchor paired with itself gives a pure translation.
    rotations = np.exp(1j * np.angle((anchors[i] - anchors[j]) * (tracks[i] - tracks[j]).conj() + 1e-9))
    shifts = (anchors[i] + anchors[j] - rotations * (tracks[i] + tracks[j])) / 2
    rotations, shifts = np.append(1, rotations), np.append(0, shifts)
    predicted = rotations[:, None] * previous + shifts[:, None]
    scores = weights / (1 + np.abs(current[:, None] - predicted[:, None]) ** 2 / _POSITION_NOISE_M**2)
    # Among motions that fit equally, as with a tray of identical parts, prefer the smallest.
    motions_m = np.abs(rotations * current.mean() + shifts - current.mean()) + np.abs(rotations - 1) * 0.3
    best = np.argmax(scores.max(axis=2).sum(axis=1) * np.maximum(1 - motions_m / _MAX_CAMERA_SHIFT_M / 2, 0))
    return rotations[best], shifts[best]
