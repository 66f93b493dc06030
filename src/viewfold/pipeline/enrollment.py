"""Extract training views from RGB-D frames, with the detector that will later find the objects."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.errors import InputError, quote_text
from viewfold.core.geometry import compute_iou
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import View
from viewfold.detection.base import WholeImage
from viewfold.detection.segments import Segment, convert_to_view_poses, merge_segments
from viewfold.io.images import write_image
from viewfold.io.outputs import prepare_output_paths
from viewfold.pipeline.model import Model
from viewfold.pipeline.scenes import Tabletop
from viewfold.sources import read_views
from viewfold.sources.labels import label_views
from viewfold.sources.manifest import write_manifest

type _Label = tuple[str, str | None]  # The instance and the category.

_MIN_IOU = 0.25
_MIN_VISIBLE_FRACTION = 0.5
_PLATTER_MARGIN_M = 0.015


class _Candidate(NamedTuple):
    track_id: int
    view: View
    area: float  # Proportional to the visible area in square metres.


def enrol(
    frames: str | os.PathLike[str] | Iterable[View],
    names: Mapping[int, str] | None = None,
    *,
    table: Tabletop | None = None,
    model: Model | None = None,
    progress: Progress = ignore_progress,
) -> list[View]:
    """Return views for `fit` or `add`: each named object, from every frame that shows the whole of it.

    names: "instance" or "category/instance" by track id. A frame with an `instance` names a track too: the one in its
    box, or else the one nearest its middle with all that touches it.
    Its pose is that object's, for the camera's own axes.
    table: the one that gave the ids, if it has seen frames already, or has options.
    model: the one that the views will be added to, so that they are cropped as its own are.
    """
    frames = read_views(frames) if isinstance(frames, str | os.PathLike) else frames
    table = table or Tabletop()
    detector = model.require_extractor().detector if model else WholeImage()
    labels = {track_id: _parse_label(track_id, name) for track_id, name in (names or {}).items()}
    first_labels = dict(labels)
    instances = [instance for instance, _ in labels.values()]
    candidates: dict[tuple[int, int], _Candidate] = {}  # By frame and track.
    frame_count = 0
    previous = None
    for row_count, frame in enumerate(frames, 1):
        if is_new_frame := not is_same_frame(frame, previous):
            segments = table.segment(frame)
            frame_count += 1
        previous = frame
        subject = _find_subject(frame, segments, list(names or ()))
        if frame.instance is not None:
            instances.append(frame.instance)
            if subject:
                labels[subject.track_id] = frame.instance, frame.category
                first_labels.setdefault(subject.track_id, labels[subject.track_id])
        has_pose = frame.azimuth_deg is not None or frame.quaternion_wxyz is not None
        for segment in (*(segments if is_new_frame and not has_pose else ()), subject):
            if segment is None or (names and segment.track_id not in labels):
                continue
            candidates.pop((frame_count, segment.track_id), None)  # The subject may be more than its track's segment.
            if not segment.is_cut_off:
                instance, category = labels.get(segment.track_id, (None, None))
                view = replace(
                    segment.extract_view(detector), instance=instance, category=category, origin=frame.origin
                )
                view = replace(view, capture=frame.capture, **(_convert_pose(frame, segment) if has_pose else {}))
                area = np.count_nonzero(segment.mask) * segment.centre_in_camera_m[2] ** 2
                candidates[frame_count, segment.track_id] = _Candidate(segment.track_id, view, area)
        progress("Segmenting", row_count, len(frames) if isinstance(frames, Sized) else row_count)
    return _select_views(list(candidates.values()), first_labels, list(dict.fromkeys(instances)))


def write_views(directory: Path, views: Sequence[View]) -> Path:
    """Write enrolled views as numbered PNG files with a manifest, and return the manifest's path."""
    [manifest] = prepare_output_paths(directory, ["views.csv"])
    saved = []
    for row, view in enumerate(views):
        depth_mm = np.minimum(np.rint(np.asarray(view.depth) * 1000), 65535).astype(np.uint16)
        images = {"image": view.image, "depth": depth_mm, "mask": np.asarray(view.mask) * np.uint8(255)}
        paths: dict[str, Any] = {}
        for field, pixels in images.items():
            if pixels is not None:
                paths[field] = directory / f"{row:06}-{field.replace('image', 'colour')}.png"
                write_image(paths[field], np.asarray(pixels))
        saved.append(replace(view, **paths))
    write_manifest(manifest, saved)
    return manifest


