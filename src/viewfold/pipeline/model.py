"""A fitted model: images or descriptors in, answers out."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched
from typing import Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from viewfold.core.arrays import Floats, Pixels, validate_descriptors
from viewfold.core.devices import move_to_device, validate_device
from viewfold.core.errors import InputError
from viewfold.core.executors import AnyExecutor, Task, create_worker_error, map_in_parallel
from viewfold.core.parallel import limit_blas_to_one_thread, map_in_threads, split_batches
from viewfold.core.results import Answer, Hypotheses
from viewfold.core.views import Box, View, add_origin
from viewfold.detection import DETECTORS, Detector
from viewfold.features import DESCRIPTORS, UNNAMED_DESCRIPTORS, Descriptor
from viewfold.features.base import FeatureFunction
from viewfold.io import model_file
from viewfold.io.frames import read_frame
from viewfold.methods.base import CalibratedMethod, Method
from viewfold.methods.multimodal import Multimodal
from viewfold.pipeline.data_loader import DataLoader
from viewfold.pipeline.decisions import Policy, decide_statuses
from viewfold.pipeline.decoding import decode_answers
from viewfold.pipeline.extraction import IMAGES_PER_TASK, FeatureExtractor, Observation
from viewfold.pipeline.finding.finder import Finder
from viewfold.pipeline.finding.foreign_boxes import Boxes, predict_foreign_boxes
from viewfold.pipeline.finding.matching import InstanceMatcher
from viewfold.pipeline.flat.method import FlatParts
from viewfold.pipeline.flat.scene import FlatScene
from viewfold.pipeline.framing import Framing
from viewfold.pipeline.keyframes import Keyframes
from viewfold.pipeline.label_map import LabelMap
from viewfold.pipeline.pose_answers import AnswerRefiner
from viewfold.pipeline.posing import PoseEstimator
from viewfold.pipeline.queries import (
    Batch,
    Queries,
    Query,
    SingleImage,
    convert_to_frame_view,
    convert_to_view,
    convert_to_views,
    get_view_name,
    is_single,
    iterate_views,
)
from viewfold.pipeline.reference_view import Rays, find_rays
from viewfold.pipeline.reframing import BoxSearch
from viewfold.pipeline.summary import create_advice, list_suspects, summarise_captures, summarise_recalibration
from viewfold.pipeline.synthesis import SynthesisMethod, ViewSynthesiser
from viewfold.pipeline.trainers import TRAINERS
from viewfold.pipeline.verification import verify_guess
from viewfold.refinement.shape import Shape

type Matrix = Sequence[Sequence[float] | Floats] | np.ndarray[tuple[int, int], Any]

_IMAGES_PER_BATCH = 512
_DESCRIPTORS_PER_BATCH = 4096


@dataclass(frozen=True, repr=False)
class Model:
    """Made by `fit`, `fit_descriptors` and `load`. It is immutable, so threads may share it."""

    label_map: LabelMap
    estimator: Multimodal
    extractor: FeatureExtractor | None = None  # None for a model fitted to descriptors.
    stored_views: Keyframes | None = None
    finder: Finder | None = None  # Set if it was fitted to find its objects in whole frames.
    shapes: tuple[Shape | None, ...] = ()  # One for each capture, or none at all.

    @cached_property
    def id(self) -> str:
        """A hexadecimal digest of the content. Saving and loading keep it, and every edit changes it."""
        return model_file.compute_id(self)

    @property
    def method(self) -> Method:
        """The fitted method. For a model of colour and depth, the one that answers queries with both."""
        return self.estimator.routes[0].method

    @property
    def calibrated_method(self) -> CalibratedMethod | None:
        return self.method if isinstance(self.method, CalibratedMethod) else None

    @property
    def flat_parts(self) -> FlatParts | None:
        return self.method if isinstance(self.method, FlatParts) else None

    @property
    def finds_objects(self) -> bool:
        """Whether `find` and `Scene` work on colour frames."""
        return bool(self.finder or self.flat_parts)

    @cached_property
    def reads_depth(self) -> bool:
        """Whether its descriptor includes depth."""
        return bool(self.extractor and "depth" in self.extractor.descriptor.modalities)

    @property
    def dimension_count(self) -> int:
        return self.estimator.routes[0].stop

    @cached_property
    def instance_matcher(self) -> InstanceMatcher:
        return InstanceMatcher(self.estimator, self.require_extractor(), self.require_finder().framings)

    @cached_property
    def pose_estimator(self) -> PoseEstimator:
        return PoseEstimator(self.label_map, self.shapes, self.finder.detector.backbone if self.finder else None)

    @overload
    def predict(
        self, images: SingleImage, *, box: Box | None = ..., closed_set: bool = ..., caution: float = ...
    ) -> Answer: ...

    @overload
    def predict(
        self, images: Batch, *, closed_set: bool = ..., caution: float = ..., executor: AnyExecutor | None = ...
    ) -> list[Answer]: ...

    def predict(
        self,
        images: Any,
        *,
        box: Box | None = None,
        closed_set: bool = False,
        caution: float = 0.5,
        executor: AnyExecutor | None = None,
    ) -> Answer | list[Answer]:
        """Return an answer for one image; a list of them for a list, a 4-D array, a manifest or a directory.

        Type checkers take a path, or an array of unknown shape, for one image; typed code passes a manifest in a list.
        A bad image raises InputError when it comes alone, and is an `error` answer in a batch.
        box: where the object is, in a single image. It may be tighter or looser than the training boxes. Pass a View
        with intrinsics for a pose in the real camera's axes, which for an object with a shape is refined and metric.
        closed_set: assume that the object is of a trained category, so that the best guess is always given.
        caution: how probable a trained object must be to be named. Higher misses more objects, and misnames fewer.
        executor: a concurrent.futures.Executor or a Dask Client, whose workers read and answer a batch.
        """
        if not is_single(images):
            if box is not None:
                raise InputError("one box cannot serve a batch; pass viewfold.View(image, box=...) for each image.")
            return list(self.answers(images, closed_set=closed_set, caution=caution, executor=executor))
        view = convert_to_view(images) if box is None else replace(convert_to_view(images), box=box)
        policy = self.create_policy(closed_set, caution)
        if self.flat_parts:
            return self.attach_id(FlatScene(self.flat_parts, self.label_map, policy, None, False).select_answer(view))
        extractor = self.require_extractor()
        crop, detection = extractor.crop(view)
        answers = self._answer([Observation.from_view(view, detection)], extractor.descriptor(crop[None]), policy)
        answers = answers if view.box is None else self._reframe([view], answers, policy)
        return self.attach_id(self._refine_answer(view, answers[0], policy))

    def find(
        self,
        frame: Query,
        *,
        boxes: Boxes | None = None,
        masks: ArrayLike | None = None,
        pixel_size_mm: float | None = None,
        homography: Any = None,
        closed_set: bool = False,
        caution: float = 0.5,
    ) -> list[Answer]:
        """Return an answer for each object in a whole frame, most familiar first. It needs `detect` or `in_plane`.

        boxes: your own detector's, which any model can answer for, in their order. An array of `xyxy` rows, the result
        of supervision or Ultralytics, or a function from the RGB frame to one of these.
        masks: one for each of `boxes`, at the frame's size.
        pixel_size_mm, homography: as for `Scene`.
        """
        from viewfold.pipeline.scene import Scene

        if self.finder is None and boxes is not None:
            predict = partial(self.predict, closed_set=closed_set, caution=caution)
            return predict_foreign_boxes(predict, convert_to_frame_view(frame), boxes, masks)
        options: dict[str, Any] = {"pixel_size_mm": pixel_size_mm, "homography": homography, "keep_tracks": False}
        scene = Scene(self, closed_set=closed_set, caution=caution, **options)
        return scene.update(frame, boxes=boxes, masks=masks)

    def answers(
        self,
        images: Query | Queries,
        *,
        closed_set: bool = False,
        caution: float = 0.5,
        executor: AnyExecutor | None = None,
    ) -> Iterator[Answer]:
        """`predict` for a batch, one answer at a time and in order, with only a few hundred images in memory.

        An iterator of images or manifests is drawn from as the answers are, so it may be of any length.
        """
        policy = self.create_policy(closed_set, caution)
        batches = batched(iterate_views(images), _IMAGES_PER_BATCH, strict=False)
        if executor is None:
            for views in batches:
                yield from map(self.attach_id, self._answer_views(views, policy))
            return
        pending: deque[tuple[View, ...]] = deque()

        def generate_tasks() -> Iterator[Task]:
            for views in batches:
                pending.append(views)
                # A worker gets absolute paths, so each view carries the name that its answer must repeat.
                yield [replace(view, given_as=get_view_name(view)) for view in views], policy

        finder = replace(self.finder, cutouts=None) if self.finder and any(self.shapes) else None
        worker_model = replace(self, stored_views=None, finder=finder)
        for answers in map_in_parallel(worker_model._answer_views, generate_tasks(), executor):
            for view, answer in zip(pending.popleft(), answers, strict=True):
                yield self.attach_id(self._reproduce_error(view, answer.error, policy) if answer.error else answer)

    @overload
    def predict_descriptors(  # type: ignore[overload-overlap]
        self, descriptors: Matrix, *, closed_set: bool = ..., caution: float = ...
    ) -> list[Answer]: ...

    @overload
    def predict_descriptors(
        self, descriptors: ArrayLike, *, closed_set: bool = ..., caution: float = ...
    ) -> Answer: ...

    def predict_descriptors(
        self, descriptors: Any, *, closed_set: bool = False, caution: float = 0.5
    ) -> Answer | list[Answer]:
        """Return an answer for one descriptor, or a list of them for (n, n_dims)."""
        is_one = np.ndim(descriptors) == 1
        rows = validate_descriptors(np.atleast_2d(descriptors) if is_one else descriptors, self.dimension_count)
        policy = self.create_policy(closed_set, caution)
        answers: list[Answer] = []
        for batch in split_batches(len(rows), _DESCRIPTORS_PER_BATCH):
            answers += map(self.attach_id, self._answer([Observation()] * len(rows[batch]), rows[batch], policy))
        return answers[0] if is_one else answers

    def answer_descriptors(self, descriptors: Floats, rays: Rays, policy: Policy) -> list[Answer]:
        """Return the names and poses that `predict` gives, from the results of `describe` and `find_rays`."""
        return self._answer(list(map(Observation.from_ray, rays)), descriptors, policy)

    def find_rays(self, views: Sequence[View], executor: AnyExecutor | None = None) -> Rays:
        if not self.label_map.reference.can_convert(self.label_map.space):
            return [None] * len(views)
        return find_rays(views, self.require_extractor(), executor)

    def describe(self, images: Query | Queries, *, executor: AnyExecutor | None = None) -> Floats:
        """Return the images' descriptors: (n, n_dims)."""
        extractor = self.require_extractor()
        if not (views := convert_to_views(images)):
            return np.zeros((0, self.dimension_count), np.float32)
        if executor is not None:
            return DataLoader(views, extractor, executor).describe(np.arange(len(views)))
        observations, descriptors = extractor.describe_views(views)
        if error := next((observation.error for observation in observations if observation.error), None):
            raise InputError(error)
        return descriptors

    def pose_posterior(self, image: Query) -> tuple[Floats, Floats]:
        """Return a grid of poses as unit vectors, and the probability of each if the best guess's name is correct."""
        descriptors = self.describe([image])
        self.require_calibration("give a posterior")
        route = self.estimator.routes[self.estimator.select_routes(descriptors)[0]]
        poses, probabilities = cast(CalibratedMethod, route.method).compute_pose_posterior(
            descriptors[0, route.columns]
        )
        [answer] = self._answer([Observation()], descriptors, Policy(closed_set=True))
        instance = answer.instance if answer.status == "known" else None
        offset_deg = self.label_map.get_azimuth_offset_deg(instance, answer.category)
        space = self.label_map.space
        rays = [*self.find_rays(convert_to_views([image]))[:1]] * len(poses)
        poses = self.label_map.reference.convert_to_camera(space, space.rotate_azimuth(poses, offset_deg), rays)
        return poses, probabilities

    def render(
        self,
        instance: str,
        azimuth_deg: float | None = None,
        elevation_deg: float | None = None,
        roll_deg: float | None = None,
        *,
        quaternion_wxyz: tuple[float, float, float, float] | None = None,
        method: SynthesisMethod = "flow",
        blend: str | None = None,
        share: float = 0.5,
    ) -> Pixels:
        """Return an RGB image of a trained object, or of "instance@capture", at any pose.

        method: "flow" warps the nearest stored views, and "rbf" is the paper's generative map.
        blend, share: a second object to blend with, and its share from 0 to 1.
        """
        request = View(None, instance, None, azimuth_deg, elevation_deg, roll_deg, quaternion_wxyz)
        return ViewSynthesiser(self.label_map, self.stored_views, method, blend, share).draw(request)

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.save(path, self, self.id)

    def info(self) -> dict[str, Any]:
        """Return what `viewfold info --json` prints."""
        method, extractor = self.calibrated_method, self.extractor
        rows = summarise_captures(self.label_map, method, self.pose_estimator)
        view_count = len(self.stored_views.captures) if self.stored_views else 0
        if self.flat_parts:
            rows = [row | extra for row, extra in zip(rows, self.flat_parts.summarise_photos(), strict=True)]
            view_count = len(rows)
        view_count += len(self.finder.cutouts or ()) if self.finder else 0
        return {
            "id": self.id,
            "method": self.method.name,
            "features": extractor and extractor.descriptor.label,
            "n_dims": self.dimension_count,
            "crop_px": extractor and extractor.cropper.size,
            "locates_objects": bool(extractor and extractor.detector.locates_objects),
            "has_detector": self.finder is not None,
            "n_stored_images": view_count + (extractor.detector.image_count if extractor else 0),
            "pose_space": self.label_map.space.name,
            "statuses": self.method.statuses,
            "recalibration": summarise_recalibration(self.estimator),
            "instances": rows,
            "suspect_views": list_suspects(self.label_map),
            "advice": create_advice(self.label_map, rows, method) if method else [],
        }

    def __repr__(self) -> str:
        counts = f"{len(self.label_map.instances)} instances, {len(self.label_map.categories)} categories"
        return f"<viewfold.Model: {counts}, pose {self.label_map.space}, method {self.method.name}>"

    def attach_id(self, answer: Answer) -> Answer:
        """Set the `model_id` of an answer that is about to be returned to the user, and return the answer."""
        answer.model_id = self.id
        return answer

    def require_editable(self, action: str) -> CalibratedMethod:
        """action: completes the error message, as "add" does."""
        if self.flat_parts:
            raise InputError(f"an in-plane model cannot {action.replace('track or ', '')}; use scene or predict.")
        if self.calibrated_method is None:
            raise InputError(f"only the default method can {action}, and this model's is {self.method.name}; refit it.")
        return self.calibrated_method

    def require_calibration(self, action: str) -> CalibratedMethod:
        if "unknown" not in (method := self.require_editable(action)).statuses:
            raise InputError(f"the model had too few views to calibrate, so it cannot {action}; fit it with more.")
        return method

    def require_extractor(self) -> FeatureExtractor:
        if self.flat_parts:
            raise InputError("an in-plane model matches edges, and has no descriptors; use scene or predict.")
        if self.extractor is None:
            raise InputError("the model was fitted to descriptors, not images; call its predict_descriptors.")
        return self.extractor

    def require_flat_parts(self) -> FlatParts:
        if self.flat_parts is None:
            raise InputError("a work plane and a reference point need a model of flat parts; fit it with --in-plane.")
        return self.flat_parts

    def require_finder(self) -> Finder:
        if self.finder is None:
            raise InputError("the model has no detector; fit it with --detect (detect=True), or give boxes.")
        return self.finder

    def create_policy(self, closed_set: bool, caution: float) -> Policy:
        if not isinstance(caution, int | float | np.floating) or not 0.001 <= caution <= 0.999:
            raise InputError(f"caution is {caution!r}; expected a probability from 0.001 to 0.999.")
        if caution != 0.5 and not self.flat_parts:
            self.require_calibration("apply a caution")
        return Policy(closed_set, math.log(caution / (1 - caution)))

    def estimate(self, descriptors: Floats, policy: Policy) -> Hypotheses:
        """Return the hypotheses of independent queries."""
        if descriptors.shape[1] != self.dimension_count:
            raise InputError(
                f"the features give {descriptors.shape[1]} numbers, but the model was fitted to {self.dimension_count}."
            )
        if self.method.segment_frames:
            raise InputError(f"a {self.method.name} model answers clips, since one image has no density; use `track`.")
        return self.estimator.estimate(descriptors, policy.threshold)

    def _answer(self, observations: list[Observation], descriptors: Floats, policy: Policy) -> list[Answer]:
        hypotheses = self.estimate(descriptors, policy) if len(descriptors) else None
        return decode_answers(self.label_map, observations, hypotheses, decide_statuses(hypotheses, policy))

    def _answer_views(self, views: Sequence[View], policy: Policy) -> list[Answer]:
        if self.flat_parts:
            scene = FlatScene(self.flat_parts, self.label_map, policy, None, False)
            return map_in_threads(partial(_answer_or_report, scene.select_answer), views)
        observations, descriptors = self.require_extractor().describe_views(views)
        with limit_blas_to_one_thread() if len(views) > IMAGES_PER_TASK else nullcontext():
            answers = self._reframe(views, self._answer(observations, descriptors, policy), policy)
            if not any(self.shapes):
                return answers

            def refine_row(row: int) -> Answer:  # The depth is read only now, and may be invalid.
                return _answer_or_report(partial(self._refine_answer, answer=answers[row], policy=policy), views[row])

            return map_in_threads(refine_row, range(len(views)))

    def _refine_answer(self, view: View, answer: Answer, policy: Policy) -> Answer:
        if not any(self.shapes) or answer.box is None or (view.intrinsics is None and view.depth is None):
            return answer
        try:
            frame = read_frame(view, with_mask=True)
        except InputError as error:
            raise add_origin(error, view) from error
        if frame.intrinsics is None:
            return answer
        extractor = replace(self.require_extractor(), framing=Framing())  # The answer's box is framed already.
        observations, descriptors = extractor.describe_views([replace(view, box=answer.box)])
        hypotheses = self.estimate(descriptors, policy)
        assert hypotheses.posterior
        [guess] = decode_answers(self.label_map, observations, hypotheses, decide_statuses(hypotheses, Policy(True)))
        guess.mask = answer.mask if frame.alpha is None else frame.alpha > 127
        refiner, [decision] = AnswerRefiner(self.pose_estimator, policy.closed_set), decide_statuses(hypotheses, policy)
        log_odds = hypotheses.posterior.instance_logits.item()
        decision, posed = verify_guess(refiner, policy, guess, decision, log_odds, frame)
        if posed is None:
            return answer
        [verified] = decode_answers(self.label_map, observations, hypotheses, [decision])
        verified = replace(verified, mask=answer.mask, is_cut_off=answer.is_cut_off, object_count=answer.object_count)
        return refiner.write_pose(verified, posed) if decision.status == "known" else verified

    def _reframe(self, views: Sequence[View], answers: list[Answer], policy: Policy) -> list[Answer]:
        if (method := self.calibrated_method) is None:
            return answers
        search = BoxSearch(self.require_extractor(), method, policy.threshold, partial(self._answer, policy=policy))
        return list(map(search.improve_answer, views, answers, strict=True))

    def _reproduce_error(self, view: View, worker_error: str, policy: Policy) -> Answer:
        """Return the `error` answer for an image that a worker could not read; raise if this process can read it."""
        [answer] = self._answer_views([view], policy)
        if not answer.error:
            raise create_worker_error(worker_error)
        return answer


