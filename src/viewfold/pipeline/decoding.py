"""From a method's hypotheses to answers: names and angles. This is the only place that builds answers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.results import Alternative, Answer, Detection, Hypotheses, Posterior, Rejection
from viewfold.pipeline.decisions import REASONS, Decision
from viewfold.pipeline.extraction import Observation
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.reference_view import Rays

type PoseConverter = Callable[[Floats, Ints], tuple[Floats, Floats]]
"""From angles for a virtual camera's axes, and the query row of each, to an answer's angles and quaternions."""

_MIN_ALTERNATIVE_PROBABILITY = 0.02
_DUPLICATE_POSE_DEG = 15.0


def decode_answers(
    label_map: LabelMap,
    observations: Sequence[Observation],
    hypotheses: Hypotheses | None,
    decisions: Sequence[Decision],
    convert_poses: PoseConverter | None = None,
) -> list[Answer]:
    """Return an answer for each observation. Those without an error have a row of hypotheses and a decision each."""
    decoder = _Decoder(label_map, [each.ray for each in observations if not each.error], convert_poses)
    inferred = iter(decoder.decode_fields(hypotheses, decisions) if hypotheses else ())
    answers = []
    for image, time_s, detection, error in observations:
        fields: dict[str, Any] = {"status": "error", "error": error} if error else next(inferred)
        if fields["status"] == "unknown":
            fields["reason"] = _explain_rejection(detection, fields["reason"])
        if detection:
            fields["box"] = detection.box
            fields["mask"] = detection.mask
            fields["track_id"] = detection.track_id
            fields["position_m"] = detection.position_m
            fields["is_cut_off"] = detection.is_cut_off
            fields["object_count"] = detection.object_count
            if detection.is_cut_off and fields.get("uncertainty_deg"):
                fields["uncertainty_deg"] = 180.0  # Calibration has whole objects only, so it bounds no such error.
        answers.append(Answer(image, time_s=time_s, **fields))
    return answers


def _explain_rejection(detection: Detection | None, method_reason: str | None) -> str:
    if detection is None:
        return "no object was located"
    return "it is cut off by the frame" if detection.is_cut_off else method_reason or REASONS[Rejection.POOR_FIT]


class _Decoder(NamedTuple):
    label_map: LabelMap
    rays: Rays  # For each row of hypotheses.
    convert_poses: PoseConverter | None

    def decode_fields(self, hypotheses: Hypotheses, decisions: Sequence[Decision]) -> list[dict[str, Any]]:
        """Return the keyword arguments of `Answer` that each row of hypotheses determines."""
        posterior, space = hypotheses.posterior, self.label_map.space
        pose_captures = hypotheses.captures if posterior is None else posterior.captures[:, 0]
        poses = self._decode_poses(hypotheses.poses, pose_captures, hypotheses.categories, np.arange(len(decisions)))
        rows: list[dict[str, Any]] = []
        for row, (status, has_instance, confidence, familiarity, reason) in enumerate(decisions):
            fields: dict[str, Any] = {"status": status, "confidence": confidence, "familiarity": familiarity}
            rows.append(fields)
            if status == "unknown":
                fields["reason"] = reason
                continue
            capture = self.label_map.captures[hypotheses.captures[row]]
            fields |= poses[row]
            fields["instance"] = capture.instance if has_instance else None
            fields["category"] = self.label_map.get_category_label(hypotheses.categories[row])
            fields["capture"] = capture.find_name(space, hypotheses.poses[row]) if status == "known" else None
            if posterior is None:
                continue
            fields["alternatives"] = self._decode_alternatives(posterior, row, confidence or 0, status == "similar")
            if space.has_pose:
                uncertainty_deg = self.label_map.add_label_uncertainty_deg(
                    posterior.uncertainty_deg.item(row), pose_captures[row], hypotheses.categories[row]
                )
                fields["uncertainty_deg"] = None if math.isnan(uncertainty_deg) else uncertainty_deg
                fields["symmetry"] = posterior.symmetries.item(row)
        return rows

    def _decode_alternatives(
        self, posterior: Posterior, row: int, confidence: float, is_category_answer: bool
    ) -> list[Alternative]:
        """Return the probable hypotheses, less those that repeat a better one up to the object's symmetry."""
        if posterior.probabilities[row, 1] < _MIN_ALTERNATIVE_PROBABILITY:
            return []
        likely = row, slice(int((posterior.probabilities[row] >= _MIN_ALTERNATIVE_PROBABILITY).sum()))
        captures, categories, poses = posterior.captures[likely], posterior.categories[likely], posterior.poses[likely]
        instances = [self.label_map.captures[capture].instance if captures.min() >= 0 else None for capture in captures]
        names = list(zip(instances, map(self.label_map.get_category_label, categories), strict=True))
        has_same_name = np.array([[name == other for other in names] for name in names])
        orders = np.where(has_same_name[0], posterior.symmetries[row], 1)
        distances_deg = self.label_map.space.compute_symmetric_distance_deg(poses[:, None], poses, orders)
        originals = (has_same_name & (distances_deg < _DUPLICATE_POSE_DEG)).argmax(axis=1)
        if not originals.any():
            return []
        fields = self._decode_poses(poses, captures, categories, np.full(len(poses), row))
        # The poses of the best name share its confidence, and the other names at most the rest.
        name_probability = posterior.name_probabilities[row]
        scale = confidence / name_probability
        is_best_name = has_same_name[0] | ((categories == categories[0]) & is_category_answer)
        scales = np.where(is_best_name, scale, min(scale, (1 - confidence) / max(1 - name_probability, 1e-9)))
        masses = np.bincount(originals, scales * posterior.probabilities[likely]).tolist()
        return [
            Alternative(names[rank][0], names[rank][1], masses[rank], **fields[rank])
            for rank in sorted(set(originals.tolist()) - {0})
        ]

    def _decode_poses(self, poses: Floats, captures: Ints, categories: Ints, rows: Ints) -> list[dict[str, Any]]:
        """Return each pose's fields, from the zero of azimuth of its capture or, where that is -1, of its category."""
        label_map, space = self.label_map, self.label_map.space
        pairs = zip(captures.tolist(), categories.tolist(), strict=True)
        owners = [
            label_map.captures[capture] if capture >= 0 else label_map.categories[category]
            for capture, category in pairs
        ]
        if any(offsets_deg := [owner.azimuth_offset_deg for owner in owners]):
            poses = space.rotate_azimuth(poses, np.array(offsets_deg))
        poses = label_map.reference.convert_to_camera(space, poses, [self.rays[row] for row in rows.tolist()])
        angles_deg = space.to_angles(poses)
        if fixed := [index for index, owner in enumerate(owners) if owner.elevation_deg is not None]:
            angles_deg[fixed, 1] = [owners[index].elevation_deg for index in fixed]
            poses = space.from_angles(angles_deg)
        quaternions = space.to_quaternions(poses)
        if self.convert_poses and space.has_pose:
            angles_deg, quaternions = self.convert_poses(angles_deg, rows)
        fields: list[dict[str, Any]] = [dict(zip(space.angle_names, row, strict=True)) for row in angles_deg.tolist()]
        if quaternions is not None:
            for pose_fields, quaternion in zip(fields, quaternions.tolist(), strict=True):
                pose_fields["quaternion_wxyz"] = tuple(quaternion)
        return fields
