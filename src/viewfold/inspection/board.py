"""Calibrate the work plane from one photo of a chessboard that lies on it."""

from numbers import Real
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Pixels
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.inspection.plane import WorkPlane, undistort_pixels

_MIN_CORNER_COUNTS = 3, 3
_MAX_ERROR_SQUARES = 0.05


class Calibration(NamedTuple):
    plane: WorkPlane
    error_mm: float  # The RMS over the corners.
    corner_counts: tuple[int, int]  # Along x and y.


def calibrate_board(image: Pixels, square_mm: float, lens: Camera | None) -> Calibration:
    """The origin is the inner corner at the image's top left. x is the board's axis that points most to the right."""
    if not (isinstance(square_mm, Real) and 0 < square_mm < 1e4):
        raise InputError(f"square_mm is {square_mm!r}; expected the side of one square in millimetres.")
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_ACCURACY | cv2.CALIB_CB_EXHAUSTIVE
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    is_found, corners, labels = cv2.findChessboardCornersSBWithMeta(grey, _MIN_CORNER_COUNTS, flags)
    if not is_found:
        raise InputError("no chessboard was found; show a flat one of at least 4x4 squares, with a light margin.")
    grid = undistort_pixels(lens, corners.reshape(-1, 2).astype(float)).reshape(*labels.shape, 2)
    along_row, along_column = grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]
    if abs(along_row[0]) / np.linalg.norm(along_row) < abs(along_column[0]) / np.linalg.norm(along_column):
        grid, along_row, along_column = grid.swapaxes(0, 1), along_column, along_row
    grid = grid[:: int(np.sign(along_column[1])), :: int(np.sign(along_row[0]))]
    pixels = grid.reshape(-1, 1, 2)
    points_mm = np.dstack(np.indices(grid.shape[:2])[::-1]).reshape(-1, 1, 2) * float(square_mm)
    matrix, _ = cv2.findHomography(pixels, points_mm)
    error_mm = float(np.sqrt(((cv2.perspectiveTransform(pixels, matrix) - points_mm) ** 2).sum(axis=2).mean()))
    if error_mm > _MAX_ERROR_SQUARES * square_mm:
        raise InputError(f"the corners are {error_mm:.2f} mm from one plane; flatten the board, or give --camera.")
    plane = WorkPlane.from_matrix(matrix, (image.shape[1], image.shape[0]))
    return Calibration(plane, error_mm, (grid.shape[1], grid.shape[0]))
