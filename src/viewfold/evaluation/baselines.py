"""A linear SVM and kernel ridge regression. Each classifies a query, then estimates its pose within that class."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.poses import PoseSpace, normalise_vectors
from viewfold.core.results import Hypotheses
from viewfold.methods.base import TrainingSet
from viewfold.methods.manifolds import sample_farthest_points

_MAX_KERNEL_VIEWS = 10_000  # Their kernel matrix takes 800 MB.
_SVM_C, _RIDGE_ALPHA, _RBF_GAMMA = 3.0, 0.03, 2.0  # For descriptors whose variances sum to 1.
_POSE_BIN_DEG = 15.0
_MAX_POSE_BINS = 128


class Baseline(NamedTuple):
    """Both functions take the training descriptors, their labels and the query descriptors."""

    classify: Callable[[Floats, Ints, Floats], Ints]
    estimate_poses: Callable[[Floats, Floats, Floats, PoseSpace], Floats]

    def estimate(self, training: TrainingSet, queries: Floats, by_category: bool) -> Hypotheses:
        """by_category: merge the captures of each category into one class, for queries of untrained instances."""
        descriptors = training.describe(np.arange(len(training.poses)))
        mean = descriptors.mean(axis=0, dtype=float)
        scale = np.sqrt(descriptors.var(axis=0, dtype=float).sum()) or 1.0
        descriptors = (descriptors - mean) / scale
        queries = (queries - mean) / scale
        categories = training.capture_categories
        first_in_category = (categories[:, None] == categories).argmax(axis=1)
        capture_classes = np.where(by_category & (categories >= 0), first_in_category, np.arange(len(categories)))
        classes = capture_classes[training.view_captures]
        predicted = self.classify(descriptors, classes, queries)
        poses = np.ones((len(queries), training.space.angle_count + 1))
        if training.space.has_pose:
            for label in np.unique(predicted):
                samples = descriptors[classes == label], training.poses[classes == label]
                poses[predicted == label] = self.estimate_poses(*samples, queries[predicted == label], training.space)
        return Hypotheses(predicted, categories[predicted], poses, np.ones(len(queries), bool))


def _classify_by_svm(descriptors: Floats, classes: Ints, queries: Floats) -> Ints:
    from sklearn.svm import LinearSVC

    if not np.ptp(classes):
        return np.full(len(queries), classes[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # Sparse views have one in each pose bin.
        return LinearSVC(C=_SVM_C, dual=True, tol=0.01, random_state=0).fit(descriptors, classes).predict(queries)


def _estimate_poses_by_svm(descriptors: Floats, poses: Floats, queries: Floats, space: PoseSpace) -> Floats:
    centres = sample_farthest_points(poses, _MAX_POSE_BINS, space.cover, _POSE_BIN_DEG - 0.1)
    return centres[_classify_by_svm(descriptors, space.compute_chords(poses, centres).argmin(axis=1), queries)]


def _regress(descriptors: Floats, targets: Floats, queries: Floats) -> Floats:
    from sklearn.kernel_ridge import KernelRidge

    rows = np.linspace(0, len(targets) - 1, min(len(targets), _MAX_KERNEL_VIEWS)).round().astype(int)
    mean = targets.mean(axis=0)
    regressor = KernelRidge(_RIDGE_ALPHA, kernel="rbf", gamma=_RBF_GAMMA)
    return mean + regressor.fit(descriptors[rows], targets[rows] - mean).predict(queries)


def _classify_by_ridge(descriptors: Floats, classes: Ints, queries: Floats) -> Ints:
    labels = np.unique(classes)
    if len(labels) == 1:
        return np.full(len(queries), classes[0])
    return labels[_regress(descriptors, (classes[:, None] == labels).astype(float), queries).argmax(axis=1)]


def _estimate_poses_by_ridge(descriptors: Floats, poses: Floats, queries: Floats, space: PoseSpace) -> Floats:
    if space.cover == 1:
        return normalise_vectors(_regress(descriptors, poses, queries) + 1e-12)
    outer_products = (poses[:, :, None] * poses[:, None]).reshape(-1, 16)  # The same for q and -q.
    return np.linalg.eigh(_regress(descriptors, outer_products, queries).reshape(-1, 4, 4))[1][..., -1]


BASELINES = {
    "svm": Baseline(_classify_by_svm, _estimate_poses_by_svm),
    "ridge": Baseline(_classify_by_ridge, _estimate_poses_by_ridge),
}
