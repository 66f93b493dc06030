"""Run a `Scene` over recordings on an executor's workers, with the answers of a single machine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain

from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor, map_in_parallel
from viewfold.core.results import Answer
from viewfold.core.views import View
from viewfold.pipeline.queries import get_view_name
from viewfold.pipeline.scene import Scene
from viewfold.pipeline.tracking import iterate_frames
from viewfold.sources.turntable import is_whole_video

_FRAMES_PER_TASK = 16


def split_recordings(views: Sequence[View]) -> list[list[View]]:
    """A video is a recording, and another begins where time goes back."""
    recordings: list[list[View]] = []
    for previous, view in zip([None, *views], views, strict=False):
        is_continued = previous is not None and not is_whole_video(previous) and not is_whole_video(view)
        if previous and is_continued and (view.time_s is None or view.time_s >= (previous.time_s or 0)):
            recordings[-1].append(view)
        else:
            recordings.append([view])
    return recordings


def find_in_recordings(
    create_scene: Callable[[], Scene],
    recordings: Sequence[Sequence[View]],
    is_afresh: bool,
    has_masks: bool,
    executor: AnyExecutor,
) -> Iterator[list[Answer] | InputError]:
    """Yield each frame's answers or error, in order. Tracking needs a whole recording in one task.

    has_masks: False leaves them on the workers, since each is as large as its frame.
    """
    # A worker gets absolute paths, so each view carries the name that its answers must repeat.
    named = [[replace(view, given_as=get_view_name(view)) for view in views] for views in recordings]
    frames = chain.from_iterable(map(iterate_frames, named))
    clips = batched(frames, _FRAMES_PER_TASK, strict=False) if is_afresh else named
    function = partial(_find_in_clip, create_scene, has_masks)
    return chain.from_iterable(map_in_parallel(function, ((clip,) for clip in clips), executor))


def _find_in_clip(
    create_scene: Callable[[], Scene], has_masks: bool, clip: Sequence[View]
) -> list[list[Answer] | InputError]:
    scene = create_scene()
    results: list[list[Answer] | InputError] = []
    for frame in iterate_frames(clip):
        try:
            results.append([each if has_masks else replace(each, mask=None) for each in scene.update(frame)])
        except InputError as error:
            results.append(error)
    return results
