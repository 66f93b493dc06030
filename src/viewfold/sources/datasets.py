"""Recognise and read the directory layouts of published data sets."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewfold.core.arrays import Bools
from viewfold.core.errors import InputError
from viewfold.core.views import Box, ImageLike, View
from viewfold.io.images import read_mask
from viewfold.sources.biwi import read_biwi
from viewfold.sources.dataset_files import (
    FileIndex,
    compute_mask_box,
    convert_matlab_box,
    create_view,
    find_file,
    parse_numbers,
    read_matlab_variable,
    read_nonblank_lines,
    read_numbers,
    translate_label_errors,
)
from viewfold.sources.directories import MEDIA_SUFFIXES

_SUFFIX = r"\.(?:png|jpg|bmp|ppm)"
_COIL = rf"obj(\d+)__(\d+){_SUFFIX}"
_ETH_80 = rf"((apple|car|cow|cup|dog|horse|pear|tomato)\d+)-(0\d\d)-(\d\d\d){_SUFFIX}"
_EPFL_CARS = r"tripod_seq_(\d\d)_(\d\d\d)\.jpg"
_SHOT = r"_A(?P<angle>[1-8])_(?P<capture>H\d_S\d)"
_OBJECTS_3D = rf"(?P<category>[^/]+)/(?P<instance>[^/]+)/[^/]+{_SHOT}\.bmp"
_TABLE_TOP_STEM = rf"(?P<stem>(?P<instance>(?P<category>mouse|mug|stapler)_\d+){_SHOT})"
_TABLE_TOP = rf"(?<!masks/){_TABLE_TOP_STEM}{_SUFFIX}"
_PASCAL_3D = r"(?:Images/[a-z]+_(?:pascal|imagenet)|CAD|PASCAL|VDPM)/.+"
_POINTING_04 = r"person(?:ne)?(\d\d)([12])\d\d([-+]\d+)([-+]\d+)\.jpg"
_RGBD_CROP = r"(([a-z_]+)_\d+)/\1_([124])_\d+_(?:|depth|mask)crop\.png"
_RGBD_FRAME = rf"([a-z_]+_\d+)/\1_(\d+)(_depth)?{_SUFFIX}"

_FACE_BOX_SCALE = 1.2
_RGBD_ELEVATIONS_DEG = {"1": 30, "2": 45, "4": 60}  # Of the Washington RGB-D data set's videos, by number.
_KINECT_FOCAL_PX = 570.3
_KINECT_CX, _KINECT_CY = 320, 240  # In 1-based pixel coordinates.


class Layout(NamedTuple):
    read: Callable[[FileIndex], Iterator[View]]  # Yields nothing without the data set's labels or exact numbering.
    media_pattern: str  # A directory with an image, video or mesh that does not match is not this data set.
    example: str


def read_dataset(source: str) -> list[View]:
    """Return the views of "LAYOUT:DIRECTORY", or of a directory that contains only one data set; otherwise []."""
    name, _, directory = source.partition(":")
    if name in LAYOUTS and directory and not Path(source).exists():
        if views := list(LAYOUTS[name].read(FileIndex(Path(directory).expanduser()))):
            return views
        raise InputError(f"{directory}: does not have the {name} layout; expected {LAYOUTS[name].example}.")
    if os.path.isdir(source):  # noqa: PTH112 (Path treats "" as ".")
        files = FileIndex(Path(source))
        for layout in LAYOUTS.values():
            if files.has_only(layout.media_pattern, MEDIA_SUFFIXES) and (views := list(layout.read(files))):
                return views
    return []


def _read_coil(files: FileIndex) -> Iterator[View]:
    images = [(path, f"obj{match[1]}", int(match[2])) for path, match in files.find_matches(_COIL)]
    numbers_by_instance = defaultdict(list)
    for _, instance, number in images:
        numbers_by_instance[instance].append(number)
    for step in (1, 5):  # COIL-20 numbers its 72 views by index, and COIL-100 by degrees.
        if all(numbers == list(range(0, 72 * step, step)) for numbers in numbers_by_instance.values()):
            yield from (create_view(path, instance, azimuth_deg=number * 5 / step) for path, instance, number in images)


def _read_eth_80(files: FileIndex) -> Iterator[View]:
    for path, match in files.find_matches(_ETH_80):
        polar_deg, azimuth_deg = (_restore_half_degree(int(digits)) for digits in match.group(3, 4))
        mask = find_file(path.parent / "maps" / f"{path.stem}-map.png")
        yield create_view(path, match[1], match[2], azimuth_deg=azimuth_deg, elevation_deg=90 - polar_deg, mask=mask)


def _restore_half_degree(degrees: int) -> float:
    nearest = round(degrees / 22.5) * 22.5  # File names round 22.5 to 022.
    return nearest if abs(nearest - degrees) <= 0.5 else degrees


def _read_epfl_cars(files: FileIndex) -> Iterator[View]:
    for index_path, _ in files.find_matches(r"tripod-seq\.txt")[:1]:
        times_s, azimuths_deg = _read_epfl_sequences(index_path)
        boxes: dict[int, list[list[float]]] = {}
        for path, match in files.find_matches(_EPFL_CARS):
            car, frame = (int(number) - 1 for number in match.groups())
            with translate_label_errors(index_path, f"the frame {path.name}"):
                labels: dict[str, Any] = {"azimuth_deg": azimuths_deg[car][frame], "time_s": times_s[car][frame]}
            box_path = index_path.with_name(f"bbox_{match[1]}.txt")
            with translate_label_errors(box_path, "x, y, width and height for each frame"):
                if car not in boxes:
                    boxes[car] = [parse_numbers(line) for line in read_nonblank_lines(box_path)]
                left, top, width, height = boxes[car][frame]
            yield create_view(path, f"car{match[1]}", "car", box=(left, top, width, height), **labels)


def _read_epfl_sequences(index_path: Path) -> tuple[list[list[float]], list[list[float]]]:
    """Return each car's frame times and azimuths. The platform's speed is constant, so time determines azimuth."""
    with translate_label_errors(index_path, "seven lines that describe the sequences"):
        _, frame_counts, _, _, *lines = read_nonblank_lines(index_path)
        sequences = list(zip(*map(parse_numbers, [frame_counts, *lines]), strict=True))
        for frame_count, turn_frame, front_frame, direction in sequences:
            if not (1 < turn_frame <= frame_count and 1 <= front_frame <= frame_count and abs(direction) == 1):
                raise ValueError
    times_path = index_path.with_name("times.txt")
    with translate_label_errors(times_path, "a line for each sequence, with a time for each frame"):
        times_s = [parse_numbers(line) for line in read_nonblank_lines(times_path)]
        azimuths_deg = []
        for times, (frame_count, turn_frame, front_frame, direction) in zip(times_s, sequences, strict=True):
            speed = direction * 360 / (times[int(turn_frame) - 1] - times[0])
            front_time = times[int(front_frame) - 1]
            azimuths_deg.append([(times[frame] - front_time) * speed % 360 for frame in range(int(frame_count))])
    return times_s, azimuths_deg


@dataclass(frozen=True)
class _TextMask:
    """A lazily decoded mask, stored as its height, its width, and its pixels in column-major order."""

    filename: str

    def __array__(self) -> Bools:
        with translate_label_errors(path := Path(self.filename), "a height, a width and that many pixels"):
            values = np.fromstring(path.read_text("utf-8-sig"), sep=" ")
            return values[2:].reshape(int(values[1]), int(values[0])).T > 0


def _read_objects_3d(files: FileIndex) -> Iterator[View]:
    for path, match in files.find_matches(_OBJECTS_3D):
        if mask_path := find_file(path.parent / "mask" / f"{path.stem}.mask"):  # The box comes from the mask.
            mask = _TextMask(str(mask_path))
            category, directory = match.group("category", "instance")
            instance = directory if directory.startswith(category) else f"{category}_{directory}"
            yield _create_shot_view(path, match, instance, mask, compute_mask_box(np.asarray(mask), mask_path))


def _read_table_top(files: FileIndex) -> Iterator[View]:
    masks = {match["stem"]: path for path, match in files.find_matches(rf"masks/{_TABLE_TOP_STEM}[^/]*{_SUFFIX}")}
    for path, match in files.find_matches(_TABLE_TOP):
        if mask := masks.get(match["stem"]):
            yield _create_shot_view(path, match, match["instance"], mask, compute_mask_box(read_mask(mask), mask))


def _create_shot_view(path: Path, match: re.Match[str], instance: str, mask: ImageLike, box: Box) -> View:
    labels: dict[str, Any] = {"azimuth_deg": 45 * (int(match["angle"]) - 1), "capture": match["capture"]}
    return create_view(path, instance, match["category"], box=box, mask=mask, **labels)


def _read_pascal_3d(files: FileIndex) -> Iterator[View]:
    """Yield views whose capture is `imagenet`, VOC's `train` or `val`, or `pascal` if VOC's lists are missing."""
    subsets: dict[str, str] = {}
    for path, match in files.find_matches(r"VOC2012/ImageSets/Main/(train|val)\.txt"):
        with translate_label_errors(path, "one image name per line"):
            subsets |= dict.fromkeys(map(str.strip, read_nonblank_lines(path)), match[1])
    images = {(match[1], path.stem): path for path, match in files.find_matches(r"Images/([^/]+)/[^/]+\.(?:jpg|JPEG)")}
    for path, match in files.find_matches(r"Annotations/(([a-z]+)_(pascal|imagenet))/[^/]+\.mat"):
        directory, category, source = match.groups()
        image = images.get((directory, path.stem), Path(path.parents[2], "Images", directory, f"{path.stem}.jpg"))
        capture = subsets.get(path.stem, source) if source == "pascal" else source
        with translate_label_errors(path, "record.objects, each with a class, a bbox and a viewpoint"):
            objects = [
                (f"{path}, object {number}", _get_pascal_pose(record.viewpoint), convert_matlab_box(*record.bbox))
                for number, record in enumerate(np.atleast_1d(read_matlab_variable(path, "record").objects), 1)
                if getattr(record, "class") == category
                and np.size(record.viewpoint)
                and not np.any(getattr(record, "difficult", 0))
            ]
        for origin, pose, box in objects:
            yield View(image, category, category, *pose, box=box, given_as=str(image), origin=origin, capture=capture)


def _get_pascal_pose(viewpoint: Any) -> tuple[float, float, float]:
    if viewpoint.distance == 0:  # No CAD model was aligned, so only the coarse annotation exists.
        return float(viewpoint.azimuth_coarse), float(viewpoint.elevation_coarse), 0
    return float(viewpoint.azimuth), float(viewpoint.elevation), -float(viewpoint.theta)  # Theta is anticlockwise.


def _read_pointing_04(files: FileIndex) -> Iterator[View]:
    """Yield views with pan as the azimuth, tilt as the elevation, and the series as the capture."""
    # The download duplicates its frontal images in a separate directory.
    for path, match in {match.groups(): (path, match) for path, match in files.find_matches(_POINTING_04)}.values():
        if label_path := find_file(path.with_suffix(".txt")):
            with translate_label_errors(label_path, "the face's centre, width and height on its last four lines"):
                x, y, width, height = parse_numbers(" ".join(read_nonblank_lines(label_path)[-4:]))
            side = _FACE_BOX_SCALE * max(width, height)
            labels: dict[str, Any] = {"azimuth_deg": int(match[4]), "elevation_deg": int(match[3]), "capture": match[2]}
            yield create_view(path, f"person{match[1]}", "head", box=(x - side / 2, y - side / 2, side, side), **labels)


def _read_rgbd_objects(files: FileIndex) -> Iterator[View]:
    """Yield views with the video as the capture. If the separate pose files are present, skip frames without one."""
    has_poses = bool(files.find_matches(r"[^/]+_pose\.txt"))
    for path, match in files.find_matches(_RGBD_CROP):
        stem = path.name.removesuffix("_crop.png")
        depth_path = path.with_name(f"{stem}_depthcrop.png")
        pose_path = path.with_name(f"{stem}_pose.txt")
        if stem == path.name or (has_poses and not pose_path.is_file()) or not depth_path.is_file():
            continue
        labels: dict[str, Any] = {"mask": find_file(path.with_name(f"{stem}_maskcrop.png"))}
        if has_poses:
            with translate_label_errors(pose_path, "one angle in degrees"):
                [labels["azimuth_deg"]] = read_numbers(pose_path)
            labels["elevation_deg"] = _RGBD_ELEVATIONS_DEG[match[3]]
        if corner_path := find_file(path.with_name(f"{stem}_loc.txt")):
            with translate_label_errors(corner_path, "the crop's corner, as x,y"):
                left, top = parse_numbers(corner_path.read_text("utf-8-sig").replace(",", " "))
            labels["intrinsics"] = _KINECT_FOCAL_PX, _KINECT_FOCAL_PX, _KINECT_CX - left, _KINECT_CY - top
        yield create_view(path, match[1], match[2], depth=depth_path, capture=match[3], **labels)


def _read_rgbd_scenes(files: FileIndex) -> Iterator[View]:
    """Yield a view without a pose for each annotated box, with the scene as the capture."""
    intrinsics = (_KINECT_FOCAL_PX, _KINECT_FOCAL_PX, _KINECT_CX - 1, _KINECT_CY - 1)
    records_by_scene: dict[str, Any] = {}
    for path, match in files.find_matches(_RGBD_FRAME):
        scene, frame, depth_suffix = match.groups()
        label_path = path.absolute().parent.with_suffix(".mat")
        depth_path = path.with_name(f"{path.stem}_depth.png")
        if depth_suffix or not (label_path.is_file() and depth_path.is_file()):
            continue
        with translate_label_errors(label_path, f"bboxes, with the boxes of frame {frame}"):
            if scene not in records_by_scene:
                records_by_scene[scene] = read_matlab_variable(label_path, "bboxes")
            for record in np.atleast_1d(records_by_scene[scene][int(frame) - 1]):
                box = convert_matlab_box(record.left, record.top, record.right, record.bottom)
                labels: dict[str, Any] = {"box": box, "capture": scene, "depth": depth_path, "intrinsics": intrinsics}
                yield create_view(path, f"{record.category}_{int(record.instance)}", record.category, **labels)


LAYOUTS = {
    "coil": Layout(_read_coil, _COIL, "72 views of each object, such as obj1__0.png"),
    "eth-80": Layout(_read_eth_80, rf"{_ETH_80}|maps/[a-z]+\d+-\d+-\d+-map\.png", "car1/car1-090-000.png"),
    "epfl-cars": Layout(_read_epfl_cars, _EPFL_CARS, "tripod_seq_01_001.jpg and tripod-seq.txt"),
    "3d-objects": Layout(_read_objects_3d, _OBJECTS_3D, "car/car_1/car_A1_H1_S1.bmp and its mask/"),
    "table-top": Layout(_read_table_top, f"{_TABLE_TOP}|masks/[^/]+{_SUFFIX}", "mug_1_A1_H1_S1.jpg and its masks/"),
    "pascal3d": Layout(_read_pascal_3d, _PASCAL_3D, "Annotations/car_pascal/*.mat"),
    "pointing04": Layout(_read_pointing_04, _POINTING_04, "person01100-90+0.jpg and its .txt"),
    "biwi": Layout(read_biwi, r"frame_\d+_(?:rgb|depth_mask)\.png", "01/frame_00003_depth.bin"),
    "washington": Layout(_read_rgbd_objects, _RGBD_CROP, "apple_1/apple_1_1_1_crop.png and its _depthcrop.png"),
    "washington-scenes": Layout(_read_rgbd_scenes, _RGBD_FRAME, "desk_1/desk_1_1.png, its _depth.png and desk_1.mat"),
}
