"""Match what a detector finds in whole frames to the labelled boxes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from viewfold.core.errors import InputError
from viewfold.core.geometry import compute_iou
from viewfold.core.parallel import Progress
from viewfold.core.results import Answer
from viewfold.core.views import View, add_origin
from viewfold.evaluation.runner import Prediction
from viewfold.pipeline.model import Model

_MIN_IOU = 0.5


class FrameResult(NamedTuple):
    predictions: list[Prediction]  # One for each labelled box.
    unmatched_count: int  # Of the named answers that match no labelled box.


def match_detections(model: Model, views: Sequence[View], progress: Progress) -> Iterator[FrameResult]:
    """Yield a result for each frame of the views that have a box. The detector is not shown the boxes."""
    frames = defaultdict(list)
    for view in views:
        if view.box is not None and view.image is not None:
            image_key = os.fspath(view.image) if isinstance(view.image, str | os.PathLike) else id(view.image)
            frames[image_key, view.time_s].append(view)
    instances = set(model.label_map.instances)
    for count, labelled in enumerate(frames.values(), 1):
        first = labelled[0]
        try:
            answers = model.find(replace(first, box=None, mask=None))
        except InputError as error:
            raise add_origin(error, first) from error
        predictions = [Prediction(view, _pop_match(view, answers), view.instance in instances) for view in labelled]
        progress("Detecting", count, len(frames))
        yield FrameResult(predictions, sum(answer.status != "unknown" for answer in answers))


def _pop_match(view: View, answers: list[Answer]) -> Answer:
    """Remove and return the first answer that overlaps the view's box. answers: most familiar first."""
    for index, answer in enumerate(answers):
        if view.box is not None and answer.box and compute_iou(answer.box, view.box) >= _MIN_IOU:
            return answers.pop(index)
    return Answer(None, "unknown", reason="the detector found nothing at its box")
