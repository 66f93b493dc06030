"""Adding, removing, zeroing and recalibrating; captures; and the summary's advice."""

from dataclasses import replace

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import (
    BACKDROP,
    TRAINED,
    create_descriptor_table,
    create_unseen_views,
    create_views,
    fit_descriptor_model,
    generate_queries,
    get_mesh,
    over_all_spaces,
    render_image,
    save_and_load,
)
from viewfold import InputError, View
from viewfold.core.poses import CIRCLE
from viewfold.io.images import write_image
from viewfold.io.video_writer import open_video_writer
from viewfold.metrics import compute_pose_errors_deg, score


@pytest.fixture(scope="module")
def extended_model(model):
    """With a new instance of a category, and a new category."""
    return viewfold.add(model, create_views("saloon", "kitchen chair"))


def flip_views(views, **labels):
    return [replace(view, image=view.image[::-1, ::-1], **labels) for view in views]


def shift_azimuths(views, shift_deg):
    return [replace(view, azimuth_deg=(view.azimuth_deg + shift_deg) % 360) for view in views]


def compute_median_error_deg(model, views):
    return np.median(compute_pose_errors_deg(views, model.predict(views)))


def test_add_is_nearly_as_accurate_as_a_refit(extended_model):
    names = (*TRAINED, "saloon", "kitchen chair")
    views, refitted = create_unseen_views(*names), viewfold.fit(create_views(*names))
    added_scores, refit_scores = (
        score(views, each.predict(views), up_to_symmetry=True) for each in (extended_model, refitted)
    )
    assert added_scores.instance_error_pct == added_scores.category_error_pct == 0
    assert added_scores.median_deg < refit_scores.median_deg + 0.5


def test_edits_survive_reloading_and_do_not_modify_the_original(model, extended_model, tmp_path):
    views = create_unseen_views("van", "saloon", "armchair")
    before = model.predict(views)
    zeroed = viewfold.set_zero(model, "van", render_image("van", 40))
    recalibrated = viewfold.recalibrate(model, known=views[:10], ignore=views[-3:])
    for edited in (extended_model, viewfold.remove(extended_model, "van"), zeroed, recalibrated):
        assert save_and_load(edited, tmp_path).predict(views) == edited.predict(views) != before
    assert model.predict(views) == before


def test_second_capture_is_named_in_answers_and_can_be_removed(model):
    both = viewfold.add(model, flip_views(create_views("van"), capture="on its roof", category=None))
    views = [*create_unseen_views("van")[:1], *flip_views(create_unseen_views("van")[:1])]
    found = [(answer.instance, answer.category, answer.capture) for answer in both.predict(views)]
    assert found == [("van", "car", None), ("van", "car", "on its roof")]
    upright, overturned = viewfold.remove(both, "van@on its roof").predict(views)
    assert (upright.instance, overturned.capture) == ("van", None)


def test_captures_at_two_elevations_share_a_manifold_and_keep_their_names():
    views = [
        View(render_image("van", azimuth, elevation), "van", None, azimuth, elevation, capture=name)
        for name, elevation in (("low", 15), ("high", 35))
        for azimuth in range(0, 360, 15)
    ]
    low, between, high = viewfold.fit(views).predict(
        [render_image("van", 45, each) for each in (15, 25, 35)], closed_set=True
    )
    assert (low.capture, high.capture) == ("low", "high")
    assert between.elevation_deg == pytest.approx(25, abs=5)


@pytest.mark.parametrize("sense", [1, -1])
def test_unlabelled_capture_is_aligned_to_its_category(model, sense):
    zeroed = viewfold.set_zero(model, "car", render_image("van", 0), 40)
    turn = create_views("saloon", azimuths=[(100 + sense * step) % 360 for step in range(0, 360, 10)])
    more = viewfold.add(zeroed, [replace(view, azimuth_deg=None) for view in turn], turns=1)
    assert compute_median_error_deg(more, shift_azimuths(create_unseen_views("saloon"), 40)) < 10


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({}, "already"),
        ({"category": "mug", "capture": "again"}, "another category"),
        ({"instance": "bus", "azimuth_deg": None}, "pose is circle"),
        ({"instance": "bus", "elevation_deg": 25}, "pose is circle"),
    ],
)
def test_add_rejects_incompatible_labels(model, labels, cause):
    with pytest.raises(InputError, match=cause):
        viewfold.add(model, [replace(view, **labels) for view in create_views("van")])


def test_only_the_default_method_can_be_edited():
    with pytest.raises(InputError, match="only the default method"):
        viewfold.remove(fit_descriptor_model(CIRCLE, "nearest"), "object0")


