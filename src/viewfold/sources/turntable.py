"""Label the views of turntable videos and photo sequences with azimuths, one capture at a time."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import cv2
import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import View
from viewfold.imaging.cropping import resize_image
from viewfold.io.video import is_video, sample_frames
from viewfold.sources.reading import read_object_image
from viewfold.sources.turntable_angles import AmbiguousRotationError, estimate_azimuths
from viewfold.sources.turntable_frames import Describer

# Revolutions per capture: one number for all, or numbers by "instance" or "instance@capture" ("" for the rest).
type Turns = float | Mapping[str, float]

MAX_VIEWS = 180
_MAX_FRAMES = 900
_MAX_SIDE_PX = 400


def is_whole_video(view: View) -> bool:
    return view.time_s is None and is_video(view.image)


def label_turns(
    views: Sequence[View], describe: Describer, turns: Turns | None = None, progress: Progress = ignore_progress
) -> list[View]:
    """Return the views with azimuths that start at 0 in each capture. A capture that has poses is unchanged.

    A video expands to views of its frames. Stationary frames are dropped, and at most MAX_VIEWS per capture are kept.
    """
    captures: dict[tuple[str, str], list[View]] = defaultdict(list)
    for view in views:
        if is_whole_video(view) and view.capture is None:
            view = replace(view, capture=Path(str(view.image)).stem)
        if view.instance is None:
            raise InputError(f"{view.origin or 'a view'}: has no instance; name it by a column or a directory.")
        captures[str(view.instance), view.capture or ""].append(view)
    turns = _validate_turns(turns, {name for key in captures for name in ("", key[0], "@".join(key))})
    labelled_views = []
    for index, ((instance, capture), capture_views) in enumerate(captures.items()):
        progress("Finding angles", index, len(captures))
        if any(view.azimuth_deg is not None or view.quaternion_wxyz is not None for view in capture_views):
            labelled_views += capture_views
            continue
        turn_count = turns.get(f"{instance}@{capture}", turns.get(instance, turns.get("")))
        try:
            labelled_views += _label_capture(capture_views, describe, turn_count)
        except AmbiguousRotationError as error:
            name = f"{instance}@{capture}" if sum(key[0] == instance for key in captures) > 1 else instance
            origin = capture_views[0].origin if is_whole_video(capture_views[0]) else None
            example = "1.3" if len(captures) == 1 else quote_text(f"{name}=1.3")
            raise InputError(f"{origin or quote_text(name)}: {error}, as in --turns {example}.") from error
    progress("Finding angles", len(captures), len(captures))
    return labelled_views


def _validate_turns(turns: Turns | None, names: set[str]) -> Mapping[str, float]:
    if not isinstance(turns, Mapping):
        turns = {} if turns is None else {"": turns}
    for name, turn_count in turns.items():
        if name not in names:
            raise InputError(f"--turns names {quote_text(str(name))}; expected an INSTANCE[@CAPTURE] in the data.")
        if not isinstance(turn_count, Real) or not 0.05 <= turn_count <= 100:
            raise InputError(f"--turns is {turn_count!r}; expected a number of turns from 0.05 to 100, such as 1.3.")
    return turns


def _label_capture(views: list[View], describe: Describer, turn_count: float | None) -> list[View]:
    video = next(filter(is_whole_video, views), None)
    if video:
        origin = video.origin or video.image
        if len(views) > 1:
            raise InputError(f"{origin}: shares its capture's name with other files; rename it.")
        times, images = sample_frames(str(video.image), _MAX_FRAMES, _convert_to_small_grey)
        views = [replace(video, time_s=time_s, origin=f"{origin}, at {time_s:g} s") for time_s in times]
    else:
        stride = math.ceil(len(views) / _MAX_FRAMES)
        views, times = _sort_frames(views, stride)
        images = [_convert_to_small_grey(read_object_image(view)) for view in views]
    frames, angles = estimate_azimuths(images, np.array(times, float), describe, turn_count, is_video=bool(video))
    azimuths_deg = np.round(angles.values_deg, 2) % 360
    return [
        replace(
            views[frames[index]],
            azimuth_deg=round(float(azimuths_deg[index]), 2),
            is_azimuth_inferred=True,
            azimuth_uncertainty_deg=round(angles.uncertainty_deg, 2),
        )
        for index in _subsample_azimuths(azimuths_deg)
    ]


def _sort_frames(views: list[View], stride: int) -> tuple[list[View], list[float]]:
    """Return every `stride`th view and its time: by `time_s` if all are distinct, else by file name at unit steps."""
    times = sorted({view.time_s for view in views if view.time_s is not None})
    if len(times) == len(views):
        return sorted(views, key=lambda view: view.time_s or 0)[::stride], times[::stride]
    if all(isinstance(view.image, str | os.PathLike) for view in views):
        views = sorted(views, key=lambda view: (get_natural_sort_key(str(view.image)), view.time_s or 0))
    return views[::stride], list(range(0, len(views), stride))


def _convert_to_small_grey(image: Pixels) -> Pixels:
    scale = min(_MAX_SIDE_PX / max(image.shape[:2]), 1)
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    return resize_image(grey, *(max(round(side * scale), 1) for side in grey.shape[::-1]))


def _subsample_azimuths(azimuths_deg: Floats) -> Ints:
    """Return all indices if there are at most MAX_VIEWS, else the nearest to each of MAX_VIEWS uniform azimuths."""
    if len(azimuths_deg) <= MAX_VIEWS:
        return np.arange(len(azimuths_deg))
    differences_deg = azimuths_deg - np.arange(MAX_VIEWS)[:, None] * 360 / MAX_VIEWS
    return np.unique(abs((differences_deg + 180) % 360 - 180).argmin(axis=1))
