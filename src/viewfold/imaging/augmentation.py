"""Data augmentation of crops, and the generated negatives that calibrate open-set rejection."""

from collections.abc import Callable
from functools import partial
from itertools import product

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.imaging.clutter import generate_clutter
from viewfold.imaging.depth import join_modalities, split_modalities
from viewfold.imaging.depth_augmentation import (
    add_sensor_noise,
    deform_patch,
    generate_dome,
    generate_flat_patches,
    perturb_size,
)

type _Transform = Callable[[Pixels], Pixels]

_SHIFT_STD = 0.035  # A fraction of the crop's side, as are _WARP_STD and _JITTER_STD.
_ROLL_STD_DEG = 3.0
_LOG_SCALE_STD = 0.06
_LOG_GAIN_STD, _LOG_TINT_STD, _LOG_GAMMA_STD = 0.25, 0.06, 0.2
_WARP_STD = 0.025
_JITTER_STD = 0.01
_OCCLUDER_PROBABILITY, _BLUR_PROBABILITY = 0.35, 0.3
_VIEWPOINT_STD, _LOG_SHADING_STD, _LOG_COLOUR_SHIFT_STD = 0.05, 0.4, 0.2
_SHIFT_STRENGTHS = -0.5, 1.0  # Uniform, and clipped at 0: a third of the photos are as in training.
_LEVELS = np.linspace(0, 1, 256)[:, None, None]
_MILD_FRACTION = 0.25
_MILD_STRENGTH = 0.3  # Scales the changes in mild copies, which model the training rig and keep its backdrop.


def augment_crop(
    crop: Pixels, mask: Pixels | None, copy_count: int, rng: np.random.Generator, mild_fraction: float = _MILD_FRACTION
) -> Pixels:
    """Return copies with a random similarity transform and lighting; some also get clutter, an occluder or blur."""
    colour, patch = split_modalities(crop)
    size = len(crop)
    is_grey = colour is None or _is_grey(colour)
    # The outermost pixels are mixed with the old backdrop, and would draw an outline that real scenes lack.
    alpha = None if mask is None else cv2.erode(mask, np.ones((3, 3), np.uint8)) * np.float32(1 / 255)
    colours = None if colour is None else np.empty((copy_count, *colour.shape), np.uint8)
    patches = None if patch is None else np.empty((copy_count, *patch.shape), np.uint8)
    strengths = np.where(rng.random(copy_count) < mild_fraction, _MILD_STRENGTH, 1)
    lighting_tables = _sample_lighting_tables(strengths, is_grey, rng)
    deviations = (_ROLL_STD_DEG, _LOG_SCALE_STD, _SHIFT_STD * size, _SHIFT_STD * size)
    for index, strength in enumerate(strengths):
        roll_deg, log_scale, *shift_px = rng.normal(0, strength, 4) * deviations
        has_occluder, has_blur = rng.random(2) < (_OCCLUDER_PROBABILITY, _BLUR_PROBABILITY * strength)
        transform = _create_similarity(size, roll_deg, np.exp(log_scale))
        transform[:, 2] += shift_px
        if colour is not None and colours is not None:
            cv2.LUT(_warp_image(colour, transform), lighting_tables[index], colours[index])
            if alpha is not None and strength == 1:
                weights = cv2.warpAffine(alpha, transform, (size, size))
                clutter = generate_clutter(size, is_grey, rng)
                cv2.blendLinear(colours[index], clutter, weights, 1 - weights, colours[index])
        if patch is not None and patches is not None:
            patches[index] = add_sensor_noise(_warp_image(patch, transform), strength, rng)
        if has_occluder:
            _add_occluder(
                None if colours is None else colours[index], None if patches is None else patches[index], is_grey, rng
            )
        if has_blur and colours is not None:
            cv2.GaussianBlur(colours[index], (0, 0), size * rng.uniform(0.005, 0.015), colours[index])
    return join_modalities(colours, patches)


def _add_occluder(colour: Pixels | None, patch: Pixels | None, is_grey: bool, rng: np.random.Generator) -> None:
    """Cover a random rectangle, in place."""
    size = next(len(image) for image in (colour, patch) if image is not None)
    height, width = (size * rng.uniform(0.2, 0.55, 2)).astype(int)
    top, left = rng.integers(0, (size - height + 1, size - width + 1))
    occluded = np.s_[top : top + height, left : left + width]
    if colour is not None:
        colour[occluded] = generate_clutter(size, is_grey, rng)[:height, :width]
    if patch is not None:  # Segmentation either merges an occluder with the object, or masks it out.
        patch[occluded][..., :2] = (rng.integers(160, 256), 255) if rng.random() < 0.3 else 0


def roll_crop(crop: Pixels, roll_deg: float) -> Pixels:
    rotate_image = partial(_warp_image, matrix=_create_similarity(len(crop), roll_deg, 1))
    return _map_modalities(crop, rotate_image, rotate_image)


