"""Measure methods on labelled views: splits that do not leak, baselines, and the papers' tables."""

import lazy_loader

from viewfold.evaluation.protocols import PROTOCOLS, evaluate
from viewfold.evaluation.rows import Row

__all__ = ["PROTOCOLS", "Row", "evaluate"]
__getattr__ = lazy_loader.attach(__name__, ["rendered_clips"])[0]
