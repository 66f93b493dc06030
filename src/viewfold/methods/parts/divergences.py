"""Section 3.1: Kullback-Leibler divergences between segments' parts, for all pairs at once."""

import math
from collections.abc import Iterator

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.parallel import split_batches
from viewfold.methods.parts.segments import Segments

_BLOCK_SIZE = 384  # Samples along each side of a block of kernels, which then fits in one core's cache.
_MISSING_LOG_KERNEL = -1e15  # Finite, so that it can pass through a matrix product.


def part_divergences(first: Segments, second: Segments, bandwidth: float) -> Floats:
    """Eq. 6, symmetrised: return (part_count, len(first), len(second)), infinite where either lacks the part."""
    divergences = np.empty((len(first.samples), len(first), len(second)), np.float32)
    for part, matrix in enumerate(_iterate_symmetric_divergences(first, second, bandwidth)):
        divergences[part] = matrix
    return divergences


def segment_distances(segments: Segments, is_kept: Bools, bandwidth: float) -> Floats:
    """Eq. 7: return each pair's mean divergence over common parts, or inf. is_kept: (part_count, segment_count)."""
    is_kept = is_kept & segments.has_part
    sums = np.zeros((len(segments), len(segments)), np.float32)
    for kept, divergences in zip(is_kept, _iterate_symmetric_divergences(segments, segments, bandwidth), strict=True):
        np.add(sums, divergences, out=sums, where=kept[:, None] & kept)
    counts = is_kept.T.astype(np.float32) @ is_kept
    return np.divide(sums, counts, out=np.full_like(sums, np.inf), where=counts > 0)


def divergences_of(first: Segments, second: Segments, part: int, bandwidth: float) -> Floats:
    """Eq. 6 for one part: return KL(first || second), (len(first), len(second))."""
    return _compute_appearance_term(first, second, part, bandwidth) + _compute_geometry_term(first, second, part)


def _iterate_symmetric_divergences(first: Segments, second: Segments, bandwidth: float) -> Iterator[Floats]:
    for part, (is_in_first, is_in_second) in enumerate(zip(first.has_part, second.has_part, strict=True)):
        divergences = divergences_of(first, second, part, bandwidth)
        divergences += (divergences if first is second else divergences_of(second, first, part, bandwidth)).T
        divergences[~is_in_first] = divergences[:, ~is_in_second] = np.inf
        yield np.maximum(divergences, 0, out=divergences)  # An estimate can be negative.


def _compute_appearance_term(first: Segments, second: Segments, part: int, bandwidth: float) -> Floats:
    """Return the mean of log p - log q over p's samples, where p and q are Gaussian kernel density estimates."""
    points, p_centres = _lift_samples(first, part, bandwidth)
    _, q_centres = _lift_samples(second, part, bandwidth)
    weights = first.is_sample[part] / np.maximum(first.is_sample[part].sum(axis=0, dtype=np.float32), 1)
    divergences = np.empty((len(first), len(second)), np.float32)
    for rows in split_batches(len(first), math.ceil(_BLOCK_SIZE / len(points))):
        block = points[:, rows]
        log_p = _logsumexp_in_place((p_centres[:, rows].swapaxes(0, 1) @ block.transpose(1, 2, 0)).swapaxes(0, 1))
        block = block.reshape(-1, block.shape[2])
        divergences[rows] = (log_p * weights[:, rows].T).sum(axis=1, keepdims=True)
        for columns in split_batches(len(second), math.ceil(_BLOCK_SIZE / len(q_centres))):
            log_q = _logsumexp_in_place(q_centres[:, columns] @ block.T).reshape(-1, *weights[:, rows].shape)
            divergences[rows, columns] -= np.einsum("cfr,fr->rc", log_q, weights[:, rows])
    return divergences


def _lift_samples(segments: Segments, part: int, bandwidth: float) -> tuple[Floats, Floats]:
    """Return the samples as points and as kernel centres, extended so that their dot product is the log kernel."""
    scaled = segments.samples[part] / np.float32(bandwidth)
    is_sample = segments.is_sample[part][..., None]
    offsets = (scaled**2).sum(axis=2, keepdims=True) / -2
    # A centre includes its mixture weight. The Gaussian's normaliser cancels between p and q.
    log_weights = np.where(is_sample, -np.log(np.maximum(is_sample.sum(axis=0), 1)), _MISSING_LOG_KERNEL)
    ones = np.ones_like(offsets)
    return np.dstack([scaled, offsets, ones]), np.dstack([scaled, ones, offsets + log_weights.astype(np.float32)])


def _logsumexp_in_place(logs: Floats) -> Floats:
    maxima = logs.max(axis=0)
    logs -= maxima
    return np.log(np.exp(logs, out=logs).sum(axis=0)) + maxima


def _compute_geometry_term(first: Segments, second: Segments, part: int) -> Floats:
    """Return the closed-form KL(p || q) of Gaussians with diagonal covariances, as one matrix product."""
    p_means, p_variances = first.means[part], first.variances[part]
    q_means, q_variances = second.means[part], second.variances[part]
    p_offsets = -np.log(p_variances).sum(axis=1, keepdims=True) - 4
    q_offsets = (np.log(q_variances) + q_means**2 / q_variances).sum(axis=1, keepdims=True)
    left = np.hstack([p_variances + p_means**2, p_means, p_offsets, np.ones_like(p_offsets)])
    right = np.hstack([1 / q_variances, -2 * q_means / q_variances, np.ones_like(q_offsets), q_offsets])
    return left @ (right.T / 2)
