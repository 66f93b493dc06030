"""Project a point cloud to a depth image, and find the camera that took it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.io.point_clouds import PointCloud

_MAX_SIDE_PX = 2048
_CAMERA_AXES = np.array(
    [  # Right, down and forward in each convention.
        [(1, 0, 0), (0, 1, 0), (0, 0, 1)],  # OpenCV and PCL
        [(1, 0, 0), (0, -1, 0), (0, 0, -1)],  # OpenGL
        [(0, -1, 0), (0, 0, -1), (1, 0, 0)],  # ROS
        [(1, 0, 0), (0, 0, -1), (0, 1, 0)],  # The Washington RGB-D data sets
        [(0, 1, 0), (0, 0, -1), (-1, 0, 0)],  # The other two directions, with z up.
        [(-1, 0, 0), (0, 0, -1), (0, -1, 0)],
    ],
    float,
)
_MAX_SLOPE = math.tan(math.radians(65))
_MIN_FRACTION_IN_VIEW = 0.9
_MAX_DISTORTION = 0.02  # Of the grid's longer side. A grid that no pinhole camera fits this well is reprojected.
_SAMPLE_COUNT = 2000
_MARGIN_PX = 2
_GAP_SPACINGS = 3  # The radius of the widest gap that is filled. Scattered points leave such gaps by chance.
_MAX_GAP_PX = 30
_OCCLUSION_RATIO = 1.03  # A point this much further than its neighbours shows through a gap in a nearer surface.


class ProjectedCloud(NamedTuple):
    depth: Floats  # In the cloud's unit, with 0 in holes.
    colours: Pixels | None
    intrinsics: Camera | None
    cloud_from_camera: Floats | None  # 4x4, in the cloud's unit. None if it is the identity.


class _GridFit(NamedTuple):
    camera_from_sensor: Floats  # 3x3.
    indices: Ints  # Of the point at each pixel of an upright image that is not mirrored.
    intrinsics: Camera


def project_cloud(cloud: PointCloud, intrinsics: Camera | None, shape: tuple[int, ...] | None) -> ProjectedCloud:
    """Intrinsics are estimated if not given. shape: the height and width of the cloud's colour image."""
    with np.errstate(over="ignore", invalid="ignore"):
        points = cloud.points.astype(np.float32).astype(np.float64).reshape(-1, 3)
    colours = None if cloud.colours is None else cloud.colours.reshape(-1, 3)
    is_valid = np.asarray(np.isfinite(points).all(axis=-1) & points.any(axis=-1))
    is_organised = cloud.points.ndim == 3
    grid = cloud.points.shape[:2] if is_organised else shape or (1, 1)
    if not is_valid.any():
        return ProjectedCloud(np.zeros(grid), cloud.colours if is_organised else None, intrinsics, None)
    points[~is_valid] = 0
    # Some programs state the sensor's pose but leave the points in its frame, so that is tried second.
    sensor_poses = [np.eye(4)] if cloud.viewpoint is None else [cloud.viewpoint, np.eye(4)]
    candidates = [(pose, (points - pose[:3, 3]) @ pose[:3, :3]) for pose in sensor_poses]
    for pose, local in candidates if math.prod(grid) == len(points) else ():
        if fit := _fit_grid(local, np.arange(len(points)).reshape(grid), is_valid):
            if shape and not np.array_equal(fit.indices.ravel(), np.arange(len(points))):
                remedy = "flip or transpose it and its image as the camera sees them, or omit the image"
                raise InputError(f"the cloud's grid is mirrored or rotated; {remedy}.")
            depth = np.where(is_valid, local @ fit.camera_from_sensor[2], 0)[fit.indices]
            colours = None if colours is None else colours[fit.indices]
            return ProjectedCloud(depth, colours, intrinsics or fit.intrinsics, _compose(pose, fit.camera_from_sensor))
    if shape and not intrinsics:
        raise InputError("the cloud's points have no pixels in the image; give fx, fy, cx and cy, or no image.")
    pose, local = max(candidates, key=lambda candidate: _is_mostly_in_view(candidate[1][is_valid]))
    camera_from_sensor = _select_axes(local[is_valid])
    depth, sources, intrinsics = _project_points(local[is_valid] @ camera_from_sensor.T, intrinsics, shape)
    colours = None if colours is None else colours[is_valid][sources] * (depth > 0)[..., None]
    return ProjectedCloud(depth, colours, intrinsics, _compose(pose, camera_from_sensor))


def _compose(cloud_from_sensor: Floats, camera_from_sensor: Floats) -> Floats | None:
    cloud_from_camera = cloud_from_sensor.copy()
    cloud_from_camera[:3, :3] = cloud_from_sensor[:3, :3] @ camera_from_sensor.T
    return None if np.allclose(cloud_from_camera, np.eye(4)) else cloud_from_camera


def _select_axes(points: Floats) -> Floats:
    """Return the convention whose camera looks at the points."""
    directions = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    return _CAMERA_AXES[(_CAMERA_AXES[:, 2] @ directions.mean(axis=0)).argmax()]


def _is_in_view(points: Floats) -> Bools:
    return abs(points[:, :2]).max(axis=1) < _MAX_SLOPE * points[:, 2]


