"""Time the tracking of a 640x480 video file, against only decoding it.

python benchmarks/tracking.py
"""

import shutil
import subprocess
import tempfile
from itertools import cycle, islice, product
from pathlib import Path

import cv2
import numpy as np
from measurement import compute_azimuth_errors_deg, time_call

import viewfold
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import demo_objects
from viewfold.io.video_writer import open_video_writer

BACKDROP = (200, 205, 210)
FRAME_COUNT = 1500
STEP_DEG = 3
REPEAT_COUNT = 3


def render_frame(mesh, azimuth_deg, rng):
    frame = np.full((480, 640, 3), BACKDROP, np.uint8)
    pose = ROTATIONS.from_angles(np.array([azimuth_deg, 25.0, 0]))
    frame[140:340, 220:420] = render_mesh(mesh, pose, 200, backdrop=BACKDROP).colour
    return cv2.add(frame, rng.integers(0, 6, frame.shape, np.uint8))  # Sensor noise.


def decode_video(path):
    video = cv2.VideoCapture(str(path))
    while video.read()[0]:
        pass


def measure_tracking(codec, model, path, azimuths_deg):
    _, decode_s = time_call(lambda: decode_video(path), REPEAT_COUNT)
    print(f"{codec}: decoding takes {1e6 * decode_s / FRAME_COUNT:.0f} µs per frame")
    for name, online in (("recording", False), ("online", True)):
        answers, track_s = time_call(
            lambda online=online: list(viewfold.track(model, path, online=online)), REPEAT_COUNT
        )
        error_deg = compute_azimuth_errors_deg([answer.azimuth_deg for answer in answers], azimuths_deg).mean()
        frame_us = 1e6 * track_s / FRAME_COUNT
        print(f"  {name:10}{frame_us:6.0f} µs, {decode_s / track_s:.2f} of its speed, {error_deg:.2f}°")


def main():
    rng = np.random.default_rng(0)
    shapes = demo_objects()[::2]
    views = [
        viewfold.View(render_frame(shape.mesh, azimuth_deg, rng), shape.instance, shape.category, azimuth_deg)
        for shape, azimuth_deg in product(shapes, range(0, 360, 10))
    ]
    model = viewfold.fit(views)
    azimuths_deg = 1.0 + STEP_DEG * np.arange(FRAME_COUNT)
    revolution = [render_frame(shapes[0].mesh, azimuth_deg, rng) for azimuth_deg in azimuths_deg[: 360 // STEP_DEG]]
    with tempfile.TemporaryDirectory() as directory:
        mpeg4_path = Path(directory) / "clip.mp4"
        with open_video_writer(mpeg4_path, 30) as write_frame:
            for frame in islice(cycle(revolution), FRAME_COUNT):
                write_frame(frame)
        measure_tracking("MPEG-4", model, mpeg4_path, azimuths_deg)
        if shutil.which("ffmpeg"):  # Cameras write H.264, which OpenCV's wheels cannot encode.
            h264_path = Path(directory) / "h264.mp4"
            subprocess.run(["ffmpeg", "-v", "error", "-i", mpeg4_path, "-crf", "18", h264_path], check=True)
            measure_tracking("H.264", model, h264_path, azimuths_deg)


if __name__ == "__main__":
    main()
