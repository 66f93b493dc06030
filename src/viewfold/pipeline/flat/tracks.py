"""The identity of each flat part over a sequence of frames."""

from dataclasses import dataclass

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.results import Answer
from viewfold.detection.learned.boxes import convert_to_corners
from viewfold.pipeline.association import MAX_MISSED_FRAMES, associate_boxes


@dataclass
class _Track:
    track_id: int
    instance: str | None
    corners: Floats
    missed_count: int = 0


class PartTracks:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._last_id = 0

    def update(self, answers: list[Answer]) -> None:
        """Give one frame's answers their track ids."""
        corners = [convert_to_corners(answer.box or (0, 0, 0, 0)) for answer in answers]
        is_compatible = np.array([[answer.instance == each.instance for each in self._tracks] for answer in answers])
        earlier = associate_boxes(corners, [track.corners for track in self._tracks], is_compatible)
        for track in self._tracks:
            track.missed_count += 1
        for row, answer in enumerate(answers):
            if row not in earlier:
                self._last_id += 1
                self._tracks.append(_Track(self._last_id, answer.instance, corners[row]))
            track = self._tracks[earlier.get(row, -1)]
            answer.track_id, track.corners, track.missed_count = track.track_id, corners[row], 0
        self._tracks = [track for track in self._tracks if track.missed_count <= MAX_MISSED_FRAMES]
