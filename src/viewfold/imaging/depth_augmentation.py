"""Sensor noise, deformations and negatives for depth patches. Depths are in a patch's quantisation levels."""

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.imaging.depth import PATCH_CHANNEL_COUNT, PATCH_SIZE, resize_depth_patch

_TILT_STD, _OFFSET_STD, _ROUGHNESS_STD = 8.0, 3.0, 1.5  # The tilt is measured from the patch's centre to its edge.
_WARP_STD_PX = 4.0
_HOLE_PROBABILITY, _NEIGHBOUR_PROBABILITY = 0.3, 0.3
_SHAPE = (PATCH_SIZE, PATCH_SIZE)
_RAMP = np.linspace(-1, 1, PATCH_SIZE, dtype=np.float32)


def add_sensor_noise(patch: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Add tilt, surface noise and outline noise. At `strength` 1, also add holes and parts of neighbouring objects."""
    depths, mask = _decode_patch(patch)
    x_tilt, y_tilt, offset = rng.normal(0, strength, 3) * (_TILT_STD, _TILT_STD, _OFFSET_STD)
    depths += x_tilt * _RAMP + y_tilt * _RAMP[:, None] + offset + strength * _ROUGHNESS_STD * _sample_noise(16, rng)
    soft_mask = cv2.blur(mask, (3, 3)) + strength * 0.15 * (_sample_noise(24, rng) + rng.normal())
    is_object = (mask > 0) & (soft_mask > 0.5)
    if strength == 1 and rng.random() < _HOLE_PROBABILITY:
        is_object &= _sample_noise(6, rng) < rng.uniform(0.7, 1.8)
    if strength == 1 and rng.random() < _NEIGHBOUR_PROBABILITY:
        is_neighbour = ~is_object & (_sample_noise(3, rng) > rng.uniform(0, 1.2))
        depths[is_neighbour] = (128 + 40 * _sample_noise(3, rng))[is_neighbour]
        is_object |= is_neighbour
    return _encode_patch(depths, is_object, patch[0, 0, 2:], len(patch))


def perturb_size(patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Change the metric width and height by about a level, as another segmentation of the same object would."""
    perturbed = patch.copy()
    perturbed[..., 2:] = np.rint(patch[0, 0, 2:] + rng.normal(size=2)).clip(1, 255)
    return perturbed


def deform_patch(patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Change the outline, surface and metric size, by more than a depth camera's noise does."""
    offsets = [_WARP_STD_PX * _sample_noise(4, rng) for _ in range(2)]
    map_x, map_y = (np.indices(_SHAPE, np.float32)[::-1] + offsets).astype(np.float32)
    warped = cv2.remap(resize_depth_patch(patch, PATCH_SIZE), map_x, map_y, cv2.INTER_LINEAR)
    depths, mask = _decode_patch(np.asarray(warped, np.uint8))
    log_sizes = patch[0, 0, 2:] + rng.normal(0, 7, 2)
    return _encode_patch(depths + 16 * _sample_noise(6, rng), mask > 0.5, log_sizes, len(patch))


def generate_dome(patch: Pixels, mask: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a dome with the outline of `mask` and roughly the metric size of `patch`."""
    is_object = cv2.resize(mask, _SHAPE) > 127
    dome = np.sqrt(cv2.distanceTransform(is_object.view(np.uint8), cv2.DIST_L2, 3).clip(0, PATCH_SIZE))
    depths = 128 + rng.uniform(0, 15) * (dome - dome.mean()) + 10 * _sample_noise(4, rng)
    return _encode_patch(depths, is_object, patch[0, 0, 2:] + rng.normal(0, 10) + rng.normal(0, 5, 2), len(patch))


def generate_flat_patches(patch_count: int, size: int, rng: np.random.Generator) -> Pixels:
    """Return planes of many sizes, slopes and noise levels. Every fourth faces the camera."""
    patches = []
    for index in range(patch_count):
        x_tilt, y_tilt = rng.normal(0, (15, 50)) * (1 if index % 4 else 0)
        noise = rng.choice((0, 2, 40)) * _sample_noise(PATCH_SIZE, rng)
        depths = 128 + x_tilt * _RAMP + y_tilt * _RAMP[:, None] + noise
        patches.append(_encode_patch(depths, np.ones(_SHAPE, bool), np.full(2, rng.uniform(70, 170)), size))
    return np.array(patches)


def _sample_noise(grid_size: int, rng: np.random.Generator) -> Floats:
    return cv2.resize(rng.standard_normal((grid_size, grid_size), np.float32), _SHAPE)  # type: ignore[return-value]


def _decode_patch(patch: Pixels) -> tuple[Floats, Floats]:
    """Return the relative depths and the mask, from 0 to 1, at `PATCH_SIZE`."""
    patch = resize_depth_patch(patch, PATCH_SIZE)
    mask = patch[..., 1] * np.float32(1 / 255)
    return patch[..., 0] / (mask + np.float32(1e-6)), mask


def _encode_patch(depths: Floats, is_object: Bools, log_sizes: Floats | Pixels, size: int) -> Pixels:
    patch = np.empty((*_SHAPE, PATCH_CHANNEL_COUNT), np.uint8)
    patch[..., 0] = (depths + 0.5).clip(1, 255) * is_object
    patch[..., 1] = 255 * is_object
    patch[..., 2:] = np.clip(log_sizes, 1, 255)
    return resize_depth_patch(patch, size)
