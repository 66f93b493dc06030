"""An object on a table, its virtual-camera crop, and pose conversion between the virtual and the real camera."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from viewfold.core.arrays import Bools, Floats
from viewfold.core.camera import Camera
from viewfold.core.geometry import (
    compute_camera_from_view,
    compute_nearest_angles_deg,
    find_nearest_azimuths_deg,
    rotate_poses,
)
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame, View
from viewfold.detection.base import Detector, PixelBox, WholeImage

if TYPE_CHECKING:
    from scipy.spatial.transform import RigidTransform

    from viewfold.detection.support_plane import SupportPlane

_MAX_HOLE_DIVISOR = 5  # Holes of up to the crop's side over this are closed.


@dataclass(frozen=True, eq=False, kw_only=True)
class Segment(Detection):
    box: PixelBox
    mask: Bools = field(repr=False)
    track_id: int
    is_cut_off: bool
    bounds_m: Floats = field(repr=False)  # The visible points' minimum and maximum in the table's frame: (2, 3).
    component: int = field(repr=False)  # Equal for segments of one frame that touch.
    frame: Frame = field(repr=False)
    support: SupportPlane = field(repr=False)
    robot_from_camera: RigidTransform = field(repr=False)

    @cached_property
    def centre_in_camera_m(self) -> Floats:
        return self.support.transform_to_camera((self.bounds_m[0] + self.bounds_m[1]) / 2)

    @property
    def position_m(self) -> tuple[float, float, float]:
        """The centre of its bounds, in the robot's frame if that was given, and else in the camera's."""
        x, y, z = self.robot_from_camera.apply(self.centre_in_camera_m).tolist()
        return x, y, z

    @cached_property
    def camera_from_view(self) -> Floats:
        """The rotation of a virtual camera that faces the object, and is level unless the real one is overhead."""
        up = None if self.support.is_seen_from_overhead else self.support.up
        return compute_camera_from_view(self.centre_in_camera_m, up)

    def extract_view(self, detector: Detector = WholeImage()) -> View:
        """Return the colour, depth and mask in the virtual camera, cropped to the box that `detector` would give.

        This removes the perspective distortion of an off-centre object, which turntable views do not have.
        """
        assert self.frame.depth_m is not None and self.frame.intrinsics is not None
        camera, focal_px = self.frame.intrinsics, self.frame.intrinsics.fx
        left, top, width, height = self.box
        box_mask = self.mask[top : top + height, left : left + width].astype(np.uint8)
        outlines = cv2.findContours(box_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))[0]
        view_from_ray = np.diag([focal_px, focal_px, 1]) @ self.camera_from_view.T
        rays = [camera.unproject(outline[:, 0]).astype(np.float32)[:, None] for outline in outlines]
        contours = [cv2.perspectiveTransform(each, view_from_ray) for each in rays]
        left, top, width, height = detector.enclose_contours(contours)  # type: ignore[arg-type]
        pinhole = Camera(focal_px, focal_px, -left, -top)
        source_pixels = camera.map_pixels(pinhole, self.camera_from_view, (width, height))

        def warp_image(image: Any, flags: int = cv2.INTER_NEAREST, border: int = cv2.BORDER_CONSTANT) -> Any:
            return cv2.remap(image, source_pixels, None, flags, None, border)

        # A point's depth along the real camera's axis, over that along the virtual camera's.
        a, b, c = (self.camera_from_view[2] @ np.linalg.inv(pinhole.matrix)).astype(np.float32)
        ratios = a * np.arange(width, dtype=np.float32) + (b * np.arange(height, dtype=np.float32) + c)[:, None]
        mask = warp_image(self.mask.view(np.uint8))
        depth_m = warp_image(self.frame.depth_m) / np.maximum(ratios, np.float32(0.1))
        if not depth_m.all():  # Highlights and black print return no depth, but belong to the object.
            kernel = np.ones((max(width, height) // _MAX_HOLE_DIVISOR | 1,) * 2, np.uint8)
            mask |= cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel) & (depth_m == 0)
        colour = self.frame.colour
        colour = None if colour is None else warp_image(colour, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        intrinsics = (focal_px, focal_px, -left, -top)
        return View(colour, depth=depth_m, mask=mask.view(bool), intrinsics=intrinsics, box=(0, 0, width, height))


def create_empty_mask(shape: tuple[int, ...]) -> Bools:
    """Only the rows that are written take memory. NumPy would ask for huge pages, so each mask would cost a frame."""
    return np.frombuffer(mmap.mmap(-1, math.prod(shape), access=mmap.ACCESS_COPY), bool).reshape(shape)


def get_window(box: Box) -> tuple[slice, slice]:
    left, top, width, height = map(int, box)
    return slice(top, top + height), slice(left, left + width)


def merge_segments(parts: Sequence[Segment]) -> Segment:
    """Return the union of `parts`, with the oldest track id."""
    boxes = np.array([part.box for part in parts])
    bounds_m = np.vstack([part.bounds_m for part in parts])
    start, end = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    mask = create_empty_mask(parts[0].mask.shape)
    for part in parts:
        mask[get_window(part.box)] |= part.mask[get_window(part.box)]
    return replace(
        min(parts, key=lambda part: part.track_id),
        box=(*start.tolist(), *(end - start).tolist()),
        mask=mask,
        is_cut_off=any(part.is_cut_off for part in parts),
        bounds_m=np.array([bounds_m.min(axis=0), bounds_m.max(axis=0)]),
    )


def convert_to_camera_poses(space: PoseSpace, angles_deg: Floats, segments: Sequence[Segment]) -> tuple[Floats, Floats]:
    """Return the angles for the real camera's axes, and the quaternions wxyz of robot_from_object."""
    robot_from_camera = segments[0].robot_from_camera.rotation
    if space.has_roll:
        poses = rotate_poses(space, space.from_angles(angles_deg), _get_camera_from_views(segments))
        angles_deg = space.to_angles(poses)
        robot_from_objects = robot_from_camera * Rotation.from_quat(poses, scalar_first=True)
    else:
        view_angles_deg, (camera_azimuth_deg, camera_elevation_deg) = _compute_table_angles_deg(segments)
        yaws_deg = view_angles_deg[:, 0] - angles_deg[:, 0]
        azimuths_deg = (camera_azimuth_deg - yaws_deg) % 360 % 360  # A tiny negative angle first rounds to 360.
        angles_deg = np.column_stack([azimuths_deg, np.full(len(yaws_deg), camera_elevation_deg)])
        robot_from_table = robot_from_camera * Rotation.from_matrix(segments[0].support.table_from_camera.T)
        robot_from_objects = robot_from_table * Rotation.from_rotvec(np.outer(yaws_deg, (0, 0, 1)), degrees=True)
    return angles_deg[:, : space.angle_count], robot_from_objects.as_quat(canonical=True, scalar_first=True)


