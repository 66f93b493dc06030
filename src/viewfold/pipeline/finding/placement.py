"""What depth and a robot's frame add to a detection: its position, and a check of its size."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.geometry import compute_ray
from viewfold.core.results import Detection
from viewfold.core.views import Frame
from viewfold.pipeline.posing import PosedCapture

if TYPE_CHECKING:
    from scipy.spatial.transform import RigidTransform


_MAX_OUTSIDE_FRACTION = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class PlacedDetection(Detection):
    centre_m: Floats | None = None  # In the robot's frame if that was given, and else in the camera's.
    diameter_m: float | None = None

    @property
    def position_m(self) -> tuple[float, float, float] | None:
        return None if self.centre_m is None else (*self.centre_m.tolist(),)


def place_detection(
    detection: Detection, frame: Frame, robot_from_camera: RigidTransform | None, posed: PosedCapture | None
) -> PlacedDetection:
    """The position is a metric pose's centre; else it is on the box's central ray, at the visible surface's depth."""
    assert detection.box and frame.colour is not None
    left, top, width, height = detection.box
    # A detector's box is uncertain by some of its side, so one that only just crosses the edge is taken as whole.
    excesses = (
        -left / width,
        -top / height,
        (left + width - frame.colour.shape[1]) / width,
        (top + height - frame.colour.shape[0]) / height,
    )
    ray = compute_ray(detection.box, frame.intrinsics) if frame.intrinsics else None
    centre_m = diameter_m = None
    if (
        ray
        and frame.intrinsics
        and frame.depth_m is not None
        and (distance_m := _measure_distance_m(detection, frame.depth_m))
    ):
        centre_m = distance_m * np.array([*ray, 1])
        pinhole = frame.intrinsics.linearise(detection.box)
        diameter_m = distance_m * max(width / pinhole.fx, height / pinhole.fy)
    if posed and posed.is_metric:
        centre_m = posed.pose.camera_from_shape[:, 3] * (posed.pose.shape.radius_m or 0)
    if centre_m is not None and robot_from_camera is not None:
        centre_m = robot_from_camera.apply(centre_m)
    is_cut_off = max(excesses) > _MAX_OUTSIDE_FRACTION
    return PlacedDetection(
        detection.box, detection.mask, detection.track_id, is_cut_off, ray, centre_m=centre_m, diameter_m=diameter_m
    )


def _measure_distance_m(detection: Detection, depth_m: Floats) -> float | None:
    assert detection.box
    if detection.mask is None:  # The middle of the box stands for the object.
        left, top, width, height = detection.box
        x0, y0, x1, y1 = (
            np.rint([left + width / 4, top + height / 4, left + width * 0.75, top + height * 0.75]).astype(int).clip(0)
        )
        distances_m = depth_m[y0 : y1 + 1, x0 : x1 + 1]
    else:
        distances_m = depth_m[detection.mask]
    return float(np.median(distances_m[distances_m > 0])) if distances_m.any() else None