@over_all_spaces
@pytest.mark.parametrize("kept", [range(1, 9), [1, 2, 4, 5], [4]], ids=["one", "a category", "all but one"])
def test_removed_instances_are_never_named_and_the_others_still_are(space, kept, tmp_path):
    names, (descriptors, instances, _) = (
        [f"object{index}" for index in kept],
        generate_queries(space, count_per_instance=3),
    )
    smaller = save_and_load(viewfold.remove(fit_descriptor_model(space), *set(instances) - set(names)), tmp_path)
    assert [row["instance"] for row in smaller.info()["instances"]] == names
    for instance, answer in zip(instances, smaller.predict_descriptors(descriptors, closed_set=True), strict=True):
        assert answer.instance in ([instance] if instance in names else names)
        assert answer.category == f"kind{int(answer.instance[-1]) % 3}"


def test_add_works_after_removing_all_but_one_instance(model):
    alone = viewfold.remove(model, *set(TRAINED) - {"van"})
    images = [render_image("van", 35), render_image("red mug", 35)]
    assert [answer.instance for answer in alone.predict(images)] == ["van", None]
    again = viewfold.add(alone, create_views("red mug", "latte mug"))
    assert [answer.instance for answer in again.predict(images)] == ["van", "red mug"]
    assert any("refit is due" in line for line in again.info()["advice"])


def test_one_view_can_be_added_to_a_model_of_one_object(lone_model):
    (view,) = create_views("red mug", azimuths=[90])
    answer = viewfold.add(lone_model, [view]).predict(view)
    assert (answer.instance, answer.azimuth_deg) == ("red mug", pytest.approx(90, abs=15))


@pytest.mark.parametrize(("names", "cause"), [(["bus"], "not in the model"), (TRAINED, "empty")])
def test_remove_rejects_unknown_names_and_an_empty_result(model, names, cause):
    with pytest.raises(InputError, match=cause):
        viewfold.remove(model, *names)


@pytest.mark.parametrize(("name", "shifted_instances"), [("van", {"van"}), ("car", {"van", "pickup", "saloon"})])
def test_set_zero_shifts_only_its_instance_or_category(model, name, shifted_instances):
    image = render_image("van", 60)
    zeroed, shift_deg = viewfold.set_zero(model, name, image, 10), 10 - model.predict(image).azimuth_deg
    views = create_unseen_views("van", "pickup", "red mug") + create_unseen_views("saloon") * (name == "car")
    before, after = (each.predict(views, closed_set=True) for each in (model, zeroed))
    for view, old, new in zip(views, before, after, strict=True):
        assert new.azimuth_deg == pytest.approx(
            (old.azimuth_deg + shift_deg * (view.instance in shifted_instances)) % 360
        )


def test_add_reads_labels_from_the_users_zero(model):
    zeroed = viewfold.set_zero(model, "car", render_image("van", 0), 90)
    more = viewfold.add(zeroed, shift_azimuths(create_views("saloon"), 90))
    assert compute_median_error_deg(more, shift_azimuths(create_unseen_views("saloon"), 90)) < 2


def test_set_zero_rejects_an_image_of_another_instance(model):
    with pytest.raises(InputError, match="not recognised"):
        viewfold.set_zero(model, "van", render_image("red mug", 0))


def test_ignored_images_become_unknown_and_trained_objects_stay_known(model):
    ignored = create_unseen_views("saloon")
    recalibrated = viewfold.recalibrate(model, ignore=ignored)
    assert {answer.status for answer in model.predict(ignored)} != {"unknown"}
    assert {answer.status for answer in recalibrated.predict(ignored)} == {"unknown"}
    assert {answer.status for answer in recalibrated.predict(create_unseen_views(*TRAINED))} == {"known"}


def test_images_from_a_tilted_camera_recalibrate_names_and_uncertainty(model):
    views = [
        replace(view, image=render_image(view.instance, view.azimuth_deg, 50))
        for view in create_unseen_views(*TRAINED[3:6])
    ]
    recalibrated = viewfold.recalibrate(model, known=views[::2])
    before, after = (score(views[1::2], each.predict(views[1::2])) for each in (model, recalibrated))
    assert after.instance_error_pct < before.instance_error_pct
    assert after.coverage_pct >= 75


@pytest.mark.parametrize(("names", "cause"), [([], "nothing to recalibrate"), (["saloon"], "not in the model")])
def test_recalibrate_requires_images_of_trained_objects(model, names, cause):
    with pytest.raises(InputError, match=cause):
        viewfold.recalibrate(model, known=create_views(*names) or None)


