"""Section 5.1: a model for each modality, searched jointly at one pose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewfold.methods.hma.model import Hma
from viewfold.methods.hma.solvers import StyleTensor


def fused(parts: Sequence[Hma], weights: Sequence[float]) -> Hma:
    """Return one model whose Eq. 3 is Eq. 15, so that Algorithm 1 weights its particles by Eq. 16.

    `parts` share an RBF map. Their descriptors are concatenated, and already scaled by the square roots of `weights`.
    """
    shapes = np.array([part.tensor.core.shape for part in parts])
    starts = shapes.cumsum(axis=0) - shapes
    core = np.zeros((shapes[:, 0].sum(), shapes[0, 1], shapes[:, 2].sum()))
    for part, weight, start, stop in zip(parts, weights, starts, starts + shapes, strict=True):
        core[start[0] : stop[0], :, start[2] : stop[2]] = part.tensor.core / weight
    styles = np.hstack([part.styles * weight for part, weight in zip(parts, weights, strict=True)])
    return replace(parts[0], tensor=StyleTensor(core), styles=styles)
