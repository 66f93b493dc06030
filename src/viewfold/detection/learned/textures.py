"""Backgrounds and surface patterns for composites: generated clutter, and the sample photographs of two libraries."""

from functools import cache

import cv2
import numpy as np
from cv2.typing import MatLike

from viewfold.core.arrays import Pixels
from viewfold.detection.learned.photometry import add_uneven_light, jitter_colours, rotate_hue, sample_paint
from viewfold.imaging.clutter import draw_dead_leaves

_PHOTO_PROBABILITY = 0.6
_HUE_ROTATION_PROBABILITY = 0.6
_JITTER_STRENGTH = 1.3
_MAX_PANEL_COUNT = 5
_PLAIN_PROBABILITY = 0.15
_BACKGROUND_SCALES = 0.2, 2.0
# Those that the package includes. It would download its others.
_SKIMAGE_PHOTOS = "astronaut brick camera chelsea coffee coins grass gravel immunohistochemistry page rocket text"


def sample_texture(width: int, height: int, scales: tuple[float, float], rng: np.random.Generator) -> MatLike:
    """Return a random region of a photograph or of generated clutter, at a random angle and in other colours."""
    photos = load_photos()
    source = photos[rng.integers(len(photos))] if rng.random() < _PHOTO_PROBABILITY else draw_dead_leaves(False)
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), np.exp(rng.uniform(*np.log(scales))))
    matrix[:, 2] = (width / 2, height / 2) - matrix[:, :2] @ (rng.uniform(0.15, 0.85, 2) * source.shape[1::-1])
    texture = cv2.warpAffine(source, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    if rng.random() < _HUE_ROTATION_PROBABILITY:
        texture = rotate_hue(texture, rng.uniform(0, 2 * np.pi))
    contrast = rng.uniform(0.8, 1.8)
    return jitter_colours(cv2.addWeighted(texture, contrast, texture, 0, 110 * (1 - contrast)), rng, _JITTER_STRENGTH)


def sample_background(side: int, rng: np.random.Generator) -> MatLike:
    """Return a texture with some plain or textured rectangles over it, like the tables and walls of a room."""

    def sample_surface() -> MatLike:
        if rng.random() < _PLAIN_PROBABILITY:
            return add_uneven_light(np.full((side, side, 3), sample_paint(rng), np.uint8), rng, 2)
        return sample_texture(side, side, _BACKGROUND_SCALES, rng)

    background = sample_surface()
    for _ in range(rng.integers(_MAX_PANEL_COUNT + 1)):
        size = np.exp(rng.uniform(np.log(8), np.log(2 * side), 2))
        vertices = cv2.boxPoints((rng.uniform(0, side, 2).tolist(), size.tolist(), rng.uniform(0, 180))).astype(
            np.int32
        )
        cv2.copyTo(sample_surface(), cv2.fillConvexPoly(np.zeros((side, side), np.uint8), vertices, [1]), background)
    return background


@cache
def load_photos() -> list[Pixels]:
    from skimage import data
    from sklearn.datasets import load_sample_images

    photos = [*load_sample_images().images, data.stereo_motorcycle()[0]]
    photos += [getattr(data, name)() for name in _SKIMAGE_PHOTOS.split()]
    return [photo if photo.ndim == 3 else np.dstack([photo] * 3) for photo in photos]
