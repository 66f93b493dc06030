"""The radial basis function map from the conceptual manifold to descriptors (section 4.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.methods.hma.embedding import compute_distances, compute_neighbour_distances
from viewfold.methods.hma.settings import Kernel
from viewfold.methods.manifolds import solve_ridge

# Each has the sign that makes it positive definite under the side conditions, so that it is also the regulariser.
KERNELS: dict[Kernel, Callable[[Floats], Floats]] = {
    "gaussian": lambda radii: np.exp(-(radii**2) / 2),
    "thin-plate": lambda radii: radii**2 * np.log(np.maximum(radii, 1e-300)),
    "multiquadric": lambda radii: -np.sqrt(1 + radii**2),
    "biharmonic": lambda radii: -radii,
    "triharmonic": lambda radii: radii**3,
}
_LINEAR_PENALTY = 1e-6  # Too small to smooth; it determines the linear terms when views are few, or all on one ring.


@dataclass(frozen=True)
class RbfMap:
    kernel: Kernel
    ridge: float
    centres: Floats  # (centre_count, angle_count + 1)
    null_space: Floats  # (centre_count, nullity): the null space of Eq. 8's side conditions. Not unique, so saved.

    @classmethod
    def from_centres(cls, centres: Floats, kernel: Kernel, ridge: float) -> Self:
        polynomial = _compute_polynomial_terms(centres)
        null_space = np.linalg.svd(polynomial)[0][:, np.linalg.matrix_rank(polynomial, tol=1e-9) :]
        return cls(kernel, ridge, centres, np.ascontiguousarray(null_space))

    @cached_property
    def spacing(self) -> float:
        """The kernels' unit of distance, so that one `ridge` suits any centre count."""
        return float(compute_neighbour_distances(self.centres).mean()) or 1.0

    def basis(self, points: Floats) -> Floats:
        """Eq. 7: return psi, with the side conditions built in, (point_count, basis_size)."""
        radial = KERNELS[self.kernel](compute_distances(points, self.centres) / self.spacing)
        return np.hstack([radial @ self.null_space, _compute_polynomial_terms(points)])

    def fit(self, points: Floats, descriptors: Floats) -> Floats:
        """Eq. 5 and 8: return one object's coefficients, (basis_size, dimension_count)."""
        basis = self.basis(points)
        return solve_ridge(basis.T @ basis, basis.T @ descriptors, self._penalty)

    def compute_leave_one_out_errors(self, points: Floats, descriptors: Floats) -> Floats:
        basis = self.basis(points)
        coefficients_per_view = solve_ridge(basis.T @ basis, basis.T, self._penalty)
        squared_residuals = np.sum((descriptors - basis @ (coefficients_per_view @ descriptors)) ** 2, axis=1)
        leverages = np.einsum("vb,bv->v", basis, coefficients_per_view)
        return squared_residuals / np.maximum(1 - leverages, 1e-9) ** 2

    @cached_property
    def _penalty(self) -> Floats:
        nullity = self.null_space.shape[1]
        penalty = np.diag([0.0] * (nullity + 1) + [_LINEAR_PENALTY] * self.centres.shape[1])
        penalty[:nullity, :nullity] = self.ridge * self.null_space.T @ self.basis(self.centres)[:, :nullity]
        return penalty


def _compute_polynomial_terms(points: Floats) -> Floats:
    return np.hstack([np.ones((len(points), 1)), points])
