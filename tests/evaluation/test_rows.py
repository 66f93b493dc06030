"""The columns of an evaluation, on cases small enough to verify by hand."""

import pytest

from viewfold import Answer, View
from viewfold.evaluation.rows import score_angles, score_poses, score_washington
from viewfold.evaluation.runner import Prediction


def create_predictions(*answers):
    """answers: each the instance, category, azimuth and elevation predicted for the same view."""
    return [Prediction(View("", "a0", "a", 0, 10), Answer(None, "known", *answer), True) for answer in answers]


def test_error_of_exactly_45_degrees_is_not_under_45():
    views = [View("", "a", None, azimuth_deg) for azimuth_deg in range(0, 360, 45)]
    predictions = [Prediction(view, Answer(None, "known", azimuth_deg=view.azimuth_deg + 45), True) for view in views]
    assert score_poses(predictions)["under_45_pct"] == 0


def test_flips_and_per_angle_errors_are_counted():
    predictions = create_predictions(("a0", "a", 350, 10), ("a0", "a", 180, -10))
    assert score_poses(predictions)["flips_pct"] == 50
    expected = {"azimuth_deg": 95, "azimuth_deg_sd": 85, "elevation_deg": 10, "roll_deg": None}
    assert expected.items() <= score_angles(predictions).items()


def test_washington_scores_cover_all_queries_correct_categories_and_correct_instances():
    row = score_washington(create_predictions(("a0", "a", 0, 28), ("a1", "a", 0, -80), ("b0", "b", 0, 10)))
    scores = [row[f"{average}_score{subset}_pct"] for subset in ("", "_c", "_i") for average in ("mean", "median")]
    assert scores == pytest.approx([30, 0, 70, 70, 90, 90])
