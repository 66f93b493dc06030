import gc
import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

import viewfold
from tests.support.synthetic import (
    BACKDROP,
    assert_answers_close,
    create_views,
    fit_descriptor_model,
    generate_descriptors,
    get_answer_poses,
    over_posed_spaces,
    render_image,
)
from viewfold import InputError, Tracker, View
from viewfold.cli import main
from viewfold.core.poses import CIRCLE, NO_POSE, normalise_vectors
from viewfold.io.streams import read_ahead
from viewfold.io.video import stream_video
from viewfold.io.video_writer import open_video_writer
from viewfold.methods.parts import PartsSettings
from viewfold.methods.tracking import HypothesisTracker, fuse_shots

EMPTY = np.full((96, 96, 3), BACKDROP, np.uint8)


def create_trajectory(space, times, speed_deg_per_s=4):
    """Along a great circle that is not a rotation about the vertical."""
    start, ahead = np.linalg.qr(np.random.default_rng(3).normal(size=(space.angle_count + 1, 2)))[0].T
    angles = np.radians(speed_deg_per_s * np.asarray(times, float) / space.cover)[:, None]
    return np.cos(angles) * start + np.sin(angles) * ahead


def track_descriptors(model, descriptors, times=None):
    """Return the poses of single frames, of the causal tracker, and of the smoother."""
    tracker = HypothesisTracker(model.method, True, 0.0)
    single = model.method.estimate(descriptors.astype(np.float32))
    step = tracker.step(single, np.diff(np.arange(len(descriptors)) if times is None else times, prepend=np.nan))
    online = tracker.extract_hypotheses(step[0])[0].poses
    return single.poses, online, tracker.extract_hypotheses(*tracker.smooth([step]))[0].poses


def compute_azimuth_errors(answers, azimuths):
    return np.abs((np.array([answer.azimuth_deg for answer in answers]) - azimuths + 180) % 360 - 180)


@over_posed_spaces
def test_smoother_beats_the_filter_which_beats_single_frames(space):
    poses = create_trajectory(space, range(150))
    found = track_descriptors(fit_descriptor_model(space), generate_descriptors(4, poses, noise=0.15))
    single, online, smoothed = (space.compute_distance_deg(each, poses).mean() for each in found)
    assert smoothed < online < single


@over_posed_spaces
def test_frame_from_the_other_side_does_not_flip_the_track(space):
    poses = create_trajectory(space, range(40))
    descriptors, opposite = (
        generate_descriptors(4, each, 0.1) for each in (poses, create_trajectory(space, np.arange(40) + 45))
    )
    descriptors[20] = 0.45 * descriptors[20] + 0.55 * opposite[20]
    single, online, smoothed = (
        space.compute_distance_deg(each, poses) for each in track_descriptors(fit_descriptor_model(space), descriptors)
    )
    assert single[20] > 45 and max(online.max(), smoothed.max()) < 25


def test_time_stamps_are_used_and_their_unit_is_not():
    times = np.cumsum(np.random.default_rng(0).choice([0.2, 1, 3], 150))
    poses = create_trajectory(CIRCLE, times)
    descriptors = generate_descriptors(4, poses, noise=0.15)
    stamped, scaled, unstamped = (
        track_descriptors(fit_descriptor_model(CIRCLE), descriptors, each)[2] for each in (times, times / 30, None)
    )
    np.testing.assert_allclose(stamped, scaled, atol=1e-6)
    assert (
        CIRCLE.compute_distance_deg(stamped, poses).mean() < 0.7 * CIRCLE.compute_distance_deg(unstamped, poses).mean()
    )


def test_model_without_poses_keeps_and_changes_names():
    tracker = Tracker(fit_descriptor_model(NO_POSE))
    rows = np.vstack([generate_descriptors(index, np.ones((10, 1)), 0.02) for index in (1, 5)])
    assert [tracker.update_descriptor(row).instance for row in rows] == ["object1"] * 10 + ["object5"] * 10


