"""The command line, through `main`."""

import json
import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.synthetic import TRAINED, create_views, get_mesh, render_image
from viewfold.cli import main
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.methods.parts import PartsSettings

ANSWER_KEYS = {"image", "status", "instance", "category", "azimuth_deg", "elevation_deg", "roll_deg", "quaternion_wxyz"}
ANSWER_KEYS |= {"uncertainty_deg", "confidence", "familiarity", "symmetry", "alternatives", "capture", "box"}


class CommandResult(NamedTuple):
    status: int
    stdout: list[str]
    stderr: list[str]


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch, model):
    """Run commands in a directory that holds the model `m`, van.png and mug.png."""
    monkeypatch.chdir(tmp_path)
    model.save("m")
    Image.fromarray(render_image("van", 35)).save("van.png")
    Image.fromarray(render_image("red mug", 66)).save("mug.png")

    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        stdout, stderr = capsys.readouterr()
        return CommandResult(exit_info.value.code, stdout.splitlines(), stderr.splitlines())

    return run_cli


def write_manifest(path, views):
    rows = ["image,instance,category,azimuth_deg"]
    for index, view in enumerate(views):
        Image.fromarray(view.image).save(f"{index}.png")
        rows.append(f"{index}.png,{view.instance},{view.category},{view.azimuth_deg}")
    path.write_text("\n".join(rows), encoding="utf-8")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_json_lines_keep_input_order_and_include_errors(run_cli, model):
    inputs = ["van.png", "missing.png", "./mug.png", "m", "van.png"]
    status, lines, errors = run_cli("predict", "m", *inputs, "--json")
    answers = list(map(json.loads, lines))
    assert (status, len(errors)) == (1, 2)
    assert "missing.png" in errors[0]
    assert [answer["image"] for answer in answers] == inputs
    assert [answer["status"] for answer in answers] == ["known", "error", "known", "error", "known"]
    assert all(answer.keys() >= ANSWER_KEYS for answer in answers)
    assert answers[0]["azimuth_deg"] == pytest.approx(model.predict("van.png").azimuth_deg, abs=0.01)


def test_text_output_has_one_line_per_image(run_cli, model):
    assert run_cli("predict", "m", "van.png") == (0, [f"van.png: {model.predict('van.png')}"], [])


def test_closed_set_names_blank_image(run_cli):
    Image.new("RGB", (50, 50)).save("black.png")
    assert run_cli("predict", "m", "black.png").stdout == [
        "black.png: unknown (it matches no trained object closely enough)"
    ]
    assert json.loads(run_cli("predict", "m", "black.png", "--json", "--closed-set").stdout[0])["instance"] in TRAINED


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("frobnicate", "frobnicate"),
        ("predict m", "nothing to predict"),
        ("predict absent van.png", "absent"),
        ("predict van.png m", "van.png"),
        ("predict m van.png --caution 2", "caution"),
        ("predict m van.png --caution much", "caution"),
        ("predict m van.png --draw mug.png", "mug.png"),
        ("predict m van.png --features pixels", "features"),
        ("predict m absent.csv", "absent.csv"),
        ("info .", "."),
        ("fit absent.csv -o new", "absent.csv"),
        ("fit van.png", "--output"),
        ("fit . -o new --method best", "best"),
        ("fit . -o new --turns lots", "--turns"),
        ("fit . -o new --elevation 50 10", "elevation"),
        ("remove m", "nothing to remove"),
        ("remove m bus", "bus"),
        ("zero m van mug.png", "not recognised"),
        ("zero m van van.png --azimuth nan", "finite"),
        ("recalibrate m", "nothing to recalibrate"),
        ("fuse m van.png mug.png --azimuths 0", "azimuths"),
        ("fuse m van.png mug.png --turns 0 90", "--turns"),
        ("demo -o .", "other files"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(run_cli, tmp_path, command, message):
    before = read_files(tmp_path)
    status, lines, errors = run_cli(*command.split())
    assert (status, lines, len(errors)) == (2, [], 1)
    assert message in errors[0]
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("command", ["fit views.csv", "add m views.csv", "remove m van", "zero m van van.png"])
@pytest.mark.parametrize("target", ["views.csv", "mug.png"])
def test_output_never_replaces_non_model_file(run_cli, tmp_path, command, target):
    write_manifest(tmp_path / "views.csv", create_views("saloon", azimuths=[0, 90]))
    before = (tmp_path / target).read_bytes()
    status, _, errors = run_cli(*command.split(), "-o", target)
    assert status == 2
    assert target in errors[0]
    assert (tmp_path / target).read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "predict m van.png 000000-van.png --draw .",
        "track m van.png --draw van.png",
        "render m poses.csv -o .",
        "render model.png --instance van -o model.png",
        "report model.html -o model.html",
        "segment poses.csv -o .",
        "segment poses.csv -o labels --draw .",
        "scene m poses.csv --draw .",
        "enrol poses.csv -o .",
        "fit poses.csv -o new --write-manifest poses.csv",
        "demo -o .",
    ],
)
def test_no_command_replaces_its_input(run_cli, tmp_path, command):
    for name in ("000000.png", "000000-van.png"):
        shutil.copy("van.png", name)
    for name in ("model.png", "model.html", "demo.viewfold"):
        os.link("m", name)
    (tmp_path / "poses.csv").write_text("image,instance,azimuth_deg\n000000.png,van,0")
    before = read_files(tmp_path)
    status, _, [error] = run_cli(*command.split())
    assert status == 2
    assert re.search("is an input|exists already|other files", error)
    assert {path: path.read_bytes() for path in before} == before


