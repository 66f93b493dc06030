"""Background subtraction gives a small object in a large frame the same crop at any position."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import viewfold
from viewfold import InputError, View
from viewfold.detection.background import BackgroundDetector
from viewfold.detection.base import WholeImage
from viewfold.features import Hog
from viewfold.imaging.cropping import Cropper
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import create_symmetric_part
from viewfold.pipeline.extraction import FeatureExtractor

PLAIN = np.full((360, 480, 3), (225, 220, 210), np.uint8)


def draw_workbench():
    """Return a cluttered wall, a table, and a turntable on it."""
    rng = np.random.default_rng(0)
    scene = np.empty_like(PLAIN)
    scene[:] = np.linspace((190, 160, 120), (150, 120, 90), len(scene))[:, None]
    scene[:90] = cv2.resize(rng.integers(0, 255, (5, 24, 3), dtype=np.uint8), (480, 90), interpolation=0)
    return cv2.ellipse(scene, (240, 215), (130, 85), 0, 0, 360, (215, 215, 215), -1)


@cache
def render_part(azimuth_deg):
    rotation = Rotation.from_euler("ZXZ", [0, 115, -90 - azimuth_deg], degrees=True)
    return render_mesh(create_symmetric_part(1), rotation.as_quat(scalar_first=True), 120, backdrop=(0, 0, 0))


def render_frame(scene, azimuth_deg, right=0, down=0, gain=1.0):
    pixels = scene.astype(float)
    rendering = render_part(azimuth_deg)
    window = pixels[140 + down : 260 + down, 180 + right : 300 + right]
    window[:] = rendering.colour + window * (1 - rendering.coverage[..., None])
    noise = np.random.default_rng(azimuth_deg).normal(0, 1.5, (*scene.shape[:2], 1))
    return (pixels * gain + noise).clip(0, 255).astype(np.uint8)


def create_views(scene):
    return [View(render_frame(scene, azimuth), "part", azimuth_deg=azimuth) for azimuth in range(0, 360, 15)]


def fit_background(views, backgrounds=()):
    return BackgroundDetector.fit(views, backgrounds)


def crop_view(view, detector):
    return FeatureExtractor(detector, Cropper(32), Hog()).crop(view)


@pytest.mark.parametrize("scene", [PLAIN, draw_workbench()], ids=["plain", "workbench"])
def test_box_follows_object_under_gain_changes(scene):
    detector = fit_background(create_views(scene))
    original = np.array(detector.locate_object(render_frame(scene, 40)).box)
    assert original[2] < 150
    for right, down, gain in [(70, 0, 1), (-70, 20, 1), (30, 15, 0.6)]:
        box = detector.locate_object(render_frame(scene, 40, right, down, gain)).box
        assert np.abs(box - original - (right, down, 0, 0)).max() <= 5
    assert detector.locate_object(scene) is None


@cache
def fit_scene(name):
    scene = {"plain": PLAIN, "workbench": draw_workbench()}[name]
    return scene, fit_background(create_views(scene))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(["plain", "workbench"]), st.floats(-1, 1), st.floats(-1, 1), st.floats(0, 0.1))
def test_box_is_invariant_to_a_lamp_at_any_position(name, lamp_x, lamp_y, falloff):
    scene, detector = fit_scene(name)
    x, y = np.meshgrid(np.linspace(-1, 1, 480), np.linspace(-1, 1, 360))
    gain = 1 / (1 + falloff * ((x - lamp_x) ** 2 + (y - lamp_y) ** 2))[..., None]
    expected = detector.locate_object(render_frame(scene, 40)).box
    assert detector.locate_object(render_frame(scene, 40, gain=gain)).box == pytest.approx(expected, abs=5)
    assert detector.locate_object((scene * gain).astype(np.uint8)) is None


@pytest.mark.parametrize("name", ["plain", "workbench"])
@pytest.mark.parametrize(("start", "end"), [((-50, 340), (530, 355)), ((400, 200), (500, 100)), ((90, 0), (90, 200))])
def test_surface_that_enters_from_the_border_is_not_the_object(name, start, end):
    scene, detector = fit_scene(name)
    frame = render_frame(scene, 40)
    detection = detector.locate_object(cv2.line(frame.copy(), start, end, (90, 40, 20), 70))
    assert detection.box == pytest.approx(detector.locate_object(frame).box, abs=5)
    assert detection.is_cut_off is False


@pytest.mark.parametrize("shift", [(-230, 0), (230, 0), (0, -195), (0, 155)])
def test_object_at_the_border_is_cut_off(shift):
    frame = cv2.warpAffine(
        render_frame(PLAIN, 40), np.c_[np.eye(2), shift], (480, 360), borderMode=cv2.BORDER_REPLICATE
    )
    assert fit_scene("plain")[1].locate_object(frame).is_cut_off


def test_object_that_reaches_the_border_in_training_keeps_its_whole_box():
    scene = cv2.line(PLAIN.copy(), (240, 200), (240, 360), (30, 30, 30), 8)  # A stand.
    views = create_views(scene)
    detection = fit_background(views).locate_object(views[0].image)
    assert detection.box == BackgroundDetector().locate_object(views[0].image).box
    assert detection.is_cut_off is None


def test_fit_without_stored_views_rejects_a_stored_background():
    with pytest.raises(InputError, match="image of the background"):
        viewfold.fit(create_views(draw_workbench()), method="nearest", store_views=False)
    assert viewfold.fit(create_views(PLAIN), method="nearest", store_views=False).info()["n_stored_images"] == 0


def test_estimated_background_is_too_coarse_to_show_text():
    scene = cv2.putText(draw_workbench(), "SECRET 4711", (10, 345), cv2.FONT_HERSHEY_SIMPLEX, 1.6, (0, 0, 0), 4)
    detector = fit_background(create_views(scene))
    [background] = detector.backgrounds
    assert max(*background.mean.shape, *background.minimum.shape, *background.maximum.shape) <= 20
    expected = fit_background(create_views(scene), [scene]).locate_object(render_frame(scene, 40, 50)).box
    assert detector.locate_object(render_frame(scene, 40, 50)).box == pytest.approx(expected, abs=5)
    assert detector.locate_object(scene) is None


def test_given_background_handles_texture_hidden_by_object():
    scene = cv2.resize(np.random.default_rng(1).integers(150, 255, (18, 24, 3), dtype=np.uint8), (480, 360))
    detector = fit_background(create_views(scene), [scene])
    original, moved = (np.array(detector.locate_object(render_frame(scene, 40, right)).box) for right in (0, 60))
    assert np.abs(moved - original - (60, 0, 0, 0)).max() <= 5
    with pytest.raises(InputError, match="matches none"):
        fit_background(create_views(scene), [draw_workbench()])


def test_fit_declines_crops_boxes_and_moving_cameras():
    views = create_views(PLAIN)
    rng = np.random.default_rng(0)
    assert fit_background([View(view.image, box=(180, 140, 120, 120)) for view in views]) is None
    for size in (120, 400):
        assert fit_background([View(cv2.resize(view.image[145:255, 185:295], (size, size))) for view in views]) is None
    scenes = [cv2.resize(rng.integers(0, 255, (9, 12, 3), dtype=np.uint8), (480, 360)) for _ in range(12)]
    assert fit_background([View(render_frame(scene, 0)) for scene in scenes]) is None


def test_training_box_overrides_detector_and_detected_box_reproduces_crop():
    image = render_frame(PLAIN, 40)
    boxed = View(image, box=(0, 0, 300, 200))
    assert np.array_equal(crop_view(boxed, BackgroundDetector())[0], crop_view(boxed, WholeImage())[0])
    crop, detection = crop_view(View(image), BackgroundDetector())
    assert np.array_equal(crop, crop_view(View(image, box=detection.box), WholeImage())[0])


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2), (30, 30)])
def test_image_of_any_shape_is_cropped(shape):
    image = np.zeros((*shape, 3), np.uint8)
    for _ in range(2):
        assert crop_view(View(image), BackgroundDetector())[0].shape == (32, 32, 3)
        image[shape[0] // 2, shape[1] // 2] = 255


def test_loaded_model_predicts_frames_crops_and_background(tmp_path):
    scene = draw_workbench()
    viewfold.fit(create_views(scene)).save(tmp_path / "model.viewfold")
    model = viewfold.load(tmp_path / "model.viewfold")
    moved = model.predict(render_frame(scene, 40, 60, 10))
    assert moved.instance == "part"
    assert abs(moved.azimuth_deg - 40) < 4
    assert moved.box[0] < 300 < moved.box[0] + moved.box[2]
    assert abs(model.predict(render_frame(scene, 40)[150:250, 185:295], closed_set=True).azimuth_deg - 40) < 6
    assert model.predict(scene).status == "unknown"
