"""Read the Biwi Kinect Head Pose data set, which has its own depth format and unregistered colour images."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.views import View
from viewfold.io.image_files import MAX_PIXELS
from viewfold.io.images import read_image
from viewfold.sources.dataset_files import FileIndex, read_numbers, translate_label_errors

_HEAD_SIZE_MM = 260
_PERSON_BY_SEQUENCE = {"15": "03", "18": "05", "21": "02", "22": "07"}  # Four people were recorded twice.


def read_biwi(files: FileIndex) -> Iterator[View]:
    """Yield views with a person as the instance, a sequence as the capture, and a square box around the head."""
    read_calibration = cache(_read_calibration)
    for path, match in files.find_matches(r"([^/]+)/(frame_\d+)_depth\.bin"):
        sequence, frame = match.groups()
        centre_mm, (pitch, yaw, roll) = _read_head_pose(path.with_name(f"{frame}_pose.bin"))
        matrix, _, _ = read_calibration(path.with_name("depth.cal"))
        image = None
        if (image_path := path.with_name(f"{frame}_rgb.png")).is_file():
            colour_matrix, rotation, translation_mm = read_calibration(path.with_name("rgb.cal"))
            homography = rotation + np.outer(translation_mm, (0, 0, 1 / centre_mm[2]))
            image = _RegisteredImage(str(image_path), colour_matrix @ homography @ np.linalg.inv(matrix))
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        x, y, _ = (matrix @ centre_mm / centre_mm[2]).tolist()
        side = float(fx * _HEAD_SIZE_MM / centre_mm[2])
        box = (x - side / 2, y - side / 2, side, side)
        instance = f"person{_PERSON_BY_SEQUENCE.get(sequence, sequence)}"
        fields: dict[str, Any] = {"depth": _RunLengthDepth(str(path)), "intrinsics": (fx, fy, cx, cy)}
        fields |= {"given_as": str(image_path if image else path), "origin": str(path)}
        yield View(image, instance, "head", yaw, pitch, roll, box=box, capture=sequence, **fields)


def _read_calibration(path: Path) -> tuple[Floats, Floats, Floats]:
    """Return the camera matrix, and the rotation and translation (mm) from the depth camera's frame to this one's."""
    with translate_label_errors(path, "a camera's matrix, distortion, rotation, translation and image size"):
        matrix, _, rotation, translation_mm, (_, _) = np.split(np.array(read_numbers(path)), [9, 13, 22, 25])
        if min(matrix[0], matrix[4]) <= 0 or matrix[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
            raise ValueError
        return matrix.reshape(3, 3), rotation.reshape(3, 3), translation_mm


def _read_head_pose(binary_path: Path) -> tuple[Floats, list[float]]:
    """Return the head's centre, and its pitch, yaw and roll about the camera's x, y and z axes."""
    from scipy.spatial.transform import Rotation

    path = binary_path if binary_path.is_file() else binary_path.with_suffix(".txt")  # Releases have one or the other.
    with translate_label_errors(path, "a head's rotation and its centre"):
        if path is binary_path:
            centre_mm, angles_deg = np.reshape(struct.unpack("<6f", path.read_bytes()), (2, 3))
        else:
            rotation, [centre_mm] = np.split(np.reshape(read_numbers(path), (4, 3)), [3])
            angles_deg = Rotation.from_matrix(rotation).as_euler("XYZ", degrees=True)
        if not (np.isfinite([centre_mm, angles_deg]).all() and centre_mm[2] > 0):
            raise ValueError
        return centre_mm, angles_deg.tolist()


@dataclass(frozen=True)
class _RunLengthDepth:
    """A lazily decoded depth image in millimetres, stored as alternating runs of empty and measured pixels."""

    filename: str

    def __array__(self) -> NDArray[np.uint16]:
        with translate_label_errors(path := Path(self.filename), "Biwi's run-length depth"):
            content = path.read_bytes()
            width, height = struct.unpack_from("<II", content)
            if not 0 < width * height <= MAX_PIXELS:
                raise ValueError
            depth = np.zeros(width * height, np.uint16)
            run_end = 0
            offset = 8
            while run_end < len(depth):
                empty_count, measured_count = struct.unpack_from("<II", content, offset)
                run_end += empty_count + measured_count
                if run_end > len(depth):
                    raise ValueError
                depth[run_end - measured_count : run_end] = np.frombuffer(content, "<u2", measured_count, offset + 8)
                offset += 8 + 2 * measured_count
            return depth.reshape(height, width)


@dataclass(frozen=True, eq=False)
class _RegisteredImage:
    """A colour image, lazily warped to the depth camera by the homography of the plane at the head's depth."""

    filename: str
    colour_from_depth: Floats

    def __array__(self) -> Pixels:
        image = read_image(self.filename)[0]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpPerspective(image, self.colour_from_depth, image.shape[1::-1], flags=flags), np.uint8)
