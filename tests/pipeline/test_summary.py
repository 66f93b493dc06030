"""The summary shows the poses that were trained."""

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_descriptor_table, get_mesh, save_and_load
from viewfold.cli.console import print_summary
from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (CIRCLE, {"azimuth": [0, 360]}),
        (CIRCLE, {"azimuth": [0, 120]}),
        (CIRCLE, {"azimuth": [100, 250]}),
        (SPHERE, {"azimuth": [-60, 90], "elevation": [10, 40]}),
        (ROTATIONS, {"azimuth": [0, 360], "elevation": [0, 30], "roll": [-20, 20]}),
    ],
)
def test_pose_range_is_that_of_the_labels(space, expected):
    axes = [np.linspace(*limits, count) for limits, count in zip(expected.values(), (12, 2, 2), strict=False)]
    poses = space.from_angles(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes)))
    model = viewfold.fit_descriptors(**create_descriptor_table(space, range(2), poses))
    assert [row["pose_range_deg"] for row in model.info()["instances"]] == [expected] * 2


@pytest.mark.parametrize(("suffix", "up", "expected"), [("obj", None, "z"), ("obj", "-y", "-y"), ("glb", None, "y")])
def test_summary_names_the_up_axis_its_option_and_the_size(suffix, up, expected, tmp_path, capsys):
    get_mesh(1).export(tmp_path / f"part.{suffix}")
    model = viewfold.fit(tmp_path / f"part.{suffix}", poses=viewfold.PoseRange(step_deg=90, up=up), method="nearest")
    print_summary(save_and_load(model, tmp_path).info())
    output = capsys.readouterr().out
    assert f"with {expected} up" in output
    assert "--up" in output
    assert str(model.label_map.captures[0].size) in output
