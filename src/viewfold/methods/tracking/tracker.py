"""Convert single frames' posteriors to track hypotheses and back. The Numba kernels are imported on first use."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from viewfold.core.arrays import Floats, Ints, compute_sigmoid
from viewfold.core.errors import InputError
from viewfold.core.poses import PoseSpace
from viewfold.core.results import Hypotheses, Posterior, Rejection
from viewfold.methods.base import CalibratedMethod
from viewfold.methods.tracking import state
from viewfold.methods.tracking.state import COST, LABEL, LOST, POSE, Measurements, MotionModel

_BEAM_WIDTH, _FUSION_BEAM_WIDTH = 16, 96
_HYPOTHESIS_COUNT = 4
_MODES_DEG = ((0.02, 0.02), (0.7, 0.3), (8.0, 3.0))  # Process noise of a turntable, a hand, and shocks or frame drops.
_INITIAL_SPEED_DEG = 10.0
_KNOWN_TURN_DEVIATION_DEG, _UNKNOWN_TURN_DEVIATION_DEG = 1.0, 100.0
_OUTLIER_MARGIN_DEG = 15.0
_MAX_PRESENCE, _MAX_NLLR = 6.0, 8.0  # Calibration does not support larger log odds.
_ABSENCE_GAIN = 3.0  # A swapped part has only mildly negative log odds, and must lose the name within a few frames.
_NLLR_PER_LOG_ODDS = 12.0  # Except for a clear image, which must switch a track at once although it is tempered.


class HypothesisTracker:
    """Tracks one object through batches of frames, in constant memory."""

    def __init__(self, method: CalibratedMethod, closed_set: bool, threshold: float) -> None:
        self.method = method
        self.closed_set = closed_set
        self.threshold = threshold
        self.motion = _create_motion_model(method.space, _MODES_DEG, _INITIAL_SPEED_DEG, can_change=True)
        self.beam = _create_empty_beam(_BEAM_WIDTH)
        self.recent_intervals_s = deque[float](maxlen=9)

    def step(self, hypotheses: Hypotheses, intervals_s: Sequence[float]) -> tuple[Floats, Floats]:
        """Return the beam after each frame, and the intervals that `smooth` needs. intervals_s: NaN where unknown."""
        from viewfold.methods.tracking.beam import advance_beam

        intervals = np.empty((len(intervals_s), 2))
        for row, interval_s in enumerate(intervals_s):
            if interval_s > 0:
                self.recent_intervals_s.append(interval_s)
            median_s = median(self.recent_intervals_s or [1.0])
            intervals[row] = interval_s if interval_s >= 0 else median_s, median_s
        history = np.empty((len(intervals), *self.beam.shape))
        advance_beam(self.beam, tuple(self.create_measurements(hypotheses, intervals)), tuple(self.motion), history)
        return history, intervals

    def smooth(self, steps: list[tuple[Floats, Floats]]) -> Iterable[Floats]:
        """Backtrack the final beam through `steps`, which is cleared to save memory, and smooth its best track."""
        from viewfold.methods.tracking.kalman import smooth_path

        histories = [history for history, _ in steps]
        intervals = np.concatenate([step_intervals for _, step_intervals in steps])
        steps.clear()
        final_costs = histories[-1][-1, :, COST].copy()
        rows = np.where(final_costs < np.inf, np.arange(len(final_costs)), 0)
        for history in histories[::-1]:
            for beam in history[::-1]:
                beam[:] = beam[rows]
                rows = beam[:, state.PARENT].astype(int)
            history[..., COST] = final_costs
        path = np.concatenate([history[:, 0] for history in histories])
        smooth_path(path, intervals, self.motion)
        for history in histories:
            history[:, 0], path = np.split(path, [len(history)])
        return histories

    def create_measurements(self, hypotheses: Hypotheses, intervals: Floats) -> Measurements:
        method, posterior = self.method, hypotheses.posterior
        assert posterior
        probabilities = posterior.probabilities
        margins = posterior.instance_logits - self.threshold
        presence = np.maximum(margins, posterior.category_logits - self.threshold)
        presence = np.minimum(presence, _ABSENCE_GAIN * presence).clip(-_MAX_PRESENCE)
        clarity = _NLLR_PER_LOG_ODDS * posterior.instance_logits
        max_nllrs = np.maximum(_MAX_NLLR, clarity)
        # A doubtful frame may omit the true pose. If the list is full, that may be as probable as its last entry.
        doubts = compute_sigmoid(-np.maximum(clarity, posterior.category_logits))
        miss_probabilities = np.maximum(doubts, probabilities[:, -1])
        with np.errstate(divide="ignore"):
            nllrs = np.log(probabilities[:, :1]) - np.log(np.column_stack([probabilities, miss_probabilities]))
        label_nllrs = np.full((len(margins), 2), (0, np.inf))
        if "similar" in method.statuses or (self.closed_set and method.has_category_manifolds):
            label_nllrs[:, 0] = np.where(posterior.categories[:, 0] >= 0, np.clip(-margins, 0, _MAX_NLLR), 0)
            label_nllrs[:, 1] = np.clip(margins, 0, max_nllrs)
        captures = np.where(posterior.captures >= 0, posterior.captures, hypotheses.captures[:, None])
        is_member = method.capture_categories[captures] == posterior.categories
        first_members = (method.capture_categories == posterior.categories[..., None]).argmax(-1)
        captures = np.where(is_member, captures, first_members)  # A new instance's capture must be of its category.
        symmetries = np.where(posterior.categories == posterior.categories[:, :1], posterior.symmetries[:, None], 1)
        poses = np.zeros((*probabilities.shape, 4))
        poses[..., : method.space.angle_count + 1] = np.where(probabilities[..., None] > 0, posterior.poses, 0)
        return Measurements(
            intervals=intervals,
            presence=np.full(len(presence), 1e9) if self.closed_set else presence,
            familiarity=posterior.instance_logits,
            label_nllrs=label_nllrs,
            miss_nllrs=nllrs[:, -1].clip(0, max_nllrs),
            is_category_level=posterior.is_category_level,
            instances=np.where(is_member, method.capture_instances[captures], LOST),
            categories=posterior.categories,
            captures=captures,
            symmetries=np.where(posterior.is_category_level[:, None], symmetries, method.symmetries[captures]),
            candidate_nllrs=np.ascontiguousarray(nllrs[:, :-1]),
            radii=np.radians(np.nan_to_num(posterior.radii_deg, nan=10).clip(0, 90)) / method.space.cover,
            poses=poses,
        )

    def extract_hypotheses(self, history: Floats) -> tuple[Hypotheses, Ints]:
        """Return the hypotheses of each frame's beam, and the label of its best track."""
        from viewfold.methods.tracking.beam import pool_track_weights

        space = self.method.space
        probabilities = np.where(history[..., LABEL] == LOST, 0, pool_track_weights(history, tuple(self.motion)))
        probabilities /= probabilities.sum(axis=1, keepdims=True) + 1e-300
        name_probabilities = np.where(history[..., LABEL] == history[:, :1, LABEL], probabilities, 0).sum(axis=1)
        frames = np.arange(len(history))[:, None]
        alternatives = 1 + np.argsort(-probabilities[:, 1:], kind="stable")[:, : _HYPOTHESIS_COUNT - 1]
        rows = np.hstack([np.zeros_like(frames), alternatives])
        probabilities = probabilities[frames, rows]
        tracks = history[frames, np.where(probabilities > 0, rows, 0)]
        labels, categories, captures = (tracks[..., i].astype(int) for i in (LABEL, state.CATEGORY, state.CAPTURE))
        symmetries = tracks[:, 0, state.SYMMETRY].astype(int)
        poses = tracks[..., POSE : POSE + space.angle_count + 1]
        radii_deg = np.minimum(np.degrees(tracks[..., state.RADIUS]) * space.cover, 180)
        # As for a single image, the uncertainty extends until the alternatives beyond it are improbable.
        distances_deg = space.compute_symmetric_distance_deg(poses[:, :1], poses, symmetries[:, None])
        outer_masses = ((distances_deg[:, None] >= distances_deg[..., None]) * probabilities[:, None]).sum(axis=2)
        is_known = labels[:, 0] >= 0
        limits = np.where(is_known, self.threshold, -np.inf), np.where(is_known, np.inf, self.threshold)
        familiarity = tracks[:, 0, state.FAMILIARITY].clip(*limits)
        category_logits = np.where(labels[:, 0] < LOST, max(_MAX_PRESENCE, self.threshold), -np.inf)
        posterior = Posterior(
            familiarity=familiarity,
            instance_logits=familiarity,
            category_logits=category_logits,
            confidences=name_probabilities * compute_sigmoid(np.where(is_known, familiarity, category_logits)),
            name_probabilities=name_probabilities,
            rejections=np.full(len(history), Rejection.POOR_FIT),
            symmetries=symmetries,
            uncertainty_deg=np.minimum(radii_deg[:, 0] + np.where(outer_masses > 0.2, distances_deg, 0).max(1), 180),
            is_category_level=np.zeros(len(history), bool),
            branches=np.zeros(len(history), int),
            captures=np.where(labels < LOST, -1, captures),
            categories=categories,
            poses=poses,
            probabilities=probabilities,
            radii_deg=radii_deg,
        )
        return Hypotheses(captures[:, 0], categories[:, 0], poses[:, 0], is_known, posterior), labels[:, 0]