def _is_mostly_in_view(points: Floats) -> bool:
    sample = points[:: 1 + len(points) // _SAMPLE_COUNT]
    return bool(_is_in_view(sample @ _select_axes(sample).T).mean() >= _MIN_FRACTION_IN_VIEW)


def _fit_grid(points: Floats, indices: Ints, is_valid: Bools) -> _GridFit | None:
    """Return the camera that projects each point to its cell of the grid `indices`, in any order of its axes."""
    valid = np.flatnonzero(is_valid)
    sample = valid[np.random.default_rng(0).integers(len(valid), size=_SAMPLE_COUNT)]
    axes = _select_axes(points[sample])
    local = points[sample] @ axes.T
    cells = np.column_stack(np.unravel_index(sample, indices.shape)[::-1])
    with np.errstate(all="ignore"):
        rays = local[:, :2] / local[:, 2:]
    for grid, pixels in ((indices, cells), (indices.T, cells[:, ::-1])):
        with np.errstate(all="ignore"):
            centred, offsets = rays - rays.mean(axis=0), pixels - pixels.mean(axis=0)
            focal = (centred * offsets).sum(axis=0) / (centred**2).sum(axis=0)
            error_px = math.sqrt(np.mean((centred * focal - offsets) ** 2))
        if error_px < _MAX_DISTORTION * max(grid.shape) and focal.all():
            break
    else:
        return None
    centre = (pixels - rays * focal).mean(axis=0)
    # Rows that run against the convention are stored bottom up, or else the cloud's vertical axis is reversed.
    # A table or a floor recedes towards the top of an upright image, which tells the two apart.
    if focal[1] < 0 and offsets[:, 1] @ local[:, 2] <= 0:
        axes, focal = axes * [[-1], [-1], [1]], -focal
    steps = np.sign(focal).astype(int)
    cx, cy = np.where(steps < 0, np.subtract(grid.shape[::-1], 1) - centre, centre).tolist()
    fx, fy = abs(focal).tolist()
    return _GridFit(axes, grid[:: steps[1], :: steps[0]], Camera(fx, fy, cx, cy, size=(grid.shape[1], grid.shape[0])))


def _project_points(
    points: Floats, intrinsics: Camera | None, shape: tuple[int, ...] | None
) -> tuple[Floats, Ints, Camera]:
    """Return the depth, the index of the point at each pixel, and the intrinsics."""
    visible = np.flatnonzero(_is_in_view(points))
    if not len(visible) or (intrinsics is None and len(visible) < _MIN_FRACTION_IN_VIEW * len(points)):
        raise InputError(
            "the points do not lie in front of their origin, so the camera's axes are unknown; "
            "give a cloud in its camera's frame, or a PCD file with a VIEWPOINT. A mesh is for fit and add."
        )
    rays = points[visible, :2] / points[visible, 2:]
    spacing = _estimate_spacing(rays)
    if intrinsics is None:
        extent = np.ptp(rays, axis=0)
        focal = 1 / max(spacing, float(extent.max()) / (_MAX_SIDE_PX - 2 * _MARGIN_PX - 1))
        cx, cy = (_MARGIN_PX - rays.min(axis=0) * focal).tolist()
        width, height = (round(side * focal) + 2 * _MARGIN_PX + 1 for side in extent.tolist())
        intrinsics = Camera(focal, focal, cx, cy, size=(width, height))
    size = intrinsics.size or (round(2 * intrinsics.cx + 1), round(2 * intrinsics.cy + 1))
    height, width = shape or (min(max(side, 1), _MAX_SIDE_PX) for side in size[::-1])
    coordinates = intrinsics.project(points[visible])
    pixels = np.rint(coordinates)
    is_inside = ((pixels >= 0) & (pixels < (width, height))).all(axis=1)
    if not is_inside.any():
        raise InputError(f"no point falls in the {width}x{height} image; check fx, fy, cx and cy.")
    visible = visible[is_inside]
    cells = (pixels[is_inside] @ (1, width)).astype(np.intp)
    inverse_depth: Floats = np.zeros((height, width))
    sources: Ints = np.zeros((height, width), np.intp)
    np.maximum.at(inverse_depth.ravel(), cells, 1 / points[visible, 2])
    is_front = inverse_depth.ravel()[cells] == 1 / points[visible, 2]
    sources.ravel()[cells[is_front]] = visible[is_front]
    spacing_px = spacing * max(intrinsics.fx, intrinsics.fy)
    has_point = inverse_depth > 0
    # A cloud that came from a depth image projects onto pixel centres, and its holes are real.
    if spacing_px > 1.2 or np.mean(abs(coordinates - pixels)) > 0.1:
        radius_px = min(max(round(_GAP_SPACINGS * spacing_px), 1), _MAX_GAP_PX)
        sources, has_point = _fill_gaps(inverse_depth, sources, radius_px)
    return points[sources, 2] * has_point, sources, intrinsics


def _estimate_spacing(rays: Floats) -> float:
    """Return the median distance to the fourth neighbour: the pitch of a grid, or of one of the same density."""
    from scipy.spatial import KDTree

    distinct = np.unique(rays.astype(np.float32).view(np.complex64)).view(np.float32).reshape(-1, 2)
    if len(distinct) < 5:
        raise InputError("the cloud has too few points to show a surface; check how it was exported.")
    distances = KDTree(distinct, balanced_tree=False).query(distinct[:: 1 + len(distinct) // _SAMPLE_COUNT], [5])[0]
    return float(np.median(distances))


def _fill_gaps(inverse_depth: Floats, sources: Ints, radius_px: int) -> tuple[Ints, Bools]:
    """Fill each gap from its nearest point. Return the point index at each pixel, and which pixels have one."""
    from scipy.ndimage import distance_transform_edt

    padded = np.pad(inverse_depth, radius_px)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((2 * radius_px + 1,) * 2, np.uint8), borderValue=(0,))
    closed = closed[radius_px:-radius_px, radius_px:-radius_px]
    is_gap = inverse_depth * _OCCLUSION_RATIO <= closed
    return sources[tuple(distance_transform_edt(is_gap, return_distances=False, return_indices=True))], closed > 0
