"""COCO: one JSON file of images, categories and annotations, with boxes and optional polygons or run-length masks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from viewfold.core.arrays import Bools
from viewfold.core.errors import InputError, quote_text
from viewfold.core.views import ImageLike, View
from viewfold.io.files import read_file, translate_read_errors
from viewfold.sources.annotations.objects import MAX_BYTES, PolygonMask, create_object_view, read_annotated_size

_MAX_CANDIDATE_COUNT = 20  # With more JSON files, they are some other tool's records of each image.
_PEEK_BYTES = 2**16
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


@dataclass(frozen=True, eq=False)
class _RunLengthMask:
    """Alternating runs of background and object, column by column."""

    counts: Sequence[int] | str
    size: tuple[int, int]
    filename: str

    def __array__(self) -> Bools:
        with translate_read_errors(self.filename, "a run-length mask of the image's size"):
            counts = _decode_counts(self.counts) if isinstance(self.counts, str) else self.counts
            if sum(counts) != self.size[0] * self.size[1]:
                raise ValueError(f"it has {sum(counts)} pixels")
            return np.repeat(np.arange(len(counts)) % 2 > 0, counts).reshape(self.size).T


def find_coco_files(paths: Sequence[Path]) -> list[Path]:
    def is_coco(path: Path) -> bool:
        with translate_read_errors(path), path.open("rb") as file:
            head = file.read(_PEEK_BYTES).replace(b"\0", b"")
        return any(key in head for key in (b'"file_name"', b'"category_id"', b'"supercategory"'))

    candidates = [path for path in paths if not path.name.startswith(_OTHER_TASKS)]
    return list(filter(is_coco, candidates)) if len(candidates) <= _MAX_CANDIDATE_COUNT else []


def read_coco(path: Path) -> list[View]:
    with translate_read_errors(path, "COCO or LabelMe annotations"):
        tree = json.loads(read_file(path, MAX_BYTES, "split it"))
        images, categories = ({each["id"]: each for each in tree[key]} for key in ("images", "categories"))
        annotations = [each for each in tree["annotations"] if not each.get("iscrowd")]
        groups = {categories[each["category_id"]].get("supercategory") for each in annotations}

        @cache
        def read_image_facts(image_id: Any) -> tuple[Path, tuple[int, int]]:
            record = images[image_id]
            image = _find_image(path, record["file_name"])
            return image, read_annotated_size(image, record.get("width"), record.get("height"))

        views = []
        for index, annotation in enumerate(annotations):
            (image, size), category = read_image_facts(annotation["image_id"]), categories[annotation["category_id"]]
            origin = f"{path}, annotation {annotation.get('id', index)}"
            mask = _parse_mask(annotation.get("segmentation"), size, origin)
            if isinstance(mask, PolygonMask) and not annotation.get("bbox"):
                points = np.vstack(mask.polygons)
            else:
                points = np.array(annotation["bbox"], float).reshape(2, 2).cumsum(axis=0)
            # Some tools give every class the project's name as its group.
            group = category.get("supercategory") or None if len(groups) > 1 else None
            views.append(create_object_view(image, str(category["name"]), points, origin, mask, group))
    return views


def _find_image(path: Path, file_name: str) -> Path:
    """The format does not say where the images are, so the usual directories are tried."""
    written, split = PureWindowsPath(file_name), path.stem.removeprefix("instances_")
    for name in (written.as_posix(), written.name):
        for root in (path.parent, path.absolute().parent.parent):
            for directory in ("", split, f"images/{split}", "images", "data"):
                if (image := root / directory / name).is_file():
                    return image
    raise InputError(f"the image {quote_text(file_name)} is missing; put it beside this file, or in images/.")


def _parse_mask(segmentation: Any, size: tuple[int, int], origin: str) -> ImageLike | None:
    if isinstance(segmentation, dict):
        return _RunLengthMask(segmentation["counts"], size, origin)
    polygons = [np.array(each, float).reshape(-1, 2) for each in segmentation or () if len(each) >= 6]
    return PolygonMask(polygons, size) if polygons else None


def _decode_counts(text: str) -> list[int]:
    """Each count is signed, in characters of five bits and a continuation flag, and from the fourth a difference."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
