"""Estimate the angle, speed variation and direction of a turntable's rotation from tracked corners.

Under orthographic projection, a point on a turntable follows the ellipse `x = axis_x + a cos t + b sin t`,
`y = height + tilt (a sin t - b cos t)`, where `tilt` is the sine of the camera's elevation. The tracks' curvature
gives the angle `t` itself, which the period of a symmetric part cannot, but only to within several percent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import scipy  # Loads its submodules on first use, which keeps them out of the start-up of predict.

from viewfold.core.arrays import Bools, Floats, Ints, Pixels

_CORNER_COUNT = 60
_MIN_TRACK_LENGTH = 4
_MAX_TRACK_AGE = 10  # In frames. Older tracks have drifted, and are replaced.
_MIN_TRAVEL_PX = 6
_MIN_TRACKS = 12
_MAX_OBSERVATIONS = 6000
_MAX_RELATIVE_ERROR = 0.3
_KNOT_SPACING_DEG = 30
_MAX_KNOTS = 40


@dataclass(frozen=True)
class TrackedArcs:
    bounds: Floats  # (arc_count + 1,) fractional frame indices, from the first frame to the last.
    angles_deg: Floats  # (arc_count,), positive.
    error: float  # The tracks' median residual relative to their extent, which is about that of the angles.


@dataclass(frozen=True)
class Motion:
    direction: int  # 1 if the azimuth increases with time, else -1.
    arcs: TrackedArcs | None = None  # None if the tracks fit no turntable. On a textureless object they slide.


@dataclass(frozen=True)
class _Tracks:
    """One row per observation of a corner, sorted by track and then by frame."""

    ids: Ints
    frames: Ints
    x: Floats
    y: Floats

    def select_tracks(self, is_kept: Bools) -> _Tracks:
        rows = is_kept[self.ids]
        return _Tracks(np.cumsum(is_kept)[self.ids[rows]] - 1, self.frames[rows], self.x[rows], self.y[rows])

    def compute_means(self, values: Floats) -> Floats:
        return np.bincount(self.ids, values) / np.bincount(self.ids)

    def subtract_means(self, values: Floats) -> Floats:
        return values - self.compute_means(values)[self.ids]

    def compute_residuals(self, angles: Floats, axis_x: float, tilt: float) -> Floats:
        """Return each observation's offset from its track's least-squares ellipse: (2, observation_count) pixels."""
        cos, sin = np.cos(angles)[self.frames], np.sin(angles)[self.frames]
        basis_a = np.array([cos, tilt * self.subtract_means(sin)])
        basis_b = np.array([sin, -tilt * self.subtract_means(cos)])
        target = np.array([self.x - axis_x, self.subtract_means(self.y)])
        pairs = (basis_a, basis_a), (basis_a, basis_b), (basis_b, basis_b), (basis_a, target), (basis_b, target)
        aa, ab, bb, a_target, b_target = (np.bincount(self.ids, (left * right).sum(axis=0)) for left, right in pairs)
        determinant = aa * bb - ab**2 + 1e-9
        a = (bb * a_target - ab * b_target) / determinant
        b = (aa * b_target - ab * a_target) / determinant
        return target - a[self.ids] * basis_a - b[self.ids] * basis_b

    def compute_errors(self, angles: Floats, axis_x: float, tilt: float) -> Floats:
        """Return each track's RMS residual relative to the standard deviation of its x."""
        mean_squares = self.compute_means((self.compute_residuals(angles, axis_x, tilt) ** 2).sum(axis=0))
        return np.sqrt(mean_squares / self.compute_means(self.subtract_means(self.x) ** 2))


def estimate_motion(images: Sequence[Pixels], phases: Floats) -> Motion:
    """images: greyscale, all of one size, about 200 pixels across. phases: from 0, about proportional to the angle."""
    tracks = _track_corners(images)
    if not len(tracks.ids):
        return Motion(1)
    # The visible side is the near one, which moves left as the azimuth increases.
    covariance = np.sum(tracks.subtract_means(tracks.x) * tracks.subtract_means(tracks.frames.astype(float)))
    direction = 1 if covariance < 0 else -1
    if tracks.ids[-1] < _MIN_TRACKS:
        return Motion(direction)
    phases = phases / phases[-1]
    axis_x = images[0].shape[1] / 2
    grid = list(product(np.geomspace(1, len(phases) / 2, 16), np.linspace(-0.7, 0.7, 5).tolist()))
    costs = [np.log(tracks.compute_errors(arc * phases, axis_x, tilt) + 0.02).mean() for arc, tilt in grid]
    arc, tilt = grid[costs.index(min(costs))]
    angles, axis_x, tilt = _fit_model(tracks, phases, np.array([arc]), axis_x, tilt)
    arc_count = int(np.clip(min(np.degrees(angles[-1]) / _KNOT_SPACING_DEG, len(phases) / 4), 1, _MAX_KNOTS))
    angles, axis_x, tilt = _fit_model(tracks, phases, np.full(arc_count, angles[-1] / arc_count), axis_x, tilt)
    if abs(tilt) > 0.25:  # From above, the far side is visible too, but the ellipses' orientation gives the direction.
        direction = 1 if tilt > 0 else -1
    error = float(np.median(tracks.compute_errors(angles, axis_x, tilt)))
    if error > _MAX_RELATIVE_ERROR:
        return Motion(direction)
    bound_phases = np.linspace(0, 1, arc_count + 1)
    bounds = np.interp(bound_phases, phases, np.arange(len(phases)))
    return Motion(direction, TrackedArcs(bounds, np.degrees(np.diff(np.interp(bound_phases, phases, angles))), error))


