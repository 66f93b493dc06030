"""Shortlist among many manifolds on a CPU, from an inverted file of points that are sampled along them.

It is approximate: a query reads only the cells nearest to it, whose points are rounded to 8 bits.
"""

from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, sample_indices
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.parallel import split_batches
from viewfold.core.poses import PoseSpace
from viewfold.methods.default.tables import Tables, normalise_rows, sum_squares
from viewfold.methods.manifolds import sample_farthest_points

_CANDIDATE_COUNT = 24
_POINT_GAP_DEG = 20.0
_MAX_POINTS_PER_MANIFOLD = 512
_MIN_SCANNED_POINTS, _MAX_SCANNED_POINTS = 1500, 10_000
_MAX_EXPLAINED_DISTANCE = 1.5  # In slacks. For a farther query, its own residual outweighs the gaps between points.
_TRAINING_POINTS_PER_CELL = 32
_KMEANS_TOLERANCE = 0.1  # In levels.
_POINTS_PER_BLOCK = 8192
_MAX_LEVEL = 127
_MAX_QUERY_LEVEL = 1000  # Squared distances then fit in 32 bits.
_INFINITY = 2**31 - 1


class PointIndex(NamedTuple):
    """Points and centroids are int8, in units of `step`. The points are sorted by cell."""

    centroids: Ints
    cell_starts: Ints  # Where each cell's points start, and where the last one's end.
    points: Ints
    manifolds: Ints  # Of each point.
    slacks: Floats  # Each manifold's maximum distance from its nearest point.
    step: float
    is_clean: bool  # That branch resolves differences finer than a slack. The others have many ties, and cannot.

    @classmethod
    def build(cls, space: PoseSpace, tables: Tables) -> Self:
        points, manifolds, slacks = _sample_points(space, tables)
        step = max(float(points.max()), -float(points.min()), 1e-12) / _MAX_LEVEL
        points /= step
        centroids, cells = _cluster_points(points)
        order = cells.argsort(kind="stable")
        cell_starts = np.searchsorted(cells[order], np.arange(len(centroids) + 1))
        levels = np.rint(points, out=points).astype(np.int8)[order]
        rounding = step * np.sqrt(points.shape[1] / 6)  # The RMS distance that rounding a point and a query adds.
        arrays = np.rint(centroids).astype(np.int8), cell_starts, levels, manifolds[order], slacks + rounding
        return cls(*arrays, step, is_clean=not (tables.is_normalised or tables.is_averaged))

    def shortlist(self, projected: Floats) -> tuple[Ints, Floats, Floats]:
        """As `Shortlister` does. The unlisted manifolds get an infinite bound, or 0 if they must be searched."""
        return _shortlist(projected, *self)


