"""Array operations for kernels. Numba's own take seconds to compile, and some import SciPy as a kernel loads."""

import math
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_subroutine


@compile_subroutine
def copy_into(source: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@compile_subroutine
def scale_in_place(vector: Floats, factor: float) -> None:
    for i in range(len(vector)):
        vector[i] *= factor


@compile_subroutine
def sum_elements(vector: Any) -> Any:
    total = vector[0]
    for i in range(1, len(vector)):
        total += vector[i]
    return total


@compile_subroutine
def compute_dot(first: Floats, second: Floats) -> Any:
    """Return the dot product, in the precision of its arguments."""
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compile_subroutine
def compute_dots(rows: Floats, vector: Floats, dots: Floats) -> None:
    """Fill `dots` with `rows @ vector`, in float32. Four rows at a time share each load of the vector."""
    blocked_count = len(rows) - len(rows) % 4
    for j in range(0, blocked_count, 4):
        first = second = third = fourth = np.float32(0)
        a, b, c, d = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        for i in range(len(vector)):
            first += a[i] * vector[i]
            second += b[i] * vector[i]
            third += c[i] * vector[i]
            fourth += d[i] * vector[i]
        dots[j], dots[j + 1], dots[j + 2], dots[j + 3] = first, second, third, fourth
    for j in range(blocked_count, len(rows)):
        dots[j] = compute_dot(rows[j], vector)


@compile_subroutine
def combine_rows(weights: Floats, rows: Floats, total: Floats) -> None:
    """Fill `total` with `weights @ rows`. Four rows at a time share each store."""
    total[:] = 0
    blocked_count = len(rows) - len(rows) % 4
    for j in range(0, blocked_count, 4):
        first, second, third, fourth = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        a, b, c, d = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        for i in range(len(total)):
            total[i] += first * a[i] + second * b[i] + third * c[i] + fourth * d[i]
    for j in range(blocked_count, len(rows)):
        for i in range(len(total)):
            total[i] += weights[j] * rows[j, i]


@compile_subroutine
def add_logs(first: float, second: float) -> float:
    """As NumPy's `logaddexp`."""
    larger = max(first, second)
    return larger if abs(larger) == math.inf else larger + math.log1p(math.exp(-abs(first - second)))
