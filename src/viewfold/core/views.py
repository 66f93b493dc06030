"""A `View` is an image of an object with its labels. A `Frame` is its decoded pixels."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.camera import Camera
from viewfold.core.errors import InputError


class LazyImage(Protocol):
    """An image that computes its pixels on conversion to an array, such as a render of a mesh."""

    def __array__(self) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class EncodedFile:
    """A file's content in memory, such as an upload. It is decoded as a file of this name is."""

    content: bytes = field(repr=False)
    name: str


@dataclass(frozen=True)
class UnreadableImage:
    """Stands for a damaged frame of a recording, so that it gets an `error` answer of its own."""

    message: str

    def __array__(self) -> NDArray[Any]:
        raise InputError(self.message)


type ImageLike = str | os.PathLike[str] | NDArray[Any] | Image | LazyImage | EncodedFile
type Box = tuple[float, float, float, float]  # Left, top, width and height in pixels. It may extend past the image.
type Intrinsics = Camera | tuple[float, float, float, float] | Floats  # Or fx, fy, cx and cy, or the 3x3 matrix.
type Ray = tuple[float, float]  # A direction from the camera, as x / z and y / z.


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """A view needs `image`, `depth` or both, and for training `instance`. Files are read when their pixels are needed.

    The pose is `azimuth_deg` [with `elevation_deg` [and `roll_deg`]], or `quaternion_wxyz`.
    """

    image: ImageLike | None = None
    instance: str | None = None
    category: str | None = None
    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    roll_deg: float | None = None
    quaternion_wxyz: tuple[float, float, float, float] | None = None
    box: Box | None = None
    mask: ImageLike | None = None
    given_as: str | None = None  # The image's name as the user wrote it. Answers repeat it.
    origin: str | None = None  # Where the view was listed, for error messages: "parts.csv, row 14".
    capture: str | None = None  # The recording that the view belongs to. Names are unique only within an instance.
    time_s: float | None = None  # Timestamp. If `image` is a video file, it selects the frame; None selects all.
    is_azimuth_inferred: bool = False  # Estimated from the images, so its zero is specific to the capture.
    depth: ImageLike | None = None  # Distances along the optical axis, registered to `image`; or a point cloud.
    depth_scale: float | None = None  # Metres per unit of `depth`. By default 0.001 for integers and 1 for floats.
    intrinsics: Intrinsics | None = None
    azimuth_uncertainty_deg: float | None = None  # `azimuth_deg` is this close, nine times in ten. None means exact.
    bit_depth: int | None = None  # How many bits of a 16-bit image are used. By default it is measured.

    def __post_init__(self) -> None:
        box: Any = self.box
        if box is not None and hasattr(box, "tolist"):  # An array or a tensor, from a detector.
            object.__setattr__(self, "box", tuple(np.ravel(box.tolist()).tolist()))


class Frame(NamedTuple):
    """The decoded pixels of a view. Colour and depth have the same height and width."""

    colour: Pixels | None
    alpha: Pixels | None
    depth_m: Floats | None  # float32, and 0 in holes.
    intrinsics: Camera | None  # The view's, or those estimated from a point cloud.
    cloud_from_camera: Floats | None = None  # 4x4 in metres, if depth is a cloud in other axes than the camera's.


def copy_buffers(view: View) -> View:
    """Return a view that stays valid if the caller overwrites its arrays or PIL images, as a camera's driver does."""
    copies: dict[str, Any] = {}
    for name in ("image", "depth", "mask", "box", "intrinsics"):
        value = getattr(view, name)
        if isinstance(value, np.ndarray | list):
            copies[name] = value.copy()
        elif hasattr(value, "shape"):
            copies[name] = np.asarray(value).copy()
        elif isinstance(value, Image) and (getattr(value, "is_animated", False) or not getattr(value, "tile", None)):
            copies[name] = value.copy()  # A still image that is not loaded yet has no buffer.
    return replace(view, **copies) if copies else view


def add_origin(error: InputError, view: View) -> InputError:
    """Return `error` prefixed with `view.origin`, unless the origin is the file that the message starts with."""
    is_redundant = view.origin == view.given_as and str(error).startswith((f"{view.origin}:", f"{view.image}:"))
    return InputError(str(error) if view.origin is None or is_redundant else f"{view.origin}: {error}")
