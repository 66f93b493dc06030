"""Answer for every object in a frame, or in each frame of a sequence."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.geometry import compose_extrinsics, validate_workspace
from viewfold.core.parallel import get_thread_count, limit_blas_to_one_thread
from viewfold.core.results import Answer
from viewfold.core.views import Frame, View
from viewfold.detection.learned.boxes import convert_to_box
from viewfold.detection.learned.detector import require_colour
from viewfold.io.frames import read_frame
from viewfold.pipeline.decisions import Policy
from viewfold.pipeline.finding.answering import SceneDecoder
from viewfold.pipeline.finding.foreign_boxes import Boxes, read_foreign_boxes
from viewfold.pipeline.finding.motion import follow_boxes, is_scene_cut, shift_mask
from viewfold.pipeline.finding.selection import Candidate, Selector
from viewfold.pipeline.finding.tracks import TrackSet
from viewfold.pipeline.model import Model
from viewfold.pipeline.pose_answers import AnswerRefiner
from viewfold.pipeline.posing import PosedCapture

_UNKNOWN_MARGIN = 2.0  # A candidate this far below the threshold, in log odds, is still reported as `unknown`.
_MAX_FOLLOWED_FRAMES, _MAX_FOLLOWED_S = 5, 0.25  # After a detection.


class DetectorScene:
    """The state behind a `Scene`, for a model with a detector."""

    def __init__(self, model: Model, policy: Policy, workspace: ArrayLike | None, keep_tracks: bool) -> None:
        finder = model.require_finder()
        self._policy = policy
        self._workspace = None if workspace is None else validate_workspace(workspace)
        self._poses: dict[int, PosedCapture] = {}  # By track id.
        self._detector = finder.detector
        self._selector = Selector(finder.score, model.instance_matcher, model.pose_estimator)
        self._tracks = TrackSet(model.instance_matcher) if keep_tracks else None
        self._candidates: list[Candidate] = []
        self._grey: Pixels | None = None
        self._detection_time_s = math.nan
        self._followed_count = 0

    def update(
        self, view: View, extrinsics: ArrayLike | None, boxes: Boxes | None, masks: ArrayLike | None
    ) -> list[Answer]:
        frame = self._read_frame(view)
        robot_from_camera = compose_extrinsics(extrinsics, frame)
        if robot_from_camera is not None and frame.intrinsics is None:
            raise InputError("extrinsics need intrinsics; give --camera or --intrinsics, or omit the extrinsics.")
        with limit_blas_to_one_thread():  # Idle BLAS threads would take the cores from the network.
            candidates = self._find_candidates(frame, view.time_s, boxes, masks)
            if self._tracks:
                self._candidates = candidates = self._tracks.update(candidates, view.time_s)
                self._poses = {key: self._poses[key] for key in self._poses.keys() & self._tracks.track_ids}
        refiner = AnswerRefiner(self._selector.estimator, self._policy.closed_set, robot_from_camera, self._poses)
        decoder = SceneDecoder(self._selector.matcher, refiner, self._policy, self._workspace)
        return decoder.decode(view, frame, candidates)

    def _read_frame(self, view: View) -> Frame:
        frame = read_frame(view)
        image = require_colour(frame)
        if frame.intrinsics:
            frame.intrinsics.check_image_size(*image.shape[:2])
        has_distances = frame.depth_m is not None or self._selector.estimator.is_metric
        if self._workspace is not None and not (has_distances and frame.intrinsics):
            raise InputError("a workspace needs depth and intrinsics; give them with the frame, or omit the workspace.")
        return frame

    def _find_candidates(
        self, frame: Frame, time_s: float | None, boxes: Boxes | None, masks: ArrayLike | None
    ) -> list[Candidate]:
        image = require_colour(frame)
        if boxes is not None:
            corners, given_masks = read_foreign_boxes(image, boxes, masks)
            proposals = self._detector.evaluate_boxes(frame, corners)
            proposals = [replace(each, mask=mask) for each, mask in zip(proposals, given_masks, strict=True)]
            self._grey = None
            return self._add_masks(frame, self._selector.name_boxes(frame, proposals, self._candidates))
        if masks is not None:
            raise InputError("masks need their boxes; give both.")
        previous_grey = self._grey
        self._grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8) if self._tracks else None
        if (
            previous_grey is not None
            and (followed := self._follow_candidates(previous_grey, frame, time_s)) is not None
        ):
            self._followed_count += 1
            return followed
        self._detection_time_s = math.nan if time_s is None else time_s
        self._followed_count = 0
        proposals = self._detector.detect(frame)
        min_log_odds = self._policy.threshold - _UNKNOWN_MARGIN
        return self._add_masks(frame, self._selector.select_objects(frame, proposals, min_log_odds, self._candidates))

    def _add_masks(self, frame: Frame, candidates: list[Candidate]) -> list[Candidate]:
        """The pyramid is dropped, since a candidate may be kept for the next frame."""
        masked = []
        for candidate in candidates:
            proposal = candidate.proposal
            mask = (
                self._detector.segment(frame, proposal, candidate.instance) if proposal.mask is None else proposal.mask
            )
            masked.append(candidate._replace(proposal=replace(proposal, mask=mask, pyramid=None)))
        return masked

    def _follow_candidates(self, previous_grey: Pixels, frame: Frame, time_s: float | None) -> list[Candidate] | None:
        """Return the last frame's objects, moved and scored again; None if the detector must run."""
        assert self._grey is not None
        is_recent = time_s is not None and 0 < time_s - self._detection_time_s <= _MAX_FOLLOWED_S
        if not is_recent or self._followed_count >= _MAX_FOLLOWED_FRAMES or is_scene_cut(previous_grey, self._grey):
            return None
        if not self._candidates:
            return []
        before = np.array([each.proposal.corners for each in self._candidates])
        after = follow_boxes(previous_grey, self._grey, before, [each.proposal.mask for each in self._candidates])
        rows = np.flatnonzero(np.isfinite(after).all(axis=1))
        verdicts = self._detector.verify_boxes(require_colour(frame), after[rows], get_thread_count())
        moved = []
        for row, log_odds in zip(rows, verdicts, strict=True):
            proposal = self._candidates[row].proposal
            mask = shift_mask(np.asarray(proposal.mask), np.rint(after[row, :2]) - np.rint(before[row, :2]))
            proposal = replace(proposal, box=convert_to_box(after[row]), mask=mask, log_odds=log_odds)
            moved.append(self._candidates[row]._replace(proposal=proposal))
        followed = map(Candidate.move_to_pose, self._selector.score_candidates(frame, moved))
        scored = dict(zip(rows.tolist(), followed, strict=True))
        kept = {row: each for row, each in scored.items() if each.log_odds >= self._policy.threshold - _UNKNOWN_MARGIN}
        named_rows = {row for row, each in enumerate(self._candidates) if each.log_odds >= self._policy.threshold}
        return list(kept.values()) if named_rows <= kept.keys() else None
