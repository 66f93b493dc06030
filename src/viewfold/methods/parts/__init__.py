"""Statistical manifolds with part selection: pose classes from clips."""

from viewfold.methods.parts.fitting import fit_parts
from viewfold.methods.parts.model import Parts
from viewfold.methods.parts.segments import PartFrames
from viewfold.methods.parts.settings import PartsSettings

__all__ = ["PartFrames", "Parts", "PartsSettings", "fit_parts"]
