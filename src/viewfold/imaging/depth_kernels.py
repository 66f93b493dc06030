"""Kernels that sample a crop's depth, remove the support plane and fill holes. A depth of 0 is missing."""

import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.core.jit import compile_kernel

_MIN_VALID_FRACTION = 0.03  # Of the crop. Less is only the outline of an object that returns no depth.
_MIN_SIDE_INLIER_FRACTION = 0.4
_MAX_CENTRE_INLIER_FRACTION = 0.85
_PLANE_HYPOTHESIS_COUNT = 24


@compile_kernel
def sample_relative_depth(
    depth_m: Floats, mask: Pixels, columns: Floats, rows: Floats, ray_xs: Floats, ray_ys: Floats
) -> tuple[Floats, float]:
    """Return the object's median distance minus each sample's distance (-inf off the object), and that median.

    columns, rows: the sample positions in pixels. ray_xs, ray_ys: their x / z and y / z. mask: empty if there is none.
    Distances are measured along the rays, so that an object off the image's centre is not sheared.
    """
    size = len(rows)
    depths = np.zeros((size, size), np.float32)
    is_hole = np.zeros((size, size), np.bool_)
    for y in range(size):
        for x in range(size):
            row, column = int(np.floor(rows[y])), int(np.floor(columns[x]))
            is_inside = 0 <= row < depth_m.shape[0] and 0 <= column < depth_m.shape[1]
            if is_inside and (mask.size == 0 or mask[row, column]):
                depths[y, x] = depth_m[row, column]
                is_hole[y, x] = depths[y, x] == 0
    if mask.size == 0:  # Before hole filling, or an object that returns no depth would get the table's.
        _remove_support_plane(depths, ray_xs, ray_ys)
    _unmark_border_holes(depths, is_hole)
    fill_holes(depths, is_hole)
    for y in range(size):
        for x in range(size):
            depths[y, x] *= np.sqrt(1 + ray_xs[x] ** 2 + ray_ys[y] ** 2)
    margin = size // 4
    centre_m = _compute_median(depths[margin : size - margin, margin : size - margin]) or _compute_median(depths)
    max_offset_m = centre_m * max(ray_xs[-1] - ray_xs[0], ray_ys[-1] - ray_ys[0])
    valid_count = 0
    for y in range(size):
        for x in range(size):
            depths[y, x] = depths[y, x] if abs(depths[y, x] - centre_m) < max_offset_m else 0
            valid_count += int(depths[y, x] > 0)
    median_m = _compute_median(depths) if valid_count >= _MIN_VALID_FRACTION * size**2 else 0.0
    for y in range(size):
        for x in range(size):
            depths[y, x] = median_m - depths[y, x] if depths[y, x] > 0 else -np.inf
    return depths, median_m


@compile_kernel
def fill_holes(depths: Floats, is_hole: Bools) -> None:
    """Apply the first paper's recursive 3x3 median filter in place, from each hole's boundary inwards."""
    has_changed = True
    while has_changed:
        has_changed = False
        previous = depths.copy()
        for y in range(depths.shape[0]):
            for x in range(depths.shape[1]):
                if is_hole[y, x] and previous[y, x] == 0:
                    depths[y, x] = _compute_median(previous[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2])
                    has_changed |= depths[y, x] > 0


@compile_kernel
def _unmark_border_holes(depths: Floats, is_hole: Bools) -> None:
    """Flood-fill missing depth from the border. It is background or out of range: filling it would blur outlines."""
    size = len(is_hole)
    flooded = np.ones((size + 2, size + 2), np.bool_)  # Padded by one sample.
    for y in range(size):
        for x in range(size):
            flooded[y + 1, x + 1] = False
    has_changed = True
    while has_changed:
        has_changed = False
        for start, stop, step in ((1, size + 1, 1), (size, 0, -1)):
            for y in range(start, stop, step):
                for x in range(start, stop, step):
                    is_adjacent = flooded[y - 1, x] | flooded[y + 1, x] | flooded[y, x - 1] | flooded[y, x + 1]
                    if is_adjacent and depths[y - 1, x - 1] == 0 and not flooded[y, x]:
                        is_hole[y - 1, x - 1] = False
                        flooded[y, x] = has_changed = True


