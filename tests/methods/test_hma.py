"""Homeomorphic manifold analysis: invariants and reference implementations, on smooth synthetic manifolds."""

from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

from viewfold.core.errors import InputError
from viewfold.core.poses import CIRCLE, NO_POSE, ROTATIONS, SPHERE
from viewfold.methods.base import TrainingSet
from viewfold.methods.hma import HmaSettings, fit_hma
from viewfold.methods.hma.embedding import MIN_COVERAGE_RADIUS, embed, unembed
from viewfold.methods.hma.rbf import KERNELS, RbfMap
from viewfold.methods.manifolds import sample_farthest_points

SPACES = [CIRCLE, SPHERE, ROTATIONS]
CATEGORIES = (0, 0, 1, 1, -1)
over_spaces = pytest.mark.parametrize("space", SPACES, ids=repr)
over_solvers = pytest.mark.parametrize("solver", ["particles", "alternating"])
over_kernels = pytest.mark.parametrize("kernel", KERNELS)


def sample_poses(space, pose_count, seed=0):
    angles = np.random.default_rng(seed).uniform((0, -60, -45), (360, 60, 45), (pose_count, 3))
    return space.from_angles(angles[:, : space.angle_count])


def sample_poses_by_capture(space):
    return [sample_poses(space, 50 * space.angle_count**2 + 7 * capture, seed=capture) for capture in range(5)]


def create_arc(first_deg, last_deg, pose_count):
    return CIRCLE.from_angles(np.linspace(first_deg, last_deg, pose_count)[:, None])


