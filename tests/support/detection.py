"""A detector that needs no download: random weights, a small training budget, and objects that colour tells apart."""

from functools import cache

import cv2
import numpy as np

from tests.support.synthetic import render_object
from viewfold.core.geometry import compute_iou
from viewfold.detection.learned.perceptron import Schedule
from viewfold.detection.learned.training import Budget
from viewfold.features.backbone import Backbone
from viewfold.features.resnet import list_convolutions
from viewfold.refinement import patch_training

DETECTED = ("red mug", "van")
SMALL_BUDGET = Budget(160, 20, 30, Schedule((96, 64), 8, 256, 4e-3), Schedule((64,), 30, 64, 2e-3, dropout=0.3))
MINIMAL_BUDGET = Budget(12, 2, 4, Schedule((8,), 1, 256, 4e-3), Schedule((8,), 1, 64, 2e-3))
SMALL_PATCH_BUDGET = patch_training.Budget(80, Schedule((96,), 10, 256, 4e-3))
MINIMAL_PATCH_BUDGET = patch_training.Budget(2, Schedule((8,), 1, 64, 4e-3))
TABLE_RGB = (170, 160, 140)


def generate_checkpoint():
    """Return random weights under timm's names, scaled so that activations neither vanish nor explode."""
    rng = np.random.default_rng(0)
    checkpoint = {}
    for name, norm, shape in list_convolutions():
        checkpoint[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        checkpoint |= {f"{norm}.{key}": rng.uniform(0.8, 1.2, shape[0]) for key in ("weight", "running_var")}
        checkpoint |= {f"{norm}.{key}": rng.normal(0, 0.1, shape[0]) for key in ("bias", "running_mean")}
    return {name: values.astype(np.float32) for name, values in checkpoint.items()}


@cache
def create_random_backbone():
    return Backbone.from_checkpoint(generate_checkpoint())


def render_frame(placements, width=320, height=224):
    """Return a frame, and the box and mask of each placement: a name, an azimuth, a left, a top and a scale."""
    image = np.full((height, width, 3), TABLE_RGB, np.float32)
    image += cv2.resize(np.random.default_rng(0).normal(0, 8, (height // 8, width // 8)), (width, height))[..., None]
    boxes, masks = [], []
    for name, azimuth_deg, left, top, scale in placements:
        rendering = render_object(name, azimuth_deg)
        matrix = np.array([[scale, 0, left], [0, scale, top]], float)
        mask = cv2.warpAffine(rendering.coverage, matrix, (width, height)) > 0.7
        image[mask] = cv2.warpAffine(rendering.colour, matrix, (width, height))[mask]
        boxes.append(cv2.boundingRect(mask.view(np.uint8)))
        masks.append(mask)
    return image.clip(0, 255).astype(np.uint8), boxes, masks


def select_known(answers):
    return [answer for answer in answers if answer.status == "known"]


def match_answers(answers, boxes):
    """Return the `known` answer that overlaps each box by half, or None."""
    return [next((each for each in select_known(answers) if compute_iou(each.box, box) > 0.5), None) for box in boxes]
