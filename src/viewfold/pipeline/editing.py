"""Change a model without its training images. Each change gives a new model, and leaves the old one as it is."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError, quote_text
from viewfold.core.parallel import Progress, ignore_progress
from viewfold.core.views import View
from viewfold.detection import fit_detector
from viewfold.io.atomic import lock_file
from viewfold.io.model_file import check_writable
from viewfold.methods.base import CalibratedMethod
from viewfold.metrics import compute_pose_errors_deg
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.finding.materials import add_mask_boxes
from viewfold.pipeline.finding.training import add_to_finder, recalibrate_finder, remove_from_finder, require_cutouts
from viewfold.pipeline.flat.fitting import learn_flat_parts, remove_flat_parts
from viewfold.pipeline.keyframes import Keyframes
from viewfold.pipeline.label_map import Capture, Category, LabelMap
from viewfold.pipeline.listing import list_training_files
from viewfold.pipeline.model import Model, load
from viewfold.pipeline.queries import Queries, Query, convert_to_view, convert_to_views, expand_videos
from viewfold.pipeline.shape_fitting import fit_shapes
from viewfold.pipeline.trainers import check_modalities
from viewfold.pipeline.training_set import list_training_views, prepare_training_data
from viewfold.sources import Data, read_views
from viewfold.sources.labels import label_views
from viewfold.sources.meshes import MeshUnits, PoseRange, set_mesh_units
from viewfold.sources.turntable import Turns

_MAX_SITE_IMAGES = 2000
# Beyond these two limits the labels are wrong, or the model is, and recalibration corrects neither.
_MAX_MISNAMED_FRACTION = 0.5
_MAX_MEDIAN_ERROR_DEG = 45


def edit(
    path: str | os.PathLike[str], change: Callable[[Model], Model], *, output: str | os.PathLike[str] | None = None
) -> tuple[Model, Model]:
    """Load a model, change it, and save it in place or as `output`. Return it before and after the change.

    Other edits and saves of that file wait for a lock, so none is lost.
    """
    target = path if output is None else output
    if output is not None:
        check_writable(output)
    with lock_file(target):
        before = load(path)
        after = change(before)
        after.save(target)
    return before, after


def add(
    model: Model,
    data: Data,
    *,
    turntable: bool = False,
    turns: Turns | None = None,
    poses: PoseRange | None = None,
    mesh_units: MeshUnits | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Learn more objects, or more captures of trained ones. The data and the options are as for `fit`."""
    if model.flat_parts:
        if turntable or turns or poses or mesh_units:
            raise InputError("an in-plane model learns from photos alone; omit the options for turntables and meshes.")
        return learn_flat_parts(data, model, progress)
    method = model.require_editable("add")
    extractor = model.require_extractor()
    if model.finder:
        require_cutouts(model.finder, "add to it")
    views = list_training_views(data, poses, turntable, turns, progress)
    views = set_mesh_units(views, mesh_units)
    views = add_mask_boxes(views) if model.finder else views
    check_modalities(views, extractor.descriptor)
    if not extractor.detector.locates_objects and fit_detector(views).locates_objects:
        raise InputError("these are full frames, but the model was fitted to crops; give boxes, or fit them together.")
    find_reference = partial(_reconstruct_reference, model.label_map, method)
    training = prepare_training_data(
        views, extractor, label_map=model.label_map, find_reference=find_reference, progress=progress
    )
    training_sets = training.create_training_sets(model.dimension_count)
    estimator = model.estimator.replace_methods(lambda each, route: each.add_captures(training_sets[route]))
    training = list_training_files(training, estimator.routes[0].method, data)
    keyframes = model.stored_views
    if keyframes:
        keyframes = keyframes.concatenate(Keyframes.from_training_data(training), len(model.label_map.captures))
    extended = Model(training.label_map, estimator, extractor, keyframes)
    backbone = model.finder.detector.backbone if model.finder else None
    shapes = model.shapes or (None,) * len(model.label_map.captures)
    shapes += fit_shapes(training, extended.require_editable("add"), backbone, progress)
    extended = replace(extended, shapes=shapes if any(shapes) else ())
    return replace(extended, finder=model.finder and add_to_finder(model.finder, extended, training, progress))


