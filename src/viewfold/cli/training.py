"""The commands that create or edit a model: `fit`, `demo`, `add`, `remove`, `zero` and `recalibrate`."""

import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import viewfold
from viewfold.cli.console import (
    format_count,
    format_recalibration,
    print_line,
    print_summary,
    print_table,
    show_progress,
)
from viewfold.cli.options import Cluster, DataOptions, Device, EditOutput, ModelPath, Output
from viewfold.core.cluster import connect_cluster
from viewfold.core.errors import InputError
from viewfold.features import Modalities
from viewfold.io.atomic import lock_file
from viewfold.io.model_file import check_writable
from viewfold.io.video import is_video
from viewfold.methods.hma import HmaSettings
from viewfold.methods.parts import PartsSettings
from viewfold.pipeline.queries import convert_to_views, expand_videos
from viewfold.pipeline.summary import summarise_recalibration

_MAX_SUMMARY_ROWS = 25
_MAX_INSPECTED_BYTES = 200 * 2**20  # `fit` does not load a larger model to list the edits that it replaces.


def fit(
    data: str,
    /,
    *,
    output: Output,
    detect: bool = False,
    in_plane: bool = False,
    features: str | None = None,
    device: Device = None,
    modalities: Modalities | None = None,
    method: str = "default",
    options: DataOptions = DataOptions(),
    background: list[Path] | None = None,
    write_manifest: Path | None = None,
    no_views: bool = False,
    cluster: Cluster = None,
    hma: Annotated[HmaSettings | None, Parameter(group="Settings of --method hma")] = None,
    parts: Annotated[PartsSettings | None, Parameter(group="Settings of --method parts")] = None,
) -> None:
    """Learn the objects in a manifest, a directory, a video or a mesh.

    Args:
        data: A CSV manifest, a turntable video, a mesh, or a directory laid out as `[category/]instance/files`.
        output: The model file to write.
        detect: Also learn to find the objects in whole colour frames, for scene. It takes a few minutes.
        in_plane: Learn flat parts under a fixed camera, from one photo of each face, for scene.
        features: hog (the default), paper-hog (the default of hma), pixels, cnn, dinov2, dinov2:HUB_NAME or
            dinov2:DIRECTORY. For depth: surface (the default), depth-hog (the default of hma) or vfh; alone, or
            combined as in hog+vfh.
        modalities: What to learn from. By default, whatever every view has.
        method: default, hma (homeomorphic manifold analysis as published), parts (for clips) or nearest (nearest view).
        background: An image of the empty scene, for background subtraction. Repeat it for each camera position.
            With --detect, any image, video or directory of the place of use without the objects.
        write_manifest: A new CSV file for the views and their angles, to check, edit and fit from.
        no_views: Store no images in the model. It is smaller and gives the same answers, but cannot render,
            and a detector cannot be edited.
    """
    if hma and method != "hma":
        raise InputError("the --hma settings need --method hma; add it, or omit them.")
    if parts and method != "parts":
        raise InputError("the --parts settings need --method parts; add it, or omit them.")
    if write_manifest and write_manifest.resolve() == output.resolve():
        raise InputError(f"--output and --write-manifest are both {output}; give them different names.")
    check_writable(output)
    start_s = time.perf_counter()
    with connect_cluster(cluster) as executor, show_progress() as progress:
        model = viewfold.fit(
            data,
            detect=detect,
            in_plane=in_plane,
            features=features,
            device=device,
            modalities=modalities,
            method=hma or parts or method,
            background=list(background or ()),
            write_manifest=write_manifest,
            store_views=not no_views,
            executor=executor,
            progress=progress,
            **options.to_keywords(),
        )
    with lock_file(output):
        lost_edits = _describe_edits(output)
        model.save(output)
    view_count = sum(capture.view_count for capture in model.label_map.captures)
    counts = f"{format_count(len(model.label_map.instances), 'object')} from {format_count(view_count, 'view')}"
    pose = f"pose: {model.label_map.space}" if model.label_map.space.has_pose else "names only, as no pose was given"
    print_summary(model.info(), max_rows=_MAX_SUMMARY_ROWS)
    print_line(f"Learned {counts} ({pose}) in {time.perf_counter() - start_s:.1f} s. Saved {output}.")
    if lost_edits:
        print_line(f"It replaced an earlier model, whose edits are gone: {', '.join(lost_edits)}.")
    if Path(data).is_dir():
        _print_video_grouping(viewfold.read_views(data, leaving_out=background or ()))


def demo(*, output: Output = Path("viewfold-demo")) -> None:
    """Render everyday objects, learn them, and predict on unseen views. With the extra `detect`, which downloads a
    network once, it also learns to find them in whole frames.

    Args:
        output: A directory for the images, the manifests and the model.
    """
    from viewfold.demo import run_demo

    with show_progress() as progress:
        result = run_demo(output, progress)
    print_line(f"Learned {result.n_objects} objects from {result.n_views} views in {result.fit_s:.1f} s.")
    print_line("")
    rows: list[tuple[object, ...]] = [("queries", "known", "similar", "unknown", "best guess right", "median error")]
    for name, scores in result.scores.items():
        error_pct = scores.category_error_pct if name.startswith("new") else scores.instance_error_pct
        metrics = ("", "") if error_pct is None else (f"{100 - error_pct:.0f}%", f"{scores.median_deg:.1f}°")
        rows.append((name, *map(result.statuses[name].count, ("known", "similar", "unknown")), *metrics))
    print_table(rows)
    print_line("")
    print_line(f"The answers are drawn in {result.picture}, and {result.page} reports on the model. Now try:")
    print_line(f"  viewfold predict {output / 'demo.viewfold'} {output / 'queries.csv'}")
    if result.scene_picture:
        print_line(f"Its answers for whole frames are drawn in {result.scene_picture}. For those, try:")
        print_line(f"  viewfold scene {output / 'demo.viewfold'} {output / 'scenes'} --afresh")
    else:
        print_line(f"The demo left out finding objects in whole frames: {result.scene_omission}")


