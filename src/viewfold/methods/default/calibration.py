"""Fit the score and the uncertainty to the out-of-fold predictions, and decide whether `similar` is offered."""

from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Bools, Floats, compute_sigmoid
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.cross_validation import OutOfFoldPredictions
from viewfold.methods.default.evidence import Evidence
from viewfold.methods.default.posterior import COVERAGE, Aggregator, Annotations
from viewfold.methods.default.score import Score
from viewfold.methods.default.tables import SAME_POSE_DEG
from viewfold.methods.validation import CalibrationCheck, QueryKind

PRIOR_ODDS = {
    QueryKind.KNOWN: 1.0,
    QueryKind.SIMILAR: 5.0,
    QueryKind.UNKNOWN: 1.5,
    QueryKind.HARD_NEGATIVE: 0.5,
    QueryKind.SYNTHETIC_NEGATIVE: 0.1,
}
"""The total weight of each kind of query. A sibling of a trained object is the likeliest false accept."""

_RENDER_PRIOR_ODDS = 3.0  # A photo of a mesh fits worse than any simulated copy does, so those count for more.
_PARTIAL_CREDIT = 0.03  # Of a hypothesis that is right in some respect: its name at a wrong pose, or its branch.
_MIN_QUERY_COUNT = 15  # To fit a quantile.
_MIN_CATEGORY_AUC = 0.8
_CATEGORY_PRIOR = -1.25
"""Added to a category's log odds where several are trained. Many untrained categories are nearer to a trained one than
the held-out ones are, as a cow is to a horse. A model of one category is presumed to be used on that category."""


@dataclass(frozen=True)
class Calibration:
    score: Score
    aggregator: Aggregator


def fit_calibration(space: PoseSpace, predictions: OutOfFoldPredictions) -> Calibration:
    weights = (np.array([PRIOR_ODDS[kind] for kind in QueryKind]) / _count_kinds(predictions))[predictions.kinds]
    if (predictions.kinds == QueryKind.UNKNOWN).any():  # Without real negatives, nothing would check this.
        weights[predictions.is_render & (predictions.kinds == QueryKind.KNOWN)] *= _RENDER_PRIOR_ODDS
    score = Score.fit(predictions.evidence, *_assign_credits(space, predictions), weights)
    unscaled = Aggregator(space, np.ones(len(BranchId)), 0.0)
    hypotheses = _answer_predictions(Calibration(score, unscaled), predictions)
    category_prior = _CATEGORY_PRIOR if predictions.labels[:, CATEGORY].any() else 0.0
    if _measure_category_auc(score, predictions) < _MIN_CATEGORY_AUC:
        category_prior = -np.inf
    return Calibration(score, Aggregator(space, _fit_radius_scales(space, predictions, hypotheses), category_prior))


def cross_validate_calibration(space: PoseSpace, predictions: OutOfFoldPredictions) -> CalibrationCheck:
    """Score each half of the predictions by a calibration on the other half, since training error is optimistic."""
    predictions = predictions[np.lexsort((predictions.is_augmented, predictions.kinds))]  # Stratifies the halves.
    is_odd = np.arange(len(predictions)) % 2 == 1
    groups = predictions.kinds, predictions.is_augmented, predictions.is_render
    check = CalibrationCheck(*groups, *np.full((4, len(predictions)), np.nan))
    for is_held_out in (is_odd, ~is_odd):
        held_out = predictions[is_held_out]
        hypotheses = _answer_predictions(fit_calibration(space, predictions[~is_held_out]), held_out)
        posterior = hypotheses.posterior
        assert posterior
        check.is_accepted[is_held_out] = hypotheses.is_known
        check.is_correct[is_held_out] = _has_true_instance(held_out, hypotheses)
        check.confidences[is_held_out] = compute_sigmoid(posterior.familiarity)
        if space.has_pose:
            radii_deg = posterior.uncertainty_deg
            is_covered = _compute_errors_deg(space, held_out, hypotheses) <= radii_deg
            check.is_covered[is_held_out] = np.where(np.isnan(radii_deg), np.nan, is_covered)
    return check


def _count_kinds(predictions: OutOfFoldPredictions) -> Floats:
    return np.maximum(np.bincount(predictions.kinds, minlength=len(QueryKind)), 1.0)


