"""Things that no template explains, so that an untrained part is answered as `unknown` and not overlooked."""

from collections.abc import Sequence

import cv2
import numpy as np

from viewfold.core.arrays import Floats
from viewfold.detection.learned.boxes import compute_intersections
from viewfold.inspection.edges import Edges

_SIZE_LIMITS = 0.35, 3.0  # Times the smallest and the largest trained diameter.
_MIN_OUTLINE_FRACTION = 0.55  # Of its box's perimeter. A scratch or the belt's border has less.
_CLEARANCE_FACTOR = 1.2  # Above the threshold that the texture set.
_MIN_ASPECT_RATIO = 0.05
_CLEARANCE_PX = 7  # Around the outline of a found part, on the edges' level.


def find_leftover_boxes(
    edges: Edges, level: int, min_strength: float, outlines: Sequence[Floats], min_size_px: float, max_size_px: float
) -> Floats:
    """Return the corners of the connected strong edges that lie outside `outlines`, and could enclose a part."""
    image = np.zeros(edges.indices.shape, np.uint8)
    columns, rows = (
        edges.points[edges.strengths >= max(min_strength, _CLEARANCE_FACTOR * edges.min_strength)].astype(int).T
    )
    image[rows, columns] = 1
    polygons = [np.rint((outline + 0.5) / 2**level - 0.5).astype(np.int32) for outline in outlines]
    for polygon in polygons:
        cv2.fillPoly(image, [polygon], [0])
    cv2.polylines(image, polygons, True, [0], _CLEARANCE_PX)
    boxes = []
    for contour in cv2.findContours(cv2.dilate(image, None), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:  # type: ignore[call-overload]
        left, top, width, height = cv2.boundingRect(contour)
        if _SIZE_LIMITS[0] * min_size_px < (max(width, height) - 2) * 2**level < _SIZE_LIMITS[1] * max_size_px:
            length = cv2.countNonZero(image[top : top + height, left : left + width])
            sides = cv2.minAreaRect(contour)[1]
            if length > _MIN_OUTLINE_FRACTION * 2 * sum(sides) and min(sides) - 2 > _MIN_ASPECT_RATIO * max(sides):
                boxes.append((left + 1, top + 1, left + width - 1, top + height - 1))
    corners = np.reshape(boxes, (-1, 4)) * 2.0**level
    intersections = compute_intersections(corners, corners)
    areas = intersections.diagonal()
    return corners[~((intersections > 0.9 * areas[:, None]) & (areas[:, None] < areas)).any(axis=1)]
