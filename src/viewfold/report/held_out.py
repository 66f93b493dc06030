"""Accuracy on the views that cross-validation held out: overall and by azimuth."""

from collections import Counter
from typing import Any

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.methods.base import CalibratedMethod
from viewfold.metrics import LARGE_ERROR_DEG, is_over
from viewfold.pipeline.model import Model
from viewfold.report.objects import convert_to_user_angles


def summarise_held_out_views(model: Model, method: CalibratedMethod) -> dict[str, Any] | None:
    views = method.validation.held_out
    if views is None or not len(views.captures):
        return None
    instances = method.capture_instances
    has_pose = model.label_map.space.has_pose
    is_correct = views.find_correct_names(instances)
    is_compared = ~np.isnan(views.nearest_errors_deg)  # Added captures have no nearest-view baseline.
    confusions = zip(views.captures[~is_correct].tolist(), views.predicted_captures[~is_correct].tolist(), strict=True)
    by_capture: list[list[Any]] = [[] for _ in instances]
    for capture in np.unique(views.captures):
        rows = np.flatnonzero(views.captures == capture)
        azimuths = convert_to_user_angles(model, capture, views.poses[rows])[:, 0] if has_pose else np.zeros(len(rows))
        by_capture[capture] = np.column_stack([azimuths, views.errors_deg[rows].round(1), is_correct[rows]]).tolist()
    is_real = np.array([capture.up_axis is None for capture in model.label_map.captures])[views.captures]
    return {
        "all": _score_views(is_correct, views.errors_deg, has_pose),
        "real": _score_views(is_correct[is_real], views.errors_deg[is_real], has_pose),
        "compared": _score_views(is_correct[is_compared], views.errors_deg[is_compared], has_pose),
        "nearest": _score_views(views.is_nearest_correct[is_compared], views.nearest_errors_deg[is_compared], has_pose),
        "by_capture": by_capture,
        "confusions": [[*pair, view_count] for pair, view_count in Counter(confusions).most_common()],
    }


def _score_views(is_correct: Bools, errors_deg: Floats, has_pose: bool) -> dict[str, Any] | None:
    if not len(is_correct):
        return None
    scores = {"n_views": len(is_correct), "named": float(is_correct.mean())}
    if has_pose:
        scores["median_deg"] = float(np.median(errors_deg))
        scores["mean_deg"] = float(errors_deg.mean())
        scores["over_20deg"] = float(np.mean(is_over(errors_deg, LARGE_ERROR_DEG)))
    return scores
