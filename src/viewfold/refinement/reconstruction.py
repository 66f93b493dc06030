"""A mesh from RGB-D views whose rotations are known: their positions are registered, and their depths are fused."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree
from trimesh import Trimesh

from viewfold.core.arrays import Floats, Ints
from viewfold.core.poses import normalise_vectors
from viewfold.core.views import Frame

_MIN_POINT_COUNT, _MAX_POINT_COUNT = 50, 1500
_NORMAL_NEIGHBOUR_COUNT = 24
_NORMAL_LENGTH = 0.15  # In diameters, as a coordinate of a point, so that only like faces are matched.
_NEIGHBOUR_VIEW_COUNT = 3
_OUTLIER_SCALES = 0.1, 0.06, 0.04, 0.03, 0.02, 0.02, 0.015, 0.015  # In diameters, for each iteration.
_POINT_WEIGHT = 0.02  # This and the next are against the weight of a point's plane.
_EXTENT_WEIGHT = 0.1
_MAX_ERROR = 0.03  # In diameters. Views that disagree by more have wrong labels, or show no rigid object.
_ELEVATIONS_DEG = np.arange(0.0, 76, 15)
_VOXEL_COUNT, _TRUNCATION_VOXELS = 48, 3
_GREY = 128


class Scan(NamedTuple):
    """One view's points of the object, in its camera's frame."""

    frame: Frame  # With the mask as its alpha.
    points: Floats
    normals: Floats
    colours: Floats

    @classmethod
    def from_frame(cls, frame: Frame) -> Self | None:
        assert frame.depth_m is not None and frame.alpha is not None and frame.intrinsics
        # A pixel on the outline may mix the object's depth with the background's.
        pixels = np.argwhere((cv2.erode(frame.alpha, None) > 0) & (frame.depth_m > 0))  # type: ignore[call-overload]
        if len(pixels) < _MIN_POINT_COUNT:
            return None
        rows, columns = pixels[np.random.default_rng(0).permutation(len(pixels))[:_MAX_POINT_COUNT]].T
        rays = frame.intrinsics.unproject(np.column_stack([columns, rows]))
        points = np.column_stack([rays, np.ones(len(rays))]) * frame.depth_m[rows, columns, None]
        neighbours = points[KDTree(points).query(points, _NORMAL_NEIGHBOUR_COUNT)[1]]
        neighbours -= neighbours.mean(axis=1, keepdims=True)
        normals = np.linalg.eigh(neighbours.mT @ neighbours)[1][..., 0]
        normals *= -np.sign((normals * points).sum(axis=1, keepdims=True))
        colours = np.full(points.shape, _GREY) if frame.colour is None else frame.colour[rows, columns]
        return cls(frame, points, normals, colours.astype(float))


def estimate_elevation_deg(scans: Sequence[Scan], get_rotations: Callable[[float], Floats]) -> float:
    """Return the camera's elevation at which the scans agree best. get_rotations: gives camera_from_object of each."""

    def compute_error(elevation_deg: float) -> float:
        return _register_scans(scans, get_rotations(elevation_deg), point_count=60)[1]

    coarse_deg = min(_ELEVATIONS_DEG, key=compute_error)
    return float(minimize_scalar(compute_error, bounds=(coarse_deg - 12, coarse_deg + 12), options={"xatol": 0.7}).x)


def reconstruct_mesh(scans: Sequence[Scan], rotations: Floats) -> Trimesh | None:
    """Return a mesh in metres, in the object's axes; None if the scans do not agree. rotations: camera_from_object."""
    from skimage.measure import marching_cubes

    origins, error = _register_scans(scans, rotations, point_count=300)
    if error > _MAX_ERROR:
        return None
    points = np.vstack(
        [(scan.points - origin) @ each for scan, origin, each in zip(scans, origins, rotations, strict=True)]
    )
    low, high = np.quantile(points, (0.001, 0.999), axis=0)
    voxel_m = (high - low).max() / _VOXEL_COUNT
    axes = [np.arange(start - 2 * voxel_m, end + 2.5 * voxel_m, voxel_m) for start, end in zip(low, high, strict=True)]
    voxels = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    distances = _fuse_depths(scans, rotations, origins, voxels.reshape(-1, 3), _TRUNCATION_VOXELS * voxel_m)
    # No view sees under the object, so only its points' bounds close it there.
    outside = (np.maximum(low - voxels, voxels - high).max(axis=-1) / voxel_m - 0.5) / _TRUNCATION_VOXELS
    distances = np.maximum(distances.reshape(outside.shape), outside)
    if distances.min() >= 0:
        return None
    vertices, faces, _, _ = marching_cubes(distances, 0.0, spacing=(voxel_m,) * 3)
    vertices = vertices + voxels[0, 0, 0]
    colours = np.vstack([scan.colours for scan in scans])[KDTree(points).query(vertices, 4)[1]].mean(axis=1)
    return Trimesh(vertices, faces, vertex_colors=colours.astype(np.uint8), process=False)