def test_recalibration_is_shown_until_it_is_cleared(run_cli, tmp_path):
    write_manifest(tmp_path / "views.csv", create_views("van", azimuths=range(5, 360, 40)))
    original = (tmp_path / "m").read_bytes()
    *_, summary, _ = run_cli("recalibrate", "m", "--known", "views.csv", "--ignore", "mug.png").stdout
    assert summary.startswith("Recalibrated with 9 known images and 1 ignored image; uncertainties are scaled by")
    assert summary in run_cli("info", "m").stdout
    assert json.loads(run_cli("info", "m", "--json").stdout[0])["recalibration"]["n_known_images"] == 9
    assert run_cli("recalibrate", "m", "--clear").stdout[0] == "The model has no recalibration."
    assert (tmp_path / "m").read_bytes() == original


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("unedited", None),
        ("truncated", None),
        ("edited", "its recalibration, the zero of 1 object, 1 added capture."),
        ("too large", "any recalibration, zeros and added captures (the file was too large to check)."),
    ],
)
def test_fit_lists_the_edits_that_it_replaces(run_cli, tmp_path, monkeypatch, lone_model, state, expected):
    path = tmp_path / "old.viewfold"
    lone_model.save(path)
    if state == "edited":
        added = viewfold.add(lone_model, create_views("red mug", azimuths=[0]))
        viewfold.recalibrate(viewfold.set_zero(added, "van", "van.png"), ignore=["mug.png"]).save(path)
    elif state == "truncated":
        path.write_bytes(path.read_bytes()[:1000])
    elif state == "too large":
        monkeypatch.setattr("viewfold.cli.training._MAX_INSPECTED_BYTES", 1000)
    write_manifest(tmp_path / "views.csv", create_views("saloon", azimuths=[0, 90]))
    status, lines, _ = run_cli("fit", "views.csv", "-o", path.name, "--method", "nearest")
    assert (status, viewfold.load(path).label_map.instances) == (0, ["saloon"])
    assert (lines[-1].partition("edits are gone: ")[2] or None) == expected


def test_parts_model_is_listed_but_rejected_by_other_commands(run_cli):
    viewfold.fit(create_views("van"), method=PartsSettings(segment_frames=3, grid=2, descriptor="hog")).save("m")
    assert run_cli("info", "m").status == 0
    for command in ("report m", "render m -o van.gif", "serve m --port 0", "predict m van.png", "remove m van"):
        status, _, [error] = run_cli(*command.split())
        assert status == 2
        assert "parts" in error


def test_pillow_warning_is_replaced_by_one_error_line(run_cli, monkeypatch, recwarn):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 9000)
    monkeypatch.setattr("viewfold.io.image_files.MAX_PIXELS", 8000)
    status, _, [error] = run_cli("predict", "m", "van.png")
    assert status == 1
    assert "over the limit" in error
    assert not recwarn


def test_control_characters_and_markup_in_names_are_escaped(run_cli, tmp_path):
    name = "[red]\x1b[2J\x07van"
    write_manifest(tmp_path / "views.csv", [viewfold.View(render_image("van", 0), name, "car", 0)])
    shutil.copy("van.png", f"{name}.png")
    commands = [("fit", "views.csv", "-o", "m", "--method", "nearest"), ("info", "m"), ("predict", "m", f"{name}.png")]
    for command in [*commands, ("predict", "m", f"{name}.jpg")]:
        _, lines, errors = run_cli(*command)
        text = "".join(lines + errors)
        assert text.isprintable()
        assert r"[red]\x1b[2J\x07van" in text
    assert json.loads(run_cli("predict", "m", "van.png", "--json").stdout[0])["instance"] == name


def test_fuse_passes_azimuths_and_gives_pose_of_first_image(run_cli, model):
    Image.fromarray(render_image("van", 125)).save("rotated.png")
    status, [line], errors = run_cli("fuse", "m", "van.png", "rotated.png", "--azimuths", "10", "100", "--json")
    assert (status, errors) == (0, [])
    answer = json.loads(line)
    assert answer["instance"] == "van"
    assert answer["azimuth_deg"] == pytest.approx(35, abs=3)
    assert answer["azimuth_deg"] == viewfold.fuse(model, ["van.png", "rotated.png"], [10, 100]).azimuth_deg
    assert answer["azimuth_deg"] != viewfold.fuse(model, ["van.png", "rotated.png"]).azimuth_deg


