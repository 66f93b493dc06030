"""Splits, on cases small enough to verify by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfold import InputError, View
from viewfold.splits import (
    NEIGHBOUR_DEG,
    every_nth_view,
    held_out_arc,
    split_by_arc,
    split_by_capture,
    split_by_instance,
)

VIEWS = [
    View("", f"{category}{index}", category, azimuth_deg)
    for azimuth_deg in range(0, 360, 30)
    for category in "ab"
    for index in range(3)
]


@pytest.mark.parametrize("split", [every_nth_view(VIEWS, 3), held_out_arc(VIEWS, 20, 90), *split_by_instance(VIEWS, 3)])
def test_split_partitions_views(split):
    training, queries = split
    assert training and queries
    assert sorted(training + queries, key=VIEWS.index) == VIEWS


def test_every_nth_view_counts_within_each_instance():
    training, _ = every_nth_view(VIEWS, 4, first=1)
    assert training == [view for view in VIEWS if view.azimuth_deg in (30, 150, 270)]


def test_held_out_arc_wraps_around_zero():
    _, queries = held_out_arc(VIEWS, 330, 90)
    assert {view.azimuth_deg for view in queries} == {330, 0, 30}


def test_instance_folds_are_disjoint_and_stratified_by_category():
    all_queries = []
    for training, queries in split_by_instance(VIEWS, 3):
        assert not {view.instance for view in training} & {view.instance for view in queries}
        assert {view.category for view in training} == {view.category for view in queries}
        all_queries += queries
    assert sorted(all_queries, key=VIEWS.index) == VIEWS


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.floats(-720, 720), max_size=60), st.integers(2, 6))
def test_arc_queries_have_no_neighbour_in_training(azimuths_deg, fold_count):
    views = [View("", "a", None, azimuth_deg) for azimuth_deg in (*range(0, 360, 10), *azimuths_deg)]
    views += [View("", "b", None, azimuth_deg) for azimuth_deg in (10, 30)]
    all_queries = []
    for training, queries in split_by_arc(views, fold_count):
        for query in queries:
            training_deg = np.array([view.azimuth_deg for view in training if view.instance == query.instance])
            assert np.abs((training_deg - query.azimuth_deg + 180) % 360 - 180).min() > NEIGHBOUR_DEG
        all_queries += queries
    assert len(set(all_queries)) == len(all_queries) >= 2


def test_arc_folds_without_poses_are_ranges_without_their_boundary_views():
    views = [View("", "a", time_s=frame) for frame in range(12)]
    query_times_s = [[view.time_s for view in queries] for _, queries in split_by_arc(views, 3)]
    assert query_times_s == [[0, 1, 2], [5, 6], [9, 10, 11]]


def test_each_capture_is_queried_once_unless_it_is_the_only_one():
    views = [View("", "a", capture=name) for name in "xyzx"] + [View("", "b", capture="x")]
    assert [queries for _, queries in split_by_capture(views, 5)] == [[views[0], views[3]], [views[1]], [views[2]]]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda: every_nth_view(VIEWS, 1), "n is 1"),
        (lambda: every_nth_view(VIEWS, 2, first=2), "first is 2"),
        (lambda: held_out_arc([View("", "a")], 0, 90), "azimuth_deg"),
        (lambda: split_by_instance(VIEWS, 7), "7 folds of 6 instances"),
        (lambda: split_by_arc(VIEWS, 1), "1 folds of arcs"),
        (lambda: split_by_arc(VIEWS[:6], 3), "neighbour"),
        (lambda: split_by_capture(VIEWS, 2), "two captures"),
    ],
)
def test_impossible_split_is_rejected(split, message):
    with pytest.raises(InputError, match=message):
        split()
