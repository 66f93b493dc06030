"""A shape for each capture that has one: from its mesh, or from its posed RGB-D views."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Floats, Ints, group_indices, select_evenly
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress
from viewfold.core.poses import ROTATIONS, find_widest_gap_deg, get_pose
from viewfold.core.views import View
from viewfold.features.backbone import Backbone
from viewfold.io.frames import read_frame
from viewfold.io.meshes import compute_upright_from_file
from viewfold.methods.base import CalibratedMethod
from viewfold.pipeline.label_map import Capture
from viewfold.pipeline.training_set import TrainingData
from viewfold.refinement.shape import Shape
from viewfold.refinement.symmetry import Symmetry
from viewfold.refinement.viewpoints import Viewpoints
from viewfold.sources.meshes import METRES_PER_UNIT, get_render_mesh, get_render_quaternion, get_up_axis, is_render

if TYPE_CHECKING:
    from viewfold.refinement.reconstruction import Scan

_MIN_SCAN_COUNT, _MAX_SCAN_COUNT = 6, 24
_MAX_AZIMUTH_GAP_DEG = 90


def fit_shapes(
    training: TrainingData, method: CalibratedMethod, backbone: Backbone | None, progress: Progress
) -> tuple[Shape | None, ...]:
    """Return one for each capture of `training`, which are the last of `method`'s. backbone: for patch heads."""
    groups = group_indices(training.view_captures)
    first = len(training.label_map.captures) - len(groups)
    shapes: list[Shape | None] = []
    for index, rows in enumerate(groups):
        views = [training.aligned_views[row] for row in training.order[rows]]
        if not training.label_map.space.has_pose:
            shapes.append(None)
        elif renders := list(filter(is_render, views)):
            progress("Learning shapes", index, len(groups))
            shapes.append(_fit_mesh_shape(renders, backbone, progress))
        else:
            capture, order = training.label_map.captures[first + index], int(method.symmetries[first + index])
            shapes.append(_fit_scanned_shape(views, capture, order))
    if any(shapes):
        progress("Learning shapes", len(groups), len(groups))
    return tuple(shapes)


def _fit_mesh_shape(renders: Sequence[View], backbone: Backbone | None, progress: Progress) -> Shape:
    from viewfold.refinement.symmetry_search import find_symmetry

    surface, units = get_render_mesh(renders[0])
    viewpoints = Viewpoints.from_surface(surface)
    rotation = compute_upright_from_file(str(get_up_axis(renders[0])))
    shape_from_object = np.column_stack([rotation, -surface.centre / surface.radius])
    radius_m = surface.radius * METRES_PER_UNIT[units] if units else None
    shape = Shape(viewpoints, find_symmetry(viewpoints), shape_from_object, radius_m)
    if backbone is None:
        return shape
    from viewfold.refinement import patch_training

    completed, total = count(1), patch_training.BUDGET.composite_count
    quaternions = np.array(list(map(get_render_quaternion, renders)))
    head = patch_training.fit_patch_head(
        backbone, surface, viewpoints, quaternions, lambda: progress("Learning a surface", next(completed), total)
    )
    return replace(shape, patch_head=head)


def _fit_scanned_shape(views: Sequence[View], capture: Capture, symmetry_order: int) -> Shape | None:
    """A scan is too noisy to show its symmetry, so it takes the one that the manifolds found."""
    views = [view for view in views if not (view.depth is None or view.mask is None or view.intrinsics is None)]
    if len(views) < _MIN_SCAN_COUNT:
        return None
    from scipy.spatial.transform import Rotation

    from viewfold.imaging.rendering import Surface
    from viewfold.refinement.reconstruction import estimate_elevation_deg, reconstruct_mesh

    space = get_pose(views[0])[0]
    angles_deg = np.zeros((len(views), 3))
    angles_deg[:, : space.angle_count] = space.to_angles(np.array([get_pose(view)[1] for view in views]))
    angles_deg[:, 0] -= capture.azimuth_offset_deg
    rows, scans = _read_scans(views, select_evenly(np.argsort(angles_deg[:, 0], kind="stable"), _MAX_SCAN_COUNT))
    if len(scans) < _MIN_SCAN_COUNT or np.ptp(find_widest_gap_deg(angles_deg[rows, 0])) > _MAX_AZIMUTH_GAP_DEG:
        return None

    def get_rotations(elevation_deg: float) -> Floats:
        quaternions = ROTATIONS.from_angles(angles_deg[rows] + (0, elevation_deg, 0))
        return Rotation.from_quat(quaternions, scalar_first=True).as_matrix()

    elevation_deg = None if space.has_elevation else estimate_elevation_deg(scans, get_rotations)
    mesh = reconstruct_mesh(scans, get_rotations(elevation_deg or 0))
    if mesh is None:
        return None
    surface = Surface.from_meshes([mesh])
    symmetry = Symmetry.create_upright(symmetry_order, (mesh.centroid - surface.centre) / surface.radius)
    return Shape(Viewpoints.from_surface(surface), symmetry, np.eye(3, 4), surface.radius, elevation_deg)


def _read_scans(views: Sequence[View], rows: Ints) -> tuple[list[int], list[Scan]]:
    """Return the rows that have enough depth, and their scans."""
    from viewfold.refinement.reconstruction import Scan

    scans = {}
    for row in rows.tolist():
        with suppress(InputError):  # A model of colour alone does not otherwise read the depth, so it may be invalid.
            if scan := Scan.from_frame(read_frame(views[row], with_mask=True)):
                scans[row] = scan
    return list(scans), list(scans.values())
