"""A multilayer perceptron with the outputs of a detection head, and its training by AdamW."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.devices import get_array_module, get_backend, is_torch_device

_HUBER_DELTA = 0.1
_BOX_WEIGHT = 2.0  # Of its loss, against the class's cross-entropy.
_WARM_UP_FRACTION = 0.1
_MIN_RELATIVE_STD = 0.02  # An input that is nearly constant in training must not dominate later.
_STATISTICS_ROW_COUNT = 20_000


class Outputs(NamedTuple):
    sides: Floats  # (row_count, side_count): an encoded box, if the head gives one.
    class_logits: Floats  # (row_count, class_count). Class 0 is the background.


class Samples(NamedTuple):
    """Training rows. Sides count only where the class is not 0."""

    inputs: Floats
    classes: Ints
    sides: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Samples]) -> Samples:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


class Schedule(NamedTuple):
    hidden_sizes: tuple[int, ...]
    epoch_count: int
    batch_size: int
    learning_rate: float
    dropout: float = 0.0  # Of the inputs.


@dataclass(frozen=True, eq=False)
class Perceptron:
    weights: tuple[Floats, ...]  # Each is (input_count, output_count). The first includes the inputs' standardisation.
    biases: tuple[Floats, ...]
    side_count: int

    def __call__(self, inputs: Floats) -> Outputs:
        return self._split_outputs(self._compute_activations(inputs)[-1])

    def compute_gradients(self, samples: Samples) -> list[Floats]:
        """Return the gradient of the mean loss for each of `weights`, then for each of `biases`."""
        *activations, outputs = self._compute_activations(samples.inputs)
        sides, class_logits = self._split_outputs(outputs)
        is_object = (samples.classes > 0)[:, None]
        class_errors = compute_softmax(class_logits)
        xp = get_array_module(outputs)
        class_errors[xp.arange(len(outputs), device=outputs.device), samples.classes] -= 1
        side_errors = ((sides - samples.sides) / _HUBER_DELTA).clip(-1, 1) * _BOX_WEIGHT
        errors = xp.hstack([side_errors * is_object, class_errors]) / len(outputs)
        weight_gradients, bias_gradients = [], []
        for layer in reversed(range(len(self.weights))):
            weight_gradients.append(activations[layer].T @ errors)
            bias_gradients.append(errors.sum(axis=0))
            if layer:
                errors = errors @ self.weights[layer].T
                errors *= activations[layer] > 0
        return [*reversed(weight_gradients), *reversed(bias_gradients)]

    def _compute_activations(self, inputs: Floats) -> list[Floats]:
        activations = [inputs]
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True), 1):
            values = activations[-1] @ weights
            values += biases
            activations.append(_rectify_in_place(values) if layer < len(self.weights) else values)
        return activations

    def _split_outputs(self, outputs: Floats) -> Outputs:
        return Outputs(outputs[:, : self.side_count], outputs[:, self.side_count :])


def _rectify_in_place(values: Any) -> Any:
    return np.maximum(values, 0, out=values) if isinstance(values, np.ndarray) else values.relu_()


def compute_softmax(logits: Floats) -> Floats:
    """Smaller probabilities than exp(-30) are raised, since denormal numbers slow the products that follow."""
    xp = get_array_module(logits)
    masses = xp.exp((logits - xp.amax(logits, -1)[..., None]).clip(min=-30))
    return masses / masses.sum(axis=-1, keepdims=True)


def fit_perceptron(
    samples: Samples,
    class_count: int,
    schedule: Schedule,
    on_epoch: Callable[[int], None] = lambda epoch: None,
    device: str | None = None,
) -> Perceptron:
    """Minimise the cross-entropy of the class and the Huber loss of the box."""
    from viewfold.detection.learned.optimiser import NumbaOptimiser, TorchOptimiser  # Numba is slow to import.

    rng = np.random.default_rng(0)
    row_count, input_count = samples.inputs.shape
    subset = samples.inputs[:: 1 + row_count // _STATISTICS_ROW_COUNT].astype(np.float32)
    means, deviations = subset.mean(axis=0), subset.std(axis=0)
    gains = 1 / (deviations + _MIN_RELATIVE_STD * deviations.mean() + np.float32(1e-9))
    side_count = samples.sides.shape[1]
    sizes = input_count, *schedule.hidden_sizes, side_count + class_count
    weights = [(rng.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32) for shape in pairwise(sizes)]
    biases = [np.zeros(size, np.float32) for size in sizes[1:]]
    backend = get_backend(device)
    parameters = [backend.to_device(array) for array in (*weights, *biases)]
    perceptron = Perceptron(tuple(parameters[: len(weights)]), tuple(parameters[len(weights) :]), side_count)

    batch_size = min(schedule.batch_size, row_count)
    batch_count = row_count // batch_size
    rates = schedule.learning_rate * _create_one_cycle(schedule.epoch_count * batch_count)
    # Each row's dropout mask is a random window of this vector, which is far cheaper than fresh random numbers.
    dropout_gains = (rng.random(16 * input_count) >= schedule.dropout) / np.float32(1 - schedule.dropout)
    inputs, classes, sides, *scaling = map(backend.to_device, (*samples, means, gains, dropout_gains))
    optimiser = (TorchOptimiser if is_torch_device(device) else NumbaOptimiser)(parameters, inputs, *scaling)
    for epoch in range(schedule.epoch_count):
        batches = rng.permutation(row_count)[: batch_count * batch_size].reshape(batch_count, batch_size)
        starts = np.array([rng.integers(len(dropout_gains) - input_count, size=batch_size) for _ in batches])
        pairs = zip(backend.to_device(batches), backend.to_device(starts), strict=True)
        for step, (rows, row_starts) in enumerate(pairs, epoch * batch_count):
            batch = Samples(optimiser.gather_inputs(rows, row_starts), classes[rows], sides[rows])
            optimiser.update_parameters(perceptron.compute_gradients(batch), float(rates[step]))
        on_epoch(epoch + 1)
    weights, biases = (list(map(backend.to_host, arrays)) for arrays in (perceptron.weights, perceptron.biases))
    weights[0] *= gains[:, None]
    biases[0] -= means @ weights[0]
    return Perceptron(tuple(weights), tuple(biases), side_count)


def _create_one_cycle(step_count: int) -> Floats:
    """Return each step's fraction of the learning rate: a linear warm-up, then a cosine decay."""
    fractions = (np.arange(step_count) + 0.5) / step_count
    return np.minimum(fractions / _WARM_UP_FRACTION, 1) * np.cos(fractions * np.pi / 2) ** 2
