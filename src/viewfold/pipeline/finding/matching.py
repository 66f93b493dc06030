"""Pose a proposal by the manifolds of one instance, so that the cost does not grow with the number of instances."""

from dataclasses import replace
from typing import cast

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels, group_indices
from viewfold.core.parallel import map_in_threads
from viewfold.core.results import Detection, Hypotheses
from viewfold.core.views import Frame
from viewfold.detection.learned.boxes import convert_to_box
from viewfold.methods.base import CalibratedMethod
from viewfold.methods.multimodal import Multimodal
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.pipeline.finding.finder import CropFramings


class InstanceMatcher:
    """It reads colour alone, as the composites that calibrate the score have no depth."""

    def __init__(self, estimator: Multimodal, extractor: FeatureExtractor, framings: CropFramings) -> None:
        route = estimator.routes[-1]
        self._method = cast(CalibratedMethod, route.method)
        self._columns = route.columns
        self._extractor = extractor
        self._framings = framings
        self._instance_captures = group_indices(self._method.capture_instances)
        self._instance_methods: dict[int, CalibratedMethod] = {}

    def get_method(self, instance: int) -> CalibratedMethod:
        """Return the method with this instance's captures alone, and no categories."""
        if instance not in self._instance_methods:
            captures = self._instance_captures[instance]
            is_other = self._method.capture_instances != instance
            indices = np.zeros_like(captures), np.full_like(captures, -1)
            self._instance_methods[instance] = self._method.remove_captures(is_other, *indices)
        return self._instance_methods[instance]

    def match_boxes(self, image: Pixels, corners: Floats, instances: Ints) -> list[Hypotheses]:
        """Return one row for each box, with the indices of `get_method`."""
        if not len(corners):
            return []
        crops = [self._crop_box(image, box, instance) for box, instance in zip(corners, instances, strict=True)]
        descriptors = np.ascontiguousarray(self._extractor.descriptor(np.array(crops))[:, self._columns])
        methods = [self.get_method(instance) for instance in instances.tolist()]
        return map_in_threads(lambda row: methods[row].estimate(descriptors[row, None], -np.inf), range(len(methods)))

    def restore_indices(self, hypotheses: Hypotheses, instance: int) -> Hypotheses:
        """Return them with the whole model's indices of captures and categories."""
        own, categories = self._instance_captures[instance], self._method.capture_categories
        assert hypotheses.posterior
        listed = own[hypotheses.posterior.captures]
        posterior = hypotheses.posterior._replace(captures=listed, categories=categories[listed])
        captures = own[hypotheses.captures]
        return replace(hypotheses, captures=captures, categories=categories[captures], posterior=posterior)

    def _crop_box(self, image: Pixels, corners: Floats, instance: int) -> Pixels:
        framed = self._framings.frame_box(corners, self._instance_captures[instance])
        # A crop must overlap the image, but the box of a cut-off object may hardly do so.
        size = np.array(image.shape[1::-1])
        framed = np.concatenate(
            [np.minimum(framed[:2], size - 2), np.maximum(framed[2:], np.maximum(framed[:2], 0) + 2)]
        )
        framed = framed.clip(-np.tile(size, 2), 2 * np.tile(size, 2))
        return self._extractor.cropper.crop(Frame(image, None, None, None), Detection(convert_to_box(framed)))
