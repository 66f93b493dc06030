"""A perspective z-buffer renderer for meshes in any units, of any winding, closed or not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image, Resampling, fromarray
from scipy.spatial.transform import Rotation
from trimesh import Trimesh
from trimesh.triangles import points_to_barycentric
from trimesh.visual import ColorVisuals, TextureVisuals
from trimesh.visual.color import to_rgba
from trimesh.visual.material import PBRMaterial, empty_material

from viewfold.core.arrays import Bools, Floats, Ints, Pixels
from viewfold.core.errors import InputError
from viewfold.core.jit import compile_kernel

type _Point = tuple[float, ...]

_HALF_FIELD_OF_VIEW = np.radians(14)
_DISTANCE_RADII = 1.02 / np.sin(_HALF_FIELD_OF_VIEW)
_CROP_DISTANCE_RADII = 10.0  # An object of 10 cm at half a metre.
CROP_SCALE = 1.1  # The crop's side over the object's: midway between an exact box and a loose one.
_LIGHT_ROTATION_STD_DEG = 30.0
_SAMPLES = 3  # Per side of a pixel. Odd, so that one sample lies on the pixel's centre and gives its depth.
_CREASE_COSINE = np.cos(np.radians(40))
_DEFAULT_COLOUR = (150, 162, 178)
_MEAN_DIFFUSE = 0.85
_WHITE = np.full(3, 255)
_TEXTURE_PX = 256  # Finer textures would alias in an image of about 100 pixels.
_EMPTY_MESH_MESSAGE = "the mesh has nothing to draw; expected triangles with finite, distinct corners."


class Shading(NamedTuple):
    """Multiples of the default lighting's terms."""

    directional: float = 1.0  # How much the diffuse light varies with the normal.
    specular: float = 1.0


@dataclass(frozen=True, slots=True, eq=False)
class Rendering:
    colour: Pixels
    depth: NDArray[np.float32]  # Along the camera's z at each pixel's centre, in the mesh's units; 0 off the object.
    coverage: NDArray[np.float32]  # The fraction of each pixel that the object covers.
    focal_px: float  # The principal point is the image's centre.
    distance: float  # From the camera to the point that it looks at, in the mesh's units.

    @property
    def mask(self) -> Bools:
        return self.depth > 0


def render_mesh(
    mesh: Trimesh,
    camera_from_object: ArrayLike,
    size: int = 128,
    *,
    backdrop: tuple[int, int, int] = (255, 255, 255),
    centre: _Point | None = None,
) -> Rendering:
    """Render a square image of `mesh` in a pose (a quaternion wxyz), from a distance at which every pose fits.

    The camera looks at `centre`, by default the centre of the mesh's bounds. The lights are fixed to the camera.
    """
    quaternion = np.asarray(camera_from_object, dtype=float)
    if quaternion.shape != (4,) or not 0 < np.linalg.norm(quaternion) < np.inf:
        raise InputError(f"camera_from_object is {quaternion.tolist()}; expected a non-zero quaternion wxyz.")
    if size < 1:
        raise InputError(f"size is {size}; expected at least 1 pixel.")
    # The hash of a textured visual omits its material, and hashing the material would read every texel.
    visual_key = hash(mesh.visual), id(getattr(mesh.visual, "material", None))
    surface = _get_surface(mesh, visual_key, None if centre is None else tuple(centre))
    rotation = Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
    focal_px = size / 2 / np.tan(_HALF_FIELD_OF_VIEW)
    points, inverse_depths = _project_vertices(surface, rotation, _DISTANCE_RADII)
    rgba, z_buffer = draw_surface(surface, focal_px * points + size / 2, inverse_depths, rotation, size)

    coverage = np.ascontiguousarray(rgba[..., 3])
    colour = rgba[..., :3] + (1 - coverage[..., None]) * np.array(backdrop, np.float32)
    depth = np.divide(surface.radius, z_buffer, out=np.zeros_like(z_buffer), where=z_buffer > 0)
    distance = float(surface.radius * _DISTANCE_RADII)
    return Rendering((colour + 0.5).astype(np.uint8), depth, coverage, float(focal_px), distance)


