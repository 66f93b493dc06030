"""Answers that use more than one image: a recording, a live stream, or several shots of one object."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import batched, groupby
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, validate_descriptors
from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, ignore_progress, limit_blas_to_one_thread
from viewfold.core.results import Answer, Detection, Hypotheses
from viewfold.core.views import Box, Intrinsics, Ray, View, copy_buffers
from viewfold.io.bit_depth import BitDepthTracker
from viewfold.io.frames import read_video_frames
from viewfold.io.streams import read_ahead, stream_camera
from viewfold.io.video import is_video, stream_video
from viewfold.methods.tracking import HypothesisTracker, fuse_shots
from viewfold.methods.tracking.state import LOST
from viewfold.pipeline.decisions import Policy, decide_statuses
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import Observation
from viewfold.pipeline.flat.scene import FlatScene
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.model import Model
from viewfold.pipeline.queries import Queries, Query, convert_to_view, convert_to_views, fill_intrinsics, get_view_name
from viewfold.pipeline.reference_view import Rays
from viewfold.sources.turntable import is_whole_video

type Clip = Queries | int  # A video, a directory or manifest of frames, any iterable of frames, or a camera's index.
type _Batch = tuple[list[Observation], Floats]

_FRAMES_PER_BATCH = 64
_MAX_SHOTS = 1000


class Tracker:
    """Follows one object through a live stream. Each answer uses only the past, and memory stays constant."""

    def __init__(self, model: Model, *, closed_set: bool = False, caution: float = 0.5) -> None:
        method = model.require_calibration("track or fuse")
        self.model = model
        self._policy = model.create_policy(closed_set, caution)
        self._filter = HypothesisTracker(method, *self._policy)
        self._time_s = math.nan
        self._label = LOST
        self._track_id = 0
        self._ray: Ray | None = None
        self._bit_depths = BitDepthTracker()

    def update(self, image: Query, time_s: float | None = None, *, box: Box | None = None) -> Answer:
        """Without times, frames count as evenly spaced. A bad frame raises InputError, and changes nothing."""
        view = self._bit_depths.settle_view(convert_to_view(image))
        view = replace(view, time_s=view.time_s if time_s is None else time_s, box=view.box if box is None else box)
        extractor = self.model.require_extractor()
        crop, detection = extractor.crop(view)
        return self._filter_batch([Observation.from_view(view, detection)], extractor.descriptor(crop[None]))[0]

    def update_descriptor(self, descriptor: Any, time_s: float | None = None) -> Answer:
        """As `update`, for your own descriptors."""
        return self._filter_batch(
            [Observation(None, time_s)], validate_descriptors([descriptor], self.model.dimension_count)
        )[0]

    def _filter_batch(self, observations: list[Observation], descriptors: Floats) -> list[Answer]:
        return self._decode(observations, self._step(observations, descriptors)[0] if len(descriptors) else None)

    def _smooth_batches(self, batches: Iterator[_Batch], progress: Progress) -> Iterator[Answer]:
        pending, steps = [], []
        frame_count = 0
        for observations, descriptors in batches:
            pending.append((observations, len(descriptors) > 0))
            if len(descriptors):
                steps.append(self._step(observations, descriptors))
            frame_count += len(observations)
            progress("Tracking", frame_count, frame_count + _FRAMES_PER_BATCH)
        histories = iter(self._filter.smooth(steps) if steps else ())
        for observations, has_step in pending:
            yield from self._decode(observations, next(histories) if has_step else None)

    def _step(self, observations: list[Observation], descriptors: Floats) -> tuple[Floats, Floats]:
        intervals_s = []
        previous_s = self._time_s
        for image, time_s, _, _ in (observation for observation in observations if not observation.error):
            if time_s is not None and (not math.isfinite(time_s) or time_s < previous_s):
                problem = f"{image or 'a frame'}: time_s is {time_s:g}, after a frame at {previous_s:g}"
                raise InputError(f"{problem}; give the frames of one recording, in the order they were taken.")
            now_s = math.nan if time_s is None else time_s
            intervals_s.append(now_s - previous_s)
            previous_s = now_s
        self._time_s = previous_s
        with limit_blas_to_one_thread() if len(descriptors) > 1 else nullcontext():
            return self._filter.step(self.model.estimate(descriptors, self._policy), intervals_s)

    def _decode(self, observations: list[Observation], history: Floats | None) -> list[Answer]:
        hypotheses, labels = (None, np.zeros(0, int)) if history is None else self._filter.extract_hypotheses(history)
        remaining_labels = iter(labels.tolist())
        tracked = []
        for observation in observations:
            if not observation.error and (label := next(remaining_labels)) != LOST:
                if label != self._label:
                    self._track_id += 1
                    self._label = label
                # A track that outlasts its detection stays on its last ray.
                detection = replace(observation.detection or Detection(None, ray=self._ray), track_id=self._track_id)
                self._ray = detection.ray
                observation = observation._replace(detection=detection)
            tracked.append(observation)
        answers = decode_answers(self.model.label_map, tracked, hypotheses, decide_statuses(hypotheses, self._policy))
        return list(map(self.model.attach_id, answers))


def track(
    model: Model,
    clip: Clip,
    *,
    online: bool = False,
    intrinsics: Intrinsics | None = None,
    closed_set: bool = False,
    caution: float = 0.5,
    progress: Progress = ignore_progress,
) -> Iterator[Answer]:
    """Yield an answer for each frame. Each uses the whole recording; `online`, or from a camera, only the past.

    intrinsics: fx, fy, cx and cy in pixels, for frames that give none.
    """
    frames = fill_intrinsics(iterate_frames(clip), intrinsics)
    if model.flat_parts:  # Each frame's pose is exact, so there is nothing to smooth.
        scene = FlatScene(model.flat_parts, model.label_map, model.create_policy(closed_set, caution), None, True)
        return map(model.attach_id, map(scene.select_answer, frames))
    if model.method.segment_frames:
        return map(model.attach_id, vote_on_segments(model, frames, model.create_policy(closed_set, caution)))
    tracker = Tracker(model, closed_set=closed_set, caution=caution)
    is_live = isinstance(clip, int) or (online and not isinstance(clip, str | os.PathLike | Sequence | np.ndarray))
    batches = _describe_frames(model, frames, 1 if is_live else _FRAMES_PER_BATCH)
    if online or is_live:
        return (answer for batch in batches for answer in tracker._filter_batch(*batch))
    return tracker._smooth_batches(batches, progress)


def vote_on_segments(model: Model, frames: Iterable[View], policy: Policy) -> Iterator[Answer]:
    """For a method that has `segment_frames`: give each frame its segment's answer, as soon as that is complete.

    A new clip starts where `instance` or `capture` changes. A frame with no detection is `unknown`, and does not vote.
    """
    extractor = model.require_extractor()
    for _, clip in groupby(frames, lambda view: (view.instance, view.capture)):
        for segment in batched(clip, model.method.segment_frames or 1, strict=False):
            observations, descriptors = extractor.describe_crops(map(extractor.observe, segment))
            has_object = np.array([each.detection is not None for each in observations if not each.error], bool)
            hypotheses = None
            if len(descriptors):
                vote = model.method.estimate(descriptors[has_object] if has_object.any() else descriptors)
                hypotheses = replace(vote[np.zeros(len(descriptors), int)], is_known=has_object)
            yield from decode_answers(model.label_map, observations, hypotheses, decide_statuses(hypotheses, policy))


def fuse(
    model: Model,
    shots: Queries,
    turns_deg: Sequence[float] | None = None,
    *,
    closed_set: bool = False,
    caution: float = 0.5,
) -> Answer:
    """Return one answer from several images of one object. Its pose is that of the first.

    turns_deg: each shot's azimuth, from any zero. Without them the shots agree on the name alone.
    """
    method = model.require_calibration("track or fuse")
    policy = model.create_policy(closed_set, caution)
    views = convert_to_views(shots)
    if not 0 < len(views) <= _MAX_SHOTS:
        raise InputError(f"there are {len(views):,} shots to fuse; give 1 to {_MAX_SHOTS:,}, or track them.")
    offsets_deg = None
    if turns_deg is not None:
        azimuths_deg = np.asarray(turns_deg, float)
        if azimuths_deg.shape != (len(views),) or not np.isfinite(azimuths_deg).all():
            raise InputError(
                f"there are {azimuths_deg.size} azimuths for {len(views)} shots; give a finite angle for each."
            )
        offsets_deg = azimuths_deg - azimuths_deg[0]
    hypotheses = _move_to_first_ray(
        model.label_map, model.estimate(model.describe(views), policy), model.find_rays(views)
    )
    fused = fuse_shots(HypothesisTracker(method, *policy), hypotheses, offsets_deg)
    observation = Observation(get_view_name(views[0]), None, model.require_extractor().crop(views[0])[1])
    return model.attach_id(decode_answers(model.label_map, [observation], fused, decide_statuses(fused, policy))[0])


def iterate_frames(clip: Clip) -> Iterator[View]:
    """Yield a clip's frames. Those of a video or a camera hold their pixels."""
    if isinstance(clip, int):
        return (View(frame, time_s=time_s, given_as=f"camera {clip}") for time_s, frame in stream_camera(clip))
    if not isinstance(clip, str | os.PathLike | Sequence | np.ndarray) and isinstance(clip, Iterable):
        return map(BitDepthTracker().settle_view, map(copy_buffers, map(convert_to_view, clip)))
    views = convert_to_views(clip)
    if any(map(is_whole_video, views)):
        if len(views) > 1:
            raise InputError(f"{clip}: holds a video among {len(views)} files; track one recording at a time.")
        template = View(box=views[0].box, intrinsics=views[0].intrinsics, given_as=get_view_name(views[0]))
        return (replace(template, image=image, time_s=time_s) for time_s, image in stream_video(str(views[0].image)))
    times_s = [view.time_s or 0 for view in views]
    if views and len({view.image for view in views if is_video(view.image)}) == 1 and sorted(times_s) == times_s:
        decoded = read_video_frames(views)  # Once, in place of a seek for each frame.
        return (replace(view, image=next(decoded)[1]) if is_video(view.image) else view for view in views)
    return iter(views)


def _move_to_first_ray(label_map: LabelMap, hypotheses: Hypotheses, rays: Rays) -> Hypotheses:
    """Return the poses that each shot would show on the first shot's ray, so that only their azimuths differ."""
    posterior = hypotheses.posterior
    assert posterior
    poses = posterior.poses.copy()
    is_valid = posterior.probabilities > 0
    shots = np.nonzero(is_valid)[0].tolist()
    in_camera = label_map.reference.convert_to_camera(label_map.space, poses[is_valid], [rays[shot] for shot in shots])
    poses[is_valid] = label_map.reference.convert_from_camera(label_map.space, in_camera, [rays[0]] * len(shots))
    return replace(hypotheses, posterior=posterior._replace(poses=poses))


def _describe_frames(model: Model, frames: Iterator[View], batch_size: int) -> Iterator[_Batch]:
    extractor = model.require_extractor()
    # Decoding runs in another thread, and only a few whole frames are ever in memory.
    observed = map(extractor.observe, frames if batch_size == 1 else read_ahead(frames, 8))
    return map(extractor.describe_crops, batched(observed, batch_size, strict=False))
