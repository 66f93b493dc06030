"""What a model keeps of an object's geometry."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.refinement.patch_head import PatchHead
from viewfold.refinement.symmetry import Symmetry
from viewfold.refinement.viewpoints import Viewpoints, get_view_rotations

if TYPE_CHECKING:
    from viewfold.refinement.hypotheses import Templates
    from viewfold.refinement.iteration import ShapeTables

_MAX_COPY_DEVIATION = 0.004  # Of the silhouettes' areas and of the mean points, in radii.
_MAX_COPY_COLOUR_CHANGE = 8
_LINEAR_ALBEDOS = ((np.arange(256) / 100) ** 2.2).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Shape:
    """Its own frame has z up, the origin at the centre of its bounds, and the radius of its bounding ball as the unit.

    The object's frame is the one that answers refer to: the mesh file's.
    """

    viewpoints: Viewpoints
    symmetry: Symmetry
    shape_from_object: Floats  # 3x4. The translation is in radii.
    radius_m: float | None  # None for a mesh whose units are not stated.
    elevation_deg: float | None = None  # The training camera's, if the labels do not give it.
    patch_head: PatchHead | None = None

    def is_scaled_copy(self, other: Shape) -> bool:
        """Return whether the two look alike from every direction, whatever their sizes."""
        own, others = self._signature, other._signature
        limits = _MAX_COPY_DEVIATION, _MAX_COPY_DEVIATION, _MAX_COPY_COLOUR_CHANGE
        return all(np.abs(a - b).mean() < limit for a, b, limit in zip(own, others, limits, strict=True))

    @cached_property
    def tables(self) -> ShapeTables:
        from viewfold.refinement.iteration import ShapeTables

        viewpoints = self.viewpoints
        surfaces = np.dstack([viewpoints.surfaces, _LINEAR_ALBEDOS[viewpoints.colours[..., 1]]])
        directions = get_view_rotations()[:, 2].astype(np.float32)
        return ShapeTables(directions, viewpoints.contours.astype(np.float32), surfaces, self._locate_patches(surfaces))

    @cached_property
    def templates(self) -> Templates:
        from viewfold.refinement.hypotheses import Templates, get_template_rotations

        assert self.patch_head
        return Templates.from_rotations(self.tables, get_template_rotations(self.patch_head.templates))

    @cached_property
    def _signature(self) -> tuple[Floats, Floats, Floats]:
        viewpoints = self.viewpoints
        mean_points = viewpoints.surfaces[::10, :, :3].mean(axis=1, dtype=np.float32)
        return viewpoints.areas, mean_points, viewpoints.colours[::10].mean(axis=1)

    def _locate_patches(self, surfaces: Floats) -> Floats:
        """Return the centroid and the area of each patch's visible part: (viewpoint_count, patch_count, 4)."""
        viewpoint_count, point_count = surfaces.shape[:2]
        if self.patch_head is None:
            return np.zeros((viewpoint_count, 0, 4), np.float32)
        size = viewpoint_count * self.patch_head.patch_count
        bins = (self.patch_head.point_patches + np.arange(0, size, self.patch_head.patch_count)[:, None]).ravel()
        counts = np.bincount(bins, minlength=size)
        centroids = [np.bincount(bins, surfaces[..., axis].ravel(), size) / np.maximum(counts, 1) for axis in range(3)]
        areas = counts * (counts > 1) * self.viewpoints.areas.repeat(self.patch_head.patch_count) / point_count
        return np.stack([*centroids, areas], axis=1, dtype=np.float32).reshape(viewpoint_count, -1, 4)
