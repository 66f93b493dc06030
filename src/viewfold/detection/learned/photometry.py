"""Random changes of light and of the camera, for composites."""

from functools import cache

import cv2
import numpy as np
from cv2.typing import MatLike

from viewfold.core.arrays import Floats

# Standard deviations at a strength of 1.
_LOG_SATURATION_STD, _HUE_STD, _LOG_GAIN_STD, _LOG_TINT_STD, _LOG_GAMMA_STD, _OFFSET_STD = 0.2, 0.1, 0.22, 0.06, 0.12, 3
_LOG_GAIN_MEAN = -0.08  # Scenes are darker than studio photos and renders.
_MAX_LOG_SHADING_STD = 0.2
_BLUR_PROBABILITY, _SHARPENING_PROBABILITY, _JPEG_PROBABILITY = 0.7, 0.3, 0.7
_NOISE_SIDE_PX = 512
_GREY_MATRIX = np.full((3, 3), 1 / 3)


def jitter_colours(image: MatLike, rng: np.random.Generator, strength: float) -> MatLike:
    saturation = np.exp(rng.normal(0.05, _LOG_SATURATION_STD * strength))
    matrix = saturation * _create_hue_matrix(rng.normal(0, _HUE_STD * strength)) + (1 - saturation) * _GREY_MATRIX
    gains = np.exp(strength * (rng.normal(_LOG_GAIN_MEAN, _LOG_GAIN_STD) + rng.normal(0, _LOG_TINT_STD, (3, 1))))
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, _LOG_GAMMA_STD * strength))
    offsets = np.full((3, 1), rng.normal(0, _OFFSET_STD * strength))
    return cv2.transform(cv2.LUT(image, (curve + 0.5).astype(np.uint8)), np.hstack([gains * matrix, offsets]))


def rotate_hue(image: MatLike, angle: float) -> MatLike:
    return cv2.transform(image, _create_hue_matrix(angle))


def convert_to_grey(image: MatLike) -> MatLike:
    return cv2.transform(image, _GREY_MATRIX)


def apply_gains(image: MatLike, gains: MatLike) -> MatLike:
    """gains: float32, one for each pixel."""
    return cv2.multiply(image, cv2.merge([gains] * 3), dtype=cv2.CV_8U)


def add_uneven_light(image: MatLike, rng: np.random.Generator, strength: float) -> MatLike:
    log_gains = rng.standard_normal((4, 4), np.float32) * np.float32(_MAX_LOG_SHADING_STD * strength * rng.random())
    return apply_gains(image, cv2.resize(np.exp(log_gains), image.shape[1::-1], interpolation=cv2.INTER_CUBIC))


def simulate_camera(image: MatLike, rng: np.random.Generator) -> MatLike:
    """Apply blur, sharpening, sensor noise and compression. They also hide the seams of pasted objects."""
    if rng.random() < _BLUR_PROBABILITY:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.2))
    if rng.random() < _SHARPENING_PROBABILITY:
        image = cv2.addWeighted(image, 2, cv2.GaussianBlur(image, (0, 0), 1.2), -1, 0)
    height, width = image.shape[:2]
    top, left = rng.integers((_NOISE_SIDE_PX - height, _NOISE_SIDE_PX - width))
    noise = _create_noise()[top : top + height, left : left + width]
    image = cv2.addWeighted(image, 1, noise, rng.uniform(0, 5), 0, dtype=cv2.CV_8U)
    if rng.random() < _JPEG_PROBABILITY:
        content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))])[1]
        image = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR))
    return image


def sample_paint(rng: np.random.Generator) -> Floats:
    """Return the RGB of a plain surface. Greys are more probable than saturated colours."""
    return rng.uniform(20, 255) * (1 - rng.random() * rng.random(3) ** 0.7)


def _create_hue_matrix(angle: float) -> Floats:
    """Return the rotation of RGB about the grey axis."""
    return np.asarray(cv2.Rodrigues(np.full(3, angle / np.sqrt(3)))[0], float)


@cache
def _create_noise() -> Floats:
    return np.random.default_rng(0).standard_normal((_NOISE_SIDE_PX, _NOISE_SIDE_PX, 3), np.float32)
