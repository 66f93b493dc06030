"""glTF and GLB. trimesh decodes them; this module refuses what it would skip, and applies the materials."""

import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import trimesh
from PIL.Image import Image

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.io.meshes.building import MeshFile, check_face_count, create_mesh, take_rows
from viewfold.io.meshes.references import decode_texture, read_reference

type _Tree = dict[str, Any]

_JSON_OFFSET = 20
_TRIANGLES = 4
_INSTANCING = "EXT_mesh_gpu_instancing"
_HANDLED_PREFIXES = (
    "KHR_materials_",
    "KHR_lights_",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    "EXT_texture_webp",
)


class _Resolver(trimesh.resolvers.FilePathResolver):
    def get(self, name: str) -> bytes:
        return read_reference(Path(self.parent), unquote(name), "file")[0]


def parse_meshes(content: bytes, path: Path) -> MeshFile:
    is_binary = content.startswith(b"glTF")
    end = _JSON_OFFSET + int.from_bytes(content[12:16], "little")
    tree = json.loads(content[_JSON_OFFSET:end] if is_binary else content)
    _check_supported(tree)
    _expose_attributes(tree)
    text = json.dumps(tree).encode()
    if is_binary:
        text += b" " * (-len(text) % 4)
        size = _JSON_OFFSET + len(text) + len(content) - end
        text = b"".join([content[:8], struct.pack("<II", size, len(text)), b"JSON", text, content[end:]])
    scene = trimesh.load_scene(io.BytesIO(text), "glb" if is_binary else "gltf", _Resolver(str(path)), process=False)
    nodes = [(scene.geometry[name], matrix) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    nodes = [(mesh, matrix) for mesh, matrix in nodes if isinstance(mesh, trimesh.Trimesh)]
    check_face_count(sum(len(mesh.faces) for mesh, _ in nodes))  # A small assembly may use one part many times.
    textures: dict[int, Image] = {}
    return MeshFile([_convert_mesh(tree, mesh, matrix, textures) for mesh, matrix in nodes], "m")


def _list_primitives(tree: _Tree) -> list[_Tree]:
    return [primitive for mesh in tree.get("meshes", ()) for primitive in mesh["primitives"]]


def _check_supported(tree: _Tree) -> None:
    unsupported = [name for name in tree.get("extensionsRequired", ()) if not name.startswith(_HANDLED_PREFIXES)]
    unsupported += [_INSTANCING for node in tree.get("nodes", ()) if _INSTANCING in node.get("extensions", ())]
    if unsupported:
        raise InputError(f"needs the extension {unsupported[0][:60]}; export it without compression or instancing.")
    corner_count = 0
    for primitive in _list_primitives(tree):
        indices = [*primitive["attributes"].values(), *([primitive["indices"]] if "indices" in primitive else [])]
        accessors = [tree["accessors"][index] for index in indices]
        if any("sparse" in accessor or "bufferView" not in accessor for accessor in accessors):
            raise InputError("has sparse accessors; export it without them.")
        corner_count += accessors[-1]["count"] * (primitive.get("mode", _TRIANGLES) >= _TRIANGLES)
    check_face_count(corner_count // 3)


def _expose_attributes(tree: _Tree) -> None:
    """Name each material by its index, and rename attributes so that trimesh passes on those that are needed."""
    for index, material in enumerate(tree.get("materials", ())):
        material["name"] = str(index)
    for primitive in _list_primitives(tree):
        attributes = primitive["attributes"]
        if "COLOR_0" in attributes:
            attributes["_COLOUR"] = attributes.pop("COLOR_0")
        if "material" in primitive and (reference := _get_texture_reference(tree["materials"][primitive["material"]])):
            number = _get_transform(reference).get("texCoord", reference.get("texCoord", 0))
            attributes["TEXCOORD_0"] = attributes[f"TEXCOORD_{number}"]


def _get_texture_reference(material: _Tree) -> _Tree | None:
    glossy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    return glossy.get("diffuseTexture") or material.get("pbrMetallicRoughness", {}).get("baseColorTexture")


def _get_transform(reference: _Tree) -> _Tree:
    return reference.get("extensions", {}).get("KHR_texture_transform", {})


def _convert_mesh(tree: _Tree, mesh: Any, matrix: Floats, textures: dict[int, Image]) -> trimesh.Trimesh:
    """textures: those that are decoded already, by index."""
    corners = take_rows(trimesh.transform_points(mesh.vertices, matrix), mesh.faces)
    colours = uv = texture = None
    if (values := mesh.vertex_attributes.get("_COLOUR")) is not None:
        colours = values[mesh.faces, :3] / (1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max)
    if material := getattr(mesh.visual, "material", None):
        definition = tree["materials"][int(material.name)]
        factor = np.ones(3) if material.baseColorFactor is None else material.baseColorFactor[:3] / 255
        factor = np.array(definition.get("pbrMetallicRoughness", {}).get("baseColorFactor", factor)[:3], float)
        colours = factor if colours is None else factor * colours
        if reference := _get_texture_reference(definition):
            if (index := reference["index"]) not in textures:
                textures[index] = _decode_texture(tree, index, material.baseColorTexture)
            uv, texture = _transform_uv(mesh.visual.uv, _get_transform(reference))[mesh.faces], textures[index]
    return create_mesh(corners, None if colours is None else _convert_linear_to_srgb(colours), uv, texture)


def _decode_texture(tree: _Tree, index: int, image: Image | None) -> Image:
    if image is None:
        source = tree["textures"][index].get("source")
        uri = "" if source is None else tree["images"][source].get("uri", "")
        name = unquote(uri) if uri and not uri.startswith("data:") else index
        raise InputError(f"its texture {name!r} is missing or unreadable; export the mesh with PNG or JPEG textures.")
    return decode_texture(image)


def _transform_uv(uv: Floats, transform: _Tree) -> Floats:
    """In `uv` and the result v is up, and in `transform` down."""
    cosine, sine = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    scaled = (uv * (1, -1) + (0, 1)) * transform.get("scale", 1)
    return (scaled @ [[cosine, -sine], [sine, cosine]] + transform.get("offset", 0)) * (1, -1) + (0, 1)


def _convert_linear_to_srgb(linear: Floats) -> Floats:
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * abs(linear) ** (1 / 2.4) - 0.055)
