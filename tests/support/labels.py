"""Training data with wrong labels, and fits that are quick enough to repeat."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from PIL import Image

import viewfold
from viewfold.methods.default import fitting, model, sampling
from viewfold.sources.manifest import write_manifest


@contextmanager
def limit_augmentation():
    """The label check uses neither augmented copies nor the calibration, which take most of a fit's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_COPY_COUNT_RANGE", (1, 1))
        for module in (fitting, model):
            patch.setattr(module, "QUERY_COUNT", 8)
        yield


def fit_quickly(data, **options):
    with limit_augmentation():
        return viewfold.fit(data, **options)


def save_images(directory, views):
    """Return the views with their images in files that are named after their true labels."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    paths = [directory / "images" / f"{view.instance}-{view.azimuth_deg}.png" for view in views]
    for view, path in zip(views, paths, strict=True):
        Image.fromarray(view.image).save(path)
    return [replace(view, image=path) for view, path in zip(views, paths, strict=True)]


def write_relabelled_manifest(path, views, changes):
    """changes: the new fields of some views, by index. The view at index 0 is in row 2."""
    write_manifest(path, [replace(view, **changes.get(index, {})) for index, view in enumerate(views)])
    return path
