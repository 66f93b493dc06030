"""The first stage: each cell predicts its object and that object's whole box. Cells that agree are a proposal."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.parallel import get_thread_count, map_in_threads, split_batches
from viewfold.detection.learned.boxes import (
    compute_ious,
    compute_sizes,
    expand_boxes,
    sample_window,
    select_distinct_boxes,
)
from viewfold.detection.learned.perceptron import Perceptron, compute_softmax
from viewfold.features.backbone import CELL_SIZE_PX, MAX_STRIDE_PX, Backbone
from viewfold.imaging.cropping import resize_image

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)
_DISTANCE_OFFSET_PX, _DISTANCE_UNIT_PX = 8, 32  # A cell's centre may lie just outside its object's box.
_LEVEL_FACTOR = 2  # Composites span about this range of sizes around an object's typical one.
_MAX_OBJECT_PX = 80  # A level whose image is larger than this needs a coarser one.
_MIN_COARSE_OBJECT_PX = 35  # A finer level proposes the smaller ones more precisely.
_MIN_SEED_PROBABILITY = 0.3
_MIN_VOTE = 0.2
_MIN_SIDE_PX = 2
_MAX_IOU = 0.6
_MEMBER_IOU, _MEMBER_MARGIN = 0.35, 0.6
_CELLS_PER_BATCH = 600
_TILE_PX, _TILE_MARGIN_PX = 960, 96


def encode_sides(corners: Floats, centres: Floats) -> Floats:
    """Return the log distances from cells' centres to the sides of their boxes, so that near sides are precise."""
    distances_px = (corners - np.tile(centres, 2)) * _OUTWARD
    return np.log((distances_px.clip(-_DISTANCE_OFFSET_PX / 2) + _DISTANCE_OFFSET_PX) / _DISTANCE_UNIT_PX)


def decode_sides(sides: Floats, centres: Floats) -> Floats:
    distances_px = np.exp(sides.clip(-2, 3)) * _DISTANCE_UNIT_PX - _DISTANCE_OFFSET_PX
    corners = np.tile(centres, 2) + distances_px * _OUTWARD
    corners[..., 2:] = np.maximum(corners[..., 2:], corners[..., :2] + CELL_SIZE_PX / 2)
    return corners


def create_cell_centres(row_count: int, column_count: int) -> Floats:
    """Return x and y: (row_count, column_count, 2)."""
    indices = np.meshgrid(np.arange(column_count, dtype=np.float32), np.arange(row_count, dtype=np.float32))
    return (np.stack(indices, axis=-1) + 0.5) * CELL_SIZE_PX


class VoteMap(NamedTuple):
    """The predictions of the cells of one level of an image pyramid."""

    corners: Floats  # (row_count, column_count, 4), in the level's pixels.
    probabilities: Floats  # (row_count, column_count, class_count)
    scale: float = 1.0  # The frame's pixels in one of the level's.

    @classmethod
    def from_cells(cls, head: Perceptron, cells: Floats) -> VoteMap:
        shape, rows = cells.shape[:2], cells.reshape(-1, cells.shape[2])

        def predict_batch(batch: slice) -> tuple[Floats, Floats]:
            sides, logits = head(rows[batch])
            return sides, compute_softmax(logits)

        batches = map_in_threads(predict_batch, split_batches(len(rows), _CELLS_PER_BATCH))
        sides, probabilities = (np.concatenate(column).reshape(*shape, -1) for column in zip(*batches, strict=True))
        return cls(decode_sides(sides, create_cell_centres(*shape)), probabilities)

    def find_modes(self) -> Floats:
        """Return the well-supported modes of the cells' boxes, as corners in the frame's pixels."""
        from viewfold.detection.learned.voting_kernels import shift_to_modes  # Numba is slow to import.

        objects = self.probabilities[..., 1:]
        rows, columns = np.nonzero(self.probabilities[..., 0] < 1 - _MIN_SEED_PROBABILITY)
        seeds = np.column_stack([rows, columns, 1 + objects[rows, columns].argmax(axis=1)])
        seeds = seeds[np.argsort(self.probabilities[rows, columns, 0], kind="stable")]
        modes = np.zeros((len(seeds), 4))
        shift_to_modes(self.corners, self.probabilities, seeds, np.zeros(self.probabilities.shape, bool), modes)
        sizes = compute_sizes(modes)
        is_valid = (sizes.min(axis=1) >= _MIN_SIDE_PX) & (
            (sizes.max(axis=1) > _MIN_COARSE_OBJECT_PX) | (self.scale == 1)
        )
        corners = modes[is_valid] * self.scale
        return corners[self.count_votes(corners).max(axis=1) >= _MIN_VOTE]

    def count_votes(self, corners: Floats) -> Floats:
        """Return the support of the cells for each box and each class: (len(corners), class_count)."""
        from viewfold.detection.learned.voting_kernels import count_votes

        votes = np.zeros((len(corners), self.probabilities.shape[2]))
        count_votes(self.corners, self.probabilities, corners / self.scale, votes)
        return votes

    def enclose_members(self, corners: Floats, label: int) -> Floats:
        """Return a box extended over its object's cells. A cell that sees only a part predicts too small a box."""
        members, (left, top) = self._find_members(corners, label)
        x, y, width, height = cv2.boundingRect((members > 0.5).view(np.uint8))
        if not width:
            return corners
        centres = (
            (np.array([x, y, x + width - 1, y + height - 1]) + (left, top, left, top) + 0.5) * CELL_SIZE_PX * self.scale
        )
        return np.concatenate([np.minimum(corners[:2], centres[:2]), np.maximum(corners[2:], centres[2:])])

    def compute_membership(self, corners: Floats, label: int, window: Floats, size: tuple[int, int]) -> Floats:
        """Return the probability that each pixel of `window`, resized to `size`, shows the object in `corners`."""
        members, (left, top) = self._find_members(corners, label)
        return sample_window(members, window / (self.scale * CELL_SIZE_PX) - (left, top, left, top), size)

    def _find_members(self, corners: Floats, label: int) -> tuple[Floats, Ints]:
        """Return the probability that each cell near a box shows its object, and the first cell's column and row."""
        window = expand_boxes(corners, _MEMBER_MARGIN) / (self.scale * CELL_SIZE_PX)
        left, top = start = np.floor(window[:2]).astype(int).clip(0, np.subtract(self.corners.shape[1::-1], 1))
        right, bottom = np.maximum(np.ceil(window[2:]).astype(int), start + 1)
        cell_corners = self.corners[top:bottom, left:right]
        ious = compute_ious(corners[None] / self.scale, cell_corners.reshape(-1, 4)).reshape(cell_corners.shape[:2])
        # The cells of another copy of the object predict another box.
        members: Floats = np.where(ious > _MEMBER_IOU, self.probabilities[top:bottom, left:right, label], 0)
        return members, start


