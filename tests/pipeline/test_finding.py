"""Finding objects in whole colour frames, and following them through a sequence."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import viewfold
from tests.support.detection import match_answers, render_frame, select_known
from tests.support.synthetic import save_and_load
from viewfold import InputError, View
from viewfold.detection.learned.boxes import convert_to_corners
from viewfold.detection.learned.detector import LearnedDetector
from viewfold.pipeline.sizes import ObjectSize

PLACEMENTS = [("red mug", 95, 5, 10, 1), ("van", 40, 110, 110, 1.1), ("red mug", 260, 210, 20, 1)]
INTRINSICS = (300, 300, 160, 112)


def describe_answers(answers):
    return [(answer.instance, answer.box, answer.azimuth_deg, answer.familiarity) for answer in answers]


def test_every_object_and_copy_gets_its_name_pose_and_mask(detecting_model):
    image, boxes, masks = render_frame(PLACEMENTS)
    answers = detecting_model.find(image)
    assert len(select_known(answers)) == 3
    assert [each.familiarity for each in answers] == sorted((each.familiarity for each in answers), reverse=True)
    for answer, (name, azimuth_deg, *_), mask in zip(match_answers(answers, boxes), PLACEMENTS, masks, strict=True):
        assert (answer.instance, answer.track_id, answer.is_cut_off) == (name, None, False)
        assert answer.category in ("mug", "car")
        assert answer.azimuth_deg == pytest.approx(azimuth_deg, abs=25)
        assert (answer.mask & mask).sum() / (answer.mask | mask).sum() > 0.6


@pytest.mark.parametrize("scale", [2.2, 4.5])
def test_large_object_is_found_once(detecting_model, scale):
    image, boxes, _ = render_frame([("red mug", 95, 20, 0, scale)], 480, 448)
    answers = detecting_model.find(image)
    assert match_answers(answers, boxes) == select_known(answers)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (97, 61), (224, 320)])
def test_empty_frame_of_any_size_gets_no_name(detecting_model, shape):
    assert select_known(detecting_model.find(np.full(shape, 140, np.uint8))) == []


def test_caution_only_moves_the_threshold(detecting_model):
    image, _, _ = render_frame(PLACEMENTS)
    permissive, strict = (detecting_model.find(image, caution=caution) for caution in (0.01, 0.9))
    expected = [answer for answer in permissive if answer.familiarity >= np.log(9)]
    assert describe_answers(select_known(strict)) == describe_answers(expected)
    assert all(answer.reason for answer in strict if answer.status == "unknown")


def test_saved_model_finds_the_same(detecting_model, tmp_path):
    image, _, _ = render_frame(PLACEMENTS)
    assert save_and_load(detecting_model, tmp_path).find(image) == detecting_model.find(image)


def wrap_as_ultralytics(corners, masks):
    return [SimpleNamespace(boxes=SimpleNamespace(xyxy=corners), masks=SimpleNamespace(data=masks.astype(float)))]


@pytest.mark.parametrize("model_name", ["model", "detecting_model"])
def test_every_form_of_foreign_boxes_gives_the_same_answers_in_their_order(model_name, request):
    model = request.getfixturevalue(model_name)
    image, boxes, masks = render_frame(PLACEMENTS)
    corners, masks = np.array([convert_to_corners(box) for box in boxes]), np.array(masks)
    expected = model.find(image, boxes=corners, masks=masks, closed_set=True)
    assert [answer.box for answer in expected] == boxes
    assert [answer.category for answer in expected] == ["mug", "car", "mug"]
    results = SimpleNamespace(xyxy=corners, mask=masks), wrap_as_ultralytics(corners, masks)
    for form in (*results, lambda _: results[0]):
        answers = model.find(image, boxes=form, closed_set=True)
        assert answers == expected
        np.testing.assert_array_equal([answer.mask for answer in answers], masks)
    assert model.find(image, boxes=[]) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": [10, 10, 50, 50]}, "shape"),
        ({"boxes": [[100, 100, 40, 40]]}, "xyxy"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "in pixels"),
        ({"boxes": [[0, 0, np.nan, 9]]}, "box 0"),
        ({"boxes": [[900, 900, 950, 950]]}, "outside"),
        ({"boxes": [[0, 0, 9, 9]], "masks": np.ones((1, 5, 5))}, "frame's size"),
        ({"boxes": [[0, 0, 9, 9]] * 2, "masks": [np.ones((224, 320)), np.ones((5, 5))]}, "frame's size"),
        ({"masks": np.ones((1, 224, 320))}, "need their boxes"),
    ],
)
def test_invalid_foreign_boxes_are_rejected(detecting_model, options, message):
    with pytest.raises(InputError, match=message):
        detecting_model.find(render_frame([])[0], **options)


def test_model_without_detector_and_batch_are_rejected(model, detecting_model):
    image, _, _ = render_frame([])
    with pytest.raises(InputError, match="--detect"):
        model.find(image)
    with pytest.raises(InputError, match="one frame"):
        detecting_model.find([image, image])


def create_rgbd_view(distance_m):
    image, boxes, masks = render_frame(PLACEMENTS)
    return View(image, depth=np.where(np.any(masks, axis=0), distance_m, 2.0), intrinsics=INTRINSICS), boxes


def test_depth_gives_positions_that_move_with_the_camera(detecting_model):
    view, boxes = create_rgbd_view(0.5)
    in_camera = np.array([answer.position_m for answer in match_answers(detecting_model.find(view), boxes)])
    centres = np.array([(left + width / 2, top + height / 2) for left, top, width, height in boxes])
    np.testing.assert_allclose(in_camera, np.column_stack([(centres - INTRINSICS[2:]) / 600, [0.5] * 3]), atol=0.02)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), (1, 2, 3)])
    answers = match_answers(viewfold.Scene(detecting_model, robot_from_camera=matrix).update(view), boxes)
    np.testing.assert_allclose([answer.position_m for answer in answers], in_camera @ matrix[:3, :3].T + (1, 2, 3))
    scene = viewfold.Scene(detecting_model, workspace=(0.1, 1, -1, 1, 0, 1))
    assert [answer is not None for answer in match_answers(scene.update(view), boxes)] == [False, False, True]
    with pytest.raises(InputError, match="needs depth"):
        scene.update(view.image)


def test_depth_refutes_a_name_of_another_size(detecting_model):
    captures = [replace(each, size=ObjectSize(0.09, 0.14, "m")) for each in detecting_model.label_map.captures]
    model = replace(detecting_model, label_map=replace(detecting_model.label_map, captures=tuple(captures)))
    assert len(select_known(model.find(create_rgbd_view(0.5)[0]))) == 3
    assert {"mm across" in answer.reason for answer in model.find(create_rgbd_view(1.8)[0])[:3]} == {True}


@pytest.fixture
def detection_calls(monkeypatch):
    calls = []
    detect = LearnedDetector.detect
    monkeypatch.setattr(LearnedDetector, "detect", lambda *arguments: calls.append(1) or detect(*arguments))
    return calls


def render_moving_frame(index):
    return render_frame([("red mug", 90 + index, 5 + 3 * index, 10, 1), ("red mug", 260, 210 - 3 * index, 110, 1)])


@pytest.mark.parametrize(("interval_s", "expected_call_count"), [(1 / 30, 2), (1, 12), (None, 12)])
def test_moving_copies_keep_their_ids(detecting_model, detection_calls, interval_s, expected_call_count):
    scene = viewfold.Scene(detecting_model)
    track_ids = set()
    for index in range(12):
        image, boxes, masks = render_moving_frame(index)
        first, second = match_answers(scene.update(image, interval_s and index * interval_s), boxes)
        track_ids.add((first.track_id, second.track_id))
        assert first.azimuth_deg == pytest.approx(90 + index, abs=25)
        assert (first.mask & masks[0]).sum() / (first.mask | masks[0]).sum() > 0.6
    assert [sorted(each) for each in track_ids] == [[1, 2]]
    assert len(detection_calls) == expected_call_count


def test_object_that_is_swapped_or_removed_between_detections_loses_its_name_at_once(detecting_model):
    scene = viewfold.Scene(detecting_model)
    sequence = ["red mug"], ["red mug"], ["van"], [], ["red mug"]
    found = []
    for index, names in enumerate(sequence):
        image, _, _ = render_frame([(name, 95, 100, 60, 1) for name in names])
        found.append([(each.instance, each.track_id) for each in select_known(scene.update(image, index / 30))])
    assert [[name for name, _ in frame] for frame in found[:4]] == list(sequence[:4])
    assert found[2][0][1] != found[0][0][1]


def test_frame_of_another_size_restarts_detection(detecting_model):
    scene = viewfold.Scene(detecting_model)
    scene.update(render_frame(PLACEMENTS)[0], 0)
    image, boxes, _ = render_frame(PLACEMENTS[:1], 160, 128)
    assert None not in match_answers(scene.update(image, 0.03), boxes)


def test_followed_boxes_keep_their_size_under_sub_pixel_motion(detecting_model):
    scene = viewfold.Scene(detecting_model)
    image, _, _ = render_frame(PLACEMENTS)
    frames = [cv2.warpAffine(image, np.array([[1, 0, 0.35 * i], [0, 1, 0]]), image.shape[1::-1]) for i in range(6)]
    first, *_, last = ([each.box for each in scene.update(frame, i / 30)] for i, frame in enumerate(frames))
    np.testing.assert_allclose(np.subtract(last, first), [(1.75, 0, 0, 0)] * len(first), atol=0.4)


def test_unknown_objects_are_followed_too(detecting_model):
    image, _, _ = render_frame(PLACEMENTS[:1])
    [answer] = select_known(detecting_model.find(image))
    scene = viewfold.Scene(detecting_model, caution=1 / (1 + np.exp(-answer.familiarity - 1)))
    assert [[each.status for each in scene.update(image, i / 30)] for i in range(3)] == [["unknown"]] * 3
    with pytest.raises(InputError, match="time_s"):
        scene.update(image, "noon")


def test_foreign_box_thinner_than_a_pixel_gets_an_answer(detecting_model):
    assert [each.status for each in detecting_model.find(render_frame([])[0], boxes=[[5, 5, 5.5, 30]])] == ["unknown"]
