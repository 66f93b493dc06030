"""Every capture's manifolds under fixed projections: fitted from streamed sums, and added or removed independently."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, select_evenly
from viewfold.core.devices import UNSAVED
from viewfold.methods.default.basis import Basis
from viewfold.methods.default.branch import Branch
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.gallery import Batch, Gallery
from viewfold.methods.default.projection import DEFAULT_RIDGE, Projection
from viewfold.methods.default.templates import Templates
from viewfold.methods.manifolds import solve_ridge

_MAX_STYLE_COUNT = 8
_STYLE_SCALE = 0.5
_MAX_MEMBER_COUNT = 256  # From which a category's mean and styles are fitted. The styles take cubic time.


@dataclass(frozen=True)
class Manifolds:
    gallery: Gallery
    projections: tuple[Projection | None, ...]  # Indexed by `BranchId`, as `coefficients` is.
    coefficients: tuple[Floats, ...]  # Each (capture_count, function_count, rank); rank is 0 without a projection.
    templates: Templates
    device: str | None = field(default=None, metadata=UNSAVED)

    @classmethod
    def fit(
        cls, gallery: Gallery, projections: Sequence[Projection | None], templates: Templates, batches: Iterable[Batch]
    ) -> Self:
        """batches: the gallery's views. templates: only its basis and scales are used."""
        basis = templates.basis
        shape = len(gallery), basis.function_count
        dimension_count = templates.coefficients.shape[2]
        ranks = [len(projection.offset) if projection else 0 for projection in projections]
        ridges = [*(projection.ridge if projection else 0 for projection in projections), DEFAULT_RIDGE]
        outputs: list[Floats] = [np.zeros((*shape, rank), np.float32) for rank in ranks]
        outputs.append(np.zeros((*shape, dimension_count), np.float16))
        pending_counts = np.bincount(gallery.view_captures)
        partial_sums: dict[int, list[Floats]] = {}  # Held only until a capture's last view, to bound memory.
        for batch in batches:
            design = basis.evaluate(batch.poses)
            means = {is_augmented: batch.get_variants(is_augmented).mean(axis=1) for is_augmented in (False, True)}
            targets = [
                projection(means[branch_id == AUGMENTED]) if projection else batch.descriptors[:, :0]
                for branch_id, projection in zip(BranchId, projections, strict=True)
            ]
            scaled = batch.descriptors[:, :dimension_count] / templates.scale
            for capture, rows in batch.slice_by_capture():
                moments: list[Floats] = [design[rows].T @ target[rows] for target in targets]
                moments.append(design[rows].T.astype(np.float32) @ scaled[rows])
                if capture in partial_sums:
                    moments = [new + old for new, old in zip(moments, partial_sums.pop(capture), strict=True)]
                pending_counts[capture] -= rows.stop - rows.start
                if pending_counts[capture]:
                    partial_sums[capture] = moments
                    continue
                gram = _compute_gram(basis, gallery.capture_poses[capture])
                for output, moment, ridge in zip(outputs, moments, ridges, strict=True):
                    if moment.size:  # With this many columns, inverting is faster than solving.
                        output[capture] = solve_ridge(gram, np.eye(len(gram)), basis.create_penalty(ridge)) @ moment
        return cls(gallery, tuple(projections), tuple(outputs[:-1]), replace(templates, coefficients=outputs[-1]))

    @property
    def basis(self) -> Basis:
        return self.templates.basis

    @cached_property
    def branch_ids(self) -> tuple[BranchId, ...]:
        """The branches that this model has."""
        has_categories = self.gallery.categories.max() >= 0
        return tuple(each for each in BranchId if self.projections[each] and (has_categories or each != CATEGORY))

    def get_branch(self, branch_id: BranchId) -> Branch:
        """Build it on first use, since most queries need only the clean branch."""
        if branch_id not in self._branches:
            projection = self.projections[branch_id]
            assert projection
            if branch_id == CATEGORY:
                layers, is_seen = self._fit_categories(projection.ridge)
            else:
                layers = self.coefficients[branch_id][:, None]
                is_seen = self.gallery.is_seen
            self._branches[branch_id] = Branch(
                projection,
                self.basis,
                layers,
                is_seen,
                is_normalised=branch_id == AUGMENTED,
                is_averaged=branch_id == CATEGORY,
                device=self.device,
            )
        return self._branches[branch_id]

    @cached_property
    def log_roughness(self) -> Floats:
        """Each capture's squared norm under the kernel, per view. Interpolation errs in proportion to it."""
        weights = self.coefficients[CLEAN][:, :-1]
        view_counts = np.bincount(self.gallery.view_captures, minlength=len(weights))
        total_variance = self.get_branch(CLEAN).projection.total_variance
        return np.log(np.einsum("cfd,cfd->c", weights, weights) / np.maximum(view_counts, 1) / total_variance + 1e-3)

    def change_basis(self, basis: Basis) -> Self:
        transfer = basis.compute_transfer_matrix(self.basis).astype(np.float32)
        converted = np.array([transfer @ array.astype(np.float32) for array in self.templates.coefficients], np.float16)
        templates = replace(self.templates, basis=basis, coefficients=converted)
        return replace(self, coefficients=tuple(transfer @ array for array in self.coefficients), templates=templates)

    def concatenate(self, other: Manifolds, gallery: Gallery) -> Self:
        """other: in the same basis. gallery: of the result."""
        return self._replace_arrays(gallery, map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))

    def select_captures(self, captures: Ints, gallery: Gallery) -> Self:
        return self._replace_arrays(gallery, (array[captures] for array in self._arrays))

    def isolate_captures(self, captures: Ints) -> Self:
        """Return the manifolds of only `captures`, which are ascending, with their labels reindexed."""
        return self.select_captures(captures, self.gallery.select_captures(captures))

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return *self.coefficients, self.templates.coefficients

    def _replace_arrays(self, gallery: Gallery, arrays: Iterable[Floats]) -> Self:
        *coefficients, template_coefficients = arrays
        templates = replace(self.templates, coefficients=template_coefficients)
        return replace(self, gallery=gallery, coefficients=tuple(coefficients), templates=templates)

    def _fit_categories(self, ridge: float) -> tuple[Floats, Bools]:
        """Return each category's mean and styles, and its coverage."""
        gallery = self.gallery
        coefficients = self.coefficients[CATEGORY]
        penalty = self.basis.create_penalty(ridge)
        style_count = min(_MAX_STYLE_COUNT, max(*map(len, gallery.category_members), 1) - 1)
        layers = np.zeros((len(gallery.category_members), 1 + style_count, *coefficients.shape[1:]), np.float32)
        for category, members in enumerate(gallery.category_members):
            if not len(members):
                continue
            members = select_evenly(members, _MAX_MEMBER_COUNT)
            grams = np.array([_compute_gram(self.basis, gallery.capture_poses[capture]) for capture in members])
            moments = (grams + penalty) @ coefficients[members]
            layers[category, 0] = mean = solve_ridge(grams.sum(axis=0), moments.sum(axis=0), penalty)
            if len(members) > 1:
                # Each member is fitted to the mean's residual, so it reverts to the mean where it has no views.
                styles = _compute_principal_styles(solve_ridge(grams, moments - grams @ mean, penalty), style_count)
                layers[category, 1 : 1 + len(styles)] = styles * _STYLE_SCALE / np.sqrt(len(members) - 1)
        return layers, np.array([gallery.is_seen[members].any(axis=0) for members in gallery.category_members])

    @cached_property
    def _branches(self) -> dict[BranchId, Branch]:
        return {}


def _compute_gram(basis: Basis, poses: Floats) -> Floats:
    design = basis.evaluate(poses)
    return design.T @ design


def _compute_principal_styles(coefficients: Floats, style_count: int) -> Floats:
    """Return the core of `factorise`, up to signs and rounding, from the small Gram matrix: far faster than an SVD."""
    rows = coefficients.reshape(len(coefficients), -1)
    styles = np.linalg.eigh(rows @ rows.T)[1][:, ::-1][:, :style_count]
    return (styles.T @ rows).reshape(-1, *coefficients.shape[1:])
