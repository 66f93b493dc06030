"""What the mesh readers share: the triangle limit, triangulation, and meshes with their paint."""

from typing import Literal, NamedTuple

import mapbox_earcut
import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image
from trimesh import Trimesh
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.io.meshes import COARSEN_HINT

MAX_FACES = 5_000_000


class MeshFile(NamedTuple):
    meshes: list[Trimesh]
    units: Literal["mm", "cm", "m", "in"] | None = None  # If the format states them.


def check_face_count(face_count: int) -> None:
    """Call it before parsing or copying, which take many times the file's size in memory."""
    if face_count > MAX_FACES:
        raise InputError(f"has {face_count:,} triangles, over {MAX_FACES:,}; {COARSEN_HINT}.")


def create_mesh(
    corners: Floats, colours: ArrayLike | None = None, uv: Floats | None = None, texture: Image | None = None
) -> Trimesh:
    """corners: (face_count, 3, 3). colours: 8-bit sRGB, which broadcasts to that shape and multiplies the texture.

    uv: (face_count, 3, 2), from the texture's bottom left.
    """
    vertices = np.reshape(corners, (-1, 3))
    faces = np.arange(len(vertices)).reshape(-1, 3)
    if colours is not None:
        colours = np.broadcast_to(np.rint(colours).clip(0, 255).astype(np.uint8), corners.shape).reshape(-1, 3)
    if texture is None or uv is None:
        return Trimesh(vertices, faces, vertex_colors=colours, process=False)
    visual = TextureVisuals(np.reshape(uv, (-1, 2)), PBRMaterial(baseColorTexture=texture))
    if colours is not None:
        visual.vertex_attributes["color"] = colours
    return Trimesh(vertices, faces, visual=visual, process=False)


def take_rows(values: Floats, indices: Ints) -> Floats:
    """Unlike NumPy, a file's indices do not count from the end."""
    if indices.size and not 0 <= indices.min() <= indices.max() < len(values):
        raise ValueError("a face refers to a vertex that does not exist")
    return values.take(indices, axis=0)


def triangulate_polygons(vertices: Floats, indices: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Return each triangle's three positions in `indices`, and its polygon. A concave polygon keeps its outline.

    indices: the vertices of all polygons in sequence. lengths: how many each polygon has.
    """
    counts = np.maximum(lengths - 2, 0)
    check_face_count(int(counts.sum()))
    starts, first_triangles = lengths.cumsum() - lengths, counts.cumsum() - counts
    polygons = np.repeat(np.arange(len(lengths)), counts)
    steps = np.arange(len(polygons)) - first_triangles[polygons]
    triangles = starts[polygons, None] + np.column_stack([0 * steps, steps + 1, steps + 2])
    # A fan is right if all of its triangles face the way that the polygon does.
    rows = np.flatnonzero(counts[polygons] > 1)
    first, second, third = take_rows(vertices, indices[triangles[rows].T])
    normals = np.cross(second - first, third - first)
    polygon_normals = np.zeros((len(lengths), 3))
    np.add.at(polygon_normals, polygons[rows], normals)
    is_reversed = np.vecdot(normals, polygon_normals[polygons[rows]]) < 0
    for polygon in np.unique(polygons[rows[is_reversed]]):
        points = vertices[indices[starts[polygon] : starts[polygon] + lengths[polygon]]]
        outline = np.delete(points, abs(polygon_normals[polygon]).argmax(), axis=1).astype(float, order="C")
        ears = mapbox_earcut.triangulate_float64(outline, np.array([len(outline)], np.uint32))
        replaced = triangles[first_triangles[polygon] :][: counts[polygon]]
        replaced[:] = starts[polygon]  # Collinear corners give fewer triangles, and the rest stay empty.
        replaced[: len(ears) // 3] += ears.reshape(-1, 3)
    return triangles, polygons