def fuse_shots(tracker: HypothesisTracker, hypotheses: Hypotheses, turns_deg: Floats | None) -> Hypotheses:
    """Return one row, at the first shot's pose. turns_deg: each shot's azimuth minus the first's."""
    from viewfold.methods.tracking.beam import advance_beam

    space = tracker.method.space
    shot_count = len(hypotheses.poses)
    if turns_deg is not None and space.has_pose and (posterior := hypotheses.posterior):
        poses = np.where(posterior.probabilities[..., None] > 0, posterior.poses, posterior.poses[:, :1])
        poses = space.rotate_azimuth(poses, -turns_deg[:, None])
        hypotheses = replace(hypotheses, posterior=posterior._replace(poses=poses))
    deviation_deg = _UNKNOWN_TURN_DEVIATION_DEG if turns_deg is None else _KNOWN_TURN_DEVIATION_DEG
    tracker.motion = _create_motion_model(space, [(deviation_deg, 0)], 0, can_change=False)
    # The correct answer may be missing from the first shot's candidates, so every shot starts tracks, at no cost.
    measured = tracker.create_measurements(hypotheses, np.ones((shot_count, 2)))
    starts: Floats = np.empty((shot_count, _BEAM_WIDTH, state.COLUMN_COUNT))
    for shot in range(shot_count):
        fields = tuple(field[shot : shot + 1] for field in measured)
        advance_beam(_create_empty_beam(_BEAM_WIDTH), fields, tuple(tracker.motion), starts[shot : shot + 1])
    starts = starts[starts[..., COST] < np.inf]
    starts = starts[np.argsort(starts[:, COST], kind="stable")[:_FUSION_BEAM_WIDTH]]
    starts[:, COST] = 0
    starts[:, state.POSE_VARIANCE] = (np.radians(30) / space.cover) ** 2
    starts[:, state.AGE] = -1
    tracker.beam = np.vstack([starts, _create_empty_beam(_FUSION_BEAM_WIDTH - len(starts))])
    [history] = tracker.smooth([tracker.step(hypotheses, [1.0] * shot_count)])
    history[0, :, state.FAMILIARITY] = history[-1, :, state.FAMILIARITY]
    if turns_deg is not None:
        history[0, :, state.RADIUS] = history[..., state.RADIUS].min(axis=0)
    fused, [label] = tracker.extract_hypotheses(history[:1])
    outliers = _find_outlier_shots(space, measured, label, None if turns_deg is None else fused.poses[0])
    if len(outliers) >= shot_count / 3:
        hint = "" if turns_deg is None else ", and check the sign of their azimuths"
        raise InputError(f"shot {outliers[0] + 1} clearly contradicts the others; give shots of one object{hint}.")
    return fused


