"""Convert whatever users pass to `predict` to views."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.views import ImageLike, Intrinsics, View, copy_buffers
from viewfold.io.bags import BAG_SUFFIXES
from viewfold.io.bit_depth import BitDepthTracker, settle_bit_depths
from viewfold.io.video import is_video, sample_frames
from viewfold.sources.annotations import ANNOTATION_SUFFIXES
from viewfold.sources.bags import split_bag_source
from viewfold.sources.directories import create_file_view
from viewfold.sources.manifest import MANIFEST_SUFFIXES
from viewfold.sources.meshes import is_render
from viewfold.sources.reading import read_views_for

type Query = ImageLike | View
type Queries = str | os.PathLike[str] | Iterable[Query] | NDArray[Any]
type SingleImage = str | os.PathLike[str] | View | Image | np.ndarray[tuple[int, int] | tuple[int, int, int], Any]
type Batch = list[Any] | tuple[Any, ...] | Iterator[Any] | NDArray[Any]

_FRAMES_PER_VIDEO = 48


def _lists_views(path: str | os.PathLike[str]) -> bool:
    name = os.fspath(path).lower()
    if name.endswith((*MANIFEST_SUFFIXES, *ANNOTATION_SUFFIXES, *BAG_SUFFIXES)) or os.path.isdir(path):  # noqa: PTH112
        return True
    return "#" in name and split_bag_source(path) is not None


def is_single(queries: Query | Queries) -> bool:
    if isinstance(queries, np.ndarray):
        return queries.ndim < 4
    if isinstance(queries, str | os.PathLike):
        return not _lists_views(queries)
    return isinstance(queries, View | Image) or not isinstance(queries, Iterable)


def convert_to_view(query: Query) -> View:
    if isinstance(query, str | os.PathLike):
        if os.fspath(query).lower().endswith(".ply"):  # A depth camera's tools join its points with faces.
            return View(depth=query, given_as=os.fspath(query), origin=os.fspath(query))
        return create_file_view(query)
    return query if isinstance(query, View) else View(query)


def convert_to_frame_view(frame: Query) -> View:
    if not is_single(frame):
        raise InputError("this takes one frame: an image or a View; call it for each frame of a batch.")
    return convert_to_view(frame)


def convert_to_views(queries: Query | Queries) -> list[View]:
    """Manifests, directories, bags and annotation files are expanded in place."""
    if isinstance(queries, bytes | dict):
        raise InputError(f"the image is of type {type(queries).__name__}; expected a path, a PIL image or an array.")
    views: list[View] = []
    items: Any = [queries] if isinstance(queries, str | os.PathLike) or is_single(queries) else queries
    for query in items:
        if isinstance(query, str | os.PathLike) and _lists_views(query):
            views += (listed := read_views_for("queries", query))
            if any(map(is_render, listed)):
                raise InputError(f"{query}: holds meshes, which are for fit and add; give images.")
        else:
            view = convert_to_view(query)
            views.append(view if isinstance(items, list | tuple | np.ndarray) else copy_buffers(view))
    return settle_bit_depths(views) if len(views) > 1 else views


def iterate_views(queries: Query | Queries) -> Iterator[View]:
    """As `convert_to_views`, but an iterator is consumed only as far as the result is."""
    if not isinstance(queries, Iterator):
        return iter(convert_to_views(queries))
    views = (view for query in queries for view in convert_to_views([query]))
    return map(BitDepthTracker().settle_view, map(copy_buffers, views))


def expand_videos(views: Iterable[View]) -> list[View]:
    """Replace each whole video by some evenly spaced frames."""
    expanded = []
    for view in views:
        if is_video(view.image) and view.time_s is None:
            times_s = sample_frames(str(view.image), _FRAMES_PER_VIDEO, lambda frame: frame[:0].copy())[0]
            expanded += [replace(view, time_s=time_s) for time_s in times_s]
        else:
            expanded.append(view)
    return expanded


def fill_intrinsics(views: Iterable[View], intrinsics: Intrinsics | None) -> Iterator[View]:
    """Give `intrinsics` to the views that have none."""
    if intrinsics is None:
        return iter(views)
    intrinsics = convert_to_camera(intrinsics)
    return (replace(view, intrinsics=intrinsics) if view.intrinsics is None else view for view in views)


def get_view_name(view: View) -> str | None:
    """Return the `image` field of the view's answer."""
    source = view.depth if view.image is None else view.image
    return view.given_as or (os.fspath(source) if isinstance(source, str | os.PathLike) else None)
