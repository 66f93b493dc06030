"""Best-first search in Numba: scan the grids of the shortlisted manifolds, and refine the lowest local minima.

`Branch.compute_energies` is the reference implementation of the energy. `q` indexes queries, and `g` grid poses.
"""

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.subroutines import combine_rows, compute_dot, compute_dots, copy_into, scale_in_place
from viewfold.methods.default.shortlist import SPAN_TOLERANCE
from viewfold.methods.default.tables import GRID_SLACK, MAX_ENERGY_RATIO, SAME_POSE_DEG, SPAN_SLACK, Tables

f32 = np.float32

_SHARPNESS = 7.0  # The decay rate of a pose's weight with its energy, relative to the mode's minimum.
_MAX_STEP_COUNT = 12
_STEP_TOLERANCE = np.radians(0.02)


@compile_kernel
def search_minima(
    plain_tables: tuple,
    has_grid_bounds: bool,
    queries: Floats,
    candidates: Ints,
    candidate_bounds: Floats,
    unlisted_bounds: Floats,
    is_unresolved: Bools,
    manifolds: Ints,
    energies: Floats,
    poses: Floats,
    widths_deg: Floats,
) -> int:
    """Fill the fields of `Matches` from a shortlist, and return how many queries need a longer shortlist."""
    tables = Tables(*plain_tables)
    grid_slacks = tables.slacks[:, GRID_SLACK]
    max_slack = 0.0
    if has_grid_bounds:
        for slack in grid_slacks:
            max_slack = max(max_slack, slack)
    candidate_count, pose_count = candidates.shape[1], tables.grid.shape[1]
    grid_energies = np.empty((candidate_count, pose_count), f32)
    is_suppressed = np.empty((candidate_count, pose_count), np.bool_)
    is_scanned = np.empty(candidate_count, np.bool_)
    keys = np.empty(candidate_count, f32)  # A candidate's bound until it is scanned, then its lowest remaining energy.
    similarities = np.empty(pose_count, f32)
    weights = np.empty(len(tables.grid_design), f32)
    dots = np.empty((tables.coefficients.shape[1], pose_count), f32)
    pose = np.empty(len(tables.grid))
    width = np.empty(2)
    mode_limit = _convert_to_similarity(np.radians(SAME_POSE_DEG) / tables.cover, tables)
    neighbour_limit = _convert_to_similarity(1.6 * tables.grid_step, tables)
    manifolds[:] = poses[:] = widths_deg[:] = 0
    energies[:] = np.inf
    unresolved_count = 0
    for q in range(len(queries)):
        match_count = 0
        energy_limit = np.inf
        unlisted_bound = unlisted_bounds[q]
        copy_into(candidate_bounds[q], keys)
        is_scanned[:] = is_unresolved[q] = False
        while match_count < manifolds.shape[1]:
            i = _find_lowest_key(keys, candidates[q])
            if unlisted_bound < np.inf and unlisted_bound <= keys[i]:  # An unlisted manifold may be next.
                is_unresolved[q] = True
                unresolved_count += 1
                break
            if keys[i] == np.inf:
                break
            manifold = candidates[q, i]
            if not is_scanned[i]:
                _scan_grid(queries[q], manifold, tables, weights, dots, grid_energies[i])
                is_scanned[i] = True
                is_suppressed[i] = False
            else:
                start = _find_lowest_unsuppressed(grid_energies[i], is_suppressed[i])
                _compute_similarities(tables.grid, start, tables.cover, similarities)
                is_minimum = True
                for g in range(pose_count):
                    is_minimum &= (similarities[g] < neighbour_limit) | (grid_energies[i, g] >= grid_energies[i, start])
                    is_suppressed[i, g] |= similarities[g] >= mode_limit
                if is_minimum:
                    copy_into(tables.grid[:, start], pose)
                    if tables.is_averaged:
                        energy = _average_mode(grid_energies[i], similarities, mode_limit, start, tables, pose, width)
                    else:
                        energy = _refine_pose(queries[q], manifold, tables, pose, width)
                    rank = _shift_matches(energy, match_count, manifolds[q], energies[q], poses[q], widths_deg[q])
                    manifolds[q, rank] = manifold
                    energies[q, rank] = energy
                    copy_into(pose, poses[q, rank])
                    copy_into(width, widths_deg[q, rank])
                    match_count += 1
                    energy_limit = MAX_ENERGY_RATIO * energies[q, 0]
                    for j in range(candidate_count):
                        slack = grid_slacks[candidates[q, j]] if is_scanned[j] or has_grid_bounds else f32(0)
                        if _can_prune(keys[j], slack, energy_limit):
                            keys[j] = np.inf
                    if _can_prune(unlisted_bound, max_slack, energy_limit):
                        unlisted_bound = f32(np.inf)
            start = _find_lowest_unsuppressed(grid_energies[i], is_suppressed[i])
            is_exhausted = start < 0 or _can_prune(grid_energies[i, start], grid_slacks[manifold], energy_limit)
            keys[i] = np.inf if is_exhausted else grid_energies[i, start]
    return unresolved_count


