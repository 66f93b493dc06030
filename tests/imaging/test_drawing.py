from dataclasses import replace

import numpy as np
import pytest

from viewfold.core.errors import InputError
from viewfold.core.results import Answer, Detection
from viewfold.core.views import Frame
from viewfold.imaging.drawing import create_contact_sheet, draw_answer, draw_scene

IMAGE = np.zeros((320, 320, 3), np.uint8)
KNOWN = Answer(None, "known", "mug", "cup")
FRONT_VIEW = (0.5, 0.5, 0.5, -0.5)
FULL = Answer("a.png", "known", "mug", "cup", 40, 20, 10, FRONT_VIEW, 15, 0.9, 1, 2, None, (-20, 10, 200, 900))
AREAS = {"image": np.s_[:320], "name": np.s_[324:362, :205], "pose": np.s_[362:, :205], "dial": np.s_[324:, 205:]}


def draw_fields(**fields):
    return draw_answer(IMAGE, replace(KNOWN, **fields)).astype(int)


def draw_dial(**fields):
    return draw_fields(**fields)[-67:-7, -71:-11]


def compute_centroid(mask):
    """Return (right, down) from the image's centre."""
    return (np.argwhere(mask).mean(axis=0) + 0.5 - np.array(mask.shape) / 2)[::-1]


@pytest.mark.parametrize(
    ("field", "expected_areas"),
    [
        ("instance", {"name"}),
        ("confidence", {"name"}),
        ("box", {"image"}),
        ("quaternion_wxyz", {"image", "dial"}),  # The elevation dial replaces the axes.
        ("azimuth_deg", {"pose", "dial"}),
        ("elevation_deg", {"pose"}),
        ("roll_deg", {"pose"}),
        ("uncertainty_deg", {"pose", "dial"}),
        ("symmetry", {"pose", "dial"}),
    ],
)
def test_omitting_field_changes_only_its_areas(field, expected_areas):
    answer = replace(FULL, box=(40, 40, 200, 200))
    is_changed = draw_answer(IMAGE, answer) != draw_answer(IMAGE, replace(answer, **{field: None}))
    assert {name for name, area in AREAS.items() if is_changed[area].any()} == expected_areas


def test_scene_tints_each_mask_by_track_id_and_leaves_other_pixels():
    frame = Frame(np.full((480, 960, 3), 100, np.uint8), None, None, None)
    masks = np.zeros((2, 480, 960), bool)
    masks[0, 100:300, 100:300] = masks[1, 100:300, 600:800] = True
    image = draw_scene(frame, [Detection(None, masks[0], track_id=1), replace(KNOWN, mask=masks[1], track_id=2)])
    assert len({tuple(image[120, column]) for column in (120, 450, 620)}) == 3
    assert (image[310:] == 100).all()
    assert (frame.colour == 100).all()


def test_statuses_are_distinguishable_without_other_fields():
    statuses = ["known", "similar", "unknown", "error"]
    assert len({draw_answer(IMAGE, Answer(None, status)).tobytes() for status in statuses}) == len(statuses)


@pytest.mark.parametrize(("shape", "width"), [((1, 1), 320), ((2, 3000), 960), ((500, 3), 500)])
def test_output_width_is_clamped(shape, width):
    output = draw_answer(np.zeros((*shape, 3), np.uint8), FULL, "a caption")
    assert output.shape[1:] == (width, 3)
    assert output.dtype == np.uint8


def test_image_pixels_are_preserved():
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    np.testing.assert_array_equal(draw_answer(image, KNOWN, "a caption")[:319], image[:319])


def test_box_is_scaled_with_image():
    marked = np.argwhere(draw_answer(IMAGE[:80, :80], replace(KNOWN, box=(10, 20, 30, 40)))[:318].any(axis=-1))
    np.testing.assert_allclose([marked.min(axis=0), marked.max(axis=0)], [(80, 40), (240, 160)], atol=2)


@pytest.mark.parametrize(("azimuth", "right_and_down"), [(0, (0, 1)), (90, (-1, 0)), (180, (0, -1))])
def test_needle_shows_front_from_above(azimuth, right_and_down):
    needle = compute_centroid(draw_dial(azimuth_deg=azimuth)[..., 1] > 200)
    np.testing.assert_allclose(needle / np.linalg.norm(needle), right_and_down, atol=0.1)


@pytest.mark.parametrize(
    ("symmetry", "rotation_deg", "is_same"), [(3, 120, True), (0, 47, True), (3, 60, False), (1, 120, False)]
)
def test_dial_is_periodic_in_symmetry_order(symmetry, rotation_deg, is_same):
    first, second = (
        draw_dial(azimuth_deg=10 + offset_deg, symmetry=symmetry, uncertainty_deg=9) for offset_deg in (0, rotation_deg)
    )
    assert (np.abs(first - second).mean() < 0.1) == is_same


def test_front_view_has_y_right_and_z_up():
    output = draw_fields(quaternion_wxyz=FRONT_VIEW)[:319]
    green, blue = (compute_centroid(output[..., channel] - output[..., 0] > 100) for channel in (1, 2))
    assert green[0] > 20
    assert blue[1] < -20


def test_a_long_name_stays_off_the_draw_dial():
    np.testing.assert_array_equal(
        draw_dial(azimuth_deg=0, instance="long\nname " * 99, confidence=1), draw_dial(azimuth_deg=0)
    )


@pytest.mark.parametrize("names", [("杯子", "椅子"), ("кот", "дом"), ("é", "ü")])
def test_non_ascii_names_are_distinguishable(names):
    assert (draw_fields(instance=names[0]) != draw_fields(instance=names[1])).any()


def test_contact_sheet_keeps_tiles_in_row_major_order():
    tiles = [np.full((10 - index, 6 + index, 3), index, np.uint8) for index in range(5)]
    sheet = create_contact_sheet(tiles, column_count=3)[..., 0]
    assert [(sheet == index).sum() for index in range(5)] == [tile[..., 0].size for tile in tiles]
    cells = [tuple(np.round(compute_centroid(sheet == index)[::-1] / 9)) for index in range(5)]
    assert cells == sorted(set(cells))


def test_empty_contact_sheet_is_rejected():
    with pytest.raises(InputError, match="0 tiles"):
        create_contact_sheet([], 3)
