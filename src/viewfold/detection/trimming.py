"""For a model that was trained on renders: crop a uniform backdrop to the margin that renders have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame, ImageLike, View
from viewfold.detection.background import is_full_frame
from viewfold.detection.base import MIN_BOXED_FRACTION, Detector, PixelBox
from viewfold.detection.foreground import count_objects
from viewfold.imaging.backdrop import get_border_pixels, segment_backdrop
from viewfold.imaging.cropping import resize_image
from viewfold.sources.meshes import is_render

_MASK_SIZE_PX = 160
_MARGIN_FRACTION = 0.05


@dataclass(frozen=True)
class BackdropTrimmer(Detector):
    name = "trimmer"
    locates_objects = False

    @classmethod
    def fit(cls, views: Sequence[View], backgrounds: Sequence[ImageLike]) -> Self | None:
        return cls() if any(map(is_render, views)) else None

    def detect(self, frame: Frame) -> list[Detection]:
        """Return the whole image if its backdrop is not uniform."""
        image = frame.colour
        if image is None or (mask := segment_backdrop(resize_image(image, _MASK_SIZE_PX, _MASK_SIZE_PX))) is None:
            return [Detection(None)]
        scales = np.tile(image.shape[1::-1], 2) / _MASK_SIZE_PX
        left, top, width, height = np.multiply(cv2.boundingRect(mask), scales).tolist()
        box_width, box_height = (max(side * (1 + 2 * _MARGIN_FRACTION), 1) for side in (width, height))
        box = left - width * _MARGIN_FRACTION, top - height * _MARGIN_FRACTION, box_width, box_height
        is_cut_off = bool(get_border_pixels(mask).any()) if is_full_frame(image, box) else None
        return [Detection(box, is_cut_off=is_cut_off, object_count=count_objects(mask))]

    def locate_in_box(self, frame: Frame, box: Box) -> Detection | None:
        """The frame must show nothing else, since everything on the backdrop is taken as one object."""
        [detection] = self.detect(frame)
        if detection.box is None:
            return None
        own, given = np.reshape([detection.box, box], (2, 2, 2))
        overlap = np.minimum(own.sum(axis=0), given.sum(axis=0)) - np.maximum(own[0], given[0])
        return detection if overlap.clip(0).prod() >= MIN_BOXED_FRACTION * own[1].prod() else None

    def enclose_contours(self, contours: list[Floats]) -> PixelBox:
        left, top, width, height = super().enclose_contours(contours)
        x_margin, y_margin = round(_MARGIN_FRACTION * width), round(_MARGIN_FRACTION * height)
        return left - x_margin, top - y_margin, width + 2 * x_margin, height + 2 * y_margin
