"""The hyperparameters of homeomorphic manifold analysis."""

from dataclasses import dataclass
from typing import Literal

from viewfold.methods.settings import validate_settings

Kernel = Literal["gaussian", "thin-plate", "multiquadric", "biharmonic", "triharmonic"]
Classifier = Literal["knn", "svm"]
Solver = Literal["particles", "alternating"]

_INTEGER_RANGES = dict.fromkeys(("n_centres", "n_styles", "n_neighbours"), (1, 100_000)) | {"seed": (0, 2**64)}


@dataclass(frozen=True)
class HmaSettings:
    kernel: Kernel = "thin-plate"
    n_centres: int | None = None
    """None cross-validates it on the training views. There is at most one centre for each distinct pose."""
    ridge: float = 0.1
    """Eq. 5's lambda, for distances measured in centre spacings."""
    n_styles: int | None = None
    """None keeps one for each instance."""
    classifier: Classifier = "knn"
    n_neighbours: int = 1
    solver: Solver = "particles"
    seed: int = 0

    def __post_init__(self) -> None:
        choices = {"kernel": Kernel, "classifier": Classifier, "solver": Solver}
        validate_settings(self, choices, _INTEGER_RANGES, {"ridge": (1e-15, 10**9)})