def render_crop(
    surface: Surface, camera_from_object: Floats, size: int, rng: np.random.Generator, shading: Shading = Shading()
) -> Pixels:
    """Render the object's bounding box, stretched to a square: (size, size, 4) RGBA.

    The lights, and the colour of an uncoloured mesh, are randomised so that a model learns to ignore them.
    """
    rotation = Rotation.from_quat(camera_from_object, scalar_first=True)
    points, inverse_depths = _project_vertices(surface, rotation.as_matrix(), _CROP_DISTANCE_RADII)
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    extents = np.maximum(high - low, (high - low).max() / size) * CROP_SCALE
    points_px = ((points - (low + high) / 2) / extents + 0.5) * size
    return _draw_randomised(surface, points_px, inverse_depths, rotation, size, rng, shading)[0]


def render_with_points(
    surface: Surface, rotation: Rotation, distance_radii: float, max_side: float, rng: np.random.Generator
) -> tuple[Pixels, Floats]:
    """As `render_cutout`, in a square with a margin. Also return each pixel's point of the surface; NaN off it."""
    points, inverse_depths = _project_vertices(surface, rotation.as_matrix(), distance_radii)
    focal_px = max_side / np.ptp(points, axis=1).max()
    size = int(max_side) + 4
    centre_px = size / 2 - focal_px * (points.min(axis=1) + points.max(axis=1))[:, None] / 2
    points_px = focal_px * points + centre_px
    rgba, z_buffer = _draw_randomised(surface, points_px, inverse_depths, rotation, size, rng, _sample_shading(rng))
    depths = 1 / np.where(z_buffer > 0, z_buffer, np.nan)
    xs, ys = (np.arange(size) + 0.5 - centre_px) / focal_px
    return rgba, np.dstack([xs * depths, ys[:, None] * depths, depths - distance_radii]) @ rotation.as_matrix()


def _sample_shading(rng: np.random.Generator) -> Shading:
    return Shading(directional=rng.uniform(0.4, 1.3), specular=1.5 * max(rng.uniform(-1, 1), 0))


def _draw_randomised(
    surface: Surface,
    points_px: Floats,
    inverse_depths: Floats,
    rotation: Rotation,
    size: int,
    rng: np.random.Generator,
    shading: Shading,
) -> tuple[Pixels, Floats]:
    """Return RGBA under random lights, and the inverse depth."""
    lights_from_camera = Rotation.from_rotvec(rng.normal(0, _LIGHT_ROTATION_STD_DEG, 3), degrees=True)
    lights_from_object = (lights_from_camera * rotation).as_matrix()
    rgba, z_buffer = draw_surface(surface, points_px, inverse_depths, lights_from_object, size, shading)
    rgba[..., :3] /= np.maximum(rgba[..., 3:], 1e-6)
    if not surface.has_colour:
        rgba[..., :3] *= rng.uniform(40, 240) * (1 - rng.random() * rng.random(3)) / _DEFAULT_COLOUR
    rgba[..., 3] *= 255
    return np.minimum(rgba + 0.5, 255).astype(np.uint8), z_buffer


def render_cutout(surface: Surface, camera_from_object: Floats, max_side: int, rng: np.random.Generator) -> Pixels:
    """As `render_crop`, but with the object's own aspect ratio, no margin, and a random finish from matte to glossy."""
    rotation = Rotation.from_quat(camera_from_object, scalar_first=True).as_matrix()
    extents = np.ptp(_project_vertices(surface, rotation, _CROP_DISTANCE_RADII)[0], axis=1)
    margin = round(max_side * (CROP_SCALE - 1) / 2)
    square = render_crop(surface, camera_from_object, max_side + 2 * margin, rng, _sample_shading(rng))
    square = square[margin : margin + max_side, margin : margin + max_side]
    size = np.maximum(np.rint(extents / extents.max() * max_side), 1).astype(int).tolist()
    return np.asarray(fromarray(square).resize(size, Resampling.BILINEAR))  # Pillow premultiplies the alpha.


