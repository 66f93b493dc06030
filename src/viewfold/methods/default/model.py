"""The fitted default method: inference and editing."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, concatenate_tables, group_indices, sample_indices, select_rows
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses
from viewfold.methods.base import CalibratedMethod, Recalibration, TrainingSet
from viewfold.methods.default import cross_validation
from viewfold.methods.default.adaptation import Adaptation, SiteViews
from viewfold.methods.default.basis import Basis, get_search_grid
from viewfold.methods.default.branch_id import CATEGORY, CLEAN, BranchId
from viewfold.methods.default.calibration import Calibration, cross_validate_calibration, fit_calibration
from viewfold.methods.default.cross_validation import QUERY_COUNT, Fold, OutOfFoldPredictions, ReportBuilder
from viewfold.methods.default.gallery import Gallery
from viewfold.methods.default.inference import Inference
from viewfold.methods.default.label_check import Sketcher, find_suspect_views
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.negatives import UntrainedPoses
from viewfold.methods.default.posterior import COVERAGE
from viewfold.methods.default.sampling import load_sample
from viewfold.methods.default.symmetry import find_symmetries
from viewfold.methods.validation import CalibrationCheck, QueryKind, ValidationReport

_COPIES_PER_ADDED_CAPTURE = 500
_MIN_ADDED_QUERY_COUNT = 12
_MAX_RETAINED_QUERY_COUNT = 3000
_MIN_POSE_COUNT = 8  # To rescale the uncertainty.


@dataclass(frozen=True)
class GaussianManifolds(CalibratedMethod):
    name: ClassVar[str] = "default"

    manifolds: Manifolds
    symmetries: Ints
    blank_descriptors: Floats  # Of crops without an object.
    validation: ValidationReport
    predictions: OutOfFoldPredictions | None = None  # None with too few views to cross-validate.
    calibration: Calibration | None = None  # If None, it is fitted to `predictions`.
    untrained_poses: UntrainedPoses | None = None
    adaptation: Adaptation = field(default_factory=Adaptation)

    def __post_init__(self) -> None:
        if self.predictions is not None and self.calibration is None:
            object.__setattr__(self, "calibration", fit_calibration(self.space, self.predictions))

    @property
    def space(self) -> PoseSpace:
        return self.manifolds.gallery.space

    @property
    def has_category_manifolds(self) -> bool:
        return CATEGORY in self.manifolds.branch_ids

    @property
    def recalibration(self) -> Recalibration:
        adaptation = self.adaptation
        known_count = len(adaptation.site_views or ())
        return Recalibration(known_count, len(self._ignored), adaptation.radius_factor, adaptation.log_odds_shift)

    @property
    def capture_instances(self) -> Ints:
        return self.manifolds.gallery.instances

    @property
    def capture_categories(self) -> Ints:
        return self.manifolds.gallery.categories

    @property
    def statuses(self) -> list[str]:
        if self.calibration is None:
            return ["known"]
        offers_similar = self.has_category_manifolds and self.calibration.aggregator.category_prior > -np.inf
        return ["known", "similar", "unknown"] if offers_similar else ["known", "unknown"]

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        if self.calibration is not None:
            return self._inference.estimate(descriptors, threshold)
        matches = self.manifolds.get_branch(CLEAN).match(descriptors)
        captures = matches.manifolds[:, 0]
        return Hypotheses(
            captures, self.capture_categories[captures], matches.poses[:, 0], np.ones(len(captures), bool)
        )

    def compute_pose_posterior(self, descriptor: Floats) -> tuple[Floats, Floats]:
        posterior = self.estimate(descriptor[None]).posterior
        assert posterior and self.calibration
        branch_id = BranchId(posterior.branches[0])
        manifold = (posterior.categories if branch_id == CATEGORY else posterior.captures)[0, 0]
        branch = self.manifolds.get_branch(branch_id)
        poses = get_search_grid(self.space)[branch.is_seen[manifold]]
        variants = [descriptor[None]]
        if self.adaptation.site_views:
            variants.append(self.adaptation.site_views.remove_offsets(descriptor[None])[0])
        energies = np.maximum(branch.compute_energies(branch.project(np.vstack(variants)), manifold, poses), 1e-12)
        masses = ((energies.min() / energies) ** self.calibration.score.sharpnesses[branch_id]).sum(axis=0)
        return poses, masses / masses.sum()

    def check_calibration(self) -> CalibrationCheck | None:
        return None if self.predictions is None else cross_validate_calibration(self.space, self.predictions)

    def get_view_poses(self) -> list[Floats]:
        return self.manifolds.gallery.capture_poses

    def reconstruct(self, space: PoseSpace, capture: int, poses: Floats) -> Floats:
        templates = self.manifolds.templates  # Not `templates.evaluate`: one matrix product is faster for many poses.
        return templates.compute_design(poses) @ templates.coefficients[capture].astype(np.float32)

    def add_captures(self, training: TrainingSet) -> Self:
        old = self.manifolds
        added = Gallery.from_training_set(training)
        gallery = old.gallery.concatenate(added)
        basis = Basis.from_poses(self.space, np.vstack([old.basis.centres, training.poses]), len(gallery))
        if len(basis.centres) > len(old.basis.centres) or not old.basis.covers(training.poses):
            old = old.change_basis(basis)
        view_indices, sample, batches = load_sample(training, _COPIES_PER_ADDED_CAPTURE * min(len(added), 20))
        sketcher = Sketcher(old.templates, len(training.poses))
        new = Manifolds.fit(added, old.projections, old.templates, sketcher.record_batches(chain([sample], batches)))
        symmetries = np.append(self.symmetries, find_symmetries(new, training.augmenter))

        is_held_out = cross_validation.assign_arcs_to_folds(self.space, sample) == 0
        fold_views = sample[~is_held_out]
        refitted = Manifolds.fit(added.replace_views(fold_views), old.projections, old.templates, [fold_views])
        fold_manifolds = old.concatenate(refitted, gallery)
        new_captures = np.arange(len(old.gallery), len(gallery))
        sample = replace(sample, captures=new_captures[sample.captures])
        builder = ReportBuilder(gallery, symmetries)
        if is_held_out.any():
            builder.add_queries(fold_manifolds, sample[is_held_out])
        manifolds = old.concatenate(new, gallery)
        flagged = concatenate_tables([find_suspect_views(manifolds, symmetries, training, sketcher), *builder.flagged])
        report = replace(self.validation.append_captures(builder.build()), flagged=flagged)
        method = replace(self, manifolds=manifolds, symmetries=symmetries, validation=report)
        if self.predictions is None:
            return method

        count = max(QUERY_COUNT * len(added) // len(gallery), _MIN_ADDED_QUERY_COUNT)
        fold = Fold(np.zeros_like(is_held_out), is_held_out)
        queries = cross_validation.create_queries(gallery, sample, view_indices, training.augmenter, fold, count)
        tables = [OutOfFoldPredictions.from_queries(fold_manifolds, symmetries, queries, gallery)]
        is_new = ~np.isin(gallery.instances[sample.captures], old.gallery.instances)
        if is_new.any():  # For the old manifolds, a new instance is a real open-set negative.
            before = replace(gallery, is_seen=gallery.is_seen & (np.arange(len(gallery)) < len(old.gallery))[:, None])
            fold = Fold(is_new, ~is_new)
            queries = cross_validation.create_queries(before, sample, view_indices, training.augmenter, fold, count)
            negatives = OutOfFoldPredictions.from_queries(old, self.symmetries, queries, gallery)
            tables.append(negatives[queries.kinds != QueryKind.KNOWN])
        # Subsample the stored predictions, so that every capture has about the same weight.
        count = min(max(sum(map(len, tables)) * len(old.gallery) // len(added), QUERY_COUNT), _MAX_RETAINED_QUERY_COUNT)
        predictions = concatenate_tables([self.predictions[sample_indices(len(self.predictions), count)], *tables])
        untrained_poses = UntrainedPoses.fit(new, training.augmenter, predictions.measure_typical_energy())
        parts = [self.untrained_poses, untrained_poses and untrained_poses.reindex_captures(new_captures)]
        untrained_poses = concatenate_tables([part for part in parts if part]) if any(parts) else None
        method = replace(method, predictions=predictions, calibration=None, untrained_poses=untrained_poses)
        return method._stop_ignoring_captures(len(old.gallery), training)

    def remove_captures(self, is_removed: Bools, instances: Ints, categories: Ints) -> Self:
        kept = np.flatnonzero(~is_removed)
        new_indices = np.where(is_removed, -1, np.cumsum(~is_removed) - 1)
        gallery = replace(self.manifolds.gallery.select_captures(kept), instances=instances, categories=categories)
        site_views = self.adaptation.site_views
        return replace(  # The calibration stays valid with fewer competing manifolds.
            self,
            manifolds=self.manifolds.select_captures(kept, gallery),
            symmetries=self.symmetries[kept],
            validation=self.validation.remove_captures(is_removed),
            untrained_poses=self.untrained_poses and self.untrained_poses.reindex_captures(new_indices),
            adaptation=replace(self.adaptation, site_views=site_views and site_views.reindex_captures(new_indices)),
        )

    def recalibrate(self, known: Floats, instances: Ints, poses: Floats | None, ignore: Floats) -> Self:
        ignored = np.unique(np.vstack([self._ignored, ignore]), axis=0)
        method = replace(self, adaptation=replace(self.adaptation, ignored_descriptors=ignored))
        if not len(known):
            return method
        old = self.adaptation.site_views
        views = self._create_site_views(known, instances, poses)
        if old:  # An image that is given again replaces its earlier row.
            given = {row.tobytes() for row in views.descriptors}
            is_kept = np.array([row.tobytes() not in given for row in old.descriptors])
            views = concatenate_tables([views, select_rows(old, is_kept)])
        method = replace(method, adaptation=replace(method.adaptation, site_views=views, log_odds_shift=0.0))
        if poses is None or len(known) < _MIN_POSE_COUNT:
            return method
        factor = self.adaptation.radius_factor * method._measure_error_ratio(known, poses)
        return replace(method, adaptation=replace(method.adaptation, radius_factor=factor))

    def clear_recalibration(self, blanks: Floats) -> Self:
        return replace(self, blank_descriptors=blanks, adaptation=Adaptation())

    def _create_site_views(self, descriptors: Floats, instances: Ints, poses: Floats | None) -> SiteViews:
        """Estimate each image's capture, among those of its instance, and its pose unless that is given."""
        unadapted = replace(self, adaptation=Adaptation())
        instances = np.where(instances < 0, self.capture_instances[self.estimate(descriptors).captures], instances)
        captures = np.empty(len(descriptors), int)
        estimates = np.empty((len(descriptors), self.space.angle_count + 1))
        uncertainty_deg = np.zeros(len(descriptors))
        for rows in group_indices(instances):
            is_other = self.capture_instances != instances[rows[0]]
            own = np.flatnonzero(~is_other)
            alone = unadapted.remove_captures(is_other, np.zeros_like(own), np.full_like(own, -1))
            hypotheses = alone.estimate(descriptors[rows])
            assert hypotheses.posterior
            captures[rows] = own[hypotheses.captures]
            estimates[rows] = hypotheses.poses
            if poses is None:
                uncertainty_deg[rows] = np.nan_to_num(hypotheses.posterior.uncertainty_deg, nan=180)
        templates = self.manifolds.templates.evaluate(captures, estimates if poses is None else poses)
        descriptors = descriptors[:, : templates.shape[1]]
        return SiteViews(captures, descriptors, descriptors - templates, uncertainty_deg)

    def _measure_error_ratio(self, descriptors: Floats, poses: Floats) -> float:
        """Return the factor at which the uncertainty covers the first site views, each answered without itself."""
        hypotheses = self._inference.estimate_adapted(descriptors, 0.0, np.arange(len(descriptors)))
        posterior = hypotheses.posterior
        assert posterior
        errors_deg = self.space.compute_symmetric_distance_deg(poses, hypotheses.poses, posterior.symmetries)
        ratios = errors_deg / np.maximum(np.nan_to_num(posterior.uncertainty_deg, nan=180), 1e-3)
        return max(float(np.quantile(ratios, COVERAGE, method="higher")), 0.5)

    def _stop_ignoring_captures(self, first_capture: int, training: TrainingSet) -> Self:
        """Remove the ignored images that show a capture from `first_capture` on."""
        if not len(self._ignored) or training.augmenter is None:
            return self
        hypotheses = self.clear_recalibration(training.augmenter.describe_blanks()).estimate(self._ignored)
        is_trained = hypotheses.is_known & (hypotheses.captures >= first_capture)
        return replace(self, adaptation=replace(self.adaptation, ignored_descriptors=self._ignored[~is_trained]))

    @property
    def _ignored(self) -> Floats:
        ignored = self.adaptation.ignored_descriptors
        return self.blank_descriptors[:0] if ignored is None else ignored

    @cached_property
    def _inference(self) -> Inference:
        assert self.calibration
        negatives = self.blank_descriptors, self._ignored
        return Inference(
            self.manifolds, self.symmetries, self.calibration, self.adaptation, *negatives, self.untrained_poses
        )
