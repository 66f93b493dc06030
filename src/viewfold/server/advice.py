"""What a user of the page can try after an `unknown` answer."""

from viewfold.core.results import Answer, Rejection
from viewfold.pipeline.decisions import REASONS

_ADD = "If it is a trained object, add views like this one with `viewfold add`."
_DRAG = "Drag a box around the object."
# Each key is a part of a reason, since some reasons contain a name or a size. The first match applies.
_ADVICE_BY_REASON = {
    "no object was located": f"{_DRAG} Check that the background is the one that the model was trained on.",
    "cut off": "Move the object or the camera until the whole object is in the frame.",
    "mirror image": "Turn the part over.",
    "only depth": "Give the frame's depth and the camera's intrinsics.",
    "mm across": "If it is that object, check the depth scale and the intrinsics.",
    "times the size": "If it is that object, check the depth scale, the intrinsics and the mesh's units.",
    REASONS[Rejection.AMBIGUOUS]: "Show the side on which the objects differ, or move the camera closer.",
    REASONS[Rejection.IGNORED]: "If a trained object is there, drag a box around it.",
    REASONS[Rejection.UNTRAINED_POSE]: "If it is a trained mesh, fit the model with a wider range of poses.",
}


def suggest_next_step(answer: Answer) -> str | None:
    """Return None unless the answer is `unknown`."""
    if answer.status != "unknown":
        return None
    for part, advice in _ADVICE_BY_REASON.items():
        if part in (answer.reason or ""):
            return advice
    if answer.box is None:
        return f"{_DRAG} The whole image was used, so it must be cropped like the training views."
    return f"Check that the box fits one object. {_ADD}"
