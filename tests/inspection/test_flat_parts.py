"""In-plane models on generated parts, whose poses are exact."""

import csv
import io
import json
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import viewfold
from viewfold import Camera, Expectation, InputError, Scene, View
from viewfold.cli import main
from viewfold.imaging.conveyor import Laid, generate_flat_part, render_belt
from viewfold.io.video_writer import open_video_writer

PARTS = {f"part{index}": generate_flat_part(np.random.default_rng([3, index])) for index in range(4)}
CENTRE = (320, 240)
TILT = np.array([[1.0, 0.12, -20], [-0.03, 0.9, 25], [5e-5, 4e-4, 0.9]])  # From the overhead frame to a tilted one.


def render_frame(*laid, seed=0, **options):
    return render_belt(laid, np.random.default_rng(seed), **options)


def fit_parts(parts, transform=lambda image: image, **options):
    views = [View(transform(render_frame(Laid(part, CENTRE), **options)), name) for name, part in parts.items()]
    return viewfold.fit(views, in_plane=True)


@cache
def get_model():
    return fit_parts(PARTS)


def create_symmetric_part(order):
    """Order 0 is a washer."""
    part = cv2.circle(np.zeros((560, 560), np.uint8), (280, 280), 150, 255, cv2.FILLED)
    for angle in np.arange(order) * 2 * np.pi / max(order, 1):
        cv2.circle(
            part, np.rint(280 + 155 * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist(), 28, 255, -1
        )
    return cv2.circle(part, (280, 280), 50, 0, cv2.FILLED)


def compute_angle_error_deg(actual_deg, expected_deg, period_deg=360):
    return abs((actual_deg - expected_deg + period_deg / 2) % period_deg - period_deg / 2)


def run_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code, *capsys.readouterr()


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.sampled_from(list(PARTS)), st.floats(0, 360), st.floats(100, 540), st.floats(100, 380), st.integers(0, 99))
def test_good_part_is_posed_to_a_fraction_of_a_pixel_and_passes(name, angle_deg, x, y, seed):
    frame = render_frame(Laid(PARTS[name], (x, y), angle_deg), seed=seed, texture=10, unevenness=0.5)
    [answer] = get_model().find(frame, pixel_size_mm=0.25)
    assert compute_angle_error_deg(answer.azimuth_deg, angle_deg) < 0.15
    np.testing.assert_allclose(answer.position_px, (x, y), atol=0.12)
    np.testing.assert_allclose(answer.position_m, (*np.multiply(answer.position_px, 0.25e-3), 0), atol=1e-9)
    assert Expectation(name).check_answer(answer).passed


def test_large_frame_gives_the_same_pose():
    model = fit_parts({"part0": PARTS["part0"]}, zoom=3)
    [answer] = model.find(render_frame(Laid(PARTS["part0"], (200.3, 300.6), 77), zoom=3))
    assert compute_angle_error_deg(answer.azimuth_deg, 77) < 0.03
    np.testing.assert_allclose(answer.position_px, (601.9, 902.8), atol=0.15)


def test_part_is_found_on_a_background_of_the_opposite_polarity():
    [answer] = get_model().find(render_frame(Laid(PARTS["part1"], CENTRE, 40, (150, 150, 150)), texture=0) ^ 255)
    assert (answer.instance, round(answer.azimuth_deg)) == ("part1", 40)


def test_face_down_untrained_and_cut_off_parts_are_flagged():
    untrained = generate_flat_part(np.random.default_rng(99))
    laid = Laid(PARTS["part0"][:, ::-1].copy(), (200, 120), 10), Laid(untrained, (450, 120), colour=(40, 60, 220))
    frame = render_frame(*laid, Laid(PARTS["part1"], (300, 462), 0))
    face_down, cut_off, other = sorted(get_model().find(frame), key=lambda answer: answer.box[0])
    assert (face_down.status, other.status) == ("unknown", "unknown")
    assert "mirror image of part0" in face_down.reason
    assert (cut_off.instance, cut_off.is_cut_off, face_down.is_cut_off) == ("part1", True, False)
    assert not Expectation("part1").check_answer(cut_off).passed


def test_empty_belt_has_no_answers_and_fails():
    for frame in (render_frame(texture=20), np.zeros((480, 640, 3), np.uint8), np.zeros((1, 1, 3), np.uint8)):
        assert get_model().find(frame) == []
    assert [answer.passed for answer in Expectation("part0").check_frame([])] == [False]


