"""From overlapping proposals to one scored candidate for each object."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.parallel import map_in_threads
from viewfold.core.results import Hypotheses
from viewfold.core.views import Frame
from viewfold.detection.learned.boxes import compute_intersections, compute_ious, compute_sizes, convert_to_box
from viewfold.detection.learned.detector import Proposal, require_colour
from viewfold.pipeline.finding.finder import SceneScore, compress_log_odds
from viewfold.pipeline.finding.matching import InstanceMatcher
from viewfold.pipeline.posing import PosedCapture, PoseEstimator

_INSTANCES_PER_BOX = 2
_MAX_COPY_IOU = 0.45  # Of two copies of one instance.
_MAX_IOU = 0.6  # Of two different instances.
_MIN_CONTINUED_IOU = 0.3
_MAX_CONTAINED_FRACTION = 0.8  # A box that lies further inside another of its instance shows a part of that object.


class Candidate(NamedTuple):
    """The hypothesis that a box shows one instance. It has a refined pose or, without a patch head, hypotheses."""

    proposal: Proposal
    instance: int  # The one that was scored. Depth may have found that the object is a copy of it at another size.
    hypotheses: Hypotheses | None = None  # One row, from `InstanceMatcher.match_boxes`.
    posed: PosedCapture | None = None
    log_odds: float = 0.0

    @property
    def named_instance(self) -> int:
        return self.posed.instance if self.posed else self.instance

    @property
    def evidence(self) -> tuple[float, float, float]:
        """The inputs of the score."""
        if self.posed:
            match = self.posed.pose.agreement
        else:
            assert self.hypotheses and self.hypotheses.posterior
            match = float(compress_log_odds(self.hypotheses.posterior.familiarity.item()))
        return self.proposal.votes.item(self.instance), self.proposal.log_odds.item(self.instance), match

    def move_to_pose(self) -> Candidate:
        """Return it with the box of its posed contour, which is more exact than a detector's."""
        if self.posed is None:
            return self
        return self._replace(proposal=replace(self.proposal, box=convert_to_box(self.posed.pose.corners)))


class Selector(NamedTuple):
    score: SceneScore
    matcher: InstanceMatcher
    estimator: PoseEstimator

    def select_objects(
        self, frame: Frame, proposals: Sequence[Proposal], min_log_odds: float, earlier: Sequence[Candidate] = ()
    ) -> list[Candidate]:
        """Return the candidates that no better one overlaps, best first. earlier: those of the last frame."""
        if not proposals:
            return []
        rows, instances, scores = self._shortlist_instances(proposals)
        kept = np.flatnonzero(scores >= min_log_odds)
        corners = np.array([proposal.corners for proposal in proposals])[rows]
        # Duplicates of one instance go first, since the manifolds cost the most. The vote favours the whole object.
        votes = np.array([proposal.votes for proposal in proposals])[rows, instances]
        kept = kept[_suppress_duplicates(corners[kept], instances[kept], votes[kept], max_iou=1)]
        unscored = [Candidate(proposals[rows[index]], instances.item(index)) for index in kept]
        candidates = [each.move_to_pose() for each in self.score_candidates(frame, unscored, earlier)]
        log_odds = np.array([candidate.log_odds for candidate in candidates])
        corners = np.reshape([candidate.proposal.corners for candidate in candidates], (-1, 4))
        distinct = _suppress_duplicates(corners, instances[kept], log_odds, _MAX_IOU)
        return [candidates[row] for row in distinct if log_odds[row] >= min_log_odds]

    def name_boxes(self, frame: Frame, proposals: Sequence[Proposal], earlier: Sequence[Candidate]) -> list[Candidate]:
        """Return the best candidate of each proposal, however improbable."""
        if not proposals:
            return []
        rows, instances, _ = self._shortlist_instances(proposals)
        unscored = [Candidate(proposals[row], instance) for row, instance in zip(rows, instances.tolist(), strict=True)]
        candidates = self.score_candidates(frame, unscored, earlier)
        groups = (np.flatnonzero(rows == row) for row in range(len(proposals)))
        return [max((candidates[index] for index in group), key=lambda each: each.log_odds) for group in groups]

    def score_candidates(
        self, frame: Frame, candidates: Sequence[Candidate], earlier: Sequence[Candidate] = ()
    ) -> list[Candidate]:
        """Pose and score each. One that has a pose already, from the last frame, is only followed."""
        head_captures = self.estimator.head_captures

        def pose_candidate(candidate: Candidate) -> PosedCapture:
            corners, mask = candidate.proposal.corners, candidate.proposal.mask
            if candidate.posed:
                return self.estimator.follow_pose(candidate.posed, frame, corners, mask)
            capture = head_captures[candidate.instance]
            return self.estimator.estimate_pose(capture, frame, corners, previous=_find_earlier_pose(corners, earlier))

        others = [each for each in candidates if each.instance not in head_captures]
        boxes, instances = np.array([each.proposal.corners for each in others]), [each.instance for each in others]
        matches = iter(self.matcher.match_boxes(require_colour(frame), boxes, np.array(instances)))
        poses = iter(map_in_threads(pose_candidate, [each for each in candidates if each.instance in head_captures]))
        scored = []
        for candidate in candidates:
            if candidate.instance in head_captures:
                matched = candidate._replace(posed=next(poses))
            else:
                matched = candidate._replace(hypotheses=next(matches))
            vote, log_odds, match = np.array(matched.evidence)
            score = self.score.compute_log_odds(vote, log_odds, match, matched.instance)
            scored.append(matched._replace(log_odds=float(score)))
        return scored

    def _shortlist_instances(self, proposals: Sequence[Proposal]) -> tuple[Ints, Ints, Floats]:
        """Return the proposal, the instance and the provisional score of each proposal's most probable instances."""
        votes, log_odds = np.array([(proposal.votes, proposal.log_odds) for proposal in proposals]).swapaxes(0, 1)
        scores = self.score.compute_log_odds(votes, log_odds, self.score.assumed_matches, np.arange(votes.shape[1]))
        instances = np.argsort(-scores, axis=1, kind="stable")[:, :_INSTANCES_PER_BOX]
        rows = np.arange(len(proposals)).repeat(instances.shape[1])
        return rows, instances.ravel(), scores[rows, instances.ravel()]


def _find_earlier_pose(corners: Floats, earlier: Sequence[Candidate]) -> PosedCapture | None:
    if not earlier:
        return None
    [ious] = compute_ious(corners[None], np.array([each.proposal.corners for each in earlier]))
    return earlier[ious.argmax()].posed if ious.max() > _MIN_CONTINUED_IOU else None


def _suppress_duplicates(corners: Floats, instances: Ints, scores: Floats, max_iou: float) -> Ints:
    """Return the rows that non-maximum suppression keeps, best first. max_iou: of boxes of different instances."""
    areas = compute_sizes(corners).prod(axis=1)
    ious = compute_ious(corners, corners)
    is_nested = compute_intersections(corners, corners) > _MAX_CONTAINED_FRACTION * np.minimum.outer(areas, areas)
    is_duplicate = np.where(instances[:, None] == instances, (ious > _MAX_COPY_IOU) | is_nested, ious > max_iou)
    kept: list[int] = []
    for row in np.argsort(-scores, kind="stable").tolist():
        if not is_duplicate[row, kept].any():
            kept.append(row)
    return np.array(kept, int)
