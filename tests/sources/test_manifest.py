"""Manifests: the dialects that are read, the errors, and round trips through the writer."""

import csv
import io
import math
from dataclasses import astuple, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from viewfold.core.errors import InputError
from viewfold.core.views import View
from viewfold.sources import manifest, read_views
from viewfold.sources.manifest import read_manifest, write_manifest

DERANDOMISED = settings(derandomize=True, deadline=None, database=None, max_examples=100)
MANIFEST = "image,instance,category,azimuth_deg,elevation_deg\na/1.png,007,Küche,22.5,-10\na/2.png,NA,,90,0\n"
BODY = MANIFEST.split("\n", 1)[1]
BOX_HEADER = "image,box_x,box_y,box_width,box_height\n"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("manifests")


def read_text_views(directory, content, name="parts.csv"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_views(directory / name)


def get_fields(views):
    return [astuple(replace(view, given_as=None, origin=None)) for view in views]


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST,
        MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace("\n", "\r"),
        MANIFEST.replace(",", ";").replace("22.5", "22,5"),
        "sep=;\n" + MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", " , "),
        MANIFEST.replace("22.5", '"22,5"'),
        MANIFEST.replace("\n", ",,\n"),
        MANIFEST.replace("\n", "\n\n,,,,\n"),
        MANIFEST.replace("ü", "u\N{COMBINING DIAERESIS}"),
        MANIFEST.replace("a/", "a\\"),
        MANIFEST.replace("90", "90°").replace("22.5", "+2.25E1 deg").replace("-", "\N{MINUS SIGN}"),
        "Image,Instance,CATEGORY,Azimuth Deg,elevationDeg\n" + BODY,
        "image,instance,category,Yaw (°),pitch\n" + BODY,
        'image,instance,category,"Angle\n[degrees]",elevation\n' + BODY,
        "Parts, June; by category\nImage\n\n" + MANIFEST,
        MANIFEST.replace("a/2.png", MANIFEST.split("\n")[0] + "\na/2.png"),
        MANIFEST.replace("\n", ",angle,note\n", 1).replace("-10", "-10,wide,d.png"),
    ],
)
def test_csv_dialects_give_equal_views(directory, text):
    expected = [View(directory / "a/1.png", "007", "Küche", 22.5, -10), View(directory / "a/2.png", "NA", None, 90, 0)]
    assert get_fields(read_text_views(directory, text)) == get_fields(expected)


def test_view_records_its_cell_and_row_number(directory, monkeypatch):
    monkeypatch.chdir(directory)
    read_text_views(directory, 'Title\n\nimage,note\n.\\a\\1.png,"two\nlines"\n\n/abs/2.png\n', "Q.TXT")
    assert [(view.image, view.given_as, view.origin) for view in read_views("Q.TXT")] == [
        (directory / "a/1.png", ".\\a\\1.png", "Q.TXT, row 4"),
        (directory / "/abs/2.png", "/abs/2.png", "Q.TXT, row 6"),
    ]


def test_radian_heading_is_converted(directory):
    assert read_text_views(directory, f"image,yaw (rad)\na.png,{math.pi}")[0].azimuth_deg == 180


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (BODY, "no header"),
        ("image\n\n", "no rows"),
        (MANIFEST.encode("cp1252"), "UTF-8"),
        (MANIFEST.encode("utf-16"), "UTF-8"),
        ("file,instance\na.png,a", "row 1: has no image column"),
        ("image,yaw,angle\na.png,1,2", '"yaw" and "angle" both mean azimuth_deg'),
        ("image,qw,qx,qy\na.png,1,0,0", "no qz column"),
        (MANIFEST.replace("90", "ninety"), 'row 3: azimuth_deg is "ninety"; expected a number of degrees'),
        (MANIFEST.replace("90", "nan"), "row 3: azimuth_deg"),
        (MANIFEST.replace("90", "1e999"), "row 3: azimuth_deg"),
        (MANIFEST.replace("22.5", "22,5"), "row 2: has more cells"),
        (MANIFEST.replace("007", '"007'), "row 2: .* quotes"),
        (MANIFEST.replace("a/2.png", ""), "row 3: image is empty"),
        (MANIFEST.replace("a/2.png", '"a\n2.png"'), "row 3: image contains a line break"),
        ("depth,depth_scale\na.png,0", "row 2: depth_scale is 0"),
        ("depth,fx,fy,cx,cy\na.png,525,-525,1,1", "row 2: fy is -525"),
        ("depth;fx;fy;cx;cy\na.png;1.050;1.050;1;1", "thousands or a fraction"),
        (BOX_HEADER + "a.png,1,2,3,", "row 2: box_height is empty"),
        (BOX_HEADER + "a.png,1,2,0,4", "row 2: the box is 0 by 4"),
        (BOX_HEADER + 'a.png,"1,200",2,3,4', "thousands or a fraction"),
        ((BOX_HEADER + "a.png,1.200,2,3,4").replace(",", ";"), "thousands or a fraction"),
    ],
)
def test_invalid_manifest_is_rejected_with_cause(directory, content, message):
    with pytest.raises(InputError, match=f"parts.csv.*{message}"):
        read_text_views(directory, content)


