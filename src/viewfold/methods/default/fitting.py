"""Fit the default method: sample the views, fit manifolds to all views, and calibrate by cross-validation."""

from dataclasses import replace
from itertools import chain, count

import numpy as np

from viewfold.core.arrays import concatenate_tables
from viewfold.core.parallel import Progress, ignore_progress, map_in_threads, share_blas_threads
from viewfold.methods.base import TrainingSet
from viewfold.methods.default import cross_validation
from viewfold.methods.default.basis import Basis
from viewfold.methods.default.cross_validation import QUERY_COUNT, Fold, OutOfFoldPredictions, ReportBuilder
from viewfold.methods.default.gallery import Batch, Gallery
from viewfold.methods.default.label_check import Sketcher, find_suspect_views
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.model import GaussianManifolds
from viewfold.methods.default.negatives import UntrainedPoses
from viewfold.methods.default.projection import fit_projections, select_tangent_rows
from viewfold.methods.default.sampling import load_sample, select_sample
from viewfold.methods.default.symmetry import find_symmetries
from viewfold.methods.default.templates import create_empty_templates
from viewfold.methods.validation import ValidationReport


def fit_default(training: TrainingSet, progress: Progress = ignore_progress) -> GaussianManifolds:
    augmenter = training.augmenter
    full_gallery = Gallery.from_training_set(training)
    basis = Basis.from_poses(training.space, training.poses, len(full_gallery))
    view_indices = select_sample(training)
    # Folds contain only the sampled captures, so that their cost does not grow with the capture count.
    captures, sample_captures = np.unique(training.view_captures[view_indices], return_inverse=True)
    gallery = full_gallery.select_captures(captures)
    labels = Batch(sample_captures, training.poses[view_indices], np.zeros((len(view_indices), 0)))
    folds = cross_validation.plan_folds(gallery, labels)
    fitted_views = [view_indices, *(view_indices[fold.is_training] for fold in folds)]
    tangent_views = np.concatenate([views[select_tangent_rows(len(views))] for views in fitted_views])
    _, first_batch, other_batches = load_sample(training, tangent_views=tangent_views)
    sample = replace(first_batch, captures=sample_captures)
    templates = create_empty_templates(basis, sample, training)
    sketcher = Sketcher(templates, len(training.poses))
    has_categories = cross_validation.can_validate_categories(gallery, sample, folds)
    blanks = augmenter.describe_blanks() if augmenter else sample.descriptors[:0].copy()
    if augmenter is None and not any(fold.is_held_out_view.any() for fold in folds):
        folds = []
    steps = count(1)

    def fit_manifolds(fold: Fold | None) -> Manifolds:
        if fold:
            views = sample[fold.is_training]
            fold_gallery = gallery.replace_views(views)
            projections = fit_projections(basis, views, fold_gallery, has_categories)
            manifolds = Manifolds.fit(fold_gallery, projections, templates, [views])
        else:
            projections = fit_projections(basis, sample, gallery, has_categories)
            batches = sketcher.record_batches(chain([first_batch], other_batches))
            manifolds = Manifolds.fit(full_gallery, projections, templates, batches)
        progress("Learning", next(steps), 2 * len(folds) + 1)
        return manifolds

    def predict_fold(index: int) -> OutOfFoldPredictions:
        queries = cross_validation.create_queries(
            fold_manifolds[index].gallery, sample, view_indices, augmenter, folds[index], QUERY_COUNT // len(folds)
        )
        predictions = OutOfFoldPredictions.from_queries(fold_manifolds[index], symmetries[captures], queries, gallery)
        progress("Learning", next(steps), 2 * len(folds) + 1)
        return predictions

    with share_blas_threads(1 + len(folds)):
        manifolds, *fold_manifolds = map_in_threads(fit_manifolds, [None, *folds])
        symmetries = find_symmetries(manifolds, augmenter)
        suspects = find_suspect_views(manifolds, symmetries, training, sketcher)
        if not folds:
            report = replace(ValidationReport.create_empty(len(full_gallery)), flagged=suspects)
            return GaussianManifolds(manifolds, symmetries, blanks, report)
        predictions = concatenate_tables(map_in_threads(predict_fold, range(len(folds))))
        builder = ReportBuilder(gallery, symmetries[captures])
        for fold, fitted in zip(folds, fold_manifolds, strict=True):
            builder.add_fold(fitted, sample, fold.is_held_out_arc)
        untrained_poses = UntrainedPoses.fit(manifolds, augmenter, predictions.measure_typical_energy())
    report = builder.build().expand_captures(captures, len(full_gallery))
    held_out = [replace(table, predicted_captures=captures[table.predicted_captures]) for table in builder.flagged]
    report = replace(report, flagged=concatenate_tables([suspects, *held_out]))
    return GaussianManifolds(manifolds, symmetries, blanks, report, predictions, untrained_poses=untrained_poses)
