"""The commands that print answers for images and clips: `predict`, `track` and `fuse`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import tee
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import viewfold
from viewfold.cli.answer_output import AnswerPrinter
from viewfold.cli.console import show_progress
from viewfold.cli.frames import DEFAULT_FRAME_RATE, estimate_frame_rate, parse_camera_index
from viewfold.cli.options import CameraOptions, Cluster, ExpectOptions, ModelPath, PredictOptions
from viewfold.core.arrays import Pixels
from viewfold.core.cluster import connect_cluster
from viewfold.core.errors import InputError
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.imaging.depth import visualise_frame
from viewfold.io.frames import read_frame
from viewfold.io.images import write_image
from viewfold.io.outputs import prepare_output_paths
from viewfold.io.video_writer import open_video_writer
from viewfold.pipeline.queries import convert_to_views, get_view_name
from viewfold.pipeline.tracking import iterate_frames


def predict(
    model: ModelPath,
    /,
    *inputs: str,
    camera_options: CameraOptions = CameraOptions(),
    draw: Path | None = None,
    cluster: Cluster = None,
    expect_options: ExpectOptions = ExpectOptions(),
    options: PredictOptions = PredictOptions(),
) -> int:
    """Predict the category, instance and pose in each image.

    Args:
        inputs: Images, directories of images, or manifests.
        draw: A directory for the images annotated with their answers, numbered in input order.
    """
    if not inputs:
        raise InputError("there is nothing to predict; give images, directories or manifests after the model.")
    fitted = options.load_model(model)
    views = list(camera_options.fill_views(convert_to_views(inputs)))
    drawing_paths = _prepare_drawing_paths(draw, views) if draw else None
    expectation, printer = expect_options.create_expectation(fitted), options.create_printer()
    # Answers that are printed to a terminal show progress already, and a bar would garble them.
    with connect_cluster(cluster) as executor, show_progress(not sys.stdout.isatty()) as progress:
        for index, answer in enumerate(fitted.answers(views, **options.to_keywords(), executor=executor)):
            answer = expectation.check_answer(answer) if expectation else answer
            _print_answer(printer, answer)
            if drawing_paths and not answer.error:
                write_image(drawing_paths[index], _annotate_view(views[index], answer))
            progress("Predicting", index + 1, len(views))
    return printer.exit_status


def track(
    model: ModelPath,
    clip: str,
    /,
    *,
    online: bool = False,
    camera_options: CameraOptions = CameraOptions(),
    draw: Path | None = None,
    options: PredictOptions = PredictOptions(),
) -> int:
    """Track an object through a recording or a camera stream, with an answer for each frame.

    Args:
        clip: A video, a directory or a manifest of frames, or a camera index such as 0. Ctrl-C stops a camera.
        online: Use only past frames, and answer each frame as it arrives. A camera implies it.
        draw: A new .mp4 or .avi file for the frames annotated with their answers.
    """
    if draw and draw.exists():
        raise InputError(f"{draw}: exists already; delete it, or choose another name.")
    fitted = options.load_model(model)
    is_camera = parse_camera_index(clip) is not None
    is_online = online or is_camera
    source: int | str | Iterator[View] = int(clip) if is_camera else clip
    if camera_options.bit_depth and not is_camera:
        source = camera_options.fill_views(iterate_frames(source))
    frames_to_draw = None
    if draw and is_camera:  # A camera's frames can be read only once.
        frames_to_draw, source = tee(iterate_frames(source))
    printer = options.create_printer()
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress(not is_online))
        answers = viewfold.track(
            fitted,
            source,
            online=is_online,
            intrinsics=camera_options.load_camera(),
            **options.to_keywords(),
            progress=progress,
        )
        if draw:
            frame_rate = DEFAULT_FRAME_RATE if is_camera else estimate_frame_rate(iterate_frames(clip))
            write_frame = stack.enter_context(open_video_writer(draw, frame_rate))
            frames_to_draw = frames_to_draw or iterate_frames(clip)  # A recording is read again, to save memory.
        if is_camera:
            stack.enter_context(suppress(KeyboardInterrupt))
        for answer in answers:
            _print_answer(printer, answer)
            frame = next(frames_to_draw) if frames_to_draw else None
            if frame and not answer.error:
                write_frame(_annotate_view(frame, answer))
    return printer.exit_status


def fuse(
    model: ModelPath,
    /,
    *images: str,
    azimuths: Annotated[list[float] | None, Parameter(consume_multiple=True, allow_leading_hyphen=False)] = None,
    camera_options: CameraOptions = CameraOptions(),
    options: PredictOptions = PredictOptions(),
) -> None:
    """Give one answer for several images of one object. Its pose is that of the first image.

    Args:
        images: Images, a directory or a manifest.
        azimuths: Each image's azimuth in degrees from any zero, such as 0 90 180. Without them only the name is fused.
    """
    fitted = options.load_model(model)
    shots = list(camera_options.fill_views(convert_to_views(images)))
    answer = viewfold.fuse(fitted, shots, azimuths, **options.to_keywords())
    _print_answer(options.create_printer(), answer)


def _print_answer(printer: AnswerPrinter, answer: Answer) -> None:
    timestamp = "" if answer.time_s is None else f" at {answer.time_s:g} s"
    printer.print_answer(answer, f"{answer.image}{timestamp}: {answer}")


def _prepare_drawing_paths(output_directory: Path, views: list[View]) -> list[Path]:
    """The names are numbered, since images in different directories may have the same name."""
    names = (f"{index:06}-{Path(str(get_view_name(view))).stem[:60]}.png" for index, view in enumerate(views))
    return prepare_output_paths(output_directory, names, views)


def _annotate_view(view: View, answer: Answer) -> Pixels:
    from viewfold.imaging.drawing import draw_answer

    return draw_answer(visualise_frame(read_frame(view)), answer)
