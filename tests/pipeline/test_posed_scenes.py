"""Metric poses from a detector and patch heads: in frames, in video, and as BOP scores them."""

import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

import viewfold
from tests.support.browser import open_browser_page, requires_chromium
from tests.support.detection import select_known
from tests.support.poses import compute_errors, create_part, get_box, get_colour_view, render_part, render_parts
from viewfold import InputError, PoseRange, Scene
from viewfold.imaging.table_frames import Placed
from viewfold.report import write_report

NAMES = {"bracket": "obj_000001", "block": "obj_000002"}
CAMERA = {"width": 320, "distance_m": 0.5}
HALF_TURN = np.diag([-1.0, -1, 1, 1])


@pytest.fixture(scope="module")
def bop_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("bop")
    scene = root / "test" / "000003"
    for directory in (root / "models", scene / "rgb", scene / "depth"):
        directory.mkdir(parents=True)
    for part, name in NAMES.items():
        create_part(part, 1000).export(root / "models" / f"{name}.ply")
    infos = {1: {"diameter": 160}, 2: {"diameter": 137, "symmetries_discrete": [HALF_TURN.ravel().tolist()]}}
    (root / "models" / "models_info.json").write_text(json.dumps(infos))
    labels = {"gt": {}, "gt_info": {}, "camera": {}}
    for index in range(3):
        frame, truths = render_pair(40 + 110 * index)
        cv2.imwrite(str(scene / "rgb" / f"{index:06}.png"), frame.colour[..., ::-1])
        cv2.imwrite(str(scene / "depth" / f"{index:06}.png"), np.rint(frame.depth_m * 10_000).astype(np.uint16))
        labels["gt"][index] = [
            {"obj_id": number, "cam_R_m2c": truth[:3, :3].ravel().tolist(), "cam_t_m2c": (1000 * truth[:3, 3]).tolist()}
            for number, truth in enumerate(truths, 1)
        ]
        labels["gt_info"][index] = [{"bbox_obj": get_box(frame, label), "visib_fract": 1.0} for label in (1, 2)]
        labels["camera"][index] = {
            "cam_K": viewfold.Camera(*frame.intrinsics).matrix.ravel().tolist(),
            "depth_scale": 0.1,
        }
    for name, content in labels.items():
        (scene / f"scene_{name}.json").write_text(json.dumps(content))
    return root


@pytest.fixture(scope="module")
def posing_model(bop_root):
    poses = PoseRange(elevation_deg=(25, 55), roll_deg=(-10, 10), step_deg=20)
    return viewfold.fit(bop_root, detect=True, poses=poses)


def render_pair(turn_deg):
    placed = [
        Placed(create_part("bracket"), (0, -0.1, 0), turn_deg),
        Placed(create_part("block"), (0, 0.1, 0), -turn_deg),
    ]
    return render_parts(placed, **CAMERA)


@pytest.mark.parametrize("has_depth", [False, True])
def test_frame_gives_each_objects_pose_in_the_robots_frame(posing_model, has_depth):
    frame, [truth, _] = render_pair(40)
    scene = Scene(posing_model, robot_from_camera=frame.table_from_camera, caution=0.2)
    answers = {
        each.instance: each for each in select_known(scene.update(frame.view if has_depth else get_colour_view(frame)))
    }
    assert sorted(answers) == sorted(NAMES.values())
    answer = answers[NAMES["bracket"]]
    errors = compute_errors(answer.robot_from_object, frame.table_from_camera @ truth)
    assert (np.array(errors) < ((0.7, 1) if has_depth else (4, 12))).all()
    np.testing.assert_allclose(answer.position_m, (0, -0.1, 0.04), atol=0.01)
    np.testing.assert_allclose(answer.box, get_box(frame), atol=2.5)


def test_without_intrinsics_a_frame_gives_only_angles(posing_model):
    answers = select_known(posing_model.find(render_pair(40)[0].colour, caution=0.2))
    assert len(answers) == 2
    assert all(each.quaternion_wxyz and each.camera_from_object is None and each.position_m is None for each in answers)


def test_workspace_needs_no_depth(posing_model):
    frame, _ = render_pair(40)
    scene = Scene(posing_model, robot_from_camera=frame.table_from_camera, workspace=(-1, 1, 0, 1, -1, 1), caution=0.2)
    assert [each.instance for each in select_known(scene.update(get_colour_view(frame)))] == [NAMES["block"]]


def test_symmetric_part_never_flips_in_video_and_is_found_again(posing_model):
    scene, offsets, track_ids = Scene(posing_model, caution=0.2), [], set()
    for index, turn_deg in enumerate(range(0, 200, 8)):
        frame, truth = render_part("block", turn_deg, (0, index * 0.003, 0), **CAMERA)
        is_covered = index in (11, 12)
        view = get_colour_view(replace(frame, colour=np.full_like(frame.colour, 90)) if is_covered else frame)
        answers = select_known(scene.update(view, time_s=index / 30))
        assert len(answers) == (0 if is_covered else 1)
        offsets += [compute_errors(answer.camera_from_object, truth)[0] for answer in answers]
        track_ids |= {answer.track_id for answer in answers}
    assert np.ptp(offsets) < 8
    assert len(track_ids) == 1


def test_bop_recalls_are_high_and_the_results_file_holds_the_poses(posing_model, bop_root, tmp_path):
    *_, total = rows = viewfold.evaluate(
        bop_root, model=posing_model, by_category=True, results=tmp_path / "results.csv"
    )
    assert [(row["object"], row["n_targets"]) for row in rows] == [("obj_000001", 3), ("obj_000002", 3), ("all", 6)]
    assert min(total[f"{metric}_recall_pct"] for metric in ("mssd", "mspd", "vsd")) > 90
    with (tmp_path / "results.csv").open() as file:
        first, *_ = results = list(csv.DictReader(file))
    assert (len(results), first["scene_id"], first["im_id"], first["obj_id"]) == (6, "3", "0", "1")
    truth = render_pair(40)[1][0]
    np.testing.assert_allclose(np.array(first["R"].split(), float), truth[:3, :3].ravel(), atol=0.02)
    np.testing.assert_allclose(np.array(first["t"].split(), float), 1000 * truth[:3, 3], atol=1)
    with pytest.raises(InputError, match="exists already"):
        viewfold.evaluate(bop_root, model=posing_model, results=tmp_path / "results.csv")


def test_bop_poses_need_a_metric_detector(bop_root, lone_model):
    with pytest.raises(InputError, match="--detect and --mesh-units"):
        viewfold.evaluate(bop_root, "bop", model=lone_model)


def test_extrinsics_need_intrinsics(posing_model):
    with pytest.raises(InputError, match="extrinsics need intrinsics"):
        Scene(posing_model, robot_from_camera=np.eye(4)).update(render_pair(40)[0].colour)


@requires_chromium
def test_report_shows_the_recalls_of_evaluate(posing_model, bop_root, tmp_path):
    write_report(replace(posing_model, stored_views=None), tmp_path / "report.html", test=bop_root)
    *_, total = viewfold.evaluate(bop_root, model=posing_model)
    with open_browser_page(tmp_path.as_uri()) as page:
        page.goto((tmp_path / "report.html").as_uri())
        name, count, mssd, *_ = page.locator("#poses tr").last.locator("td").all_inner_texts()
        assert "3 test frames" in page.inner_text("#detector")
    assert (name, count, float(mssd.rstrip("%"))) == ("all", "6", pytest.approx(total["mssd_recall_pct"], abs=0.5))
