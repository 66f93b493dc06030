"""From the user's data to what a method learns from: angles found and aligned, and views grouped by capture.

`fit` and `add` share this path.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from numbers import Real
from pathlib import Path

import numpy as np

from viewfold.core.arrays import Floats, Ints, group_indices
from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.poses import PoseSpace
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import ImageLike, View, add_origin
from viewfold.features.base import compute_cell_starts, locate_dimensions
from viewfold.features.hog import compute_multi_scale_hog
from viewfold.methods.base import TrainingSet
from viewfold.methods.manifolds import sample_farthest_points
from viewfold.pipeline.cache import DEFAULT_CACHE_BYTES, RowCache
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.pipeline.framing import Framing
from viewfold.pipeline.label_map import Capture, LabelMap
from viewfold.pipeline.reference_view import ReferenceView, find_rays
from viewfold.pipeline.sizes import measure_size
from viewfold.sources import Data, read_views
from viewfold.sources.alignment import align_captures
from viewfold.sources.labels import Labels, label_views
from viewfold.sources.meshes import PoseRange, get_up_axis
from viewfold.sources.turntable import Turns, is_whole_video, label_turns

type ReferenceFinder = Callable[[str | None, str | None], tuple[Floats, Floats] | None]
"""From an instance and its category to the azimuths and descriptors of what is already trained of them."""

_MAX_ALIGNMENT_VIEWS = 48
_SAME_POSE_CHORD = np.sin(np.radians(3) / 2)
_LANDMARK_COUNT = 64


@dataclass(frozen=True)
class TrainingData:
    """The arrays and the loader's views are sorted by capture."""

    label_map: LabelMap  # The captures of these views are its last.
    poses: Floats  # From the method's zero of azimuth.
    view_captures: Ints
    loader: DataLoader
    aligned_views: list[View]  # As they were given, but with aligned azimuths.
    order: Ints  # The index in `aligned_views` of each of the loader's views.

    def get_route_columns(self, dimension_count: int) -> list[slice]:
        """Return the columns of each route of `methods.multimodal.Multimodal`."""
        descriptor = self.loader.extractor.descriptor
        if len(descriptor.modalities) == 1:
            return [slice(0, dimension_count)]
        boundary = sum(block.dimension_count or 0 for block in descriptor.blocks if block.modality == "depth")
        return [slice(0, dimension_count), slice(0, boundary), slice(boundary, dimension_count)]

    def create_training_sets(self, dimension_count: int) -> list[TrainingSet]:
        """Return one for each route."""
        capture_count = self.view_captures[-1] + 1
        instances, categories = (indices[-capture_count:] for indices in self.label_map.get_capture_indices())
        training_sets = []
        for columns, modality in zip(self.get_route_columns(dimension_count), (None, "depth", "colour"), strict=False):
            loader = replace(self.loader, columns=columns)
            blocks = [block for block in loader.extractor.descriptor.blocks if modality in (None, block.modality)]
            chroma = locate_dimensions(blocks, [block.chroma for block in blocks])
            size = locate_dimensions(blocks, [block.metric_size for block in blocks])
            labels = self.label_map.space, self.poses, self.view_captures, instances, categories
            training_sets.append(
                TrainingSet(*labels, loader.describe, compute_cell_starts(blocks), loader, chroma, size)
            )
        return training_sets


def list_training_views(
    data: Data,
    poses: PoseRange | None,
    turntable: bool,
    turns: Turns | None,
    progress: Progress,
    backgrounds: Sequence[ImageLike] = (),
) -> list[View]:
    """Read the views, and find the angles of turntable captures. The arguments are those of `fit`."""
    views = read_views(data, poses, leaving_out=backgrounds)
    if isinstance(data, str | os.PathLike) and Path(data).is_dir() and all(view.instance is None for view in views):
        _check_is_one_object(Path(data))
        instance, _, capture = Path(data).resolve().name.partition("@")
        views = [replace(view, instance=instance, capture=capture or None) for view in views]
    if turntable or turns is not None or any(map(is_whole_video, views)):
        return label_turns(views, compute_multi_scale_hog, turns, progress)
    return views


