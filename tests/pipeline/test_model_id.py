"""A model's id follows its content, and is in every answer."""

import csv
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.io.test_migrations import FORMAT_1, load_fixture
from tests.support.synthetic import create_views, render_image, save_and_load
from viewfold.cli import main
from viewfold.imaging.conveyor import Laid, generate_flat_part, render_belt
from viewfold.io import model_file


def test_id_is_a_digest_of_the_content(model, tmp_path):
    assert re.fullmatch("[0-9a-f]{12}", model.id)
    loaded = save_and_load(model, tmp_path, device="cpu")
    assert loaded.id == replace(loaded).id == model.info()["id"] == model.id


def test_loaded_model_is_not_hashed_again(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    monkeypatch.delattr(model_file, "compute_id")
    assert viewfold.load(tmp_path / "model").predict(render_image("van", 35)).model_id == model.id


def test_format_1_model_keeps_its_id_when_loaded_again_or_saved(tmp_path):
    first, second = (load_fixture(FORMAT_1, tmp_path)[0] for _ in range(2))
    assert first.id == second.id == save_and_load(first, tmp_path).id
    assert first.id != load_fixture(FORMAT_1 / "nearest-pixels", tmp_path)[0].id


def test_every_edit_changes_the_id(model, tmp_path):
    loaded = save_and_load(model, tmp_path)
    edited = [
        viewfold.add(loaded, create_views("saloon", azimuths=[0, 90])),
        viewfold.remove(loaded, "van"),
        viewfold.set_zero(loaded, "van", render_image("van", 35)),
        viewfold.recalibrate(loaded, ignore=[render_image("saloon", 35)]),
    ]
    assert len({each.id for each in [loaded, *edited]}) == 5


def test_id_depends_on_array_values():
    assert model_file.compute_id((np.zeros(3),)) != model_file.compute_id((np.array([0, 0, 1e-300]),))


def test_every_kind_of_query_gives_the_id(model):
    image = render_image("van", 35)
    with ThreadPoolExecutor(1) as executor:
        answers = model.predict([image, "absent.png"], executor=executor)
    answers += [model.predict(image), *model.predict([image]), model.predict_descriptors(model.describe(image)[0])]
    answers += [*viewfold.track(model, [image]), viewfold.Tracker(model).update(image), viewfold.fuse(model, [image])]
    answers += model.find(image, boxes=[(0, 0, 96, 96)])
    assert [answer.as_dict()["model_id"] for answer in answers] == [model.id] * 9


def test_commands_print_the_id(tmp_path, monkeypatch, capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit):
            main(list(arguments))
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    Image.fromarray(render_belt([Laid(generate_flat_part(rng), (320, 240))], rng)).save("part.png")
    Image.fromarray(render_belt([], rng)).save("empty.png")
    model = viewfold.fit([viewfold.View("part.png", "part")], in_plane=True)
    model.save("m")
    assert model.id in run_cli("info", "m")
    assert json.loads(run_cli("predict", "m", "part.png", "--json"))["model_id"] == model.id
    table = run_cli("scene", "m", "part.png", "empty.png", "absent.png", "--expect", "part", "--csv")
    rows = [(row["status"], row["model_id"]) for row in csv.DictReader(io.StringIO(table))]
    assert rows == [("known", model.id), ("unknown", model.id), ("error", model.id)]
