"""The labels and pose coverage of the training captures. Each has one manifold, and an instance has one or more."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, group_indices
from viewfold.core.poses import PoseSpace
from viewfold.methods.base import TrainingSet
from viewfold.methods.default.basis import compute_coverage, get_search_grid


@dataclass(frozen=True)
class Batch:
    """Views with their descriptors, sorted by capture. The optional arrays have only the augmented dimensions."""

    captures: Ints
    poses: Floats
    descriptors: Floats
    copies: Floats | None = None  # (view_count, copy_count, dimension_count)
    tangents: Floats | None = None  # (view_count, 2, dimension_count): the change by a small roll, and by a reshoot.
    mirrored: Floats | None = None
    views: Ints | None = field(default=None, kw_only=True)  # Indices into the `TrainingSet`.

    def __getitem__(self, views: Ints | Bools) -> Batch:
        columns = {each.name: getattr(self, each.name) for each in fields(self)}
        return Batch(**{name: column[views] for name, column in columns.items() if column is not None})

    def slice_by_capture(self) -> list[tuple[int, slice]]:
        runs = zip(*np.unique(self.captures, return_index=True, return_counts=True), strict=True)
        return [(int(capture), slice(start, start + count)) for capture, start, count in runs]

    def get_variants(self, is_augmented: bool) -> Floats:
        """Return (view_count, variant_count, dimension_count): the augmented copies, or else the view itself."""
        return self.copies if is_augmented and self.copies is not None else self.descriptors[:, None]


@dataclass(frozen=True)
class Gallery:
    space: PoseSpace
    instances: Ints  # (capture_count,)
    categories: Ints  # (capture_count,); -1 for none.
    is_seen: Bools  # (capture_count, pose_count), over the search grid.
    view_captures: Ints
    view_poses: Floats

    @classmethod
    def from_training_set(cls, training: TrainingSet) -> Self:
        space = training.space
        capture_poses = [training.poses[views] for views in training.group_views_by_capture()]
        distinct = {poses.tobytes(): poses for poses in capture_poses}
        coverages = {key: compute_coverage(space, poses, get_search_grid(space)) for key, poses in distinct.items()}
        is_seen = np.array([coverages[poses.tobytes()] for poses in capture_poses])
        labels = training.capture_instances, training.capture_categories
        return cls(space, *labels, is_seen, training.view_captures, training.poses)

    def __len__(self) -> int:
        return len(self.instances)

    @cached_property
    def capture_poses(self) -> list[Floats]:
        return [self.view_poses[views] for views in self.capture_views]

    @cached_property
    def capture_views(self) -> list[Ints]:
        return group_indices(self.view_captures, len(self))

    @cached_property
    def log_capture_count(self) -> float:
        """Of the captures that have views."""
        return float(np.log(self.is_seen.any(axis=1).sum()))

    @cached_property
    def category_members(self) -> list[Ints]:
        """Each category's captures that have views."""
        return group_indices(np.where(self.is_seen.any(axis=1), self.categories, -1), self.categories.max() + 1)

    def select_captures(self, captures: Ints) -> Gallery:
        """Return only `captures`, which are ascending. They and their categories are reindexed from 0."""
        categories = np.unique(np.append(-1, self.categories[captures]), return_inverse=True)[1][1:] - 1
        is_kept = np.isin(self.view_captures, captures)
        views = np.searchsorted(captures, self.view_captures[is_kept]), self.view_poses[is_kept]
        return Gallery(self.space, self.instances[captures], categories, self.is_seen[captures], *views)

    def replace_views(self, views: Batch) -> Self:
        """Held-out arcs still count as seen, but a capture without any of `views` is seen nowhere."""
        is_seen = self.is_seen & np.isin(np.arange(len(self)), views.captures)[:, None]
        return replace(self, is_seen=is_seen, view_captures=views.captures, view_poses=views.poses)

    def concatenate(self, other: Gallery) -> Gallery:
        return Gallery(
            self.space,
            np.append(self.instances, other.instances),
            np.append(self.categories, other.categories),
            np.vstack([self.is_seen, other.is_seen]),
            np.append(self.view_captures, other.view_captures + len(self)),
            np.vstack([self.view_poses, other.view_poses]),
        )

    def count_instances_by_category(self, captures: Ints) -> Ints:
        categories = np.unique(np.column_stack([self.instances, self.categories])[captures], axis=0)[:, 1]
        return np.bincount(categories[categories >= 0])

    def has_siblings(self, captures: Ints) -> bool:
        """Return whether two instances among `captures` share a category."""
        return bool((self.count_instances_by_category(captures) > 1).any())
