"""Validation, encoding and ordering of training labels."""

from dataclasses import replace

import numpy as np
import pytest

from tests.sources.files import create_files
from viewfold.core.errors import InputError
from viewfold.core.poses import ANGLE_NAMES, POSE_SPACES, ROTATIONS
from viewfold.core.views import View
from viewfold.sources.labels import label_arrays, label_views


@pytest.mark.parametrize("space", POSE_SPACES.values(), ids=str)
def test_labels_are_invariant_to_view_order(tmp_path, space):
    rng = np.random.default_rng(0)
    angles = space.to_angles(space.sample_poses(4, rng))[np.arange(24) % 4]
    names = [("part10", "b"), ("part2", None), ("Part3", "a")]
    paths = create_files(tmp_path, *map(str, range(24)))
    views = [View(path, *names[index % 3], *angles[index]) for index, path in enumerate(paths)]
    labels = label_views(views)
    ordered = [views[index] for index in labels.order]
    assert labels.space is space
    assert (labels.instance_names, labels.category_names) == (("part2", "Part3", "part10"), ("a", "b"))
    assert labels.categories.tolist() == [-1, 0, 1]
    assert labels.instances.tolist() == sorted(labels.instances)
    assert [labels.instance_names[index] for index in labels.instances] == [view.instance for view in ordered]
    np.testing.assert_allclose(
        space.compute_distance_deg(labels.poses, space.from_angles(angles[labels.order])), 0, atol=1e-9
    )
    shuffled = [views[index] for index in rng.permutation(24)]
    assert [shuffled[index] for index in label_views(shuffled).order] == ordered


@pytest.mark.parametrize("angle_count", [1, 2, 3])
def test_labels_are_invariant_to_full_turns(angle_count):
    angles = np.array([[0, 10, 180], [350, -90, 0], [0, 10, -180], [180, 0, 20]], float).T
    shifted = angles + np.array([[360, -360, 0, 720], [0, 0, 0, 0], [-360, 0, 360, 360]])
    first, second = (
        label_arrays([7] * 4, **dict(zip(ANGLE_NAMES[:angle_count], columns, strict=False)))
        for columns in (angles, shifted)
    )
    assert first.instance_names == ("7",)
    assert (first.order.tolist(), first.poses.tobytes()) == (second.order.tolist(), second.poses.tobytes())


def test_quaternion_its_negative_and_its_angles_give_equal_labels():
    quaternions = np.vstack([ROTATIONS.sample_poses(20, np.random.default_rng(0)), np.eye(4)])
    angles = dict(zip(ANGLE_NAMES, ROTATIONS.to_angles(quaternions).T, strict=True))
    expected = label_arrays(["a"] * 24, quaternion_wxyz=quaternions)
    for pose in ({"quaternion_wxyz": -1.01 * quaternions}, angles, angles | {"quaternion_wxyz": quaternions}):
        labels = label_arrays(["a"] * 24, **pose)
        np.testing.assert_array_equal(labels.order, expected.order)
        np.testing.assert_allclose(labels.poses, expected.poses, atol=1e-9)


def test_category_of_one_view_applies_to_instance():
    assert label_arrays(np.array(["a", "a", "b"]), [None, "mug", np.nan]).categories.tolist() == [0, -1]


@pytest.mark.parametrize("azimuths", [[0, 0, 0], [0, 2, 4], [-2.5, 0, 2.5], [0, 0.1, 0.2], [360, 1.8, 3.6]])
def test_small_angles_in_degrees_are_accepted(azimuths):
    label_arrays(["a"] * 3, azimuth_deg=azimuths)


IDENTITY = (1, 0, 0, 0)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"instances": []}, "no views"),
        ({"instances": "ab"}, "single str"),
        ({"instances": ["a", " "]}, "view 1: has no instance"),
        ({"instances": ["a", None], "origins": ["row 2", "row 3"]}, "row 3: has no instance"),
        ({"categories": ["x", "y"]}, 'view 0: instance "a" is in category "x", but in "y" at view 1'),
        ({"categories": ["x"]}, "categories has 1 entries"),
        ({"azimuth_deg": 0}, "single int"),
        ({"azimuth_deg": [0, None]}, "view 1: has no azimuth_deg"),
        ({"azimuth_deg": [0, np.inf]}, "view 1: azimuth_deg is inf"),
        ({"azimuth_deg": [0, "left"]}, "view 1: azimuth_deg is left"),
        ({"azimuth_deg": [0, np.pi]}, "view 1: .* radians"),
        ({"elevation_deg": [0, 0]}, "no azimuth_deg"),
        ({"azimuth_deg": [0, 0], "roll_deg": [0, 0]}, "no elevation_deg"),
        ({"azimuth_deg": [0, 0], "elevation_deg": [0, -91]}, "view 1: elevation_deg is -91"),
        ({"quaternion_wxyz": [IDENTITY, (0, 0, 0, 0)]}, "view 1: the quaternion has length 0"),
        ({"quaternion_wxyz": [IDENTITY, (1, 0, 0)]}, "view 1: .* four numbers"),
        ({"quaternion_wxyz": [IDENTITY, IDENTITY], "azimuth_deg": [0, 0]}, "different poses"),
        ({"quaternion_wxyz": [IDENTITY, IDENTITY]} | dict.fromkeys(ANGLE_NAMES, (0, 0)), "different poses"),
    ],
)
def test_invalid_labels_are_rejected_with_row(columns, message):
    with pytest.raises(InputError, match=message):
        label_arrays(**{"instances": ["a", "a"]} | columns)


def test_missing_files_are_reported_together(tmp_path):
    views = [
        View(tmp_path / f"{index}.png", "a", mask=tmp_path / "mask.png", origin=f"row {index}") for index in range(9)
    ]
    create_files(tmp_path, "0.png")
    with pytest.raises(InputError, match=r"9 files are missing \(row 0: .*mask.png.*row 4: .*4.png.*8.png.\)"):
        label_views(views)
    with pytest.raises(InputError, match=r"99 files are missing \(view 0: .*and 94 more"):
        label_views([View(depth=tmp_path / f"{index}.pcd", instance="a") for index in range(99)])


def test_duplicate_image_needs_equal_label_or_other_box(tmp_path):
    view = View(*create_files(tmp_path, "a.png"), "a", azimuth_deg=0)
    label_views([view, replace(view, azimuth_deg=360), replace(view, instance="b", box=(0, 0, 5, 5))])
    for change, field in (({"instance": "b"}, "instance"), ({"azimuth_deg": 90}, "pose")):
        with pytest.raises(InputError, match=f"view 1: repeats the image of view 0 with another {field}"):
            label_views([view, replace(view, **change)])
    in_memory = replace(view, image=np.zeros((2, 2)))
    label_views([in_memory, replace(in_memory, instance="b")])


def test_duplicate_check_covers_depth_files_and_video_frames(tmp_path):
    depth, video = create_files(tmp_path, "a.pcd", "a.mp4")
    with pytest.raises(InputError, match="repeats the image"):
        label_views([View(depth=depth, instance=name) for name in "ab"])
    assert label_views([View(video, name, time_s=time_s) for time_s, name in enumerate("ab")]).order.tolist() == [0, 1]
