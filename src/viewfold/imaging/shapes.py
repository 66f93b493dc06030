"""Everyday objects as coloured meshes: z up, the front facing +x, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL.ImageColor import getrgb
from trimesh import Trimesh

from viewfold.core.arrays import Floats
from viewfold.core.errors import InputError

type _Loft = tuple[Floats, str]  # Closed cross-sections, (ring_count, point_count, 3), and the surface's colour.

_RED, _ORANGE, _YELLOW, _GREEN, _TEAL, _BLUE = "#e0453a", "#f08a30", "#f7c531", "#55a860", "#23a6a6", "#3878d8"
_PLUM, _CREAM, _OAK, _WALNUT, _BRASS = "#9560b8", "#f3e8d0", "#d9a566", "#8c5a3a", "#d8b050"
_STEEL, _CHARCOAL, _GLASS = "#b4bcc8", "#3a3d44", "#3f5870"


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    instance: str
    category: str
    mesh: Trimesh
    symmetry: int = 1  # The order about z: 1 for none, 0 for continuous.


def demo_objects() -> list[Shape]:
    """Return four mugs, chairs, cars and teapots, and a hex nut."""
    mugs = {
        "red mug": _make_mug([40, 40, 40, 40], 95, _RED, _RED),
        "latte mug": _make_mug([28, 33, 39, 45], 120, _TEAL, _CREAM),
        "soup mug": _make_mug([40, 52, 54, 54], 70, _YELLOW, _YELLOW),
        "barrel mug": _make_mug([34, 47, 47, 35], 100, _BLUE, _ORANGE),
    }
    chairs = {
        "kitchen chair": _make_chair(42, 90, _OAK, _OAK, spindle_count=5, rail_count=0),
        "ladder chair": _make_chair(42, 104, _WALNUT, _GREEN, spindle_count=0, rail_count=3),
        "school chair": _make_chair(44, 80, _CHARCOAL, _ORANGE, spindle_count=0, rail_count=1),
        "armchair": _make_chair(60, 88, _WALNUT, _PLUM, spindle_count=0, rail_count=0),
    }
    cars = {
        "saloon": _make_car(44, 8.6, (-16, -10, 3, 10), 14, 3.4, _BLUE),
        "sports car": _make_car(42, 7.6, (-16, -7, 0, 8), 11.8, 3.1, _RED, spoiler=True),
        "van": _make_car(45, 10.5, (-21.5, -21, 10, 16), 19, 3.6, _YELLOW),
        "pickup": _make_car(48, 11, (-5, -4, 7, 12), 17.5, 4.4, _GREEN),
    }
    teapots = {
        "round teapot": _make_teapot([45, 82, 82, 40], 115, _ORANGE, _CREAM),
        "tall teapot": _make_teapot([58, 56, 44, 34], 180, _STEEL, _CHARCOAL),
        "squat teapot": _make_teapot([55, 98, 84, 42], 85, _GREEN, _WALNUT, top_handle=True),
        "pear teapot": _make_teapot([52, 88, 44, 32], 140, _PLUM, _BRASS),
    }
    categories = [("mug", mugs), ("chair", chairs), ("car", cars), ("teapot", teapots)]
    shapes = [Shape(name, category, mesh) for category, meshes in categories for name, mesh in meshes.items()]
    return [*shapes, Shape("hex nut", "nut", create_symmetric_part(6), symmetry=6)]


def generate_varied_objects(category: str, object_count: int, rng: np.random.Generator) -> list[Shape]:
    """Return cars or chairs with random dimensions and colours."""
    if category not in ("car", "chair"):
        raise InputError(f"category is {category!r}; expected car or chair.")
    shapes = []
    for index in range(object_count):
        paint, trim = (f"#{colour:06x}" for colour in rng.integers(2**24, size=2))
        if category == "car":
            length, waist, rear, front = rng.uniform((38, 7.5, -0.48, 0.2), (50, 11, -0.1, 0.36))
            rear_x, front_x = rear * length, front * length
            cabin = (rear_x, rear_x + rng.uniform(0.5, 5), front_x - rng.uniform(3, 7), front_x)
            roof = waist + rng.uniform(4, 8)
            wheel = rng.uniform(2.9, 4.3)
            mesh = _make_car(length, waist, cabin, roof, wheel, paint, spoiler=rng.random() < 0.3)
        else:
            width, height = rng.uniform((38, 76), (60, 110))
            backs = [(int(rng.integers(2, 7)), 0), (0, int(rng.integers(1, 5))), (0, 0)]
            mesh = _make_chair(width, height, trim, paint, *backs[index % 3])
        shapes.append(Shape(f"{category} {index + 1}", category, mesh))
    return shapes


def create_symmetric_part(order: int) -> Trimesh:
    """Return a part with exactly this order of symmetry about its vertical centre line. 0 is a can of 180 facets."""
    if order == 0:
        end = [(0, 3), (29, 3), (30, 0), (32, 0), (33, 5)]
        lid = [(radius, 100 - height) for radius, height in end]
        lofts = [_revolve(end, _STEEL, 180), _revolve([(33, 5), (33, 95)], _RED, 180), _revolve(lid, _STEEL, 180)]
    elif order == 1:
        lofts = [_make_box((-30, 30), (-20, 20), (0, 6), _BLUE), _make_box((-30, -23), (-20, 20), (0, 40), _BLUE)]
        lofts.append(_make_tube([(16, 9, 3), (16, 9, 24)], 6, _BRASS))
    elif order == 2:
        wing = _extrude(_smooth_path([(4, 1), (18, 3), (32, 24), (18, 30), (4, 12)]), (-2, 2), _BRASS)
        lofts = [_revolve([(5, 0), (12, 0), (9, 17), (5, 17), (5, 0)], _BRASS), *_repeat_about_z([wing], 2)]
    elif order == 3:  # The round base centres the bounds on the axis; three fins alone would not.
        fin = _extrude([(5, 4), (31, 4), (28, 22), (5, 40)], (-2.5, 2.5), _ORANGE)
        base = _revolve([(0, 0), (33, 0), (33, 5), (7, 5), (7, 43), (0, 43)], _CHARCOAL)
        lofts = [base, *_repeat_about_z([fin], 3)]
    elif order == 4:
        arm = [_make_tube([(0, 0, 20), (28, 0, 20)], 4, _TEAL), _make_box((24, 36), (-7, 7), (12, 28), _TEAL)]
        lofts = [_revolve([(0, 0), (7, 0), (7, 14), (10, 16), (10, 27), (0, 30)], _STEEL), *_repeat_about_z(arm, 4)]
    elif order == 6:
        lofts = [_make_nut()]
    else:
        raise InputError(f"there is no part of order {order}; expected 0, 1, 2, 3, 4 or 6.")
    return _build_mesh(lofts, metres_per_unit=0.001)


def _make_nut() -> _Loft:
    angles = np.radians(np.arange(0, 360, 5))
    flats = 12 / np.cos(angles % (np.pi / 3) - np.pi / 6)
    circle = np.ones_like(angles)
    chamfer = (flats - 11.5) * 0.6
    thread = [((6.4 if step % 2 else 6.4 + 0.7) * circle, (11 - 1.1 * step) * circle) for step in range(11)]
    outside = [(11.5 * circle, 0 * circle), (flats, chamfer), (flats, 11 - chamfer), (11.5 * circle, 11 * circle)]
    radii, heights = np.moveaxis(np.array([*outside, *thread, outside[0]]), 1, 0)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], axis=-1), _STEEL


def _make_mug(radii: Sequence[float], height: float, glaze: str, trim: str) -> Trimesh:
    wall = _smooth_path(np.column_stack([radii, np.linspace(0, height, 4)]), closed=False)
    lip = [wall[-1], (radii[-1] - 0.7, height + 1.6), (radii[-1] - 3.3, height + 1.6), (radii[-1] - 4, height)]
    inside = [*(wall[:1:-1] - (4, 0)), (0, wall[2, 1])]
    lofts = [_revolve([(0, 0), *wall], glaze), _revolve(lip, trim), _revolve(inside, _CREAM)]
    return _build_mesh([*lofts, _make_handle(wall, protrusion=34, radius=5, colour=trim)], metres_per_unit=0.001)


def _make_teapot(radii: Sequence[float], height: float, glaze: str, trim: str, top_handle: bool = False) -> Trimesh:
    wall = _smooth_path(np.column_stack([radii, np.array([0, 0.2, 0.75, 1]) * height]), closed=False)
    neck, belly = radii[-1], wall[:, 0].max()
    lid = _smooth_path([(neck + 3, height), (neck - 4, height + 11), (0, height + 14)], closed=False)
    knob = _smooth_path([(4, height + 12), (13, height + 24), (8, height + 31), (0, height + 31)], closed=False)
    bends = [(belly - 28, 0, 0.35), (belly + 24, 0, 0.35), (belly + 24, 0, 0.85), (belly + 52, 0, 1)]
    spout = _smooth_path(np.array(bends) * (1, 1, height), closed=False, pass_count=3)
    lofts = [_revolve([(0, 0), *wall, (0, height)], glaze), _revolve([(0, height), *lid], trim), _revolve(knob, trim)]
    lofts.append(_make_tube(spout, np.linspace(19, 7, len(spout)), glaze))
    if top_handle:
        arch = [(-neck - 12, 0, height - 16), (-neck - 30, 0, height + 78)]
        path = _smooth_path([*arch, *np.multiply(arch[::-1], (-1, 1, 1))], closed=False, pass_count=3)
        lofts.append(_make_tube(path, 5, trim))
    else:
        lofts.append(_make_handle(wall, protrusion=52, radius=7, colour=trim))
    return _build_mesh(lofts, metres_per_unit=0.001)


def _make_handle(wall: Floats, protrusion: float, radius: float, colour: str) -> _Loft:
    """Return a handle at the back, towards -x."""
    low, high = 0.25 * wall[-1, 1], 0.8 * wall[-1, 1]
    bottom, top = np.interp([low, high], wall[:, 1], wall[:, 0]) - radius / 2
    far = max(bottom, top) + protrusion
    bends = [(-top, 0, high), (-far, 0, high + protrusion / 4), (-far, 0, low + protrusion / 5), (-bottom, 0, low)]
    return _make_tube(_smooth_path(bends, closed=False, pass_count=3), radius, colour)


def _make_chair(width: float, height: float, frame: str, cover: str, spindle_count: int, rail_count: int) -> Trimesh:
    is_padded = not spindle_count and not rail_count
    seat = 44
    side = width / 2 - 3

    def get_back_point(y: float, fraction: float) -> tuple[float, float, float]:
        return -19 - 7 * fraction, y, seat + (height - seat) * fraction

    def make_panel(low: float, high: float, thickness: float) -> _Loft:
        (x0, _, z0), (x1, _, z1) = get_back_point(0, low), get_back_point(0, high)
        outline = [(x0 - 2, z0), (x0 + thickness, z0), (x1 + thickness, z1), (x1 - 2, z1)]
        return _extrude(_bevel_corners(outline, thickness / 3), (-width / 2, width / 2), cover)

    underside = seat - (18 if is_padded else 4)
    lofts = [_make_box((-22, 24), (-width / 2, width / 2), (underside, seat), cover)]
    for y in (-side, side):
        lofts += [_make_tube([(x, y, underside + 1), (1.2 * x, 1.1 * y, 0)], [2.3, 1.5], frame) for x in (-18, 19)]
        if is_padded:
            lofts.append(_make_box((-23, 22), (1.1 * y - 5, 1.1 * y + 5), (underside + 1, seat + 17), cover))
        else:
            lofts.append(_make_tube([get_back_point(y, -0.03), get_back_point(y, 0.97)], 1.8, frame))
            lofts.append(_make_tube([(-20, 1.05 * y, 18), (21, 1.05 * y, 18)], 1.1, frame))
    if is_padded:
        lofts += [make_panel(-0.2, 1, 10), _make_box((-12, 25), (6 - side, side - 6), (seat - 2, seat + 6), _CREAM)]
    if spindle_count:
        spindles = np.linspace(-side, side, spindle_count + 2)[1:-1]
        lofts.append(make_panel(0.84, 1, 2.2))
        lofts += [_make_tube([get_back_point(y, -0.03), get_back_point(y, 0.9)], 1, frame) for y in spindles]
    for rail in range(rail_count):
        lofts.append(make_panel(1 - (rail + 0.5) / rail_count * 0.9, 1 - rail / rail_count * 0.9, 2.2))
    return _build_mesh(lofts, metres_per_unit=0.01)


def _make_car(
    length: float, waist: float, cabin: Sequence[float], roof: float, wheel: float, paint: str, spoiler: bool = False
) -> Trimesh:
    """`cabin` is x at the rear window's foot and top, then at the windscreen's top and foot."""
    nose = length / 2
    floor = 0.7 * wheel
    side = 9
    body = [(-nose, floor), (nose, floor), (nose, waist - 1.4), (cabin[3], waist), (-nose, waist)]
    glass = np.column_stack([cabin, [waist - 0.3, roof, roof, waist - 0.3]])
    lofts = [_extrude(_bevel_corners(body, 1.2), (-side, side), paint)]
    lofts.append(_extrude(glass, (1.4 - side, side - 1.4), _GLASS))
    lofts.append(_make_box((cabin[1] - 0.6, cabin[2] + 0.6), (1 - side, side - 1), (roof - 0.3, roof + 0.6), paint))
    lofts.append(_make_box((nose - 1, nose + 0.2), (-3.4, 3.4), (waist - 4, waist - 2.4), _CHARCOAL))
    lofts += [_make_box((x - 0.8, x + 0.8), (-side, side), (floor, floor + 1.2), _STEEL) for x in (-nose, nose)]
    pillars = [glass[:2], glass[2:], np.column_stack([[np.mean(cabin[1:3])] * 2, glass[:2, 1]])]
    for sign in (-1, 1):
        lofts += [_make_tube(np.insert(pillar, 1, sign * (side - 1.6), axis=1), 0.55, paint) for pillar in pillars]
        lamp = (sign * 6 - 1.7, sign * 6 + 1.7)
        lofts.append(_make_box((nose - 1, nose + 0.3), lamp, (waist - 3.7, waist - 2.1), "#fffbe0"))
        lofts.append(_make_box((-nose - 0.3, 1 - nose), lamp, (waist - 2.8, waist - 1.3), "#a01018"))
        for x in (-0.6 * nose, 0.62 * nose):
            tyre = [(x, sign * y, wheel) for y in (side - 2.4, side + 0.2, side + 0.6)]
            lofts.append(_make_tube(tyre, [wheel, wheel, 0.88 * wheel], _CHARCOAL, side_count=20))
            lofts.append(_make_tube([tyre[1], (x, sign * (side + 0.8), wheel)], 0.55 * wheel, _STEEL))
        if spoiler:
            strut = [(3 - nose, sign * 5, waist - 1), (2 - nose, sign * 5, waist + 2.4)]
            lofts.append(_make_tube(strut, 0.5, _CHARCOAL))
        if cabin[0] > -nose / 2:  # A short cabin leaves room for a load bed.
            rail = (sign * (side - 1) - 0.6, sign * (side - 1) + 0.6)
            lofts.append(_make_box((0.5 - nose, cabin[0] + 0.5), rail, (waist - 1, waist + 1.8), paint))
    if spoiler:
        lofts.append(_make_box((-nose, 3.5 - nose), (-side, side), (waist + 2.2, waist + 2.8), _CHARCOAL))
    return _build_mesh(lofts, metres_per_unit=0.1)


def _smooth_path(corners: ArrayLike, closed: bool = True, pass_count: int = 2) -> Floats:
    """Smooth a polyline by Chaikin's corner cutting. An open one keeps its end points."""
    points = np.asarray(corners, dtype=float)
    for _ in range(pass_count):
        step = np.roll(points, -1, axis=0) - points
        cut = np.stack([points + step / 4, points + 3 * step / 4], axis=1).reshape(-1, points.shape[1])
        points = cut if closed else np.concatenate([points[:1], cut[1:-3], points[-1:]])
    return points


