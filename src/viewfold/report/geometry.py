"""The learned manifolds and styles, projected to two or three dimensions."""

import numpy as np

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.methods.default.basis import compute_coverage
from viewfold.methods.manifolds import sample_farthest_points
from viewfold.pipeline.model import Model
from viewfold.pipeline.synthesis import find_typical_angles

type Curve = list[list[int] | None]  # A 3-D point for each pose, or None where no training view is near.

_STYLE_POSE_COUNT = 12
_CURVE_POSE_COUNT = 36
_MAX_PCA_SAMPLES = 1500


class Geometry:
    """Poses here are relative to the method's zero azimuth, not the user's."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.space = model.label_map.space
        self.view_poses = model.method.get_view_poses()

    def sample_revolution(self, capture: int, pose_count: int) -> Floats:
        """Return evenly spaced azimuths from the user's zero, at the capture's typical elevation and roll."""
        angles = np.tile(find_typical_angles(self.space, self.view_poses[capture]), (pose_count, 1))
        offset_deg = self.model.label_map.captures[capture].azimuth_offset_deg
        angles[:, :1] = np.arange(pose_count)[:, None] * 360 / pose_count - offset_deg
        return self.space.from_angles(angles)

    def find_seen_poses(self, capture: int, poses: Floats) -> Bools:
        return compute_coverage(self.space, self.view_poses[capture], poses)

    def project_manifold(self, capture: int, pose_count: int) -> Curve | None:
        """Return one revolution of a manifold, on its own three principal axes."""
        if not self.space.has_pose:
            return None
        poses = self.sample_revolution(capture, pose_count)
        descriptors = self._reconstruct_descriptors(capture, poses)
        points = _quantise_points(_project_rows(descriptors, *_fit_pca(descriptors, 3)))
        return self._mask_gaps(capture, poses, points)

    def project_all_captures(self) -> tuple[list, list]:
        """Return each capture's two leading style coordinates (Eq. 9 and 10), and its `Curve` on shared axes."""
        captures = range(len(self.view_poses))
        if len(captures) < 2:
            return [None], [None]
        style_poses = sample_farthest_points(np.concatenate(self.view_poses), _STYLE_POSE_COUNT, self.space.cover)
        samples = np.array([self._reconstruct_descriptors(capture, style_poses) for capture in captures], np.float32)
        capture_rows = samples.reshape(len(samples), -1)
        style_pca = _fit_pca(capture_rows[:: 1 + len(capture_rows) // _MAX_PCA_SAMPLES], 2)
        styles = _quantise_points(_project_rows(capture_rows, *style_pca)).tolist()
        if not self.space.has_pose:
            return styles, [None] * len(captures)
        shuffled_descriptors = np.random.default_rng(0).permutation(samples.reshape(-1, samples.shape[2]))
        curve_pca = _fit_pca(shuffled_descriptors[:_MAX_PCA_SAMPLES], 3)
        poses = [self.sample_revolution(capture, _CURVE_POSE_COUNT) for capture in captures]
        manifolds = map(self._reconstruct_descriptors, captures, poses, strict=True)
        points = _quantise_points(np.array([_project_rows(manifold, *curve_pca) for manifold in manifolds]))
        return styles, list(map(self._mask_gaps, captures, poses, points, strict=True))

    def _reconstruct_descriptors(self, capture: int, poses: Floats) -> Floats:
        return self.model.method.reconstruct(self.space, capture, poses)

    def _mask_gaps(self, capture: int, poses: Floats, points: Ints) -> Curve:
        pairs = zip(points.tolist(), self.find_seen_poses(capture, poses), strict=True)
        return [point if is_seen else None for point, is_seen in pairs]


def _fit_pca(rows: Floats, axis_count: int) -> tuple[Floats, Floats]:
    """Return the mean and the principal axes (axis_count, dimension_count), zero-padded if there are fewer."""
    from sklearn.utils.extmath import randomized_svd

    mean = rows.mean(axis=0)
    axes = randomized_svd(rows - mean, axis_count, n_iter=4, random_state=0)[2]
    return mean, np.pad(axes, ((0, axis_count - len(axes)), (0, 0)))


def _project_rows(rows: Floats, mean: Floats, axes: Floats) -> Floats:
    return rows @ axes.T - mean @ axes.T


def _quantise_points(points: Floats) -> Ints:
    """Scale into a ball of radius 999 and round, which keeps the page small."""
    return np.rint(999 * points / (np.linalg.norm(points, axis=-1).max() or 1)).astype(int)
