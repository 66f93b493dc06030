"""Train the two heads on composites: the first on their cells, and the second on their boxes and its proposals."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints, sample_indices
from viewfold.core.parallel import Progress, call_single_threaded, limit_blas_to_one_thread, map_in_threads
from viewfold.detection.learned import verifier
from viewfold.detection.learned.boxes import apply_offsets
from viewfold.detection.learned.composites import CANVAS_PX, Compositor, LabelledImage
from viewfold.detection.learned.detector import LearnedDetector
from viewfold.detection.learned.perceptron import Perceptron, Samples, Schedule, fit_perceptron
from viewfold.detection.learned.solids import render_solids
from viewfold.detection.learned.textures import load_photos
from viewfold.detection.learned.voting import VoteMap, VotePyramid, create_cell_centres, encode_sides
from viewfold.features.backbone import CELL_SIZE_PX, Backbone


class Budget(NamedTuple):
    """For up to _BASE_INSTANCE_COUNT instances."""

    composite_count: int = 1800
    mining_composite_count: int = 300
    score_composite_count: int = 200
    cell_schedule: Schedule = Schedule((256, 192, 192), 6, 1024, 3e-3, dropout=0.05)
    box_schedule: Schedule = Schedule((256,), 12, 256, 2e-3, dropout=0.3)


BUDGET = Budget()
MIN_VISIBLE_FRACTION = 0.35  # A less visible object is neither a positive nor a negative.
_BASE_INSTANCE_COUNT, _MAX_BUDGET_FACTOR = 16, 2.0
_SIDE_CELL_COUNT = CANVAS_PX // CELL_SIZE_PX
_CELL_CENTRES = create_cell_centres(_SIDE_CELL_COUNT, _SIDE_CELL_COUNT).reshape(-1, 2)
_PIXEL_CELLS = (
    np.arange(len(_CELL_CENTRES)).reshape(_SIDE_CELL_COUNT, -1).repeat(CELL_SIZE_PX, 0).repeat(CELL_SIZE_PX, 1)
)
_BACKGROUND_PIXEL_WEIGHT = 0.25  # A thin object covers a small fraction of its cells.
_BACKGROUND_RATE, _DISTRACTOR_RATE = 0.25, 0.4  # The fractions of their cells that are sampled.
_CELLS_PER_ROOT_AREA = 6.0  # An object's sample grows with its side, so that large objects do not dominate.
_MAX_NEGATIVE_IOU, _MIN_POSITIVE_IOU = 0.4, 0.55
_PROPOSALS_PER_COMPOSITE = 8
_JITTER_STDS, _GROSS_JITTER_STD, _MAX_JITTER = (0.03, 0.12), 0.3, 0.42  # Fractions of a box's side.
_MAX_SITE_NEGATIVES = 600
_SITE_NEGATIVE_COPY_COUNT = 4


@dataclass(frozen=True)
class DetectorTrainer:
    backbone: Backbone
    compositor: Compositor
    progress: Progress

    def fit(self, site_negatives: Floats, first_new_instance: int = 0) -> tuple[LearnedDetector, np.ndarray]:
        """Return the detector, and which of `site_negatives` it was trained on.

        site_negatives: from `mine_site_negatives`. Those of an instance from `first_new_instance` on are dropped.
        """
        instance_count = int(self.compositor.instances.max()) + 1
        factor = np.clip(np.sqrt(instance_count / _BASE_INSTANCE_COUNT), 1, _MAX_BUDGET_FACTOR)
        pairs = self.map_composites("Composing scenes", round(factor * BUDGET.composite_count), 1, self._sample_both)
        cell_parts, box_parts = map(list, zip(*pairs, strict=True))
        del pairs
        cell_head = self._fit_head("Learning to find", cell_parts, instance_count, BUDGET.cell_schedule)
        cell_head.weights[0][:] *= self._cell_gain

        def sample_proposals(composite: LabelledImage, rng: np.random.Generator) -> Samples:
            proposals, _ = self.compute_votes(cell_head, composite).propose_boxes()
            return self._label_boxes(composite, proposals[:_PROPOSALS_PER_COMPOSITE])

        box_parts += self.map_composites("Collecting proposals", BUDGET.mining_composite_count, 2, sample_proposals)
        is_kept = _find_nearest_classes(site_negatives, box_parts) <= first_new_instance
        negatives = np.tile(site_negatives[is_kept].astype(np.float32), (_SITE_NEGATIVE_COPY_COUNT, 1))
        box_parts.append(_create_box_samples(negatives, np.zeros(len(negatives), int)))
        box_head = self._fit_head("Learning to verify", box_parts, instance_count, BUDGET.box_schedule)
        return LearnedDetector(self.backbone, cell_head, box_head, 1 + np.arange(instance_count)), is_kept

    def map_composites[Result](
        self,
        step: str,
        composite_count: int,
        stream: int,
        function: Callable[[LabelledImage, np.random.Generator], Result],
    ) -> list[Result]:
        """Each composite has its own seed, from `stream` and its index, so the order of the threads is irrelevant."""
        completed = count(1)

        def process_composite(index: int) -> Result:
            rng = np.random.default_rng([stream, index])
            result = call_single_threaded(function, self.compositor.compose(rng), rng)
            self.progress(step, next(completed), composite_count)
            return result

        self.progress(step, 0, composite_count)
        with limit_blas_to_one_thread():
            load_photos()  # Here, or every thread would fill these caches.
            render_solids()
            return map_in_threads(process_composite, range(composite_count))

    def compute_votes(self, cell_head: Perceptron, composite: LabelledImage) -> VotePyramid:
        return VotePyramid([VoteMap.from_cells(cell_head, self.backbone.compute_cells(composite.image[None])[0])])

    @property
    def _cell_gain(self) -> float:
        """Training cells are kept as int16, to halve their memory."""
        return np.iinfo(np.int16).max / self.backbone.max_activation

    def _fit_head(self, step: str, parts: list[Samples], instance_count: int, schedule: Schedule) -> Perceptron:
        samples = Samples.concatenate(parts)
        parts.clear()

        def report_epoch(epoch: int) -> None:
            self.progress(step, epoch, schedule.epoch_count)

        return fit_perceptron(samples, 1 + instance_count, schedule, report_epoch, self.backbone.device)

    def _sample_both(self, composite: LabelledImage, rng: np.random.Generator) -> tuple[Samples, Samples]:
        return self._sample_cells(composite, rng), self._label_boxes(composite, _sample_boxes(composite, rng))

    def _sample_cells(self, composite: LabelledImage, rng: np.random.Generator) -> Samples:
        regions = _assign_cells(composite)
        object_rates = _CELLS_PER_ROOT_AREA / np.sqrt(np.bincount(regions)[regions])
        object_rates *= composite.compute_visible_fractions()[regions] > MIN_VISIBLE_FRACTION
        rates = np.select(
            [composite.classes[regions] > 0, regions > 0], [object_rates, _DISTRACTOR_RATE], _BACKGROUND_RATE
        )
        cells = np.flatnonzero(rng.random(len(regions)) < rates)
        inputs = self.backbone.compute_cells(composite.image[None]).reshape(len(regions), -1)[cells]
        sides = encode_sides(composite.corners[regions[cells]], _CELL_CENTRES[cells]).astype(np.float32)
        return Samples((inputs * self._cell_gain).astype(np.int16), composite.classes[regions[cells]], sides)

    def _label_boxes(self, composite: LabelledImage, corners: Floats) -> Samples:
        """Boxes that are neither clearly right nor clearly wrong are left out."""
        regions, ious = composite.match_boxes(corners)
        is_positive = (ious > _MIN_POSITIVE_IOU) & (
            composite.compute_visible_fractions()[regions] > MIN_VISIBLE_FRACTION
        )
        is_used = is_positive | (ious < _MAX_NEGATIVE_IOU)
        inputs = verifier.describe_boxes(self.backbone, composite.image, corners[is_used])
        return _create_box_samples(inputs, (composite.classes[regions] * is_positive)[is_used])


def mine_site_negatives(detector: LearnedDetector, frames: list[LabelledImage]) -> Floats:
    """Return the verifier's inputs for wrong proposals in real frames. A model keeps these, and not the frames."""
    parts = [np.zeros((0, verifier.INPUT_COUNT), np.float32)]
    for frame in frames:
        corners, _ = VotePyramid.from_image(detector.backbone, detector.cell_head, frame.image).propose_boxes()
        is_wrong = frame.match_boxes(corners)[1] < _MAX_NEGATIVE_IOU / 2
        parts.append(verifier.describe_boxes(detector.backbone, frame.image, corners[is_wrong]))
    negatives = np.concatenate(parts)
    return negatives[sample_indices(len(negatives), _MAX_SITE_NEGATIVES)].astype(np.float16)


