"""The commands that expose a model: `info`, `render`, `report` and `serve`."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewfold.cli.console import format_count, print_json, print_line, print_summary, show_progress
from viewfold.cli.options import Device, Json, ModelPath, MovedFeatures, Output
from viewfold.core.errors import InputError
from viewfold.core.views import View
from viewfold.io.html import is_own_page
from viewfold.io.images import IMAGE_SUFFIXES, write_image
from viewfold.io.outputs import check_outputs_are_not_inputs
from viewfold.pipeline.model import load
from viewfold.pipeline.synthesis import SynthesisMethod, ViewSynthesiser, write_pose_images, write_rotation_gif
from viewfold.sources.manifest import read_manifest


def info(model: ModelPath, /, *, json: Json = False) -> None:
    """List a model's objects."""
    model_info = load(model).info()
    if json:
        print_json(model_info)
        return
    features = f"{model_info['features'] or 'your own'}, {model_info['n_dims']} dimensions"
    crop = f" from {model_info['crop_px']} px crops" if model_info["crop_px"] else ""
    description = f" Features: {features}{crop}." if model_info["n_dims"] else ""
    print_line(f"Method: {model_info['method']}.{description}")
    print_line(f"Pose: {model_info['pose_space']}. Answers can be: {', '.join(model_info['statuses'])}.")
    print_line(f"Id: {model_info['id']}.")
    print_line("")
    print_summary(model_info)


def render(
    model: ModelPath,
    poses: Path | None = None,
    /,
    *,
    output: Output,
    instance: str | None = None,
    azimuth: float | None = None,
    elevation: float | None = None,
    roll: float | None = None,
    method: SynthesisMethod = "flow",
    blend: str | None = None,
    share: float = 0.5,
    frames: int = 72,
) -> None:
    """Render trained objects at any pose, from the model file alone.

    Args:
        poses: A CSV file with an instance and a pose in each row. Without it, --instance names one object.
        output: For a CSV file, a directory for 000000.png and so on. Otherwise an image, or a .gif of one revolution.
        instance: The object to render, or INSTANCE@CAPTURE.
        azimuth: In degrees; by default 0.
        elevation: In degrees; by default the typical elevation of the object's views.
        roll: In degrees; by default the typical roll of the object's views.
        method: flow warps the nearest views. rbf is the generative map of homeomorphic manifold analysis.
        blend: A second object to blend with.
        share: The second object's weight, from 0 to 1.
        frames: The number of frames in a GIF.
    """
    if poses and not poses.exists():
        raise InputError(f"{poses}: no such file; give a CSV file of poses, or name an object with --instance.")
    if share != 0.5 and blend is None:
        raise InputError("--share is the weight of a second object; name one with --blend, or omit --share.")
    if poses and any(option is not None for option in (instance, azimuth, elevation, roll)):
        raise InputError(f"{poses}: names the objects and poses; omit --instance and the angles, or the file.")
    if bool(poses) == (output.suffix.lower() in IMAGE_SUFFIXES):
        expected = "a directory, for a CSV file of poses" if poses else "a name that ends in .png, .jpg or .gif"
        raise InputError(f"--output is {output}; expected {expected}.")
    check_outputs_are_not_inputs([output], [model])
    fitted = load(model)
    synthesiser = ViewSynthesiser(fitted.label_map, fitted.stored_views, method, blend, share)
    if poses:
        requests = read_manifest(poses, needs_files=False)
        with show_progress() as progress:
            write_pose_images(synthesiser, requests, output, progress)
        print_line(f"Rendered {format_count(len(requests), 'image')} in {output}.")
        return
    if instance is None and len(fitted.label_map.instances) == 1:
        [instance] = fitted.label_map.instances
    request = View(instance=instance, azimuth_deg=azimuth, elevation_deg=elevation, roll_deg=roll)
    if output.suffix.lower() == ".gif":
        with show_progress() as progress:
            write_rotation_gif(synthesiser, request, output, frames, progress)
    else:
        write_image(output, synthesiser.draw(request))
    print_line(f"Rendered {output}.")


def report(
    model: ModelPath, /, *, test: str | None = None, output: Annotated[Path | None, Parameter(alias="-o")] = None
) -> None:
    """Write one HTML page on a model's labels, accuracy and calibration, and what to do next. It works offline.

    Args:
        test: Labelled images that the model was not fitted to, as for evaluate. The page shows those that fail.
        output: The HTML file to write. By default report.html, unless that holds something else.
    """
    from viewfold.report import write_report

    if output is None:
        output = Path("report.html")
        if output.is_file() and not is_own_page(output):
            raise InputError(f"{output}: was not written by viewfold, and would be replaced; name the report with -o.")
    check_outputs_are_not_inputs([output], [model])
    with show_progress() as progress:
        write_report(load(model), output, test=test, title=model.name, progress=progress)
    print_line(f"Wrote {output}.")


def serve(
    model: ModelPath,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_megabytes: float = 32,
    max_megapixels: float = 25,
    device: Device = None,
    features: MovedFeatures = None,
) -> None:
    """Serve a model over HTTP, with a page to try images on. It needs `pip install 'viewfold[serve]'`.

    Args:
        host: The address to listen on. Any but loopback needs a token in the environment variable VIEWFOLD_TOKEN.
        port: The port to listen on; 0 selects a free one.
        max_megabytes: The maximum size of a request body.
        max_megapixels: The maximum size of an image.
    """
    from viewfold import server

    def print_url(url: str) -> None:
        print(f"Serving at {url} until Ctrl+C.", flush=True)

    token = os.environ.get("VIEWFOLD_TOKEN") or None
    limits = server.Limits(max_megabytes, max_megapixels)
    fitted = load(model, features=features, device=device)
    server.serve(fitted, host, port, token=token, limits=limits, on_ready=print_url)
