"""The aggregation of scored hypotheses, on single queries whose odds are given."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.evidence import WIDTHS_DEG, create_evidence
from viewfold.core.poses import CIRCLE
from viewfold.core.results import Rejection
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.posterior import Aggregator, Annotations

RADIUS_SCALE = 3.0
HYPOTHESES = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([0, 90, 180]), st.floats(0.01, 100)),
    min_size=1,
    max_size=3,
    unique_by=lambda row: row[:2],
)


def aggregate(hypotheses, negative_odds=0.0, symmetry=1, category_prior=0.0, threshold=0.0):
    """hypotheses: each branch's list of (label, azimuth_deg, odds). Instances 0 to 9 are of category 0, and so on."""
    table = np.zeros((1, len(BranchId), 3, 3))
    for branch_id, rows in hypotheses.items():
        table[0, branch_id, : len(rows)] = rows
    labels, azimuths_deg, odds = np.moveaxis(table, -1, 0)
    evidence = create_evidence(np.where(odds > 0, 1, np.inf), labels.astype(int), azimuths_deg)
    odds = np.concatenate([odds, [[[negative_odds], [0], [0]]]], axis=2)
    log_odds = np.log(odds, out=np.full_like(odds, -np.inf), where=odds > 0)
    categories = evidence.labels // np.array([10, 10, 1])[:, None]
    annotations = Annotations(log_odds, categories, np.full_like(categories, symmetry))
    aggregator = Aggregator(CIRCLE, np.full(len(BranchId), RADIUS_SCALE), category_prior)
    return aggregator.aggregate(evidence, annotations, threshold)


def test_familiarity_is_the_odds_of_the_best_name_against_everything_else():
    result = aggregate({CLEAN: [(7, 0, 40), (3, 0, 5), (7, 180, 20)], CATEGORY: [(0, 0, 2)]}, negative_odds=4)
    assert result.captures.tolist() == [7]
    np.testing.assert_allclose(np.exp(result.posterior.familiarity), 60 / (5 + 2 + 4 + 1))
    np.testing.assert_allclose(result.posterior.confidences, 60 / 72)


@pytest.mark.parametrize("log_odds", [-300, -30, 30, 300])
def test_familiarity_does_not_saturate(log_odds):
    np.testing.assert_allclose(aggregate({CLEAN: [(0, 0, np.exp(log_odds))]}).posterior.familiarity, log_odds)


def test_branches_that_agree_are_merged_into_one_mode():
    result = aggregate({CLEAN: [(1, 358, 30)], AUGMENTED: [(1, 4, 10), (1, 120, 10), (2, 358, 5)]})
    np.testing.assert_allclose(result.posterior.probabilities, [[40 / 55, 10 / 55, 5 / 55]])
    assert result.posterior.captures.tolist() == [[1, 1, 2]]
    expected = CIRCLE.from_angles(np.array([[0.0], [120], [358]]))
    assert CIRCLE.compute_distance_deg(result.posterior.poses[0], expected).max() < 0.05


def test_merged_mode_outranks_a_single_more_probable_hypothesis():
    result = aggregate({CLEAN: [(2, 0, 12), (1, 90, 10)], AUGMENTED: [(1, 90, 10)]})
    assert result.captures.tolist() == [1]


@pytest.mark.parametrize(
    ("second_odds", "symmetry", "expected_deg"),
    [
        (1, 1, RADIUS_SCALE * WIDTHS_DEG[0]),
        (90, 1, RADIUS_SCALE * WIDTHS_DEG[0] + 120),
        (90, 3, RADIUS_SCALE * WIDTHS_DEG[0]),
        (90, 0, RADIUS_SCALE * WIDTHS_DEG[1]),
    ],
    ids=["improbable mode", "probable mode", "symmetric mode", "continuous symmetry"],
)
def test_uncertainty_extends_to_probable_distinct_modes(second_odds, symmetry, expected_deg):
    result = aggregate({CLEAN: [(0, 10, 100), (0, 130, second_odds)]}, symmetry=symmetry)
    np.testing.assert_allclose(result.posterior.uncertainty_deg, expected_deg, atol=1e-4)


@pytest.mark.parametrize(
    ("odds", "negative_odds", "expected"),
    [((0.1, 0.01), 0, Rejection.POOR_FIT), ((100, 100), 0, Rejection.AMBIGUOUS), ((10, 1), 100, Rejection.IGNORED)],
)
def test_rejection_names_its_cause(odds, negative_odds, expected):
    result = aggregate({CLEAN: [(0, 0, odds[0]), (10, 0, odds[1])]}, negative_odds)
    assert (result.is_known.item(), result.posterior.rejections.item()) == (False, expected)


@pytest.mark.parametrize("category_prior", [0, -2, -np.inf])
def test_new_instance_gets_its_categorys_pose_and_odds(category_prior):
    hypotheses = {CLEAN: [(3, 0, 2), (14, 0, 1)], CATEGORY: [(1, 70, 50), (0, 0, 4)]}
    result = aggregate(hypotheses, category_prior=category_prior)
    assert (result.is_known.item(), result.categories.item(), result.captures.item()) == (False, 1, 14)
    np.testing.assert_allclose(CIRCLE.to_angles(result.poses), 70)
    np.testing.assert_allclose(
        result.posterior.category_logits,
        np.log(51 / (6 + np.exp(-category_prior))) if category_prior > -np.inf else -np.inf,
    )


@given(st.lists(HYPOTHESES, min_size=2, max_size=2), st.floats(0, 100))
@settings(deadline=None, derandomize=True)
def test_odds_are_those_of_the_best_modes_instance_against_everything_else(branches, negative_odds):
    result = aggregate(dict(enumerate(branches)), negative_odds)
    rows = [row for branch in branches for row in branch]
    modes = Counter()
    for label, azimuth_deg, odds in rows:
        modes[label, azimuth_deg] += odds
    own_odds = sum(odds for label, _, odds in rows if label == result.captures.item())
    total = modes.total()
    posterior = result.posterior
    expected = [odds for _, odds in modes.most_common(3)]
    np.testing.assert_allclose(np.exp(posterior.instance_logits), total / (negative_odds + 1))
    np.testing.assert_allclose(posterior.probabilities.sum(), total / (total + negative_odds))
    shares = posterior.probabilities[0, : len(expected)] / posterior.probabilities.sum()
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)), rtol=1e-3)
    if len(expected) == 1 or expected[0] > 1.001 * expected[1]:
        assert result.captures.item() == modes.most_common(1)[0][0][0]
        np.testing.assert_allclose(np.exp(posterior.familiarity), own_odds / (total - own_odds + negative_odds + 1))
