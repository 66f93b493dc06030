"""The HTTP service, on its own loopback port."""

import asyncio
import io
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import viewfold
from tests.server.service import TOKEN, encode_image, run_service_command
from tests.support.browser import XSS_PAYLOAD, rename_instance
from tests.support.synthetic import (
    assert_answers_close,
    create_unseen_views,
    create_views,
    fit_descriptor_model,
    render_image,
)
from viewfold import InputError
from viewfold.core.poses import CIRCLE
from viewfold.io.images import read_image
from viewfold.server import Limits, create_app, serve
from viewfold.server.batching import Dispatcher
from viewfold.server.schemas import PredictOptions
from viewfold.server.uploads import Upload


def create_rotated_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def assert_rejected(response, status_code, message=""):
    assert response.status_code == status_code
    assert response.json()["status"] == "error"
    assert message in response.json()["error"]


VAN_JPEG = encode_image(render_image("van", 35))


@pytest.fixture(scope="module")
def served_model(model):
    return rename_instance(model, "van", XSS_PAYLOAD)


@pytest.fixture(scope="module")
def client(served_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model"
    served_model.save(path)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        run_service_command(path, "--max-megabytes", "1", "--max-megapixels", "2") as url,
        httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client,
    ):
        yield client


def test_concurrent_answers_match_library_despite_corrupt_uploads(client, served_model):
    def predict_both_ways(index, content):
        options = {"closed_set": index % 2 == 1, "caution": 0.9 if index % 5 else 0.5}
        assert client.post("predict", content=content[: len(content) // 2]).status_code in (415, 422)
        body = client.post("predict", content=content, params=options).json()
        return viewfold.Answer(**body), served_model.predict(Image.open(io.BytesIO(content)), **options)

    contents = [encode_image(view.image) for view in create_unseen_views("van", "red mug", "saloon")]
    with ThreadPoolExecutor(16) as pool:
        actual, expected = zip(*pool.map(predict_both_ways, range(len(contents)), contents), strict=True)
    assert_answers_close(actual, expected)


def test_exception_in_batch_reaches_only_its_own_request():
    def describe_crop(crop):
        if is_fitted and not crop.any():
            raise ZeroDivisionError
        return crop[::16, ::16].ravel() / 255

    async def predict_concurrently(contents):
        dispatcher = Dispatcher(model, Limits())
        requests = [dispatcher.predict(Upload(content), PredictOptions()) for content in contents]
        return await asyncio.gather(*requests, return_exceptions=True)

    is_fitted = False
    model = viewfold.fit(create_views("van"), features=describe_crop, method="nearest")
    is_fitted = True
    black_jpeg = encode_image(np.zeros((96, 96, 3), np.uint8))
    first, error, last = asyncio.run(predict_concurrently([VAN_JPEG, black_jpeg, VAN_JPEG]))
    assert isinstance(error, ZeroDivisionError)
    assert first.instance == last.instance == "van"


def test_large_image_in_form_gets_same_json_as_command_line(client, served_model):
    frame = np.pad(render_image("van", 35), ((300, 400), (500, 400), (0, 0)))
    body = client.post("predict?box=500,300,96,96", files={"image": ("é.png", encode_image(frame, "PNG"))}).json()
    answer = served_model.predict(viewfold.View(frame, box=(500, 300, 96, 96), given_as="é.png"))
    assert body == json.loads(json.dumps(answer.as_dict()))
    assert body["instance"] == XSS_PAYLOAD
    assert client.get("info").json() == served_model.info()


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "L"}, {"mode": "CMYK"}, {"subsampling": 1}, {"progressive": True}, {"exif": create_rotated_exif()}],
)
def test_upload_decodes_to_same_pixels_as_file(options, tmp_path):
    content = encode_image(render_image("van", 35)[:91, :85], **options)
    (tmp_path / "a.jpg").write_bytes(content)
    uploaded = read_image(Upload(content).to_view(PredictOptions(), Limits(), False).image)[0]
    np.testing.assert_array_equal(uploaded, read_image(tmp_path / "a.jpg")[0])


def test_path_or_url_in_body_is_not_opened(client, tmp_path):
    (tmp_path / "van.jpg").write_bytes(VAN_JPEG)
    for text in (str(tmp_path / "van.jpg"), f"{client.base_url}health"):
        assert_rejected(client.post("predict", content=text), 415)
        assert_rejected(client.post("predict", files={"image": (None, text)}), 400)


@pytest.mark.parametrize("route", ["predict", "explain", "scene", "explain-scene"])
def test_body_limit_holds_with_or_without_content_length(client, route):
    with_length = client.post(route, content=bytes(1_000_001))
    assert_rejected(with_length, 413, "1 megabytes")
    form = client.build_request("POST", route, files={"image": bytes(1_100_000)})
    for headers in ({}, {"Content-Type": form.headers["Content-Type"]}):
        chunked = client.post(route, content=iter([form.read()]), headers=headers)
        assert (chunked.status_code, chunked.json()) == (413, with_length.json())


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_image_over_pixel_limit_is_rejected(client, image_format):
    content = encode_image(np.zeros((1500, 1500), np.uint8), image_format, "L")
    assert_rejected(client.post("predict", content=content), 413, "megapixels")


