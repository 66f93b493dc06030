"""The colour descriptors."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.feature import hog

import viewfold
from tests.support.synthetic import create_unseen_views, create_views, render_image, save_and_load
from viewfold import InputError
from viewfold.features import Hog, PaperHog, RawPixels
from viewfold.features.hog import compute_orientation_histograms
from viewfold.imaging.cropping import resize_image
from viewfold.metrics import score

NOISE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


def compute_both_histograms(grey):
    """Return this HOG and scikit-image's, L1-normalised and without the border, which they treat differently."""
    actual = compute_orientation_histograms(grey.astype(np.float32), 16, 9, 1, 0.0)
    expected = hog(grey, 9, (16, 16), (1, 1), block_norm="L1", feature_vector=False)[:, :, 0, 0]
    return (actual / actual.sum(axis=2, keepdims=True))[1:-1, 1:-1], expected[1:-1, 1:-1]


@pytest.mark.parametrize("direction_deg", range(10, 180, 20))
def test_hog_of_grating_matches_scikit_image(direction_deg):
    """At a bin's centre, voting in the two nearest bins is the same as voting in one."""
    y, x = np.indices((96, 96))
    grating = 100 * np.sin(0.2 * (x * np.cos(np.radians(direction_deg)) + y * np.sin(np.radians(direction_deg))))
    np.testing.assert_allclose(*compute_both_histograms(grating), atol=0.01)


def test_cell_sums_to_mean_gradient_magnitude():
    grey = gaussian_filter(NOISE[..., 0].astype(np.float32), 1)
    expected = 2 * np.hypot(*np.gradient(grey)).reshape(6, 16, 6, 16).mean(axis=(1, 3))
    actual = compute_orientation_histograms(grey, 16, 16, 2, 0.0).sum(axis=2)
    np.testing.assert_allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=1e-4)


def test_negation_shifts_signed_histograms_by_half_turn():
    grey = NOISE[..., 0].astype(np.float32)
    original = compute_orientation_histograms(grey, 16, 16, 2, 0.25)
    negated = compute_orientation_histograms(-grey, 16, 16, 2, 0.25)
    np.testing.assert_allclose(negated, np.roll(original, 8, axis=2), atol=0.01)


def test_dimming_changes_default_descriptor_less_than_small_rotation():
    crop = render_image("van", 30)
    original, dimmed, rotated = Hog()(np.array([crop, crop * 0.6, render_image("van", 40)], np.uint8))
    assert np.linalg.norm(dimmed - original) < np.linalg.norm(rotated - original)
    assert np.corrcoef(dimmed, original)[0, 1] > 0.98


@pytest.mark.parametrize("descriptor", [Hog(), PaperHog(), RawPixels()], ids=str)
def test_descriptors_are_finite_and_independent_of_batch(descriptor):
    images = np.zeros_like(NOISE), np.full_like(NOISE, 255), NOISE
    crops = np.array([resize_image(image, descriptor.size, descriptor.size) for image in images])
    batched = descriptor(crops)
    assert np.isfinite(batched).all()
    np.testing.assert_array_equal(batched, [descriptor(crop[None])[0] for crop in crops])


def create_thumbnail(crop):
    return resize_image(crop, 8, 8)


@pytest.mark.parametrize(
    ("features", "method"),
    [(None, "hma"), ("paper-hog", "nearest"), ("pixels", "nearest"), (create_thumbnail, "nearest")],
)
def test_uncalibrated_methods_predict_without_calibration_fields(features, method, tmp_path):
    names = "van", "latte mug", "kitchen chair"
    model = viewfold.fit(create_views(*names), features=features, method=method)
    queries = create_unseen_views(*names)
    answers = model.predict(queries)
    scores = score(queries, answers)
    assert scores.instance_error_pct == 0
    assert scores.median_deg < 7.5
    for key in ("uncertainty_deg", "confidence", "familiarity", "symmetry", "alternatives"):
        assert {getattr(answer, key) for answer in answers} == {None}
    assert save_and_load(model, tmp_path, features=features if callable(features) else None).predict(queries) == answers


def test_custom_function_is_required_after_loading(tmp_path):
    model = viewfold.fit(create_views("van"), features=create_thumbnail)
    image = render_image("van", 50)
    assert model.predict(image).azimuth_deg == pytest.approx(50, abs=3)
    with pytest.raises(InputError, match=r"create_thumbnail.*features="):
        save_and_load(model, tmp_path).predict(image)
    with pytest.raises(InputError, match="3 numbers"):
        save_and_load(model, tmp_path, features=lambda crop: crop[0, 0]).predict(image)


@pytest.mark.parametrize("features", ["sift", 3, lambda crop: [np.nan], lambda crop: "text", lambda crop: None])
def test_invalid_features_are_rejected(features):
    with pytest.raises(InputError):
        viewfold.fit(create_views("van"), features=features, method="nearest")
