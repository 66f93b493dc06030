"""The lookup tables of the search, computed from a branch's coefficients on first use."""

from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.parallel import split_batches
from viewfold.core.poses import normalise_vectors
from viewfold.methods.default.basis import LENGTH_SCALE, Basis, get_search_grid

MAX_ENERGY_RATIO = 2.0  # Minima above this times the lowest energy have negligible mass, and are not searched for.
SAME_POSE_DEG = 30.0  # Minima within this angle are one hypothesis.
_SPAN_SHAPE = 16, 64  # The rank, and the count of leading dimensions.
_SPAN_ITERATION_COUNT = 2
_POINTS_PER_BLOCK = 2048
SPAN_SLACK, GRID_SLACK = range(2)  # The columns of `Tables.slacks`.


class Tables(NamedTuple):
    """Arrays are float32. The pose axis is last, so that loops over the grid vectorise."""

    grid: Floats  # (angle_count + 1, pose_count)
    grid_design: Floats  # (function_count, pose_count)
    coefficients: Floats
    centres: Floats
    squared_norms: Floats  # (manifold_count, pose_count); infinite where unseen.
    style_offsets: Floats  # (manifold_count, style_count, pose_count): each style's dot product with the mean.
    style_whiteners: Floats  # (manifold_count, style_count, style_count, pose_count): inv(cholesky(I + style Gram)).
    kernel_weights: Floats
    spans: Floats  # (manifold_count, *_SPAN_SHAPE): orthonormal rows that approximate the leading dimensions.
    slacks: Floats  # (manifold_count, 2): a manifold's maximum distance from its span, and from its grid points.
    grid_step: float  # In radians between unit vectors.
    length_scale: float
    cover: int
    is_normalised: bool
    is_averaged: bool


def build_tables(basis: Basis, coefficients: Floats, is_seen: Bools, is_normalised: bool, is_averaged: bool) -> Tables:
    """The arguments are the fields of a `Branch`."""
    space = basis.space
    is_used = is_seen.any(axis=0)
    grid = get_search_grid(space)[is_used]
    step = space.grid_step / space.cover
    design = basis.evaluate(grid).astype(np.float32)
    subset = slice(None, None, 1 + len(grid) // 512)
    jitter = space.sample_poses(len(grid), np.random.default_rng(0)) * step * np.sqrt(space.angle_count) / 2
    jittered_design = basis.evaluate(normalise_vectors(grid + jitter)[subset]).astype(np.float32)

    def build_rows(block: Floats, is_seen: Bools) -> tuple[Floats, ...]:
        layers: Floats = design @ block
        jittered: Floats = jittered_design @ block[:, 0]
        means, styles = layers[:, 0], layers[:, 1:].swapaxes(1, 2)
        norms = np.where(is_seen, sum_squares(means) + 1e-20, np.inf)
        offsets = (styles @ means[..., None])[..., 0].mT
        whiteners = np.linalg.inv(np.linalg.cholesky(np.eye(styles.shape[2]) + styles @ styles.mT))
        if is_normalised:
            means, jittered = normalise_rows(means), normalise_rows(jittered)
        slacks = np.zeros((len(block), 2))
        spans, slacks[:, SPAN_SLACK] = _fit_spans(means, is_seen, *_SPAN_SHAPE)
        if styles.shape[2]:  # Styles lie outside the mean's span, so the span gives no bound.
            slacks[:, SPAN_SLACK] = np.inf
        weights = block[:, 0, :0]
        if not is_averaged:  # Only refinement leaves the grid and reads the kernel weights.
            slacks[:, GRID_SLACK] = np.sqrt((sum_squares(jittered - means[:, subset]) * is_seen[:, subset]).max(axis=1))
            weights = basis.compute_kernel_weights(block[:, 0])
        return norms, offsets, np.moveaxis(whiteners, 1, 3), weights, spans, slacks

    outputs: list[Floats] = []
    for rows in split_batches(len(coefficients), 1 + _POINTS_PER_BLOCK // len(grid)):
        arrays = build_rows(coefficients[rows], is_seen[rows][:, is_used])
        outputs = outputs or [np.empty((len(coefficients), *array.shape[1:]), np.float32) for array in arrays]
        for output, array in zip(outputs, arrays, strict=True):
            output[rows] = array
    inputs = (np.ascontiguousarray(array, np.float32) for array in (grid.T, design.T, coefficients, basis.centres))
    return Tables._make([*inputs, *outputs, float(step), LENGTH_SCALE, space.cover, is_normalised, is_averaged])


def sum_squares(vectors: Floats) -> Floats:
    return np.vecdot(vectors, vectors)


def normalise_rows(vectors: Floats) -> Floats:
    return vectors / (np.sqrt(sum_squares(vectors))[..., None] + 1e-10)  # Unlike a pose, a row may be zero.


def _fit_spans(points: Floats, is_seen: Bools, rank: int, dimension_count: int) -> tuple[Floats, Floats]:
    """Return orthonormal rows that approximate each manifold's seen points, and the maximum distance from them."""
    points = points[..., :dimension_count] * is_seen[..., None]
    grams = (points.mT @ points).astype(float)
    spans: Floats = np.random.default_rng(0).standard_normal((points.shape[2], min(rank, points.shape[2])))
    for _ in range(_SPAN_ITERATION_COUNT):  # Far faster than `eigh`, and a poor span only loosens the bound.
        spans = np.linalg.qr(grams @ spans)[0]
    spans = spans.astype(np.float32)
    return spans.mT, 1.05 * np.sqrt(sum_squares(points - points @ spans @ spans.mT).max(axis=1))
