"""Measure the answers that `predict` gives with a saved model: correct, wrong and unknown."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from viewfold import splits
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import split_batches
from viewfold.core.poses import ANGLE_NAMES, get_pose
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.evaluation.rows import Row, score_all, score_groups, score_names
from viewfold.evaluation.runner import Prediction, Runner
from viewfold.metrics import compute_mean
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.model import Model
from viewfold.pipeline.queries import get_view_name
from viewfold.pipeline.tracking import vote_on_segments
from viewfold.sources.labels import label_views

type Outcome = Literal["correct", "wrong", "unknown", "untrained accepted", "untrained rejected", "unlabelled"]

_NO_POSE_LABELS: dict[str, Any] = dict.fromkeys((*ANGLE_NAMES, "quaternion_wxyz"))
_VIEWS_PER_BATCH = 2048


def evaluate_model(
    model: Model, views: list[View], runner: Runner, closed_set: bool, cautions: Sequence[float], lists_failures: bool
) -> list[Row]:
    """Return rows for each caution: of metrics or, if `lists_failures`, one for each view that fails."""
    label_map = model.label_map
    rows = []
    results = predict_test_views(model, views, runner, closed_set, cautions)
    for caution, predictions in zip(cautions, results, strict=True):
        labels: Row = {"caution": caution if len(cautions) > 1 else None}
        if lists_failures:
            listed = _select_nameable(label_map, predictions) if closed_set else predictions
            rows += [labels | row for row in _describe_failures(label_map, listed)]
        else:
            labels = {"method": model.method.name, "features": model.info()["features"]} | labels
            score = score_all if closed_set else partial(_score_open_set, label_map)
            rows += [labels | row for row in score_groups(predictions, score, runner.by_category)]
    return rows


def predict_test_views(
    model: Model, views: list[View], runner: Runner, closed_set: bool = False, cautions: Sequence[float] = (0.5,)
) -> list[list[Prediction]]:
    """Check the labels, and return the predictions at each caution."""
    if not model.label_map.space.has_pose:
        views = [replace(view, **_NO_POSE_LABELS) for view in views]
    _check_query_labels(views, model.label_map)
    instances = set(model.label_map.instances)
    return [
        [Prediction(view, answer, view.instance in instances) for view, answer in zip(views, answers, strict=True)]
        for answers in _answer_views(model, views, runner, closed_set, cautions)
    ]


def _answer_views(
    model: Model, views: list[View], runner: Runner, closed_set: bool, cautions: Sequence[float]
) -> list[list[Answer]]:
    """Return the answers at each caution. An image without a box is described once for all of them."""
    policies = [model.create_policy(closed_set, caution) for caution in cautions]
    if model.method.segment_frames:
        answers = list(vote_on_segments(model, views, policies[0]))
        _check_errors(answers)
        return [answers] * len(cautions)
    results: list[list[Answer]] = [[] for _ in cautions]
    for batch in split_batches(len(views), _VIEWS_PER_BATCH):
        # Whether a box is reframed depends on the caution.
        if model.flat_parts or any(view.box is not None for view in views[batch]):
            for answers, caution in zip(results, cautions, strict=True):
                answers += model.answers(views[batch], closed_set=closed_set, caution=caution, executor=runner.executor)
        else:
            descriptors = model.describe(views[batch], executor=runner.executor)
            rays = model.find_rays(views[batch], runner.executor)
            for answers, policy in zip(results, policies, strict=True):
                answers += model.answer_descriptors(descriptors, rays, policy)
        _check_errors(results[0][batch])
        runner.progress("Evaluating", batch.stop, len(views))
    return results


def _check_errors(answers: Sequence[Answer]) -> None:
    if error := next((answer.error for answer in answers if answer.error), None):
        raise InputError(error)


def classify_outcome(label_map: LabelMap, prediction: Prediction) -> Outcome:
    """A trained instance must be named, a new one of a trained category `similar`, and any other `unknown`."""
    view, answer, is_instance_trained = prediction
    if is_instance_trained:
        if answer.instance is not None:
            return "correct" if answer.instance == view.instance else "wrong"
        categories = (capture.category for capture in label_map.captures if capture.instance == view.instance)
        return "unknown" if answer.category in (None, next(categories)) else "wrong"
    if view.category and label_map.has_category(view.category):
        if answer.status == "unknown":
            return "unknown"
        is_misnamed = view.instance and answer.instance  # A view without an instance label may show a trained one.
        return "correct" if answer.category == view.category and not is_misnamed else "wrong"
    if not (view.instance or view.category):
        return "unlabelled"
    return "untrained rejected" if answer.status == "unknown" else "untrained accepted"


def _score_open_set(label_map: LabelMap, predictions: Sequence[Prediction]) -> Row:
    outcomes = np.array([classify_outcome(label_map, prediction) for prediction in predictions])

    def compute_rate_pct(outcome: Outcome, *population: Outcome) -> float | None:
        return compute_mean(np.where(outcomes[np.isin(outcomes, population)] == outcome, 100.0, 0))

    nameable: tuple[Outcome, ...] = ("correct", "wrong", "unknown")
    row: Row = {f"{outcome}_pct": compute_rate_pct(outcome, *nameable) for outcome in nameable}
    row["untrained_accepted_pct"] = compute_rate_pct("untrained accepted", "untrained accepted", "untrained rejected")
    row["n_unlabelled"] = int(np.count_nonzero(outcomes == "unlabelled")) or None
    predictions = _select_nameable(label_map, predictions)
    # An `unknown` answer has no pose, so pose errors cover the answers that have one.
    answered = [prediction for prediction in predictions if prediction.answer.status != "unknown"]
    return row | (score_all(answered) if answered else {}) | score_names(predictions)


def _select_nameable(label_map: LabelMap, predictions: Sequence[Prediction]) -> list[Prediction]:
    """Leave out untrained objects, whose names and pose frames the model cannot know."""
    untrained = ("untrained accepted", "untrained rejected")
    return [prediction for prediction in predictions if classify_outcome(label_map, prediction) not in untrained]


def _describe_failures(label_map: LabelMap, predictions: Sequence[Prediction]) -> Iterator[Row]:
    for prediction in predictions:
        if (outcome := classify_outcome(label_map, prediction)) in ("wrong", "unknown", "untrained accepted"):
            view, answer, _ = prediction
            row: Row = {"origin": view.origin, "image": get_view_name(view), "label": view.instance or view.category}
            yield row | {
                "outcome": outcome,
                "status": answer.status,
                "answer": answer.instance or answer.category,
                "familiarity": answer.familiarity,
            }


def _check_query_labels(views: list[View], label_map: LabelMap) -> None:
    """Validate the labels as `fit` does, and against the model's. A view may lack an instance or a pose."""
    space = label_map.space
    instances = set(label_map.instances)
    spellings = {name.casefold(): name for name in instances}
    for view in views:
        origin = view.origin or "a view"
        if (view_space := get_pose(view)[0]).has_pose and view_space is not space:
            problem = f"{origin}: its pose ({view_space}) is not of the model's kind ({space})"
            raise InputError(f"{problem}; give it the pose columns that the model was fitted with.")
        if view.instance and view.instance not in instances and (name := spellings.get(str(view.instance).casefold())):
            raise InputError(f"{origin}: {quote_text(view.instance)} is {quote_text(name)} in the model; spell it so.")
    has_pose = [get_pose(view)[0].has_pose for view in views]
    if not any(has_pose) and not any(view.instance or view.category for view in views):
        raise InputError("no view has a label to compare with; list the views in a manifest with an instance column.")
    named_views = [view if view.instance else replace(view, instance=f"\0{view.category}") for view in views]
    for group in filter(None, splits.partition_views(named_views, has_pose)):
        label_views(group)
