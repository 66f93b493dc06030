"""`evaluate` and its command, on rendered objects."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.synthetic import TRAINED, create_unseen_views, create_views
from viewfold import InputError, View
from viewfold.cli import main
from viewfold.methods.hma import HmaSettings
from viewfold.methods.parts import PartsSettings
from viewfold.metrics import score


def test_captures_protocol_queries_every_capture():
    views = create_views("van", "red mug", capture="first")
    views += [replace(view, capture="second") for view in create_unseen_views("van", "red mug")]
    row = viewfold.evaluate(views, "captures", methods="nearest", by_category=True)[-1]
    assert (row["category"], row["n_queries"], row["instance_pct"]) == ("(all)", 72, 100)


def test_single_settings_object_equals_list_of_one():
    views = create_views("van", azimuths=range(0, 360, 30))
    settings = HmaSettings(n_centres=4)
    assert viewfold.evaluate(views, methods=settings) == viewfold.evaluate(views, methods=[settings])


def test_saved_model_is_scored_on_trained_instances_only(model):
    views = create_unseen_views(*TRAINED[:2])
    expected = score(views, model.predict(views, closed_set=True))
    [row] = viewfold.evaluate([*views, View(views[0].image, "untrained")], model=model, closed_set=True)
    assert row["mean_deg"] == pytest.approx(expected.mean_deg, abs=1e-3)
    assert row["n_queries"] == len(views) + 1
    assert row["instance_pct"] == 100 - expected.instance_error_pct
    with pytest.raises(InputError, match="not of the model's kind"):
        viewfold.evaluate([replace(views[0], elevation_deg=25)], model=model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "cars"}, "expected one of arcs"),
        ({"methods": ["forest"]}, "expected some of"),
        ({"methods": "parts"}, "the protocol clips"),
        ({"methods": PartsSettings()}, "the protocol clips"),
        ({"protocol": "cars-half", "folds": 3}, "takes no folds"),
        ({"model": "parts.viewfold", "protocol": "arcs"}, "takes no protocol"),
        ({"folds": 0}, "from 1 up"),
        *(({"protocol": name}, "give") for name in ("renders", "biwi", "washington", "3d-objects-poses", "cars-half")),
        ({"protocol": "pascal3d"}, "unpack"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        viewfold.evaluate(create_views("red mug"), **options)


def test_table_json_and_csv_have_same_values(tmp_path, capsys):
    lines = ["image,instance,azimuth_deg"]
    for index, view in enumerate(create_views("van", "red mug")):
        Image.fromarray(view.image).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,={view.instance},{view.azimuth_deg}")
    (tmp_path / "views.csv").write_text("\n".join(lines))

    def run_evaluate(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["evaluate", str(tmp_path / "views.csv"), "--methods", "nearest", "ridge", "--by-category", *options])
        return capsys.readouterr().out

    json_rows = [json.loads(line) for line in run_evaluate("--json").splitlines()]
    csv_rows = list(csv.DictReader(io.StringIO(run_evaluate("--csv"))))
    assert [float(row["mean_deg"]) for row in csv_rows] == [row["mean_deg"] for row in json_rows]
    assert json_rows[0]["category"] == "=red mug"
    assert csv_rows[0]["category"] == "'=red mug"  # Escaped, so that a spreadsheet does not run it as a formula.
    for row, line in zip(json_rows, run_evaluate().splitlines()[2:-1], strict=True):
        assert line.startswith(row["method"])
        assert f" {row['mean_deg']:.1f} " in line


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda view: replace(view, azimuth_deg=np.radians(view.azimuth_deg)), "radians"),
        (lambda view: replace(view, instance="Van"), '"van" in the model'),
        (lambda view: replace(view, image=f"lost{view.azimuth_deg}.png"), "files are missing"),
    ],
)
def test_saved_model_is_evaluated_on_validated_labels(model, corrupt, cause):
    with pytest.raises(InputError, match=cause):
        viewfold.evaluate(list(map(corrupt, create_unseen_views("van"))), model=model)
