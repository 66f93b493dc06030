"""Train/test splits. Each is a pair of lists of the given views: (training, queries)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count

import numpy as np

from viewfold.core.arrays import Bools, Ints
from viewfold.core.errors import InputError
from viewfold.core.poses import get_pose
from viewfold.core.views import View

type Split = tuple[list[View], list[View]]

NEIGHBOUR_DEG = 5  # A held-out view this close to a training view is a near duplicate.
_ARC_DEG = 20


def every_nth_view(views: Sequence[View], n: int, first: int = 0) -> Split:
    """Train on every nth view of each instance from index `first`, in the given order, and query the others."""
    if not 0 <= first < n or n < 2:
        raise InputError(f"n is {n} and first is {first}; expected n >= 2 and 0 <= first < n.")
    counters: dict[str | None, Iterator[int]] = defaultdict(count)
    return partition_views(views, [next(counters[view.instance]) % n == first for view in views])


def held_out_arc(views: Sequence[View], start_deg: float, width_deg: float) -> Split:
    """Query one range of azimuth. Unlike alternate frames of a video, it has no near duplicates of training views."""
    if any(view.azimuth_deg is None for view in views):
        raise InputError("an arc needs every view's azimuth_deg; label the views, or use another split.")
    return partition_views(views, [((view.azimuth_deg or 0) - start_deg) % 360 >= width_deg for view in views])


def split_by_instance(views: Sequence[View], fold_count: int) -> Iterator[Split]:
    """Cross-validate over instances, stratified by category. No queried instance is in its fold's training set."""
    categories = {str(view.instance): view.category for view in views if view.category}
    names = sorted({str(view.instance) for view in views}, key=lambda name: (categories.get(name, ""), name))
    if not 2 <= fold_count <= len(names):
        raise InputError(f"cannot make {fold_count} folds of {len(names)} instances; use 2 to {len(names)} folds.")
    folds = {name: index % fold_count for index, name in enumerate(names)}
    return (partition_views(views, [folds[str(view.instance)] != fold for view in views]) for fold in range(fold_count))


def split_by_arc(views: Sequence[View], fold_count: int) -> Iterator[Split]:
    """Cross-validate over arcs of azimuth, assigned round-robin; without poses, over consecutive ranges of views.

    A held-out view is not queried if it neighbours a training view of its instance, or if its instance has none.
    """
    if not 2 <= fold_count <= 360 // _ARC_DEG:
        raise InputError(f"cannot make {fold_count} folds of arcs; use 2 to {360 // _ARC_DEG} folds.")
    folds = np.empty(len(views), int)
    is_query = np.empty(len(views), bool)
    for rows in _group_rows_by_instance(views):
        folds[rows], is_isolated = _assign_arc_folds([views[row] for row in rows], fold_count)
        is_query[rows] = is_isolated & (np.ptp(folds[rows]) > 0)
    if not is_query.any():
        raise InputError("every held-out view has a neighbour in training; give more views, or split by instances.")
    return (
        (list(compress(views, folds != fold)), list(compress(views, is_query & (folds == fold))))
        for fold in np.unique(folds[is_query])
    )


def split_by_capture(views: Sequence[View], max_fold_count: int) -> Iterator[Split]:
    """Cross-validate over each instance's captures. An instance with one capture is always in the training set."""
    if max_fold_count < 2:
        raise InputError(f"cannot make {max_fold_count} folds of captures; use 2 or more folds.")
    folds = np.full(len(views), -1)
    for rows in _group_rows_by_instance(views):
        names, capture_indices = np.unique([views[row].capture or "" for row in rows], return_inverse=True)
        if len(names) > 1:
            folds[rows] = capture_indices % max_fold_count
    if folds.max(initial=-1) < 0:
        raise InputError("no instance has two captures; name them in a capture column, or split by arcs.")
    return (partition_views(views, folds != fold) for fold in range(folds.max() + 1))


def partition_views(views: Sequence[View], is_training: Sequence[bool] | Bools) -> Split:
    return list(compress(views, is_training)), list(compress(views, np.logical_not(is_training)))


def _assign_arc_folds(views: Sequence[View], fold_count: int) -> tuple[Ints, Bools]:
    """Return the fold of each view of one instance, and whether the view has no neighbour in another fold."""
    space = get_pose(views[0])[0]
    if not space.has_pose:
        folds = np.arange(len(views)) * fold_count // len(views)
        padded = np.pad(folds, 1, "edge")
        return folds, (padded[:-2] == folds) & (padded[2:] == folds)
    poses = np.array([get_pose(view)[1] for view in views])
    folds = (space.to_angles(poses)[:, 0].round(6) // _ARC_DEG).astype(int) % fold_count
    min_chord = np.sin(np.radians(NEIGHBOUR_DEG + 1e-3) / 2)
    chords = (space.compute_chords(poses[[index]], poses[folds != fold]) for index, fold in enumerate(folds))
    return folds, np.array([(view_chords > min_chord).all() for view_chords in chords])


def _group_rows_by_instance(views: Sequence[View]) -> list[list[int]]:
    groups = defaultdict(list)
    for row, view in enumerate(views):
        groups[view.instance].append(row)
    return list(groups.values())
