"""A constant-velocity Kalman filter and smoother on unit vectors. It serves every pose space, as each is a sphere."""

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.core.subroutines import copy_into
from viewfold.methods.tracking import state
from viewfold.methods.tracking.state import COVARIANCE, POSE, POSE_VARIANCE, SPEED_VARIANCE, VELOCITY, MotionModel


@compile_kernel
def dot(first: Floats, second: Floats) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2] + first[3] * second[3]


@compile_kernel
def compute_log_map(pose: Floats, target: Floats, symmetry: int, motion: MotionModel, step: Floats) -> float:
    """Write the tangent vector from `pose` to the nearest symmetric copy of `target` into `step`; return its norm."""
    generator = motion.azimuth_generator
    along = across = 0.0
    for i in range(4):
        step[i] = dot(generator[i], target)
    for i in range(4):
        along -= pose[i] * dot(generator[i], step)
        across += pose[i] * step[i]
    angle = np.arctan2(across, along)
    if symmetry:  # For quaternions this also chooses between q and -q.
        period = 2 * np.pi / (symmetry * motion.cover)
        angle = period * np.rint(angle / period)
    second_order = (dot(generator[0], step), dot(generator[1], step), dot(generator[2], step), dot(generator[3], step))
    for i in range(4):
        step[i] = target[i] + np.sin(angle) * step[i] + (1 - np.cos(angle)) * second_order[i]
    cosine = dot(pose, step)
    for i in range(4):
        step[i] -= cosine * pose[i]
    sine = np.sqrt(dot(step, step))
    length = np.arctan2(sine, cosine)
    for i in range(4):
        step[i] *= length / (sine + 1e-30)
    return length


@compile_kernel
def _apply_exp_map(track: Floats, step: Floats, factor: float) -> None:
    """Move the pose by `factor * step` along a geodesic, and transport the velocity, which `step` may alias."""
    length = np.sqrt(dot(step, step)) + 1e-30
    sine, cosine = np.sin(factor * length), np.cos(factor * length)
    along = dot(track[VELOCITY:], step) / length
    for i in range(4):
        direction = step[i] / length
        pose = track[POSE + i]
        track[POSE + i] = cosine * pose + sine * direction
        track[VELOCITY + i] += along * ((cosine - 1) * direction - sine * pose)
    scale = 1 / np.sqrt(dot(track[POSE:], track[POSE:]))  # Renormalise, or rounding errors would accumulate.
    radial = dot(track[POSE:], track[VELOCITY:])
    for i in range(4):
        track[POSE + i] *= scale
        track[VELOCITY + i] -= radial * track[POSE + i]


@compile_kernel
def predict_state(track: Floats, interval: Floats, mode: int, motion: MotionModel) -> None:
    time, median_time = interval[0], interval[1]
    if track[SPEED_VARIANCE] < 0:
        track[SPEED_VARIANCE] = (motion.initial_speed / median_time) ** 2
    _apply_exp_map(track, track[VELOCITY:], time)
    frame_count = time / median_time if time else 1.0  # A coarse clock gives several frames the same timestamp.
    pose_noise = motion.modes[mode, 0] ** 2 * frame_count
    diffusion = (motion.modes[mode, 1] / median_time) ** 2 * frame_count
    track[POSE_VARIANCE] += time * (2 * track[COVARIANCE] + time * (track[SPEED_VARIANCE] + diffusion / 3)) + pose_noise
    track[COVARIANCE] += time * (track[SPEED_VARIANCE] + diffusion / 2)
    track[SPEED_VARIANCE] += diffusion
    track[state.MODE] = mode


@compile_kernel
def update_state(track: Floats, innovation: Floats, measurement_variance: float) -> None:
    innovation_variance = track[POSE_VARIANCE] + measurement_variance
    pose_gain, speed_gain = track[POSE_VARIANCE] / innovation_variance, track[COVARIANCE] / innovation_variance
    for i in range(4):
        track[VELOCITY + i] += speed_gain * innovation[i]
    _apply_exp_map(track, innovation, pose_gain)
    track[SPEED_VARIANCE] = max(track[SPEED_VARIANCE] - speed_gain * track[COVARIANCE], 0.0)
    track[COVARIANCE] *= 1 - pose_gain
    track[POSE_VARIANCE] *= 1 - pose_gain


@compile_kernel
def smooth_path(path: Floats, intervals: Floats, motion: MotionModel) -> None:
    """Run the Rauch-Tung-Striebel backward pass over one track's frames, in place."""
    predicted = np.empty(path.shape[1])
    step, speed_step = np.empty(4), np.empty(4)
    for frame in range(len(path) - 2, -1, -1):
        track, smoothed = path[frame], path[frame + 1]
        time, median_time = intervals[frame + 1]
        if smoothed[state.AGE] == 0:
            continue
        copy_into(track, predicted)
        predict_state(predicted, intervals[frame + 1], int(smoothed[state.MODE]), motion)
        # The gain is [[p, q], [r, s]] @ inv([[a, b], [b, c]]): the cross-covariance over the predicted covariance.
        a, b, c = predicted[POSE_VARIANCE], predicted[COVARIANCE], predicted[SPEED_VARIANCE] + 1e-18
        s = track[SPEED_VARIANCE] if track[SPEED_VARIANCE] >= 0 else (motion.initial_speed / median_time) ** 2
        p, q, r = track[POSE_VARIANCE] + time * track[COVARIANCE], track[COVARIANCE], track[COVARIANCE] + time * s
        determinant = a * c - b * b
        compute_log_map(predicted[POSE:], smoothed[POSE:], 1, motion, step)
        copy_into(smoothed[VELOCITY:], speed_step)
        _transport_vector(speed_step, smoothed[POSE:], predicted[POSE:])
        for i in range(4):
            speed_step[i] -= predicted[VELOCITY + i]
        _transport_vector(step, predicted[POSE:], track[POSE:])
        _transport_vector(speed_step, predicted[POSE:], track[POSE:])
        for i in range(4):
            pose_term = (c * step[i] - b * speed_step[i]) / determinant
            speed_term = (a * speed_step[i] - b * step[i]) / determinant
            step[i] = p * pose_term + q * speed_term
            track[VELOCITY + i] += r * pose_term + s * speed_term
        _apply_exp_map(track, step, 1.0)


@compile_kernel
def _transport_vector(vector: Floats, source: Floats, target: Floats) -> None:
    radial = dot(vector, source)
    for i in range(4):
        vector[i] -= radial * source[i]
    factor = dot(vector, target) / (1 + dot(source, target) + 1e-9)
    for i in range(4):
        vector[i] -= factor * (source[i] + target[i])
