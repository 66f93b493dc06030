"""The calibration, on synthetic out-of-fold predictions."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import over_posed_spaces
from viewfold.core.poses import CIRCLE
from viewfold.methods.default.branch_id import CATEGORY, CLEAN, BranchId
from viewfold.methods.default.calibration import cross_validate_calibration, fit_calibration
from viewfold.methods.default.cross_validation import OutOfFoldPredictions
from viewfold.methods.default.evidence import Measurement
from viewfold.methods.default.posterior import COVERAGE
from viewfold.methods.validation import QueryKind


def generate_predictions(space=CIRCLE, count_per_kind=300, category_separation=6.0, category_count=3):
    """The clean and the category branch have one hypothesis each, whose pose error is proportional to its width.

    category_separation: of the category residuals of trained and untrained categories, in standard deviations.
    """
    rng = np.random.default_rng(0)
    kinds = np.repeat([QueryKind.KNOWN, QueryKind.SIMILAR, QueryKind.UNKNOWN], count_per_kind)
    shape = len(kinds), len(BranchId), 1
    measurements = np.zeros((len(kinds), len(Measurement)))
    measurements[:, Measurement.CLEAN_RESIDUAL] = rng.normal(6.0 * (kinds != QueryKind.KNOWN))
    measurements[:, Measurement.CATEGORY_RESIDUAL] = rng.normal(category_separation * (kinds == QueryKind.UNKNOWN))
    energies = np.full(shape, np.inf)
    energies[:, [CLEAN, CATEGORY]] = 1
    is_correct = np.zeros(shape, bool)
    is_correct[:, CLEAN, 0] = kinds == QueryKind.KNOWN
    is_correct[:, CATEGORY, 0] = kinds != QueryKind.UNKNOWN
    poses = space.sample_poses(len(kinds), rng)
    widths_deg = rng.uniform(0.5, 3, len(kinds))
    return OutOfFoldPredictions(
        kinds=kinds,
        is_augmented=np.zeros(len(kinds), bool),
        is_render=np.zeros(len(kinds), bool),
        true_poses=space.rotate_azimuth(poses, rng.normal(0, 2 * widths_deg)),
        measurements=measurements,
        symmetries=np.ones(shape[:2], int),
        is_correct=is_correct,
        labels=np.broadcast_to(rng.integers(category_count, size=(len(kinds), 1, 1)), shape),
        energies=energies,
        poses=np.broadcast_to(poses[:, None, None], (*shape, poses.shape[1])),
        widths_deg=np.broadcast_to(widths_deg[:, None, None, None], (*shape, 2)),
    )


@over_posed_spaces
def test_uncertainty_has_the_target_coverage_on_held_out_queries(space):
    check = cross_validate_calibration(space, generate_predictions(space, count_per_kind=1000))
    assert check.is_covered[check.kinds == QueryKind.KNOWN].mean() == pytest.approx(COVERAGE, abs=0.03)


def test_separable_queries_are_accepted_only_if_trained():
    check = cross_validate_calibration(CIRCLE, generate_predictions())
    is_trained = check.kinds == QueryKind.KNOWN
    assert check.is_accepted[is_trained].mean() > 0.95
    assert check.is_accepted[~is_trained].mean() < 0.02


def test_gross_errors_do_not_widen_the_clean_branchs_radius():
    predictions = generate_predictions(count_per_kind=1000)
    expected = fit_calibration(CIRCLE, predictions).aggregator.radius_scales[CLEAN]
    predictions.true_poses[::20] *= -1
    assert fit_calibration(CIRCLE, predictions).aggregator.radius_scales[CLEAN] == pytest.approx(expected, rel=0.03)


def test_too_few_queries_give_no_uncertainty():
    assert np.isnan(fit_calibration(CIRCLE, generate_predictions(count_per_kind=3)).aggregator.radius_scales).all()


@pytest.mark.parametrize(("category_separation", "is_offered"), [(6, True), (0.5, False), (0, False)])
def test_similar_is_offered_only_if_categories_are_separable(category_separation, is_offered):
    calibration = fit_calibration(CIRCLE, generate_predictions(category_separation=category_separation))
    assert np.isfinite(calibration.aggregator.category_prior) == is_offered


def test_similar_is_not_offered_if_new_instances_get_the_wrong_category():
    predictions = generate_predictions()
    predictions.is_correct[::2, CATEGORY] = False
    assert fit_calibration(CIRCLE, predictions).aggregator.category_prior == -np.inf


def test_similar_is_not_offered_without_held_out_instances():
    predictions = generate_predictions()
    assert (
        fit_calibration(CIRCLE, predictions[predictions.kinds != QueryKind.SIMILAR]).aggregator.category_prior
        == -np.inf
    )


def test_similar_is_stricter_with_several_categories():
    one, several = (fit_calibration(CIRCLE, generate_predictions(category_count=count)) for count in (1, 3))
    assert -np.inf < several.aggregator.category_prior < one.aggregator.category_prior


def test_missing_measurement_calibrates_as_a_constant_one_does():
    predictions = generate_predictions()
    measurements = predictions.measurements.copy()
    measurements[:, Measurement.RELATIVE_RESIDUAL] = np.nan
    actual = fit_calibration(CIRCLE, replace(predictions, measurements=measurements)).aggregator
    expected = fit_calibration(CIRCLE, predictions).aggregator
    np.testing.assert_allclose(actual.radius_scales, expected.radius_scales)
    assert actual.category_prior == expected.category_prior
