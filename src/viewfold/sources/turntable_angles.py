"""Estimate a capture's azimuths. Its period gives their exact scale; its motion tells whether a period is a turn."""

from collections.abc import Sequence

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.sources.turntable_frames import Describer, compute_distances, crop_to_motion, remove_pauses
from viewfold.sources.turntable_motion import Motion, estimate_motion
from viewfold.sources.turntable_period import LoopClosure, find_loop_closure
from viewfold.sources.turntable_speed import Angles, estimate_angles

_MIN_FRAMES = 10
_MIN_CONCLUSIVE_MATCHES = 5  # With fewer matched frames, the stated number of turns overrules a loop closure.
_TURNS_TOLERANCE = 0.2  # Relative to the stated number.
_MAX_TRACKED_RATIO = 1.5  # Between a turn and the tracked angle of a period: halfway to a twofold symmetry.
_HINT = "give the number of turns"


class AmbiguousRotationError(Exception):
    """The message is "problem; remedy". The caller adds the capture's name and an example of the option."""


def estimate_azimuths(
    images: Sequence[Pixels], times: Floats, describe: Describer, turn_count: float | None, is_video: bool
) -> tuple[Ints, Angles]:
    """Return the frames in which the object has moved, and their unwrapped azimuths from 0.

    images: greyscale. times: ascending, in any unit. turn_count: the revolutions that the user states.
    """
    crops = crop_to_motion(images)
    frames, moving_times = remove_pauses(crops, times) if crops else (np.zeros(0, int), times)
    if len(frames) < _MIN_FRAMES:
        return np.arange(len(times)), _space_evenly(times - times[0], turn_count, is_video)
    # Images of several sizes are crops already. Stretched to one size, their outlines match and their details differ.
    is_cropped = len({image.shape for image in images}) > 1
    distances = compute_distances([(images if is_cropped else crops)[frame] for frame in frames], describe)
    closure, period_deg = _resolve_period(find_loop_closure(distances), moving_times, turn_count, is_video)
    angles = estimate_angles(distances, moving_times, closure, period_deg)
    motion = estimate_motion([crops[frame] for frame in frames], angles.values_deg)
    if turn_count is None:
        _check_period_is_turn(motion, angles.values_deg)
    if motion.arcs:
        angles = estimate_angles(distances, moving_times, closure, period_deg, motion.arcs)
    return frames, Angles(motion.direction * angles.values_deg, angles.uncertainty_deg)


def _space_evenly(times: Floats, turn_count: float | None, is_video: bool) -> Angles:
    """Return azimuths that span `turn_count`. Each photo counts as one step: 8 photos of a turn are 45° apart."""
    if turn_count is None:
        problem = f"has fewer than {_MIN_FRAMES} distinct images, too few to estimate angles from"
        raise AmbiguousRotationError(f"{problem}; if they are evenly spaced, {_HINT}")
    span = times[-1] + (0 if is_video or len(times) < 2 else np.median(np.diff(times)))
    return Angles(360 * turn_count * times / (span or 1), 0.0)


def _resolve_period(
    closure: LoopClosure | None, times: Floats, turn_count: float | None, is_video: bool
) -> tuple[LoopClosure, float]:
    """Return the matches that fix the angles' scale, and the degrees that they span."""
    if turn_count is None:
        if closure is None:
            raise AmbiguousRotationError(f"never returns to its first view; record more than a full turn, or {_HINT}")
        return closure, 360
    if closure:
        starts, ends = closure.interpolate_times(times)
        period_count = (times[-1] + np.median(np.diff(times))) / np.median(ends - starts)
        symmetry_order = max(round(period_count / turn_count), 1)
        if abs(period_count / symmetry_order / turn_count - 1) < _TURNS_TOLERANCE:
            return closure, 360 / symmetry_order
        if len(starts) > _MIN_CONCLUSIVE_MATCHES:
            problem = f"its appearance repeats {period_count:.2f} times, which does not fit {turn_count:g} turns"
            raise AmbiguousRotationError(f"{problem}; correct the number, for this capture alone if there are several")
    end = len(times) - 1 if is_video else len(times)
    return LoopClosure(np.zeros(1), np.array([float(end)]), np.zeros(1)), 360 * turn_count


def _check_period_is_turn(motion: Motion, angles_deg: Floats) -> None:
    """angles_deg: on the assumption that a period is a turn."""
    ratio = motion.arcs.angles_deg.sum() / angles_deg[-1] if motion.arcs else None
    if ratio is not None and 1 / _MAX_TRACKED_RATIO < ratio < _MAX_TRACKED_RATIO:
        return
    # A full turn of a symmetric part has two periods or more, so fewer are rejected only if the tracks disagree.
    period_count = (angles_deg[-1] + np.median(np.diff(angles_deg))) / 360
    if period_count > 2 - _TURNS_TOLERANCE:
        problem = f"its appearance repeats {period_count:.1f} times, which may be turns or a symmetric part's sides"
        raise AmbiguousRotationError(f"{problem}; {_HINT}")
    if ratio is not None:
        raise AmbiguousRotationError(f"returns to its first view after what seems {ratio:.1f} turns; {_HINT}")
