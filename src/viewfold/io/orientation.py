"""The eight orientations of EXIF, applied to pixels and to intrinsics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewfold.core.camera import Camera

UPRIGHT = 1  # This and the next three are values of the EXIF orientation tag.
TRANSPOSED = (5, 6, 7, 8)
_MIRRORED = (2, 3, 6, 7)  # Left to right, after transposing.
_FLIPPED = (3, 4, 7, 8)  # Top to bottom, after transposing.


def apply_orientation(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    rotated = stored.swapaxes(0, 1) if orientation in TRANSPOSED else stored
    rows = rotated[::-1] if orientation in _FLIPPED else rotated
    return np.ascontiguousarray(rows[:, ::-1] if orientation in _MIRRORED else rows)


def find_orientation(upright_from_stored: NDArray[Any]) -> int:
    """Return the orientation nearest to a 2x2 matrix that maps x and y."""
    (xx, xy), (yx, yy) = upright_from_stored.tolist()
    is_transposed = abs(xy) > abs(xx)
    flags = (True, xy < 0, yx < 0) if is_transposed else (False, xx < 0, yy < 0)
    return next(tag for tag in range(1, 9) if (tag in TRANSPOSED, tag in _MIRRORED, tag in _FLIPPED) == flags)


def orient_intrinsics(stored: Camera, orientation: int, upright_shape: tuple[int, ...]) -> Camera:
    if orientation == UPRIGHT:
        return stored
    fx, fy, cx, cy = stored
    # Of OpenCV's coefficients, those that act along x, then their counterparts along y. A fisheye's are all radial.
    along_x, along_y = [3, 8, 9, 13], [2, 10, 11, 12]
    distortion = np.append(stored.distortion, np.zeros(14))
    size = stored.size
    if orientation in TRANSPOSED:
        fx, fy, cx, cy, size = fy, fx, cy, cx, size and (size[1], size[0])
        distortion[along_x + along_y] = distortion[along_y + along_x] * ([1, 1, 1, -1] * 2)
    height, width = upright_shape
    if orientation in _MIRRORED:
        cx = width - 1 - cx
        distortion[along_x] *= -1
    if orientation in _FLIPPED:
        cy = height - 1 - cy
        distortion[along_y] *= -1
    coefficients = stored.distortion if stored.is_fisheye else tuple(distortion[: len(stored.distortion)])
    return Camera(fx, fy, cx, cy, coefficients, size, stored.is_fisheye)