def _bevel_corners(corners: ArrayLike, radius: float) -> Floats:
    """Round the corners of a polygon over `radius`, and keep its sides straight."""
    points = np.asarray(corners, dtype=float)
    edges = (np.roll(points, shift, axis=0) - points for shift in (1, -1))
    previous, following = (edge * radius / np.linalg.norm(edge, axis=1, keepdims=True) for edge in edges)
    return np.stack([points + previous, points + (previous + following) / 4, points + following], axis=1).reshape(-1, 2)


def _revolve(profile: ArrayLike, colour: str, side_count: int = 36) -> _Loft:
    """Revolve a profile of (radius, z) about z."""
    radii, heights = np.asarray(profile, dtype=float).T[..., None]
    angles = np.arange(side_count) * (2 * np.pi / side_count)
    return np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), axis=-1), colour


def _make_tube(path: ArrayLike, radii: ArrayLike, colour: str, side_count: int = 12) -> _Loft:
    """Sweep a circle along a straight or planar path."""
    points = np.asarray(path, dtype=float)
    tangents = np.gradient(points, axis=0)
    binormal = np.linalg.svd(tangents)[2][-1]
    normals = np.cross(tangents / np.linalg.norm(tangents, axis=1, keepdims=True), binormal)
    angles = np.arange(side_count)[:, None] * (2 * np.pi / side_count)
    circles = np.cos(angles) * binormal + np.sin(angles) * normals[:, None]
    return _cap_ends(points[:, None] + np.reshape(radii, (-1, 1, 1)) * circles), colour


