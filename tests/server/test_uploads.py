"""An upload is read as the same file on disk is. The test client opens no connection."""

import asyncio
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from fastapi.testclient import TestClient

from tests.server.service import (
    convert_to_json,
    encode_array,
    encode_image,
    encode_png,
    fit_depth_model,
    render_depth_mm,
)
from tests.support.synthetic import assert_answers_close, render_image
from viewfold import View
from viewfold.server import Limits, create_app
from viewfold.server.batching import Dispatcher
from viewfold.server.schemas import PredictOptions
from viewfold.server.uploads import Upload

VAN = render_image("van", 35)
DEPTH_MM = render_depth_mm(60)


def encode_16_bit_png(pixels):
    return cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()


def encode_ply():
    rows, columns = np.nonzero(DEPTH_MM)
    points = (
        np.column_stack([(columns - 48) / 200, (rows - 48) / 200, np.ones(len(rows))]) * DEPTH_MM[rows, columns, None]
    )
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [*(f"property float {axis}" for axis in "xyz"), "end_header", ""]
    return "\n".join(header).encode() + (points / 1000).astype("<f4").tobytes()


FILES = {
    "van.jpg": encode_image(VAN),
    "van.gif": encode_image(VAN, "GIF"),
    "12-bit.png": encode_16_bit_png(VAN.astype(np.uint16) << 4),
    "van_depth.png": encode_png(DEPTH_MM),
    "van.npy": encode_array(DEPTH_MM),
    "van.ply": encode_ply(),
    "text.png": b"not an image",
    "text_depth.png": b"not an image",
    "header.npy": encode_array(DEPTH_MM)[:40],
    "half.jpg": encode_image(VAN)[:1000],
    **{f"header.{suffix}": encode_image(VAN, suffix)[:40] for suffix in ("jpeg", "tiff", "webp")},
}


@cache
def get_client_and_model(has_colour=True):
    model = fit_depth_model(has_colour)
    return TestClient(create_app(model), "http://localhost"), model


@pytest.mark.parametrize("name", FILES)
def test_upload_gets_the_answer_or_message_of_its_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(FILES[name])
    client, model = get_client_and_model()
    [expected] = model.predict([name])
    field = "depth" if name.endswith(("depth.png", ".npy", ".ply")) else "image"
    body = client.post("predict", params={"name": name}, content=FILES[name])
    form = client.post("predict", files={field: (name, FILES[name])})
    assert bool(expected.error) != name.startswith(("van", "12"))
    for response in (body, form):
        if expected.error:
            assert response.json()["error"] == expected.error
            assert response.status_code == (415 if "not an image" in expected.error else 422)
        else:
            assert response.json() == convert_to_json(expected)


@pytest.mark.parametrize("has_colour", [False, True])
@pytest.mark.parametrize(
    "content",
    [FILES["van_depth.png"], FILES["van.npy"], encode_image(DEPTH_MM / np.float32(1000), "TIFF", "F")],
    ids=["png", "npy", "tiff"],
)
def test_body_without_a_name_is_depth_for_a_model_that_reads_depth(content, has_colour):
    client, _ = get_client_and_model(has_colour)
    assert client.post("predict", content=content).json()["azimuth_deg"] == pytest.approx(60)


def test_16_bit_grey_is_a_photo_for_a_colour_model_unless_it_is_named_as_depth(lone_model):
    client = TestClient(create_app(lone_model), "http://localhost")
    grey = VAN[..., 1].astype(np.uint16) << 4
    assert client.post("explain", content=encode_png(grey)).json()["answer"] == convert_to_json(
        lone_model.predict(grey)
    )
    [expected] = lone_model.predict([View(depth=grey)])
    assert client.post("predict?name=van_depth.png", content=encode_png(grey)).json()["error"] == expected.error


def test_name_is_never_opened_as_a_path(tmp_path):
    (tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 3\nelement face 1\nend_header\n")
    client, _ = get_client_and_model()
    paths = tmp_path / "a.ply", tmp_path / "absent.ply"
    first, second = (client.post("predict", params={"name": path}, content=FILES["van.ply"]).json() for path in paths)
    assert first["status"] == "known"
    assert first | {"image": None} == second | {"image": None}


def test_batched_uploads_keep_their_own_bit_depths(model):
    async def predict_concurrently(contents):
        dispatcher = Dispatcher(model, Limits())
        return await asyncio.gather(*(dispatcher.predict(Upload(content), PredictOptions()) for content in contents))

    answers = asyncio.run(predict_concurrently([encode_16_bit_png(VAN.astype(np.uint16) << bits) for bits in (2, 8)]))
    assert_answers_close(answers, model.predict([VAN, VAN]))


def test_depth_over_the_pixel_limit_is_rejected():
    client = TestClient(create_app(get_client_and_model()[1], limits=Limits(megapixels=0.005)), "http://localhost")
    assert client.post("predict", files={"depth": FILES["van_depth.png"]}).status_code == 413
