from functools import cache

import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.transform import RigidTransform, Rotation

from tests.support.corruption import EDITS, SEEDED, assert_read_or_refused
from viewfold import InputError, Tabletop, View
from viewfold.core.views import EncodedFile
from viewfold.imaging.shapes import create_symmetric_part
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.io.frames import read_frame

INTRINSICS = (50.0, 52.0, 7.5, 5.5)
DEPTH_M = np.random.default_rng(0).uniform(0.8, 0.81, (12, 16)).astype(np.float32)


def back_project(depth_m):
    fx, fy, cx, cy = INTRINSICS
    rows, columns = np.indices(depth_m.shape)
    return np.dstack([(columns - cx) / fx * depth_m, (rows - cy) / fy * depth_m, depth_m]).reshape(-1, 3)


def write_cloud(path, points):
    headers = {
        ".pcd": "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 16\nHEIGHT 12\n"
        "VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 192\nDATA ascii",
        ".ply": "ply\nformat ascii 1.0\nelement vertex 192\n"
        "property float x\nproperty float y\nproperty float z\nend_header",
    }
    np.savetxt(path, points, header=headers[path.suffix], comments="")
    return path


def test_organised_cloud_gives_its_depth_and_intrinsics(tmp_path):
    frame = read_frame(View(depth=write_cloud(tmp_path / "cloud.pcd", back_project(DEPTH_M))))
    np.testing.assert_array_equal(frame.depth_m, DEPTH_M)
    np.testing.assert_allclose(list(frame.intrinsics), INTRINSICS, rtol=1e-5)


@pytest.mark.parametrize("axis_signs", [(1, 1, 1), (1, -1, -1)], ids=["OpenCV", "OpenGL"])
def test_unordered_cloud_is_projected_to_its_depth_image(tmp_path, axis_signs):
    points = np.random.default_rng(0).permutation(back_project(DEPTH_M)) * axis_signs
    frame = read_frame(View(depth=write_cloud(tmp_path / "cloud.ply", points), intrinsics=INTRINSICS))
    np.testing.assert_array_equal(frame.depth_m, DEPTH_M)


@pytest.mark.parametrize("name", ["cloud.pcd", "cloud.ply"])
def test_truncated_cloud_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_frame(View(depth=write_cloud(tmp_path / name, back_project(DEPTH_M)[:100])))


CONVENTIONS = {
    "OpenCV": np.eye(3),
    "OpenGL": np.diag([1, -1, -1]),
    "ROS": np.array([(0, 0, 1), (-1, 0, 0), (0, -1, 0)]),
    "y up": np.diag([-1, -1, 1]),
}
GRID_ORDERS = {
    "as seen": lambda grid: grid,
    "mirrored": lambda grid: grid[:, ::-1],
    "bottom up": lambda grid: grid[::-1],
    "reversed": lambda grid: grid[::-1, ::-1],
    "by column": lambda grid: grid.swapaxes(0, 1),
}


@cache
def render_scene():
    mesh = create_symmetric_part(1).copy()
    frame = render_table([Placed(mesh.apply_scale(0.1 / mesh.extents.max()), (0.05, 0.1, 0))])
    fx, fy, cx, cy = frame.intrinsics
    rows, columns = np.indices(frame.depth_m.shape)
    points = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)]) * frame.depth_m[..., None]
    [segment] = Tabletop(split_touching=False).segment(frame.view)
    return frame, points, np.array(segment.position_m)


def find_position_m(view, robot_from_cloud=None):
    [segment] = Tabletop(split_touching=False, robot_from_camera=robot_from_cloud).segment(view)
    return segment.position_m


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("order", GRID_ORDERS)
def test_positions_and_extrinsics_refer_to_the_clouds_axes(convention, order):
    if convention == "y up" and order in ("bottom up", "reversed"):
        pytest.skip("This is the cloud of an upside-down camera in OpenCV's axes.")
    frame, points, position_m = render_scene()
    cloud_from_camera = RigidTransform.from_rotation(Rotation.from_matrix(CONVENTIONS[convention]))
    view = View(depth=GRID_ORDERS[order](points @ CONVENTIONS[convention].T))
    np.testing.assert_allclose(read_frame(view).depth_m, frame.depth_m, atol=1e-6)
    np.testing.assert_allclose(find_position_m(view), cloud_from_camera.apply(position_m), atol=1e-3)
    table_from_camera = RigidTransform.from_matrix(frame.table_from_camera)
    actual_m = find_position_m(view, (table_from_camera * cloud_from_camera.inv()).as_matrix())
    np.testing.assert_allclose(actual_m, table_from_camera.apply(position_m), atol=1e-3)


@pytest.mark.parametrize("height", [480, 1])
def test_viewpoint_places_the_camera(height):
    frame, points, position_m = render_scene()
    pose = RigidTransform.from_matrix(frame.table_from_camera)
    viewpoint = " ".join(map(str, [*pose.translation, *pose.rotation.as_quat(scalar_first=True)]))
    header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {640 * 480 // height}\nHEIGHT {height}\n"
    body = np.where(points.any(axis=2).reshape(-1, 1), pose.apply(points.reshape(-1, 3)), np.nan).astype("<f4")
    content = f"VERSION .6\n{header}VIEWPOINT {viewpoint}\nDATA binary\n".encode() + body.tobytes()
    np.testing.assert_allclose(
        find_position_m(View(depth=EncodedFile(content, "a.pcd"))), pose.apply(position_m), atol=5e-3
    )


def test_ambiguous_axes_are_refused():
    frame, points, _ = render_scene()
    with pytest.raises(InputError, match="mirrored"):
        read_frame(View(frame.view.image, depth=points[:, ::-1]))
    with pytest.raises(InputError, match="axes are unknown"):
        read_frame(View(depth=points - points.mean(axis=(0, 1))))
    camera_from_body = RigidTransform.from_rotation(Rotation.from_matrix(CONVENTIONS["ROS"].T)).as_matrix()
    with pytest.raises(InputError, match="body axes"):
        find_position_m(frame.view, frame.table_from_camera @ camera_from_body)


def test_array_of_points_may_have_colour_columns():
    colours = np.random.default_rng(0).integers(0, 256, (DEPTH_M.size, 3))
    frame = read_frame(View(depth=np.hstack([back_project(DEPTH_M), colours / 255]), intrinsics=INTRINSICS))
    np.testing.assert_array_equal(frame.depth_m, DEPTH_M)
    np.testing.assert_array_equal(frame.colour.reshape(-1, 3), colours)


@pytest.mark.parametrize("name", ["cloud.pcd", "cloud.ply"])
@SEEDED
@given(edits=EDITS)
def test_corrupt_header_is_read_or_refused(tmp_path_factory, name, edits):
    path = write_cloud(tmp_path_factory.getbasetemp() / name, back_project(DEPTH_M))
    edits = [(fraction / 80, replacement) for fraction, replacement in edits]
    assert_read_or_refused(path, path.read_bytes(), edits, lambda path: read_frame(View(depth=path)))