@dataclass(frozen=True, slots=True, eq=False)
class Surface:
    """Meshes merged and normalised to the unit ball. Normals, colours and texels are (face_count, 3 corners, 3)."""

    vertices: Floats
    faces: Ints
    normals: Floats
    colours: Floats
    texels: Floats  # Column, row and texture index (0 for none). The texture's colour multiplies `colours`.
    textures: Pixels
    has_colour: bool
    radius: float
    centre: Floats  # Of that ball, in the meshes' coordinates.

    @classmethod
    def from_meshes(cls, meshes: Sequence[Trimesh], centre: _Point | None = None, cell_count: int = 2**20) -> Surface:
        """Weld vertices on a grid of `cell_count` per axis of the bounds. A coarse grid simplifies the meshes."""
        corners = np.concatenate([np.asarray(mesh.vertices)[mesh.faces.ravel().astype(int)] for mesh in meshes])
        if not len(corners) or not (np.abs(corners) < 1e100).all() or not np.ptp(corners, axis=0).any():
            raise InputError(_EMPTY_MESH_MESSAGE)
        low, high = corners.min(axis=0), corners.max(axis=0)
        # STL repeats a vertex for each of its faces, and smooth shading needs them merged.
        cells = np.rint((corners - low) * (cell_count / np.maximum(high - low, (high - low).max() * 1e-6)))
        keys = cells.astype(np.int64) @ (cell_count + 1) ** np.arange(3)
        _, first_corners, vertex_indices = np.unique(keys, return_index=True, return_inverse=True)
        origin = (low + high) / 2 if centre is None else np.array(centre, float)
        vertices = corners[first_corners] - origin
        radius = float(np.linalg.norm(vertices, axis=1).max())
        vertices = vertices / radius
        faces = vertex_indices.reshape(-1, 3)
        is_kept = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
        normals = _compute_corner_normals(vertices, faces[is_kept])
        if not normals.any():
            raise InputError(_EMPTY_MESH_MESSAGE)
        colours, texels, textures = _collect_materials(meshes, is_kept)
        has_colour = bool((colours != _DEFAULT_COLOUR).any())
        return cls(vertices, faces[is_kept], normals, colours, texels, textures, has_colour, radius, origin)

    def get_colours(self, faces: Ints, points: Floats) -> Floats:
        """Return the unlit RGB at points, (point_count, 3), each on its face."""
        with np.errstate(all="ignore"):  # A face without area has no barycentric coordinates.
            weights = np.nan_to_num(points_to_barycentric(self.vertices[self.faces[faces]], points)).clip(1e-9, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        colours = np.einsum("pc,pcd->pd", weights, self.colours[faces])
        columns, rows, _ = (np.einsum("pc,pcd->dp", weights, self.texels[faces]) // 1).astype(int) % _TEXTURE_PX
        textures = self.texels[faces, 0, 2].astype(int)
        return np.where(textures[:, None], colours * self.textures[textures, rows, columns] / 255, colours)


@lru_cache(maxsize=8)
def _get_surface(mesh: Trimesh, _visual_key: tuple[int, int], centre: _Point | None) -> Surface:
    """A mesh hashes by its geometry, so an edited mesh misses the cache. `_visual_key` does the same for colours."""
    return Surface.from_meshes([mesh], centre)


def _project_vertices(surface: Surface, rotation: Floats, distance_radii: float) -> tuple[Floats, Floats]:
    """Return x / z and y / z, (2, vertex_count), and 1 / z, which is linear across a projected triangle."""
    rotated = rotation @ surface.vertices.T
    inverse_depths = 1 / (rotated[2] + distance_radii)
    return rotated[:2] * inverse_depths, inverse_depths


def draw_surface(
    surface: Surface,
    points_px: Floats,
    inverse_depths: Floats,
    lights_from_object: Floats,
    size: int,
    shading: Shading = Shading(),
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each pixel's premultiplied colour and coverage, (size, size, 4), and the inverse depth at its centre."""
    projected = np.stack([*(points_px * _SAMPLES - 0.5), inverse_depths], axis=-1)
    z_buffer = np.zeros((size * _SAMPLES, size * _SAMPLES), np.float32)
    face_buffer = np.full(z_buffer.shape, -1, np.int32)
    _rasterise_faces(projected, surface.faces, z_buffer, face_buffer)
    sums = np.zeros((size, size, 4), np.float32)
    attributes = surface.normals, surface.colours, surface.texels, surface.textures
    lights = np.ascontiguousarray(lights_from_object), float(shading.directional), float(shading.specular)
    _shade_samples(projected, surface.faces, attributes, lights, face_buffer, sums)
    return sums / np.float32(_SAMPLES**2), z_buffer[_SAMPLES // 2 :: _SAMPLES, _SAMPLES // 2 :: _SAMPLES]


def draw_depth(
    surface: Surface, points_px: Floats, inverse_depths: Floats, size: tuple[int, int]
) -> tuple[NDArray[np.float32], Ints]:
    """Return the inverse depth and the face at each pixel's centre, 0 and -1 off the surface. size: width and height.

    points_px: (2, vertex_count), where the first pixel's centre is (0, 0).
    """
    z_buffer = np.zeros(size[::-1], np.float32)
    face_buffer = np.full(z_buffer.shape, -1, np.int32)
    _rasterise_faces(np.stack([*points_px, inverse_depths], axis=-1), surface.faces, z_buffer, face_buffer)
    return z_buffer, face_buffer


def _collect_materials(meshes: Sequence[Trimesh], is_kept: Bools) -> tuple[Floats, Floats, Pixels]:
    """Return the colours, texels and textures of a `Surface`."""
    textures = [np.zeros((_TEXTURE_PX, _TEXTURE_PX, 3), np.uint8)]
    texture_indices = {}
    colours, texels = [], []
    for mesh, kept in zip(meshes, np.split(is_kept, np.cumsum([len(mesh.faces) for mesh in meshes])[:-1]), strict=True):
        colour, image = _get_colour_and_texture(mesh)
        colours.append(np.broadcast_to(colour[..., :3], (len(kept), 3, 3))[kept].astype(np.float32))
        texels.append(np.zeros_like(colours[-1]))
        if image is not None:
            if id(image) not in texture_indices:
                texture_indices[id(image)] = len(textures)
                textures.append(np.asarray(image.convert("RGB").resize((_TEXTURE_PX, _TEXTURE_PX)))[::-1])
            uv = np.nan_to_num(mesh.visual.uv[mesh.faces[kept], :2]).clip(-1e6, 1e6)  # type: ignore[union-attr]
            texels[-1][..., :2] = uv * _TEXTURE_PX
            texels[-1][..., 2] = texture_indices[id(image)]
    return np.concatenate(colours), np.concatenate(texels), np.array(textures)


def _get_colour_and_texture(mesh: Trimesh) -> tuple[NDArray[Any], Image | None]:
    visual = mesh.visual
    if isinstance(visual, ColorVisuals) and visual.defined:
        return (visual.face_colors[:, None] if visual.kind == "face" else visual.vertex_colors[mesh.faces]), None
    # trimesh assigns the empty material when a file has only texture coordinates.
    if not isinstance(visual, TextureVisuals) or hash(material := visual.material) == hash(empty_material()):
        return np.array(_DEFAULT_COLOUR), None
    if isinstance(material, PBRMaterial):
        colour = _WHITE if material.baseColorFactor is None else material.baseColorFactor
        image = material.baseColorTexture
        if "color" in visual.vertex_attributes:
            colour = to_rgba(visual.vertex_attributes["color"])[mesh.faces, :3] * (colour[:3] / 255)
    else:
        colour = material.main_color
        image = getattr(material, "image", None)
    if image is None or visual.uv is None or len(visual.uv) != len(mesh.vertices):
        return colour, None
    # Exporters write an arbitrary diffuse colour with a texture, often grey or black, so it is ignored.
    return colour if isinstance(material, PBRMaterial) else _WHITE, image


def _compute_corner_normals(vertices: Floats, faces: Ints) -> Floats:
    """Return each corner's mean normal over the faces that meet there without a crease, oriented like its face."""
    triangles = vertices[faces]
    to_next, to_previous = (np.roll(triangles, shift, axis=1) - triangles for shift in (-1, 1))
    cross_products = np.cross(to_next[:, 0], to_previous[:, 0])
    areas = np.linalg.norm(cross_products, axis=1, keepdims=True)
    # The angle hides the triangulation, and the area keeps a large face flat next to its fillet.
    weights = areas * np.arctan2(areas, (to_next * to_previous).sum(axis=-1))
    by_vertex = np.argsort(faces.ravel())
    starts = np.searchsorted(faces.ravel()[by_vertex], np.arange(len(vertices) + 1))
    normals = np.zeros((faces.size, 3))
    _sum_smooth_normals(cross_products / np.maximum(areas, 1e-30), weights.ravel(), by_vertex, starts, normals)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    return normals.reshape(-1, 3, 3)


@compile_kernel
def _sum_smooth_normals(face_normals: Floats, weights: Floats, by_vertex: Ints, starts: Ints, sums: Floats) -> None:
    for vertex in range(len(starts) - 1):
        corners = by_vertex[starts[vertex] : starts[vertex + 1]]
        for corner in corners:
            for other in corners:
                cosine = 0.0
                for axis in range(3):
                    cosine += face_normals[corner // 3, axis] * face_normals[other // 3, axis]
                if abs(cosine) > _CREASE_COSINE:  # The neighbour may be wound the other way.
                    weight = weights[other] if cosine > 0 else -weights[other]
                    for axis in range(3):
                        sums[corner, axis] += weight * face_normals[other // 3, axis]


@compile_kernel
def _rasterise_faces(projected: Floats, faces: Ints, z_buffer: Floats, face_buffer: Ints) -> None:
    """Record each sample's nearest face. The whole mesh is in front of the camera. w is 1 / z."""
    for face in range(len(faces)):
        top, middle, bottom = faces[face, 0], faces[face, 1], faces[face, 2]
        if projected[top, 1] > projected[middle, 1]:
            top, middle = middle, top
        if projected[middle, 1] > projected[bottom, 1]:
            middle, bottom = bottom, middle
        if projected[top, 1] > projected[middle, 1]:
            top, middle = middle, top
        x0, y0, w0 = projected[top, 0], projected[top, 1], projected[top, 2]
        x1, y1, w1 = projected[middle, 0] - x0, projected[middle, 1] - y0, projected[middle, 2] - w0
        x2, y2, w2 = projected[bottom, 0] - x0, projected[bottom, 1] - y0, projected[bottom, 2] - w0
        area = x1 * y2 - x2 * y1
        if abs(area) < 1e-9:
            continue
        w_per_column, w_per_row = (w1 * y2 - w2 * y1) / area, (w2 * x1 - w1 * x2) / area
        # Spans overlap slightly, or rounding would open cracks along shared edges.
        for row in range(max(math.ceil(y0 - 1e-9), 0), min(math.floor(y0 + y2 + 1e-9) + 1, len(face_buffer))):
            y = row - y0
            long_edge_x = x2 * y / y2
            if y1 > 1e-6 and y <= y1:
                short_edge_x = x1 * y / y1
            else:
                short_edge_x = x1 + (x2 - x1) * (y - y1) / (y2 - y1) if y2 - y1 > 1e-6 else x1
            left, right = x0 + min(long_edge_x, short_edge_x), x0 + max(long_edge_x, short_edge_x)
            for column in range(max(math.ceil(left - 1e-6), 0), min(math.floor(right + 1e-6) + 1, z_buffer.shape[1])):
                w = w0 + w_per_row * y + w_per_column * (column - x0)
                if w > z_buffer[row, column]:
                    z_buffer[row, column] = w
                    face_buffer[row, column] = face


@compile_kernel
def _shade_samples(
    projected: Floats,
    faces: Ints,
    attributes: tuple[Any, ...],
    lights: tuple[Any, ...],
    face_buffer: Ints,
    sums: Floats,
) -> None:
    """Add each sample's red, green, blue and 1 to its pixel. Samples on one face of one pixel share their colour."""
    normals, colours, texels, textures = attributes
    rotation, directional_gain, specular_gain = lights
    red = green = blue = 0.0
    for row in range(len(sums)):
        for column in range(len(sums)):
            shaded_face = -1
            for sample in range(_SAMPLES**2):
                # Starting at the centre keeps the colour of a wholly covered pixel unbiased.
                dy, dx = divmod((sample + _SAMPLES**2 // 2) % _SAMPLES**2, _SAMPLES)
                y, x = row * _SAMPLES + dy, column * _SAMPLES + dx
                face = face_buffer[y, x]
                if face < 0:
                    continue
                if face != shaded_face:
                    shaded_face = face
                    weights, facing_sign = _compute_barycentrics(projected, faces, face, x, y)
                    normal = _interpolate_corners(normals, face, weights)
                    diffuse, specular = _compute_lighting(normal, rotation, facing_sign)
                    diffuse = max(diffuse + (directional_gain - 1) * (diffuse - _MEAN_DIFFUSE), 0.0)
                    specular *= specular_gain
                    red, green, blue = _interpolate_corners(colours, face, weights)
                    texture = int(texels[face, 0, 2])
                    if texture:
                        u, v, _ = _interpolate_corners(texels, face, weights)
                        texel = textures[texture, int(v // 1) % _TEXTURE_PX, int(u // 1) % _TEXTURE_PX]
                        red, green, blue = red * texel[0] / 255, green * texel[1] / 255, blue * texel[2] / 255
                    red, green, blue = red * diffuse + specular, green * diffuse + specular, blue * diffuse + specular
                sums[row, column, 0] += min(red, 255.0)
                sums[row, column, 1] += min(green, 255.0)
                sums[row, column, 2] += min(blue, 255.0)
                sums[row, column, 3] += 1


@compile_kernel
def _compute_barycentrics(projected: Floats, faces: Ints, face: int, x: int, y: int) -> tuple[_Point, float]:
    """Return a sample's perspective-correct barycentric coordinates, and 1 for a front face or -1 for a back face."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    ax, bx, cx = projected[a, 0] - x, projected[b, 0] - x, projected[c, 0] - x
    ay, by, cy = projected[a, 1] - y, projected[b, 1] - y, projected[c, 1] - y
    first = (bx * cy - cx * by) * projected[a, 2]
    second = (cx * ay - ax * cy) * projected[b, 2]
    third = (ax * by - bx * ay) * projected[c, 2]
    facing_sign = 1.0 if first + second + third < 0 else -1.0
    first, second, third = abs(first), abs(second), abs(third)
    total = first + second + third + 1e-30
    return (first / total, second / total, third / total), facing_sign


@compile_kernel
def _interpolate_corners(corners: Floats, face: int, weights: _Point) -> _Point:
    x = y = z = 0.0
    for corner in range(3):
        x += weights[corner] * corners[face, corner, 0]
        y += weights[corner] * corners[face, corner, 1]
        z += weights[corner] * corners[face, corner, 2]
    return x, y, z


@compile_kernel
def _compute_lighting(normal: _Point, rotation: Floats, facing_sign: float) -> tuple[float, float]:
    """Return the diffuse factor and the specular term, for a key light at the upper left and a fill light at right."""
    scale = facing_sign / (normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2 + 1e-30) ** 0.5
    right = scale * (rotation[0, 0] * normal[0] + rotation[0, 1] * normal[1] + rotation[0, 2] * normal[2])
    up = -scale * (rotation[1, 0] * normal[0] + rotation[1, 1] * normal[1] + rotation[1, 2] * normal[2])
    facing = -scale * (rotation[2, 0] * normal[0] + rotation[2, 1] * normal[1] + rotation[2, 2] * normal[2])
    key = max(-0.45 * right + 0.62 * up + 0.64 * facing, 0.0)
    fill = max(0.75 * right - 0.1 * up + 0.65 * facing, 0.0)
    highlight = max(-0.248 * right + 0.342 * up + 0.906 * facing, 0.0) ** 32
    return 0.42 + 0.62 * key + 0.24 * fill, 50 * highlight
