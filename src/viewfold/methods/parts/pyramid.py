"""Section 5.2's single-frame baseline: spatial pyramid matching (Lazebnik, Schmid and Ponce, 2006)."""

import math
from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Floats, Ints, sample_indices

LEVEL_COUNT = 4
_WORD_COUNT = 100
_MAX_CLUSTERED_PATCHES = 10_000


@dataclass(frozen=True)
class Pyramids:
    """Patches are (frame_count, patch_count, feature_count), row by row on a square grid."""

    words: Floats
    counts: Ints  # (bin_count, frame_count): the training frames' histograms.

    @classmethod
    def fit(cls, patches: Floats) -> Pyramids:
        from sklearn.cluster import KMeans

        flat = patches.reshape(-1, patches.shape[2])
        sample = np.unique(flat[sample_indices(len(flat), _MAX_CLUSTERED_PATCHES)], axis=0)
        words = KMeans(min(_WORD_COUNT, len(sample)), max_iter=20, random_state=0).fit(sample).cluster_centers_
        return cls(words, np.ascontiguousarray(_compute_histograms(patches, words).T))

    def compute_similarities(self, patches: Floats) -> Floats:
        """Return the pyramid match kernel, a weighted histogram intersection: (query_count, frame_count)."""
        levels = np.repeat(np.arange(LEVEL_COUNT), len(self.words) * 4 ** np.arange(LEVEL_COUNT))
        weights = (2.0 ** (np.maximum(levels, 1) - LEVEL_COUNT)).astype(np.float32)
        rows = []
        for counts in _compute_histograms(patches, self.words):
            bins = np.flatnonzero(counts)  # Most are empty.
            rows.append(weights[bins] @ np.minimum(counts[bins, None], self.counts[bins]))
        return np.array(rows)


def _compute_histograms(patches: Floats, words: Floats) -> Ints:
    side = math.isqrt(patches.shape[1])
    rows, columns = np.divmod(np.arange(side**2), side)
    level_sides = 2 ** np.arange(LEVEL_COUNT)[:, None]
    cells = (level_sides**2 - 1) // 3 + rows * level_sides // side * level_sides + columns * level_sides // side
    half_squared_norms = (words**2).sum(axis=1) / 2
    bin_count = (4**LEVEL_COUNT - 1) // 3 * len(words)
    bins = (cells * len(words) + (frame @ words.T - half_squared_norms).argmax(axis=1) for frame in patches)
    return np.array([np.bincount(frame_bins.ravel(), minlength=bin_count).astype(np.int16) for frame_bins in bins])
