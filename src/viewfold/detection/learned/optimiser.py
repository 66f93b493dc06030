"""The elementwise steps of training, which NumPy would take several passes over memory for."""

from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.jit import compile_kernel

_MEAN_DECAY, _VARIANCE_DECAY = 0.9, 0.999
_NEGLIGIBLE_GRADIENT = 1e-15  # Added to each, so that the moments of an inactive unit never become denormal.
_WEIGHT_DECAY, _EPSILON = 0.05, 1e-9


class NumbaOptimiser:
    """It updates `parameters` in place. The other arguments are those of `_gather_inputs`."""

    def __init__(self, parameters: list[Any], inputs: Any, means: Any, gains: Any, dropout_gains: Any) -> None:
        self._parameters = [array.reshape(-1) for array in parameters]
        self._moments = [np.zeros((2, len(array)), np.float32) for array in self._parameters]
        self._inputs, self._scaling = inputs, (means, gains, dropout_gains)
        self._step = 0

    def gather_inputs(self, rows: Ints, starts: Ints) -> Floats:
        batch = np.empty((len(rows), self._inputs.shape[1]), np.float32)
        _gather_inputs(self._inputs, rows, *self._scaling, starts, batch)
        return batch

    def update_parameters(self, gradients: list[Floats], rate: float) -> None:
        self._step += 1
        for parameter, gradient, moments in zip(self._parameters, gradients, self._moments, strict=True):
            _step_adamw(parameter, gradient.reshape(-1), moments, self._step, rate, _WEIGHT_DECAY)


class TorchOptimiser:
    """The same, for tensors on a device."""

    def __init__(self, parameters: list[Any], inputs: Any, means: Any, gains: Any, dropout_gains: Any) -> None:
        import torch

        self._parameters = parameters
        self._adamw = torch.optim.AdamW(parameters, eps=_EPSILON, weight_decay=_WEIGHT_DECAY, fused=True)
        self._inputs, self._means, self._gains = inputs, means, gains
        self._windows = dropout_gains.unfold(0, inputs.shape[1], 1)

    def gather_inputs(self, rows: Any, starts: Any) -> Any:
        return (self._inputs[rows] - self._means) * self._gains * self._windows[starts]

    def update_parameters(self, gradients: list[Any], rate: float) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        self._adamw.param_groups[0]["lr"] = rate
        self._adamw.step()


@compile_kernel
def _gather_inputs(
    inputs: Floats, rows: Ints, means: Floats, gains: Floats, dropout_gains: Floats, starts: Ints, batch: Floats
) -> None:
    """Fill `batch` with standardised rows of `inputs`, each multiplied by a window of `dropout_gains`."""
    for index in range(len(rows)):
        source, window, target = inputs[rows[index]], dropout_gains[starts[index] :], batch[index]
        for column in range(len(target)):
            target[column] = (source[column] - means[column]) * gains[column] * window[column]


@compile_kernel
def _step_adamw(parameters: Floats, gradients: Floats, moments: Floats, step: int, rate: float, decay: float) -> None:
    """Update `parameters` and `moments` in place (Loshchilov and Hutter, 2019). step: from 1."""
    mean_rate, variance_rate = np.float32(1 - _MEAN_DECAY), np.float32(1 - _VARIANCE_DECAY)
    step_size = np.float32(rate * (1 - _VARIANCE_DECAY**step) ** 0.5 / (1 - _MEAN_DECAY**step))
    shrinkage, epsilon = np.float32(1 - rate * decay), np.float32(_EPSILON)
    means, variances = moments[0], moments[1]
    for index in range(len(parameters)):
        gradient = gradients[index] + np.float32(_NEGLIGIBLE_GRADIENT)
        means[index] += mean_rate * (gradient - means[index])
        variances[index] += variance_rate * (gradient * gradient - variances[index])
        update = step_size * means[index] / (np.sqrt(variances[index]) + epsilon)
        parameters[index] = shrinkage * parameters[index] - update
