"""The identity and the smoothed pose of each object over a sequence of frames."""

import math
from dataclasses import dataclass, replace

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.methods.tracking import HypothesisTracker
from viewfold.pipeline.association import MAX_MISSED_FRAMES, associate_boxes
from viewfold.pipeline.finding.matching import InstanceMatcher
from viewfold.pipeline.finding.selection import Candidate
from viewfold.pipeline.posing import PosedCapture


@dataclass
class _Track:
    track_id: int
    instance: int
    corners: Floats
    pose_filter: HypothesisTracker | None  # For hypotheses. A refined pose is not smoothed.
    posed: PosedCapture | None = None
    time_s: float = math.nan
    missed_count: int = 0


class TrackSet:
    def __init__(self, matcher: InstanceMatcher) -> None:
        self._matcher = matcher
        self._tracks: list[_Track] = []
        self._last_id = 0

    @property
    def track_ids(self) -> set[int]:
        return {track.track_id for track in self._tracks}

    def update(self, candidates: list[Candidate], time_s: float | None) -> list[Candidate]:
        """Return one frame's candidates with track ids, and with poses that also use the earlier frames."""
        tracks = self._assign_tracks(candidates)
        for track in self._tracks:
            track.missed_count += 1
        updated = []
        for candidate, track in zip(candidates, tracks, strict=True):
            now_s = math.nan if time_s is None else time_s
            hypotheses = candidate.hypotheses
            if hypotheses and track.pose_filter and track.pose_filter.method.space.has_pose:
                history, _ = track.pose_filter.step(hypotheses, [now_s - track.time_s])
                hypotheses = track.pose_filter.extract_hypotheses(history)[0] if track.missed_count else hypotheses
            posed = candidate.posed
            if posed and track.posed:  # So that a symmetric object never flips, even after it was lost.
                posed = posed._replace(pose=posed.pose.align_to(track.posed.pose))
            track.posed = posed
            track.corners, track.time_s, track.missed_count = candidate.proposal.corners, now_s, 0
            proposal = replace(candidate.proposal, track_id=track.track_id)
            updated.append(candidate._replace(proposal=proposal, hypotheses=hypotheses, posed=posed))
        missed = [track for track in self._tracks if 0 < track.missed_count <= MAX_MISSED_FRAMES]
        self._tracks = tracks + missed
        return updated

    def _assign_tracks(self, candidates: list[Candidate]) -> list[_Track]:
        """Return an earlier track of the same instance, or a new one, for each candidate."""
        instances = [each.named_instance for each in candidates], [each.instance for each in self._tracks]
        boxes = [each.proposal.corners for each in candidates], [each.corners for each in self._tracks]
        earlier = associate_boxes(*boxes, np.equal.outer(*instances))
        return [
            self._tracks[earlier[row]] if row in earlier else self._start_track(each)
            for row, each in enumerate(candidates)
        ]

    def _start_track(self, candidate: Candidate) -> _Track:
        self._last_id += 1
        if candidate.posed:
            return _Track(self._last_id, candidate.named_instance, candidate.proposal.corners, None)
        # The scene's score decides whether the object is there, so the filter is told that it always is.
        pose_filter = HypothesisTracker(self._matcher.get_method(candidate.instance), closed_set=True, threshold=0.0)
        return _Track(self._last_id, candidate.instance, candidate.proposal.corners, pose_filter)
