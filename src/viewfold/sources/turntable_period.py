"""Find where a turntable capture repeats itself, by dynamic time warping of its distance matrix against itself.

Distances are those of `turntable_frames.compute_distances`: between nearby views they add up as angles do.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # Loads its submodules on first use, which keeps them out of the start-up of predict.
from numpy.lib.stride_tricks import sliding_window_view

from viewfold.core.arrays import Floats, Ints

_NEAR_FRACTION = 0.25  # Of the distance between unrelated frames: that between views about 15° apart.
_MAX_ADVANCE = 3  # Segments per frame, which limits the ratio of the speeds in two turns.
_MAX_COST = 0.45  # A cost is a frame's offset from the segment that it matches, relative to a step.
_COST_MARGIN = 0.15  # A nearly symmetric object's half turn costs more than its full turn by at least this.


@dataclass(frozen=True)
class LoopClosure:
    """The view at `earlier[i]` recurs one period later at `later[i]`. Both are fractional frame indices.

    The index `frame_count` is the frame that would follow the last.
    """

    earlier: Floats
    later: Floats
    offsets: Floats  # How far each match is from exact, in frames.

    def interpolate_times(self, times: Floats) -> Floats:
        """Return the times of `earlier` and of `later`: (2, match_count). times: (frame_count,)."""
        extended_times = np.append(times, times[-1] + np.median(np.diff(times)))
        return np.interp([self.earlier, self.later], np.arange(len(extended_times)), extended_times)


def find_loop_closure(distances: Floats) -> LoopClosure | None:
    """Return the earliest repeat that matches about as well as the best one. distances: (frame_count, frame_count)."""
    repeats = [(cost, closure) for cost, closure in _find_repeats(distances) if cost < _MAX_COST]
    if not repeats:
        return _extrapolate_closure(distances)
    best_cost = min(cost for cost, _ in repeats)
    closure = next(closure for cost, closure in repeats if cost < best_cost + _COST_MARGIN)
    # The first frame may match the end only because it is the next frame: it is then nearer to one step away than none.
    is_step_short = len(closure.offsets) == 2 and closure.offsets.mean() > 0.5
    return (is_step_short and _extrapolate_closure(distances)) or closure


def _find_repeats(distances: Floats) -> list[tuple[float, LoopClosure]]:
    """Return the mean cost and the matches of each warping path from the first frame to the last, earliest first."""
    last = len(distances) - 1
    steps = np.diagonal(distances, 1)
    # A later turn samples other angles, so frames are matched to the segments between consecutive frames.
    to_start, to_end = distances[:, :-1], distances[:, 1:]
    offsets = np.maximum(to_start + to_end - steps, 0) / 2
    fractions = np.clip((to_start - to_end + steps) / (2 * steps), 0, 1)
    local_steps = scipy.ndimage.median_filter(steps, 5, mode="mirror")
    scales = np.maximum(local_steps, _NEAR_FRACTION * np.median(distances, axis=1)[:-1])
    # A frame recurs only if the frames in between were far from it.
    excursions = np.maximum.accumulate(np.triu(distances), axis=1)[:, :-1]
    costs = _divide_or_infinity(offsets, np.minimum(scales, _NEAR_FRACTION * excursions))
    final_excursions = np.maximum.accumulate(distances[last, ::-1])[-2::-1]
    final_costs = _divide_or_infinity(offsets[last], np.minimum(scales, _NEAR_FRACTION * final_excursions))

    totals, advances = _warp_frames(costs, final_costs)
    repeats = []
    for start in range(1, last):
        if not np.isfinite(totals[start]) or costs[0, start] > costs[0, start - 1 : start + 2].min():
            continue
        segments = [start]
        while (segment := segments[-1] + advances[len(segments) - 1, segments[-1]]) < last:
            segments.append(segment)
        frames = np.arange(len(segments))
        earlier = np.append(frames, frames[-1] + fractions[last, frames[-1]])
        later = np.append(segments + fractions[frames, segments], last)
        matched = np.append(frames, last), np.append(segments, frames[-1])
        closure = LoopClosure(earlier, later, offsets[matched] / local_steps[matched[1]])
        repeats.append((totals[start] / len(earlier), closure))
    return repeats


def _divide_or_infinity(dividends: Floats, divisors: Floats) -> Floats:
    return np.divide(dividends, divisors, out=np.full(dividends.shape, np.inf), where=divisors > 0)


def _warp_frames(costs: Floats, final_costs: Floats) -> tuple[Floats, Ints]:
    """Return the least total cost from frame 0 at each segment, and the best advance from each frame and segment.

    costs: (frame_count, segment_count). A path ends past the last segment, where the last frame matches the segment
    that starts at the path's last frame, at `final_costs`: (segment_count,).
    """
    totals = np.full(costs.shape[1], np.inf)
    advances = np.zeros(costs.shape, int)
    for frame in reversed(range(len(final_costs))):
        options = sliding_window_view(np.append(totals, np.full(_MAX_ADVANCE, final_costs[frame])), _MAX_ADVANCE + 1)
        advances[frame] = options.argmin(axis=1)
        totals = costs[frame] + options.min(axis=1)
    return totals, advances


def _extrapolate_closure(distances: Floats) -> LoopClosure | None:
    """Close a capture that ends about one step short of its first frame, as photos of exactly one turn do."""
    gap = distances[0, -1]
    step = np.mean(np.diagonal(distances, 1)[[0, 1, -2, -1]])
    # A closer pair of an early and a late frame means that the ends overlap, however noisy their repeat is.
    end_count = max(len(distances) // 8, 3)
    corner = np.fliplr(distances)[:end_count, :end_count]
    is_approaching = sum(divmod(int(corner.argmin()), end_count)) <= 1
    if not is_approaching or gap > 1.5 * step or gap > 3 * _NEAR_FRACTION * np.median(distances[0]):
        return None
    return LoopClosure(np.zeros(1), np.array([float(len(distances))]), np.array([abs(gap / step - 1)]))
