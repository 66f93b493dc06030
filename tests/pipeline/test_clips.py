"""The parts method on images: its descriptors, and its models through `fit`, `track` and `evaluate`."""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_views, render_image, save_and_load
from viewfold import InputError, View
from viewfold.features.parts import create_grid_boxes, describe_parts
from viewfold.methods.parts import PartsSettings

SETTINGS = PartsSettings(segment_frames=3, grid=3)
AZIMUTHS_DEG = range(-15, 345, 15)
FULL_BOX = (0, 0, 96, 96)


@pytest.fixture(scope="module")
def clip_model():
    views = create_views("sports car", "van", "pickup", "red mug", azimuths=AZIMUTHS_DEG, box=FULL_BOX)
    return viewfold.fit(views, method=SETTINGS)


def test_every_frame_gets_answer_of_its_segment(clip_model, tmp_path):
    views = create_views("van", azimuths=AZIMUTHS_DEG[:-1]) + create_views("red mug", azimuths=[75, 90])
    frames = [replace(view, time_s=row / 10, box=FULL_BOX, given_as=f"frame {row}") for row, view in enumerate(views)]
    answers = list(viewfold.track(clip_model, frames))
    for answer, frame in zip(answers, frames, strict=True):
        assert (answer.image, answer.time_s, answer.box) == (frame.given_as, frame.time_s, frame.box)
        assert (answer.instance, answer.category) == (frame.instance, frame.category)
        assert answer.azimuth_deg == pytest.approx(45 * round(frame.azimuth_deg / 45))
    assert list(viewfold.track(save_and_load(clip_model, tmp_path), frames)) == answers


def test_infinite_stream_is_read_one_segment_at_a_time(clip_model):
    counter = count()
    answers = viewfold.track(clip_model, (View(render_image("van", 0)) for _ in counter))
    assert len(list(islice(answers, 4))) == 4
    assert next(counter) == 2 * SETTINGS.segment_frames


def test_unreadable_frame_is_error_and_other_frames_vote(clip_model, tmp_path):
    frames = [View(render_image("van", 90)), View(tmp_path / "missing.png")] * 2
    answers = list(viewfold.track(clip_model, frames))
    assert [answer.status for answer in answers] == ["known", "error"] * 2
    assert answers[2].azimuth_deg == pytest.approx(90)


def test_evaluate_scores_clip_model_by_segments(clip_model):
    [row] = viewfold.evaluate(create_views("van", azimuths=AZIMUTHS_DEG, box=FULL_BOX), model=clip_model)
    assert row["instance_pct"] == 100
    assert row["mean_deg"] == pytest.approx((15 + 0 + 15) / 3)  # Each segment's frames get the pose of its middle one.


def test_custom_boxes_and_elevations_survive_save_and_load(tmp_path):
    poses_deg = [(azimuth_deg, elevation_deg) for elevation_deg in (5, 45) for azimuth_deg in (0, 90, 180, 270)]
    views = [View(render_image("van", *pose_deg), "van", None, *pose_deg) for pose_deg in poses_deg]
    model = viewfold.fit(views, method=PartsSettings(segment_frames=1, boxes=[(0, 0.2, 0.5, 0.6), (0.5, 0, 0.5, 1)]))
    answers = viewfold.track(save_and_load(model, tmp_path), views)
    np.testing.assert_allclose([(answer.azimuth_deg, answer.elevation_deg) for answer in answers], poses_deg, atol=1e-6)


def test_single_blank_view_can_be_fitted():
    view = View(np.zeros((40, 40, 3), np.uint8), "blank", azimuth_deg=50)
    assert next(viewfold.track(viewfold.fit([view], method="parts"), [view])).azimuth_deg == pytest.approx(45)


def test_unsupported_operations_are_rejected(clip_model):
    view = View(render_image("van", 0), "van")
    for message, operation in {
        "track": lambda: clip_model.predict(view),
        "use `track`": lambda: clip_model.predict([view]),
        "only the default": lambda: viewfold.remove(clip_model, "van"),
        "azimuth_deg": lambda: viewfold.fit([view], method="parts"),
        "own parts": lambda: viewfold.fit([view], method="parts", features="hog"),
        "fit_parts": lambda: viewfold.fit_descriptors([[1.0]], ["van"], method="parts"),
        "can track": lambda: viewfold.track(viewfold.fit([view], method="nearest"), [view]),
    }.items():
        with pytest.raises(InputError, match=message):
            operation()


@pytest.mark.parametrize("kind", ["hog", "edge-sift"])
def test_part_descriptor_is_invariant_to_translating_image_and_box(kind):
    crop = render_image("van", 30)
    crops = np.array([crop, np.roll(crop, 24, axis=1)])
    boxes = np.array([[[0.25, 0.25, 0.25, 0.25]], [[0.5, 0.25, 0.25, 0.25]]])
    original, translated = describe_parts(crops, boxes, kind)
    assert original.any()
    np.testing.assert_allclose(original, translated, atol=1e-4)


def test_missing_part_does_not_change_other_parts():
    crops = render_image("van", 30)[None]
    boxes = create_grid_boxes(2)
    descriptors = describe_parts(crops, np.vstack([boxes, np.full(4, np.nan)])[None])
    np.testing.assert_allclose(descriptors[:, :4], describe_parts(crops, boxes), atol=1e-5)
