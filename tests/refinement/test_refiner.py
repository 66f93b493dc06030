from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.poses import (
    BARREL_DISTORTION,
    compute_errors,
    create_part,
    create_shape,
    distort_frame,
    get_box,
    render_part,
)
from viewfold import Camera
from viewfold.detection.learned.boxes import convert_to_corners
from viewfold.refinement.refined_pose import Target
from viewfold.refinement.refiner import Refiner


@cache
def get_refiner(name):
    return Refiner(create_shape(create_part(name)))


def create_target(frame, has_depth=True):
    corners = convert_to_corners(get_box(frame))
    return Target(frame.colour, frame.depth_m if has_depth else None, Camera(*frame.intrinsics), corners)


def perturb_rotation(truth, seed=0):
    return [Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 6, 3), degrees=True).as_matrix() @ truth[:3, :3]]


@pytest.mark.parametrize("name", ["bracket", "round teapot"])
@pytest.mark.parametrize("seed", range(4))
def test_visible_part_is_within_half_a_degree_and_a_millimetre_with_depth(name, seed):
    rng = np.random.default_rng(seed)
    at_m, distance_m = (*rng.uniform(-0.08, 0.08, 2), 0), 7 * get_refiner(name).shape.radius_m
    frame, truth = render_part(
        name, rng.uniform(0, 360), at_m, elevation_deg=rng.uniform(25, 65), distance_m=distance_m
    )
    pose = get_refiner(name).estimate_pose(create_target(frame), perturb_rotation(truth, seed))
    angle_deg, distance_mm = compute_errors(pose.camera_from_object, truth)
    assert angle_deg < 0.5
    assert distance_mm < 1


@pytest.mark.parametrize("has_depth", [False, True])
def test_moving_the_camera_moves_the_pose_alike(has_depth):
    poses = []
    for camera in ({}, {"azimuth_deg": 50, "roll_deg": 30}, {"elevation_deg": 65, "distance_m": 0.8, "width": 960}):
        frame, truth = render_part("bracket", 200, (0.05, -0.1, 0), **camera)
        pose = get_refiner("bracket").estimate_pose(create_target(frame, has_depth), perturb_rotation(truth))
        poses.append(frame.table_from_camera @ pose.camera_from_object)
    errors = [compute_errors(pose, poses[0]) for pose in poses[1:]]
    assert (np.max(errors, axis=0) < ((0.4, 0.8) if has_depth else (1.5, 6))).all()


@pytest.mark.parametrize(
    "lens", [{"distortion": BARREL_DISTORTION}, {"distortion": (0.05, 0, 0, 0), "is_fisheye": True}]
)
def test_lens_distortion_does_not_change_the_pose(lens):
    frame, truth = render_part("bracket", 40, (0.05, 0.24, 0))
    camera = Camera(*frame.intrinsics, **lens)
    view, target = distort_frame(frame, camera), create_target(frame)
    rays = np.column_stack([target.camera.unproject(target.corners.reshape(2, 2)), np.ones(2)])
    target = Target(view.image, view.depth, camera, camera.project(rays).ravel())
    errors, pinhole_errors = (
        compute_errors(get_refiner("bracket").estimate_pose(each, perturb_rotation(truth)).camera_from_object, truth)
        for each in (target, target._replace(camera=Camera(*frame.intrinsics)))
    )
    assert errors[0] < 0.5
    assert errors[1] < 1 < 5 < pinhole_errors[1]


def test_occlusion_is_tolerated_and_raises_the_uncertainty():
    frame, truth = render_part("bracket", 40)
    left, top, width, height = get_box(frame)
    colour, depth_m = frame.colour.copy(), frame.depth_m.copy()
    hidden = np.s_[top - 9 : top + height + 9, left - 9 : left + width // 3]
    colour[hidden], depth_m[hidden] = (200, 60, 40), 0.4
    whole, occluded = (
        get_refiner("bracket").estimate_pose(create_target(each), perturb_rotation(truth))
        for each in (frame, replace(frame, colour=colour, depth_m=depth_m))
    )
    assert (np.array(compute_errors(occluded.camera_from_object, truth)) < (1, 1.5)).all()
    assert occluded.uncertainty_deg > whole.uncertainty_deg


@pytest.mark.parametrize("scale", [0.8, 1.0, 1.1])
def test_depth_measures_the_size(scale):
    frame, truth = render_part("bracket", 40, scale=scale)
    pose = get_refiner("bracket").estimate_pose(create_target(frame), perturb_rotation(truth))
    assert pose.size_ratio == pytest.approx(scale, abs=0.03)


def test_object_without_depth_is_posed_by_colour_and_not_on_its_background():
    frame, truth = render_part("bracket", 40)
    frame = replace(frame, depth_m=frame.depth_m * (frame.labels == 0))
    pose = get_refiner("bracket").estimate_pose(create_target(frame), perturb_rotation(truth))
    assert pose.size_ratio is None
    assert compute_errors(pose.camera_from_object, truth)[1] < 6


def test_another_object_agrees_less():
    frame, truth = render_part("bracket", 40)
    target = create_target(frame, has_depth=False)
    own, other = (get_refiner(name).estimate_pose(target, [truth[:3, :3]]) for name in ("bracket", "round teapot"))
    assert own.agreement > other.agreement + 2


@pytest.mark.parametrize("corners", [(-30, -30, 2, 2), (0, 0, 640, 480), (100, 100, 101, 400), (600, 470, 900, 700)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_frame_gives_a_finite_and_uncertain_pose(corners, level):
    image = np.full((480, 640, 3), level, np.uint8)
    target = Target(image, np.zeros((480, 640), np.float32), Camera(500, 500, 320, 240), np.array(corners, float))
    pose = get_refiner("bracket").estimate_pose(target, [np.eye(3)])
    assert np.isfinite(pose.camera_from_object).all()
    assert pose.uncertainty_deg > 45