@compile_kernel
def _remove_support_plane(depths: Floats, ray_xs: Floats, ray_ys: Floats) -> None:
    """Zero a plane that is visible along three sides of the crop, and all behind it, unless it is the object's face."""
    size = len(depths)
    ys, xs = np.empty(4 * size, np.int64), np.empty(4 * size, np.int64)
    for i in range(size):  # The border's samples, clockwise.
        ys[i], ys[size + i], ys[2 * size + i], ys[3 * size + i] = 0, i, size - 1, size - 1 - i
        xs[i], xs[size + i], xs[2 * size + i], xs[3 * size + i] = i, size - 1, size - 1 - i, 0
    best_plane = (0.0, 0.0, 0.0)
    best_inlier_count = 0
    for hypothesis in range(_PLANE_HYPOTHESIS_COUNT):
        i = hypothesis * 4 * size // _PLANE_HYPOTHESIS_COUNT
        j, k = (i + size - 5) % (4 * size), (i + 2 * size - 10) % (4 * size)
        if min(depths[ys[i], xs[i]], depths[ys[j], xs[j]], depths[ys[k], xs[k]]) == 0:
            continue
        # On a plane, the inverse depth w is linear in the ray's coordinates u and v.
        u, v, w = ray_xs[xs[i]], ray_ys[ys[i]], 1 / depths[ys[i], xs[i]]
        u1, v1, w1 = ray_xs[xs[j]] - u, ray_ys[ys[j]] - v, 1 / depths[ys[j], xs[j]] - w
        u2, v2, w2 = ray_xs[xs[k]] - u, ray_ys[ys[k]] - v, 1 / depths[ys[k], xs[k]] - w
        a, b = (w1 * v2 - w2 * v1) / (u1 * v2 - u2 * v1), (u1 * w2 - u2 * w1) / (u1 * v2 - u2 * v1)
        plane = (a, b, w - a * u - b * v)
        side_count = inlier_count = 0
        for start in range(0, 4 * size, size):
            count = 0
            for m in range(start, start + size):
                count += int(abs(_compute_height(plane, depths[ys[m], xs[m]], ray_xs[xs[m]], ray_ys[ys[m]])) < 1)
            side_count += int(count > _MIN_SIDE_INLIER_FRACTION * size)
            inlier_count += count
        if side_count >= 3 and inlier_count > best_inlier_count:
            best_plane, best_inlier_count = plane, inlier_count
    if not best_inlier_count:
        return
    centre_inlier_count = 0
    for y in range(size // 4, size - size // 4):
        for x in range(size // 4, size - size // 4):
            centre_inlier_count += int(abs(_compute_height(best_plane, depths[y, x], ray_xs[x], ray_ys[y])) < 1)
    if centre_inlier_count < _MAX_CENTRE_INLIER_FRACTION * (size // 2) ** 2:
        for y in range(size):
            for x in range(size):
                if not _compute_height(best_plane, depths[y, x], ray_xs[x], ray_ys[y]) > 1.5:
                    depths[y, x] = 0


@compile_kernel
def _compute_height(plane: tuple[float, float, float], depth_m: float, ray_x: float, ray_y: float) -> float:
    """Return a point's height above `plane`, in units of a depth camera's noise at `depth_m`."""
    a, b, c = plane
    noise_m = 0.003 + 0.002 * depth_m**2
    return (1 - depth_m * (a * ray_x + b * ray_y + c)) / (np.sqrt(a * a + b * b + c * c) * noise_m)


@compile_kernel
def _compute_median(depths: Floats) -> float:
    """Return the upper median of the non-zero depths, or 0 if there are none."""
    values = np.empty(depths.size + 1, np.float32)
    count = 0
    for y in range(depths.shape[0]):
        for x in range(depths.shape[1]):
            values[count] = depths[y, x]
            count += int(depths[y, x] > 0)
    values[count] = np.inf  # Pads an even count, whose mean of two depths could lie between two surfaces.
    return float(np.median(values[: count | 1])) if count else 0.0
