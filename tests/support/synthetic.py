"""What the tests learn from: rendered objects, and synthetic descriptors that are a known function of the pose."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

import viewfold
from viewfold import View
from viewfold.core.poses import ANGLE_NAMES, CIRCLE, NO_POSE, ROTATIONS, SPHERE
from viewfold.imaging.rendering import render_mesh
from viewfold.imaging.shapes import create_symmetric_part, demo_objects

POSED = (CIRCLE, SPHERE, ROTATIONS)
SPACES = (NO_POSE, *POSED)
VIEW_COUNTS = {NO_POSE: 24, CIRCLE: 24, SPHERE: 80, ROTATIONS: 250}
DIMENSION_COUNT = 96
BACKDROP = (238, 241, 245)
TRAINED = ("red mug", "latte mug", "soup mug", "sports car", "van", "pickup", "hex nut")
STEP_DEG = 15

over_posed_spaces = pytest.mark.parametrize("space", POSED, ids=str)
over_all_spaces = pytest.mark.parametrize("space", SPACES, ids=str)


def generate_descriptors(index, poses, noise=0.0):
    """Objects whose indices have the same remainder by three are of one category, and look alike."""
    if poses.shape[1] == 4:  # The same for q and -q.
        poses = (poses[:, :, None] * poses[:, None]).reshape(-1, 16)

    def generate_waves(*seed):
        rng = np.random.default_rng(seed)
        return np.cos(
            poses @ rng.normal(size=(poses.shape[1], DIMENSION_COUNT)) + rng.uniform(0, 2 * np.pi, DIMENSION_COUNT)
        )

    jitter = np.random.default_rng([index, len(poses)]).normal(0, noise, (len(poses), DIMENSION_COUNT))
    return generate_waves(0, index % 3) + 0.4 * generate_waves(1, index) + jitter


def create_descriptor_table(space, indices=range(9), poses=None, noise=0.02):
    """The arguments of `fit_descriptors`."""
    poses = (
        np.resize(space.create_grid(VIEW_COUNTS[space]), (VIEW_COUNTS[space], space.angle_count + 1))
        if poses is None
        else poses
    )
    return {
        "descriptors": np.vstack([generate_descriptors(index, poses, noise) for index in indices]),
        "instances": np.repeat([f"object{index}" for index in indices], len(poses)),
        "categories": np.repeat([f"kind{index % 3}" for index in indices], len(poses)),
        **dict(zip(ANGLE_NAMES, np.tile(space.to_angles(poses).T, len(indices)), strict=False)),
    }


@cache
def fit_descriptor_model(space, method="default"):
    return viewfold.fit_descriptors(**create_descriptor_table(space), method=method)


def generate_queries(space, indices=range(9), count_per_instance=8, noise=0.02):
    """Descriptors at random poses, with their instances and poses."""
    poses = space.sample_poses(count_per_instance, np.random.default_rng(1))
    queries = create_descriptor_table(space, indices, poses, noise)
    return queries["descriptors"], queries["instances"].tolist(), np.tile(poses, (len(indices), 1))


def get_answer_poses(space, answers):
    return space.from_angles(
        np.array([[getattr(answer, name) for name in ANGLE_NAMES[: space.angle_count]] for answer in answers], float)
    )


def assert_answers_close(first, second):
    """The same answers, but for rounding."""
    for name in ("status", "instance", "category", "symmetry", "capture"):
        assert [getattr(answer, name) for answer in first] == [getattr(answer, name) for answer in second]
    for name in (*ANGLE_NAMES, "uncertainty_deg", "confidence"):
        actual, expected = (np.array([getattr(answer, name) for answer in each], float) for each in (first, second))
        np.testing.assert_allclose(np.exp(1j * np.radians(actual)), np.exp(1j * np.radians(expected)), atol=2e-3)


def save_and_load(model, directory, **options):
    model.save(directory / "again.viewfold")
    return viewfold.load(directory / "again.viewfold", **options)


@cache
def _get_shapes():
    return {shape.instance: shape for shape in demo_objects()}


@cache
def get_mesh(name):
    """A demo object by its name, or a symmetric part by its order."""
    return create_symmetric_part(name) if isinstance(name, int) else _get_shapes()[name].mesh


@cache
def render_object(name, azimuth_deg, elevation_deg=25):
    return render_mesh(
        get_mesh(name), ROTATIONS.from_angles(np.array([azimuth_deg, elevation_deg, 0.0])), 96, backdrop=BACKDROP
    )


def render_image(name, azimuth_deg, elevation_deg=25):
    return render_object(name, azimuth_deg, elevation_deg).colour


def create_views(*names, azimuths=range(0, 360, STEP_DEG), **labels):
    categories = {name: shape.category for name, shape in _get_shapes().items()}
    return [
        View(render_image(name, azimuth), str(name), categories.get(name), azimuth, **labels)
        for name in names
        for azimuth in azimuths
    ]


def create_unseen_views(*names):
    """Between the training views."""
    return create_views(*names, azimuths=range(4, 360, 31))


def write_images(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(render_image("van", 40 * index)).save(directory / name, "PNG")
