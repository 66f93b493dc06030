"""Section 3: a clip is split into segments, and a segment's part is a few samples of its appearance and geometry."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, group_indices, select_rows
from viewfold.core.errors import InputError

_MIN_GEOMETRY_VARIANCE = 0.1**2  # A few frames of one object would give a Gaussian too narrow for any other object.
_SQUARED_NORM_EPSILON = 0.05
_RELATIVE_DEVIATION_EPSILON = 1e-3


@dataclass(frozen=True)
class PartFrames:
    """The parts of some frames. Parts correspond by index, and a missing part has a box of NaN."""

    appearance: Floats  # (frame_count, part_count, feature_count)
    boxes: Floats  # (frame_count, part_count, 4): left, top, width and height as fractions of the crop.

    def __post_init__(self) -> None:
        if self.appearance.ndim != 3 or self.boxes.shape != (*self.appearance.shape[:2], 4):
            raise InputError(
                f"the parts' appearance has shape {self.appearance.shape} and their boxes {self.boxes.shape}; "
                "expected (frame_count, part_count, feature_count) and (frame_count, part_count, 4)."
            )
        is_valid = np.isfinite(self.appearance.sum(axis=2) + self.boxes.sum(axis=2)) & (self.boxes[..., 2:].min(2) > 0)
        if not is_valid[self.is_present].all():
            raise InputError("a part has an empty box, or a number that is not finite; give it a box of NaN.")

    @classmethod
    def from_descriptors(cls, descriptors: Floats, boxes: Floats) -> PartFrames:
        """descriptors: each frame's parts, concatenated. boxes: (part_count, 4), the same in every frame."""
        appearance = descriptors.reshape(len(descriptors), len(boxes), -1)
        return cls(appearance, np.broadcast_to(boxes, (*appearance.shape[:2], 4)))

    @property
    def is_present(self) -> Bools:
        return ~np.isnan(self.boxes.sum(axis=2))

    def __getitem__(self, frames: Ints) -> PartFrames:
        return select_rows(self, frames)


class FrameSource(Protocol):
    """PartFrames, or an object that computes them on demand."""

    def __getitem__(self, frames: Ints) -> PartFrames: ...


@dataclass(frozen=True)
class Segments:
    samples: Floats  # (part_count, frame_count, segment_count, dimension_count)
    is_sample: Bools  # (part_count, frame_count, segment_count): False for padding, and where a part is missing.
    means: Floats  # (part_count, segment_count, 4), of a box's centre, log size and log aspect ratio.
    variances: Floats

    @classmethod
    def from_frames(cls, frames: PartFrames, runs: Ints) -> Segments:
        """runs: each segment's frame indices, as `runs_of` returns them."""
        is_sample = frames.is_present.T[:, runs.T] & (runs.T >= 0)
        corners, sizes = frames.boxes[..., :2], frames.boxes[..., 2:]
        shapes = np.concatenate([corners + sizes / 2, np.log(sizes) @ [[0.5, 1], [0.5, -1]]], axis=2)
        samples = np.where(is_sample[..., None], frames.appearance.swapaxes(0, 1)[:, runs.T], 0).astype(np.float32)
        geometry = np.where(is_sample[..., None], shapes.swapaxes(0, 1)[:, runs.T], 0).astype(np.float32)
        counts = np.maximum(is_sample.sum(axis=1, dtype=np.float32), 1)[..., None]
        means = geometry.sum(axis=1) / counts
        variances = ((geometry - means[:, None]) ** 2 * is_sample[..., None]).sum(axis=1) / counts
        return cls(samples, is_sample, means, variances + _MIN_GEOMETRY_VARIANCE)

    @property
    def has_part(self) -> Bools:
        return np.asarray(self.is_sample.any(axis=1))

    def __len__(self) -> int:
        return self.samples.shape[2]

    def __getitem__(self, rows: Ints | slice) -> Segments:
        geometry = self.means[:, rows], self.variances[:, rows]
        return Segments(self.samples[:, :, rows], self.is_sample[:, :, rows], *geometry)


@dataclass(frozen=True)
class Reduction:
    """Each part's principal components. A few frames cannot estimate a density in hundreds of dimensions."""

    means: Floats  # (part_count, 1, feature_count)
    axes: Floats  # (part_count, feature_count, dimension_count)

    @classmethod
    def fit(cls, frames: PartFrames, dimension_count: int) -> Reduction:
        """Half-whiten the components, and scale them to a mean squared norm of 1 unless the part is nearly constant."""
        is_present = frames.is_present.T[..., None]
        counts = np.maximum(is_present.sum(axis=1, keepdims=True, dtype=np.float32), 1)
        centred = np.where(is_present, frames.appearance.swapaxes(0, 1), 0).astype(np.float32, copy=False)
        means = centred.sum(axis=1, keepdims=True) / counts
        centred -= means
        centred *= is_present
        variances, axes = np.linalg.eigh(centred.mT @ centred / counts)
        deviations = np.sqrt(np.maximum(variances[:, None, -dimension_count:], 0))
        deviations += _RELATIVE_DEVIATION_EPSILON * deviations.mean() or 1
        return cls(means, axes[..., -dimension_count:] / np.sqrt(deviations * deviations.sum(axis=2, keepdims=True)))

    def __call__(self, frames: PartFrames) -> PartFrames:
        """Project and softly normalise each part, or a low-contrast part would be close to every other."""
        if frames.appearance.shape[1:] != self.axes.shape[:2]:
            raise InputError(f"a frame's parts are {frames.appearance.shape[1:]}; expected {self.axes.shape[:2]}.")
        reduced = (frames.appearance.swapaxes(0, 1) - self.means) @ self.axes
        reduced /= np.sqrt((reduced**2).sum(axis=2, keepdims=True) + _SQUARED_NORM_EPSILON)
        return PartFrames(reduced.swapaxes(0, 1), frames.boxes)


@dataclass(frozen=True)
class SegmentLabels:
    instances: Ints  # Every field is (segment_count,).
    categories: Ints  # -1 for none.
    poses: Ints  # Indices of pose classes.

    @property
    def classes(self) -> Ints:
        """The index of each segment's pair of category and pose, which is what a part votes for."""
        return np.unique((self.categories + 1) * (self.poses.max() + 1) + self.poses, return_inverse=True)[1]

    def __getitem__(self, rows: Ints) -> SegmentLabels:
        return select_rows(self, rows)


def runs_of(clips: Ints, n_frames: int) -> Ints:
    """Split each clip into segments: (segment_count, n_frames) indices into `clips`, padded with -1."""
    padded = [np.pad(rows, (0, -len(rows) % n_frames), constant_values=-1) for rows in group_indices(clips)]
    return np.concatenate(padded).reshape(-1, n_frames)
