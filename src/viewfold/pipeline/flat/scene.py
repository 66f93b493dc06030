"""Answer for every flat part in a frame, or in each frame of a sequence."""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.core.results import Answer, Rejection
from viewfold.core.views import View, add_origin
from viewfold.detection.learned.boxes import compute_intersections, convert_to_corners
from viewfold.detection.learned.detector import require_colour
from viewfold.inspection.plane import Rectifier, WorkPlane
from viewfold.io.frames import read_frame
from viewfold.io.matrices import read_matrix
from viewfold.pipeline.decisions import REASONS, Policy
from viewfold.pipeline.flat.method import FlatParts, RectifiedParts
from viewfold.pipeline.flat.tracks import PartTracks
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.queries import get_view_name

if TYPE_CHECKING:
    from viewfold.inspection.matcher import Match

_CLOSED_SET_MARGIN = 2.0  # In log odds, below the threshold.
_CUT_OFF_MARGIN_PX = 1.5


class FlatScene:
    def __init__(
        self, parts: FlatParts, label_map: LabelMap, policy: Policy, plane: WorkPlane | None, keep_tracks: bool
    ) -> None:
        self._parts = parts
        self._label_map = label_map
        self._policy = policy
        self._plane = plane
        self._tracks = PartTracks() if keep_tracks else None
        self._rectifier: Rectifier | None = None

    def update(self, view: View) -> list[Answer]:
        frame = read_frame(view)
        image = require_colour(frame)
        if frame.intrinsics:
            frame.intrinsics.check_image_size(*image.shape[:2])
        lens = frame.intrinsics if frame.intrinsics and frame.intrinsics.distortion else None
        rectifier = Rectifier(self._plane, lens, (image.shape[1], image.shape[0]))
        self._rectifier = self._rectifier if rectifier == self._rectifier else rectifier  # It caches its geometry.
        parts = self._parts.prepare_parts(self._rectifier)
        min_log_odds = self._policy.threshold - _CLOSED_SET_MARGIN * self._policy.closed_set
        matches, other_corners = parts.matcher.find_parts(parts.rectifier.rectify_image(image), min_log_odds)
        answers = [self._answer_match(parts, match) for match in matches]
        for left, top, right, bottom in other_corners - (0, 0, 1, 1):
            outline = parts.rectifier.convert_to_frame(
                np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            )
            located = _locate_outline(outline, parts.rectifier.size, margin_px=(right - left + bottom - top) / 40)
            reason = "it is cut off by the frame" if located["is_cut_off"] else REASONS[Rejection.POOR_FIT]
            answers.append(Answer(None, "unknown", reason=reason, **located))
        for answer in answers:
            answer.image, answer.time_s = get_view_name(view), view.time_s
        if self._tracks:
            self._tracks.update(answers)
        return answers

    def select_answer(self, view: View) -> Answer:
        """Return the answer for the part in the view's box or, without one, for the most familiar part."""
        try:
            answers = self.update(view)
        except InputError as error:
            raise add_origin(error, view) from error
        count = len(answers)
        if view.box is not None and answers:
            corners = np.array([convert_to_corners(answer.box or (0, 0, 0, 0)) for answer in answers])
            [overlaps] = compute_intersections(convert_to_corners(view.box)[None], corners)
            overlaps /= compute_intersections(corners, corners).diagonal()
            answers = [answers[overlaps.argmax()]] if overlaps.max() > 0.5 else []
        if not answers:
            return Answer(get_view_name(view), "unknown", reason="no object was located", time_s=view.time_s)
        answers[0].object_count = count
        return answers[0]

    def _answer_match(self, parts: RectifiedParts, match: Match) -> Answer:
        rectifier = parts.rectifier
        contours = [rectifier.convert_to_frame(outline) for outline in match.outlines_px]
        fields = _locate_outline(np.vstack(contours), rectifier.size, 0)
        fields["familiarity"] = match.log_odds
        if match.is_face_down:
            name = self._label_map.captures[match.index].instance
            return Answer(
                None, "unknown", reason=f"it is the mirror image of {name}, which may lie face down", **fields
            )
        capture, symmetry = self._label_map.captures[match.index], match.template.symmetry
        azimuth_deg = (
            math.degrees(match.pose[0]) + self._parts.photos[match.index].azimuth_deg + capture.azimuth_offset_deg
        )
        period_deg = 360 / symmetry if symmetry else 360
        # Of the equivalent poses, the one with the least azimuth is given, so that answers are repeatable.
        reduced_deg = azimuth_deg % period_deg % period_deg if symmetry else 0.0
        turn = np.exp(1j * (match.pose[0] + math.radians(reduced_deg - azimuth_deg)))
        offset = complex(*parts.references_px[match.index]) * turn
        reference_px = match.pose[1:] + np.array([offset.real, offset.imag])
        uncertainty_deg, uncertainty_px = match.estimate_uncertainty(abs(offset))
        if scale_mm := rectifier.millimetres_per_pixel:
            fields["uncertainty_m"] = uncertainty_px * scale_mm / 1000
            fields["deviation_m"] = match.deviation_px * scale_mm / 1000
        if match.deviation_centre_px is not None:
            fields["deviation_at_px"] = _convert_point(rectifier, match.deviation_centre_px)
        return Answer(
            None,
            "known",
            capture.instance,
            capture.category,
            azimuth_deg=reduced_deg,
            uncertainty_deg=uncertainty_deg if symmetry else 0.0,
            confidence=1 / (1 + math.exp(-match.log_odds)),
            symmetry=symmetry,
            alternatives=[],
            capture=capture.names[0] if capture.names else None,
            position_px=_convert_point(rectifier, reference_px),
            position_m=rectifier.convert_to_metres(reference_px),
            centroid_px=_convert_point(rectifier, match.pose[1:]),
            centroid_m=rectifier.convert_to_metres(match.pose[1:]),
            deviation_px=match.deviation_px,
            contours_px=contours,
            **fields,
        )


def create_work_plane(pixel_size_mm: float | None, homography: Any) -> WorkPlane | None:
    """homography: a WorkPlane, a 3x3 matrix, or a file that `viewfold calibrate` wrote."""
    if pixel_size_mm is not None and homography is not None:
        raise InputError("a pixel size and a homography both give the millimetres; omit one.")
    if pixel_size_mm is not None:
        return WorkPlane.from_pixel_size(pixel_size_mm)
    if isinstance(homography, str | os.PathLike):
        return WorkPlane.from_matrix(*read_matrix(homography, 3))
    return homography if isinstance(homography, WorkPlane | None) else WorkPlane.from_matrix(homography)


def _convert_point(rectifier: Rectifier, pixel: Floats) -> tuple[float, float]:
    [[x, y]] = rectifier.convert_to_frame(pixel[None]).tolist()
    return x, y


def _locate_outline(pixels: Floats, size: tuple[int, int], margin_px: float) -> dict[str, Any]:
    xs, ys = pixels.T.tolist()
    left, top, right, bottom = min(xs), min(ys), max(xs) + 1, max(ys) + 1
    gap_px = min(left, top, size[0] - right, size[1] - bottom)
    return {
        "box": (left, top, right - left, bottom - top),
        "is_cut_off": bool(gap_px < _CUT_OFF_MARGIN_PX + margin_px),
    }