def _fit_model(
    tracks: _Tracks, phases: Floats, arcs: Floats, axis_x: float, tilt: float
) -> tuple[Floats, float, float]:
    """Return the refined angles, `axis_x` and `tilt`. arcs: the initial radians in equal intervals of `phases`."""

    def unpack_parameters(parameters: Floats) -> tuple[Floats, float, float]:
        knots = np.append(0, np.cumsum(np.exp(parameters[2:].clip(-9, 9))))
        return np.interp(phases, np.linspace(0, 1, len(knots)), knots), 100 * parameters[0], parameters[1]

    def compute_residuals(parameters: Floats, inliers: _Tracks) -> Floats:
        # The smoothness term interpolates the speed across intervals without tracks.
        return np.append(inliers.compute_residuals(*unpack_parameters(parameters)), np.diff(parameters[2:]))

    parameters = np.array([axis_x / 100, tilt, *np.log(arcs)])
    options = {"loss": "soft_l1", "f_scale": 0.5, "max_nfev": 10, "ftol": 1e-3}
    for _ in range(2):  # Trim the outliers: highlights, silhouettes and T-junctions slide over the surface.
        errors = tracks.compute_errors(*unpack_parameters(parameters))
        inliers = tracks.select_tracks(errors <= np.quantile(errors, 0.7))
        parameters = scipy.optimize.least_squares(compute_residuals, parameters, args=(inliers,), **options).x
    return unpack_parameters(parameters)


def _track_corners(images: Sequence[Pixels]) -> _Tracks:
    start_frames = np.zeros(0, int)  # By track ID.
    ids = np.zeros(0, int)
    corners: Floats = np.zeros((0, 2), np.float32)
    observations = [np.zeros((0, 4))]
    for frame, image in enumerate(images):
        if len(corners):
            forward, is_found = _compute_flow(images[frame - 1], image, corners)
            backward, _ = _compute_flow(image, images[frame - 1], forward)
            is_consistent = np.linalg.norm(backward - corners, axis=1) < 0.5
            is_kept = is_found & is_consistent & (frame - start_frames[ids] <= _MAX_TRACK_AGE)
            corners, ids = forward[is_kept], ids[is_kept]
        search_mask = np.full(image.shape, 255, np.uint8)
        for x, y in corners.astype(int).tolist():
            cv2.circle(search_mask, (x, y), 6, [0], -1)
        new_corners = cv2.goodFeaturesToTrack(image, max(_CORNER_COUNT - len(corners), 1), 0.03, 6, mask=search_mask)
        if new_corners is not None:
            corners = np.concatenate([corners, new_corners.reshape(-1, 2)], dtype=np.float32)
            ids = np.append(ids, len(start_frames) + np.arange(len(new_corners)))
            start_frames = np.append(start_frames, np.full(len(new_corners), frame))
        observations.append(np.column_stack([ids, np.full(len(ids), frame), corners]))
    table = np.concatenate(observations)
    table = table[np.argsort(table[:, 0], kind="stable")]
    tracks = _Tracks(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2], table[:, 3])
    if not len(table):
        return tracks
    lengths = np.bincount(tracks.ids)
    travel_px = np.sqrt(12 * tracks.compute_means(tracks.subtract_means(tracks.x) ** 2))
    is_kept = (lengths >= _MIN_TRACK_LENGTH) & (travel_px > _MIN_TRAVEL_PX)
    stride = 1 + lengths[is_kept].sum() // _MAX_OBSERVATIONS
    return tracks.select_tracks(is_kept & (np.cumsum(is_kept) % stride == 0))


def _compute_flow(source: Pixels, target: Pixels, corners: Floats) -> tuple[Floats, Bools]:
    moved, status, _ = cv2.calcOpticalFlowPyrLK(source, target, corners, corners.copy(), winSize=(7, 7), maxLevel=3)
    return np.asarray(moved, np.float32), status.ravel() == 1
