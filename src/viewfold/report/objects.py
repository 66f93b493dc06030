"""What the report shows of each capture: one revolution of images, the training poses, and the manifold."""

from itertools import count
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.parallel import Progress, map_in_threads
from viewfold.io.html import encode_data_url
from viewfold.pipeline.interpolation import ViewInterpolator
from viewfold.pipeline.model import Model
from viewfold.report.geometry import Geometry

# Maximum capture count: (frames per revolution, their longer side in pixels). This bounds the file size.
_STRIP_SIZES = {40: (36, 160), 200: (24, 96), 500: (12, 80), np.inf: (8, 64)}
_MAX_INTERPOLATED_CAPTURES = 40  # With more captures, a frame is the nearest stored view.
_MAX_PLOTTED_VIEWS = 400


def describe_captures(model: Model, geometry: Geometry, progress: Progress) -> list[dict[str, Any]]:
    space = geometry.space
    keyframes = model.stored_views
    capture_count = len(geometry.view_poses)
    frame_count, side_px = next(size for limit, size in _STRIP_SIZES.items() if capture_count <= limit)
    is_interpolated = capture_count <= _MAX_INTERPOLATED_CAPTURES
    completed_counter = count(1)

    def render_strip(capture: int) -> dict[str, Any] | None:
        if keyframes is None or not len(rows := keyframes.get_capture_rows(capture)):
            return None
        interpolator = ViewInterpolator(space, keyframes, rows, side_px)
        if space.has_pose:
            poses = geometry.sample_revolution(capture, frame_count)
            render_frame = interpolator.interpolate_by_flow if is_interpolated else interpolator.get_nearest_image
            frames = [render_frame(pose) for pose in poses]
            is_seen = geometry.find_seen_poses(capture, poses).tolist()
        else:
            frames = [interpolator.get_image(index) for index in range(min(len(rows), frame_count))]
            is_seen = None
        strip = encode_data_url(np.hstack(frames), 75)
        return {"strip": strip, "n_frames": len(frames), "size": interpolator.size, "is_seen": is_seen}

    def describe_capture(capture: int) -> dict[str, Any]:
        angles = convert_to_user_angles(model, capture, geometry.view_poses[capture])
        viewpoints = np.unique(angles[:, :2].round().astype(int), axis=0)
        size = model.label_map.captures[capture].size
        description = {
            "turning": render_strip(capture),
            "views": viewpoints[:: 1 + len(viewpoints) // _MAX_PLOTTED_VIEWS].tolist() if space.has_pose else None,
            "size_text": size and str(size),
            "shape": geometry.project_manifold(capture, 72 if is_interpolated else 36),
        }
        progress("Reporting", next(completed_counter), capture_count)
        return description

    return map_in_threads(describe_capture, range(capture_count))


def convert_to_user_angles(model: Model, capture: int, poses: Floats) -> Floats:
    """Return a capture's poses as angles from the user's zero azimuth, rounded to 0.1 degrees."""
    angles = model.label_map.space.to_angles(poses).astype(float)
    angles[..., :1] = (angles[..., :1] + model.label_map.captures[capture].azimuth_offset_deg).round(1) % 360
    return angles.round(1)
