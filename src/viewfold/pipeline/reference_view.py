"""Convert poses between the real camera's axes and the frame that a method learns in.

A crop does not show where in the image it lay, so a method learns each pose as if the object lay on one reference ray.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.executors import AnyExecutor, map_in_parallel
from viewfold.core.geometry import OPTICAL_AXIS, compute_camera_from_view, rotate_poses
from viewfold.core.parallel import split_batches
from viewfold.core.poses import CIRCLE, PoseSpace
from viewfold.core.views import Ray, View
from viewfold.pipeline.extraction import IMAGES_PER_TASK, FeatureExtractor
from viewfold.sources.meshes import get_render_elevation_deg, is_render

type Rays = Sequence[Ray | None]
"""One for each pose. None, for a view without intrinsics, stands for the reference ray."""


@dataclass(frozen=True)
class ReferenceView:
    ray: Ray | None = OPTICAL_AXIS
    """The training views' mean, so that a fixed rig's poses stay as labelled. None if unknown: nothing is converted."""
    elevation_deg: float | None = None
    """The camera's, for a pose space without elevation. Its azimuths are converted only if this is known."""

    @classmethod
    def from_renders(cls, space: PoseSpace, views: Sequence[View]) -> Self:
        """Return one on the optical axis. Photos with azimuths alone do not give the elevation, but renders do."""
        render = next(filter(is_render, views), None) if space is CIRCLE else None
        return cls(OPTICAL_AXIS, None if render is None else get_render_elevation_deg(render))

    def move_to_mean(self, rays: Rays) -> Self:
        x, y = np.mean([ray for ray in rays if ray] or [OPTICAL_AXIS], axis=0).tolist()
        return replace(self, ray=(x, y))

    def can_convert(self, space: PoseSpace) -> bool:
        return self.ray is not None and (space.has_elevation or self.elevation_deg is not None)

    def convert_to_camera(self, space: PoseSpace, poses: Floats, rays: Rays) -> Floats:
        """poses: the method's, of objects on `rays`: (len(rays), angle_count + 1)."""
        return self._convert(space, poses, rays, is_inverse=False)

    def convert_from_camera(self, space: PoseSpace, poses: Floats, rays: Rays) -> Floats:
        """Invert `convert_to_camera`."""
        return self._convert(space, poses, rays, is_inverse=True)

    def _convert(self, space: PoseSpace, poses: Floats, rays: Rays, is_inverse: bool) -> Floats:
        if self.ray is None or all(ray in (None, self.ray) for ray in rays) or not self.can_convert(space):
            return poses
        camera_from_views = {ray: compute_camera_from_view((*(ray or self.ray), 1)) for ray in set(rays)}
        rotations = np.array([camera_from_views[ray] for ray in rays]) @ compute_camera_from_view((*self.ray, 1)).T
        return rotate_poses(space, poses, rotations.mT if is_inverse else rotations, self.elevation_deg)


def find_rays(views: Sequence[View], extractor: FeatureExtractor, executor: AnyExecutor | None = None) -> Rays:
    """Return the ray to each view's object. Only views that may have intrinsics, as a point cloud does, are read."""
    rays = [OPTICAL_AXIS if is_render(view) else None for view in views]
    rows = [row for row, view in enumerate(views) if view.intrinsics is not None or view.depth is not None]
    tasks = (([views[row] for row in rows[batch]],) for batch in split_batches(len(rows), IMAGES_PER_TASK))
    batches = map_in_parallel(partial(_read_rays, extractor), tasks, executor) if rows else ()
    for row, ray in zip(rows, chain.from_iterable(batches), strict=True):
        rays[row] = ray
    return rays


def _read_rays(extractor: FeatureExtractor, views: Sequence[View]) -> Rays:
    detections = (extractor.crop(view)[1] for view in views)
    return [None if detection is None else detection.ray for detection in detections]
