"""A coarse view of one object, at about ten cells across. It has the axes and the centre of the object's window."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.features.backbone import CELL_SIZE_PX
from viewfold.refinement.window import Window

CROP_PX, OBJECT_PX = 112, 86
SIDE_CELLS = CROP_PX // CELL_SIZE_PX


class CellMap(NamedTuple):
    visibilities: Floats  # (SIDE_CELLS, SIDE_CELLS, 1): the probability that a cell shows the object.
    patch_probabilities: Floats  # (SIDE_CELLS, SIDE_CELLS, patch_count). There are no patches without a patch head.
    patch_log_ratios: Floats  # Their logarithms, against those of a cell that shows something else.
    focal_cells: float

    @classmethod
    def from_silhouette(cls, crop: Window, silhouette: Pixels) -> Self:
        """silhouette: 1 on the object and 0 elsewhere, in the crop's pixels."""
        cells = cv2.resize(silhouette.astype(np.float32), (SIDE_CELLS, SIDE_CELLS), interpolation=cv2.INTER_AREA)
        no_patches = np.zeros((SIDE_CELLS, SIDE_CELLS, 0), np.float32)
        visibilities = np.asarray(cells, np.float32).reshape(SIDE_CELLS, SIDE_CELLS, 1)
        return cls(visibilities, no_patches, no_patches, crop.focal_px / CELL_SIZE_PX)

    def hide_outside(self, crop: Window, height: int, width: int) -> None:
        """Clear the cells beyond the frame, where a window only repeats the frame's edge."""
        pixels = crop.resize(SIDE_CELLS).map_pixels()
        is_outside = ((pixels < 0) | (pixels > (width - 1, height - 1))).any(axis=2)
        for array in (self.visibilities, self.patch_probabilities, self.patch_log_ratios):
            array[is_outside] = 0


def create_crop(window: Window, extent: Floats) -> Window:
    """Return the window that the cells divide. extent: the box's width and height, as rays."""
    return window._replace(focal_px=OBJECT_PX / float(extent.max()), side_px=CROP_PX)