def _extrude(outline: ArrayLike, ys: tuple[float, float], colour: str) -> _Loft:
    """Extrude a convex polygon of (x, z) along y, with chamfered edges."""
    points = np.asarray(outline, dtype=float)
    extent = np.ptp(points, axis=0)
    chamfer = 0.1 * min(*extent, ys[1] - ys[0])
    inset = points - (points - points.mean(axis=0)) * 2 * chamfer / extent
    layers = [(inset, ys[0]), (points, ys[0] + chamfer), (points, ys[1] - chamfer), (inset, ys[1])]
    return _cap_ends(np.array([np.insert(ring, 1, y, axis=1) for ring, y in layers])), colour


def _make_box(xs: tuple[float, float], ys: tuple[float, float], zs: tuple[float, float], colour: str) -> _Loft:
    outline = [(xs[0], zs[0]), (xs[1], zs[0]), (xs[1], zs[1]), (xs[0], zs[1])]
    return _extrude(_bevel_corners(outline, 0.25 * min(xs[1] - xs[0], zs[1] - zs[0])), ys, colour)


def _cap_ends(rings: Floats) -> Floats:
    first, last = (np.broadcast_to(ring.mean(axis=0), ring.shape) for ring in (rings[0], rings[-1]))
    return np.array([first, *rings, last])


