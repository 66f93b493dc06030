"""Each branch's projection: whiten by the held-out residuals, then keep the directions of greatest signal variance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.poses import PoseSpace
from viewfold.methods.default.basis import Basis
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN
from viewfold.methods.default.gallery import Batch, Gallery
from viewfold.methods.manifolds import solve_ridge

_RANK = 128
_OVERSAMPLING = 16
_ITERATION_COUNT = 2
DEFAULT_RIDGE = 3e-3  # Of the categories and of the templates.
# The mean of a few augmented copies is noisy and needs a large ridge, but their many residuals need little shrinkage.
_RIDGES = {CLEAN: 6e-4, AUGMENTED: 0.03, CATEGORY: DEFAULT_RIDGE}
_SHRINKAGES = {CLEAN: 1.0, AUGMENTED: 0.1, CATEGORY: 0.3}
_RIDGE_CANDIDATE_COUNT = 4
_MAX_RESIDUAL_COUNT = 16_000
_NOISE_FRACTION = 0.1  # Kept in the signals, so that spare dimensions serve unknown and later added objects.
_DENSE_GAP_DEG = 10.0
_MAX_TANGENT_COUNT = 500
_CLEAN_ROLL_WEIGHT = 0.5  # More invariance to roll would cost precision on upright queries.
_AUGMENTATION_FRACTION = 0.3


@dataclass(frozen=True)
class Projection:
    matrix: Floats  # (dimension_count, rank), by descending eigenvalue. Further descriptor dimensions are ignored.
    offset: Floats
    total_variance: float  # The mean squared norm of a projected view, by which energies are normalised.
    ridge: float  # For the manifolds under this projection.

    def __call__(self, descriptors: Floats) -> Floats:
        projected = descriptors[:, : len(self.matrix)] @ self.matrix
        projected -= self.offset
        return projected


def fit_projections(basis: Basis, sample: Batch, gallery: Gallery, has_categories: bool) -> list[Projection | None]:
    """Return a projection for each `BranchId`; None for a branch that lacks its copies or its categories."""
    design = basis.evaluate(sample.poses)
    return [
        _fit_instance_projection(basis, sample, design, is_augmented=False),
        None if sample.copies is None else _fit_instance_projection(basis, sample, design, is_augmented=True),
        _fit_category_projection(basis, sample, design, gallery) if has_categories else None,
    ]


def select_tangent_rows(view_count: int) -> slice:
    """Return the rows of a sample whose tangents `fit_projections` reads."""
    return slice(None, None, 1 + view_count // _MAX_TANGENT_COUNT)


def fit_whitening(signals: Floats, residuals: Floats, ridge: float, shrinkage: float) -> Projection:
    """Find the leading generalised eigenvectors of the signal and residual covariances, by subspace iteration.

    signals, residuals: float32 rows. Under the shrunk covariance, projected residuals have unit variance.
    """
    mean = signals.mean(axis=0)
    signals = signals - mean
    solve = _create_solver(residuals, shrinkage * _compute_shrinkage_target(signals, residuals))
    direction_count = min(_RANK + _OVERSAMPLING, *signals.shape)
    scores: Floats = np.random.default_rng(0).standard_normal((len(signals), direction_count), np.float32)
    for _ in range(_ITERATION_COUNT):
        span = signals.T @ scores
        directions = solve(span)
        directions = directions @ _compute_inverse_root(directions.T.astype(float) @ span)
        scores = signals @ directions
        eigenvalues, eigenvectors = np.linalg.eigh(scores.T.astype(float) @ scores)
        rotation = eigenvectors[:, ::-1].astype(np.float32)
        directions = directions @ rotation
        scores = (scores @ (rotation / np.sqrt(np.abs(eigenvalues[::-1]) + 1e-12))).astype(np.float32)
    matrix = np.ascontiguousarray(directions[:, :_RANK])
    return Projection(matrix, mean @ matrix, float(np.abs(eigenvalues[-_RANK:]).sum() / len(signals) + 1), ridge)


def _compute_shrinkage_target(signals: Floats, residuals: Floats) -> Floats:
    """Return each dimension's noise variance, inflated where its signal-to-noise ratio is low."""
    noise, signal = (np.einsum("nd,nd->d", rows, rows) / len(rows) for rows in (residuals, signals))
    total = signal + noise
    is_varying = total > 1e-10 * total.max()
    if not is_varying.any():
        return np.ones_like(noise)
    noise = noise + max(0.1 * noise[is_varying].mean(), 1e-4 * signal[is_varying].mean())
    noise_ratios = noise / (signal + noise)
    return noise * noise_ratios / np.median(noise_ratios[is_varying])


