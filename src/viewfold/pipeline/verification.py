"""Decide a crop's name by how well each probable mesh fits the frame, where the manifolds see only the crop."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Bools, compute_sigmoid
from viewfold.core.results import Answer, Rejection
from viewfold.core.views import Frame
from viewfold.detection.learned.boxes import compute_ious, convert_to_corners, expand_boxes
from viewfold.pipeline.decisions import REASONS, Decision, Policy
from viewfold.pipeline.finding.finder import compress_log_odds
from viewfold.pipeline.pose_answers import AnswerRefiner
from viewfold.pipeline.posing import PosedCapture
from viewfold.refinement.cues import Cue

_MIN_LOG_ODDS = -10.0  # By the manifolds, for a crop to be refined at all.
_MAX_INSTANCE_COUNT = 3
_BOX_MARGINS = 0.0, 0.04, 0.08, 0.12, 0.16  # A given box may be loose, but should have the shape of the posed one.


class Verdict(NamedTuple):
    decision: Decision
    posed: PosedCapture | None


def verify_guess(
    refiner: AnswerRefiner, policy: Policy, guess: Answer, decision: Decision, log_odds: float, frame: Frame
) -> Verdict:
    """Return the decision and the pose of one detection.

    guess: its closed-set answer. decision: the manifolds' own. log_odds: theirs that it is any trained instance.
    A shape from RGB-D views may be incomplete, so for such an object their decision stands.
    """
    estimator = refiner.estimator
    is_rejected = log_odds < min(_MIN_LOG_ODDS, policy.threshold) or decision.reason == REASONS[Rejection.IGNORED]
    if estimator.find_capture(guess) is None or (is_rejected and decision.status != "known"):
        return Verdict(decision, None)
    fits = [refiner.estimate_pose(guess, guess, frame)]
    if not estimator.is_mesh(fits[0].capture):
        return Verdict(decision, fits[0])
    for rival in guess.alternatives or ():
        capture = estimator.find_capture(rival)
        examined = [index for each in fits for index in (each.capture, *estimator.list_copies(each.capture))]
        if capture is None or capture in examined or not estimator.is_mesh(capture):
            continue
        if len(fits) < _MAX_INSTANCE_COUNT:
            fits.append(refiner.estimate_pose(guess, rival, frame))
    scores = np.array([_score_fit(each, guess, log_odds) for each in fits])
    best = int(scores.argmax())
    # The odds of one name are against those of its rivals, and of no trained object.
    familiarity = float(scores[best] - np.logaddexp.reduce([0, *np.delete(scores, best)]))
    if familiarity >= policy.threshold or (policy.closed_set and decision.status == "known"):
        confidence = (
            1 / np.exp(scores - scores[best]).sum() if policy.closed_set else compute_sigmoid(np.array(familiarity))
        )
        return Verdict(Decision("known", True, float(confidence), familiarity), fits[best])
    if decision.status == "similar":
        return Verdict(decision, None)
    rejection = Rejection.AMBIGUOUS if scores[best] >= policy.threshold else Rejection.POOR_FIT
    reason = estimator.find_size_conflict(fits[best]) or decision.reason or REASONS[rejection]
    return Verdict(Decision("unknown", False, None, familiarity, reason), fits[best])


def _score_fit(posed: PosedCapture, guess: Answer, log_odds: float) -> float:
    """Return the log odds that the detection shows this object.

    It is a logistic regression, fitted to real and rendered frames of trained objects and of look-alikes.
    """
    assert guess.box
    cues, familiarity = posed.pose.cues.tolist(), float(compress_log_odds(log_odds))
    boxes = np.array([expand_boxes(posed.pose.corners, margin) for margin in _BOX_MARGINS])
    box_misfit = 1 - compute_ious(convert_to_corners(guess.box)[None], boxes).max()
    score = 1.2 + 0.85 * familiarity + 2.8 * max(familiarity, 0) + 1.3 * cues[Cue.SHADING] - 11.5 * box_misfit
    if guess.mask is not None:
        score -= 2.7 * _compute_unexplained_fraction(posed, guess.mask)
    if posed.pose.size_ratio is not None:
        score += 3.4 - 13.3 * (1 - cues[Cue.DEPTH]) - 12.2 * math.sqrt(cues[Cue.SEEN_THROUGH])
    return float(score)


def _compute_unexplained_fraction(posed: PosedCapture, mask: Bools) -> float:
    """Return the fraction of a detection's mask that lies outside the posed silhouette."""
    polygons = [np.rint(outline).astype(np.int32) for outline in posed.pose.project_outlines()]
    remainder = cv2.fillPoly(mask.astype(np.uint8), polygons, [0])
    return cv2.countNonZero(remainder) / max(int(np.count_nonzero(mask)), 1)
