"""Folds that hold out instances and arcs of views, their queries, and every branch's out-of-fold predictions."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, concatenate_tables, sample_indices, select_rows
from viewfold.core.poses import PoseSpace, normalise_vectors
from viewfold.core.results import Hypotheses
from viewfold.methods.base import Augmenter
from viewfold.methods.default.branch_id import AUGMENTED, CLEAN
from viewfold.methods.default.evidence import (
    Evidence,
    HypothesisLabeller,
    Queries,
    complete_evidence,
    gather_clean_evidence,
)
from viewfold.methods.default.gallery import Batch, Gallery
from viewfold.methods.default.manifolds import Manifolds
from viewfold.methods.default.posterior import COVERAGE
from viewfold.methods.manifolds import sample_farthest_points
from viewfold.methods.nearest import NearestView
from viewfold.methods.validation import Flag, FlaggedViews, HeldOutViews, QueryKind, ValidationReport

QUERY_COUNT = 240  # Of each group in `create_queries`, over all folds.
_INSTANCE_STRIDE, _ARC_STRIDE = 4, 5  # A fold holds out every fourth instance and every fifth arc.
_MIN_CATEGORY_COUNT = 3
_ARC_DEG = 8.0  # Closer views are held out together, since consecutive video frames are near duplicates.
_DENSE_GAP_DEG = 15.0
_MIN_HELD_OUT_WEIGHT = 0.65  # Across a wide gap, a nearer query fits hardly better.
_MAX_VIEWS_OVER_FOLDS = 3300  # A small sample gets up to four folds, and a large one gets one.
_CONFUSION_ENERGY_RATIO = 1.25  # Another instance within this factor of the minimum energy counts as a confusion.


class ValidationQueries(NamedTuple):
    descriptors: Floats
    kinds: Ints
    captures: Ints
    poses: Floats
    is_augmented: Bools
    is_render: Bools


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """A row for each validation query. A model stores these, to refit its calibration after `add`."""

    kinds: Ints
    is_augmented: Bools
    is_render: Bools
    true_poses: Floats
    measurements: Floats
    symmetries: Ints  # (query_count, branch_count), of the best hypothesis.
    is_correct: Bools  # Of `labels`. From here on, arrays are (query_count, branch_count, hypothesis_count, ...).
    labels: Ints
    energies: Floats
    poses: Floats
    widths_deg: Floats

    @classmethod
    def from_queries(cls, manifolds: Manifolds, symmetries: Ints, queries: ValidationQueries, gallery: Gallery) -> Self:
        """gallery: the labels of `queries.captures`, which `manifolds` may lack."""
        projected = Queries(manifolds, queries.descriptors)
        evidence = complete_evidence(projected, gather_clean_evidence(projected))
        instances, categories = gallery.instances[queries.captures], gallery.categories[queries.captures]
        targets = np.column_stack([instances, instances, categories])
        is_correct = (evidence.labels == targets[..., None]) & np.isfinite(evidence.energies)
        _, orders = HypothesisLabeller(manifolds, symmetries).look_up(evidence)
        floats = (array.astype(np.float32) for array in evidence[3:])
        by_branch: tuple = orders[..., 0], is_correct, evidence.labels.astype(np.int32), *floats
        return cls(
            queries.kinds, queries.is_augmented, queries.is_render, queries.poses, evidence.measurements, *by_branch
        )

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, rows: Ints | Bools) -> Self:
        return select_rows(self, rows)

    def measure_typical_energy(self) -> float:
        """Return the augmented branch's energy that most clean views of trained objects are below; 0 without any."""
        energies = self.energies[(self.kinds == QueryKind.KNOWN) & ~self.is_augmented, AUGMENTED, 0]
        return float(np.quantile(energies, COVERAGE, method="higher")) if len(energies) else 0.0

    @property
    def evidence(self) -> Evidence:
        """With labels in place of manifolds."""
        floats = (array.astype(float) for array in (self.energies, self.poses, self.widths_deg))
        labels = self.labels.astype(int)
        return Evidence(self.measurements, labels, labels, *floats)


class Fold(NamedTuple):
    """Masks over the sample's views."""

    is_held_out_instance: Bools
    is_held_out_arc: Bools

    @property
    def is_held_out_view(self) -> Bools:
        return ~self.is_held_out_instance & self.is_held_out_arc

    @property
    def is_training(self) -> Bools:
        return ~self.is_held_out_instance & ~self.is_held_out_arc


