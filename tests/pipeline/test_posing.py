"""Metric poses through `predict` and the table top, which need no detector."""

import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import viewfold
from tests.support.poses import (
    BARREL_DISTORTION,
    compute_errors,
    create_part,
    distort_frame,
    get_box,
    get_colour_view,
    render_part,
    render_parts,
)
from viewfold import Camera, PoseRange, Tabletop
from viewfold.cli.console import print_summary
from viewfold.imaging.drawing import draw_answer
from viewfold.imaging.rendering import Surface
from viewfold.imaging.table_frames import Placed
from viewfold.sources.resting_poses import find_resting_rotations

RANGE = PoseRange(elevation_deg=(25, 55), step_deg=15)


def export_parts(directory, meshes, suffix="ply"):
    for name, mesh in meshes.items():
        mesh.export(directory / f"{name}.{suffix}")
    return directory


def create_box_view(frame, has_depth=True):
    return get_colour_view(frame, box=get_box(frame), depth=frame.depth_m if has_depth else None)


@pytest.fixture(scope="module")
def parts_directory(tmp_path_factory):
    meshes = {name: create_part(name, 1000) for name in ("bracket", "block")}
    return export_parts(tmp_path_factory.mktemp("parts"), meshes)


@pytest.fixture(scope="module")
def metric_model(parts_directory):
    return viewfold.fit(parts_directory, poses=RANGE, mesh_units="mm")


@pytest.mark.parametrize("turn_deg", [20, 140, 260])
def test_box_gives_the_pose_of_the_files_origin(metric_model, turn_deg):
    frame, truth = render_part("bracket", turn_deg, (0.03, 0.08, 0))
    with_depth, by_colour = (metric_model.predict(create_box_view(frame, each)) for each in (True, False))
    assert (np.array(compute_errors(with_depth.camera_from_object, truth)) < (0.5, 1)).all()
    errors = compute_errors(by_colour.camera_from_object, truth)
    assert errors[0] < min(by_colour.uncertainty_deg, 2)
    assert errors[1] < min(1000 * by_colour.uncertainty_m, 8)
    rotation = Rotation.from_quat(by_colour.quaternion_wxyz, scalar_first=True).as_matrix()
    np.testing.assert_allclose(rotation, np.array(by_colour.camera_from_object)[:3, :3], atol=1e-6)
    assert by_colour.robot_from_object is None


def test_batch_and_saved_model_give_the_single_answer(metric_model, tmp_path):
    view = create_box_view(render_part("bracket", 20)[0])
    metric_model.save(tmp_path / "parts.viewfold")
    answer = metric_model.predict(view)
    for other in viewfold.load(tmp_path / "parts.viewfold").predict([view, view]):
        np.testing.assert_allclose(other.camera_from_object, answer.camera_from_object, atol=1e-4)
    assert np.shape(json.loads(json.dumps(answer.as_dict()))["camera_from_object"]) == (4, 4)


def test_without_intrinsics_there_is_no_metric_pose(metric_model):
    answer = metric_model.predict(replace(create_box_view(render_part("bracket", 20)[0]), intrinsics=None))
    assert (answer.instance, answer.camera_from_object, answer.uncertainty_m) == ("bracket", None, None)


def test_without_units_there_is_no_metric_pose_and_the_summary_says_why(parts_directory, metric_model, capsys):
    model = viewfold.fit(parts_directory / "bracket.ply", poses=RANGE)
    view = create_box_view(render_part("bracket", 20)[0])
    answer = model.predict(view)
    assert answer.camera_from_object is None
    assert answer.azimuth_deg == pytest.approx(metric_model.predict(view).azimuth_deg, abs=2)
    print_summary(model.info())
    assert "--mesh-units" in capsys.readouterr().out
    print_summary(metric_model.info())
    summary = capsys.readouterr().out
    assert "--mesh-units" not in summary
    assert "2-fold about z" in summary


def test_glb_pose_is_for_its_own_axes_and_metres(tmp_path):
    file_from_upright = np.array([[0.0, 1, 0, 0.5], [0, 0, 1, -0.2], [1, 0, 0, 0], [0, 0, 0, 1]])
    export_parts(tmp_path, {"bracket": create_part("bracket").copy().apply_transform(file_from_upright)}, "glb")
    frame, truth = render_part("bracket", 20)
    answer = viewfold.fit(tmp_path / "bracket.glb", poses=RANGE).predict(create_box_view(frame))
    errors = compute_errors(np.array(answer.camera_from_object) @ file_from_upright, truth)
    assert (np.array(errors) < (0.5, 1)).all()
    assert answer.elevation_deg == pytest.approx(40, abs=1)