@compile_kernel
def shortlist_all(queries: Floats, span_width: int, coordinates: Floats, slacks: Floats) -> tuple[Ints, Floats, Floats]:
    """List every manifold, with its span bound. coordinates: of the queries in all the spans."""
    candidates = np.empty((len(queries), len(slacks)), np.int64)
    bounds = np.empty((len(queries), len(slacks)), f32)
    unlisted_bounds = np.empty(len(queries), f32)
    unlisted_bounds[:] = np.inf
    for q in range(len(queries)):
        residuals = bounds[q]
        residuals[:] = compute_dot(queries[q, :span_width], queries[q, :span_width]) * f32(1 - SPAN_TOLERANCE)
        for start in range(0, coordinates.shape[1], len(residuals)):
            component = coordinates[q, start : start + len(residuals)]
            for i in range(len(residuals)):
                residuals[i] -= component[i] * component[i]
        for i in range(len(residuals)):
            candidates[q, i] = i
            residuals[i] = max(np.sqrt(max(residuals[i], f32(0))) - slacks[i, SPAN_SLACK], f32(0)) ** 2
    return candidates, bounds, unlisted_bounds


@compile_kernel
def scan_points(queries: Floats, points: Floats, factors: Floats) -> Floats:
    """Return each query's minimum of a point's factor times its squared distance; infinite without points."""
    minima = np.empty(len(queries))
    for q in range(len(queries)):
        minimum = np.inf
        for point in range(len(points)):
            energy = f32(0)
            for i in range(points.shape[1]):
                energy += (queries[q, i] - points[point, i]) ** 2
            minimum = min(minimum, factors[point] * max(energy, 1e-12))
        minima[q] = minimum
    return minima


@compile_subroutine
def is_same_pose(first: Floats, second: Floats, cover: int) -> bool:
    cosine = compute_dot(first, second)
    return (cosine if cover == 1 else abs(cosine)) > np.cos(np.radians(SAME_POSE_DEG) / cover)


@compile_subroutine
def _can_prune(energy: float, slack: float | np.float32, energy_limit: float) -> bool:
    return np.sqrt(energy) > np.sqrt(energy_limit) + slack


@compile_subroutine
def _find_lowest_key(keys: Floats, manifolds: Ints) -> int:
    """Break ties by manifold index, so that the order of the shortlist has no effect."""
    best, lowest = 0, keys[0]
    for i in range(len(keys)):
        if keys[i] <= lowest and (keys[i] < lowest or manifolds[i] < manifolds[best]):
            best, lowest = i, keys[i]
    return best


@compile_subroutine
def _find_lowest_unsuppressed(energies: Floats, is_suppressed: Bools) -> int:
    best, lowest = -1, f32(np.inf)
    for g in range(len(energies)):
        if energies[g] < lowest and not is_suppressed[g]:
            best, lowest = g, energies[g]
    return best


