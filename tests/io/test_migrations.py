"""A model file of a released format keeps its answers. That release saved the fixtures; never regenerate them.

After a deliberate schema change, add a migration, and update the snapshot with `python -m tests.io.test_migrations`.
"""

import json
import lzma
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Literal, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import viewfold
from tests.support.synthetic import create_unseen_views, create_views, render_image, save_and_load
from viewfold.core.poses import POSE_SPACES, PoseSpace
from viewfold.detection.learned.cutouts import Cutouts
from viewfold.detection.learned.detector import LearnedDetector
from viewfold.detection.learned.perceptron import Perceptron
from viewfold.detection.subtraction import CoarseBackground
from viewfold.features import Cnn
from viewfold.features.backbone import Backbone
from viewfold.inspection.photos import PartPhoto
from viewfold.io import migrations
from viewfold.io.migrations import FORMAT
from viewfold.methods.default.adaptation import SiteViews
from viewfold.methods.default.branch_id import BranchId
from viewfold.methods.default.evidence import Measurement
from viewfold.methods.default.negatives import UntrainedPoses
from viewfold.methods.validation import QueryKind
from viewfold.pipeline.finding.finder import CropFramings, Finder, SceneScore
from viewfold.pipeline.flat.method import FlatParts
from viewfold.pipeline.listed_views import Label, ListedView, ViewSource
from viewfold.pipeline.model import Model, get_registries
from viewfold.pipeline.sizes import ObjectSize
from viewfold.refinement.patch_head import PatchHead
from viewfold.refinement.shape import Shape
from viewfold.refinement.symmetry import Symmetry
from viewfold.refinement.viewpoints import Viewpoints

FORMAT_1 = Path(__file__).parents[1] / "format-1"
SNAPSHOT = Path(__file__).with_name("saved-schema.txt")
FIXTURES = sorted(path for path in FORMAT_1.iterdir() if path.is_dir())
NAME_KEYS = "status", "instance", "category", "capture", "symmetry"
ANGLE_KEYS = "azimuth_deg", "elevation_deg", "roll_deg"
SCORE_KEYS = "confidence", "familiarity", "uncertainty_deg"
# Far below the models' own errors, and far above what processors and versions of OpenCV differ by.
POSE_TOLERANCE_DEG = 0.2
# A calibrated model's score is refitted on loading, and weights the poses of its branches anew.
REFITTED_POSE_TOLERANCE_DEG = 2.0
MIN_CONFIDENCE = 0.95  # A recorded answer that is less certain of its name, or of its rejection, may change.


def compute_mean_colours(crop):
    """The feature function of the fixture default-custom-no-pose."""
    return crop.reshape(4, 32, 4, 32, 3).mean(axis=(1, 3)).ravel() / 255


def load_fixture(directory, tmp_path):
    (tmp_path / "old.viewfold").write_bytes(lzma.decompress((directory / "model.viewfold.xz").read_bytes()))
    features = compute_mean_colours if "custom" in directory.name else None
    return viewfold.load(tmp_path / "old.viewfold", features=features), features


def predict_queries(model, directory):
    """Return the answers with default options, and then with `closed_set`."""
    queries = dict(np.load(directory / "queries.npz"))
    if "descriptor" in queries:
        descriptors = queries["descriptor"]
        return model.predict_descriptors(descriptors) + model.predict_descriptors(descriptors, closed_set=True)
    views = [viewfold.View(**dict(zip(queries, row, strict=True))) for row in zip(*queries.values(), strict=True)]
    if len(queries) == 2:
        views += [viewfold.View(views[0].image), viewfold.View(depth=views[2].depth)]
    if model.method.segment_frames:
        return [*viewfold.track(model, views), *viewfold.track(model, views, closed_set=True)]
    return model.predict(views) + model.predict(views, closed_set=True)


def is_confident(recorded):
    if recorded["status"] == "unknown":
        return expit(-recorded["familiarity"]) >= MIN_CONFIDENCE
    return min(recorded["confidence"], expit(recorded["familiarity"])) >= MIN_CONFIDENCE


def assert_answer_matches(answer, recorded, tolerance_deg):
    assert {key: getattr(answer, key) for key in NAME_KEYS} == {key: recorded[key] for key in NAME_KEYS}
    for key in (*ANGLE_KEYS, *SCORE_KEYS, "quaternion_wxyz"):
        assert (getattr(answer, key) is None) == (recorded[key] is None), key
    for key in (key for key in ANGLE_KEYS if recorded[key] is not None):
        # Rounding selects among the equal azimuths of a symmetric object. A round one has only equal azimuths.
        order = 1 if key != "azimuth_deg" or answer.symmetry is None else answer.symmetry
        assert abs((order * (getattr(answer, key) - recorded[key]) + 180) % 360 - 180) <= order * tolerance_deg, key
    if recorded["quaternion_wxyz"]:
        assert abs(np.dot(answer.quaternion_wxyz, recorded["quaternion_wxyz"])) > np.cos(np.radians(tolerance_deg))


