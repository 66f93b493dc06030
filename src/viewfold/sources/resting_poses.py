"""The poses in which a mesh comes to rest on a table."""

from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.poses import SPHERE

if TYPE_CHECKING:
    from viewfold.imaging.rendering import Surface

_MIN_PROBABILITY = 0.01  # Of a drop at a random rotation.
_MERGED_COSINE = np.cos(np.radians(15))  # The facets of a round side, or of an uneven base, are one pose.
_MAX_POSE_COUNT = 24
_HULL_DIRECTION_COUNT = 500


def find_resting_rotations(surface: Surface) -> Floats:
    """Return table_from_object of each stable pose, the most probable first: (pose_count, 3, 3)."""
    from trimesh import Trimesh
    from trimesh.convex import convex_hull
    from trimesh.poses import compute_stable_poses

    mesh = Trimesh(surface.vertices, surface.faces, process=False)
    # The extreme vertices in many directions give the hull, without the thousands of facets of a scan.
    extremes = np.unique([(surface.vertices @ each).argmax() for each in SPHERE.create_grid(_HULL_DIRECTION_COUNT)])
    points = surface.vertices[extremes]
    thickness = 1e-3 * np.linalg.svd(points - points.mean(axis=0))[2][-1]  # A sheet has no hull of its own.
    hull = convex_hull(np.vstack([points - thickness, points + thickness]))
    centre = mesh.center_mass if mesh.is_watertight and mesh.is_winding_consistent else hull.center_mass
    transforms, probabilities = compute_stable_poses(hull, centre)
    rotations = transforms[:, :3, :3]
    masses: list[float] = []
    kept: list[int] = []
    for index, probability in enumerate(probabilities.tolist()):
        cosines = rotations[kept, 2] @ rotations[index, 2]
        if len(kept) and cosines.max() > _MERGED_COSINE:
            masses[cosines.argmax()] += probability
        else:
            kept.append(index)
            masses.append(probability)
    ranks = np.argsort(np.negative(masses), kind="stable")[:_MAX_POSE_COUNT]
    return rotations[[kept[rank] for rank in ranks if masses[rank] >= min(_MIN_PROBABILITY, max(masses))]]
