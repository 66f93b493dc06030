"""Mean shift over the cells of one `voting.VoteMap`, whose fields these functions take."""

import math

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.jit import compile_kernel
from viewfold.features.backbone import CELL_SIZE_PX

_CENTRE_BANDWIDTH = 0.25  # A fraction of the side of a cell's box.
_LOG_AREA_BANDWIDTH = 0.7
_SEARCH_MARGIN = 0.4  # Cells outside a box by up to this fraction of its side may still extend it.
_SHIFT_SHARPNESS = 2.5  # Narrows the kernel for mean shift, so that half-overlapping copies stay two modes.
_ITERATION_COUNT = 3
_MIN_PROBABILITY = 0.02
_MERGE_AGREEMENT = 0.5  # A cell that agrees this well with a mode would converge to it.
# Between the fraction of a box's cells, which favours small boxes, and their count, which favours large ones.
_AREA_EXPONENT, _PRIOR_CELL_COUNT = 0.7, 4


@compile_kernel
def shift_to_modes(cell_corners: Floats, probabilities: Floats, seeds: Ints, is_merged: Bools, modes: Floats) -> None:
    """Write the mode of each seed, a row, a column and a class, unless an earlier seed's mode has merged its cell."""
    sums = np.zeros((2, 4))
    for index in range(len(seeds)):
        seed_row, seed_column, label = seeds[index, 0], seeds[index, 1], seeds[index, 2]
        if is_merged[seed_row, seed_column, label]:
            continue
        box = modes[index]
        for side in range(4):
            box[side] = cell_corners[seed_row, seed_column, side]
        for _ in range(_ITERATION_COUNT):
            for side in range(4):
                sums[0, side], sums[1, side] = 1e-9 * box[side], 1e-9
            top, bottom, left, right = _find_cell_range(box, probabilities)
            for row in range(top, bottom):
                for column in range(left, right):
                    probability, cell_box = probabilities[row, column, label], cell_corners[row, column]
                    if probability < _MIN_PROBABILITY:
                        continue
                    agreement = _compute_agreement(box, cell_box) ** _SHIFT_SHARPNESS
                    is_merged[row, column, label] |= agreement > _MERGE_AGREEMENT
                    for side in range(4):  # A cell knows best the sides that are near it.
                        centre = ((row if side % 2 else column) + 0.5) * CELL_SIZE_PX
                        weight = agreement * probability**2 / (abs(cell_box[side] - centre) + CELL_SIZE_PX)
                        sums[0, side] += weight * cell_box[side]
                        sums[1, side] += weight
            for side in range(4):
                box[side] = sums[0, side] / sums[1, side]


@compile_kernel
def count_votes(cell_corners: Floats, probabilities: Floats, corners: Floats, votes: Floats) -> None:
    """Add each cell's squared probabilities to the boxes that it agrees with. votes: (len(corners), class_count)."""
    for index in range(len(corners)):
        box = corners[index]
        gain = ((box[2] - box[0]) * (box[3] - box[1]) / CELL_SIZE_PX**2 + _PRIOR_CELL_COUNT) ** -_AREA_EXPONENT
        top, bottom, left, right = _find_cell_range(box, probabilities)
        for row in range(top, bottom):
            for column in range(left, right):
                if probabilities[row, column, 0] < 1 - _MIN_PROBABILITY:
                    weight = gain * _compute_agreement(box, cell_corners[row, column])
                    for label in range(1, votes.shape[1]):
                        votes[index, label] += weight * probabilities[row, column, label] ** 2


@compile_kernel
def _find_cell_range(box: Floats, probabilities: Floats) -> tuple[int, int, int, int]:
    """Return the first and end row, then column, of the cells near `box`."""
    x_margin, y_margin = _SEARCH_MARGIN * (box[2] - box[0]), _SEARCH_MARGIN * (box[3] - box[1])
    top, left = max(int((box[1] - y_margin) / CELL_SIZE_PX), 0), max(int((box[0] - x_margin) / CELL_SIZE_PX), 0)
    bottom = min(int((box[3] + y_margin) / CELL_SIZE_PX) + 1, probabilities.shape[0])
    return top, bottom, left, min(int((box[2] + x_margin) / CELL_SIZE_PX) + 1, probabilities.shape[1])


@compile_kernel
def _compute_agreement(box: Floats, cell_box: Floats) -> float:
    """Return a Gaussian kernel of the boxes' centres and areas, from 0 to 1."""
    area = (cell_box[2] - cell_box[0]) * (cell_box[3] - cell_box[1])
    dx, dy = (box[0] + box[2] - cell_box[0] - cell_box[2]) / 2, (box[1] + box[3] - cell_box[1] - cell_box[3]) / 2
    log_ratio = math.log(max((box[2] - box[0]) * (box[3] - box[1]), 1) / area)
    return math.exp(-((dx**2 + dy**2) / (area * _CENTRE_BANDWIDTH**2) + (log_ratio / _LOG_AREA_BANDWIDTH) ** 2) / 2)
