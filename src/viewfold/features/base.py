"""The descriptor seam: square crops go in, and vectors made of named blocks come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import MAX_DIMENSION_COUNT, Floats, Ints, Pixels

Modality = Literal["colour", "depth"]
type FeatureFunction = Callable[[Pixels], ArrayLike]

DEFAULT_CELL_SIZE = 16  # The length of one histogram of the default descriptor.


class Block(NamedTuple):
    """Consecutive dimensions of a descriptor."""

    name: str
    compute: Callable[[Pixels], Floats]
    """From a batch of colour crops, or of depth patches, to (crop_count, dimension_count) in float32."""
    dimension_count: int | None = None
    """None, if it is known only from the result. Only a descriptor's last block may leave it open."""
    modality: Modality = "colour"
    cell_size: int = DEFAULT_CELL_SIZE
    """How many consecutive dimensions form a cell: the unit in which a method tests for occlusion."""
    weight: float = 1.0
    """Of its squared errors against the other blocks'. `Rgbd` scales its depth blocks by the square root."""
    is_augmented: bool = True
    """Whether it is cheap enough to compute for thousands of augmented copies. Such blocks come first."""
    chroma: range = range(0)
    """Its dimensions that measure colour and not shape. The default method tests these, and the next, separately."""
    metric_size: range = range(0)


class Descriptor(ABC):
    """A frozen dataclass, which the model file stores under `name`."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> int:
        """The side of its crops, in pixels."""

    @property
    @abstractmethod
    def blocks(self) -> Sequence[Block]: ...

    def __call__(self, crops: Pixels) -> Floats:
        return self.compute_blocks(crops, self.blocks)

    def describe_augmented(self, crops: Pixels) -> Floats:
        """Return the leading dimensions that are cheap enough for augmented copies."""
        return self.compute_blocks(crops, [block for block in self.blocks if block.is_augmented])

    def compute_blocks(self, crops: Pixels, blocks: Sequence[Block]) -> Floats:
        parts = [block.compute(crops) for block in blocks]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @property
    def modalities(self) -> set[Modality]:
        return {block.modality for block in self.blocks}

    @property
    def label(self) -> str:
        """As `--features` takes it."""
        return self.name

    @classmethod
    def from_argument(cls, argument: str) -> Self | None:
        """Return the descriptor for `--features NAME:ARGUMENT`; None if it takes no argument."""
        return None

    def pin_weights(self) -> Descriptor:
        """Return it with the identity of any external weights recorded. It is called once, before a fit."""
        return self

    def rebind(self, features: str | FeatureFunction) -> Descriptor | None:
        """Return it with what the model file cannot hold supplied again; None if `features` does not apply."""
        return None


def locate_dimensions(blocks: Sequence[Block], ranges: Sequence[range]) -> Ints:
    """Return the descriptor's dimensions for a range within each block."""
    starts = accumulate((block.dimension_count or 0 for block in blocks), initial=0)
    return np.array([start + index for indices, start in zip(ranges, starts, strict=False) for index in indices], int)


def compute_cell_starts(blocks: Sequence[Block]) -> Ints:
    """Return the first dimension of each cell. Adjacent blocks with one `cell_size` are divided as one range."""
    starts, start = [], 0
    for cell_size, run in groupby(blocks, lambda block: block.cell_size):
        stop = start + sum(block.dimension_count or MAX_DIMENSION_COUNT for block in run)
        starts.append(np.arange(start, stop, cell_size))
        start = stop
    return np.concatenate(starts)
