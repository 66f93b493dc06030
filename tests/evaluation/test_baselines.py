"""The SVM and kernel ridge baselines, on synthetic descriptors."""

import numpy as np
import pytest

from tests.support.synthetic import fit_descriptor_model, generate_queries, over_all_spaces
from viewfold.core.poses import CIRCLE
from viewfold.evaluation.baselines import BASELINES
from viewfold.methods.base import TrainingSet

over_baselines = pytest.mark.parametrize("baseline", BASELINES.values(), ids=BASELINES)


def create_training_set(space):
    """Read it back from the nearest-view method, which stores its training set."""
    nearest = fit_descriptor_model(space, "nearest").method
    return TrainingSet(
        space,
        nearest.poses,
        nearest.captures,
        capture_instances=np.arange(len(nearest.categories)),
        capture_categories=nearest.categories,
        describe=lambda views: nearest.descriptors[views],
        cell_starts=np.array([0]),
    )


@over_all_spaces
@over_baselines
def test_baseline_predicts_instance_and_pose(space, baseline):
    descriptors, _, poses = generate_queries(space, range(2))
    hypotheses = baseline.estimate(create_training_set(space), descriptors, by_category=False)
    assert hypotheses.captures.tolist() == [0] * 8 + [1] * 8
    assert np.median(space.compute_distance_deg(hypotheses.poses, poses)) <= 12 * space.angle_count


@over_baselines
def test_baseline_predicts_category_of_untrained_instance(baseline):
    descriptors, _, poses = generate_queries(CIRCLE, range(9, 12))
    hypotheses = baseline.estimate(create_training_set(CIRCLE), descriptors, by_category=True)
    assert hypotheses.categories.tolist() == np.repeat(range(3), 8).tolist()
    assert CIRCLE.compute_distance_deg(hypotheses.poses, poses).mean() < 15
