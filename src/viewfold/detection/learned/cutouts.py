"""The objects' training views without their backgrounds, from which a detector is trained, and trained again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Bools, Floats, Ints, Pixels

type WebpFile = NDArray[np.uint8]

MAX_SIDE_PX = 140
_DEFAULT_SIDE_PX, _MIN_TYPICAL_SIDE_PX = 80, 40
_WEBP_QUALITY = 90


class Cutout(NamedTuple):
    """One row of `Cutouts`."""

    capture: int
    file: WebpFile  # An RGBA image, cropped to the object's box.
    frame_side_px: float = np.nan  # The longer side of that box in a whole training frame, if it is from one.
    mesh_radius: float = np.nan  # In the mesh's units, if it is a render.
    is_unpainted: bool = False  # Whether it is a render of a mesh without colours, which may then have any.


@dataclass(frozen=True, eq=False)
class Cutouts:
    """The fields of `Cutout` as columns, as a model file holds them."""

    captures: Ints
    frame_sides_px: Floats
    mesh_radii: Floats
    is_unpainted: Bools
    lengths: Ints  # Of each file in `content`.
    content: NDArray[np.uint8]

    @classmethod
    def from_rows(cls, rows: Sequence[Cutout]) -> Cutouts:
        captures, files, sides_px, radii, is_unpainted = zip(*rows, strict=True)
        columns = captures, sides_px, radii, is_unpainted, list(map(len, files))
        return cls(*map(np.array, columns), np.concatenate(files))  # type: ignore[call-arg]

    def __len__(self) -> int:
        return len(self.captures)

    def list_rows(self) -> list[Cutout]:
        files = [self.content[start:stop] for start, stop in pairwise(np.cumsum([0, *self.lengths]))]
        columns = self.captures.tolist(), files, self.frame_sides_px, self.mesh_radii, self.is_unpainted
        return list(map(Cutout, *columns, strict=True))

    def remove_captures(self, is_removed: Bools) -> Cutouts:
        indices = np.cumsum(~is_removed) - 1
        kept = [row for row in self.list_rows() if not is_removed[row.capture]]
        return self.from_rows([row._replace(capture=indices[row.capture]) for row in kept])

    @cached_property
    def images(self) -> list[Pixels]:
        decoded = (np.asarray(cv2.imdecode(row.file, cv2.IMREAD_UNCHANGED)) for row in self.list_rows())
        return [cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA) for image in decoded]  # type: ignore[misc]

    @cached_property
    def typical_sides_px(self) -> Floats:
        """The size at which each is mostly composed: as in its frame, or in proportion to the other meshes."""
        is_render = np.isfinite(self.mesh_radii)
        sides_px = np.nan_to_num(self.frame_sides_px, nan=_DEFAULT_SIDE_PX)
        if is_render.any():
            log_radii = np.log(self.mesh_radii[is_render])
            sides_px[is_render] *= np.exp(log_radii - log_radii.mean())
        return sides_px.clip(_MIN_TYPICAL_SIDE_PX, MAX_SIDE_PX)


def encode_cutout(image: Pixels) -> WebpFile:
    """The colour under transparent pixels is erased, since it shows the room."""
    bgra = cv2.cvtColor(image, cv2.COLOR_RGBA2BGRA)
    bgra[image[..., 3] == 0, :3] = cv2.mean(bgra, image[..., 3])[:3]
    return cv2.imencode(".webp", bgra, [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY])[1]
