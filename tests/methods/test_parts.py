"""The parts method on arrays: invariants and reference implementations."""

import tracemalloc

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import KernelDensity

from viewfold import InputError
from viewfold.methods.parts import PartFrames, PartsSettings, fit_parts
from viewfold.methods.parts.classes import PoseClasses
from viewfold.methods.parts.divergences import divergences_of, part_divergences, segment_distances
from viewfold.methods.parts.pyramid import LEVEL_COUNT, Pyramids
from viewfold.methods.parts.segments import SegmentLabels, Segments, runs_of
from viewfold.methods.parts.selection import DAMPING, Trajectories, part_rank

deterministic = settings(max_examples=10, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32)
INFORMATIVE, NOISE, CONSTANT = slice(0, 4), slice(4, 6), slice(6, 8)
FIXED_SETTINGS = {"bandwidth": 0.5, "n_neighbours": 1, "shared": 1, "rare": 1}


def create_static_frames(appearance):
    return PartFrames(appearance, np.full((*appearance.shape[:2], 4), 0.5))


def create_segments(frames, frame_count):
    return Segments.from_frames(frames, runs_of(np.zeros(len(frames.boxes), int), frame_count))


def generate_clips(instance_seeds):
    """Return frames, angles and instances. Four parts depend on the azimuth, two are noise and two are constant."""
    azimuths_deg = np.tile(np.arange(32) - 1.5, len(instance_seeds)) * 360 / 32
    rng = np.random.default_rng(instance_seeds)
    shared_rng = np.random.default_rng(0)
    circle = np.column_stack([np.cos(np.radians(azimuths_deg)), np.sin(np.radians(azimuths_deg))])
    phases = circle @ shared_rng.normal(0, 2, (2, 8 * 12)) + shared_rng.uniform(0, 6, 8 * 12)
    appearance = np.cos(phases).reshape(-1, 8, 12)
    appearance += rng.normal(0, 0.15, (len(instance_seeds), 8, 12)).repeat(32, axis=0)
    appearance[:, NOISE] = rng.normal(size=(len(appearance), 2, 12))
    appearance[:, CONSTANT] = 0.3
    return create_static_frames(appearance), azimuths_deg[:, None], np.arange(len(instance_seeds)).repeat(32)


def fit_model(**options):
    frames, angles_deg, instances = generate_clips(range(6))
    return fit_parts({"synthetic": frames}, angles_deg, instances, settings=PartsSettings(**options))


