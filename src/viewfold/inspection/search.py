"""Rough poses of many templates at once.

An edge pixel of the image, with its normal, fixes a template's pose once it is paired with one of the template's
anchors. So the edges around such a seed are drawn on a grid in the seed's own axes, and each anchor has a list of the
cells where its template's other edges would be. Its score is one table look-up for each.
"""

import math
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.jit import compile_kernel
from viewfold.inspection.alignment import align_points
from viewfold.inspection.edges import Edges

GRID_SIDE, DIAMETER_CELLS, ORIENTATION_COUNT = 64, 29, 8
PROBE_COUNT, CHECKED_POINT_COUNT = 48, 48
_EARLY_PROBE_COUNT, _MIN_EARLY_HIT_COUNT = 12, 6
_MIN_HIT_FRACTION, _MIN_RELATIVE_HITS = 0.45, 0.8  # The second is of the seed's best anchor.
_MAX_RIVAL_COUNT = 5  # For one seed.
_MIN_MATCHED_FRACTION, CERTAIN_FRACTION = 0.44, 0.9
_TOLERANCE_CELLS = 0.35
_REVERSED = 256  # A cell's flag for the seed's opposite normal. Sums of it and of 1 stay apart.


class SearchTable(NamedTuple):
    """Templates of similar size, in the pixels of one level of the image pyramid."""

    anchors: Floats  # x, y and the normal's angle.
    anchor_templates: Ints
    probes: Ints  # (anchor_count, PROBE_COUNT): flat indices of the grid.
    points: Floats  # (template_count, CHECKED_POINT_COUNT, 5), to verify a pose.
    cell_px: float
    seed_spacing_px: float


def locate_probes(anchors: Floats, points: Floats, cell_px: float) -> Ints:
    """Return the grid's index of each point for each anchor: (len(anchors), len(points))."""
    offsets = (points[:, :2] @ (1, 1j) - (anchors[:, :2] @ (1, 1j))[:, None]) * np.exp(-1j * anchors[:, 2:]) / cell_px
    columns, rows = (np.floor(each + GRID_SIDE / 2).clip(0, GRID_SIDE - 1) for each in (offsets.real, offsets.imag))
    angles = np.arctan2(points[:, 3], points[:, 2]) - anchors[:, 2:]
    orientations = np.rint(angles / np.pi * ORIENTATION_COUNT) % ORIENTATION_COUNT
    return ((rows * GRID_SIDE + columns) * ORIENTATION_COUNT + orientations).astype(np.uint16)


@compile_kernel
def try_seeds(
    image: Pixels, edges: Edges, table: SearchTable, seeds: Ints, is_used: Bools, candidates: Floats
) -> tuple[int, int]:
    """Try seeds until one gives a certain match, so that the caller can mark that part's edges as used.

    candidates: receives rows of a template's index, a pose and a matched fraction.
    Returns the number of seeds that were passed, and of candidates.
    """
    grid = np.zeros(GRID_SIDE**2 * ORIENTATION_COUNT, np.uint16)
    scores, anchors = np.zeros(len(table.points), np.int64), np.zeros(len(table.points), np.int64)
    count = 0
    for position in range(len(seeds)):
        seed = seeds[position]
        if is_used[seed]:
            continue
        _draw_neighbours(edges, seed, table, grid, is_used)
        _score_anchors(table, grid, scores, anchors)
        added, best_fraction = _verify_anchors(image, edges, seed, table, scores, anchors, candidates[count:])
        count += added
        if best_fraction >= CERTAIN_FRACTION or count + _MAX_RIVAL_COUNT > len(candidates):
            return position + 1, count
    return len(seeds), count


