"""Labelled training images for a detector: cut-outs and distractors, pasted over one another on a background."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from viewfold.core.arrays import Floats, Ints, Pixels, group_indices
from viewfold.detection.learned import photometry
from viewfold.detection.learned.boxes import compute_ious
from viewfold.detection.learned.cutouts import Cutouts
from viewfold.detection.learned.distractors import generate_look_alike, generate_solid
from viewfold.detection.learned.textures import sample_background
from viewfold.imaging.cropping import resize_image

type _Window = tuple[slice, slice]

CANVAS_PX = 256
_MIN_SIDE_PX = 20
_LOG_SIDE_STD = 0.28  # About an object's typical side. Larger objects have that size at some level of the pyramid.
_SMALL_PROBABILITY = 0.2  # That the side is instead anywhere below the typical one.
_OBJECT_COUNT, _DISTRACTOR_COUNT = 4, 4
_FRAME_PROBABILITY = 0.5  # That the background is one of the user's frames, if there are any.
_SOLID_PROBABILITY = 0.7
_ROLL_STD_DEG = 10.0
_LOG_ASPECT_STD, _LOG_FRAME_SCALE_STD = 0.05, 0.25
_SHADOW_PROBABILITY, _EROSION_PROBABILITY = 0.6, 0.4
_GREY_PROBABILITY = 0.85
_FREE_ROLL_STD_DEG, _FREE_LOG_ASPECT_STD, _ANY_ROLL_PROBABILITY = 20.0, 0.1, 0.25  # Without pose labels.
_MARGIN_PX = 5
_HEAP_COUNTS = 0, 6  # Of solids that are part of a generated background.


class LabelledImage(NamedTuple):
    """A real frame or a composite. The last three arrays have a row for each region, and row 0 is the background."""

    image: Pixels
    regions: Ints  # The index of the region that each pixel shows.
    classes: Ints  # 0 for the background and for distractors.
    corners: Floats  # Of the whole object, hidden parts included.
    areas_px: Floats  # Likewise.

    @classmethod
    def from_background(cls, image: Pixels) -> LabelledImage:
        return cls(
            image, np.zeros(image.shape[:2], np.uint16), np.zeros(1, int), np.array([[0.0, 0, 1, 1]]), np.ones(1)
        )

    def add_region(self, label: int, corners: Sequence[float] | Floats, area_px: float) -> LabelledImage:
        """The caller writes the new index, which is the last, to `regions`."""
        rows = np.append(self.classes, label), np.vstack([self.corners, corners]), np.append(self.areas_px, area_px)
        return LabelledImage(self.image, self.regions, *rows)

    def resize(self, scale: float) -> LabelledImage:
        width, height = np.maximum(np.rint(np.multiply(self.image.shape[1::-1], scale)), 1).astype(int).tolist()
        regions = cv2.resize(self.regions, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        image = resize_image(self.image, width, height)
        return LabelledImage(image, regions, self.classes, self.corners * scale, self.areas_px * scale**2)  # type: ignore[arg-type]

    def compute_visible_fractions(self) -> Floats:
        return np.bincount(self.regions.ravel(), minlength=len(self.classes)) / np.maximum(self.areas_px, 1)

    def match_boxes(self, corners: Floats) -> tuple[Ints, Floats]:
        """Return the region of the object that each box overlaps most, and their IoU."""
        ious = compute_ious(corners, self.corners) * (self.classes > 0)
        return ious.argmax(axis=1), ious.max(axis=1)


@dataclass(frozen=True)
class Compositor:
    cutouts: Cutouts
    instances: Ints  # Of each cut-out. Its class is one more.
    frames: Sequence[LabelledImage] = field(default_factory=list)
    has_pose: bool = (
        True  # Without pose labels, the views are arbitrary, and an object may also lie at any other angle.
    )

    def compose(self, rng: np.random.Generator) -> LabelledImage:
        is_real = len(self.frames) > 0 and rng.random() < _FRAME_PROBABILITY
        is_grey = self._is_grey
        if is_real:
            canvas = _sample_window(self.frames[int(rng.integers(len(self.frames)))], rng)
        else:
            background = sample_background(CANVAS_PX, rng)
            for _ in range(rng.integers(*_HEAP_COUNTS)):
                _draw_stretched(background, generate_solid(self._sample_cutout(rng)[1], rng), rng)
            canvas = LabelledImage.from_background(np.asarray(background, np.uint8))
        # Fewer are pasted on a real frame, so that its own content stays visible.
        object_count, distractor_count = (2, 2) if is_real else (_OBJECT_COUNT, _DISTRACTOR_COUNT)
        for is_object in rng.permutation(object_count + distractor_count) < object_count:
            row, cutout = self._sample_cutout(rng)
            label = int(self.instances[row]) + 1 if is_object else 0
            has_colour = not (is_grey or self.cutouts.is_unpainted[row])
            if not is_object:
                is_solid = rng.random() < _SOLID_PROBABILITY
                cutout = generate_solid(cutout, rng) if is_solid else generate_look_alike(cutout, has_colour, rng)
            side_px = _sample_side_px(self.cutouts.typical_sides_px[row], rng)
            transformed = transform_cutout(cutout, side_px, self.has_pose, rng)
            canvas = paste_cutout(canvas, *transformed, label, rng, 0.5 if is_real else 1)
        image = photometry.simulate_camera(photometry.jitter_colours(canvas.image, rng, 0.5), rng)
        if is_grey and rng.random() < _GREY_PROBABILITY:
            image = photometry.convert_to_grey(image)
        return canvas._replace(image=np.asarray(image, np.uint8))

    def _sample_cutout(self, rng: np.random.Generator) -> tuple[int, Pixels]:
        """Return the row and the image of a cut-out. All instances are equally probable."""
        rows = self._class_rows[rng.integers(len(self._class_rows))]
        row = rows[rng.integers(len(rows))]
        cutout, is_unpainted = self.cutouts.images[row], self.cutouts.is_unpainted[row]
        if is_unpainted:
            gains = photometry.sample_paint(rng) / np.maximum(cv2.mean(cutout[..., :3], cutout[..., 3])[:3], 1)
            cutout = np.asarray(cv2.transform(cutout, np.diag([*gains, 1])), np.uint8)
        return row, cutout

    @cached_property
    def _class_rows(self) -> list[Ints]:
        return group_indices(self.instances)

    @cached_property
    def _is_grey(self) -> bool:
        """Whether the cut-outs are photos from a monochrome camera, which the frames will then mostly be too."""
        is_photos = np.isnan(self.cutouts.mesh_radii).all()
        return bool(is_photos) and all(np.ptp(image[::4, ::4, :3], axis=2).mean() < 2 for image in self.cutouts.images)


def _sample_window(frame: LabelledImage, rng: np.random.Generator) -> LabelledImage:
    scale = np.exp(rng.normal(0, _LOG_FRAME_SCALE_STD))
    matrix = cv2.getRotationMatrix2D((0, 0), rng.normal(0, _ROLL_STD_DEG), scale)
    matrix[:, 2] = CANVAS_PX / 2 - matrix[:, :2] @ (rng.uniform(0.1, 0.9, 2) * frame.image.shape[1::-1])
    size = CANVAS_PX, CANVAS_PX
    image = cv2.warpAffine(frame.image, matrix, size, borderValue=cv2.mean(frame.image[::8, ::8]))
    regions = cv2.warpAffine(frame.regions, matrix, size, flags=cv2.INTER_NEAREST)
    corners = frame.corners.copy()
    for region, (left, top, right, bottom) in enumerate(np.rint(frame.corners[1:]).astype(int).clip(0).tolist(), 1):
        # The rotated outline gives a tight box. The inscribed diamond stands for the object's hidden parts.
        rows, columns = np.nonzero(frame.regions[top:bottom:2, left:right:2] == region)
        points = [(left + 2 * columns + 0.5, top + 2 * rows + 0.5)]
        low, high = frame.corners[region].reshape(2, 2)
        middle = (low + high) / 2
        points.append(([low[0], high[0], middle[0], middle[0]], [middle[1], middle[1], low[1], high[1]]))
        moved = matrix[:, :2] @ np.hstack(points) + matrix[:, 2:]
        corners[region] = *moved.min(axis=1), *moved.max(axis=1)
    return LabelledImage(image, regions, frame.classes, corners, frame.areas_px * scale**2)  # type: ignore[arg-type]


def _draw_stretched(background: MatLike, cutout: Pixels, rng: np.random.Generator) -> None:
    """Blend a cut-out into a random rectangle, in place and without a label."""
    width, height = np.exp(rng.uniform(3, 5.3) + rng.normal(0, 0.4, 2)).clip(4, CANVAS_PX).astype(int).tolist()
    resized = cv2.resize(cutout, (width, height))
    _, target, source = _sample_position(height, width, rng)
    alpha = resized[source][..., 3] * np.float32(1 / 255)
    background[target] = cv2.blendLinear(
        cv2.cvtColor(resized[source], cv2.COLOR_RGBA2RGB), background[target], alpha, 1 - alpha
    )


def _sample_position(height: int, width: int, rng: np.random.Generator) -> tuple[tuple[int, int], _Window, _Window]:
    """Return the top and left of a patch whose centre is on the canvas, then their overlap in each one's pixels."""
    y, x = (
        (rng.uniform(-0.15 * np.array([height, width]), CANVAS_PX - 0.85 * np.minimum([height, width], CANVAS_PX)))
        .astype(int)
        .tolist()
    )
    target = slice(max(y, 0), y + height), slice(max(x, 0), x + width)
    return (y, x), target, (slice(max(-y, 0), CANVAS_PX - y), slice(max(-x, 0), CANVAS_PX - x))


