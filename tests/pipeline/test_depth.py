"""Depth from end to end: preprocessing, RGB-D models, and the choice of modalities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import viewfold
from tests.support.synthetic import BACKDROP, assert_answers_close, render_object, save_and_load
from viewfold import Camera, InputError, View
from viewfold.core.poses import CIRCLE
from viewfold.features import DepthHog, Hog, PaperHog, Rgbd, Surface
from viewfold.imaging.depth import DepthCamera, get_patch_sizes_m, join_modalities, split_modalities
from viewfold.imaging.depth_kernels import fill_holes, sample_relative_depth
from viewfold.methods.hma import HmaSettings
from viewfold.metrics import score

NAMES = ("red mug", "van", "kitchen chair")
INTRINSICS = Camera(500.0, 500.0, 99.5, 99.5)


def create_rgbd_views(*names, azimuths=range(0, 360, 20), scale=0.2):
    renders = [(name, azimuth, render_object(name, azimuth)) for name in names for azimuth in azimuths]
    return [View(render.colour, name, None, azimuth, depth=render.depth * scale) for name, azimuth, render in renders]


def create_queries():
    return create_rgbd_views(*NAMES, azimuths=range(4, 360, 31))


@pytest.fixture(scope="module")
def rgbd_model():
    return viewfold.fit(create_rgbd_views(*NAMES))


def render_ball(centre=(0, 0, 0.8), radius=0.05, has_table=True):
    """Return the depth, and the ball's mask and box."""
    rays = np.dstack([*((np.indices((200, 200))[::-1] - 99.5) / 500), np.ones((200, 200))])
    up = np.array([0, -0.8, -0.6])
    centre = np.array(centre)
    squares = (rays**2).sum(axis=2)
    discriminant = (rays @ centre) ** 2 - squares * (centre @ centre - radius**2)
    table = (up @ centre - radius) / (rays @ up) if has_table else 0
    depth = np.where(discriminant > 0, (rays @ centre - np.sqrt(discriminant.clip(0))) / squares, table).astype(
        np.float32
    )
    x, y = centre[:2] / centre[2] * 500 + 100
    half = 1.3 * radius / centre[2] * 500
    return depth, (discriminant > 0) * np.uint8(255), (x - half, y - half, 2 * half, 2 * half)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=40).filter(lambda values: np.count_nonzero(values) >= 2))
def test_median_ignores_missing_depth(values):
    measured = sorted(filter(None, values))
    depth_m = np.zeros((7, 7), np.float32)
    depth_m[:, :6].flat[: len(values)] = values
    mask = (depth_m > 0).astype(np.uint8)
    samples = np.arange(7.0)
    slopes = np.array([0.0] * 6 + [100])  # Parallel rays over the values, and a field of view that keeps them all.
    _, median = sample_relative_depth(depth_m, mask, samples, samples, slopes, np.zeros(7))
    assert median == measured[len(measured) // 2]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=8))
def test_hole_is_filled_with_the_median_of_its_measured_neighbours(values):
    measured = sorted(filter(None, values)) or [0]
    is_hole = np.arange(9).reshape(3, 3) == 4
    depths = np.zeros((3, 3), np.float32)
    depths[~is_hole] = values + [0] * (8 - len(values))
    fill_holes(depths, is_hole)
    assert depths[1, 1] == measured[len(measured) // 2]


def test_hole_filling_preserves_a_step_edge():
    depths = np.where(np.arange(20) < 10, 1, 2).astype(np.float32) * np.ones((20, 1), np.float32)
    filled = depths.copy()
    filled[7:12, 3:17] = 0
    fill_holes(filled, filled == 0)
    np.testing.assert_array_equal(filled, depths)


def test_depth_patch_is_invariant_to_table_mask_and_position():
    camera = DepthCamera(500, True)
    depth, mask, box = render_ball()
    expected = camera.compute_patch(render_ball(has_table=False)[0], INTRINSICS, box, None)
    moved = render_ball((0.13, 0, 1.1))
    assert get_patch_sizes_m(expected) == pytest.approx(0.125, rel=0.04)
    for arguments in (
        (depth, INTRINSICS, box, None),
        (depth, INTRINSICS, box, mask),
        (moved[0], INTRINSICS, moved[2], None),
    ):
        differences = np.abs(camera.compute_patch(*arguments).astype(int) - expected)
        assert (differences[..., 1] > 0).mean() < 0.04 and np.quantile(differences, 0.95) <= 4


def test_object_without_depth_on_a_table_gives_an_empty_patch():
    depth, mask, box = render_ball()
    assert not DepthCamera().compute_patch(depth * (mask == 0), INTRINSICS, box, None).any()


def test_splitting_and_joining_modalities_round_trips():
    crops = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 7), np.uint8)
    np.testing.assert_array_equal(split_modalities(crops)[1], crops[..., 3:])
    np.testing.assert_array_equal(join_modalities(*split_modalities(crops)), crops)


