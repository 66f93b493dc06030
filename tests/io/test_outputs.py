"""Outputs never overwrite a file of the user's."""

import pytest

from tests.support.synthetic import render_image, write_images
from viewfold import InputError, View
from viewfold.cli import main
from viewfold.io.images import write_image
from viewfold.io.outputs import prepare_numbered_paths


def test_model_is_not_saved_over_another_file_type(model, tmp_path):
    (path := tmp_path / "parts.csv").write_text("image\n")
    with pytest.raises(InputError, match="not a viewfold model"):
        model.save(path)
    assert path.read_text() == "image\n"


def test_output_directory_overwrites_only_images_that_viewfold_wrote(tmp_path):
    write_image(tmp_path / "000000.png", render_image("van", 0))
    write_images(tmp_path, "000001.png")
    assert prepare_numbered_paths(tmp_path, [View()]) == [tmp_path / "000000.png"]
    with pytest.raises(InputError, match=r"000001\.png: was not written by viewfold"):
        prepare_numbered_paths(tmp_path, [View()] * 2)


def test_default_report_name_overwrites_only_a_report(lone_model, tmp_path, monkeypatch):
    def run_report(*options):
        with pytest.raises(SystemExit) as stop:
            main(["report", "m.viewfold", *options])
        return stop.value.code

    monkeypatch.chdir(tmp_path)
    lone_model.save("m.viewfold")
    (page := tmp_path / "report.html").write_text("<p>Quarterly figures</p>")
    assert (run_report(), page.read_text()) == (2, "<p>Quarterly figures</p>")
    assert run_report("-o", "report.html") == run_report() == 0
