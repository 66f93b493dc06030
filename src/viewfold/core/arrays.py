"""Array type aliases and row selection. A table is a dataclass of arrays that have the same row count."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from viewfold.core.errors import InputError

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Pixels = NDArray[np.uint8]  # (height, width, 3) RGB, with a leading axis for a batch.

MAX_DIMENSION_COUNT = 16_384
_MAX_VALUE = 1e9  # Squared sums of larger values would overflow float32.


def validate_descriptors(descriptors: ArrayLike, dimension_count: int | None = None) -> Floats:
    """Return user-supplied descriptors as finite, C-contiguous float32: (row_count, dimension_count)."""
    try:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(descriptors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"the descriptors are not a table of numbers ({error}); give rows of one length.") from error
    allowed_widths = [dimension_count] if dimension_count else range(1, MAX_DIMENSION_COUNT + 1)
    if rows.ndim != 2 or rows.shape[1] not in allowed_widths:
        expected_width = dimension_count or f"1 to {MAX_DIMENSION_COUNT}"
        raise InputError(f"the descriptors have shape {rows.shape}; expected (n, {expected_width}).")
    if not -_MAX_VALUE <= rows.min(initial=0) <= rows.max(initial=0) <= _MAX_VALUE:
        raise InputError(f"a descriptor contains NaN, infinity or a value beyond {_MAX_VALUE:g}; replace or scale it.")
    return rows


def compute_sigmoid(logits: Floats) -> Floats:
    """As SciPy's `expit`, whose import would slow the start of `predict`."""
    return np.exp(-np.logaddexp(0, -logits))


def group_indices(labels: Ints, label_count: int | None = None) -> list[Ints]:
    """Return the ascending indices of each label that occurs, or of each label in `range(label_count)`."""
    order = np.argsort(labels, kind="stable")
    group_labels = np.unique(labels) if label_count is None else np.arange(label_count)
    return list(np.split(order, np.searchsorted(labels[order], group_labels))[1:])


def select_evenly(items: Ints, max_count: int) -> Ints:
    return items if len(items) <= max_count else items[np.arange(max_count) * len(items) // max_count]


def sample_indices(items: Ints | int, max_count: int) -> Ints:
    """Return a seeded random subset, ascending. A fixed stride could select the same few poses of every instance."""
    return np.sort(np.random.default_rng(0).permutation(items)[:max_count])


def select_rows[Table](table: Table, rows: Ints | Bools) -> Table:
    return type(table)(*(column[rows] for column in _get_columns(table)))


def concatenate_tables[Table](tables: Sequence[Table]) -> Table:
    return type(tables[0])(*map(np.concatenate, zip(*map(_get_columns, tables), strict=True)))


def _get_columns(table: Any) -> list[NDArray[Any]]:
    return [getattr(table, field.name) for field in fields(table)]


def convert_to_floats(values: ArrayLike) -> Floats:
    """Return an empty array for anything but numbers, so that the caller's shape check rejects it."""
    try:
        return np.array(values, float)
    except TypeError, ValueError:
        return np.zeros(0)
