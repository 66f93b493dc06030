"""A fit holds a bounded sample of the views. It reads the others once, and keeps only the mean of their copies."""

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_views, render_object
from viewfold import View
from viewfold.core.poses import CIRCLE
from viewfold.features import Hog
from viewfold.methods.base import TrainingSet
from viewfold.methods.default import sampling
from viewfold.pipeline.cache import RowCache
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.extraction import FeatureExtractor


def create_training_set(capture_count, views_per_capture, category_count, requests):
    """A view's descriptor is its index. The views of each call to `describe` are appended to `requests`."""

    def describe(views):
        requests.append(views)
        return views[:, None].astype(np.float32)

    captures = np.arange(capture_count)
    poses = np.tile(CIRCLE.create_grid(views_per_capture), (capture_count, 1))
    view_captures = captures.repeat(views_per_capture)
    return TrainingSet(CIRCLE, poses, view_captures, captures, captures % category_count, describe, np.zeros(1, int))


@pytest.mark.parametrize(("capture_count", "views_per_capture"), [(3, 10), (2, 5000), (100, 72), (3000, 8)])
def test_sample_is_bounded_and_other_views_are_streamed_once(capture_count, views_per_capture):
    requests = []
    training = create_training_set(capture_count, views_per_capture, 2, requests)
    view_indices, sample, batches = sampling.load_sample(training)
    (loaded,) = requests  # The other batches are lazy.
    np.testing.assert_array_equal(loaded, view_indices)
    assert min(len(training.poses), sampling.MAX_SAMPLE_SIZE / 2) <= len(view_indices) <= sampling.MAX_SAMPLE_SIZE
    for batch in (sample, *batches):
        views = batch.descriptors[:, 0].astype(int)
        assert len(views) <= sampling.MAX_SAMPLE_SIZE
        np.testing.assert_array_equal(batch.captures, training.view_captures[views])
        np.testing.assert_array_equal(batch.poses, training.poses[views])
    np.testing.assert_array_equal(np.sort(np.concatenate(requests)), np.arange(len(training.poses)))


@pytest.mark.parametrize("category_count", [5, 500])
def test_every_sampled_capture_has_a_sampled_sibling(category_count):
    training = create_training_set(2000, 24, category_count, [])
    _, sample, _ = sampling.load_sample(training)
    _, capture_counts = np.unique(training.capture_categories[np.unique(sample.captures)], return_counts=True)
    assert len(capture_counts) >= 5
    assert capture_counts.min() >= 2


def test_streamed_view_has_its_descriptor_and_the_mean_of_its_copies():
    views = create_views("van")
    loader = DataLoader(views, FeatureExtractor.fit(views, Hog()))
    groups = [np.arange(19), np.array([23, 20])]
    for group, (descriptors, means) in zip(groups, loader.stream_means(groups, 6), strict=True):
        expected, copies, _ = loader.load_sample(group, 6, group < 0, with_mirrored=False)
        np.testing.assert_array_equal(descriptors, expected)
        np.testing.assert_array_equal(means[:, 0], copies.mean(axis=1))


def test_multimodal_fit_augments_each_view_once(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_SIZE", 24)
    views = []
    for name in ("van", "red mug"):
        for azimuth in range(0, 360, 15):
            render = render_object(name, azimuth)
            views.append(View(render.colour, name, None, azimuth, depth=render.depth * 0.2))
    loaded_counts = []
    merge = RowCache.merge

    def count_and_merge(cache, keys, missing, computed):
        if computed and computed[-1].ndim == 3:  # Only the sample and the stream have an axis of copies.
            loaded_counts.append(len(missing))
        return merge(cache, keys, missing, computed)

    monkeypatch.setattr(RowCache, "merge", count_and_merge)
    model = viewfold.fit(views, features="paper-hog+depth-hog")
    assert loaded_counts == [24, len(views) - 24]
    queries = [View(views[3].image), View(depth=views[3].depth), View(views[30].image), View(depth=views[30].depth)]
    assert [answer.instance for answer in model.predict(queries, closed_set=True)] == ["van"] * 2 + ["red mug"] * 2


def test_fit_equals_one_with_every_views_tangents(monkeypatch):
    monkeypatch.setattr("viewfold.methods.default.projection._MAX_TANGENT_COUNT", 7)
    views = create_views("van", "red mug")
    actual = viewfold.fit(views, store_views=False)
    monkeypatch.setattr("viewfold.methods.default.fitting.select_tangent_rows", lambda _: slice(None))
    assert actual.id == viewfold.fit(views, store_views=False).id
