"""Synthesise images of trained objects at requested poses. A request is a `View` with no image."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, cast, get_args

import numpy as np
from PIL import Image

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.poses import ANGLE_NAMES, PoseSpace, get_pose
from viewfold.core.views import View
from viewfold.imaging.cropping import limit_size, resize_image
from viewfold.imaging.morphing import convert_to_pixels, morph_images
from viewfold.io.atomic import write_atomically
from viewfold.io.images import write_image
from viewfold.io.outputs import prepare_numbered_paths
from viewfold.pipeline.interpolation import ViewInterpolator
from viewfold.pipeline.keyframes import Keyframes
from viewfold.pipeline.label_map import LabelMap
from viewfold.sources.labels import validate_poses

SynthesisMethod = Literal["flow", "rbf"]

MAX_GIF_FRAMES = 720
_GIF_SIDE_PX = 512
_GIF_DURATION_MS = 4320
_CAPTURE_TOLERANCE_DEG = 15.0  # Captures this close to the nearest count as tied, so that a rotation stays in one.


@dataclass(frozen=True)
class ViewSynthesiser:
    """The options are those of `Model.render`."""

    label_map: LabelMap
    stored_views: Keyframes | None
    method: SynthesisMethod = "flow"
    blend: str | None = None
    share: float = 0.5

    def __post_init__(self) -> None:
        if self.stored_views is None:
            raise InputError(
                "the model keeps no views to draw from; fit it without --no-views, --in-plane or --method parts."
            )
        if self.method not in get_args(SynthesisMethod):
            raise InputError(f"the method is {self.method!r}; expected flow or rbf.")
        if not isinstance(self.share, int | float | np.floating) or not 0 <= self.share <= 1:
            raise InputError(f"share is {self.share!r}; expected a number from 0 to 1.")

    @property
    def _keyframes(self) -> Keyframes:
        return cast(Keyframes, self.stored_views)

    def draw(self, request: View) -> Pixels:
        capture, pose = self.resolve_request(request)
        image = self._interpolate(capture, pose)
        if self.blend is not None:
            user_pose = self._add_azimuth(pose, self.label_map.captures[capture].azimuth_offset_deg)
            other = self._select_capture(self._find_captures(View(instance=self.blend)), user_pose)
            pair = [image, resize_image(self._interpolate(*other), *image.shape[1::-1])]
            weights = np.array([1 - self.share, self.share])
            # Eq. 2 is linear in the style, so a blend of two styles is the same blend of their images.
            image = (
                morph_images(pair, weights)
                if self.method == "flow"
                else convert_to_pixels(np.tensordot(weights, pair, 1))
            )
        return resize_image(image, *self._keyframes.get_median_size(self._keyframes.get_capture_rows(capture)))

    def resolve_request(self, request: View) -> tuple[int, Floats]:
        """Return the capture to draw, and the pose from the method's zero. Omitted angles take typical values."""
        space = self.label_map.space
        captures = self._find_captures(request)
        origin = request.origin or "the pose"
        angles = {name: getattr(request, name) for name in ANGLE_NAMES}
        unsupported = [name for name, angle in angles.items() if angle is not None and name not in space.angle_names]
        if request.quaternion_wxyz is not None and not space.has_roll:
            unsupported.append("a quaternion")
        if unsupported:
            raise InputError(f"{origin}: has {unsupported[0]}, but the model's pose is {space}; leave it out.")
        if request.quaternion_wxyz is None:
            defaults = [0.0, *find_typical_angles(space, self._get_poses(captures[0]))[1:]]
            angles |= {
                name: value for name, value in zip(space.angle_names, defaults, strict=False) if angles[name] is None
            }
        poses = validate_poses(1, [[angle] for angle in angles.values()], [request.quaternion_wxyz], lambda _: origin)[
            1
        ]
        return self._select_capture(captures, poses[0])

    def _interpolate(self, capture: int, pose: Floats) -> Pixels:
        interpolator = _get_interpolator(self.label_map.space, self._keyframes, capture)
        return (
            interpolator.interpolate_by_flow(pose) if self.method == "flow" else interpolator.interpolate_by_rbf(pose)
        )

    def _select_capture(self, captures: list[int], user_pose: Floats) -> tuple[int, Floats]:
        """Return the first capture that has a view about as near to the pose as any has, and the pose from its zero."""
        poses = [self._add_azimuth(user_pose, -self.label_map.captures[index].azimuth_offset_deg) for index in captures]
        pairs = zip(map(self._get_poses, captures), poses, strict=True)
        gaps_deg = np.array([self.label_map.space.compute_distance_deg(*pair).min() for pair in pairs])
        best = np.argmax(gaps_deg <= gaps_deg.min() + _CAPTURE_TOLERANCE_DEG)
        return captures[best], poses[best]

    def _find_captures(self, request: View) -> list[int]:
        prefix = f"{request.origin}: " if request.origin else ""
        if request.instance is None:
            raise InputError(f"{prefix}no instance is named; say which object to draw.")
        name = f"{request.instance}@{request.capture}" if request.capture else str(request.instance)
        try:
            captures = [capture for capture in self.label_map.find_captures(name) if len(self._get_poses(capture))]
        except InputError as error:
            raise InputError(f"{prefix}{error}") from error
        if not captures:
            raise InputError(f"{prefix}{quote_text(name)} was learned from depth alone; add colour views to draw it.")
        return captures

    def _get_poses(self, capture: int) -> Floats:
        return self._keyframes.poses[self._keyframes.get_capture_rows(capture)]

    def _add_azimuth(self, pose: Floats, offset_deg: float) -> Floats:
        return self.label_map.space.rotate_azimuth(pose, offset_deg) if offset_deg else pose


