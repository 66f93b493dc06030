"""The descriptors that need no weights. Their Numba kernels are imported on first use."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels, validate_descriptors
from viewfold.core.errors import InputError
from viewfold.features.base import Block, Descriptor, FeatureFunction
from viewfold.imaging.cropping import resize_image
from viewfold.imaging.depth import (
    DEPTH_LEVELS_PER_SIDE,
    PATCH_SIZE,
    get_patch_sizes_m,
    resize_depth_patch,
    split_modalities,
)

_BLACK_LEVEL = 12
"""A crop with no brighter pixel counts as having no colour."""


@dataclass(frozen=True)
class Hog(Descriptor):
    """The default for colour: HOG at two scales, HOG of the chroma, and coarse colour."""

    name = "hog"
    size = 96

    @property
    def blocks(self) -> list[Block]:
        from viewfold.features.hog import CHROMA_START, DIMENSION_COUNT, compute_multi_scale_hog

        return [Block(self.name, compute_multi_scale_hog, DIMENSION_COUNT, chroma=range(CHROMA_START, DIMENSION_COUNT))]


def create_resized_hog_block() -> Block:
    """Return the default descriptor's block, for crops of another size."""
    [block] = Hog().blocks
    side = Hog.size
    return block._replace(compute=lambda crops: block.compute(np.array([resize_image(c, side, side) for c in crops])))


@dataclass(frozen=True)
class PaperHog(Descriptor):
    """The first paper's: 7x7 cells of 9 unsigned orientations."""

    name = "paper-hog"

    n_cells: int = 7

    @property
    def size(self) -> int:
        return 16 * self.n_cells

    @property
    def blocks(self) -> list[Block]:
        from viewfold.features.hog import compute_single_scale_hog

        return [Block(self.name, lambda crops: compute_single_scale_hog(crops, self.n_cells, 9), 9 * self.n_cells**2)]


@dataclass(frozen=True)
class RawPixels(Descriptor):
    """24x24 RGB pixels in 0..1."""

    name = "pixels"
    size = 96

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.name, self._downsample, 24 * 24 * 3)]

    def _downsample(self, crops: Pixels) -> Floats:
        return np.array([resize_image(crop, 24, 24).ravel() for crop in crops]) * np.float32(1 / 255)


@dataclass(frozen=True)
class Custom(Descriptor):
    """A user's function from one RGB crop to a vector. A model file holds its name only, so `load` needs it again."""

    name = "custom"
    _lock: ClassVar[threading.Lock] = threading.Lock()

    function_name: str
    size: int = 128
    function: FeatureFunction | None = field(default=None, init=False, compare=False)

    @classmethod
    def of(cls, function: FeatureFunction, size: int = 128) -> Custom:
        if not isinstance(size, int) or not 16 <= size <= 1024:
            raise InputError(f"the crop size is {size!r}; expected a whole number of pixels from 16 to 1024.")
        custom = cls(getattr(function, "__qualname__", type(function).__name__), size)
        object.__setattr__(custom, "function", function)
        return custom

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.name, self._call_function)]

    def rebind(self, features: str | FeatureFunction) -> Descriptor | None:
        return Custom.of(features, self.size) if callable(features) else None

    def _call_function(self, crops: Pixels) -> Floats:
        if self.function is None:
            raise InputError(
                f"the model was fitted with your function {self.function_name}; "
                "open it in Python with viewfold.load(path, features=that_function)."
            )
        with self._lock:  # The function need not be thread-safe, and may reuse its input or its output.
            vectors = [np.array(self.function(crop.copy())).ravel() for crop in crops]
        try:
            return validate_descriptors(vectors)
        except InputError as error:
            raise InputError(f"{self.function_name}, which also sees blank crops and noise: {error}") from error