def _sample_side_px(typical_side_px: float, rng: np.random.Generator) -> float:
    if rng.random() < _SMALL_PROBABILITY:
        return np.exp(rng.uniform(np.log(_MIN_SIDE_PX), np.log(typical_side_px)))
    return typical_side_px * np.exp(rng.normal(0, _LOG_SIDE_STD))


def paste_cutout(
    canvas: LabelledImage, colour: MatLike, alpha: MatLike, label: int, rng: np.random.Generator, strength: float
) -> LabelledImage:
    """Draw on the canvas's arrays in place, at a random position. strength: of the changes of light."""
    is_opaque = alpha > 0.5
    left, top, width, height = cv2.boundingRect(is_opaque.view(np.uint8))
    if min(width, height) < 2:
        return canvas
    colour = photometry.add_uneven_light(photometry.jitter_colours(colour, rng, strength), rng, strength)
    (y, x), target, source = _sample_position(alpha.shape[0], alpha.shape[1], rng)
    behind: MatLike = canvas.image[target]
    if rng.random() < _SHADOW_PROBABILITY:
        side_px = max(width, height)
        shift = np.column_stack([np.eye(2), rng.normal((0, 0.04), 0.04) * side_px])
        shadow = cv2.blur(cv2.warpAffine(alpha, shift, alpha.shape[::-1]), (int(0.08 * side_px) + 1,) * 2)
        behind = photometry.apply_gains(behind, 1 - shadow[source] * np.float32(rng.uniform(0.2, 0.7)))
    canvas.image[target] = cv2.blendLinear(colour[source], behind, alpha[source], 1 - alpha[source])
    canvas.regions[target][is_opaque[source]] = len(canvas.classes)
    corners = x + left, y + top, x + left + width, y + top + height
    return canvas.add_region(label, corners, int(np.count_nonzero(is_opaque)))