@pytest.mark.parametrize("online", [False, True])
def test_object_is_lost_found_again_and_replaced(model, online):
    shown = [("van", a) for a in range(4, 60, 4)] + [None] * 10 + [("van", a) for a in range(204, 240, 4)]
    shown += [("red mug", a) for a in range(100, 60, -4)]
    answers = list(viewfold.track(model, [render_image(*each) if each else EMPTY for each in shown], online=online))
    for row, (each, answer) in enumerate(zip(shown, answers, strict=True)):
        if online and 14 <= row < 17:  # A hand may only be passing.
            continue
        assert (answer.instance, answer.track_id) == ((each[0], 1 + (each[0] != "van")) if each else (None, None))
        assert compute_azimuth_errors([answer], each[1]) < 4 if each else answer.status == "unknown"


def test_visible_object_is_never_lost_after_pose_jumps(model):
    frames = [render_image("van", azimuth) for azimuth in (5, 200, 110, 300, 25, 165, 250, 60)]
    assert [answer.instance for answer in viewfold.track(model, frames)] == ["van"] * len(frames)


@pytest.mark.parametrize(
    ("azimuths", "frames_per_timestamp"), [(range(0, 720, 60), 1), (range(0, 360, 30), 1), (range(0, 200, 5), 10)]
)
def test_tracking_does_not_degrade_unambiguous_frames(model, azimuths, frames_per_timestamp):
    views = [
        View(render_image("van", azimuth), time_s=row // frames_per_timestamp) for row, azimuth in enumerate(azimuths)
    ]
    for online in (False, True):
        assert compute_azimuth_errors(viewfold.track(model, views, online=online), azimuths).max() < 2


def test_pose_of_an_occluded_frame_is_interpolated(model):
    azimuths = np.arange(4, 80, 4)
    frames = [EMPTY if azimuth == 40 else render_image("van", azimuth) for azimuth in azimuths]
    assert compute_azimuth_errors(viewfold.track(model, frames), azimuths).max() < 3


def test_symmetric_part_has_a_continuous_azimuth(parts_model):
    frames = [render_image(6, azimuth) for azimuth in range(3, 150, 6)]
    steps = np.diff([answer.azimuth_deg for answer in viewfold.track(parts_model, frames, online=True)]) % 360
    assert np.abs(steps - 6).max() < 3


def test_live_tracker_equals_an_online_recording(model):
    views = [replace(view, time_s=view.azimuth_deg / 100) for view in create_views("pickup", azimuths=range(4, 60, 4))]
    tracker = Tracker(model)
    assert_answers_close([tracker.update(view) for view in views], list(viewfold.track(model, views, online=True)))


def test_live_streams_memory_does_not_grow():
    tracker, rows = (
        Tracker(fit_descriptor_model(CIRCLE)),
        generate_descriptors(4, create_trajectory(CIRCLE, range(90)), 0.02),
    )
    tracker.update_descriptor(rows[0])
    tracemalloc.start()
    sizes = []
    for _ in range(16):  # NumPy's caches of small allocations fill during the first half.
        for row in rows:
            tracker.update_descriptor(row)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[8] < 5000


def test_bad_frames_are_errors_and_unordered_times_are_rejected(model):
    answers = viewfold.track(model, [render_image("van", 4), "missing.png", render_image("van", 12)])
    assert [answer.status for answer in answers] == ["known", "error", "known"]
    assert [answer.status for answer in viewfold.track(model, ["missing.png"])] == ["error"]
    assert not list(viewfold.track(model, []))
    with pytest.raises(InputError, match="in the order they were taken"):
        list(viewfold.track(model, [View(render_image("van", 4), time_s=time_s) for time_s in (2, 1)]))
    with pytest.raises(InputError, match="only the default method"):
        Tracker(fit_descriptor_model(CIRCLE, "nearest"))


@over_posed_spaces
def test_fusing_shots_at_known_azimuths_reduces_the_error(space):
    model, turns, errors = fit_descriptor_model(space), np.arange(0.0, 360, 45), []
    for pose in space.sample_poses(12, np.random.default_rng(0)):
        noise = np.random.default_rng(len(errors)).normal(0, 0.15, (len(turns), model.dimension_count))
        shots = model.method.estimate(
            (generate_descriptors(4, space.rotate_azimuth(pose, turns)) + noise).astype(np.float32)
        )
        fused = fuse_shots(HypothesisTracker(model.method, True, 0.0), shots, turns)
        errors.append(space.compute_distance_deg(normalise_vectors(np.array([shots.poses[0], fused.poses[0]])), pose))
    alone, together = np.mean(errors, axis=0)
    assert together < 0.7 * alone


def test_fuse_resolves_an_ambiguous_pose_and_an_empty_first_shot(model):
    shots = [EMPTY, *(render_image("red mug", azimuth) for azimuth in (94, 184, 274))]
    answer = viewfold.fuse(model, shots, [10, 100, 190, 280])
    assert answer.instance == "red mug" and compute_azimuth_errors([answer], 4) < 3
    answer = viewfold.fuse(model, shots[::-1])
    assert answer.instance == "red mug" and compute_azimuth_errors([answer], 274) < 3
    assert viewfold.fuse(model, [EMPTY] * 2).status == "unknown"
    with pytest.raises(InputError, match="3 azimuths for 4 shots"):
        viewfold.fuse(model, shots, [0, 1, 2])


def test_fuse_rejects_contradictory_shots(model):
    shots = [render_image("van", azimuth) for azimuth in (0, 90, 270)]
    for arguments in ((shots, [0, -90, 90]), (shots[:2], [0, -90]), ([shots[0], render_image("red mug", 90)],)):
        with pytest.raises(InputError, match="contradicts the others"):
            viewfold.fuse(model, *arguments)


def test_parts_model_is_tracked_by_its_segments():
    settings = PartsSettings(grid=2, descriptor="hog", bandwidth=0.5, n_neighbours=1, shared=1, rare=1)
    model = viewfold.fit(create_views("van", "pickup"), method=settings)
    frames = [render_image("van", azimuth) for azimuth in (80, 86, 92, 98, 170, 176, 182, 188)]
    assert compute_azimuth_errors(viewfold.track(model, frames), np.repeat([90, 180], 4)).max() < 1e-6


def test_pose_posterior_peaks_at_the_answer(model):
    model = viewfold.set_zero(model, "van", render_image("van", 30))
    poses, probabilities = model.pose_posterior(render_image("van", 94))
    answer = get_answer_poses(CIRCLE, [model.predict(render_image("van", 94))])
    assert (
        probabilities.sum() == pytest.approx(1)
        and CIRCLE.compute_distance_deg(poses[probabilities.argmax()], answer) < 5
    )


def test_read_ahead_keeps_order_propagates_errors_and_stops():
    def items():
        yield from range(50)
        raise InputError("broken")

    found = []
    with pytest.raises(InputError, match="broken"):
        found.extend(read_ahead(items(), 2))
    assert found == list(range(50))
    source = iter(range(10**9))
    ahead = read_ahead(source, 2)
    next(ahead), ahead.close()
    assert next(source) < 10


def test_cli_tracks_and_draws_a_video_and_a_camera(model, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.viewfold")
    azimuths = np.arange(4, 60, 4)
    with open_video_writer(tmp_path / "van.avi", 30) as write:
        for azimuth in azimuths:
            write(render_image("van", azimuth))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["track", "m.viewfold", *arguments, "--json"])
        return stop.value.code, [viewfold.Answer(**json.loads(line)) for line in capsys.readouterr().out.splitlines()]

    status, answers = run("van.avi", "--draw", "out.mp4")
    assert status == 0 and compute_azimuth_errors(answers, azimuths).max() < 4 and answers[3].time_s == 0.1
    assert [time_s for time_s, _ in stream_video("out.mp4")] == pytest.approx(
        [each.time_s for each in answers], abs=2e-3
    )
    assert run("van.avi", "--draw", "van.avi") == (2, [])
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: capture("van.avi"))
    assert [answer.instance for answer in run("0", "--draw", "live.avi")[1]] == ["van"] * len(azimuths)
