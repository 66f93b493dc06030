"""Read point clouds from PCD and PLY files."""

import io
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError
from viewfold.io.files import File, get_file_name, open_file, read_file, translate_read_errors
from viewfold.io.ply import HEADER_BYTES, get_colours, get_columns, parse_ply_elements, parse_ply_header

CLOUD_SUFFIXES = (".pcd", ".ply")
MAX_POINTS = 10_000_000
_MAX_BYTES = 2**29
_MAX_FIELDS = 1000
_IDENTITY_VIEWPOINT = (0, 0, 0, 1, 0, 0, 0)


class PointCloud(NamedTuple):
    points: NDArray[Any]  # (point_count, 3), or (height, width, 3) if organised. May contain NaN.
    colours: Pixels | None = None  # Of the same shape.
    viewpoint: Floats | None = None  # The sensor's pose in the cloud's frame: 4x4.


def is_cloud(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a PCD file, or a PLY file that has points and no faces."""
    suffix = Path(path).suffix.lower()
    if suffix != ".ply" or not os.path.isfile(path):  # noqa: PTH113 (Path's method raises for overlong names)
        return suffix == ".pcd"
    try:
        with open_file(path) as file:
            counts = parse_ply_header(file.read(HEADER_BYTES)).counts
    except OSError, ValueError, TypeError:  # The reader reports the cause.
        return False
    return "vertex" in counts and not counts.get("face") and not counts.get("tristrips")


def read_cloud(file: File) -> PointCloud:
    parse = _parse_pcd if get_file_name(file).lower().endswith(".pcd") else _parse_ply
    with translate_read_errors(file):
        (points, colours, viewpoint), shape = parse(read_file(file, _MAX_BYTES, "downsample it"))
        if len(points) != math.prod(shape):
            raise InputError(f"has {len(points):,} of the {math.prod(shape):,} points in its header; copy it again.")
    grid = (*shape, 3) if min(shape) > 1 else (-1, 3)
    if colours is None or (colours == colours[:1]).all():  # Exporters give a colourless cloud one uniform colour.
        return PointCloud(points.reshape(grid), None, viewpoint)
    return PointCloud(points.reshape(grid), colours.reshape(grid), viewpoint)


def create_size_error() -> InputError:
    return InputError(f"is over the limit of {MAX_POINTS:,} points or {_MAX_BYTES // 2**20} MiB; downsample it.")


def _parse_pcd(content: bytes) -> tuple[PointCloud, tuple[int, int]]:
    import pypcd4

    end = re.search(rb"^\s*DATA\s+(\w+)[ \t]*\r?\n", content[:HEADER_BYTES], re.MULTILINE)
    if not end:
        raise InputError("has no PCD header; export it again.")
    rows = [line.split() for line in content[: end.end()].decode("utf-8-sig", "replace").splitlines()]
    stated = {row[0].upper(): row[1:] for row in rows if row}
    fields = stated["FIELDS"]
    if not {"x", "y", "z"} <= set(fields):
        raise InputError("has no x, y and z fields; export the points themselves.")
    # Versions before 0.7 lack some lines, which pypcd4 requires.
    point_count = int(stated["POINTS"][0]) if "POINTS" in stated else int(*stated["WIDTH"]) * int(*stated["HEIGHT"])
    defaults = {"COUNT": ["1"] * len(fields), "WIDTH": [str(point_count)], "HEIGHT": ["1"]}
    values: dict[str, Any] = {key.lower(): value for key, value in (defaults | stated).items()}
    counts, sizes = list(map(int, values["count"])), list(map(int, values["size"]))
    if point_count > MAX_POINTS or point_count * math.sumprod(counts, sizes) > _MAX_BYTES or sum(counts) > _MAX_FIELDS:
        raise create_size_error()
    lines = [f"{key.upper()} {' '.join(values[key])}" for key in ("fields", "size", "type", "count", "width", "height")]
    header = "\n".join(["VERSION 0.7", *lines, f"POINTS {point_count}", f"DATA {end[1].decode()}", ""]).encode()
    body = content[end.end() :]
    if end[1] == b"ascii":  # pypcd4 splits at every space, and only there.
        body = b"\n".join(b" ".join(line.split()) for line in io.BytesIO(body))
    data = np.atleast_1d(pypcd4.PointCloud.from_fileobj(io.BytesIO(header + body)).pc_data)  # type: ignore[arg-type]
    colours = None
    if colour_field := next((name for name in ("rgb", "rgba") if name in fields), None):
        # Blue, green, red and alpha are the bytes of one number, whatever type the header gives it.
        colours = np.ascontiguousarray(data[colour_field]).view(np.uint8).reshape(len(data), 4)[:, 2::-1]
    viewpoint = _parse_viewpoint(np.array(values.get("viewpoint", _IDENTITY_VIEWPOINT), float))
    cloud = PointCloud(np.column_stack([data[axis] for axis in "xyz"]), colours, viewpoint)
    return cloud, (int(*values["height"]), int(*values["width"]))


def _parse_viewpoint(values: Floats) -> Floats | None:
    """values: a translation, then a quaternion wxyz."""
    if tuple(values) == _IDENTITY_VIEWPOINT:
        return None
    from scipy.spatial.transform import RigidTransform, Rotation

    if not np.isfinite(values).all():
        raise ValueError("VIEWPOINT is not finite")
    return RigidTransform.from_components(values[:3], Rotation.from_quat(values[3:], scalar_first=True)).as_matrix()


def _parse_ply(content: bytes) -> tuple[PointCloud, tuple[int, int]]:
    header = parse_ply_header(content)
    if (point_count := header.counts["vertex"]) > MAX_POINTS:
        raise create_size_error()
    elements = parse_ply_elements(content, header)
    points = get_columns(elements["vertex"], ("x", "y", "z")) if point_count else np.empty((0, 3))
    if points is None:
        raise InputError("has no x, y and z properties; export the points themselves.")
    shape = (1, point_count)
    grid = get_columns(elements.get("camera", {}), ("viewporty", "viewportx"))  # As PCL stores an organised cloud.
    if grid is not None and grid.min() > 0 and grid[0].prod() == point_count:
        shape = (int(grid[0, 0]), int(grid[0, 1]))
    return PointCloud(points, get_colours(elements["vertex"])), shape