def mirror_and_recolour(crop: Pixels) -> Pixels:
    """Flip `crop` horizontally and rotate its hues by 120 degrees."""
    return _map_modalities(
        np.asarray(cv2.flip(crop, 1), np.uint8),
        lambda colour: np.dstack([colour[..., 2], colour[..., 0], colour[..., 1]]),
    )


def simulate_reshoot(crop: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `crop` with a sub-pixel shift and scale, and another exposure, focus and sensor noise."""
    transform = _create_similarity(len(crop), 0, np.exp(rng.normal(0, _JITTER_STD)))
    transform[:, 2] += rng.normal(0, _JITTER_STD * len(crop) / 2, 2)
    warp = partial(_warp_image, matrix=transform)

    def change_exposure(colour: Pixels) -> Pixels:
        noise = rng.standard_normal((*crop.shape[:2], 1), np.float32) * np.float32(rng.uniform(0, 1.5))
        return np.asarray(cv2.convertScaleAbs(warp(colour) * np.float32(rng.uniform(0.6, 1.2)) + noise), np.uint8)

    return _map_modalities(crop, change_exposure, lambda patch: add_sensor_noise(warp(patch), _MILD_STRENGTH, rng))


def generate_synthetic_negative(crop: Pixels, mask: Pixels | None, rng: np.random.Generator, gap: float = 0) -> Pixels:
    """Return clutter alone, or a convex shape, plain or textured on the backdrop of `crop`. It ignores `gap`."""
    size = len(crop)
    if mask is None or rng.random() < 0.4:
        return _map_modalities(
            crop,
            lambda colour: generate_clutter(size, _is_grey(colour), rng),
            lambda patch: generate_dome(patch, generate_clutter(size, True, rng)[..., 0] * np.uint8(2), rng),
        )
    vertices = rng.integers(0, size, (rng.integers(5, 40), 2), np.int32)
    shape_mask = np.zeros_like(mask)
    cv2.fillConvexPoly(shape_mask, cv2.convexHull(vertices), [255])
    if rng.random() < 0.5:  # Few edges, and none as in training.
        levels = rng.integers(0, 256, 2).astype(np.uint8)[(shape_mask > 0).astype(int)]
        return _map_modalities(
            crop, lambda _: np.dstack([levels] * 3), lambda patch: generate_dome(patch, shape_mask, rng)
        )
    backdrop = _map_modalities(
        crop,
        lambda colour: np.full_like(colour, np.median(colour[mask == mask.min()], axis=0)),
        lambda patch: generate_dome(patch, shape_mask, rng),
    )
    return _replace_texture(backdrop, shape_mask, 1, _is_grey(crop), rng)


def generate_hard_negative(crop: Pixels, mask: Pixels | None, rng: np.random.Generator, gap: float = 0) -> Pixels:
    """Return the object in `crop` with an elastic deformation, and another colour and texture.

    gap: as for `simulate_deployment`. The deformation must exceed it, or the result could be a photo of the object.
    """
    crop, mask = _deform_crop(crop, mask, _WARP_STD + gap * _VIEWPOINT_STD, 5, rng)
    region = np.full(crop.shape[:2], 255, np.uint8) if mask is None else mask
    is_grey = _is_grey(crop)

    def recolour(colour: Pixels) -> Pixels:
        changed = (colour * np.exp(rng.normal(0, _LOG_GAIN_STD, 3)))[..., rng.permutation(3)].clip(0, 255)
        return colour if is_grey else np.where(region[..., None] > 127, changed.astype(np.uint8), colour)

    crop = _map_modalities(crop, lambda colour: colour, lambda patch: deform_patch(patch, rng))
    if split_modalities(crop)[1] is None or rng.random() < 0.5:  # With depth, another shape must suffice.
        crop = _replace_texture(_map_modalities(crop, recolour), region, rng.uniform(0.3, 0.7), is_grey, rng)
    return simulate_deployment(crop, mask, rng, gap) if rng.random() > _MILD_FRACTION else crop


def simulate_deployment(crop: Pixels, mask: Pixels | None, rng: np.random.Generator, gap: float = 0) -> Pixels:
    """Return an augmented copy that also has changes which training omits: another viewpoint, shading and colour.

    A real scene differs from the training copies in ways that nobody modelled, and so must a calibration query.
    gap: the strength of the changes between `crop` and any photo of its object; 0 for a photo.
    """
    strength = max(rng.uniform(*_SHIFT_STRENGTHS) + gap, 0)
    if not strength and rng.random() < _OCCLUDER_PROBABILITY:  # The training rig, with a gripper in front.
        colour, patch = split_modalities(crop.copy())
        _add_occluder(colour, patch, colour is None or _is_grey(colour), rng)
        return join_modalities(colour, patch)
    crop, mask = _deform_crop(crop, mask, strength * _VIEWPOINT_STD, 3, rng)
    log_tints = rng.normal(0, 0 if _is_grey(crop) else _LOG_COLOUR_SHIFT_STD, 3)
    gains = np.exp(strength * (_sample_smooth_noise(len(crop), 6, 1, rng) * _LOG_SHADING_STD + log_tints))
    crop = _map_modalities(
        crop, lambda colour: (colour * gains).clip(0, 255).astype(np.uint8), partial(perturb_size, rng=rng)
    )
    return augment_crop(crop, mask if rng.random() > _MILD_FRACTION else None, 1, rng)[0]


def _deform_crop(
    crop: Pixels, mask: Pixels | None, deviation: float, grid_size: int, rng: np.random.Generator
) -> tuple[Pixels, Pixels | None]:
    """deviation: of the offsets at `grid_size` x `grid_size` points, as a fraction of the crop's side."""
    size = len(crop)
    offsets = _sample_smooth_noise(size, grid_size, 2, rng) * deviation * size
    map_x, map_y = (np.indices((size, size))[::-1] + offsets.transpose(2, 0, 1)).astype(np.float32, order="C")

    def deform_image(image: Pixels) -> Pixels:
        return np.asarray(cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.uint8)

    return _map_modalities(crop, deform_image, deform_image), None if mask is None else deform_image(mask)


def _sample_smooth_noise(size: int, grid_size: int, channel_count: int, rng: np.random.Generator) -> Floats:
    samples = rng.standard_normal((grid_size, grid_size, channel_count), np.float32)
    return np.atleast_3d(np.asarray(cv2.resize(samples, (size, size), interpolation=cv2.INTER_CUBIC), np.float32))


def generate_blank_crops(size: int, has_colour: bool = True, has_depth: bool = False) -> Pixels:
    """Return crops without an object: uniform colours, noise of several amplitudes and scales, and stripes."""
    rng = np.random.default_rng(0)
    noise_shapes = [(size, size, 1), (size, size, 3), (size // 2, size // 2, 1)]
    stripe_shapes = [(size, 3, 1), (size, 3, 3), (3, size, 1), (3, size, 3)]
    crops = []
    for mean, deviation, shape in product((0, 60, 128, 255), (0, 3, 15, 80), noise_shapes + stripe_shapes):
        noise = rng.normal(mean, deviation, shape).clip(0, 255).astype(np.uint8)
        crops.append(cv2.resize(noise.repeat(3 // shape[2], axis=2), (size, size)))
    crops += [np.full((size, size, 3), colour, np.uint8) for colour in rng.integers(0, 256, (16, 3))]
    colours = np.unique(crops, axis=0).astype(np.uint8)
    if not has_depth:
        return colours
    patches = generate_flat_patches(len(colours), size, rng)
    patches[0] = 0
    return join_modalities(colours if has_colour else None, patches)


def _replace_texture(crop: Pixels, mask: Pixels, opacity: float, is_grey: bool, rng: np.random.Generator) -> Pixels:
    def blend_clutter(colour: Pixels) -> Pixels:
        weights = mask * np.float32(opacity / 255)
        clutter = generate_clutter(len(colour), is_grey, rng)
        return np.asarray(cv2.blendLinear(clutter, colour, weights, 1 - weights), np.uint8)

    return _map_modalities(crop, blend_clutter)


def _sample_lighting_tables(strengths: Floats, is_grey: bool, rng: np.random.Generator) -> Pixels:
    """Return look-up tables that change the gain, gamma and white balance: (copy_count, 256, 1, 3)."""
    samples = (rng.normal(size=(len(strengths), 5)) * strengths[:, None])[:, None, None]
    gains = np.exp(_LOG_GAIN_STD * samples[..., :1] + (0 if is_grey else _LOG_TINT_STD) * samples[..., 2:])
    curves = _LEVELS ** np.exp(_LOG_GAMMA_STD * samples[..., 1:2])
    return np.minimum(255 * curves * gains + 0.5, 255).astype(np.uint8)


def _is_grey(crop: Pixels) -> bool:
    """A grey crop implies a monochrome camera. Coloured copies would teach the model to rely on colour's absence."""
    return crop[::8, ::8, 0].tobytes() == crop[::8, ::8, 2].tobytes()


def _map_modalities(crop: Pixels, map_colour: _Transform, map_patch: _Transform = lambda patch: patch) -> Pixels:
    colour, patch = split_modalities(crop)
    return join_modalities(None if colour is None else map_colour(colour), None if patch is None else map_patch(patch))


def _create_similarity(size: int, roll_deg: float, scale: float) -> Floats:
    return np.asarray(cv2.getRotationMatrix2D((size / 2 - 0.5,) * 2, roll_deg, scale), float)


def _warp_image(image: Pixels, matrix: Floats) -> Pixels:
    return cv2.warpAffine(image, matrix, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)  # type: ignore[return-value]
