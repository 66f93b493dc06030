"""Templates of similar size are searched together, on the coarsest level of the image pyramid that shows them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.inspection.search import CHECKED_POINT_COUNT, DIAMETER_CELLS, PROBE_COUNT, SearchTable, locate_probes
from viewfold.inspection.templates import Template

_MAX_SIZE_RATIO = 2.3  # Within a group.
_MIN_DIAMETER_PX = 30  # On the level that is searched.
_MIN_SMOOTHNESS = 0.6
_ANCHOR_SPACING_CELLS = 0.8
_SEED_SPACING = 0.35  # Of the smallest diameter.


class TemplateGroup(NamedTuple):
    indices: Ints  # Of its templates.
    level: int
    table: SearchTable
    points: list[Floats]  # All of each template's on that level.
    strength: float  # The median of the template with the weakest edges.

    @classmethod
    def from_templates(cls, templates: Sequence[Template], indices: Ints) -> Self:
        diameters_px = np.array([templates[index].diameter_px for index in indices])
        level = max(int(np.log2(diameters_px.min() / _MIN_DIAMETER_PX)), 0)
        cell_px = (diameters_px.max() / 2**level + 2) / DIAMETER_CELLS
        extracted = [templates[index].extract_points(level) for index in indices]
        anchors = [_select_anchors(points, smoothnesses, cell_px) for points, smoothnesses in extracted]
        points = [_order_evenly(each) for each, _ in extracted]
        probes = [
            locate_probes(a, np.resize(p, (PROBE_COUNT, 5)), cell_px) for a, p in zip(anchors, points, strict=True)
        ]
        table = SearchTable(
            np.vstack(anchors),
            np.repeat(np.arange(len(indices)), list(map(len, anchors))),
            np.vstack(probes),
            np.array([np.resize(each, (CHECKED_POINT_COUNT, 5)) for each in points]),
            float(cell_px),
            float(_SEED_SPACING * diameters_px.min() / 2**level),
        )
        return cls(indices, level, table, points, float(min(np.median(each[:, 4]) for each in points)))


def group_templates(templates: Sequence[Template]) -> list[TemplateGroup]:
    """Return the groups, of the largest templates first."""
    diameters_px = np.array([template.diameter_px for template in templates])
    groups, remaining = [], np.argsort(-diameters_px, kind="stable")
    while len(remaining):
        is_member = diameters_px[remaining] * _MAX_SIZE_RATIO > diameters_px[remaining[0]]
        groups.append(TemplateGroup.from_templates(templates, np.sort(remaining[is_member])))
        remaining = remaining[~is_member]
    return groups


def _select_anchors(points: Floats, smoothnesses: Floats, cell_px: float) -> Floats:
    """Return x, y and the normal's angle of the smoothest point in each square of a grid."""
    rows = np.argsort(-smoothnesses, kind="stable")
    rows = rows[smoothnesses[rows] >= _MIN_SMOOTHNESS * smoothnesses.max()]
    squares = np.floor(points[rows, :2] / (_ANCHOR_SPACING_CELLS * cell_px)) @ (1, 1j)
    anchors = points[rows[np.unique(squares, return_index=True)[1]]]
    return np.column_stack([anchors[:, :2], np.arctan2(anchors[:, 3], anchors[:, 2])])


def _order_evenly(points: Floats) -> Floats:
    """Return them so that every prefix is spread around the part."""
    by_angle = np.argsort(np.arctan2(points[:, 1], points[:, 0]), kind="stable")
    fractions = np.arange(len(points)) * 0.6180339887 % 1
    return points[by_angle[np.argsort(np.argsort(fractions))]]
