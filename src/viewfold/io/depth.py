"""Read depth from a file, an array or a point cloud, as float32 metres with 0 in holes."""

import math
import os
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Floats
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.core.views import EncodedFile, Frame, ImageLike
from viewfold.io.cloud_projection import project_cloud
from viewfold.io.files import File, open_file, translate_read_errors
from viewfold.io.image_files import MAX_PIXELS, decode_image
from viewfold.io.images import get_image_name
from viewfold.io.orientation import UPRIGHT, apply_orientation, orient_intrinsics
from viewfold.io.ply import convert_colours
from viewfold.io.point_clouds import CLOUD_SUFFIXES, MAX_POINTS, PointCloud, create_size_error, read_cloud

_MIN_M, _MAX_M = 0.01, 50.0  # Depth that is entirely below or mostly above this range is in another unit.
_MIN_BITS, _MAX_BITS = np.array([_MIN_M, _MAX_M], np.float32).view(np.uint32).tolist()
_SATURATED = 2**16 - 1  # Some sensors mark holes with this value.
_BACKGROUND_M = 1e9  # Renderers put the background at this distance.
_MAX_STRIP_ROWS = 1000  # An array of few columns and more rows than this is a list of points.
_MAX_POINT_COLUMNS = 16
_FORMATS = "16-bit PNG, float TIFF or .npy"


def read_depth(
    depth: ImageLike, scale: float | None, intrinsics: Camera | None, shape: tuple[int, ...] | None, exif_tag: int
) -> Frame:
    """Return depth, with a cloud's colours, intrinsics and axes.

    The upright `shape` and `exif_tag` are the colour image's.
    """
    name = get_image_name(depth, "depth")
    colour = cloud_from_camera = None
    values, depth_tag = _load_depth(depth, name)
    try:
        parsed = values if isinstance(values, PointCloud) else _parse_depth_array(values)
        if isinstance(parsed, PointCloud):
            scale = _get_default_scale(parsed.points) if scale is None else scale
            stored_shape = shape and apply_orientation(np.empty(shape, bool), exif_tag).shape
            parsed, colour, intrinsics, cloud_from_camera = project_cloud(parsed, intrinsics, stored_shape)
        depth_m = _convert_to_metres(parsed, scale)
        # A sensor's depth has the stored image's orientation, unless its shape shows that it was rotated already.
        rotated = apply_orientation(depth_m, exif_tag) if exif_tag != UPRIGHT and depth_tag == UPRIGHT else None
        if rotated is not None and rotated.shape == shape:
            depth_m = rotated
            depth_tag = exif_tag
        if shape and depth_m.shape != shape:
            raise InputError(
                f"is {format_size(depth_m.shape)}, its image {format_size(shape)}; "
                "register the depth to the colour camera (align it in the camera's software), or omit one."
            )
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if intrinsics and depth_tag != UPRIGHT:
        intrinsics = orient_intrinsics(intrinsics, depth_tag, depth_m.shape)
    if cloud_from_camera is not None and scale:
        cloud_from_camera[:3, 3] *= scale
    colour = None if colour is None else np.ascontiguousarray(colour)
    return Frame(colour, None, depth_m, intrinsics, cloud_from_camera)


def _load_depth(depth: ImageLike, name: str) -> tuple[NDArray[Any] | PointCloud, int]:
    if isinstance(depth, str | os.PathLike | EncodedFile):
        if name.lower().endswith(CLOUD_SUFFIXES):
            return read_cloud(depth), UPRIGHT
        if name.lower().endswith(".npy"):
            return _read_array(depth), UPRIGHT
    if isinstance(depth, np.ma.MaskedArray):
        depth = depth.filled(0)
    return decode_image(depth, name, _FORMATS)[:2]


