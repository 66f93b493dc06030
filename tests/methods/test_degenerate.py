"""Degenerate training sets still give a valid model. A RuntimeWarning fails any test."""

import json

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import (
    DIMENSION_COUNT,
    create_descriptor_table,
    create_views,
    generate_queries,
    get_answer_poses,
    over_all_spaces,
    render_image,
    save_and_load,
)
from viewfold import InputError, View
from viewfold.core.poses import CIRCLE
from viewfold.report import report_facts

BLANK = np.full((96, 96, 3), 128, np.uint8)
MISSING_DEPTH = np.full((96, 96), np.nan)
FLAT_DEPTH = np.ones((96, 96))
AZIMUTHS = 0, 120, 240


def assert_answers_valid(model, answers):
    json.dumps([model.info(), [answer.as_dict() for answer in answers]], allow_nan=False)
    for answer in answers:
        assert answer.instance in model.label_map.instances
        assert answer.confidence is None or 0 <= answer.confidence <= 1
        assert answer.uncertainty_deg is None or 0 <= answer.uncertainty_deg <= 180


def sample_poses(space, pose_count):
    return space.sample_poses(pose_count, np.random.default_rng(0))


TABLES = {
    "one view": lambda space: create_descriptor_table(space, [0], sample_poses(space, 1)),
    "two views": lambda space: create_descriptor_table(space, [0], sample_poses(space, 2)),
    "one object": lambda space: create_descriptor_table(space, [0], sample_poses(space, 20)),
    "two objects": lambda space: create_descriptor_table(space, [0, 1], sample_poses(space, 20)),
    "one view of each": lambda space: create_descriptor_table(space, range(6), sample_poses(space, 1)),
    "one pose repeated": lambda space: create_descriptor_table(
        space, range(6), sample_poses(space, 1).repeat(10, axis=0)
    ),
    "every pose twice": lambda space: create_descriptor_table(
        space, range(6), sample_poses(space, 10).repeat(2, axis=0), noise=0
    ),
    "one category": lambda space: create_descriptor_table(space, [0, 3, 6], sample_poses(space, 20)),
    "some without a category": lambda space: (
        create_descriptor_table(space, [0, 3, 6, 1], sample_poses(space, 20))
        | {"categories": ["kind0"] * 60 + [None] * 20}
    ),
}


@over_all_spaces
@pytest.mark.parametrize("name", TABLES)
def test_minimal_training_set_recognises_its_own_views(space, name, tmp_path):
    table = TABLES[name](space)
    model = save_and_load(viewfold.fit_descriptors(**table), tmp_path)
    answers = model.predict_descriptors(np.vstack([table["descriptors"], generate_queries(space)[0]]), closed_set=True)
    assert_answers_valid(model, answers)
    assert [answer.instance for answer in answers[: len(table["instances"])]] == list(table["instances"])


@over_all_spaces
@pytest.mark.parametrize("transform", [np.zeros_like, np.ones_like, lambda rows: rows[:, :1]], ids=["0", "1", "1-d"])
def test_uninformative_descriptors_give_valid_answers(space, transform):
    table = create_descriptor_table(space, range(6), sample_poses(space, 20))
    rows = transform(table["descriptors"])
    model = viewfold.fit_descriptors(**table | {"descriptors": rows})
    assert_answers_valid(model, model.predict_descriptors(np.vstack([rows, rows + 1]), closed_set=True))


@pytest.mark.parametrize("method", ["default", "nearest"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e8, 0), (1e-8, 0)])
def test_answers_are_invariant_to_descriptor_scale_and_offset(method, scale, offset):
    table = create_descriptor_table(CIRCLE)
    descriptors, instances, poses = generate_queries(CIRCLE)
    model = viewfold.fit_descriptors(**table | {"descriptors": table["descriptors"] * scale + offset}, method=method)
    answers = model.predict_descriptors(descriptors * scale + offset, closed_set=True)
    assert_answers_valid(model, answers)
    assert [answer.instance for answer in answers] == instances
    assert CIRCLE.compute_distance_deg(get_answer_poses(CIRCLE, answers), poses).max() < 10


def test_descriptors_that_underflow_float32_are_rejected():
    table = create_descriptor_table(CIRCLE)
    with pytest.raises(viewfold.InputError, match="scale them up"):
        viewfold.fit_descriptors(**table | {"descriptors": table["descriptors"] * 1e-20})


def test_distant_query_is_unknown():
    answer = viewfold.fit_descriptors(**create_descriptor_table(CIRCLE)).predict_descriptors(
        np.full(DIMENSION_COUNT, 1e9)
    )
    assert answer.status == "unknown" and np.isfinite(answer.familiarity)


VIEWS = {
    "one view": lambda: create_views("van", azimuths=[0]),
    "one view of each": lambda: create_views("van", "pickup", "red mug", azimuths=[30]),
    "identical": lambda: [View(render_image("van", 0), name, "car", azimuth) for name in "ab" for azimuth in AZIMUTHS],
    "blank": lambda: [View(BLANK, name, None, azimuth) for name in "ab" for azimuth in AZIMUTHS],
    "black": lambda: [View(0 * BLANK, "a")],
    "no depth at all": lambda: [
        View(None, name, None, azimuth, depth=MISSING_DEPTH) for name in "ab" for azimuth in AZIMUTHS
    ],
    "one depth among NaN": lambda: [
        View(None, "a", None, azimuth, depth=MISSING_DEPTH if azimuth else FLAT_DEPTH) for azimuth in AZIMUTHS
    ],
}


@pytest.mark.parametrize("name", VIEWS)
def test_degenerate_images_give_valid_answers(name):
    views = VIEWS[name]()
    model = viewfold.fit(views)
    has_colour = views[0].image is not None
    others = [BLANK, render_image("latte mug", 0)] if has_colour else [View(depth=FLAT_DEPTH)]
    assert_answers_valid(model, model.predict([*views, *others], closed_set=True))
    if model.method.calibration:
        assert_answers_valid(model, list(viewfold.track(model, [*views, *others], closed_set=True)))
    json.dumps(report_facts(model), allow_nan=False)
    for method in ("flow", "rbf") if has_colour else ():
        rendered = model.render(views[0].instance, views[0].azimuth_deg, method=method)
        assert np.abs(rendered - views[0].image.astype(float)).mean() < 5
    if name.startswith("one view"):
        assert [answer.instance for answer in model.predict(views)] == [view.instance for view in views]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"descriptors": np.zeros((0, 4)), "instances": []}, "no views|empty|at least"),
        ({"descriptors": np.zeros((2, 0))}, "shape"),
        ({"descriptors": [[1, 2], [3]]}, "table of numbers"),
        ({"descriptors": [[np.nan], [1]]}, "NaN"),
        ({"descriptors": np.eye(3)}, "3 descriptors for 2"),
        ({"azimuth_deg": [0, np.inf]}, "azimuth_deg"),
        ({"quaternion_wxyz": np.zeros((2, 4))}, "quaternion"),
        ({"method": "best"}, "expected one of"),
    ],
)
def test_invalid_table_is_rejected_with_one_line_message(overrides, message):
    with pytest.raises(InputError, match=message) as raised:
        viewfold.fit_descriptors(**{"descriptors": np.eye(2), "instances": ["a", "b"]} | overrides)
    assert "\n" not in str(raised.value)
