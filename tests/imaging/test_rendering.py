"""The renderer against closed forms, and the documented pose conventions against the renderer."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from viewfold.core.errors import InputError
from viewfold.core.poses import ROTATIONS, SPHERE
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import create_symmetric_part

POSES = ROTATIONS.sample_poses(6, np.random.default_rng(0))
BLACK = (0, 0, 0)


def create_pose(azimuth=0.0, elevation=0.0, roll=0.0):
    return ROTATIONS.from_angles(np.array([azimuth, elevation, roll]))


def convert_to_matrix(quaternion):
    return Rotation.from_quat(quaternion, scalar_first=True).as_matrix()


def compute_rays(rendering):
    """Return the ray through each pixel's centre, with z = 1."""
    size = len(rendering.depth)
    y, x = (np.indices((size, size)) + 0.5 - size / 2) / rendering.focal_px
    return np.stack([x, y, np.ones_like(x)], axis=-1)


def project_sphere(point, quaternion):
    """Return a small sphere's centroid, as (right, down) in pixels from the image's centre, and the rendering."""
    rendering = render_mesh(trimesh.creation.icosphere(2, 0.08).apply_translation(point), quaternion, centre=(0, 0, 0))
    centroid = np.average(compute_rays(rendering)[..., :2], axis=(0, 1), weights=rendering.coverage)
    return centroid * rendering.focal_px, rendering


def compute_mean_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def test_depth_of_a_sphere_matches_the_closed_form():
    rendering = render_mesh(trimesh.creation.icosphere(5, radius=2), POSES[0])
    squares = (compute_rays(rendering) ** 2).sum(axis=-1)
    distance = rendering.distance
    discriminant = distance**2 - squares * (distance**2 - 2**2)
    inside = discriminant > 0.2
    expected = (distance - np.sqrt(discriminant[inside])) / squares[inside]
    np.testing.assert_allclose(rendering.depth[inside], expected, atol=3e-3)
    assert not rendering.depth[discriminant < 0].any()


@pytest.mark.parametrize("elevation", [30, 90, -50])
def test_depth_of_an_open_plane_matches_the_closed_form_from_either_side(elevation):
    square = trimesh.Trimesh([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], [(0, 1, 2), (0, 2, 3)])
    rendering = render_mesh(square, create_pose(0, elevation))
    rotation = convert_to_matrix(create_pose(0, elevation))
    expected = rendering.distance * rotation[2, 2] / (compute_rays(rendering) @ rotation[:, 2])
    on_plane = (compute_rays(rendering) * expected[..., None] - (0, 0, rendering.distance)) @ rotation
    np.testing.assert_array_equal(rendering.mask, np.abs(on_plane).max(axis=-1) < 1)
    np.testing.assert_allclose(rendering.depth[rendering.mask], expected[rendering.mask], rtol=1e-6)


@pytest.mark.parametrize("quaternion", POSES)
def test_point_projects_according_to_quaternion(quaternion):
    point = np.array([0.3, -0.5, 0.7])
    centroid, rendering = project_sphere(point, quaternion)
    x, y, z = convert_to_matrix(quaternion) @ point + (0, 0, rendering.distance)
    np.testing.assert_allclose(centroid, np.array([x, y]) * rendering.focal_px / z, atol=0.15)


@pytest.mark.parametrize(
    ("point", "angles", "right_and_down"),
    [
        pytest.param((0, 1, 0), (0, 0, 0), (1, 0), id="the object's left is the image's right"),
        pytest.param((0, 0, 1), (0, 0, 0), (0, -1), id="z is up"),
        pytest.param((1, 0, 0), (30, 0, 0), (-1, 0), id="azimuth moves the front left"),
        pytest.param((1, 0, 0), (0, 90, 0), (0, 1), id="from above the front is at the bottom"),
        pytest.param((1, 0, 0), (90, 90, 0), (-1, 0), id="from above azimuth rotates clockwise"),
        pytest.param((0, 0, 1), (0, 0, 90), (1, 0), id="roll moves the top right"),
    ],
)
def test_each_angle_has_documented_sign(point, angles, right_and_down):
    centroid, _ = project_sphere(point, create_pose(*angles))
    np.testing.assert_allclose(centroid / np.linalg.norm(centroid), right_and_down, atol=0.01)


