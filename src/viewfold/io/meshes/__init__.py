"""Decode mesh and CAD files into triangle meshes in the object's frame."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.io.files import read_file, translate_read_errors

if TYPE_CHECKING:
    from viewfold.io.meshes.building import MeshFile

# The module whose `parse_meshes` reads each. They are imported on demand, since trimesh takes half a second.
_MODULES = {".stl": "stl", ".obj": "obj", ".ply": "ply", ".glb": "gltf", ".gltf": "gltf", ".3mf": "three_mf"}
_MODULES |= {".step": "step", ".stp": "step"}
MESH_SUFFIXES = tuple(_MODULES)
MAX_BYTES = 2**28
COARSEN_HINT = "export it at a coarser tolerance"

# By up axis, the file's axes that become front, left and up. With y up, the front is glTF's.
_AXIS_ORDERS = {"x": (1, 2, 0), "y": (2, 0, 1), "z": (0, 1, 2)}


def is_mesh(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and os.fspath(image).lower().endswith(MESH_SUFFIXES)


def get_default_up_axis(path: Path) -> Literal["y", "z"]:
    """glTF is the only format that specifies one. CAD programs mostly use z."""
    return "y" if _MODULES.get(path.suffix.lower()) == "gltf" else "z"


def compute_upright_from_file(up_axis: str) -> Floats:
    """Return the rotation that takes `up_axis` ("x", ..., "-z") to z."""
    signs = np.array([1, -1, -1] if up_axis.startswith("-") else [1, 1, 1])
    return signs[:, None] * np.eye(3)[list(_AXIS_ORDERS[up_axis[-1]])]


def read_meshes(path: Path, up_axis: str) -> MeshFile:
    """Return a mesh for each body or material of the file, rotated so that `up_axis` becomes z."""
    with translate_read_errors(path, describe_format(path)):
        if not is_mesh(path):
            raise InputError("is not a supported mesh format; export it as STL, OBJ, PLY, GLB, 3MF or STEP.")
        if not path.is_file():
            raise InputError("no such file; check the path.")
        content = read_file(path, MAX_BYTES, COARSEN_HINT)
        module = importlib.import_module(f"{__name__}.{_MODULES[path.suffix.lower()]}")
        parsed: MeshFile = module.parse_meshes(content, path)
        meshes = [mesh for mesh in parsed.meshes if len(mesh.faces)]
        if not meshes:
            raise InputError("contains no triangles; export a triangulated surface.")
        for mesh in meshes if up_axis != "z" else ():
            mesh.vertices = mesh.vertices @ compute_upright_from_file(up_axis).T
    return parsed._replace(meshes=meshes)


def describe_format(path: Path) -> str:
    return f"a mesh in {path.suffix[1:].upper()} format"
