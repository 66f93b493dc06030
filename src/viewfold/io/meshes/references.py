"""The files that a mesh refers to. Only the disk is read, so no URL is fetched."""

import io
from pathlib import Path, PureWindowsPath

from PIL import Image

from viewfold.core.errors import InputError, quote_text
from viewfold.io.files import read_file, translate_read_errors
from viewfold.io.image_files import FORMATS, check_pixel_count
from viewfold.io.meshes import MAX_BYTES


def find_reference(directory: Path, name: str) -> Path | None:
    """Exporters write Windows paths, in any case, and often those of the author's own disk."""
    written = PureWindowsPath(name.strip().strip('"'))
    if (path := directory / written.as_posix()).is_file():
        return path
    directories = (path.parent, directory, directory / "textures", directory / "Textures")
    paths = (path for each in directories if each.is_dir() for path in sorted(each.iterdir()))
    return next((path for path in paths if path.name.casefold() == written.name.casefold() and path.is_file()), None)


def read_reference(directory: Path, name: str, role: str) -> tuple[bytes, Path]:
    if (path := find_reference(directory, name)) is None:
        remedy = "put it beside the mesh, or export the mesh without it"
        raise InputError(f"its {role} {quote_text(name)} is missing; {remedy}.")
    with translate_read_errors(path):
        return read_file(path, MAX_BYTES, "make it smaller"), path


def read_texture(directory: Path, name: str) -> Image.Image:
    content, path = read_reference(directory, name, "texture")
    with translate_read_errors(path, "a texture that viewfold reads"):
        return decode_texture(Image.open(io.BytesIO(content), formats=(*FORMATS, "DDS", "TGA")))


def decode_texture(image: Image.Image) -> Image.Image:
    check_pixel_count(image)
    return image.convert("RGB")
