"""Rerank the augmented branch's hypotheses by their inlier cells, together with the best of the clean branch."""

import math

import numpy as np
from numpy import float32 as f32

from viewfold.core.arrays import Floats, Ints
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.subroutines import compute_dot, copy_into, scale_in_place
from viewfold.methods.base import Matches
from viewfold.methods.default.branch import Branch
from viewfold.methods.default.search import is_same_pose
from viewfold.methods.default.template_kernels import compute_inlier_score, evaluate_basis, evaluate_template
from viewfold.methods.default.templates import Templates, TemplateTables

_CLEAN_CANDIDATE_COUNT = 3
_INLIER_WEIGHT = 1.5  # The reduction in log energy per unit of inlier score.


def rerank_by_inliers(
    branch: Branch, templates: Templates, descriptors: Floats, projected: Floats, augmented: Matches, clean: Matches
) -> tuple[Matches, Floats]:
    """Pool `augmented` with the best of `clean`, and rerank by inlier score. The minimum energy is preserved.

    Also return the inlier score of the new best hypothesis minus that of the best of `clean`.
    branch: the augmented one. projected: `descriptors` under its projection.
    """
    reranked = Matches._make(map(np.empty_like, augmented))
    coefficients = np.ascontiguousarray(branch.coefficients[:, 0])
    arrays = (*augmented, *clean[:3], *reranked)
    return reranked, _rerank(templates.tables, coefficients, descriptors, projected, *arrays)


@compile_kernel
def _rerank(
    plain_tables: tuple,
    coefficients: Floats,
    descriptors: Floats,
    projected: Floats,
    captures: Ints,
    energies: Floats,
    poses: Floats,
    widths_deg: Floats,
    clean_captures: Ints,
    clean_energies: Floats,
    clean_poses: Floats,
    new_captures: Ints,
    new_energies: Floats,
    new_poses: Floats,
    new_widths_deg: Floats,
) -> Floats:
    """In a query's pool, the clean branch's candidates follow the augmented branch's hypotheses."""
    tables = TemplateTables(*plain_tables)
    hypothesis_count = captures.shape[1]
    pool_size = hypothesis_count + _CLEAN_CANDIDATE_COUNT
    pool_captures, pool_poses = np.empty(pool_size, np.int64), np.empty((pool_size, poses.shape[2]))
    scores, gaps = np.empty(pool_size), np.empty(pool_size)
    design, mean = np.empty(coefficients.shape[1]), np.empty(coefficients.shape[2], f32)
    template, cells = np.empty(tables.coefficient_bits.shape[2], f32), np.empty((3, len(tables.cell_weights)), f32)
    margins = np.empty(len(captures))
    for q in range(len(captures)):
        clean_best = 0
        for i in range(pool_size):
            rank = i - hypothesis_count
            if rank < 0:
                pool_captures[i], energy = captures[q, i], energies[q, i]
                copy_into(poses[q, i], pool_poses[i])
            else:
                pool_captures[i], energy = clean_captures[q, rank], clean_energies[q, rank]
                copy_into(clean_poses[q, rank], pool_poses[i])
                original = _find_original(i, pool_captures, pool_poses, energies[q], tables.cover)
                clean_best = original if rank == 0 else clean_best
                energy = energy if original == i else np.inf
            scores[i], gaps[i] = 0.0, np.inf
            if energy == np.inf:
                continue
            evaluate_basis(tables, pool_poses[i], design)
            if rank >= 0:
                energy = _compute_energy(projected[q], coefficients[pool_captures[i]], design, mean)
            evaluate_template(tables, pool_captures[i], design, template)
            scores[i] = compute_inlier_score(tables, descriptors[q], template, cells)
            # Rounded, since the last bits depend on the batch and must not select among a symmetric object's poses.
            gaps[i] = np.rint(1000 * (math.log(energy / energies[q, 0]) - _INLIER_WEIGHT * (scores[i] - scores[0])))

        best = _find_minimum(gaps)
        margins[q] = scores[best] - scores[clean_best]
        lowest_gap = gaps[best]
        for rank in range(hypothesis_count):
            i = _find_minimum(gaps)
            new_captures[q, rank] = pool_captures[i]
            new_energies[q, rank] = energies[q, 0] * math.exp((gaps[i] - lowest_gap) / 1000)
            copy_into(pool_poses[i], new_poses[q, rank])
            copy_into(widths_deg[q, i if i < hypothesis_count else 0], new_widths_deg[q, rank])
            gaps[i] = np.inf
    return margins


@compile_subroutine
def _find_original(index: int, captures: Ints, poses: Floats, listed_energies: Floats, cover: int) -> int:
    """Return the first listed hypothesis with the capture and the pose of the one at `index`; `index` if none has."""
    for i in range(len(listed_energies)):
        if (
            listed_energies[i] < np.inf
            and captures[i] == captures[index]
            and is_same_pose(poses[i], poses[index], cover)
        ):
            return i
    return index


@compile_subroutine
def _compute_energy(query: Floats, coefficients: Floats, design: Floats, mean: Floats) -> float:
    """Return the energy of a normalised manifold at the pose of `design`. mean: a buffer."""
    mean[:] = 0
    for j in range(len(design)):
        for i in range(len(mean)):
            mean[i] += f32(design[j]) * coefficients[j, i]
    scale_in_place(mean, 1 / (np.sqrt(compute_dot(mean, mean)) + 1e-10))
    for i in range(len(mean)):
        mean[i] -= query[i]
    return max(compute_dot(mean, mean), 1e-12)


@compile_subroutine
def _find_minimum(values: Floats) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] < values[best]:
            best = i
    return best