def _create_solver(residuals: Floats, diagonal: Floats) -> Callable[[Floats], Floats]:
    """Return multiplication by the inverse of (covariance + diagonal), through the smaller of two Gram matrices."""
    from scipy.linalg import cho_factor, cho_solve

    scales = (diagonal**-0.5)[:, None]
    is_wide = len(residuals) < len(diagonal)
    if is_wide:
        rows = residuals * (scales.T / np.float32(np.sqrt(len(residuals))))
        gram = rows @ rows.T
    else:
        gram = residuals.T @ residuals
        gram *= scales / len(residuals)
        gram *= scales.T
    gram[np.diag_indices_from(gram)] += 1 + 1e-7 * np.trace(gram)  # The trace keeps it positive definite in float32.
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)

    def solve(columns: Floats) -> Floats:
        columns = columns * scales
        if is_wide:  # Woodbury's identity.
            return (columns - rows.T @ cho_solve(factor, rows @ columns, check_finite=False)) * scales
        return cho_solve(factor, columns, check_finite=False) * scales

    return solve


def _compute_inverse_root(gram: Floats) -> Floats:
    """Return columns that transform `gram` to the identity. Its null space is dropped, but one column remains."""
    norms = np.sqrt(np.abs(np.diag(gram))) + 1e-30
    eigenvalues, eigenvectors = np.linalg.eigh((gram + gram.T) / 2 / norms / norms[:, None])
    is_kept = eigenvalues > 1e-6 * eigenvalues[-1]
    if not is_kept.any():
        return np.zeros((len(gram), 1), np.float32)
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]) / norms[:, None]).astype(np.float32)


