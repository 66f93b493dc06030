"""Generated flat parts, and frames of them on a belt under an overhead camera, with exact poses."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewfold.core.arrays import Pixels

SAMPLES = 4  # In a part's map, along each side of a pixel of a 640x480 frame.
_MAP_SIDE = 560
_BELT_COLOUR = np.array((50, 64, 58), np.float32)
_PART_RGB = (190, 185, 170)


class Laid(NamedTuple):
    part: Pixels  # From `generate_flat_part`.
    centre_px: tuple[float, float]  # Of its centroid, in a 640x480 frame.
    angle_deg: float = 0.0  # Clockwise.
    colour: tuple[float, float, float] = _PART_RGB


def generate_flat_part(rng: np.random.Generator, hole_count: int = 2) -> Pixels:
    """Return a map of 255 on a part of 60 to 130 pixels: a plate with a tab and a round lug, and with holes."""
    part, middle = np.zeros((_MAP_SIDE, _MAP_SIDE), np.uint8), _MAP_SIDE // 2
    half_sizes = rng.integers((110, 60), (190, 130))
    cv2.rectangle(part, (middle - half_sizes).tolist(), (middle + half_sizes).tolist(), [255], cv2.FILLED)
    tab, lug = (
        middle + rng.uniform(-1, 1, (2, 2)) * (half_sizes[0], 20) + [(0, half_sizes[1]), (0, -half_sizes[1])]
    ).tolist()
    vertices = cv2.boxPoints((tab, rng.uniform(70, 150, 2).tolist(), float(rng.choice([0, 0, rng.uniform(0, 90)]))))
    cv2.fillConvexPoly(part, vertices.astype(np.int32), [255])
    cv2.circle(part, np.rint(lug).astype(int).tolist(), int(rng.integers(35, 70)), [255], cv2.FILLED)
    for _ in range(hole_count):
        rows, columns = np.nonzero(cv2.distanceTransform(part, cv2.DIST_L2, 5) > 42)
        index = rng.integers(len(rows))
        cv2.circle(part, (int(columns[index]), int(rows[index])), int(rng.integers(12, 28)), [0], cv2.FILLED)
    return part


def render_belt(
    parts: Sequence[Laid], rng: np.random.Generator, zoom: float = 1, texture: float = 6, unevenness: float = 0
) -> Pixels:
    """Return a frame of 640x480 times `zoom`. Later parts cover earlier ones.

    texture: the belt's standard deviation in 8-bit levels. unevenness: the fraction of light that one side may lack.
    """
    width, height = round(640 * zoom), round(480 * zoom)
    grain = cv2.GaussianBlur(rng.standard_normal((480, 640), np.float32), (0, 0), 1.5)
    image = _BELT_COLOUR + cv2.resize(grain * np.float32(texture / grain.std()), (width, height))[..., None]
    factor = max(round(SAMPLES / zoom), 2)
    for part, centre_px, angle_deg, colour in parts:
        moments = cv2.moments(part)
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        centre = (np.array(centre_px) + 0.5) * zoom  # From the first pixel's corner.
        side = int(1.2 * _MAP_SIDE / SAMPLES * zoom)
        corner = np.floor(centre - side / 2)
        matrix = cv2.getRotationMatrix2D(centroid.tolist(), -angle_deg, factor * zoom / SAMPLES)
        matrix[:, 2] += factor * (centre - corner) - 0.5 - centroid
        tile = cv2.resize(
            cv2.warpAffine(part, matrix, (side * factor,) * 2), (side, side), interpolation=cv2.INTER_AREA
        )
        (left, top), (right, bottom) = np.clip([corner, corner + side], 0, (width, height)).astype(int)
        x, y = corner.astype(int)
        alpha = tile[top - y : bottom - y, left - x : right - x, None] / np.float32(255)
        image[top:bottom, left:right] += alpha * (np.array(colour, np.float32) - image[top:bottom, left:right])
    light = 1 - unevenness * rng.random() * np.linspace(0, 1, width, dtype=np.float32)[:: rng.choice([-1, 1]), None]
    noise = 2 * rng.standard_normal((height, width, 1), np.float32)
    return (cv2.GaussianBlur(image * light, (0, 0), 0.7) + noise + 0.5).clip(0, 255).astype(np.uint8)
