"""Section 5 of the second paper: classify the poses of clips of untrained instances."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import View
from viewfold.evaluation.clip_pictures import HALF_FRACTIONS, prepare_figure_paths, write_figures
from viewfold.evaluation.clip_set import ClipSet
from viewfold.features.parts import PartGrid, create_grid_boxes
from viewfold.methods.parts import Parts, PartsSettings
from viewfold.methods.parts.classes import PoseClasses
from viewfold.methods.parts.pyramid import Pyramids
from viewfold.pipeline.fitting import fit
from viewfold.pipeline.trainers import create_part_grids
from viewfold.splits import partition_views, split_by_instance

_MAX_FOLD_COUNT = 20
_PYRAMID_GRID = PartGrid("sift", create_grid_boxes(16))
# The second is not in the paper. It separates the gain from parts from the gain from their descriptor.
_HOLISTIC_DESCRIPTORS = {"holistic": "edge-sift", "holistic on HOG": "hog"}


class ClipRow(NamedTuple):
    method: str
    n_poses: int
    condition: str  # Empty, or such as "4x4 grid" or "25% occluded".
    accuracy_pct: float
    mean_deg: float  # From the predicted class's centre to the segment's mean pose.
    behind_parts_pct: float  # The accuracy of "parts" with the same `n_poses` and no condition, minus this row's.
    standard_error_pct: float  # Of that difference, across instances.


class _Case(NamedTuple):
    method: str
    azimuth_count: int
    condition: str = ""


def clip_experiments(
    views: Sequence[View],
    *,
    n_azimuths: Sequence[int] = (8, 12, 16, 32),
    grids: Sequence[int] = (2, 4, 8, 12),
    occluded: Sequence[float] = (0.1, 0.25, 0.5),
    settings: PartsSettings = PartsSettings(),
    with_default: bool = True,
    pictures: str | os.PathLike[str] | None = None,
    progress: Progress = ignore_progress,
) -> list[ClipRow]:
    """Cross-validate over instances, in at most 20 folds, and compare the methods on the held-out segments.

    views: labelled frames, in the order of recording within each capture.
    grids, occluded: other grid sizes, and fractions of the parts to occlude, both run at the first of `n_azimuths`.
    pictures: an output directory for the paper's figures, at the first of `n_azimuths`.
    """
    azimuth_sweep = [replace(settings, n_azimuths=count) for count in dict.fromkeys(n_azimuths)]
    grid_sweep = [replace(settings, grid=grid, boxes=None) for grid in dict.fromkeys(grids)]
    if not azimuth_sweep or not all(0 <= fraction <= 1 for fraction in occluded):
        raise InputError("n_azimuths needs at least one value, and occluded only fractions from 0 to 1; correct them.")
    figure_paths = None if pictures is None else prepare_figure_paths(pictures, views)
    clips = ClipSet.from_views(views, settings.segment_frames)
    folds = list(split_by_instance(views, min(int(clips.instances.max()) + 1, _MAX_FOLD_COUNT)))
    predictions: dict[_Case, Floats] = defaultdict(lambda: np.full_like(clips.segment_poses, np.nan))
    for index, (_, queries) in enumerate(folds):
        progress("Leaving out instances", index, len(folds))
        query_instances = {view.instance for view in queries}
        is_query = np.array([view.instance in query_instances for view in views])
        for case, poses in _predict_fold(clips, is_query, azimuth_sweep, grid_sweep, occluded, with_default):
            predictions[case][is_query[clips.segments[:, 0]]] = poses
    progress("Leaving out instances", len(folds), len(folds))
    if figure_paths:
        base_cases = [case for case in predictions if case == _Case(case.method, azimuth_sweep[0].n_azimuths)]
        write_figures(figure_paths, clips, azimuth_sweep[0], {case.method: predictions[case] for case in base_cases})
    angles_deg = clips.space.to_angles(clips.poses)
    classes = {variant.n_azimuths: PoseClasses.from_angles(angles_deg, variant) for variant in azimuth_sweep}
    return [_score_case(clips, case, classes[case.azimuth_count], predictions) for case in predictions]


def _predict_fold(
    clips: ClipSet,
    is_query: Bools,
    azimuth_sweep: list[PartsSettings],
    grid_sweep: list[PartsSettings],
    occluded_fractions: Sequence[float],
    with_default: bool,
) -> Iterator[tuple[_Case, Floats]]:
    """Yield each case's poses for the query segments. Fitting and model selection use only the other frames."""
    queries = clips.select_frames(is_query)
    frame_poses = {"pyramid": _predict_by_pyramid(clips, is_query)}
    if with_default:
        frame_poses["default"] = _predict_by_default_method(clips, is_query)
    models = {settings.n_azimuths: _fit_models(clips, ~is_query, settings) for settings in azimuth_sweep}
    for azimuth_count in models:
        for method, model in models[azimuth_count].items():
            yield _Case(method, azimuth_count), queries.predict_poses(*model)
        for method, poses in frame_poses.items():
            yield _Case(method, azimuth_count), queries.pool_poses(poses)
    azimuth_count = azimuth_sweep[0].n_azimuths
    parts, base_grids = models[azimuth_count]["parts"]
    for settings in grid_sweep:
        settings = replace(settings, n_azimuths=azimuth_count, **asdict(parts.choices))
        grids = create_part_grids(settings)
        poses = queries.predict_poses(clips.fit_parts(grids, ~is_query, settings), grids)
        yield _Case("parts", azimuth_count, f"{settings.grid}x{settings.grid} grid"), poses
    for fraction in occluded_fractions:
        occluded = queries.occlude_parts(base_grids[parts.choices.descriptor].boxes, fraction, clips.crops[~is_query])
        for method, model in models[azimuth_count].items():
            yield _Case(method, azimuth_count, f"{fraction:.0%} occluded"), occluded.predict_poses(*model)


