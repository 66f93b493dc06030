"""From labelled views, or their descriptors, to a model."""

import os
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import validate_descriptors
from viewfold.core.devices import move_to_device, validate_device
from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import ImageLike, View
from viewfold.detection.background import select_rig_backgrounds
from viewfold.features import Features, Modalities
from viewfold.features import backbone as backbones
from viewfold.features.base import DEFAULT_CELL_SIZE
from viewfold.methods.base import TrainingSet
from viewfold.methods.default import GaussianManifolds
from viewfold.methods.multimodal import Multimodal, Route
from viewfold.pipeline.extraction import FeatureExtractor
from viewfold.pipeline.finding.materials import add_mask_boxes
from viewfold.pipeline.finding.training import fit_finder
from viewfold.pipeline.flat.fitting import learn_flat_parts
from viewfold.pipeline.framing import Framing
from viewfold.pipeline.keyframes import Keyframes
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.listing import SourceLocator, list_training_files, list_views
from viewfold.pipeline.model import Model
from viewfold.pipeline.queries import convert_to_views, expand_videos
from viewfold.pipeline.shape_fitting import fit_shapes
from viewfold.pipeline.trainers import MethodChoice, get_trainer
from viewfold.pipeline.training_set import group_by_capture, list_training_views, prepare_training_data
from viewfold.sources import Data, manifest
from viewfold.sources.labels import Column, label_arrays
from viewfold.sources.meshes import MeshUnits, PoseRange, set_mesh_units
from viewfold.sources.turntable import Turns

_MIN_DESCRIPTOR_SCALE = 1e-9


