"""Mesh files as views: every format against the same mesh in memory."""

import socket
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

import viewfold
from viewfold.core.errors import InputError
from viewfold.core.poses import CIRCLE, ROTATIONS, SPHERE
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import create_symmetric_part
from viewfold.io.images import read_image
from viewfold.sources.labels import label_views
from viewfold.sources.meshes import PoseRange, create_mesh_views

FOUR_POSES = PoseRange((25, 25), step_deg=90, up="z")
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 3\n"


def save_mesh(mesh, path, **options):
    mesh.export(path, **options)
    return path


def render_views(path, poses=FOUR_POSES):
    return np.array([np.asarray(view.image) for view in create_mesh_views(path, poses=poses)], float)


def compute_silhouette_error(first, second):
    return abs(first - second)[..., 3].mean() / 255


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    return save_mesh(create_symmetric_part(1), tmp_path_factory.mktemp("meshes") / "part.stl")


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".ply", ".glb"])
def test_all_formats_give_equal_silhouettes(tmp_path, part, suffix):
    path = save_mesh(create_symmetric_part(1), tmp_path / f"part{suffix}").rename(tmp_path / f"PART{suffix.upper()}")
    assert compute_silhouette_error(render_views(path), render_views(part)) < 1e-3


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".glb"])
def test_vertex_colours_are_rendered(tmp_path, suffix):
    cube = trimesh.creation.box()
    cube.visual.vertex_colors = (0, 200, 0)
    red, green, blue, _ = render_views(save_mesh(cube, tmp_path / f"cube{suffix}"))[:, 48, 48].T
    assert (green > np.maximum(red, blue) + 50).all()


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_texture_is_mapped_upright(tmp_path, suffix):
    quadrants = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (0, 0, 255)]], np.uint8).repeat(8, 0).repeat(8, 1)
    uv = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    visual = trimesh.visual.TextureVisuals(uv=uv, image=Image.fromarray(quadrants))
    sign = trimesh.Trimesh(np.column_stack([np.zeros(4), uv]), [(0, 1, 2), (0, 2, 3)], visual=visual)
    front = render_views(save_mesh(sign, tmp_path / f"sign{suffix}"))[0, ..., :3]
    assert front[[40, 40, 56], [40, 56, 40]].argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("text", [TRIANGLE, "vt 0 0\n" + TRIANGLE.replace("f 1 2 3", "f 1/1 2/1 3/1")])
def test_unpainted_mesh_is_rendered_in_random_hues(tmp_path, text):
    (tmp_path / "plain.obj").write_text(text)
    colours = render_views(tmp_path / "plain.obj", PoseRange(step_deg=45))[..., :3].sum(axis=(1, 2))
    assert set(colours.argmax(axis=1)) == {0, 1, 2}


def test_assembly_keeps_node_transforms_and_materials(tmp_path):
    scene = trimesh.Scene()
    for height, colour in ((0, (200, 0, 0)), (1, (0, 0, 200))):
        cube = trimesh.creation.box()
        cube.visual = trimesh.visual.TextureVisuals(
            material=trimesh.visual.material.PBRMaterial(baseColorFactor=colour)
        )
        scene.add_geometry(cube, transform=trimesh.transformations.translation_matrix((0, 0, height)))
    assert render_views(save_mesh(scene, tmp_path / "tower.glb"))[0, [35, 75], 48, :3].argmax(axis=1).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("up", "suffix", "file_from_object"),
    [(None, ".glb", [(0, 1, 0), (0, 0, 1), (1, 0, 0)]), ("-z", ".stl", np.diag([1, -1, -1]))],
)
def test_up_axis_orients_mesh(tmp_path, part, up, suffix, file_from_object):
    mesh = create_symmetric_part(1).copy()
    mesh.vertices = mesh.vertices @ np.transpose(file_from_object)
    images = render_views(save_mesh(mesh, tmp_path / f"part{suffix}"), PoseRange((25, 25), step_deg=90, up=up))
    assert compute_silhouette_error(images, render_views(part)) < 1e-3


def test_simplified_mesh_keeps_silhouette(tmp_path, monkeypatch):
    path = save_mesh(trimesh.creation.torus(1, 0.3, 600, 30), tmp_path / "ring.stl")
    exact = render_views(path)
    monkeypatch.setattr("viewfold.sources.meshes._MAX_UNSIMPLIFIED_FACES", 0)
    assert 0 < compute_silhouette_error(render_views(path), exact) < 0.01


def test_render_is_deterministic_crop_with_mask(part):
    for view in create_mesh_views(part, poses=FOUR_POSES):
        pixels, alpha = read_image(view.image)
        np.testing.assert_array_equal(pixels, read_image(view.image)[0])
        np.testing.assert_allclose(Image.fromarray(alpha).getbbox(), (4, 4, 92, 92), atol=1)


@pytest.mark.parametrize(
    ("poses", "space"),
    [(FOUR_POSES, CIRCLE), (PoseRange(), SPHERE), (PoseRange((30, 30), (-20, 20)), ROTATIONS)],
)
def test_pose_range_selects_pose_space(part, poses, space):
    labels = label_views(create_mesh_views(part, category="parts", poses=poses))
    assert (labels.space, labels.instance_names, labels.category_names) == (space, ("part",), ("parts",))


