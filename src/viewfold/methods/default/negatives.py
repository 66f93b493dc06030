"""Negative examples that compete with a query's hypotheses: images to ignore, and meshes at untrained poses."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from viewfold.core.arrays import Floats, Ints, concatenate_tables, select_rows
from viewfold.methods.base import Augmenter
from viewfold.methods.default.branch import Branch
from viewfold.methods.default.branch_id import AUGMENTED
from viewfold.methods.default.manifolds import Manifolds


class Exemplars(NamedTuple):
    """Points under one branch's projection."""

    points: Floats
    factors: Floats  # A point's energy is its factor times its squared distance.

    def compute_min_energies(self, projected: Floats) -> Floats:
        """Return each query's energy for the nearest point; infinite if there is none."""
        from viewfold.methods.default import search  # Numba is slow to import.

        return search.scan_points(projected, self.points, self.factors)


@dataclass(frozen=True)
class UntrainedPoses:
    """A row for each render of a mesh outside its pose range, such as on its side. They are sorted by capture."""

    captures: Ints
    points: Floats  # Under the augmented branch's projection.

    @classmethod
    def fit(cls, manifolds: Manifolds, augmenter: Augmenter | None, min_energy: float) -> Self | None:
        """min_energy: a render that is nearer to its manifold shows a symmetry of the mesh, and is left out."""
        tables = []
        for capture, views in enumerate(manifolds.gallery.capture_views):
            descriptors = augmenter.describe_untrained_poses(views) if augmenter else None
            if descriptors is not None:
                branch: Branch = manifolds.isolate_captures(np.array([capture])).get_branch(AUGMENTED)
                points = branch.project(descriptors[branch.match(descriptors).energies[:, 0] > min_energy])
                tables.append(cls(np.full(len(points), capture), points))
        return concatenate_tables(tables) if tables else None

    def compute_min_energies(self, projected: Floats, captures: Ints) -> Floats:
        """Compare each query with the renders of one capture, so that the cost does not grow with their count."""
        energies = np.empty(len(projected))
        for capture in set(captures.tolist()):
            points = self.points[slice(*np.searchsorted(self.captures, (capture, capture + 1)))]
            exemplars = Exemplars(points, np.ones(len(points)))
            energies[captures == capture] = exemplars.compute_min_energies(projected[captures == capture])
        return energies

    def reindex_captures(self, new_indices: Ints) -> Self:
        """Drop the rows of a capture whose new index is -1."""
        return select_rows(type(self)(new_indices[self.captures], self.points), new_indices[self.captures] >= 0)
