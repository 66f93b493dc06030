"""Time all pairwise part divergences against scikit-learn's density estimates, and measure how memory grows.

python benchmarks/divergences.py
"""

import tracemalloc

import numpy as np
from measurement import time_cpu
from sklearn.neighbors import KernelDensity
from threadpoolctl import threadpool_limits

from viewfold.evaluation.rendered_clips import rendered_clips
from viewfold.features.parts import PartGrid, create_grid_boxes
from viewfold.methods.parts import PartFrames
from viewfold.methods.parts.divergences import part_divergences
from viewfold.methods.parts.segments import Reduction, Segments, runs_of

BANDWIDTH = 0.5
DIMENSION_COUNT = 32
INSTANCE_COUNT = 8
SEGMENT_FRAMES = 4
TIMED_SEGMENT_COUNT = 64
REPEAT_COUNT = 20


def compute_reference_divergences(clips):
    """Fit each clip's density once, and score it for each pair."""
    densities = [KernelDensity(bandwidth=BANDWIDTH).fit(clip) for clip in clips]
    log_likelihoods = np.array([[density.score_samples(clip).mean() for density in densities] for clip in clips])
    divergences = log_likelihoods.diagonal()[:, None] - log_likelihoods
    return np.maximum(divergences + divergences.T, 0)


def create_segments():
    grid = PartGrid("wide-hog", create_grid_boxes(2))
    crops = np.array([view.image for view in rendered_clips("car", INSTANCE_COUNT)])
    frames = PartFrames.from_descriptors(grid(crops), grid.boxes)
    reduced = Reduction.fit(frames, DIMENSION_COUNT)(frames)
    return Segments.from_frames(reduced, runs_of(np.zeros(len(crops), int), SEGMENT_FRAMES))


def measure_speed(segments):
    results, total_s = time_cpu(lambda: [part_divergences(segments, segments, BANDWIDTH) for _ in range(REPEAT_COUNT)])
    actual = results[-1]
    expected, reference_s = time_cpu(
        lambda: np.array([compute_reference_divergences(part.swapaxes(0, 1)) for part in segments.samples])
    )
    pair_us = 1e6 * total_s / REPEAT_COUNT / actual.size
    reference_us = 1e6 * reference_s / expected.size
    parts = f"{len(actual)} parts of {DIMENSION_COUNT} dimensions"
    print(f"{len(segments)} segments of {SEGMENT_FRAMES} frames, {parts}, one thread")
    print(f"scikit-learn KernelDensity: {reference_us:.1f} µs per pair of parts")
    print(f"viewfold: {pair_us:.3f} µs, {reference_us / pair_us:.0f} times as fast")
    print(f"largest difference: {np.abs(actual - expected).max():.1e}, in divergences of up to {expected.max():.1f}")


def measure_memory(segments):
    queries = segments[:100]
    for copy_count in (1, 10, 100):
        gallery = segments[np.tile(np.arange(len(segments)), copy_count)]
        tracemalloc.start()
        result = part_divergences(queries, gallery, BANDWIDTH)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = f"{result.nbytes / 1e6:.1f} MB of results, {(peak_bytes - result.nbytes) / 1e6:.1f} MB more at the peak"
        print(f"{len(queries)} x {len(gallery):,} segments: {sizes}")


def main():
    with threadpool_limits(1):
        segments = create_segments()
        measure_speed(segments[:TIMED_SEGMENT_COUNT])
        measure_memory(segments)


if __name__ == "__main__":
    main()
