import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from viewfold.refinement.solver import apply_step, linearise_constraint, solve_in_place, step_pose

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
seeds = st.integers(0, 2**32 - 1)


def sample_pose(rng):
    return np.column_stack([Rotation.random(rng=rng).as_matrix(), rng.normal((0, 0, 8), 1)])


@seeded
@given(seeds)
def test_jacobian_equals_finite_differences(seed):
    rng = np.random.default_rng(seed)
    pose, row, jacobian = sample_pose(rng), rng.normal(size=8), np.zeros(7)
    linearise_constraint(row, pose, jacobian)

    def compute_residual(step):
        moved = pose.copy()
        apply_step(step, moved)
        return linearise_constraint(row, moved, np.zeros(7))

    differences = [(compute_residual(step) - compute_residual(-step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(jacobian[:6], differences, atol=1e-7)


@seeded
@given(seeds)
def test_step_is_a_rotation_about_its_vector(seed):
    rng = np.random.default_rng(seed)
    pose, step = sample_pose(rng), rng.normal(size=6)
    moved = pose.copy()
    apply_step(step, moved)
    length = np.linalg.norm(step[:3])
    expected = Rotation.from_rotvec(step[:3] / length * 2 * np.arctan(length / 2)).as_matrix() @ pose[:, :3]
    np.testing.assert_allclose(moved, np.column_stack([expected, pose[:, 3] + step[3:]]), atol=1e-12)


@seeded
@given(seeds)
def test_elimination_equals_lapack(seed):
    rows = np.random.default_rng(seed).normal(size=(20, 7))
    system = rows[:, :6].T @ rows
    expected = np.linalg.solve(system[:, :6], system[:, 6])
    solve_in_place(system)
    assert system[:, 6] == pytest.approx(expected)


@seeded
@given(seeds)
def test_steps_recover_a_pose_despite_outliers(seed):
    rng = np.random.default_rng(seed)
    truth = sample_pose(rng)
    points, normals = rng.normal(0, 0.5, (200, 3)), rng.normal(0, 200, (200, 3))
    offsets = (normals * (points @ truth[:, :3].T + truth[:, 3])).sum(axis=1)
    offsets[:40] += 1000
    constraints = np.column_stack([points, normals, offsets, np.ones(200)])
    pose = truth.copy()
    apply_step(rng.normal(0, 0.02, 6), pose)
    for _ in range(20):
        step_pose(constraints, np.ones(6), pose, np.zeros((6, 6)))
    np.testing.assert_allclose(pose, truth, atol=1e-4)
