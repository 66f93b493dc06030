"""The material libraries of OBJ files."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError, quote_text
from viewfold.io.meshes.references import find_reference, read_reference, read_texture

_PLACEHOLDERS = ("", "none", "(null)", "default")  # What exporters write for faces without a material.
_MAP_OPTION = re.compile(r"-([a-z]+)((?:\s+(?:[-+]?[\d.]+(?:e[-+]?\d+)?|on|off|[rgbmlz])(?=\s))+)\s+")


class Material(NamedTuple):
    colour: Floats | None = None  # From 0 to 255.
    texture: Image | None = None
    uv_scale: Floats = np.ones(2)
    uv_offset: Floats = np.zeros(2)


def split_statements(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield each line's keyword and the rest. Bytes that are not UTF-8 are kept, since they may be in a file's name."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape").read()
    for line in text.replace("\\\n", " ").replace("\t", " ").split("\n"):
        yield line.lstrip().partition(" ")[::2]


def read_materials(directory: Path, libraries: Sequence[str], names: Collection[str]) -> dict[str, Material]:
    """Return the materials `names`. A file that lists no library is unpainted, whatever materials it names."""
    required = [name for name in names if name.casefold() not in _PLACEHOLDERS]
    definitions: dict[str, tuple[Path, dict[str, str]]] = {}
    for line in libraries:
        for library in [line] if find_reference(directory, line) or line.lower().count(".mtl") < 2 else line.split():
            if required or find_reference(directory, library):
                content, path = read_reference(directory, library, "material library")
                definitions |= {name: (path.parent, each) for name, each in _parse_library(content).items()}
    if libraries and (undefined := sorted(set(required) - definitions.keys())):
        problem = f"its material {quote_text(undefined[0])} is not in {quote_text(libraries[0])}"
        raise InputError(f"{problem}; export both files again, or the mesh without materials.")
    read_shared_texture = cache(read_texture)
    materials = {}
    for name in definitions.keys() & set(names):
        library_directory, statements = definitions[name]
        colour = 255 * np.resize(np.array(statements["kd"].split()[:3], float), 3) if "kd" in statements else None
        options, file_name = _split_map_options(statements.get("map_kd", ""))
        texture = read_shared_texture(library_directory, file_name) if file_name else None
        scale, offset = np.array([*options.get("s", ()), 1, 1], float), np.array([*options.get("o", ()), 0, 0], float)
        materials[name] = Material(colour, texture, scale[:2], offset[:2])
    return materials


def _parse_library(content: bytes) -> dict[str, dict[str, str]]:
    materials: dict[str, dict[str, str]] = {}
    statements: dict[str, str] = {}
    for keyword, rest in split_statements(content):
        if keyword == "newmtl":
            statements = materials[rest.strip()] = {}
        else:
            statements[keyword.lower()] = rest.strip()
    return materials


def _split_map_options(text: str) -> tuple[dict[str, list[str]], str]:
    options = {}
    while match := _MAP_OPTION.match(text):
        options[match[1]], text = match[2].split(), text[match.end() :]
    return options, text
