"""Find every flat part in an image: search, refine the candidates, and keep those that explain it best."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.inspection.alignment import align_points
from viewfold.inspection.deviation import Appearance, Comparison, compare_part, measure_deviation
from viewfold.inspection.edges import Edges, compute_contrast, detect_edges, shrink_image
from viewfold.inspection.groups import TemplateGroup, group_templates
from viewfold.inspection.leftovers import find_leftover_boxes
from viewfold.inspection.rotations import find_rotations
from viewfold.inspection.search import CERTAIN_FRACTION, mark_edges, try_seeds
from viewfold.inspection.templates import Template

_THRESHOLD_LIMITS = 0.15, 0.55  # Of the templates' edge strength. A frame may be darker than the photos.
_MAX_CANDIDATE_COUNT = 64  # Between two certain matches.
_RIVAL_MARGIN = 0.12  # In matched fraction. A candidate that is this near an accepted one is also examined.
_MIN_LEFTOVER_STRENGTH = 0.3
_MAX_DOUBTFUL_COUNT = 3  # Of the candidates that are examined at one place, besides near-certain ones.
_MAX_SHARED_AREA = 0.6  # Of the smaller of two parts.
_MIN_INSIDE_FRACTION = 0.5  # Of a part's edges, in the image.
_MIN_MATCHED_FRACTION = 0.42
_HIDDEN_WEIGHT = 0.5  # Of an edge that another part covers, against a matched one.
# The log odds of a match, from its matched fraction, and the fractions of its area that are missing and that deviate.
_SCORE_WEIGHTS, _SCORE_BIAS = (20.0, -40.0, -4.0), -11.0
_UNCERTAINTY_FACTOR = 3.0  # Neighbouring edges have correlated errors.
_MIN_CREDITED_LOG_ODDS, _MIN_NEIGHBOUR_LOG_ODDS, _CERTAIN_LOG_ODDS = -4.0, -1.0, 3.0
_MAX_NOISE_FRACTION = 0.002  # Of a good part's area, that deviates.
_SAME_ANGLE_COSINE = math.cos(math.radians(2))
_PADDING_PX = 16
_MIRROR_PENALTY = 0.5  # A part that equals its mirror image is face up.


class _Candidate(NamedTuple):
    template: Template
    angle: float
    x: float
    y: float
    fraction: float  # Of its edges that the search matched.
    is_accepted: bool = False


class Pyramid:
    def __init__(self, image: Pixels) -> None:
        self._levels = [image]

    def get_level(self, level: int) -> Pixels:
        while len(self._levels) <= level:
            self._levels.append(shrink_image(self._levels[-1], 1))
        return self._levels[level]


@dataclass(frozen=True, eq=False)
class Match:
    index: int  # Of its template among the trained ones.
    is_face_down: bool
    template: Template
    appearance: Appearance
    pose: Floats  # The clockwise angle in radians, and the centroid's pixel.
    offsets_px: Floats  # From `align_points`, of the template's fine points.
    comparison: Comparison
    log_odds: float
    deviation_px: float = 0.0
    deviation_centre_px: Floats | None = None

    @cached_property
    def outlines_px(self) -> list[Floats]:
        angle, x, y = self.pose.tolist()
        turn, centre = cmath.rect(1, angle), complex(x, y)
        return [(outline.view(complex) * turn + centre).view(float) for outline in self.template.outlines]

    @property
    def is_exact(self) -> bool:
        return self.comparison.deviating_fraction <= _MAX_NOISE_FRACTION

    @property
    def is_identical(self) -> bool:
        """Whether it shows its template's face, without a measurable deviation."""
        return not self.is_face_down and self.deviation_px <= self.template.tolerance_px

    def estimate_uncertainty(self, lever_px: float) -> tuple[float, float]:
        """Return the 90% bounds of the angle in degrees, and of a point this far from the centroid."""
        offsets_px = self.offsets_px[self.offsets_px < self.template.tolerance_px]
        variance = _UNCERTAINTY_FACTOR**2 * float(offsets_px @ offsets_px) * len(self.offsets_px) / len(offsets_px) ** 2
        by_angle, by_position = (variance * each for each in self.template.unit_variances)
        lever_px = lever_px if self.template.symmetry else 0
        return min(math.degrees(by_angle**0.5), 180), math.sqrt(by_position + by_angle * lever_px**2)

    def draw_mask(self, to_target: Floats, size: tuple[int, int]) -> Bools:
        """Return its silhouette. to_target: the 2x3 matrix from the image's pixels to the mask's."""
        polygons = [
            np.rint((each @ to_target[:, :2].T + to_target[:, 2]) * 16).astype(np.int32) for each in self.outlines_px
        ]
        return np.asarray(cv2.fillPoly(np.zeros(size[::-1], np.uint8), polygons, [1], shift=4)).view(bool)

    def draw_on(self, other: Match) -> Bools | None:
        """Return its silhouette on the other's appearance; None if they are far apart."""
        if (
            math.dist(self.pose[1:].tolist(), other.pose[1:].tolist())
            > self.template.reach_px + other.template.reach_px
        ):
            return None
        to_other = cv2.invertAffineTransform(other.appearance.map_to_frame(other.pose))
        return self.draw_mask(np.asarray(to_other, float), other.appearance.zones.shape[::-1])


