"""Detect, track and recognise every object on a table in RGB-D frames."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from viewfold.core.arrays import Floats, Ints
from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.geometry import compose_extrinsics, compute_ray
from viewfold.core.parallel import map_in_threads
from viewfold.core.results import Answer, Hypotheses
from viewfold.core.views import Ray, View, add_origin
from viewfold.detection.segments import (
    Segment,
    compute_camera_angles_deg,
    convert_to_camera_poses,
    get_window,
    merge_segments,
)
from viewfold.detection.tabletop import TabletopDetector
from viewfold.io.bit_depth import BitDepthTracker
from viewfold.io.frames import read_frame
from viewfold.pipeline.decisions import Decision, Policy, decide_statuses
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import Observation
from viewfold.pipeline.label_map import Capture, LabelMap
from viewfold.pipeline.model import Model
from viewfold.pipeline.pose_answers import AnswerRefiner
from viewfold.pipeline.posing import PosedCapture
from viewfold.pipeline.sightings import Sighting, select_known_sightings
from viewfold.pipeline.sizes import measure_diameter_m
from viewfold.pipeline.verification import Verdict, verify_guess


class Tabletop(TabletopDetector):
    """One camera's view of a table. It remembers the objects of earlier frames, so make one for each sequence.

    workspace: x, y and z from and to, in metres: (x0, x1, y0, y1, z0, z1). The table is sought in this box, and only
    objects whose position lies in it are kept.
    robot_from_camera: a 4x4 matrix in metres. The workspace, positions and quaternions are then in the robot's frame,
    whose z must point up. Assign it again before each frame if the robot carries the camera.
    split_touching: False keeps together what touches, for parts with deep corners that lie apart from each other.
    keep_names: False evaluates each frame alone, for objects that may be swapped for others of the same size.
    """

    def __init__(
        self,
        *,
        workspace: ArrayLike | None = None,
        robot_from_camera: ArrayLike | None = None,
        split_touching: bool = True,
        keep_names: bool = True,
    ) -> None:
        super().__init__(workspace, robot_from_camera, split_touching)
        self._keep_names = keep_names
        self._known: dict[int, Sighting] = {}  # By track id.
        self._poses: dict[int, PosedCapture] = {}
        self._bit_depths = BitDepthTracker()

    def segment(self, frame: View) -> list[Segment]:
        """Return the objects in the next frame, in the order of their ids. It needs depth and intrinsics."""
        if not isinstance(frame, View):
            example = "viewfold.View(colour, depth=depth, intrinsics=(fx, fy, cx, cy))"
            raise InputError(f"the frame is of type {type(frame).__name__}; expected {example}.")
        try:
            return self.detect(read_frame(self._bit_depths.settle_view(frame)))
        except InputError as error:
            raise add_origin(error, frame) from error

    def recognise(self, model: Model, frame: View, *, closed_set: bool = False, caution: float = 0.5) -> list[Answer]:
        """Return an answer for each object in the next frame, ordered by id. The options are those of `predict`."""
        detector = model.require_extractor().detector
        policy = model.create_policy(closed_set, caution)
        if not (segments := self.segment(frame)):
            self._known = {}
            return []
        # A chair's back meets its seat as a box meets the one below it. Only the model can tell, so it sees both.
        groups = _group_touching_segments(segments)
        candidates = segments + [merge_segments([segments[row] for row in group]) for group in groups]
        views = [candidate.extract_view(detector) for candidate in candidates]
        try:
            descriptors = model.describe(views)
        except InputError as error:
            raise add_origin(error, frame) from error
        hypotheses = model.estimate(descriptors, policy)
        # A ray in the virtual camera, as that of an enrolled view is.
        candidates = [replace(each, ray=_compute_view_ray(view)) for each, view in zip(candidates, views, strict=True)]
        refiner = self._create_refiner(model, closed_set, segments)
        decisions, poses = zip(*_verify_candidates(refiner, policy, frame, candidates, hypotheses), strict=True)
        indices = [posed.capture if posed else index for posed, index in zip(poses, hypotheses.captures, strict=True)]
        captures = [model.label_map.captures[index] for index in indices]
        sightings = list(map(_create_sighting, candidates, views, decisions, captures, strict=True))
        if not closed_set and "unknown" in model.method.statuses:
            sightings = [sighting.check_size() for sighting in sightings]
        rows = _select_candidates([sighting.decision for sighting in sightings], groups)
        rows.sort(key=lambda row: candidates[row].track_id)
        by_track = {candidates[row].track_id: sightings[row] for row in rows}
        if self._keep_names and not closed_set:
            self._known = select_known_sightings(self._known, by_track)
            by_track |= self._known
        segments, decisions = [candidates[row] for row in rows], tuple(each.decision for each in by_track.values())
        answers = _decode_segments(model.label_map, frame, segments, hypotheses[np.array(rows)], decisions)
        for index, (row, sighting) in enumerate(zip(rows, by_track.values(), strict=True)):
            answers[index].reason = sighting.reason or answers[index].reason
            if poses[row] and answers[index].status == "known":
                compute_angles_deg = partial(compute_camera_angles_deg, model.label_map.space, candidates[row])
                answers[index] = refiner.write_pose(answers[index], poses[row], compute_angles_deg)
        return list(map(model.attach_id, answers))

    def _create_refiner(self, model: Model, closed_set: bool, segments: list[Segment]) -> AnswerRefiner:
        track_ids = {segment.track_id for segment in segments} if self._keep_names else set()
        self._poses = {track_id: posed for track_id, posed in self._poses.items() if track_id in track_ids}
        robot_from_camera = compose_extrinsics(self.robot_from_camera, segments[0].frame)
        return AnswerRefiner(model.pose_estimator, closed_set, robot_from_camera, self._poses)


def label_image(frame: View, objects: Sequence[Segment | Answer]) -> NDArray[np.uint16]:
    """Return each object's track id on its pixels, and 0 elsewhere. After 65,535 the ids begin again at 1."""
    labels = np.zeros(np.shape(objects[0].mask if objects else read_frame(frame).depth_m), np.uint16)  # type: ignore[arg-type]
    for detected in objects:
        window = get_window(detected.box) if isinstance(detected, Segment) else np.s_[:, :]
        labels[window][np.asarray(detected.mask)[window]] = ((detected.track_id or 1) - 1) % 65535 + 1
    return labels


