"""Labelled clips for the second paper's experiments: crops, their part descriptors, and the segments to query."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.errors import InputError
from viewfold.core.parallel import map_in_threads, split_batches
from viewfold.core.poses import PoseSpace, normalise_vectors
from viewfold.core.views import View
from viewfold.features.parts import PartGrid, create_grid_boxes
from viewfold.imaging.cropping import resize_image
from viewfold.methods.parts import PartFrames, Parts, PartsSettings, fit_parts
from viewfold.methods.parts.classes import PoseClasses
from viewfold.methods.parts.segments import runs_of
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.sources.labels import label_views

_MAX_FRAMES = 10_000
_INLIER_DEG = 45


@dataclass(frozen=True)
class ClipSet:
    """Every array but `segments` has a row for each view."""

    views: Sequence[View]
    space: PoseSpace
    crops: Pixels
    poses: Floats
    instances: Ints
    categories: Ints
    segments: Ints  # Frame indices, padded with -1. As in `track`, segments are cut without regard to poses.
    _cache: dict[object, PartFrames] = field(default_factory=dict, init=False)

    @classmethod
    def from_views(cls, views: Sequence[View], segment_frames: int) -> ClipSet:
        if len(views) > _MAX_FRAMES:
            raise InputError(f"there are {len(views):,} frames; give the clip experiments at most {_MAX_FRAMES:,}.")
        labels = label_views(views)
        if not labels.space.has_pose or labels.space.has_roll or len(labels.instance_names) < 2:
            raise InputError("the clip experiments need two or more instances with azimuth_deg and no roll; add them.")
        extractor = FeatureExtractor.fit(views, PartGrid("hog", create_grid_boxes(1)))
        crops = np.array([extractor.crop(view)[0] for view in extractor.preload_video_frames(views)])
        rows = labels.order.argsort()
        instances = labels.instances[rows]
        captures = np.unique([f"{view.instance}@{view.capture}" for view in views], return_inverse=True)[1]
        segments = runs_of(captures, segment_frames)
        return cls(views, labels.space, crops, labels.poses[rows], instances, labels.categories[instances], segments)

    @property
    def segment_poses(self) -> Floats:
        """The mean labelled pose of each segment."""
        sums = np.where(self.segments[..., None] >= 0, self.poses[self.segments], 0).sum(axis=1)
        return normalise_vectors(sums + 1e-9 * self.poses[self.segments[:, 0]])

    def select_frames(self, is_selected: Bools) -> ClipSet:
        """is_selected: for each frame, and the same for all frames of an instance."""
        arrays = {name: getattr(self, name)[is_selected] for name in ("crops", "poses", "instances", "categories")}
        segments = self.segments[is_selected[self.segments[:, 0]]]
        segments = np.where(segments >= 0, np.cumsum(is_selected)[segments] - 1, -1)
        return replace(self, views=list(compress(self.views, is_selected)), segments=segments, **arrays)

    def describe_parts(self, grid: PartGrid) -> PartFrames:
        key = grid.kind, grid.n_cells, grid.boxes.tobytes()
        if key not in self._cache:
            batches = map_in_threads(lambda rows: grid(self.crops[rows]), split_batches(len(self.crops), 64))
            self._cache[key] = PartFrames.from_descriptors(np.concatenate(batches), grid.boxes)
        return self._cache[key]

    def fit_parts(self, grids: dict[str, PartGrid], is_training: Bools, settings: PartsSettings) -> Parts:
        rows = np.flatnonzero(is_training)
        frames = {name: self.describe_parts(grid)[rows] for name, grid in grids.items()}
        angles_deg = self.space.to_angles(self.poses[rows])
        return fit_parts(frames, angles_deg, self.instances[rows], self.categories[rows], settings)

    def predict_poses(self, parts: Parts, grids: dict[str, PartGrid]) -> Floats:
        """Return each segment's pose, by the vote of its parts."""
        labels = parts.classify(self.describe_parts(grids[parts.choices.descriptor]), self.segments)
        return self.space.from_angles(parts.classes.centres_deg(labels.poses))

    def pool_poses(self, frame_poses: Floats) -> Floats:
        """Return each segment's pose: the mean of the frame poses that are near the segment's medoid."""
        means = []
        for frames in self.segments:
            poses = frame_poses[frames[frames >= 0]]
            distances_deg = self.space.compute_distance_deg(poses[:, None], poses)
            means.append(poses[distances_deg[distances_deg.sum(axis=1).argmin()] < _INLIER_DEG].mean(axis=0))
        return normalise_vectors(np.array(means))

    def quantise_poses(self, poses: Floats, classes: PoseClasses) -> Ints:
        return classes.compute_indices(self.space.to_angles(poses))

    def compute_errors_deg(self, poses: Floats, classes: PoseClasses) -> Floats:
        """Return the distance from the centre of each predicted pose's class to its segment's mean pose."""
        centres = self.space.from_angles(classes.centres_deg(self.quantise_poses(poses, classes)))
        return self.space.compute_distance_deg(centres, self.segment_poses)

    def occlude_parts(self, boxes: Floats, fraction: float, backgrounds: Pixels) -> ClipSet:
        """Cover a fraction of each segment's parts, each with a top corner of a random background."""
        rng = np.random.default_rng(0)
        crops = self.crops.copy()
        side = PartGrid.size // 6
        starts = (boxes[:, :2] * PartGrid.size).round().astype(int).clip(max=PartGrid.size - 1)
        ends = np.maximum(((boxes[:, :2] + boxes[:, 2:]) * PartGrid.size).round().astype(int), starts + 1)
        for frames in self.segments:
            for part in rng.permutation(len(boxes))[: round(fraction * len(boxes))]:
                left, top = starts[part]
                right, bottom = ends[part]
                patch = backgrounds[rng.integers(len(backgrounds)), :side, :: rng.choice([-1, 1])][:, :side].copy()
                crops[frames[frames >= 0], top:bottom, left:right] = resize_image(patch, right - left, bottom - top)
        return replace(self, crops=crops)