class PartMatcher:
    """It is immutable but for its caches, so threads may share it."""

    def __init__(self, templates: Sequence[Template]) -> None:
        self.templates = [*templates, *(template.mirror() for template in templates)]
        self._trained_count = len(templates)
        self._groups = group_templates(self.templates)
        self._strength = min(group.strength for group in self._groups)
        diameters_px = [template.diameter_px for template in templates]
        self._diameter_range_px = min(diameters_px), max(diameters_px)
        self._appearances: dict[int, Appearance] = {}
        self._is_mirror_symmetric: dict[int, bool] = {}

    def find_parts(self, image: Pixels, min_log_odds: float) -> tuple[list[Match], Floats]:
        """Return the parts, best first, and the corners of anything else that may be a part."""
        examined, edges = self._examine_image(image)
        distinct = _select_distinct(_credit_hidden_edges(examined), min_log_odds)
        kept = [match for match in distinct if not any(_is_hole(match, other) for other in distinct)]
        level, outlines = self._groups[-1].level, [outline for match in kept for outline in match.outlines_px]
        leftovers = find_leftover_boxes(
            edges[level], level, _MIN_LEFTOVER_STRENGTH * self._strength, outlines, *self._diameter_range_px
        )
        return _measure_deviations(kept), leftovers

    def list_matches(self, image: Pixels) -> list[Match]:
        """Return every template's good matches, however they overlap."""
        return [_measure_deviations([match])[0] for match in self._examine_image(image)[0]]

    def _examine_image(self, image: Pixels) -> tuple[list[Match], dict[int, Edges]]:
        """Return the candidates that no clearly better one covers, and the edges of each searched level."""
        pyramid = Pyramid(image)
        limits = _THRESHOLD_LIMITS[0] * self._strength, _THRESHOLD_LIMITS[1] * self._strength
        levels = {group.level for group in self._groups}
        edges = {level: detect_edges(compute_contrast(pyramid.get_level(level)), limits) for level in levels}
        matches: list[Match] = []
        examined: list[_Candidate] = []

        def examine_row(row: Floats) -> bool:
            """Return whether it is a new match without a deviation, which no other pose or template can beat."""
            index, *values = row.tolist()
            candidate = _Candidate(self.templates[int(index)], *values)
            if _is_redundant(candidate, examined):
                return False
            match = self._examine_candidate(pyramid, int(index), np.array(values[:3]))
            examined.append(candidate._replace(is_accepted=match is not None and match.log_odds > 0))
            matches.extend([match] if match else [])
            return match is not None and match.is_exact

        candidates = np.vstack(
            [
                _search_group(each, pyramid.get_level(each.level), edges[each.level], examine_row)
                for each in self._groups
            ]
        )
        for row in candidates[np.argsort(-candidates[:, 4], kind="stable")]:
            examine_row(row)
        if not any(map(self._is_doubtful, matches)):
            return matches, edges
        doubtful = filter(self._is_doubtful, _select_distinct(matches, _MIN_NEIGHBOUR_LOG_ODDS))
        return matches + [rival for match in doubtful for rival in self._examine_rotations(pyramid, match)], edges

    def _is_doubtful(self, match: Match) -> bool:
        """Return whether its part may fit as well at another angle, or on its other face."""
        if not (match.is_exact and match.is_face_down):
            return not match.is_exact
        if match.index not in self._is_mirror_symmetric:
            photo = self.templates[match.index]
            pyramid = Pyramid(np.pad(photo.image, [(_PADDING_PX, _PADDING_PX)] * 2 + [(0, 0)], "edge"))
            own = self._examine_candidate(pyramid, match.index, np.append(0, photo.centroid_px + _PADDING_PX))
            rivals = self._examine_rotations(pyramid, own) if own else []
            self._is_mirror_symmetric[match.index] = any(
                each.is_face_down and each.log_odds > _CERTAIN_LOG_ODDS for each in rivals
            )
        return self._is_mirror_symmetric[match.index]

    def _examine_rotations(self, pyramid: Pyramid, match: Match) -> list[Match]:
        """Return the matches of its part's two faces at the other angles that fit."""
        angle, x, y = match.pose.tolist()
        direct, mirrored = find_rotations(match.appearance, match.comparison)
        candidates = [(match.is_face_down, each) for each in direct if math.cos(each) < _SAME_ANGLE_COSINE]
        candidates += [(not match.is_face_down, each) for each in mirrored]
        rivals = (
            self._examine_candidate(
                pyramid, match.index + is_face_down * self._trained_count, np.array([angle + offset, x, y])
            )
            for is_face_down, offset in candidates
        )
        return [rival for rival in rivals if rival]

    def _examine_candidate(self, pyramid: Pyramid, index: int, pose: Floats) -> Match | None:
        template = self.templates[index]
        offsets_px = np.zeros(len(template.fine_points))
        steps_px = np.array([2.0**template.fine_level, 1] if template.fine_level else [1.0])
        align_points(pyramid.get_level(0), template.fine_points, steps_px, pose, offsets_px)
        inside_count = np.count_nonzero(offsets_px == offsets_px)
        matched_count = np.count_nonzero(offsets_px < template.tolerance_px)
        # Edges outside the image count half as missing, so that a sliver of a part does not match anything.
        fraction = 2 * matched_count / (inside_count + len(offsets_px))
        if inside_count < _MIN_INSIDE_FRACTION * len(offsets_px) or fraction < _MIN_MATCHED_FRACTION:
            return None
        if index not in self._appearances:
            self._appearances[index] = Appearance.from_template(template)
        appearance = self._appearances[index]
        comparison = compare_part(appearance, pyramid.get_level(appearance.level), pose)
        is_face_down = index >= self._trained_count
        evidence = fraction, comparison.missing_fraction, comparison.deviating_fraction
        log_odds = math.sumprod(evidence, _SCORE_WEIGHTS) + _SCORE_BIAS - _MIRROR_PENALTY * is_face_down
        return Match(
            index % self._trained_count, is_face_down, template, appearance, pose, offsets_px, comparison, log_odds
        )


