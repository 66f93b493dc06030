"""Pose spaces against SciPy and against brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.support.synthetic import over_all_spaces, over_posed_spaces
from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
any_angles = st.tuples(st.floats(-720, 720), st.floats(-90, 90) | st.sampled_from([-90, 90]), st.floats(-360, 360))


def sample_pairs(space):
    rng = np.random.default_rng(0)
    return space.sample_poses(40, rng), space.sample_poses(40, rng)


@over_all_spaces
@seeded
@given(angles=any_angles)
def test_angles_round_trip_to_the_same_pose_and_are_in_range(space, angles):
    pose = space.from_angles(np.array(angles[: space.angle_count], float))
    recovered = space.to_angles(pose)
    azimuth, elevation, roll = np.pad(recovered, (0, 3 - len(recovered)))
    assert 0 <= azimuth < 360
    assert -90 <= elevation <= 90
    assert -180 <= roll < 180
    assert space.compute_distance_deg(space.from_angles(recovered), pose) < 1e-4


@over_posed_spaces
def test_angles_keep_their_values_and_their_batch_shape(space):
    angles = np.random.default_rng(0).uniform((0, -89, -180), (360, 89, 180), (2, 1, 5, 3))[..., : space.angle_count]
    np.testing.assert_allclose(space.to_angles(space.from_angles(angles)), angles)


@over_posed_spaces
def test_distances_match_scipy(space):
    first, second = sample_pairs(space)
    if space is ROTATIONS:
        relative = Rotation.from_quat(first, scalar_first=True) * Rotation.from_quat(second, scalar_first=True).inv()
    else:
        padded = np.pad([first, second], ((0, 0), (0, 0), (0, 2 - space.angle_count)))
        relative = Rotation.concatenate([Rotation.align_vectors(*pair)[0] for pair in zip(*padded, strict=True)])
    np.testing.assert_allclose(space.compute_distance_deg(first, second), np.degrees(relative.magnitude()))
    np.testing.assert_allclose(np.diag(space.compute_chords(first, second)), np.sin(relative.magnitude() / 2))


def test_viewing_direction_of_rotation_matches_sphere():
    angles = ROTATIONS.to_angles(sample_pairs(ROTATIONS)[0])
    object_from_camera = Rotation.from_quat(ROTATIONS.from_angles(angles), scalar_first=True).inv()
    np.testing.assert_allclose(object_from_camera.apply([0, 0, -1]), SPHERE.from_angles(angles[:, :2]))


@over_posed_spaces
def test_distance_is_continuous_across_azimuth_wraparound(space):
    before, after = space.from_angles(np.array([[359.5, 0, 0], [0.5, 0, 0]])[:, : space.angle_count])
    assert space.compute_distance_deg(before, after) == pytest.approx(1)
    assert CIRCLE.to_angles(np.array([1, -1e-20])) == 0


@pytest.mark.parametrize("elevation", [-90, 90])
def test_pole_is_independent_of_azimuth(elevation):
    poles = SPHERE.from_angles(np.array([[0.0, elevation], [123, elevation]]))
    assert SPHERE.compute_distance_deg(*poles) == pytest.approx(0, abs=1e-9)


def test_quaternion_and_its_negative_are_one_pose():
    first, second = sample_pairs(ROTATIONS)
    np.testing.assert_allclose(ROTATIONS.compute_distance_deg(first, -first), 0, atol=1e-9)
    np.testing.assert_allclose(ROTATIONS.to_angles(-first), ROTATIONS.to_angles(first))
    np.testing.assert_allclose(ROTATIONS.compute_chords(-first, second), ROTATIONS.compute_chords(first, second))


@over_posed_spaces
def test_distance_is_invariant_to_azimuth_rotation(space):
    first, second = sample_pairs(space)
    rotated = space.rotate_azimuth(first, 77), space.rotate_azimuth(second, 77)
    np.testing.assert_allclose(space.compute_distance_deg(*rotated), space.compute_distance_deg(first, second))


@over_posed_spaces
@pytest.mark.parametrize("order", [0, 1, 2, 3, 6])
def test_symmetric_distance_is_the_minimum_over_azimuth_offsets(space, order):
    first, second = sample_pairs(space)
    offsets_deg = np.linspace(0, 360, order or 720, endpoint=False)
    expected = space.compute_distance_deg(first, space.rotate_azimuth(second, offsets_deg[:, None])).min(axis=0)
    actual = space.compute_symmetric_distance_deg(first, second, np.full(len(first), order))
    np.testing.assert_allclose(actual, expected, atol=1e-6 if order else offsets_deg[1] / 2)


@over_posed_spaces
def test_grid_has_no_gap_wider_than_its_spacing(space):
    grid = space.create_grid(500)
    spacing = np.median(np.sort(space.compute_chords(grid, grid))[:, 1])
    poses = space.sample_poses(500, np.random.default_rng(0))
    assert space.compute_chords(poses, grid).min(axis=1).max() < 1.2 * spacing


@over_posed_spaces
def test_grid_step_is_the_distance_between_grid_neighbours(space):
    grid = space.create_grid(space.grid_size)
    distances_deg = space.compute_distance_deg(grid[:: len(grid) // 50, None], grid)
    neighbour_distance_deg = np.median(np.sort(distances_deg)[:, 1])
    assert np.degrees(space.grid_step) == pytest.approx(neighbour_distance_deg, rel=0.2)  # Cells are not cubes.


@over_all_spaces
def test_azimuth_generator_matches_finite_differences(space):
    poses = sample_pairs(space)[0]
    step_deg = 1e-3
    before, after = (space.rotate_azimuth(poses, offset_deg) for offset_deg in (-step_deg, step_deg))
    for rotated in (before, after):
        rotated *= np.sign((rotated * poses).sum(axis=1, keepdims=True))  # The quaternion on the side of `poses`.
    derivatives = (after - before) / np.radians(2 * step_deg)
    padding = ((0, 0), (0, 3 - space.angle_count))
    sign = -1 if space is ROTATIONS else 1  # A higher azimuth rotates the object the other way.
    expected = sign * space.cover * np.pad(derivatives, padding)
    np.testing.assert_allclose(np.pad(poses, padding) @ space.azimuth_generator.T, expected, atol=1e-6)


@over_all_spaces
def test_canonicalise_preserves_the_pose_and_is_idempotent(space):
    poses = sample_pairs(space)[0]
    canonical = space.canonicalise(poses)
    np.testing.assert_allclose(space.compute_distance_deg(canonical, poses), 0, atol=1e-9)
    np.testing.assert_array_equal(space.canonicalise(canonical), canonical)


def test_quaternion_and_its_negative_have_the_same_canonical_bytes():
    poses = np.vstack([sample_pairs(ROTATIONS)[0], np.eye(4)])  # The last three have w = 0.
    assert ROTATIONS.canonicalise(-poses).tobytes() == ROTATIONS.canonicalise(poses).tobytes()


@over_all_spaces
def test_only_rotations_convert_to_quaternions(space):
    poses = sample_pairs(space)[0]
    quaternions = space.to_quaternions(poses)
    if space is ROTATIONS:
        expected = Rotation.from_quat(poses, scalar_first=True).as_quat(canonical=True, scalar_first=True)
        np.testing.assert_allclose(quaternions, expected)
    else:
        assert quaternions is None
