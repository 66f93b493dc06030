"""A box from another detector gives the answer that the model's own framing does."""

import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import viewfold
from tests.support.synthetic import BACKDROP, get_mesh, render_object, save_and_load
from viewfold import InputError, View
from viewfold.core.views import Frame
from viewfold.detection.base import WholeImage
from viewfold.detection.trimming import BackdropTrimmer
from viewfold.imaging.cropping import crop_image
from viewfold.pipeline.framing import Framing

NAMES = ("van", "red mug")
QUERIES = [(name, azimuth) for name in NAMES for azimuth in (7, 97, 142, 262)]


def paste_object(name, azimuth_deg, left=110, top=70, frame=None):
    """Return a frame and the object's tight box."""
    frame = np.full((240, 320, 3), BACKDROP, np.uint8) if frame is None else frame
    rendering = render_object(name, azimuth_deg)
    frame[top : top + 96, left : left + 96][rendering.mask] = rendering.colour[rendering.mask]
    x, y, width, height = cv2.boundingRect(rendering.mask.astype(np.uint8))
    return frame, (left + x, top + y, width, height)


def scale_box(box, scale):
    left, top, width, height = box
    return left + width * (1 - scale) / 2, top + height * (1 - scale) / 2, width * scale, height * scale


def enclose_box(box):
    """Return a square with a margin, as many data sets crop."""
    left, top, width, height = box
    side = 1.2 * max(width, height)
    return left + (width - side) / 2, top + (height - side) / 2, side, side


@cache
def fit_model(framing):
    views = []
    for name in NAMES:
        for azimuth in range(0, 360, 15):
            frame, box = paste_object(name, azimuth)
            image = crop_image(frame, enclose_box(box), 96) if framing == "crops" else frame
            views.append(View(image, name, azimuth_deg=azimuth, box=box if framing == "boxes" else None))
    return viewfold.fit(views)


@pytest.mark.parametrize("scale", [1, 1.4, 1.9])
@pytest.mark.parametrize("framing", ["located", "crops", "boxes"])
def test_tight_or_loose_box_is_recognised_and_the_answer_box_reproduces_the_answer(framing, scale):
    model = fit_model(framing)
    views = [View(frame, box=scale_box(box, scale)) for frame, box in (paste_object(*query) for query in QUERIES)]
    answers = [model.predict(view) for view in views]
    assert [answer.instance for answer in answers] == [name for name, _ in QUERIES]
    assert np.median([abs(answer.azimuth_deg - query[1]) for answer, query in zip(answers, QUERIES, strict=True)]) < 5
    assert [answer.box for answer in model.predict(views)] == [answer.box for answer in answers]
    for view, answer in zip(views, answers, strict=True):
        repeated = model.predict(view.image, box=answer.box)
        assert (repeated.instance, repeated.box) == (answer.instance, answer.box)
        assert repeated.azimuth_deg == pytest.approx(answer.azimuth_deg, abs=0.1)  # A batch rounds differently.
        assert repeated.confidence == pytest.approx(answer.confidence, abs=1e-3)


@pytest.mark.parametrize("framing", ["located", "crops", "boxes"])
def test_box_may_be_an_array(framing):
    frame, box = paste_object("van", 97)
    answer = fit_model(framing).predict(frame, box=np.float32(scale_box(box, 1.9)))
    assert answer.instance == "van"
    assert json.dumps(answer.as_dict())


def test_box_in_the_training_convention_is_kept():
    views = [View(frame, box=box) for frame, box in (paste_object(*query) for query in QUERIES)]
    assert [answer.box for answer in fit_model("boxes").predict(views)] == [view.box for view in views]


@pytest.mark.parametrize("framing", ["located", "crops", "boxes"])
def test_no_other_box_gets_an_untrained_object_named(framing):
    pasted = [paste_object("kitchen chair", azimuth) for azimuth in range(0, 360, 90)]
    views = [View(frame, box=scale_box(box, scale)) for frame, box in pasted for scale in (1, 1.5)]
    for view, answer in zip(views, fit_model(framing).predict(views), strict=True):
        assert answer.status == "unknown" or answer.box == view.box


def test_tight_box_equals_no_box_for_a_saved_model_that_locates_objects(tmp_path):
    model = save_and_load(fit_model("located"), tmp_path)
    for name in (*NAMES, "kitchen chair"):
        frame, box = paste_object(name, 52)
        expected = model.predict(frame)
        assert model.predict(frame, box=box) == model.predict(frame, box=expected.box) == expected
        assert viewfold.Tracker(model).update(frame, box=np.array(box)).box == expected.box


