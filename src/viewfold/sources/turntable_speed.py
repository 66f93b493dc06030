"""Estimate the angle of each frame, and its uncertainty, by Gaussian process regression of the turntable's speed.

The relative speed between consecutive keyframes is `1 + u`. Three kinds of observation are about linear in `u`:

- The speed integrates to one period between a frame and its recurrence.
- The log of the change in appearance per unit of time is `u`, plus a periodic function of the angle, plus noise.
- So is the log of the speed of the tracked corners, over longer intervals.

The marginal likelihood weighs several priors on `u`, of which one is a constant speed.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy  # Loads its submodules on first use, which keeps them out of the start-up of predict.

from viewfold.core.arrays import Floats
from viewfold.sources.turntable_motion import TrackedArcs
from viewfold.sources.turntable_period import LoopClosure

_COVERAGE = 0.9
_KEYFRAME_STEP_DEG = 8  # Between closer frames, the change in appearance is mostly noise.
_STEADY_PROBABILITY = 0.8
_SPEED_DEVIATIONS = (0.1, 0.4)  # Of `u`, if the speed varies.
_SPEED_CORRELATIONS_DEG = (1, 60)  # Independent steps, and a drift.
_NOISE_RATIO = 2.0  # Of the noise of the appearance to its irregularity: the median of a log-normal prior.
_LOG_NOISE_DEVIATION = 0.25
_HARMONIC_DEVIATION = 0.25  # Of the second harmonic, which elongated objects cause. Others fall as 1 / order.
_ODD_HARMONIC_RATIO = 0.3
_HARMONICS = np.arange(1, 9)
_MIN_TRACK_DEVIATION = 0.15  # A few tracks can fit well, yet say nothing of the sides that have no corners.
_MIN_MATCH_DEVIATION_DEG = 1.5  # Real cameras capture frames at slightly irregular times.


class Angles(NamedTuple):
    values_deg: Floats  # (frame_count,), increasing from 0.
    uncertainty_deg: float  # The radius that holds nine in ten of their errors.


class _Observations(NamedTuple):
    """`values = design @ u + bias * (a periodic function of the angle, with a free mean) + noise`."""

    design: Floats  # (observation_count, interval_count)
    values: Floats
    deviations: Floats  # Of the noise.
    bias: float = 0.0


class _Posterior(NamedTuple):
    log_weight: float
    angles: Floats  # At each knot, in periods.
    deviations: Floats


def estimate_angles(
    distances: Floats, times: Floats, closure: LoopClosure, period_deg: float, arcs: TrackedArcs | None = None
) -> Angles:
    """distances: (frame_count, frame_count). times: ascending from 0. period_deg: the angle that the closure spans."""
    starts, ends = closure.interpolate_times(times)
    period = np.median(ends - starts)
    phases = times / period
    step = np.median(np.diff(phases))
    stride = int(np.clip(round(_KEYFRAME_STEP_DEG / (period_deg * step)), 1, len(times) // 4))
    keyframes = np.append(np.arange(0, len(times) - stride, stride), len(times) - 1)
    knots = np.append(phases[keyframes], phases[-1] + step)

    # Nearby matches have correlated errors, so they are subsampled as the frames are.
    spans = _compute_overlaps(starts[::stride] / period, ends[::stride] / period, knots)
    span_deviations = np.hypot(step * closure.offsets[::stride], _MIN_MATCH_DEVIATION_DEG / period_deg)
    observations = [
        _observe_appearance(distances[np.ix_(keyframes, keyframes)], knots),
        _Observations(spans, 1 - spans.sum(axis=1), span_deviations),
    ]
    if arcs:
        bounds = np.interp(arcs.bounds, np.arange(len(phases)), phases)
        deviation = max(arcs.error, _MIN_TRACK_DEVIATION)
        observations.append(_observe_rates(arcs.angles_deg, bounds, knots, deviation, bias=2 * deviation))

    angles = knots
    for _ in range(2):  # The biases are functions of the angles, which the first pass takes from the times.
        posteriors = _compute_posteriors(observations, np.diff(knots), period_deg * (angles[:-1] + angles[1:]) / 2)
        angles = max(posteriors, key=lambda posterior: posterior.log_weight).angles
    # The posterior is Gaussian, so it can give a slow interval a negative speed.
    values = np.maximum.accumulate(np.interp(phases, knots, angles))
    return Angles(period_deg * values, min(period_deg * _compute_radius(posteriors, angles), 180.0))


def _compute_overlaps(starts: Floats, ends: Floats, knots: Floats) -> Floats:
    """Return how much of each span lies in each interval between knots: (span_count, interval_count)."""
    return np.diff(np.clip(knots, starts[:, None], ends[:, None]))


def _observe_appearance(distances: Floats, knots: Floats) -> _Observations:
    changes = np.diagonal(distances, 1)
    # How far consecutive distances are from adding up hardly depends on the speed, so it measures the noise alone.
    irregularity = np.log((changes[:-1] + changes[1:]) / np.diagonal(distances, 2)).std()
    return _observe_rates(changes, knots[:-1], knots, deviation=_NOISE_RATIO * irregularity, bias=1)


def _observe_rates(changes: Floats, bounds: Floats, knots: Floats, deviation: float, bias: float) -> _Observations:
    """changes: in any unit, from each of `bounds` to the next."""
    durations = np.diff(bounds)
    log_rates = np.log(changes / durations)
    design = _compute_overlaps(bounds[:-1], bounds[1:], knots) / durations[:, None]
    return _Observations(design, log_rates - log_rates.mean(), np.full(len(changes), deviation), bias)


def _compute_posteriors(observations: list[_Observations], durations: Floats, angles_deg: Floats) -> list[_Posterior]:
    """Return one for each prior on the speed. The first observations are of the appearance, and have an unknown noise.

    durations, angles_deg: of each interval, and at its middle.
    """
    design = np.vstack([each.design for each in observations])
    values = np.concatenate([each.values for each in observations])
    deviations = np.concatenate([each.deviations for each in observations])
    is_appearance = np.arange(len(values)) < len(observations[0].values)
    periodic = _compute_periodic_covariance(angles_deg)
    biases = [each.design @ (each.bias**2 * periodic + bool(each.bias)) @ each.design.T for each in observations]
    integration = np.tri(len(durations) + 1, len(durations), -1) * durations

    def factorise_covariance(log_factor: float, signal: Floats) -> Floats:
        noise = deviations * np.exp(log_factor * is_appearance)
        return np.linalg.cholesky(signal + np.diag(noise**2 + 1e-10))

    def compute_cost(log_factor: float, signal: Floats) -> float:
        """Return the negative log of the marginal likelihood times the prior on the noise."""
        cholesky = factorise_covariance(log_factor, signal)
        whitened = scipy.linalg.solve_triangular(cholesky, values, lower=True)
        return (whitened @ whitened + (log_factor / _LOG_NOISE_DEVIATION) ** 2) / 2 + np.log(cholesky.diagonal()).sum()

    posteriors = []
    for probability, prior in _list_speed_priors(angles_deg):
        signal = design @ prior @ design.T + scipy.linalg.block_diag(*biases)
        fit = scipy.optimize.minimize_scalar(compute_cost, bounds=(-2, 2), args=(signal,), options={"xatol": 1e-2})
        cholesky = factorise_covariance(fit.x, signal)
        whitened = scipy.linalg.solve_triangular(cholesky, values, lower=True)
        gains = scipy.linalg.solve_triangular(cholesky, design @ prior @ integration.T, lower=True)
        means = integration.sum(axis=1) + whitened @ gains
        variances = ((integration @ prior) * integration).sum(axis=1) - (gains**2).sum(axis=0)
        posteriors.append(_Posterior(math.log(probability) - fit.fun, means, np.sqrt(np.maximum(variances, 1e-18))))
    return posteriors


def _list_speed_priors(angles_deg: Floats) -> list[tuple[float, Floats]]:
    """Return each prior's probability and its covariance of `u`. The constant term leaves the mean speed free."""
    separations_deg = abs(angles_deg[:, None] - angles_deg)
    variable = [
        1 + deviation**2 * np.exp(-((separations_deg / length_deg) ** 2))
        for deviation, length_deg in product(_SPEED_DEVIATIONS, _SPEED_CORRELATIONS_DEG)
    ]
    probability = (1 - _STEADY_PROBABILITY) / len(variable)
    return [(_STEADY_PROBABILITY, np.ones_like(separations_deg)), *((probability, prior) for prior in variable)]


def _compute_periodic_covariance(angles_deg: Floats) -> Floats:
    """Return the prior covariance of the log of the change in appearance per degree."""
    deviations = 2 * _HARMONIC_DEVIATION / _HARMONICS * np.where(_HARMONICS % 2, _ODD_HARMONIC_RATIO, 1)
    basis = deviations * np.exp(1j * np.radians(angles_deg)[:, None] * _HARMONICS)
    return (basis @ basis.conj().T).real


def _compute_radius(posteriors: list[_Posterior], angles: Floats) -> float:
    """Return the radius around `angles` that holds `_COVERAGE` of the mixture of posteriors, averaged over knots."""
    log_weights, means, deviations = map(np.array, zip(*posteriors, strict=True))
    weights = scipy.special.softmax(log_weights)

    def compute_excess_coverage(radius: float) -> float:
        upper, lower = (scipy.special.ndtr((angles + bound - means) / deviations) for bound in (radius, -radius))
        return float(weights @ (upper - lower).mean(axis=1)) - _COVERAGE

    return float(scipy.optimize.brentq(compute_excess_coverage, 0, 1e3))
