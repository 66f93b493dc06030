"""Recognise and read the exports of annotation tools. Each annotated object is a view, with a box and no pose."""

from pathlib import Path

from viewfold.core.errors import InputError
from viewfold.core.views import View
from viewfold.sources.annotations.coco import find_coco_files, read_coco
from viewfold.sources.annotations.labelme import find_labelme_files, read_labelme
from viewfold.sources.annotations.splits import select_split
from viewfold.sources.annotations.yolo import is_yolo, read_yolo
from viewfold.sources.dataset_files import FileIndex

ANNOTATION_SUFFIXES = (".json", ".yaml", ".yml")


def read_annotations(path: Path, is_held_out: bool) -> list[View]:
    """Return [] for a directory without annotations. is_held_out: prefer the test split to the training split."""
    if is_yolo(path):
        views = read_yolo(path, is_held_out)
    else:
        is_directory = path.is_dir()
        files = [each for each, _ in FileIndex(path).find_matches(r"[^/]+\.json")] if is_directory else [path]
        if selected := find_labelme_files(files):
            views = [view for file in select_split(selected, path, is_held_out) for view in read_labelme(file)]
        elif selected := find_coco_files(files) if is_directory else files:
            views = [view for file in select_split(selected, path, is_held_out) for view in read_coco(file)]
        else:
            return []
    if not views:
        raise InputError(f"{path}: has no annotated object; draw a box or a polygon around each, and export again.")
    return views
