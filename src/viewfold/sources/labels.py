"""Validate and encode the labels of training views, and sort the views into a canonical order."""

import os
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Bools, Floats, Ints
from viewfold.core.errors import InputError, quote_text
from viewfold.core.poses import ANGLE_NAMES, ROTATIONS, PoseSpace, find_pose_space, normalise_vectors
from viewfold.core.text import get_natural_sort_key
from viewfold.core.views import ImageLike, View
from viewfold.io.video import is_video

type Column = Sequence[Any] | NDArray[Any]  # One entry per view.
type OriginGetter = Callable[[int], str]  # Maps a view's index to its origin, for error messages.

_MAX_LISTED_FILES = 50  # With more files missing, a whole directory has moved, and a few examples suffice.


@dataclass(frozen=True)
class Labels:
    order: Ints  # (view_count,): indices into the input, sorted by instance and then by pose.
    space: PoseSpace
    poses: Floats  # (view_count, angle_count + 1), in sorted order.
    instances: Ints  # (view_count,), in sorted order: indices into `instance_names`.
    instance_names: tuple[str, ...]
    category_names: tuple[str, ...]
    categories: Ints  # (instance_count,): indices into `category_names`, or -1 for none.


def label_views(views: Sequence[View]) -> Labels:
    """Return the views' labels, checking that their files exist. Views with equal labels are sorted by file name."""
    origins = [view.origin for view in views]
    pose_columns = {name: [getattr(view, name) for view in views] for name in (*ANGLE_NAMES, "quaternion_wxyz")}
    instances = [view.instance for view in views]
    labels = label_arrays(instances, [view.category for view in views], **pose_columns, origins=origins)
    get_origin = _create_origin_getter(origins)
    _check_files_exist(views, get_origin)
    crop_ids = _assign_crop_ids(views)[labels.order]
    _check_duplicates_agree(labels, crop_ids, get_origin)
    order = np.lexsort((crop_ids, *labels.space.get_sort_keys(labels.poses), labels.instances))
    return replace(labels, order=labels.order[order], poses=labels.poses[order])


def label_arrays(
    instances: Column,
    categories: Column | None = None,
    *,
    azimuth_deg: Column | None = None,
    elevation_deg: Column | None = None,
    roll_deg: Column | None = None,
    quaternion_wxyz: Column | None = None,
    origins: Sequence[str | None] | None = None,
) -> Labels:
    """Return the labels in these columns, stably sorted. The pose columns that are given select the pose space."""
    angles = (azimuth_deg, elevation_deg, roll_deg)
    columns = {"instances": instances, "categories": categories, **dict(zip(ANGLE_NAMES, angles, strict=True))}
    _check_lengths(columns | {"quaternion_wxyz": quaternion_wxyz, "origins": origins})
    get_origin = _create_origin_getter(origins)
    instance_names, instance_ids = _encode_names(instances)
    if (row := _find_first(instance_ids < 0)) is not None:
        raise InputError(f"{get_origin(row)}: has no instance; name each view's object by a column or a directory.")
    category_names, category_ids = _encode_names([None] * len(instances) if categories is None else categories)
    instance_categories = np.full(len(instance_names), -1)
    np.maximum.at(instance_categories, instance_ids, category_ids)
    is_conflict = (category_ids >= 0) & (category_ids != instance_categories[instance_ids])
    if (row := _find_first(is_conflict)) is not None:
        other_row = int(np.where(instance_ids == instance_ids[row], category_ids, -1).argmax())
        first, second = (quote_text(category_names[category_ids[index]]) for index in (row, other_row))
        raise InputError(
            f"{get_origin(row)}: instance {quote_text(instance_names[instance_ids[row]])} is in category {first}, "
            f"but in {second} at {get_origin(other_row)}; give it one category, or name different objects differently."
        )
    space, poses = validate_poses(len(instances), angles, quaternion_wxyz, get_origin)
    order = np.lexsort((*space.get_sort_keys(poses), instance_ids))
    return Labels(order, space, poses[order], instance_ids[order], instance_names, category_names, instance_categories)


