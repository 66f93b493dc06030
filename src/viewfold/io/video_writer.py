"""Write frames to a video file, which appears only when it is complete."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.io.atomic import replace_atomically

_CODECS = {".mp4": ("mpeg4", "yuv420p"), ".avi": ("mjpeg", "yuvj420p")}
_QUALITY = {"qmin": "3", "qmax": "3"}


@contextmanager
def open_video_writer(path: Path, frame_rate: float) -> Iterator[Callable[[Pixels], None]]:
    """Yield a function that appends a frame. Later frames are resized to the size of the first."""
    import av

    suffix = path.suffix.lower()
    if suffix not in _CODECS:
        raise InputError(f"{path}: cannot write this kind of video; end the name with {' or '.join(_CODECS)}.")
    codec, pixel_format = _CODECS[suffix]
    with replace_atomically(path) as temporary, av.open(f"file:{temporary}", "w", suffix[1:]) as container:
        stream: Any = container.add_stream(codec, Fraction(round(frame_rate * 100), 100), _QUALITY)
        encoder = stream.codec_context
        encoder.pix_fmt = pixel_format

        def write_frame(pixels: Pixels) -> None:
            if not encoder.is_open:
                encoder.height, encoder.width = (side + side % 2 for side in pixels.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

        yield write_frame
        if not encoder.is_open:
            raise InputError(f"{path}: there is no frame to write; correct the errors above.")
        container.mux(stream.encode())
