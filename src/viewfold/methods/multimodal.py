"""Route each query to a method for the modalities that it has.

Whitening mixes depth with colour, so a model of both also holds a method for each alone, on its descriptor columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.results import Hypotheses
from viewfold.methods.base import Method


@dataclass(frozen=True)
class Route:
    """A method and the range of descriptor columns that it reads."""

    start: int
    stop: int
    method: Method

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Multimodal(Method):
    name: ClassVar[str] = "multimodal"

    routes: tuple[Route, ...]
    """The joint method, over all columns. If there are two modalities, then one for depth and one for colour."""

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        if len(self.routes) == 1:
            return self.routes[0].method.estimate(descriptors, threshold)
        indices = self.select_routes(descriptors)
        parts = []
        for index in np.unique(indices):
            route = self.routes[index]
            parts.append(route.method.estimate(descriptors[indices == index, route.columns], threshold))
        return Hypotheses.concatenate(parts)[np.argsort(np.argsort(indices, kind="stable"))]

    def select_routes(self, descriptors: Floats) -> Ints:
        """Return each query's index in `routes`. The columns of an absent modality are all zero."""
        if len(self.routes) == 1:
            return np.zeros(len(descriptors), int)
        has_depth, has_colour = (descriptors[:, route.columns].any(axis=1) for route in self.routes[1:])
        return np.where(has_depth, np.where(has_colour, 0, 1), 2)

    def replace_methods(self, edit: Callable[..., Method]) -> Multimodal:
        """edit: from a route's method and its index to the new method."""
        return Multimodal(tuple(replace(route, method=edit(route.method, i)) for i, route in enumerate(self.routes)))