def test_zero_of_azimuth_moves_the_angles_and_not_the_matrix(metric_model):
    view = create_box_view(render_part("bracket", 20)[0])
    before, after = (
        each.predict(view) for each in (metric_model, viewfold.set_zero(metric_model, "bracket", view, 77))
    )
    assert after.azimuth_deg == pytest.approx(77, abs=0.3)
    np.testing.assert_allclose(after.camera_from_object, before.camera_from_object, atol=3e-3)


def test_edits_keep_each_shape_with_its_object(metric_model, parts_directory):
    view = create_box_view(render_part("bracket", 20)[0])
    reduced = viewfold.remove(metric_model, "block")
    restored = viewfold.add(
        viewfold.remove(metric_model, "bracket"), parts_directory / "bracket.ply", poses=RANGE, mesh_units="mm"
    )
    for model in (reduced, restored):
        np.testing.assert_allclose(
            model.predict(view).camera_from_object, metric_model.predict(view).camera_from_object, atol=3e-3
        )


@pytest.mark.parametrize("distortion", [(), BARREL_DISTORTION])
def test_table_top_gives_poses_in_the_robots_frame(metric_model, distortion):
    frame, truths = render_parts([Placed(create_part("bracket"), (0, 0.17, 0), 200)], roll_deg=10)
    view = distort_frame(frame, Camera(*frame.intrinsics, distortion))
    [answer] = Tabletop(robot_from_camera=frame.table_from_camera).recognise(metric_model, view)
    assert (np.array(compute_errors(answer.robot_from_object, frame.table_from_camera @ truths[0])) < (0.5, 1)).all()
    np.testing.assert_allclose(frame.table_from_camera @ answer.camera_from_object, answer.robot_from_object, atol=1e-9)
    rotation = Rotation.from_quat(answer.quaternion_wxyz, scalar_first=True).as_matrix()
    np.testing.assert_allclose(rotation, np.array(answer.robot_from_object)[:3, :3], atol=1e-6)
    assert answer.azimuth_deg == pytest.approx(160, abs=1)


def test_symmetric_part_never_flips_on_a_table(metric_model):
    tabletop, offsets = Tabletop(), []
    for turn_deg in range(0, 220, 20):
        frame, truth = render_part("block", turn_deg, width=400)
        [answer] = tabletop.recognise(metric_model, frame.view)
        offsets.append(compute_errors(answer.camera_from_object, truth)[0])
    assert np.ptp(offsets) < 2


def test_depth_tells_apart_parts_that_differ_only_in_size(tmp_path):
    scales = {"small": 0.95, "medium": 1.0, "large": 1.8}
    meshes = {name: create_part("bracket", scale) for name, scale in scales.items()}
    model = viewfold.fit(export_parts(tmp_path, meshes), poses=RANGE, mesh_units="m")
    for name, scale in scales.items():
        frame, truth = render_part("bracket", 200, scale=scale, distance_m=0.6 * scale)
        for answer in (model.predict(create_box_view(frame)), *Tabletop().recognise(model, frame.view)):
            assert (answer.status, answer.instance) == ("known", name)
            assert compute_errors(answer.camera_from_object, truth)[1] < 1
        by_colour = model.predict(create_box_view(frame, has_depth=False))
        assert (by_colour.status, by_colour.reason) == (
            "unknown",
            "only depth can tell the sizes large, medium, small apart",
        )


@pytest.mark.parametrize("scale", [0.4, 0.78, 1.25, 2.0])
def test_part_of_an_untrained_size_is_unknown(metric_model, scale):
    answer = metric_model.predict(create_box_view(render_part("bracket", 20, scale=scale, distance_m=0.6 * scale)[0]))
    assert answer.status == "unknown"
    assert "times the size of bracket" in answer.reason


def test_box_rests_on_each_of_its_faces_and_most_often_on_the_largest():
    ups = find_resting_rotations(Surface.from_meshes([trimesh.creation.box((3, 2, 1))]))[:, 2]
    np.testing.assert_allclose(np.abs(ups), np.eye(3)[[2, 2, 1, 1, 0, 0]], atol=1e-2)


