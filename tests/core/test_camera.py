import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from viewfold import Camera, InputError
from viewfold.core.camera import convert_to_camera
from viewfold.io.orientation import apply_orientation, orient_intrinsics

MATRIX = [[500, 0, 320], [0, 510, 235], [0, 0, 1]]
CAMERAS = [
    Camera.from_matrix(MATRIX),
    Camera.from_matrix(MATRIX, (-0.3, 0.05, 0.01, -0.02, 0.01)),
    Camera.from_matrix(MATRIX, (0.1, 0, 0.01, 0.02, 0, 0.2, 0, 0, 0.01, 0.002, -0.02, 0.003)),
    Camera.from_matrix(MATRIX, (0.05, -0.01, 0.002, 0.001), is_fisheye=True),
]
PIXELS = np.random.default_rng(0).uniform((40, 40), (600, 440), (50, 2)).round()


@pytest.mark.parametrize("intrinsics", [(500, 510, 320, 235), np.float32([500, 510, 320, 235]), MATRIX, CAMERAS[0]])
def test_every_form_of_intrinsics_gives_one_camera(intrinsics):
    camera = convert_to_camera(intrinsics)
    assert camera == Camera(500, 510, 320, 235, distortion=np.zeros((1, 5)))
    assert [type(value) for value in camera] == [float] * 4


@pytest.mark.parametrize(
    "intrinsics",
    [
        None,
        (500, 500, 320),
        ("a", 1, 1, 1),
        (0, 500, 1, 1),
        (500, -500, 1, 1),
        (500, 500, np.nan, 1),
        np.transpose(MATRIX),
    ],
)
def test_invalid_intrinsics_are_rejected(intrinsics):
    with pytest.raises(InputError, match=r"intrinsics|camera matrix"):
        convert_to_camera(intrinsics)


@pytest.mark.parametrize(
    ("intrinsics", "message"),
    [
        ((3.6, 3.6, 320, 240), "fit no camera of 640x480"),
        ((900, 640, 900, 360), "640x480"),
        ((525, 320, 525, 240), "in that order"),
        ((320, 240, 525, 525), "centre far"),
        ((910, 910, 636, 362), "for this resolution"),
        ((260, 260, 160, 120), "for this resolution"),
        ((610, 610, 424, 240), "for this resolution"),
        (Camera(525, 525, 320, 240, size=(640, 400)), "calibrated at 640x400"),
    ],
)
def test_intrinsics_of_another_resolution_or_order_are_rejected(intrinsics, message):
    with pytest.raises(InputError, match=message):
        convert_to_camera(intrinsics).check_image_size(480, 640)


def test_cropped_sensor_must_state_its_size():
    Camera(525, 525, -100, 700, size=(640, 480)).check_image_size(480, 640)
    with pytest.raises(InputError, match="cropped sensor"):
        Camera(525, 525, -100, 700).check_image_size(480, 640)


@pytest.mark.parametrize("camera", CAMERAS)
def test_projection_inverts_unprojection(camera):
    points = np.column_stack([camera.unproject(PIXELS), np.ones(len(PIXELS))]) * 0.7
    np.testing.assert_allclose(camera.project(points), PIXELS, atol=1e-3)


@pytest.mark.parametrize("camera", CAMERAS)
def test_pixel_map_equals_projection(camera):
    rotation = Rotation.from_rotvec((0.2, -0.3, 0.1)).as_matrix()
    rays = np.array([(-0.1, -0.05, 1), (0.09, 0.04, 1)])
    pixels = camera.map_pixels(Camera(100, 100, 10, 5), rotation, (20, 10))
    np.testing.assert_allclose(pixels[[0, 9], [0, 19]], camera.project(rays @ rotation.T), atol=1e-2)


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_keeps_the_angles_between_rays(camera, orientation):
    stored = apply_orientation(np.dstack(np.indices((480, 640))[::-1]), orientation)
    upright = np.random.default_rng(0).integers(60, 420, (20, 2))
    rays = camera.unproject(stored[upright[:, 1], upright[:, 0]])
    upright_rays = orient_intrinsics(camera, orientation, stored.shape[:2]).unproject(upright)
    np.testing.assert_allclose(upright_rays @ upright_rays.T, rays @ rays.T, atol=1e-6)
