"""Synthetic RGB-D frames of meshes on a table, with a floor and a wall. The table's z is up, and 0 on its top."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.poses import ROTATIONS
from viewfold.core.views import View
from viewfold.imaging.rendering import Surface, draw_surface

_WALL_X_M, _FLOOR_Z_M = -0.45, -0.75
_TABLE_HALF_SIZE_M = (0.45, 0.6)
_ROOM_COLOURS = np.array([(90, 85, 95), (222, 218, 205), (176, 140, 100)], np.float32)  # Floor, wall, table.
_NOISE_STD, _QUANTISATION_STEP = 0.001, 0.0029  # In 1 / m, for a Kinect: its disparities are multiples of 1/8 pixel.


@dataclass(frozen=True, eq=False)
class Placed:
    mesh: Trimesh
    at_m: tuple[float, float, float]  # The centre of its base.
    turn_deg: float = 0.0  # Anticlockwise, seen from above.


@dataclass(frozen=True, eq=False)
class TableFrame:
    colour: Pixels
    depth_m: Floats
    intrinsics: tuple[float, float, float, float]
    labels: Ints  # n + 1 where object n is visible.
    table_from_camera: Floats  # (4, 4)

    @property
    def view(self) -> View:
        return View(self.colour, depth=self.depth_m, intrinsics=self.intrinsics)

    def compute_camera_from_object(self, placed: Placed) -> Floats:
        """Return the 4x4 pose of one of the frame's objects, for its mesh's own axes and origin."""
        table_from_object = np.eye(4)
        rotation = table_from_object[:3, :3] = Rotation.from_euler("z", placed.turn_deg, degrees=True).as_matrix()
        centre_m = np.add(placed.at_m, (0, 0, placed.mesh.extents[2] / 2))
        table_from_object[:3, 3] = centre_m - rotation @ placed.mesh.bounds.mean(axis=0)
        return np.linalg.inv(self.table_from_camera) @ table_from_object


def render_table(
    objects: Sequence[Placed],
    *,
    azimuth_deg: float = 0,
    elevation_deg: float = 35,
    roll_deg: float = 0,
    distance_m: float = 0.9,
    width: int = 640,
    seed: int = 0,
) -> TableFrame:
    """Render with a Kinect's field of view and noise, looking at the table's centre. The wall is towards -x."""
    pose = ROTATIONS.from_angles(np.array([azimuth_deg, elevation_deg, roll_deg], float))
    camera_from_table = Rotation.from_quat(pose, scalar_first=True).as_matrix()
    camera_position_m = -distance_m * camera_from_table[2]
    height = width * 3 // 4
    focal_px = width * 0.85
    principal_point = np.array([width - 1, height - 1]) / 2
    normalised_pixels = (np.moveaxis(np.indices((height, width))[::-1], 0, -1) - principal_point) / focal_px
    rays = (normalised_pixels @ camera_from_table[:2] + camera_from_table[2]).astype(np.float32)
    colour, inverse_depth = _render_room(camera_position_m, rays)
    labels = np.zeros((height, width), np.uint16)
    for label, placed in enumerate(objects, 1):
        surface = _get_surface(placed.mesh)
        rotation = camera_from_table @ Rotation.from_euler("z", placed.turn_deg, degrees=True).as_matrix()
        centre = camera_from_table @ (np.add(placed.at_m, (0, 0, placed.mesh.extents[2] / 2)) - camera_position_m)
        points = rotation @ surface.vertices.T * surface.radius + centre[:, None]
        pixels = points[:2] / points[2] * focal_px + principal_point[:, None]
        corner = np.floor(pixels.min(axis=1)).astype(int) - 1
        size = int((pixels.max(axis=1) - corner).max()) + 3
        tiles = draw_surface(surface, pixels - corner[:, None] + 0.5, 1 / points[2], rotation, size)
        shift = np.column_stack([np.eye(2), corner])
        rgba, z_buffer = (cv2.warpAffine(tile, shift, (width, height), flags=cv2.INTER_NEAREST) for tile in tiles)
        is_visible = z_buffer > inverse_depth
        colour[is_visible] = rgba[is_visible, :3] / rgba[is_visible, 3:]
        inverse_depth[is_visible] = z_buffer[is_visible]
        labels[is_visible] = label

    rng = np.random.default_rng(seed)
    noise = cv2.resize(rng.normal(0, _NOISE_STD * 1.5, (height // 4, width // 4)), (width, height))
    disparities = np.round((inverse_depth + noise) / _QUANTISATION_STEP) * _QUANTISATION_STEP
    depth_m = np.divide(1, disparities, out=np.zeros_like(inverse_depth), where=inverse_depth > 0.2)
    colour[:] = cv2.GaussianBlur(colour, (0, 0), 0.6) + 2 * rng.standard_normal(colour.shape, np.float32)
    intrinsics = (focal_px, focal_px, principal_point[0], principal_point[1])
    table_from_camera = np.vstack([np.column_stack([camera_from_table.T, camera_position_m]), (0, 0, 0, 1)])
    return TableFrame(colour.clip(0, 255).astype(np.uint8), depth_m, intrinsics, labels, table_from_camera)


def _render_room(origin_m: Floats, rays: Floats) -> tuple[Floats, Floats]:
    """Return the colour and the inverse depth along `rays`, which are scaled to a depth of 1."""
    floor = rays[..., 2] / (_FLOOR_Z_M - origin_m[2])
    wall = rays[..., 0] / (_WALL_X_M - origin_m[0])
    table = -rays[..., 2] / origin_m[2]
    table_xy_m = origin_m[:2] + rays[..., :2] / np.maximum(table, 1e-6)[..., None]
    inverse_depths = np.array([floor, wall, table * (np.abs(table_xy_m) < _TABLE_HALF_SIZE_M).all(axis=-1)], np.float32)
    nearest = inverse_depths.argmax(axis=0)
    wood_grain = np.sin(table_xy_m[..., 0] * 150 + 2 * np.sin(table_xy_m[..., 1] * 9)) * (nearest == 2)
    return _ROOM_COLOURS[nearest] + 7 * wood_grain[..., None].astype(np.float32), inverse_depths.max(axis=0)


@lru_cache(maxsize=32)
def _get_surface(mesh: Trimesh) -> Surface:
    return Surface.from_meshes([mesh])
