"""Run the backbone's ONNX graph with PyTorch, on any of its devices. It needs the extra `deep`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
from torch.nn import functional

from viewfold.core.arrays import Floats, Pixels


def _dequantise(levels: Any, scale: Any, zero: Any, axis: int = 0) -> Any:
    if scale.ndim:  # One for each index of the first axis.
        scale, zero = (each.reshape(-1, *[1] * (levels.ndim - 1)) for each in (scale, zero))
    return (levels.float() - zero) * scale


# Each takes its node's inputs, and its attributes by their names in ONNX.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": lambda tensor, kernel_shape, strides: functional.avg_pool2d(tensor, kernel_shape, strides),
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Conv": lambda tensor, kernel, bias, strides, pads: functional.conv2d(tensor, kernel, bias, strides, pads[:2]),
    "DequantizeLinear": _dequantise,
    "Flatten": lambda tensor: tensor.flatten(1),
    "MaxPool": lambda tensor, kernel_shape, strides, pads: functional.max_pool2d(
        tensor, kernel_shape, strides, pads[:2]
    ),
    "Relu": torch.relu,
    "Transpose": lambda tensor, perm: tensor.permute(perm),
}


class TorchSession:
    """As ONNX Runtime's session. Activations are rounded to the same 8-bit levels, so the features nearly agree."""

    def __init__(self, content: bytes, device: str) -> None:
        graph = onnx.load_from_string(content).graph
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        self._device = device
        self._output = graph.output[0].name
        self._constants = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        self._steps: list[tuple[Callable[..., Any], list[str], str]] = []
        unrounded: dict[str, str] = {}  # The input of each QuantizeLinear, by its output.
        for node in graph.node:
            inputs, [output] = list(node.input), node.output
            function: Callable[..., Any]
            if node.op_type == "QuantizeLinear":
                unrounded[output] = inputs[0]
                continue
            if inputs[0] in unrounded:  # One kernel does both steps.
                limits = {"scale": arrays[inputs[1]].item(), "zero_point": arrays[inputs[2]].item()}
                function = partial(torch.fake_quantize_per_tensor_affine, **limits, quant_min=0, quant_max=255)
                inputs = [unrounded[inputs[0]]]
            elif node.op_type == "Resize":
                function = partial(functional.interpolate, scale_factor=arrays[inputs[2]][-1].item(), mode="bilinear")
                inputs = inputs[:1]
            else:
                attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
                function = partial(_OPERATORS[node.op_type], **attributes)
            if self._constants.keys() >= set(inputs):
                self._constants[output] = function(*map(self._constants.get, inputs))
            else:
                self._steps.append((function, inputs, output))

    def run(self, _outputs: None, feeds: dict[str, Pixels]) -> list[Floats]:
        with torch.inference_mode():
            tensors = self._constants | {name: torch.tensor(each, device=self._device) for name, each in feeds.items()}
            for function, inputs, output in self._steps:
                tensors[output] = function(*map(tensors.get, inputs))
            return [tensors[self._output].contiguous().cpu().numpy()]
