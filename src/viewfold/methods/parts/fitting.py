"""Fit segments, their densities and the part selection to labelled frames, and cross-validate the settings."""

from collections.abc import Mapping, Sequence
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, concatenate_tables, sample_indices
from viewfold.core.errors import InputError
from viewfold.core.parallel import split_batches
from viewfold.methods.parts.classes import PoseClasses
from viewfold.methods.parts.divergences import part_divergences
from viewfold.methods.parts.model import Choices, Parts, find_nearest_parts, vote_for_classes
from viewfold.methods.parts.segments import FrameSource, Reduction, SegmentLabels, Segments, runs_of
from viewfold.methods.parts.selection import selected
from viewfold.methods.parts.settings import PartsSettings

_MAX_SAMPLED_SEGMENTS, _MAX_SAMPLED_FRAMES = 300, 2400
_FRAMES_PER_BATCH = 512
_MAX_GRAPH_SEGMENTS = 1500  # PartRank holds a graph's weights in memory.
_BANDWIDTHS = (0.5, 0.25, 1.0)  # In each list of candidates, the first wins a tie.
_NEIGHBOUR_COUNTS = (3, 1, 7, 15)
_KEPT_FRACTIONS = (1.0, 0.8, 0.6)
_FOLD_COUNT = 3


def fit_parts(
    frames: Mapping[str, FrameSource],
    angles_deg: Floats,
    instances: Ints,
    categories: Ints | None = None,
    settings: PartsSettings = PartsSettings(),
) -> Parts:
    """frames: one or more descriptions of the same frames, by name; cross-validation selects one.

    angles_deg: (frame_count, 1) azimuths, or (frame_count, 2) with elevations.
    instances, categories: (frame_count,) indices, and -1 for no category. By default all are of one category.
    """
    classes = PoseClasses.from_angles(angles_deg, settings)
    categories = np.zeros_like(instances) if categories is None else categories
    if not 0 < len(instances) == len(categories) == len(angles_deg) or not np.isfinite(angles_deg).all():
        raise InputError("the parts method needs finite angles, an instance and a category for each frame; give them.")
    poses = classes.compute_indices(angles_deg)
    # Sorted from the first class's boundary, so that its frames on either side of 0 are consecutive.
    order = np.argsort((angles_deg[:, 0] + 180 / classes.n_azimuths) % 360, kind="stable")
    runs = runs_of((instances * len(classes) + poses)[order], settings.segment_frames)
    runs = np.where(runs >= 0, order[runs], -1)
    labels = SegmentLabels(instances, categories, poses)[runs[:, 0]]
    graph_size = max(np.bincount(labels.classes).max(), np.bincount(labels.instances).max())
    if graph_size > _MAX_GRAPH_SEGMENTS and (settings.shared, settings.rare) != (1, 1):
        problem = (
            f"one pose or instance has {graph_size:,} segments, and PartRank takes {_MAX_GRAPH_SEGMENTS:,} at most"
        )
        raise InputError(f"{problem}; raise segment_frames, or give fewer views.")

    rows = sample_indices(len(runs), min(_MAX_SAMPLED_SEGMENTS, _MAX_SAMPLED_FRAMES // settings.segment_frames))
    sampled_frames = np.sort(runs[rows][runs[rows] >= 0])
    sampled_runs = np.where(runs[rows] >= 0, np.searchsorted(sampled_frames, runs[rows]), -1)
    reductions, samples = {}, {}
    for name, source in frames.items():
        sample = source[sampled_frames]
        reductions[name] = Reduction.fit(sample, settings.n_dims)
        samples[name] = Segments.from_frames(reductions[name](sample), sampled_runs)
    choices = _select_settings(samples, labels[rows], settings)

    reduction = reductions[choices.descriptor]
    batches = (np.arange(len(poses))[batch] for batch in split_batches(len(poses), _FRAMES_PER_BATCH))
    reduced = concatenate_tables([reduction(frames[choices.descriptor][batch]) for batch in batches])
    segments = Segments.from_frames(reduced, runs)
    unselected = Parts(choices, classes, reduction, segments, labels, segments.has_part)
    return unselected.with_shares(choices.shared, choices.rare)


class _Candidate(NamedTuple):
    descriptor: str
    bandwidth: float
    divergences: Floats
    correct_counts: Ints  # For each neighbour count.
    score: int  # Their sum, which is less noisy than any one.


def _select_settings(samples: Mapping[str, Segments], labels: SegmentLabels, settings: PartsSettings) -> Choices:
    """Cross-validate the descriptor, then the bandwidth, then the kept fractions, then the neighbour count."""
    classes = labels.classes
    # With more neighbours than a class has segments, some would have to vote for other classes.
    feasible_counts = [count for count in _NEIGHBOUR_COUNTS if count <= np.median(np.bincount(classes))]
    neighbour_counts = _list_values(settings.n_neighbours, feasible_counts)
    bandwidths = _list_values(settings.bandwidth, _BANDWIDTHS)
    fractions = list(product(*(_list_values(setting, _KEPT_FRACTIONS) for setting in (settings.shared, settings.rare))))
    if len(samples) * len(bandwidths) * len(neighbour_counts) * len(fractions) == 1:
        return Choices(next(iter(samples)), bandwidths[0], neighbour_counts[0], *fractions[0])
    groups = _assign_holdout_groups(labels)

    def evaluate_candidate(descriptor: str, bandwidth: float) -> _Candidate:
        divergences = part_divergences(samples[descriptor], samples[descriptor], bandwidth)
        held_out = np.where(groups[:, None] != groups, divergences, np.inf)
        correct_counts = _count_correct_votes(held_out, classes, classes, neighbour_counts)
        return _Candidate(descriptor, bandwidth, divergences, correct_counts, int(correct_counts.sum()))

    best = max((evaluate_candidate(descriptor, bandwidths[0]) for descriptor in samples), key=attrgetter("score"))
    others = [evaluate_candidate(best.descriptor, bandwidth) for bandwidth in bandwidths[1:]]
    best = max([best, *others], key=attrgetter("score"))
    folds = groups % _FOLD_COUNT

    def score_fold(is_query: Bools, shared: float, rare: float) -> int:
        queries, training = np.flatnonzero(is_query), np.flatnonzero(~is_query)

        def get_divergences(rows: Ints) -> Floats:
            return best.divergences[:, training[rows, None], training[rows]]

        # Selection uses the labels, so it is repeated without each fold.
        has_part = samples[best.descriptor].has_part[:, training]
        is_kept = selected(get_divergences, labels[training], has_part, shared, rare)
        divergences = np.where(is_kept[:, None], best.divergences[:, queries][:, :, training], np.inf)
        return int(_count_correct_votes(divergences, classes[queries], classes[training], neighbour_counts).sum())

    shared, rare = fractions[0]
    if len(fractions) > 1 and np.ptp(folds) > 0:
        shared, rare = max(fractions, key=lambda pair: sum(score_fold(folds == i, *pair) for i in np.unique(folds)))
    return Choices(best.descriptor, best.bandwidth, neighbour_counts[int(best.correct_counts.argmax())], shared, rare)


def _list_values[Value](setting: Value | None, candidates: Sequence[Value]) -> Sequence[Value]:
    return candidates if setting is None else [setting]


def _assign_holdout_groups(labels: SegmentLabels) -> Ints:
    """Group an instance's segments if its category has other instances. Any other segment is a group by itself."""
    instance_categories = labels.categories[np.unique(labels.instances, return_index=True)[1]]
    is_grouped = (labels.categories >= 0) & ((labels.categories[:, None] == instance_categories).sum(axis=1) > 1)
    return np.where(is_grouped, labels.instances, labels.instances.max() + 1 + np.arange(len(is_grouped)))


def _count_correct_votes(divergences: Floats, expected: Ints, classes: Ints, neighbour_counts: Sequence[int]) -> Ints:
    """expected, classes: the class of each query, and of each training segment."""
    nearest, nearest_divergences = find_nearest_parts(divergences, max(neighbour_counts))
    predictions = [vote_for_classes(classes[nearest], nearest_divergences, count) for count in neighbour_counts]
    return np.sum(predictions == expected, axis=1)
