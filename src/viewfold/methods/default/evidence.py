"""Match queries in the branches, and take the measurements that the score reads."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.methods.base import Matches
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.manifolds import Manifolds


class Measurement(IntEnum):
    """The columns of `Evidence.measurements`, in the order that model files store. Lower values fit better."""

    CLEAN_RESIDUAL = 0  # The first three are the log energies of the branches' best hypotheses.
    AUGMENTED_RESIDUAL = 1
    CATEGORY_RESIDUAL = 2
    RELATIVE_RESIDUAL = 3  # The clean residual, relative to the roughness of its manifold.
    INLIER_DEFICIT = 4  # Of the clean branch's best hypothesis, against the augmented branch's.
    LOG_CAPTURE_COUNT = 5  # How many captures competed.
    TOTAL_RESIDUAL = 6  # From here on, the columns of `Templates.compute_log_residuals`.
    SHAPE_RESIDUAL = 7
    BEST_CELL_RESIDUAL = 8
    CHROMA_RESIDUAL = 9
    COLOUR_RESIDUAL = 10
    SIZE_RESIDUAL = 11
    INEXACTNESS = 12  # From -1 if the best cells fit exactly, as beside an occluder, quickly up to 0.


class Evidence(NamedTuple):
    """After `measurements`, arrays are (query_count, branch_count, hypothesis_count, ...).

    It has every branch or only the clean one. A branch that the model lacks has infinite energies.
    """

    measurements: Floats
    labels: Ints  # Each hypothesis's instance; in the category branch, its category.
    manifolds: Ints
    energies: Floats
    poses: Floats
    widths_deg: Floats

    def select(self, queries: Ints | Bools) -> Evidence:
        return Evidence._make(array[queries] for array in self)


class HypothesisLabeller:
    """Gives each hypothesis its category and its order of symmetry."""

    def __init__(self, manifolds: Manifolds, symmetries: Ints) -> None:
        """symmetries: of each capture. A category has the GCD of its captures' orders."""
        categories = manifolds.gallery.categories
        self._table = np.zeros((2, len(BranchId), max(len(categories), categories.max() + 2)), int)
        self._table[:, :CATEGORY, : len(categories)] = np.array([categories, symmetries])[:, None]
        self._table[0, CATEGORY] = np.arange(self._table.shape[2]) if CATEGORY in manifolds.branch_ids else -1
        np.gcd.at(self._table[1, CATEGORY], categories[categories >= 0], symmetries[categories >= 0])
        self._branch_starts = np.arange(len(BranchId))[:, None] * self._table.shape[2]

    def look_up(self, evidence: Evidence) -> Ints:
        """Return the categories, then the orders: (2, query_count, branch_count, hypothesis_count)."""
        columns = evidence.manifolds + self._branch_starts[: evidence.manifolds.shape[1]]
        return self._table.reshape(2, -1).take(columns, axis=1)


class Queries:
    """Descriptors, and their projection under each branch, which is computed once."""

    def __init__(self, manifolds: Manifolds, descriptors: Floats) -> None:
        self.manifolds = manifolds
        self.descriptors = np.ascontiguousarray(descriptors, np.float32)
        self._projected: dict[BranchId, Floats] = {}

    def project(self, branch_id: BranchId) -> Floats:
        if branch_id not in self._projected:
            self._projected[branch_id] = self.manifolds.get_branch(branch_id).project(self.descriptors)
        return self._projected[branch_id]

    def match(self, branch_id: BranchId) -> tuple[Matches, Floats]:
        """Also return the log residual of each query's best match."""
        branch = self.manifolds.get_branch(branch_id)
        matches = branch.match(self.descriptors, self.project(branch_id))
        energies = matches.energies[:, 0]
        return matches, np.log(energies if branch.is_normalised else energies / branch.projection.total_variance)

    def select(self, rows: Bools) -> Queries:
        selected = Queries(self.manifolds, self.descriptors[rows])
        selected._projected = {branch_id: points[rows] for branch_id, points in self._projected.items()}
        return selected


def gather_clean_evidence(queries: Queries) -> Evidence:
    manifolds = queries.manifolds
    matches, residuals = queries.match(CLEAN)
    measurements = np.zeros((len(residuals), len(Measurement)))
    measurements[:, Measurement.CLEAN_RESIDUAL] = residuals
    measurements[:, Measurement.RELATIVE_RESIDUAL] = residuals - manifolds.log_roughness[matches.manifolds[:, 0]]
    measurements[:, Measurement.LOG_CAPTURE_COUNT] = manifolds.gallery.log_capture_count
    arrays: list[Any] = [array[:, None] for array in matches]
    return Evidence(measurements, manifolds.gallery.instances[arrays[0]], *arrays)


def complete_evidence(queries: Queries, clean: Evidence) -> Evidence:
    """Add the other branches to the result of `gather_clean_evidence`, and compare the best hypothesis cell by cell."""
    from viewfold.methods.default import reranking  # Numba is slow to import.

    manifolds, descriptors = queries.manifolds, queries.descriptors
    measurements = clean.measurements.copy()
    best = Matches._make([array[:, CLEAN] for array in clean[2:]])
    absent = best._replace(energies=np.full(best.energies.shape, np.inf))
    by_branch = [best, absent, absent]
    for branch_id in manifolds.branch_ids[1:]:
        by_branch[branch_id], measurements[:, branch_id] = queries.match(branch_id)
    if AUGMENTED in manifolds.branch_ids:
        branch, projected = manifolds.get_branch(AUGMENTED), queries.project(AUGMENTED)
        best, measurements[:, Measurement.INLIER_DEFICIT] = reranking.rerank_by_inliers(
            branch, manifolds.templates, descriptors, projected, by_branch[AUGMENTED], best
        )
        by_branch[AUGMENTED] = best
    templates = manifolds.templates.evaluate(best.manifolds[:, 0], best.poses[:, 0])
    measurements[:, Measurement.TOTAL_RESIDUAL :] = manifolds.templates.compute_log_residuals(descriptors, templates)
    arrays = [np.ascontiguousarray(np.array(each).swapaxes(0, 1)) for each in zip(*by_branch, strict=True)]
    labels = arrays[0].copy()
    labels[:, :CATEGORY] = manifolds.gallery.instances[labels[:, :CATEGORY]]
    return Evidence(measurements, labels, *arrays)
