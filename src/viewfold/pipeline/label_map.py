"""The user's names, and zeros of azimuth, for what a method knows by index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError, quote_text
from viewfold.core.poses import PoseSpace
from viewfold.pipeline.listed_views import ListedView
from viewfold.pipeline.reference_view import ReferenceView
from viewfold.pipeline.sizes import ObjectSize


@dataclass(frozen=True)
class Capture:
    """What one manifold was learned from: a capture, or several that their pose labels distinguish."""

    instance: str
    category: str | None
    view_count: int
    names: tuple[str, ...]  # None, one, or the capture's name at each of the landmarks.
    landmarks: Floats | None = None
    elevation_deg: float | None = None
    """Set if all its views have one elevation. They then say nothing of any other, so answers repeat it."""
    azimuth_offset_deg: float = 0.0  # Added to the method's azimuths, once the user has set a zero.
    size: ObjectSize | None = None
    up_axis: str | None = None  # If it was rendered from a mesh: the file's axis that was taken as up.
    azimuth_uncertainty_deg: float = 0.0  # Its training azimuths are this close, nine times in ten.
    listed_views: tuple[ListedView, ...] = ()  # Suspects first.

    def find_name(self, space: PoseSpace, pose: Floats) -> str | None:
        if self.landmarks is None:
            return self.names[0] if self.names else None
        return self.names[space.compute_chords(pose[None], self.landmarks).argmin()]


@dataclass(frozen=True)
class Category:
    label: str
    azimuth_offset_deg: float = 0.0
    elevation_deg: ClassVar[None] = None


@dataclass(frozen=True)
class LabelMap:
    space: PoseSpace
    captures: tuple[Capture, ...] = ()
    categories: tuple[Category, ...] = ()
    reference: ReferenceView = field(default_factory=ReferenceView)

    @property
    def instances(self) -> list[str]:
        return list(self._first_captures)

    def has_category(self, label: str) -> bool:
        return any(category.label == label for category in self.categories)

    def get_category_label(self, index: int) -> str | None:
        return self.categories[index].label if index >= 0 else None

    def get_azimuth_offset_deg(self, instance: str | None, category: str | None) -> float:
        """Return the instance's offset; for an untrained instance, its category's."""
        if instance in self._first_captures:
            return self._first_captures[instance].azimuth_offset_deg
        return next((each.azimuth_offset_deg for each in self.categories if each.label == category), 0.0)

    def add_label_uncertainty_deg(self, uncertainty_deg: float, capture: int, category: int) -> float:
        """Combine a method's radius with that of the training azimuths of `capture` or, if that is -1, `category`."""
        if capture >= 0:
            label_deg = self.captures[capture].azimuth_uncertainty_deg
        else:
            label_deg = self._category_uncertainties_deg.get(self.get_category_label(category), 0.0)
        radius_deg = math.hypot(uncertainty_deg, label_deg)
        return 180.0 if radius_deg > 180 else radius_deg  # NaN, for no estimate, is kept.

    def find_captures(self, name: str) -> list[int]:
        """name: an instance, or "instance@capture"."""
        indexed = list(enumerate(self.captures))
        found = [index for index, each in indexed if each.instance == name]
        found = found or [
            index for index, each in indexed if name in (f"{each.instance}@{part}" for part in each.names)
        ]
        if not found and self.has_category(name):
            raise InputError(f"{quote_text(name)} is a category; name its instances, which `viewfold info` lists.")
        if not found:
            raise InputError(f"{quote_text(name)} is not in the model; `viewfold info` lists what is.")
        return found

    def get_capture_indices(self) -> tuple[Ints, Ints]:
        """Return each capture's instance and category (-1 for none), as methods index them."""
        instances = {name: index for index, name in enumerate(self.instances)}
        categories: dict[str | None, int] = {category.label: index for index, category in enumerate(self.categories)}
        return (
            np.array([instances[capture.instance] for capture in self.captures]),
            np.array([categories.get(capture.category, -1) for capture in self.captures]),
        )

    def add_captures(self, captures: Sequence[Capture], category_labels: Sequence[str]) -> LabelMap:
        """Append captures. Each takes the zero of azimuth of its instance or category."""
        added = []
        for capture in captures:
            self._check_is_new(capture)
            added.append(
                replace(capture, azimuth_offset_deg=self.get_azimuth_offset_deg(capture.instance, capture.category))
            )
        categories = [Category(label) for label in category_labels if not self.has_category(label)]
        return replace(self, captures=(*self.captures, *added), categories=(*self.categories, *categories))

    def _check_is_new(self, capture: Capture) -> None:
        name = quote_text(capture.instance)
        for other in (other for other in self.captures if other.instance == capture.instance):
            if other.category != capture.category:
                raise InputError(f"{name} is in the model under another category; give it the same, or none.")
            if shared_names := set(other.names) & set(capture.names):
                label = quote_text(f"{capture.instance}@{min(shared_names)}")
                raise InputError(f"{label} is in the model already; remove it first, or use another NAME@CAPTURE.")
            if not (other.names or capture.names):
                raise InputError(f"{name} is in the model already; remove it first, or name this one NAME@CAPTURE.")

    @cached_property
    def _category_uncertainties_deg(self) -> dict[str | None, float]:
        """The RMS over each category's captures. Similar objects have similar errors, so they do not average out."""
        members: dict[str | None, list[float]] = {}
        for capture in self.captures:
            members.setdefault(capture.category, []).append(capture.azimuth_uncertainty_deg)
        return {label: math.hypot(*radii_deg) / math.sqrt(len(radii_deg)) for label, radii_deg in members.items()}

    @cached_property
    def _first_captures(self) -> dict[str, Capture]:
        """By instance, in order."""
        captures: dict[str, Capture] = {}
        for capture in self.captures:
            captures.setdefault(capture.instance, capture)
        return captures