def test_model_without_a_saved_framing_tries_the_located_box_second():
    model = fit_model("located")
    model = replace(model, extractor=replace(model.extractor, framing=Framing()))
    frame, box = paste_object("van", 97)
    assert model.predict(frame, box=scale_box(box, 2.5)).box == model.predict(frame).box


def test_answer_counts_the_objects_and_a_box_selects_one():
    model, frame, boxes = fit_model("located"), None, []
    for query, corner in zip(QUERIES[::2], [(30, 10), (190, 10), (30, 130), (190, 130)], strict=True):
        frame, box = paste_object(*query, *corner, frame)
        boxes.append(box)
        assert model.predict(frame).object_count == len(boxes)
        assert (f"{len(boxes)} objects" in str(model.predict(frame))) == (len(boxes) > 1)
    assert [model.predict(frame, box=box).instance for box in boxes] == [name for name, _ in QUERIES[::2]]


@pytest.mark.parametrize("height", [240, 200], ids=["same camera", "other camera"])
def test_object_partly_outside_the_frame_is_flagged_and_its_pose_is_unbounded(height):
    for query in QUERIES:
        frame, box = paste_object(*query)
        frame = np.pad(frame[:height, box[0] + 5 :], ((0, 0), (0, box[0] + 5), (0, 0)), "edge")
        answer = fit_model("located").predict(frame, closed_set=True)
        assert (answer.is_cut_off, answer.uncertainty_deg, answer.object_count) == (True, 180, 1)


def test_trimmer_flags_a_cut_off_object_in_a_frame_and_counts_objects():
    frame, box = paste_object("red mug", 0)
    images = (
        frame,
        np.roll(frame, -box[0], axis=1),
        frame[70:166, box[0] : 206],
        paste_object("van", 90, 10, 10, frame.copy())[0],
    )
    detections = [BackdropTrimmer().detect(Frame(image, None, None, None))[0] for image in images]
    assert [detection.is_cut_off for detection in detections] == [False, True, None, False]
    assert [detection.object_count for detection in detections] == [1, 1, 1, 2]


def test_ignored_image_is_not_named_in_another_box():
    frame, box = paste_object("van", 97)
    view = View(frame, box=enclose_box(box))
    assert viewfold.recalibrate(fit_model("crops"), ignore=[view]).predict(view).status == "unknown"


def test_evaluation_counts_the_reframed_answers():
    pasted = [(name, *paste_object(name, azimuth)) for name, azimuth in QUERIES]
    views = [View(frame, name, box=scale_box(box, 1.9)) for name, frame, box in pasted]
    assert viewfold.evaluate(views, model=fit_model("boxes"))[0]["correct_pct"] == 100


def test_mesh_model_recognises_a_loose_box(tmp_path):
    get_mesh("van").export(tmp_path / "van.ply")
    model = viewfold.fit(tmp_path / "van.ply", poses=viewfold.PoseRange((25, 25), step_deg=15))
    frame, box = paste_object("van", 52)
    answer = model.predict(frame, box=scale_box(box, 2.5))
    assert answer.instance == "van"
    assert answer.box == pytest.approx(scale_box(box, 1.1), abs=5)


@pytest.mark.parametrize("box", [(0, 0, 0, 10), (900, 0, 10, 10), (0, 0, np.nan, 10), (0, 0, 10)])
@pytest.mark.parametrize("framing", ["located", "crops"])
def test_invalid_box_is_rejected(framing, box):
    with pytest.raises(InputError, match="box"):
        fit_model(framing).predict(paste_object("van", 7)[0], box=box)


@pytest.mark.parametrize(("sizes", "expected"), [([(40, 20), (81, 40), (60, 30)], 2), ([(40, 20), (20, 40)], None)])
def test_framing_learns_an_aspect_ratio_that_boxes_or_crops_share(sizes, expected):
    crops = [View(np.zeros((height, width, 3), np.uint8)) for width, height in sizes]
    boxes = [replace(crops[0], box=(0, 0, *size)) for size in sizes]
    assert Framing.fit(crops, WholeImage()) == Framing.fit(boxes, WholeImage()) == Framing(False, expected)