def compute_camera_angles_deg(space: PoseSpace, segment: Segment, camera_from_object: Floats) -> Floats:
    """Return the angles that `convert_to_camera_poses` gives for an object with this rotation matrix."""
    if space.has_roll:
        return compute_nearest_angles_deg(space, camera_from_object)
    (xx, xy, _), (yx, yy, _), _ = segment.support.table_from_camera @ camera_from_object
    azimuth_deg, elevation_deg = _compute_table_angles_deg([segment])[1]
    yaw_deg = np.degrees(np.arctan2(yx - xy, xx + yy))
    return np.array([(azimuth_deg - yaw_deg) % 360 % 360, elevation_deg])[: space.angle_count]


def convert_to_view_poses(space: PoseSpace, angles_deg: Floats, segments: Sequence[Segment]) -> Floats:
    """Invert `convert_to_camera_poses` for the angles."""
    if space.has_roll:
        return space.to_angles(rotate_poses(space, space.from_angles(angles_deg), _get_camera_from_views(segments).mT))
    view_angles_deg, camera_angles_deg = _compute_table_angles_deg(segments)
    view_angles_deg[:, 0] = (view_angles_deg[:, 0] - camera_angles_deg[0] + angles_deg[:, 0]) % 360
    return view_angles_deg[:, : space.angle_count]


def _get_camera_from_views(segments: Sequence[Segment]) -> Floats:
    return np.array([segment.camera_from_view for segment in segments])


def _compute_table_angles_deg(segments: Sequence[Segment]) -> tuple[Floats, Floats]:
    """Return the table's azimuth and elevation from each virtual camera, (n, 2), and from the real one, (2,)."""
    support = segments[0].support
    cameras_from_table = (support.table_from_camera @ np.vstack([_get_camera_from_views(segments), [np.eye(3)]])).mT
    forwards = cameras_from_table[:, 2]
    elevations_deg = np.degrees(np.arcsin(np.clip(-forwards[:, 2], -1, 1)))
    if support.is_seen_from_overhead:  # The heading of the optical axis is unstable there.
        azimuths_deg = find_nearest_azimuths_deg(cameras_from_table, elevations_deg[-1])
    else:
        azimuths_deg = np.degrees(np.arctan2(-forwards[:, 1], -forwards[:, 0]))
    angles_deg = np.column_stack([azimuths_deg, elevations_deg])
    return angles_deg[:-1], angles_deg[-1]
