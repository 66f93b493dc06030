"""The service's page, in a browser."""

import base64
import io
import re
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import viewfold
from tests.server.service import (
    TOKEN,
    encode_array,
    encode_image,
    encode_png,
    fit_depth_model,
    render_depth_mm,
    render_frame,
    run_service_thread,
)
from tests.support import detection
from tests.support.browser import (
    XSS_PAYLOAD,
    assert_fits_mobile_viewport,
    launch_browser,
    open_browser_page,
    rename_instance,
    requires_chromium,
)
from tests.support.synthetic import render_image
from viewfold import View
from viewfold.imaging.conveyor import Laid, generate_flat_part, render_belt

pytestmark = requires_chromium
expect.set_options(timeout=60_000)  # A first request may compile kernels on a busy machine.

VAN = render_image("van", 35)
MUG = render_image("red mug", 66)
CAMERA_FRAME = detection.render_frame([("red mug", 95, 5, 10, 1), ("van", 40, 180, 110, 1.1)])[0]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    video = tmp_path_factory.mktemp("camera") / "video.mjpeg"
    video.write_bytes(encode_image(CAMERA_FRAME, quality=95))
    flags = "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"
    with launch_browser(*flags, f"--use-file-for-fake-video-capture={video}") as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """A function that serves a model, and returns its page."""
    with ExitStack() as stack:

        def open_page(model, **options):
            url = stack.enter_context(run_service_thread(model, **options))
            page = stack.enter_context(open_browser_page(url, browser))
            page.goto(url)
            expect(page.locator("#about")).to_contain_text("token" if "token" in options else model.id)
            return page

        yield open_page


@pytest.fixture
def choose_files(tmp_path):
    def choose_files(page, contents_by_name, selector="#file"):
        for name, content in contents_by_name.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        page.set_input_files(selector, [tmp_path / name for name in contents_by_name])

    return choose_files