def _fit_models(
    clips: ClipSet, is_training: Bools, settings: PartsSettings
) -> dict[str, tuple[Parts, dict[str, PartGrid]]]:
    grids = create_part_grids(settings)
    parts = clips.fit_parts(grids, is_training, settings)
    models = {
        "parts": (parts, grids),
        "parts without selection": (parts.with_shares(1, 1), grids),
        "PartRank's half": (parts.with_shares(*HALF_FRACTIONS), grids),
        "FDA's half": (parts.with_fisher_selection(0.5), grids),
    }
    for method, descriptor in _HOLISTIC_DESCRIPTORS.items():
        grids = {descriptor: PartGrid(descriptor, create_grid_boxes(1), n_cells=8)}
        models[method] = clips.fit_parts(grids, is_training, replace(settings, shared=1, rare=1)), grids
    return models


def _predict_by_pyramid(clips: ClipSet, is_query: Bools) -> Floats:
    patches = clips.describe_parts(_PYRAMID_GRID).appearance
    return clips.poses[~is_query][
        Pyramids.fit(patches[~is_query]).compute_similarities(patches[is_query]).argmax(axis=1)
    ]


def _predict_by_default_method(clips: ClipSet, is_query: Bools) -> Floats:
    training, queries = partition_views(clips.views, ~is_query)
    answers = fit(training).predict(queries, closed_set=True)
    angles_deg = [[getattr(answer, name) for name in clips.space.angle_names] for answer in answers]
    return clips.space.from_angles(np.array(angles_deg, float))


def _score_case(clips: ClipSet, case: _Case, classes: PoseClasses, predictions: dict[_Case, Floats]) -> ClipRow:
    true_classes = clips.quantise_poses(clips.segment_poses, classes)
    is_correct = clips.quantise_poses(predictions[case], classes) == true_classes
    is_parts_correct = clips.quantise_poses(predictions[_Case("parts", case.azimuth_count)], classes) == true_classes
    gaps_pct = np.where(is_parts_correct, 100.0, 0) - np.where(is_correct, 100.0, 0)
    # The errors of an instance's segments are correlated, so instances are the independent samples.
    residuals = np.bincount(clips.instances[clips.segments[:, 0]], gaps_pct - gaps_pct.mean())
    standard_error_pct = np.sqrt(len(residuals) * residuals.var(ddof=1)) / len(gaps_pct)
    mean_deg = clips.compute_errors_deg(predictions[case], classes).mean()
    values = 100 * is_correct.mean(), mean_deg, gaps_pct.mean(), standard_error_pct
    return ClipRow(case.method, len(classes), case.condition, *(round(float(value), 1) for value in values))
