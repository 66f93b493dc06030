"""Bags of both ROS versions give the frames that were recorded."""

import pickle
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given

from tests.support.bags import create_compressed, create_image, create_info, write_bag
from tests.support.corruption import EDITS, SEEDED, assert_read_or_refused
from viewfold import Camera, InputError, read_views
from viewfold.io.frames import read_frame
from viewfold.pipeline.queries import convert_to_views

RGB = np.random.default_rng(0).integers(0, 250, (12, 16, 3), np.uint8)
DEPTH_MM = np.arange(500, 500 + 12 * 16, dtype=np.uint16).reshape(12, 16)
CAMERA = Camera(20, 21, 7.5, 5.5, (0.1, 0, 0, 0, 0), (16, 12))


def record_frames(path, frame_count=3):
    """Depth arrives later than colour, beside a raw depth camera and an infrared one."""
    messages = [
        (0, "/cam/color/camera_info", create_info(CAMERA)),
        (0, "/cam/aligned/camera_info", create_info(CAMERA)),
    ]
    messages.append((0, "/cam/depth/camera_info", create_info(Camera(14, 14, 7.5, 5.5, size=(16, 12)))))
    for index in range(frame_count):
        time_s = 100 + index / 10
        messages += [
            (time_s, "/cam/color/image_raw", create_image(RGB[..., ::-1] + index, "bgr8", time_s)),
            (time_s, "/cam/infra/image_raw", create_image(RGB[..., 0], "mono8", time_s)),
            (time_s, "/cam/depth/image_rect_raw", create_image(DEPTH_MM * 2, "16UC1", time_s)),
            (time_s + 0.09, "/cam/aligned/image_raw", create_image(DEPTH_MM + index, "16UC1", time_s + 0.002)),
        ]
    return write_bag(path, messages)


@pytest.mark.parametrize("name", ["a.bag", "sqlite", "mcap"])
def test_colour_gets_its_registered_depth_and_camera(tmp_path, name):
    path = record_frames(tmp_path / name)
    for source in [path, *(file for file in path.glob("*") if file.suffix != ".yaml")]:
        views = pickle.loads(pickle.dumps(convert_to_views(source)))
        assert [view.time_s for view in views] == [0, 0.1, 0.2]
        for index in (2, 0, 1):
            frame = read_frame(views[index])
            np.testing.assert_array_equal(frame.colour, RGB + index)
            np.testing.assert_allclose(frame.depth_m, (DEPTH_MM + index) / 1000, rtol=1e-6)
            assert frame.intrinsics == CAMERA


def test_topics_may_be_chosen(tmp_path):
    path = record_frames(tmp_path / "a.bag")
    frame = read_frame(convert_to_views(f"{path}#/cam/depth/image_rect_raw")[0])
    assert (frame.colour, frame.depth_m[0, 0], frame.intrinsics.fx) == (None, 1, 14)
    for topics, cause in (
        ("/lost", "lacks /lost.*/cam/infra"),
        ("/cam/color/image_raw,/cam/depth/image_rect_raw", "not registered"),
    ):
        with pytest.raises(InputError, match=cause):
            read_views(f"{path}#{topics}")
    with pytest.raises(InputError, match=r"several cameras.*/left, /right"):
        read_views(
            write_bag(tmp_path / "b.bag", [(1, name, create_image(RGB, "rgb8")) for name in ("/left", "/right")])
        )


def encode_png(values):
    return cv2.imencode(".png", values)[1].tobytes()


QUANTISED = struct.pack("<iff", 0, 10100, -1009) + encode_png(np.rint(10100e3 / DEPTH_MM - 1009).astype(np.uint16))


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        (create_image(RGB, "rgb8", padding=5), create_image(DEPTH_MM.astype(">u2"), "16UC1", padding=2)),
        (create_image(np.dstack([RGB[..., ::-1], 0 * RGB[..., 0]]), "bgra8"), create_image(DEPTH_MM, "mono16")),
        (create_image(RGB.astype(np.uint16) << 4, "rgb16"), create_image(DEPTH_MM / np.float32(1000), "32FC1")),
        (
            create_compressed(encode_png(RGB[..., ::-1]), "rgb8; png compressed bgr8"),
            create_compressed(bytes(12) + encode_png(DEPTH_MM), "16UC1; compressedDepth png"),
        ),
        (create_compressed(encode_png(RGB[..., ::-1]), "png"), create_compressed(QUANTISED, "32FC1; compressedDepth")),
    ],
)
def test_every_encoding_gives_rgb_and_metres(tmp_path, colour, depth):
    [view] = read_views(write_bag(tmp_path / "a.bag", [(1, "/rgb", colour), (1, "/depth", depth)]))
    frame = read_frame(view)
    np.testing.assert_array_equal(frame.colour, RGB)
    np.testing.assert_allclose(frame.depth_m, DEPTH_MM / 1000, atol=1e-4)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_pattern_is_read_from_its_first_row(tmp_path, pattern):
    levels = {"r": 200, "g": 100, "b": 20}
    mosaic = np.tile(np.array([levels[each] for each in pattern], np.uint8).reshape(2, 2), (6, 8))
    [view] = read_views(write_bag(tmp_path / "a.bag", [(1, "/raw", create_image(mosaic, f"bayer_{pattern}8"))]))
    assert read_frame(view).colour[5, 5].tolist() == [200, 100, 20]


def test_bad_message_is_one_error(tmp_path):
    contents = [encode_png(RGB), b"damaged", encode_png(RGB)]
    views = read_views(
        write_bag(tmp_path / "a.bag", [(1, "/rgb", create_compressed(each, "png")) for each in contents])
    )
    assert read_frame(views[0]).colour.shape == read_frame(views[2]).colour.shape == RGB.shape
    with pytest.raises(InputError, match=r"a\.bag#/rgb"):
        read_frame(views[1])


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bag") / "a.bag", [(1, "/rgb", create_image(RGB, "rgb8"))]).read_bytes()


@SEEDED
@given(edits=EDITS)
def test_corrupt_bag_is_read_or_refused(tmp_path_factory, content, edits):
    path = tmp_path_factory.mktemp("bag") / "a.bag"
    assert_read_or_refused(path, content, edits, lambda path: list(map(read_frame, read_views(path))))
