"""3MF: the build's objects and their components, with the colours of the materials extension."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.io.meshes import COARSEN_HINT, MAX_BYTES
from viewfold.io.meshes.building import MeshFile, check_face_count, create_mesh, take_rows

_UNITS: dict[str, tuple[Any, float]] = {  # viewfold's unit, and how many of those the file's is.
    "micron": ("mm", 0.001),
    "millimeter": ("mm", 1),
    "centimeter": ("cm", 1),
    "meter": ("m", 1),
    "inch": ("in", 1),
    "foot": ("in", 12),
}
_PATH_ATTRIBUTE = "{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path"
_MAX_COMPONENT_COUNT = 100_000
_UNPAINTED_COLOUR = (179, 179, 179)  # Of triangles without a colour, beside others that have one.


class _Body(NamedTuple):
    corners: Floats
    colours: Floats | None


class _Package:
    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._entries = {f"/{entry.filename.lower()}": entry for entry in self._archive.infolist()}
        if (
            sum(each.file_size for name, each in self._entries.items() if name.endswith((".model", ".rels")))
            > MAX_BYTES
        ):
            raise InputError(f"unpacks to over {MAX_BYTES // 2**20} MiB; {COARSEN_HINT}.")
        self._roots: dict[str, ElementTree.Element] = {}
        self._resources: dict[str, dict[str, ElementTree.Element]] = {}
        self._bodies: dict[ElementTree.Element, _Body] = {}
        self._component_count = 0

    def read_part(self, name: str) -> ElementTree.Element:
        if name not in self._roots:
            if not name.lower().endswith((".model", ".rels")):
                raise ValueError(f"{name} is not a model")
            root = ElementTree.fromstring(self._archive.read(self._entries[f"/{name.lower().lstrip('/')}"]))
            self._roots[name] = root
            self._resources[name] = {each.attrib["id"]: each for each in root.iterfind("{*}resources/*[@id]")}
        return self._roots[name]

    def list_bodies(self, part: str, item: ElementTree.Element, matrix: Floats) -> Iterator[tuple[_Body, Floats]]:
        """Yield the meshes below a build item or a component, each with its 4x4 transform of row vectors."""
        self._component_count += 1
        if self._component_count > _MAX_COMPONENT_COUNT:
            raise InputError(f"has over {_MAX_COMPONENT_COUNT:,} components; export fewer.")
        part = item.get(_PATH_ATTRIBUTE, part)
        self.read_part(part)
        element, local = self._resources[part][item.attrib["objectid"]], np.eye(4)
        if "transform" in item.attrib:
            local[:, :3] = np.array(item.attrib["transform"].split(), float).reshape(4, 3)
        if element.get("type", "model") != "model":  # Such as a printer's support.
            return
        if element.find("{*}mesh") is not None:
            if element not in self._bodies:
                self._bodies[element] = _parse_body(element, self._resources[part])
            yield self._bodies[element], local @ matrix
        for component in element.iterfind("{*}components/{*}component"):
            yield from self.list_bodies(part, component, local @ matrix)


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    package = _Package(content)
    relationships = package.read_part("_rels/.rels")
    [part] = [each.attrib["Target"] for each in relationships if each.attrib["Type"].endswith("/3dmodel")]
    root = package.read_part(part)
    units, scale = _UNITS[root.get("unit", "millimeter")]
    scaling = np.diag([scale, scale, scale, 1.0])
    bodies = [each for item in root.iterfind("{*}build/{*}item") for each in package.list_bodies(part, item, scaling)]
    check_face_count(sum(len(body.corners) for body, _ in bodies))
    meshes = [create_mesh(body.corners @ matrix[:3, :3] + matrix[3, :3], body.colours) for body, matrix in bodies]
    return MeshFile(meshes, units)


def _parse_body(element: ElementTree.Element, resources: dict[str, ElementTree.Element]) -> _Body:
    if element.find("{*}mesh/{*}beamlattice") is not None:
        raise InputError("has a beam lattice; export it as triangles.")
    points = [(each.get("x"), each.get("y"), each.get("z")) for each in element.iterfind("{*}mesh/{*}vertices/*")]
    triangles = element.findall("{*}mesh/{*}triangles/*")
    faces = np.array([(each.get("v1"), each.get("v2"), each.get("v3")) for each in triangles], int).reshape(-1, 3)
    corners = take_rows(np.array(points, float).reshape(-1, 3), faces)
    groups = [each.get("pid", element.get("pid")) for each in triangles]
    if not any(groups):
        return _Body(corners, None)
    palettes = {group: _parse_palette(resources[group]) for group in set(groups) if group}
    colours = []
    for triangle, group in zip(triangles, groups, strict=True):
        first = triangle.get("p1", element.get("pindex", "0"))
        indices = first, triangle.get("p2", first), triangle.get("p3", first)
        colours.append([palettes[group][int(index)] if group else _UNPAINTED_COLOUR for index in indices])
    return _Body(corners, np.array(colours))


def _parse_palette(group: ElementTree.Element) -> list[tuple[int, ...]]:
    kind = group.tag.rpartition("}")[2]
    if kind not in ("basematerials", "colorgroup"):
        raise InputError(f"is painted with a {kind[:40]}, which viewfold does not read; export it as GLB or STL.")
    return [tuple(bytes.fromhex((each.get("color") or each.attrib["displaycolor"])[1:7])) for each in group]
