"""A new descriptor, method or detector is one class and one registry entry; the public names are reachable."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import BACKDROP, create_unseen_views, create_views, render_image, save_and_load
from viewfold.cli import main
from viewfold.core.arrays import Floats, Ints
from viewfold.core.results import Detection, Hypotheses
from viewfold.detection import DETECTORS, Detector
from viewfold.features import DESCRIPTORS, Block, Descriptor
from viewfold.io.images import write_image
from viewfold.methods.base import Method
from viewfold.pipeline.trainers import TRAINERS, Trainer

NAMES = ("van", "red mug")


@dataclass(frozen=True)
class Thumbnail(Descriptor):
    name = "thumbnail"
    size = 12

    @property
    def blocks(self):
        return [Block("pixels", lambda crops: crops.reshape(len(crops), -1) / np.float32(255), 432, cell_size=36)]


@dataclass(frozen=True)
class NearestMean(Method):
    """Names the capture with the nearest mean descriptor, at its first training pose."""

    name = "nearest-mean"

    means: Floats
    poses: Floats
    categories: Ints

    @classmethod
    def fit(cls, training, progress):
        groups = training.group_views_by_capture()
        means = np.array([training.describe(views).mean(axis=0) for views in groups])
        return cls(means, training.poses[[views[0] for views in groups]], training.capture_categories)

    def estimate(self, descriptors, threshold=0.0):
        captures = np.linalg.norm(descriptors[:, None] - self.means, axis=2).argmin(axis=1)
        return Hypotheses(captures, self.categories[captures], self.poses[captures], np.ones(len(captures), bool))


@dataclass(frozen=True)
class ColourKey(Detector):
    """Boxes whatever differs from the colour of the first training view's corner."""

    name = "colour-key"

    colour: tuple[int, ...]

    @classmethod
    def fit(cls, views, backgrounds):
        return cls(tuple(views[0].image[0, 0].tolist()))

    def detect(self, frame):
        mask = (frame.colour != self.colour).any(axis=2)
        if not mask.any():
            return []
        (top, bottom), (left, right) = ((int(along.min()), int(along.max()) + 1) for along in mask.nonzero())
        return [Detection((left, top, right - left, bottom - top), mask)]


@pytest.fixture
def register():
    """Add the line that a contributor would add to a registry, for one test."""
    registries = []

    def insert_entry(registry, entry):
        registry.insert(0, entry)
        registries.append(registry)

    yield insert_entry
    for registry in registries:
        del registry[0]


def test_registered_descriptor_is_fitted_saved_and_gives_its_cell_layout(register, tmp_path):
    register(DESCRIPTORS, Thumbnail)
    model = save_and_load(viewfold.fit(create_views(*NAMES), features="thumbnail"), tmp_path)
    views = create_unseen_views(*NAMES)
    assert [answer.instance for answer in model.predict(views, closed_set=True)] == [view.instance for view in views]
    assert (model.info()["features"], model.info()["n_dims"]) == ("thumbnail", 432)
    assert model.method.manifolds.templates.cell_starts.tolist() == list(range(0, 432, 36))


def test_registered_method_works_from_the_command_line(register, tmp_path, monkeypatch, capsys):
    register(TRAINERS, Trainer(NearestMean))
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        (tmp_path / "data" / name).mkdir(parents=True)
        for azimuth in (0, 20, 40):
            write_image(f"data/{name}/{azimuth}.png", render_image(name, azimuth))
    for command in ("fit data -o m.viewfold --method nearest-mean", "predict m.viewfold data/van --json"):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    assert [json.loads(line)["instance"] for line in capsys.readouterr().out.splitlines()] == ["van"] * 3
    assert isinstance(viewfold.load("m.viewfold").method, NearestMean)


def test_registered_detector_is_fitted_saved_and_makes_answers_invariant_to_position(register, tmp_path):
    register(DETECTORS, ColourKey)
    model = save_and_load(viewfold.fit(create_views(*NAMES)), tmp_path)
    frame = np.full((300, 400, 3), BACKDROP, np.uint8)
    assert model.predict(frame).status == "unknown"
    frame[150:246, 40:136] = render_image("van", 50)
    in_frame, in_crop = model.predict([frame, render_image("van", 50)])
    assert (in_frame.instance, in_frame.azimuth_deg) == ("van", pytest.approx(in_crop.azimuth_deg))
    assert in_frame.azimuth_deg == pytest.approx(50, abs=3)
    assert np.subtract(in_frame.box, in_crop.box).tolist() == [40, 150, 0, 0]
    assert in_frame.mask.shape == (300, 400)


@pytest.mark.parametrize(
    "name",
    [
        "report.write_report",
        "server.serve",
        "imaging.drawing.draw_answer",
        "methods.hma.fusion.fused",
        "features.vfh.viewpoint_feature_histogram",
        "evaluation.rendered_clips.rendered_clips",
        "track",
    ],
)
def test_bare_import_loads_nothing_heavy_and_reaches_documented_names(name):
    script = f"import sys, viewfold; assert 'numpy' not in sys.modules; assert callable(viewfold.{name})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_help_loads_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "viewfold", "--help"], capture_output=True, text=True, check=True
    )
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "viewfold.cli" in modules
    assert not modules & {"numpy", "cv2", "numba"}