def _create_box_samples(inputs: Floats, classes: Ints) -> Samples:
    return Samples(inputs, classes, np.zeros((len(inputs), 0), np.float32))


def _find_nearest_classes(queries: Floats, parts: list[Samples]) -> Ints:
    """Return the class of the sample that is nearest to each query."""
    from sklearn.neighbors import KNeighborsClassifier

    if not len(queries):
        return np.zeros(0, int)
    inputs, classes, _ = Samples.concatenate(parts)
    gains = 1 / (inputs.std(axis=0) + 0.01)
    return KNeighborsClassifier(1).fit(inputs * gains, classes).predict(queries * gains)


def _sample_boxes(composite: LabelledImage, rng: np.random.Generator) -> Floats:
    """Return a jittered box of each visible object and distractor, a grossly wrong one, and a random one."""
    is_visible = composite.compute_visible_fractions() > MIN_VISIBLE_FRACTION
    truths = composite.corners[1:][is_visible[1:]]
    first_object = composite.corners[is_visible & (composite.classes > 0)][:1]
    deviations = np.append(rng.uniform(*_JITTER_STDS, len(truths)), [_GROSS_JITTER_STD] * len(first_object))
    offsets = rng.normal(size=(len(deviations), 4)) * deviations[:, None]
    jittered = apply_offsets(np.vstack([truths, first_object]), offsets.clip(-_MAX_JITTER, _MAX_JITTER))
    centre = rng.uniform(0.1, 0.9, 2) * CANVAS_PX
    radii = np.exp(rng.uniform(np.log(12), np.log(75)) + rng.normal(0, 0.25, 2))
    return np.vstack([jittered, np.concatenate([centre - radii, centre + radii])])


def _assign_cells(composite: LabelledImage) -> Ints:
    """Return the region that each cell mostly shows."""
    region_count = len(composite.classes)
    pairs = (_PIXEL_CELLS * region_count + composite.regions).ravel()
    pixel_counts = np.bincount(pairs, minlength=len(_CELL_CENTRES) * region_count).reshape(-1, region_count)
    return (pixel_counts * np.where(np.arange(region_count), 1, _BACKGROUND_PIXEL_WEIGHT)).argmax(axis=1)
