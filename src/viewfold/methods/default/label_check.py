"""Find training views whose label is wrong: outliers of their own manifold, which fit another label well.

The check uses a random projection of the descriptors, a sketch. The branches' projections would hide a wrong label,
because they whiten by the residuals, and so shrink the direction of its error.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, group_indices
from viewfold.core.poses import normalise_vectors
from viewfold.methods.base import TrainingSet
from viewfold.methods.default.basis import Basis, get_search_grid
from viewfold.methods.default.branch_id import CLEAN
from viewfold.methods.default.gallery import Batch
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.tables import sum_squares
from viewfold.methods.default.templates import Templates
from viewfold.methods.validation import Flag, FlaggedViews

_SKETCH_SIZE = 128
_OUTLIER_RATIO = 4.0  # Of a standardised residual to its capture's median.
# How much better another label must fit: in energy, and in energy over the predictive variance.
_MIN_ENERGY_RATIO, _MIN_STANDARDISED_RATIO = 1.5, 2.0
# A mislabelled view leaves a gap at its true pose, and fits only roughly there. So a suggestion divides energies
# by this power of the variance. The whole variance would draw every view to the widest gap.
_GAP_EXPONENT = 1 / 3
# Of the energy to the nearest view of one's own instance: to that instance's median, and to another instance's view.
_ISOLATION_RATIO, _MIN_NEIGHBOUR_RATIO = 2.0, 3.0
_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION = 3, 0.75
_ENERGY_FLOOR = 1e-6  # Of a sketch's squared norm. Below it, residuals are rounding errors.
_REFINEMENT_STEPS = (0.5, 0.15)  # In grid steps.
_REFINEMENT_POSE_COUNT = 64


class Sketcher:
    """Keeps a sketch of each view that streams through a fit."""

    def __init__(self, templates: Templates, view_count: int) -> None:
        shape = templates.coefficients.shape[2], _SKETCH_SIZE
        self.matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.scale = templates.scale
        self.sketches = np.zeros((view_count, _SKETCH_SIZE), np.float32)

    def record_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.sketches[batch.views] = batch.descriptors[:, : len(self.matrix)] @ self.matrix / self.scale
            yield batch


class _SketchManifold(NamedTuple):
    basis: Basis
    coefficients: Floats
    covariance: Floats  # Of the coefficients, in units of the noise's variance.

    def predict(self, design: Floats) -> tuple[Floats, Floats]:
        """Return the expected sketch at each row, and its predictive variance, which is large in a gap."""
        return design @ self.coefficients, 1 + np.einsum("pf,pf->p", design @ self.covariance, design)

    def measure_energies(self, sketches: Floats, poses: Floats) -> tuple[Floats, Floats]:
        """Return each sketch's squared distance from the manifold at its pose, and the variance there."""
        points, variances = self.predict(self.basis.evaluate(poses))
        return sum_squares(sketches - points) + _ENERGY_FLOOR * sum_squares(sketches) + 1e-30, variances

    def refine_pose(self, sketch: Floats, pose: Floats) -> Floats:
        """Return the best of some random poses around `pose`, in ever smaller neighbourhoods."""
        space = self.basis.space
        offsets = np.random.default_rng(0).standard_normal((_REFINEMENT_POSE_COUNT, len(pose)))
        offsets[0] = 0
        for step in _REFINEMENT_STEPS:
            candidates = normalise_vectors(pose + offsets * step * space.grid_step / space.cover)
            pose = candidates[self.measure_energies(sketch, candidates)[0].argmin()]
        return pose


