"""Enrolling and recognising the objects on rendered tables."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh.creation import box, cylinder
from trimesh.util import concatenate

import viewfold
from tests.support.synthetic import (
    get_mesh,
    over_posed_spaces,
)
from viewfold import InputError, Tabletop, View
from viewfold.cli import main
from viewfold.core.poses import ROTATIONS
from viewfold.core.views import Frame
from viewfold.detection.background import BackgroundDetector
from viewfold.detection.base import WholeImage
from viewfold.detection.segments import convert_to_camera_poses, convert_to_view_poses
from viewfold.detection.trimming import BackdropTrimmer
from viewfold.imaging.table_frames import Placed, render_table

MESHES = {
    "teapot": get_mesh("round teapot").copy().apply_scale(0.7),
    "bracket": concatenate(box((0.14, 0.1, 0.02)), box((0.02, 0.1, 0.12)).apply_translation((-0.06, 0, 0.05))),
}
YAWS_DEG = {"teapot": 70, "bracket": -25}
OFF_CENTRE = (
    Placed(MESHES["teapot"], (0.05, -0.27, 0), YAWS_DEG["teapot"]),
    Placed(MESHES["bracket"], (0, 0.3, 0), YAWS_DEG["bracket"]),
)


@cache
def render_frame(**camera):
    return render_table(OFF_CENTRE, width=320, **camera)


@pytest.fixture(scope="module")
def table_model():
    """Each object turns in the middle of the table."""
    frames = [
        replace(render_table([Placed(shape, (0, 0, 0), -azimuth)], width=320).view, instance=name, azimuth_deg=azimuth)
        for name, shape in MESHES.items()
        for azimuth in range(0, 360, 15)
    ]
    return viewfold.fit(viewfold.enrol(frames), modalities="depth")


def compute_angle_difference_deg(first, second):
    return abs((first - second + 180) % 360 - 180)


@pytest.mark.parametrize("roll_deg", [0, 20])
def test_off_centre_poses_are_in_the_camera_and_robot_frames(table_model, roll_deg):
    frame = render_frame(azimuth_deg=10, roll_deg=roll_deg)
    answers = Tabletop(robot_from_camera=frame.table_from_camera).recognise(table_model, frame.view)
    assert sorted(answer.instance for answer in answers) == ["bracket", "teapot"]
    for answer in answers:
        turn = Rotation.from_euler("z", YAWS_DEG[answer.instance], degrees=True)
        assert (
            compute_angle_difference_deg(answer.azimuth_deg, 10 - YAWS_DEG[answer.instance]) < 5
        )  # The ray is 17 degrees off.
        assert np.degrees((Rotation.from_quat(answer.quaternion_wxyz, scalar_first=True) * turn.inv()).magnitude()) < 5


def test_azimuth_under_an_overhead_camera_is_independent_of_position(tmp_path):
    part = concatenate(box((0.11, 0.03, 0.02)), box((0.03, 0.06, 0.02)).apply_translation((-0.04, 0.045, 0)))
    part.export(tmp_path / "part.stl")
    model = viewfold.fit(tmp_path / "part.stl", poses=viewfold.PoseRange(elevation_deg=(90, 90)))
    azimuths_deg = []
    for position_m in [(0, 0, 0), (0, 0.18, 0), (0.1, -0.15, 0)]:
        frame = render_table([Placed(part, position_m, 120)], elevation_deg=90, distance_m=0.6)
        [answer] = Tabletop(split_touching=False).recognise(model, frame.view, closed_set=True)
        azimuths_deg.append(answer.azimuth_deg)
    assert np.ptp(azimuths_deg) < 4 and azimuths_deg[0] == pytest.approx(240, abs=15)


def test_model_merges_an_over_segmented_object(table_model):
    assert len(Tabletop().segment(render_frame().view)) > 2
    answers = Tabletop().recognise(table_model, render_frame().view)
    [bracket] = [answer for answer in answers if answer.instance == "bracket"]
    assert len(answers) == 2 and bracket.mask[render_frame().labels == 2].mean() > 0.85


def test_empty_table_has_no_answers(table_model):
    assert Tabletop().recognise(table_model, render_table([], width=160).view) == []


def test_tracked_object_keeps_its_name_on_less_evidence(table_model):
    tables = {True: Tabletop(), False: Tabletop(keep_names=False)}
    named_counts = {True: 0, False: 0}
    for elevation_deg in range(35, 75, 5):
        for keep_names, table in tables.items():
            answers = table.recognise(table_model, render_frame(elevation_deg=elevation_deg).view, caution=0.99)
            named = [answer for answer in answers if answer.instance]
            assert all((answer.instance == "teapot") == (answer.position_m[0] < 0) for answer in named)
            assert all(0 <= answer.confidence <= 1 for answer in named)
            named_counts[keep_names] += len(named)
    assert named_counts[True] > named_counts[False]


def scale_depth(frame, scale):
    """Return the frame of a scene that is `scale` times as large, which has the same colour image."""
    return replace(frame.view, depth=frame.depth_m * np.float32(scale))


@pytest.fixture(scope="module")
def colour_model():
    frames = [
        replace(render_table([Placed(MESHES["teapot"], (0, 0, 0), -azimuth)], width=320).view, azimuth_deg=azimuth)
        for azimuth in range(0, 360, 20)
    ]
    views = viewfold.enrol([replace(frame, instance="teapot") for frame in frames])
    return viewfold.fit(views, modalities="colour")


def test_segment_of_the_wrong_size_is_unknown(colour_model):
    frame = render_table([Placed(MESHES["teapot"], (0, 0, 0), -40)], width=320)

    def recognise(scale, **options):
        answers = Tabletop(split_touching=False).recognise(colour_model, scale_depth(frame, scale), **options)
        return max(answers, key=lambda answer: answer.mask[frame.labels == 1].sum())

    assert recognise(1).instance == recognise(0.4, closed_set=True).instance == "teapot"
    for answer in map(recognise, (0.4, 2.5)):
        assert (answer.status, answer.instance, answer.azimuth_deg) == ("unknown", None, None)
        assert "mm across, but teapot is" in answer.reason


@pytest.mark.parametrize(("scale", "is_carried"), [(1, True), (1.25, False), (0.8, False)])
def test_name_is_carried_only_to_an_object_of_the_same_size(colour_model, scale, is_carried):
    def render_teapot(teapot_scale):
        mesh = MESHES["teapot"].copy().apply_scale((teapot_scale, teapot_scale, 1))
        return render_table([Placed(mesh, (0, 0, 0), -100)], width=320).view

    table = Tabletop(split_touching=False)
    [first] = table.recognise(colour_model, render_teapot(1))
    frame = render_teapot(scale)
    # Shuffled pixels have the same mean colour, so the track continues, but they cannot be recognised.
    [segment] = Tabletop(split_touching=False).segment(frame)
    frame.image[segment.mask] = np.random.default_rng(0).permutation(frame.image[segment.mask])
    [alone] = Tabletop(split_touching=False).recognise(colour_model, frame, caution=0.999)
    [second] = table.recognise(colour_model, frame, caution=0.999)
    assert (first.status, alone.status, second.track_id) == ("known", "unknown", first.track_id)
    assert second.instance == ("teapot" if is_carried else None)


@over_posed_spaces
@pytest.mark.parametrize("camera", [(35, 0), (50, 30), (90, 0)])
def test_pose_conversion_to_the_virtual_camera_round_trips(space, camera):
    frame = render_frame(elevation_deg=camera[0], roll_deg=camera[1])
    segments = Tabletop(robot_from_camera=frame.table_from_camera).segment(frame.view)[:2]
    true = np.array([(40, *camera), (250, *camera)], float)
    view_angles_deg = convert_to_view_poses(space, true[:, : space.angle_count], segments)
    angles_deg, quaternions = convert_to_camera_poses(space, view_angles_deg, segments)
    assert compute_angle_difference_deg(angles_deg, true[:, : space.angle_count]).max() < 0.2
    in_camera = Rotation.from_quat(ROTATIONS.from_angles(true), scalar_first=True)
    in_robot = Rotation.from_matrix(frame.table_from_camera[:3, :3]) * in_camera
    assert np.degrees((Rotation.from_quat(quaternions, scalar_first=True) * in_robot.inv()).magnitude()).max() < 0.2


def test_extracted_view_has_the_box_of_the_models_detector():
    segment = min(Tabletop().segment(render_frame().view), key=lambda each: each.box)
    tight, of_renders, located = (
        segment.extract_view(each).mask for each in (WholeImage(), BackdropTrimmer(), BackgroundDetector())
    )
    assert min(np.ptp(np.nonzero(tight), axis=1) + 3 - tight.shape) >= 0
    assert np.divide(of_renders.shape, tight.shape) == pytest.approx(1.1, abs=0.03)
    image = np.pad(located, 30)[..., None].repeat(3, axis=2) * np.uint8(255)
    assert BackgroundDetector().detect(Frame(image, None, None, None))[0].box == pytest.approx(
        (30, 30, *located.shape), abs=2
    )


def test_naming_a_track_in_one_frame_names_it_in_all():
    frames = [render_frame(elevation_deg=elevation_deg).view for elevation_deg in (35, 40, 45)]
    table = Tabletop()
    teapot = [min(table.segment(frame), key=lambda each: each.box) for frame in frames][1]
    by_id = viewfold.enrol(frames, {teapot.track_id: "pots/teapot"})
    by_box = viewfold.enrol(
        [frames[0], replace(frames[1], instance="teapot", category="pots", box=teapot.box), frames[2]]
    )
    assert [(view.category, view.instance) for view in by_id + by_box] == [("pots", "teapot")] * 6
    assert all(np.array_equal(first.image, second.image) for first, second in zip(by_id, by_box, strict=True))


def test_object_is_enrolled_whole_and_without_its_platter():
    frame = render_table([Placed(cylinder(0.13, 0.03), (0, 0, 0)), Placed(MESHES["bracket"], (0, 0, 0.03), 20)])
    [view] = viewfold.enrol([replace(frame.view, instance="bracket")])
    assert view.mask.sum() == pytest.approx((frame.labels == 2).sum(), rel=0.15)


@pytest.mark.parametrize(
    ("names", "message"), [(None, "no object is named"), ({99: "x"}, "not wholly in view"), ({1: "a/"}, "expected")]
)
def test_enrol_rejects_missing_or_invalid_names(names, message):
    with pytest.raises(InputError, match=message):
        viewfold.enrol([render_frame().view], names)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run a command beside frames.csv, and return its exit status, its lines of stdout, and its stderr."""
    monkeypatch.chdir(tmp_path)
    rows = ["image,depth,fx,fy,cx,cy"]
    for index, frame in enumerate(render_frame(elevation_deg=elevation_deg) for elevation_deg in (35, 40)):
        Image.fromarray(frame.colour).save(f"{index:06}.png")
        Image.fromarray(np.rint(frame.depth_m * 1000).astype(np.uint16)).save(f"{index}_depth.png")
        rows.append(",".join(map(str, (f"{index:06}.png", f"{index}_depth.png", *frame.intrinsics))))
    (tmp_path / "frames.csv").write_text("\n".join(rows))

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        out, err = capsys.readouterr()
        return stop.value.code, out.splitlines(), err

    return run


