"""From predictions to the rows of a table of metrics. The manual defines each column."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import compress

import numpy as np

from viewfold import metrics
from viewfold.core.arrays import Bools, Floats
from viewfold.core.poses import ANGLE_NAMES
from viewfold.core.results import Answer
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import View
from viewfold.evaluation.runner import Prediction, Variant
from viewfold.metrics import compute_mean, compute_median

type Row = dict[str, str | int | float | None]
type Scorer = Callable[[Sequence[Prediction]], Row]


def create_rows(results: Mapping[Variant, Sequence[Prediction]], score: Scorer, by_category: bool = False) -> list[Row]:
    return [variant.labels | row for variant in results for row in score_groups(results[variant], score, by_category)]


def score_groups(predictions: Sequence[Prediction], score: Scorer, by_category: bool) -> list[Row]:
    """Return a row for all predictions. With `by_category`, a row for each category precedes it."""
    if not by_category:
        return [{"n_queries": len(predictions), **score(predictions)}]
    groups = defaultdict(list)
    for prediction in predictions:
        groups[prediction.view.category or prediction.view.instance or ""].append(prediction)
    sections = [*((name, groups[name]) for name in sorted(groups, key=get_natural_sort_key)), ("(all)", predictions)]
    return [{"category": name, "n_queries": len(group), **score(group)} for name, group in sections]


def score_all(predictions: Sequence[Prediction]) -> Row:
    return score_names(predictions) | score_poses(predictions) | score_coverage(predictions) | score_angles(predictions)


def score_names(predictions: Sequence[Prediction]) -> Row:
    """Instance accuracy leaves out untrained instances, which no method can name."""
    categorised = [prediction for prediction in predictions if prediction.view.category]
    trained = [prediction for prediction in predictions if prediction.is_instance_trained]
    row = _estimate_mean("category_pct", np.where(_is_correct(categorised, "category"), 100.0, 0), categorised)
    return row | _estimate_mean("instance_pct", np.where(_is_correct(trained, "instance"), 100.0, 0), trained)


def score_poses(predictions: Sequence[Prediction]) -> Row:
    errors_deg = metrics.compute_pose_errors_deg(*_unzip(predictions))
    has_pose = ~np.isnan(errors_deg)
    errors_deg = errors_deg[has_pose]
    return _estimate_mean("mean_deg", errors_deg, list(compress(predictions, has_pose))) | {
        "median_deg": compute_median(errors_deg),
        "under_22.5_pct": _compute_rate_pct(metrics.is_under(errors_deg, 22.5)),
        "under_45_pct": _compute_rate_pct(metrics.is_under(errors_deg, 45)),
        "flips_pct": _compute_rate_pct(metrics.is_flip(errors_deg)),
    }


def score_coverage(predictions: Sequence[Prediction]) -> Row:
    """Score only the answers that state their symmetry and uncertainty."""
    calibrated = [prediction for prediction in predictions if prediction.answer.symmetry is not None]
    scores = metrics.score(*_unzip(calibrated), up_to_symmetry=True)
    return {"symmetric_deg": scores.mean_deg, "coverage_pct": scores.coverage_pct}


def score_angles(predictions: Sequence[Prediction]) -> Row:
    """Return each angle's mean absolute error and its standard deviation, if the pose has several angles."""
    errors_deg = metrics.compute_angle_errors_deg(*_unzip(predictions))
    row: Row = {}
    if not np.isnan(errors_deg[:, 1]).all():
        for name, column in zip(ANGLE_NAMES, errors_deg.T, strict=True):
            labelled = column[~np.isnan(column)]
            row |= {name: compute_mean(labelled), f"{name}_sd": float(labelled.std()) if len(labelled) else None}
    return row


def score_washington(predictions: Sequence[Prediction]) -> Row:
    """Score the poses of all queries (0 for a wrong instance), of correct categories (_c), and instances (_i)."""
    scores = metrics.compute_pose_scores_pct(metrics.compute_pose_errors_deg(*_unzip(predictions)))
    is_instance_correct = _is_correct(predictions, "instance")
    subsets = {
        "": scores * is_instance_correct,
        "_c": scores[_is_correct(predictions, "category")],
        "_i": scores[is_instance_correct],
    }
    row = score_names(predictions)
    for suffix, subset in subsets.items():
        row |= {f"mean_score{suffix}_pct": compute_mean(subset), f"median_score{suffix}_pct": compute_median(subset)}
    return row


def score_categorisation(predictions: Sequence[Prediction]) -> Row:
    """Score the names, and the poses of the queries whose category is correct."""
    errors_deg = metrics.compute_pose_errors_deg(*_unzip(predictions))[_is_correct(predictions, "category")]
    return score_names(predictions) | {"under_45_pct": _compute_rate_pct(metrics.is_under(errors_deg, 45))}


def _unzip(predictions: Sequence[Prediction]) -> tuple[list[View], list[Answer]]:
    return [view for view, _, _ in predictions], [answer for _, answer, _ in predictions]


def _is_correct(predictions: Sequence[Prediction], label: str) -> Bools:
    return np.array([getattr(view, label) == getattr(answer, label) for view, answer, _ in predictions], bool)


def _compute_rate_pct(flags: Bools) -> float | None:
    return compute_mean(np.where(flags, 100.0, 0))


def _estimate_mean(column: str, values: Floats, predictions: Sequence[Prediction]) -> Row:
    """Return the mean and its interval. Instances are resampled, since the errors of their views are correlated."""
    instances = [str(prediction.view.instance) for prediction in predictions]
    low, high = metrics.bootstrap_mean_interval(values, instances) or (None, None)
    return {column: compute_mean(values), f"{column}_low": low, f"{column}_high": high}
