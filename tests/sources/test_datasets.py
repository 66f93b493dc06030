"""The published data sets' layouts, and the paper's protocols on them."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import viewfold
from tests.support import miniatures
from tests.support.miniatures import write_file
from tests.support.synthetic import render_image
from viewfold import InputError, read_views
from viewfold.evaluation import paper_tables
from viewfold.metrics import score
from viewfold.sources.datasets import read_dataset
from viewfold.sources.directories import read_directory

over_all_layouts = pytest.mark.parametrize("writer", miniatures.LAYOUT_BY_WRITER, ids=lambda writer: writer.__name__)


@pytest.fixture(scope="module")
def get_dataset(tmp_path_factory):
    @cache
    def write_dataset(writer):
        root = tmp_path_factory.mktemp("dataset")
        return root, writer(root)

    return write_dataset


def copy_dataset(get_dataset, writer, directory):
    return shutil.copytree(get_dataset(writer)[0], directory / "copy")


@over_all_layouts
def test_dataset_has_expected_labels(get_dataset, writer):
    root, labels = get_dataset(writer)
    for view, expected in zip(read_views(root), labels, strict=True):
        for name, value in expected.items():
            assert getattr(view, name) == pytest.approx(value, abs=1e-4), name


@over_all_layouts
def test_directory_with_extra_image_requires_layout_prefix(get_dataset, writer, tmp_path):
    root = copy_dataset(get_dataset, writer, tmp_path)
    write_file(root / "bracket" / "front.png", render_image("van", 0))
    assert read_dataset(str(root)) == []
    name = miniatures.LAYOUT_BY_WRITER[writer]
    assert len(read_views(f"{name}:{root}")) == len(get_dataset(writer)[1])


@pytest.mark.parametrize(
    "names",
    [
        [f"mug/obj1__{number}.png" for number in range(36)],
        [f"mug/obj1__{number}.png" for number in range(1, 73)],
        ["mug1/mug1-090-000.png"],
        ["car/tripod_seq_01_001.jpg"],
        ["mug/red/mug_A1_H1_S1.bmp"],
        ["mug/mug_1_A1_H1_S1.jpg"],
        ["me/person01100-90+0.jpg"],
        ["01/frame_00001_rgb.png"],
        ["mug/mug_1/mug_1_1_1_crop.png"],
        ["mug_1/mug_1_1.png", "mug_1/mug_1_2.png"],
        ["Images/car_pascal/1.jpg"],
    ],
    ids=lambda names: names[-1],
)
def test_similar_file_names_are_not_a_dataset(names, tmp_path):
    for name in names:
        write_file(tmp_path / name, b"")
    assert list(map(repr, read_views(tmp_path))) == list(map(repr, read_directory(tmp_path)))


def test_mismatched_layout_prefix_is_rejected(get_dataset):
    with pytest.raises(InputError, match="does not have the biwi layout"):
        read_views(f"biwi:{get_dataset(miniatures.write_eth_80)[0]}")


@pytest.mark.parametrize("corrupt", [lambda content: b"", lambda content: content[:9], lambda content: b"nan " * 12])
@pytest.mark.parametrize(
    ("writer", "pattern"),
    [
        *((miniatures.write_epfl_cars, name) for name in ("tripod-seq.txt", "times.txt", "bbox_02.txt")),
        *((miniatures.write_biwi, name) for name in ("depth.cal", "rgb.cal", "*pose.bin", "*pose.txt")),
        (miniatures.write_objects_3d, "*.mask"),
        (miniatures.write_pascal_3d, "*.mat"),
        (miniatures.write_pointing_04, "person01101*.txt"),
        (miniatures.write_washington_scenes, "*.mat"),
    ],
)
def test_corrupt_label_file_is_named(get_dataset, writer, pattern, corrupt):
    path = min(get_dataset(writer)[0].rglob(pattern))
    content = path.read_bytes()
    path.write_bytes(corrupt(content))
    try:
        with pytest.raises(InputError, match=path.name.replace("+", r"\+")):
            read_views(get_dataset(writer)[0])
    finally:
        path.write_bytes(content)


def test_biwi_depth_is_decoded_and_colour_is_registered(get_dataset):
    view = read_views(get_dataset(miniatures.write_biwi)[0])[2]
    np.testing.assert_array_equal(np.asarray(view.depth), miniatures.render_depth_mm("sports car", 0))
    np.testing.assert_array_equal(np.asarray(view.image)[:, :94], render_image("sports car", 0)[:, :94])


@pytest.mark.parametrize(
    "corrupt", [lambda runs: runs[:-5], lambda runs: runs[:8] + b"\xff" * 8, lambda runs: b"\xff" * 16]
)
def test_corrupt_biwi_depth_is_rejected(get_dataset, corrupt, tmp_path):
    path = min(copy_dataset(get_dataset, miniatures.write_biwi, tmp_path).rglob("*.bin"))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match="run-length"):
        np.asarray(read_views(path.parent)[0].depth)


def test_washington_without_poses_keeps_every_frame(get_dataset, tmp_path):
    root = copy_dataset(get_dataset, miniatures.write_washington, tmp_path)
    for path in list(root.rglob("*_pose.txt")):
        path.unlink()
    assert [view.azimuth_deg for view in read_views(root)] == [None] * 42
    with pytest.raises(InputError, match="has no azimuth_deg"):
        viewfold.evaluate(root, "washington")


def evaluate_protocol(root, protocol, **options):
    """Return each method's and modality's last row, which is the total where there is one."""
    rows = viewfold.evaluate(root, protocol, methods=["hma", "nearest"], **options)
    assert any(row["method"] == "(printed)" for row in rows) == (protocol != "washington-categories")
    last_rows = {(row["method"], row["modalities"]): row for row in rows if row["method"] != "(printed)"}
    assert {method for method, _ in last_rows} == {"hma", "nearest"}
    return last_rows.values()


@pytest.mark.parametrize(
    ("protocol", "writer", "query_count", "min_correct_pct"),
    [
        ("cars-half", miniatures.write_epfl_cars, 18, 50),
        ("cars-leave-one-out", miniatures.write_epfl_cars, 36, 50),
        ("3d-objects-poses", miniatures.write_objects_3d, 8, 60),
        ("table-top", miniatures.write_table_top, 16, 70),
    ],
)
def test_pose_protocol_is_accurate_on_held_out_instances(get_dataset, protocol, writer, query_count, min_correct_pct):
    for row in evaluate_protocol(get_dataset(writer)[0], protocol):
        assert row["n_queries"] == query_count
        assert row["median_deg"] < 3
        # Some held-out shapes are confused front to back. If queries leaked into training, none would be.
        assert min_correct_pct < row["under_45_pct"] < 100


@pytest.mark.parametrize(
    ("protocol", "writer", "options", "query_count", "minima"),
    [
        ("pascal3d", miniatures.write_pascal_3d, {}, 8, {"under_22.5_pct": 100}),
        ("3d-objects-categories", miniatures.write_objects_3d, {"folds": 1}, 32, {"category_pct": 100}),
        ("washington", miniatures.write_washington, {}, 12, {"mean_score_pct": 90, "median_score_pct": 98}),
        ("washington-categories", miniatures.write_washington, {}, 12, {"category_pct": 100, "instance_pct": 100}),
    ],
)
def test_protocol_is_accurate_in_every_modality(get_dataset, protocol, writer, options, query_count, minima):
    for row in evaluate_protocol(get_dataset(writer)[0], protocol, **options):
        assert row["n_queries"] == query_count
        for column, minimum in minima.items():
            assert row[column] >= minimum, column


def test_biwi_folds_group_sequences_by_person(get_dataset):
    root = get_dataset(miniatures.write_biwi)[0]
    rows = viewfold.evaluate(root, "biwi", methods=["hma", "nearest"], folds=2)
    assert [row["modalities"] for row in rows[::2]] == ["colour", "depth", "both"]
    assert {row["n_queries"] for row in rows} == {15}
    assert all(row["elevation_deg"] < 15 for row in rows)
    with pytest.raises(InputError, match="3 folds of 2 instances"):
        viewfold.evaluate(root, "biwi", folds=3)


def test_modality_score_equals_that_of_separate_fit(get_dataset):
    views = read_views(get_dataset(miniatures.write_washington)[0])
    training = [replace(view, elevation_deg=None, capture=None) for view in views if view.capture != "2"]
    queries = [replace(view, elevation_deg=None) for view in views if view.capture == "2"]
    rows = viewfold.evaluate(views, "washington", methods="hma")[:3]
    for row, modalities in zip(rows, ("colour", "depth", "both"), strict=True):
        answers = viewfold.fit(training, method="hma", modalities=modalities).predict(queries)
        assert row["mean_score_i_pct"] == pytest.approx(100 - score(queries, answers).mean_deg / 1.8)


def test_category_folds_hold_out_every_pair_once(get_dataset):
    rows = viewfold.evaluate(get_dataset(miniatures.write_objects_3d)[0], "3d-objects-categories", methods="nearest")
    assert [row["n_queries"] for row in rows[:3]] == [3 * 2 * 8, 3 * 2 * 8, 96]


def test_grid_search_uses_only_training_cars(get_dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(paper_tables, "GRID_CELLS", (3, 7))
    monkeypatch.setattr(paper_tables, "GRID_CENTRES", (4, 8))
    root = copy_dataset(get_dataset, miniatures.write_epfl_cars, tmp_path)
    for path in root.glob("tripod_seq_0[34]*"):
        path.write_bytes(b"")
    rows = viewfold.evaluate(root, "cars-grid")
    assert [(row["hog_cells"], row["n_centres"]) for row in rows] == [(3, 4), (3, 8), (7, 4), (7, 8)]
    assert len({row["mean_deg"] for row in rows}) == 4
