"""The commands for whole frames: `scene`, and for RGB-D frames of a table `segment` and `enrol`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

import viewfold
from viewfold import Answer, InputError, Segment, Tabletop, View
from viewfold.cli.answer_output import AnswerPrinter
from viewfold.cli.console import format_count, print_json, print_line, print_table, show_progress
from viewfold.cli.frames import DEFAULT_FRAME_RATE, estimate_frame_rate, open_drawing_output, parse_camera_index
from viewfold.cli.options import (
    CameraOptions,
    Cluster,
    ExpectOptions,
    Json,
    ModelPath,
    OptionalOutput,
    Output,
    PredictOptions,
)
from viewfold.core.cluster import connect_cluster
from viewfold.core.views import UnreadableImage
from viewfold.inspection.plane import WorkPlane
from viewfold.io.frames import read_frame
from viewfold.io.images import write_image
from viewfold.io.matrices import read_matrix
from viewfold.io.outputs import prepare_numbered_paths
from viewfold.pipeline.enrollment import is_same_frame, write_views
from viewfold.pipeline.flat.scene import create_work_plane
from viewfold.pipeline.queries import convert_to_views, get_view_name
from viewfold.pipeline.recordings import find_in_recordings, split_recordings
from viewfold.pipeline.tracking import iterate_frames
from viewfold.sources.turntable import is_whole_video

_ALLOW_NEGATIVE = Parameter(allow_leading_hyphen=True)


@Parameter(name="*", group="The camera and the table")
@dataclass(frozen=True)
class SceneOptions(CameraOptions):
    depth_scale: float | None = None
    """Metres per unit of depth, for frames that give none."""
    workspace: Annotated[tuple[float, float, float, float, float, float] | None, _ALLOW_NEGATIVE] = None
    """X0 X1 Y0 Y1 Z0 Z1 in metres. Objects outside this box are ignored."""
    extrinsics: Path | None = None
    """A text file of the 4x4 matrix robot_from_camera. The workspace and the answers are then in the robot's frame."""
    keep_together: bool = False
    """Do not split touching objects. For parts with deep concavities that lie apart from each other."""

    def create_tabletop(self, keep_names: bool = True) -> Tabletop:
        return Tabletop(
            workspace=self.workspace,
            robot_from_camera=None if self.extrinsics is None else read_matrix(self.extrinsics, 4)[0],
            split_touching=not self.keep_together,
            keep_names=keep_names,
        )

    def bind_scene(
        self, model: viewfold.Model, options: PredictOptions, is_afresh: bool, plane: WorkPlane | None
    ) -> Callable[[], viewfold.Scene]:
        """Return a function that creates a scene. It holds no path, so that a worker can call it."""
        matrix = None if self.extrinsics is None else read_matrix(self.extrinsics, 4)[0]
        keywords: dict[str, Any] = {"workspace": self.workspace, "robot_from_camera": matrix, **options.to_keywords()}
        return partial(viewfold.Scene, model, keep_tracks=not is_afresh, homography=plane, **keywords)

    def create_table_recogniser(
        self, model: viewfold.Model, options: PredictOptions, is_afresh: bool
    ) -> Callable[[View], list[Answer]]:
        tabletop = self.create_tabletop(keep_names=not is_afresh)
        # Raise for an unsuitable model or caution once, rather than for every frame.
        model.predict_descriptors([0] * model.dimension_count, caution=options.caution)
        return partial(tabletop.recognise, model, **options.to_keywords())

    def read_frames(self, inputs: Sequence[str]) -> list[View]:
        if not inputs:
            raise InputError("there are no frames; give images, videos, directories, manifests or point clouds.")
        views = self.fill_views(convert_to_views(inputs))
        return [replace(view, depth_scale=self.depth_scale) if view.depth_scale is None else view for view in views]

    def read_distinct_frames(self, inputs: Sequence[str]) -> list[View]:
        """Drop consecutive repeats: labelled data lists a frame once for each of its boxes."""
        frames = self.read_frames(inputs)
        return frames[:1] + [frame for previous, frame in pairwise(frames) if not is_same_frame(frame, previous)]