@compile_subroutine
def _scan_grid(query: Floats, manifold: int, tables: Tables, weights: Floats, dots: Floats, energies: Floats) -> None:
    """weights, dots: buffers of (function_count,) and (layer_count, pose_count)."""
    coefficients = tables.coefficients[manifold]
    norms = tables.squared_norms[manifold]
    pose_count = len(energies)
    for layer in range(len(coefficients)):
        compute_dots(coefficients[layer], query, weights)
        combine_rows(weights, tables.grid_design, dots[layer])
    norm = compute_dot(query, query)  # Squared, as `norms` are.
    if tables.is_normalised:
        for g in range(pose_count):
            energies[g] = norm + f32(1) - f32(2) * dots[0, g] / np.sqrt(norms[g]) if norms[g] < np.inf else norms[g]
    else:
        for g in range(pose_count):
            energies[g] = norm + norms[g] - f32(2) * dots[0, g]
    for style in range(len(coefficients) - 1):
        explained = dots[0]
        explained[:] = 0
        for other in range(style + 1):
            whitener, offsets = tables.style_whiteners[manifold, style, other], tables.style_offsets[manifold, other]
            loadings = dots[other + 1]
            for g in range(pose_count):
                explained[g] += whitener[g] * (loadings[g] - offsets[g])
        for g in range(pose_count):
            energies[g] -= explained[g] * explained[g]
    for g in range(pose_count):
        energies[g] = max(energies[g], f32(1e-12))


@compile_subroutine
def _convert_to_similarity(radians: float, tables: Tables) -> float:
    return np.cos(radians) ** tables.cover - 1e-6


@compile_subroutine
def _compute_similarities(grid: Floats, start: int, cover: int, similarities: Floats) -> None:
    """Fill in cosine ** cover between the grid pose `start` and every grid pose."""
    similarities[:] = 0
    for i in range(len(grid)):
        row = grid[i]
        coordinate = row[start]
        for g in range(len(similarities)):
            similarities[g] += coordinate * row[g]
    if cover == 2:
        for g in range(len(similarities)):
            similarities[g] *= similarities[g]


@compile_kernel
def _average_mode(
    energies: Floats, similarities: Floats, mode_limit: float, start: int, tables: Tables, pose: Floats, width: Floats
) -> float:
    """Move `pose` to the posterior mean of its mode, fill in `width`, and return the mode's energy."""
    mean = np.zeros(len(pose))
    total_weight = 0.0
    for g in range(len(energies)):
        if similarities[g] >= mode_limit and energies[g] < np.inf:
            weight = np.exp(-_SHARPNESS * abs(energies[g] / energies[start] - 1))
            cosine = 0.0
            for i in range(len(pose)):
                cosine += pose[i] * tables.grid[i, g]
            for i in range(len(pose)):
                mean[i] += np.sign(cosine) * weight * tables.grid[i, g]
            total_weight += weight
    norm = np.sqrt(compute_dot(mean, mean))
    for i in range(len(pose)):
        pose[i] = mean[i] / norm
    width[:] = np.degrees(np.sqrt(max(2 - 2 * norm / total_weight, 0) + tables.grid_step**2 / 12)) * tables.cover
    return energies[start]


@compile_kernel
def _refine_pose(query: Floats, manifold: int, tables: Tables, pose: Floats, width: Floats) -> float:
    """Move `pose` to the local minimum by Gauss-Newton with step halving, fill in `width`, and return the energy."""
    angle_count = len(pose) - 1
    frame = np.empty((len(pose), len(pose)))
    jet = np.empty((len(pose), len(query)), f32)
    hessian = np.empty((angle_count, angle_count))
    step = np.zeros(len(pose))
    start, candidate = pose.copy(), pose.copy()
    energy = np.inf
    trace = inverse_trace = 0.0
    min_cosine = np.cos(2 * tables.grid_step)  # Keeps the pose near the grid, and so within the training coverage.
    for _ in range(_MAX_STEP_COUNT):
        _compute_tangent_frame(candidate, frame)
        _compute_jet(query, manifold, tables, frame, jet)
        candidate_energy = float(compute_dot(jet[0], jet[0]))
        if candidate_energy < energy and compute_dot(candidate, start) >= min_cosine:
            energy = candidate_energy
            copy_into(candidate, pose)
            step[:] = 0
            trace = 1e-20
            for a in range(angle_count):
                for b in range(angle_count):
                    hessian[a, b] = compute_dot(jet[a + 1], jet[b + 1])
                trace += hessian[a, a]
            _invert_in_place(hessian, 1e-6 * trace)
            inverse_trace = 0.0
            for a in range(angle_count):
                inverse_trace += hessian[a, a]
                for b in range(angle_count):
                    length = hessian[a, b] * compute_dot(jet[b + 1], jet[0])
                    for i in range(len(step)):
                        step[i] += length * frame[a + 1, i]
            scale_in_place(step, min(tables.grid_step / (np.sqrt(compute_dot(step, step)) + 1e-30), 1.0))
        else:
            scale_in_place(step, 0.5)
        if compute_dot(step, step) < _STEP_TOLERANCE**2:
            break
        for i in range(len(step)):
            candidate[i] = pose[i] + step[i]
        scale_in_place(candidate, 1 / np.sqrt(compute_dot(candidate, candidate)))
    energy = max(energy, 1e-12)
    width[0] = np.degrees(np.sqrt(energy * inverse_trace / (2 * _SHARPNESS))) * tables.cover
    width[1] = np.degrees(np.sqrt(energy * (angle_count - 1) ** 2 / trace / (2 * _SHARPNESS))) * tables.cover
    return energy


