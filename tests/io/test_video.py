import struct
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfold.core.errors import InputError
from viewfold.core.views import UnreadableImage
from viewfold.io.video import read_frames_at, sample_frames, stream_video
from viewfold.io.video_writer import open_video_writer

FRAME_COUNT = 60


def write_video(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 10, (64, 48))
    for index in range(FRAME_COUNT):
        writer.write(cv2.circle(np.zeros((48, 64, 3), np.uint8), (index, 12), 8, (40, 90, 250), -1))
    writer.release()
    return path.read_bytes()


def read_video(path):
    return sample_frames(str(path), 999, lambda frame: frame)


@pytest.mark.parametrize(("cos", "sin", "quarter_turns"), [(0, 1, -1), (-1, 0, 2), (0, -1, 1)])
def test_rotation_tag_is_applied(tmp_path, cos, sin, quarter_turns):
    path = tmp_path / "a.mp4"
    content = bytearray(write_video(path))
    frames = read_video(path)[1]
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, *(2**16 * n for n in (cos, sin, 0, -sin, cos)))
    path.write_bytes(content)
    np.testing.assert_array_equal(read_video(path)[1], np.rot90(frames, quarter_turns, (1, 2)))


@pytest.mark.parametrize("steps_s", [(0.05, 0.4), (0.4, 0.05)])
def test_variable_frame_rate_gives_exact_timestamps(tmp_path, steps_s):
    path = tmp_path / "a.mp4"
    content = bytearray(write_video(path).replace(b"edts", b"free"))
    frames = read_video(path)[1]
    table = content.rindex(b"stts") + 8
    ticks_per_s = 10 * struct.unpack_from(">3I", content, table)[2]
    first, second = (round(step_s * ticks_per_s) for step_s in steps_s)
    content[table : table + 12] = struct.pack(">5I", 2, FRAME_COUNT // 2, first, FRAME_COUNT // 2, second)
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stts"):
        start = content.rindex(box) - 4
        struct.pack_into(">I", content, start, struct.unpack_from(">I", content, start)[0] + 8)
    path.write_bytes(content)
    times_s = read_video(path)[0]
    np.testing.assert_allclose(np.diff(times_s), np.repeat(steps_s, FRAME_COUNT // 2)[:-1], atol=0.001)
    for index in range(0, FRAME_COUNT, 7):
        np.testing.assert_array_equal(*read_frames_at(str(path), [times_s[index]]), frames[index])


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.avi", "a.mkv"])
def test_truncated_video_is_rejected_and_trailing_data_is_ignored(tmp_path, name):
    path = tmp_path / name
    content = write_video(path)
    path.write_bytes(content + b"vendor metadata")
    assert len(read_video(path)[0]) == FRAME_COUNT
    for fraction in (0.5, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(InputError, match=f"{name}: is truncated"):
            read_video(path)


def encode_counter(path, options=None, frame_count=FRAME_COUNT, container_format=None, aspect=1):
    """Write H.264 in which a frame's grey level is four times its index."""
    with av.open(str(path), "w", container_format) as container:
        stream = container.add_stream("libx264", 10, {"crf": "5", "g": "12"} | (options or {}))
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 4 * index, np.uint8), "rgb24")))
        container.mux(stream.encode())
    return str(path)


def read_counter(image):
    return None if isinstance(image, UnreadableImage) else round(image.mean() / 4 + 0.2)


@pytest.mark.parametrize(
    ("name", "container_format", "frame_rate"),
    [("a.mp4", None, 10), ("a.mkv", None, 10), ("a.avi", None, 10), ("a.mts", "mpegts", 10), ("a.mp4", "h264", None)],
)
def test_reordered_frames_get_ascending_times_and_can_be_sought(tmp_path, name, container_format, frame_rate):
    path = encode_counter(tmp_path / name, {"bf": "2", "b_strategy": "0"}, container_format=container_format)
    times_s, images = zip(*stream_video(path), strict=True)
    assert list(map(read_counter, images)) == list(range(FRAME_COUNT))
    np.testing.assert_allclose(times_s, np.arange(FRAME_COUNT) / (frame_rate or 1 / times_s[1]), atol=0.001)
    assert list(map(read_counter, read_frames_at(path, [times_s[1], times_s[47], times_s[59]]))) == [1, 47, 59]


