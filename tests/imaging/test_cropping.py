"""Cropping, resizing, backdrop masks and augmentation."""

import numpy as np
import pytest

from tests.support.synthetic import BACKDROP, render_image, render_object
from viewfold import InputError, View
from viewfold.detection.base import WholeImage
from viewfold.features import Hog
from viewfold.imaging.augmentation import augment_crop
from viewfold.imaging.backdrop import segment_backdrop
from viewfold.imaging.cropping import Cropper, resize_image
from viewfold.pipeline.extraction import FeatureExtractor

NOISE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


def create_extractor(size):
    return FeatureExtractor(WholeImage(), Cropper(size), Hog())


def test_box_selects_its_pixels():
    crop, _ = create_extractor(32).crop(View(NOISE, box=(5, 9, 32, 32)))
    np.testing.assert_array_equal(crop, NOISE[9:41, 5:37])


def test_box_beyond_image_replicates_border():
    crop, _ = create_extractor(32).crop(View(NOISE, box=(80, -8, 32, 32)))
    np.testing.assert_array_equal(crop, np.pad(NOISE[:24, 80:], ((8, 0), (0, 16), (0, 0)), mode="edge"))


@pytest.mark.parametrize("box", [(200, 0, 9, 9), (-20, 0, 9, 9), (0, 0, 0, 9), (0, 0, np.nan, 9), (0, 0, 9)])
def test_empty_or_malformed_box_is_rejected(box):
    with pytest.raises(InputError, match="box"):
        create_extractor(32).crop(View(NOISE, box=box))


def test_mask_does_not_move_crop():
    rendering = render_object("van", 30)
    crop, mask = create_extractor(96).crop_with_mask(View(rendering.colour, mask=rendering.mask))
    np.testing.assert_array_equal(crop, rendering.colour)
    np.testing.assert_array_equal(mask > 0, rendering.mask)


def test_downsampling_does_not_alias():
    stripes = np.tile(np.uint8([0, 255]), (1000, 500))
    np.testing.assert_allclose(resize_image(stripes, 96, 96), stripes.mean(), atol=15)


def test_backdrop_mask_requires_object_on_plain_backdrop():
    rendering = render_object("van", 30)
    assert np.mean((segment_backdrop(rendering.colour) > 0) == rendering.mask) > 0.98
    assert segment_backdrop(NOISE) is None
    assert segment_backdrop(np.full_like(NOISE, BACKDROP)) is None


def test_augmentation_is_deterministic_and_preserves_greyscale():
    grey = render_image("van", 30)[..., :1].repeat(3, axis=2)
    first, second = (augment_crop(grey, segment_backdrop(grey), 12, np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == len(first)
    assert not np.ptp(first, axis=3).any()
