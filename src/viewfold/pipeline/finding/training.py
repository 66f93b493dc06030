"""Fit a model's finder, and keep it current when the model is edited."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from viewfold.core.arrays import Bools, Floats, concatenate_tables, sample_indices, select_rows
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import Frame, View
from viewfold.detection.learned import training
from viewfold.detection.learned.composites import Compositor, LabelledImage
from viewfold.detection.learned.cutouts import Cutouts
from viewfold.detection.learned.detector import LearnedDetector
from viewfold.detection.learned.training import MIN_VISIBLE_FRACTION, DetectorTrainer, mine_site_negatives
from viewfold.detection.learned.verifier import INPUT_COUNT
from viewfold.features.backbone import Backbone
from viewfold.pipeline.finding.finder import CropFramings, Finder, SceneScore, ScoreSamples
from viewfold.pipeline.finding.matching import InstanceMatcher
from viewfold.pipeline.finding.materials import collect_materials, read_backgrounds
from viewfold.pipeline.finding.selection import Selector
from viewfold.pipeline.model import Model
from viewfold.pipeline.posing import PoseEstimator
from viewfold.pipeline.training_set import TrainingData

_NO_NEGATIVES = np.zeros((0, INPUT_COUNT), np.float16)
_MAX_STORED_NEGATIVES = 1500
_INITIAL_WEIGHTS = np.array([1.5, 1.0, 0.0])  # They select the candidates that the score is fitted to.
_MIN_INITIAL_LOG_ODDS = -4.0
_MIN_RIGHT_IOU = 0.5
_MOSTLY_VISIBLE_FRACTION = 0.7


def fit_finder(
    model: Model, data: TrainingData, backbone: Backbone, backgrounds: Sequence[View], progress: Progress
) -> Finder:
    """model: fitted to `data`, and so far without a finder."""
    cutouts, framings, frames = collect_materials(data, progress)
    frames += read_backgrounds(backgrounds)
    finder = _train(model, backbone, Cutouts.from_rows(cutouts), framings, frames, progress)
    return replace(finder, frame_negatives=mine_site_negatives(finder.detector, frames))


def add_to_finder(finder: Finder, model: Model, data: TrainingData, progress: Progress) -> Finder:
    """model: with the captures of `data` added."""
    cutouts, framings, frames = collect_materials(data, progress)
    all_cutouts = Cutouts.from_rows([*require_cutouts(finder, "add to it").list_rows(), *cutouts])
    trained = _retrain(
        replace(finder, cutouts=all_cutouts, framings=concatenate_tables([finder.framings, framings])),
        model,
        frames,
        progress,
    )
    negatives = _merge_negatives(trained.frame_negatives, mine_site_negatives(trained.detector, frames))
    return replace(trained, frame_negatives=negatives)


def remove_from_finder(finder: Finder, before: Model, after: Model, is_removed: Bools) -> Finder:
    """Removing whole instances needs no training: their classes stay, and so their objects are found and not named."""
    instances = before.label_map.get_capture_indices()[0]
    is_partial = np.isin(instances[is_removed], instances[~is_removed]).any()
    if is_partial:
        require_cutouts(finder, "remove a single capture from it")
    kept = [before.label_map.instances.index(name) for name in after.label_map.instances]
    reduced = replace(
        finder,
        detector=replace(finder.detector, instance_classes=finder.detector.instance_classes[kept]),
        score=select_rows(finder.score, np.array(kept)),
        framings=finder.framings.remove_captures(is_removed),
        cutouts=finder.cutouts and finder.cutouts.remove_captures(is_removed),
    )
    return _retrain(reduced, after, [], ignore_progress) if is_partial else reduced


def recalibrate_finder(
    finder: Finder, model: Model, ignored: Sequence[View], clear: bool, progress: Progress
) -> Finder:
    """Train again, with `ignored` as backgrounds. clear: without the images that were ignored before."""
    if not ignored and not (clear and len(finder.ignored_negatives)):
        return finder
    require_cutouts(finder, "teach it what to ignore")
    frames = read_backgrounds(ignored)
    earlier = _NO_NEGATIVES if clear else finder.ignored_negatives
    negatives = _merge_negatives(earlier, mine_site_negatives(finder.detector, frames))
    return _retrain(replace(finder, ignored_negatives=negatives), model, frames, progress)


def require_cutouts(finder: Finder, action: str) -> Cutouts:
    if finder.cutouts is None:
        raise InputError(f"the model has a detector but, with --no-views, no images, so one cannot {action}; refit it.")
    return finder.cutouts


def _retrain(finder: Finder, model: Model, frames: list[LabelledImage], progress: Progress) -> Finder:
    assert finder.cutouts
    negatives = finder.frame_negatives, finder.ignored_negatives
    old_count = len(finder.detector.instance_classes)
    return _train(
        model, finder.detector.backbone, finder.cutouts, finder.framings, frames, progress, negatives, old_count
    )


def _train(
    model: Model,
    backbone: Backbone,
    cutouts: Cutouts,
    framings: CropFramings,
    frames: list[LabelledImage],
    progress: Progress,
    negatives: tuple[Floats, Floats] = (_NO_NEGATIVES, _NO_NEGATIVES),
    first_new_instance: int = 0,
) -> Finder:
    """negatives: those of frames, then those of ignored images."""
    instances = model.label_map.get_capture_indices()[0][cutouts.captures]
    trainer = DetectorTrainer(
        backbone, Compositor(cutouts, instances, frames, model.label_map.space.has_pose), progress
    )
    detector, is_kept = trainer.fit(np.concatenate(negatives), first_new_instance)
    kept = (rows[mask] for rows, mask in zip(negatives, np.split(is_kept, [len(negatives[0])]), strict=True))
    matcher = InstanceMatcher(model.estimator, model.require_extractor(), framings)
    score = _fit_score(trainer, detector, matcher, PoseEstimator(model.label_map, model.shapes, backbone))
    return Finder(detector, framings, score, cutouts, *kept)


def _fit_score(
    trainer: DetectorTrainer, detector: LearnedDetector, matcher: InstanceMatcher, estimator: PoseEstimator
) -> SceneScore:
    """Fit it to the candidates in new composites."""
    instance_count = len(detector.instance_classes)
    initial_score = SceneScore(np.tile(_INITIAL_WEIGHTS, (instance_count, 1)), *np.zeros((3, instance_count)))
    selector = Selector(initial_score, matcher, estimator)

    def label_candidates(composite: LabelledImage, _: np.random.Generator) -> list[tuple[float, ...]]:
        proposals = detector.evaluate_pyramid(composite.image, trainer.compute_votes(detector.cell_head, composite))
        fractions = composite.compute_visible_fractions()
        rows: list[tuple[float, ...]] = []
        frame = Frame(composite.image, None, None, None)
        for candidate in selector.select_objects(frame, proposals, _MIN_INITIAL_LOG_ODDS):
            [region], [iou] = composite.match_boxes(candidate.proposal.corners[None])
            is_own = composite.classes[region] == candidate.instance + 1 and iou > 0
            if fractions[region] > MIN_VISIBLE_FRACTION or not is_own:
                rows.append(
                    (*candidate.evidence, candidate.instance, is_own and iou >= _MIN_RIGHT_IOU, fractions[region])
                )
        return rows

    parts = trainer.map_composites(
        "Calibrating the detector", training.BUDGET.score_composite_count, 3, label_candidates
    )
    *evidence, instances, is_right, fractions = np.reshape(list(chain.from_iterable(parts)), (-1, 6)).T
    votes, log_odds, matches = evidence
    is_visible = fractions > _MOSTLY_VISIBLE_FRACTION
    samples = ScoreSamples(votes, log_odds, matches, instances.astype(int), is_right > 0, is_visible)
    return SceneScore.fit(samples, np.isin(np.arange(instance_count), list(estimator.head_captures)))


def _merge_negatives(earlier: Floats, new: Floats) -> Floats:
    return np.concatenate([earlier[sample_indices(len(earlier), _MAX_STORED_NEGATIVES - len(new))], new])
