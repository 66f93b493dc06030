"""The one score: a sign-constrained multinomial logistic regression over a query's hypotheses and "none of them".

A branch's log odds are linear in the measurements, and its hypotheses share them in proportion to energy ** -sharpness.
That is a Student-t likelihood, so each query sets its own noise level.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from viewfold.core.arrays import Floats, compute_sigmoid
from viewfold.methods.default.branch_id import AUGMENTED, CATEGORY, CLEAN, BranchId
from viewfold.methods.default.evidence import Evidence, Measurement

AMBIGUITY = len(Measurement)  # One more input of each branch: how close its best hypothesis of another label comes.
SIGNS: dict[BranchId, dict[int, int]] = {
    CLEAN: {
        Measurement.CLEAN_RESIDUAL: -1,
        Measurement.RELATIVE_RESIDUAL: -1,
        Measurement.INLIER_DEFICIT: -1,
    },
    AUGMENTED: {
        Measurement.AUGMENTED_RESIDUAL: -1,
        Measurement.BEST_CELL_RESIDUAL: -1,
        Measurement.INEXACTNESS: -1,
        Measurement.SHAPE_RESIDUAL: -1,
        Measurement.CHROMA_RESIDUAL: -1,
        Measurement.COLOUR_RESIDUAL: -1,
        Measurement.SIZE_RESIDUAL: -1,
        Measurement.TOTAL_RESIDUAL: 1,  # Clutter excuses a poor fit. A look-alike on the training rig has no excuse.
    },
    CATEGORY: {
        Measurement.CATEGORY_RESIDUAL: -1,
        Measurement.AUGMENTED_RESIDUAL: -1,
        Measurement.SHAPE_RESIDUAL: -1,
        AMBIGUITY: -1,
    },
}
"""The inputs of each branch, and the sign of each weight. The signs make the score safe outside its training range."""

_PRIOR_SHARPNESS = 10.0
_COLOUR_QUANTILE = 0.25
_MIN_INPUT_SCALE = 0.05
_BIAS_PRECISION = 1e-3  # The other parameters have a standard normal prior.
MAX_ENERGY = 1e300  # Stands for infinity, where that would give NaN.


@dataclass(frozen=True)
class Score:
    weights: Floats  # (branch_count, input_count)
    biases: Floats
    limits: Floats  # (2, branch_count, input_count). An input with a positive weight is clipped to its training range.
    sharpnesses: Floats
    ceilings: Floats  # As `weights`. No right hypothesis had a worse input, so the regression does not apply above it.
    scales: Floats

    def compute_branch_logits(self, evidence: Evidence) -> Floats:
        """Return (query_count, branch_count): the log odds of a trained instance, or, given none, of a new one."""
        from viewfold.methods.default import score_kernels  # Numba is slow to import.

        inputs = score_kernels.create_inputs(evidence.measurements, evidence.labels, evidence.energies)
        return score_kernels.compute_logits(inputs, self.weights, self.biases, self.limits, self.ceilings, self.scales)

    def compute_log_odds(self, evidence: Evidence, negative_energies: Floats, logits: Floats | None = None) -> Floats:
        """Return (query_count, branch_count, hypothesis_count + 1), against "none of them".

        negative_energies: (query_count, branch_count), of the nearest negative example. It is the last hypothesis.
        logits: the result of `compute_branch_logits`, if the caller has it.
        """
        from viewfold.methods.default import score_kernels

        logits = self.compute_branch_logits(evidence) if logits is None else logits
        return score_kernels.distribute_logits(logits, evidence.energies, negative_energies, self.sharpnesses)

    @classmethod
    def fit(cls, evidence: Evidence, credits: Floats, null_credits: Floats, sample_weights: Floats) -> Self:
        """Maximise the weighted log of each query's expected credit. A measurement that has a NaN gets no weight.

        credits: from 0 to 1, how right each hypothesis is. null_credits: the same for "none of them".
        """
        from scipy.optimize import minimize
        from scipy.special import softmax

        from viewfold.methods.default import score_kernels

        inputs = score_kernels.create_inputs(evidence.measurements, evidence.labels, evidence.energies)
        signs = np.zeros(inputs.shape[1:])
        for branch_id, branch_signs in SIGNS.items():
            signs[branch_id, list(branch_signs)] = list(branch_signs.values())
        signs[np.isnan(inputs).any(axis=0)] = 0
        inputs = np.nan_to_num(inputs)
        limits = np.where(signs > 0, [inputs.min(axis=0), inputs.max(axis=0)], [[[-np.inf]], [[np.inf]]])
        # Many objects share a colour, so a wrong one refutes a hypothesis, but an unusually close one proves nothing.
        limits[0, :, Measurement.COLOUR_RESIDUAL] = np.quantile(
            inputs[..., Measurement.COLOUR_RESIDUAL], _COLOUR_QUANTILE
        )
        inputs = inputs.clip(*limits)
        mean, scale = inputs.mean(axis=0), inputs.std(axis=0) + _MIN_INPUT_SCALE
        design = np.concatenate([(inputs - mean) / scale * signs, np.ones((*inputs.shape[:2], 1))], axis=2)
        # A uniform prior over the captures: with more of them, a chance match is more likely.
        prior_weights = np.zeros_like(signs)
        prior_weights[:CATEGORY, Measurement.LOG_CAPTURE_COUNT] = -1
        offsets = np.where(evidence.energies[..., 0] < np.inf, ((inputs - mean) * prior_weights).sum(axis=2), -np.inf)
        log_energies = np.log(np.minimum(evidence.energies, MAX_ENERGY))
        sample_weights = sample_weights / sample_weights.mean()

        # A row of parameters holds a branch's weights times their signs, its bias, and its log relative sharpness.
        shape = len(signs), signs.shape[1] + 2
        precisions = np.ones(shape)
        precisions[:, -2] = _BIAS_PRECISION

        def compute_loss_and_gradient(flat_parameters: Floats) -> tuple[float, Floats]:
            parameters = flat_parameters.reshape(shape)
            logits = (design * parameters[:, :-1]).sum(axis=2) + offsets
            masses = softmax(np.column_stack([_nest_category(logits), np.zeros(len(logits))]), axis=1)
            sharpnesses = _PRIOR_SHARPNESS * np.exp(parameters[:, -1])
            shares = softmax(-sharpnesses[:, None] * log_energies, axis=2)
            responsibilities = masses[:, :-1, None] * shares * credits
            likelihoods = responsibilities.sum(axis=(1, 2)) + masses[:, -1] * null_credits + 1e-12
            responsibilities /= likelihoods[:, None, None]
            logit_errors = masses[:, :-1] - responsibilities.sum(axis=2)
            logit_errors[:, CATEGORY] += logit_errors[:, :CATEGORY].sum(axis=1) * compute_sigmoid(logits[:, CATEGORY])
            deviations = log_energies - (shares * log_energies).sum(axis=2, keepdims=True)
            sharpness_errors = sharpnesses * (responsibilities * deviations).sum(axis=2)
            errors = np.concatenate([logit_errors[..., None] * design, sharpness_errors[..., None]], axis=2)
            loss = (precisions * parameters**2).sum() / 2 - sample_weights @ np.log(likelihoods)
            return float(loss), (np.tensordot(sample_weights, errors, 1) + precisions * parameters).ravel()

        bounds = ([(0, None)] * signs.shape[1] + [(None, None)] * 2) * len(signs)
        parameters = minimize(compute_loss_and_gradient, np.zeros(shape).ravel(), jac=True, bounds=bounds).x
        parameters = parameters.reshape(shape)
        weights = parameters[:, :-2] * signs / scale + prior_weights
        biases = parameters[:, -2] - (mean * weights).sum(axis=1)
        is_right = (credits.max(axis=2) > null_credits[:, None])[..., None]
        ceilings = np.where((signs < 0) & is_right.any(axis=0), np.where(is_right, inputs, -np.inf).max(axis=0), np.inf)
        return cls(weights, biases, limits, _PRIOR_SHARPNESS * np.exp(parameters[:, -1]), ceilings, scale)


def _nest_category(logits: Floats) -> Floats:
    """Return log odds against "none of them". A good fit to a category must not count against its own instances."""
    nested = logits.copy()
    nested[:, :CATEGORY] += np.logaddexp(0, logits[:, CATEGORY, None])
    return nested
