"""Labels from directory names, and the pairing of images with depth and masks."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.files import create_files
from viewfold.core.errors import InputError
from viewfold.sources import read_views
from viewfold.sources.directories import create_file_view, is_depth, pair_files, read_directory


@pytest.mark.parametrize(
    ("prefix", "category", "instance"), [("", None, None), ("007/", None, "007"), ("mug/007/", "mug", "007")]
)
def test_directories_label_images_in_natural_order(tmp_path, prefix, category, instance):
    images = create_files(tmp_path, *(prefix + name for name in ("img1.jpeg", "IMG2.PNG", "img10.png")))
    create_files(tmp_path, ".DS_Store", prefix + "._img1.jpeg", prefix + "Thumbs.db", "notes/a.txt", ".cache/a/b/c.png")
    actual = [(view.image, view.given_as, view.category, view.instance) for view in read_views(tmp_path)]
    assert actual == [(image, str(image), category, instance) for image in images]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "mug/b.png"], "another depth"),
        (["mug/a.png", "mug/masks/a.png"], "another depth"),
        (["a/b/c/d.png"], "more than two directories deep"),
        (["notes.pdf"], "no images"),
    ],
)
def test_ambiguous_directory_is_rejected(tmp_path, names, message):
    create_files(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        read_views(tmp_path)


@pytest.mark.parametrize(
    ("file", "labels"),
    [
        ("mug.mp4", (None, "mug", "mug")),
        ("mug@low.mp4", (None, "mug", "low")),
        ("mug/low.mp4", (None, "mug", "low")),
        ("cups/mug/low.MOV", ("cups", "mug", "low")),
        ("cups/mug@.mp4", ("cups", "mug", "mug")),
        ("cups/mug@low/1.png", ("cups", "mug", "low")),
        ("cups/mug/@low/1.png", ("cups", "mug", "low")),
        ("cups/mug/a@b.png", ("cups", "mug", None)),
    ],
)
def test_path_gives_category_instance_and_capture(tmp_path, file, labels):
    create_files(tmp_path, file)
    [view] = read_views(tmp_path)
    assert (view.category, view.instance, view.capture) == labels


@pytest.mark.parametrize(
    ("image", "depth", "mask"),
    [
        ("x.png", "x_depth.png", None),
        ("x.JPG", "x-Depth.TIF", "x_mask.png"),
        ("x.png", "x_depthcrop.png", None),
        ("x_crop.png", "x_depthcrop.png", "x_maskcrop.png"),
        ("x_crop.png", "x_crop_depth.png", None),
        ("x.color.png", "x.depth.npy", None),
        ("rgb_7.png", "depth_7.png", "mask_7.png"),
        ("x.png", "x.pcd", None),
        (None, "x_depth.png", "x_mask.png"),
        (None, "x.PCD", None),
        ("depth_gauge.png", None, None),
        ("face_mask.png", None, None),
    ],
)
def test_files_of_one_view_are_paired(tmp_path, image, depth, mask):
    expected = [name and create_files(tmp_path, f"mug/{name}")[0] for name in (image, depth, mask)]
    create_files(tmp_path, "mug/poses.npy", "__MACOSX/mug/x.png", "mug/@eaDir/x.png/thumb.jpg")
    [view] = read_views(tmp_path)
    assert [view.image, view.depth, view.mask, view.instance] == [*expected, "mug"]
    assert view.given_as == str(expected[0] or expected[1])


def test_two_depths_for_one_image_are_rejected(tmp_path):
    create_files(tmp_path, "x.png", "x_depth.png", "x_depth.npy")
    with pytest.raises(InputError, match=r"second depth of x\.png"):
        read_views(tmp_path)


def test_ply_without_faces_is_a_point_cloud(tmp_path):
    create_files(tmp_path, "mug/photo.png")
    (tmp_path / "mug/scan.ply").write_text("ply\nelement vertex 3\nelement face 0\nend_header\n")
    actual = [(view.instance, bool(view.image), bool(view.depth)) for view in read_directory(tmp_path)]
    assert actual == [("mug", True, False), ("mug", False, True)]
    (tmp_path / "mug/scan.ply").write_text("ply\nelement vertex 3\nelement face 1\nend_header\n")
    assert [(view.instance, view.depth) for view in read_directory(tmp_path)] == [("scan", None)]


@pytest.mark.parametrize(
    ("name", "expects_depth"), [("a.pcd", True), ("a.npy", True), ("a_depth.png", True), ("a.png", False)]
)
def test_file_name_selects_depth_or_image(name, expects_depth):
    view = create_file_view(name)
    assert (view.depth, view.image, view.given_as) == ((name, None, name) if expects_depth else (None, name, name))


def test_directory_names_are_normalised_to_nfc(tmp_path):
    create_files(tmp_path, "cle\N{COMBINING ACUTE ACCENT}/a.png")
    assert read_views(tmp_path)[0].instance == "clé"


words = st.sampled_from(["x", "X", "1", "_", "-", ".", "depth", "mask", "crop", "rgb"])
file_names = st.builds(
    str.__add__, st.lists(words, min_size=1, max_size=4).map("".join), st.sampled_from([".png", ".pcd"])
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(file_names.map(Path), unique=True, max_size=6))
def test_pairing_keeps_every_file_and_never_uses_depth_as_image(paths):
    paths = [path for path in paths if path.suffix]
    try:
        views = pair_files(paths).values()
    except InputError as error:
        assert "is a second" in str(error)
        return
    assert {file for view in views for file in (view.image, view.depth, view.mask) if file} == set(paths)
    assert not any(is_depth(view.image) for view in views if view.image)


def test_depth_and_mask_directories_pair_by_name(tmp_path):
    names = [f"{part}/{directory}/{stem}.png" for part in "ab" for directory in ("RGB", "depth") for stem in "12"]
    create_files(tmp_path, *names, "a/masks/2_mask.png")
    actual = [(view.instance, view.image, view.depth, view.mask) for view in read_directory(tmp_path)]
    expected = [
        (part, tmp_path / part / f"RGB/{stem}.png", tmp_path / part / f"depth/{stem}.png")
        for part in "ab"
        for stem in "12"
    ]
    assert [each[:3] for each in actual] == expected
    assert [each[3] for each in actual] == [None, tmp_path / "a/masks/2_mask.png", None, None]
    for name, cause in (("b/RGB/3.png", "has no depth"), ("b/depth/4.png", "has no image")):
        create_files(tmp_path, name)
        with pytest.raises(InputError, match=cause):
            read_directory(tmp_path)


def test_role_may_precede_a_timestamp(tmp_path):
    colour, depth, gauge = create_files(tmp_path, "a_Color_17.25.png", "a_Depth_17.25.png", "my_depth_gauge_1.png")
    assert [(view.image, view.depth) for view in read_directory(tmp_path)] == [(colour, depth), (gauge, None)]


def test_converted_copy_replaces_its_original(tmp_path):
    paths = create_files(tmp_path, "a.stl", "b.step", "a.step")
    assert [view.image for view in read_directory(tmp_path)] == paths[:2]