@pytest.mark.parametrize("distance_px", [55, 70])
def test_overlapping_parts_are_both_found_and_cannot_pass(distance_px):
    frame = render_frame(Laid(PARTS["part0"], (300, 240), 20), Laid(PARTS["part2"], (300 + distance_px, 255), 200))
    answers = sorted(get_model().find(frame), key=lambda answer: answer.box[0])
    assert [(each.instance, round(each.azimuth_deg)) for each in answers] == [("part0", 20), ("part2", 200)]
    assert not any(Expectation(each.instance).check_answer(each).passed for each in answers)


@pytest.mark.parametrize(("value", "radius"), [(0, 8), (0, 20), (255, 9)])
def test_deviation_gives_a_defects_size_and_position(value, radius):
    """A hole is drilled at the centre, or a burr is added below it."""
    part = np.zeros((560, 560), np.uint8)
    part[200:360, 120:440] = part[120:200, 120:220] = 255
    defective = part.copy()
    overlap = 4 if value else 0
    row = 360 + radius - overlap if value else 280
    cv2.circle(defective, (300, row), radius, value, cv2.FILLED)
    [answer] = fit_parts({"plate": part}).find(render_frame(Laid(defective, CENTRE, 90)), pixel_size_mm=2)
    rows, columns = np.nonzero(defective)
    np.testing.assert_allclose(
        answer.deviation_at_px, (320 - (row - rows.mean()) / 4, 240 + (300 - columns.mean()) / 4), atol=2
    )
    assert answer.deviation_px == pytest.approx((2 * radius - overlap) / 4, abs=1.3)
    assert answer.deviation_m == pytest.approx(0.002 * answer.deviation_px)
    assert "deviates" in Expectation("plate").check_answer(answer).failure
    assert Expectation("plate", max_deviation=radius + 3).check_answer(answer).passed


def test_parts_that_differ_by_one_hole_are_told_apart():
    parts = {str(count): generate_flat_part(np.random.default_rng(1), count) for count in (1, 2)}
    model = fit_parts(parts)
    for name, part in parts.items():
        assert [each.instance for each in model.find(render_frame(Laid(part, CENTRE, 130)))] == [name]


@pytest.mark.parametrize("order", [0, 2, 3, 6, 12])
def test_symmetric_part_is_checked_up_to_its_symmetry(order):
    model = viewfold.set_reference_point(fit_parts({"disc": create_symmetric_part(order)}), "disc", (350, 240))
    [answer] = model.find(render_frame(Laid(create_symmetric_part(order), (200, 200), 200)))
    assert answer.symmetry == order
    assert answer.azimuth_deg == pytest.approx(200 % (360 / order) if order else 0, abs=0.3)
    position = 200 + 30 * np.cos(np.radians(200)), 200 + 30 * np.sin(np.radians(200))
    assert Expectation("disc", (200, 0.5), (*position, 0.5)).check_answer(answer).passed
    assert not Expectation("disc", position=(200, 200, 0.5)).check_answer(answer).passed
    assert Expectation("disc", (205, 0.5)).check_answer(answer).passed == (order == 0)


def test_edits_and_a_saved_model_keep_their_meaning(tmp_path):
    frame = render_frame(Laid(PARTS["part3"], (200, 300), 90))
    model = viewfold.add(
        viewfold.remove(get_model(), "part3", "part0"), [View(render_frame(Laid(PARTS["part3"], CENTRE)), "new")]
    )
    model = viewfold.set_zero(viewfold.set_reference_point(model, "new", (330, 245)), "new", frame, 10)
    model.save(tmp_path / "flat.viewfold")
    answer = viewfold.load(tmp_path / "flat.viewfold").predict(frame)
    assert (answer.instance, answer.azimuth_deg) == ("new", pytest.approx(10))
    np.testing.assert_allclose(answer.position_px, (195, 310), atol=0.15)


def test_second_face_is_a_capture_and_a_repeated_one_is_left_out():
    faces = Laid(PARTS["part0"], CENTRE), Laid(PARTS["part0"], CENTRE, 70), Laid(PARTS["part0"][:, ::-1].copy(), CENTRE)
    model = viewfold.fit([View(render_frame(face), "plate") for face in faces], in_plane=True)
    answers = [model.predict(render_frame(face)) for face in faces]
    assert [(each.instance, each.capture, round(each.azimuth_deg) % 360) for each in answers] == [
        ("plate", None, 0),
        ("plate", None, 70),
        ("plate", "2", 0),
    ]


@pytest.mark.parametrize(
    ("laid", "message"),
    [
        ([], "no part stands out|touches|separate things"),
        ([Laid(PARTS["part0"], (20, 240))], "touches the photo's border"),
        ([Laid(PARTS["part0"], (200, 240)), Laid(PARTS["part1"], (450, 240))], "2 separate things"),
        ([Laid(PARTS["part1"], CENTRE, 33)], "looks the same as .part1"),
    ],
)
def test_unusable_photo_is_rejected(laid, message):
    with pytest.raises(InputError, match=message):
        viewfold.add(get_model(), [View(render_frame(*laid), "other")])


