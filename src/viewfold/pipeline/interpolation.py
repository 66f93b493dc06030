"""Interpolate between the keyframes of one capture, by optical flow or by the first paper's generative map."""

from functools import cache, cached_property, lru_cache

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.poses import PoseSpace
from viewfold.imaging.cropping import limit_size, resize_image
from viewfold.imaging.morphing import compute_optical_flow, convert_to_pixels, morph_images
from viewfold.methods.hma.embedding import embed
from viewfold.methods.hma.rbf import RbfMap
from viewfold.methods.hma.settings import HmaSettings
from viewfold.pipeline.keyframes import MAX_SIDE_PX, Keyframes

_CACHED_FLOW_COUNT = 12
_MAX_NEIGHBOUR_DEG = 65.0  # A more distant view shows another side, and would only add ghosting.
_MAX_NEIGHBOUR_COUNT = 16
_MIN_WEIGHT = 0.02


class ViewInterpolator:
    def __init__(self, space: PoseSpace, keyframes: Keyframes, rows: Ints, side_px: int = MAX_SIDE_PX) -> None:
        self.space = space
        self.poses = keyframes.poses[rows]
        self.size = limit_size(keyframes.get_median_size(rows), side_px)
        self.get_image = cache(lambda view: resize_image(keyframes.decode_image(rows.item(view)), *self.size))
        self._get_flow = lru_cache(_CACHED_FLOW_COUNT)(lambda *pair: compute_optical_flow(*map(self.get_image, pair)))

    def get_nearest_image(self, pose: Floats) -> Pixels:
        return self.get_image(int(self.space.compute_distance_deg(self.poses, pose).argmin()))

    def interpolate_by_flow(self, pose: Floats) -> Pixels:
        """Morph the surrounding views along their optical flow."""
        if self.space.has_roll and self._is_roll_in_image_plane:
            rolls_deg, poses = remove_roll(self.poses, pose)
            views, weights = find_surrounding_views(self.space, poses, pose)
            return morph_images([_rotate_image(self.get_image(view), rolls_deg[view]) for view in views], weights)
        views, weights = find_surrounding_views(self.space, self.poses, pose)
        return morph_images(list(map(self.get_image, views)), weights, lambda i, j: self._get_flow(views[i], views[j]))

    def interpolate_by_rbf(self, pose: Floats) -> Pixels:
        """Section 6.3 of Zhang et al.: Eq. 7's map from the conceptual manifold, with pixels for descriptors."""
        rbf, view_coefficients = self._rbf_map
        weights = rbf.basis(embed(self.space, pose[None]))[0] @ view_coefficients
        return convert_to_pixels(sum(np.float32(weight) * self.get_image(view) for view, weight in enumerate(weights)))  # type: ignore[arg-type]

    @cached_property
    def _rbf_map(self) -> tuple[RbfMap, Floats]:
        """The map is linear in the views, so one fit to the identity serves every pixel."""
        points = embed(self.space, self.poses)
        rbf = RbfMap.from_centres(np.unique(points, axis=0), HmaSettings.kernel, HmaSettings.ridge)
        return rbf, rbf.fit(points, np.eye(len(points)))

    @cached_property
    def _is_roll_in_image_plane(self) -> bool:
        """Whether views predict each other better when rotated by their roll. Labels may use other axes than ours."""
        gain = 0.0
        for view in range(0, len(self.poses), 1 + len(self.poses) // 12):
            is_other = np.arange(len(self.poses)) != view
            rolls_deg, rotated_poses = remove_roll(self.poses, self.poses[view])
            nearest, nearest_rotated = (
                np.where(is_other, self.space.compute_distance_deg(poses, self.poses[view]), np.inf).argmin()
                for poses in (self.poses, rotated_poses)
            )
            rotated = _rotate_image(self.get_image(nearest_rotated), rolls_deg[nearest_rotated])
            gain += cv2.norm(self.get_image(nearest), self.get_image(view), cv2.NORM_L2SQR)
            gain -= cv2.norm(rotated, self.get_image(view), cv2.NORM_L2SQR)
        return gain >= 0


def find_surrounding_views(space: PoseSpace, poses: Floats, pose: Floats) -> tuple[Ints, Floats]:
    """Return the vertices of the Delaunay cell that contains the pose, with their barycentric weights.

    Outside the views' convex hull, return those of the nearest point on it.
    """
    from scipy.optimize import nnls

    distances = space.compute_distance_deg(poses, pose)
    neighbours = distances.argsort(kind="stable")[:_MAX_NEIGHBOUR_COUNT]
    neighbours = neighbours[distances[neighbours] <= _MAX_NEIGHBOUR_DEG]
    if len(neighbours) < 2 or distances[neighbours[0]] < 1e-3:
        return np.array([distances.argmin()]), np.ones(1)
    cosines = poses[neighbours] @ pose
    tangents = (poses[neighbours] - cosines[:, None] * pose) * np.sign(cosines)[:, None]  # The sign makes -q into q.
    lengths = distances[neighbours] / distances[neighbours].max()
    offsets = tangents * (lengths / np.linalg.norm(tangents, axis=1))[:, None]
    # Of the weights that sum to 1 and average the offsets to 0, the Delaunay cell's have the least squared length.
    equations = np.vstack([offsets.T, 0.01 * lengths**2, np.full(len(neighbours), 10)])
    weights = nnls(equations, np.append(np.zeros(len(equations) - 1), 10))[0]
    is_used = weights > _MIN_WEIGHT
    return neighbours[is_used], weights[is_used] / weights[is_used].sum()


def remove_roll(quaternions: Floats, pose: Floats) -> tuple[Floats, Floats]:
    """Return the clockwise rotation in degrees that brings each image nearest to `pose`, and the poses after it."""
    w, x, y, z = quaternions.T
    upside_down = np.stack([-z, -y, x, w], axis=-1)
    half_angles = np.arctan2(upside_down @ pose, quaternions @ pose)[:, None]
    rolls_deg = (np.degrees(2 * half_angles[:, 0]) + 180) % 360 - 180
    return rolls_deg, np.cos(half_angles) * quaternions + np.sin(half_angles) * upside_down


def _rotate_image(image: Pixels, clockwise_deg: float) -> Pixels:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -clockwise_deg, 1)
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)  # type: ignore[return-value]
