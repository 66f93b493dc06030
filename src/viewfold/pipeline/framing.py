"""How a model's training views were framed, and so which boxes may replace one from another detector."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from viewfold.core.arrays import select_evenly
from viewfold.core.errors import InputError
from viewfold.core.views import Box, View
from viewfold.detection.base import Detector
from viewfold.io.frames import read_view_image
from viewfold.sources.meshes import is_render

_SAMPLE_COUNT = 12
_SCALE_STEP = 2 ** (1 / 4)  # Augmentation teaches a model to tolerate about half of this step.
_SCALES = _SCALE_STEP ** np.arange(-4, 4)


@dataclass(frozen=True)
class Framing:
    is_located: bool = False  # Whether the model's detector gave every training view its box.
    aspect_ratio: float | None = None  # Width over height, if all training boxes share one.

    @classmethod
    def fit(cls, views: Sequence[View], detector: Detector) -> Self:
        if any(map(is_render, views)):  # Their boxes are square, but stretched from the object's.
            return cls()
        if detector.locates_objects and all(view.box is None for view in views):
            return cls(True, detector.aspect_ratio)
        sizes = [view.box[2:] for view in views if view.box is not None]
        crops = [view for view in views if view.box is None and view.image is not None]
        for index in select_evenly(np.arange(len(crops)), _SAMPLE_COUNT):
            with suppress(InputError):
                height, width = read_view_image(crops[index])[0].shape[:2]
                sizes.append((width, height))
        ratios = [width / height for width, height in sizes]
        if not ratios:
            return cls()
        framing = cls(False, float(np.median(ratios)))
        return framing if all(map(framing.admits_shape, sizes)) else cls()

    def admits_shape(self, size: Sequence[float]) -> bool:
        """Return whether a width and a height have the training boxes' aspect ratio, to within the tolerance."""
        return self.aspect_ratio is None or abs(np.log(size[0] / size[1] / self.aspect_ratio)) < np.log(_SCALE_STEP) / 2

    def propose_boxes(self, box: Box) -> list[Box]:
        """Return other boxes with the same centre, at a range of scales and in the training boxes' shape."""
        left, top, width, height = box
        x, y = left + width / 2, top + height / 2
        scales = _SCALES[_SCALES != 1] if self.admits_shape(box[2:]) else _SCALES
        if self.aspect_ratio is not None:
            width, height = max(width, height * self.aspect_ratio), max(height, width / self.aspect_ratio)
        sizes = [(max(round(width * scale), 1), max(round(height * scale), 1)) for scale in scales.tolist()]
        return [(round(x - width / 2), round(y - height / 2), width, height) for width, height in sizes]
