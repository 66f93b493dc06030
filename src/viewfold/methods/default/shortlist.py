"""Select each query's candidate manifolds by a lower bound on their grid energy, with NumPy or PyTorch.

It reads every manifold. Bounds allow for rounding, so they affect the time and not the result.
"""

from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.devices import get_backend
from viewfold.core.parallel import split_batches
from viewfold.methods.default.tables import SPAN_SLACK, Tables

SHORTLIST_SIZE = 128
_GROWTH_FACTOR = 8
SPAN_TOLERANCE, _SCAN_TOLERANCE = 1e-5, 1e-4  # Rounding errors, as fractions of a query's squared norm.


class Bound(IntEnum):
    """The source of a lower bound, cheapest first."""

    SPAN = 0
    GRID = 1


class Shortlister:
    """For more manifolds than `SHORTLIST_SIZE`."""

    def __init__(self, tables: Tables, device: str | None) -> None:
        self.tables = tables
        self.manifold_count = len(tables.coefficients)
        self.backend = get_backend(device)
        self._spans = self._upload(tables.spans.transpose(1, 2, 0))
        self._slacks = self._upload(tables.slacks[:, SPAN_SLACK])

    @cached_property
    def stages(self) -> list[tuple[int, Bound]]:
        """The size and bound of increasingly expensive shortlists. The last one lists every manifold."""
        sizes = [SHORTLIST_SIZE]
        while sizes[-1] < self.manifold_count:
            sizes.append(min(_GROWTH_FACTOR * sizes[-1], self.manifold_count))
        # Styles lie outside the mean's span, so the span gives no bound.
        span_bounds = () if self.tables.style_offsets.size else (Bound.SPAN,)
        return [(SHORTLIST_SIZE, bound) for bound in span_bounds] + [(size, Bound.GRID) for size in sizes]

    def __call__(self, projected: Floats, size: int, bound: Bound) -> tuple[Ints, Floats, Floats]:
        """Return manifolds and their bounds, both (query_count, size), and each query's bound on all the others."""
        batches = split_batches(len(projected), self.backend.block_query_count)
        with self.backend.require_full_precision():
            all_bounds = (self._compute_bounds(projected[rows], bound) for rows in batches)
            smallest = [self.backend.find_smallest(each, size) for each in all_bounds]
        manifolds, bounds = (np.ascontiguousarray(np.concatenate(parts)) for parts in zip(*smallest, strict=True))
        is_complete = size >= self.manifold_count
        return manifolds, bounds, np.full(len(bounds), np.inf, np.float32) if is_complete else bounds.max(axis=1)

    def _compute_bounds(self, projected: Floats, bound: Bound) -> Any:
        """Return (query_count, manifold_count), on the device."""
        queries = self.backend.to_device(projected)
        scan_width = self.tables.coefficients.shape[1] * self.tables.squared_norms.shape[1]
        width = scan_width if bound == Bound.GRID else len(self._spans)
        blocks = split_batches(self.manifold_count, 1 + self.backend.block_element_count // (width * len(projected)))
        if bound == Bound.GRID:
            return self.backend.xp.concatenate([self._scan_grid(queries.T, block) for block in blocks], 1)
        return self.backend.xp.concatenate([self._compute_span_bounds(queries, block) for block in blocks], 1)

    def _compute_span_bounds(self, queries: Any, block: slice) -> Any:
        """No pose is nearer than the distance to the span minus the manifold's own distance from that span."""
        xp = self.backend.xp
        queries = queries[:, : self._spans.shape[1]]
        coordinates = queries @ self._spans[:, :, block]
        squared_norms = xp.einsum("qd,qd->q", queries, queries)[:, None] * (1 - SPAN_TOLERANCE)
        residuals = squared_norms - xp.einsum("rqk,rqk->qk", coordinates, coordinates)
        return (xp.sqrt(residuals.clip(min=0)) - self._slacks[block]).clip(min=0) ** 2

    def _scan_grid(self, queries: Any, block: slice) -> Any:
        """Return each manifold's minimum energy on the grid. queries: (rank, query_count)."""
        xp = self.backend.xp
        design, *per_manifold = self._scan_arrays
        coefficients, gains, norms, offsets, whiteners = (array[block] for array in per_manifold)
        dots = design @ (coefficients.reshape(-1, len(queries)) @ queries).reshape(*coefficients.shape[:3], -1)
        energies = dots[:, 0]
        energies *= gains
        energies += norms
        if dots.shape[1] > 1:
            explained = whiteners @ (dots[:, 1:] - offsets).swapaxes(1, 2)
            energies -= xp.einsum("kgsq,kgsq->kgq", explained, explained)
        query_norms = xp.einsum("dq,dq->q", queries, queries) * (1 - _SCAN_TOLERANCE)
        return (xp.amin(energies, 1) + query_norms).clip(min=0).T

    @cached_property
    def _scan_arrays(self) -> list[Any]:
        tables = self.tables
        norms = tables.squared_norms[..., None]
        gains: Floats = np.full((len(norms), 1, 1), -2, np.float32)
        if tables.is_normalised:
            gains = gains / np.sqrt(norms)
            norms = np.where(norms < np.inf, 1, norms)
        whiteners = np.moveaxis(tables.style_whiteners, 3, 1)
        arrays = tables.grid_design.T, tables.coefficients, gains, norms, tables.style_offsets[..., None], whiteners
        return list(map(self._upload, arrays))

    def _upload(self, array: Floats) -> Any:
        return self.backend.to_device(np.ascontiguousarray(array))
