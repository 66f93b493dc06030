"""How each method is fitted. To add a method, subclass `Method` and list `Trainer(ThatClass)` in `TRAINERS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, get_args

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress
from viewfold.core.views import View
from viewfold.features import DefaultFeatures, Descriptor, Features, Modalities, select_descriptor
from viewfold.features.parts import PartGrid, create_grid_boxes
from viewfold.io.frames import read_frame
from viewfold.methods.base import Method, TrainingSet
from viewfold.methods.default import GaussianManifolds, fit_default
from viewfold.methods.hma import Hma, HmaSettings, fit_hma, fused
from viewfold.methods.multimodal import Multimodal, Route
from viewfold.methods.nearest import NearestView
from viewfold.methods.parts import PartFrames, Parts, PartsSettings, fit_parts
from viewfold.methods.parts.settings import PartDescriptor
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.pipeline.training_set import TrainingData

type MethodChoice = str | HmaSettings | PartsSettings


@dataclass(frozen=True)
class Trainer:
    default_features: ClassVar[DefaultFeatures] = DefaultFeatures()
    can_store_views: ClassVar[bool] = True

    method_type: type[Method]
    settings: Any = None  # A dataclass, which the user may pass in place of the method's name.

    def select_descriptor(
        self, views: Sequence[View], features: Features | None, modalities: Modalities | None
    ) -> Descriptor:
        has_colour = all(view.image is not None for view in views)
        has_depth = all(view.depth is not None for view in views)
        descriptor = select_descriptor(features, modalities, has_colour, has_depth, self.default_features)
        check_modalities(views, descriptor)
        return descriptor

    def fit(self, data: TrainingData, progress: Progress) -> tuple[Multimodal, FeatureExtractor]:
        """Return the estimator, and the extractor that describes its queries."""
        extractor = data.loader.extractor
        dimension_count = extractor.descriptor(extractor.crop(data.loader.views[0])[0][None]).shape[1]
        methods = self._fit_routes(data.create_training_sets(dimension_count), extractor.descriptor, progress)
        pairs = zip(data.get_route_columns(dimension_count), methods, strict=True)
        return Multimodal(tuple(Route(columns.start, columns.stop, method) for columns, method in pairs)), extractor

    def fit_method(self, training: TrainingSet, progress: Progress) -> Method:
        return self.method_type.fit(training, progress)

    def _fit_routes(self, training_sets: list[TrainingSet], descriptor: Descriptor, progress: Progress) -> list[Method]:
        return [self.fit_method(training, progress) for training in training_sets]


class _DefaultTrainer(Trainer):
    def fit_method(self, training: TrainingSet, progress: Progress) -> Method:
        return fit_default(training, progress)


class _HmaTrainer(Trainer):
    default_features = DefaultFeatures("paper-hog", "depth-hog", depth_weight=0.5)

    def fit_method(self, training: TrainingSet, progress: Progress) -> Method:
        return fit_hma(training, self.settings)

    def _fit_routes(self, training_sets: list[TrainingSet], descriptor: Descriptor, progress: Progress) -> list[Method]:
        """The joint model is the fusion of the unimodal ones, which must have the same centres."""
        if len(training_sets) == 1:
            return super()._fit_routes(training_sets, descriptor, progress)
        colour = fit_hma(training_sets[2], self.settings)
        depth = fit_hma(training_sets[1], replace(self.settings, n_centres=colour.n_centres))
        weights = [block.weight for block in (descriptor.blocks[0], descriptor.blocks[-1])]
        return [replace(fused([depth, colour], weights), settings=self.settings), depth, colour]


class _PartsTrainer(Trainer):
    """The method chooses its own descriptor by cross-validation."""

    can_store_views = False

    def select_descriptor(
        self, views: Sequence[View], features: Features | None, modalities: Modalities | None
    ) -> Descriptor:
        if features is not None or modalities not in (None, "colour"):
            raise InputError("the parts method describes its own parts, in colour; leave out features and modalities.")
        return super().select_descriptor(views, None, "colour")

    def fit(self, data: TrainingData, progress: Progress) -> tuple[Multimodal, FeatureExtractor]:
        grids = create_part_grids(self.settings)
        extractors = {kind: replace(data.loader.extractor, descriptor=grid) for kind, grid in grids.items()}
        frames = {
            kind: _LazyFrames(grids[kind].boxes, replace(data.loader, extractor=extractors[kind]).describe)
            for kind in grids
        }
        categories = data.label_map.get_capture_indices()[1][data.view_captures]
        parts = fit_parts(
            frames, data.label_map.space.to_angles(data.poses), data.view_captures, categories, self.settings
        )
        parts = replace(parts, boxes=grids[parts.choices.descriptor].boxes)
        return Multimodal((Route(0, parts.reduction.means.size, parts),)), extractors[parts.choices.descriptor]

    def fit_method(self, training: TrainingSet, progress: Progress) -> Method:
        raise InputError("the parts method needs each frame's parts; call viewfold.methods.parts.fit_parts.")


TRAINERS = [
    _DefaultTrainer(GaussianManifolds),
    _HmaTrainer(Hma, HmaSettings()),
    _PartsTrainer(Parts, PartsSettings()),
    Trainer(NearestView),
]


def get_trainer(method: MethodChoice) -> Trainer:
    """method: a name, or a method's settings."""
    for trainer in TRAINERS:
        if trainer.settings is not None and isinstance(method, type(trainer.settings)):
            return replace(trainer, settings=method)
        if method == trainer.method_type.name:
            return trainer
    names = ", ".join(trainer.method_type.name for trainer in TRAINERS)
    raise InputError(f"the method is {method!r}; expected one of {names}.")


def check_modalities(views: Sequence[View], descriptor: Descriptor) -> None:
    """Reject training views that lack one of the descriptor's modalities."""
    for modality in sorted(descriptor.modalities):
        view = next((view for view in views if (view.depth if modality == "depth" else view.image) is None), None)
        if view and (modality == "depth" or read_frame(view).colour is None):  # A point cloud may hold colours.
            raise InputError(f"{view.origin or 'a view'}: has no {modality}; give it some, or choose other modalities.")


def create_part_grids(settings: PartsSettings) -> dict[str, PartGrid]:
    """Return the descriptors among which the settings let the parts method choose."""
    boxes = create_grid_boxes(settings.grid) if settings.boxes is None else np.array(settings.boxes)
    kinds = get_args(PartDescriptor) if settings.descriptor is None else [settings.descriptor]
    return {kind: PartGrid(kind, boxes) for kind in kinds}


@dataclass(frozen=True)
class _LazyFrames:
    boxes: Floats
    describe: Callable[[Ints], Floats]

    def __getitem__(self, frames: Ints) -> PartFrames:
        return PartFrames.from_descriptors(self.describe(frames), self.boxes)
