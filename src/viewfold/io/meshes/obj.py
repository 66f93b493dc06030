"""Wavefront OBJ: polygons with absolute or relative indices, vertex colours and materials."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.io.meshes.building import MeshFile, check_face_count, create_mesh, take_rows, triangulate_polygons
from viewfold.io.meshes.mtl import Material, read_materials, split_statements
from viewfold.io.ply import convert_colours

_SAMPLE_COUNT, _SAMPLE_BYTES = 100, 2**16
_FACE_LINE = re.compile(rb"\nf ([^\n#]*)")
_UNPAINTED_LEVEL = 0.7  # Of vertices without a colour, beside others that have one.


@dataclass
class _Statements:
    positions: list[str] = field(default_factory=list)
    uv: list[str] = field(default_factory=list)
    faces: list[str] = field(default_factory=list)
    # Three for each face: how many positions and texture coordinates precede it, and its material's index.
    states: list[int] = field(default_factory=list)
    materials: dict[str, int] = field(default_factory=lambda: {"": 0})
    libraries: list[str] = field(default_factory=list)


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    check_face_count(_estimate_face_count(content))
    statements = _collect_statements(content)
    if not statements.faces:
        return MeshFile([])
    values = _parse_rows(statements.positions, 6, min_length=3)
    vertices, colours = values[:, :3], None
    if np.isfinite(values[:, 5]).any():
        is_painted = np.isfinite(values[:, 5:])
        colours = np.where(is_painted, convert_colours(values[:, 3:] * is_painted), 255 * _UNPAINTED_LEVEL)
    states = np.reshape(statements.states, (-1, 3))
    indices, uv_indices, lengths = _parse_faces(statements.faces, states)
    triangles, polygons = triangulate_polygons(vertices, indices, lengths)
    names = {index: name for name, index in statements.materials.items() if index in states[:, 2]}
    materials = read_materials(path.parent, statements.libraries, set(names.values()))
    has_textures = any(material.texture for material in materials.values())
    # A corner without texture coordinates has the index -1.
    uv = np.vstack([np.nan_to_num(_parse_rows(statements.uv if has_textures else [], 2, min_length=1)), (0, 0)])
    meshes = []
    for index, name in names.items():
        rows = triangles[states[polygons, 2] == index]
        corners, material = take_rows(vertices, indices[rows]), materials.get(name, Material())
        if material.texture and (uv_indices[rows] >= 0).any():
            # Exporters write an arbitrary diffuse colour with a texture, often grey or black, so it is ignored.
            corner_uv = uv[uv_indices[rows]] * material.uv_scale + material.uv_offset
            meshes.append(create_mesh(corners, None, corner_uv, material.texture))
        else:
            meshes.append(create_mesh(corners, material.colour if colours is None else colours[indices[rows]]))
    return MeshFile(meshes)


def _estimate_face_count(content: bytes) -> int:
    """Count the faces, and sample how many triangles each has."""
    offsets = range(0, len(content), len(content) // _SAMPLE_COUNT + 1)
    matches = filter(None, (_FACE_LINE.search(content, offset, offset + _SAMPLE_BYTES) for offset in offsets))
    counts = sorted(len(match[1].split()) - 2 for match in matches) or [1]
    return content.count(b"\nf ") * counts[len(counts) // 2]


def _collect_statements(content: bytes) -> _Statements:
    statements, material = _Statements(), 0
    for keyword, rest in split_statements(content):
        match keyword:
            case "v":
                statements.positions.append(rest)
            case "f":
                statements.faces.append(rest)
                statements.states += len(statements.positions), len(statements.uv), material
            case "vt":
                statements.uv.append(rest)
            case "usemtl":
                material = statements.materials.setdefault(rest.strip(), len(statements.materials))
            case "mtllib":
                statements.libraries.append(rest.strip())
            case "surf":
                raise InputError("has free-form surfaces; export it as polygons.")
    return statements


def _count_words(text: str) -> Ints:
    """Return the number in each line. Every line ends with a line feed."""
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8)
    is_space = codes <= ord(" ")
    word_ends = np.flatnonzero(is_space[1:] > is_space[:-1])
    return np.diff(np.searchsorted(word_ends, np.flatnonzero(codes == ord("\n"))), prepend=0)


def _parse_numbers(text: str, dtype: type) -> tuple[Floats, Ints]:
    """Return the numbers of all lines in sequence, and how many each line has."""
    values: Floats = np.fromstring(text, dtype, sep=" ")
    lengths = _count_words(text)
    if len(values) != lengths.sum():
        raise ValueError("a value is not a number")
    return values, lengths


def _join_rows(rows: list[str]) -> str:
    return re.sub("#.*", "", "\n".join([*rows, ""]))


def _parse_rows(rows: list[str], column_count: int, min_length: int) -> Floats:
    """Return (row_count, column_count), with NaN where a row is shorter."""
    values, lengths = _parse_numbers(_join_rows(rows), float)
    if (lengths < min_length).any():
        raise ValueError("a vertex lacks a coordinate")
    columns = np.arange(column_count)
    indices = np.where(columns < lengths[:, None], (lengths.cumsum() - lengths)[:, None] + columns, -1)
    return np.append(values, np.nan)[indices]


def _parse_faces(rows: list[str], states: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the vertex and texture indices of all corners in sequence, from 0, and each face's number of corners."""
    lengths = _count_words(text := _join_rows(rows))
    values, value_counts = _parse_numbers(text.replace("//", "/0/").replace("/", " "), int)
    if lengths.min() < 1 or (value_counts % lengths).any():
        raise ValueError("a face's corners differ in form")
    widths = np.repeat(value_counts // lengths, lengths)
    starts = widths.cumsum() - widths
    numbers = np.column_stack([values[starts], np.where(widths > 1, np.append(values, 0)[starts + 1], 0)]).astype(int)
    indices, uv_indices = np.where(numbers < 0, numbers + states[:, :2].repeat(lengths, axis=0), numbers - 1).T
    return indices, uv_indices, lengths
