"""PLY with faces, which may be painted by vertex, by face or by textures."""

from pathlib import Path

import numpy as np

from viewfold.io.meshes.building import MeshFile, check_face_count, create_mesh, take_rows, triangulate_polygons
from viewfold.io.meshes.references import read_texture
from viewfold.io.ply import get_colours, get_columns, parse_ply_elements, parse_ply_header

_UV_NAMES = ("s", "t"), ("u", "v"), ("texture_u", "texture_v")


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    header = parse_ply_header(content)
    if not header.counts.get("face"):
        return MeshFile([])
    check_face_count(header.counts["face"])
    elements = parse_ply_elements(content, header)
    vertex, face = elements["vertex"], elements["face"]
    vertices = np.column_stack([vertex[axis].values for axis in "xyz"])
    indices, lengths = face.get("vertex_index") or face["vertex_indices"]
    if lengths is None:
        raise ValueError("vertex_indices is not a list")
    triangles, polygons = triangulate_polygons(vertices, indices.astype(int), lengths)
    faces = indices.astype(int)[triangles]
    corners = take_rows(vertices, faces)
    names = [comment[12:] for comment in header.comments if comment.lower().startswith("texturefile ")]
    vertex_uv = get_columns(vertex, *_UV_NAMES)
    if names and ("texcoord" in face or vertex_uv is not None):
        uv = face["texcoord"].values.reshape(len(indices), 2)[triangles] if vertex_uv is None else vertex_uv[faces]
        numbers = face["texnumber"].values[polygons] if "texnumber" in face else 0 * polygons
        textures = {number: read_texture(path.parent, names[number]) for number in np.unique(numbers).tolist()}
        return MeshFile(
            [create_mesh(corners[numbers == key], None, uv[numbers == key], each) for key, each in textures.items()]
        )
    if (colours := get_colours(face)) is not None:
        return MeshFile([create_mesh(corners, colours[polygons, None])])
    colours = get_colours(vertex)
    return MeshFile([create_mesh(corners, None if colours is None else colours[faces])])
