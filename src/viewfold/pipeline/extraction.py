"""From a view to its descriptor: read the frame, detect the object, crop it and describe it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError
from viewfold.core.geometry import compute_ray
from viewfold.core.parallel import get_thread_count, map_in_threads, split_batches
from viewfold.core.results import Detection
from viewfold.core.views import Box, Frame, ImageLike, Ray, View, add_origin
from viewfold.detection import fit_detector
from viewfold.detection.base import Detector, GivenBox
from viewfold.features import Descriptor
from viewfold.imaging.cropping import Cropper, compute_box_edges, crop_image
from viewfold.imaging.depth import DepthCamera
from viewfold.io.frames import read_frame, read_video_frames, read_view_image
from viewfold.pipeline.framing import Framing
from viewfold.pipeline.queries import get_view_name

IMAGES_PER_TASK = 32


class Observation(NamedTuple):
    """What an answer says about its input, as opposed to what the method inferred."""

    image: str | None = None
    time_s: float | None = None
    detection: Detection | None = Detection(None)  # None if the detector found nothing.
    error: str | None = None  # Why the view has no descriptor.

    @property
    def ray(self) -> Ray | None:
        return None if self.detection is None else self.detection.ray

    @classmethod
    def from_ray(cls, ray: Ray | None) -> Observation:
        return cls(detection=Detection(None, ray=ray))

    @classmethod
    def from_view(cls, view: View, detection: Detection | None, error: str | None = None) -> Observation:
        return cls(get_view_name(view), view.time_s, detection, error)


@dataclass(frozen=True)
class FeatureExtractor:
    """Training views and queries pass through the same one."""

    detector: Detector
    cropper: Cropper
    descriptor: Descriptor
    framing: Framing = field(default_factory=Framing)  # The default uses every box as it is given, as training must.

    @classmethod
    def fit(
        cls, views: Sequence[View], descriptor: Descriptor, backgrounds: Sequence[ImageLike] = ()
    ) -> FeatureExtractor:
        camera = _estimate_depth_camera(views) if "depth" in descriptor.modalities else None
        cropper = Cropper(descriptor.size, camera, "colour" in descriptor.modalities)
        return cls(fit_detector(views, backgrounds), cropper, descriptor)

    def crop(self, view: View) -> tuple[Pixels, Detection | None]:
        try:
            frame = self._read_frame(view)
            detection = self._locate_in_box(frame, view) if self.framing.is_located else None
            detection = detection or detect_object(self.detector, frame, view)
            return self.cropper.crop(frame, detection), detection and _add_ray(detection, frame)
        except InputError as error:
            raise add_origin(error, view) from error

    def crop_with_mask(self, view: View) -> tuple[Pixels, Pixels | None]:
        """For training. The mask is 255 on the object."""
        try:
            frame = self._read_frame(view, with_mask=True)
            detection = detect_object(self.detector, frame, view)
            if detection is None:
                raise InputError("no object stands out from the background; give its box, or remove the view.")
            crop = self.cropper.crop(frame, detection)
            mask = compute_object_mask(self.detector, frame, view, detection)
            mask = None if mask is None else crop_image(mask, detection.box, self.cropper.size)
            if mask is not None and not mask.any():
                raise InputError("the mask or the transparency leaves no object in the crop; correct it or the box.")
        except InputError as error:
            raise add_origin(error, view) from error
        return crop, mask

    def observe(self, view: View) -> tuple[Observation, Pixels | None]:
        """As `crop`, but a view that cannot be used gives an observation with an error, and no crop."""
        try:
            crop, detection = self.crop(view)
        except InputError as error:
            return Observation.from_view(view, None, str(error)), None
        return Observation.from_view(view, detection), crop

    def observe_other_boxes(self, view: View) -> list[tuple[Observation, Pixels]]:
        """As `observe`, for each box that may frame the object in `view.box` better than the one that `crop` uses."""
        frame = self._read_frame(view)
        if view.box is None or _is_whole_frame(frame, view.box):
            return []
        located = self._locate_in_box(frame, view)
        if located and located.box == tuple(view.box):
            return []
        if located and self.framing.is_located:  # The detector may have missed a part of the object.
            detections = [Detection(view.box)]
        else:
            detections = [located] if located else []
            detections += map(Detection, self.framing.propose_boxes(view.box))
        observed = []
        for detection in detections:
            with suppress(InputError):  # A smaller box may lie outside the image.
                observed.append(
                    (Observation.from_view(view, _add_ray(detection, frame)), self.cropper.crop(frame, detection))
                )
        return observed

    def describe_crops(self, observed: Iterable[tuple[Observation, Pixels | None]]) -> tuple[list[Observation], Floats]:
        """From the results of `observe`: every observation, and a descriptor for each that has no error."""
        observations, crops = zip(*observed, strict=True)
        usable = [crop for crop in crops if crop is not None]
        return list(observations), self.descriptor(np.array(usable)) if usable else np.zeros((0, 0), np.float32)

    def describe_views(self, views: Sequence[View]) -> tuple[list[Observation], Floats]:
        """As `describe_crops`, on all cores."""
        batch_size = IMAGES_PER_TASK
        if views and isinstance(views[0].image, str | os.PathLike):  # A few large files should still use every core.
            batch_size = min(batch_size, len(views) // (4 * get_thread_count()) + 1)
        batches = split_batches(len(views), batch_size)
        results = map_in_threads(lambda batch: self.describe_crops(map(self.observe, views[batch])), batches)
        parts = [descriptors for _, descriptors in results if len(descriptors)] or [np.zeros((0, 0), np.float32)]
        return [observation for observations, _ in results for observation in observations], np.concatenate(parts)

    def preload_video_frames(self, views: Sequence[View]) -> list[View]:
        """Replace each frame of a video by its crop, since training reads a view often and seeking is slow."""
        loaded = list(views)
        size = self.cropper.size
        for index, image in read_video_frames(views):
            loaded[index] = replace(views[index], image=image)
            if self.cropper.camera is None and views[index].intrinsics is None:
                crop, mask = self.crop_with_mask(loaded[index])
                loaded[index] = replace(views[index], image=crop, mask=mask, box=(0, 0, size, size))
        return loaded

    def _locate_in_box(self, frame: Frame, view: View) -> Detection | None:
        if view.box is None or _is_whole_frame(frame, view.box):
            return None
        return self.detector.locate_in_box(frame, view.box)

    def _read_frame(self, view: View, with_mask: bool = False) -> Frame:
        """Read only what the descriptor needs. Depth always needs the mask."""
        if self.cropper.camera:
            return read_frame(view, with_mask=True)
        if view.image is not None and view.intrinsics is None and not with_mask:
            return Frame(*read_view_image(view), None, None)
        frame = read_frame(view if view.image is None else replace(view, depth=None), with_mask)
        if frame.colour is None:  # A point cloud may hold colours.
            raise InputError("there is only depth, and the model was fitted to colour alone; give a colour image.")
        return frame


def detect_object(detector: Detector, frame: Frame, view: View) -> Detection | None:
    """Return the view's own box if it has one, and else the detector's first detection."""
    return next(iter(_select_detector(detector, view).detect(frame)), None)


def compute_object_mask(detector: Detector, frame: Frame, view: View, detection: Detection) -> Pixels | None:
    """Return 255 on the object: from the view's mask or transparency, or else from the detector."""
    return _select_detector(detector, view).compute_mask(frame, detection) if frame.alpha is None else frame.alpha