@pytest.mark.parametrize(("limit", "size"), [("MAX_ROWS", 2), ("MAX_BYTES", len(MANIFEST.encode()))])
def test_size_limits_are_exact(directory, monkeypatch, limit, size):
    monkeypatch.setattr(manifest, limit, size)
    assert len(read_text_views(directory, MANIFEST)) == 2
    with pytest.raises(InputError, match="limit"):
        read_text_views(directory, MANIFEST + "b.png\n")


names = st.text("ab0é ,;|\t\"'", min_size=1, max_size=6).map(str.strip).filter(bool)
numbers = st.floats(-1e6, 1e6)
sizes = st.integers(1, 9999)
rows = st.tuples(names, names, names, *[numbers] * 7, sizes, sizes, sizes, sizes)


@DERANDOMISED
@given(st.lists(rows, min_size=1, max_size=4), st.sampled_from(",;\t"), st.permutations(range(14)), st.booleans())
def test_csv_writer_output_round_trips(directory, table, delimiter, columns, quote_all):
    header = ["image", "mask", "instance", "azimuth_deg", "elevation_deg", "roll_deg", "qw", "qx", "qy", "qz"]
    header += ["box_x", "box_y", "box_width", "box_height"]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerows([row[column] for column in columns] for row in [header, *table])
    expected = [
        View(directory / row[0], row[2], None, *row[3:6], row[6:10], row[10:], directory / row[1]) for row in table
    ]
    assert get_fields(read_text_views(directory, text.getvalue())) == get_fields(expected)


@DERANDOMISED
@given(st.lists(st.tuples(st.integers(0, len(MANIFEST)), st.sampled_from([*',;"\n\r\0e.-', ""]) | st.text(max_size=3))))
def test_corrupt_manifest_gives_views_or_one_line_error(directory, edits):
    text = MANIFEST
    for position, replacement in edits:
        text = text[:position] + replacement + text[position + 1 :]
    try:
        assert read_text_views(directory, text)
    except InputError as error:
        assert "parts.csv" in str(error) and "\n" not in str(error)


def test_written_manifest_keeps_depth_fields(tmp_path):
    intrinsics = (1050.125, 9.0, 1.5, -2.0)
    views = [
        View(tmp_path / "a.png", "a", depth=tmp_path / "a.tif", depth_scale=1e-5, intrinsics=intrinsics),
        View(instance="b", depth=tmp_path / "b.pcd"),
    ]
    write_manifest(tmp_path / "views.csv", views)
    assert repr(get_fields(read_views(tmp_path / "views.csv"))) == repr(get_fields(views))


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "'=a", "'a", 'a,"b"', "é"])
def test_written_manifest_escapes_formulas_and_round_trips(tmp_path, name):
    view = View(tmp_path / f"{name}.mp4", name, name, azimuth_deg=-5, box=(1, 2, 3, 4), capture=name, time_s=1.234)
    write_manifest(tmp_path / "views.csv", [view])
    [row] = csv.DictReader((tmp_path / "views.csv").read_text("utf-8-sig").splitlines())
    assert not any(row[column][0] in "=+-@" for column in ("image", "instance", "category", "capture"))
    assert get_fields(read_views(tmp_path / "views.csv")) == get_fields([view])


@pytest.mark.parametrize(
    "headings", ["xmin,ymin,xmax,ymax", "X1,Y1,X2,Y2", "bbox_left,bbox_top,bbox_right,bbox_bottom"]
)
def test_box_may_be_given_by_its_corners(tmp_path, headings):
    (path := tmp_path / "a.csv").write_text(
        f"filename,class,{headings}\na.png,left\u00a0nut\u200b,10,20,40,70\n", "utf-8"
    )
    [view] = read_manifest(path)
    assert (view.given_as, view.instance, view.box) == ("a.png", "left nut", (10, 20, 30, 50))
    path.write_text(f"image,{headings}\na.png,0.1,0.2,0.4,0.7\n")
    with pytest.raises(InputError, match="fractions"):
        read_manifest(path)


def test_long_manifest_of_missing_files_is_refused_before_its_end(tmp_path):
    (tmp_path / "a.csv").write_text("image\n" + "lost.png\n" * 10_000 + '"')
    with pytest.raises(InputError, match=r"first 10,000 rows are missing, such as lost\.png"):
        read_manifest(tmp_path / "a.csv")
