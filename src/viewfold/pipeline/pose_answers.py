"""Between answers and refined poses: an answer's angles as first guesses, and a refined pose as an answer's fields."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.geometry import compute_nearest_angles_deg
from viewfold.core.poses import ROTATIONS
from viewfold.core.results import Alternative, Answer
from viewfold.core.views import Frame
from viewfold.detection.learned.boxes import convert_to_corners
from viewfold.pipeline.posing import PosedCapture, PoseEstimator

if TYPE_CHECKING:
    from scipy.spatial.transform import RigidTransform

_UP = np.array([0.0, 0, 1])


@dataclass(frozen=True)
class AnswerRefiner:
    estimator: PoseEstimator
    closed_set: bool
    robot_from_camera: RigidTransform | None = None
    last_poses: dict[int, PosedCapture] = field(default_factory=dict)  # By track id. `write_pose` updates it.

    def estimate_pose(self, answer: Answer, named: Answer | Alternative, frame: Frame) -> PosedCapture:
        """Refine the object that `answer` or one of its alternatives names, in the answer's box.

        That object must have a shape. Their quaternions are for the robot's frame.
        """
        capture = self.estimator.find_capture(named)
        assert capture is not None and answer.box
        guesses: list[Answer | Alternative] = [answer, *(answer.alternatives or ())]
        rotations = [self._get_rotation(each, capture) for each in guesses if each.instance == named.instance]
        previous = self.last_poses.get(answer.track_id or 0)
        return self.estimator.estimate_pose(
            capture, frame, convert_to_corners(answer.box), answer.mask, rotations, previous
        )

    def write_pose(
        self, answer: Answer, posed: PosedCapture, compute_angles_deg: Callable[[Floats], Floats] | None = None
    ) -> Answer:
        """Return a `known` answer with this name and pose, or as `unknown` if its size is in conflict.

        compute_angles_deg: from camera_from_object to the answer's angles. By default `compute_nearest_angles_deg`.
        """
        from scipy.spatial.transform import Rotation

        if (reason := self.estimator.find_size_conflict(posed)) and not self.closed_set:
            kept = "familiarity", "box", "time_s", "position_m", "track_id", "is_cut_off", "object_count", "mask"
            return Answer(answer.image, "unknown", reason=reason, **{name: getattr(answer, name) for name in kept})
        if answer.track_id:
            self.last_poses[answer.track_id] = posed
        label_map, pose = self.estimator.label_map, posed.pose
        capture, space = label_map.captures[posed.capture], label_map.space
        rotation: Floats = pose.rotation @ _rotate_about_up(-capture.azimuth_offset_deg)
        angles_deg = compute_angles_deg(rotation) if compute_angles_deg else compute_nearest_angles_deg(space, rotation)
        fields: dict[str, Any] = dict(zip(space.angle_names, angles_deg.tolist(), strict=True))
        fields |= {"instance": capture.instance, "category": capture.category}
        fields["capture"] = capture.find_name(space, space.from_angles(angles_deg))
        fields["symmetry"] = pose.shape.symmetry.get_order(_UP)
        fields["uncertainty_deg"] = label_map.add_label_uncertainty_deg(pose.uncertainty_deg, posed.capture, -1)
        fields["alternatives"] = self._select_alternatives(answer.alternatives or [], posed)
        fields["contours_px"] = pose.project_outlines()
        if posed.is_metric:
            fields |= self._compute_metric_fields(posed)
            rotation = pose.camera_from_object[:3, :3]
        if posed.is_metric or space.has_roll or answer.quaternion_wxyz:
            oriented = Rotation.from_matrix(self._robot_rotation @ rotation, assume_valid=True)
            fields["quaternion_wxyz"] = tuple(oriented.as_quat(canonical=True, scalar_first=True).tolist())
            fields["axes_px"] = pose.project_axes(rotation)
        return replace(answer, **fields)

    @property
    def _robot_rotation(self) -> Floats:
        return np.eye(3) if self.robot_from_camera is None else self.robot_from_camera.as_matrix()[:3, :3]

    def _get_rotation(self, guess: Answer | Alternative, capture: int) -> Floats:
        """Return camera_from_shape."""
        from scipy.spatial.transform import Rotation

        label_map = self.estimator.label_map
        if guess.quaternion_wxyz:
            rotation = self._robot_rotation.T @ Rotation.from_quat(guess.quaternion_wxyz, scalar_first=True).as_matrix()
        else:
            elevations_deg = guess.elevation_deg, self.estimator.shapes[capture].elevation_deg
            elevation_deg = next(
                (each for each in elevations_deg if each is not None), label_map.reference.elevation_deg
            )
            quaternion = ROTATIONS.from_angles(np.array([guess.azimuth_deg, elevation_deg or 0, 0]))
            rotation = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
        return rotation @ _rotate_about_up(label_map.captures[capture].azimuth_offset_deg)

    def _compute_metric_fields(self, posed: PosedCapture) -> dict[str, Any]:
        pose = posed.pose
        assert pose.shape.radius_m
        matrices = {"camera_from_object": pose.camera_from_object}
        if self.robot_from_camera is not None:
            matrices["robot_from_object"] = self.robot_from_camera.as_matrix() @ pose.camera_from_object
        fields = {name: tuple(map(tuple, matrix.tolist())) for name, matrix in matrices.items()}
        uncertainty_m = pose.uncertainty_radii * pose.shape.radius_m
        for copy in self.estimator.list_copies(posed.capture) if pose.size_ratio is None else ():
            # A closed set names one of the sizes, and another would lie at another distance.
            difference_m = (self.estimator.shapes[copy].radius_m or 0) - pose.shape.radius_m
            uncertainty_m = max(uncertainty_m, abs(difference_m) * math.hypot(*pose.camera_from_shape[:, 3]))
        return fields | {"uncertainty_m": uncertainty_m}

    def _select_alternatives(self, alternatives: Sequence[Alternative], posed: PosedCapture) -> list[Alternative]:
        """Refinement has decided among the object's own poses and its copies. The others' axes may not be metric."""
        captures = self.estimator.label_map.captures
        decided = {captures[index].instance for index in (posed.capture, *self.estimator.list_copies(posed.capture))}
        kept = [each for each in alternatives if each.instance not in decided]
        return [replace(each, quaternion_wxyz=None) for each in kept] if posed.is_metric else kept


def _rotate_about_up(angle_deg: float) -> Floats:
    cosine, sine = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
