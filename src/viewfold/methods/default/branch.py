"""One sub-model: the manifolds of the captures, or of the categories, that compete under one projection."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.devices import is_torch_device
from viewfold.core.parallel import map_in_threads, split_batches
from viewfold.methods.base import Matches
from viewfold.methods.default.basis import Basis
from viewfold.methods.default.projection import Projection
from viewfold.methods.default.shortlist import SHORTLIST_SIZE, Bound, Shortlister
from viewfold.methods.default.tables import Tables, build_tables, normalise_rows, sum_squares

if TYPE_CHECKING:
    from viewfold.methods.default.point_index import PointIndex

_HYPOTHESIS_COUNT = 6
_QUERIES_PER_TASK = 128
_TIE_TOLERANCE = 1e-5  # Rounding can reorder energies that differ by less than this times the query's squared norm.


@dataclass(frozen=True)
class Branch:
    projection: Projection
    basis: Basis
    coefficients: Floats  # (manifold_count, 1 + style_count, function_count, rank): mean, then unit-variance styles.
    is_seen: Bools  # (manifold_count, pose_count), over the search grid.
    is_normalised: bool  # Compare directions only: clutter and occlusion attenuate a descriptor by an unknown factor.
    is_averaged: bool  # Return a mode's mean, not its peak: a category's energy is rough at a scale below its error.
    device: str | None = None

    def match(self, descriptors: Floats, projected: Floats | None = None) -> Matches:
        """projected: the result of `project`, if the caller has it."""
        projected = self.project(descriptors) if projected is None else projected
        matches = self._match_projected(projected)
        if len(projected) > 1:
            # BLAS rounding depends on the batch, and must not select among the equal poses of a symmetric object.
            margins = _TIE_TOLERANCE * sum_squares(projected)[:, None]
            tied = np.flatnonzero((matches.energies[:, 1:] < matches.energies[:, :-1] + margins).any(axis=1))
            if len(tied):
                unbatched = np.concatenate([self.project(descriptors[row : row + 1]) for row in tied])
                matches.overwrite(tied, self._match_projected(unbatched))
        return matches

    def project(self, descriptors: Floats) -> Floats:
        projected = self.projection(descriptors)
        return normalise_rows(projected) if self.is_normalised else projected

    def compute_energies(self, projected: Floats, manifold: int, poses: Floats) -> Floats:
        """Return (query_count, pose_count), with styles marginalised. This is the search's reference implementation."""
        layers = self.basis.evaluate(poses) @ self.coefficients[manifold]
        means = normalise_rows(layers[0]) if self.is_normalised else layers[0]
        styles = layers[1:].swapaxes(0, 1)
        projected = projected.astype(float)
        energies = (projected**2).sum(axis=1)[:, None] - 2 * projected @ means.T + (means**2).sum(axis=1)
        loadings = styles @ projected.T - styles @ means[..., None]
        explained = np.linalg.solve(np.eye(len(layers) - 1) + styles @ styles.mT, loadings) * loadings
        return energies - explained.sum(axis=1).T

    def _match_projected(self, projected: Floats, stage: int = 0) -> Matches:
        """Search the shortlist of `stage`, then that of the next stage for the queries that remain unresolved."""
        from viewfold.methods.default import search  # Numba is slow to import.

        shape = len(projected), _HYPOTHESIS_COUNT
        poses = np.empty((*shape, self.basis.space.angle_count + 1))
        matches = Matches(np.empty(shape, np.int64), np.empty(shape), poses, np.empty((*shape, 2)))
        if not len(projected):
            return matches
        bound = Bound.SPAN
        if len(self.coefficients) <= SHORTLIST_SIZE:
            spans = self._stacked_spans
            coordinates = projected[:, : len(spans)] @ spans
            shortlist = search.shortlist_all(projected, len(spans), coordinates, self._tables.slacks)
        elif stage == 0 and not is_torch_device(self.device):
            shortlist = self._point_index.shortlist(projected)
        else:
            size, bound = self._shortlister.stages[stage]
            shortlist = self._shortlister(projected, size, bound)
        is_unresolved = np.empty(len(projected), bool)
        shared: tuple = tuple(self._tables), bound == Bound.GRID  # Numba unboxes a plain tuple far faster.
        per_query: tuple = projected, *shortlist, is_unresolved, *matches
        if len(projected) <= _QUERIES_PER_TASK:
            unresolved_count = search.search_minima(*shared, *per_query)
        else:
            tasks = [[array[rows] for array in per_query] for rows in split_batches(len(projected), _QUERIES_PER_TASK)]
            unresolved_count = sum(map_in_threads(lambda task: search.search_minima(*shared, *task), tasks))
        if unresolved_count:
            matches.overwrite(np.flatnonzero(is_unresolved), self._match_projected(projected[is_unresolved], stage + 1))
        return matches

    @cached_property
    def _tables(self) -> Tables:
        return build_tables(self.basis, self.coefficients, self.is_seen, self.is_normalised, self.is_averaged)

    @cached_property
    def _stacked_spans(self) -> Floats:
        return np.ascontiguousarray(self._tables.spans.T).reshape(self._tables.spans.shape[2], -1)

    @cached_property
    def _shortlister(self) -> Shortlister:
        return Shortlister(self._tables, self.device)

    @cached_property
    def _point_index(self) -> PointIndex:
        from viewfold.methods.default.point_index import PointIndex

        return PointIndex.build(self.basis.space, self._tables)