def assert_answers_match(answers, directory):
    for answer, recorded in zip(answers, json.loads((directory / "answers.json").read_text()), strict=True):
        assert answer.box == (recorded["box"] and pytest.approx(recorded["box"], abs=1))
        if recorded["familiarity"] is None:
            assert_answer_matches(answer, recorded, POSE_TOLERANCE_DEG)
        elif is_confident(recorded):
            assert_answer_matches(answer, recorded, REFITTED_POSE_TOLERANCE_DEG)


@pytest.mark.parametrize("directory", FIXTURES, ids=lambda path: path.name)
def test_migrated_model_keeps_every_closed_set_name(directory, tmp_path):
    answers = predict_queries(load_fixture(directory, tmp_path)[0], directory)
    pairs = list(zip(answers, json.loads((directory / "answers.json").read_text()), strict=True))
    for answer, recorded in pairs[len(pairs) // 2 :]:
        assert (answer.instance, answer.category) == (recorded["instance"], recorded["category"])


@pytest.mark.parametrize("directory", FIXTURES, ids=lambda path: path.name)
def test_migrated_model_keeps_its_answers_and_saves_in_the_current_format(directory, tmp_path):
    model, features = load_fixture(directory, tmp_path)
    answers = predict_queries(model, directory)
    assert_answers_match(answers, directory)
    expected = json.loads((directory / "info.json").read_text())
    info = json.loads(json.dumps(model.info()))
    info["instances"] = [{key: row[key] for key in expected["instances"][0]} for row in info["instances"]]
    assert {key: info[key] for key in expected} | {"advice": None} == expected | {"advice": None}
    model.save(tmp_path / "new.viewfold")
    assert predict_queries(viewfold.load(tmp_path / "new.viewfold", features=features), directory) == answers


@pytest.mark.parametrize("had_intrinsics", [False, True])
def test_poses_of_a_model_trained_with_intrinsics_are_not_converted(had_intrinsics, tmp_path, monkeypatch):
    """Format 1 did not convert its labels, so converting its answers would bias them."""
    first_step, *later_steps = migrations._STEPS

    def set_intrinsics_and_migrate(tree, arrays):
        tree["fields"]["framing"]["fields"]["camera"]["fields"]["was_given"] = had_intrinsics
        return first_step(tree, arrays)

    monkeypatch.setattr(migrations, "_STEPS", [set_intrinsics_and_migrate, *later_steps])
    model, _ = load_fixture(FORMAT_1 / "nearest-surface", tmp_path)
    assert (model.label_map.reference.ray is None) == had_intrinsics


def test_migrated_default_model_can_predict_track_render_and_be_edited(tmp_path):
    model, _ = load_fixture(FORMAT_1, tmp_path)
    images = np.split(np.array(Image.open(FORMAT_1 / "pictures.png")), 8)
    answers = model.predict(images)
    assert_answers_match(answers, FORMAT_1)
    name = answers[0].instance
    assert [answer.instance for answer in viewfold.track(model, images[:1] * 3)] == [name] * 3
    assert model.predict(model.render(name, answers[0].azimuth_deg), closed_set=True).instance == name
    assert viewfold.remove(model, name).predict(images[0]).instance != name


def test_migrated_model_shows_its_edits_and_can_clear_its_recalibration(tmp_path):
    model, _ = load_fixture(FORMAT_1 / "default-edited", tmp_path)
    offsets_deg = {capture.instance: round(capture.azimuth_offset_deg) for capture in model.label_map.captures}
    assert {name: offset for name, offset in offsets_deg.items() if offset} == {"van": -60}
    assert model.method.validation.was_added.sum() == 1
    cleared = viewfold.recalibrate(model, clear=True)
    assert (cleared.info()["recalibration"], cleared.info()["advice"]) == (None, [])
    assert cleared.label_map is model.label_map
    [advice] = model.info()["advice"]
    assert "lowered the threshold by 1.0" in advice
    assert "--clear" in advice
    assert model.info()["recalibration"]["n_ignored_images"] > 0


def test_migrated_edited_model_can_be_extended_and_recalibrated(tmp_path):
    model, _ = load_fixture(FORMAT_1 / "default-edited", tmp_path)
    extended = viewfold.add(model, create_views("kitchen chair", azimuths=range(0, 360, 30)))
    assert extended.method.recalibration == model.method.recalibration
    views = create_views("van", "kitchen chair", azimuths=range(0, 360, 90))
    assert [answer.instance for answer in extended.predict(views)] == [view.instance for view in views]

    ignored = render_image("van", 30)
    assert extended.predict(ignored).status == "known"
    recalibrated = viewfold.recalibrate(extended, known=create_unseen_views("kitchen chair"), ignore=[ignored])
    recalibrated = save_and_load(recalibrated, tmp_path)
    assert recalibrated.method.recalibration.log_odds_shift == 0
    assert recalibrated.predict(ignored).status == "unknown"
    assert recalibrated.predict(views[-1]).instance == "kitchen chair"


def get_saved_field_names(cls):
    return [field.name for field in fields(cls) if field.init and field.metadata.get("is_saved", True)]


def walk_type(hint, path):
    """Yield the path and the type of every value that can be saved under `hint`. A tag is shown as `<tag>`."""
    while isinstance(hint, TypeAliasType):
        hint = hint.__value__
    origin = get_origin(hint) or hint
    arguments = get_args(hint)
    if origin is UnionType:
        for option in arguments:
            yield from walk_type(option, path)
    elif origin is tuple and arguments[1:] == (...,):
        yield from walk_type(arguments[0], f"{path}[*]")
    elif origin is tuple:
        for index, argument in enumerate(arguments):
            yield from walk_type(argument, f"{path}[{index}]")
    elif is_dataclass(origin):
        if isinstance(getattr(origin, "name", None), str):
            path += f"<{origin.name}>"
        yield path, origin
        hints = get_type_hints(origin)
        for name in get_saved_field_names(origin):
            yield from walk_type(hints[name], f"{path}.{name}")
    else:
        yield path, hint


def walk_schema():
    """Each registry is a root of its own, since a descriptor can contain descriptors."""
    yield from walk_type(Model, "model")
    for index, classes in enumerate(get_registries().values()):
        for cls in classes:
            yield from walk_type(cls, f"registry{index}")


def format_type(hint):
    origin = get_origin(hint) or hint
    if origin in get_registries():
        return f"registry{list(get_registries()).index(origin)}"
    if origin is Literal:
        return " | ".join(sorted(map(repr, get_args(hint))))
    if origin is PoseSpace:
        return " | ".join(sorted(POSE_SPACES))
    if is_dataclass(origin):
        return "dataclass"
    return "array" if origin.__name__.lower() == "ndarray" else origin.__name__


def format_schema():
    """Return all that a model file depends on. Class names and the order of fields are not stored, and are omitted."""
    options_by_path = {}
    for path, hint in walk_schema():
        options_by_path.setdefault(path, set()).add(format_type(hint))
    lines = [f"format: {FORMAT}"]
    for axis, enum in {"branches": BranchId, "measurement columns": Measurement, "query kinds": QueryKind}.items():
        lines += [f"{axis}[{member.value}]: {member.name}" for member in enum]
    lines += [f"{path}: {' | '.join(sorted(options))}" for path, options in sorted(options_by_path.items())]
    return "\n".join(lines) + "\n"


def find_dataclasses(value):
    """Return the classes of the dataclass instances that are saved with `value`."""
    if isinstance(value, tuple):
        return {cls for item in value for cls in find_dataclasses(item)}
    if is_dataclass(value):
        return {type(value)} | find_dataclasses(tuple(getattr(value, name) for name in get_saved_field_names(value)))
    return set()


def test_saved_schema_matches_the_snapshot():
    assert format_schema().splitlines() == SNAPSHOT.read_text().splitlines()


def test_fixtures_cover_every_saved_class(tmp_path):
    models = tuple(load_fixture(directory, tmp_path)[0] for directory in (FORMAT_1, *FIXTURES))
    newer_classes = {CoarseBackground, ObjectSize, SiteViews, UntrainedPoses}  # No released format has them.
    newer_classes |= {Backbone, Cnn, CropFramings, Cutouts, Finder, LearnedDetector, Perceptron, SceneScore}
    newer_classes |= {Label, ListedView, ViewSource}
    newer_classes |= {FlatParts, PartPhoto, PatchHead, Shape, Symmetry, Viewpoints}
    assert find_dataclasses(models) | newer_classes == {hint for _, hint in walk_schema() if is_dataclass(hint)}


if __name__ == "__main__":
    SNAPSHOT.write_text(format_schema())
