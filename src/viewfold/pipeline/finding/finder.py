"""What `fit --detect` adds to a model."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, compute_sigmoid, group_indices, select_rows
from viewfold.detection.learned.boxes import apply_offsets, compute_sizes
from viewfold.detection.learned.cutouts import Cutouts
from viewfold.detection.learned.detector import LearnedDetector

_LOG_ASPECT_BANDWIDTH = 0.08
_VOTE_OFFSET = 0.01
_LOG_ODDS_SCALE = 2.0  # Beyond this, an input's log odds count logarithmically: composites do not support more.
_PRIOR_PRECISIONS = np.array([30.0, 30.0, 30.0, 0.1])
_PRIOR_SAMPLE_COUNT = 20  # The weight of all instances in a quantile of each.
_MAX_MATCH_QUANTILE = 0.95


class _MatchKind(NamedTuple):
    # Of the score's weights and bias. Composites alone would trust the verifier, which degrades most on real images.
    prior_means: Floats
    rejected_fraction: float  # Of the well visible objects in composites, at the default threshold.
    assumed_quantile: float | None  # Of an instance's matches, for the shortlist. None assumes the maximum.


_FAMILIARITY = _MatchKind(np.array([3.0, 0.8, 1.4, 0.0]), 0.22, None)
_AGREEMENT = _MatchKind(np.array([1.2, 0.6, 1.0, -8.0]), 0.17, 0.1)  # Its range is too wide to assume its maximum.


@dataclass(frozen=True, eq=False)
class CropFramings:
    """A row for each cut-out: how its training view's crop lay around the object's tight box."""

    captures: Ints
    log_aspects: Floats  # Of the tight box: its height over its width.
    offsets: Floats  # As `boxes.compute_offsets` gives them.

    def frame_box(self, corners: Floats, captures: Ints) -> Floats:
        """Return the crop for a tight box: as around the boxes of the same shape in these captures."""
        rows = np.flatnonzero(np.isin(self.captures, captures))
        distances = ((self.log_aspects[rows] - np.diff(np.log(compute_sizes(corners)))) / _LOG_ASPECT_BANDWIDTH) ** 2
        weights = np.exp((distances.min() - distances) / 2)
        return apply_offsets(corners, weights @ self.offsets[rows] / weights.sum())

    def remove_captures(self, is_removed: Bools) -> Self:
        captures = (np.cumsum(~is_removed) - 1)[self.captures]
        return select_rows(replace(self, captures=captures), ~is_removed[self.captures])


@dataclass(frozen=True, eq=False)
class ScoreSamples:
    """A row for each candidate in some composites."""

    votes: Floats
    log_odds: Floats
    matches: Floats
    instances: Ints
    is_right: Bools
    is_visible: Bools  # Whether its object is mostly visible.


@dataclass(frozen=True, eq=False)
class SceneScore:
    """The log odds that a box shows an instance: a logistic regression with non-negative weights.

    Its inputs are the vote, the verifier's log odds and a match. The match is the refiner's agreement for an instance
    with a patch head, and else the manifolds' compressed familiarity. Every array has a row for each instance.
    """

    weights: Floats
    biases: Floats
    max_matches: Floats  # Higher ones are clipped.
    assumed_matches: Floats  # They decide, with the detector's evidence, which candidates are worth matching.

    def compute_log_odds(
        self, votes: Floats, log_odds: Floats, matches: Floats | float, instances: Ints | int
    ) -> Floats:
        inputs = _create_inputs(votes, log_odds, np.minimum(matches, self.max_matches[instances]))
        return (inputs * self.weights[instances]).sum(axis=-1) + self.biases[instances]

    @classmethod
    def fit(cls, samples: ScoreSamples, is_refined: Bools) -> Self:
        """is_refined: whether each instance's match is an agreement. Each of the two kinds has its own weights.

        Real look-alikes score higher than any generated one, so the regression's own bias would name many. Real objects
        do score like their composites, so the bias is lowered until a fixed fraction of those is rejected.
        That is done for each instance, since a distinctive colour raises the scores of its look-alikes too.
        """
        score = cls(np.zeros((len(is_refined), 3)), *np.zeros((3, len(is_refined))))
        for is_member, kind in ((~is_refined, _FAMILIARITY), (is_refined, _AGREEMENT)):
            own = select_rows(samples, is_member[samples.instances])
            max_match = float(np.quantile(own.matches[own.is_right], _MAX_MATCH_QUANTILE)) if own.is_right.any() else 0
            inputs = _create_inputs(own.votes, own.log_odds, np.minimum(own.matches, max_match))
            weights, bias = _fit_regression(inputs, own.is_right, kind.prior_means)
            is_used = own.is_right & own.is_visible
            groups = own.instances[is_used], len(is_refined)
            thresholds = _estimate_quantiles(inputs[is_used] @ weights, *groups, kind.rejected_fraction)
            score.weights[is_member], score.biases[is_member] = weights, np.minimum(bias, -thresholds[is_member])
            score.max_matches[is_member] = score.assumed_matches[is_member] = max_match
            if kind.assumed_quantile and is_used.any():
                quantiles = _estimate_quantiles(own.matches[is_used], *groups, kind.assumed_quantile)
                score.assumed_matches[is_member] = quantiles[is_member]
        return score


@dataclass(frozen=True, eq=False)
class Finder:
    detector: LearnedDetector
    framings: CropFramings
    score: SceneScore
    cutouts: Cutouts | None  # To train the detector again. None if the model stores no images.
    frame_negatives: Floats  # From `mine_site_negatives`: of the training frames and backgrounds.
    ignored_negatives: Floats  # Likewise, of the images that `recalibrate` was given to ignore.


def _estimate_quantiles(values: Floats, instances: Ints, instance_count: int, fraction: float) -> Floats:
    """Return the quantile of each instance's values, shrunk towards that of all."""
    quantiles = np.full(instance_count, np.quantile(values, fraction) if len(values) else -np.inf)
    for rows in group_indices(instances):
        instance = instances[rows[0]]
        difference = np.quantile(values[rows], fraction) - quantiles[instance]
        quantiles[instance] += difference * len(rows) / (len(rows) + _PRIOR_SAMPLE_COUNT)
    return quantiles


def compress_log_odds(log_odds: Floats | float) -> Floats:
    return np.arcsinh(np.divide(log_odds, _LOG_ODDS_SCALE))


def _fit_regression(inputs: Floats, is_right: Bools, prior_means: Floats) -> tuple[Floats, float]:
    """Return the weights and the bias."""
    from scipy.optimize import minimize

    design = np.column_stack([inputs, np.ones(len(inputs))])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits, deviations = design @ parameters, parameters - prior_means
        loss = np.logaddexp(0, np.where(is_right, -logits, logits)).sum() + _PRIOR_PRECISIONS @ deviations**2 / 2
        return float(loss), (compute_sigmoid(logits) - is_right) @ design + _PRIOR_PRECISIONS * deviations

    bounds = [(0, None)] * inputs.shape[1] + [(None, None)]
    parameters = minimize(compute_loss_and_gradient, prior_means, jac=True, bounds=bounds).x
    return parameters[:-1], parameters[-1]


def _create_inputs(votes: Floats, log_odds: Floats, matches: Floats | float) -> Floats:
    return np.stack(np.broadcast_arrays(np.log(votes + _VOTE_OFFSET), compress_log_odds(log_odds), matches), axis=-1)
