"""Segmenting and tracking the objects on rendered tables."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trimesh.creation import box, cylinder

import viewfold
from tests.support.synthetic import get_mesh
from viewfold import Camera, InputError, Tabletop, View
from viewfold.cli.scenes import SceneOptions
from viewfold.detection.tabletop import find_cut_off_boxes
from viewfold.detection.track_ids import TrackAssigner
from viewfold.imaging.table_frames import Placed, render_table

BOOK, CARTON, CAN = box((0.18, 0.26, 0.04)), box((0.07, 0.1, 0.14)), cylinder(0.035, 0.12)
APART = (Placed(CARTON, (0.1, -0.2, 0), 30), Placed(CAN, (-0.15, 0, 0)), Placed(get_mesh("red mug"), (0.1, 0.2, 0), 90))
SCENES = {
    "apart": APART,
    "stacked": (Placed(BOOK, (0, 0, 0), 20), Placed(CAN, (0, 0.05, 0.04))),
    "touching": (Placed(CARTON, (0, 0, 0)), Placed(CAN, (0, 0.085, 0))),
    "occluded": (Placed(box((0.04, 0.3, 0.08)), (-0.03, 0, 0)), Placed(cylinder(0.03, 0.22), (0.06, 0, 0))),
    "by the wall": (Placed(CARTON, (-0.39, 0.1, 0), 15),),
    "spout behind": (Placed(get_mesh("round teapot"), (0, 0, 0), 125),),
    "empty": (),
}


@cache
def render_scene(name, **camera):
    return render_table(SCENES[name], **{"width": 320} | camera)


def assert_objects_segmented(frame, segments):
    """Assert exactly one segment for each object, with an IoU above 0.8."""
    assert len(segments) == frame.labels.max()
    for label in range(1, frame.labels.max() + 1):
        expected = frame.labels == label
        assert max((expected & segment.mask).sum() / (expected | segment.mask).sum() for segment in segments) > 0.8


@pytest.mark.parametrize("name", SCENES)
def test_each_object_is_one_segment_and_room_is_ignored(name):
    assert_objects_segmented(render_scene(name), Tabletop().segment(render_scene(name).view))


@pytest.mark.parametrize(
    "camera",
    [
        {"elevation_deg": 15},
        {"elevation_deg": 90},
        {"azimuth_deg": 60},
        {"roll_deg": 25},
        {"width": 640, "distance_m": 2},
    ],
    ids=str,
)
def test_support_plane_is_table_not_wall_or_floor(camera):
    frame = render_scene("apart", **camera)
    segments = Tabletop().segment(frame.view)
    assert segments[0].support.distance_m == pytest.approx(frame.table_from_camera[2, 3], abs=0.003)
    assert len(segments) == 3


def test_segmentation_is_robust_to_depth_noise():
    frame = render_scene("apart", width=640)
    noise_m = np.random.default_rng(0).normal(0, 0.006, frame.depth_m.shape) * frame.depth_m**2
    assert_objects_segmented(frame, Tabletop().segment(replace(frame.view, depth=frame.depth_m + noise_m)))


def test_depth_hole_is_included_in_crop_mask():
    frame = render_scene("by the wall", width=640)
    row, column = np.mean(np.nonzero(frame.labels), axis=1).astype(int)
    depth_m = frame.depth_m.copy()
    depth_m[row - 4 : row + 4, column - 4 : column + 4] = 0
    [whole], [holed] = (Tabletop().segment(replace(frame.view, depth=depth)) for depth in (frame.depth_m, depth_m))
    assert holed.extract_view().mask.sum() == pytest.approx(whole.extract_view().mask.sum(), abs=20)


def test_inverted_camera_works_with_extrinsics():
    frame = render_scene("apart", roll_deg=180)
    assert_objects_segmented(frame, Tabletop(robot_from_camera=frame.table_from_camera).segment(frame.view))


def test_touching_objects_are_merged_without_split_touching():
    [whole] = Tabletop(split_touching=False).segment(render_scene("stacked").view)
    parts = Tabletop().segment(render_scene("stacked").view)
    assert (whole.mask == (parts[0].mask | parts[1].mask)).mean() > 0.999


def test_box_bounds_mask_and_position_is_centre_in_robot_frame():
    frame = render_scene("apart")
    segments = Tabletop(robot_from_camera=frame.table_from_camera).segment(frame.view)
    for segment, placed in zip(sorted(segments, key=lambda segment: segment.position_m[1]), APART[:2], strict=False):
        rows, columns = np.nonzero(segment.mask)
        assert segment.box == (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
        assert segment.position_m == pytest.approx((*placed.at_m[:2], placed.mesh.extents[2] / 2), abs=0.01)


def test_workspace_filters_objects():
    frame = render_scene("apart")
    table = Tabletop(workspace=(0, 0.4, -0.5, 0, 0, 0.3), robot_from_camera=frame.table_from_camera)
    [carton] = table.segment(frame.view)
    assert set(frame.labels[carton.mask]) <= {0, 1}
    assert Tabletop(workspace=(5, 6, 5, 6, 5, 6)).segment(frame.view) == []


def test_an_object_at_the_edge_of_the_depth_is_cut_off():
    frame = render_scene("apart")
    assert not any(segment.is_cut_off for segment in Tabletop().segment(frame.view))
    end = int(np.nonzero(frame.labels == 3)[1].mean()) + 15
    depth_m = frame.depth_m[:, :end] * (np.arange(end) < end - 15)  # Registration leaves a margin without depth.
    segments = Tabletop().segment(View(depth=depth_m, intrinsics=Camera(*frame.intrinsics, size=(end, len(depth_m)))))
    assert [segment.is_cut_off for segment in sorted(segments, key=lambda segment: segment.box)] == [False, False, True]


def test_track_ids_survive_camera_motion_and_empty_frames():
    table = Tabletop()
    ids = []
    for azimuth_deg in (0, 20, 60):
        frame = render_scene("apart", azimuth_deg=azimuth_deg)
        labels = viewfold.label_image(frame.view, table.segment(frame.view))
        ids.append([np.median(labels[frame.labels == label]) for label in (1, 2, 3)])
        assert table.segment(replace(frame.view, depth=0 * frame.depth_m)) == []
    assert ids[0] == ids[1] == ids[2]
    assert sorted(ids[0]) == [1, 2, 3]


def test_identical_parts_keep_ids_and_replaced_part_gets_new_id():
    tracks = TrackAssigner()
    positions = np.arange(5) * 0.08 + 0.5j
    appearances = np.zeros((5, 6))
    is_cut_off = np.zeros(5, bool)
    assert tracks.assign_ids(positions, appearances, is_cut_off).tolist() == [1, 2, 3, 4, 5]
    assert tracks.assign_ids(positions[::-1] + 0.02, appearances, is_cut_off).tolist() == [5, 4, 3, 2, 1]
    appearances[2, 0] = 2
    assert tracks.assign_ids(positions + 0.02, appearances, is_cut_off).tolist() == [1, 2, 6, 4, 5]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 240), st.integers(1, 320), st.floats(0, 1), st.floats(0, 0.05), st.floats(60, 3000))
def test_any_depth_gives_segments_that_do_not_overlap(height, width, hole_fraction, noise_m, focal):
    rng = np.random.default_rng(0)
    depth_m = render_scene("apart").depth_m[-height:, :width]
    depth_m = np.abs(depth_m + rng.normal(0, noise_m**2 * 20, depth_m.shape))
    frame = View(
        depth=depth_m * (rng.random(depth_m.shape) > hole_fraction**3),
        intrinsics=(focal, focal, width / 2, height / 2),
    )
    segments = Tabletop().segment(frame)
    assert sum(segment.mask.sum() for segment in segments) == np.count_nonzero(viewfold.label_image(frame, segments))
    assert all(np.any(segment.extract_view().mask) for segment in segments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tabletop().segment(render_scene("empty").depth_m), "expected viewfold.View"),
        (lambda: Tabletop().segment(View(render_scene("empty").colour)), "no depth"),
        (lambda: Tabletop().segment(View(depth=render_scene("empty").depth_m)), "no intrinsics"),
        (lambda: Tabletop(workspace=(1, 0, 0, 1, 0, 1)), "each pair increasing"),
        (lambda: Tabletop(robot_from_camera=render_scene("empty").table_from_camera.T), "row by row"),
        (lambda: Tabletop(robot_from_camera=np.diag([1, 1, -1, 1])), "mirrors"),
        (lambda: Tabletop(robot_from_camera=np.eye(4) + 900 * np.eye(4, k=3)), "in metres"),
    ],
)
def test_invalid_input_is_rejected_with_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_cut_off_detection_follows_irregular_depth_margin():
    depth = np.ones((480, 640), np.float32)
    depth[:, 630:] = depth[200:, 615:] = 0
    boxes = np.array([(560, 300, 55, 60), (545, 50, 55, 60)])
    assert find_cut_off_boxes(boxes, depth).tolist() == [True, False]


def test_frame_listed_once_per_box_is_deduplicated(tmp_path):
    rows = [f"{frame}.png,{name},0,0,9,9" for frame in "ab" for name in ("mug", "cap")]
    (tmp_path / "f.csv").write_text("\n".join(["depth,instance,box_x,box_y,box_width,box_height", *rows]))
    assert [frame.given_as for frame in SceneOptions().read_distinct_frames([str(tmp_path / "f.csv")])] == [
        "a.png",
        "b.png",
    ]