def _register_scans(scans: Sequence[Scan], rotations: Floats, point_count: int) -> tuple[Floats, float]:
    """Return the object's origin in each camera's frame, and the remaining error in diameters.

    It is ICP between neighbouring views, on all their translations at once.
    """
    diameter_m = float(
        np.median([np.ptp(np.quantile(scan.points, (0.01, 0.99), axis=0), axis=0).max() for scan in scans])
    )
    centroids = np.array([scan.points.mean(axis=0) for scan in scans])
    origins = centroids + normalise_vectors(centroids) * diameter_m / 5
    clouds = [
        np.hstack([(scan.points - origin) @ rotation / diameter_m, scan.normals @ rotation * _NORMAL_LENGTH])
        for scan, origin, rotation in zip(scans, origins, rotations, strict=True)
    ]
    trees = list(map(KDTree, clouds))
    pairs = _pair_views(rotations)
    shifts = np.zeros((len(scans), 3))
    for scale in _OUTLIER_SCALES:
        system = 1e-6 * np.eye(shifts.size).reshape(*shifts.shape, *shifts.shape)
        gradient = np.zeros(shifts.shape)
        errors = []
        for source, target in pairs:
            moved = clouds[source][:point_count] + np.append(shifts[source] - shifts[target], np.zeros(3))
            matches = clouds[target][trees[target].query(moved)[1]]
            offsets, normals = (matches - moved)[:, :3], matches[:, 3:] / _NORMAL_LENGTH
            weights = 1 / (1 + (offsets**2).sum(axis=1) / (2 * scale) ** 2) ** 2
            gaps = (offsets * normals).sum(axis=1)
            block = (weights * normals.T) @ normals + _POINT_WEIGHT * weights.sum() * np.eye(3)
            pull = (weights * gaps) @ normals + _POINT_WEIGHT * weights @ offsets
            # Across both lines of sight, both views see the object's whole extent. This holds a face that could slide.
            across = normalise_vectors(np.cross(rotations[source, 2], rotations[target, 2]) + 1e-9)
            middles = [
                np.mean([np.min(extent := clouds[view][:, :3] @ across), np.max(extent)]) for view in (source, target)
            ]
            mismatch = middles[1] - middles[0] + (shifts[target] - shifts[source]) @ across
            weight = _EXTENT_WEIGHT * len(moved) / (1 + (mismatch / (2 * scale)) ** 2)
            block, pull = block + weight * np.outer(across, across), pull + weight * mismatch * across
            for view, other, sign in ((source, target, 1), (target, source, -1)):
                system[view, :, view] += block
                system[view, :, other] -= block
                gradient[view] += sign * pull
            errors.append(np.median(np.abs(gaps)))
        shifts += np.linalg.solve(system.reshape(shifts.size, -1), gradient.ravel()).reshape(-1, 3)
    return origins - np.einsum("vij,vj->vi", rotations, shifts) * diameter_m, float(np.mean(errors))


def _pair_views(rotations: Floats) -> Ints:
    """Return each view with its nearest ones by direction, and with some farther ones that tie the elevations."""
    ranked = np.argsort(-rotations[:, 2] @ rotations[:, 2].T, axis=1, kind="stable")
    ranks = np.unique(np.minimum([*range(1, _NEIGHBOUR_VIEW_COUNT), 1 + len(rotations) // 3], len(rotations) - 1))
    return np.array(
        [(view, other) for view, others in enumerate(ranked[:, ranks]) for other in others if other != view]
    )


def _fuse_depths(
    scans: Sequence[Scan], rotations: Floats, origins: Floats, voxels: Floats, truncation_m: float
) -> Floats:
    """Return each voxel's truncated signed distance from -1 to 1 (Curless and Levoy, 1996). Unseen ones are inside."""
    sums, counts = np.zeros((2, len(voxels)))
    for scan, rotation, origin in zip(scans, rotations, origins, strict=True):
        _, mask, depth_m, camera, _ = scan.frame
        assert mask is not None and depth_m is not None and camera
        points = voxels @ rotation.T + origin
        pixels = np.rint(camera.project(points)).astype(int)
        columns, rows = clipped = pixels.clip(0, np.subtract(mask.shape[::-1], 1)).T
        is_object = (mask[rows, columns] > 0) & (clipped == pixels.T).all(axis=0)
        distances = np.where(is_object, (depth_m[rows, columns] - points[:, 2]) / truncation_m, 1)
        is_seen = distances > -1
        sums += np.minimum(distances, 1) * is_seen
        counts += is_seen
    return np.divide(sums, counts, out=np.full(len(sums), -1.0), where=counts > 0)
