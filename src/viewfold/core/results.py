"""The values that flow from a frame to its answer: `Detection`, `Hypotheses` and `Answer`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.views import Box, Ray

Status = Literal["known", "similar", "unknown", "error"]
type RigidMatrix = tuple[tuple[float, ...], ...]  # 4x4, as rows, in metres.

_UNLISTED_FIELDS = "mask", "contours_px", "axes_px", "centroid_px", "centroid_m"


class Rejection(IntEnum):
    """Why a query is unknown, if it is."""

    POOR_FIT = 0
    AMBIGUOUS = 1
    IGNORED = 2
    UNTRAINED_POSE = 3


@dataclass(frozen=True, eq=False)
class Detection:
    """The location of one object in a frame."""

    box: Box | None  # None for the whole image.
    mask: Bools | None = field(default=None, repr=False)  # At the frame's size.
    track_id: int | None = None  # From 1, and constant for an object over a sequence.
    is_cut_off: bool | None = None  # Whether the object reaches the edge of the field of view.
    ray: Ray | None = None  # Through the box's centre, if the frame has intrinsics.
    object_count: int | None = None  # How many objects the detector saw in the frame, if it answers for only one.

    @property
    def position_m(self) -> tuple[float, float, float] | None:
        return None


class Posterior(NamedTuple):
    """What a calibrated method adds to its best hypothesis. Every array has a row for each query."""

    familiarity: Floats  # The score: the log odds that the best instance is the true one.
    instance_logits: Floats  # The log odds of any trained instance.
    category_logits: Floats  # The log odds that the best category is the true one; -inf if `similar` is not offered.
    confidences: Floats  # The probability of the name: the instance if it is known, and else the category.
    name_probabilities: Floats  # The same within `probabilities`, which is the confidence in a closed set.
    rejections: Ints
    symmetries: Ints
    uncertainty_deg: Floats
    is_category_level: Bools  # Whether the hypotheses are of categories, and so say little about the instance.
    branches: Ints  # The index of the sub-model that answered. Only the method interprets it.
    captures: Ints  # This and later arrays are (query_count, hypothesis_count), best first. -1 is a category's mean.
    categories: Ints
    poses: Floats
    probabilities: Floats  # Given a closed set; 0 where there are fewer hypotheses.
    radii_deg: Floats  # The uncertainty of each hypothesis, given that it is the correct one.

    @classmethod
    def create_empty(cls, query_count: int, hypothesis_count: int, coordinate_count: int) -> Posterior:
        """Return uninitialised arrays. coordinate_count: of a pose."""
        shape = query_count, hypothesis_count
        return cls(
            familiarity=np.empty(query_count),
            instance_logits=np.empty(query_count),
            category_logits=np.empty(query_count),
            confidences=np.empty(query_count),
            name_probabilities=np.empty(query_count),
            rejections=np.empty(query_count, int),
            symmetries=np.empty(query_count, int),
            uncertainty_deg=np.empty(query_count),
            is_category_level=np.empty(query_count, bool),
            branches=np.empty(query_count, int),
            captures=np.empty(shape, int),
            categories=np.empty(shape, int),
            poses=np.empty((*shape, coordinate_count)),
            probabilities=np.empty(shape),
            radii_deg=np.empty(shape),
        )


@dataclass(frozen=True)
class Hypotheses:
    """The best hypothesis for each query, however improbable, with the posterior if the method is calibrated."""

    captures: Ints
    categories: Ints  # -1 for none.
    poses: Floats
    is_known: Bools  # False for anything but a trained instance.
    posterior: Posterior | None = None

    def __getitem__(self, rows: Ints) -> Hypotheses:
        posterior = self.posterior and Posterior._make(column[rows] for column in self.posterior)
        return Hypotheses(self.captures[rows], self.categories[rows], self.poses[rows], self.is_known[rows], posterior)

    @classmethod
    def concatenate(cls, parts: Sequence[Hypotheses]) -> Hypotheses:
        columns = zip(*((part.captures, part.categories, part.poses, part.is_known) for part in parts), strict=True)
        captures, categories, poses, is_known = map(np.concatenate, columns)
        posteriors = [part.posterior for part in parts if part.posterior]
        posterior = Posterior._make(map(np.concatenate, zip(*posteriors, strict=True))) if posteriors else None
        return cls(captures, categories, poses, is_known, posterior)


@dataclass(slots=True)
class Alternative:
    """Another object or pose that the image may show."""

    instance: str | None
    category: str | None
    probability: float
    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    roll_deg: float | None = None
    quaternion_wxyz: tuple[float, float, float, float] | None = None


@dataclass(slots=True)
class Answer:
    """The result for one query. The manual explains each field. Those not learned or calibrated are None."""

    image: str | None
    status: Status
    instance: str | None = None
    category: str | None = None
    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    roll_deg: float | None = None
    quaternion_wxyz: tuple[float, float, float, float] | None = None
    uncertainty_deg: float | None = None
    confidence: float | None = None
    familiarity: float | None = None
    symmetry: int | None = None
    alternatives: list[Alternative] | None = None
    box: Box | None = None
    capture: str | None = None
    time_s: float | None = None
    position_m: tuple[float, float, float] | None = None
    track_id: int | None = None
    error: str | None = None
    is_cut_off: bool | None = None
    reason: str | None = None
    object_count: int | None = None
    camera_from_object: RigidMatrix | None = None
    robot_from_object: RigidMatrix | None = None
    uncertainty_m: float | None = None
    position_px: tuple[float, float] | None = None
    deviation_px: float | None = None
    deviation_m: float | None = None
    deviation_at_px: tuple[float, float] | None = None
    passed: bool | None = None
    failure: str | None = None
    model_id: str | None = field(default=None, compare=False)
    # The remaining fields are not in JSON.
    mask: Bools | None = field(default=None, repr=False, compare=False)  # In a scene, at the frame's size.
    contours_px: list[Floats] | None = field(default=None, repr=False, compare=False)  # Of a refined pose.
    axes_px: Floats | None = field(default=None, repr=False, compare=False)  # Its centre, then x, y and z: (4, 2).
    centroid_px: tuple[float, float] | None = field(default=None, repr=False)  # What a flat part is symmetric about.
    centroid_m: tuple[float, float, float] | None = field(default=None, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the JSON object that `--json` prints."""
        fields: dict[str, Any] = {name: getattr(self, name) for name in self.__slots__ if name not in _UNLISTED_FIELDS}
        alternatives = None if self.alternatives is None else list(map(asdict, self.alternatives))
        return fields | {"alternatives": alternatives}

    def __str__(self) -> str:
        if self.passed is None:
            return self._format_text()
        if self.passed or self.status != "known":
            return f"{'PASS' if self.passed else 'FAIL'}: {self._format_text()}"
        return f"FAIL ({self.failure}): {self._format_text()}"

    def _format_text(self) -> str:
        count = f"; the frame shows {self.object_count} objects" if (self.object_count or 0) > 1 else ""
        if self.reason:
            return f"{self.status} ({self.reason}){count}"
        if self.status in ("unknown", "error"):
            return self.error or self.status
        name = f"a new {self.category}" if self.status == "similar" else str(self.instance)
        if self.status == "known" and self.category:
            name += f" ({self.category})"
        if self.capture not in (None, self.instance):
            name += f" as in capture {self.capture}"
        phrases = [name, *_format_angles(self, has_azimuth=self.symmetry != 0)]
        if self.uncertainty_deg is not None and len(phrases) > 1:
            radius = f"{self.uncertainty_deg:.{1 if self.position_px is None else 2}f}°"
            phrases[-1] += f" ±{radius}" if len(phrases) == 2 else f" (all within {radius})"
        if matrix := self.robot_from_object or self.camera_from_object:
            origin = " ".join(f"{row[3]:z.4f}" for row in matrix[:3])
            phrases.append(f"origin {origin} m ±{1000 * (self.uncertainty_m or 0):.1f} mm")
        if self.deviation_px is not None:
            length = f"{self.deviation_px:.1f} px" if self.deviation_m is None else f"{1000 * self.deviation_m:.2f} mm"
            phrases.append(f"deviation {length}")
        if self.symmetry not in (None, 1):
            phrases.append(f"{self.symmetry}-fold symmetric" if self.symmetry else "round: its azimuth means nothing")
        if self.confidence is not None:
            phrases.append(f"confidence {self.confidence:.0%}")
        if self.is_cut_off:
            phrases.append("cut off by the frame")
        text = ", ".join(phrases)
        for alternative in (self.alternatives or [])[:2]:
            phrases = [str(alternative.instance or alternative.category), *_format_angles(alternative)]
            text += f"; or {', '.join(phrases)} ({alternative.probability:.0%})"
        return text + count


def _format_angles(pose: Answer | Alternative, has_azimuth: bool = True) -> list[str]:
    digits = 2 if isinstance(pose, Answer) and pose.position_px else 1
    azimuth_deg = round(pose.azimuth_deg, digits) % 360 if has_azimuth and pose.azimuth_deg is not None else None
    angles = {"azimuth": azimuth_deg, "elevation": pose.elevation_deg, "roll": pose.roll_deg}
    return [f"{name} {angle:z.{digits}f}°" for name, angle in angles.items() if angle is not None]
