"""Descriptors: square crops in, vectors out. To add one, subclass `Descriptor` and list it in `DESCRIPTORS`."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import lazy_loader

from viewfold.core.errors import InputError
from viewfold.features.base import Block, Descriptor, FeatureFunction
from viewfold.features.cnn import Cnn
from viewfold.features.descriptors import Custom, DepthHog, Hog, PaperHog, RawPixels, Rgbd, Surface, Vfh
from viewfold.features.dinov2 import Dinov2
from viewfold.features.parts import PartGrid

__all__ = [
    "Block",
    "Cnn",
    "Custom",
    "DepthHog",
    "Descriptor",
    "Dinov2",
    "Hog",
    "PaperHog",
    "RawPixels",
    "Rgbd",
    "Surface",
    "Vfh",
]

__getattr__ = lazy_loader.attach(__name__, ["vfh"])[0]

Modalities = Literal["colour", "depth", "both"]
type Features = str | Descriptor | FeatureFunction

DESCRIPTORS: list[type[Descriptor]] = [Hog, PaperHog, RawPixels, Cnn, Dinov2, Surface, DepthHog, Vfh]
"""Those that `features` can name."""
UNNAMED_DESCRIPTORS: list[type[Descriptor]] = [Custom, PartGrid, Rgbd]  # The others that a model file can hold.


class DefaultFeatures(NamedTuple):
    """What a method is fitted to where the user does not choose."""

    colour: str = "hog"
    depth: str = "surface"
    depth_weight: float = 1.0


def create_descriptor(features: Features) -> Descriptor:
    if isinstance(features, Descriptor):
        return features.pin_weights()
    if callable(features):
        return Custom.of(features)
    name, has_argument, argument = str(features).partition(":")
    for cls in DESCRIPTORS:
        if cls.name == name and (descriptor := cls.from_argument(argument) if has_argument else cls()):
            return descriptor.pin_weights()
    names = ", ".join(cls.name for cls in DESCRIPTORS)
    others = "a pair such as hog+vfh, dinov2:<hub name or directory>, or a function"
    raise InputError(f"features is {features!r}; expected {names}, {others}.")


def select_descriptor(
    features: Features | None,
    modalities: Modalities | None,
    has_colour: bool,
    has_depth: bool,
    defaults: DefaultFeatures = DefaultFeatures(),
) -> Descriptor:
    """Complete the user's choice. has_colour, has_depth: whether every training view has that modality.

    By default both are used where present, but a depth descriptor alone, or a colour descriptor that is given as an
    object or a function, excludes the other modality.
    """
    if modalities not in (None, *get_args(Modalities)):
        raise InputError(f"modalities is {modalities!r}; expected colour, depth or both.")
    colour, depth = _split_features(features)
    if modalities is None:
        uses_depth = depth is not None or (has_depth and not callable(features))
        uses_colour = colour is not None or (has_colour and depth is None)
        modalities = "colour" if not uses_depth else "both" if uses_colour else "depth"
    if (modalities == "colour" and depth) or (modalities == "depth" and colour is not None):
        raise InputError(f"the features are not of {modalities} alone; choose other features or modalities.")
    if modalities == "colour":
        return create_descriptor(colour or defaults.colour)
    colour = None if modalities == "depth" else create_descriptor(colour or defaults.colour)
    if isinstance(features, Rgbd):
        return replace(features, colour=colour)
    return Rgbd(colour, depth or create_descriptor(defaults.depth), defaults.depth_weight)


def _split_features(features: Features | None) -> tuple[Features | None, Descriptor | None]:
    """Return the colour part and the depth part."""
    if isinstance(features, Rgbd):
        return features.colour, features.depth
    if isinstance(features, Descriptor) and "depth" in features.modalities:
        return None, features
    if isinstance(features, str):
        first, _, last = features.rpartition("+")
        for descriptor in (cls() for cls in DESCRIPTORS if cls.name == last):
            if "depth" in descriptor.modalities:
                return first or None, descriptor
    return features, None