def _search_group(group: TemplateGroup, image: Pixels, edges: Edges, is_exact: Callable[[Floats], bool]) -> Floats:
    """Return rows of a template's index, a pose at full resolution and a matched fraction.

    is_exact: examines a row. The edges of an exact match are not searched further.
    """
    seeds = np.argsort(-edges.strengths * edges.smoothnesses**3)
    is_used = edges.smoothnesses < 0.5
    found, buffer = [np.zeros((0, 5))], np.zeros((_MAX_CANDIDATE_COUNT, 5))
    while len(seeds):
        passed_count, count = try_seeds(image, edges, group.table, seeds, is_used, buffer)
        seeds = seeds[passed_count:]
        rows = buffer[:count].copy()
        rows[:, 0] = group.indices[rows[:, 0].astype(int)]
        rows[:, 2:4] = (rows[:, 2:4] + 0.5) * 2**group.level - 0.5
        found.append(rows)
        if count and rows[best := rows[:, 4].argmax(), 4] >= CERTAIN_FRACTION and is_exact(rows[best]):
            mark_edges(edges, group.points[int(buffer[best, 0])], buffer[best, 1:4], is_used)
    return np.vstack(found)


def _is_redundant(candidate: _Candidate, examined: Sequence[_Candidate]) -> bool:
    """Return whether it repeats an examined candidate, or lies on some that are clearly better."""
    template, near_count = candidate.template, 0
    for other in examined:
        distance = math.hypot(candidate.x - other.x, candidate.y - other.y) / template.diameter_px
        if distance < 0.3:
            is_aligned = (
                other.template is template and math.cos(template.symmetry * (candidate.angle - other.angle)) > 0.99
            )
            if (is_aligned and distance < 0.05) or (
                other.is_accepted and candidate.fraction < other.fraction - _RIVAL_MARGIN
            ):
                return True
            near_count += 1
    return near_count >= _MAX_DOUBTFUL_COUNT and candidate.fraction < CERTAIN_FRACTION


