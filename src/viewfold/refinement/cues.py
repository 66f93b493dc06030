"""The measures of how well a pose fits a frame."""

from enum import IntEnum


class Cue(IntEnum):
    """Their columns. Each `add_..._constraints` defines its own."""

    REGION = 0
    EDGE = 1
    INLIER = 2
    SHADING = 3
    DEPTH = 4
    SEEN_THROUGH = 5
    PATCH_MEAN = 6
    PATCH_SUPPORT = 7