def remove(model: Model, *names: str) -> Model:
    """Forget instances, or single captures named "instance@capture"."""
    if not model.flat_parts:
        model.require_editable("remove")
    old = model.label_map
    is_removed = np.zeros(len(old.captures), bool)
    for name in names:
        is_removed[_find_whole_captures(old, name)] = True
    if is_removed.all():
        raise InputError("that would leave the model empty; delete its file instead.")
    captures = tuple(compress(old.captures, ~is_removed))
    labels = {capture.category for capture in captures}
    label_map = replace(
        old, captures=captures, categories=tuple(each for each in old.categories if each.label in labels)
    )
    if model.flat_parts:
        return remove_flat_parts(model, label_map, is_removed)
    indices = label_map.get_capture_indices()
    estimator = model.estimator.replace_methods(lambda method, _: method.remove_captures(is_removed, *indices))
    keyframes = model.stored_views and model.stored_views.remove_captures(is_removed)
    reduced = Model(label_map, estimator, model.extractor, keyframes, shapes=tuple(compress(model.shapes, ~is_removed)))
    return replace(reduced, finder=model.finder and remove_from_finder(model.finder, model, reduced, is_removed))


def set_zero(model: Model, name: str, image: Query, azimuth_deg: float = 0.0) -> Model:
    """Shift the azimuths of an instance, or of a whole category, so that this image of it is at `azimuth_deg`."""
    old = model.label_map
    if not old.space.has_pose:
        raise InputError("a zero needs a model with poses; fit with angles or --turntable.")
    if not np.isfinite(azimuth_deg):
        raise InputError(f"the azimuth is {azimuth_deg}; expected a finite number of degrees.")
    is_category = name not in old.instances and old.has_category(name)
    if is_category:
        selected = [index for index, capture in enumerate(old.captures) if capture.category == name]
    else:
        selected = _find_whole_captures(old, name)
    answer = model.predict(convert_to_view(image))
    is_recognised = answer.category == name if is_category else answer.instance == old.captures[selected[0]].instance
    if not is_recognised:
        raise InputError(f"the image is not recognised as {quote_text(name)} (the answer is: {answer}); take another.")
    assert answer.azimuth_deg is not None
    shift_deg = azimuth_deg - answer.azimuth_deg

    def shift[Owner: (Capture, Category)](owner: Owner) -> Owner:
        return replace(owner, azimuth_offset_deg=owner.azimuth_offset_deg + shift_deg)

    captures = tuple(shift(capture) if index in selected else capture for index, capture in enumerate(old.captures))
    categories = tuple(shift(each) if is_category and each.label == name else each for each in old.categories)
    return replace(model, label_map=replace(old, captures=captures, categories=categories))


def _reconstruct_reference(
    label_map: LabelMap, method: CalibratedMethod, instance: str | None, category: str | None
) -> tuple[Floats, Floats] | None:
    """Return a revolution of the category's mean descriptors, or else the instance's, to align new captures to."""
    space = label_map.space
    captures = [
        index
        for index, capture in enumerate(label_map.captures)
        if (capture.category == category if category else capture.instance == instance)
    ]
    if not captures or space.angle_names != ("azimuth_deg",):
        return None
    azimuths_deg = np.arange(0.0, 360, 7.5)
    poses = space.from_angles(azimuths_deg[:, None])
    mean = np.mean([method.reconstruct(space, capture, poses) for capture in captures], axis=0)
    return azimuths_deg + label_map.get_azimuth_offset_deg(instance, category), mean


def _find_whole_captures(label_map: LabelMap, name: str) -> list[int]:
    indices = label_map.find_captures(name)
    capture = label_map.captures[indices[0]]
    if capture.instance != name and len(set(capture.names)) > 1:
        remedy = f"name {quote_text(capture.instance)} whole"
        raise InputError(f"{quote_text(name)} was learned as one manifold with other captures; {remedy}.")
    return indices


