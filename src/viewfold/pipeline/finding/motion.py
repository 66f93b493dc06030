"""Follow boxes from one video frame to the next by sparse optical flow, as Median Flow does (Kalal et al., 2010)."""

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.detection.learned.boxes import compute_sizes

_GRID = np.stack(np.meshgrid(*[np.linspace(0.15, 0.85, 6)] * 2), axis=-1).reshape(-1, 2)
_MIN_POINT_COUNT = 4
_MAX_RETURN_ERROR_PX = 1.5
_WINDOW_PX = 15
_THUMBNAIL_SIZE = 32, 24
_MAX_MEAN_CHANGE = 12  # Of 8-bit levels.


def is_scene_cut(previous: Pixels, current: Pixels) -> bool:
    """Return whether two grey frames differ too much for one to continue the other."""
    if previous.shape != current.shape:
        return True
    first, second = (
        cv2.resize(image[::4, ::4], _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for image in (previous, current)
    )
    return bool(cv2.absdiff(first, second).mean() > _MAX_MEAN_CHANGE)


def follow_boxes(previous: Pixels, current: Pixels, corners: Floats, masks: list[Bools | None]) -> Floats:
    """Return each box in the grey frame `current`; NaN where too few of its points can be tracked there and back."""
    points = (corners[:, None, :2] + _GRID * compute_sizes(corners)[:, None]).astype(np.float32)
    options = {"winSize": (_WINDOW_PX, _WINDOW_PX), "maxLevel": 3}
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(previous, current, points.reshape(-1, 2), None, **options)  # type: ignore[call-overload]
    returned, _, _ = cv2.calcOpticalFlowPyrLK(current, previous, moved, None, **options)  # type: ignore[call-overload]
    errors_px = np.linalg.norm(returned.reshape(points.shape) - points, axis=-1)
    is_valid = (errors_px < _MAX_RETURN_ERROR_PX) & (is_found.reshape(errors_px.shape) > 0)
    followed = np.full(corners.shape, np.nan)
    for row, (mask, starts, ends) in enumerate(zip(masks, points, moved.reshape(points.shape), strict=True)):
        columns, rows = starts.astype(int).clip(0, np.subtract(previous.shape[::-1], 1)).T
        is_used = is_valid[row] & (True if mask is None else mask[rows, columns])
        if is_used.sum() >= _MIN_POINT_COUNT:
            followed[row] = corners[row] + np.tile(np.median(ends[is_used] - starts[is_used], axis=0), 2)
    return followed


def shift_mask(mask: Bools, shift_px: Floats) -> Bools:
    """shift_px: x and y in whole pixels."""
    matrix = np.column_stack([np.eye(2), shift_px])
    return cv2.warpAffine(mask.view(np.uint8), matrix, mask.shape[::-1], flags=cv2.INTER_NEAREST).view(bool)
