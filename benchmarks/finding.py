"""Time the learned detector against one DINOv2-small pass over the same frame. It needs the extra `benchmark`.

python benchmarks/finding.py [OBJECTS ...]
"""

import resource
import sys
import time

import numpy as np
from measurement import compute_azimuth_errors_deg, time_call

import viewfold
from viewfold.core.geometry import compute_iou
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import generate_varied_objects
from viewfold.imaging.table_frames import Placed, render_table

CATEGORIES = ("chair", "car")
OBJECTS_PER_FRAME, FRAME_COUNT, VIDEO_FRAME_COUNT = 8, 8, 36
ELEVATION_DEG, OBJECT_SIZE_M = 30, 0.19


def create_meshes(object_count):
    rng = np.random.default_rng(0)
    groups = [generate_varied_objects(category, -(-object_count // len(CATEGORIES)), rng) for category in CATEGORIES]
    meshes = [shape.mesh for shapes in zip(*groups, strict=True) for shape in shapes][:object_count]
    return [mesh.copy().apply_scale(OBJECT_SIZE_M / mesh.scale) for mesh in meshes]


def create_views(meshes):
    poses = {azimuth: ROTATIONS.from_angles(np.array([azimuth, ELEVATION_DEG, 0.0])) for azimuth in range(0, 360, 10)}
    return [
        viewfold.View(render_mesh(mesh, pose).colour, str(index), None, azimuth)
        for index, mesh in enumerate(meshes)
        for azimuth, pose in poses.items()
    ]


def place_objects(meshes, seed):
    """Return the indices of some meshes, and where each stands."""
    rng = np.random.default_rng(seed)
    indices, turns_deg = rng.permutation(len(meshes))[:OBJECTS_PER_FRAME], rng.uniform(0, 360, OBJECTS_PER_FRAME)
    positions_m = [(0.3 * (cell // 4 - 0.5), 0.2 * (cell % 4 - 1.5), 0) for cell in range(OBJECTS_PER_FRAME)]
    return indices, list(map(Placed, (meshes[index] for index in indices), positions_m, turns_deg, strict=True))


def render_scene(meshes, seed, camera_azimuth_deg=0.0):
    """Return a 640x480 frame, and the name, the visible box and the azimuth of each object."""
    indices, objects = place_objects(meshes, seed)
    frame = render_table(objects, azimuth_deg=camera_azimuth_deg, elevation_deg=ELEVATION_DEG, seed=seed)
    truths = []
    for label, (index, placed) in enumerate(zip(indices, objects, strict=True), 1):
        rows, columns = np.nonzero(frame.labels == label)
        x, y, _ = frame.table_from_camera[:3, 3] - placed.at_m
        box = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
        truths.append((str(index), box, np.degrees(np.arctan2(y, x)) - placed.turn_deg))
    return frame.colour, truths


def format_accuracy(frame_answers, scenes):
    errors_deg, named_count = [], 0
    for answers, (_, truths) in zip(frame_answers, scenes, strict=True):
        named_count += sum(answer.status == "known" for answer in answers)
        for name, box, azimuth_deg in truths:
            matches = [answer for answer in answers if answer.instance == name and compute_iou(answer.box, box) >= 0.5]
            errors_deg += [compute_azimuth_errors_deg(answer.azimuth_deg, azimuth_deg) for answer in matches[:1]]
    missed = 1 - len(errors_deg) / (OBJECTS_PER_FRAME * len(scenes))
    false = 1 - len(errors_deg) / max(named_count, 1)
    return f"missed {missed:5.1%}   false {false:5.1%}   median {np.median(errors_deg or [np.nan]):4.1f}°"


def measure_model(object_count):
    """Return rows of a name, a duration in seconds, and a remark."""
    meshes = create_meshes(object_count)
    views = create_views(meshes)
    model, fit_s = time_call(lambda: viewfold.fit(views, detect=True))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    scenes = [render_scene(meshes, seed) for seed in range(FRAME_COUNT)]
    answers, frames_s = time_call(lambda: [model.find(image) for image, _ in scenes], 3)
    video = [render_scene(meshes, 0, index / 4) for index in range(VIDEO_FRAME_COUNT)]

    def track_video():
        scene = viewfold.Scene(model)
        return [scene.update(image, index / 30) for index, (image, _) in enumerate(video)]

    video_answers, video_s = time_call(track_video, 2)
    return [
        (f"{object_count} objects: fit --detect", fit_s, f"peak memory {peak_gb:.1f} GB"),
        (f"{object_count} objects: a frame", frames_s / FRAME_COUNT, format_accuracy(answers, scenes)),
        (f"{object_count} objects: a video frame", video_s / VIDEO_FRAME_COUNT, format_accuracy(video_answers, video)),
    ]


def time_dinov2_pass():
    """PyTorch is imported last, so that its memory does not count in the fit's peak."""
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    pixels = torch.rand(1, 3, 476, 630)  # The whole patches of a 640x480 frame.
    time.sleep(0.3)
    with torch.inference_mode():
        return time_call(lambda: network(pixel_values=pixels), 5)[1]


def print_passes(rows):
    pass_s = time_dinov2_pass()
    for name, duration_s, remark in [("DINOv2-small, one pass", pass_s, ""), *rows]:
        print(f"  {name:30}{duration_s:9.4f} s {duration_s / pass_s:9.4f} passes   {remark}")


if __name__ == "__main__":
    print_passes([row for count in list(map(int, sys.argv[1:])) or (8, 100) for row in measure_model(count)])