def prepare_training_data(
    views: list[View],
    extractor: FeatureExtractor,
    *,
    label_map: LabelMap | None = None,
    find_reference: ReferenceFinder = lambda instance, category: None,
    executor: AnyExecutor | None = None,
    cache: RowCache | None = None,
    progress: Progress = ignore_progress,
) -> TrainingData:
    """label_map, find_reference: those of the model that the views are added to, if any."""
    extractor = replace(extractor, framing=Framing())
    loaded = extractor.preload_video_frames(views)
    if label_map:
        categories: dict[str | None, str | None] = {
            capture.instance: capture.category for capture in label_map.captures
        }
        loaded = [replace(view, category=view.category or categories.get(str(view.instance))) for view in loaded]
    azimuths_deg = _align_azimuths(loaded, extractor, find_reference)
    loaded = _replace_inferred_azimuths(loaded, azimuths_deg)
    labels, view_captures, captures = group_by_capture(label_views(loaded), [view.capture for view in loaded])
    for row, capture in zip(labels.order, view_captures, strict=True):
        if (up_axis := get_up_axis(loaded[row])) and not captures[capture].up_axis:
            captures[capture] = replace(captures[capture], up_axis=up_axis)
    captures = _attach_uncertainties(captures, view_captures, [loaded[index] for index in labels.order])
    if label_map and labels.space is not label_map.space:
        raise InputError(
            f"the model's pose is {label_map.space}, but the data's is {labels.space}; label it alike, "
            "or pass --turntable for photos and the fit's --elevation and --roll for a mesh."
        )
    label_map, labels = _move_to_reference_view(label_map, labels, loaded, extractor, executor)
    sizes = (measure_size([loaded[row] for row in labels.order[rows]]) for rows in group_indices(view_captures))
    captures = [replace(capture, size=size) for capture, size in zip(captures, sizes, strict=True)]
    label_map = label_map.add_captures(captures, labels.category_names)
    # Labels start at the user's zero of azimuth, and the method's poses at the one it was fitted with.
    offsets_deg = np.array([capture.azimuth_offset_deg for capture in label_map.captures[-len(captures) :]])
    poses = (
        labels.space.rotate_azimuth(labels.poses, -offsets_deg[view_captures]) if offsets_deg.any() else labels.poses
    )
    cache = cache or RowCache(DEFAULT_CACHE_BYTES if len(extractor.descriptor.modalities) > 1 else 0)
    on_load = _create_progress_counter(progress, len(views))
    loader = DataLoader([loaded[index] for index in labels.order], extractor, executor, cache, on_load)
    aligned_views = _replace_inferred_azimuths(views, azimuths_deg)
    return TrainingData(label_map, poses, view_captures, loader, aligned_views, labels.order)


def group_by_capture(labels: Labels, names: Sequence[str | None]) -> tuple[Labels, Ints, list[Capture]]:
    """Return the labels sorted by capture, each view's capture index, and the captures.

    names: each view's capture name, in the order of the input.
    """
    space = labels.space
    sorted_names = np.array([str(names[row] or "") for row in labels.order], object)
    view_captures = np.empty(len(names), int)
    captures: list[Capture] = []
    for instance, category_index, rows in zip(
        labels.instance_names, labels.categories, group_indices(labels.instances), strict=True
    ):
        category = labels.category_names[category_index] if category_index >= 0 else None
        groups = {
            name: rows[sorted_names[rows] == name] for name in sorted(set(sorted_names[rows]), key=get_natural_sort_key)
        }
        # Captures at several elevations become one manifold, which then also answers between them.
        if landmarks := _find_disjoint_landmarks(space, {name: labels.poses[own] for name, own in groups.items()}):
            view_captures[rows] = len(captures)
            landmark_names = tuple(name for name, poses in landmarks.items() for _ in poses)
            captures.append(Capture(instance, category, len(rows), landmark_names, np.vstack(list(landmarks.values()))))
            continue
        for name, own in groups.items():
            view_captures[own] = len(captures)
            elevation_deg = _find_fixed_elevation_deg(space, labels.poses[own])
            captures.append(Capture(instance, category, len(own), (name,) if name else (), None, elevation_deg))
    order = np.argsort(view_captures, kind="stable")
    labels = replace(labels, order=labels.order[order], poses=labels.poses[order], instances=labels.instances[order])
    return labels, view_captures[order], captures


def _move_to_reference_view(
    label_map: LabelMap | None,
    labels: Labels,
    views: list[View],
    extractor: FeatureExtractor,
    executor: AnyExecutor | None,
) -> tuple[LabelMap, Labels]:
    """Return the label map, which is created if it is None, and the labels with poses for its reference view."""
    space = labels.space
    reference = label_map.reference if label_map else ReferenceView.from_renders(space, views)
    if reference.can_convert(space):
        rays = find_rays([views[row] for row in labels.order], extractor, executor)
        reference = reference if label_map else reference.move_to_mean(rays)
        labels = replace(labels, poses=space.canonicalise(reference.convert_from_camera(space, labels.poses, rays)))
    return label_map or LabelMap(space, reference=reference), labels


