"""Without a mask, the room around an object is blurred and the object is kept."""

import cv2
import numpy as np
import pytest

import viewfold
from tests.support.synthetic import render_object
from viewfold import View
from viewfold.imaging.cropping import crop_image, resize_image
from viewfold.imaging.surroundings import blur_surroundings


def draw_wall_of_text():
    wall = np.full((240, 320, 3), 220, np.uint8)
    for y in range(12, 240, 14):
        cv2.putText(wall, "salary 91000 password 4711 " * 2, (0, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (20, 20, 70), 1)
    return wall


def compute_detail(image):
    return np.abs(cv2.Laplacian(image, cv2.CV_32F)).mean(axis=2)


@pytest.mark.parametrize("source", ["crop", "box", "located"])
def test_stored_views_show_no_text_around_an_object_without_a_mask(source):
    views, masks = [], []
    for azimuth in range(0, 360, 30):
        rendering = render_object("red mug", azimuth)
        mask = np.pad(rendering.mask, ((72, 72), (112, 112)))
        frame = draw_wall_of_text()
        frame[mask] = rendering.colour[rendering.mask]
        image = frame[72:168, 112:208] if source == "crop" else frame
        views.append(View(image, "mug", None, azimuth, box=(112, 72, 96, 96) if source == "box" else None))
        masks.append(np.uint8(255) * (rendering.mask if source == "crop" else mask))
    model = viewfold.fit(views, method="nearest")
    assert model.info()["locates_objects"] == (source == "located")
    for row, (view, mask) in enumerate(zip(views, masks, strict=True)):
        box = model.extractor.crop(view)[1].box
        stored = model.stored_views.decode_image(row)
        original, mask = (crop_image(each, box, len(stored)) for each in (view.image, mask))
        is_room = cv2.dilate(mask, np.ones((7, 7), np.uint8)) == 0
        assert compute_detail(stored)[is_room].mean() < 0.1 * compute_detail(original)[is_room].mean()
        assert np.median(np.abs(stored - original.astype(int))[mask == 255]) < 5


def test_plain_backdrop_is_kept_and_a_label_on_it_is_blurred():
    crop = resize_image(render_object("red mug", 0).colour, 192, 192)
    assert np.array_equal(blur_surroundings(crop), crop)
    labelled = cv2.putText(crop.copy(), "PIN 4711", (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1)
    blurred = blur_surroundings(labelled)
    assert compute_detail(blurred)[:20].mean() < 0.1 * compute_detail(labelled)[:20].mean()
    assert np.array_equal(blurred[40:], crop[40:])


@pytest.mark.parametrize("shape", [(1, 1), (1, 200), (200, 3), (64, 64)])
@pytest.mark.parametrize("mask_value", [None, 0, 255])
def test_uniform_image_of_any_shape_is_unchanged(shape, mask_value):
    image = np.full((*shape, 3), 90, np.uint8)
    mask = None if mask_value is None else np.full(shape, mask_value, np.uint8)
    assert np.array_equal(blur_surroundings(image, mask), image)
