"""The backbone's features of a crop, concatenated to the default descriptor. It needs the extra `detect`."""

from dataclasses import dataclass, replace

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.features import backbone
from viewfold.features.backbone import Backbone
from viewfold.features.base import Block, Descriptor
from viewfold.features.descriptors import create_resized_hog_block
from viewfold.features.resnet import Stage

_POOLING = ((Stage.LAYER3, 32),)
_NORM = 11.0  # That of the default descriptor.
_CROPS_PER_BATCH = 8  # A larger batch leaves the CPU's cache.


@dataclass(frozen=True)
class Cnn(Descriptor):
    """The default descriptor, then the square roots of a 5x5 grid of ResNet-18's `layer3`."""

    name = "cnn"
    size = 160

    network: Backbone | None = None  # None until `pin_weights`.

    def pin_weights(self) -> Cnn:
        return replace(self, network=self.network or backbone.load_backbone())

    @property
    def blocks(self) -> list[Block]:
        return [create_resized_hog_block(), Block(self.name, self._compute_features, is_augmented=False)]

    def _compute_features(self, crops: Pixels) -> Floats:
        network = self.network or backbone.load_backbone()
        batches = np.split(crops, range(_CROPS_PER_BATCH, len(crops), _CROPS_PER_BATCH))
        features = np.sqrt(np.concatenate([network.compute_pooled(batch, _POOLING) for batch in batches]))
        return features * (_NORM / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-6))
