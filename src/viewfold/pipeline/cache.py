"""Descriptors that several fits share: the three of an RGB-D model, and the folds and methods of an evaluation."""

from collections.abc import Hashable, Sequence

import numpy as np

from viewfold.core.arrays import Floats, Ints

DEFAULT_CACHE_BYTES = 2**30


class RowCache:
    """Holds the rows of arrays by key. Once it is full it stores nothing more, and it never evicts."""

    def __init__(self, max_bytes: int = 0) -> None:
        self._rows: dict[Hashable, Sequence[Floats]] = {}
        self._free_bytes = max_bytes

    def find_missing(self, keys: Sequence[Hashable]) -> Ints:
        """Return the indices of the keys whose rows must be computed."""
        return np.array([index for index, key in enumerate(keys) if key not in self._rows], int)

    def merge(self, keys: Sequence[Hashable], missing: Ints, computed: Sequence[Floats]) -> Sequence[Floats]:
        """Return arrays with a row for each key. computed: the same arrays for `missing` alone, which it stores."""
        new = dict(zip((keys[index] for index in missing), zip(*computed, strict=True), strict=True))
        if self._free_bytes > 0:
            self._rows |= new
            self._free_bytes -= sum(array.nbytes for array in computed)
        if len(missing) == len(keys):
            return computed
        return [np.array(column) for column in zip(*(new.get(key) or self._rows[key] for key in keys), strict=True)]
