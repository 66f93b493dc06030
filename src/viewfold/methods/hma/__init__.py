"""Homeomorphic manifold analysis (Zhang et al., "Factorization of View-Object Manifolds")."""

from viewfold.methods.hma.fitting import fit_hma
from viewfold.methods.hma.fusion import fused
from viewfold.methods.hma.model import Hma
from viewfold.methods.hma.settings import HmaSettings

__all__ = ["Hma", "HmaSettings", "fit_hma", "fused"]
