"""The boxes and masks of a user's own detector. Its library is no dependency: results are read by their attributes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import Bools, Floats, Pixels, convert_to_floats
from viewfold.core.errors import InputError
from viewfold.core.results import Answer
from viewfold.core.views import View, add_origin
from viewfold.detection.learned.boxes import convert_to_box
from viewfold.imaging.cropping import compute_box_edges
from viewfold.imaging.depth import visualise_frame
from viewfold.io.frames import read_frame
from viewfold.pipeline.queries import get_view_name

type Boxes = ArrayLike | Callable[[Pixels], Any] | Any
"""An array of `xyxy` rows, supervision's `Detections`, Ultralytics' `Results`, or a function that returns one."""


def read_foreign_boxes(image: Pixels, boxes: Boxes, masks: ArrayLike | None) -> tuple[Floats, list[Bools | None]]:
    """Return the corners, (box_count, 4), and a mask or None for each."""
    result = boxes(image.copy()) if callable(boxes) else boxes
    if isinstance(result, list) and len(result) == 1 and hasattr(result[0], "boxes"):  # A batch of one image.
        [result] = result
    if hasattr(result, "boxes"):
        result, masks = result.boxes, getattr(getattr(result, "masks", None), "data", masks)
    if hasattr(result, "xyxy"):
        result, masks = result.xyxy, getattr(result, "mask", None) if masks is None else masks
    corners = _validate_corners(_move_to_host(result), image)
    if masks is None or not len(corners):
        return corners, [None] * len(corners)
    mask_list = [np.asarray(_move_to_host(mask)) for mask in masks] if isinstance(masks, Iterable) else []
    if [mask.shape for mask in mask_list] != [image.shape[:2]] * len(corners):
        expected = len(corners), *image.shape[:2]
        raise InputError(f"the masks do not have shape {expected}; give one for each box, at the frame's size.")
    return corners, [mask > 0.5 for mask in mask_list]


def predict_foreign_boxes(
    predict: Callable[[View], Answer], view: View, boxes: Boxes, masks: ArrayLike | None
) -> list[Answer]:
    """For a model without a detector: answer for each box as `predict` does."""
    try:
        frame = read_frame(view)
        image = visualise_frame(frame)
        corners, given_masks = read_foreign_boxes(image, boxes, masks)
    except InputError as error:
        raise add_origin(error, view) from error
    decoded = View(
        frame.colour, depth=frame.depth_m, intrinsics=frame.intrinsics, given_as=get_view_name(view), time_s=view.time_s
    )
    pairs = zip(map(convert_to_box, corners), given_masks, strict=True)
    return [replace(predict(replace(decoded, box=box, mask=mask)), box=box, mask=mask) for box, mask in pairs]


def _validate_corners(boxes: Any, image: Pixels) -> Floats:
    if hasattr(boxes, "__len__") and not isinstance(boxes, str) and len(boxes) == 0:
        return np.zeros((0, 4))
    corners = convert_to_floats(boxes)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise InputError("the boxes are not an array of shape (n, 4); give left, top, right and bottom in pixels.")
    for row, box in enumerate(corners):
        if not (np.isfinite(box).all() and (box[2:] > box[:2]).all() and box.max() > 1):
            raise InputError(f"box {row} is {box.tolist()}; expected left, top, right and bottom (xyxy) in pixels.")
        box[2:] = np.maximum(
            box[2:], box[:2] + 1.001
        )  # A box that was clipped to the frame may be thinner than a pixel.
        compute_box_edges(convert_to_box(box), *image.shape[:2])
    return corners


def _move_to_host(array: Any) -> Any:
    return array.cpu().numpy() if hasattr(array, "cpu") else array
