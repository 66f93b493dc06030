"""Constraints from the object's outline: along each contour point's normal, the most probable boundary.

The search lines are those of Stoiber et al., Iterative Corresponding Geometry (2022). A boundary is where the object's
colours end and the image has an edge. Points that something hides count less.
"""

import math

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.jit import compile_kernel
from viewfold.refinement.measurement import Measurement, sample_channel, sample_visibility
from viewfold.refinement.solver import project_point, rotate_vector, write_line_constraint

_SAMPLE_COUNT = 12  # Along a line, one step apart. Boundary n lies between samples n - 1 and n.
_MIDDLE = _SAMPLE_COUNT // 2
_REGION_WEIGHT, _EDGE_WEIGHT, _PRIOR_STD_STEPS = 3.0, 1.5, 3.0  # The terms of a boundary's log probability.
_EDGE_NOISE, _WEAK_EDGE, _STRONG_EDGE = 5.0, 10.0, 20.0  # In linear 8-bit levels.
_MIN_WEIGHT = 0.05  # Of a hidden point, and of an edge between two parts of one region.
_STD_STEPS = 0.8


@compile_kernel
def add_contour_constraints(
    contour: Floats, measurement: Measurement, pose: Floats, step_px: float, stride: int, constraints: Floats
) -> tuple[int, float, float, float]:
    """Return the number of constraints, and three means over the contour, each at most 1.

    They are its contrast of regions, its edge strength, and the weight of the boundaries that lie on it.
    """
    samples = np.zeros((_SAMPLE_COUNT, 4))
    regions, edges, scores = np.zeros(_SAMPLE_COUNT), np.zeros(_SAMPLE_COUNT), np.zeros(_SAMPLE_COUNT)
    focal_px, half_cell = measurement.focal_px, 0.5 / measurement.cells.focal_cells
    count, region_sum, edge_sum, inlier_sum = 0, 0.0, 0.0, 0.0
    for index in range(0, len(contour), stride):
        point = contour[index]
        x, y, _ = project_point(pose, point)
        if max(abs(x), abs(y)) * focal_px > len(measurement.pixels) / 2 - step_px * _MIDDLE / 2:
            continue
        normal_x, normal_y, _ = rotate_vector(pose, point[3], point[4], point[5])
        length = math.sqrt(normal_x**2 + normal_y**2 + 1e-9)
        normal_x, normal_y = normal_x / length, normal_y / length
        for sample in range(_SAMPLE_COUNT):
            offset_px = (sample - _MIDDLE + 0.5) * step_px
            sample_x, sample_y = x * focal_px + normal_x * offset_px, y * focal_px + normal_y * offset_px
            for channel in range(4):
                samples[sample, channel] = sample_channel(measurement.pixels, sample_x, sample_y, channel)
        best = _score_boundaries(samples, regions, edges, scores)
        region_sum += regions[_MIDDLE]
        edge_sum += edges[_MIDDLE] / (edges[_MIDDLE] + _STRONG_EDGE)
        if best == 2 or best == _SAMPLE_COUNT - 2:  # The peak may lie beyond the line.
            continue
        offset_steps = best - _MIDDLE + _interpolate_peak(scores[best - 1], scores[best], scores[best + 1])
        visibility = sample_visibility(measurement.cells, x - normal_x * half_cell, y - normal_y * half_cell)
        weight = edges[best] / (edges[best] + _WEAK_EDGE)
        weight *= (2 * _MIN_WEIGHT + max(regions[best], 0.0)) * (_MIN_WEIGHT + visibility)
        inlier_sum += weight / (1 + offset_steps**2) ** 2
        gain, offset = focal_px / (step_px * _STD_STEPS), offset_steps * step_px / focal_px
        gains = gain * normal_x, gain * normal_y
        write_line_constraint(
            constraints[count], point, gains, x + normal_x * offset, y + normal_y * offset, weight * stride
        )
        count += 1
    fraction = stride / len(contour)
    return count, region_sum * fraction, edge_sum * fraction, inlier_sum * fraction


@compile_kernel
def _score_boundaries(samples: Floats, regions: Floats, edges: Floats, scores: Floats) -> int:
    """Fill in each boundary's contrast of regions, edge strength and log likelihood. Return the most probable one."""
    best, best_posterior = _MIDDLE, -np.inf
    for boundary in range(2, _SAMPLE_COUNT - 1):
        squared_change = 0.0
        for channel in range(3):
            squared_change += (samples[boundary, channel] - samples[boundary - 1, channel]) ** 2
        edges[boundary] = math.sqrt(squared_change)
        near = samples[boundary - 1, 3] + samples[boundary - 2, 3] - samples[boundary, 3] - samples[boundary + 1, 3]
        far = samples[max(boundary - 3, 0), 3] - samples[min(boundary + 2, _SAMPLE_COUNT - 1), 3]
        regions[boundary] = (near + far / 2) / 2.5
        log_edge = math.log(np.float32(edges[boundary] + _EDGE_NOISE))
        scores[boundary] = _REGION_WEIGHT * regions[boundary] + _EDGE_WEIGHT * log_edge
        posterior = scores[boundary] - ((boundary - _MIDDLE) / _PRIOR_STD_STEPS) ** 2 / 2
        if posterior > best_posterior:
            best, best_posterior = boundary, posterior
        scores[boundary] += log_edge  # For the sub-pixel position, edges are less biased than histograms.
    return best


@compile_kernel
def _interpolate_peak(before: float, peak: float, after: float) -> float:
    curvature = 2 * peak - before - after
    return min(max((after - before) / (2 * curvature), -1.0), 1.0) if curvature > 1e-6 else 0.0
