"""The physical sizes that a model stores, and which measurements they accept."""

import numpy as np
import pytest
from trimesh.creation import box, icosphere

import viewfold
from tests.support.synthetic import create_views, save_and_load
from viewfold import InputError, PoseRange
from viewfold.cli import main
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.pipeline.sizes import ObjectSize, measure_size
from viewfold.sources.meshes import create_mesh_views

POSES = PoseRange(elevation_deg=(30, 30), step_deg=90)


def get_sizes(model):
    return [capture.size for capture in model.label_map.captures]


def test_mesh_size_spans_its_smallest_face_and_its_diagonal(tmp_path):
    box((30, 40, 120)).export(tmp_path / "bar.stl")
    size = measure_size(create_mesh_views(tmp_path / "bar.stl", poses=POSES))
    assert 50 <= size.min_diameter < 65 and size.max_diameter == pytest.approx(130, rel=0.01)


@pytest.mark.parametrize("position_m", [(0, 0, 0), (0.2, 0.25, 0), (-0.3, -0.3, 0)])
def test_enrolled_size_is_independent_of_position(position_m):
    frame = render_table([Placed(icosphere(2, 0.06), position_m)], width=320)
    size = measure_size(viewfold.enrol([frame.view], {1: "ball"}))
    assert (size.max_diameter, size.units) == (pytest.approx(0.12, rel=0.12), "m")


def test_photos_have_no_size():
    assert measure_size(create_views("van", azimuths=[0])) is None


@pytest.mark.parametrize(
    ("name", "mesh_units", "expected"),
    [("a.stl", None, None), ("a.stl", "in", "in"), ("a.glb", None, "m"), ("a.glb", "mm", "mm")],
)
def test_units_come_from_the_option_or_the_format(name, mesh_units, expected, tmp_path):
    box().export(tmp_path / name)
    model = viewfold.fit(tmp_path / name, poses=POSES, mesh_units=mesh_units, method="nearest")
    assert [size.units for size in get_sizes(save_and_load(model, tmp_path))] == [expected]


def test_cli_takes_mesh_units(tmp_path):
    box().export(tmp_path / "a.stl")
    options = ["--mesh-units", "cm", "--step", "90", "--method", "nearest"]
    with pytest.raises(SystemExit):
        main(["fit", str(tmp_path / "a.stl"), "-o", str(tmp_path / "m.viewfold"), *options])
    assert get_sizes(viewfold.load(tmp_path / "m.viewfold"))[0].units == "cm"


@pytest.mark.parametrize(("mesh_units", "message"), [("feet", "expected mm"), ("mm", "only to meshes")])
def test_invalid_mesh_units_are_rejected(mesh_units, message):
    with pytest.raises(InputError, match=message):
        viewfold.fit(create_views("van", azimuths=[0]), mesh_units=mesh_units)


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_unstated_units_accept_what_any_unit_accepts(is_cut_off):
    for diameter_m in np.geomspace(0.001, 300, 60):
        verdicts = [
            ObjectSize(80, 102, units).is_plausible(diameter_m, is_cut_off) for units in ("mm", "cm", "m", "in")
        ]
        assert ObjectSize(80, 102, None).is_plausible(diameter_m, is_cut_off) == any(verdicts)


def test_occluded_or_cut_off_object_may_be_smaller_but_not_larger():
    size = ObjectSize(80, 102, "mm")
    assert size.is_plausible(0.08 * 0.5**0.5, is_cut_off=False)  # Half of its area is visible.
    assert size.is_plausible(0.038, is_cut_off=True) and not size.is_plausible(0.038, is_cut_off=False)
    assert not size.is_plausible(0.2, is_cut_off=True)
