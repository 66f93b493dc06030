"""Read a camera calibration: ROS's `camera_info` as YAML, or OpenCV's `FileStorage` as YAML, JSON or XML."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from viewfold.core.camera import Camera
from viewfold.core.errors import InputError, create_read_error, quote_text

MAX_BYTES = 2**18
# Keys in lower case and without underscores: of ROS's files and messages, and of OpenCV's samples and tutorials.
_MATRIX_KEYS = "cameramatrix", "k", "mtx", "intrinsicmatrix"
_DISTORTION_KEYS = "distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distortion", "dist", "d"
_WIDTH_KEYS, _HEIGHT_KEYS = ("imagewidth", "width"), ("imageheight", "height")
IS_FISHEYE = {"": False, "plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}


def read_camera(path: str | os.PathLike[str]) -> Camera:
    """Return the camera of the raw images, with the calibrated size if the file states one."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise create_read_error(path, error) from error
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"is over the limit of {MAX_BYTES // 1024} KiB; save only the camera in it.")
        return _convert_fields(_parse_fields(content))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_fields(content: bytes) -> dict[str, Any]:
    """Return the top-level values, as strings or as lists and dicts of them."""
    try:
        if re.match(rb"(\xef\xbb\xbf|\xff\xfe)?\s*<", content):
            fields: Any = {node.tag: node.findtext("data") or node.text for node in ElementTree.fromstring(content)}
        else:
            text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
            # OpenCV's directive is not valid YAML. The base loader builds no objects, and ignores OpenCV's tags.
            fields = next(yaml.load_all(re.sub(r"\A%YAML.*", "", text).expandtabs(), yaml.BaseLoader), None)
    except (ElementTree.ParseError, yaml.YAMLError, RecursionError, LookupError, ValueError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"is not valid YAML, JSON or XML ({cause}); give a ROS or OpenCV calibration.") from error
    items = fields.items() if isinstance(fields, dict) else ()
    return {key.lower().replace("_", ""): value for key, value in items}


def _convert_fields(fields: Mapping[str, Any]) -> Camera:
    matrix = _get_numbers(fields, _MATRIX_KEYS)
    if matrix is None or len(matrix) != 9:
        raise InputError("has no camera_matrix or K of 9 numbers; give a ROS or OpenCV calibration of one camera.")
    distortion = _get_numbers(fields, _DISTORTION_KEYS)
    if distortion is None:
        raise InputError("has no distortion_coefficients or D; add them, as five zeros for a lens without distortion.")
    model = fields.get("distortionmodel", "")
    if not isinstance(model, str) or model not in IS_FISHEYE:
        name = quote_text(model) if isinstance(model, str) else "not a name"
        raise InputError(f"the distortion_model is {name}; expected plumb_bob, rational_polynomial or equidistant.")
    is_fisheye = IS_FISHEYE[model] or _get_numbers(fields, ["fisheyemodel"]) == [1]
    sides = [side for keys in (_WIDTH_KEYS, _HEIGHT_KEYS) for side in _get_numbers(fields, keys) or ()]
    size = [int(side) if side.is_integer() and abs(side) < 1e9 else side for side in sides] or None
    return Camera.from_matrix([matrix[:3], matrix[3:6], matrix[6:]], distortion, size=size, is_fisheye=is_fisheye)


def _get_numbers(fields: Mapping[str, Any], keys: Any) -> list[float] | None:
    """Return the flattened value of the first key that is present."""
    key = next((key for key in keys if key in fields), None)
    if key is None:
        return None
    value = fields[key].get("data") if isinstance(fields[key], dict) else fields[key]
    rows = value.split() if isinstance(value, str) else value
    try:
        # Rows are truncated above any valid length, since YAML's aliases could repeat a long one many times.
        return [float(cell) for row in rows[:16] for cell in (row[:16] if isinstance(row, list) else [row])]
    except (TypeError, ValueError) as error:
        raise InputError(f"the value of {key} is not numbers with decimal points; correct it.") from error
