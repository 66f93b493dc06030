"""Over-segment the cells above the table at depth discontinuities and concave creases, and measure the regions.

In the kernels, w is the inverse depth, and a point is (x / z, y / z, w).
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.jit import compile_kernel
from viewfold.detection.depth_grid import DISCONTINUITY, DepthGrid

_RADIUS = 3  # Cells to either side over which a bend is measured: about 1 cm at 1 m.
_LONG_RADIUS = 2 * _RADIUS
_CREASE_COSINE = np.cos(np.radians(35))  # Above sensor noise and a mug's inside, and below a stack's right angle.
_COLLINEAR_COSINE = np.cos(np.radians(12))
_MIN_BEND = 2.5 * np.sqrt(6)  # 2.5 standard deviations of a second difference, in units of the roughness.
_MIN_SEED_CELLS = 8
_MAX_GAP_CELLS = 12  # A shadow, or a highlight that returns no depth.
_TOUCHING_M, _NEAR_M, _IN_RANGE_M = 0.015, 0.04, 0.12
_MAX_OCCLUDER_WIDTH_M = 0.2


class RegionFeatures(NamedTuple):
    """Each field is indexed by region label, including 0."""

    areas_m2: Floats  # Projected along the camera's axis.
    max_heights_m: Floats
    min_heights_m: Floats
    concavities: Floats  # From -1 for the outside of a mug to 1 for its inside.
    up_cosines: Floats  # From -1 for a surface that faces down to 1 for one that faces up.
    hole_fractions: Floats  # Of the area, next to missing depth. High on glossy and black surfaces.
    perimeters: Floats  # In cell sides.


class Adjacency(NamedTuple):
    """An edge of the region adjacency graph. It counts the scan lines in which `neighbour` is next to `region`."""

    region: int
    neighbour: int
    touching_count: float
    near_count: float
    behind_count: float  # `region` passes behind `neighbour`.
    occluded_count: float  # A nearer region separates them.
    collinear_count: float  # It does, and one straight line runs through both.
    in_range_count: float


def label_regions(grid: DepthGrid, is_foreground: Bools, roughness: float) -> Ints:
    """Return a region label, from 1, for each foreground cell, and 0 elsewhere."""
    is_smooth = np.zeros(is_foreground.shape, np.uint8)
    _mark_smooth_cells(grid.inverse_depth, grid.xs, grid.ys, is_foreground, roughness, is_smooth)
    # Erosion closes the small gaps that noise leaves in a crease.
    seeds = cv2.erode(is_smooth, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    labels = np.empty(is_smooth.shape, np.int32)
    seed_count, _ = cv2.connectedComponents(seeds, labels, connectivity=4)
    flat_arrays = grid.inverse_depth.ravel(), is_foreground.ravel(), labels.ravel()
    _grow_regions(*flat_arrays, len(grid.xs), seed_count, np.empty(labels.size, np.int32))
    return labels


def compute_region_features(grid: DepthGrid, labels: Ints, heights_m: Floats, up: Floats) -> RegionFeatures:
    sums = np.zeros((labels.max() + 1, 10))
    sums[:, 2] = np.inf
    _accumulate_features(grid.inverse_depth, grid.xs, grid.ys, labels, heights_m, sums)
    areas, max_heights_m, min_heights_m, bends, absolute_bends, *normals, hole_areas, perimeters = sums.T
    concavities = bends / np.maximum(absolute_bends, 1e-12)
    up_cosines = up @ normals / np.maximum(np.linalg.norm(normals, axis=0), 1e-12)
    hole_fractions = hole_areas / np.maximum(areas, 1e-12)
    areas_m2 = areas / grid.focal_cells**2
    return RegionFeatures(areas_m2, max_heights_m, min_heights_m, concavities, up_cosines, hole_fractions, perimeters)


def find_adjacencies(grid: DepthGrid, labels: Ints) -> list[Adjacency]:
    """Return each pair of regions in both orders."""
    records = np.empty((4 * labels.size, 9), np.int32)
    count = _scan_rows(grid.inverse_depth, grid.xs, grid.ys, labels, records)
    count += _scan_rows(grid.inverse_depth.T.copy(), grid.ys, grid.xs, labels.T.copy(), records[count:])
    edges = np.vstack([records[:count, :8], records[:count, [1, 0, 2, 3, 8, 5, 6, 7]]])
    pairs, pair_indices = np.unique(edges[:, 0].astype(np.int64) << 32 | edges[:, 1], return_inverse=True)
    counts = [np.bincount(pair_indices, column).tolist() for column in edges[:, 2:].T]
    return list(map(Adjacency, (pairs >> 32).tolist(), (pairs & 0xFFFFFFFF).tolist(), *counts, strict=True))


@compile_kernel
def _compute_bend_cosine(first: tuple[float, ...], middle: tuple[float, ...], last: tuple[float, ...]) -> float:
    z0, z1, z2 = 1 / first[2], 1 / middle[2], 1 / last[2]
    ax, ay, az = middle[0] * z1 - first[0] * z0, middle[1] * z1 - first[1] * z0, z1 - z0
    bx, by, bz = last[0] * z2 - middle[0] * z1, last[1] * z2 - middle[1] * z1, z2 - z1
    return (ax * bx + ay * by + az * bz) / np.sqrt((ax * ax + ay * ay + az * az) * (bx * bx + by * by + bz * bz))


@compile_kernel
def _mark_smooth_cells(w: Floats, xs: Floats, ys: Floats, mask: Bools, roughness: float, is_smooth: Ints) -> None:
    """The far side of a discontinuity counts as a crease too: it lies behind the line between its neighbours."""
    for y in range(_RADIUS, len(ys) - _RADIUS):
        for x in range(_RADIUS, len(xs) - _RADIUS):
            if not mask[y, x]:
                continue
            centre = w[y, x]
            nearer, farther = centre * (1 + _RADIUS * DISCONTINUITY), centre * (1 - _RADIUS * DISCONTINUITY)
            for dy, dx in ((0, _RADIUS), (_RADIUS, 0), (_RADIUS - 1, _RADIUS - 1), (_RADIUS - 1, 1 - _RADIUS)):
                before, after = w[y - dy, x - dx], w[y + dy, x + dx]
                if before + after - 2 * centre > _MIN_BEND * roughness and before > 0 and after > 0:
                    first, last = (xs[x - dx], ys[y - dy], before), (xs[x + dx], ys[y + dy], after)
                    if _compute_bend_cosine(first, (xs[x], ys[y], centre), last) < _CREASE_COSINE:
                        break
                elif max(before, after) > nearer and min(before, after) < farther:
                    break  # Between a nearer surface and a farther one, or a hole.
            else:
                is_smooth[y, x] = True


@compile_kernel
def _grow_regions(w: Floats, mask: Bools, labels: Ints, width: int, seed_count: int, queue: Ints) -> None:
    """Grow the seeds breadth-first over `mask`, never across a discontinuity. Unreached cells start new regions."""
    sizes, new_labels = np.zeros(seed_count, np.int32), np.zeros(seed_count, np.int32)
    head = tail = region_count = 0
    for label in labels:
        if label:
            sizes[label] += 1
    for seed in range(1, seed_count):
        if sizes[seed] >= _MIN_SEED_CELLS:
            region_count += 1
            new_labels[seed] = region_count
    for cell in range(len(labels)):
        labels[cell] = new_labels[labels[cell]]
        if labels[cell]:
            queue[tail] = cell
            tail += 1
    for start in range(len(labels)):
        if head == tail and mask[start] and not labels[start]:
            region_count += 1
            labels[start] = region_count
            queue[tail] = start
            tail += 1
        while head < tail:
            cell = queue[head]
            head += 1
            # The grid's border has no depth, so every foreground cell has four neighbours.
            for other in (cell - 1, cell + 1, cell - width, cell + width):
                if mask[other] and not labels[other] and abs(w[other] - w[cell]) < DISCONTINUITY * w[cell]:
                    labels[other] = labels[cell]
                    queue[tail] = other
                    tail += 1


@compile_kernel
def _accumulate_features(w: Floats, xs: Floats, ys: Floats, labels: Ints, heights_m: Floats, sums: Floats) -> None:
    """Fill the columns of `sums` that `compute_region_features` unpacks. Bends are measured along rows."""
    x_scale, y_scale = 0.5 / (xs[1] - xs[0]), 0.5 / (ys[1] - ys[0])
    for y in range(1, len(ys) - 1):
        for x in range(1, len(xs) - 1):
            label = labels[y, x]
            if not label:
                continue
            centre = w[y, x]
            sums[label, 0] += 1 / (centre * centre)
            sums[label, 1] = max(sums[label, 1], heights_m[y, x])
            sums[label, 2] = min(sums[label, 2], heights_m[y, x])
            if not (w[y, x - 1] and w[y, x + 1] and w[y - 1, x] and w[y + 1, x]):
                sums[label, 8] += 1 / (centre * centre)
            for other in (labels[y, x - 1], labels[y, x + 1], labels[y - 1, x], labels[y + 1, x]):
                sums[label, 9] += int(other != label)
            left, right = max(x - _LONG_RADIUS, 0), min(x + _LONG_RADIUS, len(xs) - 1)
            if labels[y, left] == label == labels[y, right] and labels[y - 1, x] == label == labels[y + 1, x]:
                bend = w[y, left] + w[y, right] - 2 * centre
                sums[label, 3] += bend
                sums[label, 4] += abs(bend)
                x_gradient = (w[y, right] - w[y, left]) * x_scale / _LONG_RADIUS
                y_gradient = (w[y + 1, x] - w[y - 1, x]) * y_scale
                sums[label, 5] -= x_gradient
                sums[label, 6] -= y_gradient
                sums[label, 7] -= centre - x_gradient * xs[x] - y_gradient * ys[y]


@compile_kernel
def _scan_rows(inverse_depth: Floats, xs: Floats, ys: Floats, label_grid: Ints, records: Ints) -> int:
    """Where a region starts in a row, record an `Adjacency`, then `behind_count` for the reverse. Return the count."""
    count = 0
    for row in range(len(ys)):
        labels, w, y = label_grid[row], inverse_depth[row], ys[row]
        last = table_cell_count = 0  # The latest foreground cell, and the table cells since it.
        for x in range(1, len(xs)):
            label = labels[x]
            if label and label != labels[x - 1]:
                if labels[last] and labels[last] != label and x - last <= _MAX_GAP_CELLS and table_cell_count <= 1:
                    depth, last_depth = 1 / w[x], 1 / w[last]
                    gap_m = np.hypot(xs[x] * depth - xs[last] * last_depth, (depth - last_depth) * np.hypot(y, 1.0))
                    record = records[count]
                    record[0], record[1] = labels[last], label
                    record[2], record[3], record[7] = gap_m < _TOUCHING_M, gap_m < _NEAR_M, gap_m < _IN_RANGE_M
                    record[4], record[8] = last_depth > depth, depth > last_depth
                    record[5] = record[6] = 0
                    count += 1
                start = _find_occlusion_start(w, labels, xs, x)
                before, after = start - _LONG_RADIUS + 1, x + _LONG_RADIUS - 1
                if before > 0 and after + 1 < len(xs) and labels[before] == labels[start] and labels[after] == label:
                    a, b = (xs[before], y, w[before]), (xs[start - 1], y, w[start - 1])
                    c, d = (xs[x + 1], y, w[x + 1]), (xs[after], y, w[after])
                    record = records[count]
                    record[0], record[1] = labels[start], label
                    record[2] = record[3] = record[4] = record[7] = record[8] = 0
                    record[5] = 1
                    is_straight = _compute_bend_cosine(a, b, c) > _COLLINEAR_COSINE
                    record[6] = is_straight and _compute_bend_cosine(b, c, d) > _COLLINEAR_COSINE
                    count += 1
            last = x if label else last
            table_cell_count = 0 if label else table_cell_count + int(w[x] > 0)
    return count


@compile_kernel
def _find_occlusion_start(w: Floats, labels: Ints, xs: Floats, end: int) -> int:
    """Return where another region passes behind the single occluder that ends before column `end`; 0 if none does."""
    start = end - 1
    while start > 0 and end - start < _MAX_GAP_CELLS and not w[start]:
        start -= 1
    occluder = labels[start]
    while start > 0 and (labels[start] == occluder or not w[start]):
        start -= 1
    if not occluder or not labels[start] or labels[start] == labels[end]:
        return 0
    is_occluded = w[(start + end) // 2] > (w[start] + w[end]) / 2 * (1 + DISCONTINUITY / 2)
    return start if is_occluded and xs[end] - xs[start] < _MAX_OCCLUDER_WIDTH_M * w[end] else 0