def validate_poses(
    view_count: int, angle_columns: Sequence[Column | None], quaternion_wxyz: Column | None, get_origin: OriginGetter
) -> tuple[PoseSpace, Floats]:
    """Return the pose space and canonical poses (view_count, angle_count + 1): equal for 0 and 360, or q and -q."""
    angles = _validate_angles(view_count, angle_columns, get_origin)
    space = find_pose_space(angles.shape[1])
    angles[:, ::2] %= 360
    poses = space.from_angles(angles)
    quaternions = _parse_column(quaternion_wxyz, "quaternion_wxyz", (4,), get_origin)
    if quaternions is None:
        return space, space.canonicalise(poses)
    norms = np.hypot.reduce(quaternions, axis=1)
    if (row := _find_first(abs(norms - 1) > 0.05)) is not None:
        raise InputError(f"{get_origin(row)}: the quaternion has length {norms[row]:.3g}; expected a unit quaternion.")
    quaternions = normalise_vectors(quaternions)
    if space.has_pose:
        differs = space.compute_distance_deg(poses, quaternions) > 2 if space.has_roll else np.ones(view_count, bool)
        if (row := _find_first(differs)) is not None:
            raise InputError(f"{get_origin(row)}: the angles and the quaternion are different poses; give only one.")
    return ROTATIONS, ROTATIONS.canonicalise(quaternions)


def _validate_angles(view_count: int, columns: Sequence[Column | None], get_origin: OriginGetter) -> Floats:
    """Return (view_count, angle_count) in degrees."""
    present: list[Floats] = []
    for index, (name, column) in enumerate(zip(ANGLE_NAMES, columns, strict=True)):
        if (values := _parse_column(column, name, (), get_origin)) is not None:
            if len(present) < index:
                raise InputError(f"{get_origin(0)}: has {name} but no {ANGLE_NAMES[len(present)]}; add it, 0 if fixed.")
            present.append(values)
    angles = np.reshape(present, (len(present), view_count)).T
    if len(present) > 1 and (row := _find_first(abs(angles[:, 1]) > 90 + 1e-4)) is not None:
        raise InputError(f"{get_origin(row)}: elevation_deg is {angles[row, 1]:g}; expected -90 (below) to 90 (above).")
    # Radians lie within 2 pi, span over a quarter of it, and are not multiples of 0.25 as a fine sweep in degrees is.
    if present and abs(angles).max() <= 6.3 and np.ptp(angles, axis=0).max() > 1.5 and (angles * 4 % 1).any():
        raise InputError(
            f"{get_origin(int(abs(angles).max(axis=1).argmax()))}: the largest angle is {abs(angles).max():.3g}, so "
            "the angles look like radians; multiply them by 180/pi (if they are degrees, add 360 to one azimuth)."
        )
    return angles


def _parse_column(column: Column | None, name: str, shape: tuple[int, ...], get_origin: OriginGetter) -> Floats | None:
    """Return finite values (view_count, *shape), or None if no view has a value."""
    if column is None or all(entry is None for entry in column):
        return None
    is_missing = np.array([entry is None for entry in column])
    if (row := _find_first(is_missing)) is not None:
        other = get_origin(int(is_missing.argmin()))
        raise InputError(f"{get_origin(row)}: has no {name}, but {other} has; give it for every view or for none.")
    values = _convert_to_finite(column, (len(column), *shape))
    if values is None:
        row, entry = next((row, entry) for row, entry in enumerate(column) if _convert_to_finite(entry, shape) is None)
        expected = "four numbers" if shape else "a finite number"
        raise InputError(f"{get_origin(row)}: {name} is {' '.join(str(entry).split())}; expected {expected}.")
    return values


def _convert_to_finite(values: Any, shape: tuple[int, ...]) -> Floats | None:
    try:
        array = np.asarray(values, float)
    except TypeError, ValueError:
        return None
    return array if array.shape == shape and np.isfinite(array).all() else None


