"""Synthetic evidence, for tests of the default method's decisions that need no fit."""

import numpy as np

from viewfold.core.poses import CIRCLE
from viewfold.methods.default.evidence import Evidence, Measurement

WIDTHS_DEG = (2.0, 1.0)


def create_evidence(energies, labels=None, azimuths_deg=0.0):
    """energies: (query_count, branch_count, hypothesis_count). By default, a hypothesis's label is its index."""
    shape = energies.shape
    labels = np.broadcast_to(np.arange(shape[2]) if labels is None else labels, shape).copy()
    poses = CIRCLE.from_angles(np.broadcast_to(azimuths_deg, shape)[..., None].astype(float))
    measurements = np.zeros((shape[0], len(Measurement)))
    return Evidence(measurements, labels, labels, energies, poses, np.tile(WIDTHS_DEG, (*shape, 1)))
