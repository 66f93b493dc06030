"""`fit` and `add` name the files whose labels are wrong."""

from dataclasses import replace

import pytest

import viewfold
from tests.support.labels import fit_quickly, limit_augmentation, save_images, write_relabelled_manifest
from tests.support.synthetic import create_views, render_image, save_and_load
from viewfold import View
from viewfold.cli.console import print_summary
from viewfold.pipeline.listing import SourceLocator

AZIMUTHS_DEG = range(0, 360, 20)


def test_wrong_angle_at_each_position_of_a_turn_names_its_file(tmp_path):
    views = save_images(tmp_path, create_views("soup mug", azimuths=AZIMUTHS_DEG))
    for index, true_deg in enumerate(AZIMUTHS_DEG):
        wrong_deg = true_deg + (-100, 70)[index % 2]  # The first duplicates another row's angle.
        manifest = write_relabelled_manifest(tmp_path / "views.csv", views, {index: {"azimuth_deg": wrong_deg}})
        [suspect] = fit_quickly(manifest, store_views=False).info()["suspect_views"]
        assert (suspect["file"], suspect["row"]) == (f"images/soup mug-{true_deg}.png", index + 2)
        assert suspect["label"] == {"instance": "soup mug", "azimuth_deg": wrong_deg}
        assert abs((suspect["suggested_label"]["azimuth_deg"] - true_deg + 180) % 360 - 180) < 10


def test_symmetric_parts_are_not_suspect(parts_model):
    assert parts_model.info()["suspect_views"] == []


def test_view_that_is_right_up_to_symmetry_is_not_blamed_for_its_neighbour():
    views = create_views(6)
    views[2] = replace(views[2], azimuth_deg=100)  # It is 10 degrees off, up to symmetry, and beside the view at 105.
    assert {suspect["index"] for suspect in viewfold.fit(views).info()["suspect_views"]} <= {2}


def test_added_view_of_an_older_instance_is_named_until_its_capture_is_removed(lone_model, tmp_path, capsys):
    views = save_images(tmp_path, create_views("soup mug") + create_views("van", azimuths=[50]))
    manifest = write_relabelled_manifest(tmp_path / "new.csv", views, {24: {"instance": "soup mug", "category": None}})
    with limit_augmentation():
        model = viewfold.add(viewfold.set_zero(lone_model, "van", render_image("van", 30)), manifest)
    model = save_and_load(model, tmp_path)
    [suspect] = model.info()["suspect_views"]
    assert suspect["suggested_label"] == {"instance": "van", "azimuth_deg": pytest.approx(50 - 30, abs=3)}
    print_summary(model.info())
    assert "images/van-50.png (new.csv, row 26) is labelled soup mug, azimuth 50°, but" in capsys.readouterr().out
    assert tmp_path.name.encode() not in (tmp_path / "again.viewfold").read_bytes()
    assert viewfold.remove(model, "van").info()["suspect_views"] == [suspect]
    assert viewfold.remove(model, "soup mug").info()["suspect_views"] == []


@pytest.mark.parametrize(
    ("data", "files", "expected"),
    [
        ("/data/set/views.csv", ["/data/set/a/0.png", "/data/set/a/1.png"], "a/0.png"),
        ("/data/set/views.csv", ["/home/user/a/0.png", "/home/user/b/0.png"], "a/0.png"),
        ("/data/set/views.csv", ["/data/set/../a/0.png", "/data/b/0.png"], "a/0.png"),
        ("/views.csv", ["/home/user/0.png", "/mnt/1.png"], "0.png"),
        (None, ["/home/user/a/0.png", "/home/user/b/0.png"], "a/0.png"),
    ],
)
def test_source_holds_no_path_above_the_data(data, files, expected):
    views = [View(file, origin=data and f"{data}, row 2") for file in files]
    source = SourceLocator(data, views).locate_view(0, views[0])
    assert str(source) == expected + (" (views.csv, row 2)" if data else "")


def test_frame_of_a_video_is_named_by_its_time():
    view = View("/data/mug.mp4")
    assert str(SourceLocator("/data/mug.mp4").locate_view(3, replace(view, time_s=1.5))) == "mug.mp4 at 1.5 s"
