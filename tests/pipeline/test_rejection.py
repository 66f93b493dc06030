"""From end to end: when an answer is `unknown` and why, the closed-set best guess, and the early exit."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

import viewfold
from tests.support.synthetic import (
    TRAINED,
    create_descriptor_table,
    create_unseen_views,
    fit_descriptor_model,
    generate_queries,
    get_mesh,
    over_posed_spaces,
    save_and_load,
)
from viewfold.core.parallel import ignore_progress
from viewfold.core.poses import CIRCLE, ROTATIONS
from viewfold.core.results import Rejection
from viewfold.imaging.rendering import render_mesh
from viewfold.methods.default import inference
from viewfold.metrics import compute_pose_errors_deg
from viewfold.pipeline.decisions import REASONS
from viewfold.pipeline.training_set import list_training_views

ELEVATION_DEG = 30


def fit_mesh(mesh, directory):
    mesh.export(directory / "part.ply")
    poses = viewfold.PoseRange((ELEVATION_DEG, ELEVATION_DEG), step_deg=15)
    return save_and_load(viewfold.fit(directory / "part.ply", poses=poses), directory)


def render_revolution(mesh, roll_deg):
    poses = ROTATIONS.from_angles(
        np.array([[azimuth, ELEVATION_DEG, roll_deg] for azimuth in range(7, 360, 31)], float)
    )
    return [render_mesh(mesh, pose).colour for pose in poses]


def test_toppled_mesh_is_unknown_because_of_its_pose(tmp_path):
    mesh = get_mesh("red mug")
    model = fit_mesh(mesh, tmp_path)
    assert {answer.status for answer in model.predict(render_revolution(mesh, 0))} == {"known"}
    toppled = model.predict(render_revolution(mesh, 90) + render_revolution(mesh, 180))
    assert {answer.status for answer in toppled} == {"unknown"}
    assert np.mean([answer.reason == REASONS[Rejection.UNTRAINED_POSE] for answer in toppled]) > 0.5


def test_untrained_poses_do_not_reject_a_mesh_that_looks_the_same_when_toppled(tmp_path):
    def count_known(model):
        return sum(answer.status == "known" for answer in model.predict(views))

    model = fit_mesh(trimesh.creation.box(), tmp_path)
    poses = viewfold.PoseRange((ELEVATION_DEG, ELEVATION_DEG), step_deg=33)
    views = list_training_views(tmp_path / "part.ply", poses, False, None, ignore_progress)
    estimator = model.estimator.replace_methods(lambda method, _: replace(method, untrained_poses=None))
    assert count_known(model) + 1 >= count_known(replace(model, estimator=estimator)) > len(views) / 2


def test_indistinguishable_objects_are_unknown_and_share_the_closed_set_confidence():
    table = create_descriptor_table(CIRCLE) | {"categories": None}
    twin = create_descriptor_table(CIRCLE, [0], noise=0)["descriptors"]
    table["descriptors"][table["instances"] == "object1"] = np.random.default_rng(0).normal(twin, 0.02)
    model = viewfold.fit_descriptors(**table)
    twins, _, _ = generate_queries(CIRCLE, [0])
    assert {answer.reason for answer in model.predict_descriptors(twins)} == {REASONS[Rejection.AMBIGUOUS]}
    for answer in model.predict_descriptors(twins, closed_set=True):
        assert {answer.instance, answer.alternatives[0].instance} == {"object0", "object1"}
        assert (answer.confidence, answer.alternatives[0].probability) == pytest.approx((0.5, 0.5), abs=0.2)
    assert {answer.status for answer in model.predict_descriptors(generate_queries(CIRCLE, [2])[0])} == {"known"}


def create_hard_queries(model):
    """Return descriptors of trained and untrained objects, of blends of pairs of them, and of blank crops."""
    rows = model.describe(create_unseen_views(*TRAINED, "saloon", "kitchen chair", "round teapot"))
    blends = (rows + np.random.default_rng(0).permutation(rows)) / 2
    return np.vstack([rows, blends, model.method.blank_descriptors[::10]])


def test_closed_set_gives_a_best_guess_for_every_unknown_query(model):
    descriptors = create_hard_queries(model)
    answers = model.predict_descriptors(descriptors)
    assert {"known", "unknown"} <= {answer.status for answer in answers}
    for answer, guess in zip(answers, model.predict_descriptors(descriptors, closed_set=True), strict=True):
        assert (answer.reason is not None) == (answer.status == "unknown")
        assert guess.instance in TRAINED
        assert guess.reason is None
        assert 0 <= guess.azimuth_deg < 360
        assert guess.familiarity == answer.familiarity
        if answer.status == "known":
            assert (guess.instance, guess.azimuth_deg) == (answer.instance, answer.azimuth_deg)
            assert guess.confidence >= answer.confidence - 1e-6


@pytest.mark.parametrize("closed_set", [False, True])
def test_confidence_is_consistent_with_the_alternatives(model, closed_set):
    answers = model.predict_descriptors(create_hard_queries(model), closed_set=closed_set)
    ambiguous = [answer for answer in answers if answer.alternatives]
    assert ambiguous
    for answer in ambiguous:
        level = "instance" if answer.status == "known" else "category"
        has_name = np.array([getattr(other, level) == getattr(answer, level) for other in answer.alternatives])
        probabilities = np.array([other.probability for other in answer.alternatives])
        assert probabilities[has_name].sum() <= answer.confidence + 1e-6
        assert probabilities[~has_name].sum() <= 1 - answer.confidence + 1e-6


def test_early_exit_gives_the_name_and_pose_of_the_full_search(model, monkeypatch, tmp_path):
    views = create_unseen_views(*TRAINED)
    answers = model.predict(views)
    monkeypatch.setattr(inference, "_EARLY_EXIT_LOG_ODDS", np.inf)
    expected = save_and_load(replace(model, stored_views=None), tmp_path).predict(views)
    exit_count = sum(first.familiarity != second.familiarity for first, second in zip(answers, expected, strict=True))
    assert exit_count > len(views) / 4
    assert [answer.instance for answer in answers] == [answer.instance for answer in expected]
    assert np.max(compute_pose_errors_deg(expected, answers, up_to_symmetry=True)) < 2


@over_posed_spaces
def test_familiarity_falls_with_noise_and_does_not_saturate(space):
    descriptors = generate_queries(space, [0], count_per_instance=1, noise=0)[0]
    direction = np.random.default_rng(0).normal(size=descriptors.shape[1])
    answers = fit_descriptor_model(space).predict_descriptors(
        descriptors + np.geomspace(0.02, 200, 13)[:, None] * direction
    )
    assert (answers[0].status, answers[-1].status) == ("known", "unknown")
    assert (np.diff([answer.familiarity for answer in answers]) < 0).all()