def _attach_uncertainties(captures: list[Capture], view_captures: Ints, views: Sequence[View]) -> list[Capture]:
    """Give each capture the RMS of its views' `azimuth_uncertainty_deg`. views: sorted by capture."""
    for view in views:
        radius_deg = view.azimuth_uncertainty_deg
        if radius_deg is not None and not (isinstance(radius_deg, Real) and 0 <= float(radius_deg) <= 180):
            problem = f"azimuth_uncertainty_deg is {radius_deg!r}; expected a number of degrees from 0 to 180."
            raise add_origin(InputError(problem), view)
    squares = np.square([view.azimuth_uncertainty_deg or 0.0 for view in views])
    radii_deg = np.sqrt(np.bincount(view_captures, squares) / np.bincount(view_captures)).round(2).tolist()
    return [replace(each, azimuth_uncertainty_deg=radius) for each, radius in zip(captures, radii_deg, strict=True)]


def _find_disjoint_landmarks(space: PoseSpace, poses_by_name: dict[str, Floats]) -> dict[str, Floats] | None:
    """Return some poses of each capture; None if two share poses, as those of an object on two of its faces do."""
    if len(poses_by_name) < 2 or not space.has_elevation:
        return None
    landmarks = {
        name: sample_farthest_points(poses, _LANDMARK_COUNT, space.cover) for name, poses in poses_by_name.items()
    }
    for name, other in permutations(poses_by_name, 2):
        if np.mean(space.compute_chords(landmarks[name], poses_by_name[other]).min(axis=1) < _SAME_POSE_CHORD) > 0.3:
            return None
    return landmarks


def _find_fixed_elevation_deg(space: PoseSpace, poses: Floats) -> float | None:
    if not space.has_elevation:
        return None
    elevations_deg = space.to_angles(poses)[:, 1]
    return round(float(elevations_deg.mean()), 6) if np.ptp(elevations_deg) < 1 else None


def _check_is_one_object(directory: Path) -> None:
    for manifest in sorted(directory.glob("*.csv")):
        try:
            instances = {view.instance for view in read_views(manifest)}
        except InputError:  # It is some other table.
            continue
        if len(instances) > 1:
            raise InputError(
                f"{directory}: would be learned as one object, but {manifest} names several; give that file."
            )


def _align_azimuths(
    views: Sequence[View], extractor: FeatureExtractor, find_reference: ReferenceFinder
) -> list[float | None]:
    """Return each view's azimuth. Inferred ones take the zero and sense of the rest of their category or instance."""
    azimuths_deg = [view.azimuth_deg for view in views]
    categories = {view.instance: view.category for view in views if view.category}
    groups: dict[object, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, view in enumerate(views):
        if view.azimuth_deg is not None:
            recording = get_natural_sort_key(f"{view.instance}@{view.capture}") if view.is_azimuth_inferred else None
            groups[categories.get(view.instance) or (view.instance,)][recording].append(row)

    def describe_recording(rows: list[int]) -> tuple[Floats, Floats]:
        rows = rows[:: 1 + len(rows) // _MAX_ALIGNMENT_VIEWS]
        crops = np.array([extractor.crop(views[row])[0] for row in rows])
        return np.array([azimuths_deg[row] for row in rows]), extractor.descriptor.describe_augmented(crops)

    for group in groups.values():
        labelled_rows = group.pop(None, None)
        recordings = [rows for _, rows in sorted(group.items())]
        if not recordings:
            continue
        instance = views[recordings[0][0]].instance
        reference = find_reference(instance, categories.get(instance)) or (
            labelled_rows and describe_recording(labelled_rows)
        )
        references = [reference] if reference else []
        if len(references) + len(recordings) == 1:
            continue
        angles, descriptors = zip(*references, *map(describe_recording, recordings), strict=True)
        width = min(rows.shape[1] for rows in descriptors)
        alignment = align_captures(angles, [rows[:, :width] for rows in descriptors])
        for index, rows in enumerate(recordings, len(references)):
            aligned_deg = alignment.apply(index, np.array([azimuths_deg[row] for row in rows]))
            for row, azimuth_deg in zip(rows, aligned_deg.tolist(), strict=True):
                azimuths_deg[row] = round(azimuth_deg, 2) % 360
    return azimuths_deg


def _replace_inferred_azimuths(views: Sequence[View], azimuths_deg: Sequence[float | None]) -> list[View]:
    pairs = zip(views, azimuths_deg, strict=True)
    return [replace(view, azimuth_deg=azimuth) if view.is_azimuth_inferred else view for view, azimuth in pairs]


def _create_progress_counter(progress: Progress, view_count: int) -> Callable[[int], None]:
    """Return a thread-safe function that reports how many more views were loaded."""
    loaded_count = 0
    lock = threading.Lock()

    def count_views(increment: int) -> None:
        nonlocal loaded_count
        with lock:
            loaded_count += increment
            progress("Reading views", min(loaded_count, view_count), view_count)

    count_views(0)
    return count_views
