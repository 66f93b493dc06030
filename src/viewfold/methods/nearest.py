"""The baseline: the labels of the nearest training view."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats, Ints, group_indices
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses
from viewfold.methods.base import Method, TrainingSet


@dataclass(frozen=True)
class NearestView(Method):
    name = "nearest"

    descriptors: Floats
    poses: Floats
    captures: Ints
    categories: Ints

    @classmethod
    def fit(cls, training: TrainingSet, progress: Progress = ignore_progress) -> Self:
        descriptors = training.describe(np.arange(len(training.poses)))
        return cls(descriptors, training.poses, training.view_captures, training.capture_categories)

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        mean, centred, half_squared_norms = self._search_index
        nearest = (half_squared_norms - (descriptors - mean) @ centred.T).argmin(axis=1)
        captures = self.captures[nearest]
        return Hypotheses(captures, self.categories[captures], self.poses[nearest], np.ones(len(nearest), bool))

    def get_view_poses(self) -> list[Floats]:
        return [self.poses[views] for views in group_indices(self.captures)]

    def reconstruct(self, space: PoseSpace, capture: int, poses: Floats) -> Floats:
        views = np.flatnonzero(self.captures == capture)
        return self.descriptors[views[space.compute_chords(poses, self.poses[views]).argmin(axis=1)]]

    @cached_property
    def _search_index(self) -> tuple[Floats, Floats, Floats]:
        """The descriptors are centred, or float32 would lose small differences between long vectors."""
        mean = self.descriptors.mean(axis=0)
        centred = self.descriptors - mean
        return mean, centred, (centred**2).sum(axis=1) / 2
