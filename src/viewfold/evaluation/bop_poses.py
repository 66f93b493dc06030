"""BOP's localisation task: in each frame, the most familiar answers for each object are scored against the truth."""

import csv
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress
from viewfold.core.views import View, add_origin
from viewfold.evaluation.pose_errors import FRACTIONS, ScoredMesh
from viewfold.evaluation.rows import Row
from viewfold.io.atomic import replace_atomically
from viewfold.io.frames import read_frame
from viewfold.pipeline.model import Model
from viewfold.sources.bop import BopFrame, find_bop_models, format_bop_name, read_bop_frames, read_bop_mesh_facts
from viewfold.sources.meshes import read_surface

_CAUTION = 0.001  # The task says which objects are present, so every guess counts.
_MSPD_THRESHOLDS = np.arange(1, 11) * 5 / 640  # Of the image's width.
_RESULT_COLUMNS = "scene_id", "im_id", "obj_id", "score", "R", "t", "time"


class _Estimate(NamedTuple):
    score: float
    pose: Floats  # 3x4, in millimetres.


def evaluate_poses(
    model: Model,
    root: str | os.PathLike[str],
    split: str,
    uses_depth: bool,
    by_object: bool,
    results: str | os.PathLike[str] | None,
    progress: Progress,
) -> list[Row]:
    """Return the recalls over the objects that the model has. results: a new file for BOP's own tools."""
    if not (model.finder and model.pose_estimator.is_metric):
        raise InputError("BOP's poses need a detector and metric shapes; fit with --detect and --mesh-units mm.")
    instances = set(model.label_map.instances)
    meshes = {
        number: ScoredMesh(read_surface(find_bop_models(root) / f"{format_bop_name(number)}.ply", "z")[0], *facts)
        for number, facts in read_bop_mesh_facts(root).items()
        if format_bop_name(number) in instances
    }
    frames = [frame for frame in read_bop_frames(root, split) if frame.target_counts.keys() & meshes.keys()]
    if not frames:
        raise InputError(f"{Path(root, split)}: shows none of the model's objects; name them as BOP does, obj_000001.")
    recalls: dict[int, dict[str, list[float]]] = {number: defaultdict(list) for number in meshes}
    lines, durations_s = [], []
    for index, frame in enumerate(frames):
        try:
            pixels = read_frame(frame.view)
        except InputError as error:
            raise add_origin(error, frame.view) from error
        assert pixels.colour is not None and pixels.intrinsics
        # A data set's intrinsics are those of its images, which some have cropped.
        camera = replace(pixels.intrinsics, size=(pixels.colour.shape[1], pixels.colour.shape[0]))
        view = View(pixels.colour, depth=pixels.depth_m if uses_depth else None, intrinsics=camera)
        if not index:  # The first call loads and compiles.
            model.find(view)
        start_s = time.perf_counter()
        estimates = _estimate_poses(model, view, frame)
        durations_s.append(time.perf_counter() - start_s)
        for number in sorted(frame.target_counts.keys() & meshes.keys()):
            scored = _score_object(
                meshes[number], estimates[number], frame, number, replace(view, depth=pixels.depth_m)
            )
            for name, values in scored.items():
                recalls[number][name] += values
            lines += [_format_result(frame, number, estimate, durations_s[-1]) for estimate in estimates[number]]
        progress("Evaluating", index + 1, len(frames))
    if results is not None:
        with replace_atomically(results) as path, path.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([_RESULT_COLUMNS, *lines])
    rows = [
        _summarise_recalls(format_bop_name(number), [each]) for number, each in recalls.items() if each and by_object
    ]
    return [
        *rows,
        _summarise_recalls("all", list(recalls.values())) | {"frame_ms": 1000 * float(np.median(durations_s))},
    ]


def _estimate_poses(model: Model, view: View, frame: BopFrame) -> dict[int, list[_Estimate]]:
    """Return, for each target, as many of the most familiar answers as the frame has copies of it."""
    by_name = defaultdict(list)
    for answer in model.find(view, caution=_CAUTION):
        if answer.camera_from_object and answer.familiarity is not None:
            pose = np.array(answer.camera_from_object)[:3] * (1, 1, 1, 1000)
            by_name[answer.instance].append(_Estimate(answer.familiarity, pose))
    return {number: by_name[format_bop_name(number)][:count] for number, count in frame.target_counts.items()}


def _score_object(
    mesh: ScoredMesh, estimates: Sequence[_Estimate], frame: BopFrame, number: int, view: View
) -> dict[str, list[float]]:
    """Return each metric's recall, repeated for each target. view: with decoded pixels."""
    camera, count = convert_to_camera(view.intrinsics), frame.target_counts[number]
    assert camera.size
    truths = frame.get_target_poses(number)
    pairs = [(estimate.pose, truth) for estimate in estimates for truth in truths]
    errors: dict[str, tuple[list[Any], Floats, int]] = {
        "mssd": ([mesh.compute_mssd(*pair) for pair in pairs], FRACTIONS, 1),
        "mspd": ([mesh.compute_mspd(*pair, camera) for pair in pairs], _MSPD_THRESHOLDS * camera.size[0], 1),
    }
    if view.depth is not None:
        depth_mm = np.asarray(view.depth) * 1000
        errors["vsd"] = [mesh.compute_vsds(*pair, camera, depth_mm) for pair in pairs], FRACTIONS, len(FRACTIONS)
    recalls = {}
    for name, (values, thresholds, variant_count) in errors.items():
        matrices = np.moveaxis(np.reshape(values, (len(estimates), len(truths), variant_count)), 2, 0)
        match_counts = [_count_matches(matrix, threshold) for matrix in matrices for threshold in thresholds]
        recalls[name] = [float(np.mean(match_counts)) / count] * count
    return recalls


def _count_matches(errors: Floats, threshold: float) -> int:
    """Match each estimate, in order, to the nearest free truth. errors: (estimate_count, truth_count)."""
    is_matched = np.zeros(errors.shape[1], bool)
    for row in errors:
        free_errors = np.where(is_matched, np.inf, row)
        if free_errors.min(initial=np.inf) < threshold:
            is_matched[free_errors.argmin()] = True
    return int(is_matched.sum())


def _summarise_recalls(name: str, objects: Sequence[dict[str, list[float]]]) -> Row:
    values = {
        metric: [value for each in objects for value in each.get(metric, ())] for metric in ("mssd", "mspd", "vsd")
    }
    row: Row = {"object": name, "n_targets": len(values["mssd"])}
    row |= {f"{metric}_recall_pct": 100 * float(np.mean(each)) if each else None for metric, each in values.items()}
    return row | {"n_targets_with_depth": len(values["vsd"]) or None}


def _format_result(frame: BopFrame, number: int, estimate: _Estimate, duration_s: float) -> tuple[object, ...]:
    rotation, translation = (" ".join(f"{value:.8g}" for value in part.flat) for part in np.hsplit(estimate.pose, [3]))
    return frame.scene_id, frame.image_id, number, f"{estimate.score:.6g}", rotation, translation, f"{duration_s:.4f}"
