"""The public class for a sequence of whole frames, with a model from `detect` or from `in_plane`."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from viewfold.core.errors import InputError
from viewfold.core.geometry import validate_extrinsics
from viewfold.core.results import Answer
from viewfold.core.views import add_origin
from viewfold.io.bit_depth import BitDepthTracker
from viewfold.pipeline.finding.foreign_boxes import Boxes
from viewfold.pipeline.finding.scene import DetectorScene
from viewfold.pipeline.flat.scene import FlatScene, create_work_plane
from viewfold.pipeline.model import Model
from viewfold.pipeline.queries import Query, convert_to_frame_view


class Scene:
    """One camera's sequence of frames, for a model fitted with `detect` or `in_plane`. Make one for each sequence.

    closed_set, caution: as for `predict`.
    workspace: (x0, x1, y0, y1, z0, z1) in metres. An object whose position is outside is left out. It needs
    intrinsics, and depth unless every object has a metric shape.
    robot_from_camera: a 4x4 matrix in metres. The workspace, positions and quaternions are then in the robot's frame.
    Assign it again before each frame if the robot carries the camera.
    pixel_size_mm, homography: for an in-plane model, what gives positions in metres. The homography is a 3x3 matrix
    from pixels to millimetres, or the file that `viewfold calibrate` wrote.
    keep_tracks: False answers each frame alone, without track ids.
    """

    def __init__(
        self,
        model: Model,
        *,
        closed_set: bool = False,
        caution: float = 0.5,
        workspace: ArrayLike | None = None,
        robot_from_camera: ArrayLike | None = None,
        pixel_size_mm: float | None = None,
        homography: Any = None,
        keep_tracks: bool = True,
    ) -> None:
        self.robot_from_camera = robot_from_camera
        self._attach_id = model.attach_id
        policy, plane = model.create_policy(closed_set, caution), create_work_plane(pixel_size_mm, homography)
        self._bit_depths = BitDepthTracker()
        self._scene: FlatScene | DetectorScene
        if parts := model.flat_parts:
            _reject_options({"workspace": workspace, "extrinsics": robot_from_camera})
            self._scene = FlatScene(parts, model.label_map, policy, plane, keep_tracks)
        else:
            if plane:
                model.require_flat_parts()
            self._scene = DetectorScene(model, policy, workspace, keep_tracks)
        if robot_from_camera is not None:
            validate_extrinsics(robot_from_camera)

    def update(
        self, frame: Query, time_s: float | None = None, *, boxes: Boxes | None = None, masks: ArrayLike | None = None
    ) -> list[Answer]:
        """Return the answers for the next frame. A bad frame raises InputError, and changes nothing.

        time_s: with time stamps, a detector runs on some frames only, and objects are followed in between.
        boxes, masks: as for `Model.find`.
        """
        view = convert_to_frame_view(frame)
        view = view if time_s is None else replace(view, time_s=time_s)
        if view.time_s is not None and not (isinstance(view.time_s, Real) and math.isfinite(view.time_s)):
            raise InputError(f"time_s is {view.time_s!r}; expected a finite number of seconds.")
        view = self._bit_depths.settle_view(view)
        try:
            if isinstance(self._scene, DetectorScene):
                return list(map(self._attach_id, self._scene.update(view, self.robot_from_camera, boxes, masks)))
            _reject_options({"boxes": boxes, "masks": masks, "extrinsics": self.robot_from_camera})
            return list(map(self._attach_id, self._scene.update(view)))
        except InputError as error:
            raise add_origin(error, view) from error


def _reject_options(options: dict[str, object]) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(
                f"an in-plane model takes no {name}; a homography can give positions in the robot's frame."
            )