def segment(
    *frames: str,
    output: OptionalOutput = None,
    json: Json = False,
    draw: Path | None = None,
    options: SceneOptions = SceneOptions(),
) -> int:
    """Segment the objects on a table, and track them from frame to frame.

    Args:
        frames: RGB-D frames in order, as manifests, directories, bags or point clouds.
        output: A directory for each frame's 16-bit label image, 000000.png and so on: track ids, and 0 elsewhere.
        draw: A directory for the frames annotated with their objects and track ids.
    """
    tabletop = options.create_tabletop()
    views = options.read_distinct_frames(frames)
    if draw and output and draw.resolve() == output.resolve():
        raise InputError(f"--output and --draw are both {draw}; give them different directories.")
    label_paths = prepare_numbered_paths(output, views) if output else None

    def segment_frame(index: int, view: View) -> list[Segment]:
        segments = tabletop.segment(view)
        if label_paths:
            write_image(label_paths[index], viewfold.label_image(view, segments))  # type: ignore[arg-type]
        if json:
            for detection in segments:
                fields = {name: getattr(detection, name) for name in ("track_id", "box", "position_m", "is_cut_off")}
                print_json({"image": get_view_name(view), "time_s": view.time_s} | fields)
        else:
            _print_count(view, len(segments))
        return segments

    printer = AnswerPrinter(json, as_csv=False)
    _process_frames(views, partial(iter, views), segment_frame, draw, partial(printer.print_answer, text=""), True)
    return printer.exit_status


def scene(
    model: ModelPath,
    /,
    *frames: str,
    afresh: bool = False,
    draw: Path | None = None,
    pixel_size_mm: float | None = None,
    homography: Path | None = None,
    cluster: Cluster = None,
    scene_options: SceneOptions = SceneOptions(),
    expect_options: ExpectOptions = ExpectOptions(),
    options: PredictOptions = PredictOptions(),
) -> int:
    """Find every object in whole frames, with its name and pose.

    It needs a model from fit --detect or --in-plane, or depth and a table.

    Args:
        frames: In order: images, videos, bags, directories, manifests or point clouds; or a camera index such as 0.
        afresh: Treat frames as independent. Otherwise objects are tracked from frame to frame.
        draw: A new .mp4 or .avi file, or a directory of numbered images, for the frames annotated with their answers.
        pixel_size_mm: For an in-plane model: the millimetres in a pixel, under a camera that looks straight down.
        homography: For an in-plane model: the file that calibrate wrote, or any 3x3 matrix from pixels to millimetres.
    """
    fitted = options.load_model(model)
    plane = create_work_plane(pixel_size_mm, homography)
    create_scene = scene_options.bind_scene(fitted, options, afresh, plane)
    has_scene = fitted.finds_objects or plane is not None
    recognise = create_scene().update if has_scene else scene_options.create_table_recogniser(fitted, options, afresh)
    expectation = expect_options.create_expectation(fitted)
    camera_index = parse_camera_index(frames[0]) if len(frames) == 1 else None
    views = scene_options.read_distinct_frames(frames) if camera_index is None else []
    if cluster and not (has_scene and views):
        raise InputError("--cluster needs recorded frames, and a model from --detect or --in-plane; omit it.")
    has_distances = fitted.pose_estimator.is_metric or any(view.depth is not None for view in views)
    if scene_options.workspace and fitted.finder and not has_distances:
        raise InputError("--workspace needs depth, and the frames have none; omit it.")
    recordings, printer = split_recordings(views), options.create_printer()

    def open_frames() -> Iterator[View]:
        nonlocal recognise
        if camera_index is not None:
            yield from scene_options.fill_views(iterate_frames(camera_index))
        for recording in recordings:
            if has_scene:
                recognise = create_scene().update
            yield from iterate_frames(recording)

    def recognise_frame(index: int, view: View) -> list[Answer]:
        answers = next(remote_results) if remote_results else recognise(view)
        if isinstance(answers, InputError):
            raise answers
        if printer.is_text:
            _print_count(view, len(answers))
        answers = expectation.check_frame(answers, get_view_name(view), view.time_s) if expectation else answers
        for answer in answers:
            printer.print_answer(fitted.attach_id(answer), f"  {_format_location(answer)}: {answer}")
        if camera_index is not None:
            sys.stdout.flush()
        return answers

    def report_error(answer: Answer) -> None:
        printer.print_answer(fitted.attach_id(expectation.check_answer(answer) if expectation else answer), "")

    with connect_cluster(cluster) as executor:
        remote_results = executor and find_in_recordings(create_scene, recordings, afresh, bool(draw), executor)
        _process_frames(views, open_frames, recognise_frame, draw, report_error, not has_scene)
    return printer.exit_status