def test_good_capture_needs_no_advice():
    assert fit_descriptor_model(CIRCLE).info()["advice"] == []


def test_advice_names_gaps_wrong_angles_and_confused_instances():
    labels = create_descriptor_table(CIRCLE)
    names, azimuths, rows = labels["instances"], labels["azimuth_deg"], labels["descriptors"]
    rng = np.random.default_rng(0)
    rng.shuffle(azimuths[24:48])
    rows[names == "object5"] = rng.normal(rows[names == "object2"], 0.02)
    is_kept = (names != "object0") | ((azimuths > 59) & (azimuths < 301))
    model = viewfold.fit_descriptors(**{name: column[is_kept] for name, column in labels.items()})
    gap, rough, alike = model.info()["advice"]
    assert gap.endswith(": object0 from 300° to 60°.") and rough.endswith(": object1.")
    assert alike.endswith(": object2 and object5.")


@pytest.mark.parametrize("order", [0, 1, 6])
def test_unpainted_mesh_has_its_symmetry(order, tmp_path):
    get_mesh(order).export(tmp_path / "part.stl")
    model = viewfold.fit(tmp_path / "part.stl", poses=viewfold.PoseRange((30, 30), step_deg=15))
    assert model.info()["instances"][0]["symmetry"] == order


def test_directory_of_one_objects_photos_gives_the_instance_name(tmp_path):
    (tmp_path / "van").mkdir()
    for view in create_views("van"):
        write_image(tmp_path / "van" / f"{view.azimuth_deg}.png", view.image)
    assert viewfold.fit(tmp_path / "van", method="nearest").label_map.instances == ["van"]
    (tmp_path / "van" / "0.HEIC").touch()
    assert viewfold.read_views(tmp_path / "van"), "a readable twin stands in for it"
    (tmp_path / "van" / "other.HEIC").touch()
    with pytest.raises(viewfold.InputError, match="unsupported format"):
        viewfold.fit(tmp_path / "van")


@pytest.mark.parametrize("name", ["van", "car", "mug", "nut"])
def test_set_zero_rejects_a_blank_image(model, name):
    with pytest.raises(InputError, match="not recognised"):
        viewfold.set_zero(model, name, np.full((96, 96, 3), BACKDROP, np.uint8))


def test_recalibrate_rejects_contradictory_labels(model):
    views = create_unseen_views("van")
    with pytest.raises(InputError, match="both as known and to ignore"):
        viewfold.recalibrate(model, known=views, ignore=views[:1])
    with pytest.raises(InputError, match="contradict their names"):
        viewfold.recalibrate(model, known=[replace(view, instance="pickup") for view in views])
    with pytest.raises(InputError, match="about 90°"):
        viewfold.recalibrate(model, known=[replace(view, azimuth_deg=view.azimuth_deg + 90) for view in views])


def test_recalibrate_ignores_the_frames_of_a_video(model, tmp_path):
    frames = [view.image for view in create_views("saloon")]
    with open_video_writer(tmp_path / "other.avi", 10) as write:
        for frame in frames:
            write(frame)
    assert "similar" in {answer.status for answer in model.predict(frames)}
    recalibrated = viewfold.recalibrate(model, ignore=tmp_path / "other.avi")
    assert {answer.status for answer in recalibrated.predict(frames)} == {"unknown"}


def test_capture_suffix_in_an_instance_label_adds_a_capture_and_not_an_instance(lone_model):
    views = [replace(view, instance="van@later") for view in create_views("van", azimuths=range(5, 360, 60))]
    rows = viewfold.add(lone_model, views).info()["instances"]
    assert [(row["instance"], row["capture"]) for row in rows] == [("van", None), ("van", "later")]
    assert viewfold.read_views([replace(views[0], capture="first")])[0].instance == "van@later"
    assert viewfold.read_views([replace(views[0], instance="van@")])[0].instance == "van"
    with pytest.raises(InputError, match='"van@later" is in the model already'):
        viewfold.add(viewfold.add(lone_model, views), views)


def test_adding_an_ignored_object_makes_it_known_and_keeps_the_other_ignored_images(model):
    chairs, saloons = create_unseen_views("kitchen chair"), create_unseen_views("saloon")
    edited = viewfold.add(viewfold.recalibrate(model, ignore=chairs + saloons), create_views("kitchen chair"))
    assert {answer.instance for answer in edited.predict(chairs)} == {"kitchen chair"}
    assert {answer.status for answer in edited.predict(saloons)} == {"unknown"}
