"""Render everyday objects, train on most of them, and predict on unseen views, untrained objects and clutter."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from viewfold.core.errors import InputError
from viewfold.core.parallel import Progress, ignore_progress, map_in_threads
from viewfold.core.poses import ROTATIONS
from viewfold.core.views import Frame, View
from viewfold.features import backbone
from viewfold.imaging.augmentation import augment_crop
from viewfold.imaging.drawing import create_contact_sheet, draw_answer, draw_scene
from viewfold.imaging.rendering import Rendering, render_mesh
from viewfold.imaging.shapes import Shape, create_symmetric_part, demo_objects
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.io.images import write_image
from viewfold.metrics import Scores, score
from viewfold.pipeline.fitting import fit
from viewfold.pipeline.model import Model
from viewfold.report import write_report
from viewfold.sources.manifest import write_manifest

_ELEVATION_DEG = 25.0
_TRAINING_AZIMUTHS_DEG = range(0, 360, 10)
_QUERIES_PER_OBJECT = 8
_IMAGE_PX = 128
_EXAMPLE_PX = 320
_BACKDROP_RGB = (238, 241, 245)
_HELD_OUT_INSTANCES = ("barrel mug", "ladder chair", "saloon", "round teapot")
_SCENE_COUNT, _OBJECTS_PER_SCENE, _SCENE_OBJECT_SIZE_M = 2, 8, 0.19
_MODEL_FILE = "demo.viewfold"
_MARKER_FILE = ".viewfold-demo"  # Marks a directory that the demo may overwrite.


@dataclass(frozen=True)
class Report:
    n_objects: int
    n_views: int
    fit_s: float
    scores: dict[str, Scores]  # Closed-set scores, by query set.
    statuses: dict[str, list[str]]
    picture: Path
    page: Path
    scene_picture: Path | None = None
    scene_omission: str | None = None  # Why there is no scene picture: the error that says how to get a detector.


def run_demo(folder: Path, progress: Progress = ignore_progress) -> Report:
    """Write views.csv and queries.csv with their images, demo.viewfold, answers.png and report.html.

    If the pretrained network is available, the model has a detector, and scenes.png shows its answers for whole frames.
    """
    _create_output_directory(folder)
    shapes = demo_objects()
    trained = [shape for shape in shapes if shape.instance not in _HELD_OUT_INSTANCES]
    held_out = [shape for shape in shapes if shape.instance in _HELD_OUT_INSTANCES]
    unrelated = [Shape("", "", create_symmetric_part(order)) for order in (1, 3, 4)]
    training_views = []
    for index, shape in enumerate(trained):
        progress("Rendering", index, len(trained))
        training_views += map_in_threads(partial(_write_training_view, folder, shape), _TRAINING_AZIMUTHS_DEG)
    progress("Rendering", len(trained), len(trained))
    write_manifest(folder / "views.csv", training_views)
    omission = None
    try:
        backbone.load_backbone()
    except InputError as error:
        omission = str(error)
    start_s = time.perf_counter()
    model = fit(folder / "views.csv", modalities="colour", detect=omission is None, progress=progress)
    fit_s = time.perf_counter() - start_s
    model.save(folder / _MODEL_FILE)

    render_query = partial(_render_query, rng=np.random.default_rng(0))

    def render_queries(shapes: list[Shape], is_cluttered: bool = False) -> list[View]:
        return [render_query(shape, _IMAGE_PX, is_cluttered) for shape in shapes for _ in range(_QUERIES_PER_OBJECT)]

    query_sets = {
        "trained objects, new angles": render_queries(trained),
        "the same, in clutter": render_queries(trained, is_cluttered=True),
        "new objects of trained kinds": render_queries(held_out),
        "objects of other kinds": render_queries(unrelated),
    }
    scores = {}
    statuses: dict[str, list[str]] = {}
    for name, queries in query_sets.items():
        scores[name] = score(queries, model.predict(queries, closed_set=True), up_to_symmetry=True)
        statuses[name] = [answer.status for answer in model.predict(queries)]
    examples = [render_query(shape, _EXAMPLE_PX) for shape in (trained[0], trained[7], trained[-1])]
    examples += [render_query(shape, _EXAMPLE_PX, is_cluttered=True) for shape in (trained[2], trained[10])]
    examples += [render_query(shape, _EXAMPLE_PX) for shape in (held_out[0], held_out[2], unrelated[2])]
    contact_sheet = _write_examples(folder, model, examples)
    write_report(model, folder / "report.html", title=_MODEL_FILE, progress=progress)
    scene_picture = None if omission else _write_scenes(folder, model, trained, unrelated)
    outputs = contact_sheet, folder / "report.html", scene_picture, omission
    return Report(len(trained), len(training_views), fit_s, scores, statuses, *outputs)


def _create_output_directory(directory: Path) -> None:
    try:
        if directory.is_dir() and any(directory.iterdir()) and not (directory / _MARKER_FILE).exists():
            raise InputError(f"{directory}: contains other files; give the demo a new or empty directory.")
        (directory / "images").mkdir(parents=True, exist_ok=True)
        (directory / _MARKER_FILE).touch()
    except OSError as error:
        raise InputError(f"{directory}: cannot write there ({error.strerror}); choose another directory.") from error


def _render_shape(shape: Shape, azimuth_deg: float, size_px: int) -> Rendering:
    pose = ROTATIONS.from_angles(np.array([azimuth_deg, _ELEVATION_DEG, 0]))
    return render_mesh(shape.mesh, pose, size_px, backdrop=_BACKDROP_RGB)


def _write_training_view(directory: Path, shape: Shape, azimuth_deg: int) -> View:
    rendering = _render_shape(shape, azimuth_deg, _IMAGE_PX)
    stem = f"{shape.instance}-{azimuth_deg:03}".replace(" ", "-")
    image_path = directory / "images" / f"{stem}.png"
    depth_path = directory / "images" / f"{stem}-depth.png"
    Image.fromarray(rendering.colour).save(image_path, compress_level=1)
    Image.fromarray(np.rint(1000 * rendering.depth).astype(np.uint16)).save(depth_path, compress_level=1)
    return View(image_path, shape.instance, shape.category, azimuth_deg, depth=depth_path)


def _render_query(shape: Shape, size_px: int, is_cluttered: bool = False, *, rng: np.random.Generator) -> View:
    azimuth_deg = rng.uniform(0, 360)
    rendering = _render_shape(shape, azimuth_deg, size_px)
    image = rendering.colour
    if is_cluttered:
        image = augment_crop(image, rendering.mask * np.uint8(255), 1, rng, mild_fraction=0)[0]
    return View(image, shape.instance, shape.category, azimuth_deg) if shape.instance else View(image)


def _write_examples(directory: Path, model: Model, views: list[View]) -> Path:
    """Write the images and their manifest, and return the path of a contact sheet of their answers."""
    paths = [directory / "images" / f"query{index}.png" for index in range(len(views))]
    tiles = []
    for path, view, answer in zip(paths, views, model.predict(views), strict=True):
        write_image(path, np.asarray(view.image))
        truth = f"{view.instance}, {round(view.azimuth_deg or 0) % 360}°" if view.instance else "never trained"
        tiles.append(draw_answer(np.asarray(view.image), answer, f"truth: {truth}"))
    write_manifest(directory / "queries.csv", [View(path) for path in paths])
    write_image(directory / "answers.png", create_contact_sheet(tiles, 4))
    return directory / "answers.png"


def _write_scenes(directory: Path, model: Model, trained: list[Shape], unrelated: list[Shape]) -> Path:
    """Write whole frames of trained and unrelated objects, and return the path of a picture of their answers."""
    rng = np.random.default_rng(0)
    (directory / "scenes").mkdir(exist_ok=True)
    tiles = []
    for index in range(_SCENE_COUNT):
        shapes = [*(trained[row] for row in rng.permutation(len(trained))[:_OBJECTS_PER_SCENE]), *unrelated]
        objects = []
        for shape, cell in zip(shapes, rng.permutation(12).tolist(), strict=False):
            mesh = shape.mesh.copy().apply_scale(_SCENE_OBJECT_SIZE_M / shape.mesh.scale)
            x_m, y_m = rng.normal((0.26 * (cell // 4 - 1), 0.2 * (cell % 4 - 1.5)), 0.02)
            objects.append(Placed(mesh, (x_m, y_m, 0), rng.uniform(0, 360)))
        frame = render_table(objects, elevation_deg=_ELEVATION_DEG + 3, distance_m=0.95, seed=index)
        # A patterned floor and table, from a generator that no training image uses.
        pattern = cv2.resize(
            rng.integers(0, 256, (24, 32, 3), np.uint8), frame.colour.shape[1::-1], interpolation=cv2.INTER_NEAREST
        )
        image = np.where(frame.labels[..., None] > 0, frame.colour, cv2.addWeighted(frame.colour, 0.7, pattern, 0.3, 0))
        write_image(directory / "scenes" / f"{index}.png", image)
        tiles.append(draw_scene(Frame(image, None, None, None), model.find(image)))
    write_image(directory / "scenes.png", create_contact_sheet(tiles, _SCENE_COUNT))
    return directory / "scenes.png"
