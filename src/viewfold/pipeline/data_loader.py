"""Descriptors of training views and of their augmented copies, computed in parallel and optionally cached."""

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.executors import AnyExecutor, map_in_parallel
from viewfold.core.parallel import split_batches
from viewfold.core.views import View
from viewfold.imaging.augmentation import (
    augment_crop,
    generate_blank_crops,
    generate_hard_negative,
    generate_synthetic_negative,
    mirror_and_recolour,
    roll_crop,
    simulate_deployment,
    simulate_reshoot,
)
from viewfold.imaging.backdrop import segment_backdrop
from viewfold.imaging.depth import split_modalities
from viewfold.pipeline.cache import RowCache
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.sources.meshes import create_rotated_renders, create_untrained_renders, is_render

type _Sample = tuple[Pixels, Pixels | None, np.random.Generator]
"""A crop, its mask, and the generator for its augmentation."""

_MAX_VIEWS_PER_BATCH = 16
_MAX_COPIES_PER_BATCH = 128
_BATCHES_PER_MESSAGE = 4
_TANGENT_ROLL_DEG = 4.0
_RENDER_GAP = 1.0  # A photo always differs from a render, by about as much as photos differ at most.


@dataclass(frozen=True)
class DataLoader:
    """Implements `methods.base.Augmenter`. Methods take indices into `views`."""

    views: Sequence[View]
    extractor: FeatureExtractor
    executor: AnyExecutor | None = None
    cache: RowCache = field(default_factory=RowCache)
    on_load: Callable[[int], None] = lambda view_count: None
    columns: slice = slice(None)  # The descriptor dimensions that it returns.

    def describe(self, views: Ints) -> Floats:
        return next(self._load(_describe_views, [views]))[0]

    def load_sample(self, views: Ints, copy_count: int, has_tangents: Bools, with_mirrored: bool) -> list[Floats]:
        options = {"copy_count": copy_count, "with_mirrored": with_mirrored}
        return next(self._load(_describe_sample, [views], [has_tangents.astype(int)], **options))

    def stream_means(self, groups: Sequence[Ints], copy_count: int) -> Iterator[list[Floats]]:
        return self._load(_describe_with_mean_copy, groups, copy_count=copy_count)

    def describe_copies(self, views: Ints) -> Floats:
        return next(self._load(_describe_transformed, [views], transform=simulate_deployment, stream=1))[0]

    def describe_negatives(self, views: Ints, is_hard: bool) -> Floats:
        transform = generate_hard_negative if is_hard else generate_synthetic_negative
        return next(self._load(_describe_transformed, [views], transform=transform, stream=2))[0]

    def find_renders(self, views: Ints) -> Bools:
        return np.array([is_render(self.views[view]) for view in views], bool)

    def describe_rotated(self, view: int, offsets_deg: Floats) -> Floats | None:
        if not is_render(self.views[view]):
            return None
        crops = [self.extractor.crop(render)[0] for render in create_rotated_renders(self.views[view], offsets_deg)]
        return self._select_columns(self.extractor.descriptor.describe_augmented(np.array(crops)))

    def describe_untrained_poses(self, views: Ints) -> Floats | None:
        if not self.find_renders(views).all():
            return None
        renders = create_untrained_renders([self.views[view] for view in views])
        if not renders:
            return None
        return next(replace(self, views=renders)._load(_describe_cheaply, [np.arange(len(renders))]))[0]

    def describe_blanks(self) -> Floats:
        cropper = self.extractor.cropper
        crops = generate_blank_crops(cropper.size, cropper.has_colour, cropper.camera is not None)
        return self._select_columns(self.extractor.descriptor(crops))

    def _load(
        self,
        function: Callable[..., Sequence[Floats]],
        groups: Sequence[Ints],
        variants: Sequence[Ints] = (),
        **options: Any,
    ) -> Iterator[list[Floats]]:
        """Yield `function(extractor, views, variants, **options)` for each group, computing only what is not cached.

        All groups are one stream of tasks, so that workers do not idle at the end of each.
        variants: for each view, a number that selects among its results. By default, how often it occurred before.
        """
        batch_size = int(np.clip(_MAX_COPIES_PER_BATCH // options.get("copy_count", 1), 1, _MAX_VIEWS_PER_BATCH))
        namespace = self.extractor, function, *options.values()
        variants = variants or [_count_repeats(views) for views in groups]

        def get_keys(group: int) -> list[Hashable]:
            return [
                (namespace, self.views[view], variant)
                for view, variant in zip(groups[group], variants[group].tolist(), strict=True)
            ]

        missing = [self.cache.find_missing(get_keys(group)) for group in range(len(groups))]
        tasks = (
            ([self.views[view] for view in groups[group][rows[batch]]], variants[group][rows[batch]])
            for group, rows in enumerate(missing)
            for batch in split_batches(len(rows), batch_size)
        )
        results = map_in_parallel(
            partial(function, self.extractor, **options), tasks, self.executor, _BATCHES_PER_MESSAGE
        )
        for group, rows in enumerate(missing):
            parts = []
            for part in islice(results, len(split_batches(len(rows), batch_size))):
                parts.append(part)
                self.on_load(0 if function in (_describe_transformed, _describe_cheaply) else len(part[0]))
            computed = [np.concatenate(column) for column in zip(*parts, strict=True)]
            parts.clear()
            yield [self._select_columns(array) for array in self.cache.merge(get_keys(group), rows, computed)]

    def _select_columns(self, descriptors: Floats) -> Floats:
        return np.ascontiguousarray(descriptors[..., self.columns])


def _count_repeats(views: Ints) -> Ints:
    """Return how often each view occurs earlier in the list. A repeated view gets a different augmented copy."""
    order = np.argsort(views, kind="stable")
    repeats = np.empty(len(views), int)
    repeats[order] = np.arange(len(views)) - np.searchsorted(views[order], views[order])
    return repeats


def _describe_views(extractor: FeatureExtractor, views: Sequence[View], repeats: Ints) -> list[Floats]:
    return [extractor.descriptor(np.array([extractor.crop(view)[0] for view in views]))]


def _describe_cheaply(extractor: FeatureExtractor, views: Sequence[View], repeats: Ints) -> list[Floats]:
    return [extractor.descriptor.describe_augmented(np.array([extractor.crop(view)[0] for view in views]))]


def _describe_sample(
    extractor: FeatureExtractor, views: Sequence[View], has_tangents: Ints, copy_count: int, with_mirrored: bool
) -> list[Floats]:
    describe = extractor.descriptor.describe_augmented
    samples = [_read_sample(extractor, view, 0) for view in views]
    descriptors, copies = _describe_with_copies(extractor, samples, copy_count)
    tangents = np.zeros((len(views), 2, copies.shape[2]), np.float32)
    for row in np.flatnonzero(has_tangents):
        crop, _, rng = samples[row]
        crops = roll_crop(crop, _TANGENT_ROLL_DEG), roll_crop(crop, -_TANGENT_ROLL_DEG), simulate_reshoot(crop, rng)
        rolled_forward, rolled_back, reshot = describe(np.array(crops))
        tangents[row] = (rolled_forward - rolled_back) / 2, reshot - descriptors[row, : len(reshot)]
    if not with_mirrored:
        return [descriptors, copies, tangents]
    return [descriptors, copies, tangents, describe(np.array([mirror_and_recolour(crop) for crop, _, _ in samples]))]


def _describe_with_mean_copy(
    extractor: FeatureExtractor, views: Sequence[View], repeats: Ints, copy_count: int
) -> list[Floats]:
    descriptors, copies = _describe_with_copies(
        extractor, [_read_sample(extractor, view, 0) for view in views], copy_count
    )
    return [descriptors, copies.mean(axis=1, keepdims=True)]


def _describe_transformed(
    extractor: FeatureExtractor, views: Sequence[View], repeats: Ints, transform: Callable[..., Pixels], stream: int
) -> list[Floats]:
    crops = [
        transform(*_read_sample(extractor, view, stream, repeat), _RENDER_GAP if is_render(view) else 0)
        for view, repeat in zip(views, repeats, strict=True)
    ]
    return [extractor.descriptor(np.array(crops))]


def _describe_with_copies(
    extractor: FeatureExtractor, samples: Sequence[_Sample], copy_count: int
) -> tuple[Floats, Floats]:
    descriptor = extractor.descriptor
    copies = [descriptor.describe_augmented(augment_crop(crop, mask, copy_count, rng)) for crop, mask, rng in samples]
    return descriptor(np.array([crop for crop, _, _ in samples])), np.array(copies)


def _read_sample(extractor: FeatureExtractor, view: View, *seeds: int) -> _Sample:
    """The generator is seeded by the pixels, so that neither the views' order nor their labels affect it."""
    crop, mask = extractor.crop_with_mask(view)
    colour, patch = split_modalities(crop)
    if mask is None and colour is not None:
        mask = segment_backdrop(colour)
    if mask is None and patch is not None and patch[..., 1].any():
        mask = patch[..., 1].copy()
    return crop, mask, np.random.default_rng([zlib.crc32(crop.data), *seeds])