def fit(
    data: Data,
    *,
    features: Features | None = None,
    modalities: Modalities | None = None,
    method: MethodChoice = "default",
    detect: bool = False,
    in_plane: bool = False,
    turntable: bool = False,
    turns: Turns | None = None,
    background: ImageLike | list[ImageLike] | None = None,
    poses: PoseRange | None = None,
    mesh_units: MeshUnits | None = None,
    write_manifest: str | os.PathLike[str] | None = None,
    store_views: bool = True,
    executor: AnyExecutor | None = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Learn the objects in a manifest, a directory, a video, a mesh or a list of Views.

    features: "hog", "paper-hog", "pixels", "cnn", "dinov2", "dinov2:<hub name or directory>", or a function from an
    RGB crop to a vector. The default is "hog", and for the paper's method "paper-hog". Of depth: "surface",
    "depth-hog" or "vfh", alone or as in "hog+vfh".
    modalities: "colour", "depth" or "both". By default, whatever every view has.
    method: "default", "hma" or its HmaSettings, "parts" or its PartsSettings, or "nearest".
    detect: also learn to find the objects in whole colour frames, for `Model.find` and `Scene`.
    in_plane: learn flat parts under a fixed camera, from one photo of each face. It takes no other option.
    turntable: find the angles of captures that have none. A video implies it, and so does `turns`.
    turns: how far the captures turn, where the images cannot tell: a number, or numbers by "instance[@capture]".
    background: an image of the empty scene, or one for each position of the camera, to locate objects against.
    With `detect`, any images of the place of use without the objects.
    poses: where meshes are rendered.
    mesh_units: "mm", "cm", "m" or "in", which poses in metres need. glTF, 3MF, STEP and BOP state theirs.
    write_manifest: a new CSV file for the views and their angles, to check, edit and fit from.
    store_views: keep up to 72 small images of each capture in the model, for `render`, the report and the page.
    executor: a concurrent.futures.Executor or a Dask Client, whose workers read, augment and describe the views.
    device: as for `load`. The networks describe the views and the detector is trained there.
    """
    if in_plane:
        options = features, modalities, detect, turntable, turns, poses, mesh_units, write_manifest, executor, device
        has_background = background is not None and not (isinstance(background, list | tuple) and not background)
        if any(options) or method != "default" or not store_views or has_background:
            raise InputError("--in-plane stores one photo of each part, and takes no other option; omit the others.")
        return learn_flat_parts(data, None, progress)
    trainer = get_trainer(method)
    device = validate_device(device)
    if write_manifest is not None:
        manifest.check_manifest_path(write_manifest)
    if detect and trainer.method_type is not GaussianManifolds:
        raise InputError(f"only the default method can detect, and the method is {trainer.method_type.name}; omit it.")
    # First, so that a missing extra or network costs no time.
    backbone = move_to_device(backbones.load_backbone(), device) if detect else None
    backgrounds = [] if background is None else background if isinstance(background, list) else [background]
    views = list_training_views(data, poses, turntable, turns, progress, backgrounds)
    views = set_mesh_units(views, mesh_units)
    views = add_mask_boxes(views) if detect else views
    descriptor = move_to_device(trainer.select_descriptor(views, features, modalities), device)
    if detect and "colour" not in descriptor.modalities:
        raise InputError("a detector learns from colour, and the model would have only depth; give colour images.")
    # A detector's backgrounds may be from any camera, but only those of the training rig can be subtracted.
    subtracted = select_rig_backgrounds(views, backgrounds) if detect else backgrounds
    extractor = FeatureExtractor.fit(views, descriptor, subtracted)
    if extractor.detector.image_count and not store_views:
        problem = "locating the objects needs an image of the background in the model, and --no-views stores no image"
        raise InputError(f"{problem}; omit --no-views, give boxes, or record against a plain backdrop.")
    training = prepare_training_data(views, extractor, executor=executor, progress=progress)
    estimator, extractor = trainer.fit(training, progress)
    training = list_training_files(training, estimator.routes[0].method, data)
    extractor = replace(extractor, framing=Framing.fit(views, extractor.detector))
    keyframes = Keyframes.from_training_data(training) if store_views and trainer.can_store_views else None
    model = Model(training.label_map, estimator, extractor, keyframes)
    if backbone:
        model.require_calibration("detect")
    if model.calibrated_method:
        shapes = fit_shapes(training, model.calibrated_method, backbone, progress)
        model = replace(model, shapes=shapes if any(shapes) else ())
    if backbone:
        finder = fit_finder(model, training, backbone, expand_videos(convert_to_views(backgrounds)), progress)
        model = replace(model, finder=finder if store_views else replace(finder, cutouts=None))
    if write_manifest is not None:  # Last, since the file of a failed fit would block the next attempt.
        manifest.write_manifest(write_manifest, training.aligned_views)
    return move_to_device(model, device)


def fit_descriptors(
    descriptors: ArrayLike,
    instances: Column,
    categories: Column | None = None,
    *,
    azimuth_deg: Column | None = None,
    elevation_deg: Column | None = None,
    roll_deg: Column | None = None,
    quaternion_wxyz: Column | None = None,
    method: MethodChoice = "default",
    progress: Progress = ignore_progress,
) -> Model:
    """Learn from your own descriptors, (n_views, n_dims). Every label has one entry a view."""
    trainer = get_trainer(method)
    rows = validate_descriptors(descriptors)
    if 0 < max(rows.max(initial=0), -rows.min(initial=0)) < _MIN_DESCRIPTOR_SCALE:
        raise InputError(f"no descriptor holds a number beyond {_MIN_DESCRIPTOR_SCALE:g}; scale them up.")
    angles = {"azimuth_deg": azimuth_deg, "elevation_deg": elevation_deg, "roll_deg": roll_deg}
    labels = label_arrays(instances, categories, **angles, quaternion_wxyz=quaternion_wxyz)  # type: ignore[arg-type]
    if len(rows) != len(labels.order):
        raise InputError(
            f"there are {len(rows)} descriptors for {len(labels.order)} instances; give one of each a view."
        )
    labels, view_captures, captures = group_by_capture(labels, [None] * len(rows))
    label_map = LabelMap(labels.space).add_captures(captures, labels.category_names)
    training = TrainingSet(
        labels.space,
        labels.poses,
        view_captures,
        *label_map.get_capture_indices(),
        describe=lambda views: rows[labels.order[views]],
        cell_starts=np.arange(0, rows.shape[1], DEFAULT_CELL_SIZE),
    )
    fitted = trainer.fit_method(training, progress)
    columns = angles | {"instance": instances, "quaternion_wxyz": quaternion_wxyz}
    arrays = {name: np.asarray(column) for name, column in columns.items() if column is not None}

    def create_view(index: int) -> View:
        return View(**{name: array[index] for name, array in arrays.items()})

    label_map = list_views(label_map, fitted, view_captures, labels.order, create_view, SourceLocator())
    return Model(label_map, Multimodal((Route(0, rows.shape[1], fitted),)))
