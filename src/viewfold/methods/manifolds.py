"""The linear algebra that the default method shares with HMA (Zhang et al., sections 4.2 and 4.3)."""

import numpy as np

from viewfold.core.arrays import Floats


def solve_ridge(gram: Floats, moments: Floats, penalty: Floats) -> Floats:
    """Eq. 5: return the C that minimises |Y - Psi C|^2 + trace(C' penalty C), from sums that can be streamed.

    gram: Psi'Psi, (..., basis_size, basis_size). moments: Psi'Y, (..., basis_size, dimension_count), as is C.
    """
    return np.linalg.solve(gram + penalty, moments)


def factorise(coefficients: Floats, n_styles: int | None = None) -> tuple[Floats, Floats]:
    """Eq. 9 and 10: return the SVD across objects, where coefficients[k] = sum over s of styles[k, s] * core[s].

    coefficients: (object_count, basis_size, dimension_count). `styles` has orthonormal columns.
    """
    styles, singular_values, axes = np.linalg.svd(coefficients.reshape(len(coefficients), -1), full_matrices=False)
    core = singular_values[:n_styles, None] * axes[:n_styles]
    return styles[:, :n_styles], core.reshape(-1, *coefficients.shape[1:])


def sample_farthest_points(points: Floats, max_count: int, cover: int = 1, gap_deg: float = 0) -> Floats:
    """Return up to `max_count` of the unit vectors `points`, more than `gap_deg` apart, whatever their order.

    With a `cover` of 2, q and -q are one point.
    """
    points = np.unique(points.round(12), axis=0)
    selected = [0]
    similarities = np.full(len(points), -1.0)
    while len(selected) < max_count:
        # Rounded, so that a tie is broken by the sort order and not by rounding errors.
        similarities = np.maximum(similarities, ((points @ points[selected[-1]]) ** cover).round(9))
        if similarities.min() >= np.cos(np.radians(gap_deg / cover)) ** cover:
            break
        selected.append(int(similarities.argmin()))
    return points[selected]
