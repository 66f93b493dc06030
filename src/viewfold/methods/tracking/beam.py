"""Beam search over track hypotheses, called tracks here. Costs are negative log probabilities."""

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.core.subroutines import copy_into
from viewfold.methods.tracking import state
from viewfold.methods.tracking.kalman import compute_log_map, dot, predict_state, update_state
from viewfold.methods.tracking.state import CATEGORY, COST, LABEL, LOST, POSE, VELOCITY, Measurements, MotionModel

_LOSS_COST, _BIRTH_COST = 7.0, 2.5
_JUMP_COST = 12.0  # Of an abrupt change of label or pose.
_MODE_SWITCH_COST = 1.5
_TEMPERING = 0.5  # The errors of consecutive frames are correlated, so each counts less than an independent image.
_WEAK_EVIDENCE = 3.0  # Lower NLLRs accumulate only as the view changes: a still object repeats one measurement.
_DECORRELATION_ANGLE = np.radians(10)
_MIN_NOVELTY = 0.02
_PRESENCE_PENALTY = 4.0  # Losing a clearly present object must cost more than a jump, or jumps would drop frames.
_DIFFUSE_DEVIATION = np.radians(100)  # Of a pose without a matching measurement.
_MERGE_ANGLE = np.radians(20)
_MAX_COST = 40.0
_MAX_CORRELATED_FRAMES = 8.0


@compile_kernel
def advance_beam(beam: Floats, measurement_fields: tuple, motion_fields: tuple, history: Floats) -> None:
    """Update `beam`, (beam_width, COLUMN_COUNT) by ascending cost, and copy it into `history` after each frame."""
    measured = Measurements(*measurement_fields)  # Numba dispatches on plain tuples much faster than on named ones.
    motion = MotionModel(*motion_fields)
    # Each track in each mode has a child for each candidate and for a miss, and each candidate starts two tracks.
    children = np.empty(((len(beam) * len(motion.modes) + 2) * (measured.poses.shape[1] + 1), state.COLUMN_COUNT))
    for frame in range(len(history)):
        if beam[0, LABEL] == LOST or not motion.can_change:
            speed = np.inf
            novelty = 1.0
        else:
            speed = np.sqrt(dot(beam[0, VELOCITY:], beam[0, VELOCITY:])) * measured.intervals[frame, 0]
            novelty = min(max(speed * motion.cover / _DECORRELATION_ANGLE, _MIN_NOVELTY), 1.0)
        count, min_cost = _extend_tracks(beam, measured, frame, novelty, speed, motion, children)
        count += _start_tracks(beam, measured, frame, novelty, min_cost, motion, children[count:])
        _prune_tracks(children[:count], motion, beam)
        for row in range(len(beam)):
            copy_into(beam[row], history[frame, row])


@compile_kernel
def _temper_nllr(nllr: float, novelty: float) -> float:
    return _TEMPERING * (novelty * nllr + (1 - novelty) * max(nllr - _WEAK_EVIDENCE, 0.0)) if nllr < np.inf else np.inf


@compile_kernel
def _convert_to_variance(radius: float, motion: MotionModel) -> float:
    return (radius / motion.radius_per_deviation) ** 2 + 1e-9


@compile_kernel
def _compute_diffuse_cost(motion: MotionModel) -> float:
    return _TEMPERING * motion.angle_count * np.log(_DIFFUSE_DEVIATION / motion.cover)


