"""From training views to what a detector learns from: cut-outs of the objects, and the real frames that show them."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels, group_indices, sample_indices
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, map_in_threads
from viewfold.core.views import Frame, View, add_origin
from viewfold.detection.background import is_full_frame
from viewfold.detection.learned.boxes import compute_offsets, compute_sizes, convert_to_box, convert_to_corners
from viewfold.detection.learned.composites import LabelledImage
from viewfold.detection.learned.cutouts import MAX_SIDE_PX, Cutout, encode_cutout
from viewfold.detection.learned.detector import require_colour
from viewfold.detection.learned.masks import remove_specks, segment_box
from viewfold.imaging.backdrop import segment_backdrop
from viewfold.imaging.cropping import compute_box_edges, limit_size, resize_image
from viewfold.imaging.depth import split_modalities
from viewfold.io.frames import read_frame
from viewfold.pipeline.extraction import FeatureExtractor, compute_object_mask, detect_object
from viewfold.pipeline.finding.finder import CropFramings
from viewfold.pipeline.training_set import TrainingData
from viewfold.sources.meshes import get_render_mesh, is_render, render_view_cutout

_MAX_CAPTURE_CUTOUTS, _MIN_CAPTURE_CUTOUTS, _MAX_TOTAL_CUTOUTS = 300, 24, 2000
_RENDER_SIDE_PX = 112
_MAX_FRAME_COUNT, _MAX_FRAME_SIDE_PX = 64, 1280


class Materials(NamedTuple):
    cutouts: list[Cutout]
    framings: CropFramings
    frames: list[LabelledImage]


class _Outline(NamedTuple):
    """Where a view's object is in its image."""

    corners: Floats  # Tight, and in whole pixels.
    alpha: Pixels  # At the size of that box.
    crop_corners: Floats  # Of the crop that the manifolds learn from.