@dataclass(frozen=True)
class VotePyramid:
    levels: list[VoteMap]

    @classmethod
    def from_image(cls, backbone: Backbone, head: Perceptron, image: Pixels) -> VotePyramid:
        levels = [_compute_vote_map(backbone, head, image)]
        size = np.array(image.shape[1::-1])
        while size.max() / levels[-1].scale > _MAX_OBJECT_PX:
            scale = levels[-1].scale * _LEVEL_FACTOR
            image = resize_image(image, *np.maximum(np.rint(size / scale), 1).astype(int).tolist())
            levels.append(_compute_vote_map(backbone, head, image)._replace(scale=scale))
        return cls(levels)

    def propose_boxes(self) -> tuple[Floats, Floats]:
        """Return the corners of distinct objects, best first, and their votes for each class."""
        modes = np.concatenate([level.find_modes() for level in self.levels])
        level_votes = np.array([level.count_votes(modes) for level in self.levels])
        votes = level_votes.max(axis=0)
        rows = select_distinct_boxes(modes, votes.max(axis=1), _MAX_IOU)
        corners = np.empty((len(rows), 4))
        for index, (row, label) in enumerate(zip(rows, votes[rows].argmax(axis=1), strict=True)):
            corners[index] = self.levels[level_votes[:, row, label].argmax()].enclose_members(modes[row], label)
        return corners, votes[rows]

    def count_votes(self, corners: Floats) -> Floats:
        return np.array([level.count_votes(corners) for level in self.levels]).max(axis=0)

    def select_level(self, corners: Floats, label: int) -> VoteMap:
        """Return the level that supports one box most."""
        return max(self.levels, key=lambda level: level.count_votes(corners[None])[0, label])


def _compute_vote_map(backbone: Backbone, head: Perceptron, image: Pixels) -> VoteMap:
    """A large image is processed in overlapping tiles, which bounds the network's memory."""
    image = _pad_to_multiple(image, MAX_STRIDE_PX)
    height, width = image.shape[:2]

    def compute_tile(top: int, left: int) -> tuple[Floats, Floats]:
        y, x = max(top - _TILE_MARGIN_PX, 0), max(left - _TILE_MARGIN_PX, 0)
        tile = image[y : top + _TILE_PX + _TILE_MARGIN_PX, x : left + _TILE_PX + _TILE_MARGIN_PX]
        votes = VoteMap.from_cells(head, backbone.compute_cells(tile[None], get_thread_count())[0])
        row, column, count = (top - y) // CELL_SIZE_PX, (left - x) // CELL_SIZE_PX, _TILE_PX // CELL_SIZE_PX
        interior = np.s_[row : row + count, column : column + count]
        return votes.corners[interior] + np.array([x, y, x, y], np.float32), votes.probabilities[interior]

    tiles = [[compute_tile(top, left) for left in range(0, width, _TILE_PX)] for top in range(0, height, _TILE_PX)]
    corners, probabilities = (np.vstack([np.hstack([tile[i] for tile in row]) for row in tiles]) for i in (0, 1))
    return VoteMap(corners, probabilities)


def _pad_to_multiple(image: Pixels, divisor: int) -> Pixels:
    bottom, right = (-side % divisor for side in image.shape[:2])
    return np.asarray(cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE), np.uint8)
