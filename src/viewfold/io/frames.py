"""Decode a view's pixels, whether its image is a still image or a frame of a video."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from viewfold.core.arrays import Pixels
from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.views import Frame, UnreadableImage, View
from viewfold.io.depth import format_size, read_depth
from viewfold.io.images import read_mask, read_oriented_image
from viewfold.io.orientation import UPRIGHT, orient_intrinsics
from viewfold.io.video import is_video, read_frames_at


def read_view_image(view: View) -> tuple[Pixels, Pixels | None]:
    """Return the colour and alpha, as `read_image` does."""
    return _read_oriented_view(view)[:2]


def _read_oriented_view(view: View) -> tuple[Pixels, Pixels | None, int]:
    if view.image is None:
        raise InputError("the view has no colour or grey image; give one.")
    if not is_video(view.image):
        return read_oriented_image(view.image, view.bit_depth)
    [frame] = read_frames_at(str(view.image), [_require_time_s(view)])
    return np.asarray(frame), None, UPRIGHT


def read_video_frames(views: Sequence[View]) -> Iterator[tuple[int, Pixels | UnreadableImage]]:
    """Yield the index and the pixels of each view that is a frame of a video. Each file is decoded once."""
    frames_by_path = defaultdict(list)
    for index, view in enumerate(views):
        if is_video(view.image):
            frames_by_path[os.fspath(view.image)].append((_require_time_s(view), index))  # type: ignore[arg-type]
    for path, frames in frames_by_path.items():
        times_s, indices = zip(*sorted(frames), strict=True)
        yield from zip(indices, read_frames_at(path, times_s), strict=True)


def _require_time_s(view: View) -> float:
    if view.time_s is None:
        raise InputError(f"{view.image}: is a video; use `track`, or give one frame: an image, or a time_s.")
    return view.time_s


def read_frame(view: View, with_mask: bool = False) -> Frame:
    """Return upright, C-contiguous pixels. Arrays that already have this form are not copied.

    with_mask: the view's mask, if it has one, replaces the alpha: 255 on the object and 0 elsewhere.
    """
    if view.image is None and view.depth is None:
        raise InputError("the view has neither an image nor depth; give one of them.")
    colour, alpha, orientation = (None, None, UPRIGHT) if view.image is None else _read_oriented_view(view)
    shape = None if colour is None else colour.shape[:2]
    intrinsics = None if view.intrinsics is None else convert_to_camera(view.intrinsics)
    depth_m = cloud_from_camera = None
    if view.depth is not None:
        depth = read_depth(view.depth, view.depth_scale, intrinsics, shape, orientation)
        cloud_colour, _, depth_m, intrinsics, cloud_from_camera = depth
        assert depth_m is not None
        colour = cloud_colour if colour is None else colour
        shape = depth_m.shape
    elif intrinsics and shape:
        intrinsics = orient_intrinsics(intrinsics, orientation, shape)
    if intrinsics and intrinsics.size and shape:
        intrinsics.check_image_size(*shape)
    if with_mask and view.mask is not None and shape:
        alpha = read_mask(view.mask, orientation, shape) * np.uint8(255)
        if alpha.shape != shape:
            sizes = f"the mask is {format_size(alpha.shape)}, its image {format_size(shape)}"
            raise InputError(f"{sizes}; give a mask of the whole image.")
    return Frame(colour, alpha, depth_m, intrinsics, cloud_from_camera)
