"""With intrinsics, labels and answers are for the real camera's axes, wherever the object lies in the image."""

import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import viewfold
from tests.support.synthetic import get_mesh, over_posed_spaces, render_image, save_and_load
from viewfold import InputError, View
from viewfold.cli import main
from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE, get_pose
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.metrics import compute_pose_errors_deg
from viewfold.pipeline.reference_view import ReferenceView

FOCAL_PX = 400
RAYS = [(0.0, 0.0), (0.4, 0.0), (-0.3, 0.25), (0.1, -0.35)]


def create_view(azimuth_deg, ray, **fields):
    """Return the van on `ray`, labelled by an oracle: the real camera is the virtual one, rotated away from it."""
    camera_from_view = Rotation.align_vectors((*ray, 1), (0, 0, 1))[0]
    view_from_object = Rotation.from_quat(ROTATIONS.from_angles(np.array([azimuth_deg, 0.0, 0])), scalar_first=True)
    quaternion = tuple((camera_from_view * view_from_object).as_quat(scalar_first=True))
    intrinsics = (FOCAL_PX, FOCAL_PX, 47.5 - FOCAL_PX * ray[0], 47.5 - FOCAL_PX * ray[1])
    return View(render_image("van", azimuth_deg, 0), "van", quaternion_wxyz=quaternion, intrinsics=intrinsics, **fields)


@cache
def fit_model(*rays):
    azimuths_deg = range(0, 360, 10)
    return viewfold.fit([create_view(azimuth, rays[index % len(rays)]) for index, azimuth in enumerate(azimuths_deg)])


@pytest.fixture(scope="module")
def model():
    return fit_model(*RAYS[1:])


@over_posed_spaces
def test_conversion_round_trips(space):
    rng = np.random.default_rng(0)
    poses = space.from_angles(rng.uniform((0, -45, -180), (360, 45, 180), (50, 3))[:, : space.angle_count])
    rays = [None, *map(tuple, rng.uniform(-0.4, 0.4, (49, 2)))]
    reference = ReferenceView((0.2, -0.1), elevation_deg=40)
    in_camera = reference.convert_to_camera(space, poses, rays)
    assert (
        space.compute_distance_deg(in_camera, poses)[0] < 1e-6 < space.compute_distance_deg(in_camera, poses)[1:].min()
    )
    assert space.compute_distance_deg(reference.convert_from_camera(space, in_camera, rays), poses).max() < 1e-6


def test_answers_match_labels_on_every_ray(model):
    queries = [create_view(azimuth_deg, ray) for azimuth_deg in (35, 130) for ray in RAYS]
    assert compute_pose_errors_deg(queries, model.predict(queries, closed_set=True)).max() < 4


def test_box_in_a_frame_equals_its_crop(model):
    crop = create_view(35, RAYS[2])
    fx, fy, cx, cy = crop.intrinsics
    frame = np.pad(crop.image, ((200, 10), (30, 300), (0, 0)))
    answer = model.predict(View(frame, intrinsics=(fx, fy, cx + 30, cy + 200)), box=(30, 200, 96, 96))
    assert answer.quaternion_wxyz == pytest.approx(model.predict(crop).quaternion_wxyz)


def test_off_centre_rig_gives_its_labels_with_or_without_intrinsics(tmp_path):
    model = save_and_load(fit_model(RAYS[2]), tmp_path)
    query = create_view(35, RAYS[2])
    answers = model.predict([query, replace(query, intrinsics=None)], closed_set=True)
    assert compute_pose_errors_deg([query] * 2, answers).max() < 4


def test_alternatives_and_posterior_are_rotated_with_the_answer(model):
    ambiguous = cv2.addWeighted(render_image("van", 90, 0), 0.5, render_image("van", 270, 0), 0.5, 0)
    views = [replace(create_view(0, ray), image=ambiguous) for ray in RAYS[:2]]
    poses = []
    for view in views:
        answer = model.predict(view, closed_set=True)
        grid, probabilities = model.pose_posterior(view)
        assert answer.alternatives
        quaternions = [each.quaternion_wxyz for each in (answer, *answer.alternatives)]
        poses.append(Rotation.from_quat([*quaternions, grid[probabilities.argmax()]], scalar_first=True))
    expected = Rotation.align_vectors((*RAYS[1], 1), (0, 0, 1))[0] * poses[0]
    assert poses[1].approx_equal(expected, atol=1e-6).all()


def test_tracking_follows_an_object_across_the_frame(model):
    frames = [create_view(40 + 2 * index, (x, 0.1)) for index, x in enumerate(np.linspace(-0.4, 0.4, 20))]
    assert compute_pose_errors_deg(frames, list(viewfold.track(model, frames, closed_set=True))).max() < 4


