"""The captures' manifolds in unprojected descriptor space, where each cell has a residual of its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.methods.base import TrainingSet
from viewfold.methods.default.basis import Basis
from viewfold.methods.default.gallery import Batch

_MAX_DIMENSION_COUNT = 4096
EPSILON = 1e-4


class TemplateTables(NamedTuple):
    """What the kernels read of `Templates` and of its basis."""

    coefficient_bits: Ints
    centres: Floats
    whitener: Floats
    cover: int
    scale: float
    cell_edges: Ints  # Unsigned, which spares the loops a test for negative indices.
    cell_weights: Floats
    colour_weights: Floats
    size_dimensions: Ints


@dataclass(frozen=True)
class Templates:
    basis: Basis
    coefficients: Floats  # (capture_count, function_count, dimension_count), float16, divided by `scale`.
    scale: float
    cell_weights: Floats  # Each cell's inverse variance over the views, shrunk towards that of all cells.
    cell_starts: Ints  # The first dimension of each cell.
    reshoot_noise: float  # The relative squared distance between two shots of one view; 0 without images.
    colour_weights: Floats | None = None  # Positive in the chroma's dimensions, most where clutter changes it least.
    size_dimensions: Ints | None = None  # Those that measure the metric size.

    def compute_design(self, poses: Floats) -> Floats:
        return (self.basis.evaluate(poses) * self.scale).astype(np.float32)

    def evaluate(self, captures: Ints, poses: Floats) -> Floats:
        from viewfold.methods.default import template_kernels  # Numba is slow to import.

        return template_kernels.evaluate_templates(self.tables, captures.astype(int), poses.astype(float, order="C"))

    def compute_log_residuals(self, descriptors: Floats, templates: Floats) -> Floats:
        """Return a column for each `Measurement` from `TOTAL_RESIDUAL` on.

        Clutter and occlusion leave some inlier cells, and a similar object leaves none.
        """
        from viewfold.methods.default import template_kernels

        return template_kernels.compute_log_residuals(self.tables, descriptors, templates)

    @cached_property
    def tables(self) -> tuple:
        """The fields of `TemplateTables`. Numba unboxes a plain tuple far faster."""
        dimension_count = self.coefficients.shape[2]
        colour_weights = np.zeros(dimension_count) if self.colour_weights is None else self.colour_weights
        tables = TemplateTables(
            np.ascontiguousarray(self.coefficients).view(np.int16),
            np.ascontiguousarray(self.basis.centres),
            self.basis.whitener,
            self.basis.space.cover,
            self.scale,
            np.append(self.cell_starts[self.cell_starts < dimension_count], dimension_count).astype(np.uint64),
            self.cell_weights,
            colour_weights.astype(np.float32),
            np.array(() if self.size_dimensions is None else self.size_dimensions, int),
        )
        return tuple(tables)


def create_empty_templates(basis: Basis, sample: Batch, training: TrainingSet) -> Templates:
    """Return templates without captures, whose scales and weights are fitted to `sample`."""
    copies = sample.get_variants(is_augmented=True)[..., :_MAX_DIMENSION_COUNT]
    descriptors = sample.descriptors[:, : copies.shape[2]]
    cell_starts = training.cell_starts[training.cell_starts < sample.descriptors.shape[1]]
    scale = float(np.abs(descriptors).max()) or 1.0
    variances = compute_cell_energies(descriptors - descriptors.mean(axis=0), cell_starts).mean(axis=0)
    weights = (1 / (variances + variances.mean() + 1e-12 * scale**2) / len(variances)).astype(np.float32)
    stride = 1 + len(descriptors) // 100
    originals, copies = descriptors[::stride, None], copies[::stride, :8]
    changes = ((copies - originals) ** 2).sum(axis=2) / ((originals**2).sum(axis=2) + 1e-30)
    reshoot_noise = float(np.quantile(changes, 0.07))  # Of the least augmented copies.
    chroma, size = (
        each[each < descriptors.shape[1]] for each in (training.chroma_dimensions, training.size_dimensions)
    )
    colour_weights = np.zeros(descriptors.shape[1], np.float32)
    if len(chroma):
        noise = ((copies - originals)[..., chroma] ** 2).mean(axis=(0, 1)) + EPSILON * scale**2
        relevance = (descriptors[:, chroma].var(axis=0) / noise) ** 2 + 1e-12
        colour_weights[chroma] = relevance / relevance.sum() / noise
    coefficients = np.zeros((0, basis.function_count, descriptors.shape[1]), np.float16)
    return Templates(basis, coefficients, scale, weights, cell_starts, reshoot_noise, colour_weights, size)


def compute_cell_energies(descriptors: Floats, cell_starts: Ints) -> Floats:
    return np.add.reduceat(descriptors * descriptors, cell_starts[cell_starts < descriptors.shape[-1]], axis=-1)
