"""The frames of a ROS bag: colour, with the depth and the intrinsics that belong to it."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.camera import Camera
from viewfold.core.errors import InputError
from viewfold.core.views import ImageLike, UnreadableImage, View
from viewfold.io.bags import Bag, BagImage, is_bag, open_bag
from viewfold.io.ros_messages import get_encoding, get_stamp_ns, is_depth_message, parse_camera_info

_MAX_SKEW_S = 0.1  # Between a colour frame and its depth.
_MAX_INTRINSICS_DIFFERENCE_PX = 0.5


class _Stream(NamedTuple):
    topic: str
    first_message: Any
    camera: Camera | None

    @property
    def is_depth(self) -> bool:
        return is_depth_message(self.first_message, self.topic)


def split_bag_source(source: str | os.PathLike[str]) -> tuple[Path, list[str]] | None:
    """Return the bag and the topics of "BAG" or "BAG#TOPIC,TOPIC"; None for anything else."""
    if is_bag(Path(source)):
        return Path(source), []
    name, _, topics = os.fspath(source).rpartition("#")
    return (Path(name), topics.split(",")) if name and is_bag(Path(name)) else None


def read_bag(path: Path, topics: Sequence[str]) -> list[View]:
    """Return a view for each colour message, or each depth message if there is no colour. Time is from the first."""
    with open_bag(path) as bag:
        streams = _select_streams(bag, topics)
        records = _index_images(bag, path, [stream.topic for stream in streams])
    stamps_ns, images = records[0]
    fields: list[dict[str, Any]] = [{"depth" if streams[0].is_depth else "image": image} for image in images]
    if len(streams) > 1:
        depth_stamps_ns, depths = records[1]
        nearest = np.searchsorted(depth_stamps_ns[:-1] + np.diff(depth_stamps_ns) // 2, stamps_ns)
        for each, row, skew_ns in zip(fields, nearest, abs(depth_stamps_ns[nearest] - stamps_ns), strict=True):
            message = f"{path}: has no depth within {_MAX_SKEW_S} s of this frame; select the colour topic alone."
            each["depth"] = depths[row] if skew_ns <= _MAX_SKEW_S * 1e9 else UnreadableImage(message)
    camera = next((stream.camera for stream in streams if stream.camera), None)
    times_s = ((stamps_ns - stamps_ns[0]) / 1e9).round(6).tolist()
    return [
        View(**each, intrinsics=camera, time_s=time_s, given_as=str(path), origin=f"{path} at {time_s:g} s")
        for each, time_s in zip(fields, times_s, strict=True)
    ]


def _select_streams(bag: Bag, topics: Sequence[str]) -> list[_Stream]:
    """Return a colour stream, a depth stream, or both in that order."""
    available = bag.list_topics("Image", "CompressedImage")
    listed = ", ".join(available) or "none"
    if not available or not set(topics) <= set(available):
        raise InputError(f"lacks {' or '.join(topics) or 'Image messages'}; its image topics are: {listed}.")
    # A topic that was also recorded compressed is one camera.
    topics = topics or [each for each in available if each.rpartition("/compressed")[0] not in available]
    streams = [_Stream(topic, bag.read_message(topic), _find_camera(bag, topic)) for topic in topics]
    depths = [stream for stream in streams if stream.is_depth]
    colours = [stream for stream in streams if not stream.is_depth]
    # A depth camera's grey infrared images give way to its colour.
    colours = [each for each in colours if not get_encoding(each.first_message).startswith(("mono", "8UC1"))] or colours
    remedy = f"choose its topics as BAG#COLOUR,DEPTH or BAG#TOPIC, from: {listed}"
    if len(colours) == 1 and depths:
        depths = [depth for depth in depths if _is_registered(colours[0], depth)]
        if not depths:
            raise InputError(f"its depth is not registered to {colours[0].topic}; record aligned depth, or {remedy}.")
    if len(colours) > 1 or len(depths) > 1:
        raise InputError(f"has several cameras; {remedy}.")
    return colours + depths


def _find_camera(bag: Bag, topic: str) -> Camera | None:
    """Use the CameraInfo of the topic's namespace or, failing that, of its coordinate frame."""
    infos = {name: bag.read_message(name) for name in bag.list_topics("CameraInfo")}
    frame_id = bag.read_message(topic).header.frame_id
    names = [name for name in infos if topic.startswith(name.rpartition("/")[0].removesuffix("/info") + "/")]
    names = names or [name for name in infos if infos[name].header.frame_id == frame_id]
    return parse_camera_info(infos[max(names, key=len)], "image_rect" in topic) if names else None


def _is_registered(colour: _Stream, depth: _Stream) -> bool:
    if colour.camera and depth.camera:
        differences_px = np.subtract(tuple(colour.camera), tuple(depth.camera))
        return bool(abs(differences_px).max() < _MAX_INTRINSICS_DIFFERENCE_PX)
    return colour.first_message.header.frame_id == depth.first_message.header.frame_id


def _index_images(bag: Bag, path: Path, topics: list[str]) -> list[tuple[np.ndarray, list[ImageLike]]]:
    """Return each topic's ascending stamps in nanoseconds, and its images."""
    records: dict[str, list[tuple[int, ImageLike]]] = {topic: [] for topic in topics}
    repeat_counts: Counter[tuple[str, int]] = Counter()
    latency_ns = 0
    for connection, time_ns, content in bag.read_raw(topics):
        with suppress(Exception):  # A damaged message keeps its position, and gets its error when it is read.
            stamp_ns = get_stamp_ns(bag.deserialise(connection, content))
            latency_ns = time_ns - stamp_ns if stamp_ns else 0
        image = BagImage(path.absolute(), connection.topic, time_ns, repeat_counts[connection.topic, time_ns])
        repeat_counts[connection.topic, time_ns] += 1
        records[connection.topic].append((time_ns - latency_ns, image))
    ordered = [sorted(each, key=lambda record: record[0]) for each in records.values()]
    return [(np.array([stamp for stamp, _ in each]), [image for _, image in each]) for each in ordered]