def test_fusion_accepts_shots_on_different_rays(model):
    """The van turns by 90 degrees at a time for the real camera. The rays are 22 degrees off the axis."""
    shots = [create_view(40, (0, 0)), create_view(108, (0.4, 0)), create_view(242, (-0.4, 0))]
    azimuths_deg = [40, 130, 220]
    for order in ([0, 1, 2], [1, 2, 0]):
        views = [shots[index] for index in order]
        answer = viewfold.fuse(model, views, [azimuths_deg[index] for index in order], closed_set=True)
        assert compute_pose_errors_deg(views[:1], [answer]).max() < 4


def test_evaluation_measures_the_answers_of_predict(model):
    queries = [create_view(35 + 80 * index, ray) for index, ray in enumerate(RAYS)]
    [row] = viewfold.evaluate(queries, model=model, closed_set=True)
    errors_deg = compute_pose_errors_deg(queries, model.predict(queries, closed_set=True))
    assert row["mean_deg"] == pytest.approx(errors_deg.mean(), abs=0.01)


def test_edits_keep_the_reference_view(model):
    views = [
        replace(
            create_view(azimuth, RAYS[1 + azimuth % 2]), instance="pickup", image=render_image("pickup", azimuth, 0)
        )
        for azimuth in range(0, 360, 15)
    ]
    edited = viewfold.remove(viewfold.add(model, views), "van")
    assert edited.label_map.reference == model.label_map.reference
    query = replace(create_view(45, RAYS[2]), image=render_image("pickup", 45, 0))
    assert compute_pose_errors_deg([query], [edited.predict(query, closed_set=True)]) < 4


@pytest.mark.parametrize(("space", "elevation_deg"), [(CIRCLE, (20, 20)), (SPHERE, (12, 27))], ids=str)
def test_azimuth_of_a_mesh_is_independent_of_its_position(space, elevation_deg, tmp_path):
    mesh = get_mesh("round teapot")
    mesh.export(tmp_path / "teapot.ply")
    model = viewfold.fit(tmp_path / "teapot.ply", poses=viewfold.PoseRange(elevation_deg, step_deg=15))
    assert model.label_map.space is space
    errors_deg = []
    for y_m, turn_deg in ((-0.3, 40), (0.3, 40), (-0.3, 220), (0.3, 220)):
        frame = render_table([Placed(mesh, (0, y_m, 0), turn_deg)], elevation_deg=20, width=400)
        box = cv2.boundingRect(frame.labels.astype(np.uint8))
        answer = model.predict(frame.view, box=box, closed_set=True)
        errors_deg.append(abs((answer.azimuth_deg + turn_deg + 180) % 360 - 180))
    assert np.mean(errors_deg) < 9  # The rays are 18 degrees off the axis.


def test_azimuths_of_photos_without_an_elevation_are_not_converted():
    views = [replace(create_view(each, RAYS[0]), quaternion_wxyz=None, azimuth_deg=each) for each in range(0, 360, 30)]
    model = viewfold.fit(views, method="nearest")
    assert model.predict(create_view(60, RAYS[1])).azimuth_deg == pytest.approx(60)


def test_intrinsics_rotate_with_an_exif_orientation(model, tmp_path):
    upright = create_view(35, RAYS[2])
    fx, fy, cx, cy = upright.intrinsics
    exif = Image.Exif()
    exif[0x0112] = 3  # Rotated by 180 degrees.
    Image.fromarray(upright.image[::-1, ::-1]).save(tmp_path / "stored.png", exif=exif)
    answer = model.predict(View(tmp_path / "stored.png", intrinsics=(fx, fy, 95 - cx, 95 - cy)))
    assert answer.quaternion_wxyz == pytest.approx(model.predict(upright).quaternion_wxyz)


def test_stretched_crop_keeps_its_ray(model):
    view = create_view(35, RAYS[2])
    fx, fy, cx, cy = view.intrinsics
    stretched = replace(view, image=view.image.repeat(2, axis=1), intrinsics=(2 * fx, fy, 2 * cx + 0.5, cy))
    assert model.find_rays([stretched]) == [pytest.approx(RAYS[2])]


def test_intrinsics_out_of_order_are_rejected(model):
    with pytest.raises(InputError, match="in that order"):
        model.predict(View(render_image("van", 0), intrinsics=(48, 36, 400, 400)), box=(8, 8, 80, 80))


@pytest.mark.parametrize("command", ["predict", "track", "fuse"])
def test_cli_takes_intrinsics(command, model, tmp_path, capsys):
    view = create_view(35, (-0.3, -0.25))
    Image.fromarray(view.image).save(tmp_path / "van.png")
    model.save(tmp_path / "m.viewfold")
    arguments = [tmp_path / "m.viewfold", tmp_path / "van.png", "--json", "--intrinsics", *view.intrinsics]
    with pytest.raises(SystemExit):
        main([command, *map(str, arguments)])
    quaternion = np.array(json.loads(capsys.readouterr().out)["quaternion_wxyz"])
    assert ROTATIONS.compute_distance_deg(quaternion, get_pose(view)[1]) < 4
