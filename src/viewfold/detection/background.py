"""Locate one object in a full frame by background subtraction, against a uniform backdrop or a background model."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels, select_evenly
from viewfold.core.errors import InputError
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame, ImageLike, View
from viewfold.detection.base import Detector, PixelBox
from viewfold.detection.foreground import (
    DILATION_KERNEL,
    Foreground,
    compute_moment_box,
    select_interior_object,
    select_object,
)
from viewfold.detection.subtraction import (
    MAX_NOISE,
    MIN_CONTRAST,
    CoarseBackground,
    Difference,
    create_thumbnail,
    subtract_backdrop,
    subtract_background,
)
from viewfold.imaging.backdrop import get_border_pixels
from viewfold.io.frames import read_video_frames, read_view_image
from viewfold.io.images import read_image
from viewfold.io.video import is_video
from viewfold.sources.manifest import MANIFEST_SUFFIXES

_MAX_RIG_DIFFERENCE = 16  # Of 8-bit levels, for half of the pixels.
_MIN_FRAME_PX = 200  # An image with a shorter side is taken to be a crop.
_MAX_BOX_FRACTION = 0.5
_MIN_DETECTED_FRACTION = 0.8
_SAMPLE_COUNT, _MAX_SAMPLES_PER_CAPTURE = 96, 16
_MAX_BACKGROUND_COUNT = 8
_MIN_CHANGE = 20


@dataclass(frozen=True, eq=False)
class BackgroundDetector(Detector):
    name = "background"
    aspect_ratio = 1.0

    # One for each camera position: a thumbnail if the user gave it, and else coarse. A uniform backdrop needs none.
    backgrounds: tuple[Pixels | CoarseBackground, ...] = ()
    # Width over height of the cameras in whose training frames no object touches the border.
    interior_aspect_ratios: tuple[float, ...] = ()
    border_aspect_ratios: tuple[float, ...] = ()  # The same for the other cameras.

    @property
    def image_count(self) -> int:
        return len(self.backgrounds)

    @property
    def has_loose_masks(self) -> bool:
        return any(isinstance(background, CoarseBackground) for background in self.backgrounds)

    @classmethod
    def fit(cls, views: Sequence[View], backgrounds: Sequence[ImageLike]) -> Self | None:
        """Return None if the views are crops or have boxes. backgrounds: images without an object."""
        given = tuple(create_thumbnail(read_image(background)[0]) for background in backgrounds)
        images = _sample_thumbnails([view for view in views if view.box is None], 0 if given else _MIN_FRAME_PX)
        if given:
            if images and not any(_has_background(image, background) for image in images for background in given):
                raise InputError("the background matches none of the views; take it with the same camera, unmoved.")
            return cls(given)._fit_border_prior(images)
        if not images:
            return None
        detector = cls(_estimate_backgrounds([image for image in images if not _has_uniform_border(image)]))
        fractions = np.array([detector._compute_box_fraction(image) for image in images])
        is_useful = np.median(fractions) < _MAX_BOX_FRACTION and np.mean(fractions != 1) >= _MIN_DETECTED_FRACTION
        return detector._fit_border_prior(images) if is_useful else None

    def detect(self, frame: Frame) -> list[Detection]:
        if frame.colour is None:
            raise InputError("the model locates objects by colour, and there is none; give a colour image or a box.")
        detection = self.locate_object(frame.colour)
        return [] if detection is None else [detection]

    def locate_in_box(self, frame: Frame, box: Box) -> Detection | None:
        return None if frame.colour is None else self.locate_object(frame.colour, box)

    def enclose_contours(self, contours: list[Floats]) -> PixelBox:
        left, top, width, height = super().enclose_contours(contours)
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, [np.rint(contour).astype(np.int32) for contour in contours], [1], offset=(-left, -top))
        return compute_moment_box(mask, origin=(left, top))

    def locate_object(self, image: Pixels, box: Box | None = None) -> Detection | None:
        """Return a square around the object; the whole image if no background matches; None if there is no object.

        With a `box`, return only an object that lies in it.
        """
        height, width = image.shape[:2]
        thumbnail = create_thumbnail(image)
        difference = self._compute_difference(thumbnail)
        if difference.noise > MAX_NOISE:
            return Detection((0, 0, width, height)) if box is None else None
        x_scale, y_scale = width / thumbnail.shape[1], height / thumbnail.shape[0]
        window = None if box is None else (box[0] / x_scale, box[1] / y_scale, box[2] / x_scale, box[3] / y_scale)
        foreground = self._select_foreground(thumbnail, difference, window)
        if foreground is None:
            return None
        square = compute_moment_box(foreground.weights, scale=(x_scale, y_scale))
        # An image from another camera may be a crop, whose object touches the border and is whole.
        is_new_camera = self.interior_aspect_ratios and _get_aspect_ratio(thumbnail) not in self.border_aspect_ratios
        is_tested = self._expects_interior(thumbnail) or (is_new_camera and is_full_frame(image, square))
        is_cut_off = foreground.touches_border if is_tested else None
        return Detection(square, is_cut_off=is_cut_off, object_count=foreground.object_count)

    def compute_mask(self, frame: Frame, detection: Detection) -> Pixels | None:
        """Return None for a uniform backdrop, since segmenting the crop gives a finer mask."""
        assert frame.colour is not None
        if not self.backgrounds:
            return None
        thumbnail = create_thumbnail(frame.colour)
        difference = self._compute_difference(thumbnail)
        foreground = self._select_foreground(thumbnail, difference) if difference.noise <= MAX_NOISE else None
        return foreground and (cv2.resize(foreground.weights, frame.colour.shape[1::-1]) > 127) * np.uint8(255)

    def _compute_difference(self, thumbnail: Pixels) -> Difference:
        """Subtract the best-matching background, or a plain backdrop if none matches."""
        results = [subtract_background(thumbnail, each) for each in self.backgrounds if each.shape == thumbnail.shape]
        best = min(results, key=lambda difference: difference.noise, default=None)
        return best if best and best.noise <= MAX_NOISE else subtract_backdrop(thumbnail)

    def _select_foreground(
        self, thumbnail: Pixels, difference: Difference, box: Box | None = None
    ) -> Foreground | None:
        if self._expects_interior(thumbnail):
            return select_interior_object(thumbnail, difference, box)
        return select_object(difference, box)

    def _expects_interior(self, thumbnail: Pixels) -> bool:
        return _get_aspect_ratio(thumbnail) in self.interior_aspect_ratios

    def _compute_box_fraction(self, thumbnail: Pixels) -> float:
        detection = self.locate_object(thumbnail)
        return detection.box[2] * detection.box[3] / thumbnail[..., 0].size if detection and detection.box else 1

    def _fit_border_prior(self, thumbnails: list[Pixels]) -> Self:
        """Learn for which cameras anything that touches the border is not the object."""
        border = set()
        for thumbnail in thumbnails:
            foreground = select_object(self._compute_difference(thumbnail))
            if foreground and foreground.touches_border:
                border.add(_get_aspect_ratio(thumbnail))
        interior = set(map(_get_aspect_ratio, thumbnails)) - border
        return replace(self, interior_aspect_ratios=tuple(sorted(interior)), border_aspect_ratios=tuple(sorted(border)))


def select_rig_backgrounds(views: Sequence[View], backgrounds: Sequence[ImageLike]) -> list[ImageLike]:
    """Return the still images that some view without a box was taken against.

    Pixels are compared as they are: once illumination is fitted, any image matches a black backdrop.
    """
    stills = [each for each in backgrounds if not isinstance(each, str | os.PathLike) or _is_still_image(each)]
    images = _sample_thumbnails([view for view in views if view.box is None], 0) if stills else []

    def is_rig(background: ImageLike) -> bool:
        thumbnail = create_thumbnail(read_image(background)[0])
        differences = (np.abs(image - thumbnail.astype(int)) for image in images if image.shape == thumbnail.shape)
        return any(np.median(difference.max(axis=2)) <= _MAX_RIG_DIFFERENCE for difference in differences)

    return list(filter(is_rig, stills))


def _is_still_image(path: str | os.PathLike[str]) -> bool:
    return not (is_video(path) or Path(path).is_dir() or os.fspath(path).lower().endswith(MANIFEST_SUFFIXES))


def is_full_frame(image: Pixels, box: Box) -> bool:
    """Return whether `image` is a camera's frame with an object in `box`, and not a crop of that object."""
    height, width = image.shape[:2]
    return min(height, width) >= _MIN_FRAME_PX and box[2] * box[3] < _MAX_BOX_FRACTION * height * width


