"""The protocols of Zhang et al., "Factorization of View-Object Manifolds", section 6."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from viewfold.core.errors import InputError
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import View
from viewfold.evaluation import published, rows
from viewfold.evaluation.rows import Row
from viewfold.evaluation.runner import Prediction, Runner, Variant
from viewfold.features import PaperHog
from viewfold.methods.hma import HmaSettings
from viewfold.splits import Split, partition_views, split_by_instance

GRID_CELLS = (3, 5, 7, 9)
GRID_CENTRES = (15, 25, 35, 45)
_CAR_SETTINGS = HmaSettings(n_centres=35)
_DEFAULT_SETTINGS = HmaSettings()  # The number of centres is cross-validated.


def run_cars_half(views: list[View], runner: Runner) -> list[Row]:
    """Table 2: train on the first half of the cars."""
    results = runner.run_splits([_split_in_half(_keep_azimuth(views))], runner.create_variants(views, _CAR_SETTINGS))
    return rows.create_rows(results, rows.score_poses) + published.TABLE_2_HALF


def run_cars_leave_one_out(views: list[View], runner: Runner) -> list[Row]:
    """Table 2: hold out each car in turn."""
    results = runner.run_splits(_leave_one_out(_keep_azimuth(views)), runner.create_variants(views, _CAR_SETTINGS))
    return rows.create_rows(results, rows.score_poses) + published.TABLE_2_LEAVE_ONE_OUT


def cars_grid(views: list[View], runner: Runner) -> list[Row]:
    """Fig. 3: cross-validate the HOG grid and the number of centres together, within the training half."""
    grid: dict[Variant, Row] = {
        Variant(HmaSettings(n_centres=centres), PaperHog(cells)): {"hog_cells": cells, "n_centres": centres}
        for cells, centres in product(GRID_CELLS, GRID_CENTRES)
    }
    training, _ = _split_in_half(_keep_azimuth(views))
    results = runner.run_splits(_leave_one_out(training), list(grid))
    return [grid[variant] | rows.score_groups(results[variant], rows.score_poses, False)[0] for variant in grid]


def run_3d_objects_poses(views: list[View], runner: Runner) -> list[Row]:
    """Table 3: of the cars, and of the bicycles, train on five and query five."""
    views = [view for view in _drop_farthest_scale(views) if view.category in ("bicycle", "car")]
    if not views:
        raise InputError("no view is of the category car or bicycle; give the 3D Object Categories data set.")
    return [row for row in _run_half_splits(views, runner) if row["category"] != "(all)"] + published.TABLE_3_3D_OBJECTS


def run_table_top(views: list[View], runner: Runner) -> list[Row]:
    """Table 3: of each category of Table-Top-Pose, train on five instances and query five."""
    return _run_half_splits(views, runner) + published.TABLE_3_TABLE_TOP


def run_pascal_3d(views: list[View], runner: Runner) -> list[Row]:
    """Table 4: learn each category's azimuth from VOC's train, and query its val. Bottles have no azimuth."""
    groups = _group_by_category([view for view in views if view.category != "bottle"])
    folds = [_split_by_captures(group, ["train"], ["val"]) for group in groups]
    if not folds or not all(training and queries for training, queries in folds):
        raise InputError("every class needs views in VOC's train and val; unpack PASCAL3D+ with its PASCAL directory.")
    results = runner.run_splits(folds, runner.create_variants(views, _DEFAULT_SETTINGS))
    return rows.create_rows(results, rows.score_poses, by_category=True) + published.TABLE_4


def run_biwi(views: list[View], runner: Runner) -> list[Row]:
    """Table 5: cross-validate over people. Yaw is the azimuth, and pitch the elevation."""
    if views[0].roll_deg is None:
        raise InputError("the views have no roll_deg; give the Biwi data set, or split by instances.")
    fold_count = runner.fold_count or 5
    folds = split_by_instance([replace(view, capture=None) for view in views], fold_count)
    results = runner.run_splits(folds, runner.create_variants(views, _DEFAULT_SETTINGS, by_modality=True))
    return rows.create_rows(results, rows.score_angles) + published.TABLE_5_BY_FOLD_COUNT.get(fold_count, [])


def run_3d_objects_categories(views: list[View], runner: Runner) -> list[Row]:
    """Table 6: hold out two instances of each category, in a round for every pair: 45 for ten instances."""
    views = _keep_azimuth(_drop_farthest_scale(views))
    category_instances = [_list_instances(group) for group in _group_by_category(views)]
    if len(category_instances) < 2 or min(map(len, category_instances)) < 3:
        raise InputError("this protocol needs two or more categories of three or more instances; give such data.")
    rng = np.random.default_rng(0)
    category_pairs = [rng.permutation(list(combinations(instances, 2))) for instances in category_instances]
    round_count = max(map(len, category_pairs))
    if (runner.fold_count or 0) > round_count:
        raise InputError(f"folds is {runner.fold_count}; expected at most the {round_count} distinct rounds.")
    folds = (
        _hold_out(views, {name for pairs in category_pairs for name in pairs[index % len(pairs)]})
        for index in range(runner.fold_count or round_count)
    )
    results = runner.run_splits(folds, runner.create_variants(views, _DEFAULT_SETTINGS))
    return rows.create_rows(results, rows.score_categorisation, by_category=True) + published.TABLE_6


def run_washington(views: list[View], runner: Runner) -> list[Row]:
    """Table 7: train on the videos from 30 and 60 degrees as one capture, and query the video from 45 degrees."""
    return rows.create_rows(_predict_washington(views, runner), rows.score_washington) + published.TABLE_7


def run_washington_categories(views: list[View], runner: Runner) -> list[Row]:
    """Fig. 5: the accuracy on the split of Table 7, by category and modality."""
    return rows.create_rows(_predict_washington(views, runner), rows.score_names, by_category=True)


def _predict_washington(views: list[View], runner: Runner) -> dict[Variant, list[Prediction]]:
    split = _split_by_captures(views, ["1", "4"], ["2"])
    if not all(split):
        raise InputError("this protocol trains on captures 1 and 4, and queries capture 2; give all of these videos.")
    return runner.run_splits([split], runner.create_variants(views, _DEFAULT_SETTINGS, by_modality=True))


def _run_half_splits(views: list[View], runner: Runner) -> list[Row]:
    folds = map(_split_in_half, _group_by_category(_keep_azimuth(views)))
    results = runner.run_splits(folds, runner.create_variants(views, _DEFAULT_SETTINGS))
    return rows.create_rows(results, rows.score_poses, by_category=True)


def _keep_azimuth(views: Sequence[View]) -> list[View]:
    """Drop the other angles and the capture: the paper has one manifold for each instance, over azimuth alone."""
    if unlabelled := next((view for view in views if view.azimuth_deg is None), None):
        raise InputError(f"{unlabelled.origin or 'a view'}: has no azimuth_deg, which this protocol needs; add poses.")
    return [replace(view, elevation_deg=None, roll_deg=None, capture=None) for view in views]


def _drop_farthest_scale(views: Sequence[View]) -> list[View]:
    return [view for view in views if not (view.capture or "").endswith("_S3")]


def _group_by_category(views: Sequence[View]) -> list[list[View]]:
    categories = sorted({view.category or "" for view in views})
    return [[view for view in views if (view.category or "") == category] for category in categories]


def _list_instances(views: Sequence[View]) -> list[str]:
    instances = sorted({str(view.instance) for view in views}, key=get_natural_sort_key)
    if len(instances) < 2:
        raise InputError(f"{instances[0]} is the only instance in its group, so none can be held out; give more.")
    return instances


def _hold_out(views: Sequence[View], instances: Collection[str]) -> Split:
    return partition_views(views, [str(view.instance) not in instances for view in views])


def _leave_one_out(views: Sequence[View]) -> list[Split]:
    return [_hold_out(views, [instance]) for instance in _list_instances(views)]


def _split_in_half(views: Sequence[View]) -> Split:
    instances = _list_instances(views)
    return _hold_out(views, instances[(len(instances) + 1) // 2 :])


def _split_by_captures(views: Sequence[View], training_captures: list[str], query_captures: list[str]) -> Split:
    training = _keep_azimuth([view for view in views if view.capture in training_captures])
    return training, _keep_azimuth([view for view in views if view.capture in query_captures])
