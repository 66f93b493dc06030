"""Decode an image file, an upload or a PIL image to upright values, without changing their scale."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from viewfold.core.errors import InputError, create_read_error
from viewfold.core.views import EncodedFile
from viewfold.io.files import File, get_file_name, open_file
from viewfold.io.orientation import TRANSPOSED, UPRIGHT, apply_orientation

MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")  # Pillow runs external programs for some others (EPS).
_FLOAT64_TIFF_KEY = (TiffImagePlugin.II, 1, (3,), 1, (64,), ())
_tiff_table_lock = threading.Lock()


class DecodedImage(NamedTuple):
    values: NDArray[Any]
    orientation: int = UPRIGHT  # The EXIF orientation that was applied.
    bit_depth: int | None = None  # If the file states that it uses fewer than its 16 bits.


def decode_image(image: Any, name: str, formats: str = "PNG or JPEG") -> DecodedImage:
    """`name` and the recommended `formats` are for errors."""
    if hasattr(image, "__array__"):
        return DecodedImage(np.asarray(image))
    if not isinstance(image, str | os.PathLike | EncodedFile | Image.Image):
        raise InputError(f"{name}: is of type {type(image).__name__}; expected a path, a PIL image or a NumPy array.")
    with _translate_decoder_errors(name, formats), _open_any_image(image) as opened:
        check_pixel_count(opened)
        if has_16_bit_samples(opened) and not opened.mode.startswith("I;16"):
            return _decode_16_bits(opened)
        orientation = _read_orientation(opened)
        values = _convert_to_array(opened)
        # Pillow rotates a TIFF as it loads it, and then removes the tag.
        remaining = UPRIGHT if orientation == UPRIGHT else _read_orientation(opened)
        return DecodedImage(apply_orientation(values, remaining), orientation)


def read_image_size(file: File) -> tuple[int, int]:
    """Return the upright width and height. Read only the header."""
    with _translate_decoder_errors(get_file_name(file), "PNG or JPEG"), _open_any_image(file) as opened:
        is_transposed = "exif" in opened.info and _read_orientation(opened) in TRANSPOSED
        return (opened.height, opened.width) if is_transposed else opened.size


def is_16_bit(image: Any) -> bool:
    """Read only the header. An unreadable file is not, and gets its error when it is decoded."""
    if isinstance(image, np.ndarray):
        return image.dtype.kind == "u" and image.itemsize == 2
    if not isinstance(image, str | os.PathLike | EncodedFile | Image.Image):
        return False
    with suppress(InputError), _translate_decoder_errors("", ""), _open_any_image(image) as opened:
        return opened.mode.startswith("I;16") or has_16_bit_samples(opened)
    return False


def has_16_bit_samples(image: Image.Image) -> bool:
    """Return whether its file has such samples, and is not loaded yet. Pillow would truncate or rescale most."""
    return any(";16" in str(tile.args) and image.format != "BMP" for tile in getattr(image, "tile", ())) or (
        _get_pnm_maximum(image) > 255
    )


def check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _open_any_image(image: File | Image.Image) -> Iterator[Image.Image]:
    if isinstance(image, Image.Image):
        yield image
        return
    # Given a path, Pillow memory-maps the file, and then corrupts a rotated grey TIFF.
    with open_file(image) as file, open_image(file, FORMATS) as opened:
        yield opened


def open_image(file: BinaryIO, formats: tuple[str, ...]) -> ImageFile.ImageFile:
    """Call `Image.open`, with support for float64 TIFF, in which depth is often saved."""
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=formats)
    # Pillow can unpack float64, but its process-wide TIFF table lacks the entry. Add it only while reading the header.
    with _tiff_table_lock, ExitStack() as cleanup:
        if _FLOAT64_TIFF_KEY not in TiffImagePlugin.OPEN_INFO:
            TiffImagePlugin.OPEN_INFO[_FLOAT64_TIFF_KEY] = ("F", "F;64F")
            cleanup.callback(TiffImagePlugin.OPEN_INFO.pop, _FLOAT64_TIFF_KEY)
        return Image.open(file, formats=formats)


@contextmanager
def _translate_decoder_errors(name: str, formats: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"{name}: is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: is not an image that viewfold reads; save it as {formats}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many types of exception.
        if isinstance(error, OSError) and error.strerror:
            raise create_read_error(name, error) from error
        raise InputError(f"{name}: is damaged or truncated ({error}); copy or export it again.") from error


def _decode_16_bits(image: Any) -> DecodedImage:
    """Leave `image` unloaded, so that it gives the same values each time."""
    image.fp.seek(0)
    content = image.fp.read()
    with Image.open(io.BytesIO(content), formats=FORMATS) as copy:
        orientation = _read_orientation(copy)
        copy.load()  # Pillow names any damage, where OpenCV would print it.
    values = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))
    if values.ndim == 3:
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    if image.format != "TIFF":  # OpenCV rotates a TIFF, whatever the flags.
        values = apply_orientation(values, orientation)
    maximum = _get_pnm_maximum(image)
    return DecodedImage(values, orientation, maximum.bit_length() if 255 < maximum < 2**15 else None)


def _get_pnm_maximum(image: Image.Image) -> int:
    """Return 0 unless it is a PNM file whose values Pillow would rescale."""
    tiles = getattr(image, "tile", ())
    return tiles[0].args[-1] if tiles and tiles[0].codec_name.startswith("ppm") and image.mode != "1" else 0


def _read_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    return int(orientation) if orientation in range(1, 9) else UPRIGHT


def _convert_to_array(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255.
        array = np.array(image)
        return array.astype(np.uint16) if image.mode == "I" and not (array >> 16).any() else array
    if image.has_transparency_data:
        return np.array(image.convert("RGBA"))
    if image.mode == "P" and not any(image.getpalette() or ()):  # Labels saved without colours.
        return np.array(image)
    return np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))