def test_cli_segments_enrols_and_recognises(run_cli):
    _, lines, _ = run_cli("segment frames.csv -o labels --json --keep-together --draw drawn")
    left, right = sorted(map(json.loads, lines[:2]), key=lambda each: each["box"])
    assert set(np.unique(Image.open("labels/000001.png"))) == {0, left["track_id"], right["track_id"]}
    names = f"--name {left['track_id']}=teapot --name {right['track_id']}=bracket"
    assert run_cli(f"enrol frames.csv -o views --keep-together {names}")[0] == 0
    assert run_cli("fit views/views.csv -o m.viewfold --method nearest")[0] == 0
    np.savetxt("robot.txt", render_frame().table_from_camera)
    status, lines, _ = run_cli(
        "scene m.viewfold frames.csv --json --extrinsics robot.txt --workspace -1 1 -1 0 -1 1 --draw drawn"
    )
    answers = list(map(json.loads, lines))
    assert status == 0 and [(each["instance"], each["track_id"]) for each in answers] == [("teapot", 1)] * 2
    assert answers[0]["position_m"][:2] == pytest.approx(OFF_CENTRE[0].at_m[:2], abs=0.025)
    assert Image.open("drawn/000001.png").size == (960, 720)


def test_cli_overwrites_no_input_and_continues_after_a_bad_frame(run_cli, tmp_path):
    assert "is an input" in run_cli("segment frames.csv -o .")[2]
    assert "exists already" in run_cli("enrol frames.csv -o . --name 1=a")[2]
    assert "not a 4x4 matrix" in run_cli("segment frames.csv -o labels --extrinsics frames.csv")[2]
    (tmp_path / "0_depth.png").unlink()
    status, lines, stderr = run_cli("segment frames.csv -o labels")
    assert (status, len(lines)) == (1, 1) and "frames.csv, row 2" in stderr


@pytest.mark.parametrize("intrinsics", [(320, 240, 570, 570), (3.6, 3.6, 320, 240)])
def test_intrinsics_out_of_order_or_in_millimetres_are_rejected(intrinsics):
    with pytest.raises(InputError, match="in that order"):
        Tabletop().segment(View(depth=np.ones((480, 640), np.float32), intrinsics=intrinsics))


def test_workspace_in_millimetres_is_rejected():
    with pytest.raises(InputError, match="in metres"):
        Tabletop(workspace=(-500, 500, -500, 500, 300, 2000))
