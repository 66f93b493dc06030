"""Keyframes, and the views that are synthesised from them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.synthetic import (
    BACKDROP,
    create_views,
    get_mesh,
    over_posed_spaces,
    render_image,
    render_object,
    save_and_load,
)
from viewfold import InputError, PoseRange, View
from viewfold.cli import main
from viewfold.core.poses import CIRCLE, ROTATIONS, normalise_vectors
from viewfold.imaging.rendering import render_mesh
from viewfold.pipeline.interpolation import find_surrounding_views, remove_roll
from viewfold.pipeline.keyframes import MAX_VIEWS
from viewfold.pipeline.synthesis import ViewSynthesiser, write_pose_images

JPEG_MSE = 25


def compute_mse(first, second):
    return np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)


def fit_nearest(views, **options):
    return viewfold.fit(views, method="nearest", features="pixels", **options)


def render_van(*angles):
    return render_mesh(get_mesh("van"), ROTATIONS.from_angles(np.array(angles, float)), 64, backdrop=BACKDROP).colour


@over_posed_spaces
def test_pose_is_the_weighted_mean_of_the_views_that_surround_it(space):
    poses = space.create_grid([24, 200, 2000][space.angle_count - 1])
    for pose in space.sample_poses(20, np.random.default_rng(0)):
        views, weights = find_surrounding_views(space, poses, pose)
        assert len(views) <= space.angle_count + 1 and weights.min() > 0
        assert (
            space.compute_distance_deg(normalise_vectors((weights * np.sign(poses[views] @ pose)) @ poses[views]), pose)
            < 1
        )


def test_pose_beyond_an_arc_uses_its_last_view():
    poses = CIRCLE.from_angles(np.array([[0.0], [10], [20]]))
    for azimuth in (30.0, 150.0):
        assert find_surrounding_views(CIRCLE, poses, CIRCLE.from_angles(np.array([azimuth])))[0].tolist() == [2]


def test_remove_roll_returns_the_roll_difference():
    pose = ROTATIONS.from_angles(np.array([40.0, 20, 30]))
    turns, poses = remove_roll(ROTATIONS.from_angles(np.array([[40.0, 20, -10], [40, 20, 170]])), pose)
    np.testing.assert_allclose([turns, ROTATIONS.compute_distance_deg(poses, pose)], [[40, -140], [0, 0]], atol=1e-5)


def test_saved_model_draws_its_views_and_beats_a_cross_fade_between_them(model, tmp_path):
    model = save_and_load(model, tmp_path)
    assert compute_mse(model.render("van", 30), render_image("van", 30)) < JPEG_MSE
    for azimuth, before, after in ((37, 30, 45), (-8, 345, 0)):
        truth, faded = render_image("van", azimuth), render_image("van", before) / 2 + render_image("van", after) / 2
        assert compute_mse(model.render("van", azimuth), truth) < 0.7 * compute_mse(faded, truth)
        assert compute_mse(model.render("van", azimuth, method="rbf"), truth) < compute_mse(
            render_image("van", before), truth
        )


@pytest.mark.parametrize("method", ["flow", "rbf"])
def test_blend_interpolates_between_two_objects(model, method):
    ends = [model.render(name, 50, method=method) for name in ("van", "pickup")]
    start, middle, end = (model.render("van", 50, method=method, blend="pickup", share=share) for share in (0, 0.5, 1))
    assert compute_mse(start, ends[0]) == compute_mse(end, ends[1]) == 0
    assert 0 < max(compute_mse(middle, start), compute_mse(middle, end)) < compute_mse(start, end)


def test_keyframes_stay_with_their_captures_through_edits(model):
    edited = viewfold.add(viewfold.remove(model, "red mug"), create_views("saloon", azimuths=range(0, 360, 30)))
    edited = viewfold.add(edited, create_views("van", azimuths=range(5, 360, 60), capture="again"))
    edited = viewfold.set_zero(edited, "pickup", render_image("pickup", 90))
    assert compute_mse(edited.render("pickup", 30), render_image("pickup", 120)) < JPEG_MSE
    assert compute_mse(edited.render("saloon", 60), render_image("saloon", 60)) < JPEG_MSE
    assert compute_mse(edited.render("van@again", 65), render_image("van", 65)) < JPEG_MSE
    np.testing.assert_array_equal(edited.render("van", 65), model.render("van", 65))
    with pytest.raises(InputError, match="not in the model"):
        edited.render("red mug")


@pytest.mark.parametrize("width, height", [(1, 1), (5, 300), (40, 20), (700, 400)])
def test_drawings_have_the_size_of_the_training_images(width, height):
    images = [np.asarray(Image.fromarray(render_image("van", angle)).resize((width, height))) for angle in (0, 15)]
    model = fit_nearest([View(image, "van", None, angle) for image, angle in zip(images, (0, 15), strict=True)])
    assert model.render("van", 7).shape == model.render("van", 7, method="rbf").shape == (height, width, 3)


def test_box_is_drawn_and_not_its_whole_image():
    drawn = fit_nearest(create_views("van", box=(10, 20, 70, 50))).render("van", 30)
    assert compute_mse(drawn, render_image("van", 30)[20:70, 10:80]) < 2 * JPEG_MSE


def test_object_in_a_full_frame_is_drawn_as_it_was_located():
    frames = [Image.new("RGB", (480, 360), BACKDROP) for _ in range(12)]
    for step, frame in enumerate(frames):
        frame.paste(Image.fromarray(render_image("van", 30 * step)), (200, 150))
    model = fit_nearest([View(frame, "van", None, 30 * step) for step, frame in enumerate(frames)])
    left, top, width, height = model.predict(frames[2]).box
    drawn = model.render("van", 60)
    assert max(drawn.shape) < 150
    assert (
        compute_mse(drawn, frames[2].crop((left, top, left + width, top + height)).resize(drawn.shape[1::-1]))
        < 2 * JPEG_MSE
    )


def test_mesh_keeps_few_views_in_one_colour(tmp_path):
    get_mesh("van").export(tmp_path / "van.stl")
    model = fit_nearest(tmp_path / "van.stl", poses=PoseRange((10, 40), step_deg=15))
    assert len(model.stored_views.captures) <= MAX_VIEWS
    colours = [normalise_vectors(model.render("van", azimuth, 25).mean(axis=(0, 1))) for azimuth in range(0, 360, 45)]
    assert np.ptp(colours, axis=0).max() < 0.04


def test_keyframes_subsample_many_views_evenly():
    views = [View(np.full((8, 8, 3), step % 256, np.uint8), "disc", None, step) for step in range(360)]
    azimuths = np.sort(CIRCLE.to_angles(fit_nearest(views).stored_views.poses)[:, 0])
    assert len(azimuths) == MAX_VIEWS and np.diff(azimuths).max() < 7


@pytest.mark.parametrize("sense", [1, -1])
def test_roll_rotates_the_image_only_if_the_labels_use_our_axes(sense):
    angles = [(azimuth, 25, roll) for azimuth in range(0, 100, 20) for roll in (-40, 0, 40)]
    model = fit_nearest([View(render_van(*each), "van", None, each[0], each[1], sense * each[2]) for each in angles])
    truth = render_van(40, 25, 30)
    drawn = model.render("van", quaternion_wxyz=tuple(ROTATIONS.from_angles(np.array([40.0, 25, sense * 30]))))
    assert compute_mse(drawn, truth) < compute_mse(render_van(40, 25, 40), truth) * (0.3 if sense > 0 else 1)


def test_without_poses_one_view_is_drawn():
    model = fit_nearest([View(render_image("van", 30), "van")])
    assert compute_mse(model.render("van"), render_image("van", 30)) < JPEG_MSE


@pytest.mark.parametrize(
    "options, message",
    [
        ({"elevation_deg": 10}, "pose is circle"),
        ({"quaternion_wxyz": (1, 0, 0, 0)}, "pose is circle"),
        ({"azimuth_deg": np.nan}, "finite"),
        ({"method": "magic"}, "flow or rbf"),
        ({"blend": "boat"}, "not in the model"),
        ({"blend": "pickup", "share": 2}, "0 to 1"),
    ],
)
def test_render_rejects_invalid_requests(model, options, message):
    with pytest.raises(InputError, match=message):
        model.render("van", **options)


def test_views_can_be_left_out():
    with pytest.raises(InputError, match="keeps no views"):
        fit_nearest(create_views("van"), store_views=False).render("van")


def test_cli_renders_a_table_a_single_pose_and_a_gif(model, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["render", "m", *arguments])
        return stop.value.code

    monkeypatch.chdir(tmp_path)
    model.save("m")
    Path("poses.csv").write_text("instance;azimuth_deg\nvan;37,5\nred mug;90\nvan;200\n")
    assert run("poses.csv", "-o", "out") == run("--instance", "van", "--azimuth", "200", "-o", "one.png") == 0
    expected = [("van", 37.5), ("red mug", 90), ("van", 200), ("van", 200)]
    for path, pose in zip([*sorted(Path("out").iterdir()), "one.png"], expected, strict=True):
        np.testing.assert_array_equal(Image.open(path), model.render(*pose))
    assert run("--instance", "van", "--frames", "8", "-o", "turn.gif") == 0 and Image.open("turn.gif").n_frames == 8

    Path("bad.csv").write_text("instance,azimuth_deg\nvan,0\nboat,0\n")
    assert run("bad.csv", "-o", "none") == 2 and "row 3" in capsys.readouterr().err and not Path("none").exists()
    Path("own.csv").write_text("image,instance,azimuth_deg\nout/000000.png,van,0\n")
    assert run("own.csv", "-o", "out") == 2 and "would be replaced" in capsys.readouterr().err


def test_flow_is_the_best_row_of_the_synthesis_table():
    rows = viewfold.evaluate(create_views("van"), "synthesis")
    assert len(rows) == 6 and min(rows, key=lambda row: row["mse"])["method"] == "Optical flow (default)"


@pytest.mark.parametrize(
    ("azimuths", "cause"), [([0, 1.571, 3.142], "radians"), ([None, None], "no pose"), ([10, None], "no azimuth_deg")]
)
def test_table_of_poses_is_validated_as_a_whole(model, tmp_path, azimuths, cause):
    requests = [View(instance="van", azimuth_deg=azimuth) for azimuth in azimuths]
    with pytest.raises(InputError, match=cause):
        write_pose_images(ViewSynthesiser(model.label_map, model.stored_views), requests, tmp_path)


@pytest.mark.parametrize("source", ["mask", "transparency", "background"])
def test_stored_views_show_the_object_and_not_the_room(source):
    rows, columns = np.indices((240, 320))
    room = np.dstack([(rows // 8 + columns // 8) % 2 * 120 + 60] * 3).astype(np.uint8)
    views = []
    for azimuth in (0, 90):
        rendering = render_object("red mug", azimuth)
        mask = np.pad(rendering.mask, ((72, 72), (112, 112)))
        image = room.copy()
        image[mask] = rendering.colour[rendering.mask]
        if source == "transparency":
            image = np.dstack([image, mask * np.uint8(255)])
        box = None if source == "background" else (112, 72, 96, 96)
        views.append(View(image, "mug", None, azimuth, box=box, mask=mask if source == "mask" else None))
    model = fit_nearest(views, background=room if source == "background" else None)
    drawn = model.render("mug", 0).astype(int)
    assert drawn[:6].std() < room.std() / 10
    assert (drawn[..., 0] > drawn[..., 1] + 40).mean() > 0.1
    assert model.info()["n_stored_images"] == 2 + (source == "background")
