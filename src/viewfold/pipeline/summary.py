"""What a model has learned of each capture and from recalibration, and what to capture next."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats, group_indices
from viewfold.core.poses import find_widest_gap_deg
from viewfold.methods.base import CalibratedMethod, Recalibration
from viewfold.methods.multimodal import Multimodal
from viewfold.metrics import is_over
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.posing import PoseEstimator
from viewfold.refinement.shape import Shape

_MAX_GAP_DEG = 50
_MIN_CONFUSION_RATE = 0.3
_LARGE_ERROR_RATIO = 3  # To the median capture's held-out error, within the limits below.
_LARGE_ERROR_LIMITS_DEG = (8, 20)
_MAX_LISTED_NAMES = 5
_MAX_LISTED_GAPS = 3


def summarise_captures(
    label_map: LabelMap, method: CalibratedMethod | None, estimator: PoseEstimator
) -> list[dict[str, Any]]:
    """Without a calibrated method, the values that come from cross-validation are None."""
    rows = []
    view_poses = method.get_view_poses() if method else []
    missing_azimuths_deg = _find_missing_azimuths_deg(label_map, view_poses)
    misnamed_fractions = _compute_misnamed_fractions(method) if method else {}
    for index, capture in enumerate(label_map.captures):
        row: dict[str, Any] = {"instance": capture.instance, "category": capture.category}
        row |= {"capture": ", ".join(dict.fromkeys(capture.names)) or None, "n_views": capture.view_count}
        row |= dict.fromkeys(("symmetry", "held_out_deg", "widest_gap_deg", "looks_like", "pose_range_deg"))
        row |= dict.fromkeys(("missing_azimuths_deg", "misnamed_fraction"))
        row["up_axis"] = capture.up_axis
        row["size"] = capture.size and asdict(capture.size)
        shape = estimator.shapes.get(index)
        row["has_metric_pose"] = bool(shape and shape.radius_m)
        row["symmetry_axes"] = shape and _list_symmetry_axes(shape)
        row["scaled_copies"] = [label_map.captures[each].instance for each in estimator.list_copies(index)]
        rows.append(row)
        if method is None:
            continue
        if label_map.space.has_pose:
            error_deg = float(method.validation.errors_deg[index])
            angles_deg = label_map.space.to_angles(view_poses[index])
            row["symmetry"] = int(method.symmetries[index])
            row["held_out_deg"] = None if np.isnan(error_deg) else error_deg
            row["widest_gap_deg"] = find_widest_gap_deg(angles_deg[:, 0] + capture.azimuth_offset_deg)
            row["pose_range_deg"] = _compute_pose_range_deg(angles_deg, row["widest_gap_deg"])
            row["missing_azimuths_deg"] = missing_azimuths_deg[capture.instance]
        row["misnamed_fraction"] = misnamed_fractions.get(index)
        confused = method.validation.confused_captures[index]
        if confused >= 0 and method.validation.confusion_rates[index] >= _MIN_CONFUSION_RATE:
            row["looks_like"] = label_map.captures[confused].instance
    return rows


def list_suspects(label_map: LabelMap) -> list[dict[str, Any]]:
    """Return the training views whose label looks wrong, the clearest case first."""
    suspects = [each for capture in label_map.captures for each in capture.listed_views if each.kind == "suspect"]
    return [
        asdict(each.source)
        | {"label": each.label.as_dict(), "suggested_label": each.answer.as_dict()}
        | {"text": f"{each.source} is labelled {each.label}, but looks like {each.answer}"}
        for each in sorted(suspects, key=lambda each: -each.score)
    ]


def summarise_recalibration(estimator: Multimodal) -> dict[str, Any] | None:
    """Return the totals over all routes; None if no route is recalibrated."""
    routes = [route.method.recalibration for route in estimator.routes if isinstance(route.method, CalibratedMethod)]
    if all(route == Recalibration() for route in routes):
        return None
    return {
        "n_known_images": _count_distinct_images([route.known_count for route in routes]),
        "n_ignored_images": _count_distinct_images([route.ignored_count for route in routes]),
        "uncertainty_factor": next((route.radius_factor for route in routes if route.radius_factor != 1), 1.0),
        "log_odds_shift": next((route.log_odds_shift for route in routes if route.log_odds_shift), 0.0),
    }


def create_advice(label_map: LabelMap, rows: list[dict[str, Any]], method: CalibratedMethod) -> list[str]:
    errors_deg = [row["held_out_deg"] for row in rows if row["held_out_deg"] is not None]
    large_error_deg = np.clip(_LARGE_ERROR_RATIO * np.median(errors_deg or 0), *_LARGE_ERROR_LIMITS_DEG)
    gaps, inaccurate, misnamed = {}, [], []
    for row in rows:
        name = row["instance"] + (f"@{row['capture']}" if row["capture"] else "")
        if row["missing_azimuths_deg"]:
            gaps[row["instance"]] = f"{row['instance']} {_format_gaps(row['missing_azimuths_deg'])}"
        elif (row["held_out_deg"] or 0) > large_error_deg:
            inaccurate.append(name)
        if (row["misnamed_fraction"] or 0) >= _MIN_CONFUSION_RATE and not row["looks_like"]:
            misnamed.append(name)
    pairs = {" and ".join(sorted([row["instance"], row["looks_like"]])) for row in rows if row["looks_like"]}
    copies = {" and ".join(sorted([row["instance"], name])) for row in rows for name in row["scaled_copies"]}
    names_by_advice = {
        "Capture the azimuths that are missing": list(gaps.values()),
        "Check the angles of, or take more views of": inaccurate,
        "These are often misnamed when held out; take more views of": misnamed,
        "These look alike; capture them closer, or where they differ": sorted(pairs - copies),
        "These differ only in size, and need depth and intrinsics to be named": sorted(copies),
    }
    lines = [f"{advice}: {_format_names(names)}." for advice, names in names_by_advice.items() if names]
    if suspect_count := len(list_suspects(label_map)):
        subject = (
            "the label of 1 suspect view" if suspect_count == 1 else f"the labels of {suspect_count} suspect views"
        )
        lines.insert(0, f"Check {subject}, and fit again.")
    added_count = int(method.validation.was_added.sum())
    categories = [category for _, category in {(row["instance"], row["category"]) for row in rows} if category]
    if added_count > len(rows) - added_count:
        lines.append(f"A refit is due: {added_count} of the {len(rows)} captures were added after the fit.")
    elif added_count and "similar" not in method.statuses and len(set(categories)) < len(categories):
        lines.append("A refit is due to recognise new instances of a category: the fit had too few of one.")
    if shift := method.recalibration.log_odds_shift:
        change = f"{'lowered' if shift > 0 else 'raised'} the threshold by {abs(shift):.1f} in log odds"
        lines.append(f"An earlier version's recalibration {change}; recalibrate again with --known, or with --clear.")
    return lines


def _find_missing_azimuths_deg(label_map: LabelMap, view_poses: list[Floats]) -> dict[str, list[list[float]]]:
    """Return the start and end of each wide gap that an instance's captures leave. An end may exceed 360."""
    if not label_map.space.has_pose:
        return {}
    azimuths_deg = defaultdict(list)
    for capture, poses in zip(label_map.captures, view_poses, strict=False):
        azimuths_deg[capture.instance].append(label_map.space.to_angles(poses)[:, 0] + capture.azimuth_offset_deg)
    gaps_deg = {}
    for instance, parts in azimuths_deg.items():
        starts = np.sort(np.concatenate(parts).round(6) % 360)
        ends = np.append(starts[1:], starts[0] + 360)
        gaps_deg[instance] = np.column_stack([starts, ends])[is_over(ends - starts, _MAX_GAP_DEG)].tolist()
    return gaps_deg