def is_same_frame(frame: View, previous: View | None) -> bool:
    """Whether they are the boxes of two objects in one frame."""
    if previous is None or not (_has_outline(frame) and _has_outline(previous)):
        return False
    source, other = (view.image if view.depth is None else view.depth for view in (frame, previous))
    is_same_source = source == other if isinstance(source, str | os.PathLike) else source is other
    has_other_object = frame.instance != previous.instance or (
        frame.depth is None and (frame.box != previous.box or frame.box is None)
    )
    return is_same_source and frame.time_s == previous.time_s and has_other_object


def _has_outline(view: View) -> bool:
    return isinstance(view, View) and (view.box is not None or (view.mask is not None and view.depth is None))


def _select_views(candidates: list[_Candidate], first_labels: dict[int, _Label], instances: list[str]) -> list[View]:
    """Views from before a track was named take its first name. Those that are mostly occluded are left out."""
    if not instances:
        raise InputError("no object is named; name tracks by the ids that segment gives, or give a frame an instance.")
    by_instance = defaultdict(list)
    for track_id, view, area in candidates:
        if track_id in first_labels:
            instance, category = first_labels[track_id] if view.instance is None else (view.instance, view.category)
            by_instance[instance].append((replace(view, instance=instance, category=category), area))
    has_poses = any(view.azimuth_deg is not None for pairs in by_instance.values() for view, _ in pairs)
    views = []
    for instance in instances:
        pairs = [(view, area) for view, area in by_instance[instance] if not has_poses or view.azimuth_deg is not None]
        if not pairs:
            where = "a frame that gives its pose" if has_poses else "any frame"
            remedy = "check its id or box with segment --draw"
            raise InputError(f"{quote_text(instance)} is not wholly in view in {where}; {remedy}.")
        min_area = _MIN_VISIBLE_FRACTION * np.median([area for _, area in pairs])
        views += [view for view, area in pairs if area >= min_area or has_poses]
    return views


def _parse_label(track_id: int, name: str) -> _Label:
    category, _, instance = (part.strip() for part in name.rpartition("/")) if isinstance(name, str) else ("", "", "")
    if not isinstance(track_id, int | np.integer) or not instance:
        raise InputError(f'{track_id!r} is named {name!r}; expected a track id, and "instance" or "category/instance".')
    return instance, category or None


def _find_subject(frame: View, segments: list[Segment], named_ids: list[int]) -> Segment | None:
    """Return the object that the frame's labels describe."""
    if not segments:
        return None
    if (box := frame.box) is not None:
        best = max(segments, key=lambda segment: compute_iou(segment.box, box))
        best = max(best, _merge_component(best, segments), key=lambda segment: compute_iou(segment.box, box))
        return best if compute_iou(best.box, box) >= _MIN_IOU else None
    if frame.instance is None:
        return next((segment for segment in segments if [segment.track_id] == named_ids), None)
    return _merge_component(max(segments, key=lambda segment: segment.camera_from_view[2, 2]), segments)


def _merge_component(part: Segment, segments: list[Segment]) -> Segment:
    """Merge all that touches `part`, except a turntable's platter, which lies under the rest and is wider all round."""
    component = [segment for segment in segments if segment.component == part.component]
    lowest, *others = sorted(component, key=lambda segment: segment.bounds_m[1, 2])
    if not others:
        return part
    upper = merge_segments(others)
    margin_m = min(*(upper.bounds_m[0] - lowest.bounds_m[0])[:2], *(lowest.bounds_m[1] - upper.bounds_m[1])[:2])
    is_platter = margin_m > _PLATTER_MARGIN_M and lowest.bounds_m[1, 2] < upper.bounds_m[0, 2] + _PLATTER_MARGIN_M
    return upper if is_platter else merge_segments([lowest, upper])


def _convert_pose(frame: View, segment: Segment) -> dict[str, Any]:
    """Return the frame's pose label as angles for the segment's virtual camera."""
    labels = label_views([replace(frame, instance="any")])
    angles_deg = convert_to_view_poses(labels.space, labels.space.to_angles(labels.poses), [segment])
    return dict(zip(labels.space.angle_names, angles_deg[0].tolist(), strict=True))
