"""Flat parts under a fixed camera: find each by its edges, pose it in the plane, and compare it with its photo."""