def _compute_misnamed_fractions(method: CalibratedMethod) -> dict[int, float]:
    """Return the fraction of each capture's held-out views whose best guess is another instance."""
    if (views := method.validation.held_out) is None:
        return {}
    is_misnamed = ~views.find_correct_names(method.capture_instances)
    return {int(views.captures[rows[0]]): float(is_misnamed[rows].mean()) for rows in group_indices(views.captures)}


def _format_gaps(gaps_deg: list[list[float]]) -> str:
    widest_deg = max(end - start for start, end in gaps_deg)
    if widest_deg >= 359:
        return "all round"
    if len(gaps_deg) > _MAX_LISTED_GAPS:
        return f"in {len(gaps_deg)} gaps of up to {widest_deg:.0f}°"
    return " and ".join(f"from {start:.0f}° to {end % 360:.0f}°" for start, end in gaps_deg)


def _list_symmetry_axes(shape: Shape) -> list[dict[str, Any]]:
    """Return each axis in the object's frame, with its largest coordinate positive."""
    axes = [(axis @ shape.shape_from_object[:, :3], order) for axis, order in shape.symmetry.list_axes()]
    signed = [(axis * np.sign(axis[np.abs(axis).argmax()]), order) for axis, order in axes]
    return [{"axis": (axis.round(2) + 0.0).tolist(), "order": order} for axis, order in signed]


def _count_distinct_images(route_counts: list[int]) -> int:
    """An image with both modalities is in the joint route and in both others. Any other image is in one route."""
    joint_count, *modality_counts = route_counts
    return max(sum(modality_counts) - joint_count, *route_counts)


def _compute_pose_range_deg(angles_deg: Floats, widest_gap_deg: list[float]) -> dict[str, list[float]]:
    """Return the first and last value of each angle. A range of azimuth that includes 0 starts below 0."""
    gap_start, gap_end = widest_gap_deg
    azimuths = [gap_end - 360, gap_start] if gap_end - gap_start > _MAX_GAP_DEG else [0.0, 360.0]
    ranges = [azimuths, *([column.min(), column.max()] for column in angles_deg.T[1:])]
    return dict(zip(("azimuth", "elevation", "roll"), (np.round(ranges, 1) + 0.0).tolist(), strict=False))


def _format_names(names: list[str]) -> str:
    remainder = f"; and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return "; ".join(names[:_MAX_LISTED_NAMES]) + remainder
