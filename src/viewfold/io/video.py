"""Read video as upright RGB frames, addressed by timestamp because phones record at a variable rate."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError, create_read_error
from viewfold.core.views import UnreadableImage
from viewfold.io.containers import read_declared_size
from viewfold.io.files import open_file
from viewfold.io.orientation import apply_orientation, find_orientation
from viewfold.io.video_packets import TimedFrame, decode_frames

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

type VideoImage = Pixels | UnreadableImage

COMMON_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm")
_OTHER_SUFFIXES = (".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".h264", ".h265")
VIDEO_SUFFIXES = (*COMMON_VIDEO_SUFFIXES, *_OTHER_SUFFIXES)
MAX_FRAME_PIXELS = 36_000_000
_TOLERANCE_S = 0.001  # Timestamps are rounded to milliseconds.
_MIN_SEEK_S = 4.0
# Playlist formats are left out, since they would open other files and URLs.
_FORMATS = "mov,avi,matroska,mpegts,mpeg,asf,flv,h264,hevc,mjpeg"


def is_video(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and os.fspath(image).lower().endswith(VIDEO_SUFFIXES)


def stream_video(path: str) -> Generator[tuple[float, VideoImage]]:
    """Yield the timestamp in seconds and the pixels of each frame."""
    with _open_video(path) as video:
        for time_s, frame in video.decode_frames():
            yield time_s, video.convert_frame(time_s, frame)


def sample_frames(path: str, max_count: int, resize: Callable[[Pixels], Pixels]) -> tuple[list[float], list[Pixels]]:
    """Return the timestamps and resized images of at most `max_count` undamaged frames, evenly spaced."""
    times_s: list[float] = []
    images: list[Pixels] = []
    stride = 1  # The header's frame count is unreliable, so the stride doubles whenever there are too many frames.
    with _open_video(path) as video:
        for index, (time_s, frame) in enumerate(video.decode_frames()):
            if frame and index % stride == 0 and (not times_s or time_s > times_s[-1] + _TOLERANCE_S):
                times_s.append(time_s)
                images.append(resize(np.asarray(video.convert_frame(time_s, frame))))
                if len(times_s) > max_count:
                    del times_s[1::2], images[1::2]
                    stride *= 2
    if not times_s:
        raise _create_video_error(path)
    return times_s, images


def read_frames_at(path: str, times_s: Sequence[float]) -> Iterator[VideoImage]:
    """Yield the first frame at or after each of the ascending `times_s`."""
    with _open_video(path) as video:
        frames = video.decode_frames()
        position_s, frame = -math.inf, None
        for time_s in times_s:
            if not 0 <= time_s < math.inf:
                raise InputError(f"{path}: has no frame at {time_s} s; give time_s in seconds from its start.")
            if time_s - max(position_s, 0) > _MIN_SEEK_S and video.seek_keyframe(time_s):
                frames, position_s = video.decode_frames(), -math.inf
            while position_s < time_s - _TOLERANCE_S:
                position_s, frame = next(frames, (math.inf, None))
            if position_s == math.inf:
                raise InputError(f"{path}: ends before {time_s:g} s; correct time_s, or copy the video again.")
            yield video.convert_frame(position_s, frame)


class _Video:
    def __init__(self, path: str, container: InputContainer) -> None:
        from av.video.reformatter import VideoReformatter

        self._path = path
        self._container = container
        self._stream: Any = container.streams.best("video")
        decoder: Any = getattr(self._stream, "codec_context", None)
        if decoder is None:
            raise _create_video_error(path)
        if decoder.width * decoder.height > MAX_FRAME_PIXELS:
            raise InputError(f"{path}: is over the limit of {MAX_FRAME_PIXELS // 10**6} megapixels; scale it down.")
        decoder.thread_type = "AUTO"
        decoder.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
        self._reformatter = VideoReformatter()

    def seek_keyframe(self, time_s: float) -> bool:
        """Move to one that is not after `time_s`. Only these containers index their frames exactly."""
        if not self._container.format.name.startswith(("mov", "matroska")):
            return False
        stamp = (self._stream.start_time or 0) + int(time_s / self._stream.time_base)
        self._container.seek(stamp, stream=self._stream)
        return True

    def decode_frames(self) -> Iterator[TimedFrame]:
        has_frames = False
        for time_s, frame in decode_frames(self._stream):
            has_frames |= frame is not None
            yield time_s, frame
        if not has_frames:
            raise _create_video_error(self._path)

    def convert_frame(self, time_s: float, frame: VideoFrame | None) -> VideoImage:
        """Return it as a player shows it: with square pixels, and under its display matrix."""
        if frame is None:
            return UnreadableImage(f"{self._path}: the frame at {time_s:g} s is damaged; copy the video again.")
        aspect = min(max(float(self._stream.sample_aspect_ratio or 1), 1 / 4), 4)
        width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
        pixels = self._reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
            return np.ascontiguousarray(pixels, np.uint8)
        matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
        return apply_orientation(pixels, find_orientation(matrix[:2, :2].T))


@contextmanager
def _open_video(path: str) -> Iterator[_Video]:
    """FFmpeg gets an open file, so that no name is parsed as a protocol or a pattern."""
    import av

    try:
        with open_file(path) as file:
            if read_declared_size(file) > os.fstat(file.fileno()).st_size:  # Part of a turn would pass for the whole.
                raise InputError(f"{path}: is truncated; copy it again, or export the remaining part as a new file.")
            unnamed = open(file.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
            unnamed.seek(0)
            options = {"format_whitelist": _FORMATS, "max_pixels": str(2 * MAX_FRAME_PIXELS)}
            with av.open(unnamed, "r", options=options) as container:
                yield _Video(path, container)
    except (av.FFmpegError, UnicodeError) as error:
        raise _create_video_error(path) from error
    except OSError as error:
        raise create_read_error(path, error) from error


def _create_video_error(path: str) -> InputError:
    return InputError(f"{path}: is damaged, or not a video that viewfold reads; export it as H.264 in an MP4 file.")