def _is_whole_frame(frame: Frame, box: Box) -> bool:
    """Such a box marks an image that is already cropped. Raise InputError if the box is invalid."""
    height, width = np.shape(frame.depth_m if frame.colour is None else frame.colour)[:2]  # type: ignore[arg-type]
    return compute_box_edges(box, height, width) == (0, 0, width, height)


def _select_detector(detector: Detector, view: View) -> Detector:
    return detector if view.box is None else GivenBox(view.box)


def _add_ray(detection: Detection, frame: Frame) -> Detection:
    if frame.intrinsics is None:
        return detection
    height, width = np.shape(frame.depth_m if frame.colour is None else frame.colour)[:2]  # type: ignore[arg-type]
    if detection.box is not None:  # A whole image may be a stretched crop, whose intrinsics are unlike a camera's.
        frame.intrinsics.check_image_size(height, width, may_be_cropped=_is_whole_frame(frame, detection.box))
    return replace(detection, ray=compute_ray(detection.box or (0, 0, width, height), frame.intrinsics))


def _estimate_depth_camera(views: Sequence[View]) -> DepthCamera:
    intrinsics = [convert_to_camera(view.intrinsics) for view in views if view.intrinsics is not None]
    if not intrinsics and views and (implied := read_frame(views[0]).intrinsics):
        intrinsics = [implied]
    return DepthCamera(float(np.median([fx for fx, *_ in intrinsics])), True) if intrinsics else DepthCamera()
