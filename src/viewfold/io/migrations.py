"""Convert the JSON tree of an older model file to the current format, one format at a time.

A dataclass is {"name": tag, "fields": {...}}, a tuple is a list, and an array is {"array": its key in `arrays`}.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Node = dict[str, Any]
type Arrays = dict[str, NDArray[Any]]

_BRANCH_COUNT = 3  # Of the default method, from format 3 on.
# Keys are dotted paths of dataclasses from the model, in new names. A parent comes before its children.
_RENAMED_IN_FORMAT_2 = {
    "label_map.captures": {"n_views": "view_count", "turn_deg": "azimuth_offset_deg"},
    "label_map.categories": {"turn_deg": "azimuth_offset_deg"},
    "extractor.cropper.camera": {"was_given": "has_intrinsics"},
}
# The same, with paths from the method that has each tag.
_RENAMED_IN_FORMAT_2_METHODS = {
    "nearest": {"": {"instances": "captures"}},
    "hma": {"coverage": {"reaches": "radii"}, "rbf": {"allowed_weights": "null_space"}},
    "default": {
        "": {"review": "validation", "ignored": "ignored_descriptors", "trials": "predictions"},
        "adaptation": {"kinship_shift": "category_logit_shift"},
        "manifolds": {"roster": "gallery"},
        "manifolds.projections": {"spread": "total_variance"},
        "manifolds.templates": {"unit": "scale", "exposures": "background_weights", "reshoot": "reshoot_noise"},
        "posteriors": {"elsewhere": "null_energy", "named_elsewhere": "null_accuracy"},
        "predictions": {
            "is_altered": "is_augmented",
            "evidence": "features",
            "is_named": "is_correct",
            "names": "labels",
        },
        "rules": {
            "sure_below": "early_exit_threshold",
            "familiarity": "familiarity_score",
            "kinship": "category_score",
            "clean_below": "clean_threshold",
            "general_below": "category_thresholds",
            "foreign_above": "outlier_thresholds",
            "hopeless_above": "augmented_threshold",
            "even_below": "gap_thresholds",
        },
        "rules.familiarity_score": {"turn": "blend_range"},
        "rules.category_score": {"turn": "blend_range"},
        "validation": {"look_alikes": "confused_captures", "look_alike_shares": "confusion_rates"},
        "validation.held_out": {
            "taken_for": "predicted_captures",
            "found_poses": "predicted_poses",
            "is_nearest_named": "is_nearest_correct",
        },
    },
}


def migrate(tree: Node, arrays: Arrays, file_format: int) -> Node:
    """Return the tree in the current format. It may modify `tree`, and add to `arrays`."""
    for step in _STEPS[file_format - 1 :]:
        tree = step(tree, arrays)
    return tree


def _migrate_1_to_2(tree: Node, arrays: Arrays) -> Node:
    old = tree["fields"]
    routes = [_create_node(start=0, stop=old["n_dims"], method=old["method"]), *old["fallbacks"]]
    for route in routes:
        _migrate_method_to_2(route["fields"], old["descriptor"], arrays)
    model = _create_node(
        label_map=old["vocabulary"],
        estimator=_create_node("multimodal", routes=routes),
        extractor=old["framing"] and _create_extractor_node(old["framing"]["fields"], old["descriptor"]),
        stored_views=old["stored_views"],
    )
    _rename_fields(model, _RENAMED_IN_FORMAT_2)
    # Format 1 learned labels as given, and did not store where in the image its views with intrinsics lay.
    if any(camera["has_intrinsics"] for camera in _find_fields(model, "extractor.cropper.camera")):
        old["vocabulary"]["fields"]["reference"] = _create_node(ray=None, elevation_deg=None)
    return model


def _migrate_method_to_2(route: Node, descriptor: Node, arrays: Arrays) -> None:
    method = route["method"]
    _rename_fields(method, _RENAMED_IN_FORMAT_2_METHODS.get(method["name"], {}))
    if method["name"] == "parts":
        method["fields"]["boxes"] = descriptor["fields"]["boxes"]
    # Format 1 fixed in code what format 2 stores: cells of 16 dimensions, and the column that blends two scores.
    key = f"cell_starts.{route['start']}.{route['stop']}"
    for templates in _find_fields(method, "manifolds.templates"):
        arrays[key] = np.arange(0, route["stop"] - route["start"], 16)
        templates["cell_starts"] = {"array": key}
    for path in ("rules.familiarity_score", "rules.category_score"):
        for score in _find_fields(method, path):
            score["blend_column"] = 4


def _create_extractor_node(framing: Node, descriptor: Node) -> Node:
    if framing["locator"]:
        detector = _create_node(
            "background", backgrounds=framing["locator"]["fields"]["scenes"], interior_aspect_ratios=[]
        )
    else:
        detector = _create_node("trimmer" if framing["is_tight"] else "whole-image")
    cropper = _create_node(size=framing["size"], camera=framing["camera"], has_colour=framing["has_colour"])
    return _create_node(detector=detector, cropper=cropper, descriptor=descriptor)


def _migrate_2_to_3(tree: Node, arrays: Arrays) -> Node:
    """The default method gets one score, which it fits to the stored predictions when it is loaded."""
    for keyframes in _find_fields(tree, "stored_views"):
        row_count = len(arrays[keyframes["captures"]["array"]])
        for name, value in {"views": -1, "is_keyframe": True}.items():
            arrays[f"stored_views.{name}"] = np.full(row_count, value)
            keyframes[name] = {"array": f"stored_views.{name}"}
    for route in _find_fields(tree, "estimator.routes"):
        if route["method"]["name"] != "default":
            continue
        method = route["method"]["fields"]
        manifolds = method["manifolds"]["fields"]
        del method["rules"], method["posteriors"], manifolds["templates"]["fields"]["background_weights"]
        del manifolds["projections"][_BRANCH_COUNT:], manifolds["coefficients"][_BRANCH_COUNT:]
        _migrate_adaptation_to_3(method, arrays)
        if method["predictions"]:
            _migrate_predictions_to_3(method["predictions"]["fields"], manifolds, arrays)
    return tree


def _migrate_adaptation_to_3(method: Node, arrays: Arrays) -> None:
    old = method["adaptation"]["fields"]
    blanks = method.pop("ignored_descriptors")
    ignored = None
    # One array held the blank crops and the user's images. Only `recalibrate` sorted it, when it added the latter.
    rows = arrays[blanks["array"]]
    if len(rows) and (np.diff(rows[:, 0]) >= 0).all():
        ignored, blanks = blanks, {"array": blanks["array"] + ".empty"}
        arrays[blanks["array"]] = rows[:0]
    method["blank_descriptors"] = blanks
    method["adaptation"] = _create_node(
        ignored_descriptors=ignored, radius_factor=old["radius_factor"], log_odds_shift=old["familiarity_shift"]
    )


def _migrate_predictions_to_3(predictions: Node, manifolds: Node, arrays: Arrays) -> None:
    predictions["is_render"] = predictions.pop("has_category")  # Its array is reused. Format 1 did not record this.
    arrays[predictions["is_render"]["array"]][:] = False
    for name in ("symmetries", "is_correct", "labels", "energies", "poses", "widths_deg"):
        key = predictions[name]["array"]
        arrays[key] = arrays[key][:, :_BRANCH_COUNT].copy()
    is_absent = [projection is None for projection in manifolds["projections"]]  # These held another branch's copy.
    arrays[predictions["energies"]["array"]][:, is_absent] = np.inf
    arrays[predictions["is_correct"]["array"]][:, is_absent] = False
    predictions["measurements"] = predictions.pop("features")
    key = predictions["measurements"]["array"]
    clean, augmented, category, _, total, shape, best, _, inlier_deficit, *_ = arrays[key].T
    missing = np.full_like(clean, np.nan)
    log_count = np.full_like(clean, np.log(len(arrays[manifolds["coefficients"][0]["array"]])))
    columns = clean, augmented, category, missing, inlier_deficit, log_count, total, shape, best, *[missing] * 4
    arrays[key] = np.column_stack(columns)


def _create_node(tag: str | None = None, /, **fields: Any) -> Node:
    return {"name": tag, "fields": fields}


def _rename_fields(root: Node, renames_by_path: dict[str, dict[str, str]]) -> None:
    for path, renames in renames_by_path.items():
        for fields in _find_fields(root, path):
            for old_name, new_name in renames.items():
                fields[new_name] = fields.pop(old_name)


def _find_fields(node: Any, path: str) -> list[Node]:
    """Return the fields of each dataclass at a dotted path. Tuples are searched, and None or absent fields skipped."""
    if isinstance(node, list):
        return [fields for item in node for fields in _find_fields(item, path)]
    if node is None:
        return []
    name, _, rest = path.partition(".")
    return _find_fields(node["fields"].get(name), rest) if path else [node["fields"]]


_STEPS: list[Callable[[Node, Arrays], Node]] = [_migrate_1_to_2, _migrate_2_to_3]
FORMAT = len(_STEPS) + 1
