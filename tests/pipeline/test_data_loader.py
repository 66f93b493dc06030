"""A cache changes how often descriptors are computed, and never their values."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.synthetic import create_views
from viewfold.features import PaperHog
from viewfold.pipeline.cache import RowCache
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.extraction import FeatureExtractor

VIEWS = create_views("van", azimuths=range(0, 360, 60))
EXTRACTOR = FeatureExtractor.fit(VIEWS, PaperHog(2))
REQUESTS = st.lists(st.lists(st.integers(0, len(VIEWS) - 1), min_size=1, max_size=5), min_size=1, max_size=3)


def load_everything(loader, views):
    streamed = [array for arrays in loader.stream_means([views, views[:1]], 2) for array in arrays]
    sample = loader.load_sample(views, 2, np.arange(len(views)) % 2 == 0, with_mirrored=True)
    return [loader.describe(views), loader.describe_copies(views), *sample, *streamed]


@settings(deadline=None, derandomize=True, max_examples=15)
@given(REQUESTS, st.sampled_from([1, 2000, 2**20]))
def test_cache_of_any_size_gives_the_uncached_descriptors(requests, max_bytes):
    cached = DataLoader(VIEWS, EXTRACTOR, cache=RowCache(max_bytes))
    for views in map(np.array, requests):
        expected = load_everything(DataLoader(VIEWS, EXTRACTOR), views)
        for actual_array, expected_array in zip(load_everything(cached, views), expected, strict=True):
            np.testing.assert_array_equal(actual_array, expected_array)


def test_cached_view_is_loaded_once():
    counts = []
    loader = DataLoader(VIEWS, EXTRACTOR, cache=RowCache(2**20), on_load=counts.append)
    loader.describe(np.array([0, 1, 2]))
    loader.describe(np.array([1, 2, 3]))
    assert sum(counts) == 4


def test_repeated_view_gets_a_different_augmented_copy():
    first, other, second = DataLoader(VIEWS, EXTRACTOR).describe_copies(np.array([0, 1, 0]))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(other, DataLoader(VIEWS, EXTRACTOR).describe_copies(np.array([1]))[0])
