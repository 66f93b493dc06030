"""ResNet-18 (He et al., 2016) up to stride 16, as an ONNX graph in floating point or in 8-bit integers."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from viewfold.core.arrays import Floats

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PIXEL_ZERO, _PIXEL_SCALE = 116, 1 / 58  # For all channels, so that the image itself is the first integer tensor.
_BATCH_NORM_EPSILON = 1e-5
_MAX_WEIGHT_LEVEL = 63  # With 7 bits no sum saturates on AVX2, so every CPU gives the same features.
_OPSET, _IR_VERSION = 18, 9


class Stage(IntEnum):
    """The normalised image, then the output of each layer of two residual blocks."""

    IMAGE = 0
    LAYER1 = 1
    LAYER2 = 2
    LAYER3 = 3


STRIDES = (1, 4, 8, 16)
CHANNEL_COUNTS = (3, 64, 128, 256)


class Convolution(NamedTuple):
    name: str  # In timm's checkpoint, as is `batch_norm`.
    batch_norm: str
    shape: tuple[int, int, int, int]


def list_convolutions() -> Iterator[Convolution]:
    """Yield them in the order in which the graph applies them."""
    input_count = CHANNEL_COUNTS[Stage.LAYER1]
    yield Convolution("conv1", "bn1", (input_count, 3, 7, 7))
    for layer, count in enumerate(CHANNEL_COUNTS[1:], 1):
        for block in (f"layer{layer}.0", f"layer{layer}.1"):
            yield Convolution(f"{block}.conv1", f"{block}.bn1", (count, input_count, 3, 3))
            yield Convolution(f"{block}.conv2", f"{block}.bn2", (count, count, 3, 3))
            if count != input_count:
                yield Convolution(f"{block}.downsample.0", f"{block}.downsample.1", (count, input_count, 1, 1))
            input_count = count


def fold_batch_norm(checkpoint: Mapping[str, Floats], convolution: Convolution) -> tuple[Floats, Floats]:
    """Return the kernel and the bias of one convolution that includes its batch normalisation."""
    kernel, norm = checkpoint[f"{convolution.name}.weight"], convolution.batch_norm
    gains = checkpoint[f"{norm}.weight"] / np.sqrt(checkpoint[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
    return kernel * gains[:, None, None, None], checkpoint[f"{norm}.bias"] - gains * checkpoint[f"{norm}.running_mean"]


def fold_input_normalisation(kernel: Floats, bias: Floats) -> tuple[Floats, Floats]:
    """Return the first convolution for the graph's input scale, in place of ImageNet's mean and deviation."""
    mean, deviation = 255 * np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)[..., None, None]
    return kernel / (deviation * _PIXEL_SCALE), bias + (kernel * (_PIXEL_ZERO - mean) / deviation).sum(axis=(1, 2, 3))


class GraphBuilder:
    """Methods take and return the names of tensors. The input, "images", is (n, height, width, 3) in uint8."""

    def __init__(self, kernels: Sequence[Floats], biases: Sequence[Floats], ranges: Floats | None = None) -> None:
        """ranges: the minimum and maximum of each of `activations`, to quantise them. None keeps floating point."""
        import onnx

        self.activations: list[str] = []
        self._onnx = onnx
        self._parameters = zip(kernels, biases, strict=True)
        self._ranges = ranges
        self._scales: dict[str, float] = {}  # Of each quantised tensor.
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_stages(self) -> list[str]:
        """Return the output of each stage: (n, channel_count, height, width)."""
        channels = self.add_node("Transpose", "images", perm=[0, 3, 1, 2])
        parameters = self.add_constant(_PIXEL_SCALE), self.add_constant(_PIXEL_ZERO, np.uint8)
        outputs = [self.add_node("DequantizeLinear", channels, *parameters)]
        if self._ranges is not None:
            self._scales[outputs[0]] = _PIXEL_SCALE
        tensor = self._quantise(self.add_node("Relu", self._add_convolution(outputs[0], 2)))
        tensor = self.add_node("MaxPool", tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        tensor = self._quantise(tensor)
        for stride in (1, 2, 2):
            tensor = self._add_block(self._add_block(tensor, stride), 1)
            outputs.append(tensor)
        return outputs

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"tensor{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(values).astype(dtype), name))
        return name

    def serialise(self, outputs: Sequence[str]) -> bytes:
        helper, types = self._onnx.helper, self._onnx.TensorProto
        inputs = [helper.make_tensor_value_info("images", types.UINT8, ["n", "height", "width", 3])]
        results = [helper.make_tensor_value_info(output, types.FLOAT, None) for output in outputs]
        graph = helper.make_graph(self._nodes, "resnet", inputs, results, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return model.SerializeToString()

    def _add_block(self, tensor: str, stride: int) -> str:
        branch = self._quantise(self.add_node("Relu", self._add_convolution(tensor, stride)))
        branch = self._quantise(self._add_convolution(branch, 1))
        shortcut = tensor if stride == 1 else self._quantise(self._add_convolution(tensor, stride))
        return self._quantise(self.add_node("Relu", self.add_node("Add", branch, shortcut)))

    def _add_convolution(self, tensor: str, stride: int) -> str:
        kernel, bias = next(self._parameters)
        if tensor in self._scales:
            scales = np.abs(kernel).max(axis=(1, 2, 3)).astype(np.float32).clip(1e-5) / _MAX_WEIGHT_LEVEL
            kernel_name = self._add_integers(kernel / scales[:, None, None, None], scales, np.int8)
            bias_scales = scales * self._scales[tensor]
            bias_name = self._add_integers(bias / bias_scales, bias_scales, np.int32)
        else:
            kernel_name, bias_name = self.add_constant(kernel), self.add_constant(bias)
        return self.add_node(
            "Conv", tensor, kernel_name, bias_name, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4
        )

    def _add_integers(self, levels: Floats, scales: Floats, dtype: DTypeLike) -> str:
        """Add a constant that has a scale for each index of its first axis."""
        inputs = (
            self.add_constant(np.rint(levels), dtype),
            self.add_constant(scales),
            self.add_constant(0 * scales, dtype),
        )
        return self.add_node("DequantizeLinear", *inputs, axis=0)

    def _quantise(self, tensor: str) -> str:
        """ONNX Runtime fuses each pair of these nodes with its neighbours into integer operators."""
        self.activations.append(tensor)
        if self._ranges is None:
            return tensor
        low, high = self._ranges[len(self.activations) - 1].tolist()
        scale = (high - low) / 255
        parameters = self.add_constant(scale), self.add_constant(round(-low / scale), np.uint8)
        output = self.add_node("DequantizeLinear", self.add_node("QuantizeLinear", tensor, *parameters), *parameters)
        self._scales[output] = scale
        return output
