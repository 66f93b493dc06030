"""Learn flat parts from one photo of each face, and edit such a model."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from viewfold.core.arrays import Bools, convert_to_floats
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import Progress, map_in_threads
from viewfold.core.poses import CIRCLE
from viewfold.core.views import View, add_origin
from viewfold.detection.learned.detector import require_colour
from viewfold.imaging.cropping import compute_box_edges
from viewfold.inspection.photos import PartPhoto
from viewfold.io.frames import read_frame
from viewfold.io.video import is_video
from viewfold.methods.multimodal import Multimodal, Route
from viewfold.pipeline.flat.method import FlatParts
from viewfold.pipeline.label_map import Capture, LabelMap
from viewfold.pipeline.model import Model
from viewfold.sources import Data, read_views
from viewfold.sources.meshes import is_render

MAX_PHOTO_COUNT = 1000
_SAME_LOG_ODDS = 7.5  # Of one photo's match with another's template.


def learn_flat_parts(data: Data, model: Model | None, progress: Progress) -> Model:
    """Return a model of these parts, or `model` with them. A photo of a face that is learned already is left out."""
    views = [_name_view(view) for view in read_views(data)]
    label_map = model.label_map if model else LabelMap(CIRCLE)
    photos = list(model.require_flat_parts().photos) if model else []
    if not 0 < len(views) <= MAX_PHOTO_COUNT - len(photos):
        raise InputError(f"there are {len(views) + len(photos):,} photos; give 1 to {MAX_PHOTO_COUNT:,}, one a face.")
    progress("Learning parts", 0, len(views))
    new_photos = map_in_threads(_read_photo, views)
    instances = [*(capture.instance for capture in label_map.captures), *(str(view.instance) for view in views)]
    originals = _find_originals([*photos, *new_photos], len(photos))
    for index, (view, photo, original) in enumerate(zip(views, new_photos, originals, strict=True), 1):
        if original is None:
            label_map = label_map.add_captures(
                [_create_capture(view, label_map)], [view.category] if view.category else []
            )
            photos.append(photo)
        elif instances[original] != view.instance:
            problem = f"{quote_text(str(view.instance))} looks the same as {quote_text(instances[original])}"
            raise add_origin(InputError(f"{problem}; give both one name, or photograph them closer."), view)
        progress("Learning parts", index, len(views))
    return _create_model(label_map, photos)


def remove_flat_parts(model: Model, label_map: LabelMap, is_removed: Bools) -> Model:
    return _create_model(label_map, list(compress(model.require_flat_parts().photos, ~is_removed)))


def set_reference_point(model: Model, name: str, pixel: Sequence[float] | None) -> Model:
    """Answer the position of this pixel of a part's training photo; with None, of its centroid again.

    name: an instance with one photo, or "instance@capture".
    """
    photos = list(model.require_flat_parts().photos)
    index, *others = model.label_map.find_captures(name)
    if others:
        raise InputError(f"{quote_text(name)} has several photos; name one as INSTANCE@CAPTURE, as `info` lists them.")
    point = None if pixel is None else convert_to_floats(pixel)
    width, height = photos[index].size
    if point is not None and not (point.shape == (2,) and (point >= 0).all() and (point < (width, height)).all()):
        raise InputError(f"the reference point is {pixel!r}; expected x and y in the photo's {width}x{height} pixels.")
    photos[index] = replace(photos[index], reference_px=None if point is None else (point.item(0), point.item(1)))
    return _create_model(model.label_map, photos)


def _create_model(label_map: LabelMap, photos: Sequence[PartPhoto]) -> Model:
    return Model(label_map, Multimodal((Route(0, 0, FlatParts(tuple(photos))),)))


def _name_view(view: View) -> View:
    """A photo that is in no part's directory is named after its file."""
    if is_render(view) or is_video(view.image):
        raise add_origin(InputError("is a mesh or a video; --in-plane needs a photo of each part."), view)
    if view.instance is not None:
        return replace(view, instance=str(view.instance))
    if not isinstance(view.image, str | os.PathLike):
        raise add_origin(InputError("a view has no instance; name the part that it shows."), view)
    instance, _, capture = Path(view.image).stem.partition("@")
    return replace(view, instance=instance, capture=capture or None)


def _create_capture(view: View, label_map: LabelMap) -> Capture:
    """A further face is named after its file."""
    name = view.capture
    if name is None and view.instance in label_map.instances:
        is_file = isinstance(view.image, str | os.PathLike)
        name = Path(str(view.image)).stem if is_file else str(1 + len(label_map.find_captures(str(view.instance))))
    return Capture(str(view.instance), view.category, 1, (name,) if name else ())


def _read_photo(view: View) -> PartPhoto:
    from viewfold.inspection.templates import Template  # Numba is slow to import.

    try:
        frame = read_frame(replace(view, depth=None), with_mask=True)
        image = require_colour(frame)
        box = None if view.box is None else compute_box_edges(view.box, *image.shape[:2])
        photo = PartPhoto.from_image(image, frame.alpha, box)
        Template.from_image(photo.image, photo.coverage).extract_points(0)  # It rejects a part without edges.
        if not math.isfinite(view.azimuth_deg or 0):
            raise InputError(f"azimuth_deg is {view.azimuth_deg}; expected a finite number of degrees.")
    except InputError as error:
        raise add_origin(error, view) from error
    return replace(photo, azimuth_deg=float(view.azimuth_deg or 0))


def _find_originals(photos: Sequence[PartPhoto], start: int) -> list[int | None]:
    """Return, for each photo from `start`, the index of an earlier one that shows the same face."""
    matcher = FlatParts(tuple(photos)).prepare_parts().matcher

    def find_original(index: int) -> int | None:
        image = np.pad(photos[index].image, ((8, 8), (8, 8), (0, 0)), "edge")
        matches = matcher.list_matches(image)
        same = [each.index for each in matches if each.is_identical and each.log_odds > _SAME_LOG_ODDS]
        return min((other for other in same if other < index), default=None)

    return map_in_threads(find_original, range(start, len(photos)))
