"""The default method against reference implementations, and the invariants of its answers."""

import sys
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.kernel_ridge import KernelRidge

import viewfold
from tests.support.synthetic import (
    VIEW_COUNTS,
    assert_answers_close,
    create_descriptor_table,
    fit_descriptor_model,
    generate_descriptors,
    generate_queries,
    get_answer_poses,
    over_all_spaces,
    over_posed_spaces,
    render_image,
    render_object,
    save_and_load,
)
from viewfold.core.devices import move_to_device, validate_device
from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE
from viewfold.imaging.augmentation import augment_crop
from viewfold.imaging.clutter import generate_clutter
from viewfold.methods.default import branch as branch_module
from viewfold.methods.default import sampling, shortlist
from viewfold.methods.default.basis import CONSTANT, LENGTH_SCALE, Basis, get_search_grid
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.cross_validation import QUERY_COUNT
from viewfold.methods.default.evidence import Measurement
from viewfold.methods.default.gallery import Batch
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.posterior import COVERAGE
from viewfold.methods.default.reranking import rerank_by_inliers
from viewfold.methods.default.tables import MAX_ENERGY_RATIO
from viewfold.methods.default.templates import compute_cell_energies
from viewfold.metrics import compute_pose_errors_deg

FINE_GRID_SIZES = {CIRCLE: 720, SPHERE: 4000, ROTATIONS: 8000}


def get_branch(model, branch_id=CLEAN):
    return model.method.manifolds.get_branch(branch_id)


def generate_float32_queries(space, object_count, queries_per_object, noise):
    return generate_queries(space, range(object_count), queries_per_object, noise)[0].astype(np.float32)


def compute_errors_deg(space, answers, poses):
    return space.compute_distance_deg(get_answer_poses(space, answers), poses)


def assert_search_finds_global_minimum(branch, descriptors):
    """Also assert that the reported energies are those of the reported poses."""
    matches = branch.match(descriptors)
    projected = branch.project(descriptors)
    grid = branch.basis.space.create_grid(FINE_GRID_SIZES[branch.basis.space])
    manifolds = range(len(branch.coefficients))
    minima = np.min([branch.compute_energies(projected, manifold, grid).min(axis=1) for manifold in manifolds], axis=0)
    best = zip(projected, matches.manifolds[:, 0], matches.poses[:, :1], strict=True)
    expected = np.array([branch.compute_energies(query[None], manifold, pose).item() for query, manifold, pose in best])
    tolerance = 1e-5 * (projected**2).sum(axis=1).max()
    np.testing.assert_allclose(matches.energies[:, 0], expected, rtol=0.01, atol=tolerance)
    np.testing.assert_array_less(expected, 1.01 * minima + tolerance)


