from functools import cache

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh import creation

from tests.support.poses import create_part, create_shape
from viewfold.refinement.symmetry import Symmetry

TILT = Rotation.from_rotvec((0.4, 0.9, -0.3)).as_matrix()


def create_painted_cube():
    cube = creation.box((1, 1, 1))
    cube.visual.face_colors = np.where(cube.face_normals[:, :1] > 0.5, (200, 0, 0, 255), (200, 200, 200, 255))
    return cube


def create_keyed_shaft():
    return trimesh.util.concatenate(
        [creation.cylinder(0.3, 2), creation.box(bounds=((0.25, 0, 0.5), (0.36, 0.08, 0.9)))]
    )


def create_bolt():
    head = creation.cylinder(7.5, 5, sections=6).apply_translation((0, 0, 32))
    return trimesh.util.concatenate([head, creation.cylinder(4, 60)])


# The number of discrete rotations, then the order of the first axes.
GROUPS = {
    "cube": (lambda: creation.box((1, 1, 1)), 24, [4, 4, 4, 3]),
    "painted cube": (create_painted_cube, 4, [4]),
    "hexagonal prism": (lambda: creation.cylinder(1, 1, sections=6), 12, [6, 2, 2, 2]),
    "cylinder": (lambda: creation.cylinder(1, 3, sections=48), 2, [0, 2]),
    "cone": (lambda: creation.cone(1, 2, sections=48), 1, [0]),
    "sphere": (lambda: creation.icosphere(3), 1, [0, 0, 0]),
    "long bolt": (create_bolt, 6, [6]),
    "keyed shaft": (create_keyed_shaft, 1, []),
    "bracket": (lambda: create_part("bracket").copy(), 1, []),
}


@cache
def create_tilted_shape(name):
    mesh = GROUPS[name][0]()
    mesh.vertices = mesh.vertices @ TILT.T
    return mesh, create_shape(mesh)


@pytest.mark.parametrize("name", GROUPS)
def test_symmetry_is_found_about_any_axis(name):
    symmetry = create_tilted_shape(name)[1].symmetry
    assert (len(symmetry.rotations), [order for _, order in symmetry.list_axes()][:4]) == GROUPS[name][1:]


@pytest.mark.parametrize("name", ["cube", "hexagonal prism", "cylinder", "cone"])
def test_aligned_pose_occupies_the_same_space_and_is_nearest(name):
    mesh, shape = create_tilted_shape(name)
    vertices = mesh.vertices / shape.radius_m + shape.shape_from_object[:, 3]
    rng = np.random.default_rng(0)
    poses = np.dstack([Rotation.random(10, rng=rng).as_matrix(), rng.normal(size=(10, 3))])
    reference = Rotation.random(rng=rng).as_matrix()
    aligned = shape.symmetry.align_poses(poses, reference)
    for pose, equivalent in zip(poses, aligned, strict=True):
        original, moved = (vertices @ each[:, :3].T + each[:, 3] for each in (pose, equivalent))
        assert KDTree(original).query(moved)[0].max() < (0.08 if len(shape.symmetry.axes) else 0.015)
        assert (equivalent[:, :3] * reference).sum() >= (pose[:, :3] * reference).sum() - 1e-9
        np.testing.assert_allclose(shape.symmetry.align_poses(equivalent[None], pose[:, :3])[0], pose, atol=0.02)


@pytest.mark.parametrize("order", [0, 1, 2, 5])
def test_upright_symmetry_has_its_order_about_z_alone(order):
    symmetry = Symmetry.create_upright(order, np.zeros(3))
    assert [symmetry.get_order(axis) for axis in np.eye(3)] == [1, 1, order]
