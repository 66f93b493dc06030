"""A head on the frozen backbone that tells, for each cell of a crop, which patch of one object's surface it shows."""

from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.detection.learned.perceptron import Perceptron, compute_softmax
from viewfold.features.backbone import CELL_SIZE_PX, Backbone
from viewfold.refinement.cells import SIDE_CELLS, CellMap
from viewfold.refinement.window import Window

_HIDDEN_PROBABILITY = 0.001  # Of a patch, in a cell that shows something else.


@dataclass(frozen=True, eq=False)
class PatchHead:
    perceptron: Perceptron  # Class 0 is anything else, and class n + 1 is patch n.
    point_patches: Ints  # The patch of each of the viewpoints' surface points.
    templates: Ints  # (template_count, 2): the viewpoint and the roll of the rotations that it was trained near.

    @property
    def patch_count(self) -> int:
        return len(self.perceptron.biases[-1]) - 1

    def classify_cells(self, backbone: Backbone, crop: Window, image: Pixels) -> CellMap:
        features = backbone.compute_cells(crop.sample_image(image)[None]).reshape(SIDE_CELLS**2, -1)
        probabilities = compute_softmax(self.perceptron(features).class_logits).reshape(SIDE_CELLS, SIDE_CELLS, -1)
        patches: Floats = np.ascontiguousarray(probabilities[..., 1:])
        log_ratios = np.log1p(patches / np.float32(_HIDDEN_PROBABILITY))
        return CellMap(1 - probabilities[..., :1], patches, log_ratios, crop.focal_px / CELL_SIZE_PX)
