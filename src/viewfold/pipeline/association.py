"""Match the boxes of a frame to those of earlier frames."""

from collections.abc import Sequence

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.detection.learned.boxes import compute_ious, expand_boxes

MAX_MISSED_FRAMES = 30
_SEARCH_MARGIN = 0.5  # Boxes are enlarged before they are compared, so that an object may move by its own size.
_MIN_IOU = 0.1


def associate_boxes(current: Sequence[Floats], earlier: Sequence[Floats], is_compatible: Bools) -> dict[int, int]:
    """Return the index in `earlier` for each index in `current` that has one. is_compatible: for each such pair."""
    from scipy.optimize import linear_sum_assignment

    if not (current and earlier):
        return {}
    ious = (
        compute_ious(*(expand_boxes(np.array(boxes), _SEARCH_MARGIN) for boxes in (current, earlier))) * is_compatible
    )
    pairs = zip(*(indices.tolist() for indices in linear_sum_assignment(ious, maximize=True)), strict=True)
    return {row: column for row, column in pairs if ious[row, column] > _MIN_IOU}
