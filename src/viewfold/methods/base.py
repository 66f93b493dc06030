"""The method seam: a `TrainingSet` goes in, and `Hypotheses` come out. No pixels, files or names cross it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, group_indices
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses
from viewfold.methods.validation import CalibrationCheck, ValidationReport


class Augmenter(Protocol):
    """Descriptors of augmented training views. A result depends on a view's pixels, never on its index.

    "Cheap" descriptors hold only the leading blocks, which the descriptor marks as `is_augmented`.
    """

    def load_sample(self, views: Ints, copy_count: int, has_tangents: Bools, with_mirrored: bool) -> Sequence[Floats]:
        """Return the descriptors; then cheap ones of (n, copy_count) copies, (n, 2) tangents and (n,) mirror images.

        A view that is not in `has_tangents` gets zeros. Without `with_mirrored`, the last array is omitted.
        """

    def stream_means(self, groups: Sequence[Ints], copy_count: int) -> Iterator[Sequence[Floats]]:
        """Yield each group's descriptors, and the mean cheap descriptor of each view's copies, with shape (n, 1)."""

    def describe_copies(self, views: Ints) -> Floats:
        """Return the whole descriptor of one more copy of each view, which differs more than training copies do."""

    def describe_negatives(self, views: Ints, is_hard: bool) -> Floats:
        """Replace each view's object by a synthetic one or, if `is_hard`, warp and recolour it."""

    def find_renders(self, views: Ints) -> Bools:
        """Return which views are renders of a mesh."""

    def describe_rotated(self, view: int, offsets_deg: Floats) -> Floats | None:
        """Return cheap descriptors with each offset added to the view's azimuth; None unless it is of a mesh."""

    def describe_untrained_poses(self, views: Ints) -> Floats | None:
        """Return cheap descriptors of a capture at rotations far from all its `views`; None unless it is a mesh."""

    def describe_blanks(self) -> Floats:
        """Return the descriptors of empty crops and of noise."""


@dataclass(frozen=True)
class TrainingSet:
    """Labelled views, sorted by capture. Descriptors are loaded on demand, so a method need not hold them all."""

    space: PoseSpace
    poses: Floats
    view_captures: Ints  # (view_count,), ascending; every index below the capture count occurs.
    capture_instances: Ints
    capture_categories: Ints  # Both (capture_count,). A capture without a category has -1.
    describe: Callable[[Ints], Floats]  # From view indices to float32 descriptors.
    cell_starts: Ints  # The first dimension of each cell of a descriptor. Entries beyond its length are ignored.
    augmenter: Augmenter | None = None
    chroma_dimensions: Ints = field(default_factory=lambda: np.zeros(0, int))  # Those that measure colour, not shape.
    size_dimensions: Ints = field(default_factory=lambda: np.zeros(0, int))  # Those that measure the metric size.

    def group_views_by_capture(self) -> list[Ints]:
        return group_indices(self.view_captures)


class Method(ABC):
    """A fitted method: a frozen dataclass, which the model file stores under `name`."""

    name: ClassVar[str]

    @classmethod
    def fit(cls, training: TrainingSet, progress: Progress) -> Self:
        """A method needs this unless it has a trainer of its own."""
        raise NotImplementedError

    @abstractmethod
    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        """Return a row for each descriptor. threshold: the minimum familiarity of a known instance, if calibrated."""

    @property
    def statuses(self) -> list[str]:
        """The statuses that its answers can have. It is calibrated if they include "unknown"."""
        return ["known"]

    @property
    def segment_frames(self) -> int | None:
        """How many consecutive frames share one answer; None if every descriptor is answered independently."""
        return None

    def get_view_poses(self) -> list[Floats]:
        """Return the training poses of each capture. The report needs this and `reconstruct`."""
        raise InputError(f"a {self.name} model has no manifolds to report on; fit with another method.")

    def reconstruct(self, space: PoseSpace, capture: int, poses: Floats) -> Floats:
        """Return the expected descriptors of a capture at these poses."""
        raise NotImplementedError


class Recalibration(NamedTuple):
    """What a method has learned from `recalibrate`."""

    known_count: int = 0
    ignored_count: int = 0
    radius_factor: float = 1.0
    log_odds_shift: float = 0.0


class CalibratedMethod(Method):
    """A method that gives a posterior, and can be edited without its training views. Edits return a new one."""

    symmetries: Ints  # Each capture's order of symmetry in azimuth: 1 for none, 0 for continuous.
    validation: ValidationReport

    @property
    @abstractmethod
    def space(self) -> PoseSpace: ...
    @property
    @abstractmethod
    def capture_instances(self) -> Ints: ...
    @property
    @abstractmethod
    def capture_categories(self) -> Ints: ...
    @property
    @abstractmethod
    def has_category_manifolds(self) -> bool:
        """Whether it can give a new instance its category in a closed set, even if it does not offer `similar`."""

    @property
    @abstractmethod
    def recalibration(self) -> Recalibration: ...

    @abstractmethod
    def compute_pose_posterior(self, descriptor: Floats) -> tuple[Floats, Floats]:
        """Return a grid of poses, and their probabilities given that the best hypothesis's name is correct."""

    @abstractmethod
    def check_calibration(self) -> CalibrationCheck | None: ...

    @abstractmethod
    def add_captures(self, training: TrainingSet) -> Self:
        """training: captures are indexed from 0, and instances and categories as in this method."""

    @abstractmethod
    def remove_captures(self, is_removed: Bools, instances: Ints, categories: Ints) -> Self:
        """instances, categories: the new indices of the remaining captures."""

    @abstractmethod
    def recalibrate(self, known: Floats, instances: Ints, poses: Floats | None, ignore: Floats) -> Self:
        """Learn from descriptors of trained objects, and from descriptors to reject.

        instances: of `known`; -1 where unlabelled. poses: of `known`, if labelled.
        """

    @abstractmethod
    def clear_recalibration(self, blanks: Floats) -> Self:
        """blanks: from `Augmenter.describe_blanks`. A format-1 file lists these among the ignored images."""


class Matches(NamedTuple):
    """Each query's best local minima, in ascending energy: (query_count, hypothesis_count, ...)."""

    manifolds: Ints
    energies: Floats  # Squared distances after whitening; infinite where there are fewer minima.
    poses: Floats
    widths_deg: Floats  # (..., 2): the pose's standard deviation, and the same without its least certain direction.

    def select(self, queries: Ints | Bools | slice) -> Matches:
        return Matches._make(array[queries] for array in self)

    def overwrite(self, queries: Ints, others: Matches) -> None:
        for array, values in zip(self, others, strict=True):
            array[queries] = values
