"""Reduce a turntable capture to the region and the frames that move, and compare those frames."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import scipy  # Loads its submodules on first use, which keeps them out of the start-up of predict.

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.imaging.backdrop import get_border_pixels
from viewfold.imaging.cropping import resize_image

type Describer = Callable[[Pixels], Floats]
"""From RGB crops, (crop_count, _CROP_PX, _CROP_PX, 3), to their histograms of oriented gradients."""

_MIN_INTENSITY_CHANGE = 12
_CROP_PX = 96
_ROI_SIDE_PX = 2 * _CROP_PX
_JITTER = 0.03  # Of the crop's side.
_THUMBNAIL_PX = 32
_MIN_STEP_FRACTION = 0.06  # Of the distance between unrelated frames.
_DISTANCE_EXPONENT = 1.5  # Descriptor distances grow as about the 2/3 power of a small angle.


def compute_distances(images: Sequence[Pixels], describe: Describer) -> Floats:
    """Return positive distances between greyscale images, which are about proportional to small rotations.

    They are one-sided tangent distances (Simard et al., 1993), which ignore the jitter of a crop's edges.
    """
    crops = [resize_image(image, _CROP_PX, _CROP_PX) for image in images]

    def describe_warped(change: Floats) -> Floats:
        transform = np.eye(2, 3) + change
        warped = (cv2.warpAffine(crop, transform, crop.shape, borderMode=cv2.BORDER_REPLICATE) for crop in crops)
        return describe(np.array([cv2.cvtColor(crop, cv2.COLOR_GRAY2RGB) for crop in warped]))

    descriptors = describe_warped(np.zeros((2, 3))).astype(float)
    # These four generate the translations and the scalings of both axes.
    changes = [np.outer(np.eye(2)[axis], row) for axis in (0, 1) for row in (np.eye(3)[axis], [0, 0, _CROP_PX])]
    differences = [describe_warped(_JITTER * change) - describe_warped(-_JITTER * change) for change in changes]
    tangents = np.linalg.qr(np.stack(differences, axis=2)).Q
    components = np.tensordot(descriptors, tangents, axes=(1, 1))  # Of frame i, along each tangent of frame j.
    components -= components.diagonal().T
    products = descriptors @ descriptors.T
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products - (components**2).sum(axis=2)
    distances = np.sqrt(np.maximum(np.minimum(squares, squares.T), 1e-9))
    # Local scaling: a side with more contrast is farther from all views, and not only from its neighbours.
    scales = np.sqrt(np.median(distances, axis=1))
    return (distances / np.outer(scales, scales)) ** _DISTANCE_EXPONENT


def remove_pauses(crops: Sequence[Pixels], times: Floats) -> tuple[Ints, Floats]:
    """Return the frames that differ from the previous kept frame, and their times from 0 with pauses removed."""
    thumbnails = _compute_thumbnails(crops)
    min_step = _MIN_STEP_FRACTION * np.linalg.norm(thumbnails - thumbnails[0], axis=1).max()
    kept = [0]
    for frame in range(1, len(thumbnails)):
        if np.linalg.norm(thumbnails[frame] - thumbnails[kept[-1]]) > min_step:
            kept.append(frame)
    frames = np.array(kept)
    starts, ends = frames[:-1], frames[1:]
    intervals = times[ends] - times[starts]
    steps = np.linalg.norm(thumbnails[ends] - thumbnails[starts], axis=1)
    final_steps = np.linalg.norm(thumbnails[ends] - thumbnails[ends - 1], axis=1)
    moving_times = np.minimum((times[ends] - times[ends - 1]) * steps / np.maximum(final_steps, 1e-9), intervals)
    is_long = intervals > 3 * scipy.ndimage.median_filter(intervals, 9, mode="mirror")
    is_pause = (intervals > 1.5 * moving_times) & ((final_steps > 2.5 * min_step) | is_long)
    # A mug keeps rotating while its handle is occluded. Such frames are close to the median frame.
    deviations = np.linalg.norm(thumbnails[frames] - np.median(thumbnails[frames], axis=0), axis=1)
    is_pause &= deviations[:-1] > 0.35 * np.median(deviations)
    is_pause[:1] = True
    return frames, np.append(0, np.cumsum(np.where(is_pause, moving_times, intervals)))


def _compute_thumbnails(images: Sequence[Pixels]) -> Floats:
    """Return blurred, exposure-normalised thumbnails (frame_count, pixel_count), whose distances are in grey levels."""
    resized = [resize_image(image, 2 * _THUMBNAIL_PX, 2 * _THUMBNAIL_PX).astype(np.float32) for image in images]
    thumbnails = np.array([cv2.GaussianBlur(image, (0, 0), 1.5)[::2, ::2].ravel() for image in resized], float)
    gains = np.median((thumbnails + 16) / (np.median(thumbnails, axis=0) + 16), axis=1, keepdims=True)
    return (thumbnails + 16) / gains / _THUMBNAIL_PX


def crop_to_motion(images: Sequence[Pixels]) -> list[Pixels]:
    """Return the region of each image in which anything moves, at one size; [] if nothing moves."""
    height, width = np.max([image.shape for image in images], axis=0)
    images = [_pad_image(image, width, height) for image in images]
    sample = np.array([cv2.blur(image, (3, 3)) for image in images[:: 1 + len(images) // 100]], np.float32) + 16
    sample /= np.median((sample / sample[0])[:, ::4, ::4], axis=(1, 2), keepdims=True)  # Normalise the exposure.
    change = np.ptp(sample, axis=0)
    rows, columns = np.nonzero(change > max(_MIN_INTENSITY_CHANGE, float(0.25 * change.max())))
    if len(rows) < 20:
        return []
    (top, left), (bottom, right) = np.quantile([rows, columns], [0.002, 0.998], axis=1).astype(int)
    margin = 2 + max(bottom - top, right - left) // 16
    roi = np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
    shape = images[0][roi].shape
    height, width = (max(round(side * _ROI_SIDE_PX / max(shape)), 1) for side in shape)
    return [resize_image(image[roi], width, height) for image in images]


def _pad_image(image: Pixels, width: int, height: int) -> Pixels:
    """Centre `image` on its backdrop. Stretching crops of different sizes would make the motion non-rigid."""
    if image.shape == (height, width):
        return image
    backdrop = float(np.median(get_border_pixels(image)))
    translation = np.array([[1, 0, (width - image.shape[1]) / 2], [0, 1, (height - image.shape[0]) / 2]])
    return np.asarray(cv2.warpAffine(image, translation, (width, height), borderValue=[backdrop]), np.uint8)