@compile_kernel
def _extend_tracks(
    beam: Floats, measured: Measurements, frame: int, novelty: float, speed: float, motion: MotionModel, out: Floats
) -> tuple[int, float]:
    """Write each track's children into `out`. Return their count, and the minimum cost that this frame adds."""
    predicted = np.empty(state.COLUMN_COUNT)
    innovation = np.empty(4)
    count = 0
    min_cost = _compute_diffuse_cost(motion)
    absence_cost = _TEMPERING * max(-measured.presence[frame], 0.0)
    for parent in range(len(beam)):
        track = beam[parent]
        if track[COST] == np.inf or track[LABEL] == LOST:
            continue
        is_new = track[LABEL] < LOST
        label_cost = _temper_nllr(measured.label_nllrs[frame, 1 if is_new else 0], novelty)
        familiarity_step = (measured.familiarity[frame] - track[state.FAMILIARITY]) / min(track[state.AGE] + 2, 10.0)
        for mode in range(len(motion.modes)):
            copy_into(track, predicted)
            predict_state(predicted, measured.intervals[frame], mode, motion)
            predicted[state.PARENT] = parent
            predicted[state.AGE] += 1
            predicted[state.FAMILIARITY] += familiarity_step
            base_cost = label_cost + (0.0 if mode == track[state.MODE] else _MODE_SWITCH_COST)
            for candidate in range(-1, measured.poses.shape[1]):
                child = out[count]
                if candidate < 0:  # A missed detection.
                    cost = base_cost + _compute_diffuse_cost(motion) + _temper_nllr(measured.miss_nllrs[frame], novelty)
                    copy_into(predicted, child)
                    radius = motion.radius_per_deviation * np.sqrt(predicted[state.POSE_VARIANCE])
                    child[state.RADIUS] = max(track[state.RADIUS], radius)
                else:
                    at = frame, candidate
                    is_same_instance = measured.instances[at] == track[LABEL]
                    is_same_category = track[CATEGORY] >= 0 and measured.categories[at] == track[CATEGORY]
                    is_match = is_same_instance or (is_same_category and (is_new or measured.is_category_level[frame]))
                    if measured.candidate_nllrs[at] == np.inf or not is_match:
                        continue
                    variance = _convert_to_variance(measured.radii[at], motion)
                    total_variance = predicted[state.POSE_VARIANCE] + variance
                    symmetry = measured.symmetries[at]
                    angle = compute_log_map(predicted[POSE:], measured.poses[at], symmetry, motion, innovation)
                    pose_cost = angle**2 / total_variance + motion.angle_count * np.log(total_variance)
                    nllr = measured.candidate_nllrs[at] + (0.0 if is_same_instance or is_new else 1.0)
                    cost = base_cost + _TEMPERING / 2 * pose_cost + _temper_nllr(nllr, novelty)
                    if cost > _MAX_COST:
                        continue
                    copy_into(predicted, child)
                    # A candidate does not move while the view stays within its radius, so such frames count as one.
                    repeat_count = min(max(2 * measured.radii[at] / (speed + 1e-9), 1.0), _MAX_CORRELATED_FRAMES)
                    update_state(child, innovation, repeat_count * variance)
                    child[state.RADIUS] = measured.radii[at]
                    if is_new or (is_same_instance and not measured.is_category_level[frame]):
                        child[state.SYMMETRY] = symmetry
                        child[state.CAPTURE] = track[state.CAPTURE] if is_new else measured.captures[at]
                child[COST] = track[COST] + cost + absence_cost
                min_cost = min(min_cost, cost)
                count += 1
    return count, min_cost


