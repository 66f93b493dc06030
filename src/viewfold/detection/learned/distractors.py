"""Generated objects that a detector must not name: random solids, and deformed or repainted cut-outs."""

import cv2
import numpy as np
from cv2.typing import MatLike

from viewfold.core.arrays import Pixels
from viewfold.detection.learned.photometry import rotate_hue, sample_paint
from viewfold.detection.learned.solids import render_solids
from viewfold.detection.learned.textures import sample_texture

_PATTERN_SCALES = 0.2, 0.8
_DEFORMATION_STD = 0.07  # A fraction of the cut-out's longer side.
_MIN_HUE_ROTATION = 0.9
_MIN_COLOUR_CHANGE = 12  # The mean difference of 8-bit levels, below which a repainted object could be the original.


def generate_solid(cutout: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a shaded solid as RGBA. It is plain, patterned, or has the colours of `cutout`, so that shape matters."""
    solids = render_solids()
    solid = solids[rng.integers(len(solids))]
    height, width = solid.shape[:2]
    mean_colour = np.array(cv2.mean(cutout[..., :3], cutout[..., 3])[:3])
    match rng.choice(["own pattern", "own colour", "paint", "pattern"], p=[0.2, 0.5, 0.15, 0.15]):
        case "own pattern":
            filled = np.where(cutout[..., 3:] > 127, cutout[..., :3], mean_colour.astype(np.uint8))
            top, left = (rng.uniform(0, 0.4, 2) * filled.shape[:2]).astype(int)
            patch = filled[top : top + 1 + int(0.6 * filled.shape[0]), left : left + 1 + int(0.6 * filled.shape[1])]
            albedo: MatLike = cv2.resize(np.rot90(patch, rng.integers(1, 4)), (width, height))
        case "own colour":
            albedo = mean_colour
        case "paint":
            albedo = sample_paint(rng)
        case _:
            albedo = sample_texture(width, height, _PATTERN_SCALES, rng)
    shading = solid[..., 1:2] / cv2.mean(solid[..., 1], solid[..., 3])[0]
    return np.dstack([np.minimum(albedo * shading, 255).astype(np.uint8), solid[..., 3]])


def generate_look_alike(cutout: Pixels, has_colour: bool, rng: np.random.Generator) -> Pixels:
    """Return `cutout` with another shape, other colours or both. has_colour: False if no colour would refute it."""
    is_deformed = not has_colour or rng.random() < 0.6
    if is_deformed:
        cutout = _deform_cutout(np.rot90(cutout, rng.integers(1, 4)) if rng.random() < 0.5 else cutout, rng)
    original, alpha = np.ascontiguousarray(cutout[..., :3]), cutout[..., 3]
    colour: MatLike = original
    if not is_deformed or rng.random() < 0.6:
        colour = rotate_hue(colour, rng.uniform(_MIN_HUE_ROTATION, 2 * np.pi - _MIN_HUE_ROTATION))
    is_unchanged = not is_deformed and np.mean(cv2.mean(cv2.absdiff(colour, original), alpha)[:3]) < _MIN_COLOUR_CHANGE
    if is_unchanged or rng.random() < 0.5:
        opacity = rng.uniform(0.5, 0.9)
        colour = cv2.addWeighted(
            colour, 1 - opacity, sample_texture(alpha.shape[1], alpha.shape[0], _PATTERN_SCALES, rng), opacity, 0
        )
    return np.dstack([colour, alpha]).astype(np.uint8)


def _deform_cutout(cutout: Pixels, rng: np.random.Generator) -> Pixels:
    margin = max(cutout.shape[:2]) // 4
    padded = cv2.copyMakeBorder(cutout, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    offsets = rng.standard_normal((6, 6, 2), np.float32) * np.float32(_DEFORMATION_STD * max(padded.shape[:2]))
    dense_offsets = cv2.resize(offsets, padded.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    deformed = cv2.remap(padded, dense_offsets, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)
    left, top, width, height = cv2.boundingRect(deformed[..., 3])
    return np.asarray(deformed[top : top + height, left : left + width] if width else deformed, np.uint8)
