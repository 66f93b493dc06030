"""The `Detector` interface, and the two detectors that return a fixed box."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame, ImageLike, View

type PixelBox = tuple[int, int, int, int]

MIN_BOXED_FRACTION = 0.75  # Of an object, for a given box to be that object's. Two equal objects that touch give 0.5.


class Detector(ABC):
    """Finds objects in a frame. One that a model holds is a frozen dataclass, stored under `name`."""

    name: ClassVar[str]
    locates_objects: ClassVar[bool] = True  # False if it expects an image of one object, and only chooses the crop.
    aspect_ratio: ClassVar[float | None] = None  # Width over height, if all its boxes share one.

    @property
    def image_count(self) -> int:
        """The number of the user's images that the detector holds."""
        return 0

    @property
    def has_loose_masks(self) -> bool:
        """Whether `compute_mask` may include texture behind the object."""
        return False

    @abstractmethod
    def detect(self, frame: Frame) -> Sequence[Detection]:
        """Return the frame's detections. `predict` answers for the first."""

    @classmethod
    def fit(cls, views: Sequence[View], backgrounds: Sequence[ImageLike]) -> Self | None:
        """Return a detector for these training views; None if this class does not apply to them."""
        return None

    def locate_in_box(self, frame: Frame, box: Box) -> Detection | None:
        """Return this detector's own detection of the object in another detector's box; None if it has none."""
        return None

    def compute_mask(self, frame: Frame, detection: Detection) -> Pixels | None:
        """Return 255 on the object, at the frame's size. Only training needs it, for augmentation."""
        return None if detection.mask is None else detection.mask * np.uint8(255)

    def enclose_contours(self, contours: list[Floats]) -> PixelBox:
        """Return the box that this detector would give to an object that another detector found."""
        left, top, width, height = cv2.boundingRect(np.rint(np.concatenate(contours)))
        return left, top, width, height


@dataclass(frozen=True)
class GivenBox(Detector):
    """The box that the user gave with a view. It replaces the model's detector for that view."""

    name = "box"

    box: Box

    def detect(self, frame: Frame) -> list[Detection]:
        return [Detection(self.box)]


@dataclass(frozen=True)
class WholeImage(Detector):
    """For a model that was trained on crops."""

    name = "whole-image"
    locates_objects = False

    @classmethod
    def fit(cls, views: Sequence[View], backgrounds: Sequence[ImageLike]) -> Self:
        return cls()

    def detect(self, frame: Frame) -> list[Detection]:
        return [Detection(None)]