@dataclass(frozen=True)
class Surface(Descriptor):
    """The default for depth: HOG of the depth, its slopes on a coarse grid, and the object's size."""

    name = "surface"
    size = PATCH_SIZE

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.name, self._describe_surface, 1376, "depth", metric_size=range(1360, 1375))]

    def _describe_surface(self, patches: Pixels) -> Floats:
        from viewfold.features.hog import compute_surface_descriptors

        return compute_surface_descriptors(patches, get_patch_sizes_m(patches), DEPTH_LEVELS_PER_SIDE)


@dataclass(frozen=True)
class DepthHog(Descriptor):
    """The first paper's HOG, of the depth as a grey image."""

    name = "depth-hog"
    size = PATCH_SIZE

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.name, self._compute_hog, 441, "depth")]

    def _compute_hog(self, patches: Pixels) -> Floats:
        from viewfold.features.hog import compute_single_scale_hog

        greys = np.array([cv2.resize(patch[..., 0], (56, 56)) for patch in patches])
        return compute_single_scale_hog(greys[..., None].repeat(3, axis=3), 7, 9)


@dataclass(frozen=True)
class Vfh(Descriptor):
    """The Viewpoint Feature Histogram of the object's points, from a distance of four times its size."""

    name = "vfh"
    size = PATCH_SIZE

    @property
    def blocks(self) -> list[Block]:
        return [Block(self.name, self._compute_histograms, 308, "depth")]

    def _compute_histograms(self, patches: Pixels) -> Floats:
        from viewfold.features.vfh import compute_depth_vfh

        histograms, centre = [], PATCH_SIZE / 2 - 0.5
        for patch, sizes_m in zip(patches, get_patch_sizes_m(patches), strict=True):
            relative_depth = (patch[..., 0] - np.float32(128)) / DEPTH_LEVELS_PER_SIDE
            depth_m = (4 - relative_depth) * (patch[..., 1] > 250) * sizes_m.max()
            fx, fy = PATCH_SIZE * 4 * sizes_m.max() / sizes_m
            histograms.append(compute_depth_vfh(depth_m.astype(np.float32), (fx, fy, centre, centre)))
        return np.array(histograms, np.float32)


@dataclass(frozen=True)
class Rgbd(Descriptor):
    """The blocks of `depth`, then those of `colour` if given. A modality that a crop lacks is all zeros."""

    name = "rgbd"

    colour: Descriptor | None
    depth: Descriptor
    depth_weight: float = 1.0
    """Of depth's squared errors against colour's: Eq. 15's ratio of lambdas. The default method learns its own."""

    def __post_init__(self) -> None:
        if not isinstance(self.depth_weight, int | float) or not 1e-3 <= self.depth_weight <= 1e3:
            raise InputError(f"depth_weight is {self.depth_weight!r}; expected a number from 0.001 to 1000.")

    @property
    def size(self) -> int:
        return (self.colour or self.depth).size

    @property
    def blocks(self) -> list[Block]:
        depth_blocks = [block._replace(weight=self.depth_weight) for block in self.depth.blocks]
        return [*depth_blocks, *(self.colour.blocks if self.colour else ())]

    @property
    def label(self) -> str:
        return "+".join(part.label for part in (self.colour, self.depth) if part)

    def compute_blocks(self, crops: Pixels, blocks: Sequence[Block]) -> Floats:
        colours, patches = split_modalities(crops)
        assert patches is not None
        patches = np.array([resize_depth_patch(patch, self.depth.size) for patch in patches])
        has_depth = patches[..., 1].max(axis=(1, 2)) > 0
        parts = []
        for block in blocks:
            if block.modality == "depth":
                parts.append(block.compute(patches) * np.float32(block.weight**0.5) * has_depth[:, None])
            elif colours is not None:
                parts.append(block.compute(colours) * (colours.max(axis=(1, 2, 3)) > _BLACK_LEVEL)[:, None])
        return np.hstack(parts)

    def rebind(self, features: str | FeatureFunction) -> Descriptor | None:
        colour = self.colour and self.colour.rebind(features)
        return colour and replace(self, colour=colour)
