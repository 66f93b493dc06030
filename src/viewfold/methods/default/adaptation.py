"""What `recalibrate` learned from images of the place of use. It changes no threshold.

An image of a trained object differs from its template by what the place adds: background, light and camera height.
A query has that difference subtracted, and must then fit as well as any other query.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats, Ints, select_rows
from viewfold.methods.default.tables import sum_squares

NEIGHBOUR_COUNT = 4


@dataclass(frozen=True)
class SiteViews:
    """A row for each image of a trained object at the place of use."""

    captures: Ints
    descriptors: Floats  # Only the dimensions that templates have.
    offsets: Floats  # From the template at the image's pose to its descriptor.
    uncertainty_deg: Floats  # Of that pose; 0 if it was labelled.

    def __len__(self) -> int:
        return len(self.captures)

    def remove_offsets(self, descriptors: Floats, excluded: Ints | None = None) -> tuple[Floats, Floats]:
        """Return the descriptors less the offsets of the nearest views, and the uncertainty that those poses add.

        The neighbours are of one capture. Their weights sum to 1 and reconstruct the query, as in locally linear
        embedding. excluded: for each query, a view that it must not use.
        """
        queries = np.arange(len(descriptors))[:, None]
        dimensions = slice(self.descriptors.shape[1])
        distances = sum_squares(self.descriptors) - 2 * descriptors[:, dimensions] @ self.descriptors.T
        if excluded is not None:
            distances[queries[:, 0], excluded] = np.inf
        distances[self.captures != self.captures[distances.argmin(axis=1), None]] = np.inf
        neighbours = distances.argsort(axis=1, kind="stable")[:, :NEIGHBOUR_COUNT]
        neighbours = np.where(distances[queries, neighbours] < np.inf, neighbours, neighbours[:, :1])
        differences = self.descriptors[neighbours] - descriptors[:, None, dimensions]
        grams = (differences @ differences.mT).astype(float)
        ridges = grams[:, :1, :1] + 1e-12  # The squared distance to the nearest neighbour.
        weights = np.linalg.solve(grams + ridges * np.eye(grams.shape[1]), np.ones((*neighbours.shape, 1)))[..., 0]
        weights /= weights.sum(axis=1, keepdims=True)
        corrected = descriptors.copy()
        corrected[:, dimensions] -= np.einsum("qn,qnd->qd", weights.astype(np.float32), self.offsets[neighbours])
        return corrected, np.sqrt((weights.clip(0, 1) * self.uncertainty_deg[neighbours] ** 2).sum(axis=1))

    def reindex_captures(self, new_indices: Ints) -> Self | None:
        """Drop the rows of a capture whose new index is -1."""
        captures = new_indices[self.captures]
        return select_rows(replace(self, captures=captures), captures >= 0) if captures.max() >= 0 else None


@dataclass(frozen=True)
class Adaptation:
    """Adding and removing other captures preserves it."""

    site_views: SiteViews | None = None
    ignored_descriptors: Floats | None = None
    radius_factor: float = 1.0
    log_odds_shift: float = 0.0  # Only a format-1 file has one: it kept this in place of its known images.
