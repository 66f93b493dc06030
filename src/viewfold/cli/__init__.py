"""The command line. Each command is a thin wrapper around the Python API."""

import sys
from importlib.metadata import version

from cyclopts import App, Group, Parameter

from viewfold.cli.exit_status import run_command

# Commands are registered by import path, so that only the one that runs is imported.
_COMMAND_GROUPS = {
    "Train": {
        "training:demo": "Run a demo on rendered objects.",
        "training:fit": "Learn the objects in a manifest, a directory, a video or a mesh.",
        "plane:calibrate": "Compute a fixed camera's homography from a photo of a chessboard.",
        "scenes:enrol": "Crop named objects from RGB-D frames, as training views.",
    },
    "Predict": {
        "prediction:predict": "Predict the category, instance and pose in each image.",
        "prediction:track": "Track an object through a recording or a camera stream.",
        "prediction:fuse": "Give one answer for several images of one object.",
        "scenes:segment": "Segment the objects on a table in RGB-D frames.",
        "scenes:scene": "Find and recognise every object in whole frames.",
        "inspection:serve": "Serve a model over HTTP.",
    },
    "Inspect a model": {
        "inspection:info": "List a model's objects.",
        "inspection:report": "Write an HTML report on its accuracy and calibration.",
        "inspection:render": "Render its objects at any pose.",
        "evaluation:evaluate": "Measure accuracy against baselines.",
    },
    "Edit a model": {
        "training:add": "Add objects or captures.",
        "training:remove": "Remove objects or captures.",
        "training:zero": "Set an object's zero azimuth.",
        "plane:reference": "Set a flat part's reference point.",
        "training:recalibrate": "Adapt it to images from where it will run.",
    },
}

app = App(
    name="viewfold",
    help="Learn objects from a few views; tell an image's category, instance and pose.",
    version=lambda: version("viewfold"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for _group_index, (_title, _commands) in enumerate(_COMMAND_GROUPS.items()):
    _group = Group(_title, sort_key=_group_index)
    for _index, (_path, _summary) in enumerate(_commands.items()):
        app.command(f"viewfold.cli.{_path}", name=_path.partition(":")[2], help=_summary, group=_group, sort_key=_index)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 if some images of a batch could not be read, and 2 for invalid input."""
    sys.exit(run_command(lambda: app(arguments, exit_on_error=False, print_error=False)))
