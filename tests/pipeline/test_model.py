"""Answers for images: every way in, statuses, robustness and symmetry."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

import viewfold
from tests.support.synthetic import (
    BACKDROP,
    STEP_DEG,
    TRAINED,
    assert_answers_close,
    create_descriptor_table,
    create_unseen_views,
    create_views,
    fit_descriptor_model,
    generate_queries,
    over_all_spaces,
    render_image,
    render_object,
    save_and_load,
)
from viewfold import InputError, View
from viewfold.detection.background import BackgroundDetector
from viewfold.metrics import score

ORDERS = (0, 1, 2, 3, 4, 6)
STATUS_RANKS = {"unknown": 0, "similar": 1, "known": 2}


def render_mixed_images():
    return [
        render_image(name, azimuth) for name in ("van", "red mug", "saloon", "barrel mug", 3) for azimuth in (4, 128)
    ]


def test_new_views_of_trained_objects_are_known_and_finer_than_the_training_step(model):
    views = create_unseen_views(*TRAINED)
    answers = model.predict(views)
    scores = score(views, answers, up_to_symmetry=True)
    assert {answer.status for answer in answers} == {"known"}
    assert scores.instance_error_pct == scores.category_error_pct == 0
    assert scores.median_deg < STEP_DEG / 10 and scores.coverage_pct >= 80


def test_all_input_types_give_the_same_answers(model, tmp_path):
    arrays = render_mixed_images()
    paths = [tmp_path / f"{index}.png" for index in range(len(arrays))]
    for array, path in zip(arrays, paths, strict=True):
        Image.fromarray(array).save(path)
    expected = [model.predict(array) for array in arrays]
    for batch in (arrays, np.array(arrays), map(Image.fromarray, arrays), map(View, arrays), paths, tmp_path):
        assert_answers_close(model.predict(batch), expected)
    assert_answers_close(model.predict_descriptors(model.describe(arrays)), expected)
    assert model.predict(paths[0]) == replace(expected[0], image=str(paths[0]))
    assert model.predict([]) == []


def test_box_gives_the_answer_for_its_crop(model):
    crop, box = render_image("van", 35), (20, 10, 96, 96)
    assert model.predict(np.pad(crop, ((10, 50), (20, 70), (0, 0))), box=box) == replace(model.predict(crop), box=box)


@pytest.mark.parametrize("bad", ["missing.png", np.zeros((0, 0, 3), np.uint8), np.zeros(5), None])
def test_one_unreadable_image_is_one_error(model, bad):
    good = render_image("van", 35)
    answers = model.predict([good, bad, good])
    assert [answer.status for answer in answers] == ["known", "error", "known"]
    with pytest.raises(InputError) as error:
        model.predict(bad)
    assert answers[1].error == str(error.value)


def test_threads_may_share_a_model_from_its_first_answer(model, tmp_path):
    images = render_mixed_images() * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(save_and_load(model, tmp_path).predict, images)) == list(map(model.predict, images))


@over_all_spaces
@pytest.mark.parametrize("method", ["default", "hma", "nearest"])
def test_reloaded_model_gives_identical_answers(space, method, tmp_path):
    descriptors = generate_queries(space, [0, 10], 2)[0]
    if method == "hma" and space.angle_count == 3:  # The published embedding covers half the rolls.
        poses = space.create_grid(100)
        upright = poses[np.abs(space.to_angles(poses)[:, 2]) < 80]
        model = viewfold.fit_descriptors(**create_descriptor_table(space, range(3), upright), method=method)
    else:
        model = fit_descriptor_model(space, method)
    reloaded = save_and_load(model, tmp_path)
    assert reloaded.predict_descriptors(descriptors) == model.predict_descriptors(descriptors)
    assert reloaded.info() == model.info()


@over_all_spaces
def test_batch_equals_single_calls(space):
    model, descriptors = fit_descriptor_model(space), generate_queries(space, range(12), 12)[0]
    assert_answers_close(
        model.predict_descriptors(descriptors), [model.predict_descriptors(row) for row in descriptors]
    )


def test_photos_without_angles_give_names_and_no_pose(tmp_path):
    model = viewfold.fit([replace(view, azimuth_deg=None) for view in create_views("van", "red mug")])
    answer = model.predict(render_image("van", 35))
    assert (answer.instance, answer.azimuth_deg, answer.uncertainty_deg, answer.symmetry) == ("van", None, None, None)
    assert save_and_load(model, tmp_path).predict(render_mixed_images()) == model.predict(render_mixed_images())


def test_new_instance_is_similar_and_has_no_name(model):
    views = create_unseen_views("saloon", "barrel mug")
    pairs = zip(views, model.predict(views), strict=True)
    similar = [(view, answer) for view, answer in pairs if answer.status == "similar"]
    assert len(similar) > len(views) / 2
    assert all((answer.instance, answer.category) == (None, view.category) for view, answer in similar)


def test_untrained_categories_are_mostly_unknown_with_no_name_or_pose(model):
    answers = model.predict(create_unseen_views("kitchen chair", "ladder chair", 2, 4))
    unknown = [answer for answer in answers if answer.status == "unknown"]
    assert len(unknown) > len(answers) / 2
    assert all(replace(answer, familiarity=None, reason=None) == viewfold.Answer(None, "unknown") for answer in unknown)
    known = model.predict(create_unseen_views(*TRAINED))
    assert max(answer.familiarity for answer in answers) < min(answer.familiarity for answer in known)


@pytest.mark.parametrize("which", ["model", "lone_model", "parts_model"])
@pytest.mark.parametrize("shape", [(96, 96), (480, 640), (3, 900), (900, 3), (8, 8), (1, 1)], ids=str)
def test_blank_crops_bare_backdrops_and_noise_are_unknown(which, shape, request):
    rng = np.random.default_rng(5)
    colours = [BACKDROP, (0, 0, 0), (255, 255, 255), (255, 0, 0), *rng.integers(0, 256, (8, 3))]
    images = [np.full((*shape, 3), colour) for colour in colours]
    images += [rng.integers(0, 256, (*shape, 3)), rng.integers(0, 256, shape), rng.normal(BACKDROP, 4, (*shape, 3))]
    answers = request.getfixturevalue(which).predict([image.clip(0, 255).astype(np.uint8) for image in images])
    assert [answer.status for answer in answers] == ["unknown"] * len(images)


def test_status_is_monotonic_in_caution(model):
    views = create_unseen_views("van", "saloon", "barrel mug", "round teapot")
    ranks = [
        [STATUS_RANKS[answer.status] for answer in model.predict(views, caution=caution)]
        for caution in (0.001, 0.1, 0.5, 0.9, 0.999)
    ]
    assert (np.diff(ranks, axis=0) <= 0).all() and ranks[0] != ranks[-1]


@pytest.mark.parametrize("caution", [0, 1, np.nan, "high"])
def test_caution_is_a_probability(model, caution):
    with pytest.raises(InputError, match="caution"):
        model.predict(render_image("van", 0), caution=caution)


def test_closed_set_always_gets_a_name_and_a_pose(model):
    for answer in model.predict([*render_mixed_images(), np.zeros((9, 9, 3), np.uint8)], closed_set=True):
        assert answer.category == create_views(answer.instance, azimuths=[0])[0].category
        assert answer.status != "unknown" and 0 <= answer.azimuth_deg < 360 and 0 <= answer.confidence <= 1


def composite_on_photo(rendering, rng):
    top, left = rng.integers(0, 150, 2)
    return np.where(rendering.mask[..., None], rendering.colour, data.astronaut()[::2, ::2][top:, left:][:96, :96])


def add_occluder(rendering, rng):
    image, (top, left) = rendering.colour.copy(), rng.integers(16, 56, 2)
    image[top : top + 24, left : left + 24] = rng.integers(0, 256, 3)
    return image


def dim_and_shift(rendering, rng):
    return np.roll((0.6 * rendering.colour).astype(np.uint8), rng.integers(-4, 5, 2), (0, 1))


@pytest.mark.parametrize("augment", [composite_on_photo, add_occluder, dim_and_shift])
def test_answers_are_robust_to_clutter_occlusion_and_lighting(model, augment):
    rng = np.random.default_rng(0)
    views = [
        replace(view, image=augment(render_object(view.instance, view.azimuth_deg), rng))
        for view in create_unseen_views(*TRAINED)
    ]
    scores = score(views, model.predict(views, closed_set=True), up_to_symmetry=True)
    assert scores.instance_error_pct <= 10 and scores.median_deg < STEP_DEG / 2 and scores.coverage_pct >= 75
    assert np.mean([answer.status == "known" for answer in model.predict(views)]) > 0.5


@pytest.mark.parametrize("order", ORDERS)
def test_part_reports_its_symmetry(parts_model, order):
    answers = parts_model.predict(create_unseen_views(order))
    assert {(answer.instance, answer.symmetry) for answer in answers} == {(str(order), order)}


def test_symmetry_is_found_on_the_sphere():
    views = [
        View(render_image(order, azimuth, elevation), str(order), None, azimuth, elevation)
        for order in ORDERS
        for elevation in (10, 25, 40)
        for azimuth in range(0, 360, 10)
    ]
    assert tuple(row["symmetry"] for row in viewfold.fit(views).info()["instances"]) == ORDERS


def test_mug_is_not_symmetric_even_with_its_handle_hidden(model):
    assert {answer.symmetry for answer in model.predict(create_views("red mug", "latte mug", "soup mug"))} == {1}


def test_uncertainty_is_modulo_symmetry(parts_model):
    views = create_views(6, azimuths=np.arange(1, 360, 3.7))
    answers = parts_model.predict(views)
    assert max(answer.uncertainty_deg for answer in answers) < 10
    assert score(views, answers).coverage_pct >= 80
    assert not any(answer.alternatives for answer in answers)


def test_answer_text_omits_the_azimuth_of_a_round_object(parts_model):
    text = str(parts_model.predict(render_image(0, 35)))
    assert "azimuth means nothing" in text and "°" not in text


def test_only_unknown_answers_have_a_reason_which_tells_an_empty_frame_from_a_mismatch(model):
    known, blank = model.predict([render_image("van", 35), np.zeros((96, 96, 3), np.uint8)])
    assert known.reason is None
    assert str(blank) == "unknown (it matches no trained object closely enough)"
    assert model.predict_descriptors(np.zeros(model.dimension_count)).reason == blank.reason
    locating = replace(model, extractor=replace(model.extractor, detector=BackgroundDetector()))
    assert locating.predict(np.full((240, 320, 3), BACKDROP, np.uint8)).as_dict()["reason"] == "no object was located"
