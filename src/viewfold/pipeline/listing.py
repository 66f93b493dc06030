"""From the views that a method flagged, which it knows by index, to their files and labels."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from viewfold.core.arrays import Ints, select_evenly, select_rows
from viewfold.core.poses import ANGLE_NAMES
from viewfold.core.results import Hypotheses
from viewfold.core.views import View
from viewfold.methods.base import CalibratedMethod, Method
from viewfold.methods.validation import Flag, FlaggedViews
from viewfold.pipeline.decisions import Decision
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import Observation
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.listed_views import Label, ListedView, ListingKind, ViewSource
from viewfold.pipeline.reference_view import Rays, find_rays
from viewfold.pipeline.training_set import TrainingData
from viewfold.sources import Data

MAX_WORST_VIEWS = 6  # Of each kind of held-out result.
_MAX_WORST_VIEWS_PER_CAPTURE = 2
_KINDS: dict[int, ListingKind] = dict(zip(Flag, get_args(ListingKind.__value__), strict=True))
_MANIFEST_ORIGIN = re.compile(r"(.*), row (\d+)(, at .*)?", re.DOTALL)


class SourceLocator:
    """Names views relative to the data's root or, for a file outside it, to the common parent of all the files."""

    def __init__(self, data: Data | None = None, views: Sequence[View] = ()) -> None:
        self.roots = []
        if isinstance(data, str | os.PathLike):
            path = Path(os.path.abspath(data))  # noqa: PTH100 (`resolve` would follow links)
            self.roots.append(path if path.is_dir() else path.parent)
        if directories := {os.path.dirname(file) for file in map(_get_file, views) if file}:  # noqa: PTH120
            with suppress(ValueError):  # They are on several drives.
                self.roots.append(Path(os.path.commonpath(directories)))
        # Relative to the file system's root, a name would be an absolute path in all but form.
        self.roots = [root for root in self.roots if root != root.parent]

    def locate_view(self, index: int | None, view: View) -> ViewSource:
        source = ViewSource(index, time_s=None if view.time_s is None else float(view.time_s))
        if file := _get_file(view):
            path = Path(file)
            root = next(filter(path.is_relative_to, self.roots), path.parent)
            source = replace(source, file=path.relative_to(root).as_posix())
        if match := _MANIFEST_ORIGIN.fullmatch(view.origin or ""):
            source = replace(source, manifest=Path(match[1]).name, row=int(match[2]))
        return source


def list_training_files(training: TrainingData, method: Method, data: Data) -> TrainingData:
    """Return `training` with listed views in its captures. method: fitted to it. data: what it was read from."""
    views, loader, label_map = training.aligned_views, training.loader, training.label_map

    def find_view_rays(rows: Ints) -> Rays:
        if not label_map.reference.can_convert(label_map.space):
            return [None] * len(rows)
        return find_rays([loader.views[row] for row in rows], loader.extractor, loader.executor)

    indices = training.view_captures, training.order
    locator = SourceLocator(data, views)
    label_map = list_views(label_map, method, *indices, views.__getitem__, locator, find_view_rays)
    return replace(training, label_map=label_map)


def list_views(
    label_map: LabelMap,
    method: Method,
    view_captures: Ints,
    order: Ints,
    get_view: Callable[[int], View],
    locator: SourceLocator,
    find_view_rays: Callable[[Ints], Rays] = lambda rows: [None] * len(rows),
) -> LabelMap:
    """Return `label_map` with listed views in its last captures.

    view_captures, order: as in `TrainingData`. get_view: takes an index of the input, and `find_view_rays` sorted ones.
    """
    if not isinstance(method, CalibratedMethod) or (flagged := method.validation.flagged) is None:
        return label_map
    flagged = select_rows(flagged, _select_listed_rows(flagged, view_captures, label_map.space.has_pose))
    if not len(flagged.views):
        return label_map
    categories = label_map.get_capture_indices()[1][flagged.predicted_captures]
    hypotheses = Hypotheses(
        flagged.predicted_captures, categories, flagged.predicted_poses, np.ones_like(categories, bool)
    )
    observations = list(map(Observation.from_ray, find_view_rays(flagged.views)))
    answers = decode_answers(label_map, observations, hypotheses, [Decision("known", True)] * len(observations))
    first_capture = len(label_map.captures) - 1 - view_captures[-1]
    captures = list(label_map.captures)
    for row, (view, answer) in enumerate(zip(flagged.views.tolist(), answers, strict=True)):
        index = int(order[view])
        start, stop = np.searchsorted(view_captures, view_captures[view] + np.arange(2)).tolist()
        is_signed = any(float(get_view(each).azimuth_deg or 0) < 0 for each in select_evenly(order[start:stop], 16))
        label = Label.from_fields(get_view(index))
        # Only a suspect needs its index, which makes the model file depend on the order of the input.
        source = locator.locate_view(index if flagged.flags[row] == Flag.SUSPECT else None, get_view(index))
        listed = ListedView(
            _KINDS[flagged.flags[row]],
            view - start,
            source,
            label,
            _match_label_form(Label.from_fields(answer), label, is_signed),
            tuple(flagged.predicted_poses[row].tolist()),
            float(flagged.scores[row]),
        )
        capture = first_capture + view_captures[view]
        captures[capture] = replace(captures[capture], listed_views=(*captures[capture].listed_views, listed))
    return replace(label_map, captures=tuple(captures))


def _select_listed_rows(flagged: FlaggedViews, view_captures: Ints, has_pose: bool) -> Ints:
    """Return every suspect, and then the worst other views of each kind, spread over the captures."""
    is_suspect = flagged.flags == Flag.SUSPECT
    order = np.argsort(-flagged.scores, kind="stable")
    rows = order[is_suspect[order]].tolist()
    is_other = ~np.isin(flagged.views, flagged.views[is_suspect])
    for flag in (Flag.MISNAMED, Flag.POSE_ERROR) if has_pose else (Flag.MISNAMED,):
        counts: Counter[int] = Counter()
        for row in order[(is_other & (flagged.flags == flag))[order]]:
            capture = view_captures[flagged.views[row]]
            if counts[capture] < _MAX_WORST_VIEWS_PER_CAPTURE and counts.total() < MAX_WORST_VIEWS:
                counts[capture] += 1
                rows.append(row)
    return np.array(rows, int)


def _match_label_form(answer: Label, label: Label, is_signed: bool) -> Label:
    """Return `answer`, rounded, with only the pose fields of `label`. is_signed: its azimuths start at -180."""
    fields: dict[str, Any] = dict.fromkeys((*ANGLE_NAMES, "quaternion_wxyz"))
    fields |= {name: float(round(getattr(answer, name))) for name in ANGLE_NAMES if getattr(label, name) is not None}
    if fields["azimuth_deg"] is not None:
        start_deg = -180 if is_signed else 0
        fields["azimuth_deg"] = (fields["azimuth_deg"] - start_deg) % 360 + start_deg
    if label.quaternion_wxyz and answer.quaternion_wxyz:
        fields["quaternion_wxyz"] = tuple(round(value, 3) for value in answer.quaternion_wxyz)
    return replace(answer, **fields)


def _get_file(view: View) -> str | None:
    source = view.depth if view.image is None else view.image
    return os.path.abspath(source) if isinstance(source, str | os.PathLike) else None  # noqa: PTH100
