"""Depth patches: the object's depth as a small uint8 image, which can be warped and resized like a colour image.

The channels are the relative depth (median minus depth) times the mask, the mask, and the logarithms of the crop's
metric width and height. An RGB-D crop is three colour channels followed by these four.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.camera import Camera
from viewfold.core.views import Box, Frame

PATCH_SIZE = 48
PATCH_CHANNEL_COUNT = 4
DEPTH_LEVELS_PER_SIDE = 160  # Quantisation levels in the length of the crop's longer side. The median depth is 128.
_SIZE_LEVELS_PER_OCTAVE = 24
_MIN_SIZE_M = 0.005
_RGBD_CHANNEL_COUNT = 3 + PATCH_CHANNEL_COUNT


@dataclass(frozen=True)
class DepthCamera:
    focal_px: float = 570.0  # For views without intrinsics. A Kinect's: within 10% of most 640x480 depth cameras'.
    has_intrinsics: bool = (
        False  # If training assumed `focal_px`, queries must too, or their metric sizes would differ.
    )

    def compute_patch(self, depth_m: Floats, intrinsics: Camera | None, box: Box | None, mask: Pixels | None) -> Pixels:
        """Return the depth patch of `box`; all zeros if it has no depth. Without `mask`, remove the support plane."""
        from viewfold.imaging.depth_kernels import sample_relative_depth

        left, top, width, height = box or (0, 0, *depth_m.shape[::-1])
        pinhole = intrinsics and intrinsics.linearise((left, top, width, height))
        fx, fy, cx, cy = pinhole or (self.focal_px, self.focal_px, left + width / 2, top + height / 2)
        fractions = (np.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE
        columns, rows = left + fractions * width, top + fractions * height
        ray_xs, ray_ys = (columns - cx) / fx, (rows - cy) / fy
        mask = np.zeros((0, 0), np.uint8) if mask is None else mask
        relative_depth_m, distance_m = sample_relative_depth(depth_m, mask, columns, rows, ray_xs, ray_ys)
        patch = np.zeros((PATCH_SIZE, PATCH_SIZE, PATCH_CHANNEL_COUNT), np.uint8)
        if distance_m:
            fx, fy = (fx, fy) if self.has_intrinsics else (self.focal_px, self.focal_px)
            width_m, height_m = distance_m * width / fx, distance_m * height / fy
            is_object = relative_depth_m > -np.inf
            levels_per_m = DEPTH_LEVELS_PER_SIDE / max(width_m, height_m)
            patch[..., 0] = np.clip(128.5 + relative_depth_m * levels_per_m, 1, 255) * is_object
            patch[..., 1] = 255 * is_object
            patch[..., 2:] = _encode_size(width_m), _encode_size(height_m)
        return patch


def _encode_size(length_m: float) -> int:
    return min(max(round(_SIZE_LEVELS_PER_OCTAVE * math.log2(length_m / _MIN_SIZE_M)), 1), 255)


def get_patch_sizes_m(patches: Pixels) -> Floats:
    """Return each crop's width and height: (..., 2)."""
    return _MIN_SIZE_M * 2 ** (patches[..., 0, 0, 2:] / _SIZE_LEVELS_PER_OCTAVE)


def resize_depth_patch(patch: Pixels, size: int) -> Pixels:
    """Resize by area, so that upsampling by an integer factor and downsampling again is lossless."""
    if len(patch) == size:
        return patch
    return cv2.resize(patch, (size, size), interpolation=cv2.INTER_AREA)  # type: ignore[return-value]


def split_modalities(crops: Pixels) -> tuple[Pixels | None, Pixels | None]:
    """Return the colour and the depth patch of a crop or a batch; None for a modality that it lacks."""
    if crops.shape[-1] == _RGBD_CHANNEL_COUNT:
        colour, patch = (np.empty((*crops.shape[:-1], count), np.uint8) for count in (3, PATCH_CHANNEL_COUNT))
        _copy_channels([crops], [colour, patch])
        return colour, patch
    return (crops, None) if crops.shape[-1] == 3 else (None, crops)


def join_modalities(colour: Pixels | None, patch: Pixels | None) -> Pixels:
    modalities = [modality for modality in (colour, patch) if modality is not None]
    if len(modalities) == 1:
        return modalities[0]
    crops = np.empty((*modalities[0].shape[:-1], _RGBD_CHANNEL_COUNT), np.uint8)
    _copy_channels(modalities, [crops])
    return crops


def _copy_channels(sources: list[Pixels], targets: list[Pixels]) -> None:
    """Copy the channels in order. NumPy takes ten times as long to copy such short rows."""
    images = ([array.reshape(-1, *array.shape[-2:]) for array in arrays] for arrays in (sources, targets))
    cv2.mixChannels(*images, [channel for channel in range(_RGBD_CHANNEL_COUNT) for _ in range(2)])  # type: ignore[call-overload]


def visualise_frame(frame: Frame) -> Pixels:
    """Return the frame's colour image, or else its depth in grey, brighter where nearer."""
    colour, depth_m = frame.colour, frame.depth_m
    if colour is not None or depth_m is None:
        return np.asarray(colour)
    near_m, far_m = np.quantile(depth_m[depth_m > 0], (0.01, 0.99)) if depth_m.any() else (0, 1)
    grey = np.clip(240 - 190 * (depth_m - near_m) / (far_m - near_m + 1e-6), 50, 240) * (depth_m > 0)
    return np.dstack([grey.astype(np.uint8)] * 3)
