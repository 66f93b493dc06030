"""The accuracy of answers, measured against the labels of their views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.errors import InputError
from viewfold.core.poses import ANGLE_NAMES, get_pose
from viewfold.core.results import Answer
from viewfold.core.views import View

LARGE_ERROR_DEG = 20
_BOOTSTRAP_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Scores:
    """A metric is None if no view has the label for it."""

    n_queries: int
    instance_error_pct: float | None
    category_error_pct: float | None
    mean_deg: float | None
    median_deg: float | None
    over_20deg_pct: float | None
    coverage_pct: float | None  # How often the true pose is within `uncertainty_deg`, up to the answer's symmetry.


def score(views: Sequence[View], answers: Sequence[Answer], *, up_to_symmetry: bool = False) -> Scores:
    """Compare each answer with its view. up_to_symmetry: take pose errors modulo the answer's `symmetry`."""
    errors_deg = compute_pose_errors_deg(views, answers, up_to_symmetry=up_to_symmetry)
    errors_deg = errors_deg[~np.isnan(errors_deg)]
    symmetric_deg = compute_pose_errors_deg(views, answers, up_to_symmetry=True)
    uncertainties_deg = np.array([answer.uncertainty_deg for answer in answers], float)
    pairs = list(zip(views, answers, strict=True))
    return Scores(
        len(pairs),
        _compute_percentage([answer.instance != view.instance for view, answer in pairs if view.instance]),
        _compute_percentage([answer.category != view.category for view, answer in pairs if view.category]),
        compute_mean(errors_deg),
        compute_median(errors_deg),
        _compute_percentage(is_over(errors_deg, LARGE_ERROR_DEG)),
        _compute_percentage((symmetric_deg <= uncertainties_deg)[~np.isnan(symmetric_deg + uncertainties_deg)]),
    )


def compute_pose_errors_deg(
    views: Sequence[View], answers: Sequence[Answer], *, up_to_symmetry: bool = False
) -> Floats:
    """Return geodesic errors: 180 for an answer outside the view's pose space, and NaN for a view without a pose."""
    if len(views) != len(answers):
        raise InputError(f"there are {len(answers)} answers for {len(views)} views; give one answer for each view.")
    errors_deg = np.full(len(views), np.nan)
    for index, (view, answer) in enumerate(zip(views, answers, strict=True)):
        space, true_pose = get_pose(view)
        answer_space, answer_pose = get_pose(answer)
        if space.has_pose and answer_space is space:
            order = np.array(answer.symmetry if up_to_symmetry and answer.symmetry is not None else 1)
            errors_deg[index] = space.compute_symmetric_distance_deg(true_pose, answer_pose, order)
        elif space.has_pose:
            errors_deg[index] = 180
    return errors_deg


def compute_angle_errors_deg(views: Sequence[View], answers: Sequence[Answer]) -> Floats:
    """Return the errors in azimuth, elevation and roll: (view_count, 3), NaN where the view or answer lacks one."""
    true_deg = np.array([[getattr(view, name) for name in ANGLE_NAMES] for view in views], float)
    predicted_deg = np.array([[getattr(answer, name) for name in ANGLE_NAMES] for answer in answers], float)
    return np.abs((true_deg - predicted_deg + 180) % 360 - 180).reshape(-1, 3)


def is_under(errors_deg: Floats, limit_deg: float) -> Bools:
    """Compare strictly: labels 45 degrees apart give errors of exactly 45, which must not pass by rounding."""
    return errors_deg < limit_deg - 1e-6


def is_over(errors_deg: Floats, limit_deg: float) -> Bools:
    return is_under(-errors_deg, -limit_deg)


def is_flip(errors_deg: Floats) -> Bools:
    """Return whether each error is within 45 degrees of 180, which confuses the front with the back."""
    return is_under(180 - errors_deg, 45)


def compute_pose_scores_pct(errors_deg: Floats) -> Floats:
    """Return the Washington RGB-D benchmark's scores: 100 for the true pose, falling linearly to 0 at 180 degrees."""
    return 100 * (1 - errors_deg / 180)


def bootstrap_mean_interval(values: Floats, groups: Sequence[str]) -> tuple[float, float] | None:
    """Return a 95% interval for the mean by resampling whole groups; None for fewer than two groups."""
    _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    sums = np.bincount(group_indices, values)
    samples = np.random.default_rng(0).integers(len(counts), size=(_BOOTSTRAP_SAMPLE_COUNT, len(counts)))
    low, high = np.quantile(sums[samples].sum(axis=1) / counts[samples].sum(axis=1), (0.025, 0.975)).tolist()
    return low, high


def compute_mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def compute_median(values: Floats) -> float | None:
    return float(np.median(values)) if len(values) else None


def _compute_percentage(flags: Sequence[bool] | Bools) -> float | None:
    return float(100 * np.mean(flags)) if len(flags) else None
