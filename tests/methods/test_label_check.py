"""The label check names the views whose labels were changed, and no others."""

import numpy as np
import pytest

import viewfold
from tests.support.synthetic import create_descriptor_table, fit_descriptor_model, over_all_spaces, over_posed_spaces
from viewfold.core.poses import ANGLE_NAMES, CIRCLE, NO_POSE, ROTATIONS, get_pose
from viewfold.methods.default import label_check, sampling
from viewfold.methods.manifolds import solve_ridge


def find_suspects(table):
    return {suspect["index"]: suspect for suspect in viewfold.fit_descriptors(**table).info()["suspect_views"]}


def find_outliers_by_refitting(design, targets, penalty):
    def compute_energies(rows):
        energies = []
        for row in rows:
            others = rows[rows != row]
            weights = solve_ridge(design[others].T @ design[others], design[row], penalty)
            residual = targets[row] - design[others] @ weights @ targets[others]
            energies.append(residual @ residual / (1 + design[row] @ weights))
        return np.array(energies)

    rows = np.arange(len(targets))
    while True:
        energies = compute_energies(rows)
        remaining = np.delete(rows, energies.argmax())
        if energies.max() < label_check._OUTLIER_RATIO * np.median(compute_energies(remaining)):
            return ~np.isin(np.arange(len(targets)), rows)
        rows = remaining


@pytest.mark.parametrize("seed", range(5))
def test_closed_form_outliers_equal_those_of_refitting(seed):
    rng = np.random.default_rng(seed)
    design, penalty = rng.normal(size=(40, 20)), 0.01 * np.eye(20)
    targets = design @ rng.normal(size=(20, 30)) + rng.normal(size=(40, 30))
    targets[:6] += rng.normal(size=(6, 30)) * np.geomspace(1, 20, 6)[:, None]
    expected = find_outliers_by_refitting(design, targets, penalty)
    assert 0 < expected.sum() <= 6
    np.testing.assert_array_equal(label_check.find_outliers(design, targets, penalty), expected)


@over_all_spaces
def test_true_labels_are_not_suspect(space):
    assert fit_descriptor_model(space).info()["suspect_views"] == []


@over_posed_spaces
def test_swapped_poses_are_suspect_and_the_true_ones_are_suggested(space):
    table = create_descriptor_table(space, range(1))
    names = ANGLE_NAMES[: space.angle_count]
    true_poses = space.from_angles(np.column_stack([table[name] for name in names]))
    rows = [3, int(space.compute_distance_deg(true_poses, true_poses[3]).argmax())]
    for name in names:
        table[name][rows] = table[name][rows[::-1]]
    suspects = find_suspects(table)
    assert sorted(suspects) == sorted(rows)
    for row, suspect in suspects.items():
        assert [suspect["label"][name] for name in names] == [table[name][row] for name in names]
        suggested_pose = get_pose(viewfold.View(**suspect["suggested_label"]))[1]
        assert space.compute_distance_deg(suggested_pose, true_poses[row]) < 5


@pytest.mark.parametrize("has_pose", [True, False])
def test_swapped_instances_are_suspect(has_pose):
    table = create_descriptor_table(CIRCLE if has_pose else NO_POSE, range(2))
    table["descriptors"][[5, 29]] = table["descriptors"][[29, 5]]
    suggested = {row: suspect["suggested_label"]["instance"] for row, suspect in find_suspects(table).items()}
    assert suggested == {5: "object1", 29: "object0"}


def test_views_outside_the_sample_are_checked(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_SIZE", 48)
    table = create_descriptor_table(CIRCLE)
    rows = np.arange(9) * 25
    table["azimuth_deg"][rows] += 100
    assert sorted(find_suspects(table)) == rows.tolist()


def test_quaternion_is_repeated_and_suggested_as_a_quaternion():
    table = create_descriptor_table(ROTATIONS, range(1))
    quaternions = ROTATIONS.from_angles(np.column_stack([table.pop(name) for name in ANGLE_NAMES]))
    true_pose = quaternions[7].copy()
    quaternions[7] = -0.5, 0.5, 0.5, 0.5
    [suspect] = find_suspects(table | {"quaternion_wxyz": quaternions}).values()
    assert "view 7 is labelled object0, quaternion -0.5 0.5 0.5 0.5, but looks like object0, quat" in suspect["text"]
    assert ROTATIONS.compute_distance_deg(np.array(suspect["suggested_label"]["quaternion_wxyz"]), true_pose) < 5


def test_view_without_a_pose_is_named_by_its_neighbour():
    """Each instance is a ring, whose mean is as far from its own views as from the other's."""
    turns = np.exp(2j * np.pi * np.arange(36) / 36)[:, None].view(float)
    descriptors = np.vstack([np.hstack([turns, 0 * turns]), np.hstack([0 * turns, turns])])
    instances = ["a"] * 36 + ["b"] * 36
    assert not find_suspects({"descriptors": descriptors, "instances": instances})
    instances[40] = "a"
    suspects = find_suspects({"descriptors": descriptors, "instances": instances})
    assert {index: each["suggested_label"] for index, each in suspects.items()} == {40: {"instance": "b"}}
