"""`evaluate` with a saved model counts the answers that `predict` gives."""

import json
from dataclasses import replace

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import BACKDROP, create_unseen_views, render_image
from viewfold import InputError, View
from viewfold.cli import main
from viewfold.io.images import write_image

BLANK = np.full((96, 96, 3), BACKDROP, np.uint8)


def create_labelled_views():
    """Of trained objects 5 are correct, 1 is wrong and 2 are unknown. Of untrained ones, 1 of 4 is accepted."""
    views = [View(render_image("van", 4 + 30 * index), "van") for index in range(5)]
    views += [View(render_image("red mug", 4), "van"), View(BLANK, "van"), View(BLANK.copy(), "pickup")]
    return views + [View(BLANK.copy(), "hand") for _ in range(3)] + [View(render_image("van", 200), "hand")]


def test_outcomes_are_counted_separately_for_trained_and_untrained_objects(model):
    [row] = viewfold.evaluate(create_labelled_views(), model=model)
    keys = "correct_pct", "wrong_pct", "unknown_pct", "untrained_accepted_pct"
    assert [row[key] for key in keys] == [62.5, 12.5, 25, 25]


def test_model_that_names_nothing_scores_zero_unless_the_set_is_closed(lone_model):
    views = [replace(view, image=BLANK.copy()) for view in create_unseen_views("van")]
    [row] = viewfold.evaluate(views, model=lone_model)
    assert (row["correct_pct"], row["instance_pct"], row["unknown_pct"]) == (0, 0, 100)
    assert "mean_deg" not in row
    assert viewfold.evaluate(views, model=lone_model, closed_set=True)[0]["instance_pct"] == 100


def test_untrained_objects_change_only_their_own_rate(model):
    views = create_unseen_views("van")
    [expected] = viewfold.evaluate(views, model=model)
    [row] = viewfold.evaluate([*views, View(render_image("van", 200), "hand", "limb", 20)], model=model)
    assert row == expected | {"n_queries": len(views) + 1, "untrained_accepted_pct": 100}


def test_caution_sweep_agrees_with_predict_on_new_instances(model):
    views = create_unseen_views("saloon", "barrel mug")
    rows = viewfold.evaluate(views, model=model, caution=[0.01, 0.5, 0.999])
    for row in rows:
        pairs = zip(views, model.predict(views, caution=row["caution"]), strict=True)
        is_correct = [answer.status == "similar" and answer.category == view.category for view, answer in pairs]
        assert row["correct_pct"] == pytest.approx(100 * np.mean(is_correct))
        assert row["correct_pct"] + row["wrong_pct"] + row["unknown_pct"] == pytest.approx(100)
    assert rows[0]["unknown_pct"] < rows[-1]["unknown_pct"]


@pytest.mark.parametrize("options", [{"caution": 0.9}, {"failures": True}])
def test_protocol_rejects_the_options_of_a_saved_model(options):
    with pytest.raises(InputError, match="apply to a saved model"):
        viewfold.evaluate(create_unseen_views("van"), **options)


def test_cli_lists_failing_rows_and_gates_on_both_rates(model, tmp_path, monkeypatch, capsys):
    def run_cli(options):
        with pytest.raises(SystemExit) as stop:
            main(f"evaluate test.csv --model m.viewfold {options}".split())
        return stop.value.code

    def write_test_data(views):
        for index, view in enumerate(views):
            write_image(f"{index}.png", view.image)
        lines = [f"{index}.png,{view.instance}" for index, view in enumerate(views)]
        (tmp_path / "test.csv").write_text("\n".join(["image,instance", *lines]))

    monkeypatch.chdir(tmp_path)
    model.save("m.viewfold")
    views = create_labelled_views()
    write_test_data(views)
    assert run_cli("--failures --json") == 0
    rows = [(row["origin"], row["outcome"]) for row in map(json.loads, capsys.readouterr().out.splitlines())]
    outcomes = {7: "wrong", 8: "unknown", 9: "unknown", 13: "untrained accepted"}
    assert rows == [(f"test.csv, row {row}", outcome) for row, outcome in outcomes.items()]
    assert [run_cli(f"--min-accuracy {limit}") for limit in (62.5, 63, 101, 0.9, "50 --closed-set")] == [0, 3, 2, 2, 2]
    write_test_data(views[:5] + views[8:])
    assert [run_cli(f"--min-accuracy {limit}") for limit in (75, 76)] == [0, 3]
    write_test_data([*views[:5], replace(views[0], instance="")])
    assert run_cli("--min-accuracy 50") == 2
    write_test_data(views[:5])
    assert run_cli("--failures") == run_cli("--failures --csv") == 0
