"""Find a shape's symmetries, by registering its visible surface to itself from many rotations."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from viewfold.core.arrays import Floats, sample_indices
from viewfold.core.poses import ROTATIONS
from viewfold.refinement.symmetry import Symmetry
from viewfold.refinement.viewpoints import Viewpoints

_START_COUNT = 400
_COARSE_POINT_COUNT, _FINE_POINT_COUNT, _CHECKED_POINT_COUNT = 32, 800, 6000
_COARSE_TREE_SIZE = 3000
_MAX_COARSE_ERROR = 0.02  # Lengths are in radii.
_MAX_GAP, _MAX_SAMPLE_SPACING = 0.01, 0.04  # Across the surface, and along it.
_MAX_COLOUR_CHANGE = 30
_MAX_MISMATCHED_FRACTION = 0.002
_NEIGHBOUR_COUNT = 6
_MAX_ROTATION_COUNT, _MAX_FAILURE_COUNT = 240, 24
_SAME_ROTATION_TRACE, _NEAR_ROTATION_TRACE = 1 + 2 * np.cos(np.radians([3, 25]))
_TEST_ANGLES = np.radians([17.0, 101.0])  # No plausible order has both.
_DAMPING = 1e-3


def find_symmetry(viewpoints: Viewpoints) -> Symmetry:
    surface = _SampledSurface(viewpoints)
    axes, centre = _find_round_axes(surface)
    if len(axes) > 1:
        return Symmetry(np.eye(3)[None], np.eye(3), centre)
    if len(axes):  # The only other symmetry that a solid of revolution can have is a flip.
        flip = Rotation.from_rotvec(np.pi * np.linalg.svd(axes)[2][1]).as_matrix()
        motions = surface.register(_create_motions(flip[None], centre), _FINE_POINT_COUNT, 6)[0]
        motions = motions[[surface.is_invariant(motions[0])]]
    else:
        motions = _find_discrete_motions(surface, centre)
    # The centre is the common fixed point that is nearest to the first estimate.
    offsets = np.eye(3) - motions[:, :, :3]
    shift = np.linalg.lstsq(offsets.reshape(-1, 3), (motions[:, :, 3] - offsets @ centre).ravel(), rcond=0.05)[0]
    symmetry = Symmetry(np.vstack([np.eye(3)[None], motions[:, :, :3]]), axes, centre + shift)
    return _round_angles(symmetry) if len(motions) else symmetry


class _SampledSurface:
    """A motion is a 3x4 matrix."""

    def __init__(self, viewpoints: Viewpoints) -> None:
        rows = viewpoints.surfaces.reshape(-1, 6)
        order = np.random.default_rng(0).permutation(len(rows))  # So that every prefix is a fair sample.
        self.points, self.normals = np.hsplit(rows[order].astype(float), 2)
        self._colours = viewpoints.colours.reshape(-1, 3)[order].astype(np.int16)
        self._tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)
        self._coarse_tree = KDTree(self.points[:_COARSE_TREE_SIZE])

    def register(self, motions: Floats, point_count: int, iteration_count: int) -> tuple[Floats, Floats]:
        """Return the motions after point-to-plane ICP, and their last mean errors."""
        tree = self._coarse_tree if point_count <= _COARSE_POINT_COUNT else self._tree
        for _ in range(iteration_count):
            moved = self.points[-point_count:] @ motions[:, :, :3].mT + motions[:, None, :, 3]
            nearest = tree.query(moved, eps=0.5)[1]
            normals = self.normals[nearest]
            errors = ((self.points[nearest] - moved) * normals).sum(axis=2)
            jacobians = np.concatenate([np.cross(moved, normals), normals], axis=2)
            # Near an edge, the nearest point may be on another face.
            weighted = (
                jacobians
                / np.maximum(np.abs(errors) / np.abs(errors).mean(axis=1, keepdims=True).clip(1e-9), 1)[..., None]
            )
            system = weighted.mT @ jacobians + _DAMPING * np.eye(6)
            steps = np.linalg.solve(system, weighted.mT @ errors[..., None])[..., 0]
            motions = Rotation.from_rotvec(steps[:, :3]).as_matrix() @ motions
            motions[:, :, 3] += steps[:, 3:]
        return motions, np.abs(errors).mean(axis=1)

    def is_invariant(self, motion: Floats) -> bool:
        """A small sample goes first, as it refutes most motions."""
        for count in (_CHECKED_POINT_COUNT // 15, _CHECKED_POINT_COUNT):
            moved = self.points[:count] @ motion[:, :3].T + motion[:, 3]
            distances, nearest = self._tree.query(moved, _NEIGHBOUR_COUNT, distance_upper_bound=_MAX_SAMPLE_SPACING)
            nearest = nearest.clip(max=len(self.points) - 1)
            gaps = np.abs(((self.points[nearest] - moved[:, None]) * self.normals[nearest]).sum(axis=2))
            changes = np.abs(self._colours[nearest] - self._colours[:count, None]).max(axis=2)
            is_matched = (np.isfinite(distances) & (gaps < _MAX_GAP) & (changes < _MAX_COLOUR_CHANGE)).any(axis=1)
            if np.count_nonzero(~is_matched) > _MAX_MISMATCHED_FRACTION * _CHECKED_POINT_COUNT:
                return False
        return True


def _find_round_axes(surface: _SampledSurface) -> tuple[Floats, Floats]:
    """Return the axes about which any rotation is a symmetry, and a point on them that is near the centroid."""
    rows = sample_indices(len(surface.points), 4 * _CHECKED_POINT_COUNT)
    centroid, normals = surface.points.mean(axis=0), surface.normals[rows]
    moments = np.cross(surface.points[rows] - centroid, normals)
    # A rotation that slides the surface along itself has no normal velocity, once its best translation is added.
    translations = np.linalg.lstsq(normals, -moments, rcond=0.05)[0]
    residuals = moments + normals @ translations
    axes, centres = [], []
    for axis in np.linalg.eigh(residuals.T @ residuals)[1].T:
        centre = centroid + np.cross(axis, translations @ axis)
        spins = Rotation.from_rotvec(np.outer(_TEST_ANGLES, axis)).as_matrix()
        if all(map(surface.is_invariant, _create_motions(spins, centre))):
            axes.append(axis)
            centres.append(centre)
    return np.reshape(axes, (-1, 3)), np.mean(centres or [centroid], axis=0)


def _find_discrete_motions(surface: _SampledSurface, centre: Floats) -> Floats:
    """Return all but the identity. Products supply those that no start converged to."""
    starts = Rotation.from_quat(ROTATIONS.create_grid(_START_COUNT), scalar_first=True).as_matrix()
    motions, errors = surface.register(_create_motions(starts, centre), _COARSE_POINT_COUNT, 7)
    pending = list(motions[np.argsort(-errors)][np.sort(errors)[::-1] < _MAX_COARSE_ERROR])
    found: list[Floats] = [np.eye(3, 4)]
    tried: list[Floats] = [np.eye(3)]
    failure_count = 0
    while pending and len(found) < _MAX_ROTATION_COUNT and failure_count < _MAX_FAILURE_COUNT:
        motion = pending.pop()
        if _contains_rotation(tried, motion):
            continue
        tried.append(motion[:, :3])
        [motion], _ = surface.register(motion[None], _FINE_POINT_COUNT, 6)
        tried.append(motion[:, :3])
        if _is_duplicate(surface, found, motion):
            continue
        if not surface.is_invariant(motion):
            failure_count += 1
            continue
        found.append(motion)
        pending += [other @ np.vstack([motion, (0, 0, 0, 1)]) for other in found[1:]]
    return np.reshape(found[1:], (-1, 3, 4))


def _is_duplicate(surface: _SampledSurface, found: list[Floats], motion: Floats) -> bool:
    """A thin part tolerates some degrees about a symmetry. Two motions are one if all between them are tolerated."""
    traces = [(each[:, :3] * motion[:, :3]).sum() for each in found]
    if max(traces) < _NEAR_ROTATION_TRACE:
        return False
    return max(traces) > _SAME_ROTATION_TRACE or surface.is_invariant((found[np.argmax(traces)] + motion) / 2)


def _round_angles(symmetry: Symmetry) -> Symmetry:
    """Give each rotation exactly a multiple of the step that its axis's order implies."""
    vectors = Rotation.from_matrix(symmetry.rotations[1:]).as_rotvec()
    for vector in vectors:
        angle = np.linalg.norm(vector)
        step = 2 * np.pi / max(symmetry.get_order(vector / angle), 2)
        vector *= step * round(angle / step) / angle
    return replace(symmetry, rotations=Rotation.from_rotvec(np.vstack([np.zeros(3), vectors])).as_matrix())


def _contains_rotation(rotations: list[Floats], motion: Floats) -> bool:
    return bool((np.reshape(rotations, (-1, 9)) @ motion[:, :3].ravel()).max() > _SAME_ROTATION_TRACE)


def _create_motions(rotations: Floats, centre: Floats) -> Floats:
    return np.concatenate([rotations, (centre - rotations @ centre)[..., None]], axis=2)