def add(model: ModelPath, data: str, /, *, output: EditOutput = None, options: DataOptions = DataOptions()) -> None:
    """Add objects, or more captures of trained objects, without the other objects' images.

    Args:
        data: As for fit.
    """
    keywords = options.to_keywords()
    with show_progress() as progress:
        before, after = viewfold.edit(
            model, lambda original: viewfold.add(original, data, progress=progress, **keywords), output=output
        )
    print_summary(after.info(), first_row=len(before.label_map.captures))
    _print_saved(after, output or model)


def remove(model: ModelPath, /, *names: str, output: EditOutput = None) -> None:
    """Remove objects or captures from a model.

    Args:
        names: Instances, or single captures as INSTANCE@CAPTURE.
    """
    if not names:
        raise InputError("there is nothing to remove; name instances after the model.")
    _, after = viewfold.edit(model, lambda original: viewfold.remove(original, *names), output=output)
    _print_saved(after, output or model)


def zero(model: ModelPath, name: str, image: str, /, *, azimuth: float = 0.0, output: EditOutput = None) -> None:
    """Set an object's zero azimuth from one image of it.

    Args:
        name: An instance, or a category to rotate all its instances by the same angle.
        image: An image of the object.
        azimuth: The azimuth in degrees that this image should be answered with.
    """
    _, after = viewfold.edit(model, lambda original: viewfold.set_zero(original, name, image, azimuth), output=output)
    _print_saved(after, output or model)


def recalibrate(
    model: ModelPath,
    /,
    *,
    known: str | None = None,
    ignore: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    clear: bool = False,
    output: EditOutput = None,
) -> None:
    """Teach a model how its objects look where it will run, and what to reject there. No threshold is changed.

    The images add to those of earlier recalibrations.

    Args:
        known: A video, a directory or a manifest of trained objects. Their differences from the training views, such
            as background and lighting, are subtracted from later queries. Eight or more with poses also rescale the
            uncertainty.
        ignore: Images, videos, directories or manifests of things to reject: the empty scene, hands, other parts.
            They, and images nearly like them, become unknown. A detector is trained again, with them as backgrounds.
        clear: First discard all earlier recalibrations. It needs no other option.
    """
    with show_progress() as progress:
        change = partial(viewfold.recalibrate, known=known, ignore=ignore, clear=clear, progress=progress)
        before, after = viewfold.edit(model, change, output=output)
    rows: list[tuple[object, ...]] = []
    for label, data in (("known", known), ("to ignore", ignore)):
        if data:
            views = expand_videos(convert_to_views(data))
            rows.append((f"{len(views)} {label}", _count_accepted(before, views), _count_accepted(after, views)))
    if rows:
        print_table([("images", "named before", "named now"), *rows])
    print_line(format_recalibration(summarise_recalibration(after.estimator)))
    _print_saved(after, output or model)


def _describe_edits(path: Path) -> list[str]:
    """Return a phrase for each kind of edit in a model file; none if the file is missing or cannot be loaded."""
    try:
        if not path.is_file():
            return []
        if path.stat().st_size > _MAX_INSPECTED_BYTES:
            return ["any recalibration, zeros and added captures (the file was too large to check)"]
        model = viewfold.load(path)
    except InputError, OSError, MemoryError:
        return []
    edits = []
    if summarise_recalibration(model.estimator):
        edits.append("its recalibration")
    if zeroed := {capture.instance for capture in model.label_map.captures if capture.azimuth_offset_deg}:
        edits.append(f"the zero of {format_count(len(zeroed), 'object')}")
    if (method := model.calibrated_method) and (added_count := int(method.validation.was_added.sum())):
        edits.append(format_count(added_count, "added capture"))
    return edits


def _count_accepted(model: viewfold.Model, views: list[viewfold.View]) -> int:
    """Return how many of the images get a name: as a crop or, if the model has a detector, anywhere in the frame."""
    is_named = [answer.status != "unknown" for answer in model.answers(views)]
    if model.finder:
        found = (any(answer.status == "known" for answer in model.find(view)) for view in views)
        is_named = list(map(max, is_named, found, strict=True))
    return sum(is_named)


def _print_video_grouping(views: list[viewfold.View]) -> None:
    """The layout is ambiguous: mugs/red.mp4 and mugs/blue.mp4 are grouped like mug/low.mp4 and mug/high.mp4."""
    videos = [view for view in views if is_video(view.image) and "@" not in str(view.image)]
    for instance, count in Counter(view.instance for view in videos if view.category is None).items():
        if count > 1:
            print_line(f"Read the {count} videos in {instance} as one object. If they differ, name each NAME@.mp4.")


def _print_saved(model: viewfold.Model, path: Path) -> None:
    print_line(f"Saved {path}, with {format_count(len(model.label_map.instances), 'object')}.")
