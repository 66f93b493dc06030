"""Recalibration at a site with another backdrop, light and camera height, and what `info` says of it."""

from dataclasses import replace

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_unseen_views, create_views, render_image, render_object, save_and_load
from viewfold.imaging.clutter import generate_clutter
from viewfold.metrics import compute_pose_errors_deg
from viewfold.report import report_facts

SITE_OBJECTS = ("red mug", "van", "pickup")
UNTRAINED_OBJECTS = ("kitchen chair", "armchair", "round teapot", "saloon")
SITE_AZIMUTHS = range(10, 360, 30)


def move_to_site(views):
    """Render each view from a higher camera, on one cluttered backdrop, in a dim, warm and uneven light."""
    backdrop = generate_clutter(96, False, np.random.default_rng(0))
    gains = np.linspace(0.25, 0.55, 96)[:, None] * [1, 0.85, 0.6]
    renders = [render_object(view.instance, view.azimuth_deg, elevation_deg=50) for view in views]
    images = [
        (gains * np.where(render.mask[..., None], render.colour, backdrop)).astype(np.uint8) for render in renders
    ]
    return [replace(view, image=image) for view, image in zip(views, images, strict=True)]


def create_site_queries(*names):
    return move_to_site(create_unseen_views(*names))


def measure_recall(model, *names):
    views = create_site_queries(*names)
    return np.mean([answer.instance == view.instance for view, answer in zip(views, model.predict(views), strict=True)])


@pytest.fixture(scope="module")
def site_views():
    return move_to_site(create_views(*SITE_OBJECTS, azimuths=SITE_AZIMUTHS))


@pytest.fixture(scope="module")
def site_model(model, site_views):
    return viewfold.recalibrate(model, known=site_views)


def test_known_images_get_trained_objects_named_and_posed(model, site_model):
    assert measure_recall(model, *SITE_OBJECTS) < 0.7, "the site must differ enough from the training views"
    assert measure_recall(site_model, *SITE_OBJECTS) > 0.9
    views = create_site_queries(*SITE_OBJECTS)
    assert np.median(compute_pose_errors_deg(views, site_model.predict(views, closed_set=True))) < 5


def test_known_images_do_not_get_untrained_objects_named(site_model):
    assert (
        np.mean([answer.status == "known" for answer in site_model.predict(create_site_queries(*UNTRAINED_OBJECTS))])
        < 0.1
    )


def test_known_images_need_no_poses(model, site_views):
    recalibrated = viewfold.recalibrate(model, known=[replace(view, azimuth_deg=None) for view in site_views])
    assert measure_recall(recalibrated, *SITE_OBJECTS) > max(0.7, measure_recall(model, *SITE_OBJECTS))
    assert recalibrated.info()["recalibration"]["uncertainty_factor"] == 1


def test_known_images_keep_the_names_on_the_training_rig(site_model):
    views = create_unseen_views(*SITE_OBJECTS)
    assert [answer.instance for answer in site_model.predict(views)] == [view.instance for view in views]


def test_clear_restores_the_original_answers_exactly(model, site_model):
    ignored = create_unseen_views("saloon")
    views = create_site_queries("van") + create_unseen_views("van") + ignored
    recalibrated = viewfold.recalibrate(site_model, ignore=ignored)
    cleared = viewfold.recalibrate(recalibrated, clear=True)
    assert cleared.predict(views) == model.predict(views) != recalibrated.predict(views)
    assert cleared.info() == model.info()


def test_images_accumulate_without_duplicates_unless_cleared(model, site_model, site_views):
    def get_counts(model):
        recalibration = model.info()["recalibration"]
        return recalibration["n_known_images"], recalibration["n_ignored_images"]

    ignored = create_views("saloon", azimuths=[0, 90])
    again = viewfold.recalibrate(viewfold.recalibrate(site_model, ignore=ignored), known=site_views[:3], ignore=ignored)
    assert model.info()["recalibration"] is None
    assert get_counts(again) == (len(site_views), 2)
    assert get_counts(viewfold.recalibrate(again, known=site_views[:3], clear=True)) == (3, 0)
    assert report_facts(replace(again, stored_views=None))["recalibration"] == again.info()["recalibration"]


def test_site_views_survive_saving_adding_and_removing(site_model, tmp_path):
    views = create_site_queries("van")
    assert save_and_load(site_model, tmp_path).predict(views) == site_model.predict(views)
    edited = viewfold.remove(viewfold.add(site_model, create_views("kitchen chair")), "red mug", "latte mug")
    edited = save_and_load(edited, tmp_path)
    assert edited.info()["recalibration"]["n_known_images"] == 2 * len(SITE_AZIMUTHS)
    assert measure_recall(edited, "van", "pickup") > 0.9
    assert viewfold.remove(edited, "van", "pickup").info()["recalibration"]["n_known_images"] == 0


def test_unrecognised_image_without_a_name_is_rejected(model):
    """Its best guess would become its label, and an untrained object would then be known."""
    with pytest.raises(viewfold.InputError, match="has no name and is not recognised"):
        viewfold.recalibrate(model, known=[viewfold.View(render_image("round teapot", azimuth)) for azimuth in (0, 20)])


def test_wrong_best_guesses_do_not_contradict_the_names_of_unrecognised_images(model):
    views = [viewfold.View(255 - render_image("van", azimuth), "van") for azimuth in range(0, 360, 60)]
    assert {answer.instance for answer in model.predict(views)} == {None}
    assert {answer.instance for answer in viewfold.recalibrate(model, known=views).predict(views)} == {"van"}