def collect_materials(training: TrainingData, progress: Progress) -> Materials:
    """Indices are those of the whole label map, whose last captures are those of `training`."""
    views = [training.aligned_views[row] for row in training.order]
    groups = group_indices(training.view_captures)
    captures = training.view_captures + len(training.label_map.captures) - len(groups)
    extractor = training.loader.extractor
    quota = np.clip(_MAX_TOTAL_CUTOUTS // len(groups), _MIN_CAPTURE_CUTOUTS, _MAX_CAPTURE_CUTOUTS)
    rows = np.concatenate([sample_indices(group, quota) for group in groups])
    completed = count(1)

    def cut_out_row(row: int) -> tuple[Cutout, Floats, Floats]:
        result = _cut_out_render(views[row]) if is_render(views[row]) else _cut_out_photo(views[row], extractor)
        progress("Cutting out objects", next(completed), len(rows))
        return result[0]._replace(capture=int(captures[row])), *result[1:]

    cutouts, sizes, offsets = zip(*map_in_threads(cut_out_row, rows.tolist()), strict=True)
    framings = CropFramings(captures[rows], np.diff(np.log(sizes))[:, 0], np.array(offsets))
    is_in_frame = np.isin(captures, [cutout.capture for cutout in cutouts if np.isfinite(cutout.frame_side_px)])
    classes = 1 + training.label_map.get_capture_indices()[0][captures]
    return Materials(
        list(cutouts), framings, list(_label_frames(views, np.flatnonzero(is_in_frame), classes, extractor))
    )


def read_backgrounds(views: Sequence[View]) -> list[LabelledImage]:
    """Return some of these images, which show no trained object."""
    images = (require_colour(_read_colour(views[row])) for row in sample_indices(len(views), _MAX_FRAME_COUNT))
    resized = (resize_image(image, *limit_size(image.shape[1::-1], _MAX_FRAME_SIDE_PX)) for image in images)
    return list(map(LabelledImage.from_background, resized))


def add_mask_boxes(views: Sequence[View]) -> list[View]:
    """Give each view of a whole frame that has a mask, but no box, the mask's box. Else the frame would be its crop."""
    rows = [row for row, view in enumerate(views) if view.mask is not None and view.box is None]

    def box_view(row: int) -> tuple[View, bool]:
        frame = _read_colour(views[row])
        box = cv2.boundingRect(np.asarray(frame.alpha))
        boxed = replace(views[row], box=(*box,)) if box[2] else views[row]  # type: ignore[arg-type]
        return boxed, is_full_frame(require_colour(frame), box)  # type: ignore[arg-type]

    boxed = list(views)
    if rows and np.mean([box_view(rows[index])[1] for index in sample_indices(len(rows), 9)]) > 0.5:
        for row, (view, _) in zip(rows, map_in_threads(box_view, rows), strict=True):
            boxed[row] = view
    return boxed


def _cut_out_render(view: View) -> tuple[Cutout, Floats, Floats]:
    """Return the cut-out, the size of its tight box, and the offsets from that box to the view's crop."""
    from viewfold.imaging.rendering import CROP_SCALE

    image = render_view_cutout(view, _RENDER_SIDE_PX)
    surface, _ = get_render_mesh(view)
    cutout = Cutout(0, encode_cutout(image), mesh_radius=surface.radius, is_unpainted=not surface.has_colour)
    return cutout, np.array(image.shape[1::-1]), np.array([-1, -1, 1, 1]) * (CROP_SCALE - 1) / 2


def _cut_out_photo(view: View, extractor: FeatureExtractor) -> tuple[Cutout, Floats, Floats]:
    """As `_cut_out_render`."""
    frame = _read_colour(view)
    image, outline = require_colour(frame), _find_outline(frame, view, extractor)
    left, top, right, bottom = outline.corners.astype(int)
    rgba = np.dstack([image[top:bottom, left:right], outline.alpha])
    size = compute_sizes(outline.corners)
    cutout = Cutout(0, encode_cutout(resize_image(rgba, *limit_size(size.astype(int).tolist(), MAX_SIDE_PX))))
    if is_full_frame(image, convert_to_box(outline.crop_corners)):
        cutout = cutout._replace(frame_side_px=float(size.max()) * _choose_frame_scale(image, float(size.max())))
    return cutout, size, compute_offsets(outline.corners, outline.crop_corners)


def _choose_frame_scale(image: Pixels, side_px: float) -> float:
    """Return the scale of the first level of the pyramid at which an object, and its frame, are small enough."""
    excess = max(side_px / (1.25 * MAX_SIDE_PX), max(image.shape) / (2 * _MAX_FRAME_SIDE_PX), 1)
    return 2.0 ** -np.ceil(np.log2(excess))


def _find_outline(frame: Frame, view: View, extractor: FeatureExtractor) -> _Outline:
    image = require_colour(frame)
    height, width = image.shape[:2]
    detector = extractor.detector
    detection = detect_object(detector, frame, view)
    assert detection  # The manifolds were fitted to this view.
    crop_corners = convert_to_corners(detection.box or (0, 0, width, height))
    edges = compute_box_edges(convert_to_box(crop_corners), height, width)
    left, top, right, bottom = inside = np.clip(edges, 0, (width, height, width, height))
    mask = compute_object_mask(detector, frame, view, detection)
    if mask is not None and (frame.alpha is not None or not detector.has_loose_masks):
        alpha: Pixels | None = np.ascontiguousarray(mask[top:bottom, left:right])
    elif view.depth is not None and extractor.cropper.camera and tuple(inside) == edges:
        alpha = _segment_by_depth(view, extractor, right - left, bottom - top)
    elif view.box is not None and is_full_frame(image, view.box):
        alpha = None
    else:
        alpha = segment_backdrop(np.ascontiguousarray(image[top:bottom, left:right]))
        alpha = None if alpha is None else remove_specks(alpha)
    if alpha is None or alpha.max() < 128:
        alpha = segment_box(image, inside.astype(float))
    x, y, box_width, box_height = cv2.boundingRect((alpha > 127).view(np.uint8))
    corners = convert_to_corners((left + x, top + y, box_width, box_height))
    return _Outline(corners, alpha[y : y + box_height, x : x + box_width], crop_corners)


def _segment_by_depth(view: View, extractor: FeatureExtractor, width: int, height: int) -> Pixels | None:
    """Return the mask of the view's depth patch, at the size of its crop."""
    _, patch = split_modalities(extractor.crop(view)[0])
    assert patch is not None
    closed = cv2.morphologyEx(patch[..., 1], cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))  # Highlights have no depth.
    return remove_specks(np.asarray(cv2.resize(closed, (width, height)), np.uint8))


def _label_frames(
    views: Sequence[View], rows: Ints, classes: Ints, extractor: FeatureExtractor
) -> Iterator[LabelledImage]:
    """Yield some of the frames that these rows are in, each with all of its views' objects."""
    rows_by_frame: dict[Hashable, list[int]] = defaultdict(list)
    for row in rows.tolist():
        image = views[row].image
        key = os.path.realpath(image) if isinstance(image, str | os.PathLike) else id(image)
        rows_by_frame[key, views[row].time_s].append(row)
    groups = list(rows_by_frame.values())

    def label_frame(group: list[int]) -> LabelledImage:
        outlines = [_find_outline(_read_colour(views[row]), views[row], extractor) for row in group]
        image = require_colour(_read_colour(views[group[0]]))
        labelled = LabelledImage.from_background(image)
        for row, (corners, alpha, _) in zip(group, outlines, strict=True):
            left, top, right, bottom = corners.astype(int)
            labelled.regions[top:bottom, left:right][alpha > 127] = len(labelled.classes)
            labelled = labelled.add_region(classes[row], corners, int(np.count_nonzero(alpha > 127)))
        return labelled.resize(
            _choose_frame_scale(image, float(np.median(compute_sizes(labelled.corners[1:]).max(axis=1))))
        )

    yield from map_in_threads(label_frame, [groups[index] for index in sample_indices(len(groups), _MAX_FRAME_COUNT)])


def _read_colour(view: View) -> Frame:
    """Read the image and the mask. A point cloud may hold the colours."""
    try:
        return read_frame(view if view.image is None else replace(view, depth=None), with_mask=True)
    except InputError as error:
        raise add_origin(error, view) from error