def _get_aspect_ratio(thumbnail: Pixels) -> float:
    return thumbnail.shape[1] / thumbnail.shape[0]


def _has_uniform_border(image: Pixels) -> bool:
    border = get_border_pixels(image)
    deviations = np.abs(border - np.median(border, axis=0)).max(axis=1)
    return bool(np.quantile(deviations, 0.98) <= MIN_CONTRAST)


def _has_background(image: Pixels, background: Pixels) -> bool:
    return image.shape == background.shape and subtract_background(image, background).noise <= MAX_NOISE


def _sample_thumbnails(views: Sequence[View], min_side_px: int) -> list[Pixels]:
    """Sample each capture evenly, in any order of `views`. Return none if many images are below `min_side_px`."""
    views = sorted(views, key=_get_sort_key)
    groups = groupby(range(len(views)), lambda index: _get_sort_key(views[index])[:2])
    captures = [np.array(list(indices)) for _, indices in groups]
    count = min(max(_SAMPLE_COUNT // max(len(captures), 1), 4), _MAX_SAMPLES_PER_CAPTURE)
    indices = np.array([index for capture in captures for index in select_evenly(capture, count)], int)
    sampled = [views[index] for index in select_evenly(indices, 2 * _SAMPLE_COUNT)]
    thumbnails = []
    crop_count = 0
    for view in sampled:
        if not is_video(view.image):
            with suppress(InputError):  # Training reports it, with the row that lists it.
                image = read_view_image(view)[0]
                crop_count += int(min(image.shape[:2]) < min_side_px)
                if crop_count > (1 - _MIN_DETECTED_FRACTION) * len(sampled):
                    return []
                thumbnails.append(create_thumbnail(image))
    return thumbnails + [create_thumbnail(np.asarray(frame)) for _, frame in read_video_frames(sampled)]


def _get_sort_key(view: View) -> tuple[str, str, int, str, float]:
    path = os.fspath(view.image) if isinstance(view.image, str | os.PathLike) else ""
    return str(view.instance), str(view.capture), len(path), path, view.time_s or 0


def _estimate_backgrounds(images: list[Pixels]) -> tuple[CoarseBackground, ...]:
    groups: list[list[Pixels]] = []  # One for each camera position.
    for image in images:
        if group := next((group for group in groups if _has_background(image, group[0])), None):
            group.append(image)
        elif len(groups) < _MAX_BACKGROUND_COUNT:
            groups.append([image])
    estimates = map(_estimate_background, groups)
    return tuple(CoarseBackground.from_thumbnail(estimate) for estimate in estimates if estimate is not None)


def _estimate_background(images: list[Pixels]) -> Pixels | None:
    """Return the median image, inpainted over the convex hull of what changes, which the objects may always hide."""
    median = np.median(images, axis=0).astype(np.uint8)
    has_changed = np.max([subtract_background(image, median).pixels for image in images], axis=0) > _MIN_CHANGE
    changes = cv2.morphologyEx(has_changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(changes, DILATION_KERNEL))
    if label_count < 2:
        return None
    areas = stats[1:, cv2.CC_STAT_AREA]
    is_foreground = np.isin(labels, 1 + np.flatnonzero(areas > 0.2 * areas.max()))
    hull = np.zeros(changes.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(is_foreground.view(np.uint8))), [1])
    return None if hull.mean() > _MAX_BOX_FRACTION else cv2.inpaint(median, hull, 3, cv2.INPAINT_NS)  # type: ignore[return-value]