def _assign_credits(space: PoseSpace, predictions: OutOfFoldPredictions) -> tuple[Floats, Floats]:
    """Return how right each hypothesis is, and how right "none of them" is."""
    evidence = predictions.evidence
    is_known = predictions.kinds == QueryKind.KNOWN
    is_similar = predictions.kinds == QueryKind.SIMILAR
    is_clean = ~predictions.is_augmented
    poses = np.where(evidence.energies[..., None] < np.inf, evidence.poses, evidence.poses[:, :1, :1])
    errors_deg = space.compute_symmetric_distance_deg(
        predictions.true_poses[:, None, None], poses, predictions.symmetries[..., None]
    )
    credits: Floats = np.where(errors_deg < SAME_POSE_DEG, 1, _PARTIAL_CREDIT) * predictions.is_correct
    credits[~is_known, :CATEGORY] = 0
    credits[is_clean, AUGMENTED] *= _PARTIAL_CREDIT  # The clean branch is the more precise where it applies.
    credits[:, CATEGORY] *= np.where(is_similar & is_clean, 1, (is_known | is_similar) * _PARTIAL_CREDIT)[:, None]
    # In clutter, a category's manifold is worse than its instances', so `unknown` is better than `similar`.
    needs_category = is_similar & is_clean & (evidence.energies[:, CATEGORY, 0] < np.inf)
    credits[needs_category, CATEGORY] = np.maximum(credits[needs_category, CATEGORY], _PARTIAL_CREDIT)
    return credits, np.where(is_known | needs_category, _PARTIAL_CREDIT**2, 1)


def _answer_predictions(calibration: Calibration, predictions: OutOfFoldPredictions) -> Hypotheses:
    """In the result, instances stand for captures."""
    evidence = _fill_missing_measurements(predictions)
    log_odds = calibration.score.compute_log_odds(evidence, np.full(evidence.energies.shape[:2], np.inf))
    categories = np.where(np.arange(len(BranchId))[:, None] == CATEGORY, evidence.labels, -1)
    symmetries = predictions.symmetries[..., None] + np.zeros_like(categories)
    return calibration.aggregator.aggregate(evidence, Annotations(log_odds, categories, symmetries), 0.0)


def _fill_missing_measurements(predictions: OutOfFoldPredictions) -> Evidence:
    """A format-1 file lacks some measurements. Their weights are 0, but a product with NaN is not."""
    return predictions.evidence._replace(measurements=np.nan_to_num(predictions.measurements))


def _has_true_instance(predictions: OutOfFoldPredictions, hypotheses: Hypotheses) -> Bools:
    is_answer = predictions.labels[:, :CATEGORY] == hypotheses.captures[:, None, None]
    return (is_answer & predictions.is_correct[:, :CATEGORY]).any(axis=(1, 2))


def _compute_errors_deg(space: PoseSpace, predictions: OutOfFoldPredictions, hypotheses: Hypotheses) -> Floats:
    assert hypotheses.posterior
    symmetries = hypotheses.posterior.symmetries
    return space.compute_symmetric_distance_deg(predictions.true_poses, hypotheses.poses, symmetries)


def _fit_radius_scales(space: PoseSpace, predictions: OutOfFoldPredictions, hypotheses: Hypotheses) -> Floats:
    """Return each branch's empirical quantile of errors over widths. hypotheses: answered with scales of 1."""
    posterior = hypotheses.posterior
    assert posterior
    widths_deg = posterior.radii_deg[:, 0] + 1e-9
    excesses_deg = _compute_errors_deg(space, predictions, hypotheses) - (posterior.uncertainty_deg - widths_deg)
    is_known = predictions.kinds == QueryKind.KNOWN
    is_new = predictions.kinds == QueryKind.SIMILAR
    scales = np.full(len(BranchId), np.nan)
    for branch_id in BranchId:
        is_eligible = is_new & posterior.is_category_level if branch_id == CATEGORY else is_known
        if branch_id == CLEAN:  # The doubled gaps of cross-validation cause gross errors that real queries lack.
            is_eligible = is_eligible & (excesses_deg < SAME_POSE_DEG)
        for rows in (is_known | is_new, is_eligible, is_eligible & (posterior.branches == branch_id)):
            if rows.sum() >= _MIN_QUERY_COUNT:  # The most specific of these with enough queries.
                scales[branch_id] = np.quantile(np.maximum(excesses_deg / widths_deg, 0.3)[rows], COVERAGE)
    return scales


def _measure_category_auc(score: Score, predictions: OutOfFoldPredictions) -> float:
    """Return how often a new instance gets its true category, with a higher score than an object of another category.

    Synthetic negatives stand in where no category could be held out.
    """
    is_clean = ~predictions.is_augmented
    is_positive = is_clean & (predictions.kinds == QueryKind.SIMILAR)
    is_negative = is_clean & (predictions.kinds == QueryKind.UNKNOWN)
    if not is_negative.any():
        is_negative = predictions.kinds == QueryKind.SYNTHETIC_NEGATIVE
    if not (is_positive.any() and is_negative.any()):
        return 0.0
    logits = score.compute_branch_logits(_fill_missing_measurements(predictions))[:, CATEGORY]
    is_ordered = logits[is_positive, None] > logits[is_negative]
    return float((is_ordered & predictions.is_correct[is_positive, CATEGORY, :1]).mean())