def plan_folds(gallery: Gallery, sample: Batch) -> list[Fold]:
    view_instances, view_categories = gallery.instances[sample.captures], gallery.categories[sample.captures]
    instances, first_views = np.unique(view_instances, return_index=True)
    instances = instances[np.argsort(view_categories[first_views], kind="stable")]
    categories = np.unique(view_categories[view_categories >= 0])
    arc_folds = assign_arcs_to_folds(gallery.space, sample)
    fold_count = int(np.clip(_MAX_VIEWS_OVER_FOLDS // len(arc_folds), 1, _INSTANCE_STRIDE))
    folds = []
    for index in range(fold_count):
        held_out = instances[index * _INSTANCE_STRIDE // fold_count :: _INSTANCE_STRIDE]
        is_held_out = np.isin(view_instances, held_out) & (len(instances) > 1)
        if len(categories) >= _MIN_CATEGORY_COUNT:  # Hold out a whole category too, for real open-set negatives.
            with_category = is_held_out | (view_categories == categories[index * len(categories) // fold_count])
            if gallery.has_siblings(sample.captures[~with_category]):
                is_held_out = with_category
        folds.append(Fold(is_held_out, arc_folds == index))
    return folds


def can_validate_categories(gallery: Gallery, sample: Batch, folds: list[Fold]) -> bool:
    """Return whether every fold trains on siblings, and some fold holds out an instance of a trained category."""
    categories = gallery.categories[sample.captures]
    return all(gallery.has_siblings(sample.captures[fold.is_training]) for fold in folds) and any(
        np.isin(categories[fold.is_held_out_instance], categories[fold.is_training & (categories >= 0)]).any()
        for fold in folds
    )


def assign_arcs_to_folds(space: PoseSpace, sample: Batch) -> Ints:
    """Return the index of the fold that holds out each view; -1 if its capture has fewer than three arcs."""
    folds = np.full(len(sample.captures), -1)
    for capture, rows in sample.slice_by_capture():
        poses = sample.poses[rows]
        if space.has_pose:
            centres = sample_farthest_points(poses, 200, space.cover, _ARC_DEG)
            arcs = space.compute_chords(poses, centres).argmin(axis=1)
        else:
            arcs = np.arange(len(poses)) * min(len(poses), 10) // len(poses)
        _, first_views, arcs = np.unique(arcs, return_index=True, return_inverse=True)
        if len(first_views) > 2:  # Ranked in view order, so that adjacent arcs fall in different folds.
            folds[rows] = (first_views.argsort().argsort()[arcs] + capture) % _ARC_STRIDE
    return folds


def create_queries(
    gallery: Gallery, sample: Batch, view_indices: Ints, augmenter: Augmenter | None, fold: Fold, query_count: int
) -> ValidationQueries:
    """Return about `query_count` queries of each group. view_indices: the sample's views, as `augmenter` takes them."""
    trained_categories = gallery.categories[gallery.is_seen.any(axis=1)]
    is_similar = np.isin(gallery.categories[sample.captures], trained_categories[trained_categories >= 0])
    kinds = np.where(is_similar, QueryKind.SIMILAR, QueryKind.UNKNOWN)
    kinds[~fold.is_held_out_instance] = QueryKind.KNOWN
    masks = fold.is_held_out_view, fold.is_held_out_instance, fold.is_training
    known, unknown, training = (sample_indices(np.flatnonzero(mask), query_count) for mask in masks)
    known_poses, known_descriptors = sample.poses[known], sample.descriptors[known]
    if augmenter:  # User-supplied descriptors may be mostly noise, which interpolation would hide.
        known_poses, known_descriptors = _move_towards_training(gallery.space, sample, known, fold.is_training)
    groups = [(known, kinds[known], known_descriptors), (unknown, kinds[unknown], sample.descriptors[unknown])]
    if augmenter:
        # Augment training views too: a real query is nearer to a training view than a held-out view is.
        if len(training):
            training = np.resize(training, query_count if len(known) else 2 * query_count)
        if not len(known):  # Without a held-out view, nothing else shows the clean branch what an exact fit means.
            groups.append((training[::4], kinds[training[::4]], sample.descriptors[training[::4]]))
        views = np.concatenate([known, training, unknown])
        groups.append((views, kinds[views], augmenter.describe_copies(view_indices[views])))
        for kind, views in {
            QueryKind.SYNTHETIC_NEGATIVE: training[::3],
            QueryKind.HARD_NEGATIVE: training[::2],
        }.items():
            is_hard = kind == QueryKind.HARD_NEGATIVE
            # Without poses, a manifold is the mean of all views, which a hard negative fits as well as the object.
            if len(views) and (gallery.space.has_pose or not is_hard):
                negatives = augmenter.describe_negatives(view_indices[views], is_hard)
                groups.append((views, np.full(len(views), kind), negatives))
    else:  # Without pixels, a negative is a descriptor with permuted dimensions.
        negatives = np.random.default_rng(0).permuted(sample.descriptors[training], axis=1)
        groups.append((training, np.full(len(training), QueryKind.SYNTHETIC_NEGATIVE), negatives))
    views, kinds, descriptors = map(np.concatenate, zip(*groups, strict=True))
    poses = np.concatenate([known_poses, sample.poses[views[len(known) :]]])
    is_augmented = np.arange(len(views)) >= len(known) + len(unknown)
    is_render = augmenter.find_renders(view_indices[views]) if augmenter else np.zeros(len(views), bool)
    return ValidationQueries(descriptors, kinds, sample.captures[views], poses, is_augmented, is_render)


def _move_towards_training(space: PoseSpace, sample: Batch, views: Ints, is_training: Bools) -> tuple[Floats, Floats]:
    """Return the poses and descriptors of `views`, interpolated towards the nearest training view.

    Holding out a view doubles a gap, which no real query faces. Dense views do not move: noise dominates their error.
    """
    poses = sample.poses[views]
    is_eligible = is_training & (sample.captures[views, None] == sample.captures)
    nearest = np.where(is_eligible, space.compute_chords(poses, sample.poses), 2).argmin(axis=1)
    gaps_deg = space.compute_distance_deg(poses, sample.poses[nearest])
    weights = np.sqrt(_DENSE_GAP_DEG / np.maximum(gaps_deg, _DENSE_GAP_DEG)).clip(_MIN_HELD_OUT_WEIGHT)[:, None]
    signs = np.sign((poses * sample.poses[nearest]).sum(axis=1, keepdims=True)) ** (space.cover - 1)
    poses = normalise_vectors(weights * poses + (1 - weights) * signs * sample.poses[nearest] + 1e-9)
    return poses, (weights * sample.descriptors[views] + (1 - weights) * sample.descriptors[nearest]).astype(np.float32)


@dataclass
class ReportBuilder:
    """Accumulates the clean branch's results on held-out views."""

    gallery: Gallery
    symmetries: Ints
    tables: list[HeldOutViews] = field(default_factory=list)
    confusions: list[Ints] = field(default_factory=list)
    flagged: list[FlaggedViews] = field(default_factory=list)

    def add_fold(self, fitted: Manifolds, sample: Batch, is_held_out: Bools) -> None:
        """Refit every capture without the held-out views, under the fold's projection, and match those views."""
        if not is_held_out.any():
            return
        sample = Batch(sample.captures, sample.poses, sample.descriptors, views=sample.views)
        training, queries = sample[~is_held_out], sample[is_held_out]
        projections = fitted.projections[CLEAN], None, None
        no_templates = replace(fitted.templates, coefficients=fitted.templates.coefficients[:0, :, :0])
        manifolds = Manifolds.fit(self.gallery.replace_views(training), projections, no_templates, [training])
        baseline = NearestView(training.descriptors, training.poses, training.captures, self.gallery.categories)
        self.add_queries(manifolds, queries, baseline.estimate(queries.descriptors))

    def add_queries(self, manifolds: Manifolds, queries: Batch, nearest: Hypotheses | None = None) -> None:
        captures, energies, poses, _ = manifolds.get_branch(CLEAN).match(queries.descriptors)
        instances = self.gallery.instances
        is_confused = instances[captures] != instances[queries.captures, None]
        is_confused &= energies < _CONFUSION_ENERGY_RATIO * energies[:, :1]
        first_confused = captures[np.arange(len(captures)), is_confused.argmax(axis=1)]
        self.confusions.append(np.where(is_confused.any(axis=1), first_confused, -1))

        def compute_errors_deg(poses: Floats) -> Floats:
            orders = self.symmetries[queries.captures]
            return self.gallery.space.compute_symmetric_distance_deg(poses, queries.poses, orders)

        is_nearest_correct = np.zeros(len(captures), bool)
        nearest_errors_deg: Floats = np.full(len(captures), np.nan)
        if nearest:
            is_nearest_correct = instances[nearest.captures] == instances[queries.captures]
            nearest_errors_deg = compute_errors_deg(nearest.poses)
        best = captures[:, 0], poses[:, 0], compute_errors_deg(poses[:, 0])
        self.tables.append(HeldOutViews(queries.captures, queries.poses, *best, is_nearest_correct, nearest_errors_deg))
        assert queries.views is not None
        flags = np.where(instances[captures[:, 0]] == instances[queries.captures], Flag.POSE_ERROR, Flag.MISNAMED)
        self.flagged.append(FlaggedViews(flags, queries.views, *best))

    def build(self) -> ValidationReport:
        report = ValidationReport.create_empty(len(self.gallery))
        if not self.tables:
            return report
        held_out = concatenate_tables(self.tables)
        confusions = np.concatenate(self.confusions)
        for capture in np.unique(held_out.captures):
            rows = held_out.captures == capture
            report.errors_deg[capture] = np.median(held_out.errors_deg[rows])
            counts = np.bincount(confusions[rows & (confusions >= 0)])
            if len(counts):
                report.confused_captures[capture] = counts.argmax()
                report.confusion_rates[capture] = counts.max() / rows.sum()
        return replace(report, held_out=held_out)
