"""The training views that a model keeps: a few of each capture, compressed, and decoded only when drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Bools, Floats, Ints, Pixels, group_indices
from viewfold.core.executors import AnyExecutor, map_in_parallel
from viewfold.core.parallel import split_batches
from viewfold.core.poses import PoseSpace
from viewfold.core.views import View
from viewfold.detection.base import Detector, WholeImage
from viewfold.imaging.cropping import crop_image, limit_size, resize_image
from viewfold.imaging.surroundings import blur_surroundings, erase_surroundings
from viewfold.io.frames import read_frame
from viewfold.io.images import decode_jpeg, encode_jpeg
from viewfold.methods.manifolds import sample_farthest_points
from viewfold.pipeline.extraction import compute_object_mask, detect_object
from viewfold.pipeline.label_map import Capture
from viewfold.pipeline.training_set import TrainingData
from viewfold.sources.meshes import create_rotated_renders, is_render

type _Jpeg = NDArray[np.uint8]

MAX_VIEWS = 72
MAX_SIDE_PX = 256
_MAX_VIEWS_WITHOUT_POSE = 12
_MAX_LISTED_IMAGES = 8  # Of each capture.
_JPEG_QUALITY = 90


@dataclass(frozen=True, eq=False)
class Keyframes:
    """A row for each view, sorted by capture. Besides the keyframes, it holds the images of listed views."""

    captures: Ints
    poses: Floats  # From the method's zero of azimuth, so that `set_zero` leaves them unchanged.
    sizes: Ints  # Width and height in the training image. The JPEG may be smaller.
    offsets: Ints  # Where each JPEG starts in `content`, and where the last one ends.
    content: NDArray[np.uint8]
    views: Ints  # Each one's index among its capture's views; -1 in a file of format 1.
    is_keyframe: Bools  # Only these are rendered from.

    @classmethod
    def from_views(
        cls,
        views: Sequence[View],
        poses: Floats,
        view_captures: Ints,
        space: PoseSpace,
        detector: Detector = WholeImage(),
        executor: AnyExecutor | None = None,
        captures: Sequence[Capture] = (),
    ) -> Keyframes:
        """Views without a colour or grey image are skipped. captures: of the views, if they have listed views."""
        has_image = np.array([view.image is not None for view in views])
        groups = group_indices(view_captures)
        is_listed, is_suspect, is_keyframe = np.zeros((3, len(views)), bool)
        for group, capture in zip(groups, captures, strict=False):
            is_listed[group[[each.view for each in capture.listed_views[:_MAX_LISTED_IMAGES]]]] = True
            is_suspect[group[[each.view for each in capture.listed_views if each.kind == "suspect"]]] = True
        for group in groups:
            eligible = group[has_image[group] & ~is_suspect[group]]
            is_keyframe[eligible[_select_keyframes(space, poses[eligible])]] = True
        rows = np.flatnonzero(is_keyframe | (is_listed & has_image))
        tasks = (([views[row] for row in rows[batch]], detector) for batch in split_batches(len(rows), 32))
        encoded = list(chain.from_iterable(map_in_parallel(_encode_views, tasks, executor, 4)))
        sizes = np.array([size for size, _ in encoded], np.int32).reshape(-1, 2)
        jpegs = _pack_jpegs([jpeg for _, jpeg in encoded])
        view_indices = rows - np.searchsorted(view_captures, view_captures[rows])
        return cls(view_captures[rows], poses[rows], sizes, *jpegs, view_indices, is_keyframe[rows])

    @classmethod
    def from_training_data(cls, data: TrainingData) -> Keyframes:
        loader, space = data.loader, data.label_map.space
        captures = data.label_map.captures[-1 - data.view_captures[-1] :]
        return cls.from_views(
            loader.views, data.poses, data.view_captures, space, loader.extractor.detector, loader.executor, captures
        )

    def concatenate(self, other: Keyframes, capture_count: int) -> Keyframes:
        """The other's capture indices are shifted by `capture_count`."""
        return Keyframes(
            np.append(self.captures, other.captures + capture_count),
            np.vstack([self.poses, other.poses]),
            np.vstack([self.sizes, other.sizes]),
            np.append(self.offsets, other.offsets[1:] + len(self.content)),
            np.append(self.content, other.content),
            np.append(self.views, other.views),
            np.append(self.is_keyframe, other.is_keyframe),
        )

    def remove_captures(self, is_removed: Bools) -> Keyframes:
        rows = np.flatnonzero(~is_removed[self.captures]).tolist()
        captures = (np.cumsum(~is_removed) - 1)[self.captures[rows]]
        jpegs = _pack_jpegs(list(map(self._get_jpeg, rows)))
        return Keyframes(captures, self.poses[rows], self.sizes[rows], *jpegs, self.views[rows], self.is_keyframe[rows])

    def get_capture_rows(self, capture: int) -> Ints:
        """Return the rows of a capture's keyframes."""
        rows = np.arange(*np.searchsorted(self.captures, [capture, capture + 1]))
        return rows[self.is_keyframe[rows]]

    def find_row(self, capture: int, view: int) -> int | None:
        return next(iter(np.flatnonzero((self.captures == capture) & (self.views == view)).tolist()), None)

    def get_median_size(self, rows: Ints) -> tuple[int, int]:
        width, height = np.median(self.sizes[rows], axis=0).round().astype(int).tolist()
        return width, height

    def decode_image(self, row: int) -> Pixels:
        return decode_jpeg(self._get_jpeg(row))

    def _get_jpeg(self, row: int) -> _Jpeg:
        return self.content[self.offsets[row] : self.offsets[row + 1]]


