"""Generated backgrounds from the dead-leaves model: overlapping shapes with the edge statistics of photographs."""

from functools import cache, lru_cache

import cv2
import numpy as np

from viewfold.core.arrays import Pixels

_TEXTURE_SIZE_PX = 768
_SHAPE_COUNT = 6000
_INVERSE_LINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_MAX_TILE_COUNT = 96  # For crops of up to 128 pixels. Larger crops get fewer tiles, in the same memory.


def generate_clutter(size: int, is_grey: bool, rng: np.random.Generator) -> Pixels:
    """Return a random square of background, as a read-only view of a cached tile."""
    tiles = _create_tiles(size, is_grey)
    index, top, left = (rng.random(3) * (len(tiles), 2 * size, 2 * size)).astype(int)
    return tiles[index, top : top + size, left : left + size]


@lru_cache(maxsize=4)
def _create_tiles(size: int, is_grey: bool) -> Pixels:
    """Return the texture at many angles, scales and contrasts. Warping these once is far cheaper than for each crop."""
    texture = draw_dead_leaves(is_grey)
    rng = np.random.default_rng(0)
    tile_count = max(min(_MAX_TILE_COUNT, _MAX_TILE_COUNT * 128**2 // size**2), 4)
    tiles = np.empty((tile_count, 3 * size, 3 * size, 3), np.uint8)
    for tile in tiles:
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else np.pi / 2 * rng.integers(4)
        scale = np.exp(rng.uniform(np.log(90), np.log(300))) / size
        cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
        x, y = rng.uniform(0, _TEXTURE_SIZE_PX, 2)
        texture_from_tile = np.array([[cosine, -sine, x], [sine, cosine, y]])
        cv2.warpAffine(texture, texture_from_tile, tile.shape[:2], tile, _INVERSE_LINEAR, cv2.BORDER_REFLECT)
        cv2.convertScaleAbs(tile, tile, rng.uniform(0.4, 1.1), rng.uniform(0, 20))
    tiles.flags.writeable = False
    return tiles


@cache
def draw_dead_leaves(is_grey: bool) -> Pixels:
    if is_grey:
        return np.dstack([cv2.cvtColor(draw_dead_leaves(False), cv2.COLOR_RGB2GRAY)] * 3).astype(np.uint8)
    rng = np.random.default_rng(0)
    texture = np.full((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX, 3), 128, np.uint8)
    radii = np.minimum(4 / rng.random(_SHAPE_COUNT) ** 0.6, 60)
    centres = rng.uniform(0, _TEXTURE_SIZE_PX, (_SHAPE_COUNT, 2))
    tints = rng.normal(size=(_SHAPE_COUNT, 3)) * rng.exponential(25, (_SHAPE_COUNT, 1))
    colours = np.clip(rng.uniform(0, 255, (_SHAPE_COUNT, 1)) + tints, 0, 255)
    for index, (radius, centre, colour) in enumerate(zip(radii, centres, colours, strict=True)):
        angle_deg = rng.uniform(0, 180) if index % 3 else 90 * rng.integers(2)
        rotated_box = (centre.tolist(), (2 * radius * np.exp(rng.normal(0, 0.6, 2))).tolist(), float(angle_deg))
        if index % 2:
            cv2.ellipse(texture, rotated_box, colour.tolist(), cv2.FILLED)
        else:
            cv2.fillConvexPoly(texture, cv2.boxPoints(rotated_box).astype(np.int32), colour.tolist())
    log_shading = sum(
        cv2.resize(rng.normal(0, deviation, (side, side)), texture.shape[:2], interpolation=cv2.INTER_CUBIC)
        for side, deviation in ((24, 0.18), (96, 0.06), (384, 0.03))
    )
    shaded = np.clip(texture * np.exp(log_shading)[..., None], 0, 255).astype(np.uint8)
    return np.asarray(cv2.GaussianBlur(shaded, (0, 0), 0.8), np.uint8)