@pytest.mark.parametrize("angles", [(0, 0), (90, 0), (200, 40), (310, -70)])
def test_the_camera_lies_in_the_documented_direction(angles):
    centroid, rendering = project_sphere(SPHERE.from_angles(np.array(angles, float)), create_pose(*angles))
    np.testing.assert_allclose(centroid, 0, atol=0.1)
    assert rendering.depth.max() < rendering.distance


def test_the_front_view_is_the_documented_quaternion():
    np.testing.assert_allclose(create_pose(), (0.5, 0.5, 0.5, -0.5))


def test_roll_rotates_image_clockwise():
    upright, rolled = (render_mesh(create_symmetric_part(1), create_pose(40, 25, roll)) for roll in (0, 90))
    np.testing.assert_allclose(rolled.depth, np.rot90(upright.depth, -1), rtol=1e-5)


def test_opposite_quaternions_are_one_pose():
    part = create_symmetric_part(1)
    np.testing.assert_array_equal(render_mesh(part, POSES[0]).colour, render_mesh(part, -POSES[0]).colour)


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_rendering_is_invariant_to_units_position_winding_and_welding(scale):
    part = create_symmetric_part(2)
    triangles = (part.triangles + 5) * scale
    flipped = np.random.default_rng(0).random(len(triangles)) < 0.5
    triangles[flipped] = triangles[flipped, ::-1]
    soup = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), face_colors=part.visual.face_colors, process=False)
    expected, actual = render_mesh(part, POSES[1]), render_mesh(soup, POSES[1])
    assert compute_mean_difference(actual.colour, expected.colour) < 0.01
    np.testing.assert_allclose(actual.depth / scale, expected.depth, rtol=1e-5)


def test_bounding_sphere_fills_image_without_clipping():
    coverage = render_mesh(trimesh.creation.icosphere(3), POSES[0]).coverage
    assert coverage.mean() > 0.7
    assert coverage.sum() == pytest.approx(coverage[1:-1, 1:-1].sum())


def test_edges_blend_into_the_backdrop_by_their_coverage():
    part = create_symmetric_part(1)
    on_white, on_black = render_mesh(part, POSES[0]), render_mesh(part, POSES[0], backdrop=BLACK)
    np.testing.assert_allclose((on_white.colour - on_black.colour)[..., 0], 255 * (1 - on_white.coverage), atol=1)
    assert len(np.unique(on_white.coverage)) > 2


def test_curves_are_smooth_and_creases_sharp():
    cylinder_row = render_mesh(trimesh.creation.cylinder(1, 1, sections=16), create_pose()).colour[64, 30:-30, 0]
    assert np.abs(np.diff(cylinder_row.astype(int))).max() <= 3
    cube = render_mesh(trimesh.creation.box(), create_pose(30, 30))
    assert np.sort(np.bincount(cube.colour[cube.mask, 0]))[-3:].sum() > 0.9 * cube.mask.sum()


@pytest.mark.parametrize("colour_source", ["faces", "vertices", "material", "texture"])
def test_recolouring_mesh_invalidates_cache(colour_source):
    cube = trimesh.creation.box()
    green = (0, 200, 0)
    render_mesh(cube, create_pose())
    if colour_source == "faces":
        cube.visual.face_colors = green
    elif colour_source == "vertices":
        cube.visual.vertex_colors = green
    elif colour_source == "material":
        cube.visual = trimesh.visual.TextureVisuals(material=trimesh.visual.material.SimpleMaterial(diffuse=green))
    else:
        cube.visual = trimesh.visual.TextureVisuals(uv=np.full((8, 2), 0.5), image=Image.new("RGB", (4, 4), green))
    assert compute_mean_difference(render_mesh(cube, create_pose()).colour[64, 64], green) < 10


def test_moving_vertex_invalidates_cache():
    cube = trimesh.creation.box()
    before = render_mesh(cube, create_pose())
    cube.vertices[0] *= 2
    assert render_mesh(cube, create_pose()).distance > before.distance


@pytest.mark.parametrize("corners", [np.zeros((0, 3)), np.ones((3, 3)), np.diag([1, 1, np.nan])])
def test_degenerate_mesh_is_rejected(corners):
    with pytest.raises(InputError, match="nothing to draw"):
        render_mesh(trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), process=False), create_pose())


@pytest.mark.parametrize("quaternion", [(0, 0, 0, 0), (1, 0, 0), (np.nan, 0, 0, 1)])
def test_invalid_quaternion_is_rejected(quaternion):
    with pytest.raises(InputError, match="quaternion"):
        render_mesh(trimesh.creation.box(), quaternion)
