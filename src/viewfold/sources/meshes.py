"""Views of a mesh file over a range of poses, each rendered on demand."""

import math
import os
import zlib
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from viewfold.core.arrays import Floats, Pixels
from viewfold.core.errors import InputError
from viewfold.core.poses import ANGLE_NAMES, ROTATIONS
from viewfold.core.views import View
from viewfold.io.files import translate_read_errors
from viewfold.io.meshes import describe_format, get_default_up_axis, read_meshes
from viewfold.sources.resting_poses import find_resting_rotations

if TYPE_CHECKING:
    from viewfold.imaging.rendering import Surface

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z"]
MeshUnits = Literal["mm", "cm", "m", "in"]

METRES_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
MAX_VIEWS = 100_000
_SIZE_PX = 96
_DEFAULT_STEPS_DEG = {1: 5.0, 2: 10.0, 3: 15.0}  # By angle count.
_UNTRAINED_GRID_SIZE = 1000  # Steps of 25 degrees.
_UNTRAINED_GAP_DEG = 35.0
_MAX_UNSIMPLIFIED_FACES = 100_000
_SIMPLIFICATION_CELLS = 128  # Along each axis, so that a cell is less than a pixel wide.


@dataclass(frozen=True)
class PoseRange:
    """The poses at which a mesh is rendered: every azimuth, a range of elevations and a range of rolls.

    The pose space is all rotations if the rolls differ, else the sphere if the elevations differ, else the circle.
    """

    elevation_deg: tuple[float, float] = (0.0, 70.0)  # The camera's minimum and maximum angle above the table.
    roll_deg: tuple[float, float] = (0.0, 0.0)  # The minimum and maximum clockwise rotation of the image.
    step_deg: float | None = None  # Between renders. Default: 5 on the circle, 10 on the sphere, 15 for rotations.
    up: UpAxis | None = None  # The file's axis that points away from the table. Default: y for glTF, otherwise z.
    resting: bool = False  # Whether the range is repeated for each stable pose on a table. The space is then rotations.

    def __post_init__(self) -> None:
        for name, ends, limit in (("elevation", self.elevation_deg, 90), ("roll", self.roll_deg, 180)):
            is_pair = isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, Real) for end in ends)
            if not (is_pair and -limit <= ends[0] <= ends[1] <= limit):
                raise InputError(f"{name}_deg is {ends}; expected two angles from -{limit} to {limit}, minimum first.")
        if self.step_deg is not None and not (isinstance(self.step_deg, Real) and 0.5 <= self.step_deg <= 90):
            raise InputError(f"step_deg is {self.step_deg!r}; expected 0.5 to 90 degrees.")
        if self.up not in (None, *get_args(UpAxis)):
            raise InputError(f"the up axis is {self.up!r}; expected x, y, z, -x, -y or -z.")

    @property
    def angle_count(self) -> int:
        if self.resting or self.roll_deg[0] < self.roll_deg[1]:
            return 3
        return 2 if self.elevation_deg[0] < self.elevation_deg[1] else 1

    def create_grid_deg(self) -> Floats:
        """Return the azimuth, elevation and roll of each render: (view_count, 3)."""
        step = self.step_deg or _DEFAULT_STEPS_DEG[self.angle_count]
        ranges = (self.elevation_deg, self.roll_deg)
        elevations, rolls = (np.linspace(low, high, math.ceil((high - low) / step) + 1) for low, high in ranges)
        densities = np.ones_like(elevations)
        if rolls[-1] - rolls[0] == 360:
            rolls = rolls[:-1]
            densities = np.cos(np.radians(elevations))  # Near the poles, azimuths duplicate a full range of rolls.
        azimuth_counts = np.ceil(360 / step * densities - 1e-9).astype(int).clip(1)
        if (view_count := azimuth_counts.sum() * len(rolls)) > MAX_VIEWS:
            raise InputError(f"the pose range has {view_count:,} views, over {MAX_VIEWS:,}; increase the step.")
        rings = zip(elevations, azimuth_counts, strict=True)
        directions = [(360 * index / count, elevation) for elevation, count in rings for index in range(count)]
        return np.array([(azimuth, elevation, roll) for azimuth, elevation in directions for roll in rolls])


@dataclass(frozen=True, slots=True, eq=False)
class _LazyRender:
    """An RGBA image that is rendered each time it is converted to an array."""

    surface: Surface
    camera_from_object: Floats
    units: MeshUnits | None
    up_axis: UpAxis
    seed: int | None = None  # For the lighting and an unpainted mesh's colour. Default: a hash of the pose.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        from viewfold.imaging.rendering import render_crop

        rng = np.random.default_rng(zlib.crc32(self.camera_from_object.tobytes()) if self.seed is None else self.seed)
        return render_crop(self.surface, self.camera_from_object, _SIZE_PX, rng)


