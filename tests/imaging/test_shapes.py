from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from viewfold.core.errors import InputError
from viewfold.core.poses import ROTATIONS
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import create_symmetric_part, demo_objects

OBJECTS = demo_objects()
ORDERS = [0, 1, 2, 3, 4, 6]


def render_colour(mesh, azimuth_deg=17.0):
    return render_mesh(mesh, ROTATIONS.from_angles(np.array([azimuth_deg, 25, 0])), 64).colour.astype(float)


def are_images_equal(first, second):
    return np.abs(first - second).mean() < 0.1


def find_symmetry_angles_deg(mesh):
    reference = render_colour(mesh)
    return [angle for angle in range(0, 360, 15) if are_images_equal(reference, render_colour(mesh, 17 + angle))]


@pytest.mark.parametrize("order", ORDERS)
def test_part_has_exactly_its_symmetry_order(order):
    assert find_symmetry_angles_deg(create_symmetric_part(order)) == list(range(0, 360, 360 // order if order else 15))


@pytest.mark.parametrize("shape", OBJECTS, ids=lambda shape: shape.instance)
def test_demo_object_has_its_declared_symmetry(shape):
    assert len(find_symmetry_angles_deg(shape.mesh)) == shape.symmetry


def test_objects_are_visually_distinct():
    meshes = [shape.mesh for shape in OBJECTS] + [create_symmetric_part(order) for order in ORDERS[:-1]]
    assert min(np.abs(first - second).mean() for first, second in combinations(map(render_colour, meshes), 2)) > 5


def test_instance_names_are_unique():
    assert len({shape.instance for shape in OBJECTS}) == len(OBJECTS)


def test_silhouettes_cluster_by_category():
    shapes = [shape for shape in OBJECTS if shape.symmetry == 1]
    poses = ROTATIONS.from_angles(np.array([(azimuth_deg, 25.0, 0) for azimuth_deg in (0, 45, 90)]))
    silhouettes = np.array([[render_mesh(shape.mesh, pose, 32).coverage for pose in poses] for shape in shapes])
    distances = squareform(pdist(silhouettes.reshape(len(shapes), -1)))
    np.fill_diagonal(distances, np.nan)
    categories = np.array([shape.category for shape in shapes])
    for category in set(categories):
        means = {other: np.nanmean(distances[categories == category][:, categories == other]) for other in categories}
        assert min(means, key=means.get) == category


@pytest.mark.parametrize("shape", OBJECTS, ids=lambda shape: shape.instance)
def test_demo_object_stands_on_z_zero_at_real_size(shape):
    low_m, high_m = {"nut": (0.01, 0.05), "chair": (0.7, 1.2), "car": (3.5, 5.5)}.get(shape.category, (0.08, 0.35))
    assert low_m < shape.mesh.extents.max() < high_m
    assert abs(shape.mesh.bounds[0, 2]) < 0.01 * shape.mesh.extents[2]


def test_unsupported_order_is_rejected():
    with pytest.raises(InputError, match="order 5"):
        create_symmetric_part(5)
