"""The second stage: each proposal is cropped to one size, and classified as a whole."""

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.parallel import split_batches
from viewfold.detection.learned.boxes import compute_sizes, expand_boxes, sample_window
from viewfold.detection.learned.perceptron import Perceptron, compute_softmax
from viewfold.features.backbone import Backbone
from viewfold.features.resnet import CHANNEL_COUNTS, IMAGENET_MEAN, Stage

_CROP_PX, _GRID_SIDE = 64, 4
_CONTEXT_MARGIN = 1 / 8
_POOLING = tuple((stage, _CROP_PX // _GRID_SIDE) for stage in Stage)
_ASPECT_INPUT_COUNT = 8  # Copies of the aspect ratio, so that it is learned as quickly as the other inputs.
_CROPS_PER_BATCH = 32
_PADDING_RGB = [255 * channel for channel in IMAGENET_MEAN]

INPUT_COUNT = 3 * sum(CHANNEL_COUNTS) + 3 * _GRID_SIDE**2 + _ASPECT_INPUT_COUNT


def describe_boxes(backbone: Backbone, image: Pixels, corners: Floats, thread_count: int = 1) -> Floats:
    """Return the head's inputs: (len(corners), INPUT_COUNT).

    They are statistics over the crop. The whole grid has more detail, but transfers worse from renders to photos.
    """
    inputs = np.empty((len(corners), INPUT_COUNT), np.float32)
    windows = expand_boxes(corners, _CONTEXT_MARGIN)
    log_aspects = np.diff(np.log(compute_sizes(corners)))
    for batch in split_batches(len(corners), _CROPS_PER_BATCH):
        crops = np.array([sample_window(image, window, (_CROP_PX,) * 2, _PADDING_RGB) for window in windows[batch]])
        pooled = backbone.compute_pooled(crops, _POOLING, thread_count)
        stages = np.split(pooled, np.cumsum(CHANNEL_COUNTS[:-1]) * _GRID_SIDE**2, axis=1)
        grids = np.concatenate([stage.reshape(len(crops), _GRID_SIDE, _GRID_SIDE, -1) for stage in stages], axis=-1)
        statistics = grids.mean(axis=(1, 2)), grids.max(axis=(1, 2)), grids[:, 1:-1, 1:-1].mean(axis=(1, 2))
        inputs[batch] = np.hstack([*statistics, stages[Stage.IMAGE], log_aspects[batch].repeat(_ASPECT_INPUT_COUNT, 1)])
    return inputs


def compute_log_odds(head: Perceptron, inputs: Floats) -> Floats:
    """Return those of each class against all others: (len(inputs), class_count)."""
    probabilities = compute_softmax(head(inputs).class_logits.astype(float))
    return np.log(probabilities) - np.log(np.maximum(1 - probabilities, 1e-13))