def _credit_hidden_edges(matches: list[Match]) -> list[Match]:
    """Raise the score of each match for its missing edges that a plausible neighbour covers."""
    neighbours = [match for match in matches if match.log_odds > _MIN_NEIGHBOUR_LOG_ODDS]
    credited = []
    for match in matches:
        hidden_count = 0
        if _MIN_CREDITED_LOG_ODDS < match.log_odds < _CERTAIN_LOG_ODDS:
            is_missing = match.offsets_px > match.template.tolerance_px
            appearance = match.appearance
            points = match.template.fine_points[is_missing, :2] / 2**appearance.level + appearance.centroid_px
            columns, rows = np.rint(points).astype(int).clip(0, np.subtract(appearance.zones.shape[::-1], 1)).T
            masks = (other.draw_on(match) for other in neighbours if not _is_same_part(match, other))
            hidden_count = max((int(mask[rows, columns].sum()) for mask in masks if mask is not None), default=0)
        credit = _SCORE_WEIGHTS[0] * _HIDDEN_WEIGHT * hidden_count / len(match.offsets_px)
        credited.append(replace(match, log_odds=match.log_odds + credit) if credit else match)
    return credited


def _select_distinct(matches: list[Match], min_log_odds: float) -> list[Match]:
    """Return the best match of each part, best first."""
    kept: list[Match] = []
    for match in sorted(matches, key=lambda each: -each.log_odds):
        if match.log_odds >= min_log_odds and not any(_is_same_part(match, other) for other in kept):
            kept.append(match)
    return kept


def _is_hole(match: Match, other: Match) -> bool:
    """Return whether it lies within `other`, and has that part's two colours exchanged. Edges match either way."""
    if match is other or math.dist(match.pose[1:].tolist(), other.pose[1:].tolist()) > other.template.reach_px:
        return False
    inner, outer = match.comparison, other.comparison
    is_reversed = (inner.colour - inner.background) @ (outer.colour - outer.background) < 0
    is_surrounded = math.dist(inner.background, outer.colour) < math.dist(inner.background, outer.background)
    return bool(is_reversed and is_surrounded and match.template.diameter_px < other.template.diameter_px)


def _is_same_part(first: Match, second: Match) -> bool:
    smaller, larger = sorted((first, second), key=lambda match: match.template.diameter_px)
    covered = larger.draw_on(smaller)
    coverage = smaller.appearance.coverage
    return covered is not None and bool(coverage[covered].sum() > _MAX_SHARED_AREA * coverage.sum())


def _measure_deviations(matches: list[Match]) -> list[Match]:
    measured = []
    for match in matches:
        masks = [mask for other in matches if other is not match and (mask := other.draw_on(match)) is not None]
        others = np.any(masks, axis=0) if masks else None
        deviation_px, centre = measure_deviation(match.appearance, match.comparison.errors, others)
        centre_px = None if centre is None else match.appearance.map_to_frame(match.pose) @ np.append(centre, 1)
        measured.append(
            match if centre is None else replace(match, deviation_px=deviation_px, deviation_centre_px=centre_px)
        )
    return measured
