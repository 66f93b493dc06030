"""DINOv2's tokens, concatenated to the default descriptor. It needs the extra `deep`."""

import math
import os
import threading
import zlib
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.devices import UNSAVED
from viewfold.core.errors import InputError, require_extra
from viewfold.features.base import Block, Descriptor, FeatureFunction
from viewfold.features.descriptors import create_resized_hog_block
from viewfold.features.resnet import IMAGENET_MEAN, IMAGENET_STD

_GRID = 4
_PATCH_DIMENSION_COUNT = 384
_TOKEN_SCALE = 0.15  # Brings the tokens' magnitude close to HOG's.
_inference_lock = threading.Lock()
_networks: dict[tuple[str, str | None], Any] = {}  # By source and resolved commit, so that each is loaded once.


@dataclass(frozen=True)
class Dinov2(Descriptor):
    """The default descriptor, then the class token and a 4x4 grid of patch tokens."""

    name = "dinov2"
    size = 168

    source: str = "facebook/dinov2-small"  # A name on the Hugging Face hub, or a directory.
    revision: str | None = None  # The hub's commit hash.
    checksum: int | None = None  # Of the weights: different ones would silently give wrong answers.
    device: str | None = field(default=None, compare=False, metadata=UNSAVED)  # None: any accelerator, else the CPU.

    @classmethod
    def from_argument(cls, argument: str) -> Self:
        return cls(argument)

    def rebind(self, features: str | FeatureFunction) -> Descriptor | None:
        if not isinstance(features, str) or features.partition(":")[0] != self.name:
            return None
        return replace(Dinov2(features.partition(":")[2] or Dinov2.source).pin_weights(), checksum=self.checksum)

    def pin_weights(self) -> Dinov2:
        source = str(Path(self.source).resolve()) if Path(self.source).is_dir() else self.source
        _, revision, checksum = _load_weights(source, self.revision)
        return replace(self, source=source, revision=revision, checksum=checksum)

    @property
    def blocks(self) -> list[Block]:
        return [create_resized_hog_block(), Block("tokens", self._compute_tokens, is_augmented=False)]

    def _compute_tokens(self, crops: Pixels) -> Floats:
        # On a CPU, torch already uses every core. On an accelerator, the lock only covers enqueuing the work.
        with _inference_lock:
            if self.checksum not in (None, _load_weights(self.source, self.revision)[2]):
                raise InputError(f"{self.source}: contains other weights than the model was fitted with; refit it.")
            tokens = _run_network(_load_network(self.source, self.revision, self.device), crops)
        return tokens.cpu().numpy()


def _run_network(network: Any, crops: Pixels) -> Any:
    """Return pooled tokens on the network's device. Only bytes are uploaded, and no step synchronises."""
    import torch

    with torch.inference_mode():
        pixels = torch.empty(crops.shape, dtype=torch.uint8, pin_memory=network.device.type == "cuda")
        pixels.numpy()[:] = crops
        # Not the stock preprocessor, which would crop the object's edges.
        gain, bias = _get_normalisation(network.device)
        batch = pixels.to(network.device, non_blocking=pixels.is_pinned()) * gain + bias
        tokens = network(pixel_values=batch.permute(0, 3, 1, 2).to(network.dtype)).last_hidden_state.float()
        side = crops.shape[1] // network.config.patch_size
        cells = tokens[:, -(side**2) :].reshape(len(crops), _GRID, side // _GRID, _GRID, side // _GRID, -1).mean((2, 4))
        # A larger network's channels are summed in groups, a projection that needs no fitting and no storage.
        cells = cells.reshape(len(crops), _GRID**2, -1, math.gcd(cells.shape[-1], _PATCH_DIMENSION_COUNT))
        return torch.hstack([tokens[:, 0], cells.sum(2).flatten(1) / math.sqrt(cells.shape[2])]) * _TOKEN_SCALE


@cache
def _get_normalisation(device: Any) -> tuple[Any, Any]:
    import torch

    mean, deviation = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)
    return 1 / (255 * deviation), -mean / deviation


@cache
def _load_network(source: str, revision: str | None, device: str | None) -> Any:
    import torch

    network, _, _ = _load_weights(source, revision)
    target = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    return network if target.type == "cpu" else deepcopy(network).to(target, torch.float16)


@cache
def _load_weights(source: str, revision: str | None) -> tuple[Any, str | None, int]:
    """Return the network on the CPU, its commit hash on the hub, and the checksum of its weights."""
    with require_extra("deep", "DINOv2"):
        import torch
        import transformers
    transformers.logging.disable_progress_bar()
    try:
        if not os.path.isdir(source):  # noqa: PTH112 (Path's method raises for overlong names)
            # The hub caches a commit's files in a directory named after its hash.
            revision = Path(transformers.utils.cached_file(source, "config.json", revision=revision) or "").parent.name
        if (source, revision) not in _networks:
            options: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
            _networks[source, revision] = transformers.AutoModel.from_pretrained(source, revision=revision, **options)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{source}: cannot load DINOv2 ({reason}); give a hub name or a local directory.") from error
    network = _networks[source, revision]
    if not network.config.model_type.startswith("dinov2"):
        raise InputError(f"{source}: is a {network.config.model_type} model; expected DINOv2.")
    checksum = 0
    for weights in network.parameters():
        checksum = zlib.crc32(weights.detach().contiguous().numpy(), checksum)
    return network.eval(), revision, checksum
