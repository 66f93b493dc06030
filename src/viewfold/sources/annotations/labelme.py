"""LabelMe: a JSON file for each image, with named shapes."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.views import View
from viewfold.io.files import read_file, translate_read_errors
from viewfold.io.images import IMAGE_SUFFIXES
from viewfold.sources.annotations.objects import MAX_BYTES, PolygonMask, create_object_view, read_annotated_size

_PEEK_BYTES = 2**10
_BOX_TYPES = ("rectangle", "mask")
_OPEN_TYPES = ("point", "points", "line", "linestrip")  # They enclose no object.
_CIRCLE_POINT_COUNT = 64


def find_labelme_files(paths: Sequence[Path]) -> list[Path]:
    def is_labelme(path: Path) -> bool:
        with translate_read_errors(path), path.open("rb") as file:
            head = file.read(_PEEK_BYTES).replace(b"\0", b"")
        return b'"shapes"' in head or b'"imageData"' in head or b'"imagePath"' in head

    return list(filter(is_labelme, paths))


def read_labelme(path: Path) -> list[View]:
    """Shapes with one label and one group id are one object."""
    with translate_read_errors(path, "LabelMe annotations"):
        tree = json.loads(read_file(path, MAX_BYTES, "save it without the image data"))
        objects = defaultdict(list)
        for number, shape in enumerate(tree["shapes"], 1):
            if shape.get("shape_type") not in _OPEN_TYPES:
                group = shape.get("group_id")
                objects[str(shape["label"]), f"shape {number}" if group is None else f"group {group}"].append(shape)
        if not objects:
            return []
        named = path.parent / tree["imagePath"].replace("\\", "/")
        # Files are often moved or renamed together.
        image = next(filter(Path.is_file, [named, *map(path.with_suffix, IMAGE_SUFFIXES)]), named)
        size = read_annotated_size(image, tree.get("imageWidth"), tree.get("imageHeight"))
        views = []
        for (label, key), shapes in objects.items():
            outlines = list(map(_parse_outline, shapes))
            has_mask = not any(shape.get("shape_type") in _BOX_TYPES for shape in shapes)
            mask = PolygonMask(outlines, size) if has_mask else None
            views.append(create_object_view(image, label, np.vstack(outlines), f"{path}, {key}", mask))
    return views


def _parse_outline(shape: dict[str, Any]) -> Floats:
    points = np.array(shape["points"], float).reshape(-1, 2)
    if shape.get("shape_type") != "circle":
        return points
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_POINT_COUNT, endpoint=False)
    return points[0] + np.linalg.norm(points[1] - points[0]) * np.column_stack([np.cos(angles), np.sin(angles)])
