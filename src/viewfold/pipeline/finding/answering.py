"""From one frame's candidates to its answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Floats, compute_sigmoid
from viewfold.core.results import Answer, Hypotheses, Rejection
from viewfold.core.views import Frame, View
from viewfold.pipeline.decisions import REASONS, Decision, Policy
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import Observation
from viewfold.pipeline.finding.matching import InstanceMatcher
from viewfold.pipeline.finding.placement import PlacedDetection, place_detection
from viewfold.pipeline.finding.selection import Candidate
from viewfold.pipeline.label_map import Capture
from viewfold.pipeline.pose_answers import AnswerRefiner


@dataclass(frozen=True)
class SceneDecoder:
    matcher: InstanceMatcher
    refiner: AnswerRefiner
    policy: Policy
    workspace: Floats | None = None  # The limits of x, y and z: (3, 2).

    def decode(self, view: View, frame: Frame, candidates: Sequence[Candidate]) -> list[Answer]:
        """Return an answer for each candidate that is not known to be outside the workspace."""
        robot_from_camera = self.refiner.robot_from_camera
        placed = [(each, place_detection(each.proposal, frame, robot_from_camera, each.posed)) for each in candidates]
        return [self._answer(view, frame, *pair) for pair in placed if self._is_in_workspace(pair[1])]

    def _answer(self, view: View, frame: Frame, candidate: Candidate, detection: PlacedDetection) -> Answer:
        label_map = self.refiner.estimator.label_map
        if candidate.posed:  # Its pose replaces this placeholder.
            captures = np.array([candidate.posed.capture])
            hypotheses = Hypotheses(captures, np.array([-1]), label_map.space.create_grid(1), np.array([True]))
        else:
            assert candidate.hypotheses
            hypotheses = self.matcher.restore_indices(candidate.hypotheses, candidate.instance)
        decision = self._decide_status(candidate, detection, label_map.captures[hypotheses.captures[0]])
        [answer] = decode_answers(label_map, [Observation.from_view(view, detection)], hypotheses, [decision])
        if candidate.posed:
            return self.refiner.write_pose(answer, candidate.posed) if answer.status == "known" else answer
        if self.refiner.robot_from_camera is not None:
            for posed in (answer, *(answer.alternatives or ())):
                posed.quaternion_wxyz = posed.quaternion_wxyz and self._rotate_to_robot(posed.quaternion_wxyz)
        if frame.intrinsics is None or self.refiner.estimator.find_capture(answer) is None:
            return answer
        return self.refiner.write_pose(answer, self.refiner.estimate_pose(answer, answer, frame))

    def _is_in_workspace(self, detection: PlacedDetection) -> bool:
        if self.workspace is None or detection.centre_m is None:
            return True
        return bool(np.all((self.workspace[:, 0] <= detection.centre_m) & (detection.centre_m <= self.workspace[:, 1])))

    def _decide_status(self, candidate: Candidate, detection: PlacedDetection, capture: Capture) -> Decision:
        reason = None
        if candidate.log_odds < self.policy.threshold:
            reason = REASONS[Rejection.POOR_FIT]
        elif capture.size and detection.diameter_m:
            reason = capture.size.find_mismatch(capture.instance, detection.diameter_m, bool(detection.is_cut_off))
        if reason and not self.policy.closed_set:
            return Decision("unknown", False, None, candidate.log_odds, reason)
        return Decision("known", True, float(compute_sigmoid(np.array(candidate.log_odds))), candidate.log_odds)

    def _rotate_to_robot(self, quaternion_wxyz: Sequence[float]) -> tuple[float, float, float, float]:
        from scipy.spatial.transform import Rotation

        robot_from_camera = self.refiner.robot_from_camera
        assert robot_from_camera is not None
        robot_from_object = robot_from_camera.rotation * Rotation.from_quat(quaternion_wxyz, scalar_first=True)
        return (*robot_from_object.as_quat(canonical=True, scalar_first=True).tolist(),)
