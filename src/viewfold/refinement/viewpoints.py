"""An object's contour and visible surface from many directions, so that refinement renders nothing."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.geometry import compute_camera_from_view
from viewfold.core.parallel import limit_blas_to_one_thread, map_in_threads
from viewfold.core.poses import SPHERE, normalise_vectors

if TYPE_CHECKING:
    from viewfold.imaging.rendering import Surface

DISTANCE_RADII = 10.0
DIRECTION_COUNT = 600  # Steps of 8 degrees.
_CONTOUR_POINT_COUNT, _SURFACE_POINT_COUNT = 120, 200
_RENDER_PX = 224
_FOCAL_PX = (_RENDER_PX / 2 - 2) * (DISTANCE_RADII**2 - 1) ** 0.5
_CENTRE_PX = (_RENDER_PX - 1) / 2
_TANGENT_SPAN_PX = 3
_MIN_OUTLINE_PX = 12


@dataclass(frozen=True, eq=False)
class Viewpoints:
    """A row for each of `get_view_rotations`. Points and normals are float16, in the shape's frame."""

    contours: Floats  # (DIRECTION_COUNT, point_count, 6): points in the outlines' order, and outward normals.
    surfaces: Floats  # (DIRECTION_COUNT, point_count, 6): points that cover the silhouette evenly, and normals.
    colours: Pixels  # (DIRECTION_COUNT, point_count, 3), of those points.
    areas: Floats  # Of each silhouette, in squared radii.

    @classmethod
    def from_surface(cls, surface: Surface) -> Self:
        with limit_blas_to_one_thread():
            rows = map_in_threads(lambda rotation: _sample_viewpoint(surface, rotation), list(get_view_rotations()))
        return cls(*map(np.array, zip(*rows, strict=True)))


@cache
def get_view_rotations() -> Floats:
    """Return camera_from_shape of each viewpoint. Its last row is the direction that the camera looks in."""
    return np.array([compute_camera_from_view(direction).T for direction in SPHERE.create_grid(DIRECTION_COUNT)])


def _sample_viewpoint(surface: Surface, rotation: Floats) -> tuple[Floats, Floats, Pixels, float]:
    from viewfold.imaging.rendering import draw_depth

    vertices = rotation @ surface.vertices.T
    inverse_depths = 1 / (vertices[2] + DISTANCE_RADII)
    pixels = vertices[:2] * inverse_depths * _FOCAL_PX + _CENTRE_PX
    z_buffer, faces = draw_depth(surface, pixels, inverse_depths, (_RENDER_PX, _RENDER_PX))
    if not z_buffer.any():  # A sheet that is seen along its plane.
        columns, rows = np.rint(pixels[:, surface.faces[:, 0]]).astype(int)
        z_buffer[rows, columns], faces[rows, columns] = inverse_depths[surface.faces[:, 0]], np.arange(len(rows))

    def unproject_pixels(pixels: Ints, offsets_px: Floats | float = 0) -> Floats:
        depths = 1 / z_buffer[pixels[:, 1], pixels[:, 0], None]
        lateral = (pixels + offsets_px - _CENTRE_PX) / _FOCAL_PX * depths
        return np.hstack([lateral, depths - DISTANCE_RADII]) @ rotation

    mask = faces >= 0
    outline, normals = _sample_outlines(mask.view(np.uint8))
    # The centres of an outline's pixels are inside the true contour, on average by half of a step between them.
    contour = unproject_pixels(outline, normals * np.abs(normals).max(axis=1, keepdims=True) / 2)
    inside = np.flatnonzero(mask)
    # The golden ratio's multiples spread the samples without aligning them in columns.
    strata = np.arange(_SURFACE_POINT_COUNT)
    sampled = inside[((strata + strata * 0.618034 % 1) * len(inside) / _SURFACE_POINT_COUNT).astype(int)]
    points, point_faces = unproject_pixels(np.column_stack(np.divmod(sampled, _RENDER_PX)[::-1])), faces.flat[sampled]
    point_normals = normalise_vectors(surface.normals[point_faces].sum(axis=1) + 1e-9)
    point_normals *= np.where(point_normals @ rotation[2] > 0, -1, 1)[:, None]
    return (
        np.hstack([contour, normals @ rotation[:2]]).astype(np.float16),
        np.hstack([points, point_normals]).astype(np.float16),
        surface.get_colours(point_faces, points).astype(np.uint8),
        len(inside) * (DISTANCE_RADII / _FOCAL_PX) ** 2,
    )


def _sample_outlines(mask: Pixels) -> tuple[Ints, Floats]:
    """Return evenly spaced pixels on the outlines, those of holes included, and their outward normals."""
    outlines = [each[:, 0] for each in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]]
    outlines = [each for each in outlines if len(each) >= _MIN_OUTLINE_PX] or outlines
    tangents = np.vstack(
        [np.roll(each, -_TANGENT_SPAN_PX, 0) - np.roll(each, _TANGENT_SPAN_PX, 0) for each in outlines]
    )
    rows = np.arange(_CONTOUR_POINT_COUNT) * len(tangents) // _CONTOUR_POINT_COUNT
    # OpenCV traces both kinds of outline with the mask on the same side.
    return np.vstack(outlines)[rows].astype(int), normalise_vectors(tangents[rows, ::-1] * (-1, 1) + 1e-9)
