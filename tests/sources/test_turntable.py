"""Azimuths estimated from rendered turntable captures match the rendered ones."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import viewfold
from tests.support.synthetic import get_mesh
from viewfold import InputError, View, read_views
from viewfold.cli.training import fit
from viewfold.features.hog import compute_multi_scale_hog
from viewfold.imaging.rendering import render_mesh
from viewfold.io.video import read_frames_at, sample_frames
from viewfold.sources.turntable import MAX_VIEWS, label_turns


@cache
def render_frame(name, azimuth_deg):
    rotation = Rotation.from_euler("ZXZ", [0, 115, -90 - azimuth_deg], degrees=True)
    return render_mesh(get_mesh(name), rotation.as_quat(scalar_first=True), 128).colour


def create_capture(name, azimuths):
    return [
        View(render_frame(name, int(azimuth) % 360), "part", origin=str(index))
        for index, azimuth in enumerate(azimuths)
    ]


def measure_labels(views, azimuths, turns=None):
    """Return each kept view's error and the capture's uncertainty, in degrees."""
    labelled = label_turns(views, compute_multi_scale_hog, turns)
    assert labelled[0].azimuth_deg == 0
    assert all(view.is_azimuth_inferred for view in labelled)
    errors = np.array([view.azimuth_deg - azimuths[int(view.origin)] + azimuths[0] for view in labelled])
    return abs((errors + 180) % 360 - 180), labelled[0].azimuth_uncertainty_deg


def compute_errors_deg(name, azimuths, turns=None, times=None):
    views = create_capture(name, azimuths)
    if times is not None:
        views = [replace(view, time_s=time_s) for view, time_s in zip(views, times, strict=True)]
    return measure_labels(views, azimuths, turns)[0]


def crop_with_jitter(view, rng):
    """Crop as a detector does: around the object, with each edge a few pixels off."""
    rows, columns = np.nonzero((view.image != view.image[0, 0]).any(axis=2))
    top, left, bottom, right = rng.integers(2, 6, 4)
    box = np.s_[max(rows.min() - top, 0) : rows.max() + bottom, max(columns.min() - left, 0) : columns.max() + right]
    return replace(view, image=view.image[box])


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()


AZIMUTH_SEQUENCES = {
    "exactly one turn": range(0, 360, 8),
    "one turn and its first frame again": range(0, 361, 8),
    "past one turn": range(20, 480, 4),
    "backwards": range(480, 20, -4),
    "three turns, at other angles in each": range(0, 1100, 7),
    "pauses": [20] * 30 + [*range(20, 200, 4)] + [200] * 40 + [*range(200, 480, 4)] + [480] * 9,
}


@pytest.mark.parametrize("name", [1, "saloon"])
@pytest.mark.parametrize("sequence", AZIMUTH_SEQUENCES)
def test_azimuths_and_direction_are_recovered(name, sequence):
    assert compute_errors_deg(name, AZIMUTH_SEQUENCES[sequence]).max() < 1


def test_occluded_handle_is_not_a_pause():
    assert compute_errors_deg("red mug", range(0, 480, 4)).max() < 1


def test_timestamps_give_azimuths_of_irregular_frames():
    azimuths = np.cumsum(np.random.default_rng(0).choice([4, 8], 75))
    assert compute_errors_deg(1, azimuths, times=azimuths / 30).max() < 1


@pytest.mark.parametrize("name", ["saloon", "van", "sports car"])
@pytest.mark.parametrize("step_deg", [10, 15])
def test_elongated_object_at_constant_speed_gets_uniform_azimuths(name, step_deg):
    assert compute_errors_deg(name, np.arange(0, 400, step_deg), turns=400 / 360).max() < 2


def test_turns_that_contradict_loop_closure_are_rejected():
    with pytest.raises(InputError, match="does not fit 1 turns"):
        compute_errors_deg("saloon", np.arange(0, 470, 5), turns=1)


def test_variable_speed_is_measured():
    frames = np.arange(120)
    assert compute_errors_deg("saloon", (4 * frames + 30 * np.sin(frames / 11)).round()).mean() < 8


def test_uncertainty_covers_the_errors_of_uneven_steps():
    rng = np.random.default_rng(0)
    errors_deg, even_errors_deg, is_covered = [], [], []
    for name in (1, "saloon", "van", "kitchen chair", "round teapot") * 2:
        azimuths = np.cumsum(rng.choice([8, 16, 24], 30))
        capture_errors_deg, uncertainty_deg = measure_labels(create_capture(name, azimuths), azimuths)
        errors_deg.append(capture_errors_deg)
        even_errors_deg.append(abs(azimuths - np.linspace(azimuths[0], azimuths[-1], len(azimuths))))
        is_covered.append(capture_errors_deg <= uncertainty_deg)
    assert np.mean(errors_deg) < 0.7 * np.mean(even_errors_deg)
    assert np.mean(is_covered) > 0.8


def test_steady_capture_has_a_small_uncertainty():
    azimuths = range(0, 480, 7)
    errors_deg, uncertainty_deg = measure_labels(create_capture("saloon", azimuths), azimuths)
    assert np.quantile(errors_deg, 0.9) <= uncertainty_deg < 2


@pytest.mark.parametrize("name", ["saloon", "van", "sports car"])
def test_jittered_crops_of_a_nearly_twofold_object_close_after_a_full_turn(name):
    rng = np.random.default_rng(0)
    azimuths = range(0, 400, 7)
    views = [crop_with_jitter(view, rng) for view in create_capture(name, azimuths)]
    assert measure_labels(views, azimuths)[0].max() < 3


@pytest.mark.parametrize("end_deg", [200, 260, 320])
def test_partial_turn_of_a_nearly_twofold_object_is_rejected(end_deg):
    with pytest.raises(InputError, match="--turns"):
        compute_errors_deg("saloon", range(0, end_deg, 8))


@pytest.mark.parametrize("order", [2, 6])
def test_symmetry_period_is_not_mistaken_for_a_turn(order):
    with pytest.raises(InputError, match=r"symmetric part.*--turns"):
        compute_errors_deg(order, range(0, 480, 4))
    assert compute_errors_deg(order, range(0, 480, 4), turns=1.3).max() < 1


@pytest.mark.parametrize(
    ("azimuths", "turns"), [(range(0, 270, 4), 0.7556), (range(0, 180, 4), 0.5), (range(0, 360, 60), 1)]
)
def test_ambiguous_capture_requires_turns(azimuths, turns):
    with pytest.raises(InputError, match="--turns"):
        compute_errors_deg(1, azimuths)
    assert compute_errors_deg(1, azimuths, {"part": turns}).max() < 1


@pytest.mark.parametrize("turns", [0, -1, np.nan, "1", {"other": 1}])
def test_invalid_turns_are_rejected(turns):
    with pytest.raises(InputError, match="--turns"):
        compute_errors_deg(1, range(0, 360, 60), turns)


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_sequence_gives_finite_labels_or_an_input_error(seed):
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (rng.choice([2, 3, 40]), *rng.choice([3, 40], 2), 3), np.uint8)
    views = [View(images[index % len(images)], "part") for index in range(rng.choice([10, 11, 40]))]
    for turns in (None, 0.05, 1, 100):
        with suppress(InputError):
            for view in label_turns(views, compute_multi_scale_hog, turns):
                assert 0 <= view.azimuth_deg < 360
                assert 0 <= view.azimuth_uncertainty_deg <= 180


def test_labelled_capture_is_unchanged():
    views = [View(render_frame(1, 0), "part", azimuth_deg=17)]
    assert label_turns(views, compute_multi_scale_hog) == views


def test_seeking_and_sequential_decoding_give_equal_frames(tmp_path):
    path = tmp_path / "clip.mp4"
    write_video(path, [render_frame(1, azimuth) for azimuth in range(0, 360, 4)] * 2)
    times, decoded = sample_frames(str(path), 50, lambda frame: frame)
    assert 25 <= len(times) <= 50
    for stride in (1, 15):
        assert np.array_equal(list(read_frames_at(str(path), times[::stride])), decoded[::stride])
    with pytest.raises(InputError, match="ends before 99 s"):
        list(read_frames_at(str(path), [99]))


def test_corrupt_video_is_rejected(tmp_path):
    (tmp_path / "mug.mp4").write_bytes(b"not a video")
    with pytest.raises(InputError, match=r"mug\.mp4: is damaged"):
        viewfold.fit(tmp_path / "mug.mp4")


def test_video_and_its_written_manifest_give_equivalent_models(tmp_path):
    def render_padded_frame(azimuth, shift_px=0):
        padding = ((56, 56), (96 + shift_px, 96 - shift_px), (0, 0))
        return np.pad(render_frame(1, azimuth % 360), padding, constant_values=255)

    azimuths = [0] * 10 + [*range(0, 800, 4)]
    write_video(tmp_path / "data/=part.mp4", [render_padded_frame(azimuth) for azimuth in azimuths])
    fit(str(tmp_path / "data"), output=tmp_path / "a.viewfold", write_manifest=tmp_path / "a.csv", method="nearest")
    model = viewfold.load(tmp_path / "a.viewfold")
    manifest_model = viewfold.fit(tmp_path / "a.csv", method="nearest")
    assert model.label_map.captures == manifest_model.label_map.captures
    assert model.label_map.captures[0].view_count <= MAX_VIEWS
    assert model.label_map.captures[0].azimuth_uncertainty_deg > 0
    for answer in (model.predict(render_padded_frame(100, 50)), manifest_model.predict(render_padded_frame(100, 50))):
        assert answer.instance == "=part"
        assert abs(answer.azimuth_deg - 100) < 3
    assert model.predict(read_views(tmp_path / "a.csv")[30]).instance == "=part"
    with pytest.raises(InputError, match="exists already"):
        viewfold.fit(tmp_path / "data", write_manifest=tmp_path / "a.csv")
