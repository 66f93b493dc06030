"""The fitted model and its style classifier. The paper's instance is a capture here."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses
from viewfold.methods.base import Method
from viewfold.methods.hma.embedding import Coverage, embed, unembed
from viewfold.methods.hma.rbf import RbfMap
from viewfold.methods.hma.settings import HmaSettings
from viewfold.methods.hma.solvers import Query, Solvers, StyleTensor


@dataclass(frozen=True)
class Hma(Method):
    """Descriptors are (n, dimension_count), poses (n, angle_count + 1) in `space`, and styles (n, n_styles)."""

    name = "hma"

    settings: HmaSettings
    space: PoseSpace
    rbf: RbfMap
    tensor: StyleTensor
    styles: Floats  # One for each capture.
    categories: Ints
    coverage: Coverage

    @property
    def n_centres(self) -> int:
        return len(self.rbf.centres)

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        styles, points = self._solve_queries(descriptors)
        captures = self.classify(styles)
        for row, capture in enumerate(captures):
            # The classifier may select another capture than the solver started from, which may not cover the pose.
            if not self.coverage.is_covered(capture, points[row, None])[0]:
                points[row] = self._solvers.search_point(self._create_query(descriptors[row]), capture)
        poses = unembed(self.space, points)
        return Hypotheses(captures, self.categories[captures], poses, is_known=np.ones(len(poses), bool))

    def get_view_poses(self) -> list[Floats]:
        return [unembed(self.space, points) for points in self.coverage.points_by_capture]

    def reconstruct(self, space: PoseSpace, capture: int, poses: Floats) -> Floats:
        return self.generate(self.styles[capture], poses)

    def infer(self, descriptors: Floats) -> tuple[Floats, Floats]:
        """Eq. 3: return the style and pose of each descriptor, using `settings.solver`."""
        styles, points = self._solve_queries(descriptors)
        return styles, unembed(self.space, points)

    def classify(self, styles: Floats) -> Ints:
        """Return the capture of each style, as an index into `categories`."""
        return np.array([self._classifier.predict_capture(style) for style in styles], int)

    def search_poses(self, descriptors: Floats, instance: int) -> Floats:
        """Return the poses of views whose index into `styles` is known."""
        if not 0 <= instance < len(self.styles):
            raise InputError(f"hma: there is no instance {instance}; expected 0 to {len(self.styles) - 1}.")
        points = [self._solvers.search_point(query, instance) for query in self._create_queries(descriptors)]
        return unembed(self.space, np.reshape(points, (-1, self.space.angle_count + 1)))

    def styles_at_poses(self, descriptors: Floats, poses: Floats) -> Floats:
        """Return the closed-form style of each view, given its pose."""
        origin = np.zeros(self.styles.shape[1])
        views = zip(self._create_queries(descriptors), self._compute_basis(poses), strict=True)
        return np.reshape([query.solve_style(basis[None], origin) for query, basis in views], (-1, len(origin)))

    def style_of_views(self, descriptors: Floats, poses: Floats) -> Floats:
        """Eq. 11: return the style, (n_styles,), of one object whose views cover the pose space."""
        coefficients = self.rbf.fit(embed(self.space, poses), self._validate_descriptors(descriptors))
        return np.linalg.lstsq(self.tensor.core.reshape(-1, coefficients.size).T, coefficients.ravel())[0]

    def generate(self, style: Floats, poses: Floats) -> Floats:
        """Eq. 2: return the descriptors of one style at `poses`."""
        return self._compute_basis(poses) @ self.tensor.compute_coefficients(style)

    def reconstruction_errors(self, descriptor: Floats, styles: Floats, poses: Floats) -> Floats:
        """Eq. 3: return one descriptor's error for every style at every pose, (len(styles), len(poses))."""
        return self._create_query(descriptor).compute_errors(styles, self._compute_basis(poses))

    @cached_property
    def degenerate_instances(self) -> list[int]:
        """Section 3.2: the captures whose manifold is a point, or has a lower rank than their poses."""
        degenerate = []
        for capture, points in enumerate(self.coverage.points_by_capture):
            descriptors = self.rbf.basis(points) @ self.tensor.compute_coefficients(self.styles[capture])
            # The poses have the looser tolerance, so that a short, nearly straight arc is not reported.
            expected_rank = max(_compute_rank(points, tolerance=0.1), min(self.space.angle_count, 1))
            if _compute_rank(descriptors, tolerance=0.01) < expected_rank:
                degenerate.append(capture)
        return degenerate

    @cached_property
    def _solvers(self) -> Solvers:
        return Solvers(self.rbf, self.tensor, self.styles, self.coverage, self.settings.seed)

    @cached_property
    def _classifier(self) -> StyleClassifier:
        return StyleClassifier(self.styles, self.categories, self.settings)

    def _solve_queries(self, descriptors: Floats) -> tuple[Floats, Floats]:
        solve = self._solvers.particles if self.settings.solver == "particles" else self._solvers.alternating
        styles = np.empty((len(descriptors), self.styles.shape[1]))
        points = np.empty((len(descriptors), self.space.angle_count + 1))
        for row, query in enumerate(self._create_queries(descriptors)):
            styles[row], points[row] = solve(query)
        return styles, points

    def _compute_basis(self, poses: Floats) -> Floats:
        return self.rbf.basis(embed(self.space, poses))

    def _create_queries(self, descriptors: Floats) -> Iterator[Query]:
        return (Query(self.tensor, descriptor) for descriptor in self._validate_descriptors(descriptors))

    def _create_query(self, descriptor: Floats) -> Query:
        return next(self._create_queries(np.asarray(descriptor)[None]))

    def _validate_descriptors(self, descriptors: Floats) -> Floats:
        descriptors = np.asarray(descriptors, float)
        dimension_count = self.tensor.core.shape[2]
        if descriptors.shape[1:] != (dimension_count,):
            raise InputError(f"hma: the descriptors have shape {descriptors.shape}; expected (n, {dimension_count}).")
        if not np.isfinite(descriptors).all():
            raise InputError("hma: a descriptor contains NaN or infinity; expected finite numbers.")
        return descriptors