def test_drawings_are_numbered_in_input_order(run_cli, tmp_path):
    assert run_cli("predict", "m", "van.png", "missing.png", "van.png", "--draw", "drawn").status == 1
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == ["000000-van.png", "000002-van.png"]
    assert not np.array_equal(Image.open("drawn/000000-van.png"), Image.open("van.png"))


def test_info_lists_every_object_and_its_symmetry(run_cli, model, parts_model):
    assert json.loads(run_cli("info", "m", "--json").stdout[0]) == model.info()
    assert all(name in "".join(run_cli("info", "m").stdout) for name in TRAINED)
    parts_model.save("m")
    rows = {line.split()[0]: line for line in run_cli("info", "m").stdout if line}
    assert rows["0"].endswith("azimuth means nothing")
    assert rows["6"].endswith("6-fold")


def test_editing_commands_write_in_place_or_to_output(run_cli, tmp_path):
    write_manifest(tmp_path / "views.csv", create_views("saloon"))
    for command in ("add m views.csv", "remove m pickup", "zero m van van.png --azimuth 200"):
        assert run_cli(*command.split()).status == 0
    assert run_cli("recalibrate", "m", "--ignore", "mug.png", "-o", "other").status == 0
    edited = viewfold.load("m")
    recalibrated = viewfold.load("other")
    assert set(edited.label_map.instances) == {*TRAINED, "saloon"} - {"pickup"}
    assert edited.predict("van.png").azimuth_deg == pytest.approx(200)
    assert (edited.predict("mug.png").status, recalibrated.predict("mug.png").status) == ("known", "unknown")


@pytest.mark.parametrize(
    ("data", "options", "angles", "angle_count"),
    [
        ("part.ply", "--elevation 30 30 --step 10", (50, 30, 0), 1),
        ("part.ply", "--elevation 20 50 --step 15", (50, 40, 0), 2),
        ("part.ply", "--elevation 30 30 --roll -45 45 --step 20", (50, 30, -25), 3),
        ("upside_down.ply", "--elevation 30 30 --step 10 --up -z", (50, 30, 0), 1),
        ("bop", "--elevation 30 30 --step 10", (50, 30, 0), 1),
    ],
)
def test_model_fitted_to_mesh_predicts_rendered_pose(run_cli, tmp_path, data, options, angles, angle_count):
    (tmp_path / "bop" / "models").mkdir(parents=True)
    (tmp_path / "bop" / "models" / "models_info.json").write_text("{}")
    get_mesh(1).export("part.ply")
    get_mesh(1).export("bop/models/obj_000001.ply")
    get_mesh(1).copy().apply_transform(np.diag([1, -1, -1, 1])).export("upside_down.ply")
    assert run_cli("fit", data, "-o", "m", *options.split()).status == 0
    answer = viewfold.load("m").predict(render_mesh(get_mesh(1), ROTATIONS.from_angles(np.array(angles, float))).colour)
    assert answer.instance == ("obj_000001" if data == "bop" else data.removesuffix(".ply"))
    predicted = [angle for angle in (answer.azimuth_deg, answer.elevation_deg, answer.roll_deg) if angle is not None]
    assert predicted == pytest.approx(angles[:angle_count], abs=6)


def test_demo_without_network_says_what_it_left_out_and_suggests_working_command(run_cli, monkeypatch):
    def fail_to_download():
        raise viewfold.InputError("cannot download the weights; connect once.")

    monkeypatch.setattr("viewfold.features.backbone.load_backbone", fail_to_download)
    status, (*lines, omission), errors = run_cli("demo")
    assert "left out finding objects" in omission
    assert "connect once" in omission
    assert (status, errors) == (0, [])
    assert "100%" in next(line for line in lines if line.startswith("trained objects"))
    assert np.ptp(Image.open("viewfold-demo/answers.png")) > 0
    status, answers, _ = run_cli(*lines[-1].split()[1:], "--json")
    assert status == 0
    assert {json.loads(line)["status"] for line in answers} == {"known", "similar", "unknown"}


def test_demo_with_network_draws_whole_frames(run_cli, minimal_budget):
    status, lines, errors = run_cli("demo")
    assert (status, errors) == (0, [])
    assert Image.open("viewfold-demo/scenes.png").width > 1900
    status, scene_lines, _ = run_cli(*lines[-1].split()[1:])
    assert status == 0
    assert sum(line.startswith("viewfold-demo") for line in scene_lines) == 2


def test_glob_of_videos_gets_a_remedy(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "a.mp4", "b.mp4", "-o", "model"])
    assert "b.mp4: is one argument too many" in capsys.readouterr().err


@pytest.mark.usefixtures("run_cli")
def test_predict_does_not_import_libraries_that_only_other_commands_use():
    command = [sys.executable, "-X", "importtime", "-m", "viewfold", "predict", "m", "van.png"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in modules
    unused = ("scipy.optimize", "scipy.ndimage", "scipy.spatial", "trimesh", "torch", "fastapi", "distributed")
    assert not [module for module in modules if module.startswith(unused)]
