"""The fitted method: the training segments' parts, their selection, and their vote (section 4.4)."""

from dataclasses import dataclass, replace

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, sample_indices
from viewfold.core.parallel import split_batches
from viewfold.core.poses import find_pose_space
from viewfold.core.results import Hypotheses
from viewfold.methods.base import Method
from viewfold.methods.parts.classes import PoseClasses
from viewfold.methods.parts.divergences import part_divergences, segment_distances
from viewfold.methods.parts.segments import PartFrames, Reduction, SegmentLabels, Segments, runs_of
from viewfold.methods.parts.selection import Trajectories, select_parts_by_fisher, selected

_DIVERGENCES_PER_BATCH = 2**22
_MAX_EMBEDDED_SEGMENTS, _MAX_FISHER_SEGMENTS = 1000, 300
_TIE_TOLERANCE = 1e-3
_TIE_BREAK_WEIGHT = 1e-5


@dataclass(frozen=True)
class Choices:
    """The values that `fit_parts` selected for the settings that it cross-validates."""

    descriptor: str
    bandwidth: float
    n_neighbours: int
    shared: float
    rare: float


@dataclass(frozen=True)
class Parts(Method):
    name = "parts"

    choices: Choices
    classes: PoseClasses
    reduction: Reduction
    segments: Segments
    labels: SegmentLabels
    is_kept: Bools  # (part_count, segment_count). Dropped parts stay in the model, for plots and for reselection.
    boxes: Floats | None = None  # (part_count, 4), for `estimate`. None if `fit_parts` was called directly.

    @property
    def segment_frames(self) -> int:
        return self.segments.samples.shape[1]

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        """descriptors: the frames of one clip, in order. Each gets the vote of its segment."""
        assert self.boxes is not None
        runs = runs_of(np.zeros(len(descriptors), int), self.segment_frames)
        votes = self.classify(PartFrames.from_descriptors(descriptors, self.boxes), runs)[np.nonzero(runs >= 0)[0]]
        angles_deg = self.classes.centres_deg(votes.poses)
        poses = find_pose_space(angles_deg.shape[1]).from_angles(angles_deg)
        return Hypotheses(votes.instances, votes.categories, poses, np.ones(len(poses), bool))

    def classify(self, frames: PartFrames, runs: Ints | None = None) -> SegmentLabels:
        """Return the winning class of each segment, with the nearest instance within that class.

        runs: each segment's frame indices, padded with -1. By default the frames are one clip.
        """
        runs = runs_of(np.zeros(len(frames.boxes), int), self.segment_frames) if runs is None else runs
        queries = Segments.from_frames(self.reduction(frames), runs)
        classes = self.labels.classes
        matches = []
        for rows in split_batches(len(queries), max(_DIVERGENCES_PER_BATCH // self.is_kept.size, 1)):
            divergences = part_divergences(queries[rows], self.segments, self.choices.bandwidth)
            kept_divergences = np.where(self.is_kept[:, None], divergences, np.inf)
            nearest, nearest_divergences = find_nearest_parts(kept_divergences, self.choices.n_neighbours)
            predicted = vote_for_classes(classes[nearest], nearest_divergences, self.choices.n_neighbours)
            similarities = (1 / (1 + divergences)).sum(axis=0)  # All parts: selection drops the instance-specific ones.
            matches.append(np.where(classes == predicted[:, None], similarities, -1).argmax(axis=1))
        return self.labels[np.concatenate(matches)]

    def with_shares(self, shared: float, rare: float) -> Parts:
        """Return a copy with the parts reselected by PartRank. Fractions of 1 keep them all."""
        is_kept = selected(self._compute_divergences, self.labels, self.segments.has_part, shared, rare)
        return replace(self, choices=replace(self.choices, shared=shared, rare=rare), is_kept=is_kept)

    def with_fisher_selection(self, share: float) -> Parts:
        rows = sample_indices(len(self.segments), _MAX_FISHER_SEGMENTS)
        is_kept = select_parts_by_fisher(self._compute_divergences(rows), self.labels.classes[rows], share)
        return replace(self, is_kept=is_kept[:, None] & self.segments.has_part)

    def trajectories(self, n_dims: int = 3) -> Trajectories:
        """Embed the training segments, or a sample of them, by their kept parts."""
        rows = sample_indices(len(self.segments), _MAX_EMBEDDED_SEGMENTS)
        distances = segment_distances(self.segments[rows], self.is_kept[:, rows], self.choices.bandwidth)
        return Trajectories.from_distances(distances, self.labels[rows], n_dims)

    def _compute_divergences(self, rows: Ints) -> Floats:
        segments = self.segments[rows]
        return part_divergences(segments, segments, self.choices.bandwidth)


def find_nearest_parts(divergences: Floats, neighbour_count: int) -> tuple[Ints, Floats]:
    """Return the nearest segments and their divergences, sorted: (query_count, part_count, neighbour_count + 1).

    divergences: (part_count, query_count, segment_count), infinite for a part that is missing or was dropped.
    """
    divergences = divergences.swapaxes(0, 1)
    nearest = np.argpartition(divergences, min(neighbour_count, divergences.shape[2] - 1))[..., : neighbour_count + 1]
    nearest_divergences = np.take_along_axis(divergences, nearest, axis=2).astype(float)
    order = nearest_divergences.argsort()
    return np.take_along_axis(nearest, order, axis=2), np.take_along_axis(nearest_divergences, order, axis=2)


def vote_for_classes(classes: Ints, divergences: Floats, neighbour_count: int) -> Ints:
    """Return each query's majority class. classes, divergences: of the neighbours from `find_nearest_parts`."""
    # A neighbour that ties with the first excluded one does not vote: blank parts would all vote for the same segment.
    first_excluded = divergences[..., neighbour_count:].min(axis=2, keepdims=True, initial=np.inf)
    votes = np.where(divergences + _TIE_TOLERANCE < first_excluded, 1.0, 0.0)
    votes[..., :neighbour_count] += _TIE_BREAK_WEIGHT / (1 + divergences[..., :neighbour_count])
    rows = zip(classes.reshape(len(classes), -1), votes.reshape(len(votes), -1), strict=True)
    return np.array([np.bincount(query_classes, weights).argmax() for query_classes, weights in rows])
