"""Streams of frames on the command line: where they come from, and where their annotated copies go."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.views import View
from viewfold.io.images import write_image
from viewfold.io.outputs import prepare_numbered_paths, prepare_output_paths
from viewfold.io.video import is_video
from viewfold.io.video_writer import open_video_writer
from viewfold.sources.turntable import is_whole_video

DEFAULT_FRAME_RATE = 15.0


def parse_camera_index(argument: str) -> int | None:
    return int(argument) if argument.isdecimal() and len(argument) < 4 and not Path(argument).exists() else None


def estimate_frame_rate(frames: Iterator[View]) -> float:
    """Average over up to 60 intervals, since a single one is rounded to milliseconds."""
    times_s = [frame.time_s or 0 for frame in islice(frames, 61)]
    duration_s = times_s[-1] - times_s[0] if times_s else 0
    return min(max((len(times_s) - 1) / duration_s, 1), 120) if duration_s > 0 else DEFAULT_FRAME_RATE


@contextmanager
def open_drawing_output(
    path: Path, inputs: Sequence[View], get_frame_rate: Callable[[], float]
) -> Iterator[Callable[[int, Pixels], None]]:
    """Yield a function that writes the frame with an index: to a new video, or as a numbered image in a directory."""
    if is_video(path):
        if path.exists():
            raise InputError(f"{path}: exists already; delete it, or choose another name.")
        with open_video_writer(path, get_frame_rate()) as write_frame:
            yield lambda _, image: write_frame(image)
        return
    if path.suffix.lower() in (".png", ".jpg", ".jpeg") and not path.is_dir():
        raise InputError(f"--draw is {path}; expected a directory, or a video that ends in .mp4 or .avi.")
    paths = prepare_numbered_paths(path, list(inputs))
    is_stream = not inputs or any(
        map(is_whole_video, inputs)
    )  # Its length is unknown, so each path is checked in turn.

    def write_numbered_image(index: int, image: Pixels) -> None:
        write_image(prepare_output_paths(path, [f"{index:06}.png"], inputs)[0] if is_stream else paths[index], image)

    yield write_numbered_image
