import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import RigidTransform, Rotation

from viewfold.core.errors import InputError
from viewfold.core.geometry import (
    compute_camera_from_view,
    compute_iou,
    find_nearest_azimuths_deg,
    validate_extrinsics,
)
from viewfold.core.poses import ROTATIONS

boxes = st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 9), st.integers(1, 9))


def rasterise_box(box):
    left, top, width, height = box
    mask = np.zeros((18, 18), bool)
    mask[top : top + height, left : left + width] = True
    return mask


@settings(derandomize=True, deadline=None, database=None)
@given(boxes, boxes)
def test_iou_equals_that_of_rasterised_boxes(first, second):
    masks = np.array([rasterise_box(first), rasterise_box(second)])
    assert compute_iou(first, second) == pytest.approx(masks.all(axis=0).sum() / masks.any(axis=0).sum())


def test_rigid_extrinsics_are_preserved():
    rotation = Rotation.from_euler("xyz", (20, -40, 130), degrees=True)
    matrix = RigidTransform.from_components([0.3, -1, 2], rotation).as_matrix()
    np.testing.assert_allclose(validate_extrinsics(matrix.tolist()).as_matrix(), matrix, atol=1e-12)
    np.testing.assert_allclose(validate_extrinsics(matrix.round(3)).as_matrix(), matrix, atol=2e-3)
    np.testing.assert_array_equal(validate_extrinsics(None).as_matrix(), np.eye(4))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(3), "4x4"),
        ("identity", "4x4"),
        (np.diag([np.nan, 1, 1, 1]), "4x4"),
        (np.eye(4) + np.eye(4, k=-3), "row by row"),
        (np.diag([2, 2, 2, 1]), "scales"),
        (np.diag([1, 1, -1, 1]), "mirrors"),
        (np.eye(4) + 900 * np.eye(4, k=3), "in metres"),
    ],
)
def test_non_rigid_extrinsics_are_rejected(matrix, message):
    with pytest.raises(InputError, match=message):
        validate_extrinsics(matrix)


@pytest.mark.parametrize("target", [(0, 0, 2), (0.3, -0.4, 1), (-5, 2, 3)])
def test_virtual_camera_is_the_shortest_rotation_or_level(target):
    shortest = Rotation.align_vectors(target, (0, 0, 1))[0].as_matrix()
    np.testing.assert_allclose(compute_camera_from_view(target), shortest, atol=1e-12)
    np.testing.assert_allclose(compute_camera_from_view(target, up=-shortest[:, 2]), shortest, atol=1e-12)
    up = np.array([0.36, -0.48, -0.8])
    level = Rotation.from_matrix(compute_camera_from_view(target, up))
    np.testing.assert_allclose(level.apply((0, 0, 1)), shortest[:, 2], atol=1e-12)
    right, down, _ = level.inv().apply(up)
    assert right == pytest.approx(0, abs=1e-12) and down < 0


@pytest.mark.parametrize("elevation_deg", [-30, 0, 50, 90])
def test_nearest_azimuth_equals_that_of_an_exhaustive_search(elevation_deg):
    azimuths_deg = np.arange(-180, 180, 0.1)
    ring = ROTATIONS.from_angles(np.column_stack(np.broadcast_arrays(azimuths_deg, elevation_deg, 0)))
    poses = ROTATIONS.sample_poses(20, np.random.default_rng(0))
    matrices = Rotation.from_quat(poses, scalar_first=True).as_matrix()
    expected_deg = azimuths_deg[abs(poses @ ring.T).argmax(axis=1)]
    np.testing.assert_allclose(find_nearest_azimuths_deg(matrices, elevation_deg), expected_deg, atol=0.06)
