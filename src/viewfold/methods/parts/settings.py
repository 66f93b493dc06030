"""The hyperparameters of the parts method."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from viewfold.methods.settings import create_setting_error, validate_settings

PartDescriptor = Literal["wide-hog", "hog", "edge-sift"]

_MAX_PARTS = 256
_INTEGER_RANGES = {
    "n_azimuths": (2, 360),
    "n_elevations": (1, 90),
    "segment_frames": (1, 128),
    "grid": (1, 16),
    "n_dims": (1, 256),
    "n_neighbours": (1, 100),
}
_REAL_RANGES = {"bandwidth": (0.01, 10), "shared": (0.01, 1), "rare": (0.01, 1)}


@dataclass(frozen=True)
class PartsSettings:
    """A setting left at None is cross-validated on the training views."""

    n_azimuths: int = 8
    """Classes of azimuth. The first is centred on 0."""
    n_elevations: int = 4
    """Classes of elevation, at most one for each elevation in the labels."""
    segment_frames: int = 4
    """Frames in a segment, which gets one answer."""
    grid: int = 6
    """Parts along each side of the crop."""
    boxes: tuple[tuple[float, float, float, float], ...] | None = None
    """Custom parts instead of the grid: left, top, width and height, as fractions of the crop. Repeatable."""
    descriptor: PartDescriptor | None = None
    """How a part's pixels are described. By default it is cross-validated, as are the last four settings."""
    n_dims: int = 32
    """Dimensions in which a part's density is estimated."""
    bandwidth: float | None = None
    """The density kernel's standard deviation, for descriptors of length 1."""
    n_neighbours: int | None = None
    """Training parts that each part of a query votes with."""
    shared: float | None = None
    """The fraction of each pose's parts that is kept: those most similar across instances."""
    rare: float | None = None
    """The fraction of each instance's remaining parts that is kept: those least similar across poses."""

    def __post_init__(self) -> None:
        validate_settings(self, {"descriptor": PartDescriptor}, _INTEGER_RANGES, _REAL_RANGES)
        if self.boxes is None:
            return
        expected = f"1 to {_MAX_PARTS} of left, top, width and height, each box within 0 to 1"
        try:
            boxes = np.array(self.boxes, float)
        except (TypeError, ValueError) as error:
            raise create_setting_error(self, "boxes", expected) from error
        if boxes.shape[1:] != (4,) or not 0 < len(boxes) <= _MAX_PARTS:
            raise create_setting_error(self, "boxes", expected)
        corners, sizes = boxes[:, :2], boxes[:, 2:]
        if not ((corners >= 0) & (sizes > 0) & (corners + sizes <= 1 + 1e-6)).all():
            raise create_setting_error(self, "boxes", expected)
        object.__setattr__(self, "boxes", tuple(map(tuple, boxes.tolist())))
