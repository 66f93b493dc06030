"""The score, on synthetic evidence whose distribution is known."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from tests.support.evidence import create_evidence
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.evidence import Measurement
from viewfold.methods.default.score import AMBIGUITY, SIGNS, Score

QUERY_COUNT = 4000
# In the augmented branch, the first must have a negative weight and the second a positive one.
COLUMNS = [Measurement.AUGMENTED_RESIDUAL, Measurement.TOTAL_RESIDUAL]


def generate_binary_examples(true_weights, query_count=QUERY_COUNT):
    """Return evidence with one hypothesis in the augmented branch, whether it is right, and its true log odds."""
    rng = np.random.default_rng(0)
    energies = np.full((query_count, len(BranchId), 1), np.inf)
    energies[:, AUGMENTED] = 1
    evidence = create_evidence(energies)
    evidence.measurements[:, COLUMNS] = rng.normal(3, 1, (query_count, 2))
    log_odds = (evidence.measurements[:, COLUMNS] - 3) @ true_weights + 0.5
    return evidence, rng.random(query_count) < expit(log_odds), log_odds


def fit_binary_score(evidence, targets, sample_weights=None):
    credits = np.isfinite(evidence.energies) * targets[:, None, None].astype(float)
    return Score.fit(
        evidence, credits, 1.0 - targets, np.ones(len(targets)) if sample_weights is None else sample_weights
    )


def compute_logits(score, evidence):
    return score.compute_branch_logits(evidence)[:, AUGMENTED]


def compute_probabilities(score, evidence):
    """Return a column for each hypothesis of each branch, and a last one for "none of them"."""
    log_odds = score.compute_log_odds(evidence, np.full(evidence.energies.shape[:2], np.inf))[..., :-1]
    return softmax(np.column_stack([log_odds.reshape(len(log_odds), -1), np.zeros(len(log_odds))]), axis=1)


def generate_multinomial_examples(sharpness, query_count=QUERY_COUNT):
    """Return evidence of three hypotheses in every branch, one-hot outcomes, and the score that drew them."""
    rng = np.random.default_rng(0)
    evidence = create_evidence(np.sort(rng.uniform(1, 1 + 4 / sharpness, (query_count, len(BranchId), 3))))
    evidence.measurements[:] = rng.normal(size=evidence.measurements.shape)
    evidence.measurements[:, Measurement.LOG_CAPTURE_COUNT] = 0
    weights = np.zeros((len(BranchId), AMBIGUITY + 1))
    for branch_id in BranchId:
        weights[branch_id, branch_id] = -1.5  # The branch's own residual.
    biases = np.array([0.5, 0, -0.5])
    ones = np.ones_like(weights)
    true_score = Score(
        weights,
        biases,
        np.multiply.outer([-np.inf, np.inf], ones),
        np.full(len(BranchId), sharpness),
        np.inf * ones,
        ones,
    )
    return evidence, rng.multinomial(1, compute_probabilities(true_score, evidence)).astype(float), true_score


def fit_multinomial_score(evidence, credits, sample_weights):
    return Score.fit(evidence, credits[:, :-1].reshape(evidence.energies.shape), credits[:, -1], sample_weights)


def test_one_hypothesis_in_one_branch_equals_weighted_logistic_regression():
    evidence, targets, _ = generate_binary_examples((-2, 1))
    sample_weights = np.where(targets, 1.0, 3.0)
    inputs = evidence.measurements[:, COLUMNS]
    reference = LogisticRegression(alpha=1e-9, tol=1e-8).fit(inputs, targets, sample_weights)
    actual = expit(compute_logits(fit_binary_score(evidence, targets, sample_weights), evidence))
    is_in_range = inputs[:, 0] <= inputs[targets, 0].max()
    np.testing.assert_allclose(actual[is_in_range], reference.predict_proba(inputs)[is_in_range, 1], atol=0.005)


@pytest.mark.parametrize("sharpness", [5.0, 20.0])
def test_fit_recovers_the_true_probabilities_and_sharpness(sharpness):
    evidence, outcomes, true_score = generate_multinomial_examples(sharpness)
    score = fit_multinomial_score(evidence, outcomes, np.ones(QUERY_COUNT))
    np.testing.assert_allclose(score.sharpnesses, sharpness, rtol=0.25)
    probabilities = compute_probabilities(score, evidence)
    assert np.abs(probabilities - compute_probabilities(true_score, evidence)).mean() < 0.01
    bins = np.digitize(probabilities, [0.1, 0.3, 0.5, 0.7])
    for index in np.unique(bins):
        expected = probabilities[bins == index].mean()
        standard_error = np.sqrt(expected * (1 - expected) / (bins == index).sum())
        assert outcomes[bins == index].mean() == pytest.approx(expected, abs=3 * standard_error)


def test_gradient_equals_finite_differences(monkeypatch):
    evidence, _, _ = generate_multinomial_examples(10.0, query_count=40)
    evidence.energies[::3, CATEGORY] = evidence.energies[::4, :, -1] = np.inf
    rng = np.random.default_rng(1)
    credits = rng.random(evidence.energies.shape) * np.isfinite(evidence.energies)
    minimize = scipy.optimize.minimize
    errors = []

    def check_gradient_and_minimize(function, start, **options):
        point = rng.normal(0, 0.3, len(start))
        expected = scipy.optimize.approx_fprime(point, lambda parameters: function(parameters)[0], 1e-7)
        errors.append(np.abs(function(point)[1] - expected).max())
        return minimize(function, start, **options)

    monkeypatch.setattr(scipy.optimize, "minimize", check_gradient_and_minimize)
    Score.fit(evidence, credits, rng.random(40), rng.uniform(1, 3, 40))
    assert max(errors) < 1e-4


def test_fit_maximises_the_expected_credit_of_the_inference_path():
    """The loss and `compute_log_odds` are separate implementations of one model."""
    evidence, outcomes, _ = generate_multinomial_examples(10.0)
    credits = np.maximum(outcomes, 0.03)
    sample_weights = np.where(outcomes[:, -1] > 0, 3.0, 1.0)
    score = fit_multinomial_score(evidence, credits, sample_weights)

    def compute_objective(score):
        return sample_weights @ np.log((compute_probabilities(score, evidence) * credits).sum(axis=1))

    for branch_id in BranchId:
        for name, index in {"weights": (branch_id, branch_id), "biases": branch_id, "sharpnesses": branch_id}.items():
            for step in (-0.2, 0.2):
                values = getattr(score, name).copy()
                values[index] += step * max(abs(values[index]), 1)
                assert compute_objective(replace(score, **{name: values})) < compute_objective(score), (name, index)


def test_weights_have_their_signs_and_other_inputs_have_none():
    evidence, outcomes, _ = generate_multinomial_examples(10.0, query_count=300)
    weights = fit_multinomial_score(evidence, outcomes, np.ones(300)).weights
    for branch_id, signs in SIGNS.items():
        for column in set(range(AMBIGUITY + 1)) - {Measurement.LOG_CAPTURE_COUNT}:
            assert np.sign(weights[branch_id, column]) in (0, signs.get(column, 0))


@pytest.mark.parametrize(("true_weights", "expected_signs"), [((1, 1), (0, 1)), ((-1, -1), (-1, 0))])
def test_measurement_that_contradicts_its_sign_gets_no_weight(true_weights, expected_signs):
    evidence, targets, _ = generate_binary_examples(true_weights, query_count=500)
    assert tuple(np.sign(fit_binary_score(evidence, targets).weights[AUGMENTED, COLUMNS])) == expected_signs


def test_only_inputs_with_negative_weights_extrapolate():
    evidence, targets, _ = generate_binary_examples((-1, 1), query_count=500)
    queries = evidence.select(np.arange(3))
    queries.measurements[:, COLUMNS] = [[3, evidence.measurements[:, COLUMNS[1]].max()], [3, 1e3], [1e3, 1e3]]
    at_limit, beyond_limit, outlier = compute_logits(fit_binary_score(evidence, targets), queries)
    assert beyond_limit == at_limit
    assert outlier < -100


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.name)
def test_measurement_with_a_nan_gets_no_weight(column):
    """A migrated model's predictions lack some measurements."""
    evidence, targets, _ = generate_binary_examples((-1, 1), query_count=500)
    incomplete = evidence._replace(measurements=evidence.measurements.copy())
    incomplete.measurements[::2, column] = np.nan
    score = fit_binary_score(incomplete, targets)
    assert np.count_nonzero(score.weights[AUGMENTED, COLUMNS]) == 1
    assert not score.weights[:, column].any()


