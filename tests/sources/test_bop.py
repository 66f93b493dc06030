"""The BOP reader on a small generated data set."""

import json

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import viewfold
from viewfold.core.errors import InputError
from viewfold.core.poses import ROTATIONS
from viewfold.sources.bop import bop_mesh_views, bop_photo_views, is_bop
from viewfold.sources.meshes import get_render_mesh

POSE = ROTATIONS.from_angles(np.array([70.0, 30, 10]))


def create_annotation(object_id, rotation_vector_deg):
    """Return the annotation of an object in POSE on the optical axis, after the camera rotates away from it."""
    camera_rotation = Rotation.from_rotvec(rotation_vector_deg, degrees=True)
    matrix = (camera_rotation * Rotation.from_quat(POSE, scalar_first=True)).as_matrix()
    position = camera_rotation.apply((0, 0, 800))
    return {"obj_id": object_id, "cam_R_m2c": matrix.ravel().tolist(), "cam_t_m2c": position.tolist()}


@pytest.fixture
def scene(tmp_path):
    scene = tmp_path / "test" / "000002"
    for directory in (tmp_path / "models", scene / "rgb", scene / "mask_visib"):
        directory.mkdir(parents=True)
    trimesh.creation.box().export(tmp_path / "models" / "obj_000005.ply")
    (tmp_path / "models" / "models_info.json").write_text("{}")
    for name in ("rgb/000003.jpg", "mask_visib/000003_000001.png"):
        Image.new("RGB", (64, 48)).save(scene / name)
    infos = [{"bbox_obj": [-2, 4, 20, 30], "visib_fract": fraction} for fraction in (1, 0.8, 0.7)]
    poses = [create_annotation(5, (0, 0, 0)), create_annotation(12, (15, -20, 0)), create_annotation(5, (-10, 5, 0))]
    (scene / "scene_gt.json").write_text(json.dumps({"3": poses}))
    (scene / "scene_camera.json").write_text(json.dumps({"3": {"cam_K": [57, 0, 32, 0, 58, 24, 0, 0, 1]}}))
    (scene / "scene_gt_info.json").write_text(json.dumps({"3": infos}))
    return scene


def test_poses_are_for_the_real_camera_and_have_its_intrinsics(tmp_path, scene):
    view = bop_photo_views(tmp_path)[1]
    matrix = Rotation.from_quat(view.quaternion_wxyz, scalar_first=True).as_matrix()
    np.testing.assert_allclose(matrix.ravel(), create_annotation(12, (15, -20, 0))["cam_R_m2c"], atol=1e-9)
    assert view.intrinsics == (57, 58, 32, 24)


def test_visible_objects_have_image_box_and_mask(tmp_path, scene):
    first, second = bop_photo_views(tmp_path)
    assert (first.image, first.box, first.mask) == (scene / "rgb/000003.jpg", (-2, 4, 20, 30), None)
    assert (second.instance, second.mask) == ("obj_000012", scene / "mask_visib/000003_000001.png")


def test_meshes_and_photos_share_instance_names(tmp_path, scene):
    assert is_bop(tmp_path) and not is_bop(scene)
    names = {view.instance for view in bop_mesh_views(tmp_path)}
    assert [view.instance for view in bop_photo_views(tmp_path, instances=names)] == ["obj_000005"]
    assert get_render_mesh(bop_mesh_views(tmp_path)[0])[1] == "mm"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("scene_gt.json", None, "pose labels"),
        ("scene_gt_info.json", None, "cannot read"),
        ("scene_camera.json", None, "cannot read"),
        ("scene_camera.json", '{"3": {"cam_K": [0, 0, 32, 0, 58, 24, 0, 0, 1]}}', "intrinsics"),
        ("rgb/000003.jpg", None, "no photo"),
        ("scene_gt.json", '{"3": [', "not JSON"),
        ("scene_gt.json", "[]", "entries"),
        ("scene_gt.json", "{}", "no such object"),
        ("scene_gt.json", '{"3": [{"obj_id": 5}]}', "'cam_R_m2c' is missing"),
        ("scene_gt.json", json.dumps({"3": [create_annotation(5, (180, 0, 0))] * 3}), "in front"),
    ],
)
def test_corrupt_split_is_rejected(tmp_path, scene, name, text, cause):
    (scene / name).unlink()
    if text:
        (scene / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        bop_photo_views(tmp_path)


def test_evaluate_trains_on_meshes_and_queries_photos(tmp_path, scene, monkeypatch):
    monkeypatch.setattr("viewfold.sources.bop.BOP_POSES", viewfold.PoseRange(roll_deg=(-20, 20), step_deg=45))
    [row] = viewfold.evaluate(tmp_path, methods="nearest")
    assert (row["n_queries"], row["instance_pct"]) == (1, 100)
    assert viewfold.evaluate(tmp_path, model=viewfold.fit(tmp_path, method="nearest"))[0]["mean_deg"] == row["mean_deg"]


def test_layout_may_name_its_models_and_its_sensor(scene):
    root = scene.parents[1]
    expected = [view.instance for view in (*viewfold.read_views(root), *bop_photo_views(root))]
    (root / "models").rename(root / "models_cad")
    (root / "test").rename(root / "test_primesense")
    assert [view.instance for view in (*viewfold.read_views(root), *bop_photo_views(root))] == expected


def test_scene_directory_gives_frames_with_intrinsics(scene):
    [view] = viewfold.read_views(scene)
    assert (view.image.parent.name, view.intrinsics) == ("rgb", bop_photo_views(scene.parents[1])[0].intrinsics)
