"""Train a patch head on crops of composites: renders of one mesh among solids that partly hide them."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.transform import Rotation

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.parallel import limit_blas_to_one_thread, map_in_threads
from viewfold.detection.learned import photometry
from viewfold.detection.learned.boxes import apply_offsets, compute_sizes, sample_window
from viewfold.detection.learned.composites import CANVAS_PX, LabelledImage, paste_cutout, transform_cutout
from viewfold.detection.learned.distractors import generate_solid
from viewfold.detection.learned.perceptron import Samples, Schedule, fit_perceptron
from viewfold.detection.learned.solids import render_solids
from viewfold.detection.learned.textures import load_photos, sample_background, sample_texture
from viewfold.features.backbone import Backbone
from viewfold.imaging.rendering import Surface, render_with_points
from viewfold.refinement.cells import CROP_PX, OBJECT_PX, SIDE_CELLS
from viewfold.refinement.hypotheses import select_templates
from viewfold.refinement.patch_head import PatchHead
from viewfold.refinement.viewpoints import Viewpoints


class Budget(NamedTuple):
    composite_count: int = 480
    schedule: Schedule = Schedule((192, 128), 5, 512, 3e-3, dropout=0.1)


BUDGET = Budget()
_PATCH_COUNT = 64
_OBJECT_COUNT, _SOLID_COUNT = 3, 8
_OBJECT_SIDES_PX, _SOLID_SIDES_PX, _DISTANCES_RADII = (40, 120), (30, 120), (5, 25)
_ROTATION_STD_DEG = 7.0  # About the trained poses.
_OWN_COLOUR_PROBABILITY = 0.3  # That a solid takes its colours from the object.
_PATTERN_PX, _PATTERN_SCALES = 32, (0.2, 0.8)
_MIN_VISIBLE_FRACTION = 0.3
_BOX_STD = 0.07  # A fraction of the box's side.
_BACKGROUND_RATE = 0.25  # The fraction of its cells that is sampled.


def fit_patch_head(
    backbone: Backbone, surface: Surface, viewpoints: Viewpoints, quaternions: Floats, on_composite: Callable[[], None]
) -> PatchHead:
    """quaternions: wxyz of camera_from_shape, for the poses that the object is expected near."""
    from sklearn.cluster import KMeans

    points = viewpoints.surfaces[..., :3].astype(np.float32)
    centres = KMeans(_PATCH_COUNT, n_init=1, random_state=0).fit(points.reshape(-1, 3)[::13]).cluster_centers_
    rotations = Rotation.from_quat(quaternions, scalar_first=True)
    gain = np.iinfo(np.int16).max / backbone.max_activation  # Cells are kept as int16, to halve their memory.

    def sample_composite(index: int) -> Samples:
        rng = np.random.default_rng([4, index])
        features, cell_points = _sample_cells(backbone, *_compose_scene(surface, rotations, rng), rng)
        is_object = np.isfinite(cell_points[:, 0])
        classes = (1 + vq(np.nan_to_num(cell_points), centres)[0]) * is_object
        on_composite()
        return Samples((features * gain).astype(np.int16), classes, np.zeros((len(classes), 0), np.float32))

    with limit_blas_to_one_thread():
        load_photos()  # Here, or every thread would fill these caches.
        render_solids()
        samples = Samples.concatenate(map_in_threads(sample_composite, range(BUDGET.composite_count)))
    perceptron = fit_perceptron(samples, 1 + _PATCH_COUNT, BUDGET.schedule, device=backbone.device)
    perceptron.weights[0][:] *= gain
    point_patches = vq(points.reshape(-1, 3), centres)[0].reshape(points.shape[:2]).astype(np.uint8)
    return PatchHead(perceptron, point_patches, select_templates(quaternions))


def _compose_scene(surface: Surface, rotations: Rotation, rng: np.random.Generator) -> tuple[LabelledImage, Floats]:
    """Return a composite, and the point of the surface that each pixel shows; NaN for anything else."""
    canvas = LabelledImage.from_background(np.asarray(sample_background(CANVAS_PX, rng), np.uint8))
    points = np.full((CANVAS_PX, CANVAS_PX, 3), np.nan, np.float32)
    renders = [_render_object(surface, rotations, rng) for _ in range(_OBJECT_COUNT)]
    for index in rng.permutation(_OBJECT_COUNT + _SOLID_COUNT):
        rgba, render_points = renders[index % _OBJECT_COUNT]
        if index >= _OBJECT_COUNT:
            solid = generate_solid(rgba if rng.random() < _OWN_COLOUR_PROBABILITY else _sample_pattern(rng), rng)
            transformed = transform_cutout(solid, _sample_log_uniform(_SOLID_SIDES_PX, rng), True, rng)
            canvas = paste_cutout(canvas, *transformed, 0, rng, 1)
            continue
        region, alpha = len(canvas.classes), rgba[..., 3] * np.float32(1 / 255)
        canvas = paste_cutout(canvas, np.ascontiguousarray(rgba[..., :3]), alpha, 1, rng, 1)
        left, top = canvas.corners[-1, :2].astype(int) - cv2.boundingRect((alpha > 0.5).view(np.uint8))[:2]
        rows, columns = np.nonzero(canvas.regions == region)
        points[rows, columns] = render_points[rows - top, columns - left]
    points[canvas.classes[canvas.regions] == 0] = np.nan
    image = photometry.simulate_camera(photometry.jitter_colours(canvas.image, rng, 0.5), rng)
    return canvas._replace(image=np.asarray(image, np.uint8)), points


def _render_object(surface: Surface, rotations: Rotation, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    jitter = Rotation.from_rotvec(rng.normal(0, _ROTATION_STD_DEG, 3), degrees=True)
    distance_radii, side_px = (_sample_log_uniform(limits, rng) for limits in (_DISTANCES_RADII, _OBJECT_SIDES_PX))
    return render_with_points(surface, jitter * rotations[rng.integers(len(rotations))], distance_radii, side_px, rng)


def _sample_pattern(rng: np.random.Generator) -> Pixels:
    return np.asarray(cv2.cvtColor(sample_texture(_PATTERN_PX, _PATTERN_PX, _PATTERN_SCALES, rng), cv2.COLOR_RGB2RGBA))


def _sample_log_uniform(limits: tuple[float, float], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(limits))))


def _sample_cells(
    backbone: Backbone, composite: LabelledImage, points: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the features of some cells in a jittered crop of each visible object, and the points at their centres."""
    fractions = composite.compute_visible_fractions() * composite.classes
    boxes = composite.corners[fractions >= min(_MIN_VISIBLE_FRACTION, float(fractions.max()))][:_OBJECT_COUNT]
    crops, cell_points = [], []
    for corners in apply_offsets(boxes, rng.normal(0, _BOX_STD, boxes.shape)):
        side_px = compute_sizes(corners).max() * CROP_PX / OBJECT_PX
        start = (corners[:2] + corners[2:] - side_px) / 2
        crops.append(sample_window(composite.image, np.append(start, start + side_px), (CROP_PX, CROP_PX)))
        columns, rows = (start[:, None] + (np.arange(SIDE_CELLS) + 0.5) / SIDE_CELLS * side_px) // 1
        grid = np.dstack(np.meshgrid(columns, rows)).astype(np.float32)
        cell_points.append(cv2.remap(points, grid, None, cv2.INTER_NEAREST, borderValue=[np.nan] * 3))
    listed = np.array(cell_points, np.float32).reshape(-1, 3)
    is_sampled = np.isfinite(listed[:, 0]) | (rng.random(len(listed)) < _BACKGROUND_RATE)
    return backbone.compute_cells(np.array(crops)).reshape(len(listed), -1)[is_sampled], listed[is_sampled]