def test_box_selects_a_part_in_photos_and_in_queries():
    frame = render_frame(Laid(PARTS["part0"], (200, 240)), Laid(PARTS["part1"], (450, 240)))
    box = (380, 170, 140, 140)
    assert viewfold.fit([View(frame, "right", box=box)], in_plane=True).predict(frame).position_px[0] == pytest.approx(
        450, abs=0.1
    )
    answer = get_model().predict(frame, box=box)
    assert (answer.instance, answer.object_count) == ("part1", 2)


def test_part_keeps_its_track_id_along_the_belt():
    scene = Scene(get_model())
    frames = (render_frame(Laid(PARTS["part0"], (x, 130)), Laid(PARTS["part0"], (x, 350))) for x in range(100, 300, 40))
    assert len({(round(each.position_px[1]), each.track_id) for frame in frames for each in scene.update(frame)}) == 2


def render_board(square_px=30):
    board = np.full((480, 640, 3), 230, np.uint8)
    squares = (np.indices((7, 10)).sum(axis=0) % 2 * 200 + 30).astype(np.uint8)
    board[120:330, 150:450] = squares.repeat(square_px, 0).repeat(square_px, 1)[..., None]
    return cv2.GaussianBlur(board, (0, 0), 0.7)


@pytest.mark.parametrize("distortion", [(), (-0.2, 0.03, 0, 0)])
def test_tilted_camera_gives_the_planes_millimetres(distortion):
    camera = Camera(600, 600, 319.5, 239.5, distortion)
    ideal = camera.unproject(np.dstack(np.indices((480, 640))[::-1]).reshape(-1, 2)) * 600 + (319.5, 239.5)
    source = cv2.perspectiveTransform(ideal[None], np.linalg.inv(TILT)).reshape(480, 640, 2).astype(np.float32)

    def tilt_image(image):
        return cv2.remap(image, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    calibration = viewfold.calibrate_plane(View(tilt_image(render_board()), intrinsics=camera), 15)
    assert calibration.corner_counts == (9, 6)
    frame = View(tilt_image(render_frame(Laid(PARTS["part1"], (450, 330), 123))), intrinsics=camera)
    [answer] = fit_parts(PARTS, tilt_image).find(frame, homography=calibration.plane)
    assert answer.azimuth_deg == pytest.approx(123, abs=0.15)
    np.testing.assert_allclose(
        np.multiply(answer.position_m[:2], 1000), ((450 - 179.5) / 2, (330 - 149.5) / 2), atol=0.2
    )
    assert Expectation("part1").check_answer(answer).passed
    with pytest.raises(InputError, match="homography is for 640x480"):
        get_model().find(np.zeros((240, 320, 3), np.uint8), homography=calibration.plane)


def test_commands_go_from_photos_to_a_logged_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flat").mkdir()
    images = {"flat/=cmd": render_frame(Laid(PARTS["part0"], CENTRE)), "board": render_board(), "empty": render_frame()}
    images["good"] = render_frame(Laid(PARTS["part0"], (209.5, 209.5), 30))
    for name, image in images.items():
        Image.fromarray(image).save(f"{name}.png")
    assert run_command(capsys, "fit", "flat", "-o", "m.viewfold", "--in-plane")[0] == 0
    assert run_command(capsys, "calibrate", "board.png", "--square-mm", 15, "-o", "plane.txt")[0] == 0
    check = "--homography", "plane.txt", "--expect==cmd", "--expect-angle", 30, 1, "--expect-position", 15, 30, 0.3
    assert run_command(capsys, "scene", "m.viewfold", "good.png", *check, "--draw", "drawn")[0] == 0
    status, output, _ = run_command(capsys, "scene", "m.viewfold", "good.png", "empty.png", "lost.png", *check, "--csv")
    rows = [(row["image"], row["instance"], row["passed"]) for row in csv.DictReader(io.StringIO(output))]
    assert (status, rows) == (3, [("good.png", "'=cmd", "True"), ("empty.png", "", "False"), ("lost.png", "", "False")])
    assert run_command(capsys, "reference", "m.viewfold", "=cmd", 330, 240)[0] == 0
    answer = json.loads(run_command(capsys, "predict", "m.viewfold", "good.png", "--json")[1])
    np.testing.assert_allclose(answer["position_px"], (209.5 + 10 * np.cos(np.pi / 6), 214.5), atol=0.15)
    for command in (
        ["report"],
        ["fuse", "good.png"],
        ["scene", "good.png", "--expect", "nut"],
        ["scene", "good.png", "--json", "--csv"],
    ):
        assert run_command(capsys, command[0], "m.viewfold", *command[1:])[0] == 2


def test_service_answers_in_millimetres():
    from starlette.testclient import TestClient

    from viewfold.server import create_app

    content = cv2.imencode(".png", render_frame(Laid(PARTS["part0"], (200, 100)))[..., ::-1])[1].tobytes()
    client = TestClient(create_app(get_model()), base_url="http://127.0.0.1")
    [answer] = client.post("/scene?pixel_size_mm=0.5", content=content).json()
    np.testing.assert_allclose(answer["position_m"], (0.1, 0.05, 0), atol=1e-4)
    assert client.post("/explain", content=content).json()["answer"]["instance"] == "part0"


def test_other_models_take_no_work_plane(lone_model):
    with pytest.raises(InputError, match="--in-plane"):
        lone_model.find(render_frame(), pixel_size_mm=1)


@pytest.mark.parametrize("tab", [np.s_[184:200, 150:190], np.s_[184:200, 290:330]], ids=["end", "middle"])
def test_nearly_symmetric_part_gets_its_own_face_and_angle(tab):
    """A small tab is all that tells it from its mirror images and its half turn."""
    part = np.zeros((560, 560), np.uint8)
    part[200:360, 120:440] = part[tab] = 255
    model = fit_parts({"plate": part})
    for angle_deg in range(5, 360, 17):
        [answer] = model.find(render_frame(Laid(part, CENTRE, angle_deg), seed=angle_deg))
        assert (answer.instance, round(answer.azimuth_deg or 0)) == ("plate", angle_deg)


def create_polygon(corner_count, radius, hole_radius=0):
    angles = 2 * np.pi * np.arange(corner_count) / corner_count
    corners = np.rint(280 + radius * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int32)
    return cv2.circle(cv2.fillPoly(np.zeros((560, 560), np.uint8), [corners], 255), (280, 280), hole_radius, 0, -1)


@pytest.mark.parametrize(("order", "radius"), [(6, 90), (6, 125), (8, 90)])
def test_small_polygon_has_its_own_order(order, radius):
    part = create_polygon(order, radius, 40)
    [answer] = fit_parts({"nut": part}).find(render_frame(Laid(part, CENTRE, 20)))
    assert (answer.symmetry, answer.azimuth_deg) == (order, pytest.approx(20, abs=1))


def test_keyway_gives_a_gears_angle():
    part = create_polygon(90, 170, 60)
    for angle in 2 * np.pi * np.arange(18) / 18:
        cv2.circle(
            part, np.rint(280 + 175 * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist(), 18, 255, -1
        )
    part[264:296, 330:366] = 0
    model = fit_parts({"gear": part})
    for angle_deg in range(7, 360, 31):
        [answer] = model.find(render_frame(Laid(part, CENTRE, angle_deg), seed=angle_deg))
        assert (answer.instance, round(answer.azimuth_deg or 0)) == ("gear", angle_deg)


@pytest.mark.parametrize("colour", [(190, 190, 190), (75, 89, 83)], ids=["bright", "faint"])
def test_missing_bore_fails_and_an_empty_one_is_no_part(colour):
    def render_disc(*radii):
        return render_frame(Laid(create_polygon(90, *radii), CENTRE, 0, colour), texture=1)

    model = viewfold.fit([View(render_disc(260, 125), "washer"), View(render_disc(131), "disc")], in_plane=True)
    assert [each.passed for each in Expectation("washer").check_frame(model.find(render_disc(260, 125)))] == [True]
    assert [each.passed for each in Expectation("washer").check_frame(model.find(render_disc(260)))] == [False]
    assert "disc" not in [each.instance for each in model.find(render_disc(260, 131))]


@pytest.mark.parametrize("options", [[], ["--afresh"]])
def test_cluster_gives_the_answers_of_one_machine(tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    get_model().save("m.viewfold")
    for name in ("part0", "part1"):
        with open_video_writer(tmp_path / f"{name}.avi", 10) as write_frame:
            for x in (200, 220, 240):
                write_frame(render_frame(Laid(PARTS[name], (x, 200))))
    command = "scene", "m.viewfold", "part0.avi", str(tmp_path / "lost.png"), "part1.avi", "--json", *options
    expected = run_command(capsys, *command)
    monkeypatch.setattr("viewfold.cli.scenes.connect_cluster", lambda _: ProcessPoolExecutor(1, get_context("spawn")))
    assert run_command(capsys, *command, "--cluster", "pool") == expected
    assert len(expected[1].splitlines()) == 7