def _create_sighting(segment: Segment, view: View, decision: Decision, best_match: Capture) -> Sighting:
    height_m = float(segment.bounds_m[1, 2])
    return Sighting(decision, best_match, measure_diameter_m(view) or 0, height_m, segment.is_cut_off)


def _verify_candidates(
    refiner: AnswerRefiner, policy: Policy, frame: View, segments: list[Segment], hypotheses: Hypotheses
) -> list[Verdict]:
    decisions, posterior = decide_statuses(hypotheses, policy), hypotheses.posterior
    if posterior is None or not refiner.estimator.shapes:
        return [Verdict(decision, None) for decision in decisions]
    best_guesses = decide_statuses(hypotheses, Policy(closed_set=True))
    guesses = _decode_segments(refiner.estimator.label_map, frame, segments, hypotheses, best_guesses)

    def verify_row(row: int) -> Verdict:
        log_odds = posterior.instance_logits.item(row)
        return verify_guess(refiner, policy, guesses[row], decisions[row], log_odds, segments[row].frame)

    return map_in_threads(verify_row, range(len(segments)))


def _decode_segments(
    label_map: LabelMap, frame: View, segments: list[Segment], hypotheses: Hypotheses, decisions: Sequence[Decision]
) -> list[Answer]:
    def convert_poses(angles_deg: Floats, rows: Ints) -> tuple[Floats, Floats]:
        return convert_to_camera_poses(label_map.space, angles_deg, [segments[row] for row in rows])

    observations = [Observation.from_view(frame, segment) for segment in segments]
    return decode_answers(label_map, observations, hypotheses, decisions, convert_poses)


def _compute_view_ray(view: View) -> Ray:
    assert view.box
    return compute_ray(view.box, convert_to_camera(view.intrinsics))


def _group_touching_segments(segments: Sequence[Segment]) -> list[list[int]]:
    components = defaultdict(list)
    for row, segment in enumerate(segments):
        components[segment.component].append(row)
    return [rows for rows in components.values() if len(rows) > 1]


def _select_candidates(decisions: Sequence[Decision], groups: Sequence[list[int]]) -> list[int]:
    """Keep each group either merged or as its parts. decisions: for every segment, then for each merged group."""
    segment_count = len(decisions) - len(groups)
    selected = set(range(segment_count))
    for merged_row, rows in enumerate(groups, segment_count):
        merged = decisions[merged_row]
        if merged.familiarity is None or merged.status == "unknown":
            continue
        if all(
            decisions[row].status == "unknown" or (decisions[row].familiarity or 0) < merged.familiarity for row in rows
        ):
            selected = selected - set(rows) | {merged_row}
    return list(selected)