def create_mesh_views(
    path: str | os.PathLike[str],
    instance: str | None = None,
    category: str | None = None,
    poses: PoseRange | None = None,
) -> list[View]:
    """Return a view of the mesh at each pose in `poses`. `instance` defaults to the file's stem."""
    path = Path(path)
    poses = poses or PoseRange()
    grid_deg = poses.create_grid_deg()
    up_axis = poses.up or get_default_up_axis(path)
    surface, units = read_surface(path, up_axis)
    box = (0, 0, _SIZE_PX, _SIZE_PX)
    quaternions = ROTATIONS.from_angles(grid_deg)
    if poses.resting:
        quaternions = _repeat_for_resting_poses(surface, quaternions)
        grid_deg = ROTATIONS.to_angles(quaternions)
    views = []
    for angles_deg, quaternion in zip(grid_deg.tolist(), quaternions, strict=True):
        pose: dict[str, Any] = dict(zip(ANGLE_NAMES[: poses.angle_count], angles_deg, strict=False))
        origin = f"{path}, at azimuth {angles_deg[0]:.4g} and elevation {angles_deg[1]:.4g}"
        image = _LazyRender(surface, quaternion, units, up_axis)
        views.append(View(image, instance or path.stem, category, box=box, origin=origin, **pose))
    return views


def is_render(view: View) -> bool:
    return isinstance(view.image, _LazyRender)


def set_mesh_units(views: list[View], units: MeshUnits | None) -> list[View]:
    """Return the views with every mesh in `units`, whatever its format states. None changes nothing."""
    if units is None:
        return views
    if units not in get_args(MeshUnits):
        raise InputError(f"mesh_units is {units!r}; expected mm, cm, m or in.")
    if not any(map(is_render, views)):
        raise InputError("mesh units apply only to meshes, and the data has none; omit them.")
    return [
        replace(view, image=replace(view.image, units=units)) if isinstance(view.image, _LazyRender) else view
        for view in views
    ]


def get_render_mesh(view: View) -> tuple[Surface, MeshUnits | None]:
    assert isinstance(view.image, _LazyRender)
    return view.image.surface, view.image.units


def render_view_cutout(view: View, max_side_px: int) -> Pixels:
    """Return the render `view` as RGBA, with the object's own aspect ratio, and in its own colours or grey."""
    from viewfold.imaging.rendering import render_cutout

    assert isinstance(view.image, _LazyRender)
    pose = view.image.camera_from_object
    surface = replace(view.image.surface, has_colour=True)
    return render_cutout(surface, pose, max_side_px, np.random.default_rng(zlib.crc32(pose.tobytes())))


def get_render_quaternion(view: View) -> Floats:
    assert isinstance(view.image, _LazyRender)
    return view.image.camera_from_object


def get_render_elevation_deg(view: View) -> float:
    return round(float(ROTATIONS.to_angles(get_render_quaternion(view))[1]), 6)


def get_up_axis(view: View) -> UpAxis | None:
    """Return the mesh file's axis that was taken as up; None unless `view` is a render."""
    return view.image.up_axis if isinstance(view.image, _LazyRender) else None


def create_rotated_renders(view: View, offsets_deg: Floats) -> list[View]:
    """Return the render `view` with each offset added to its azimuth, all with the same lighting and colour."""
    assert isinstance(view.image, _LazyRender)
    quaternions = ROTATIONS.rotate_azimuth(view.image.camera_from_object, offsets_deg)
    return [replace(view, image=replace(view.image, camera_from_object=each, seed=0)) for each in quaternions]


def create_untrained_renders(renders: list[View]) -> list[View]:
    """Return the mesh of `renders` at evenly spaced rotations that are far from all of theirs."""
    images = [view.image for view in renders if isinstance(view.image, _LazyRender)]
    grid = ROTATIONS.create_grid(_UNTRAINED_GRID_SIZE)
    chords = ROTATIONS.compute_chords(grid, np.array([image.camera_from_object for image in images])).min(axis=1)
    is_far = chords > np.sin(np.radians(_UNTRAINED_GAP_DEG) / 2)
    return [replace(renders[0], image=replace(images[0], camera_from_object=quaternion)) for quaternion in grid[is_far]]


def _repeat_for_resting_poses(surface: Surface, camera_from_tables: Floats) -> Floats:
    """Return the distinct quaternions of camera_from_object."""
    from scipy.spatial.transform import Rotation

    rotations = Rotation.from_quat(camera_from_tables, scalar_first=True).as_matrix()
    products = (rotations @ find_resting_rotations(surface)[:, None]).reshape(-1, 3, 3)
    if len(products) > MAX_VIEWS:
        raise InputError(f"the resting poses have {len(products):,} views, over {MAX_VIEWS:,}; increase the step.")
    quaternions = ROTATIONS.canonicalise(Rotation.from_matrix(products).as_quat(scalar_first=True))
    return quaternions[np.sort(np.unique(quaternions.round(4) + 0.0, axis=0, return_index=True)[1])]


def read_surface(path: Path, up_axis: str) -> tuple[Surface, MeshUnits | None]:
    """Also return the units that the file states."""
    from viewfold.imaging.rendering import Surface

    meshes, units = read_meshes(path, up_axis)
    with translate_read_errors(path, describe_format(path)):
        if sum(len(mesh.faces) for mesh in meshes) > _MAX_UNSIMPLIFIED_FACES:
            return Surface.from_meshes(meshes, cell_count=_SIMPLIFICATION_CELLS), units
        return Surface.from_meshes(meshes), units