def enrol(
    *frames: str,
    output: Output,
    name: list[str] | None = None,
    model: Path | None = None,
    options: SceneOptions = SceneOptions(),
) -> None:
    """Crop named objects from RGB-D frames, as views for fit or add.

    Args:
        frames: RGB-D frames in order. A manifest's instance column names the object in the box, or nearest the centre.
        output: A new directory for the crops and their manifest, views.csv.
        name: ID=INSTANCE or ID=CATEGORY/INSTANCE, with an id from segment for these frames and options. Repeatable.
        model: The model that the views will be added to, so that they are cropped like its own.
    """
    labels = {}
    for option in name or ():
        track_id, _, label = option.partition("=")
        if not track_id.strip().isdecimal() or int(track_id) in labels:
            raise InputError(f"--name is {option!r}; expected ID=INSTANCE such as 3=mug, and each id once.")
        labels[int(track_id)] = label
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output}: exists already; choose a new directory for the views, or delete it.")
    fitted = viewfold.load(model) if model else None
    frame_views = options.read_frames(frames)
    with show_progress() as progress:
        views = viewfold.enrol(frame_views, labels, table=options.create_tabletop(), model=fitted, progress=progress)
    manifest = write_views(output, views)
    print_table([("instance", "views"), *Counter(view.instance for view in views).items()])
    print_line(f"Check the crops in {output}, then give {manifest} to {'add' if model else 'fit'}.")


def _process_frames(
    views: list[View],
    open_frames: Callable[[], Iterator[View]],
    process: Callable[[int, View], Sequence[Answer | Segment]],
    draw: Path | None,
    report_error: Callable[[Answer], None],
    needs_depth: bool,
) -> None:
    """An unreadable frame does not stop the others.

    views: the inputs, some of which may be videos; none for a camera. open_frames: yields their frames.
    """
    frame_count = None if not views or any(map(is_whole_video, views)) else len(views)
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress(not sys.stdout.isatty()))
        if draw:
            is_timed = bool(views) and (frame_count is None or views[0].time_s is not None)
            output = open_drawing_output(
                draw, views, lambda: estimate_frame_rate(open_frames()) if is_timed else DEFAULT_FRAME_RATE
            )
            write_drawing = stack.enter_context(output)
        if not views:  # Ctrl-C is how a camera is stopped.
            stack.enter_context(suppress(KeyboardInterrupt))
        for index, view in enumerate(open_frames()):
            try:
                objects = process(index, view)
            except InputError as error:
                # If depth or the first frame's intrinsics are missing, the other frames would fail too.
                lacks_input = view.depth is None or (view.intrinsics is None and index == 0)
                is_one_stream = frame_count is None and len(views) < 2 and not isinstance(view.image, UnreadableImage)
                if frame_count == 1 or (needs_depth and lacks_input) or is_one_stream:
                    raise
                report_error(Answer(get_view_name(view), "error", time_s=view.time_s, error=str(error)))
                continue
            if draw:
                from viewfold.imaging.drawing import draw_scene

                write_drawing(index, draw_scene(read_frame(view), objects))
            progress("Reading frames", index + 1, frame_count or index + 2)


def _print_count(view: View, object_count: int) -> None:
    timestamp = "" if view.time_s is None else f" at {view.time_s:g} s"
    print_line(f"{get_view_name(view)}{timestamp}: {format_count(object_count, 'object')}")


def _format_location(answer: Answer) -> str:
    track = "" if answer.track_id is None else f"{answer.track_id} "
    if answer.position_px:
        x, y, _ = np.multiply(answer.position_m, 1000) if answer.position_m else (*answer.position_px, 0)
        return f"{track}at {x:z.2f} {y:z.2f} {'mm' if answer.position_m else 'px'}"
    if answer.box is None:
        return "anywhere"
    if answer.position_m and not answer.camera_from_object:  # Otherwise the answer gives the origin.
        return f"{track}at {' '.join(f'{metres:z.3f}' for metres in answer.position_m)} m"
    return f"{track}in box {' '.join(f'{pixels:z.0f}' for pixels in answer.box or ())}"
