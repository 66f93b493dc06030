"""Detectors: a frame in, detections out. To add one, subclass `Detector` and list it in `DETECTORS`."""

from collections.abc import Sequence

from viewfold.core.views import ImageLike, View
from viewfold.detection.background import BackgroundDetector
from viewfold.detection.base import Detector, WholeImage
from viewfold.detection.trimming import BackdropTrimmer

DETECTORS: list[type[Detector]] = [BackgroundDetector, BackdropTrimmer, WholeImage]
"""The detectors that a model can store. It gets the first that applies to its training views; the last always does."""


def fit_detector(views: Sequence[View], backgrounds: Sequence[ImageLike] = ()) -> Detector:
    """backgrounds: images of the scene without an object."""
    return next(detector for cls in DETECTORS if (detector := cls.fit(views, backgrounds)))
