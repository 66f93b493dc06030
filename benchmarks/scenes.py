"""Speed and accuracy on rendered 640x480 table frames of 8 objects.

python benchmarks/scenes.py          against Open3D, if it is installed
python benchmarks/scenes.py new      new instances of categories that were trained on a turntable
"""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from measurement import compute_azimuth_errors_deg, time_call
from scipy.optimize import linear_sum_assignment

import viewfold
from viewfold.imaging.shapes import demo_objects
from viewfold.imaging.table_frames import Placed, render_table

POSITIONS_M = [(x, y + x / 4, 0) for x in (-0.22, 0.16) for y in (-0.36, -0.12, 0.12, 0.36)]
MIN_F_MEASURE = 0.75


class Scene(NamedTuple):
    frame: Any
    shapes: list
    azimuths_deg: np.ndarray  # Of each shape, for the camera's axes.


def scale_to_table(shape):
    mesh = shape.mesh.copy()
    return replace(shape, mesh=mesh.apply_scale(min(0.19 / mesh.extents.max(), 1)))


def render_turntable_views(shapes):
    """Render each object alone, from two alternating elevations, with a tight box."""
    views = []
    for shape, azimuth_deg in product(shapes, range(0, 360, 15)):
        objects = [Placed(shape.mesh, (0, 0, 0), -azimuth_deg)]
        frame = render_table(objects, elevation_deg=50 if azimuth_deg % 30 else 30, width=320, distance_m=0.55)
        rows, columns = np.nonzero(frame.labels)
        box = (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
        labels = {"instance": shape.instance, "category": shape.category, "azimuth_deg": azimuth_deg}
        views.append(replace(frame.view, box=box, mask=frame.labels > 0, **labels))
    return views


def generate_scenes(shapes, scene_count, rng):
    for seed in range(scene_count):
        scene_shapes = [shapes[index % len(shapes)] for index in rng.permutation(len(POSITIONS_M))]
        yaws_deg = rng.uniform(0, 360, len(POSITIONS_M))
        azimuth_deg = rng.uniform(-15, 15)
        elevation_deg = rng.uniform(35, 50)
        objects = list(map(Placed, [shape.mesh for shape in scene_shapes], POSITIONS_M, yaws_deg, strict=True))
        frame = render_table(objects, azimuth_deg=azimuth_deg, elevation_deg=elevation_deg, distance_m=1.1, seed=seed)
        yield Scene(frame, scene_shapes, azimuth_deg - yaws_deg)


def match_labels(true_labels, predicted_labels):
    """Return the pairs of a true and a predicted label whose regions overlap by at least MIN_F_MEASURE."""
    counts = np.zeros((true_labels.max() + 1, predicted_labels.max() + 1))
    np.add.at(counts, (true_labels, predicted_labels), 1)
    f_measures = (2 * counts / np.maximum(counts.sum(1)[:, None] + counts.sum(0), 1))[1:, 1:]
    pairs = zip(*linear_sum_assignment(f_measures, maximize=True), strict=True)
    return [(row + 1, column + 1) for row, column in pairs if f_measures[row, column] >= MIN_F_MEASURE]


def score_recognition(model, scenes, **options):
    counts = Counter()
    errors_deg = []
    for frame, shapes, azimuths_deg in scenes:
        answers = viewfold.Tabletop().recognise(model, frame.view, **options)
        counts["objects"] += len(shapes)
        for true_label, track_id in match_labels(frame.labels, viewfold.label_image(frame.view, answers)):
            answer = next(answer for answer in answers if answer.track_id == track_id)
            shape = shapes[true_label - 1]
            counts["found"] += 1
            counts["category"] += int(answer.category == shape.category)
            counts["instance"] += int(answer.instance == shape.instance)
            if answer.category == shape.category:
                errors_deg.append(compute_azimuth_errors_deg(answer.azimuth_deg, azimuths_deg[true_label - 1]))
    return f"{dict(counts)}, median azimuth error {np.median(errors_deg or [np.nan]):.1f}°"


def segment_with_viewfold(table, frame):
    return viewfold.label_image(frame.view, table.segment(frame.view))


def segment_with_open3d(stride, frame):
    """Fit a plane by RANSAC, and cluster the points above it by DBSCAN. The room's distance is given."""
    import open3d

    camera = open3d.camera.PinholeCameraIntrinsic(640, 480, *frame.intrinsics)
    depth_m = np.where(frame.depth_m < 1.55, frame.depth_m, np.float32(0))
    cloud = open3d.geometry.PointCloud.create_from_depth_image(
        open3d.geometry.Image(depth_m), camera, depth_scale=1, stride=stride
    )
    plane, _ = cloud.segment_plane(0.008, 3, 100)
    above_plane = np.flatnonzero((np.asarray(cloud.points) @ plane[:3] + plane[3]) * np.sign(plane[3]) > 0.008)
    clusters = np.asarray(cloud.select_by_index(above_plane).cluster_dbscan(0.005 * (stride + 1), 10))
    labels = np.zeros(depth_m[::stride, ::stride].shape, int)
    labels.flat[np.flatnonzero(depth_m[::stride, ::stride])[above_plane]] = clusters + 1
    return labels.repeat(stride, 0).repeat(stride, 1)


def measure_median_ms(function, frames, pass_count):
    function(frames[0])  # Warm-up.
    return 1000 * np.median([time_call(partial(function, frame))[1] for frame in frames * pass_count])


def measure_segmenter(name, segment, frames, pass_count):
    found_count = sum(len(match_labels(frame.labels, segment(frame))) for frame in frames)
    frame_ms = measure_median_ms(segment, frames, pass_count)
    print(f"{name}: {frame_ms:.1f} ms, found {found_count} of {len(frames) * len(POSITIONS_M)} objects")


def measure_speed(shapes, rng):
    shapes = shapes[::2]
    scenes = list(generate_scenes(shapes, 8, rng))
    frames = [scene.frame for scene in scenes]
    model = viewfold.fit(render_turntable_views(shapes))
    table = viewfold.Tabletop()
    frame_ms = measure_median_ms(lambda frame: table.recognise(model, frame.view), frames, 5)
    accuracy = score_recognition(model, scenes)
    print(f"arrays to answers: {frame_ms:.1f} ms, {1000 / frame_ms:.0f} frames per second; {accuracy}")
    measure_segmenter("viewfold", partial(segment_with_viewfold, table), frames, 5)
    non_splitting_table = viewfold.Tabletop(split_touching=False)
    measure_segmenter("viewfold, not splitting", partial(segment_with_viewfold, non_splitting_table), frames, 5)
    if find_spec("open3d") is None:
        print("Open3D: skipped, since the package open3d is not installed")
        return
    measure_segmenter("Open3D, every pixel", partial(segment_with_open3d, 1), frames, 1)
    measure_segmenter("Open3D, every second pixel each way", partial(segment_with_open3d, 2), frames, 1)


def measure_new_instances(shapes, rng):
    """Hold out the last instance of each category."""
    views = render_turntable_views([shape for index, shape in enumerate(shapes) if index % 4 < 3])
    scenes = list(generate_scenes(shapes[3::4], 12, rng))
    for modalities in ("colour", "depth", "both"):
        model = viewfold.fit(views, modalities=modalities)
        print(modalities, "closed set:", score_recognition(model, scenes, closed_set=True))
        print(modalities, "default:", score_recognition(model, scenes))


if __name__ == "__main__":
    measure = measure_new_instances if sys.argv[1:] == ["new"] else measure_speed
    measure([scale_to_table(shape) for shape in demo_objects()[:16]], np.random.default_rng(0))