@compile_kernel
def _start_tracks(
    beam: Floats, measured: Measurements, frame: int, novelty: float, min_cost: float, motion: MotionModel, out: Floats
) -> int:
    """Write the LOST track into `out`, then a trained and a new instance for each candidate. Return their count."""
    loss_cost = birth_cost = 0.0 if beam[0, COST] == np.inf else np.inf  # An empty beam starts any track at no cost.
    loss_parent = birth_parent = 0
    for parent in range(len(beam)):
        is_lost = beam[parent, LABEL] == LOST
        cost = beam[parent, COST] + (0.0 if is_lost else _LOSS_COST)
        if (is_lost or motion.can_change) and cost < loss_cost:
            loss_cost, loss_parent = cost, parent
        cost = beam[parent, COST] + (_BIRTH_COST if is_lost else _JUMP_COST)
        if motion.can_change and cost < birth_cost:
            birth_cost, birth_parent = cost, parent
    presence, absence = max(measured.presence[frame], 0.0), max(-measured.presence[frame], 0.0)
    lost = _initialise_track(out[0], LOST, loss_parent, measured.familiarity[frame])
    # It pays `min_cost` like the best track, so that only the presence evidence decides between them.
    lost[COST] = loss_cost + min_cost + _TEMPERING * presence + _PRESENCE_PENALTY * max(presence - _WEAK_EVIDENCE, 0.0)
    lost[CATEGORY] = -1
    lost[POSE] = 1
    count = 1
    for candidate in range(measured.poses.shape[1]):
        at = frame, candidate
        for column, label in enumerate((measured.instances[at], LOST - 1 - measured.categories[at])):
            if label == LOST:  # The candidate has no instance, or no category.
                continue
            cost = _temper_nllr(measured.label_nllrs[frame, column], novelty)
            cost += _temper_nllr(measured.candidate_nllrs[at], novelty)
            track = _initialise_track(out[count], label, birth_parent, measured.familiarity[frame])
            track[COST] = birth_cost + cost + _compute_diffuse_cost(motion) + _TEMPERING * absence
            track[CATEGORY] = measured.categories[at]
            track[state.CAPTURE] = measured.captures[at]
            track[state.SYMMETRY] = measured.symmetries[at]
            track[state.RADIUS] = measured.radii[at]
            track[state.POSE_VARIANCE] = _convert_to_variance(measured.radii[at], motion)
            copy_into(measured.poses[at], track[POSE:VELOCITY])
            count += 1
    return count


@compile_kernel
def _initialise_track(track: Floats, label: int, parent: int, familiarity: float) -> Floats:
    for column in range(len(track)):
        track[column] = 0
    track[LABEL] = label
    track[state.PARENT] = parent
    track[state.FAMILIARITY] = familiarity
    track[state.SPEED_VARIANCE] = -1
    return track


@compile_kernel
def _is_similar(first: Floats, second: Floats, motion: MotionModel, scratch: Floats) -> bool:
    if first[LABEL] != second[LABEL]:
        return False
    angle = compute_log_map(first[POSE:], second[POSE:], int(first[state.SYMMETRY]), motion, scratch)
    return angle * motion.cover < _MERGE_ANGLE


@compile_kernel
def _prune_tracks(tracks: Floats, motion: MotionModel, beam: Floats) -> None:
    """Fill `beam` with the best `tracks` that differ in label, pose or mode. Its last row is reserved for LOST."""
    scratch = np.empty(4)
    count = 0
    min_cost = 0.0
    has_lost = False
    while count < len(beam):
        best_row = 0
        for row in range(len(tracks)):
            best_row = row if tracks[row, COST] < tracks[best_row, COST] else best_row
        best = tracks[best_row]
        min_cost = best[COST] if count == 0 else min_cost
        if not best[COST] < min_cost + _MAX_COST:
            break
        is_pruned = count == len(beam) - 1 and not has_lost and best[LABEL] != LOST
        for kept in beam[:count]:
            is_pruned = is_pruned or (kept[state.MODE] == best[state.MODE] and _is_similar(kept, best, motion, scratch))
        if not is_pruned:
            copy_into(best, beam[count])
            beam[count, COST] -= min_cost
            has_lost = has_lost or best[LABEL] == LOST
            count += 1
        best[COST] = np.inf
    for row in range(count, len(beam)):
        beam[row, COST] = np.inf


@compile_kernel
def pool_track_weights(history: Floats, motion_fields: tuple) -> Floats:
    """Return each track's unnormalised probability at each frame, with similar tracks merged into the first."""
    motion = MotionModel(*motion_fields)
    weights = np.zeros(history.shape[:2])
    scratch = np.empty(4)
    for frame, beam in enumerate(history):
        for row in range(len(beam)):
            if beam[row, COST] < np.inf:
                for first in range(row + 1):
                    if first == row or (weights[frame, first] and _is_similar(beam[first], beam[row], motion, scratch)):
                        weights[frame, first] += np.exp(-beam[row, COST])
                        break
    return weights