def _repeat_about_z(lofts: list[_Loft], order: int) -> list[_Loft]:
    angles = np.arange(order) * (2 * np.pi / order)
    rotations = [np.array([(np.cos(a), np.sin(a), 0), (-np.sin(a), np.cos(a), 0), (0, 0, 1)]) for a in angles]
    return [(rings @ rotation, colour) for rotation in rotations for rings, colour in lofts]


def _build_mesh(lofts: list[_Loft], metres_per_unit: float) -> Trimesh:
    triangles, colours = [], []
    for rings, colour in lofts:
        shifted = np.roll(rings, -1, axis=1)
        halves = [(rings[:-1], shifted[:-1], shifted[1:]), (rings[:-1], shifted[1:], rings[1:])]
        surface = np.concatenate([np.stack(half, axis=2).reshape(-1, 3, 3) for half in halves])
        # A ring that has collapsed to a point gives degenerate triangles.
        surface = surface[(surface != np.roll(surface, 1, axis=1)).any(axis=2).all(axis=1)]
        triangles.append(surface)
        colours.append(np.tile(getrgb(colour), (len(surface), 1)))
    corners = np.concatenate(triangles).reshape(-1, 3) * metres_per_unit
    faces = np.arange(len(corners)).reshape(-1, 3)
    return Trimesh(corners, faces, face_colors=np.concatenate(colours).astype(np.uint8))
