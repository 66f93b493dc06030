import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfold.imaging.resampling import average_samples

sizes = st.tuples(st.integers(1, 60), st.integers(1, 60))
factors = st.sampled_from([1, 2, 4, 8])


@settings(deadline=None, derandomize=True)
@given(sizes, sizes, st.sampled_from([(), (3,), (4,)]), factors, factors, st.integers(0, 2**32 - 1))
def test_result_is_the_rounded_mean_of_opencvs_bilinear_samples(source_size, size, channels, x_factor, y_factor, seed):
    image = np.random.default_rng(seed).integers(0, 256, (*source_size, *channels), np.uint8)[:, ::-1]
    image.flags.writeable = False
    width, height = size
    samples = cv2.resize(image.astype(float), (width * x_factor, height * y_factor))
    expected = samples.reshape(height, y_factor, width, x_factor, *channels).mean(axis=(1, 3))
    np.testing.assert_allclose(average_samples(image, width, height, x_factor, y_factor), expected, atol=0.51)
