"""How the model answers labelled test data: its figures, and the failing images with their reasons."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import chain, zip_longest
from typing import Any

from viewfold import metrics
from viewfold.core.parallel import Progress
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.evaluation.bop_poses import evaluate_poses
from viewfold.evaluation.detections import match_detections
from viewfold.evaluation.protocols import read_test_views
from viewfold.evaluation.runner import Prediction, Runner
from viewfold.evaluation.saved_model import classify_outcome, predict_test_views
from viewfold.imaging.cropping import crop_at_image_scale, limit_size, resize_image
from viewfold.imaging.drawing import visualise_frame
from viewfold.io.frames import read_frame
from viewfold.io.html import encode_data_url
from viewfold.pipeline.listed_views import Label
from viewfold.pipeline.listing import SourceLocator
from viewfold.pipeline.model import Model
from viewfold.sources import Data
from viewfold.sources.bop import is_bop

FAILURES = "wrong", "unknown", "wrong pose", "untrained accepted"
_MAX_SHOWN_FAILURES = 48
_IMAGE_SIDE_PX = 200


def summarise_test_results(model: Model, data: Data, progress: Progress) -> dict[str, Any]:
    views = read_test_views(data, model)
    locator = SourceLocator(data, views)
    indices = {id(view): index for index, view in enumerate(views)}

    def summarise_predictions(predictions: Sequence[Prediction], labelled: Sequence[View]) -> dict[str, Any]:
        sources = [str(locator.locate_view(indices[id(view)], view)) for view in labelled]
        return _summarise_predictions(model, predictions, sources)

    [predictions] = predict_test_views(model, views, Runner(progress=progress))
    results: dict[str, Any] = {"crops": summarise_predictions(predictions, views), "frames": None, "poses": None}
    if model.finder and (frames := list(match_detections(model, views, progress))):
        found = [prediction for frame in frames for prediction in frame.predictions]
        results["frames"] = summarise_predictions(found, [prediction.view for prediction in found])
        results["frames"] |= {"n_frames": len(frames), "n_unmatched": sum(frame.unmatched_count for frame in frames)}
    if model.finder and model.pose_estimator.is_metric and isinstance(data, str | os.PathLike) and is_bop(data):
        results["poses"] = evaluate_poses(model, data, "test", True, True, None, progress)
    return results


def _summarise_predictions(model: Model, predictions: Sequence[Prediction], sources: list[str]) -> dict[str, Any]:
    outcomes: list[str] = [classify_outcome(model.label_map, prediction) for prediction in predictions]
    # A new instance's zero of azimuth is its own, so only the poses of trained instances are compared.
    named = [row for row, each in enumerate(predictions) if outcomes[row] == "correct" and each.is_instance_trained]
    named = named if model.label_map.space.has_pose else []
    pairs = [predictions[row].view for row in named], [predictions[row].answer for row in named]
    errors_deg = metrics.compute_pose_errors_deg(*pairs, up_to_symmetry=True)
    large_errors_deg = {}
    for row, error_deg in zip(named, errors_deg, strict=True):
        if metrics.is_over(error_deg, metrics.LARGE_ERROR_DEG):
            outcomes[row], large_errors_deg[row] = "wrong pose", error_deg
    failures = []
    for row in _select_failures(predictions, outcomes):
        view, answer, _ = predictions[row]
        failure = {"outcome": outcomes[row], "source": sources[row], "label": _format_label(view)}
        failure["reason"] = _explain_failure(answer, large_errors_deg.get(row))
        failures.append(failure | {"image": _encode_view(view), "answered": _encode_answer(model, answer)})
    counts = Counter(outcomes)
    return {
        "n_views": len(outcomes) - counts["unlabelled"],
        "n_failures": sum(counts[outcome] for outcome in FAILURES),
        "counts": dict(counts),
        "pose_scores": asdict(metrics.score(*pairs, up_to_symmetry=True)),
        "failures": failures,
    }


def _select_failures(predictions: Sequence[Prediction], outcomes: list[str]) -> list[int]:
    """Take one of each outcome and instance in turn, so that no common failure crowds out the others."""

    def interleave(groups: Iterable[list[int]]) -> list[int]:
        return [row for row in chain.from_iterable(zip_longest(*groups)) if row is not None]

    rows: dict[str, dict[str | None, list[int]]] = {outcome: defaultdict(list) for outcome in FAILURES}
    for row, outcome in enumerate(outcomes):
        if outcome in rows:
            rows[outcome][predictions[row].view.instance].append(row)
    return interleave(interleave(by_instance.values()) for by_instance in rows.values())[:_MAX_SHOWN_FAILURES]


def _format_label(view: View) -> str:
    return str(Label.from_fields(replace(view, instance=view.instance or view.category)))


def _explain_failure(answer: Answer, error_deg: float | None) -> str:
    if answer.reason:
        return f"The reason: {answer.reason}."
    return f"The answer is {answer}." + ("" if error_deg is None else f" That is {error_deg:.0f}° from the label.")


def _encode_view(view: View) -> str:
    image = crop_at_image_scale(visualise_frame(read_frame(view)), view.box)
    return encode_data_url(resize_image(image, *limit_size(image.shape[1::-1], _IMAGE_SIDE_PX)))


def _encode_answer(model: Model, answer: Answer) -> str | None:
    """Return the trained object at the answer's pose, if the model stores images of it."""
    keyframes = model.stored_views
    if answer.instance is None or keyframes is None:
        return None
    if not all(len(keyframes.get_capture_rows(capture)) for capture in model.label_map.find_captures(answer.instance)):
        return None
    image = model.render(answer.instance, answer.azimuth_deg, answer.elevation_deg, answer.roll_deg)
    return encode_data_url(resize_image(image, *limit_size(image.shape[1::-1], _IMAGE_SIDE_PX)))
