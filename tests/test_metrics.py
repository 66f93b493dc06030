"""Metrics, on cases small enough to verify by hand."""

import numpy as np
import pytest

from viewfold import Answer, InputError, View
from viewfold.core.poses import ROTATIONS
from viewfold.metrics import Scores, bootstrap_mean_interval, compute_pose_errors_deg, score

VIEWS = [View("", instance, instance[0], 0) for instance in ("a0", "a1", "a2", "b0")]


def test_score_counts_names_pose_errors_and_coverage():
    answers = [
        Answer(None, "known", "a0", "a", 358, uncertainty_deg=3, symmetry=1),
        Answer(None, "known", "a1", "a", 64, uncertainty_deg=5, symmetry=6),
        Answer(None, "similar", None, "a", 10, uncertainty_deg=5, symmetry=1),
        Answer(None, "unknown"),
    ]
    np.testing.assert_allclose(compute_pose_errors_deg(VIEWS, answers), [2, 64, 10, 180])
    np.testing.assert_allclose(compute_pose_errors_deg(VIEWS, answers, up_to_symmetry=True), [2, 4, 10, 180])
    assert score(VIEWS, answers) == Scores(4, 50, 25, *map(pytest.approx, (64, 37, 50, 200 / 3)))


def test_quaternion_label_is_compared_with_angles():
    view = View("", "a", quaternion_wxyz=tuple(-2 * ROTATIONS.from_angles(np.array([10.0, 20, 30]))))
    assert compute_pose_errors_deg([view], [Answer(None, "known", "a", None, 10, 20, 35)]) == pytest.approx([5])


def test_metrics_without_labels_are_none():
    assert score([View("")], [Answer(None, "unknown")]) == Scores(1, *[None] * 6)


def test_answer_count_mismatch_is_rejected():
    with pytest.raises(InputError, match="0 answers for 4 views"):
        score(VIEWS, [])


def test_duplicating_values_within_groups_does_not_narrow_interval():
    values = np.random.default_rng(0).normal(size=50)
    groups = np.arange(50).astype(str)
    low, high = bootstrap_mean_interval(values, groups)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 50**0.5, rel=0.1)
    assert bootstrap_mean_interval(np.tile(values, 9), np.tile(groups, 9)) == pytest.approx((low, high))
