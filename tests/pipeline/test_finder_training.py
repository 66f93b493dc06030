"""What a detector is trained from, and how edits of a model reach it."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.detection import match_answers, render_frame, select_known
from tests.support.synthetic import create_views, get_mesh, render_image, render_object
from viewfold import InputError, View
from viewfold.detection.background import select_rig_backgrounds
from viewfold.io.video_writer import open_video_writer
from viewfold.pipeline.finding import training


def test_added_object_is_found_and_removed_one_is_not(detecting_model):
    image, boxes, _ = render_frame(
        [("red mug", 95, 5, 10, 1), ("van", 40, 110, 110, 1.1), ("pickup", 200, 205, 10, 1.1)]
    )

    def find_names(model):
        return [answer and answer.instance for answer in match_answers(model.find(image), boxes)]

    extended = viewfold.add(detecting_model, create_views("pickup"))
    assert find_names(extended) == ["red mug", "van", "pickup"]
    reduced = viewfold.remove(extended, "red mug")
    assert find_names(reduced) == [None, "van", "pickup"]
    assert len(reduced.finder.cutouts) == len(reduced.finder.framings.captures) == 48


def test_ignored_look_alike_loses_its_name(detecting_model):
    def render_look_alike(azimuth_deg):
        image, _, [mask] = render_frame([("red mug", azimuth_deg, 100, 60, 1)])
        image[mask & (np.arange(len(mask))[:, None] % 16 < 3)] = 250
        return image

    def score_mug(model, image):
        return max(
            (each.familiarity for each in model.find(image, caution=0.001) if each.instance == "red mug"), default=-7
        )

    model = viewfold.recalibrate(detecting_model, ignore=[render_look_alike(azimuth) for azimuth in range(0, 360, 45)])
    assert len(model.finder.ignored_negatives) > 0
    assert score_mug(model, render_look_alike(95)) < min(score_mug(detecting_model, render_look_alike(95)) - 2, 0)
    assert select_known(model.find(render_frame([("red mug", 95, 100, 60, 1)])[0]))


@pytest.fixture
def compositors(minimal_budget, monkeypatch):
    """Those of each training run."""
    created = []
    create = training.Compositor
    monkeypatch.setattr(training, "Compositor", lambda *arguments: created.append(create(*arguments)) or created[-1])
    return created


def test_clear_forgets_ignored_frames(detecting_model, compositors):
    model = viewfold.recalibrate(detecting_model, ignore=[render_frame([("pickup", 0, 100, 60, 1)])[0]])
    model = replace(model, finder=replace(model.finder, ignored_negatives=np.ones((1, 1409), np.float16)))
    assert len(viewfold.recalibrate(model, clear=True).finder.ignored_negatives) == 0
    assert [len(compositor.frames) for compositor in compositors] == [1, 0]


@pytest.mark.parametrize("labels", [("box",), ("mask",), ("box", "mask")])
def test_frames_with_several_labelled_objects_give_cutouts_and_scenes(labels, compositors):
    views = []
    for azimuth in range(0, 360, 60):
        image, boxes, masks = render_frame([("red mug", azimuth, 10, 20, 1), ("van", azimuth, 200, 100, 1)])
        for name, box, mask in zip(("red mug", "van"), boxes, masks, strict=True):
            views.append(View(image, name, **{key: {"box": box, "mask": mask}[key] for key in labels}))
    model = viewfold.fit(views, detect=True)
    [compositor] = compositors
    assert [frame.classes.tolist() for frame in compositor.frames] == [[0, 1, 2]] * 6
    assert np.abs(model.finder.framings.offsets).mean() < 0.03
    assert max(max(image.shape) for image in model.finder.cutouts.images) < 96  # No frame is stored.


def test_mesh_without_colours_and_backgrounds_of_another_camera(tmp_path, compositors):
    get_mesh("van").export(tmp_path / "van.stl")
    Image.fromarray(render_frame([])[0]).save(tmp_path / "cell.png")
    poses = viewfold.PoseRange((25, 25), step_deg=20)
    model = viewfold.fit(tmp_path / "van.stl", poses=poses, background=tmp_path / "cell.png", detect=True)
    assert model.finder.cutouts.is_unpainted.all()
    assert len(compositors[0].frames) == 1
    assert model.info()["n_stored_images"] == 2 * 18


def test_turntable_video_gives_cutouts_in_their_own_aspect_ratio(tmp_path, compositors):
    with open_video_writer(tmp_path / "van.mp4", 10) as write_frame:
        for azimuth in range(0, 470, 10):
            write_frame(np.pad(render_image("van", azimuth % 360), [(0, 0), (30, 30), (0, 0)], mode="edge"))
    model = viewfold.fit(tmp_path / "van.mp4", detect=True)
    expected = max(np.divide(*render_frame([("van", azimuth, 9, 9, 1)])[1][0][2:]) for azimuth in range(0, 360, 10))
    assert np.exp(-model.finder.framings.log_aspects.min()) == pytest.approx(
        expected, rel=0.25
    )  # A crop would give 1.2.


def test_model_without_views_stores_no_cutout_and_refuses_training(minimal_budget):
    model = viewfold.fit(create_views("van", "red mug", azimuths=[0]), detect=True, store_views=False)
    assert model.info()["n_stored_images"] == 0
    assert viewfold.remove(model, "van").finder.detector.instance_classes.tolist() == [1]
    with pytest.raises(InputError, match="--no-views"):
        viewfold.add(model, create_views("pickup"))
    with pytest.raises(InputError, match="--no-views"):
        viewfold.recalibrate(model, ignore=[render_frame([])[0]])


@pytest.mark.parametrize(
    ("options", "message"), [({"method": "hma"}, "default method"), ({"modalities": "depth"}, "colour")]
)
def test_unsuitable_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        viewfold.fit(create_views("van", depth=np.ones((96, 96))), detect=True, **options)


def test_only_the_training_rig_background_is_subtracted_and_stored():
    cell, black = render_frame([])[0], np.zeros((224, 320, 3), np.uint8)
    image, _, [mask] = render_frame([("van", 0, 100, 60, 1)])
    assert select_rig_backgrounds([View(image * mask[..., None])], [cell, "cell.mp4"]) == []
    [selected] = select_rig_backgrounds([View(image)], [black, cell, "cell.mp4"])
    assert selected is cell


def test_depth_cuts_out_an_object_in_its_backdrop_colour(minimal_budget):
    renderings = [render_object("van", azimuth) for azimuth in range(0, 360, 60)]
    views = [View(np.full_like(each.colour, 200), "van", depth=each.depth) for each in renderings]
    areas = [(image[..., 3] > 127).sum() for image in viewfold.fit(views, detect=True).finder.cutouts.images]
    np.testing.assert_allclose(sorted(areas), sorted(each.mask.sum() for each in renderings), rtol=0.15)
