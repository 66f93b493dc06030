"""Select the views that a fit holds in memory, and stream the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from viewfold.core.arrays import Floats, Ints, select_evenly
from viewfold.core.parallel import split_batches
from viewfold.methods.base import TrainingSet
from viewfold.methods.default.gallery import Batch

MAX_SAMPLE_SIZE = 4000  # Views held in memory, to which the projections and the calibration are fitted.
_MIN_VIEWS_PER_CAPTURE = 24  # With fewer, residuals would reflect gaps that the data does not have.
_SIBLING_GROUP_SIZE = 8
_VIEWS_PER_BATCH = 512
_COPY_COUNT_RANGE = 6, 64  # Of augmented copies per view.


def load_sample(
    training: TrainingSet, total_copy_count: int = 10_000, tangent_views: Ints | tuple[()] = ()
) -> tuple[Ints, Batch, Iterator[Batch]]:
    """Return the indices of the sampled views, the sample, and lazily loaded batches of the other views.

    tangent_views: the indices of those whose tangents are computed. The others' are 0.
    """
    sampled = select_sample(training)
    others = np.setdiff1d(np.arange(len(training.poses)), sampled)
    groups = [others[rows] for rows in split_batches(len(others), _VIEWS_PER_BATCH)]
    copy_count = int(np.clip(total_copy_count // len(training.poses), *_COPY_COUNT_RANGE))

    def create_batch(views: Ints, arrays: Sequence[Floats]) -> Batch:
        return Batch(training.view_captures[views], training.poses[views], *arrays, views=views)

    if training.augmenter is None:
        batches = (create_batch(views, [training.describe(views)]) for views in groups)
        return sampled, create_batch(sampled, [training.describe(sampled)]), batches
    has_tangents = np.isin(sampled, tangent_views)
    has_categories = bool(training.capture_categories.max() >= 0)  # Only their projection reads mirror images.
    arrays = training.augmenter.load_sample(sampled, copy_count, has_tangents, with_mirrored=has_categories)
    sample = create_batch(sampled, arrays)
    stream = training.augmenter.stream_means(groups, copy_count)
    return sampled, sample, map(create_batch, groups, stream, strict=False)


def select_sample(training: TrainingSet) -> Ints:
    """Return evenly spaced views of evenly spaced captures, stratified by category."""
    groups = training.group_views_by_capture()
    if len(training.poses) <= MAX_SAMPLE_SIZE:
        return np.concatenate(groups)
    views_per_capture = max(MAX_SAMPLE_SIZE // len(groups), _MIN_VIEWS_PER_CAPTURE)
    capture_count = int(MAX_SAMPLE_SIZE / np.mean([min(len(views), views_per_capture) for views in groups]))
    by_category = np.argsort(training.capture_categories, kind="stable")
    captures = select_evenly(by_category, capture_count)
    if capture_count < min(len(groups), _SIBLING_GROUP_SIZE / 2 * (training.capture_categories.max() + 1)):
        # With this many categories, sample siblings together, or the within-category variance would be unobserved.
        starts: Ints = np.arange(0, len(groups), _SIBLING_GROUP_SIZE)
        starts = select_evenly(starts, max(capture_count // _SIBLING_GROUP_SIZE, 1))
        captures = np.concatenate([by_category[start : start + _SIBLING_GROUP_SIZE] for start in starts])
    return np.sort(np.concatenate([select_evenly(groups[capture], views_per_capture) for capture in captures]))