@lru_cache(4)
def _get_interpolator(space: PoseSpace, keyframes: Keyframes, capture: int) -> ViewInterpolator:
    """The last few captures stay decoded, with their flows, from one call of `render` to the next."""
    return ViewInterpolator(space, keyframes, keyframes.get_capture_rows(capture))


def find_typical_angles(space: PoseSpace, poses: Floats) -> Floats:
    """Return the angles of the pose whose elevation and roll are nearest to their medians."""
    angles = space.to_angles(poses)
    return angles[np.abs(angles - np.median(angles, axis=0))[:, 1:].sum(axis=1).argmin()]


def write_pose_images(
    synthesiser: ViewSynthesiser,
    requests: Sequence[View],
    directory: str | os.PathLike[str],
    progress: Progress = ignore_progress,
) -> None:
    """Write 000000.png and so on, in order. Every request is checked before the first is written."""
    _check_request_table(synthesiser.label_map.space, requests)
    captures = [synthesiser.resolve_request(request)[0] for request in requests]
    paths = prepare_numbered_paths(directory, list(requests))
    for done_count, row in enumerate(sorted(range(len(requests)), key=captures.__getitem__), 1):
        write_image(paths[row], synthesiser.draw(requests[row]))
        progress("Drawing", done_count, len(requests))


def write_rotation_gif(
    synthesiser: ViewSynthesiser,
    start: View,
    path: str | os.PathLike[str],
    frame_count: int = 72,
    progress: Progress = ignore_progress,
) -> None:
    """Write a looping GIF of one revolution in azimuth, from the pose of `start`."""
    if not synthesiser.label_map.space.has_pose:
        raise InputError("the model has no poses, so nothing can rotate; fit with angles or --turntable.")
    if not 2 <= frame_count <= MAX_GIF_FRAMES:
        raise InputError(f"there are {frame_count} frames; expected 2 to {MAX_GIF_FRAMES}.")
    size = limit_size(synthesiser.draw(start).shape[1::-1], _GIF_SIDE_PX)
    frames = []
    for index in range(frame_count):
        image = synthesiser.draw(replace(start, azimuth_deg=(start.azimuth_deg or 0) + 360 * index / frame_count))
        frames.append(Image.fromarray(resize_image(image, *size)))
        progress("Drawing", index + 1, frame_count)
    content = io.BytesIO()
    frame_ms = max(_GIF_DURATION_MS // frame_count, 20)  # Browsers slow down shorter frames.
    frames[0].save(content, "GIF", append_images=frames[1:], duration=frame_ms, loop=0)
    write_atomically(path, content.getvalue())


def _check_request_table(space: PoseSpace, requests: Sequence[View]) -> None:
    """Reject what only the whole table shows: radians, an empty cell, or a heading that was not understood."""
    origins = [request.origin or "a pose" for request in requests]
    validate_poses(
        len(requests), [[request.azimuth_deg for request in requests], None, None], None, origins.__getitem__
    )
    if requests and space.has_pose and not any(get_pose(request)[0].has_pose for request in requests):
        raise InputError(f'{origins[0]}: has no pose; give the column of angles the heading "azimuth_deg".')
