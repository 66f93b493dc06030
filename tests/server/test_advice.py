"""The advice for `unknown` answers."""

from viewfold import Answer
from viewfold.pipeline.decisions import REASONS
from viewfold.pipeline.sizes import ObjectSize
from viewfold.server.advice import suggest_next_step


def test_each_reason_has_its_own_advice():
    reasons = [*REASONS.values(), "no object was located", "it is cut off by the frame"]
    reasons.append(ObjectSize(0.1, 0.11, "m").find_mismatch("van", 0.5, False))
    advice = {suggest_next_step(Answer(None, "unknown", reason=reason)) for reason in reasons}
    assert len(advice - {None}) == len(reasons)


def test_named_object_needs_no_advice():
    assert suggest_next_step(Answer(None, "known", "van")) is None