def _select_keyframes(space: PoseSpace, poses: Floats) -> Ints:
    """Return one view at each of some well-spread poses; without poses, some evenly spaced views."""
    if not space.has_pose or not len(poses):
        return np.arange(0, len(poses), max(math.ceil(len(poses) / _MAX_VIEWS_WITHOUT_POSE), 1))
    targets = poses if len(poses) <= MAX_VIEWS else sample_farthest_points(poses, MAX_VIEWS, space.cover)
    return np.unique(space.compute_chords(targets, poses).round(6).argmin(axis=1))


def _encode_views(views: Sequence[View], detector: Detector) -> list[tuple[Sequence[int], _Jpeg]]:
    """Return the size and the JPEG of each view's box, with its own aspect ratio and without the background."""
    encoded = []
    for view in views:
        if is_render(view):  # Training renders differ in light and colour, which would flicker.
            [view] = create_rotated_renders(view, np.zeros(1))
        frame = read_frame(replace(view, depth=None), with_mask=True)
        assert frame.colour is not None
        image = frame.colour
        size: Sequence[int] = image.shape[1::-1]
        detection = detect_object(detector, frame, view)
        mask = compute_object_mask(detector, frame, view, detection) if detection else None
        # A video's frames were preloaded with the detector's mask as their own.
        is_mask_estimated = frame.alpha is None or view.time_s is not None
        is_mask_exact = mask is not None and not (is_mask_estimated and detector.has_loose_masks)
        if mask is not None and is_mask_exact:
            image = erase_surroundings(image, mask)
        if detection and detection.box is not None:
            size = limit_size([round(side) for side in detection.box[2:]], 2 * max(image.shape))
            image = crop_image(image, detection.box, max(limit_size(size, MAX_SIDE_PX)))
            mask = None if mask is None else crop_image(mask, detection.box, len(image))
        image = resize_image(image, *limit_size(size, MAX_SIDE_PX))
        encoded.append((size, encode_jpeg(image if is_mask_exact else blur_surroundings(image, mask), _JPEG_QUALITY)))
    return encoded


def _pack_jpegs(jpegs: list[_Jpeg]) -> tuple[Ints, _Jpeg]:
    return np.cumsum([0, *map(len, jpegs)]), np.concatenate([np.zeros(0, np.uint8), *jpegs])