def test_resting_poses_cover_a_part_on_any_face(parts_directory):
    poses = PoseRange(elevation_deg=(35, 50), resting=True, step_deg=20)
    model = viewfold.fit(parts_directory / "bracket.ply", poses=poses, mesh_units="mm")
    for axis, angle_deg in (("x", 90), ("y", -90), ("x", 0)):
        lying_from_file = np.eye(4)
        lying_from_file[:3, :3] = Rotation.from_euler(axis, angle_deg, degrees=True).as_matrix()
        frame, [truth] = render_parts(
            [Placed(create_part("bracket").copy().apply_transform(lying_from_file), (0, 0, 0), 50)]
        )
        [answer] = Tabletop().recognise(model, frame.view)
        assert (np.array(compute_errors(answer.camera_from_object, truth @ lying_from_file)) < (0.7, 1.5)).all()


@pytest.mark.parametrize("has_elevation", [False, True])
def test_enrolled_views_give_a_metric_pose_without_a_mesh(has_elevation):
    labels = {"instance": "bracket", "elevation_deg": 40.0 if has_elevation else None}
    frames = [
        replace(render_part("bracket", -each, width=480)[0].view, azimuth_deg=each, **labels)
        for each in range(0, 360, 20)
    ]
    model = viewfold.fit(viewfold.enrol(frames), modalities="colour")
    centre = np.append(create_part("bracket").bounds.mean(axis=0), 1)
    for turn_deg, at_m in ((30, (0.05, -0.05, 0)), (250, (-0.05, 0.05, 0))):
        frame, truth = render_part("bracket", turn_deg, at_m)
        truth[:, 3] = truth @ centre
        [answer] = Tabletop().recognise(model, frame.view)
        assert (np.array(compute_errors(answer.camera_from_object, truth)) < (1, 5)).all()


def test_drawn_contour_follows_the_silhouette(metric_model):
    frame, _ = render_part("bracket", 20)
    answer = metric_model.predict(create_box_view(frame))
    points = np.vstack(answer.contours_px)
    np.testing.assert_allclose([*points.min(axis=0) + 0.5, *np.ptp(points, axis=0)], get_box(frame), atol=2)
    assert (draw_answer(frame.colour, answer) != draw_answer(frame.colour, replace(answer, contours_px=None))).any()


@pytest.fixture(scope="module")
def unpainted_model(tmp_path_factory):
    meshes = {name: create_part(name) for name in ("bracket", "block")}
    return viewfold.fit(export_parts(tmp_path_factory.mktemp("stl"), meshes, "stl"), poses=RANGE, mesh_units="m")


def ask_with_depth(model, mesh, turn_deg):
    frame, _ = render_parts([Placed(mesh, (0, 0, 0), turn_deg)], width=480)
    return model.predict(create_box_view(frame)), *Tabletop(split_touching=False).recognise(model, frame.view)


@pytest.mark.parametrize("turn_deg", [30, 200])
def test_fit_names_unpainted_parts_and_refutes_look_alikes(unpainted_model, turn_deg):
    for name in ("bracket", "block"):
        assert [each.instance for each in ask_with_depth(unpainted_model, create_part(name), turn_deg)] == [name] * 2
        shorter = create_part(name).copy().apply_scale((0.7, 1, 1))
        assert [each.status for each in ask_with_depth(unpainted_model, shorter, turn_deg)] == ["unknown"] * 2


def test_view_of_one_flat_face_does_not_distort_an_enrolled_shape():
    bounds = [
        ((0, 0, 0), (0.1, 0.06, 0.008)),
        ((0, 0, 0), (0.008, 0.06, 0.058)),
        ((0.07, 0.03, 0), (0.09, 0.05, 0.028)),
    ]
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in bounds])
    rendered = {each: render_parts([Placed(mesh, (0, 0, 0), -each)], distance_m=0.5)[0] for each in range(0, 360, 20)}
    frames = [replace(frame.view, instance="ell", azimuth_deg=each) for each, frame in rendered.items()]
    [shape] = viewfold.fit(viewfold.enrol(frames), modalities="colour").shapes
    extents_m = np.ptp(shape.viewpoints.surfaces[..., :3].astype(float), axis=(0, 1)) * shape.radius_m
    np.testing.assert_allclose(extents_m, mesh.extents, atol=0.005)
