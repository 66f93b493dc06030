"""What depth adds to a segment's name: its size can refute the name, or show that an earlier frame's still holds."""

import math
from typing import NamedTuple

from viewfold.pipeline.decisions import Decision
from viewfold.pipeline.label_map import Capture

_MAX_SIZE_CHANGE = 0.1  # A fraction, between two measurements of one object.


class Sighting(NamedTuple):
    """One segment of one frame."""

    decision: Decision
    best_match: Capture
    diameter_m: float
    height_m: float
    is_cut_off: bool
    reason: str | None = None  # Why its size made it `unknown`.

    def check_size(self) -> Sighting:
        """Return it as `unknown` if it cannot be the named instance. A new instance of a category may have any size."""
        size = self.best_match.size
        reason = size and size.find_mismatch(self.best_match.instance, self.diameter_m, self.is_cut_off)
        if self.decision.status != "known" or not reason:
            return self
        decision = self.decision._replace(status="unknown", has_instance=False, confidence=None)
        return self._replace(decision=decision, reason=reason)

    def is_same_object(self, other: Sighting) -> bool:
        """A track id does not show this, since an object that replaces a similar one takes its id."""
        pairs = (self.diameter_m, other.diameter_m), (self.height_m, other.height_m)
        has_same_size = all(math.isclose(*pair, rel_tol=_MAX_SIZE_CHANGE) for pair in pairs)
        return has_same_size and self.best_match.instance == other.best_match.instance


def select_known_sightings(previous: dict[int, Sighting], current: dict[int, Sighting]) -> dict[int, Sighting]:
    """Return, by track id, the last sighting that was `known` on its own evidence, if the object is still the same."""
    known = {}
    for track_id, sighting in current.items():
        if sighting.decision.status == "known":
            known[track_id] = sighting
        elif track_id in previous and previous[track_id].is_same_object(sighting):
            known[track_id] = previous[track_id]
    return known
