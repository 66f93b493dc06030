"""STEP, which Open CASCADE tessellates. It needs the extra `cad`."""

from pathlib import Path

from viewfold.core.errors import InputError, require_extra
from viewfold.io.meshes import gltf
from viewfold.io.meshes.building import MeshFile

_TOLERANCE_MM, _TOLERANCE_RAD = 0.05, 0.25
_MILLIMETRES_PER_METRE = 1000


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    if b"END-ISO-10303-21" not in content:
        raise InputError("is truncated or not a STEP file; export it again, or as a mesh such as STL.")
    with require_extra("cad", "reading STEP"):
        import cascadio
    if not (converted := cascadio.load(content, "step", _TOLERANCE_MM, _TOLERANCE_RAD)):
        raise InputError("contains no surface that can be tessellated; export it again, or as a mesh such as STL.")
    meshes = gltf.parse_meshes(converted, path).meshes
    for mesh in meshes:
        mesh.vertices = mesh.vertices * _MILLIMETRES_PER_METRE
    return MeshFile(meshes, "mm")
