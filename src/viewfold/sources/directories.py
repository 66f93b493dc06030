"""Read a directory laid out as DATA/[<category>/]<instance>[@<capture>]/<files>, and pair the files of each view."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from viewfold.core.errors import InputError, create_read_error
from viewfold.core.text import get_natural_sort_key, normalise_name
from viewfold.core.views import View
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.io.meshes import MESH_SUFFIXES, is_mesh
from viewfold.io.point_clouds import is_cloud
from viewfold.io.video import COMMON_VIDEO_SUFFIXES, VIDEO_SUFFIXES, is_video

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *MESH_SUFFIXES)
_SUFFIXES = (*MEDIA_SUFFIXES, ".pcd", ".npy")
_UNSUPPORTED_SUFFIXES = (  # Rejected, since skipping such a file could silently omit an object.
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".exr", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
    *(".ogv", ".iges", ".igs", ".fbx"),
)
_CONVERTED_SUFFIXES = (*COMMON_VIDEO_SUFFIXES, ".stl", ".obj", ".ply", ".glb")
_ORIGINAL_SUFFIXES = {*VIDEO_SUFFIXES, *MESH_SUFFIXES} - {*_CONVERTED_SUFFIXES}  # Skipped beside a converted copy.
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")  # Metadata of archives, network drives and desktops.
_IMAGE_DIRECTORIES = {"rgb", "color", "colour", "image", "images"}
_SIDECAR_DIRECTORIES = {"depth": "depth", "depths": "depth", "mask": "mask", "masks": "mask"}  # To fields of a View.

_ROLE = r"(?P<role>depth|depthcrop|mask|maskcrop|crop|rgb|colou?r)"
_TRAILING_ROLE = re.compile(rf"(?P<base>.*)[-_. ]{_ROLE}", re.DOTALL)
_INNER_ROLE = re.compile(rf"(?P<base>.*)[-_. ]{_ROLE}(?P<number>[-_. ]\d[-_.\d]*)", re.DOTALL)
_LEADING_ROLE = re.compile(rf"{_ROLE}[-_. ]?(?P<base>\d*)")  # Only before digits: depth_gauge.png is a colour image.
_IMAGE_ROLES = ("", "rgb", "color", "colour")


class _MediaFile(NamedTuple):
    path: Path
    parents: tuple[str, ...]  # The directories below the root that name it; not rgb/ and those beside it.
    sidecar_field: str | None  # "depth" or "mask", if it is in such a directory.


def read_directory(root: Path, excluded: Collection[Path] = ()) -> list[View]:
    """Return views without poses, in natural order. Images directly in `root` are queries, and have no instance."""
    hint = f"arrange the images as {root / '[<category>/]<instance>/<files>'}, or list them in a manifest"
    files = [file for file in _walk_media(root, ()) if not (excluded and file.path.resolve() in excluded)]
    parents = {file.path: file.parents for file in files if file.sidecar_field is None}
    mesh_parents = {names for path, names in parents.items() if is_mesh(path) and not is_cloud(path)}
    paired = pair_files([path for path, names in parents.items() if not _is_texture(path, names, mesh_parents)])
    _attach_sidecars(paired, [file for file in files if file.sidecar_field], parents)
    views: list[View] = []
    previous_depth = 0
    for path, unlabelled_view in paired.items():
        view, depth = label_from_path(unlabelled_view, path, parents[path])
        if depth > 2:
            raise InputError(f"{path}: is more than two directories deep; {hint}.")
        if views and depth != previous_depth:
            raise InputError(f"{path}: is at another depth than {views[0].origin}, so its label is ambiguous; {hint}.")
        previous_depth = depth
        views.append(view)
    if not views:
        suffixes = ", ".join(_SUFFIXES).replace(".npy", "_depth.npy")
        raise InputError(f"{root}: contains no images, depth, videos or meshes; expected files ending in {suffixes}.")
    return views


def list_directory(directory: str | Path, hidden: tuple[str, ...] = (".",)) -> list[tuple[os.DirEntry[str], bool]]:
    """Return each entry whose name does not start with a prefix in `hidden`, and whether it is a directory."""
    try:
        return [(entry, entry.is_dir()) for entry in os.scandir(directory) if not entry.name.startswith(hidden)]
    except OSError as error:
        raise create_read_error(directory, error, "check its permissions and links") from error


def _walk_media(directory: Path, parents: tuple[str, ...], sidecar_field: str | None = None) -> Iterator[_MediaFile]:
    """Yield each supported file in natural order."""
    is_directory = {entry.name: is_dir for entry, is_dir in list_directory(directory, _HIDDEN_PREFIXES)}
    supported_stems = {Path(name).stem for name in is_directory if name.lower().endswith(_SUFFIXES)}
    converted_stems = {Path(name).stem for name in is_directory if name.lower().endswith(_CONVERTED_SUFFIXES)}
    for name in sorted(is_directory):
        if name.lower().endswith(_UNSUPPORTED_SUFFIXES) and Path(name).stem not in supported_stems:
            raise InputError(f"{directory / name}: unsupported format; convert it to JPEG, MP4 or STL, or move it.")
    subdirectories = {name.lower() for name in is_directory if is_directory[name]}
    is_paired = bool(subdirectories & _IMAGE_DIRECTORIES and subdirectories & _SIDECAR_DIRECTORIES.keys())
    for name in sorted(is_directory, key=get_natural_sort_key):
        path = directory / name
        if not is_directory[name]:
            is_original = path.suffix.lower() in _ORIGINAL_SUFFIXES and path.stem in converted_stems
            if name.lower().endswith(_SUFFIXES) and not is_original:
                yield _MediaFile(path, parents, sidecar_field)
        elif is_paired and name.lower() in (*_IMAGE_DIRECTORIES, *_SIDECAR_DIRECTORIES):
            yield from _walk_media(path, parents, _SIDECAR_DIRECTORIES.get(name.lower()))
        else:
            yield from _walk_media(path, (*parents, name), sidecar_field)


def _attach_sidecars(
    views: dict[Path, View], files: Sequence[_MediaFile], parents: dict[Path, tuple[str, ...]]
) -> None:
    """Give each file of a depth or mask directory to the image of its name, and check that every image has depth."""
    images = {(parents[path], _split_role(path)[0]): path for path in views} if files else {}
    hint = "give both the same name, or pair them in a manifest with image, depth and mask columns"
    for path, names, field in files:
        if (image := images.get((names, _split_role(path)[0]))) is None:
            raise InputError(f"{path}: has no image of its name in the directory beside it; {hint}.")
        if existing := getattr(views[image], str(field)):
            raise InputError(f"{path}: is a second {field} of {image.name}, beside {existing.name}; move one away.")
        views[image] = replace(views[image], **{str(field): path})  # type: ignore[arg-type]
    depth_parents = {file.parents for file in files if file.sidecar_field == "depth"}
    for path, view in views.items():
        if view.depth is None and parents[path] in depth_parents:
            raise InputError(f"{path}: has no depth of its name in the directory beside it; {hint}.")


def _is_texture(path: Path, parents: tuple[str, ...], mesh_parents: set[tuple[str, ...]]) -> bool:
    """Return whether `path` is an image beside a mesh, or in a "textures" directory beside one."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    return parents in mesh_parents or (parents[:-1] in mesh_parents and parents[-1].lower() in ("texture", "textures"))


