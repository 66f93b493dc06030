"""An object's physical size, which a crop does not show, from its mesh or its RGB-D views.

Every size is the diameter of a silhouette: the largest distance across it, at the object's distance from the camera.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from viewfold.core.errors import InputError
from viewfold.core.poses import SPHERE
from viewfold.core.views import View
from viewfold.io.frames import read_frame
from viewfold.sources.meshes import METRES_PER_UNIT, get_render_mesh, is_render

if TYPE_CHECKING:
    from viewfold.imaging.rendering import Surface

_TOLERANCE = 1.6  # A factor, either way. It accepts a silhouette of which occlusion leaves about 40% of the area.
_DIRECTION_COUNT = 100
_MAX_MEASURED_VIEWS = 8


@dataclass(frozen=True)
class ObjectSize:
    """The range of an object's diameter over the directions that it is seen from."""

    min_diameter: float
    max_diameter: float
    units: str | None  # A key of METRES_PER_UNIT. None if a mesh's are not stated: it may then be in any of them.

    def is_plausible(self, diameter_m: float, is_cut_off: bool) -> bool:
        """Any fraction of an object may be outside the frame, so one that is cut off can only be too large."""
        scales = [METRES_PER_UNIT[self.units]] if self.units else METRES_PER_UNIT.values()
        lower_limit = 0 if is_cut_off else self.min_diameter / _TOLERANCE
        return any(lower_limit <= diameter_m / scale <= self.max_diameter * _TOLERANCE for scale in scales)

    def find_mismatch(self, instance: str, diameter_m: float, is_cut_off: bool) -> str | None:
        """Return why an object of this diameter cannot be `instance`; None if it can."""
        if self.is_plausible(diameter_m, is_cut_off):
            return None
        return f"it is {diameter_m * 1000:.0f} mm across, but {instance} is {self}"

    def __str__(self) -> str:
        scale, units = (METRES_PER_UNIT[self.units] * 1000, "mm") if self.units else (1, "mesh units")
        low, high = (float(f"{diameter * scale:.3g}") for diameter in (self.min_diameter, self.max_diameter))
        return f"{low:g} to {high:g} {units}"


def measure_size(views: Sequence[View]) -> ObjectSize | None:
    """Return the size of one capture's object. It needs a mesh, or views with depth, a mask and intrinsics."""
    if meshes := dict(get_render_mesh(view) for view in views if is_render(view)):
        diameters = [diameter for surface in meshes for diameter in _compute_mesh_diameters(surface)]
        return ObjectSize(min(diameters), max(diameters), next(iter(meshes.values())))
    measurable = [view for view in views if not (view.depth is None or view.mask is None or view.intrinsics is None)]
    diameters = []
    for view in measurable[:: 1 + len(measurable) // _MAX_MEASURED_VIEWS]:
        with suppress(InputError):  # A model of colour alone does not otherwise read the depth, so it may be invalid.
            diameters += filter(None, [measure_diameter_m(view)])
    return ObjectSize(min(diameters), max(diameters), "m") if diameters else None


def measure_diameter_m(view: View) -> float | None:
    """Return the diameter of the view's mask; None if it has no depth."""
    _, mask, depth_m, intrinsics, _ = read_frame(view, with_mask=True)
    assert mask is not None and depth_m is not None and intrinsics is not None
    distances_m = depth_m[(mask > 0) & (depth_m > 0)]
    if not len(distances_m):
        return None
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    corners = intrinsics.unproject(cv2.convexHull(np.concatenate(outlines)).reshape(-1, 2))
    return float(np.linalg.norm(corners[:, None] - corners, axis=-1).max() * np.median(distances_m))


def _compute_mesh_diameters(surface: Surface) -> list[float]:
    """Return the diameter of the orthographic silhouette from each direction, in the mesh's units."""
    directions = SPHERE.create_grid(_DIRECTION_COUNT)
    extremes = surface.vertices[np.unique([(surface.vertices @ direction).argmax() for direction in directions])]
    chords = (extremes[:, None] - extremes).reshape(-1, 3)
    squared_lengths = (chords**2).sum(axis=1) - (directions @ chords.T) ** 2
    return list(map(float, np.sqrt(squared_lengths.max(axis=1)) * surface.radius))
