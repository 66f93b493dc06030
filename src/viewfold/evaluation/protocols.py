"""`evaluate`, the protocols that suit any labelled views, and the registry of all protocols."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from viewfold import splits
from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import View
from viewfold.evaluation import paper_tables as paper
from viewfold.evaluation.clip_experiments import clip_experiments
from viewfold.evaluation.rows import Row, create_rows, score_all
from viewfold.evaluation.runner import Runner
from viewfold.evaluation.saved_model import evaluate_model
from viewfold.evaluation.synthesis_table import synthesis_table
from viewfold.features import Features, Modalities
from viewfold.io.atomic import check_replaceable
from viewfold.pipeline.fitting import fit
from viewfold.pipeline.model import Model, load
from viewfold.pipeline.trainers import MethodChoice
from viewfold.sources.bop import bop_photo_views, is_bop, read_bop_frames
from viewfold.sources.labels import label_views
from viewfold.sources.meshes import is_render
from viewfold.sources.reading import Data, Purpose, read_views_for
from viewfold.sources.turntable import is_whole_video

_VARIANTS = ("methods", "features", "modalities")
_FOLDS = (*_VARIANTS, "folds")
_ALL = (*_FOLDS, "by_category")


class Protocol(NamedTuple):
    run: Callable[[list[View], Runner], list[Row]] | None  # None for the one that reads whole frames.
    summary: str
    options: tuple[str, ...] = ()  # The parameters of `evaluate` that it accepts.


def evaluate(
    data: Data,
    protocol: str | None = None,
    *,
    model: Model | str | os.PathLike[str] | None = None,
    methods: Sequence[MethodChoice] | MethodChoice | None = None,
    features: Features | None = None,
    modalities: Sequence[Modalities] | Modalities | None = None,
    folds: int | None = None,
    by_category: bool = False,
    closed_set: bool = False,
    caution: Sequence[float] | float | None = None,
    failures: bool = False,
    split: str | None = None,
    results: str | os.PathLike[str] | None = None,
    executor: AnyExecutor | None = None,
    progress: Progress = ignore_progress,
) -> list[Row]:
    """Measure accuracy on labelled views. Return rows with the same keys, and None where a metric does not apply.

    protocol: a name in `viewfold.evaluation.PROTOCOLS`; by default "arcs", and for a BOP data set "renders".
    model: a fitted model or its file, to query with all the views in place of a protocol.
    methods: some of "hma" or its HmaSettings, "default", "nearest", "svm", "ridge" and any other registered method.
    features: as for `fit`, for every method.
    modalities: some of "colour", "depth" and "both", each with its own rows. By default, those that every view has.
    folds: the number of folds, in a protocol that cross-validates.
    by_category: add a row for each category, or for each instance that has none.
    closed_set: with `model`, measure its best guesses and not its default answers. Protocols always do.
    caution: with `model`, as for `predict`. Several values give rows for each.
    failures: with `model`, return a row for each view that is not answered correctly, in place of the metrics.
    split, results: for the protocol "bop", the directory of scenes, by default "test"; and a new file for BOP's
    results. Either selects that protocol, and so does a model that gives metric poses in whole frames.
    executor: as for `fit` and `predict`.
    """
    if folds is not None and (not isinstance(folds, int) or folds < 1):
        raise InputError(f"folds is {folds!r}; expected an integer from 1 up.")
    runner = Runner(_wrap_scalar(methods), features, _wrap_scalar(modalities), folds, by_category, progress, executor)
    options = dict(zip(_ALL, (runner.methods, features, runner.modalities, folds, by_category), strict=True))
    cautions = _wrap_scalar(caution)
    if not isinstance(protocol, str | None):
        raise InputError(f"protocol is a {type(protocol).__name__}; expected a name. Pass a model as model=.")
    if model is None and (cautions or failures):
        raise InputError("caution and failures apply to a saved model; give --model, or omit them.")
    if closed_set and cautions:
        raise InputError("caution has no effect on a closed set; omit one of the two.")
    if model is not None and protocol != "bop":
        _check_options({"protocol": protocol}, (), "a saved model")
    model = load(model) if isinstance(model, str | os.PathLike) else model
    has_box_options = bool(closed_set or cautions or failures)
    finds_poses = bool(model and model.finder and model.pose_estimator.is_metric) and _is_bop_path(data)
    if protocol == "bop" or split or results or (finds_poses and not has_box_options):
        others = {"other protocol": protocol not in (None, "bop"), "closed-set, caution or failures": has_box_options}
        _check_options(options | others, PROTOCOLS["bop"].options, "the protocol bop")
        return _align_columns(_run_bop(data, model, runner, split or "test", results))
    if model is not None:
        _check_options(options, () if failures else ("by_category",), "a saved model")
        instances = model.label_map.instances
        views = (
            bop_photo_views(data, instances=instances) if _is_bop_path(data) else _read_labelled_views(data, "testing")
        )
        return _align_columns(evaluate_model(model, views, runner, closed_set, cautions or [0.5], failures))
    name = protocol or get_default_protocol(data)
    if name not in PROTOCOLS:
        raise InputError(f"the protocol is {name!r}; expected one of {', '.join(PROTOCOLS)}.")
    _check_options(options, PROTOCOLS[name].options, f"the protocol {name}")
    views = _read_labelled_views(data)
    if name == "renders" and _is_bop_path(data):
        views += bop_photo_views(data, instances={str(view.instance) for view in views})
    else:
        label_views(views)  # Reject invalid labels now, and not in the last fold.
    run = PROTOCOLS[name].run
    assert run
    return _align_columns(run(views, runner))


def get_default_protocol(data: Data) -> str:
    return "renders" if _is_bop_path(data) else "arcs"


def _wrap_scalar(value: Any) -> list[Any] | None:
    if value is None:
        return None
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _check_options(options: Mapping[str, object], accepted: Sequence[str], subject: str) -> None:
    for option, value in options.items():
        if value and option not in accepted:
            raise InputError(f"{subject} takes no {option.replace('_', '-')}; leave it out.")


def _is_bop_path(data: Data) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(data, str | os.PathLike) and is_bop(data)


def _read_labelled_views(data: Data, purpose: Purpose = "training") -> list[View]:
    views = read_views_for(purpose, data)
    if video := next(filter(is_whole_video, views), None):
        problem = f"{video.image}: is a video, whose frames have no labels"
        raise InputError(f"{problem}; get them with viewfold fit --write-manifest, and evaluate that manifest.")
    return views


def _align_columns(rows: Sequence[Row]) -> list[Row]:
    """Give every row the same columns, without those that are None in all rows."""
    all_columns = dict.fromkeys(column for row in rows for column in row)
    columns = [column for column in all_columns if any(row.get(column) is not None for row in rows)]
    return [{column: row.get(column) for column in columns} for row in rows]


def _run_bop(
    data: Data, model: Model | None, runner: Runner, split: str, results: str | os.PathLike[str] | None
) -> list[Row]:
    from viewfold.evaluation.bop_poses import evaluate_poses

    if not _is_bop_path(data):
        raise InputError("the protocol bop needs the directory of a BOP data set, with models/models_info.json.")
    if runner.modalities not in (None, ["colour"], ["both"]):
        raise InputError("the protocol bop takes one of the modalities colour and both.")
    if results is not None:
        check_replaceable(results)
        if Path(results).exists():
            raise InputError(f"{results}: exists already; delete it, or choose another name.")
    read_bop_frames(data, split)  # Reject invalid labels now, and not after the fit.
    model = model or fit(data, detect=True, executor=runner.executor, progress=runner.progress)
    uses_depth = runner.modalities != ["colour"]
    return evaluate_poses(model, data, split, uses_depth, runner.by_category, results, runner.progress)


def _run_arcs(views: list[View], runner: Runner) -> list[Row]:
    return _run_folds(splits.split_by_arc(views, runner.fold_count or 3), views, runner)


def _run_captures(views: list[View], runner: Runner) -> list[Row]:
    return _run_folds(splits.split_by_capture(views, runner.fold_count or 5), views, runner)


def _run_instances(views: list[View], runner: Runner) -> list[Row]:
    instance_count = len({view.instance for view in views})
    if instance_count < 2:
        raise InputError("there is only one instance, so none can be held out; split by arcs.")
    return _run_folds(splits.split_by_instance(views, runner.fold_count or min(instance_count, 5)), views, runner)


def _run_renders(views: list[View], runner: Runner) -> list[Row]:
    training, queries = splits.partition_views(views, [is_render(view) for view in views])
    if not (training and queries):
        raise InputError("this protocol needs both meshes and labelled photos of them; give a BOP data set.")
    return _run_folds([(training, queries)], training, runner)


def _run_folds(folds: Iterable[splits.Split], views: list[View], runner: Runner) -> list[Row]:
    return create_rows(runner.run_splits(folds, runner.create_variants(views)), score_all, runner.by_category)


def _run_clips(views: list[View], runner: Runner) -> list[Row]:
    return [row._asdict() for row in clip_experiments(views, progress=runner.progress)]


PROTOCOLS = {
    "arcs": Protocol(_run_arcs, "Trained objects, from directions that were left out", _ALL),
    "captures": Protocol(_run_captures, "Trained objects, in recordings that were left out", _ALL),
    "instances": Protocol(_run_instances, "Objects that were left out", _ALL),
    "renders": Protocol(_run_renders, "Photos of objects that were learned from meshes", (*_VARIANTS, "by_category")),
    "bop": Protocol(None, "BOP's pose recalls in whole frames", ("modalities", "by_category")),
    "cars-half": Protocol(paper.run_cars_half, "Table 2: EPFL cars, the 50% split", _VARIANTS),
    "cars-leave-one-out": Protocol(paper.run_cars_leave_one_out, "Table 2: EPFL cars, leave one out", _VARIANTS),
    "cars-grid": Protocol(paper.cars_grid, "Fig. 3: the HOG grid and the centres, on the training cars"),
    "3d-objects-poses": Protocol(paper.run_3d_objects_poses, "Table 3: cars and bicycles, 5 against 5", _VARIANTS),
    "table-top": Protocol(paper.run_table_top, "Table 3: Table-Top-Pose, 5 against 5", _VARIANTS),
    "pascal3d": Protocol(paper.run_pascal_3d, "Table 4: PASCAL3D+, VOC's train against its val", _VARIANTS),
    "biwi": Protocol(paper.run_biwi, "Table 5: Biwi, folds of people", _FOLDS),
    "3d-objects-categories": Protocol(paper.run_3d_objects_categories, "Table 6: rounds of 8 against 2", _FOLDS),
    "washington": Protocol(paper.run_washington, "Table 7: Washington RGB-D, 30° and 60° against 45°", _VARIANTS),
    "washington-categories": Protocol(paper.run_washington_categories, "Fig. 5: by category and modality", _VARIANTS),
    "synthesis": Protocol(lambda views, runner: synthesis_table(views, runner.progress), "Table 1: view synthesis"),
    "clips": Protocol(_run_clips, "The second paper's experiments"),
}
