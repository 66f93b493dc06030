"""Answer again with other boxes, when the box that came with a query does not suit the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from viewfold.core.arrays import Floats
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.methods.base import CalibratedMethod
from viewfold.pipeline.extraction import FeatureExtractor, Observation

_CONVENTIONAL_BOX_ERROR_RATE = 0.05  # How often a box with the one shape of all training boxes has another scale.


@dataclass(frozen=True)
class BoxSearch:
    extractor: FeatureExtractor
    method: CalibratedMethod
    threshold: float  # The minimum familiarity of a known instance.
    answer_queries: Callable[[list[Observation], Floats], list[Answer]]

    def improve_answer(self, view: View, answer: Answer) -> Answer:
        """Return the most familiar answer for the other boxes, if that is convincing, and else `answer`."""
        if view.box is None or not self._is_box_suspect(answer) or self._has_ignored_images():
            return answer
        if not (observed := self.extractor.observe_other_boxes(view)):
            return answer
        answers = self.answer_queries(*self.extractor.describe_crops(observed))
        best = max([answer, *answers], key=lambda each: each.familiarity or 0)
        # Each box is another chance for an untrained object to match, so the odds must be as many times higher. The
        # answer does not include this penalty, so that its box alone reproduces it.
        framing = self.extractor.framing
        is_conventional = framing.aspect_ratio is not None and framing.admits_shape(view.box[2:])
        penalty = math.log(len(answers) / (_CONVENTIONAL_BOX_ERROR_RATE if is_conventional else 1))
        return best if (best.familiarity or 0) >= self.threshold + penalty else answer

    def _is_box_suspect(self, answer: Answer) -> bool:
        if answer.box is None or answer.familiarity is None:
            return False
        is_rejected = answer.familiarity < self.threshold and answer.status != "similar"
        return is_rejected or not self.extractor.framing.admits_shape(answer.box[2:])

    def _has_ignored_images(self) -> bool:
        """The method rejects the user's images only as they were framed, so another box could get them named."""
        return self.method.recalibration.ignored_count > 0
