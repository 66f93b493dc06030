"""The training views that the model lists by name, each beside the images expected at its label and at its answer."""

from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.io.html import encode_data_url
from viewfold.pipeline.interpolation import ViewInterpolator
from viewfold.pipeline.keyframes import Keyframes
from viewfold.pipeline.listed_views import ListedView, ListingKind
from viewfold.pipeline.listing import MAX_WORST_VIEWS
from viewfold.pipeline.model import Model

_MAX_ILLUSTRATED_VIEWS = 24
_IMAGE_SIDE_PX = 160


def describe_listed_views(model: Model, kind: ListingKind) -> list[dict[str, Any]]:
    """Return the worst view first."""
    pairs = [
        (capture, listed)
        for capture, each in enumerate(model.label_map.captures)
        for listed in each.listed_views
        if listed.kind == kind
    ]
    pairs.sort(key=lambda pair: -pair[1].score)
    descriptions = []
    for rank, (capture, listed) in enumerate(pairs if kind == "suspect" else pairs[:MAX_WORST_VIEWS]):
        description = {"capture": capture, "source": str(listed.source), "score": listed.score}
        description |= {"label": str(listed.label), "answer": str(listed.answer), "images": None}
        if model.stored_views and rank < _MAX_ILLUSTRATED_VIEWS:
            description["images"] = _render_images(model, model.stored_views, capture, listed)
        descriptions.append(description)
    return descriptions


def _render_images(model: Model, keyframes: Keyframes, capture: int, listed: ListedView) -> dict[str, Any] | None:
    own_row = keyframes.find_row(capture, listed.view)
    if own_row is None:
        return None
    label_map = model.label_map

    def render_without_view(source_capture: int, pose: Floats) -> str | None:
        rows: Ints = np.setdiff1d(keyframes.get_capture_rows(source_capture), own_row)
        if not len(rows):
            return None
        interpolator = ViewInterpolator(label_map.space, keyframes, rows, _IMAGE_SIDE_PX)
        return encode_data_url(interpolator.interpolate_by_flow(pose))

    answer = listed.answer
    answered_captures = (  # None, if it was removed later.
        index
        for index, each in enumerate(label_map.captures)
        if each.instance == answer.instance and answer.capture in (each.names or [None])
    )
    answered = next(answered_captures, None)
    return {
        "view": encode_data_url(keyframes.decode_image(own_row)),
        "expected": render_without_view(capture, keyframes.poses[own_row]),
        "answered": None if answered is None else render_without_view(answered, np.array(listed.answer_pose)),
    }
