"""Select the reader for the user's data."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.views import View, add_origin, copy_buffers
from viewfold.imaging.cropping import crop_at_image_scale
from viewfold.io.bit_depth import settle_bit_depths
from viewfold.io.frames import read_view_image
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.io.meshes import is_mesh
from viewfold.io.video import is_video
from viewfold.sources.annotations import ANNOTATION_SUFFIXES, read_annotations
from viewfold.sources.bags import read_bag, split_bag_source
from viewfold.sources.bop import bop_mesh_views, is_bop, is_bop_scene, read_bop_scene
from viewfold.sources.datasets import read_dataset
from viewfold.sources.directories import create_file_view, is_depth, label_from_path, read_directory
from viewfold.sources.manifest import MANIFEST_SUFFIXES, read_manifest
from viewfold.sources.meshes import PoseRange, create_mesh_views

type Data = str | os.PathLike[str] | Sequence[View]
# Of an annotated directory, these take the training split, the test split, and every image without its annotations.
type Purpose = Literal["training", "testing", "queries"]

_EXPECTED = "expected a manifest (.csv), a directory, an image, video or mesh file, or a list of Views"


def read_views(data: Data, poses: PoseRange | None = None, *, leaving_out: Iterable[object] = ()) -> list[View]:
    """Return the views in a manifest, directory, data set, image, video, bag, mesh or sequence, in order.

    Images need not exist yet. poses: where meshes are rendered. leaving_out: files to skip in a directory.
    """
    return read_views_for("training", data, poses, leaving_out)


def read_views_for(
    purpose: Purpose, data: Data, poses: PoseRange | None = None, leaving_out: Iterable[object] = ()
) -> list[View]:
    if not isinstance(poses, PoseRange | None):
        raise InputError(f"poses is {poses!r}; expected a viewfold.PoseRange.")
    if isinstance(data, str | os.PathLike) and is_bop(data):
        return bop_mesh_views(data, poses)
    excluded = {Path(file).resolve() for file in leaving_out if isinstance(file, str | os.PathLike)}
    is_path = isinstance(data, str | os.PathLike)
    entries = _read_path(os.fspath(data), excluded, purpose) if is_path else _validate_views(data)  # type: ignore[arg-type]
    if poses and not any(is_mesh(view.image) for view in entries):
        raise InputError("a range of poses applies only to meshes, and the data has none; omit it.")
    views = []
    for view in settle_bit_depths(entries):
        if is_mesh(view.image):
            views += create_mesh_views(str(view.image), view.instance, view.category, poses)
        else:
            views.append(view)
    return list(map(_split_capture_suffix, views))


def _split_capture_suffix(view: View) -> View:
    """Read the instance NAME@CAPTURE as in a file name. A view that names its capture keeps any instance name."""
    instance, separator, capture = (part.strip() for part in str(view.instance).partition("@"))
    has_suffix = instance and separator and not view.capture
    return replace(view, instance=instance, capture=capture or None) if has_suffix else view


def read_object_image(view: View) -> Pixels:
    """Return the view's box, or its whole image, at the image's original scale."""
    try:
        return crop_at_image_scale(read_view_image(view)[0], view.box)
    except InputError as error:
        raise add_origin(error, view) from error


def _validate_views(data: Sequence[View]) -> list[View]:
    if not isinstance(data, Iterable):
        raise InputError(f"data is of type {type(data).__name__}; {_EXPECTED}.")
    views = []
    for index, view in enumerate(data):
        if not isinstance(view, View):
            raise InputError(f"item {index} of data is of type {type(view).__name__}; {_EXPECTED}.")
        views.append(view if isinstance(data, Sequence) else copy_buffers(view))
    return views


def _read_path(source: str, excluded: set[Path], purpose: Purpose) -> list[View]:
    if views := read_dataset(source):
        return views
    if bag := split_bag_source(source):
        return read_bag(*bag)
    path, is_directory = Path(source), os.path.isdir(source)  # noqa: PTH112 (Path treats "" as ".")
    if is_directory and is_bop_scene(path):
        return read_bop_scene(path)
    may_be_annotated = purpose != "queries" if is_directory else path.suffix.lower() in ANNOTATION_SUFFIXES
    if may_be_annotated and (views := read_annotations(path, is_held_out=purpose != "training")):
        return views
    if is_directory:
        return read_directory(path, excluded)
    if path.suffix.lower() in MANIFEST_SUFFIXES:
        return read_manifest(path)
    if path.suffix.lower() in IMAGE_SUFFIXES or is_depth(path):
        return [create_file_view(source)]
    if is_video(path) or is_mesh(path):
        return [label_from_path(create_file_view(path), path, ())[0]]
    if not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"{source}: no such file or directory; check the path.")
    raise InputError(f"{source}: is not a supported file type; save it as CSV, PNG, JPEG, MP4, or a mesh such as STL.")
