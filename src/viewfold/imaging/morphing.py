"""Image morphing: warp images along their optical flow before blending them, to avoid ghosting."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Pixels

_MIN_SIDE_PX = 32  # OpenCV's optical flow rejects smaller images.
_BLUR_PER_DISPLACEMENT = 0.3  # Large displacements are less accurate, and their discontinuities would tear the image.
_INVERSION_ITERATION_COUNT = 3


def compute_optical_flow(first: Pixels, second: Pixels) -> Floats:
    """Return the displacement of each pixel of `first`, (height, width, 2), by dense inverse search (Kroeger, 2016)."""
    height, width = first.shape[:2]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    estimator.setPatchSize(6)
    estimator.setPatchStride(2)
    padding = 0, max(_MIN_SIDE_PX - height, 0), 0, max(_MIN_SIDE_PX - width, 0)
    greys = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
    start, end = (cv2.copyMakeBorder(grey, *padding, cv2.BORDER_REPLICATE) for grey in greys)
    flow = estimator.calc(start, end, None)[:height, :width]  # type: ignore[call-overload]
    return cv2.GaussianBlur(flow, (0, 0), 0.01 + _BLUR_PER_DISPLACEMENT * float(np.linalg.norm(flow, axis=2).mean()))


def morph_images(images: Sequence[Pixels], weights: Floats, flow: Callable[[int, int], Floats] | None = None) -> Pixels:
    """Return the mean shape and colour, for `weights` that sum to 1. flow: cached optical flow by two image indices."""
    if len(images) == 1:
        return images[0].copy()
    flow = flow or (lambda first, second: compute_optical_flow(images[first], images[second]))
    grid = np.dstack([*np.indices(images[0].shape[:2], np.float32)][::-1])
    mean = np.zeros(images[0].shape, np.float32)
    for index, image in enumerate(images):
        shifts = sum(np.float32(weight) * flow(index, other) for other, weight in enumerate(weights) if other != index)
        # Remapping needs the backward flow, so invert the forward flow by fixed-point iteration.
        sources = grid - shifts
        for _ in range(_INVERSION_ITERATION_COUNT):
            sources = grid - _sample_bilinear(shifts, sources)  # type: ignore[arg-type]
        mean += weights[index] * _sample_bilinear(image.astype(np.float32), sources)
    return convert_to_pixels(mean)


def convert_to_pixels(values: Floats) -> Pixels:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _sample_bilinear(values: Floats, points: Floats) -> Floats:
    return np.asarray(cv2.remap(values, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.float32)