def generate_descriptors(space, capture, poses, dimension_count=48):
    """Captures 2k and 2k + 1 are similar. It is quadratic in a quaternion, so that q and -q are equal."""
    inputs = (poses[:, :, None] * poses[:, None]).reshape(len(poses), -1) if space is ROTATIONS else poses
    shape = inputs.shape[1] + 1, dimension_count
    category_weights = np.random.default_rng(capture // 2).normal(size=shape)
    weights = category_weights + 0.3 * np.random.default_rng(capture + 99).normal(size=shape)
    return np.sin(inputs @ weights[1:] + weights[0]).astype(np.float32)


def create_training_set(space, poses, descriptors=None):
    """poses, descriptors: an array for each capture."""
    descriptors = descriptors or [generate_descriptors(space, *capture) for capture in enumerate(poses)]
    captures = np.arange(len(poses))
    return TrainingSet(
        space=space,
        poses=np.concatenate(poses),
        view_captures=np.repeat(captures, list(map(len, poses))),
        capture_instances=captures,
        capture_categories=np.resize(CATEGORIES, len(poses)),
        describe=np.concatenate(descriptors).__getitem__,
        cell_starts=np.zeros(1, int),
    )


@cache
def fit_model(space):
    training = create_training_set(space, sample_poses_by_capture(space))
    return fit_hma(training, HmaSettings(n_centres=24 * space.angle_count))


def replace_settings(model, **changes):
    return replace(model, settings=replace(model.settings, **changes))


def test_three_angle_embedding_matches_equation_4():
    angles_deg = np.array([200.0, -30, 70])
    cos_yaw, cos_pitch, cos_roll = np.cos(np.radians(angles_deg))
    sin_yaw, sin_pitch, sin_roll = np.sin(np.radians(angles_deg))
    expected = [cos_yaw * cos_pitch * cos_roll, sin_yaw * cos_pitch * cos_roll, sin_pitch * cos_roll, sin_roll]
    pose = ROTATIONS.from_angles(angles_deg)
    np.testing.assert_allclose(embed(ROTATIONS, np.stack([pose, -pose])), [expected, expected])


@pytest.mark.parametrize("space", [NO_POSE, *SPACES], ids=repr)
def test_unembed_inverts_embed(space):
    poses = sample_poses(space, 50)
    assert space.compute_distance_deg(unembed(space, embed(space, poses)), poses).max() < 1e-9


@pytest.mark.parametrize("roll_deg", [90.0, -120.0])
def test_roll_outside_embedding_range_is_rejected(roll_deg):
    poses = ROTATIONS.from_angles(np.array([[0, 0, 0], [10, 20, roll_deg]]))
    with pytest.raises(InputError, match="default method"):
        fit_hma(create_training_set(ROTATIONS, [poses]))


@over_spaces
@over_kernels
def test_map_with_centre_at_every_view_matches_scipy(space, kernel):
    scipy_names = {"thin-plate": "thin_plate_spline", "biharmonic": "linear", "triharmonic": "cubic"}
    points = embed(space, sample_poses(space, 12))
    descriptors = generate_descriptors(space, 0, points)
    queries = embed(space, sample_poses(space, 30, seed=1))
    rbf = RbfMap.from_centres(points, kernel, ridge=0.1)
    width = rbf.spacing * (np.sqrt(2) if kernel == "gaussian" else 1)
    reference = RBFInterpolator(
        points, descriptors, kernel=scipy_names.get(kernel, kernel), epsilon=1 / width, smoothing=0.1, degree=1
    )
    np.testing.assert_allclose(rbf.basis(queries) @ rbf.fit(points, descriptors), reference(queries), atol=1e-3)


@over_spaces
def test_leave_one_out_errors_match_refitting(space):
    points = embed(space, sample_poses(space, 20))
    descriptors = generate_descriptors(space, 0, points)
    rbf = RbfMap.from_centres(sample_farthest_points(points, 9), "thin-plate", 0.1)
    predictions = [
        rbf.basis(points)[view] @ rbf.fit(np.delete(points, view, 0), np.delete(descriptors, view, 0))
        for view in range(len(points))
    ]
    expected = np.sum((predictions - descriptors) ** 2, axis=1)
    np.testing.assert_allclose(rbf.compute_leave_one_out_errors(points, descriptors), expected)


def test_higher_frequency_selects_more_centres():
    def select_centre_count(frequency):
        wave = np.sin(np.radians(frequency * np.arange(0, 360, 2))[:, None] + np.arange(8))
        noisy = np.random.default_rng(0).normal(wave, 0.2)
        return fit_hma(create_training_set(CIRCLE, [CIRCLE.create_grid(180)], [noisy])).n_centres

    assert select_centre_count(2) < 2 * 20 < select_centre_count(20) < 180


@over_spaces
def test_factors_reproduce_map_of_each_capture(space):
    model = fit_model(space)
    queries = sample_poses(space, 9, seed=9)
    for capture, poses in enumerate(sample_poses_by_capture(space)):
        coefficients = model.rbf.fit(embed(space, poses), generate_descriptors(space, capture, poses))
        expected = model.rbf.basis(embed(space, queries)) @ coefficients
        np.testing.assert_allclose(model.generate(model.styles[capture], queries), expected, atol=1e-6)


def test_truncation_to_data_rank_is_lossless():
    poses = CIRCLE.create_grid(16)
    first, second = (generate_descriptors(CIRCLE, capture, poses) for capture in (0, 2))
    training = create_training_set(CIRCLE, [poses] * 3, [first, second, first + second])
    full = fit_hma(training)
    truncated = fit_hma(training, HmaSettings(n_styles=2))
    assert truncated.styles.shape == (3, 2)
    for full_style, short_style in zip(full.styles, truncated.styles, strict=True):
        np.testing.assert_allclose(truncated.generate(short_style, poses), full.generate(full_style, poses), atol=1e-5)


@over_spaces
@pytest.mark.parametrize("dimension_count", [6, 60])  # One for each branch of `compute_grams`.
def test_gram_errors_match_explicit_reconstructions(space, dimension_count):
    poses = sample_poses(space, 20)
    descriptors = [generate_descriptors(space, capture, poses, dimension_count) for capture in range(3)]
    model = fit_hma(create_training_set(space, [poses] * 3, descriptors))
    rng = np.random.default_rng(0)
    descriptor = rng.normal(size=dimension_count)
    styles = rng.normal(size=(4, 3))
    expected = [np.sum((model.generate(style, poses) - descriptor) ** 2, axis=1) for style in styles]
    np.testing.assert_allclose(model.reconstruction_errors(descriptor, styles, poses), expected)
    np.testing.assert_allclose(model.reconstruction_errors(descriptor, styles[:2], poses), expected[:2])


def test_particles_reach_style_far_from_trained_styles():
    model = fit_hma(create_training_set(CIRCLE, [CIRCLE.create_grid(24)] * 8))
    expected = model.styles.mean(axis=0)
    styles, _ = model.infer(model.generate(expected, sample_poses(CIRCLE, 10)))
    trained_distance = np.linalg.norm(model.styles - expected, axis=1).min()
    assert np.median(np.linalg.norm(styles - expected, axis=1)) < trained_distance / 4


@over_spaces
def test_closed_forms_recover_true_style(space):
    model = fit_hma(create_training_set(space, [sample_poses(space, 60)] * 4), HmaSettings(n_centres=12, ridge=1e-9))
    style = np.array([0.5, -0.3, 0.2, 0.7])
    poses = sample_poses(space, 80, seed=1)
    descriptors = model.generate(style, poses)
    np.testing.assert_allclose(model.style_of_views(descriptors, poses), style, atol=1e-4)
    np.testing.assert_allclose(model.styles_at_poses(descriptors, poses), np.tile(style, (80, 1)), atol=1e-6)


@over_spaces
def test_pose_search_recovers_true_poses(space):
    model = fit_model(space)
    poses = sample_poses(space, 10, seed=9)
    poses = poses[model.coverage.is_covered(1, embed(space, poses))]
    actual = model.search_poses(model.generate(model.styles[1], poses), instance=1)
    assert space.compute_distance_deg(actual, poses).max() < 0.1


@over_spaces
@over_solvers
def test_inferred_style_fits_mixture_better_than_trained_styles(space, solver):
    model = replace_settings(fit_model(space), solver=solver)
    poses = sample_poses(space, 4, seed=9)
    descriptors = model.generate(0.7 * model.styles[0] + 0.3 * model.styles[1], poses)
    for descriptor, style, pose in zip(descriptors, *model.infer(descriptors), strict=True):
        trained_errors = model.reconstruction_errors(descriptor, model.styles, np.vstack([poses, pose]))
        assert model.reconstruction_errors(descriptor, style[None], pose[None]) < trained_errors.min() / 2


@over_spaces
@over_solvers
@pytest.mark.parametrize("classifier", [{}, {"n_neighbours": 3}, {"classifier": "svm"}], ids=str)
def test_new_views_get_correct_capture_category_and_pose(space, solver, classifier):
    model = replace_settings(fit_model(space), solver=solver, **classifier)
    poses = sample_poses(space, 10, seed=9)
    captures = np.arange(10) % 5
    descriptors = [generate_descriptors(space, *view) for view in zip(captures, poses[:, None], strict=True)]
    hypotheses = model.estimate(np.vstack(descriptors))
    assert hypotheses.captures.tolist() == captures.tolist()
    assert hypotheses.categories.tolist() == list(CATEGORIES) * 2
    assert hypotheses.is_known.all()
    assert space.compute_distance_deg(hypotheses.poses, poses).mean() < space.angle_count


@over_spaces
@over_solvers
def test_estimate_is_independent_of_batch(space, solver):
    model = replace_settings(fit_model(space), solver=solver)
    descriptors = generate_descriptors(space, 7, sample_poses(space, 4))
    np.testing.assert_array_equal(model.estimate(descriptors).poses[2:3], model.estimate(descriptors[2:3]).poses)
    assert model.estimate(descriptors[:0]).poses.shape == (0, space.angle_count + 1)


@over_spaces
def test_fit_is_invariant_to_view_order(space):
    poses = np.array([sample_poses(space, 30, seed) for seed in range(2)])
    descriptors = np.array([generate_descriptors(space, *capture) for capture in enumerate(poses)])
    forward = fit_hma(create_training_set(space, poses, list(descriptors)))
    backward = fit_hma(create_training_set(space, poses[:, ::-1], list(descriptors[:, ::-1])))
    queries = descriptors[0, :3]
    np.testing.assert_array_equal(forward.estimate(queries).poses, backward.estimate(queries).poses)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_estimate_is_invariant_to_descriptor_scale(scale):
    poses = CIRCLE.create_grid(24)
    descriptors = [scale * generate_descriptors(CIRCLE, capture, poses) for capture in range(2)]
    model = fit_hma(create_training_set(CIRCLE, [poses] * 2, descriptors))
    expected = create_arc(-7, 7, 5)
    hypotheses = model.estimate(scale * generate_descriptors(CIRCLE, 1, expected))
    assert CIRCLE.compute_distance_deg(hypotheses.poses, expected).max() < 1


@over_solvers
@over_kernels
def test_estimated_poses_stay_within_coverage(solver, kernel):
    training = create_training_set(CIRCLE, [create_arc(-40, 40, 17), CIRCLE.create_grid(36)])
    model = fit_hma(training, HmaSettings(kernel=kernel, solver=solver))
    extrapolated = model.generate(model.styles[0], create_arc(70, 290, 8))
    hypotheses = model.estimate(extrapolated)
    poses = np.vstack([hypotheses.poses[hypotheses.captures == 0], model.search_poses(extrapolated, instance=0)])
    assert CIRCLE.compute_distance_deg(poses, create_arc(0, 0, 1)).max() < 40 + 15.01


@over_solvers
@over_kernels
@pytest.mark.parametrize("space", [NO_POSE, *SPACES], ids=repr)
@pytest.mark.parametrize("view_counts", [(1,), (1, 2), (3, 1, 2)], ids=str)
def test_minimal_training_sets_are_recalled(solver, kernel, space, view_counts):
    training = create_training_set(space, [sample_poses(space, count, seed) for seed, count in enumerate(view_counts)])
    hypotheses = fit_hma(training, HmaSettings(kernel=kernel, solver=solver)).estimate(training.describe([-1]))
    assert hypotheses.captures == training.view_captures[-1]
    assert np.linalg.norm(embed(space, hypotheses.poses) - embed(space, training.poses[-1:])) <= MIN_COVERAGE_RADIUS


@over_spaces
def test_point_and_line_manifolds_are_degenerate(space):
    poses = sample_poses(space, 40)
    full_rank = generate_descriptors(space, 0, poses)
    point = np.ones_like(full_rank)
    line = full_rank[:, :1] * np.arange(48)
    assert fit_hma(create_training_set(space, [poses] * 3, [point, full_rank, line])).degenerate_instances == [0, 2]


@pytest.mark.parametrize("centre_count", [None, 8])
def test_each_capture_is_described_once(centre_count):
    training = create_training_set(CIRCLE, sample_poses_by_capture(CIRCLE))
    describe = Mock(wraps=training.describe)
    fit_hma(replace(training, describe=describe), HmaSettings(n_centres=centre_count))
    expected = [group.tolist() for group in training.group_views_by_capture()]
    assert [call.args[0].tolist() for call in describe.call_args_list] == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("kernel", "cubic"), ("solver", None), ("n_centres", 0), ("n_styles", 2.5), ("seed", -1), ("ridge", np.nan)],
)
def test_invalid_setting_is_named_in_error(name, value):
    with pytest.raises(InputError, match=name):
        HmaSettings(**{name: value})


@pytest.mark.parametrize("descriptors", [np.zeros(48), np.zeros((1, 47)), np.full((1, 48), np.nan)])
def test_invalid_descriptors_are_rejected(descriptors):
    with pytest.raises(InputError, match="descriptor"):
        fit_model(CIRCLE).estimate(descriptors)
