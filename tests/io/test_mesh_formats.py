"""Each way of writing a mesh gives the triangles and the paint that it means."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.corruption import EDITS, SEEDED, assert_read_or_refused
from viewfold import InputError
from viewfold.io.meshes import read_meshes
from viewfold.io.meshes.building import triangulate_polygons
from viewfold.sources.meshes import read_surface

VERTICES = np.array([(0, 0, 0), (4, 0, 0), (4, 3, 0), (2, 1, 0), (0, 3, 0), (0, 0, 2)], float)
POLYGONS = [(2, 3, 4, 0, 1), (0, 1, 5)]  # The first is concave, and no fan from its first corner fits it.
AREA = 8 + 4
SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl paint\nf 1/1 2/2 3/3 4/4\n"
TEXTURE = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8).repeat(8, 0).repeat(8, 1)
QUADRANTS = np.array([[(0.25, 0.75, 0), (0.75, 0.75, 0)], [(0.25, 0.25, 0), (0.75, 0.25, 0)]])


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_merged(path):
    meshes, units = read_meshes(path, "z")
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(np.vstack([each.triangles for each in meshes]))), units


def sample_colours(path, points=QUADRANTS):
    surface = read_surface(path, "z")[0]
    local = (np.reshape(points, (-1, 3)) - surface.centre) / surface.radius
    triangles = surface.vertices[surface.faces]
    distances = [trimesh.triangles.closest_point(triangles, [each] * len(triangles)) - each for each in local]
    return surface.get_colours(np.linalg.norm(distances, axis=2).argmin(axis=1), local).reshape(np.shape(points))


def encode_obj(corner="{}", is_relative=False):
    """Two bodies, the second far from the first."""
    lines = []
    for body in range(2):
        offset = -len(VERTICES) if is_relative else 1 + body * len(VERTICES)
        lines += [f"o body{body}", "vt 0 0", "vn 0 0 1", *(f"v\t{x + 9 * body} {y} {z}" for x, y, z in VERTICES)]
        lines += ["f " + " ".join(corner.format(index + offset) for index in face) + " # ok" for face in POLYGONS]
    return "\n".join([*lines, "l 1 2"])


def encode_ply(encoding, polygons=POLYGONS):
    header = f"ply\nformat {encoding} 1.0\nelement vertex 6\nproperty double x\nproperty double y\nproperty double z\n"
    header += f"element face {len(polygons)}\nproperty list uchar int32 vertex_indices\n"
    header += "property uchar red\nproperty uchar green\nproperty uchar blue\nelement edge 0\nend_header\n"
    rows = [("ddd", each) for each in VERTICES]
    rows += [(f"B{len(face)}iBBB", (len(face), *face, 200 * (len(face) > 3), 0, 90)) for face in polygons]
    if encoding == "ascii":
        return (header + "\n".join(" ".join(map(str, values)) for _, values in rows)).encode()
    order = ">" if "big" in encoding else "<"
    return header.encode() + b"".join(struct.pack(order + types, *values) for types, values in rows)


def encode_glb(edit=lambda tree: None, uv_scale=1):
    corners = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(TEXTURE))
    visual = trimesh.visual.TextureVisuals((corners[:, :2] - (0, 1)) * uv_scale + (0, 1), material)
    content = trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=visual).export(file_type="glb")
    end = 20 + int.from_bytes(content[12:16], "little")
    edit(tree := json.loads(content[20:end]))
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    return (
        content[:8]
        + struct.pack("<II", 20 + len(text) + len(content) - end, len(text))
        + b"JSON"
        + text
        + content[end:]
    )


def encode_3mf(palette='<basematerials id="1"><base displaycolor="#C8005AFF"/></basematerials>', component=2):
    """A triangle in another part, used twice: rotated by a quarter turn, and then moved."""
    production = "http://schemas.microsoft.com/3dmanufacturing/production/2015/06"
    start = f'<model unit="inch" xmlns="urn:core" xmlns:p="{production}"><resources>'
    points = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in VERTICES[:3])
    mesh = f'<mesh><vertices>{points}</vertices><triangles><triangle v1="0" v2="1" v3="2"/></triangles></mesh>'
    path = 'p:path="/3D/Part.model"' * (component == 2)
    parts = {
        "_rels/.rels": '<r><r Type="urn:/3dmodel" Target="/3D/main.model"/></r>',
        "3D/part.model": f'{start}{palette}<object id="2" pid="1" pindex="0">{mesh}</object></resources></model>',
        "3D/main.model": f'{start}<object id="5"><components><component objectid="{component}" {path} '
        'transform="0 1 0 -1 0 0 0 0 1 0 0 0"/></components></object></resources>'
        '<build><item objectid="5"/><item objectid="5" transform="1 0 0 0 1 0 0 0 1 10 0 1"/></build></model>',
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


@SEEDED
@given(st.lists(st.floats(0.2, 1), min_size=4, max_size=12), st.integers(0, 99))
def test_triangles_cover_a_polygon_exactly(radii, seed):
    points = np.array(radii) * np.exp(2j * np.pi * np.arange(len(radii)) / len(radii))
    rotation = trimesh.transformations.random_rotation_matrix(np.random.default_rng(seed).random(3))[:3, :3]
    vertices = np.column_stack([points.real, points.imag, 0 * points.real]) @ rotation
    triangles, _ = triangulate_polygons(vertices, np.arange(len(radii)), np.array([len(radii)]))
    expected = (points.conj() * np.roll(points, -1)).imag.sum() / 2
    assert trimesh.triangles.area(vertices[triangles]).sum() == pytest.approx(expected)


@pytest.mark.parametrize("corner", ["{}", "{}/1", "{}//1", "{}/-1/-1"])
@pytest.mark.parametrize("is_relative", [False, True])
def test_obj_index_forms_give_one_shape(tmp_path, corner, is_relative):
    mesh, units = read_merged(write_file(tmp_path / "a.obj", encode_obj(corner, is_relative)))
    assert (mesh.area, mesh.bounds.tolist(), units) == (2 * AREA, [[0, 0, 0], [13, 3, 2]], None)


@pytest.mark.parametrize(
    ("statement", "path"),
    [
        ("skin.png", "mesh/skin.png"),
        ("maps\\My Skin.PNG", "mesh/maps/my skin.png"),
        ("../textures/skin.tga", "textures/skin.tga"),
        ("C:\\Users\\me\\skin.png", "mesh/textures/skin.png"),
        ("-bm 0.5 -clamp off -s 1 1 1 -imfchan l 1.png", "mesh/1.png"),
    ],
)
def test_texture_is_found_as_exporters_name_it(tmp_path, statement, path):
    Image.fromarray(TEXTURE).save(write_file(tmp_path / path, b""))
    write_file(tmp_path / "mesh/my paint.mtl", f"newmtl paint\r\n\tKd 0 0 0\r\n\tmap_Kd {statement}\r\n")
    colours = sample_colours(write_file(tmp_path / "mesh/a.obj", f"mtllib my paint.mtl\n{SQUARE}"))
    np.testing.assert_allclose(colours, TEXTURE[::8, ::8], atol=3)


def test_map_options_move_the_texture(tmp_path):
    Image.fromarray(TEXTURE).save(tmp_path / "a.png")
    write_file(tmp_path / "a.mtl", "newmtl paint\nmap_Kd -s 1 -1 -o 0.5 1 0 a.png")
    colours = sample_colours(write_file(tmp_path / "a.obj", f"mtllib a.mtl\n{SQUARE}"))
    np.testing.assert_allclose(colours, TEXTURE[::-8, ::-8], atol=3)


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        (None, '"a.mtl" is missing'),
        ("newmtl other", '"paint" is not in'),
        ("newmtl paint\nmap_Kd lost.png", '"lost.png" is missing'),
        ("newmtl paint\nmap_Kd a.mtl", "a.mtl: is damaged or not a texture"),
    ],
)
def test_unreadable_material_is_named(tmp_path, library, cause):
    if library:
        write_file(tmp_path / "a.mtl", library)
    with pytest.raises(InputError, match=cause):
        read_merged(write_file(tmp_path / "a.obj", f"mtllib a.mtl\n{SQUARE}"))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("polygons", [POLYGONS, POLYGONS[::-1]])
def test_ply_faces_may_differ_in_length(tmp_path, encoding, polygons):
    path = write_file(tmp_path / "a.ply", encode_ply(encoding, polygons))
    assert read_merged(path)[0].area == pytest.approx(AREA)
    np.testing.assert_allclose(sample_colours(path, [(0.5, 1, 0), (1, 0, 1)]), [(200, 0, 90), (0, 0, 90)], atol=1e-3)


@pytest.mark.parametrize("has_texture", [False, True])
def test_ply_uses_its_texture_or_else_its_vertex_colours(tmp_path, has_texture):
    Image.fromarray(TEXTURE).save(tmp_path / "a.png")
    lines = ["ply", "format ascii 1.0", "comment TextureFile a.png" * has_texture, "element vertex 4"]
    lines += [f"property float {name}" for name in ("x", "y", "z", "s", "t", "red", "green", "blue")]
    lines += ["element face 1", "property list uchar uint vertex_index", "end_header"]
    lines += [f"{x} {y} 0 {x} {y} 1 0.2 0" for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]] + ["4 0 1 2 3"]
    expected = TEXTURE[::8, ::8] if has_texture else np.full((2, 2, 3), (255, 51, 0))
    np.testing.assert_allclose(sample_colours(write_file(tmp_path / "a.ply", "\r\n".join(lines))), expected, atol=3)


def test_binary_stl_may_start_as_text_and_end_with_other_bytes(tmp_path):
    content = b"solid part".ljust(80) + trimesh.creation.box().export(file_type="stl")[80:] + b"\r\n"
    assert read_merged(write_file(tmp_path / "a.stl", content))[0].area == 6


def test_gltf_texture_transform_and_coordinate_set_are_applied(tmp_path):
    def edit(tree):
        attributes = tree["meshes"][0]["primitives"][0]["attributes"]
        attributes["TEXCOORD_1"] = attributes.pop("TEXCOORD_0")
        transform = {"scale": [16, 16], "rotation": np.pi / 2, "offset": [0, 1]}
        reference = {"index": 0, "texCoord": 1, "extensions": {"KHR_texture_transform": transform}}
        tree["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"] = reference
        tree["extensionsRequired"] = ["KHR_texture_transform"]

    colours = sample_colours(write_file(tmp_path / "a.glb", encode_glb(edit, 1 / 16)))
    np.testing.assert_allclose(colours, np.rot90(TEXTURE[::8, ::8], -1), atol=3)


def test_gltf_colour_factor_is_linear(tmp_path):
    def edit(tree):
        tree["materials"] = [{"pbrMetallicRoughness": {"baseColorFactor": [1, 0.216, 0.003, 1]}}]

    colours = sample_colours(write_file(tmp_path / "a.glb", encode_glb(edit)))
    np.testing.assert_allclose(colours[0, 0], (255, 128, 10), atol=1)


def test_gltf_reads_its_other_files_and_names_a_missing_one(tmp_path):
    for name, content in trimesh.load_scene(io.BytesIO(encode_glb()), "glb").export(file_type="gltf").items():
        write_file(tmp_path / name, content)
    tree = json.loads((path := tmp_path / "model.gltf").read_text())
    write_file(path, json.dumps(tree | {"images": [{"uri": "my%20skin.png"}]}))
    with pytest.raises(InputError, match=r"my skin\.png"):
        read_merged(path)
    Image.fromarray(TEXTURE).save(tmp_path / "my skin.png")
    np.testing.assert_allclose(sample_colours(path), TEXTURE[::8, ::8], atol=3)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda tree: tree.update(extensionsRequired=["EXT_meshopt_compression"]), "EXT_meshopt_compression"),
        (lambda tree: tree["nodes"][0].update(extensions={"EXT_mesh_gpu_instancing": {}}), "gpu_instancing"),
        (lambda tree: tree["accessors"][1].update(sparse={}), "sparse"),
    ],
)
def test_unsupported_gltf_feature_is_named(tmp_path, edit, cause):
    with pytest.raises(InputError, match=cause):
        read_merged(write_file(tmp_path / "a.glb", encode_glb(edit)))


def test_3mf_gives_its_assembly_unit_and_colour(tmp_path):
    mesh, units = read_merged(path := write_file(tmp_path / "a.3mf", encode_3mf()))
    assert (mesh.area, mesh.bounds.tolist(), units) == (12, [[-3, 0, 0], [10, 4, 1]], "in")
    np.testing.assert_allclose(sample_colours(path, [(-1, 3, 0)]), [(200, 0, 90)], atol=1e-3)
    for content, cause in ((encode_3mf('<texture2dgroup id="1"/>'), "texture2d"), (encode_3mf(component=5), "damaged")):
        with pytest.raises(InputError, match=cause):
            read_merged(write_file(path, content))


def test_step_is_read_in_millimetres_on_its_own_axes(tmp_path):
    path = Path(__file__).with_name("cylinder-in-inches.step")
    mesh, units = read_merged(path)
    np.testing.assert_allclose(mesh.bounds, [(10 - 12.7, 20 - 12.7, 0), (10 + 12.7, 20 + 12.7, 50.8)], atol=0.06)
    assert units == "mm"
    with pytest.raises(InputError, match=r"a\.stp"):
        read_merged(write_file(tmp_path / "a.stp", path.read_bytes().replace(b"#", b"?")))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", encode_obj("{}/1", True).encode()),
        ("a.ply", encode_ply("ascii")),
        ("b.ply", encode_ply("binary_big_endian")),
        ("a.glb", encode_glb()),
        ("a.3mf", encode_3mf()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@SEEDED
@given(edits=EDITS)
def test_corrupt_mesh_is_read_or_refused(tmp_path_factory, name, content, edits):
    path = tmp_path_factory.getbasetemp() / name
    assert_read_or_refused(path, content, edits, lambda path: read_surface(path, "z"))
