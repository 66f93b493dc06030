"""The uncertainty of training azimuths adds in quadrature to that of every answer."""

from dataclasses import replace

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_views, fit_descriptor_model, generate_queries, render_image, save_and_load
from viewfold.core.poses import CIRCLE

LABEL_DEG = 12.0


def set_label_uncertainty(model):
    captures = tuple(replace(each, azimuth_uncertainty_deg=LABEL_DEG) for each in model.label_map.captures)
    return replace(model, label_map=replace(model.label_map, captures=captures))


def assert_widened(answers, exact_answers):
    expected_deg = np.hypot([answer.uncertainty_deg for answer in exact_answers], LABEL_DEG)
    assert [answer.uncertainty_deg for answer in answers] == pytest.approx(expected_deg)


@pytest.mark.parametrize(
    "get_answers",
    [
        lambda model, images: model.predict(images),
        lambda model, images: list(viewfold.track(model, images)),
        lambda model, images: [viewfold.fuse(model, images[:1])],
    ],
    ids=["predict", "track", "fuse"],
)
def test_answers_include_the_label_uncertainty(lone_model, get_answers):
    images = [render_image("van", azimuth) for azimuth in (4, 9, 14)]
    assert_widened(get_answers(set_label_uncertainty(lone_model), images), get_answers(lone_model, images))


def test_new_instance_includes_the_label_uncertainty_of_its_category():
    model = fit_descriptor_model(CIRCLE)
    descriptors = generate_queries(CIRCLE, [9, 10])[0]
    answers = set_label_uncertainty(model).predict_descriptors(descriptors, closed_set=True)
    assert {answer.status for answer in answers} == {"similar"}
    assert_widened(answers, model.predict_descriptors(descriptors, closed_set=True))


def test_added_capture_keeps_its_own_label_uncertainty(lone_model, tmp_path):
    added = viewfold.add(lone_model, create_views("red mug", azimuth_uncertainty_deg=LABEL_DEG))
    van, mug = save_and_load(added, tmp_path).predict([render_image("van", 4), render_image("red mug", 94)])
    assert van.uncertainty_deg < LABEL_DEG <= mug.uncertainty_deg


@pytest.mark.parametrize("radius_deg", [-1, 181, np.nan, "5"])
def test_invalid_label_uncertainty_is_rejected(radius_deg):
    with pytest.raises(viewfold.InputError, match="azimuth_uncertainty_deg"):
        viewfold.fit(create_views("van", azimuth_uncertainty_deg=radius_deg), method="nearest")