@pytest.mark.parametrize("factor", [2, 100])
def test_instance_log_odds_fall_by_the_log_of_the_capture_count(factor):
    evidence, outcomes, _ = generate_multinomial_examples(10.0, query_count=100)
    score = fit_multinomial_score(evidence, outcomes, np.ones(100))
    before = score.compute_branch_logits(evidence)
    evidence.measurements[:, Measurement.LOG_CAPTURE_COUNT] += np.log(factor)
    changes = score.compute_branch_logits(evidence) - before
    np.testing.assert_allclose(changes[:, [CLEAN, AUGMENTED]], -np.log(factor))
    assert not changes[:, CATEGORY].any()


@pytest.mark.parametrize("target", [False, True])
def test_single_class_gives_a_confident_score(target):
    evidence, _, _ = generate_binary_examples((-1, 1), query_count=20)
    score = fit_binary_score(evidence, np.full(20, target))
    np.testing.assert_allclose(expit(compute_logits(score, evidence)), float(target), atol=0.01)


def test_input_beyond_every_right_hypothesis_lowers_the_odds_even_without_a_weight():
    evidence, targets, _ = generate_binary_examples((0.5, 1), query_count=500)
    score = fit_binary_score(evidence, targets)
    queries = evidence.select(np.arange(3))
    ceiling = evidence.measurements[targets, COLUMNS[0]].max()
    queries.measurements[:, COLUMNS] = [[ceiling - 1, 3], [ceiling, 3], [ceiling + 3, 3]]
    below, at_ceiling, above = compute_logits(score, queries)
    assert below == at_ceiling > above + 5


def test_fit_to_a_category_does_not_change_the_probability_of_a_trained_instance():
    evidence, _, score = generate_multinomial_examples(10.0, query_count=20)
    expected = compute_probabilities(score, evidence)[:, : 3 * CATEGORY]
    evidence.measurements[:, Measurement.CATEGORY_RESIDUAL] -= 5
    np.testing.assert_allclose(compute_probabilities(score, evidence)[:, : 3 * CATEGORY], expected)


def test_negative_example_shares_its_branchs_odds_as_a_hypothesis_does():
    _, _, score = generate_multinomial_examples(2.0, query_count=1)
    evidence = create_evidence(np.array([[[1, 2, np.inf]]]))
    log_odds = score.compute_log_odds(evidence, np.array([[0.5]]))
    masses = np.array([1, 1 / 4, 0, 4])
    np.testing.assert_allclose(np.exp(log_odds[0, CLEAN]), np.exp(score.biases[CLEAN]) * masses / masses.sum())
