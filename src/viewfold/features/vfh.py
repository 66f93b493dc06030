"""The Viewpoint Feature Histogram (Rusu, Bradski, Thibaux and Hsu, 2010): a surface's shape and viewing direction.

The point features are PCL's. The binning differs: cosines span their full range, distances are included, the viewpoint
component is invariant to the camera's distance, and the counts are smoothed and square-rooted.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy.typing import ArrayLike

from viewfold.core.arrays import Floats
from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.jit import compile_kernel
from viewfold.core.views import Intrinsics
from viewfold.features.hog import compute_atan2_turns

_BIN_OFFSETS = (0, 45, 90, 135, 180, 308)  # Three angles, the distance from the centroid, and the viewpoint angle.
_MIDDLE_BIN_DISTANCE_M = 0.05  # Bins widen with distance, so that both small and large objects are resolved.
_SAMPLES_PER_SIDE = 48
_NORMAL_RADII_PER_SIDE = 16  # A normal spans several pixels, because adjacent ones differ mostly by noise.
_EPSILON = f32(1e-20)


def viewpoint_feature_histogram(points: ArrayLike, normals: ArrayLike) -> Floats:
    """Return five histograms, (308,) in float32. Each holds the square roots of its frequencies, so has unit norm.

    points: (point_count, 3) of one object, in metres in the camera's frame. normals: unit vectors that face the
    camera. Rows with NaN or infinity are ignored, and an empty input gives zeros.
    """
    points, normals = np.asarray(points, f32), np.asarray(normals, f32)
    if points.shape[1:] != (3,) or normals.shape != points.shape:
        raise InputError(f"the points have shape {points.shape}, the normals {normals.shape}; expected (n, 3) twice.")
    rows = np.hstack([points, normals])
    surface = np.ascontiguousarray(rows[np.isfinite(rows).all(axis=1)].T)
    return _compute_histograms(_compute_point_features(surface, surface.shape[1]))


def compute_depth_vfh(depth_m: Floats, intrinsics: Intrinsics) -> Floats:
    """As `viewpoint_feature_histogram`, of a depth crop that is 0 outside the object. intrinsics: the crop's."""
    surface, point_count = _sample_surface(np.ascontiguousarray(depth_m, f32), *convert_to_camera(intrinsics))
    return _compute_histograms(_compute_point_features(surface, point_count))