def test_full_range_covers_rotations_without_duplicates():
    poses = ROTATIONS.from_angles(PoseRange((-90, 90), (-180, 180), 30).create_grid_deg())
    samples = ROTATIONS.sample_poses(500, np.random.default_rng(0))
    assert ROTATIONS.compute_distance_deg(samples[:, None], poses).min(axis=1).max() < 30
    assert (ROTATIONS.compute_distance_deg(poses[:, None], poses) < 15).sum() == len(poses)


def test_mesh_model_estimates_pose_of_boxed_renders(part):
    model = viewfold.fit(create_mesh_views(part, poses=PoseRange((25, 25), step_deg=10)))
    for azimuth in (33, 127, 264):
        rendering = render_mesh(create_symmetric_part(1), ROTATIONS.from_angles(np.array([azimuth, 25, 0])))
        left, top, right, bottom = Image.fromarray(rendering.mask).getbbox()
        answer = model.predict(rendering.colour, box=(left, top, right - left, bottom - top), closed_set=True)
        assert answer.azimuth_deg == pytest.approx(azimuth, abs=8)


@pytest.mark.parametrize(
    "options",
    [
        {"elevation_deg": (50, 10)},
        {"elevation_deg": (0, 91)},
        {"elevation_deg": 30},
        {"roll_deg": (0, np.nan)},
        {"step_deg": 0},
        {"up": "top"},
        {"roll_deg": (-180, 180), "step_deg": 0.5},
    ],
)
def test_invalid_pose_range_is_rejected(options):
    with pytest.raises(InputError):
        PoseRange(**options).create_grid_deg()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize(("suffix", "file_type"), [(".obj", "obj"), (".stl", "stl_ascii")])
def test_text_encodings_and_newlines_are_accepted(tmp_path, encoding, newline, suffix, file_type):
    original = save_mesh(trimesh.creation.box(), tmp_path / f"a{suffix}", file_type=file_type)
    other = tmp_path / f"b{suffix}"
    other.write_text(original.read_text() + "\n# Gehäuse\n", encoding, newline=newline)
    np.testing.assert_array_equal(render_views(other), render_views(original))


def test_binary_ply_comment_may_have_any_encoding(tmp_path):
    path = save_mesh(trimesh.creation.box(), tmp_path / "a.ply")
    expected = render_views(path)
    path.write_bytes(path.read_bytes().replace(b"element vertex", "comment Gehäuse\nelement vertex".encode("cp1252")))
    np.testing.assert_array_equal(render_views(path), expected)


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii", "ply", "ply_ascii", "glb"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.9])
def test_truncated_file_is_rejected_in_one_line(tmp_path, file_type, fraction):
    options = {"file_type": "ply", "encoding": "ascii"} if file_type == "ply_ascii" else {"file_type": file_type}
    path = save_mesh(trimesh.creation.icosphere(2), tmp_path / f"ball.{file_type[:3]}", **options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=r"^[^\n]*ball\.\w+: [^\n]*$"):
        create_mesh_views(path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cloud.obj", "v 0 0 0\nv 1 0 0\nv 0 1 1\n", "no triangles"),
        ("line.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "nothing to draw"),
        ("nan.obj", TRIANGLE.replace("v 1", "v nan"), "nothing to draw"),
        ("beyond.obj", TRIANGLE.replace("3", "9"), "damaged"),
        ("part.iges", TRIANGLE, "export it as STL"),
    ],
)
def test_file_without_surface_is_rejected(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        create_mesh_views(tmp_path / name)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "building.MAX_FACES"])
def test_oversized_mesh_is_rejected(part, monkeypatch, limit):
    monkeypatch.setattr(f"viewfold.io.meshes.{limit}", 10)
    with pytest.raises(InputError, match="coarser"):
        create_mesh_views(part)


def test_no_url_is_fetched(tmp_path, monkeypatch):
    attempts = []
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *arguments, **_: attempts.append(arguments))
    (tmp_path / "a.obj").write_text("mtllib http://parts.invalid/a.mtl\nusemtl paint\n" + TRIANGLE)
    with pytest.raises(InputError, match="is missing"):
        create_mesh_views(tmp_path / "a.obj")
    with pytest.raises(InputError, match="no such file"):
        create_mesh_views("http://parts.invalid/a.obj")
    assert not attempts


def test_importing_readers_does_not_import_renderer():
    code = "import sys, viewfold.sources.bop; sys.exit(bool({'trimesh', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("file_type", ["stl", "obj", "ply"])
def test_face_limit_is_checked_before_parsing(tmp_path, monkeypatch, file_type):
    trimesh.creation.box().export(tmp_path / f"box.{file_type}")
    monkeypatch.setattr("viewfold.io.meshes.building.MAX_FACES", 11)
    for parser in ("stl.load_stl_binary", "obj._collect_statements", "ply.parse_ply_elements"):
        monkeypatch.delattr(f"viewfold.io.meshes.{parser}")
    with pytest.raises(InputError, match="12 triangles, over 11"):
        create_mesh_views(tmp_path / f"box.{file_type}")
