"""A frozen pretrained network, run by ONNX Runtime or on a PyTorch device. It needs the extra `detect`."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.devices import UNSAVED, is_torch_device
from viewfold.core.errors import InputError, require_extra
from viewfold.features.resnet import (
    STRIDES,
    GraphBuilder,
    Stage,
    fold_batch_norm,
    fold_input_normalisation,
    list_convolutions,
)
from viewfold.imaging.clutter import draw_dead_leaves
from viewfold.imaging.cropping import resize_image

type Pooling = tuple[tuple[Stage, int], ...]  # Stages, each with the side of its pooling window in pixels.

REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
CELL_SIZE_PX = 8
MAX_STRIDE_PX = STRIDES[-1]
_PURPOSE = "the pretrained network of --detect and --features cnn"
_sessions: WeakKeyDictionary[Backbone, dict[object, Any]] = WeakKeyDictionary()
_session_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Backbone:
    """A model file holds the weights, so that it works offline."""

    kernels: tuple[Floats, ...]  # float16, in the order of `list_convolutions`.
    biases: tuple[Floats, ...]
    ranges: Floats  # As `GraphBuilder` takes them.
    device: str | None = field(default=None, metadata=UNSAVED)  # It also trains the heads on this network.

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Floats]) -> Backbone:
        """Fold timm's weights, and measure the range of each activation on sample images, for quantisation."""
        from sklearn.datasets import load_sample_images

        stem, *others = (fold_batch_norm(checkpoint, each) for each in list_convolutions())
        kernels, biases = zip(fold_input_normalisation(*stem), *others, strict=True)
        builder = GraphBuilder(kernels, biases)
        builder.add_stages()
        session = _create_session(builder.serialise(builder.activations), 1)
        clutter = draw_dead_leaves(False)
        images = np.array([resize_image(each, 256, 256) for each in (*load_sample_images().images, clutter)])
        activations = session.run(None, {"images": images})
        ranges = np.array([(min(each.min(), 0), max(each.max(), 1e-3)) for each in activations])
        return cls(tuple(kernel.astype(np.float16) for kernel in kernels), biases, ranges)

    @property
    def max_activation(self) -> float:
        """A bound on the magnitude of every feature."""
        return max(float(np.abs(self.ranges).max()), 3.0) * 1.01

    def compute_cells(self, images: Pixels, thread_count: int = 1) -> Floats:
        """Return every stage at a stride of CELL_SIZE_PX: (n, row_count, column_count, channel_count).

        The sides of `images` must be multiples of MAX_STRIDE_PX.
        """
        return self._run(images, thread_count, _add_cell_output, None)

    def compute_pooled(self, images: Pixels, pooling: Pooling, thread_count: int = 1) -> Floats:
        """Return the mean of each window of each stage: (n, dimension_count). A window's channels are adjacent."""
        return self._run(images, thread_count, _add_pooled_output, pooling)

    def _run(self, images: Pixels, thread_count: int, add_output: Callable[..., str], option: object) -> Floats:
        key = os.getpid(), thread_count, add_output, option  # A forked process lacks the session's threads.
        with _session_lock:
            sessions = _sessions.setdefault(self, {})
            if key not in sessions:
                with require_extra("detect", _PURPOSE):
                    builder = GraphBuilder(self.kernels, self.biases, self.ranges)
                    graph = builder.serialise([add_output(builder, option)])
                    sessions[key] = _create_session(graph, thread_count, self.device)
        return sessions[key].run(None, {"images": np.ascontiguousarray(images)})[0]


@cache
def load_backbone() -> Backbone:
    """Download the weights, unless the hub's cache has them. The hub's client shows a progress bar."""
    with require_extra("detect", _PURPOSE):
        import huggingface_hub
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        path = huggingface_hub.hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION)
    except Exception as error:  # The client raises its HTTP library's errors too, which share no base class.
        raise InputError(
            f"cannot download the weights {REPOSITORY} (47 MB) from the Hugging Face hub ({type(error).__name__}); "
            "connect once, or copy ~/.cache/huggingface from a machine that has them. A saved model needs no network."
        ) from error
    try:
        checkpoint = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{os.path.realpath(path)}: is damaged; delete it, so that it is downloaded again.") from error
    return Backbone.from_checkpoint(checkpoint)


def _create_session(graph: bytes, thread_count: int, device: str | None = None) -> Any:
    if is_torch_device(device):
        from viewfold.features.torch_session import TorchSession

        return TorchSession(graph, str(device))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Spinning threads would take the cores from the steps that follow the network.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _add_cell_output(builder: GraphBuilder, _: None) -> str:
    maps = []
    for stride, tensor in zip(STRIDES, builder.add_stages(), strict=True):
        if stride > CELL_SIZE_PX:
            scales = builder.add_constant(np.array([1, 1, stride / CELL_SIZE_PX, stride / CELL_SIZE_PX]))
            maps.append(builder.add_node("Resize", tensor, "", scales, mode="linear"))
        else:
            maps.append(_add_pooling(builder, tensor, CELL_SIZE_PX // stride))
    return builder.add_node("Transpose", builder.add_node("Concat", *maps, axis=1), perm=[0, 2, 3, 1])


def _add_pooled_output(builder: GraphBuilder, pooling: Pooling) -> str:
    tensors = builder.add_stages()
    maps = [_add_pooling(builder, tensors[stage], window_px // STRIDES[stage]) for stage, window_px in pooling]
    rows = [builder.add_node("Flatten", builder.add_node("Transpose", each, perm=[0, 2, 3, 1])) for each in maps]
    return builder.add_node("Concat", *rows, axis=1)


def _add_pooling(builder: GraphBuilder, tensor: str, side: int) -> str:
    return tensor if side == 1 else builder.add_node("AveragePool", tensor, kernel_shape=[side] * 2, strides=[side] * 2)
