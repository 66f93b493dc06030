"""Segment a crop that has no mask, by the colour of its border."""

import cv2
import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Pixels

_MIN_BORDER_FRACTION = 0.6  # The object touches the border of a tight crop, so not all of the border is backdrop.


def get_border_pixels[Scalar: np.generic](image: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return the outermost rows and columns of `image`, concatenated. Each corner appears twice."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def segment_backdrop(crop: Pixels) -> Pixels | None:
    """Return 255 on the object and 0 on the backdrop; None if the backdrop is not uniform or there is no object."""
    # By sorting, since `np.median` and `np.quantile` would take most of the time.
    border = np.ascontiguousarray(get_border_pixels(crop).T)
    count = border.shape[1]
    colour = np.sort(border, kind="stable")[:, count // 2 - 1 : count // 2 + 1].sum(axis=1) / 2
    deviations = np.sort(np.abs(border - colour[:, None]).max(axis=0))
    deviation = np.interp(_MIN_BORDER_FRACTION * (count - 1), np.arange(count), deviations)
    if deviation > 16:
        return None
    tolerance = 10 + 2 * deviation
    is_backdrop = cv2.inRange(crop, colour - tolerance, colour + tolerance)
    # Enclosed regions of the backdrop's colour are more often the object's texture than holes through it.
    padded = cv2.copyMakeBorder(is_backdrop, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=[255])
    cv2.floodFill(padded, None, (0, 0), [128])
    mask = (padded[1:-1, 1:-1] != 128) * np.uint8(255)
    return mask if np.count_nonzero(mask) > 0.02 * mask.size else None
