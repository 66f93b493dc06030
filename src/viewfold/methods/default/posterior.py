"""From the scored hypotheses of all branches to one ranked list, the probability of its name, and its uncertainty."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses, Posterior
from viewfold.methods.default.evidence import Evidence

COVERAGE = 0.9  # The target fraction of pose errors within the uncertainty.
_ENCLOSED_MASS = 0.8  # The radius extends over other modes up to this mass. The scaled width gives the rest.


class Annotations(NamedTuple):
    """Properties of the hypotheses of an `Evidence`: (query_count, branch_count, hypothesis_count)."""

    log_odds: Floats  # With one more hypothesis in each branch: the nearest negative example.
    categories: Ints
    symmetries: Ints


@dataclass(frozen=True)
class Aggregator:
    space: PoseSpace
    radius_scales: Floats  # For each branch: the uncertainty of a mode over its width; NaN if that is unknown.
    category_prior: float  # Added to a category's log odds against "none of them"; -inf if `similar` is not offered.

    def aggregate(self, evidence: Evidence, annotations: Annotations, threshold: float) -> Hypotheses:
        """threshold: the minimum familiarity of a known instance."""
        from viewfold.methods.default import posterior_kernels  # Numba is slow to import.

        query_count, branch_count, hypothesis_count = evidence.energies.shape
        labels = evidence.labels, evidence.manifolds, annotations.categories, annotations.symmetries
        arrays = *labels, evidence.poses, evidence.widths_deg
        pool = tuple([each.reshape(query_count, branch_count * hypothesis_count, *each.shape[3:]) for each in arrays])
        posterior = Posterior.create_empty(query_count, hypothesis_count, evidence.poses.shape[3])
        captures = np.empty(query_count, int)
        settings = self.space.cover, self.radius_scales, float(self.category_prior), float(threshold)
        posterior_kernels.fill_posterior(pool, annotations.log_odds, *settings, tuple(posterior), captures)
        if posterior.probabilities[:, 0].min(initial=1) < _ENCLOSED_MASS:
            shares = posterior.probabilities / posterior.probabilities.sum(axis=1, keepdims=True)
            radii_deg = compute_enclosing_radii_deg(self.space, posterior.poses, posterior.symmetries, shares)
            np.minimum(posterior.uncertainty_deg + radii_deg, 180, out=posterior.uncertainty_deg)
        is_known = posterior.familiarity >= threshold
        return Hypotheses(captures, posterior.categories[:, 0], posterior.poses[:, 0], is_known, posterior)


def compute_enclosing_radii_deg(space: PoseSpace, poses: Floats, symmetries: Ints, probabilities: Floats) -> Floats:
    """Return the smallest radius around the first pose that contains `_ENCLOSED_MASS` of the hypotheses."""
    radii = np.zeros(len(probabilities))
    ambiguous = np.flatnonzero(probabilities[:, 0] < _ENCLOSED_MASS)
    if len(ambiguous):
        poses, masses = poses[ambiguous], probabilities[ambiguous]
        distances = space.compute_symmetric_distance_deg(poses[:, :1], poses, symmetries[ambiguous, None])
        enclosed = ((distances[:, None] <= distances[..., None]) * masses[:, None]).sum(axis=2)
        radii[ambiguous] = np.where(enclosed >= _ENCLOSED_MASS, distances, 180).min(axis=1)
    return radii