@dataclass(frozen=True)
class _InlierManifolds:
    """Every capture's manifold of sketches. They are fitted on demand, since most fits have no outlier."""

    manifolds: Manifolds
    penalty: Floats
    inliers: dict[int, Ints]  # Of each checked capture: indices into `view_poses` and the sketches.
    view_poses: Floats
    sketcher: Sketcher

    def fit_capture(self, capture: int) -> _SketchManifold:
        basis = self.manifolds.basis
        views = self.inliers.get(capture)
        poses = self.manifolds.gallery.capture_poses[capture] if views is None else self.view_poses[views]
        design = basis.evaluate(poses)
        covariance = np.linalg.inv(design.T @ design + self.penalty)
        if views is None:  # An older capture's views are gone, so its template is sketched.
            template = self.manifolds.templates.coefficients[capture].astype(np.float32)
            return _SketchManifold(basis, template @ self.sketcher.matrix, covariance)
        return _SketchManifold(basis, covariance @ (design.T @ self.sketcher.sketches[views]), covariance)

    def measure_energies(self, sketches: Floats, captures: Ints, poses: Floats) -> Floats:
        """Return (2, sketch_count): the energies and the variances."""
        results = np.empty((2, len(sketches)))
        for rows in group_indices(captures):
            results[:, rows] = self.fit_capture(captures[rows[0]]).measure_energies(sketches[rows], poses[rows])
        return results

    def find_labels(self, sketches: Floats, gap_exponent: float) -> tuple[Ints, Floats]:
        """Return the capture and pose with the least energy, divided by this power of the variance, for each sketch."""
        gallery = self.manifolds.gallery
        grid = get_search_grid(gallery.space)
        captures, poses = np.zeros(len(sketches), int), np.zeros((len(sketches), grid.shape[1]))
        if not len(sketches):
            return captures, poses
        design = self.manifolds.basis.evaluate(grid)
        lowest_costs = np.full(len(sketches), np.inf)
        for capture, is_seen in enumerate(gallery.is_seen):
            points, variances = self.fit_capture(capture).predict(design[is_seen])
            energies = sum_squares(sketches)[:, None] - 2 * sketches @ points.T + sum_squares(points)
            costs = energies / variances**gap_exponent
            is_better = costs.min(axis=1) < lowest_costs
            lowest_costs[is_better] = costs[is_better].min(axis=1)
            captures[is_better] = capture
            poses[is_better] = grid[is_seen][costs[is_better].argmin(axis=1)]
        for rows in group_indices(captures):
            manifold = self.fit_capture(captures[rows[0]])
            poses[rows] = [manifold.refine_pose(sketches[row], poses[row]) for row in rows]
        return captures, poses


def find_suspect_views(
    manifolds: Manifolds, symmetries: Ints, training: TrainingSet, sketcher: Sketcher
) -> FlaggedViews:
    """manifolds: of every capture of the model. Those of `training` are the last, and only their views are checked."""
    first_capture = len(manifolds.gallery) - len(training.capture_instances)
    if not training.space.has_pose:
        # A manifold is then one mean, far from every view, so the other views are better evidence.
        instances = training.capture_instances[training.view_captures]
        views, neighbours, ratios = find_isolated_views(sketcher.sketches, instances)
        answers = first_capture + training.view_captures[neighbours], training.poses[neighbours]
        return FlaggedViews(np.full(len(views), Flag.SUSPECT), views, *answers, ratios)
    projection = manifolds.projections[CLEAN]
    assert projection
    penalty = manifolds.basis.create_penalty(projection.ridge)
    is_outlier = np.zeros(len(training.poses), bool)
    inliers = {}
    for capture, views in enumerate(training.group_views_by_capture(), first_capture):
        if not (training.augmenter and training.augmenter.find_renders(views).all()):  # A render's label is exact.
            design = manifolds.basis.evaluate(training.poses[views])
            is_outlier[views] = find_outliers(design, sketcher.sketches[views], penalty)
        inliers[capture] = views[~is_outlier[views]]
    fitted = _InlierManifolds(manifolds, penalty, inliers, training.poses, sketcher)

    views = np.flatnonzero(is_outlier)
    sketches = sketcher.sketches[views].astype(float)
    captures, poses = first_capture + training.view_captures[views], training.poses[views]
    nearest_captures, nearest_poses = fitted.find_labels(sketches, gap_exponent=0)
    at_label = fitted.measure_energies(sketches, captures, poses)
    at_nearest = fitted.measure_energies(sketches, nearest_captures, nearest_poses)
    energy_ratios, variance_ratios = at_label / at_nearest
    is_suspect = (energy_ratios > _MIN_ENERGY_RATIO) & (energy_ratios / variance_ratios > _MIN_STANDARDISED_RATIO)
    offsets_deg = training.space.compute_symmetric_distance_deg(poses, nearest_poses, symmetries[captures])
    is_suspect &= (nearest_captures != captures) | (offsets_deg > np.degrees(training.space.grid_step))
    suggestions = fitted.find_labels(sketches[is_suspect], _GAP_EXPONENT)
    flags = np.full(is_suspect.sum(), Flag.SUSPECT)
    return FlaggedViews(flags, views[is_suspect], *suggestions, energy_ratios[is_suspect])


