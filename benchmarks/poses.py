"""Time metric poses from meshes against one DINOv2-small pass over the same frame. It needs the extra `benchmark`.

python benchmarks/poses.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from finding import OBJECTS_PER_FRAME, create_meshes, place_objects, print_passes
from measurement import time_call
from scene_interfaces import enlarge_frames, measure_interfaces
from scipy.spatial.transform import Rotation

import viewfold
from viewfold.imaging.table_frames import render_table

FRAME_COUNT, VIDEO_FRAME_COUNT = 8, 36
ELEVATION_DEG = 35


def fit_model(meshes):
    with tempfile.TemporaryDirectory() as directory:
        for index, mesh in enumerate(meshes):
            mesh.export(Path(directory, f"{index}.ply"))
        return viewfold.fit(directory, detect=True, mesh_units="m")


def render_scene(meshes, seed, camera_azimuth_deg=0.0):
    """Return a 640x480 frame, and each object's camera_from_object by name."""
    indices, objects = place_objects(meshes, seed)
    frame = render_table(objects, azimuth_deg=camera_azimuth_deg, elevation_deg=ELEVATION_DEG, seed=seed)
    truths = {str(index): frame.compute_camera_from_object(each) for index, each in zip(indices, objects, strict=True)}
    return frame, truths


def format_accuracy(frame_answers, scenes):
    errors = []
    for answers, (_, truths) in zip(frame_answers, scenes, strict=True):
        for answer in (answer for answer in answers if answer.camera_from_object):
            pose, truth = np.array(answer.camera_from_object), truths[answer.instance]
            angle = Rotation.from_matrix(pose[:3, :3] @ truth[:3, :3].T).magnitude()
            errors.append((np.degrees(angle), 1000 * np.linalg.norm(pose[:3, 3] - truth[:3, 3])))
    angles_deg, distances_mm = np.reshape(errors, (-1, 2)).T
    right_count = np.count_nonzero((angles_deg < 15) & (distances_mm < 50))
    missed, wrong = 1 - right_count / (OBJECTS_PER_FRAME * len(scenes)), 1 - right_count / max(len(errors), 1)
    medians = f"{np.median(angles_deg):.2f}° {np.median(distances_mm):.1f} mm"
    return f"missed {missed:5.1%}   wrong {wrong:5.1%}   median {medians}"


def measure_frames(model, meshes, has_depth):
    """Return rows of a name, a duration in seconds, and a remark."""

    def create_view(frame):
        return viewfold.View(frame.colour, depth=frame.depth_m if has_depth else None, intrinsics=frame.intrinsics)

    scenes = [render_scene(meshes, seed) for seed in range(FRAME_COUNT)]
    answers, frames_s = time_call(lambda: [model.find(create_view(frame)) for frame, _ in scenes], 2)
    video = [render_scene(meshes, 0, index / 4) for index in range(VIDEO_FRAME_COUNT)]
    scene, video_answers, durations_s = viewfold.Scene(model), [], []
    for index, (frame, _) in enumerate(video):
        start_s = time.perf_counter()
        video_answers.append(scene.update(create_view(frame), index / 30))
        durations_s.append(time.perf_counter() - start_s)
    name = "RGB-D" if has_depth else "colour"
    return [
        (f"{name}: a frame", frames_s / FRAME_COUNT, format_accuracy(answers, scenes)),
        (f"{name}: a video frame", np.mean(durations_s), format_accuracy(video_answers, video)),
        (f"{name}: a tracked object", np.median(durations_s) / OBJECTS_PER_FRAME, "between detections"),
    ]


if __name__ == "__main__":
    meshes = create_meshes(OBJECTS_PER_FRAME)
    model, fit_s = time_call(lambda: fit_model(meshes))
    rows = [row for has_depth in (False, True) for row in measure_frames(model, meshes, has_depth)]
    print_passes([("fit --detect", fit_s, ""), *rows])
    frames = [render_scene(meshes, seed)[0] for seed in range(100, 100 + 2 * FRAME_COUNT)]
    images, intrinsics = [frame.colour for frame in frames], tuple(frames[0].intrinsics)
    measure_interfaces("Detection", model, images)
    measure_interfaces("Metric poses", model, images, intrinsics)
    measure_interfaces("Metric poses", model, *enlarge_frames(images, intrinsics, 4))