@compile_subroutine
def _compute_tangent_frame(pose: Floats, frame: Floats) -> None:
    """Fill `frame` with the pose and then its tangents, which are the rows of a Householder reflection."""
    copy_into(pose, frame[0])
    pivot = pose[0] + (1 if pose[0] >= 0 else -1)
    for a in range(1, len(pose)):
        for i in range(len(pose)):
            frame[a, i] = (1.0 if a == i else 0.0) - pose[a] * (pose[i] if i else pivot) / abs(pivot)


@compile_subroutine
def _compute_jet(query: Floats, manifold: int, tables: Tables, frame: Floats, jet: Floats) -> None:
    """Fill jet[0] with the query's residual at the pose frame[0], and jet[a] with the derivative along frame[a]."""
    weights = tables.kernel_weights[manifold]
    rate = 1.5 * tables.cover / tables.length_scale**2
    jet[:] = 0
    copy_into(weights[-1], jet[0])
    for j in range(len(tables.centres)):
        cosine = 0.0
        for i in range(len(frame)):
            cosine += frame[0, i] * tables.centres[j, i]
        scaled = np.sqrt(rate * max(1 - (cosine if tables.cover == 1 else cosine * cosine), 0))
        decay = np.exp(-scaled)
        for a in range(len(frame)):
            component = 0.0
            for i in range(len(frame)):
                component += frame[a, i] * tables.centres[j, i]
            slope = component * rate * (0.5 if tables.cover == 1 else cosine)
            factor = f32(decay * (slope if a else 1 + scaled))
            for i in range(len(query)):
                jet[a, i] += factor * weights[j, i]
    if tables.is_normalised:
        inverse_norm = f32(1) / (np.sqrt(compute_dot(jet[0], jet[0])) + f32(1e-10))
        for a in range(len(frame)):
            scale_in_place(jet[a], inverse_norm)
        for a in range(1, len(frame)):
            radial = compute_dot(jet[a], jet[0])
            for i in range(len(query)):
                jet[a, i] -= radial * jet[0, i]
    for i in range(len(query)):
        jet[0, i] = query[i] - jet[0, i]


@compile_subroutine
def _invert_in_place(matrix: Floats, damping: float) -> None:
    """Use Gauss-Jordan elimination: LAPACK's overhead would dominate for a positive definite matrix of at most 3x3."""
    for a in range(len(matrix)):
        matrix[a, a] += damping
    for a in range(len(matrix)):
        pivot = matrix[a, a]
        matrix[a, a] = 1
        for i in range(len(matrix)):
            matrix[a, i] /= pivot
        for b in range(len(matrix)):
            if b != a:
                factor = matrix[b, a]
                matrix[b, a] = 0
                for i in range(len(matrix)):
                    matrix[b, i] -= factor * matrix[a, i]


@compile_subroutine
def _shift_matches(energy: float, count: int, manifolds: Ints, energies: Floats, poses: Floats, widths: Floats) -> int:
    """Make room for `energy` among the first `count` matches, which are sorted, and return its index."""
    index = count
    while index and energies[index - 1] > energy:
        manifolds[index], energies[index] = manifolds[index - 1], energies[index - 1]
        copy_into(poses[index - 1], poses[index])
        copy_into(widths[index - 1], widths[index])
        index -= 1
    return index