def _find_outlier_shots(space: PoseSpace, measured: Measurements, label: int, pose: Floats | None) -> Ints:
    """Return the shots that are confident of a trained instance, and have no candidate with `label` at `pose`."""
    is_valid = measured.candidate_nllrs < np.inf
    is_match = is_valid & (measured.instances == label if label >= LOST else measured.categories == LOST - 1 - label)
    if pose is not None:
        poses = np.where(is_valid[..., None], measured.poses, measured.poses[:, :1])[..., : space.angle_count + 1]
        distances_deg = space.compute_symmetric_distance_deg(poses, pose, measured.symmetries)
        is_match &= distances_deg < _OUTLIER_MARGIN_DEG + 2 * np.degrees(measured.radii) * space.cover
    return np.flatnonzero((measured.miss_nllrs >= _MAX_NLLR) & ~measured.is_category_level & ~is_match.any(axis=1))


def _create_motion_model(space: PoseSpace, modes_deg: Sequence, speed_deg: float, can_change: bool) -> MotionModel:
    from scipy.special import chdtri

    modes = np.radians(modes_deg if space.has_pose else modes_deg[:1]) / space.cover
    speed = float(np.radians(speed_deg)) / space.cover
    radius = round(float(chdtri(space.angle_count, 0.1)) ** 0.5, 3) if space.has_pose else 1.0
    return MotionModel(modes, speed, can_change, space.angle_count, space.cover, space.azimuth_generator, radius)


def _create_empty_beam(width: int) -> Floats:
    beam = np.zeros((width, state.COLUMN_COUNT))
    beam[:, COST] = np.inf
    beam[:, LABEL] = LOST
    return beam