@pytest.mark.parametrize(
    ("options", "damaged", "expected_bad"),
    [
        ({"g": "1"}, 0, [0]),
        ({"g": "1"}, 13, [13]),
        ({"g": "1"}, 29, [29]),
        ({"bf": "0"}, 8, [8, 9, 10, 11]),
        ({"bf": "1"}, 7, [7]),
        ({"bf": "1"}, 8, [7, 8, 9, 10, 11]),
    ],
)
def test_damaged_packet_spoils_only_the_frames_that_depend_on_it(tmp_path, capfd, options, damaged, expected_bad):
    path = encode_counter(tmp_path / "a.mp4", options | {"b_strategy": "0", "sc_threshold": "0"}, frame_count=30)
    with av.open(path) as container:
        [position] = [each.pos for each in container.demux() if each.size and each.pts * each.time_base * 10 == damaged]
    with (tmp_path / "a.mp4").open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 4)
    expected = [(index / 10, None if index in expected_bad else index) for index in range(30)]
    assert [(time_s, read_counter(image)) for time_s, image in stream_video(path)] == expected
    assert damaged / 10 not in read_video(path)[0]
    assert capfd.readouterr() == ("", "")


def test_pixel_aspect_and_mirroring_are_applied(tmp_path):
    assert read_video(encode_counter(tmp_path / "a.mp4", aspect=Fraction(3, 2)))[1][0].shape == (48, 96, 3)
    content = bytearray(write_video(path := tmp_path / "b.mp4"))
    frames = read_video(path)[1]
    struct.pack_into(">i", content, content.rindex(b"tkhd") + 44, -(2**16))
    path.write_bytes(content)
    np.testing.assert_array_equal(read_video(path)[1], np.flip(frames, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse these names.")
@pytest.mark.parametrize("name", ["concat:a.mp4", "frame%03d.mp4", "caf\udce9.mp4", "-a|b.mp4"])
def test_any_name_is_a_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with open_video_writer(Path(name), 10) as write_frame:
        write_frame(np.zeros((47, 63, 3), np.uint8))
    assert [image.shape for _, image in stream_video(name)] == [(48, 64, 3)]


def test_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        read_video(tmp_path / "list.mp4")


def test_oversized_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("viewfold.io.video.MAX_FRAME_PIXELS", 64 * 48 - 1)
    with pytest.raises(InputError, match="megapixels"):
        read_video(encode_counter(tmp_path / "a.mp4"))


def test_interrupted_output_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_video_writer(tmp_path / "a.mp4", 10) as write_frame:
        write_frame(np.zeros((48, 64, 3), np.uint8))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from([b"", b"RIFF", b"\x1a\x45\xdf\xa3", b"\x1a\x45\xdf\xa3\x18\x53\x80\x67", b"\0\0\0\1mdat"]),
    st.binary(),
)
def test_header_without_frames_is_rejected(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "broken.mp4"
    path.write_bytes(start + rest)
    with pytest.raises(InputError, match=r"broken\.mp4"):
        read_video(path)


def test_transport_stream_accounts_for_joins_and_losses(tmp_path):
    content = Path(encode_counter(path := tmp_path / "a.ts", {"bf": "0"}, 30, "mpegts")).read_bytes()
    with av.open(path) as container:
        positions = [each.pos for each in container.demux()]
    path.write_bytes(2 * content)
    np.testing.assert_allclose([time_s for time_s, _ in stream_video(str(path))], np.arange(60) / 10, atol=0.001)
    path.write_bytes(content[: positions[7]] + content[positions[8] :])
    levels = {round(10 * time_s): read_counter(image) for time_s, image in stream_video(str(path))}
    assert None in levels.values() and all(level in (index, None) for index, level in levels.items())
    assert levels[12] == 12