def find_isolated_views(sketches: Floats, instances: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the views that are far from all others of their instance and near one of another instance.

    Also return those neighbours, and the ratios of the two energies.
    """
    from sklearn.neighbors import NearestNeighbors

    own_energies, is_isolated = np.zeros(len(sketches)), np.zeros(len(sketches), bool)
    floor = _ENERGY_FLOOR * sum_squares(sketches).mean() + 1e-30
    for rows in group_indices(instances):
        if len(rows) > _MIN_INLIER_COUNT:
            own_energies[rows] = NearestNeighbors(n_neighbors=1).fit(sketches[rows]).kneighbors()[0][:, 0] ** 2
            is_isolated[rows] = own_energies[rows] > _ISOLATION_RATIO * np.median(own_energies[rows]) + floor
    views = np.flatnonzero(is_isolated)
    if not len(views):
        return views, views, np.zeros(0)
    distances, neighbours = (
        each[:, 0] for each in NearestNeighbors(n_neighbors=1).fit(sketches[~is_isolated]).kneighbors(sketches[views])
    )
    ratios = own_energies[views] / (distances**2 + floor)
    is_suspect = ratios > _MIN_NEIGHBOUR_RATIO
    return views[is_suspect], np.flatnonzero(~is_isolated)[neighbours[is_suspect]], ratios[is_suspect]


def find_outliers(design: Floats, targets: Floats, penalty: Floats) -> Bools:
    """Return the rows of a ridge regression whose standardised leave-one-out residuals are far above the median.

    An outlier raises its neighbours' residuals too. So the worst row is removed, and the others are updated in closed
    form, until the worst is no outlier.
    """
    factor = np.linalg.solve(np.linalg.cholesky(design.T @ design + penalty), design.T).T  # The hat matrix's root.
    residuals = targets - factor @ (factor.T @ targets)
    complements = 1 - sum_squares(factor)  # 1 - leverage.
    floor = _ENERGY_FLOOR * sum_squares(targets).mean() + 1e-30
    is_outlier = np.zeros(len(targets), bool)
    energies = sum_squares(residuals) / complements
    for _ in range(len(targets) - max(_MIN_INLIER_COUNT, math.ceil(_MIN_INLIER_FRACTION * len(targets)))):
        worst = np.where(is_outlier, -1, energies).argmax()
        worst_energy = energies[worst]
        # Removing a row equals adding an unpenalised indicator of it to the design, which is a rank-one update.
        column = ((np.arange(len(targets)) == worst) - factor @ factor[worst]) / np.sqrt(complements[worst])
        residuals = residuals - np.outer(column, residuals[worst] / np.sqrt(complements[worst]))
        complements = np.maximum(complements - column**2, 1e-12)
        factor = np.column_stack([factor, column])
        energies = sum_squares(residuals) / complements
        is_other = ~is_outlier & (np.arange(len(targets)) != worst)
        if worst_energy < _OUTLIER_RATIO * np.median(energies[is_other]) + floor:
            break
        is_outlier[worst] = True
    return is_outlier
