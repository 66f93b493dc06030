"""The appearance of boxes within a crop, for the parts method and its baselines."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.features.base import Block, Descriptor

_CELL_PX = 4
_GRADIENT_EPSILON = 4.0
_SIFT_CLIP = 0.2


class _Variant(NamedTuple):
    window_scale: float  # The side of the described window, relative to the box's.
    is_sift: bool = False
    uses_edges: bool = False


_VARIANTS = {
    "hog": _Variant(1),
    "wide-hog": _Variant(3),
    "sift": _Variant(2, is_sift=True),
    "edge-sift": _Variant(1, is_sift=True, uses_edges=True),
}


@dataclass(frozen=True, eq=False)
class PartGrid(Descriptor):
    """The descriptors of fixed boxes, concatenated."""

    name = "parts"
    size = 96

    kind: str
    boxes: Floats  # (part_count, 4): left, top, width and height as fractions of the crop.
    n_cells: int = 4

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.kind, self._describe_flattened)]

    def _describe_flattened(self, crops: Pixels) -> Floats:
        return describe_parts(crops, self.boxes, self.kind, self.n_cells).reshape(len(crops), -1)


def create_grid_boxes(side: int) -> Floats:
    tops, lefts = np.divmod(np.arange(side**2), side)
    return np.column_stack([lefts, tops, np.ones((side**2, 2))]) / side


def describe_parts(crops: Pixels, boxes: Floats, kind: str = "wide-hog", n_cells: int = 4) -> Floats:
    """Return signed HOG on n_cells x n_cells cells of each box: (crop_count, part_count, feature_count).

    crops: (crop_count, size, size, 3). boxes: (part_count, 4), or (crop_count, part_count, 4) for parts that move.
    """
    from viewfold.features.hog import compute_luminance, compute_orientation_histograms

    variant = _VARIANTS[kind]
    side = crops.shape[1] // _CELL_PX
    weights = (_create_tent_weights(boxes[..., axis::2], variant.window_scale, n_cells, side) for axis in (0, 1))
    x_weights, y_weights = (np.broadcast_to(array, (len(crops), *array.shape[-3:])) for array in weights)
    descriptors = []
    for crop, columns, rows in zip(crops, x_weights, y_weights, strict=True):
        grey = compute_luminance(crop)
        if variant.uses_edges:  # Blurred, so that an edge's orientation survives rasterisation.
            edges = cv2.Canny(grey.astype(np.uint8), 100, 200).astype(np.float32)
            grey = np.asarray(cv2.GaussianBlur(edges, (0, 0), 1), np.float32)
        histograms = compute_orientation_histograms(grey, _CELL_PX, 8 if variant.is_sift else 12, 2, 0.25)
        strips = (rows.reshape(-1, side) @ histograms.reshape(side, -1)).reshape(len(rows), n_cells, side, -1)
        cells = (columns[:, None] @ strips).reshape(len(rows), n_cells**2, -1)
        descriptors.append(_normalise_sift(cells) if variant.is_sift else _normalise_hog(cells))
    return np.array(descriptors)


def _create_tent_weights(intervals: Floats, scale: float, side: int, input_side: int) -> Floats:
    """Return (..., side, input_side) weights that pool one axis of cells. intervals: each box's start and size."""
    starts, sizes = intervals[..., 0], intervals[..., 1]
    low, high = (np.clip(starts + sizes * (1 + sign * scale) / 2, 0, 1)[..., None, None] for sign in (-1, 1))
    centres = low + (high - low) * (np.arange(side)[:, None] + 0.5) / side
    widths = np.maximum((high - low) / side, 1 / input_side)
    weights = np.maximum(1 - np.abs((np.arange(input_side) + 0.5) / input_side - centres) / widths, 0)
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


def _normalise_hog(cells: Floats) -> Floats:
    contrast = cells.sum(axis=2, keepdims=True)
    contrast = (contrast + contrast.mean(axis=1, keepdims=True)) / 2 + _GRADIENT_EPSILON
    return np.sqrt(cells / contrast).reshape(len(cells), -1)


def _normalise_sift(cells: Floats) -> Floats:
    flat = cells.reshape(len(cells), -1)
    flat = np.minimum(flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-3), _SIFT_CLIP)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-3)
