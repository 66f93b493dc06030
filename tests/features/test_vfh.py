"""The Viewpoint Feature Histogram."""

import numpy as np
import pytest
from scipy.ndimage import convolve1d
from scipy.spatial.transform import Rotation

from viewfold.core.errors import InputError
from viewfold.features.vfh import compute_depth_vfh, viewpoint_feature_histogram

BIN_COUNTS = (45, 45, 45, 45, 128)


def normalise(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sample_ellipsoid():
    directions = normalise(np.random.default_rng(0).normal(size=(4000, 3)))
    radii = np.array([0.03, 0.08, 0.05])
    directions = directions[directions[:, 2] < -0.1]
    return directions * radii + (0.1, 0, 0.8), normalise(directions / radii)


def compute_reference_histogram(points, normals):
    centroid, mean_normal = points.mean(axis=0), normals.mean(axis=0)
    rows = []
    for point, normal in zip(points, normals, strict=True):
        distance = np.linalg.norm(point - centroid)
        line = normalise(point - centroid)
        u, target = mean_normal, normal
        if abs(u @ line) < abs(target @ line):
            line = -line
            u, target = target, u
        v = normalise(np.cross(line, u))
        angle = np.arctan2(np.cross(u, v) @ target, u @ target)
        scaled_distance = 2 * distance / (distance + 0.05) - 1
        rows.append((angle / np.pi, v @ target, u @ line, scaled_distance, -normal @ normalise(centroid)))
    counts = [np.histogram(column, n, (-1, 1))[0] for column, n in zip(np.transpose(rows), BIN_COUNTS, strict=True)]
    return np.sqrt(np.concatenate([convolve1d(histogram, [1, 4, 6, 4, 1]) for histogram in counts]) / 16 / len(rows))


def test_histogram_matches_reference_implementation():
    points, normals = sample_ellipsoid()
    expected = compute_reference_histogram(points, normals)
    np.testing.assert_allclose(viewpoint_feature_histogram(points, normals) ** 2, expected**2, atol=1e-3)


def test_histogram_depends_on_object_rotation_but_not_camera_rotation_or_distance():
    points, normals = sample_ellipsoid()
    centroid = points.mean(axis=0)
    rotation = Rotation.from_rotvec([0.3, 0.4, 1])
    expected = viewpoint_feature_histogram(points, normals)
    for equivalent in ((rotation.apply(points), rotation.apply(normals)), (points + 2 * centroid, normals)):
        np.testing.assert_allclose(viewpoint_feature_histogram(*equivalent), expected, atol=0.01)
    rotated_points = rotation.apply(points - centroid) + centroid
    change = viewpoint_feature_histogram(rotated_points, rotation.apply(normals)) - expected
    assert np.linalg.norm(change[:180]) < 0.02
    assert np.linalg.norm(change[180:]) > 0.1


@pytest.mark.parametrize("size", [48, 96])
def test_depth_crop_matches_its_point_cloud(size):
    intrinsics = fx, fy, cx, cy = 5 * size, 4 * size, -size, size / 3
    rows, columns = np.mgrid[:size, :size]
    rays = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)])
    normal = normalise(np.array([1, -1, -3]))
    depth = -0.7 / (rays @ normal) * (np.hypot(rows - size / 2, columns - size / 2) < 0.4 * size)
    points = (rays * depth[..., None])[depth > 0]
    expected = viewpoint_feature_histogram(points, np.broadcast_to(normal, points.shape))
    np.testing.assert_allclose(compute_depth_vfh(depth, intrinsics), expected, atol=0.03)


def test_missing_points_are_ignored():
    points, normals = sample_ellipsoid()
    with_nan = np.vstack([points, [np.nan] * 3]), np.vstack([normals, normals[0]])
    np.testing.assert_array_equal(viewpoint_feature_histogram(*with_nan), viewpoint_feature_histogram(points, normals))
    assert not viewpoint_feature_histogram(points[:0], normals[:0]).any()
    assert np.isfinite(viewpoint_feature_histogram(points[:1], normals[:1])).all()
    for depth in (np.zeros((48, 48)), np.ones((1, 1)), np.ones((0, 5))):
        assert compute_depth_vfh(depth, (50, 50, 24, 24)).tolist() == [0] * 308
    with pytest.raises(InputError, match="shape"):
        viewpoint_feature_histogram(points, normals[1:])
