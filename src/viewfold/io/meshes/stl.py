"""STL, as text or binary."""

import io
from pathlib import Path

from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

from viewfold.core.errors import InputError
from viewfold.io.meshes.building import MeshFile, check_face_count, create_mesh

_HEADER_BYTES, _FACE_BYTES = 84, 50


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    face_count = int.from_bytes(content[80:_HEADER_BYTES], "little")
    size = _HEADER_BYTES + _FACE_BYTES * face_count
    if 0 <= len(content) - size <= size // 2:  # Some exporters append bytes. As a count, text is far too large.
        check_face_count(face_count)
        loaded = load_stl_binary(io.BytesIO(content[:size]))
    elif b"endsolid" in content[-1000:].lower():
        loaded = load_stl_ascii(io.BytesIO(content.decode("ascii", "replace").replace("\r", "\n").encode()))
    else:
        raise InputError("is truncated or not a mesh in STL format; export it again.")
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return MeshFile([create_mesh(solid["vertices"].reshape(-1, 3, 3)) for solid in solids])
