"""`viewfold scene` with a learned detector."""

import json
from pathlib import Path

import pytest
from PIL import Image

from tests.support.detection import render_frame
from viewfold.cli import main
from viewfold.io.video import stream_video
from viewfold.io.video_writer import open_video_writer


def render_step(index):
    return render_frame([("red mug", 95, 5 + 2 * index, 10, 1), ("van", 40, 180, 110, 1.1)])[0]


@pytest.fixture
def run_scene(detecting_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    detecting_model.save("m")
    Path("frames").mkdir()
    with open_video_writer(Path("clip.mp4"), 25) as write_frame:
        for index in range(4):
            write_frame(render_step(index))
            Image.fromarray(render_step(index)).save(f"frames/{index}.png")

    def run_scene(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["scene", "m", *arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_scene


def parse_known(output):
    return [answer for answer in map(json.loads, output.splitlines()) if answer["status"] == "known"]


def test_json_equals_the_python_call(run_scene, detecting_model):
    expected = [json.dumps(answer.as_dict()) for answer in detecting_model.find("frames/0.png")]
    assert run_scene("frames/0.png", "--json", "--afresh") == (0, "\n".join(expected) + "\n", "")


@pytest.mark.parametrize("source", ["clip.mp4", "frames"])
@pytest.mark.parametrize("drawing", ["out.mp4", "out"])
def test_sequence_is_tracked_and_drawn(run_scene, source, drawing):
    status, output, _ = run_scene(source, "--json", "--draw", drawing)
    answers = parse_known(output)
    assert (status, len(answers)) == (0, 8)
    assert len({(answer["instance"], answer["track_id"]) for answer in answers}) == 2
    assert len(list(stream_video(drawing) if drawing.endswith("mp4") else Path(drawing).iterdir())) == 4


def test_drawing_never_replaces_a_video(run_scene):
    content = Path("clip.mp4").read_bytes()
    assert run_scene("clip.mp4", "--draw", "clip.mp4")[0] == 2
    assert Path("clip.mp4").read_bytes() == content


def test_camera_runs_until_interrupted(run_scene, monkeypatch):
    def stream_camera(index):
        yield from ((step / 30, render_step(step)) for step in range(2))
        raise KeyboardInterrupt

    monkeypatch.setattr("viewfold.pipeline.tracking.stream_camera", stream_camera)
    status, output, _ = run_scene("0")
    assert status == 0
    assert output.count("camera 0 at") == output.count("red mug") == 2


def test_manifest_gives_each_frame_once_and_survives_an_unreadable_one(run_scene):
    rows = ["frames/0.png,a,1", "frames/0.png,a,50", "missing.png,b,1", "frames/1.png,c,1"]
    Path("f.csv").write_text(
        "image,instance,box_x,box_y,box_width,box_height\n" + "".join(f"{row},1,9,9\n" for row in rows)
    )
    status, output, errors = run_scene("f.csv", "--json")
    assert (status, "missing.png" in errors) == (1, True)
    assert [answer["image"] for answer in parse_known(output)] == ["frames/0.png"] * 2 + ["frames/1.png"] * 2


def test_manifest_of_masks_gives_each_frame_once(run_scene):
    Path("f.csv").write_text("image,instance,mask\n" + "frames/0.png,a,frames/1.png\n" * 2)
    assert len(parse_known(run_scene("f.csv", "--json")[1])) == 2


@pytest.mark.parametrize("options", ["--draw one.png", "--workspace 0 1 0 1 0 1"])
def test_unusable_option_fails_once(run_scene, options):
    status, output, errors = run_scene("frames", *options.split())
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
