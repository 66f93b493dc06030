"""Hide the room around an object in an image that a model stores."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from cv2.typing import MatLike

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.imaging.backdrop import segment_backdrop
from viewfold.imaging.cropping import resize_image

_SIDE_PX = 64  # Of the masks that are estimated.
_BLUR_CELL_COUNT = 8  # Along each side of the crop: too few to show a face or text beside the object.
_MIN_SOLIDITY = 0.9  # A mask's area over its convex hull's.
_ITERATION_COUNT = 6
_COLOUR_BIN_WIDTHS = np.array([16, 4, 4], np.uint8)  # Of luma and chroma. Shading changes mostly the first.


def erase_surroundings(image: Pixels, mask: Pixels) -> Pixels:
    """Fill the pixels where `mask` is 0 with their mean colour, which leaves a plain backdrop unchanged."""
    is_background = (mask == 0).view(np.uint8)
    colour = np.rint(cv2.mean(image, is_background)[:3]).astype(np.uint8)
    return np.where(is_background[..., None], colour, image)


def blur_surroundings(crop: Pixels, loose_mask: Pixels | None = None) -> Pixels:
    """Estimate which pixels show the object in the middle of `crop`, and blur the others.

    They are not erased, since the estimate may miss a part of the object. loose_mask: 0 where the object cannot be.
    """
    small = resize_image(crop, _SIDE_PX, _SIDE_PX)
    prior = _create_prior()
    if loose_mask is not None:
        prior = prior * (cv2.blur(resize_image(loose_mask, _SIDE_PX, _SIDE_PX), (3, 3)) / 255)
        hidden = _invert_outlines(_segment_by_colour(small, prior))
    elif (mask := segment_backdrop(small)) is not None and _is_object_outline(mask):
        hidden = _find_other_objects(mask, prior)
    else:
        hidden = _invert_outlines(_complete_outlines(_segment_by_colour(small, prior), prior))
    if not hidden.any():
        return crop
    size = crop.shape[1::-1]
    sums = np.dstack([small * hidden[..., None], hidden])  # Without the object's pixels, which would give it a halo.
    cells = cv2.resize(cv2.resize(sums, (_BLUR_CELL_COUNT,) * 2, interpolation=cv2.INTER_AREA), size)
    blurred = np.rint(cells[..., :3] / np.maximum(cells[..., 3:], 1e-6)).astype(np.uint8)
    opacity = cv2.resize(hidden, size)
    return cv2.blendLinear(blurred, np.ascontiguousarray(crop), opacity, 1 - opacity)  # type: ignore[return-value]


@cache
def _create_prior() -> Floats:
    """Return the probability that a pixel of a crop shows the object. It is 0 in the corners."""
    x, y = np.meshgrid(*[np.abs(np.linspace(-1, 1, _SIDE_PX))] * 2)
    return np.clip(1.1 - (np.maximum(x, y) + np.hypot(x, y)) / 2, 0, 0.9)


def compute_colour_posterior(image: Pixels, prior: Floats, iteration_count: int = _ITERATION_COUNT) -> Floats:
    """Return each pixel's probability of showing the object, by expectation-maximisation of two colour histograms.

    The colour of a pixel's neighbourhood is a second feature, which tells texture from a plain surface.
    """
    features = [_quantise_colours(each) for each in (image, cv2.GaussianBlur(image, (0, 0), 1.5))]
    posterior = prior
    for _ in range(iteration_count):
        inside, outside = prior, 1 - prior
        for bins in features:
            inside = inside * _compute_likelihoods(bins, posterior)
            outside = outside * _compute_likelihoods(bins, 1 - posterior)
        posterior = cv2.GaussianBlur(inside / (inside + outside), (0, 0), 1)  # type: ignore[assignment]
    return posterior


def _segment_by_colour(image: Pixels, prior: Floats) -> Sequence[MatLike]:
    """Return the object's outlines."""
    mask = compute_colour_posterior(image, prior) > 0.5
    return cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _complete_outlines(outlines: Sequence[MatLike], prior: Floats) -> Sequence[MatLike]:
    """Return the convex hull of an object that fills its crop: its parts at the border were taken for the room."""
    if not outlines:
        return outlines
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))
    return [hull] if cv2.contourArea(hull) > prior.sum() else outlines


def _invert_outlines(outlines: Sequence[MatLike]) -> Floats:
    """Return 1 outside them."""
    return cv2.drawContours(np.ones((_SIDE_PX, _SIDE_PX), np.float32), outlines, -1, [0], cv2.FILLED)  # type: ignore[return-value]


def _is_object_outline(mask: Pixels) -> bool:
    """A page of text passes for a plain backdrop too. It marks every corner, which only a solid object does."""
    cells = cv2.resize(mask, (_BLUR_CELL_COUNT,) * 2, interpolation=cv2.INTER_AREA)
    corners = cells[:: len(cells) - 1, :: len(cells) - 1]
    if np.count_nonzero(corners) <= 2:
        return True
    return bool(np.count_nonzero(mask) > _MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask))))


def _find_other_objects(mask: Pixels, prior: Floats) -> Floats:
    """Return 1 on whatever a plain backdrop separates from the object in the middle."""
    label_count, labels = cv2.connectedComponents(cv2.dilate(mask, np.ones((5, 5), np.uint8)))
    if label_count <= 2:
        return np.zeros(mask.shape, np.float32)
    central = 1 + np.bincount(labels.astype(int).ravel(), prior.ravel())[1:].argmax()
    return ((labels != 0) & (labels != central)).astype(np.float32)


def _quantise_colours(image: MatLike) -> Ints:
    """Return each pixel's index among the histogram bins that occur."""
    bins = (cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb) // _COLOUR_BIN_WIDTHS).astype(int) @ (2**16, 2**8, 1)
    return np.unique(bins, return_inverse=True)[1]


def _compute_likelihoods(bins: Ints, weights: Floats) -> Floats:
    histogram = np.bincount(bins.ravel(), weights.ravel()) + 1e-9
    return (histogram / histogram.sum())[bins]