def test_divergence_converges_to_closed_form_on_gaussians():
    shift = 1.0
    deviation = 1.5
    rng = np.random.default_rng(0)
    expected = np.log(deviation) + (1 + shift**2) / (2 * deviation**2) - 0.5

    def compute_error(sample_count):
        samples = rng.normal([[0], [shift]], [[1], [deviation]], (6, 2, sample_count))
        segments = create_segments(create_static_frames(samples.reshape(-1, 1, 1)), sample_count)
        estimates = divergences_of(segments[::2], segments[1::2], 0, sample_count**-0.2)
        return np.abs(estimates - expected).mean()

    errors = [compute_error(sample_count) for sample_count in (8, 80, 800)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < expected / 8


@deterministic
@given(seeds, st.sampled_from([0.05, 0.5, 3.0]))
def test_divergences_match_scikit_learn_kernel_density(seed, bandwidth):
    appearance = np.random.default_rng(seed).normal(size=(14, 1, 5))
    clips = np.split(appearance[:, 0], [4, 8, 12])
    segments = create_segments(create_static_frames(appearance), 4)
    densities = [KernelDensity(bandwidth=bandwidth, breadth_first=False).fit(clip) for clip in clips]
    logs = np.array([[density.score_samples(clip).mean() for density in densities] for clip in clips])
    one_way = logs.diagonal()[:, None] - logs
    for second in (segments, segments[:]):
        actual = part_divergences(segments, second, bandwidth)[0]
        np.testing.assert_allclose(actual, np.maximum(one_way + one_way.T, 0), rtol=1e-4, atol=5e-3)


def test_geometry_term_matches_gaussian_divergence():
    boxes = np.random.default_rng(0).uniform(0.1, 0.5, (12, 1, 4))
    segments = create_segments(PartFrames(np.zeros((12, 1, 2)), boxes), 4)
    means, variances = segments.means[0], segments.variances[0]
    assert means[0, 0] == pytest.approx((boxes[:4, 0, 0] + boxes[:4, 0, 2] / 2).mean())
    ratios = variances[:, None] / variances
    expected = (ratios + (means[:, None] - means) ** 2 / variances - 1 - np.log(ratios)).sum(axis=2) / 2
    np.testing.assert_allclose(divergences_of(segments, segments, 0, 1), expected, atol=1e-3)


def test_segment_distance_is_mean_over_common_parts():
    frames = create_static_frames(np.random.default_rng(0).normal(size=(12, 3, 2)))
    frames.boxes[:4, 0] = frames.boxes[8:, 1:] = frames.appearance[:4, 0] = np.nan
    segments = create_segments(frames, 4)
    by_part = part_divergences(segments, segments, 1)
    distances = segment_distances(segments, np.ones((3, 3), bool), 1)
    np.testing.assert_allclose(distances[[0, 1, 0], [1, 2, 2]], [by_part[1:, 0, 1].mean(), by_part[0, 1, 2], np.inf])


def test_peak_memory_grows_only_with_result_size():
    def measure_peak_bytes(segment_count):
        segments = create_segments(
            create_static_frames(np.random.default_rng(0).normal(size=(16 * segment_count, 1, 2))), 16
        )
        tracemalloc.start()
        part_divergences(segments, segments, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    result_bytes = 4 * 300**2  # All the kernels at once would take 256 times this.
    assert measure_peak_bytes(300) - measure_peak_bytes(30) < 6 * result_bytes


@deterministic
@given(seeds, st.floats(1e-4, 1))
def test_part_rank_matches_networkx_pagerank(seed, floor):
    rng = np.random.default_rng(seed)
    is_node = rng.random((3, 6)) < 0.8
    weights = rng.random((3, 6, 6)) ** 4
    weights = (weights + weights.mT) * is_node[:, None] * is_node[:, :, None]
    parts, segments = np.nonzero(is_node)
    graph = (parts[:, None] == parts) * weights[parts[:, None], segments[:, None], segments] + floor
    expected = networkx.pagerank(networkx.DiGraph(graph), DAMPING, max_iter=500, tol=1e-10)
    np.testing.assert_allclose(part_rank(weights, is_node, floor)[is_node], list(expected.values()), atol=1e-4)


def test_selection_drops_noise_then_constants_and_lowers_objective():
    unselected = fit_model(**FIXED_SETTINGS)
    first_stage = unselected.with_shares(6 / 8, 1)
    second_stage = unselected.with_shares(6 / 8, 4 / 6)
    assert not first_stage.is_kept[NOISE].any()
    assert first_stage.is_kept[CONSTANT].all()
    assert second_stage.is_kept[INFORMATIVE].all()
    assert not second_stage.is_kept[INFORMATIVE.stop :].any()
    before, between, after = (parts.trajectories().objective() for parts in (unselected, first_stage, second_stage))
    assert before > between > after


def test_fisher_selection_keeps_same_informative_parts_for_every_pose():
    is_kept = fit_model(**FIXED_SETTINGS).with_fisher_selection(0.25).is_kept
    assert (is_kept == is_kept[:, :1]).all()
    assert is_kept[INFORMATIVE].sum() == is_kept.sum() > 0


def test_segments_of_new_instance_get_correct_poses():
    assert fit_model().classify(generate_clips([9])[0]).poses.tolist() == list(range(8))


def test_blank_parts_do_not_outvote_other_parts():
    frames, angles_deg, instances = generate_clips(range(6))
    frames.appearance[:, 1:] = 0
    parts = fit_parts({"blank": frames}, angles_deg, instances, settings=PartsSettings(**FIXED_SETTINGS))
    assert parts.classify(frames[np.arange(32)]).poses.tolist() == list(range(8))


def test_cross_validation_selects_informative_descriptor():
    frames, angles_deg, instances = generate_clips(range(6))
    noise = create_static_frames(np.random.default_rng(0).normal(size=frames.appearance.shape))
    assert fit_parts({"noise": noise, "informative": frames}, angles_deg, instances).choices.descriptor == "informative"


def test_geometry_of_moving_parts_determines_pose():
    _, angles_deg, instances = generate_clips(range(3))
    corners = 0.4 + 0.4 * np.hstack([np.cos(np.radians(angles_deg)), np.sin(np.radians(angles_deg))])
    frames = PartFrames(np.zeros((96, 1, 1)), np.hstack([corners, np.full((96, 2), 0.2)])[:, None])
    frames.boxes[::5] = np.nan
    parts = fit_parts({"moving": frames}, angles_deg, instances)
    assert parts.classify(frames[np.arange(32)]).poses.tolist() == list(range(8))


def test_embedding_preserves_euclidean_distances():
    points = np.random.default_rng(0).normal(size=(9, 3))
    embedded = Trajectories.from_distances(squareform(pdist(points)), SegmentLabels(*np.zeros((3, 9), int)), 3)
    np.testing.assert_allclose(pdist(embedded.points), pdist(points))


@deterministic
@given(seeds, st.integers(2, 40), st.integers(1, 5))
def test_pose_is_within_half_class_width_of_its_centre(seed, azimuth_count, elevation_count):
    angles_deg = np.random.default_rng(seed).uniform((-400, 0), (400, 40), (50, 2))
    classes = PoseClasses.from_angles(angles_deg, PartsSettings(azimuth_count, elevation_count))
    offsets = (classes.centres_deg(classes.compute_indices(angles_deg)) - angles_deg + 180) % 360 - 180
    assert (np.abs(offsets) <= (180 / azimuth_count + 1e-5, 20 / elevation_count)).all()


def test_pyramid_weights_match_by_finest_common_cell():
    patches = np.zeros((LEVEL_COUNT + 1, 64, 1), np.float32)
    patches[range(LEVEL_COUNT), [0, 1, 2, 4]] = 1  # Increasingly far from the first frame's; absent from the last.
    similarities = Pyramids.fit(patches).compute_similarities(patches[:1])[0]
    np.testing.assert_allclose(64 - similarities, [0, 2 / 2, 2 * 3 / 4, 2 * 7 / 8, 1])


@pytest.mark.parametrize(
    "options",
    [{"grid": 0}, {"grid": 2.5}, {"n_azimuths": None}, {"shared": np.nan}, {"rare": True}, {"descriptor": "surf"}]
    + [{"boxes": boxes} for boxes in ((), "abc", [(0, 0, 1)], [(0.5, 0, 0.6, 1)], [(0, 0, 0, 1)])],
    ids=str,
)
def test_invalid_setting_is_named_in_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        PartsSettings(**options)


def test_invalid_parts_are_rejected():
    with pytest.raises(InputError, match="not finite"):
        create_static_frames(np.full((2, 1, 3), np.inf))
    with pytest.raises(InputError, match="expected"):
        fit_model(**FIXED_SETTINGS).classify(create_static_frames(np.zeros((4, 3, 12))))