@cache
def fit_large_model():
    """Fit sixty objects in twenty categories. Some have views of only one side."""
    table = create_descriptor_table(CIRCLE, range(60))
    objects = np.arange(60).repeat(VIEW_COUNTS[CIRCLE])
    table["categories"] = np.char.add("kind", (objects // 9 * 3 + objects % 3).astype(str))
    is_kept = (objects % 7 > 0) | (table["azimuth_deg"] < 120)
    return viewfold.fit_descriptors(**{name: column[is_kept] for name, column in table.items()})


def shorten_shortlists(monkeypatch):
    """Make the search of a small model use the point index, or every stage on a device, as a large model does."""
    for module in (branch_module, shortlist):
        monkeypatch.setattr(module, "SHORTLIST_SIZE", 3)


@over_posed_spaces
@pytest.mark.parametrize("is_normalised", [False, True])
def test_search_equals_brute_force(space, is_normalised):
    branch = replace(get_branch(fit_descriptor_model(space)), is_normalised=is_normalised)
    assert_search_finds_global_minimum(branch, generate_float32_queries(space, 12, 3, noise=0.1))


@over_posed_spaces
def test_search_with_styles_equals_brute_force_on_its_grid(space):
    """A category's pose is the mean of its best mode, and is not refined."""
    branch = get_branch(fit_descriptor_model(space), CATEGORY)
    assert branch.coefficients.shape[1] > 1, "the branch must have styles"
    grid = get_search_grid(space)
    descriptors = generate_float32_queries(space, 12, 3, noise=0.1)
    matches = branch.match(descriptors)
    energies = np.array([branch.compute_energies(branch.project(descriptors), manifold, grid) for manifold in range(3)])
    np.testing.assert_array_equal(matches.manifolds[:, 0], energies.min(axis=2).argmin(axis=0))
    np.testing.assert_allclose(matches.energies[:, 0], energies.min(axis=(0, 2)), rtol=1e-3)
    expected = grid[energies.min(axis=0).argmin(axis=1)]
    assert space.compute_distance_deg(matches.poses[:, 0], expected).max() < np.degrees(space.grid_step)


def test_span_bound_never_prunes_the_best_manifold():
    branch = get_branch(viewfold.fit_descriptors(**create_descriptor_table(CIRCLE, range(60))))
    assert_search_finds_global_minimum(branch, generate_float32_queries(CIRCLE, 70, 2, noise=0.2))


@pytest.mark.parametrize(("branch_id", "is_normalised"), [(CLEAN, False), (CLEAN, True), (CATEGORY, False)])
def test_shortlists_keep_every_significant_hypothesis(branch_id, is_normalised, monkeypatch):
    pytest.importorskip("torch")
    branch = replace(get_branch(fit_large_model(), branch_id), is_normalised=is_normalised)
    descriptors = np.vstack([generate_float32_queries(CIRCLE, 70, 2, noise) for noise in (0.02, 0.6)])
    exhaustive = branch.match(descriptors)
    shorten_shortlists(monkeypatch)
    shortlisted = replace(branch, device="cpu:0").match(descriptors)
    is_significant = exhaustive.energies < MAX_ENERGY_RATIO * exhaustive.energies[:, :1]
    assert is_significant[:, -1].any() and not is_significant[:, 1].all(), "only some queries must be ambiguous"
    for actual, expected in zip(shortlisted, exhaustive, strict=True):
        np.testing.assert_array_equal(actual[is_significant], expected[is_significant])


@pytest.mark.parametrize(("branch_id", "is_normalised"), [(CLEAN, False), (CLEAN, True), (CATEGORY, False)])
def test_point_index_finds_the_exact_searchs_best_hypothesis(branch_id, is_normalised, monkeypatch):
    branch = replace(get_branch(fit_large_model(), branch_id), is_normalised=is_normalised)
    descriptors = np.vstack([generate_float32_queries(CIRCLE, 70, 2, noise) for noise in (0.02, 0.6)])
    exact = branch.match(descriptors)
    shorten_shortlists(monkeypatch)
    indexed = branch.match(descriptors)
    is_same = (indexed.manifolds[:, 0] == exact.manifolds[:, 0]) & (indexed.poses[:, 0] == exact.poses[:, 0]).all(
        axis=1
    )
    assert is_same[:120].all(), "these are the trained objects with little noise"
    assert is_same.mean() > 0.97
    assert (indexed.energies[:, 0] < 1.1 * exact.energies[:, 0]).all()


@over_all_spaces
def test_point_index_gives_the_exact_searchs_answers_alone_and_batched(space, monkeypatch):
    model = fit_descriptor_model(space)
    descriptors = generate_float32_queries(space, 9, 4, noise=0.05)
    expected = model.predict_descriptors(descriptors)
    shorten_shortlists(monkeypatch)
    assert_answers_close(model.predict_descriptors(descriptors), expected)
    assert_answers_close([model.predict_descriptors(row) for row in descriptors], expected)


@pytest.mark.parametrize(("dimension_count", "first_scale"), [(8, 1), (32, 100)])
def test_point_index_finds_every_training_view_in_few_effective_dimensions(dimension_count, first_scale):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(300, 3, dimension_count))
    weights[:, 0, 0] *= first_scale
    objects, azimuths_deg = np.arange(300).repeat(12), np.tile(np.arange(0.0, 360, 30), 300)
    design = np.column_stack([np.ones(len(objects)), CIRCLE.from_angles(azimuths_deg[:, None])])
    descriptors = np.vecmat(design, weights[objects]) + rng.normal(0, 0.02, (len(objects), dimension_count))
    model = viewfold.fit_descriptors(descriptors, objects.astype(str), azimuth_deg=azimuths_deg)
    assert [int(answer.instance) for answer in model.predict_descriptors(descriptors, closed_set=True)] == list(objects)


def test_near_duplicates_beyond_the_length_of_the_indexs_list_are_told_apart():
    object_count = 200
    rng = np.random.default_rng(0)
    shape = generate_descriptors(0, CIRCLE.create_grid(1)).shape
    marks = rng.normal(0, 0.01, (object_count, shape[1]))

    def describe(objects, azimuths_deg):
        descriptors = generate_descriptors(0, CIRCLE.from_angles(azimuths_deg[:, None])) + marks[objects]
        return (descriptors + rng.normal(0, 0.0003, descriptors.shape)).astype(np.float32)

    objects, azimuths_deg = np.arange(object_count).repeat(36), np.tile(np.arange(0.0, 360, 10), object_count)
    model = viewfold.fit_descriptors(describe(objects, azimuths_deg), objects.astype(str), azimuth_deg=azimuths_deg)
    answers = model.predict_descriptors(
        describe(range(object_count), rng.uniform(0, 360, object_count)), closed_set=True
    )
    assert [int(answer.instance) for answer in answers] == list(range(object_count))


def test_device_gives_the_same_answers_and_is_not_saved(monkeypatch, tmp_path):
    pytest.importorskip("torch")
    shorten_shortlists(monkeypatch)
    descriptors = generate_float32_queries(CIRCLE, 70, 1, noise=0.1)
    moved = move_to_device(fit_large_model(), "cpu:0")
    loaded = save_and_load(moved, tmp_path)
    assert get_branch(moved).device == "cpu:0"
    assert loaded.method.manifolds.device is None
    actual = moved.predict_descriptors(descriptors)
    monkeypatch.undo()
    assert actual == loaded.predict_descriptors(descriptors)


def test_missing_device_or_torch_is_rejected_with_one_line_message(monkeypatch):
    pytest.importorskip("torch")
    for device in ("cuda:99", "gpu", "meta"):
        with pytest.raises(viewfold.InputError, match=r"^the device .* is not available .*pip install.*$"):
            validate_device(device)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert validate_device("cpu") == "cpu"
    with pytest.raises(viewfold.InputError, match=r"pip install 'viewfold\[deep\]'"):
        validate_device("cuda")


def test_model_has_only_the_branches_that_its_data_supports(model, lone_model):
    assert model.method.manifolds.branch_ids == tuple(BranchId)
    assert fit_descriptor_model(CIRCLE).method.manifolds.branch_ids == (CLEAN, CATEGORY)
    assert lone_model.method.manifolds.branch_ids == (CLEAN, AUGMENTED)


def test_symmetric_pose_is_independent_of_the_batch():
    def describe(azimuths):
        return generate_descriptors(0, CIRCLE.from_angles(6 * azimuths[:, None])).astype(np.float32)

    azimuths = np.arange(0.0, 360, 5)
    model = viewfold.fit_descriptors(describe(azimuths), ["nut"] * len(azimuths), azimuth_deg=azimuths)
    descriptors = describe(np.random.default_rng(0).uniform(0, 360, 100))
    unbatched = [model.predict_descriptors(row, closed_set=True) for row in descriptors]
    assert_answers_close(model.predict_descriptors(descriptors, closed_set=True), unbatched)


def test_sampled_fit_validates_categories_and_reports_original_capture_indices(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_SIZE", 16 * 12)
    objects = np.arange(96)
    table = create_descriptor_table(CIRCLE, objects, CIRCLE.create_grid(12))
    table["categories"] = np.char.add("kind", (objects // 12 * 3 + objects % 3).astype(str)).repeat(12)
    method = viewfold.fit_descriptors(**table).method
    held_out = method.validation.held_out
    assert method.has_category_manifolds
    assert "similar" not in method.statuses, "every third category is the same, so none can be recognised"
    assert np.flatnonzero(np.isfinite(method.validation.errors_deg)).tolist() == np.unique(held_out.captures).tolist()
    assert held_out.captures.max() > 16
    assert np.mean(held_out.captures == held_out.predicted_captures) > 0.9


def test_fit_allocates_little_more_than_its_result():
    original = fit_large_model().method.manifolds
    batches = [
        Batch(np.full(len(poses), capture), poses, generate_descriptors(capture, poses).astype(np.float32))
        for capture, poses in enumerate(original.gallery.capture_poses)
    ]
    tracemalloc.start()
    fitted = Manifolds.fit(original.gallery, original.projections, original.templates, batches)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.3 * sum(array.nbytes for array in (*fitted.coefficients, fitted.templates.coefficients))


@over_posed_spaces
def test_basis_shrinks_with_the_capture_count_by_at_most_half(space):
    poses = space.create_grid(2 * space.max_centre_count)
    capture_counts = np.geomspace(1, 10**6, 19).astype(int)
    centre_counts = np.array([len(Basis.from_poses(space, poses, count).centres) for count in capture_counts])
    assert centre_counts[0] == space.max_centre_count == 2 * centre_counts[-1]
    assert (np.diff(centre_counts) <= 0).all()
    # While it shrinks, no model has more functions over all its captures than the largest one of full resolution.
    is_shrinking = (centre_counts < centre_counts[0]) & (centre_counts > centre_counts[-1])
    first_reduced_count = capture_counts[(centre_counts < centre_counts[0]).argmax()]
    assert ((centre_counts * capture_counts)[is_shrinking] < centre_counts[0] * first_reduced_count).all()


@over_posed_spaces
def test_fit_equals_kernel_ridge_regression(space):
    def embed_poses(poses):
        """Return vectors whose Euclidean distances are chords."""
        return poses / 2 if space.cover == 1 else (poses[:, :, None] * poses[:, None]).reshape(-1, 16) / np.sqrt(2)

    training = embed_poses(space.create_grid(VIEW_COUNTS[space]))
    poses = space.sample_poses(50, np.random.default_rng(0))
    branch = get_branch(fit_descriptor_model(space))
    kernel = Matern(LENGTH_SCALE, nu=1.5) + ConstantKernel(CONSTANT**2)
    targets = branch.project(create_descriptor_table(space, [0])["descriptors"].astype(np.float32))
    reference = KernelRidge(alpha=branch.projection.ridge, kernel="precomputed").fit(kernel(training), targets)
    expected = reference.predict(kernel(embed_poses(poses), training))
    actual = branch.basis.evaluate(poses) @ branch.coefficients[0, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-3 * targets.std())


@over_posed_spaces
def test_streamed_fit_equals_single_batch_fit(space):
    original = fit_descriptor_model(space).method.manifolds
    gallery = original.gallery
    descriptors = np.vstack([generate_descriptors(*pair) for pair in enumerate(gallery.capture_poses)])
    views = Batch(gallery.view_captures, gallery.view_poses, descriptors.astype(np.float32))
    batches = [views[np.arange(start, len(descriptors), 5)] for start in range(5)]
    single = Manifolds.fit(gallery, original.projections, original.templates, [views])
    streamed = Manifolds.fit(gallery, original.projections, original.templates, batches)
    for actual, expected in zip(streamed.coefficients, single.coefficients, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max(initial=0))


@over_posed_spaces
@pytest.mark.parametrize("is_streamed", [False, True])
def test_pose_error_is_far_below_that_of_nearest_neighbour(space, is_streamed, monkeypatch):
    model = fit_descriptor_model(space)
    if is_streamed:
        monkeypatch.setattr(sampling, "MAX_SAMPLE_SIZE", 5 * VIEW_COUNTS[space])
        model = viewfold.fit_descriptors(**create_descriptor_table(space))
    descriptors, instances, poses = generate_queries(space)
    answers = model.predict_descriptors(descriptors, closed_set=True)
    baseline = fit_descriptor_model(space, "nearest").predict_descriptors(descriptors, closed_set=True)
    assert [answer.instance for answer in answers] == instances
    assert compute_errors_deg(space, answers, poses).mean() < compute_errors_deg(space, baseline, poses).mean() / 4


@over_posed_spaces
def test_poses_are_not_quantised_to_the_grid(space):
    grid = get_search_grid(space)
    angles = np.tile(space.to_angles(grid[len(grid) // 2]), (8, 1))
    angles[:, 0] += 0.25 * np.arange(8)
    poses = space.from_angles(angles)
    predicted = get_answer_poses(space, fit_descriptor_model(space).predict_descriptors(generate_descriptors(0, poses)))
    expected_steps = space.compute_distance_deg(poses[1:], poses[:-1])
    np.testing.assert_allclose(space.compute_distance_deg(predicted[1:], predicted[:-1]), expected_steps, rtol=0.5)


@over_posed_spaces
def test_pose_is_equivariant_to_label_rotation(space):
    table = create_descriptor_table(space)
    descriptors, _, _ = generate_queries(space)
    rotated_model = viewfold.fit_descriptors(**table | {"azimuth_deg": table["azimuth_deg"] + 101.3})
    original = fit_descriptor_model(space).predict_descriptors(descriptors, closed_set=True)
    rotated = rotated_model.predict_descriptors(descriptors, closed_set=True)
    assert [answer.instance for answer in rotated] == [answer.instance for answer in original]
    expected = space.rotate_azimuth(get_answer_poses(space, original), 101.3)
    assert compute_errors_deg(space, rotated, expected).max() < 0.2


@over_all_spaces
def test_answers_are_invariant_to_view_order(space):
    table = create_descriptor_table(space)
    descriptors, _, _ = generate_queries(space, range(12))
    order = np.random.default_rng(0).permutation(len(table["instances"]))
    shuffled_model = viewfold.fit_descriptors(**{name: column[order] for name, column in table.items()})
    expected = fit_descriptor_model(space).predict_descriptors(descriptors)
    assert_answers_close(shuffled_model.predict_descriptors(descriptors), expected)


@over_posed_spaces
def test_poses_at_the_wraparound_and_the_poles_are_accurate(space):
    angles = np.array([[359.9, 0, 0], [0, 0, 180], [0.1, 0, -179.9], [30, 90, 0], [200, -90, 40], [0, 89.9, 0]])
    poses = space.from_angles(angles[:, : space.angle_count])
    answers = fit_descriptor_model(space).predict_descriptors(generate_descriptors(0, poses), closed_set=True)
    assert compute_errors_deg(space, answers, poses).max() < 2
    assert all(0 <= answer.azimuth_deg < 360 for answer in answers)


def test_answers_are_invariant_to_quaternion_signs():
    table = create_descriptor_table(ROTATIONS, [0, 1])
    descriptors, _, _ = generate_queries(ROTATIONS, [0, 1])

    def fit_and_predict(quaternions):
        model = viewfold.fit_descriptors(table["descriptors"], table["instances"], quaternion_wxyz=quaternions)
        return model.predict_descriptors(descriptors, closed_set=True)

    poses = np.tile(ROTATIONS.create_grid(VIEW_COUNTS[ROTATIONS]), (2, 1))
    answers = fit_and_predict(np.random.default_rng(0).choice([-1, 1], (len(poses), 1)) * poses)
    assert_answers_close(answers, fit_and_predict(poses))
    expected = get_answer_poses(ROTATIONS, answers)
    np.testing.assert_allclose([answer.quaternion_wxyz for answer in answers], expected, atol=1e-6)


@over_posed_spaces
def test_no_pose_is_predicted_outside_the_training_coverage(space):
    grid = space.create_grid(4 * VIEW_COUNTS[space])
    seen = grid[space.compute_distance_deg(grid, grid[0]) < 70]
    model = viewfold.fit_descriptors(**create_descriptor_table(space, range(3), seen))
    # Far from its views a manifold reverts to its mean, which would match these queries best.
    mean = create_descriptor_table(space, [0], seen)["descriptors"].mean(axis=0)
    descriptors = np.vstack([np.random.default_rng(0).normal(mean, 0.2, (30, len(mean))), generate_queries(space)[0]])
    poses = get_answer_poses(space, model.predict_descriptors(descriptors, closed_set=True))
    limit_deg = 25 + 2 * np.degrees(space.grid_step)  # Half of an interpolated gap, plus the range of refinement.
    assert space.compute_distance_deg(poses[:, None], seen).min(axis=1).max() < limit_deg


@over_posed_spaces
def test_uncertainty_has_the_target_coverage(space):
    model = viewfold.fit_descriptors(**create_descriptor_table(space, noise=0.15))
    descriptors, _, poses = generate_queries(space, range(9), 100, 0.15)
    answers = model.predict_descriptors(descriptors, closed_set=True)
    ratios = compute_errors_deg(space, answers, poses) / [answer.uncertainty_deg for answer in answers]
    standard_error = np.sqrt(COVERAGE * (1 - COVERAGE) / QUERY_COUNT)  # Of a quantile fitted to this many queries.
    assert np.mean(ratios <= 1) == pytest.approx(COVERAGE, abs=3 * standard_error)
    assert np.quantile(ratios, COVERAGE) == pytest.approx(1, rel=0.15)


def test_front_back_ambiguity_gives_both_poses_and_not_their_mean():
    def describe(azimuths, seed):
        """Only side views, from 45 to 135 degrees off the front, distinguish the front from the back."""
        poses = CIRCLE.from_angles(azimuths[:, None])
        mark = np.sign(poses[:, 1:]) * np.maximum(np.abs(poses[:, 1:]) - np.sqrt(0.5), 0) * np.full(16, 4)
        rows = np.hstack([generate_descriptors(0, CIRCLE.from_angles(2 * azimuths[:, None])), mark])
        return np.random.default_rng(seed).normal(rows, 0.05)

    azimuths = np.arange(0.0, 360, 5)
    model = viewfold.fit_descriptors(describe(azimuths, 0), ["car"] * len(azimuths), azimuth_deg=azimuths)
    front, side = model.predict_descriptors(describe(np.array([12.0, 92]), 1), closed_set=True)
    assert sorted(answer.azimuth_deg for answer in (front, *front.alternatives)) == pytest.approx([12, 192], abs=2)
    assert front.symmetry == 1
    assert side.alternatives == []
    assert side.azimuth_deg == pytest.approx(92, abs=2)


@over_posed_spaces
def test_new_instance_gets_its_category_and_pose(space):
    descriptors, _, poses = generate_queries(space, [9, 10, 11])
    answers = fit_descriptor_model(space).predict_descriptors(descriptors, closed_set=True)
    assert [answer.category for answer in answers] == np.repeat(["kind0", "kind1", "kind2"], 8).tolist()
    assert {answer.status for answer in answers} == {"similar"}
    assert np.median(compute_errors_deg(space, answers, poses)) < 15


def test_out_of_distribution_images_are_unknown(model):
    """The images are greyscale on black, and the training views are in colour on white."""
    renders = [render_object(order, azimuth) for order in (1, 2, 3, 4) for azimuth in range(0, 360, 45)]
    answers = model.predict([render.colour[..., 1] * render.mask for render in renders])
    assert {answer.status for answer in answers} == {"unknown"}


@pytest.mark.parametrize("is_listed", [True, False], ids=["augmented candidate", "clean candidate"])
def test_reranking_promotes_the_hypothesis_with_inlier_cells(model, is_listed):
    branch = get_branch(model, AUGMENTED)
    van = model.label_map.instances.index("van")
    image = render_image("van", 30).copy()
    half = np.s_[:, : len(image) // 2]
    image[half] = generate_clutter(len(image), False, np.random.default_rng(0))[half]
    occluded, correct, wrong = model.describe([image, render_image("van", 30), render_image("pickup", 210)])[:, None]
    # The first blend of the two objects whose best match is the wrong one, by a small margin.
    blends = (branch.match((1 - weight) * correct + weight * wrong) for weight in np.linspace(0, 1, 51).tolist())
    augmented = clean = next(matches for matches in blends if matches.manifolds[0, 0] != van)
    if not is_listed:
        is_other = np.arange(len(branch.is_seen)) != van
        augmented = replace(branch, is_seen=branch.is_seen & is_other[:, None]).match(occluded)
        clean = get_branch(model).match(correct)
    assert (van in augmented.manifolds[np.isfinite(augmented.energies)]) == is_listed

    templates = model.method.manifolds.templates
    matches, margins = rerank_by_inliers(branch, templates, occluded, branch.project(occluded), augmented, clean)
    assert matches.manifolds[0, 0] == van
    assert matches.energies[0, 0] == pytest.approx(augmented.energies[0, 0])
    assert (margins[0] > 0.1) == is_listed


@over_posed_spaces
def test_templates_equal_the_product_of_the_basis_and_the_coefficients(space):
    method = fit_descriptor_model(space).method
    poses = space.sample_poses(20, np.random.default_rng(0))
    templates = method.manifolds.templates
    actual = templates.evaluate(np.full(len(poses), 2), poses)
    np.testing.assert_allclose(actual, method.reconstruct(space, 2, poses), atol=2e-4 * templates.scale)


def test_cell_residuals_equal_their_definitions(model):
    templates = model.method.manifolds.templates
    queries, expected = model.describe([render_image("van", azimuth) for azimuth in range(0, 360, 20)]).reshape(
        2, 9, -1
    )
    residuals, energies, observed = compute_cell_energies(
        np.array([queries - expected, expected, queries]), templates.cell_starts
    )
    log_ratios = np.log(residuals / (energies + observed + 1e-4 * templates.scale**2) + 0.003)
    is_shape = templates.colour_weights[templates.cell_starts[: energies.shape[1]]] == 0
    definitions = {
        Measurement.TOTAL_RESIDUAL: np.log(residuals @ templates.cell_weights + 1e-4),
        Measurement.SHAPE_RESIDUAL: np.average(log_ratios, 1, energies * is_shape),
        Measurement.CHROMA_RESIDUAL: np.average(log_ratios, 1, energies * ~is_shape),
        Measurement.BEST_CELL_RESIDUAL: np.quantile(log_ratios, 0.1, axis=1, weights=energies, method="inverted_cdf"),
        Measurement.COLOUR_RESIDUAL: np.log((queries - expected) ** 2 @ templates.colour_weights + 0.003),
    }
    actual = templates.compute_log_residuals(queries, expected)
    for measurement, values in definitions.items():
        np.testing.assert_allclose(actual[:, measurement - Measurement.TOTAL_RESIDUAL], values, atol=1e-3)


def test_clutter_changes_the_best_cells_and_the_colour_less_than_recolouring(lone_model):
    van = render_object("van", 30)
    rng = np.random.default_rng(0)
    cluttered = np.where(van.mask[..., None], van.colour, generate_clutter(len(van.mask), False, rng))
    recoloured = np.where(van.mask[..., None], generate_clutter(len(van.mask), False, rng), van.colour)
    templates = lone_model.describe([van.colour, van.colour])
    descriptors = lone_model.describe([cluttered, recoloured])
    residuals = lone_model.method.manifolds.templates.compute_log_residuals(descriptors, templates)
    for measurement in (Measurement.BEST_CELL_RESIDUAL, Measurement.COLOUR_RESIDUAL):
        in_clutter, when_recoloured = residuals[:, measurement - Measurement.TOTAL_RESIDUAL]
        assert in_clutter < when_recoloured, measurement.name


def test_symmetric_pose_in_clutter_is_independent_of_the_batch(parts_model):
    rng = np.random.default_rng(0)
    renders = [render_object(order, azimuth) for order in (0, 4, 6) for azimuth in range(0, 360, 17)]
    images = [augment_crop(render.colour, render.mask * np.uint8(255), 1, rng, 0)[0] for render in renders]
    unbatched = [parts_model.predict(image, closed_set=True) for image in images]
    assert np.max(compute_pose_errors_deg(unbatched, parts_model.predict(images, closed_set=True))) < 1
