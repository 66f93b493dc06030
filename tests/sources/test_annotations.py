"""Every tool's export of the same annotations gives the same views."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.corruption import EDITS, SEEDED, assert_read_or_refused
from viewfold import InputError, read_views
from viewfold.io.frames import read_frame
from viewfold.pipeline.queries import convert_to_views
from viewfold.sources.reading import read_views_for

TRIANGLE = [[8, 4], [24, 4], [8, 20]]
EXPECTED = [("007", (8, 4, 16, 16)), ("NO", (30, 10, 10, 20))]
YOLO = "0 0.2 0.125 0.6 0.125 0.2 0.625\r\n\r\n1 0.875 0.625 0.25 0.625 0.93\r\n"
SETTINGS = "path: /elsewhere/parts\ntrain: ../train/images\nval: ../valid/images\ntest:\nnames: [007, NO]\n"


def write_file(path, text=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        Image.new("RGB", (40, 32)).save(path)
    else:
        path.write_text(text, "utf-8-sig", newline="")
    return path


def encode_coco(file_name, segmentation=None):
    annotations = [
        {
            "image_id": 3,
            "category_id": 7,
            "bbox": [8, 4, 16, 16],
            "segmentation": segmentation or [[8, 4, 24, 4, 8, 20]],
        },
        {"image_id": 3, "category_id": 9, "bbox": [30, 10, 10, 20], "segmentation": []},
        {"image_id": 3, "category_id": 9, "bbox": [0, 0, 40, 32], "iscrowd": 1},
    ]
    categories = [{"id": id_, "name": name, "supercategory": "project"} for id_, name in ((7, "007"), (9, "NO"))]
    images = [{"id": 3, "file_name": file_name, "width": 40, "height": 32}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def encode_labelme():
    shapes = [
        {"label": "007", "points": TRIANGLE, "shape_type": "polygon"},
        {"label": "NO", "points": [[40, 30], [30, 10]], "shape_type": "rectangle"},
        {"label": "tip", "points": [[1, 1]], "shape_type": "point"},
    ]
    return json.dumps({"shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageWidth": 40, "imageHeight": 32})


def write_layout(root, layout):
    for split in ("train", "valid"):
        files = {
            "yolo": {f"{split}/images/a.png": None, f"{split}/labels/a.txt": YOLO, "data.yaml": SETTINGS},
            "yolo by kind": {f"images/{split}/a.png": None, f"labels/{split}/a.txt": YOLO, "classes.txt": "007\nNO"},
            "coco": {f"{split}/a.png": None, f"{split}/_annotations.coco.json": encode_coco("a.png")},
            "coco 2017": {f"{split}2017/a.png": None, f"annotations/instances_{split}2017.json": encode_coco("a.png")},
            "labelme": {f"{split}/a.png": None, f"{split}/a.json": encode_labelme()},
        }[layout]
        for name, text in files.items():
            write_file(root / name, text)
    return root


def summarise_views(views):
    return [(view.instance, tuple(np.round(view.box, 6))) for view in views]


@pytest.mark.parametrize("layout", ["yolo", "yolo by kind", "coco", "coco 2017", "labelme"])
def test_layout_gives_boxes_masks_and_its_split(tmp_path, layout):
    root = write_layout(tmp_path / "data", layout)
    for purpose, split in (("training", "train"), ("testing", "valid")):
        views = read_views_for(purpose, root)
        assert summarise_views(views) == EXPECTED
        assert all(split in str(view.image.relative_to(root)) and view.category is None for view in views)
    mask = read_frame(views[0], with_mask=True).alpha
    assert (mask[6, 10], mask[18, 22], views[1].mask) == (255, 0, None)
    assert np.count_nonzero(mask) == pytest.approx(128, rel=0.25)


def test_file_or_split_may_be_given_alone(tmp_path):
    yolo, coco = write_layout(tmp_path / "yolo", "yolo"), write_layout(tmp_path / "coco", "coco")
    for path in (yolo / "data.yaml", yolo / "valid", coco / "valid", coco / "valid/_annotations.coco.json"):
        assert summarise_views(read_views(path)) == EXPECTED


def test_directory_of_queries_ignores_annotations(tmp_path):
    [view] = convert_to_views(write_layout(tmp_path, "labelme") / "train")
    assert view.box is None


def encode_counts(counts):
    """As COCO's own tools compress them."""
    characters = []
    for index, count in enumerate(counts):
        value, has_more = count - (counts[index - 2] if index > 2 else 0), True
        while has_more:
            code, value = value & 0x1F, value >> 5
            has_more = value != (-1 if code & 0x10 else 0)
            characters.append(chr(48 + code + 0x20 * has_more))
    return "".join(characters)


@SEEDED
@given(st.sets(st.integers(1, 40 * 32 - 1), min_size=1, max_size=9), st.booleans())
def test_run_lengths_give_their_mask(tmp_path_factory, boundaries, is_compressed):
    root, counts = tmp_path_factory.getbasetemp() / "runs", np.diff([0, *sorted(boundaries), 40 * 32]).tolist()
    write_file(root / "a.png")
    segmentation = {"size": [32, 40], "counts": encode_counts(counts) if is_compressed else counts}
    view = read_views(write_file(root / "a.json", encode_coco("a.png", segmentation)))[0]
    expected = np.searchsorted(sorted(boundaries), np.arange(40 * 32), "right") % 2
    np.testing.assert_array_equal(np.asarray(view.mask).ravel("F"), expected)


@pytest.mark.parametrize(
    ("layout", "name", "text", "cause"),
    [
        ("yolo", "train/labels/a.txt", "0 20 16 10 10", "line 1: .*fractions"),
        ("yolo", "train/labels/a.txt", "\n0 0,5 0,5 0,1 0,1", "line 2: .*decimal points"),
        ("yolo", "train/labels/a.txt", "2 0.5 0.5 0.1 0.1", "class 2 has no name"),
        ("yolo", "train/labels/a.txt", "", "no annotated object"),
        ("yolo", "data.yaml", "train: lost\nnames: [a]", '"lost" are missing'),
        ("coco", "train/_annotations.coco.json", encode_coco("b.png"), '"b.png" is missing'),
        ("labelme", "train/a.json", encode_labelme().replace(": 40", ": 80"), "annotated at 80x32"),
    ],
)
def test_unusable_annotation_names_its_cause(tmp_path, layout, name, text, cause):
    write_file(write_layout(tmp_path, layout) / name, text)
    with pytest.raises(InputError, match=cause):
        read_views(tmp_path)


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("yolo", "train/labels/a.txt"),
        ("yolo", "data.yaml"),
        ("coco", "train/_annotations.coco.json"),
        ("labelme", "train/a.json"),
    ],
)
@SEEDED
@given(edits=EDITS)
def test_corrupt_annotation_is_read_or_refused(tmp_path_factory, layout, name, edits):
    root = write_layout(tmp_path_factory.getbasetemp() / layout, layout)
    path = root / name
    assert_read_or_refused(path, path.read_bytes(), edits, lambda _: read_views(root if layout == "yolo" else path))
