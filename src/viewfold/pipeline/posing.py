"""Refine the poses of a model's objects, and let depth choose among those that differ only in size."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from viewfold.core.arrays import Bools, Floats
from viewfold.core.camera import Camera
from viewfold.core.results import Alternative, Answer
from viewfold.core.views import Frame
from viewfold.features.backbone import Backbone
from viewfold.imaging.depth import visualise_frame
from viewfold.pipeline.label_map import LabelMap
from viewfold.refinement.refined_pose import RefinedPose, Target
from viewfold.refinement.shape import Shape

if TYPE_CHECKING:
    from viewfold.refinement.refiner import Refiner

_MIN_COPY_LOG_RATIO = 0.01
_MAX_SIZE_RATIO = 1.15  # Either way. An outline gives the size to a few hundredths.
_NOMINAL_FOCAL_SIDES = 6.0  # Times a box's side, which puts its object at about the distance of the renders.


class PosedCapture(NamedTuple):
    capture: int
    instance: int
    pose: RefinedPose
    is_metric: bool  # Whether the shape has a size, and the camera is the real one.


class PoseEstimator:
    def __init__(self, label_map: LabelMap, shapes: Sequence[Shape | None], backbone: Backbone | None) -> None:
        self.label_map = label_map
        self.shapes = {capture: shape for capture, shape in enumerate(shapes) if shape}
        self._backbone = backbone
        self._copies: dict[int, list[int]] = {}
        instances = label_map.get_capture_indices()[0].tolist() if self.shapes else []
        self._instances = instances
        # By instance: its first capture with a patch head. Such an instance needs no guess of its pose.
        self.head_captures = {instances[row]: row for row, shape in reversed(self.shapes.items()) if shape.patch_head}

    @property
    def is_metric(self) -> bool:
        """Whether every capture has a shape with a size."""
        return sum(bool(shape.radius_m) for shape in self.shapes.values()) == len(self.label_map.captures)

    def find_capture(self, named: Answer | Alternative) -> int | None:
        """Return the capture that it names, if that has a shape."""
        name = named.capture if isinstance(named, Answer) else None
        for index in self.shapes if named.instance else ():
            capture = self.label_map.captures[index]
            if capture.instance == named.instance and name in (None, *capture.names):
                return index
        return None

    def is_mesh(self, capture: int) -> bool:
        return self.label_map.captures[capture].up_axis is not None

    def list_copies(self, capture: int) -> list[int]:
        """Return the captures of other instances that have this one's shape and colours at another size."""
        shape = self.shapes.get(capture)
        if shape is None or shape.radius_m is None:
            return []
        if capture not in self._copies:
            self._copies[capture] = [
                index
                for index, other in self.shapes.items()
                if other.radius_m
                and abs(np.log(other.radius_m / shape.radius_m)) > _MIN_COPY_LOG_RATIO
                and self._instances[index] != self._instances[capture]
                and shape.is_scaled_copy(other)
            ]
        return self._copies[capture]

    def estimate_pose(
        self,
        capture: int,
        frame: Frame,
        corners: Floats,
        mask: Bools | None = None,
        rotations: Sequence[Floats] = (),
        previous: PosedCapture | None = None,
    ) -> PosedCapture:
        """Return the pose of the capture or, with depth, of whichever of its copies fits best.

        rotations: as `Refiner.estimate_pose` takes them. previous: what was at this place in the last frame.
        """
        target = _create_target(frame, corners, mask)
        captures = [capture, *self.list_copies(capture)]
        last_pose = previous.pose if previous and previous.capture in captures else None
        captures = captures[:1] if target.depth_m is None else captures
        poses = {each: self._create_refiner(each).estimate_pose(target, rotations, last_pose) for each in captures}
        best = max(poses, key=lambda each: poses[each].quality)
        return self._wrap_pose(best, poses[best], frame)

    def follow_pose(self, previous: PosedCapture, frame: Frame, corners: Floats, mask: Bools | None) -> PosedCapture:
        pose = self._create_refiner(previous.capture).follow_pose(_create_target(frame, corners, mask), previous.pose)
        return self._wrap_pose(previous.capture, pose, frame)

    def find_size_conflict(self, posed: PosedCapture) -> str | None:
        """Return why its size does not support its name; None if it does, or if nothing speaks against it."""
        captures, ratio = self.label_map.captures, posed.pose.size_ratio
        name = captures[posed.capture].instance
        if ratio is None:
            names = sorted(captures[index].instance for index in (posed.capture, *self.list_copies(posed.capture)))
            return f"only depth can tell the sizes {', '.join(names)} apart" if len(names) > 1 else None
        # A shape from RGB-D views may lack parts that their masks missed.
        if not self.is_mesh(posed.capture) or 1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO:
            return None
        return f"it is {ratio:.2f} times the size of {name}"

    def _create_refiner(self, capture: int) -> Refiner:
        from viewfold.refinement.refiner import Refiner  # Numba is slow to import.

        return Refiner(self.shapes[capture], self._backbone)

    def _wrap_pose(self, capture: int, pose: RefinedPose, frame: Frame) -> PosedCapture:
        return PosedCapture(capture, self._instances[capture], pose, bool(frame.intrinsics and pose.shape.radius_m))


def _create_target(frame: Frame, corners: Floats, mask: Bools | None) -> Target:
    """Without intrinsics, the object is taken to lie on the optical axis, and its depth cannot be used."""
    if frame.intrinsics:
        return Target(visualise_frame(frame), frame.depth_m, frame.intrinsics, corners, mask)
    focal_px = _NOMINAL_FOCAL_SIDES * (corners[2:] - corners[:2]).max()
    camera = Camera(focal_px, focal_px, *((corners[:2] + corners[2:] - 1) / 2).tolist())
    return Target(visualise_frame(frame), None, camera, corners, mask)