def _check_lengths(columns: dict[str, Column | None]) -> None:
    lengths = {}
    for name, column in columns.items():
        if column is None and name != "instances":
            continue
        if isinstance(column, str) or not isinstance(column, Sized) or getattr(column, "ndim", 1) == 0:
            raise InputError(f"{name} is a single {type(column).__name__}; give a list with one entry per view.")
        lengths[name] = len(column)
        if len(column) != lengths["instances"]:
            raise InputError(f"{name} has {len(column)} entries, instances {lengths['instances']}; give one per view.")
    if not lengths["instances"]:
        raise InputError("there are no views to train on; give at least one.")


def _encode_names(column: Column) -> tuple[tuple[str, ...], Ints]:
    """Return the distinct names as text in natural order, and each entry's index: -1 for None, NaN or blank text."""
    entries = column.tolist() if isinstance(column, np.ndarray) else column
    texts = ["" if entry is None or (isinstance(entry, float) and np.isnan(entry)) else str(entry) for entry in entries]
    names = tuple(sorted(filter(str.strip, set(texts)), key=get_natural_sort_key))
    indices = {name: index for index, name in enumerate(names)}
    return names, np.array([indices.get(text, -1) for text in texts])


def _check_files_exist(views: Sequence[View], get_origin: OriginGetter) -> None:
    missing: dict[str, int] = {}
    for row, view in enumerate(views):
        for name in map(_get_file_name, (view.image, view.depth, view.mask)):
            if name and not os.path.isfile(name):  # noqa: PTH113 (constructing a Path takes longer than the check)
                missing.setdefault(name, row)
    if missing:
        examples = [f"{get_origin(row)}: {quote_text(name)}" for name, row in missing.items()]
        if len(examples) > _MAX_LISTED_FILES:
            examples[5:] = [f"and {len(examples) - 5:,} more"]
        subject = "1 file is" if len(missing) == 1 else f"{len(missing):,} files are"
        hint = "correct the paths, which are relative to the manifest's directory"
        raise InputError(f"{subject} missing ({'; '.join(examples)}); {hint}.")


def _assign_crop_ids(views: Sequence[View]) -> Ints:
    """Return IDs that are equal for the same file, frame and box, and ascend by file name."""
    keys = []
    for row, view in enumerate(views):
        name = _get_file_name(view.depth if view.image is None else view.image)
        time_s = (view.time_s or 0) if is_video(name) else 0
        box = () if view.box is None else tuple(view.box)
        # Sorting by length first is natural order for numbered frames, but faster. In-memory images are all distinct.
        keys.append((len(name), name, time_s, box if name else (row,)))
    crop_ids = {key: crop_id for crop_id, key in enumerate(sorted(dict.fromkeys(keys)))}
    return np.array([crop_ids[key] for key in keys])


def _check_duplicates_agree(labels: Labels, crop_ids: Ints, get_origin: OriginGetter) -> None:
    first_rows = np.unique(crop_ids, return_index=True)[1][crop_ids]
    pose_differs = labels.space.compute_distance_deg(labels.poses, labels.poses[first_rows]) > 1e-3
    if (row := _find_first(pose_differs | (labels.instances != labels.instances[first_rows]))) is not None:
        earlier, later = sorted(labels.order[[first_rows[row], row]].tolist())
        raise InputError(
            f"{get_origin(later)}: repeats the image of {get_origin(earlier)} with another "
            f"{'pose' if pose_differs[row] else 'instance'}; remove one, or give each object in the image its own box."
        )


def _create_origin_getter(origins: Sequence[str | None] | None) -> OriginGetter:
    return lambda row: (None if origins is None else origins[row]) or f"view {row}"


def _get_file_name(image: ImageLike | None) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else ""


def _find_first(flags: Bools) -> int | None:
    return int(flags.argmax()) if flags.any() else None