def transform_cutout(
    cutout: Pixels, side_px: float, has_pose: bool, rng: np.random.Generator
) -> tuple[MatLike, MatLike]:
    """Return the colour, and the alpha from 0 to 1, after scaling and a random roll."""
    scale = side_px / max(cutout.shape[:2])
    stretch = np.exp(rng.normal(0, _LOG_ASPECT_STD if has_pose else _FREE_LOG_ASPECT_STD))
    size = np.maximum(np.rint(np.multiply(cutout.shape[1::-1], (stretch * scale, scale / stretch))), 2).astype(int)
    interpolation = cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR
    resized = cv2.resize(cv2.cvtColor(cutout, cv2.COLOR_RGBA2mRGBA), size.tolist(), interpolation=interpolation)
    roll_deg = rng.normal(0, _ROLL_STD_DEG if has_pose else _FREE_ROLL_STD_DEG)
    if not has_pose and rng.random() < _ANY_ROLL_PROBABILITY:
        roll_deg = rng.uniform(0, 360)
    matrix = cv2.getRotationMatrix2D((size / 2).tolist(), roll_deg, 1)
    rotated_size = (np.abs(matrix[:, :2]) @ size).astype(int) + 2 * _MARGIN_PX
    matrix[:, 2] += (rotated_size - size) / 2 + rng.random(2)
    rotated = cv2.cvtColor(cv2.warpAffine(resized, matrix, rotated_size.tolist()), cv2.COLOR_mRGBA2RGBA)
    alpha = rotated[..., 3] * np.float32(1 / 255)
    if rng.random() < _EROSION_PROBABILITY:  # The outermost pixels are mixed with the original backdrop.
        alpha = (alpha + cv2.erode(alpha, np.ones((2, 2), np.uint8))) / 2
    return cv2.cvtColor(rotated, cv2.COLOR_RGBA2RGB), alpha
