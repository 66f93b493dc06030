"""What an in-plane model holds: one photo for each capture. All else is derived when it is first needed."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError
from viewfold.core.results import Hypotheses
from viewfold.inspection.photos import PartPhoto
from viewfold.inspection.plane import Rectifier
from viewfold.methods.base import Method

if TYPE_CHECKING:
    from viewfold.inspection.matcher import PartMatcher

_MAX_CACHED_COUNT = 4
_cache_lock = threading.Lock()


class RectifiedParts(NamedTuple):
    rectifier: Rectifier  # It caches its maps.
    matcher: PartMatcher
    references_px: Floats  # Each part's reference point, from its centroid.


@dataclass(frozen=True, eq=False)
class FlatParts(Method):
    name = "in-plane"

    photos: tuple[PartPhoto, ...]
    _cache: dict[Any, RectifiedParts] = field(default_factory=dict, init=False, repr=False)

    @property
    def statuses(self) -> list[str]:
        return ["known", "unknown"]

    def estimate(self, descriptors: Floats, threshold: float = 0.0) -> Hypotheses:
        raise InputError("an in-plane model matches edges, not descriptors; give it images.")

    def prepare_parts(self, rectifier: Rectifier | None = None) -> RectifiedParts:
        """Return the templates as `rectifier` shows the parts; by default as they were photographed."""
        key = None if rectifier is None or rectifier.is_identity else rectifier
        with _cache_lock:
            if key not in self._cache:
                if len(self._cache) == _MAX_CACHED_COUNT:
                    self._cache.clear()
                self._cache[key] = self._rectify_parts(key or Rectifier(None, None, (1, 1)))
            parts = self._cache[key]
        return parts._replace(rectifier=rectifier) if rectifier and key is None else parts

    def summarise_photos(self) -> list[dict[str, Any]]:
        """Return each capture's own entries for `Model.info`."""
        templates = self.prepare_parts().matcher.templates
        rows = []
        for photo, template in zip(self.photos, templates, strict=False):
            reference_px = photo.reference_px or (template.centroid_px + photo.origin_px).tolist()
            row = {"symmetry": template.symmetry, "diameter_px": round(template.diameter_px)}
            rows.append(row | {"reference_px": [round(each, 2) for each in reference_px]})
        return rows

    def _rectify_parts(self, rectifier: Rectifier) -> RectifiedParts:
        from viewfold.inspection.matcher import PartMatcher  # Numba is slow to import.
        from viewfold.inspection.templates import Template

        templates, references_px = [], np.zeros((len(self.photos), 2))
        for index, photo in enumerate(self.photos):
            image, coverage, origin_px = rectifier.rectify_photo(photo)
            templates.append(Template.from_image(image, coverage))
            if photo.reference_px:
                [reference_px] = rectifier.convert_from_frame(np.array([photo.reference_px]))
                references_px[index] = reference_px - origin_px - templates[-1].centroid_px
        return RectifiedParts(rectifier, PartMatcher(templates), references_px)
