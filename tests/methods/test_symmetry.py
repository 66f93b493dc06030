"""An added capture's order of symmetry does not depend on its lighting."""

import cv2
import numpy as np
import pytest

import viewfold
from tests.support.synthetic import render_object
from viewfold import View

# The order, the object's gain, and the radius in pixels of its path around the turntable's axis.
CAPTURES = [(6, 0.12, 0), (6, 0.12, 2), (6, 0.05, 0), (0, 0.12, 0), (2, 0.12, 0), (1, 0.12, 0)]


def render_backlit_image(order, gain, wobble_px, azimuth_deg, rng):
    rendering = render_object(order, azimuth_deg)
    image = np.where(rendering.mask[..., None], gain * rendering.colour + 10, 252.0)
    angle = np.radians(azimuth_deg)
    translation = np.array([[1, 0, wobble_px * np.cos(angle)], [0, 1, 0.4 * wobble_px * np.sin(angle)]])
    image = cv2.warpAffine(image, translation, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    return rng.normal(image, 2).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("step_deg", [10, 15])
def test_backlit_capture_keeps_its_symmetry(lone_model, step_deg):
    rng = np.random.default_rng(0)
    views = [
        View(render_backlit_image(*capture, azimuth_deg, rng), f"part{index}", azimuth_deg=azimuth_deg)
        for index, capture in enumerate(CAPTURES)
        for azimuth_deg in range(0, 360, step_deg)
    ]
    orders = viewfold.add(lone_model, views).method.symmetries[1:]
    assert orders.tolist() == [order for order, _, _ in CAPTURES]
