"""Array backends for batched work: NumPy, or a PyTorch device. A model file does not store the choice."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from types import MappingProxyType, ModuleType
from typing import Any, cast

import numpy as np

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError, require_extra

UNSAVED = MappingProxyType({"is_saved": False})  # The metadata of a dataclass field that the model file omits.
_precision_lock = threading.Lock()  # The setting is process-wide.


class NumpyBackend:
    """Code that uses only what `xp` offers both here and in `TorchBackend` runs on either."""

    xp: ModuleType = np
    block_element_count = 2**19  # Block sizes, chosen so that intermediate arrays stay in the cache.
    block_query_count = 256

    def to_device(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, array: Any) -> Floats:
        return array

    @contextmanager
    def require_full_precision(self) -> Iterator[None]:
        """Inside the block, matrix products round as float32 does."""
        yield

    def find_smallest(self, rows: Any, count: int) -> tuple[Ints, Floats]:
        """Return the columns and values of each row's `count` smallest entries, unordered, as NumPy arrays."""
        columns = rows.argpartition(count - 1, axis=1)[:, :count].copy()
        return columns, rows[np.arange(len(rows))[:, None], columns]


class TorchBackend(NumpyBackend):
    block_element_count = 2**27
    block_query_count = 4096

    def __init__(self, device: str) -> None:
        import torch

        self.xp = torch
        self.device = device

    def to_device(self, array: np.ndarray) -> Any:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Any) -> Floats:
        return array.cpu().numpy()

    @contextmanager
    def require_full_precision(self) -> Iterator[None]:
        """A program may have turned on TF32 for its own network. That rounds a hundred times more than bounds allow."""
        settings = self.xp.backends.cuda.matmul
        with _precision_lock:
            previous, settings.fp32_precision = settings.fp32_precision, "ieee"
            try:
                yield
            finally:
                settings.fp32_precision = previous

    def find_smallest(self, rows: Any, count: int) -> tuple[Ints, Floats]:
        values, columns = rows.topk(count, dim=1, largest=False, sorted=False)
        return columns.cpu().numpy(), values.cpu().numpy()


def is_torch_device(device: str | None) -> bool:
    """Any but None and "cpu" is one, including "cpu:0"."""
    return device not in (None, "cpu")


def get_backend(device: str | None) -> NumpyBackend:
    return TorchBackend(str(device)) if is_torch_device(device) else NumpyBackend()


def get_array_module(array: Any) -> ModuleType:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def validate_device(device: str | None) -> str | None:
    if device is None or device == "cpu":
        return device
    with require_extra("deep", f"the device {device!r}"):
        import torch
    try:
        torch.ones(1, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # The type depends on the missing backend.
        raise InputError(
            f"the device {device!r} is not available ({str(error).splitlines()[0][:80]}); choose cpu, cuda, cuda:N or "
            "mps. For CUDA, check the driver and run: pip install --force-reinstall torch"
        ) from error
    return str(device)


def move_to_device[Tree](tree: Tree, device: str | None) -> Tree:
    """Return a tree of dataclasses and tuples with every field named `device` set. Unchanged nodes are shared."""
    node: Any = tree
    if isinstance(node, tuple):
        items: Any = tuple(move_to_device(item, device) for item in node)
        return tree if all(new is old for new, old in zip(items, node, strict=True)) else items
    if device is None or not is_dataclass(node) or isinstance(node, type):
        return tree
    values = {field.name: getattr(node, field.name) for field in fields(node) if field.init}
    moved = {name: device if name == "device" else move_to_device(value, device) for name, value in values.items()}
    changes = {name: value for name, value in moved.items() if value is not values[name]}
    return cast(Tree, replace(node, **changes)) if changes else tree