@pytest.mark.parametrize(
    "query", ["caution=2", "caution=nan", "box=1,2,3", "box=0,0,inf,9", "box=900,900,9,9", "closedset=1", "%ff=%ff"]
)
def test_invalid_options_get_same_error_from_both_query_parsers(client, query):
    response = client.post(f"predict?{query}", content=VAN_JPEG)
    assert_rejected(response, 422)
    assert_rejected(client.post(f"explain?{query}", content=VAN_JPEG), 422, response.json()["error"])


@pytest.mark.parametrize("box", ["box=2,3,90,91", "box=2&box=3&box=90&box=91"])
def test_array_option_may_be_comma_separated_or_repeated(client, box):
    query = f"{box}&intrinsics=500,500,48,48"
    assert client.post(f"predict?{query}", content=VAN_JPEG).json()["box"] == [2, 3, 90, 91]
    assert client.post(f"explain?{query}", content=VAN_JPEG).json()["answer"]["box"] == [2, 3, 90, 91]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "BMP", "form"]), st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_corrupt_upload_never_causes_5xx(client, body_format, offset, noise):
    if body_format == "form":
        headers = {"Content-Type": "multipart/form-data; boundary=the-next-part"}
        content = client.build_request("POST", "predict", headers=headers, files={"image": VAN_JPEG}).read()
    else:
        headers = {}
        content = encode_image(render_image("van", 35), body_format)
    content = content[:offset] + noise + content[offset + len(noise) :]
    route = "explain" if offset % 4 == 0 else "predict"
    assert client.post(route, content=content, headers=headers).status_code < 500


@pytest.mark.parametrize("authorization", ["", f"Bearer {TOKEN}x"])
def test_only_public_routes_work_without_token(client, authorization):
    headers = {"Authorization": authorization}
    assert_rejected(client.post("predict", content=VAN_JPEG, headers=headers), 401)
    assert_rejected(client.get("info", headers=headers), 401)
    for path in ("", "health", "openapi.json"):
        response = client.get(path, headers=headers)
        assert response.status_code == 200
        assert "red mug" not in response.text


def test_public_host_needs_valid_token(model, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("the server tried to listen"))
    for host in ("0.0.0.0", "", "::", "robot.invalid"):
        with pytest.raises(InputError, match="VIEWFOLD_TOKEN"):
            serve(model, host)
    for token in ("short", f"{TOKEN} x", f"{TOKEN}\n", f"{TOKEN}é"):
        with pytest.raises(InputError, match=f"token has length {len(token)}; expected at least 16 ASCII"):
            serve(model, token=token)


def test_foreign_host_or_origin_is_rejected_without_token(model):
    client = TestClient(create_app(model), "http://localhost:8000")  # It calls the app, and opens no connection.
    assert client.get("info", headers={"Origin": "http://localhost:8000"}).status_code == 200
    assert client.get("info", headers={"Host": "[::1]:8000"}).status_code == 200
    assert_rejected(client.get("info", headers={"Host": "localhost.invalid"}), 403)
    assert_rejected(client.post("predict", content=VAN_JPEG, headers={"Origin": "http://site.invalid"}), 403)


def test_descriptor_model_is_rejected():
    with pytest.raises(InputError, match="descriptors"):
        create_app(fit_descriptor_model(CIRCLE))


def test_missing_serve_extra_gives_install_command():
    code = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "pydantic", "python_multipart", "simplejpeg", "starlette", "uvicorn"]))
from viewfold.server import create_app
create_app(None)"""
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert stderr.rstrip().endswith("pip install 'viewfold[serve]'")


def test_openapi_schema_lists_routes_options_and_answer_keys(client):
    schema = client.get("openapi.json").json()
    assert set(schema["paths"]) == {"/predict", "/explain", "/scene", "/explain-scene", "/info", "/health"}
    parameters = schema["paths"]["/predict"]["post"]["parameters"]
    assert {parameter["name"] for parameter in parameters if parameter["description"]} == set(
        PredictOptions.model_fields
    )
    answer = client.post("predict", content=VAN_JPEG).json()
    assert set(schema["components"]["schemas"]["Answer"]["required"]) == set(answer)


def test_posterior_peaks_at_answer(client):
    explanation = client.post("explain", content=VAN_JPEG).json()
    assert explanation["posterior"][0][0] == pytest.approx(explanation["answer"]["azimuth_deg"], abs=5)
    blank = client.post("explain", content=encode_image(np.zeros((9, 9, 3), np.uint8))).json()
    assert (blank["answer"]["status"], blank["expected"], blank["posterior"]) == ("unknown", None, None)