def _answer_or_report(answer_view: Callable[[View], Answer], view: View) -> Answer:
    try:
        return answer_view(view)
    except InputError as error:
        return Answer(get_view_name(view), "error", time_s=view.time_s, error=str(error))


def load(
    path: str | os.PathLike[str], *, features: FeatureFunction | str | None = None, device: str | None = None
) -> Model:
    """features: your own function again, if the model was fitted with one; or "dinov2:DIRECTORY" if its weights moved.
    device: where DINOv2 runs and many objects are searched: "cpu", "cuda", "cuda:1" or "mps".
    """
    device = validate_device(device)
    model, model_id = model_file.load(path, Model, get_registries())
    if features is not None:
        descriptor = model.extractor.descriptor.rebind(features) if model.extractor else None
        if descriptor is None:
            raise InputError(f"{path}: was not fitted with such features; load it without them.")
        model = replace(model, extractor=replace(model.require_extractor(), descriptor=descriptor))
    model = move_to_device(model, device)
    vars(model)["id"] = model_id  # Fills the cached property. An edit creates a new Model, which computes its own.
    return model


def get_registries() -> model_file.Registries:
    """Return the classes that a model file may hold at each seam."""
    methods: list[type] = [FlatParts, *(trainer.method_type for trainer in TRAINERS)]
    return {Method: methods, Descriptor: DESCRIPTORS + UNNAMED_DESCRIPTORS, Detector: DETECTORS}
