"""Random solids that resemble manufactured things: vessels, boxes, rings and assemblies of them."""

from dataclasses import replace
from functools import cache

import numpy as np

from viewfold.core.arrays import Floats, Ints, Pixels
from viewfold.core.parallel import map_in_threads
from viewfold.core.poses import ROTATIONS

_SOLID_COUNT, _VIEWS_PER_SOLID, _RENDER_PX = 300, 3, 88
_PART_COUNTS = 1, 1, 2, 2, 3, 4, 6
_SECTION_COUNT = 24


@cache
def render_solids() -> list[Pixels]:
    """Return RGBA renders in the default grey."""
    return [render for renders in map_in_threads(_render_solid, range(_SOLID_COUNT)) for render in renders]


def _render_solid(seed: int) -> list[Pixels]:
    from scipy.spatial.transform import Rotation
    from trimesh import Trimesh

    from viewfold.imaging.rendering import Surface, render_cutout

    rng = np.random.default_rng(seed)
    parts = []
    for index in range(rng.choice(_PART_COUNTS)):
        vertices, faces = _sweep_profile(_sample_profile(rng), float(rng.choice([2, 2, 4, 30])))
        axes = Rotation.random(rng=rng).as_matrix() if rng.random() < 0.3 else rng.permutation(np.eye(3))
        vertices = vertices * np.exp(rng.normal(0, 0.3, 3)) @ axes
        if index:  # An attachment of the first part.
            vertices = vertices * rng.uniform(0.3, 0.9) + rng.normal(0, 0.65, 3)
        parts.append(Trimesh(vertices, faces, process=False))
    surface = replace(Surface.from_meshes(parts), has_colour=True)  # So that it is not painted at random.
    return [render_cutout(surface, pose, _RENDER_PX, rng) for pose in ROTATIONS.sample_poses(_VIEWS_PER_SOLID, rng)]


def _sample_profile(rng: np.random.Generator) -> Floats:
    """Return the radius and the height of each point of an outline: (point_count, 2)."""
    angles = np.linspace(0, np.pi, 9)
    match rng.choice(["prism", "ball", "bowl", "ring", "vessel"], p=[0.3, 0.15, 0.15, 0.1, 0.3]):
        case "prism":
            return np.array([(0, -1), (1, -1), (rng.choice([1, rng.random()]), 1), (0, 1)])
        case "ball":
            return np.column_stack([np.sin(angles), np.cos(angles)])
        case "bowl":
            wall = np.column_stack([np.sin(angles / 2), -np.cos(angles / 2)])
            return np.vstack([wall, 0.93 * wall[::-1]])
        case "ring":
            return np.column_stack([np.sin(2 * angles), np.cos(2 * angles)]) * rng.uniform(0.1, 0.4) + (1, 0)
        case _:
            heights = np.linspace(-1.2, 1.2, 9)
            radii = np.interp(heights, np.sort(rng.uniform(-1.2, 1.2, 4)), rng.uniform(0.25, 1, 4))
            inside = [(0.9 * radii[-1], 1.2), (0, -1)] if rng.random() < 0.5 else [(0, 1.2)]
            return np.vstack([(0, -1.2), np.column_stack([radii, heights]), inside])


def _sweep_profile(profile: Floats, exponent: float) -> tuple[Floats, Ints]:
    """Sweep it along a superellipse: a circle for an exponent of 2, and nearly a square for a large one."""
    angles = np.arange(_SECTION_COUNT) * (2 * np.pi / _SECTION_COUNT)
    section = np.column_stack([np.cos(angles), np.sin(angles)])
    section /= np.linalg.norm(section, exponent, axis=1, keepdims=True)
    vertices = np.dstack([profile[:, :1, None] * section, profile[:, 1:].repeat(_SECTION_COUNT, axis=1)])
    indices = np.arange(len(profile) * _SECTION_COUNT).reshape(len(profile), -1)
    following = np.roll(indices, -1, axis=1)
    quads = np.stack([indices[:-1], following[:-1], following[1:], indices[1:]], axis=-1).reshape(-1, 4)
    return vertices.reshape(-1, 3), np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])
