"""Pixel masks from colour: for a detection, from its cells; and for a training view that has only a box."""

import cv2
import numpy as np

from viewfold.core.arrays import Bools, Floats, Pixels
from viewfold.detection.learned.boxes import compute_sizes, expand_boxes, sample_window
from viewfold.detection.learned.voting import VoteMap
from viewfold.imaging.cropping import limit_size
from viewfold.imaging.surroundings import compute_colour_posterior

_MAX_SIDE_PX = 80  # Masks are estimated at this resolution.
_MARGIN = 0.15  # The context that shows the background's colours.
_PRIOR_LIMITS = 0.03, 0.95
_GRABCUT_ITERATION_COUNT = 2
_MIN_MAIN_FRACTION, _MAX_SPECK_FRACTION = 0.7, 0.05  # Of the areas of a mask and of its largest component.
_MIN_SPAN = 0.7  # Of a given box's width and height, for an estimated mask to be the whole object.


def segment_detection(image: Pixels, votes: VoteMap, corners: Floats, label: int) -> Bools:
    """Return the visible part of the object, at the image's size."""
    window = np.rint(expand_boxes(corners, _MARGIN)).clip(0, np.tile(image.shape[1::-1], 2))
    mask = np.zeros(image.shape[:2], bool)
    left, top, right, bottom = window.astype(int).tolist()
    if left < right and top < bottom:
        size = limit_size((right - left, bottom - top), _MAX_SIDE_PX)
        membership = votes.compute_membership(corners, label, window, size)
        # Squared, since a cell counts as the object's if that covers a small part of it.
        prior = ((membership / max(float(membership.max()), 1e-6)) ** 2).clip(*_PRIOR_LIMITS)
        posterior = compute_colour_posterior(sample_window(image, window, size), prior, iteration_count=2)
        mask[top:bottom, left:right] = cv2.resize(posterior, (right - left, bottom - top)) > 0.5
    left, top, right, bottom = np.rint(corners).astype(int).clip(0).tolist()
    mask[:top] = mask[bottom:] = mask[:, :left] = mask[:, right:] = False
    return mask


def segment_box(image: Pixels, corners: Floats) -> Pixels:
    """Return 255 on the object that fills a box of whole pixels inside the image, at the box's size."""
    width, height = compute_sizes(corners).astype(int).tolist()
    size = np.maximum(limit_size((width, height), _MAX_SIDE_PX), 8)
    margins = np.ceil(size * _MARGIN).astype(int)
    window = corners + np.concatenate([-margins, margins]) * np.tile((width, height) / size, 2)
    patch = sample_window(image, window, (size + 2 * margins).tolist())
    labels = np.zeros(patch.shape[:2], np.uint8)
    cv2.setRNGSeed(0)  # GrabCut's k-means uses this thread's generator.
    rectangle = [*margins.tolist(), *size.tolist()]
    cv2.grabCut(patch, labels, rectangle, None, None, _GRABCUT_ITERATION_COUNT, cv2.GC_INIT_WITH_RECT)  # type: ignore[call-overload]
    mask = (labels[margins[1] : -margins[1], margins[0] : -margins[0]] == cv2.GC_PR_FGD) * np.uint8(255)
    if (cv2.boundingRect(mask)[2:] < _MIN_SPAN * size).any():
        cv2.ellipse(mask, (((size - 1) / 2).tolist(), size.tolist(), 0), [255], cv2.FILLED)
    return np.asarray(cv2.resize(mask, (width, height)), np.uint8)


def remove_specks(mask: Pixels) -> Pixels | None:
    """Return an estimated mask without its small components; None if it is in fragments, as a failed one is."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((mask > 127).view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if not len(areas) or areas.max() < _MIN_MAIN_FRACTION * areas.sum():
        return None
    return mask * np.append(False, areas > _MAX_SPECK_FRACTION * areas.max())[labels.astype(int)]