def _read_array(file: File) -> NDArray[Any]:
    with translate_read_errors(file, "an array of numbers"), open_file(file) as opened:
        is_version_1 = np.lib.format.read_magic(opened) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(opened)
        if math.prod(shape) * max(dtype.itemsize, 8) > 8 * MAX_PIXELS:
            raise InputError(f"is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down.")
        opened.seek(0)
        return np.load(opened)


def _parse_depth_array(values: NDArray[Any]) -> NDArray[Any] | PointCloud:
    if values.dtype.kind not in "buif":
        raise InputError(f"contains {values.dtype} values; expected numbers.")
    if values.ndim == 3 and values.shape[0] == 1 and values.shape[2] > 4:  # Channels first, from a network.
        values = values[0]
    if not values.size or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (1, 3, 4, 6))):
        raise InputError(f"has shape {values.shape}; expected (height, width), or points as (height, width, 3).")
    if values.ndim == 3:
        channels = values[..., :3]
        if np.array_equal(channels, np.broadcast_to(values[..., :1], channels.shape), equal_nan=True):
            values = values[..., 0]
        elif values.itemsize > 1 and (channels[..., :2] < 0).any():  # Coordinates can be negative; colours cannot.
            return _create_cloud(values)
        else:
            raise InputError(f"is a colourised image of depth, not distances; save the raw depth as {_FORMATS}.")
    if values.itemsize == 1:
        raise InputError(f"is an 8-bit image of depth, which has lost the distances; save the raw depth as {_FORMATS}.")
    is_list = len(values) > _MAX_STRIP_ROWS or (values.shape[1] in (3, 4, 6) and (values[:, :2] < 0).any())
    if 3 <= values.shape[1] <= _MAX_POINT_COLUMNS and values.dtype.kind in "fi" and is_list:
        return _create_cloud(values)
    return values


def _create_cloud(values: NDArray[Any]) -> PointCloud:
    """values: x, y and z along the last axis. Three more are colours, unless they are negative, as normals are."""
    if values.size > values.shape[-1] * MAX_POINTS:
        raise create_size_error()
    has_colours = values.shape[-1] == 6 and not (values[..., 3:] < 0).any()
    return PointCloud(values[..., :3], convert_colours(values[..., 3:]) if has_colours else None)


def _get_default_scale(values: NDArray[Any]) -> float:
    return 1 if values.dtype.kind == "f" else 0.001


def _convert_to_metres(values: NDArray[Any], scale: float | None) -> Floats:
    scale = _get_default_scale(values) if scale is None else scale
    if not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise InputError(f"depth_scale is {scale!r}; expected metres per unit, such as 0.001.")
    # Viewed as uint32, negative, infinite and NaN floats exceed all others, so one pass validates a frame.
    if scale == 1 and values.dtype == np.float32 and _MIN_BITS <= values.view(np.uint32).max() <= _MAX_BITS:
        return np.ascontiguousarray(values)
    with np.errstate(over="ignore", invalid="ignore"):
        depth_m = np.multiply(values, float(scale), dtype=np.float32, order="C")
    is_16_bit = values.dtype.kind == "u" and values.itemsize == 2
    if is_16_bit and (peak := int(values.max())) < _SATURATED and _MIN_M < peak * float(scale) < _MAX_M:
        return depth_m
    is_valid = (depth_m > 0) & (depth_m < _BACKGROUND_M)
    if is_16_bit:
        is_valid &= values != _SATURATED
    valid_count = np.count_nonzero(is_valid)
    if not valid_count and len(np.unique(depth_m[depth_m < 0])) > 1:
        raise InputError("contains only negative distances; change their sign.")
    np.copyto(depth_m, 0, where=~is_valid)
    if valid_count and (depth_m.max() < _MIN_M or np.count_nonzero(depth_m > _MAX_M) > valid_count / 2):
        raise InputError(
            f"puts the scene {np.median(depth_m[is_valid]):.3g} m away at a depth_scale of {scale:g}; "
            "set depth_scale to metres per unit: 0.001 for millimetres, 1 for metres."
        )
    return depth_m


def format_size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]}"
