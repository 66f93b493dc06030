"""Evaluate a fitted `Score` in Numba. For one query, NumPy's call overhead would be many times the arithmetic."""

import math

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.jit import compile_kernel, compile_subroutine
from viewfold.core.subroutines import add_logs
from viewfold.methods.default.branch_id import CATEGORY
from viewfold.methods.default.score import MAX_ENERGY
from viewfold.methods.default.tables import MAX_ENERGY_RATIO

_CATEGORY = int(CATEGORY)


@compile_kernel
def create_inputs(measurements: Floats, labels: Ints, energies: Floats) -> Floats:
    """Return (query_count, branch_count, input_count): the measurements, then the branch's `AMBIGUITY`."""
    inputs = np.empty((len(labels), labels.shape[1], measurements.shape[1] + 1))
    for q in range(len(labels)):
        for branch in range(labels.shape[1]):
            for i in range(measurements.shape[1]):
                inputs[q, branch, i] = measurements[q, i]
            competing = np.inf
            for i in range(labels.shape[2]):
                if labels[q, branch, i] != labels[q, branch, 0]:
                    competing = min(competing, energies[q, branch, i])
            ratio = min(energies[q, branch, 0], MAX_ENERGY) / competing
            inputs[q, branch, -1] = math.log(max(ratio, 1 / MAX_ENERGY_RATIO))
    return inputs


@compile_kernel
def compute_logits(
    inputs: Floats, weights: Floats, biases: Floats, limits: Floats, ceilings: Floats, scales: Floats
) -> Floats:
    """The arguments after `inputs` are fields of `Score`."""
    logits = np.empty((len(inputs), inputs.shape[1]))
    for q in range(len(inputs)):
        for branch in range(inputs.shape[1]):
            logit = biases[branch]
            for i in range(inputs.shape[2]):
                value = min(max(inputs[q, branch, i], limits[0, branch, i]), limits[1, branch, i])
                excess = max(value - ceilings[branch, i], 0.0) / scales[branch, i]
                logit += value * weights[branch, i] - excess * excess
            logits[q, branch] = logit
    return logits


@compile_kernel
def distribute_logits(logits: Floats, energies: Floats, negative_energies: Floats, sharpnesses: Floats) -> Floats:
    """Return the log odds of each branch's hypotheses, and then of its negative example."""
    query_count, branch_count, hypothesis_count = energies.shape
    log_odds = np.empty((query_count, branch_count, hypothesis_count + 1))
    for q in range(query_count):
        has_category = branch_count > _CATEGORY and energies[q, _CATEGORY, 0] < np.inf
        for branch in range(branch_count):
            logit = logits[q, branch] if energies[q, branch, 0] < np.inf else -np.inf
            if has_category and branch != _CATEGORY:  # A good fit to a category must not count against its instances.
                logit += add_logs(0.0, logits[q, _CATEGORY])
            row = log_odds[q, branch]
            for i in range(hypothesis_count):
                row[i] = energies[q, branch, i]
            row[-1] = negative_energies[q, branch]
            _convert_to_log_odds(row, logit, sharpnesses[branch])
    return log_odds


@compile_subroutine
def _convert_to_log_odds(energies: Floats, logit: float, sharpness: float) -> None:
    """In place, share out the odds in proportion to energy ** -sharpness."""
    log_total = -np.inf
    for i in range(len(energies)):
        energies[i] = -sharpness * math.log(energies[i]) if energies[i] < np.inf else -np.inf
        log_total = add_logs(log_total, energies[i])
    for i in range(len(energies)):
        if energies[i] > -np.inf:
            energies[i] += logit - log_total