def test_query_is_answered_from_its_available_modalities(rgbd_model, tmp_path):
    changes = {}, {"image": None}, {"depth": None}, {"depth": np.zeros((96, 96))}, {"image": np.zeros((96, 96))}
    mixed = [replace(view, **change) for view in create_queries() for change in changes]
    answers = rgbd_model.predict(mixed)
    for start in range(len(changes)):
        scores = score(mixed[start :: len(changes)], answers[start :: len(changes)])
        assert scores.instance_error_pct < 10 and scores.median_deg < 2.5
    assert_answers_close(answers[:10], [rgbd_model.predict(view) for view in mixed[:10]])
    assert save_and_load(rgbd_model, tmp_path).predict(mixed) == answers
    assert [answer.instance for answer in viewfold.track(rgbd_model, mixed[:5])] == ["red mug"] * 5


def test_empty_table_and_empty_frame_are_unknown(rgbd_model):
    table = render_ball(radius=0)[0][:96, :96]
    backdrop = np.full((96, 96, 3), BACKDROP, np.uint8)
    views = [View(backdrop, depth=table), View(depth=table), View(depth=0 * table), View(0 * backdrop, depth=0 * table)]
    assert [answer.status for answer in rgbd_model.predict(views)] == ["unknown"] * 4


def test_recalibration_counts_each_image_once_whatever_its_modalities(rgbd_model):
    def vary_modalities(name):
        both, *others = create_rgbd_views(name, azimuths=[4, 100, 200, 300])
        return [both, replace(others[0], image=None), *(replace(view, depth=None) for view in others[1:])]

    model = viewfold.recalibrate(rgbd_model, known=vary_modalities("van"), ignore=vary_modalities("pickup")[1:])
    recalibration = model.info()["recalibration"]
    assert (recalibration["n_known_images"], recalibration["n_ignored_images"]) == (4, 3)
    assert viewfold.recalibrate(model, clear=True).info()["recalibration"] is None


def test_edit_applies_to_every_modality(rgbd_model):
    model = viewfold.remove(viewfold.add(rgbd_model, create_rgbd_views("pickup")), "red mug")
    model = viewfold.recalibrate(model, ignore=create_rgbd_views("kitchen chair", azimuths=[4]))
    for change in ({}, {"image": None}, {"depth": None}):
        queries = [
            replace(view, **change) for view in create_rgbd_views("pickup", "red mug", "kitchen chair", azimuths=[4])
        ]
        assert [answer.instance for answer in model.predict(queries)] == ["pickup", None, None]
    with pytest.raises(InputError, match="has no depth"):
        viewfold.add(rgbd_model, [replace(view, depth=None) for view in create_rgbd_views("pickup")])


def test_depth_distinguishes_object_sizes():
    def create_scaled_views(azimuths):
        return [
            replace(view, image=None, instance=str(scale))
            for scale in (0.2, 0.26)
            for view in create_rgbd_views("van", azimuths=azimuths, scale=scale)
        ]

    model = viewfold.fit(create_scaled_views(range(0, 360, 20)))
    queries = create_scaled_views(range(4, 360, 31))
    assert model.info()["features"] == "surface"
    assert score(queries, model.predict(queries, closed_set=True)).instance_error_pct == 0
    with pytest.raises(InputError, match="fitted to depth alone"):
        model.predict(render_object("van", 4).colour)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "hog+surface"),
        ({"features": "pixels"}, "pixels+surface"),
        ({"features": "vfh"}, "vfh"),
        ({"features": "paper-hog+depth-hog"}, "paper-hog+depth-hog"),
        ({"modalities": "colour"}, "hog"),
        ({"features": "vfh", "modalities": "both"}, "hog+vfh"),
        ({"features": Rgbd(Hog(), Surface(), 2)}, "hog+surface"),
    ],
)
def test_features_and_modalities_choose_the_descriptor(options, name):
    model = viewfold.fit(create_rgbd_views(*NAMES), method="nearest", **options)
    assert model.info()["features"] == name
    assert score(create_queries(), model.predict(create_queries())).instance_error_pct < 10


def test_missing_modality_is_rejected_by_name():
    views = [*create_rgbd_views("van"), View(render_object("van", 4).colour, "van", None, 4, origin="a.csv, row 9")]
    with pytest.raises(InputError, match=r"a\.csv, row 9: has no depth"):
        viewfold.fit(views, modalities="both")
    with pytest.raises(InputError, match="not of colour alone"):
        viewfold.fit(views, features="vfh", modalities="colour")
    with pytest.raises(InputError, match="fitted to colour alone"):
        viewfold.fit(views, method="nearest").predict(replace(views[0], image=None))


def test_hma_fusion_is_the_weighted_sum_of_modality_errors():
    """Eq. 15, against models that were fitted to each modality alone, without weights."""
    views = create_rgbd_views(*NAMES)
    descriptors = Rgbd(PaperHog(), DepthHog(), 0.3), Rgbd(None, DepthHog()), PaperHog()
    models = [viewfold.fit(views, features=descriptor, method=HmaSettings(n_centres=12)) for descriptor in descriptors]
    poses = CIRCLE.create_grid(7)
    query = create_queries()[3]
    fused, depth, colour = (
        model.method.reconstruction_errors(model.describe(query)[0], model.method.styles, poses) for model in models
    )
    np.testing.assert_allclose(fused, 0.3 * depth + colour, rtol=0.03)
    scores = score(create_queries(), models[0].predict(create_queries()))
    assert scores.instance_error_pct == 0 and scores.median_deg < 5
