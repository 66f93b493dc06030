"""Eq. 2's generative model, and the solvers of Eq. 3. `basis` is `RbfMap.basis`, (point_count, basis_size)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.poses import normalise_vectors
from viewfold.methods.hma.embedding import Coverage
from viewfold.methods.hma.rbf import RbfMap
from viewfold.methods.manifolds import sample_farthest_points

_START_COUNT = 256
_PARTICLE_COUNT = 32
_ITERATION_COUNT = 16
_POINT_NOISE = np.geomspace(0.1, 0.005, _ITERATION_COUNT)  # The standard deviation at each iteration.
_STYLE_NOISE = np.geomspace(0.4, 0.08, _ITERATION_COUNT)  # The steps must reach a new style, about 1 from trained ones.
# Eq. 12's 2 sigma^2 as a fraction of the minimum error, so that the descriptor's units do not matter. It starts high,
# to keep both the front and the back of an object among the particles until their styles can discriminate.
_TEMPERATURES = np.geomspace(0.2, 0.01, _ITERATION_COUNT)
_MIN_STEP, _MAX_STEP = 1e-4, 0.05


@dataclass(frozen=True)
class StyleTensor:
    core: Floats  # (style_count, basis_size, dimension_count)

    def compute_coefficients(self, style: Floats) -> Floats:
        return np.tensordot(style, self.core, 1)

    def compute_grams(self, basis: Floats) -> Floats:
        """Return the Gram matrix of the style axes' descriptors at each point."""
        style_count, basis_size, dimension_count = self.core.shape
        if style_count * basis_size > 2 * dimension_count:  # `_gram` would be larger, and slower, than the core.
            descriptors = (basis @ self.core).swapaxes(0, 1)
            return descriptors @ descriptors.mT
        contracted = (basis @ self._gram).reshape(len(basis), style_count**2, basis_size)
        return (contracted @ basis[..., None]).reshape(-1, style_count, style_count)

    def compute_squared_norms(self, styles: Floats, basis: Floats) -> Floats:
        """Return the squared norm of every style's descriptor at every point: (len(styles), point_count)."""
        if len(styles) < len(self.core):  # Few particles and many objects: Gram matrices would cost style_count**2.
            descriptors = basis @ np.tensordot(styles, self.core, 1)
            return np.einsum("kpd,kpd->kp", descriptors, descriptors)
        return np.einsum("pks,ks->kp", styles @ self.compute_grams(basis), styles)

    @cached_property
    def _gram(self) -> Floats:
        return np.tensordot(self.core, self.core, (2, 2)).transpose(1, 0, 2, 3).reshape(self.core.shape[1], -1)


class Query:
    """One descriptor, reduced to its inner products with the core."""

    def __init__(self, tensor: StyleTensor, descriptor: Floats) -> None:
        self.tensor = tensor
        self.moments = tensor.core @ descriptor
        self.squared_norm = descriptor @ descriptor

    def compute_errors(self, styles: Floats, basis: Floats, squared_norms: Floats | None = None) -> Floats:
        """Eq. 3: return the error of every style at every point. Pass `squared_norms` if they are precomputed."""
        if squared_norms is None:
            squared_norms = self.tensor.compute_squared_norms(styles, basis)
        return np.maximum(self.squared_norm - 2 * styles @ self.moments @ basis.T + squared_norms, 0)

    def solve_style(self, basis: Floats, start: Floats) -> Floats:
        """Return the least-squares style at one point; if it is not unique, the one nearest to `start`."""
        gram = self.tensor.compute_grams(basis)[0]
        return start + np.linalg.lstsq(gram, self.moments @ basis[0] - gram @ start, rcond=1e-10)[0]


