"""The refinement loops: find constraints from the nearest viewpoint, move the pose, and repeat on a finer scale."""

from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.refinement.cells import CellMap
from viewfold.refinement.contour_terms import add_contour_constraints
from viewfold.refinement.cues import Cue
from viewfold.refinement.depth_terms import add_depth_constraints, move_to_depth
from viewfold.refinement.measurement import Measurement
from viewfold.refinement.patch_terms import add_patch_constraints, score_patches
from viewfold.refinement.shading_terms import add_shading_constraints
from viewfold.refinement.solver import CONSTRAINT_SIZE, step_pose

_DAMPING, _PATCH_DAMPING = np.full(6, 50.0), np.full(6, 20.0)  # The precision of a step, in radians and radii.
_STEPS_PER_SEARCH = 3
_PATCH_RADII_CELLS = 3.0, 2.75, 2.5, 2.25, 2.0


class ShapeTables(NamedTuple):
    """A shape as the kernels read it: float32, with a row for each viewpoint."""

    directions: Floats
    contours: Floats
    surfaces: Floats  # With each point's linear albedo.
    patches: Floats


@compile_kernel
def find_viewpoint(directions: Floats, pose: Floats) -> int:
    x = y = z = 0.0
    for axis in range(3):
        x, y, z = (
            x + pose[axis, 0] * pose[axis, 3],
            y + pose[axis, 1] * pose[axis, 3],
            z + pose[axis, 2] * pose[axis, 3],
        )
    best, best_similarity = 0, -np.inf
    for index in range(len(directions)):
        similarity = directions[index, 0] * x + directions[index, 1] * y + directions[index, 2] * z
        if similarity > best_similarity:
            best, best_similarity = index, similarity
    return best


@compile_kernel
def fit_patches(shape: ShapeTables, cells: CellMap, poses: Floats, scores: Floats) -> None:
    """Move each pose to where the patch head's cells support it most, and write that support."""
    constraints, information = np.zeros((2 * shape.patches.shape[1], CONSTRAINT_SIZE)), np.zeros((6, 6))
    for index in range(len(poses)):
        pose = poses[index]
        for radius_cells in _PATCH_RADII_CELLS:
            patches = shape.patches[find_viewpoint(shape.directions, pose)]
            count = add_patch_constraints(patches, cells, pose, radius_cells, constraints)
            step_pose(constraints[:count], _PATCH_DAMPING, pose, information)
        scores[index] = score_patches(shape.patches[find_viewpoint(shape.directions, pose)], cells, pose)[1]


@compile_kernel
def refine_poses(
    shape: ShapeTables,
    measurement: Measurement,
    steps_px: Floats,
    stride: int,
    poses: Floats,
    cues: Floats,
    informations: Floats,
) -> None:
    """Refine each pose in place, and write its cues and its normal matrix. stride: above 1, only some points count."""
    capacity = shape.contours.shape[1] + 2 * shape.surfaces.shape[1] + 2 * shape.patches.shape[1]
    constraints = np.zeros((capacity, CONSTRAINT_SIZE))
    for index in range(len(poses)):
        pose = poses[index]
        if len(measurement.depths):
            move_to_depth(shape.surfaces[find_viewpoint(shape.directions, pose)], measurement, pose)
        for step_px in steps_px:
            count = _collect_constraints(shape, measurement, pose, step_px, stride, constraints, cues[index])
            for _ in range(_STEPS_PER_SEARCH):
                step_pose(constraints[:count], _DAMPING, pose, informations[index])
        _collect_constraints(shape, measurement, pose, steps_px[-1], stride, constraints, cues[index])
        patches = shape.patches[find_viewpoint(shape.directions, pose)]
        cues[index, Cue.PATCH_MEAN.value], cues[index, Cue.PATCH_SUPPORT.value] = score_patches(
            patches, measurement.cells, pose
        )


@compile_kernel
def _collect_constraints(
    shape: ShapeTables,
    measurement: Measurement,
    pose: Floats,
    step_px: float,
    stride: int,
    constraints: Floats,
    cues: Floats,
) -> int:
    viewpoint = find_viewpoint(shape.directions, pose)
    contour, surface = shape.contours[viewpoint], shape.surfaces[viewpoint]
    count, region, edge, inlier = add_contour_constraints(contour, measurement, pose, step_px, stride, constraints)
    cues[Cue.REGION.value], cues[Cue.EDGE.value], cues[Cue.INLIER.value] = region, edge, inlier
    if stride == 1:
        added, cues[Cue.SHADING.value] = add_shading_constraints(
            surface, measurement, pose, step_px, constraints[count:]
        )
        count += added
    if len(measurement.depths):
        added, cues[Cue.DEPTH.value], cues[Cue.SEEN_THROUGH.value] = add_depth_constraints(
            surface, measurement, pose, step_px, stride, constraints[count:]
        )
        return count + added  # Beside depth, the patches' bias outweighs what they add.
    patches = shape.patches[viewpoint]
    return count + add_patch_constraints(patches, measurement.cells, pose, _PATCH_RADII_CELLS[-1], constraints[count:])
