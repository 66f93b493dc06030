"""Depth over HTTP. The test client calls the app directly, and opens no connection."""

import pytest
from fastapi.testclient import TestClient

import viewfold
from tests.server.service import convert_to_json, encode_png, fit_depth_model, render_depth_mm, render_frame
from tests.support.detection import render_frame as render_colour_frame
from viewfold import View
from viewfold.pipeline.scenes import Tabletop
from viewfold.server import create_app


def post_frame(client, frame, **options):
    files = {"image": ("frame.png", encode_png(frame.image)), "depth": encode_png(frame.depth)}
    return client.post("scene", files=files, params={"intrinsics": ",".join(map(str, frame.intrinsics))} | options)


@pytest.fixture(scope="module")
def client(lone_model):
    return TestClient(create_app(lone_model), "http://localhost")


def test_sequence_matches_library_and_is_isolated_from_other_sequences(client, lone_model):
    frames = [render_frame((0, -0.15), (0, 0.15)), render_frame((0, 0.15)), render_frame((0, -0.15))]
    tabletop = Tabletop()
    for frame in frames:
        expected = [convert_to_json(answer) for answer in tabletop.recognise(lone_model, frame, closed_set=True)]
        assert {answer["model_id"] for answer in expected} == {lone_model.id}
        assert post_frame(client, frame, sequence="a", closed_set=True).json() == expected
        assert post_frame(client, frames[1], sequence="b").status_code == 200
    assert [post_frame(client, frame).json()[0]["track_id"] for frame in frames[1:]] == [1, 1]


@pytest.mark.parametrize(
    "options", [{"intrinsics": "0,0,0,0"}, {"workspace": "1,0"}, {"robot_from_camera": ",".join("1" * 16)}]
)
def test_invalid_scene_options_are_rejected(client, options):
    assert post_frame(client, render_frame(), **options).status_code == 422


def test_scene_without_depth_is_rejected(client):
    assert "needs depth" in client.post("scene", content=b"").json()["error"]


def test_depth_only_upload_is_predicted_and_explained():
    model = fit_depth_model(has_colour=False)
    client = TestClient(create_app(model), "http://localhost")
    files = {"depth": ("d.png", encode_png(render_depth_mm(60)))}
    answer = convert_to_json(model.predict(View(depth=render_depth_mm(60), given_as="d.png")))
    assert answer["azimuth_deg"] == pytest.approx(60)
    assert client.post("predict", files=files).json() == answer
    explanation = client.post("explain", files=files).json()
    assert (explanation["answer"], explanation["expected"], explanation["frame_size"]) == (answer, None, [96, 96])
    with pytest.raises(viewfold.InputError, match="depth alone"):
        model.render("van")


def test_detector_answers_a_colour_body_as_python_does_and_tracks_a_sequence(detecting_model):
    client = TestClient(create_app(detecting_model), base_url="http://127.0.0.1")
    image, _, _ = render_colour_frame([("red mug", 95, 5, 10, 1), ("van", 40, 180, 110, 1.1)])
    expected = list(map(convert_to_json, detecting_model.find(image)))
    assert client.post("/scene", content=encode_png(image)).json() == expected
    assert client.post("/explain-scene", content=encode_png(image)).json()["answers"] == expected
    assert {answer["model_id"] for answer in expected} == {detecting_model.id}
    for time_s in (0, 0.03):
        answers = client.post("/scene", params={"sequence": "a", "time_s": time_s}, content=encode_png(image)).json()
        assert [(each["track_id"], each["time_s"]) for each in answers[:2]] == [(1, time_s), (2, time_s)]