@compile_kernel
def _draw_neighbours(edges: Edges, seed: int, table: SearchTable, grid: Ints, is_used: Bools) -> None:
    """Flag the four nearest cells and two nearest orientations of each edge. Mark the seed's neighbours as used."""
    for index in range(len(grid)):
        grid[index] = 0
    points, reach_px = edges.points, DIAMETER_CELLS * table.cell_px
    cosine, sine = math.cos(edges.angles[seed]) / table.cell_px, math.sin(edges.angles[seed]) / table.cell_px
    start = seed
    while start and points[seed, 1] - points[start - 1, 1] < reach_px:
        start -= 1
    for index in range(start, len(points)):
        x, y = points[index, 0] - points[seed, 0], points[index, 1] - points[seed, 1]
        if y > reach_px:
            break
        if x * x + y * y > reach_px**2:
            continue
        is_used[index] |= x * x + y * y < table.seed_spacing_px**2
        column, row = int(cosine * x + sine * y + (GRID_SIDE - 1) / 2), int(cosine * y - sine * x + (GRID_SIDE - 1) / 2)
        orientation = int(((edges.angles[index] - edges.angles[seed]) / np.pi + 2) * ORIENTATION_COUNT)
        for corner in range(8):
            cell = (row + corner // 4) * GRID_SIDE + column + corner // 2 % 2
            layer = (orientation + corner % 2) % ORIENTATION_COUNT
            grid[cell * ORIENTATION_COUNT + layer] |= 1
            grid[(GRID_SIDE**2 - 1 - cell) * ORIENTATION_COUNT + layer] |= _REVERSED


@compile_kernel
def _score_anchors(table: SearchTable, grid: Ints, scores: Ints, anchors: Ints) -> None:
    """Write each template's most hits, and twice the index of that anchor, plus 1 if its normal is reversed."""
    for template in range(len(scores)):
        scores[template] = 0
    probes = table.probes
    for anchor in range(len(probes)):
        total = 0
        for probe in range(_EARLY_PROBE_COUNT):
            total += grid[probes[anchor, probe]]
        if max(total % _REVERSED, total // _REVERSED) < _MIN_EARLY_HIT_COUNT:
            continue
        for probe in range(_EARLY_PROBE_COUNT, PROBE_COUNT):
            total += grid[probes[anchor, probe]]
        direct, reverse, template = total % _REVERSED, total // _REVERSED, table.anchor_templates[anchor]
        if max(direct, reverse) > scores[template]:
            scores[template], anchors[template] = max(direct, reverse), 2 * anchor + (reverse > direct)


@compile_kernel
def _verify_anchors(
    image: Pixels, edges: Edges, seed: int, table: SearchTable, scores: Ints, anchors: Ints, candidates: Floats
) -> tuple[int, float]:
    """Align the best templates, and write those that match. Return their number, and their best matched fraction."""
    steps_px, offsets_px = np.zeros(2), np.zeros(CHECKED_POINT_COUNT)
    steps_px[0], steps_px[1] = max(table.cell_px / 2, 1.0), max(table.cell_px / 4, 1.0)
    count, best_fraction, min_hits = 0, 0.0, _MIN_HIT_FRACTION * PROBE_COUNT
    for _ in range(_MAX_RIVAL_COUNT):
        template = 0
        for other in range(len(scores)):
            if scores[other] > scores[template]:
                template = other
        if scores[template] < min_hits:
            break
        min_hits = max(min_hits, _MIN_RELATIVE_HITS * scores[template])
        scores[template] = 0
        anchor, row = table.anchors[anchors[template] // 2], candidates[count]
        angle = edges.angles[seed] - anchor[2] + np.pi * (anchors[template] % 2)
        row[0], row[1] = template, angle
        row[2] = edges.points[seed, 0] - math.cos(angle) * anchor[0] + math.sin(angle) * anchor[1]
        row[3] = edges.points[seed, 1] - math.sin(angle) * anchor[0] - math.cos(angle) * anchor[1]
        align_points(image, table.points[template], steps_px, row[1:4], offsets_px)
        row[4] = 0.0
        for offset_px in offsets_px:
            row[4] += (offset_px < _TOLERANCE_CELLS * table.cell_px) / len(offsets_px)
        best_fraction = max(best_fraction, row[4])
        count += row[4] >= _MIN_MATCHED_FRACTION
    return count, best_fraction


@compile_kernel
def mark_edges(edges: Edges, points: Floats, pose: Floats, is_used: Bools) -> None:
    """Mark the edge pixels around a template's posed points."""
    cosine, sine = math.cos(pose[0]), math.sin(pose[0])
    height, width = edges.indices.shape
    for index in range(len(points)):
        x = round(pose[1] + cosine * points[index, 0] - sine * points[index, 1])
        y = round(pose[2] + sine * points[index, 0] + cosine * points[index, 1])
        for row in range(max(y - 2, 0), min(y + 3, height)):
            for column in range(max(x - 2, 0), min(x + 3, width)):
                if edges.indices[row, column] >= 0:
                    is_used[edges.indices[row, column]] = True
