"""The fitted detector."""

from dataclasses import dataclass, field

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.errors import InputError
from viewfold.core.parallel import get_thread_count
from viewfold.core.results import Detection
from viewfold.core.views import Frame
from viewfold.detection.base import Detector
from viewfold.detection.learned import verifier
from viewfold.detection.learned.boxes import convert_to_box, convert_to_corners
from viewfold.detection.learned.masks import segment_detection
from viewfold.detection.learned.perceptron import Perceptron
from viewfold.detection.learned.voting import VotePyramid
from viewfold.features.backbone import Backbone


@dataclass(frozen=True, eq=False, kw_only=True)
class Proposal(Detection):
    """A box with its evidence for each instance. Proposals may overlap."""

    votes: Floats
    log_odds: Floats  # The verifier's.
    pyramid: VotePyramid | None = field(default=None, repr=False)

    @property
    def corners(self) -> Floats:
        assert self.box
        return convert_to_corners(self.box)


@dataclass(frozen=True, eq=False)
class LearnedDetector(Detector):
    name = "learned"

    backbone: Backbone
    cell_head: Perceptron
    box_head: Perceptron
    instance_classes: Ints  # The heads' class of each instance. A removed instance's class stays, and is never named.

    def detect(self, frame: Frame) -> list[Proposal]:
        return self.evaluate_boxes(frame, None)

    def evaluate_boxes(self, frame: Frame, corners: Floats | None) -> list[Proposal]:
        """Return a proposal for each of another detector's boxes or, given None, for each of this one's."""
        image = require_colour(frame)
        pyramid = VotePyramid.from_image(self.backbone, self.cell_head, image)
        return self.evaluate_pyramid(image, pyramid, corners, get_thread_count())

    def evaluate_pyramid(
        self, image: Pixels, pyramid: VotePyramid, corners: Floats | None = None, thread_count: int = 1
    ) -> list[Proposal]:
        corners, class_votes = pyramid.propose_boxes() if corners is None else (corners, pyramid.count_votes(corners))
        votes = class_votes[:, self.instance_classes]
        rows = zip(corners, votes, self.verify_boxes(image, corners, thread_count), strict=True)
        return [Proposal(convert_to_box(box), votes=vote, log_odds=odds, pyramid=pyramid) for box, vote, odds in rows]

    def verify_boxes(self, image: Pixels, corners: Floats, thread_count: int) -> Floats:
        """Return the verifier's log odds: (len(corners), instance_count)."""
        inputs = verifier.describe_boxes(self.backbone, image, corners, thread_count)
        return verifier.compute_log_odds(self.box_head, inputs)[:, self.instance_classes]

    def segment(self, frame: Frame, proposal: Proposal, instance: int) -> np.ndarray:
        """Return the mask of a proposal from `detect` or `evaluate_boxes`, as the given instance."""
        assert proposal.pyramid
        label = int(self.instance_classes[instance])
        level = proposal.pyramid.select_level(proposal.corners, label)
        return segment_detection(require_colour(frame), level, proposal.corners, label)


def require_colour(frame: Frame) -> Pixels:
    if frame.colour is None:
        raise InputError("there is only depth, and the model finds objects by colour; give a colour image.")
    return frame.colour