def label_from_path(view: View, path: Path, parents: tuple[str, ...]) -> tuple[View, int]:
    """Return `view` with its category, instance and capture, and the number of names down to its instance.

    A mesh is an instance, named by its stem. A video is a capture of its directory's instance; with no directory, or
    with "@" in its stem, it is named like a directory of frames: `instance`, `instance@capture` or `@capture`.
    """
    names = list(parents)
    capture = path.stem if is_video(path) else None
    is_named_mesh = is_mesh(view.image) and names[-1:] != [path.stem]
    if is_named_mesh or (is_video(path) and ("@" in path.stem or not parents)):
        names.append(path.stem)
    if names and "@" in names[-1]:
        instance, _, suffix = names.pop().partition("@")
        if instance:
            names.append(instance)
        if capture is not None and "@" not in capture:  # A video inside a capture's directory.
            capture = f"{suffix}/{capture}"
        else:
            capture = suffix or (capture and instance)
    labels = (None, None, *names, capture)[-3:]
    category, name, capture = (label and (normalise_name(label) or label) for label in labels)
    return replace(view, instance=name, category=category, capture=capture), len(names)


def pair_files(paths: Sequence[Path]) -> dict[Path, View]:
    """Return the views in order, keyed by the image's path, or by the depth's path if there is no image."""
    # Other .npy files may contain poses or descriptors.
    paths = [path for path in paths if path.suffix.lower() != ".npy" or "depth" in _split_role(path)[1]]
    views = {path: create_file_view(path) for path in paths}
    images_by_key = defaultdict(list)
    for path, view in views.items():
        if view.image is not None and path.suffix.lower() in IMAGE_SUFFIXES:
            for base, role in {_split_role(path), (path.stem.casefold(), "")}:
                images_by_key[path.parent, base, role].append(path)
    depths = [path for path, view in views.items() if view.depth is not None]
    masks = [path for path in views if _has_role(path, "mask")]
    for field, path in [("depth", path) for path in depths] + [("mask", path) for path in masks]:
        base, role = _split_role(path)
        image_roles = ("crop", *_IMAGE_ROLES) if role.endswith("crop") else (*_IMAGE_ROLES, "crop")
        images = next(filter(None, (images_by_key[path.parent, base, image_role] for image_role in image_roles)), [])
        for image in filter(views.__contains__, images):
            if existing := getattr(views[image], field):
                raise InputError(f"{path}: is a second {field} of {image.name}, beside {existing.name}; move one away.")
            views[image] = replace(views[image], **{field: path})  # type: ignore[arg-type]
        if images:
            del views[path]
    unpaired_depths = {(path.parent, _split_role(path)[0]): path for path in depths if path in views}
    for path in masks:
        if path in views and (depth := unpaired_depths.get((path.parent, _split_role(path)[0]))):
            views[depth] = replace(views[depth], mask=views.pop(path).image)
    return views


def create_file_view(path: str | os.PathLike[str]) -> View:
    """Return the view of one depth or image file, without looking for files to pair it with."""
    name = os.fspath(path)
    return View(depth=path, given_as=name, origin=name) if is_depth(path) else View(path, given_as=name, origin=name)


def is_depth(path: str | os.PathLike[str]) -> bool:
    return is_cloud(path) or Path(path).suffix.lower() == ".npy" or _has_role(Path(path), "depth")


def _has_role(path: Path, role: str) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and _split_role(path)[1].startswith(role)


def _split_role(path: Path) -> tuple[str, str]:
    """Return the base name that a view's files share, and this file's role: ("x", "depth") for x_depth.png."""
    stem = path.stem.casefold()
    if match := _INNER_ROLE.fullmatch(stem):
        return match["base"] + match["number"], match["role"]
    match = _TRAILING_ROLE.fullmatch(stem) or _LEADING_ROLE.fullmatch(stem)
    return (match["base"], match["role"]) if match else (stem, "")
