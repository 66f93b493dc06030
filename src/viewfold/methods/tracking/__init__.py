"""Multi-hypothesis tracking on a calibrated posterior: each track hypothesis is a label and a Kalman filter."""

from viewfold.methods.tracking.tracker import HypothesisTracker, fuse_shots

__all__ = ["HypothesisTracker", "fuse_shots"]
