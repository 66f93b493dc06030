"""Read images and masks from files, PIL images or arrays, and write and encode images."""

import io
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from viewfold.core.arrays import Bools, Pixels
from viewfold.core.errors import InputError
from viewfold.core.views import EncodedFile, ImageLike
from viewfold.io.atomic import write_atomically
from viewfold.io.bit_depth import measure_bit_depth, validate_bit_depth
from viewfold.io.files import get_file_name
from viewfold.io.image_files import decode_image
from viewfold.io.orientation import UPRIGHT, apply_orientation

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm", ".pbm")
_UINT8 = np.dtype(np.uint8)
_SIGNATURE = PngImagePlugin.PngInfo()
_SIGNATURE.add_text("Software", "viewfold")


def read_image(image: ImageLike) -> tuple[Pixels, NDArray[np.uint8] | None]:
    """Return upright, C-contiguous RGB composited on black (not copied if it is already), and alpha unless opaque."""
    return read_oriented_image(image)[:2]


def read_oriented_image(image: Any, bit_depth: int | None = None) -> tuple[Pixels, NDArray[np.uint8] | None, int]:
    """Return the results of `read_image`, and the EXIF orientation that was applied. bit_depth: as in `View`."""
    is_rgb_array = type(image) is np.ndarray and image.dtype is _UINT8 and image.shape[2:] == (3,)
    if is_rgb_array and image.flags.c_contiguous and image.size:
        return image, None, UPRIGHT
    name = get_image_name(image, "image")
    values, orientation, stated_bit_depth = decode_image(image, name)
    colour, alpha = _split_channels(values, name)
    colour = _convert_to_uint8(colour, name, bit_depth or stated_bit_depth)
    if alpha is not None and not alpha.any():  # The spare byte of a camera's four-byte pixels.
        alpha = None
    if alpha is not None:
        alpha = _convert_to_uint8(alpha, name, None)
        colour = ((colour * alpha[..., None].astype(np.uint16) + 127) // 255).astype(np.uint8)
    pixels = colour.repeat(3, axis=2) if colour.shape[2] == 1 else np.ascontiguousarray(colour)
    return pixels, None if alpha is None or alpha.min() == 255 else np.ascontiguousarray(alpha), orientation


def read_mask(mask: ImageLike, image_orientation: int = UPRIGHT, image_shape: tuple[int, ...] = ()) -> Bools:
    """Return the object's pixels, (height, width): the opaque ones if any are transparent, else the bright ones.

    Given the EXIF orientation and the upright shape of its image, a mask of the stored image is rotated with it.
    """
    name = get_image_name(mask, "mask")
    decoded, orientation, _ = decode_image(mask, name)
    colour, alpha = _split_channels(decoded, name)
    values = alpha if alpha is not None and alpha.min() < alpha.max() else colour.max(axis=2)
    # Small values are labels or probabilities. Large ones are intensities, with JPEG noise around both extremes.
    peak = float(values.max())
    is_object = np.ascontiguousarray(values > (peak / 2 if peak >= 64 else 0.5))
    if is_object.all() and (colour != colour[0, 0]).any() and (colour != colour[..., :1]).any():  # Labels on white.
        is_object = np.any(colour != colour[0, 0], axis=2)
    rotated = apply_orientation(is_object, image_orientation)
    if orientation != UPRIGHT or image_orientation == UPRIGHT or rotated.shape != image_shape:
        return is_object
    # Some annotation tools apply the tag and some do not.
    if rotated.shape == is_object.shape and not np.array_equal(rotated, is_object):
        raise InputError(f"{name}: fits its image both before and after EXIF rotation; save both upright, untagged.")
    return rotated


def write_image(path: str | os.PathLike[str], pixels: Pixels) -> None:
    image = Image.fromarray(pixels)
    content = io.BytesIO()
    content.name = Path(path).name  # Its extension selects the format.
    try:
        image.save(content, pnginfo=_SIGNATURE)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: cannot write this kind of image; end the name with .png or .jpg.") from error
    write_atomically(path, content.getvalue(), is_synced=False)


def is_viewfold_png(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Software") == "viewfold"
    except OSError, ValueError, Image.DecompressionBombError:
        return False


def get_image_name(image: ImageLike, role: str) -> str:
    if isinstance(image, str | os.PathLike | EncodedFile):
        return get_file_name(image)
    return getattr(image, "filename", "") or f"the {role}"


def _split_channels(array: NDArray[Any], name: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return finite colour (height, width, 1 or 3) and alpha (height, width) of any dtype."""
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    if array.size == 0:
        raise InputError(f"{name}: has no pixels (shape {shape}); check the crop that made it.")
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        if array.ndim == 3 and shape[0] in (1, 3, 4):
            raise InputError(f"{name}: shape {shape} has its channels first; pass array.transpose(1, 2, 0).")
        raise InputError(f"{name}: has shape {shape}; expected (height, width) or (height, width, 1, 3 or 4).")
    if array.dtype.kind not in "buif":
        raise InputError(f"{name}: contains {array.dtype} values; expected numbers.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name}: contains NaN or infinity; replace them, for instance with numpy.nan_to_num.")
    return array[..., :3], array[..., 3] if array.shape[2] == 4 else None


def _convert_to_uint8(values: NDArray[Any], name: str, bit_depth: int | None) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.itemsize == 2:
        measured = measure_bit_depth(values)
        if bit_depth is not None and measured > validate_bit_depth(bit_depth) + bit_depth % 2:
            raise InputError(f"{name}: uses over {bit_depth} bits; give its bit depth, such as --bit-depth {measured}.")
        return np.minimum(values >> ((bit_depth or measured) - 8), 255).astype(np.uint8)
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and low > -0.01 and high < 1.01:  # Resampling overshoots a little.
        return np.rint(values.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    raise InputError(f"{name}: has {values.dtype} values from {low} to {high}; give uint8, uint16 or floats in 0..1.")


def encode_jpeg(image: Pixels, quality: int) -> NDArray[np.uint8]:
    """Encode without chroma subsampling, which would bleed colour across edges in small images."""
    options = cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]


def decode_jpeg(content: NDArray[np.uint8]) -> Pixels:
    return cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)  # type: ignore[return-value]
