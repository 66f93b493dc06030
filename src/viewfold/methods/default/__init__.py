"""The default method: Gaussian-process view manifolds in a whitened space, calibrated by cross-validation."""

from viewfold.methods.default.fitting import fit_default
from viewfold.methods.default.model import GaussianManifolds

__all__ = ["GaussianManifolds", "fit_default"]
