"""Decode the image and camera messages of ROS 1 and ROS 2."""

import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from viewfold.core.camera import Camera
from viewfold.core.errors import InputError, quote_text
from viewfold.core.views import EncodedFile
from viewfold.io.camera_files import IS_FISHEYE
from viewfold.io.image_files import decode_image

_DEPTH_ENCODINGS = ("16UC1", "32FC1", "64FC1")
_DEPTH_HEADER = struct.Struct("<iff")  # Of compressedDepth: its format, and the two numbers that quantise floats.
# OpenCV names a Bayer pattern by its second row, and has these aliases for the first.
_BAYER_CODES = {name: getattr(cv2, f"COLOR_Bayer{name.upper()}2RGB") for name in ("rggb", "bggr", "gbrg", "grbg")}
_ENCODINGS: dict[str, tuple[str, int, int | None]] = {  # The type, the channel count, and the conversion to RGB.
    **dict.fromkeys(("mono8", "8UC1"), ("u1", 1, None)),
    **dict.fromkeys(("mono16", "16UC1"), ("u2", 1, None)),
    "32FC1": ("f4", 1, None),
    "64FC1": ("f8", 1, None),
    "8UC3": ("u1", 3, cv2.COLOR_BGR2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
}
for _bits, _type in ((8, "u1"), (16, "u2")):
    _ENCODINGS |= {f"rgb{_bits}": (_type, 3, None), f"bgr{_bits}": (_type, 3, cv2.COLOR_BGR2RGB)}
    _ENCODINGS |= {f"rgba{_bits}": (_type, 4, cv2.COLOR_RGBA2RGB), f"bgra{_bits}": (_type, 4, cv2.COLOR_BGRA2RGB)}
    _ENCODINGS |= {f"bayer_{name}{_bits}": (_type, 1, code) for name, code in _BAYER_CODES.items()}


def get_encoding(message: Any) -> str:
    return message.encoding if hasattr(message, "encoding") else message.format.partition(";")[0]


def is_depth_message(message: Any, topic: str) -> bool:
    encoding = get_encoding(message)
    return encoding in _DEPTH_ENCODINGS or ("depth" in topic.lower() and encoding in ("mono16", "png"))


def get_stamp_ns(message: Any) -> int:
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def decode_message(message: Any) -> NDArray[Any]:
    """Return RGB, grey, or depth: millimetres as integers, and metres as floats."""
    if not hasattr(message, "encoding"):
        return _decode_compressed(message)
    if message.encoding not in _ENCODINGS:
        raise InputError(f"has the encoding {quote_text(message.encoding[:40])}; record rgb8, bgr8, mono8 or 16UC1.")
    name, channel_count, conversion = _ENCODINGS[message.encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + name)
    shape, strides = (message.height, message.width, channel_count), (message.step, channel_count * dtype.itemsize)
    values = np.ndarray(shape, dtype, message.data, 0, (*strides, dtype.itemsize)).astype(name, order="C")
    if conversion is not None:
        return cv2.cvtColor(values, conversion)
    return values[..., 0] if channel_count == 1 else values


def _decode_compressed(message: Any) -> NDArray[Any]:
    content = bytes(message.data)
    if "compressedDepth" not in message.format:
        values = decode_image(EncodedFile(content, "the image"), "the image").values
        encoding = get_encoding(message)
        return cv2.cvtColor(values, _ENCODINGS[encoding][2] or 0) if encoding.startswith("bayer_") else values
    values = decode_image(EncodedFile(content[_DEPTH_HEADER.size :], "the depth"), "the depth").values
    if get_encoding(message) != "32FC1":
        return values
    _, numerator, offset = _DEPTH_HEADER.unpack_from(content)
    return np.where(values > 0, numerator / (values.astype(np.float32) - offset), 0)


def parse_camera_info(message: Any, is_rectified: bool) -> Camera | None:
    """Return None for a camera that was never calibrated."""
    matrix, distortion, projection = (getattr(message, key) for key in ("KDP" if hasattr(message, "K") else "kdp"))
    matrix = np.reshape(projection, (3, 4))[:, :3] if is_rectified and projection[0] else np.reshape(matrix, (3, 3))
    if not matrix[0, 0]:
        return None
    distortion = () if is_rectified or not np.any(distortion) else tuple(distortion)
    if distortion and message.distortion_model not in IS_FISHEYE:
        model = quote_text(message.distortion_model[:40])
        raise InputError(f"the distortion_model is {model}; expected plumb_bob, rational_polynomial or equidistant.")
    is_fisheye = bool(distortion) and IS_FISHEYE[message.distortion_model]
    # The matrix is for the whole sensor, whatever region and binning the images have.
    roi, binning = message.roi, np.maximum([message.binning_x, message.binning_y], 1)
    fx, fy = matrix.diagonal()[:2] / binning
    cx, cy = (matrix[:2, 2] - (roi.x_offset, roi.y_offset)) / binning
    width, height = (np.array([roi.width or message.width, roi.height or message.height]) // binning).tolist()
    return Camera(fx, fy, cx, cy, distortion, (width, height) if width and height else None, is_fisheye)
