"""The second paper's experiments, their figures, and their rendered data."""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import viewfold
from tests.support.synthetic import create_views
from viewfold import InputError
from viewfold.evaluation.clip_experiments import ClipRow, clip_experiments
from viewfold.evaluation.clip_set import ClipSet
from viewfold.evaluation.rendered_clips import rendered_clips
from viewfold.features.parts import create_grid_boxes
from viewfold.methods.parts import PartsSettings

SETTINGS = PartsSettings(segment_frames=3, grid=3)
AZIMUTHS_DEG = range(-15, 345, 15)  # Eight segments, one centred on each pose class.
CARS = ("sports car", "van", "pickup")


class Experiments(NamedTuple):
    rows: list[ClipRow]
    figures: list[Figure]
    output_directory: Path

    @property
    def base_rows(self):
        return {row.method: row for row in self.rows if not row.condition}


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    """Run a shortened protocol "clips", and keep the figures that it saves."""
    directory = tmp_path_factory.mktemp("figures")
    options = {"n_azimuths": [8], "grids": [2], "occluded": [0.5], "settings": SETTINGS, "with_default": False}
    run_shortened = partial(clip_experiments, pictures=directory, **options)
    with (
        patch("viewfold.evaluation.protocols.clip_experiments", run_shortened),
        patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as savefig,
    ):
        rows = viewfold.evaluate(create_views(*CARS, azimuths=AZIMUTHS_DEG), "clips")
    return Experiments([ClipRow(**row) for row in rows], [call.args[0] for call in savefig.mock_calls], directory)


@pytest.fixture(scope="module")
def leave_one_out_classes():
    """Return the pose class that `fit` and `track` predict for each segment of each held-out car: (3, 8)."""
    azimuths_deg = []
    for car in CARS:
        training = create_views(*(other for other in CARS if other != car), azimuths=AZIMUTHS_DEG)
        answers = viewfold.track(viewfold.fit(training, method=SETTINGS), create_views(car, azimuths=AZIMUTHS_DEG))
        azimuths_deg.append([answer.azimuth_deg for answer in answers][:: SETTINGS.segment_frames])
    return np.rint(np.array(azimuths_deg) / 45).astype(int) % 8


def compute_errors_deg(predicted_classes):
    return np.abs((45 * (predicted_classes - np.arange(8)) + 180) % 360 - 180)


def test_parts_row_equals_leave_one_out_with_fit_and_track(experiments, leave_one_out_classes):
    row = experiments.base_rows["parts"]
    errors_deg = compute_errors_deg(leave_one_out_classes)
    assert row.accuracy_pct == round(100 * np.mean(errors_deg == 0), 1)
    assert row.mean_deg == round(errors_deg.mean(), 1)


def test_every_method_and_condition_is_compared_with_parts(experiments):
    base_rows = experiments.base_rows
    assert {"parts", "parts without selection", "holistic", "FDA's half", "pyramid"} <= set(base_rows)
    assert {row.condition for row in experiments.rows} == {"", "2x2 grid", "50% occluded"}
    for row in experiments.rows:
        assert row.accuracy_pct + row.behind_parts_pct == pytest.approx(base_rows["parts"].accuracy_pct, abs=0.2)


def test_methods_generalise_to_held_out_cars(experiments, leave_one_out_classes):
    assert set(compute_errors_deg(leave_one_out_classes).flat) <= {0, 180}  # Parts confuse only opposite views.
    assert experiments.base_rows["parts"].accuracy_pct >= 70
    assert all(row.accuracy_pct >= 50 for row in experiments.base_rows.values())  # Chance is 12.5.


def test_figures_plot_held_out_predictions(experiments, leave_one_out_classes):
    _, _, confusion_figure, errors_figure = experiments.figures
    expected_pct = 100 * (leave_one_out_classes[..., None] == np.arange(8)).mean(axis=0)
    np.testing.assert_allclose(confusion_figure.axes[0].images[0].get_array(), expected_pct)
    curves = {line.get_label(): line.get_ydata() for line in errors_figure.axes[0].lines}
    assert set(curves) == {"parts", "holistic", "pyramid"}
    np.testing.assert_allclose(curves["parts"], compute_errors_deg(leave_one_out_classes).mean(axis=0), atol=1e-4)
    for method, errors_deg in curves.items():
        assert np.mean(errors_deg) == pytest.approx(experiments.base_rows[method].mean_deg, abs=0.051)


def test_figures_are_written_as_images(experiments):
    paths = sorted(experiments.output_directory.iterdir())
    assert [path.name for path in paths] == ["confusion.png", "errors.png", "kept-parts.png", "trajectories.png"]
    assert all(np.ptp(Image.open(path).convert("L")) > 0 for path in paths)


def test_missing_matplotlib_error_gives_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(InputError, match=r"pip install 'viewfold\[plots\]'"):
        clip_experiments([], pictures=tmp_path)


def test_occlusion_covers_same_fraction_of_every_frame():
    clips = ClipSet.from_views(create_views("van", "pickup", azimuths=AZIMUTHS_DEG[:4]), 3)
    occluded = clips.occlude_parts(create_grid_boxes(4), 0.25, np.full((1, 96, 96, 3), (1, 2, 3), np.uint8))
    assert ((occluded.crops != clips.crops).any(axis=3).mean(axis=(1, 2)) == 0.25).all()


def test_rendered_segments_are_centred_on_32_poses():
    clips = ClipSet.from_views(rendered_clips("car", 2), 4)
    angles_deg = clips.space.to_angles(clips.segment_poses)
    assert len({(round(azimuth, 3) % 360, round(elevation)) for azimuth, elevation in angles_deg}) == 32
    np.testing.assert_allclose(np.cos(np.radians(8 * angles_deg[:, 0])), 1)