def drop_paths(page, *paths):
    """Drop files or directories as the operating system does."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 200, "y": 120, "data": data})


def drag_box(page, box, frame_width):
    """Drag from the bottom right to the top left."""
    page.locator(".viewer").scroll_into_view_if_needed()
    viewer = page.locator(".viewer").bounding_box()
    left, top, width, height = np.multiply(box, viewer["width"] / frame_width).tolist()
    page.mouse.move(viewer["x"] + left + width, viewer["y"] + top + height)
    page.mouse.down()
    page.mouse.move(viewer["x"] + left, viewer["y"] + top)
    page.mouse.up()


def set_option(page, name, text):
    page.evaluate("document.querySelector('details').open = true")
    page.fill(f"[name={name}]", text)
    page.press(f"[name={name}]", "Tab")


def read_preview(page):
    content = base64.b64decode(page.get_attribute(".viewer img", "src").partition(",")[2])
    return Image.open(io.BytesIO(content))


def assert_layout_is_sound(page):
    assert not re.search(r"\b(NaN|undefined|null|false|object Object)\b", page.inner_text("body"))
    assert_fits_mobile_viewport(page)


def test_each_file_gets_its_answer_or_error_and_names_stay_text(open_page, model, choose_files):
    page = open_page(rename_instance(model, "van", XSS_PAYLOAD + "n" * 140))
    markup = "<img src=x onerror=alert(1)>.png"
    choose_files(page, {"10.png": encode_png(MUG), "9.png": encode_png(VAN), markup: b"not an image"})
    expect(page.locator("h3")).to_have_text([markup, "9.png", "10.png"])
    expect(page.locator(".prediction")).to_have_text([XSS_PAYLOAD + "n" * 140, "red mug"])
    expect(page.get_by_role("alert")).to_contain_text(f"{markup}: is not an image")
    expect(page.locator(".chart")).to_have_count(2)
    expect(page.locator("#cannot-reject")).to_be_hidden()
    assert page.evaluate("Promise.all([...document.querySelectorAll('img[src]')].map(i => i.decode()))") == [None] * 6
    assert_layout_is_sound(page)


def test_file_with_the_last_chosen_name_gets_a_new_answer(open_page, model, choose_files):
    page = open_page(model)
    for name, image in {"van": VAN, "red mug": MUG}.items():
        choose_files(page, {"photo.png": encode_png(image)})
        expect(page.locator(".prediction")).to_have_text(name)
        assert page.input_value("#file") == ""  # Or the browser would fire no event for the same path.
    expect(page.locator(".answer")).to_contain_text(model.id)


def test_unknown_gives_reason_and_advice_and_a_dragged_box_resolves_it(open_page, model, choose_files):
    photo = np.random.default_rng(0).integers(0, 255, (900, 1200, 3), np.uint8)
    photo[300:588, 600:888] = VAN.repeat(3, axis=0).repeat(3, axis=1)
    page = open_page(model)
    choose_files(page, {"photo.png": encode_png(photo)})
    expect(page.locator(".reason")).to_contain_text(model.predict(photo).reason)
    expect(page.locator(".advice")).to_contain_text("box")
    drag_box(page, (600, 300, 288, 288), frame_width=1200)
    expect(page.locator(".prediction")).to_have_text("van")
    np.testing.assert_allclose(np.array(page.input_value(".box").split(","), int), (600, 300, 288, 288), atol=4)
    page.click("text=Clear box")
    expect(page.locator(".prediction")).to_have_text("Unknown")
    page.check("[name=closed_set]")
    expect(page.locator(".answer")).to_contain_text("best guess")


def test_colour_and_depth_are_paired_and_both_used(open_page, choose_files, monkeypatch):
    page = open_page(fit_depth_model(has_colour=True))
    views, predict = [], viewfold.Model.predict
    monkeypatch.setattr(viewfold.Model, "predict", lambda *a, **k: views.append(a[1]) or predict(*a, **k))
    colour, depth = encode_png(VAN), encode_png(render_depth_mm(35))
    files = {"a.png": colour, "a_depth.png": depth, "b_rgb.png": colour, "b.npy": encode_array(render_depth_mm(35))}
    choose_files(page, files | {"depth/c.png": depth, "rgb/c.png": colour, "d.png": colour})
    titles = ["a.png with depth a_depth.png", "b_rgb.png with depth b.npy", "c.png with depth c.png", "d.png"]
    expect(page.locator(".prediction")).to_have_count(4)
    assert sorted(page.locator("h3").all_inner_texts()) == titles
    assert [(view.image is None, view.depth is None) for view in views] == [(False, False)] * 3 + [(False, True)]
    with page.expect_response("**/explain?*"):
        choose_files(page, {"other.png": depth}, ".result:last-child [type=file]")
    assert views[-1].depth is not None


def test_depth_only_model_answers_and_says_that_it_cannot_reject(open_page, choose_files):
    page = open_page(fit_depth_model(has_colour=False))
    choose_files(page, {"1.png": encode_png(render_depth_mm(60)), "2.npy": encode_array(render_depth_mm(120))})
    expect(page.locator(".answer")).to_contain_text(["60.0°", "120.0°"])
    expect(page.locator(".answer")).to_contain_text(["best guess", "best guess"])
    expect(page.locator("#cannot-reject")).to_be_visible()
    expect(page.locator("[name=closed_set]")).to_be_hidden()


def test_gif_is_answered_and_truncated_files_get_the_messages_of_their_paths(
    open_page, model, choose_files, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    truncated = {f"van.{suffix}": encode_image(VAN, suffix)[:40] for suffix in ("jpeg", "tiff", "webp")}
    page = open_page(model)
    choose_files(page, truncated | {"van.gif": encode_image(VAN, "GIF")})
    expect(page.locator(".prediction")).to_have_text("van")
    expect(page.get_by_role("alert")).to_have_text([answer.error for answer in model.predict(list(truncated))])


def test_dropped_directory_is_named_as_the_cause(open_page, model, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "van.png").write_bytes(encode_png(VAN))
    page = open_page(model)
    drop_paths(page, tmp_path / "photos", tmp_path / "van.png")
    expect(page.get_by_role("alert")).to_contain_text("photos is a directory")
    expect(page.locator(".prediction")).to_have_text("van")


def test_offline_is_named_as_the_cause_and_can_be_retried(open_page, model, choose_files):
    page = open_page(model)
    page.context.set_offline(True)
    choose_files(page, {"van.png": encode_png(VAN)})
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.click("text=Try again")
    expect(page.locator(".prediction")).to_have_text("van")


@pytest.mark.parametrize("wrong_token", [TOKEN + "x", "tökén€"])
def test_wrong_token_is_reported_by_its_field_and_spaces_are_ignored(open_page, model, choose_files, wrong_token):
    page = open_page(model, token=TOKEN)
    page.fill("#token", wrong_token)
    choose_files(page, {"van.png": encode_png(VAN)})
    expect(page.get_by_role("alert")).to_have_text("Enter the service's token.")
    expect(page.locator("#token-error")).to_contain_text("This token is wrong")
    page.fill("#token", f" {TOKEN} ")
    page.press("#token", "Enter")
    expect(page.locator(".prediction")).to_have_text("van")
    expect(page.locator("#token-error")).to_be_empty()


def test_table_top_scene_takes_depth_and_intrinsics(open_page, lone_model, choose_files):
    frame = render_frame((0, -0.15), (0, 0.15))
    page = open_page(lone_model)
    page.check("[value=explain-scene]")
    choose_files(page, {"colour.png": encode_png(frame.image), "depth.png": encode_png(frame.depth)})
    expect(page.get_by_role("alert")).to_contain_text("no intrinsics")
    set_option(page, "intrinsics", str(np.array(tuple(frame.intrinsics))))
    expect(page.locator(".prediction")).to_have_text(["Unknown", "Unknown"])
    expect(page.locator(".advice")).to_have_count(2)
    assert_layout_is_sound(page)


def test_flat_parts_are_outlined_and_measured(open_page, choose_files):
    rng = np.random.default_rng(0)
    part = generate_flat_part(rng)
    model = viewfold.fit([View(render_belt([Laid(part, (320, 240))], rng), "plate")], in_plane=True)
    frame = render_belt([Laid(part, (200, 200), 30), Laid(part[:, ::-1].copy(), (450, 300))], rng)
    page = open_page(model)
    choose_files(page, {"belt.png": encode_png(frame)})
    expect(page.locator(".prediction")).to_have_text(["plate", "Unknown"])
    expect(page.locator(".advice")).to_have_text("Turn the part over.")
    expect(page.locator(".badge")).to_have_text(["1", "2"])
    preview = read_preview(page)
    assert np.abs(np.array(preview.resize((640, 480)), int) - frame)[130:270, 130:270].max() > 100
    set_option(page, "pixel_size_mm", "0.25")
    [answer, _] = model.find(frame, pixel_size_mm=0.25)
    expect(page.locator(".answer")).to_contain_text(f"Deviation {1000 * answer.deviation_m:.2f} mm")
    assert_layout_is_sound(page)
    drag_box(page, (100, 100, 200, 200), frame_width=640)
    expect(page.locator(".headline")).to_have_text("plate")


def test_camera_frames_are_tracked_until_it_is_stopped(open_page, detecting_model):
    page = open_page(detecting_model)
    page.click("text=Start camera")
    tracks = []
    for _ in range(3):
        answers = page.wait_for_event("response", lambda response: "explain-scene" in response.url).json()["answers"]
        tracks.append({answer["instance"]: answer["track_id"] for answer in answers if answer["instance"]})
    assert tracks[0].keys() == {"red mug", "van"}
    assert tracks[0] == tracks[1] == tracks[2]
    expect(page.locator(".answer")).to_contain_text("red mug")
    stream = page.evaluate_handle("cameraStream")
    page.click("text=Stop camera")
    assert not stream.evaluate("stream => stream.active")
    assert_layout_is_sound(page)


def test_denied_camera_is_explained(open_page, model):
    page = open_page(model)
    page.evaluate("() => { navigator.mediaDevices.getUserMedia = () => Promise.reject({ name: 'NotAllowedError' }) }")
    page.click("text=Start camera")
    expect(page.locator("#camera-error")).to_contain_text("denied")
    expect(page.locator("#camera")).to_be_enabled()