@compile_kernel
def _sample_surface(depth: Floats, fx: float, fy: float, cx: float, cy: float) -> tuple[Floats, int]:
    """Return a buffer whose first `count` columns each hold a point and its normal, and `count`."""
    height, width = depth.shape
    y_radius, x_radius = max(height // _NORMAL_RADII_PER_SIDE, 1), max(width // _NORMAL_RADII_PER_SIDE, 1)
    row_step, column_step = max(height // _SAMPLES_PER_SIDE, 1), max(width // _SAMPLES_PER_SIDE, 1)
    surface = np.empty((6, (height // row_step + 1) * (width // column_step + 1)), f32)
    count = 0
    inverse_fx, inverse_fy = f32(1 / fx), f32(1 / fy)
    for row in range(0, height, row_step):
        top, bottom = max(row - y_radius, 0), min(row + y_radius, height - 1)
        y = f32((row - cy) / fy)
        for column in range(0, width, column_step):
            z = depth[row, column]
            if not z > 0:
                continue
            # Where a neighbour is missing, the difference is one-sided.
            left, right = max(column - x_radius, 0), min(column + x_radius, width - 1)
            left = left if depth[row, left] > 0 else column
            right = right if depth[row, right] > 0 else column
            above = top if depth[top, column] > 0 else row
            below = bottom if depth[bottom, column] > 0 else row
            if left == right or above == below:
                continue
            # On a plane n.p = -1, the inverse depth is -(n_x x + n_y y + n_z).
            first, last = depth[row, left], depth[row, right]
            nx = (last - first) / (first * last * f32(right - left) * inverse_fx)
            first, last = depth[above, column], depth[below, column]
            ny = (last - first) / (first * last * f32(below - above) * inverse_fy)
            x = (f32(column) - f32(cx)) * inverse_fx
            nz = -f32(1) / z - nx * x - ny * y
            scale = f32(1) / math.sqrt(nx * nx + ny * ny + nz * nz)
            surface[0, count], surface[1, count], surface[2, count] = x * z, y * z, z
            surface[3, count], surface[4, count], surface[5, count] = nx * scale, ny * scale, nz * scale
            count += 1
    return surface, count


@compile_kernel
def _compute_mean(values: Floats, count: int) -> np.float32:
    total = 0.0
    for i in range(count):
        total += values[i]
    return f32(total / max(count, 1))


@compile_kernel
def _compute_point_features(surface: Floats, count: int) -> Floats:
    """Return (5, count) in [0, 1]: each point relative to the centroid, the mean normal and the camera."""
    xs, ys, zs, nxs, nys, nzs = surface[0], surface[1], surface[2], surface[3], surface[4], surface[5]
    x, y, z = _compute_mean(xs, count), _compute_mean(ys, count), _compute_mean(zs, count)
    ax, ay, az = _compute_mean(nxs, count), _compute_mean(nys, count), _compute_mean(nzs, count)
    inverse_range = f32(1) / (math.sqrt(x * x + y * y + z * z) + _EPSILON)
    half = f32(0.5)
    features = np.empty((5, count), f32)
    for i in range(count):
        dx, dy, dz = xs[i] - x, ys[i] - y, zs[i] - z
        nx, ny, nz = nxs[i], nys[i], nzs[i]
        distance = math.sqrt(dx * dx + dy * dy + dz * dz)
        # The Darboux frame u, v, w is built on the normal with the smaller angle to the line between the points.
        is_swapped = abs(ax * dx + ay * dy + az * dz) < abs(nx * dx + ny * dy + nz * dz)
        ux, uy, uz, tx, ty, tz = (nx, ny, nz, ax, ay, az) if is_swapped else (ax, ay, az, nx, ny, nz)
        scale = (f32(-1) if is_swapped else f32(1)) / (distance + _EPSILON)
        dx, dy, dz = dx * scale, dy * scale, dz * scale
        vx, vy, vz = dy * uz - dz * uy, dz * ux - dx * uz, dx * uy - dy * ux
        scale = f32(1) / (math.sqrt(vx * vx + vy * vy + vz * vz) + _EPSILON)
        along_w = (uy * vz - uz * vy) * tx + (uz * vx - ux * vz) * ty + (ux * vy - uy * vx) * tz
        features[0, i] = half + compute_atan2_turns(along_w * scale, ux * tx + uy * ty + uz * tz)
        features[1, i] = half + half * (vx * tx + vy * ty + vz * tz) * scale
        features[2, i] = half + half * (ux * dx + uy * dy + uz * dz)
        features[3, i] = distance / (distance + f32(_MIDDLE_BIN_DISTANCE_M))
        features[4, i] = half - half * (nx * x + ny * y + nz * z) * inverse_range
    return features


@compile_kernel
def _compute_histograms(features: Floats) -> Floats:
    histograms = np.zeros(_BIN_OFFSETS[-1], f32)
    for feature in range(len(features)):
        start = _BIN_OFFSETS[feature]
        bin_count = _BIN_OFFSETS[feature + 1] - start
        counts = np.zeros(bin_count, np.int32)
        for value in features[feature]:
            counts[min(max(int(value * f32(bin_count)), 0), bin_count - 1)] += 1
        # Binomial smoothing with reflected borders, so that histograms one bin apart still overlap.
        for i in range(bin_count):
            for shift, weight in ((-2, 1), (-1, 4), (0, 6), (1, 4), (2, 1)):
                j = min(max(i + shift, -1 - i - shift), 2 * bin_count - 1 - i - shift)
                histograms[start + i] += weight * counts[j]
            histograms[start + i] = math.sqrt(histograms[start + i] / (16 * max(features.shape[1], 1)))
    return histograms
