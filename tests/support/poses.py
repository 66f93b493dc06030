"""Meshes in metres, and frames of them with exact poses."""

from functools import cache

import cv2
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from viewfold import View
from viewfold.imaging.rendering import Surface
from viewfold.imaging.shapes import demo_objects
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.refinement.shape import Shape
from viewfold.refinement.symmetry_search import find_symmetry
from viewfold.refinement.viewpoints import Viewpoints

BARREL_DISTORTION = (-0.3, 0.05, 0.002, -0.001, 0.0)


def paint_mesh(mesh, colour):
    mesh.visual.face_colors = (*colour, 255)
    return mesh


@cache
def create_part(name, scale=1.0):
    """The bracket has no symmetry, and its origin is off its centre. The block has one: a half turn about z."""
    if name == "bracket":
        bounds = [((0, 0, 0), (0.12, 0.07, 0.02)), ((0, 0, 0), (0.02, 0.07, 0.08)), ((0.07, 0, 0), (0.1, 0.03, 0.05))]
        mesh = paint_mesh(
            trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in bounds]), (40, 70, 200)
        )
    elif name == "block":
        bounds = [((-0.06, -0.03, 0), (0.06, 0.03, 0.03)), ((-0.02, -0.03, 0), (0.02, 0.03, 0.07))]
        mesh = paint_mesh(
            trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in bounds]), (30, 170, 60)
        )
    else:
        mesh = next(each.mesh for each in demo_objects() if each.instance == name).copy()
    return mesh.apply_scale(scale)


def create_shape(mesh):
    surface = Surface.from_meshes([mesh])
    viewpoints = Viewpoints.from_surface(surface)
    shape_from_object = np.column_stack([np.eye(3), -surface.centre / surface.radius])
    return Shape(viewpoints, find_symmetry(viewpoints), shape_from_object, surface.radius)


def render_parts(placed, **camera):
    """Return the frame of `render_table`, and each part's camera_from_object."""
    frame = render_table(placed, **({"distance_m": 0.6, "elevation_deg": 40} | camera))
    return frame, list(map(frame.compute_camera_from_object, placed))


def render_part(name, turn_deg, at_m=(0, 0, 0), scale=1.0, **camera):
    frame, [truth] = render_parts([Placed(create_part(name, scale), at_m, turn_deg)], **camera)
    return frame, truth


def get_box(frame, label=1):
    return cv2.boundingRect((frame.labels == label).view(np.uint8))


def get_colour_view(frame, **fields):
    return View(frame.colour, intrinsics=frame.intrinsics, **fields)


def distort_frame(frame, camera):
    """Return the frame's view through the lens of `camera`, which has the frame's focal length and centre."""
    pixels = np.dstack(np.indices(frame.depth_m.shape)[::-1]).reshape(-1, 2)
    source = camera.unproject(pixels) * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    source = source.reshape(*frame.depth_m.shape, 2).astype(np.float32)
    colour = cv2.remap(frame.colour, source, None, cv2.INTER_LINEAR)
    return View(colour, depth=cv2.remap(frame.depth_m, source, None, cv2.INTER_NEAREST), intrinsics=camera)


def compute_errors(estimate, truth):
    """Return the angle in degrees, and the distance in millimetres."""
    estimate = np.array(estimate)
    angle = Rotation.from_matrix(estimate[:3, :3] @ truth[:3, :3].T).magnitude()
    return np.degrees(angle), 1000 * np.linalg.norm(estimate[:3, 3] - truth[:3, 3])
