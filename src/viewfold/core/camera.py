"""The camera model: a pinhole with OpenCV's lens distortion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Floats, convert_to_floats
from viewfold.core.errors import InputError

if TYPE_CHECKING:
    from viewfold.core.views import Box

_COEFFICIENT_COUNTS = 0, 4, 5, 8, 12, 14
_MIN_FOCAL_FRACTION = 0.1  # Of the frame's side: a field of view of 157 degrees.
_MAX_CENTRE_OFFSET = 0.1  # Of the frame's side. Calibrations give a few hundredths, and 640 for 848 pixels 0.12.
_MAX_FOCAL_RATIO = 1.5  # Binning in one direction gives 2, and is refused unless the image size is stated.
_UNDISTORTION_ITERATION_COUNT = 50


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels. The first pixel's centre is (0, 0). It unpacks as `fx, fy, cx, cy`.

    distortion: OpenCV's coefficients k1, k2, p1, p2[, k3[, k4, k5, k6, ...]]; or, if `is_fisheye`, k1 to k4.
    size: the width and height that it was calibrated for. Other images are then refused.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    size: tuple[int, int] | None = None
    is_fisheye: bool = False

    def __post_init__(self) -> None:
        try:
            fx, fy, cx, cy = map(float, self)
            distortion = tuple(np.array(self.distortion, float).ravel().tolist())
        except (TypeError, ValueError) as error:
            raise InputError("the intrinsics or the distortion are not numbers; give fx, fy, cx and cy.") from error
        if not (fx > 0 and fy > 0 and math.isfinite(fx + fy + cx + cy)):
            raise InputError(
                f"the intrinsics are {fx, fy, cx, cy}; expected fx and fy above 0, then cx and cy, in pixels."
            )
        counts = (4,) if self.is_fisheye else _COEFFICIENT_COUNTS
        if len(distortion) not in counts or not math.isfinite(sum(distortion)):
            expected = "4 for a fisheye lens" if self.is_fisheye else "4, 5, 8, 12 or 14"
            raise InputError(f"the distortion is {distortion}; expected OpenCV's finite coefficients: {expected}.")
        size = None if self.size is None else tuple(np.ravel(self.size).tolist())
        if size is not None and not (len(size) == 2 and all(isinstance(side, int) and side > 0 for side in size)):
            raise InputError(f"the camera's size is {self.size!r}; expected a width and a height in whole pixels.")
        distortion = distortion if self.is_fisheye or any(distortion) else ()
        for name, value in {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "distortion": distortion, "size": size}.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_matrix(cls, matrix: Any, distortion: Any = (), **options: Any) -> Camera:
        """matrix: OpenCV's 3x3 camera matrix. options: `size` and `is_fisheye`."""
        values = convert_to_floats(matrix)
        # MATLAB writes the transpose, and skew is not modelled.
        if values.shape != (3, 3) or tuple(values[2]) != (0, 0, 1) or np.abs(values[[0, 1], [1, 0]]).max() > 1:
            raise InputError(f"the camera matrix is {values.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].")
        fx, fy, cx, cy = values[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        return cls(fx, fy, cx, cy, distortion, **options)

    def __iter__(self) -> Iterator[float]:
        return iter((self.fx, self.fy, self.cx, self.cy))

    @property
    def matrix(self) -> Floats:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def project(self, points: Floats) -> Floats:
        """Return the pixels, (point_count, 2), of points in the camera's frame, (point_count, 3)."""
        if not self.distortion:
            return points[:, :2] / points[:, 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        import cv2

        project_points: Any = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
        listed = np.ascontiguousarray(points[:, None], float)
        return project_points(listed, np.zeros(3), np.zeros(3), self.matrix, np.array(self.distortion))[0].reshape(
            -1, 2
        )

    def unproject(self, pixels: NDArray[Any]) -> Floats:
        """Return x / z and y / z of the rays through `pixels`: (pixel_count, 2)."""
        if not self.distortion:
            return (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        import cv2

        undistort_points: Any = cv2.fisheye.undistortPoints if self.is_fisheye else cv2.undistortPoints
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _UNDISTORTION_ITERATION_COUNT, 1e-9
        listed = np.ascontiguousarray(pixels[:, None], float)
        return undistort_points(listed, self.matrix, np.array(self.distortion), criteria=criteria).reshape(-1, 2)

    def linearise(self, box: Box) -> Camera:
        """Return a pinhole camera that has this one's rays at the middle of each side of `box`."""
        if not self.distortion:
            return self
        left, top, width, height = box
        x, y = left + width / 2, top + height / 2
        rays = self.unproject(np.array([(left, y), (left + width, y), (x, top), (x, top + height)]))
        fx, fy = width / (rays[1, 0] - rays[0, 0]), height / (rays[3, 1] - rays[2, 1])
        return Camera(fx, fy, left - fx * rays[0, 0], top - fy * rays[2, 1])

    def map_pixels(self, pinhole: Camera, camera_from_pinhole: Floats, size: tuple[int, int]) -> Floats:
        """Return, for `cv2.remap`, this camera's pixel for each of a rotated pinhole camera's: (height, width, 2).

        camera_from_pinhole: a rotation, or any homography between their rays.
        """
        import cv2

        create_map: Any = cv2.fisheye.initUndistortRectifyMap if self.is_fisheye else cv2.initUndistortRectifyMap
        arguments = self.matrix, np.array(self.distortion), np.linalg.inv(camera_from_pinhole), pinhole.matrix
        return cv2.merge(create_map(*arguments, size, cv2.CV_32FC1))

    def check_image_size(self, height: int, width: int, may_be_cropped: bool = False) -> None:
        """Raise InputError for the intrinsics of another resolution, or in another order.

        may_be_cropped: the image may be a region of the camera's, so that its principal point can be anywhere.
        """
        if self.size is not None:
            if self.size != (width, height):
                sizes = f"the camera was calibrated at {self.size[0]}x{self.size[1]}, and the image is {width}x{height}"
                raise InputError(f"{sizes}; give the intrinsics of that resolution.")
            return
        values = f"the intrinsics {self.fx:g} {self.fy:g} {self.cx:g} {self.cy:g}"
        offset = max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5))
        is_wide = min(self.fx / width, self.fy / height) < _MIN_FOCAL_FRACTION
        if is_wide or not 1 / _MAX_FOCAL_RATIO < self.fx / self.fy < _MAX_FOCAL_RATIO:
            raise InputError(
                f"{values} fit no camera of {width}x{height}; give fx, fy, cx and cy in that order, and in pixels."
            )
        if offset > _MAX_CENTRE_OFFSET and not may_be_cropped:
            raise InputError(
                f"{values} have their centre far from that of the {width}x{height} image; give fx, fy, cx and cy in "
                "that order and for this resolution or, for a cropped sensor, a camera file that states its size."
            )


def convert_to_camera(intrinsics: Any) -> Camera:
    """intrinsics: a Camera, a 3x3 camera matrix, or fx, fy, cx and cy."""
    if isinstance(intrinsics, Camera):
        return intrinsics
    values = convert_to_floats(intrinsics)
    if values.size == 9:
        return Camera.from_matrix(values.reshape(3, 3))
    if values.shape != (4,):
        raise InputError("the intrinsics are not four numbers; give fx, fy, cx and cy in pixels, or a 3x3 matrix.")
    return Camera(*values.tolist())