@dataclass(eq=False)
class Solvers:
    """Every solver starts from the trained styles at the same points, so their terms are precomputed."""

    rbf: RbfMap
    tensor: StyleTensor
    styles: Floats
    coverage: Coverage
    seed: int

    def __post_init__(self) -> None:
        self.starts = _sample_start_points(self.coverage, np.random.default_rng(self.seed))
        self.start_basis = self.rbf.basis(self.starts)
        descriptors = (self.start_basis @ self.tensor.compute_coefficients(style) for style in self.styles)
        squared_norms = [np.sum(rows**2, axis=1) for rows in descriptors]
        self.start_squared_norms = squared_norms + self._compute_barrier(np.arange(len(self.styles)), self.starts)
        self.directions = np.array(list(product((0, -1, 1), repeat=self.starts.shape[1])))

    def particles(self, query: Query) -> tuple[Floats, Floats]:
        """Algorithm 1. A style particle is restricted to the poses that its ancestor, a capture, covers."""
        rng = np.random.default_rng(self.seed)  # Reseeded for each query, so that its batch cannot change its answer.
        styles, points = self.styles, self.starts
        ancestors = np.arange(len(styles))
        errors = self._compute_start_errors(query)
        schedule = zip(_STYLE_NOISE / np.sqrt(len(styles)), _POINT_NOISE, _TEMPERATURES, strict=True)
        for style_noise, point_noise, temperature in schedule:
            style_indices, point_indices = _resample_particles(errors, temperature, rng)
            ancestors = ancestors[style_indices]
            styles = _jitter_particles(styles[style_indices], style_noise, rng)
            points = normalise_vectors(_jitter_particles(points[point_indices], point_noise, rng))
            errors = query.compute_errors(styles, self.rbf.basis(points)) + self._compute_barrier(ancestors, points)
        best_style, best_point = _find_minimum(errors)
        return styles[best_style], points[best_point]

    def alternating(self, query: Query) -> tuple[Floats, Floats]:
        """Alternate the pose search and the closed-form style, from the best trained style and start point."""
        capture, start = _find_minimum(self._compute_start_errors(query))
        style, point = self.styles[capture], self.starts[start]
        for _ in range(_ITERATION_COUNT):
            previous = point
            point = self._refine_point(query, style, capture, point)
            if np.array_equal(point, previous) and not np.array_equal(style, self.styles[capture]):
                break
            style = query.solve_style(self.rbf.basis(point[None]), style)
        return style, point

    def search_point(self, query: Query, capture: int) -> Floats:
        start = self.starts[self._compute_start_errors(query)[capture].argmin()]
        return self._refine_point(query, self.styles[capture], capture, start)

    def _refine_point(self, query: Query, style: Floats, capture: int, point: Floats) -> Floats:
        """Run a compass search, which needs no gradient and so can stop at the boundary of the coverage."""
        coefficients = self.tensor.compute_coefficients(style)
        gram = coefficients @ coefficients.T
        step = _MAX_STEP
        while step > _MIN_STEP:
            points = normalise_vectors(point + step * self.directions)
            basis = self.rbf.basis(points)
            errors = query.compute_errors(style[None], basis, np.sum(basis @ gram * basis, axis=1))[0]
            covered_errors = np.where(self.coverage.is_covered(capture, points), errors, np.inf)
            # The margin prevents rounding errors from moving the point across a flat manifold.
            if covered_errors.min() < errors[0] - 1e-12 * (errors[0] + query.squared_norm):
                point = points[covered_errors.argmin()]
            else:
                step /= 3
        return point

    def _compute_start_errors(self, query: Query) -> Floats:
        return query.compute_errors(self.styles, self.start_basis, self.start_squared_norms)

    def _compute_barrier(self, captures: Ints, points: Floats) -> Floats:
        """Return 0 where a capture covers a point and infinity elsewhere: (len(captures), point_count)."""
        distinct, rows = np.unique(captures, return_inverse=True)
        return np.where([self.coverage.is_covered(capture, points) for capture in distinct], 0, np.inf)[rows]


def _sample_start_points(coverage: Coverage, rng: np.random.Generator) -> Floats:
    """Return training poses, at least one of every capture, and random points between them."""
    trained = sample_farthest_points(coverage.points, _START_COUNT)
    repeated = np.resize(trained, (_START_COUNT, trained.shape[1]))
    jittered = normalise_vectors(_jitter_particles(repeated, float(coverage.radii.mean()) / 2, rng))
    return np.unique(np.vstack([trained, jittered, *(points[:1] for points in coverage.points_by_capture)]), axis=0)


def _resample_particles(errors: Floats, temperature: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Eq. 12 and 13: draw style and point indices by their marginal weights, with the best pair first."""
    log_weights = -errors / (temperature * errors.min() + 1e-100)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    style_indices = rng.choice(weights.shape[0], _PARTICLE_COUNT, p=weights.sum(axis=1))
    point_indices = rng.choice(weights.shape[1], _PARTICLE_COUNT, p=weights.sum(axis=0))
    style_indices[0], point_indices[0] = _find_minimum(errors)
    return style_indices, point_indices


def _jitter_particles(particles: Floats, noise: float, rng: np.random.Generator) -> Floats:
    """Add Gaussian noise to all but the first particle, so that the minimum error never increases."""
    return np.vstack([particles[:1], rng.normal(particles[1:], noise)])


def _find_minimum(errors: Floats) -> tuple[int, int]:
    return divmod(int(errors.argmin()), errors.shape[1])