def recalibrate(
    model: Model,
    *,
    known: Data | None = None,
    ignore: Query | Queries | None = None,
    clear: bool = False,
    progress: Progress = ignore_progress,
) -> Model:
    """Learn from a few images of the place where the model will run. They add to those of earlier calls.

    known: images or videos of trained objects, as for `fit`. Eight or more with poses also rescale the uncertainty.
    ignore: images or videos of anything else. They, and images nearly like them, become unknown. A detector
    is trained again, with them as backgrounds.
    clear: first forget the images of earlier calls.
    """
    model.require_calibration("recalibrate")
    if clear:
        model = _clear_recalibration(model)
        if known is None and ignore is None:
            return replace(model, finder=model.finder and recalibrate_finder(model.finder, model, [], clear, progress))
    recalibration = model.require_editable("recalibrate").recalibration
    known_views = [] if known is None else expand_videos(read_views(known))
    ignored_views = [] if ignore is None else expand_videos(convert_to_views(ignore))
    if not known_views and not ignored_views:
        raise InputError("there is nothing to recalibrate from; give known images, images to ignore, or both.")
    if len(ignored_views) + recalibration.ignored_count > _MAX_SITE_IMAGES:
        raise InputError(
            f"a model can ignore {_MAX_SITE_IMAGES:,} images at most; give fewer, or clear the earlier ones."
        )
    if len(known_views) + recalibration.known_count > _MAX_SITE_IMAGES:
        raise InputError(
            f"a model can hold {_MAX_SITE_IMAGES:,} known images at most; give fewer, or clear the earlier ones."
        )
    for view in known_views:
        if view.instance is not None and str(view.instance) not in model.label_map.instances:
            name = quote_text(str(view.instance))
            remedy = "name it after a trained instance, add it, or ignore it"
            raise InputError(f"{view.origin or 'a view'}: {name} is not in the model; {remedy}.")
    known_views, poses = _sort_with_poses(model.label_map, known_views)
    if poses is not None:
        poses = model.label_map.reference.convert_from_camera(
            model.label_map.space, poses, model.find_rays(known_views)
        )
    positives = model.describe(known_views)
    negatives = model.describe(ignored_views)
    _check_labels_match_model(model, known_views, positives, negatives, poses is not None)
    indices = {name: index for index, name in enumerate(model.label_map.instances)}
    instances = np.array([-1 if view.instance is None else indices[str(view.instance)] for view in known_views], int)

    def recalibrate_route(method: CalibratedMethod, route: int) -> CalibratedMethod:
        """An image with both modalities also recalibrates the method for each alone."""
        columns = model.estimator.routes[route].columns
        is_positive = np.isin(model.estimator.select_routes(positives), (route, 0))
        is_negative = np.isin(model.estimator.select_routes(negatives), (route, 0))
        route_poses = None if poses is None else poses[is_positive]
        labelled = positives[is_positive, columns], instances[is_positive], route_poses
        return method.recalibrate(*labelled, negatives[is_negative, columns])

    adapted = replace(model, estimator=model.estimator.replace_methods(recalibrate_route))
    return replace(
        adapted, finder=model.finder and recalibrate_finder(model.finder, adapted, ignored_views, clear, progress)
    )


def _clear_recalibration(model: Model) -> Model:
    def clear_route(method: CalibratedMethod, route: int) -> CalibratedMethod:
        loader = DataLoader([], model.require_extractor(), columns=model.estimator.routes[route].columns)
        return method.clear_recalibration(loader.describe_blanks())

    return replace(model, estimator=model.estimator.replace_methods(clear_route))


def _sort_with_poses(label_map: LabelMap, views: list[View]) -> tuple[list[View], Floats | None]:
    """Return the views, and their poses from the method's zero of azimuth if they are in the model's pose space."""
    if not views or any(view.instance is None for view in views):
        return views, None
    labels = label_views(views)
    views = [views[index] for index in labels.order]
    if labels.space is not label_map.space or not labels.space.has_pose:
        return views, None
    offsets_deg = np.array([label_map.get_azimuth_offset_deg(str(view.instance), None) for view in views])
    return views, labels.space.rotate_azimuth(labels.poses, -offsets_deg)


def _check_labels_match_model(
    model: Model, views: list[View], positives: Floats, negatives: Floats, has_poses: bool
) -> None:
    """positives: the descriptors of `views`."""
    origins = [view.origin or "a view" for view in views]
    negative_rows = {row.tobytes() for row in negatives}
    for origin, row in zip(origins, positives, strict=True):
        if row.tobytes() in negative_rows:
            raise InputError(f"{origin}: is given both as known and to ignore; leave it out of one.")
    # At a new site the best guesses are often wrong, so only a recognised image can supply or contradict a label.
    answers = model.predict_descriptors(positives)
    unnamed = [row for row, view in enumerate(views) if view.instance is None and answers[row].instance is None]
    if unnamed and len(model.label_map.instances) > 1:
        raise InputError(
            f"{origins[unnamed[0]]}: has no name and is not recognised, like {len(unnamed)} of the {len(views)} known "
            "images; put each object's images in a directory with its name, or list them in a manifest."
        )
    recognised = [row for row, view in enumerate(views) if None not in (view.instance, answers[row].instance)]
    wrong = [row for row in recognised if answers[row].instance != str(views[row].instance)]
    if len(wrong) >= max(_MAX_MISNAMED_FRACTION * len(recognised), 1):
        best_guess = quote_text(str(answers[wrong[0]].instance))
        raise InputError(
            f"{origins[wrong[0]]}: looks most like {best_guess}, and {len(wrong)} of the "
            f"{len(views)} known images contradict their names; correct the names, or add them as captures."
        )
    if not (has_poses and recognised):
        return
    pairs = [views[row] for row in recognised], [answers[row] for row in recognised]
    error_deg = np.median(compute_pose_errors_deg(*pairs, up_to_symmetry=True))
    if error_deg > _MAX_MEDIAN_ERROR_DEG:
        raise InputError(
            f"the known images' poses lie about {error_deg:.0f}° from the model's answers; "
            "label them from the model's zero, or leave the poses out."
        )
