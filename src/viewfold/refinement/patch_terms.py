"""Constraints from a patch head: each visible patch of the surface lies where the nearby cells see that patch.

`patches` has a row for each patch: the centroid of its visible part, and that part's area in the silhouette.
"""

from viewfold.core.arrays import Floats, Ints
from viewfold.core.jit import compile_kernel
from viewfold.refinement.cells import CellMap
from viewfold.refinement.measurement import sample_channel
from viewfold.refinement.solver import project_point, write_line_constraint

_STD_CELLS = 0.67


@compile_kernel
def add_patch_constraints(
    patches: Floats, cells: CellMap, pose: Floats, radius_cells: float, constraints: Floats
) -> int:
    """Return the number of constraints. Searching only within a radius keeps symmetric patches apart."""
    probabilities, focal_cells = cells.patch_probabilities, cells.focal_cells
    side, count = len(probabilities), 0
    centre, gain = (side - 1) / 2, focal_cells / _STD_CELLS
    for patch in range(probabilities.shape[2]):
        if not patches[patch, 3]:
            continue
        x, y, depth = project_point(pose, patches[patch])
        u, v = x * focal_cells + centre, y * focal_cells + centre
        mass, u_sum, v_sum = 1e-9, 0.0, 0.0
        for row in range(max(int(v - radius_cells + 1), 0), min(int(v + radius_cells) + 1, side)):
            for column in range(max(int(u - radius_cells + 1), 0), min(int(u + radius_cells) + 1, side)):
                nearness = max(1 - ((row - v) ** 2 + (column - u) ** 2) / radius_cells**2, 0.0) ** 2
                weight = probabilities[row, column, patch] * nearness
                mass, u_sum, v_sum = mass + weight, u_sum + weight * column, v_sum + weight * row
        x, y = (u_sum / mass - centre) / focal_cells, (v_sum / mass - centre) / focal_cells
        weight = min(mass, 2 * patches[patch, 3] * (focal_cells / depth) ** 2)
        write_line_constraint(constraints[count], patches[patch], (gain, 0.0), x, y, weight)
        write_line_constraint(constraints[count + 1], patches[patch], (0.0, gain), x, y, weight)
        count += 2
    return count


@compile_kernel
def score_patches(patches: Floats, cells: CellMap, pose: Floats) -> tuple[float, float]:
    """Return the mean log likelihood ratio over the silhouette, and that times the silhouette's side in windows.

    The mean alone would favour a pose that covers only the clearest part of the object.
    """
    total, area = 0.0, 1e-9
    for patch in range(cells.patch_log_ratios.shape[2]):
        if patches[patch, 3]:
            x, y, _ = project_point(pose, patches[patch])
            log_ratio = sample_channel(cells.patch_log_ratios, x * cells.focal_cells, y * cells.focal_cells, patch)
            total, area = total + patches[patch, 3] * log_ratio, area + patches[patch, 3]
    side = area**0.5 * cells.focal_cells / (pose[2, 3] * len(cells.visibilities))
    return total / area, total / area * side


@compile_kernel
def score_templates(patches: Floats, viewpoints: Ints, cells: CellMap, poses: Floats, scores: Floats) -> None:
    """patches: of every viewpoint. viewpoints: the index of each pose's."""
    for index in range(len(poses)):
        scores[index] = score_patches(patches[viewpoints[index]], cells, poses[index])[1]
