"""Fit and query each method on each split. Descriptors are computed once, for all folds and methods."""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, get_args

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.evaluation.baselines import BASELINES
from viewfold.features import Block, Descriptor, Features, Modalities
from viewfold.methods.base import Method
from viewfold.pipeline.cache import DEFAULT_CACHE_BYTES, RowCache
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.decisions import Policy, decide_statuses
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import FeatureExtractor, Observation
from viewfold.pipeline.model import Model
from viewfold.pipeline.reference_view import find_rays
from viewfold.pipeline.trainers import TRAINERS, MethodChoice, get_trainer
from viewfold.pipeline.training_set import prepare_training_data
from viewfold.splits import Split

_BASELINE_NAMES = ("nearest", *BASELINES)


class Prediction(NamedTuple):
    view: View
    answer: Answer
    is_instance_trained: bool


class Variant(NamedTuple):
    """A method on one descriptor."""

    method: MethodChoice
    descriptor: Descriptor

    @property
    def labels(self) -> dict[str, str]:
        modalities = "both" if len(self.descriptor.modalities) > 1 else min(self.descriptor.modalities)
        return {"method": _get_method_name(self.method), "modalities": modalities, "features": self.descriptor.label}


@dataclass(frozen=True)
class Runner:
    """Holds the options of `evaluate`. None selects the protocol's default."""

    methods: Sequence[MethodChoice] | None = None
    features: Features | None = None
    modalities: Sequence[Modalities] | None = None
    fold_count: int | None = None
    by_category: bool = False
    progress: Progress = ignore_progress
    executor: AnyExecutor | None = None
    cache: RowCache = field(default_factory=lambda: RowCache(2 * DEFAULT_CACHE_BYTES))

    def __post_init__(self) -> None:
        method_types = {trainer.method_type.name: trainer.method_type for trainer in TRAINERS}
        clip_names = [name for name, cls in method_types.items() if cls.segment_frames is not Method.segment_frames]
        names = [name for name in (*method_types, *BASELINES) if name not in clip_names]
        for name in map(_get_method_name, self.methods or ()):
            if name in clip_names:
                raise InputError(f"the {name} method answers clips; evaluate it with the protocol clips.")
            if name not in names:
                raise InputError(f"methods contains {name!r}; expected some of {', '.join(names)}.")

    def create_variants(
        self, views: Sequence[View], paper_method: MethodChoice | None = None, by_modality: bool = False
    ) -> list[Variant]:
        """Return each method on the descriptor that `fit` selects for it, and the baselines on each such descriptor.

        paper_method: the settings of a paper's protocol. They run by default, and replace their method's name.
        by_modality: by default, run colour, depth and both if every view has them.
        """
        defaults: dict[Any, MethodChoice] = {_get_method_name(paper_method): paper_method} if paper_method else {}
        methods = self.methods or [*defaults, "default", *_BASELINE_NAMES]
        baselines = [method for method in methods if method in _BASELINE_NAMES]
        main_methods = [defaults.get(method, method) for method in methods if method not in _BASELINE_NAMES]
        is_rgbd = all(view.image is not None and view.depth is not None for view in views)
        default_modalities = get_args(Modalities) if by_modality and is_rgbd and self.features is None else [None]
        groups: dict[Descriptor, list[MethodChoice]] = {}
        for modalities, method in product(self.modalities or default_modalities, main_methods or ["default"]):
            group = groups.setdefault(get_trainer(method).select_descriptor(views, self.features, modalities), [])
            if main_methods:
                group.append(method)
        return [Variant(method, descriptor) for descriptor, group in groups.items() for method in (*group, *baselines)]

    def run_splits(self, splits: Iterable[Split], variants: Sequence[Variant]) -> dict[Variant, list[Prediction]]:
        """Return each variant's closed-set predictions for the queries of all splits."""
        results = {variant: list[Prediction]() for variant in variants}
        jobs = list(product(splits, results))
        for index, ((training, queries), variant) in enumerate(jobs):
            self.progress("Evaluating", index, len(jobs))
            trained_instances = {view.instance for view in training}
            is_trained = [view.instance in trained_instances for view in queries]
            answers = self._run_job(variant, training, queries, by_category=not any(is_trained))
            results[variant] += map(Prediction, queries, answers, is_trained, strict=True)
        self.progress("Evaluating", len(jobs), len(jobs))
        return results

    def _run_job(self, variant: Variant, training: list[View], queries: list[View], by_category: bool) -> list[Answer]:
        extractor = FeatureExtractor.fit(training, _CachedDescriptor(variant.descriptor, self.cache))
        data = prepare_training_data(training, extractor, executor=self.executor, cache=self.cache)
        can_convert = data.label_map.reference.can_convert(data.label_map.space)
        rays = find_rays(queries, extractor, self.executor) if can_convert else [None] * len(queries)
        if baseline := BASELINES.get(_get_method_name(variant.method)):
            descriptors = self._describe_views(queries, extractor)
            hypotheses = baseline.estimate(data.create_training_sets(descriptors.shape[1])[0], descriptors, by_category)
            decisions = decide_statuses(hypotheses, Policy(closed_set=True))
            return decode_answers(data.label_map, list(map(Observation.from_ray, rays)), hypotheses, decisions)
        estimator, extractor = get_trainer(variant.method).fit(data, ignore_progress)
        model = Model(data.label_map, estimator, extractor)
        return model.answer_descriptors(self._describe_views(queries, extractor), rays, Policy(closed_set=True))

    def _describe_views(self, views: list[View], extractor: FeatureExtractor) -> Floats:
        return DataLoader(views, extractor, self.executor, self.cache).describe(np.arange(len(views)))


@dataclass(frozen=True)
class _CachedDescriptor(Descriptor):
    """Keyed by a crop's pixels, so that a slow network describes each crop once, for any fold or method."""

    inner: Descriptor
    cache: RowCache

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def blocks(self) -> Sequence[Block]:
        return self.inner.blocks

    def __call__(self, crops: Pixels) -> Floats:
        keys = [(self.inner, hashlib.sha256(crop.tobytes()).digest()) for crop in crops]
        missing = self.cache.find_missing(keys)
        return self.cache.merge(keys, missing, [self.inner(crops[missing])] if len(missing) else [])[0]

    def describe_augmented(self, crops: Pixels) -> Floats:
        return self.inner.describe_augmented(crops)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the descriptor without the cache."""
        return copy.copy, (self.inner,)


def _get_method_name(method: MethodChoice) -> str:
    return method if isinstance(method, str) else get_trainer(method).method_type.name
