"""Answers together with the evidence that a person needs to check them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.poses import get_pose
from viewfold.core.results import Answer
from viewfold.core.views import Frame, View
from viewfold.imaging.cropping import crop_at_image_scale, limit_size, resize_image
from viewfold.imaging.depth import visualise_frame
from viewfold.imaging.drawing import draw_scene
from viewfold.io.frames import read_frame
from viewfold.io.html import encode_data_url
from viewfold.pipeline.model import Model
from viewfold.pipeline.synthesis import ViewSynthesiser
from viewfold.server.advice import suggest_next_step

_THUMBNAIL_PX = 384
_PREVIEW_PX = 960
_MAX_POSES = 1000


def explain_answer(model: Model, view: View, answer: Answer) -> dict[str, Any]:
    """Return the fields of `schemas.Explanation` as JSON values."""
    frame = read_frame(view)
    image = visualise_frame(frame)
    expected = posterior = None
    with suppress(InputError):  # The answer names no instance, or the model stores no view of it.
        request = View(instance=answer.instance, capture=answer.capture, **_get_crop_angles(model, view, answer))
        expected = _encode_image(ViewSynthesiser(model.label_map, model.stored_views).draw(request), _THUMBNAIL_PX)
    if answer.azimuth_deg is not None and answer.confidence is not None and model.calibrated_method:
        poses, probabilities = model.pose_posterior(replace(view, box=answer.box))
        top_indices = np.argsort(-probabilities)[:_MAX_POSES]
        angles_deg = model.label_map.space.to_angles(poses[top_indices]).round(2)
        posterior = np.column_stack([angles_deg, probabilities[top_indices]]).tolist()
    return {
        "answer": answer.as_dict(),
        "advice": suggest_next_step(answer),
        "seen": _encode_image(crop_at_image_scale(image, answer.box), _THUMBNAIL_PX),
        "expected": expected,
        "posterior": posterior,
        **_encode_preview(frame, draw_scene(frame, [answer]) if answer.contours_px else image),
    }


def explain_scene(model: Model, view: View, answers: list[Answer]) -> dict[str, Any]:
    """Return the fields of `schemas.SceneExplanation` as JSON values."""
    frame = read_frame(view)
    numbered = [replace(answer, track_id=answer.track_id or number) for number, answer in enumerate(answers, 1)]
    return {
        "model_id": model.id,
        "answers": [answer.as_dict() for answer in answers],
        "advice": list(map(suggest_next_step, answers)),
        **_encode_preview(frame, draw_scene(frame, numbered)),
    }


def _get_crop_angles(model: Model, view: View, answer: Answer) -> dict[str, Any]:
    """Return the angles at which the object, on the training views' ray, looks like the crop."""
    space, pose = get_pose(answer)
    if space is not model.label_map.space:
        return {}
    [pose] = model.label_map.reference.convert_from_camera(space, pose[None], model.find_rays([view]))
    return dict(zip(space.angle_names, space.to_angles(pose).tolist(), strict=True))


def _encode_preview(frame: Frame, preview: Pixels) -> dict[str, Any]:
    height, width = np.shape(frame.depth_m if frame.colour is None else frame.colour)[:2]  # type: ignore[arg-type]
    return {"preview": _encode_image(preview, _PREVIEW_PX), "frame_size": (width, height)}


def _encode_image(image: Pixels, max_size_px: int) -> str:
    return encode_data_url(resize_image(image, *limit_size(image.shape[1::-1], max_size_px)))