def _compute_rank(rows: Floats, tolerance: float) -> int:
    """Return the rank of the centred rows. `tolerance` is relative to the norm of the uncentred ones."""
    return int(np.linalg.matrix_rank(rows - rows.mean(axis=0), tol=tolerance * np.linalg.norm(rows)))


class StyleClassifier:
    """kNN or an SVM selects the category. The capture is the nearest style within it, so that the two agree."""

    def __init__(self, styles: Floats, categories: Ints, settings: HmaSettings) -> None:
        # A capture without a category is a separate class.
        labels = np.where(categories < 0, -1 - np.arange(len(categories)), categories)
        distinct, self.classes = np.unique(labels, return_inverse=True)
        # With one class, or one style per class, both classifiers reduce to the nearest style.
        is_trivial = len(distinct) in (1, len(styles))
        self.styles = styles
        self.neighbour_count = 1 if is_trivial else settings.n_neighbours
        self.svm = None
        if settings.classifier == "svm" and not is_trivial:
            from sklearn.svm import SVC

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")  # Few styles per class is normal.
                self.svm = SVC(kernel="linear", C=100).fit(styles, self.classes)

    def predict_capture(self, style: Floats) -> int:
        distances = np.linalg.norm(self.styles - style, axis=1)
        if self.svm is not None:
            predicted = self.svm.predict(style[None])[0]
        else:
            nearest = np.argsort(distances, kind="stable")[: self.neighbour_count]
            predicted = np.bincount(self.classes[nearest], weights=1 / (distances[nearest] + 1e-12)).argmax()
        return int(np.where(self.classes == predicted, distances, np.inf).argmin())