def _sample_points(space: PoseSpace, tables: Tables) -> tuple[Floats, Ints, Floats]:
    """Return the points at evenly spaced seen poses, each point's manifold, and the slacks."""
    grid = tables.grid.T.astype(float)
    poses = sample_farthest_points(grid, _MAX_POINTS_PER_MANIFOLD, space.cover, _POINT_GAP_DEG)
    chords = space.compute_chords(poses, grid)
    columns, nearest = chords.argmin(axis=1), chords.argmin(axis=0)

    def sample_block(rows: slice) -> tuple[Floats, Bools, Floats]:
        means: Floats = tables.grid_design.T @ tables.coefficients[rows, 0]
        means = normalise_rows(means) if tables.is_normalised else means
        is_seen = tables.squared_norms[rows] < np.inf
        is_indexed = np.zeros((len(means), len(poses)), bool)
        manifolds, seen_columns = is_seen.nonzero()
        is_indexed[manifolds, nearest[seen_columns]] = True
        slacks = np.sqrt((sum_squares(means - means[:, columns[nearest]]) * is_seen).max(axis=1))
        return means[:, columns][is_indexed], is_indexed, slacks

    blocks = map(sample_block, split_batches(len(tables.coefficients), 1 + _POINTS_PER_BLOCK // len(grid)))
    points, is_indexed, slacks = map(np.concatenate, zip(*blocks, strict=True))
    if tables.style_offsets.size:  # Styles lower the energy, so the distance from the mean gives no bound.
        slacks[:] = np.inf
    return points, is_indexed.nonzero()[0].astype(np.int32), slacks.astype(float)


def _cluster_points(points: Floats) -> tuple[Floats, Ints]:
    """Return the centroids of k-means, and each point's nearest. Unlike scikit-learn's threads, it is deterministic."""
    from scipy.cluster.vq import kmeans, vq

    cell_count = int(np.sqrt(len(points)))
    sample = points[sample_indices(len(points), _TRAINING_POINTS_PER_CELL * cell_count)]
    centroids = kmeans(sample, cell_count, iter=1, thresh=_KMEANS_TOLERANCE, rng=0)[0]
    cells = [vq(points[rows], centroids)[0] for rows in split_batches(len(points), _POINTS_PER_BLOCK)]
    return centroids, np.concatenate(cells)


@compile_kernel
def _shortlist(
    queries: Floats,
    centroids: Ints,
    cell_starts: Ints,
    points: Ints,
    manifolds: Ints,
    slacks: Floats,
    step: float,
    is_clean: bool,
) -> tuple[Ints, Floats, Floats]:
    candidates = np.empty((len(queries), _CANDIDATE_COUNT), np.int64)
    bounds = np.empty((len(queries), _CANDIDATE_COUNT), np.float32)
    unlisted_bounds = np.empty(len(queries), np.float32)
    levels = np.empty(points.shape[1], np.int16)
    cell_distances = np.empty(len(centroids), np.int32)
    distances = np.empty(_CANDIDATE_COUNT, np.int32)  # Squared, as those of the cells are. They ascend.
    for q in range(len(queries)):
        for i in range(len(levels)):
            levels[i] = min(max(np.rint(queries[q, i] / step), -_MAX_QUERY_LEVEL), _MAX_QUERY_LEVEL)
        for cell in range(len(centroids)):
            cell_distances[cell] = _compute_distance(levels, centroids[cell])
        candidates[q] = 0
        distances[:] = _INFINITY
        scanned_count, resolution, is_explained = 0, 0.0, False
        cell = _find_nearest_cell(cell_distances)
        nearest = cell_distances[cell]
        while scanned_count < _MAX_SCANNED_POINTS and cell_distances[cell] < _INFINITY:
            # Any other manifold that fits such a query has a point within about one slack of it.
            if (
                is_explained
                and scanned_count >= _MIN_SCANNED_POINTS
                and cell_distances[cell] > nearest + 2 * resolution
            ):
                break
            for point in range(cell_starts[cell], cell_starts[cell + 1]):
                distance = _compute_distance(levels, points[point])
                if distance < distances[-1]:
                    _insert_candidate(manifolds[point], distance, candidates[q], distances)
            scanned_count += cell_starts[cell + 1] - cell_starts[cell]
            cell_distances[cell] = _INFINITY
            cell = _find_nearest_cell(cell_distances)
            resolution = (slacks[candidates[q, 0]] / step) ** 2
            is_explained = is_clean and distances[0] < _MAX_EXPLAINED_DISTANCE**2 * resolution
        for i in range(_CANDIDATE_COUNT):
            bound = max(step * np.sqrt(distances[i]) - slacks[candidates[q, i]], 0.0) ** 2
            bounds[q, i] = bound if distances[i] < _INFINITY else np.inf
        # Among many near duplicates, the gaps between points would decide which are listed.
        unlisted_bounds[q] = 0 if is_explained and distances[-1] - distances[0] < resolution else np.inf
    return candidates, bounds, unlisted_bounds


@compile_subroutine
def _compute_distance(query: Ints, point: Ints) -> np.int32:
    """Return the squared distance. The casts keep Numba from widening to 64 bits, which vectorises poorly."""
    total = np.int32(0)
    for i in range(len(query)):
        difference = np.int16(query[i] - point[i])
        total = np.int32(total + np.int32(difference * difference))
    return total


@compile_subroutine
def _find_nearest_cell(distances: Ints) -> int:
    lowest = distances[0]
    for cell in range(len(distances)):  # Without the index, this loop vectorises.
        lowest = min(lowest, distances[cell])
    cell = 0
    while distances[cell] != lowest:
        cell += 1
    return cell


@compile_subroutine
def _insert_candidate(manifold: int, distance: np.int32, candidates: Ints, distances: Ints) -> None:
    """Keep the list sorted, with each manifold once."""
    index = 0
    while index < len(candidates) - 1 and candidates[index] != manifold:
        index += 1
    if distance < distances[index]:
        while index and distances[index - 1] > distance:
            candidates[index], distances[index] = candidates[index - 1], distances[index - 1]
            index -= 1
        candidates[index], distances[index] = manifold, distance