def _fit_instance_projection(basis: Basis, sample: Batch, design: Floats, is_augmented: bool) -> Projection:
    """Whiten by each view's residual from the manifold that is fitted without it and without its copies."""
    branch_id = AUGMENTED if is_augmented else CLEAN
    variants = sample.get_variants(is_augmented)
    means = variants.mean(axis=1)
    centre = means.mean(axis=0)
    # User-supplied descriptors may have any noise level up to the kernel's variance of 1, so select the smallest ridge
    # within 5% of the best error.
    ridges = np.geomspace(_RIDGES[branch_id], 1, _RIDGE_CANDIDATE_COUNT if sample.copies is None else 1)
    fits = [_compute_ridge_residuals(basis, sample, design, means - centre, ridge) for ridge in ridges]
    errors = np.array([np.einsum("nd,nd->", held_out, held_out) for _, held_out in fits])
    best = np.argmax(errors <= 1.05 * errors.min())
    in_sample, held_out = fits[best]
    signals = means - (1 - _NOISE_FRACTION) * in_sample
    predicted = means - held_out
    del fits, in_sample, held_out, means  # This is the peak of a fit's memory use.
    variant_count = max(_MAX_RESIDUAL_COUNT // len(signals), 1)
    residuals: Floats = (variants[:, :variant_count] - predicted[:, None]).reshape(-1, len(centre))
    del predicted
    if not is_augmented:
        # Weight by the inverse norm, as an L1 loss does, or the least smooth objects would dominate the covariance.
        norms = np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-15
        residuals *= np.sqrt((norms**2).sum() / norms.sum() / norms)
    if sample.tangents is not None:
        weights = np.array([1.0, 0.0])  # Of a roll, and of a reshoot, which augmented copies already include.
        if not is_augmented:
            # Roll and lighting can mimic a rotation. Only dense views are precise enough to become invariant to them.
            density = min(_DENSE_GAP_DEG / _compute_median_gap_deg(basis.space, sample), 1) ** 2
            weights = density * np.array([_CLEAN_ROLL_WEIGHT, 1])
        weights[0] *= not basis.space.has_roll
        tangents = sample.tangents[select_tangent_rows(len(signals)), weights > 0] * weights[weights > 0, None]
        extra = (tangents * np.sqrt(len(residuals) / len(tangents))).reshape(-1, tangents.shape[2]).astype(np.float32)
        gain = np.float32(np.sqrt(1 + len(extra) / len(residuals)))
        residuals = _stack_padded(residuals, extra)
        residuals *= gain
    if is_augmented and len(signals) < 2 * _RANK:
        # Few views span few dimensions. Attenuated copies fill the rest, for unknown and later added objects.
        copies = variants.swapaxes(0, 1).reshape(-1, len(centre))[: 2 * _RANK]
        signals = np.vstack([signals, centre + _NOISE_FRACTION * (copies - centre)])
    return fit_whitening(signals, residuals, float(ridges[best]), _SHRINKAGES[branch_id])


def _compute_ridge_residuals(
    basis: Basis, sample: Batch, design: Floats, targets: Floats, ridge: float
) -> tuple[Floats, Floats]:
    """Return the in-sample and the leave-one-out residuals of each capture's ridge regression."""
    residuals = np.empty_like(targets)
    complements = np.empty((len(targets), 1), np.float32)  # 1 - leverage.
    for _, rows in sample.slice_by_capture():
        weights = solve_ridge(design[rows].T @ design[rows], design[rows].T, basis.create_penalty(ridge))
        residuals[rows] = targets[rows] - np.linalg.multi_dot([design[rows], weights, targets[rows]])
        complements[rows, 0] = 1 - np.einsum("vf,fv->v", design[rows], weights)
    return residuals, residuals / complements


def _fit_category_projection(basis: Basis, sample: Batch, design: Floats, gallery: Gallery) -> Projection:
    ridge = _RIDGES[CATEGORY]
    signals, residuals = _compute_category_residuals(basis, sample, design, gallery, sample.descriptors[:, None], ridge)
    if sample.copies is not None and sample.mirrored is not None:
        # Few instances undersample a category. Recoloured mirror images double them; copies vary framing and lighting.
        mirrored = _compute_category_residuals(basis, sample, design, gallery, sample.mirrored[:, None], ridge)[1]
        changes = sample.copies[:, 0] - sample.descriptors[:, : mirrored.shape[1]]
        changes *= np.sqrt(_AUGMENTATION_FRACTION * (mirrored**2).sum() / ((changes**2).sum() + 1e-30))
        residuals = _stack_padded(residuals, mirrored, changes)
        del mirrored, changes
    return fit_whitening(signals, residuals, ridge, _SHRINKAGES[CATEGORY])


def _compute_category_residuals(
    basis: Basis, sample: Batch, design: Floats, gallery: Gallery, variants: Floats, ridge: float
) -> tuple[Floats, Floats]:
    """Return the categories' signals, and each instance's residuals from the mean manifold of its siblings."""
    means = variants.mean(axis=1)
    centre = means.mean(axis=0)
    means = means - centre
    penalty = basis.create_penalty(ridge)
    categories, instances = gallery.categories[sample.captures], gallery.instances[sample.captures]
    signals, residuals = [], []
    for category in np.unique(categories[categories >= 0]):
        members = categories == category
        gram, moments = design[members].T @ design[members], design[members].T @ means[members]
        fitted = design[members] @ solve_ridge(gram, moments, penalty)
        signals.append((centre + fitted + _NOISE_FRACTION * (means[members] - fitted)).astype(np.float32))
        siblings = np.unique(instances[members])
        for instance in siblings if len(siblings) > 1 else ():
            rows = instances == instance
            weights = solve_ridge(gram - design[rows].T @ design[rows], design[rows].T, penalty).T
            predicted = weights @ (moments - design[rows].T @ means[rows]) + centre
            residuals.append((variants[rows] - predicted[:, None].astype(np.float32)).reshape(-1, len(centre)))
    return np.concatenate(signals), np.concatenate(residuals)


def _stack_padded(residuals: Floats, *extras: Floats) -> Floats:
    """Stack rows, and zero-pad `extras`, which may have only the augmented dimensions."""
    padding = residuals.shape[1] - extras[0].shape[1]
    return np.vstack([residuals, *(np.pad(rows, ((0, 0), (0, padding))) if padding else rows for rows in extras)])


def _compute_median_gap_deg(space: PoseSpace, sample: Batch) -> float:
    """Return the median angle from a view to its nearest neighbour in the same capture."""
    capture_poses = (sample.poses[rows] for _, rows in sample.slice_by_capture())
    chords = [np.sort(space.compute_chords(poses[:20], poses))[:, 1:2] for poses in capture_poses]
    return float(2 * np.degrees(np.arcsin(np.median(np.concatenate([*chords, [[1]]], axis=None))))) + 1e-9
