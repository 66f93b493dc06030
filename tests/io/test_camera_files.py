import json
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfold import Camera, InputError, read_camera

CAMERA = Camera(525.5, 526.25, 319.5, 241, (-0.3, 0.05, 1e-05, 0, 0), (640, 480))
MATRIX, DISTORTION = CAMERA.matrix.ravel().tolist(), list(CAMERA.distortion)
CALIBRATOR = f"""image_width: 640
image_height: 480
camera_name: Zelle für Teile
camera_matrix:
  rows: 3
  cols: 3
  data: {MATRIX}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: {DISTORTION}
"""
ROS_1_MESSAGE = (
    f'header:\n  seq: 3\nheight: 480\nwidth: 640\ndistortion_model: "plumb_bob"\nD: {DISTORTION}\nK: {MATRIX}\n---\n'
)
ROS_2_MESSAGE = "height: 480\nwidth: 640\n" + "".join(
    f"{key}:\n" + "".join(f"- {value}\n" for value in values) for key, values in (("d", DISTORTION), ("k", MATRIX))
)
NESTED_JSON = json.dumps(
    {"width": 640, "height": 480, "mtx": CAMERA.matrix.tolist(), "dist": [DISTORTION]}, indent="\t"
)


def read_text(directory, text, encoding="utf-8", newline="\n"):
    (directory / "camera.yaml").write_text(text, encoding, newline=newline)
    return read_camera(directory / "camera.yaml")


@pytest.mark.parametrize("text", [CALIBRATOR, ROS_1_MESSAGE, ROS_2_MESSAGE, NESTED_JSON])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_ros_forms_give_the_same_camera(tmp_path, text, encoding, newline):
    assert read_text(tmp_path, text, encoding, newline) == CAMERA


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_file_that_opencv_wrote_gives_its_camera(tmp_path, suffix):
    storage = cv2.FileStorage(str(tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    fields = {"image_width": 640, "image_height": 480, "camera_matrix": CAMERA.matrix, "distCoeffs": np.c_[DISTORTION]}
    for name, value in fields.items():
        storage.write(name, value)
    storage.release()
    assert read_camera(tmp_path / f"camera.{suffix}") == CAMERA


def test_equidistant_model_is_a_fisheye(tmp_path):
    text = CALIBRATOR.replace("plumb_bob", "equidistant").replace(str(DISTORTION), "[0.1, 0, 0, 0]")
    assert read_text(tmp_path, text).is_fisheye


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no camera_matrix"),
        ("a: [1", "not valid YAML"),
        ("<a>", "not valid YAML"),
        (CALIBRATOR.replace("plumb_bob", "omni"), "distortion_model is .omni"),
        (CALIBRATOR.partition("distortion_model")[0], "no distortion_coefficients"),
        (CALIBRATOR.replace("525.5", "525,5"), "9 numbers"),
        (CALIBRATOR.replace("525.5", "0"), "above 0"),
        (CALIBRATOR.replace("image_height: 480", ""), "a width and a height"),
        (CALIBRATOR + "#" * 2**18, "over the limit"),
    ],
    ids=range(9),
)
def test_invalid_file_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"camera\.yaml: .*{message}"):
        read_text(tmp_path, text)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.integers(0, len(CALIBRATOR)), st.integers(0, 30), st.text("[]{}:,-&*!?|\n 0.ea", max_size=6))
def test_damaged_file_gives_a_valid_camera_or_an_input_error(tmp_path_factory, start, length, inserted):
    with suppress(InputError):
        camera = read_text(tmp_path_factory.getbasetemp(), CALIBRATOR[:start] + inserted + CALIBRATOR[start + length :])
        assert np.isfinite(camera.matrix).all()
