"""Read and write manifests: CSV files with one row per view, in the dialects that spreadsheets and people produce."""

import csv
import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from viewfold.core.camera import convert_to_camera
from viewfold.core.errors import InputError, create_read_error, quote_text
from viewfold.core.poses import ANGLE_NAMES
from viewfold.core.text import escape_cell, normalise_name, unescape_cell
from viewfold.core.views import Box, ImageLike, View
from viewfold.io.atomic import write_atomically

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_ROWS = 2_000_000
MAX_BYTES = 2**30
_MAX_HEADER_LINES = 50
_CHECKED_ROW_COUNT = 10_000

_PATH_COLUMNS = ("image", "depth", "mask")
_NAME_COLUMNS = ("category", "instance", "capture")
_SCALAR_COLUMNS = ("depth_scale", "bit_depth", "time_s", *ANGLE_NAMES, "azimuth_uncertainty_deg")
_BOX = ("box_x", "box_y", "box_width", "box_height")
_INTRINSICS = ("fx", "fy", "cx", "cy")
_VECTOR_COLUMNS = {"quaternion_wxyz": ("qw", "qx", "qy", "qz"), "box": _BOX, "intrinsics": _INTRINSICS}  # By field.
_COLUMNS = (*_PATH_COLUMNS, *_NAME_COLUMNS, *_SCALAR_COLUMNS, *chain(*_VECTOR_COLUMNS.values()))

_CORNER_HEADINGS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))
_ANGLE_ALIASES = dict(zip(ANGLE_NAMES, (("azimuth", "yaw", "angle"), ("elevation", "pitch"), ("roll",)), strict=True))
_RADIANS = ("rad", "radians")
_CANONICAL_HEADINGS = {column.replace("_", ""): column for column in _COLUMNS}
_HEADINGS = _CANONICAL_HEADINGS | {"filename": "image", "class": "instance"}
_HEADINGS |= {
    alias + unit: column
    for column, aliases in _ANGLE_ALIASES.items()
    for alias in aliases
    for unit in ("", "deg", "degree", "degrees", *_RADIANS)
}
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(°|º|deg|degrees?)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    delimiter: str
    headings: list[str]
    row_number: int
    line_count: int  # Up to the end of the header. It exceeds `row_number` if cells contain line breaks.


def read_manifest(path: Path, needs_files: bool = True) -> list[View]:
    """Return a view for each non-empty row. No column is required but `image` or `depth`, if `needs_files`."""
    lines = _read_lines(path)
    header = _find_header(lines[:_MAX_HEADER_LINES], path)
    parser = _RowParser(header, path, needs_files)
    remaining = starmap(parser.parse_view, _split_rows(lines, header, path))
    views = list(islice(remaining, _CHECKED_ROW_COUNT))
    # The rest would take up to a minute to parse, only to be reported missing too.
    files = (view.image or view.depth for view in views)
    if needs_files and len(views) == _CHECKED_ROW_COUNT and not any(map(os.path.exists, files)):  # type: ignore[arg-type]
        problem = f"the files of its first {_CHECKED_ROW_COUNT:,} rows are missing, such as {views[0].given_as}"
        raise InputError(f"{path}: {problem}; correct the paths, which are relative to the manifest's directory.")
    views += remaining
    if not views:
        raise InputError(f"{path}: has no rows below its header; add a row for each image.")
    return views


def _read_lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size <= MAX_BYTES:
            with path.open(encoding="utf-8-sig", newline="") as file:
                lines = list(islice(file, MAX_ROWS + 2))
            if len(lines) <= MAX_ROWS + 1:
                return lines
    except OSError as error:
        raise create_read_error(path, error) from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: is not UTF-8 text; save it as "CSV UTF-8".') from error
    raise InputError(f"{path}: is over the limit of {MAX_ROWS:,} rows or {MAX_BYTES / 2**30:g} GiB; split it.")


def _normalise_heading(heading: str) -> str:
    """Keep only letters and digits, so that "Yaw (°)" matches "yaw". A column of "times" must not match time_s."""
    return "" if heading.strip().lower() == "times" else re.sub("[^a-z0-9]", "", heading.lower())


def _find_header(lines: list[str], path: Path) -> _Header:
    """Return the first row, under any delimiter, that names `image` or `depth` and the most other columns."""
    candidates = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # The delimiter is wrong if it cannot split these lines.
            for row_number, cells in enumerate(reader, 1):
                if columns := {_HEADINGS[key] for key in map(_normalise_heading, cells) if key in _HEADINGS}:
                    rank = ("image" in columns or "depth" in columns, len(columns), -row_number)
                    candidates.append((rank, _Header(delimiter, cells, row_number, reader.line_num)))
    if not candidates:
        raise InputError(f'{path}: has no header; start it as UTF-8 text with a row like "image,instance,azimuth_deg".')
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _find_columns(header: _Header, origin: str, needs_files: bool) -> dict[str, int]:
    """Return each column's index by its canonical name. A canonical heading takes precedence over an alias."""
    keys = [_normalise_heading(heading) for heading in header.headings]
    columns = {}
    for column in _COLUMNS:
        indices = [index for index, key in enumerate(keys) if _HEADINGS.get(key) == column]
        indices = [index for index in indices if keys[index] in _CANONICAL_HEADINGS] or indices
        if len(indices) > 1:
            first, second = (quote_text(header.headings[index]) for index in indices[:2])
            raise InputError(f"{origin}: {first} and {second} both mean {column}; rename or remove one.")
        if indices:
            columns[column] = indices[0]
    if needs_files and "image" not in columns and "depth" not in columns:
        raise InputError(f'{origin}: has no image column; give the column of file names the heading "image".')
    for group in _VECTOR_COLUMNS.values():
        missing = [column for column in group if column not in columns]
        if 0 < len(missing) < len(group):
            raise InputError(f"{origin}: has no {missing[0]} column; give all of {', '.join(group)}, or none.")
    return columns


def _find_corner_columns(header: _Header) -> dict[str, int]:
    """Return the indices of a box's left, top, right and bottom by their headings, or none."""
    keys = [_normalise_heading(heading).removeprefix("bbox").removeprefix("box") for heading in header.headings]
    return next(({key: keys.index(key) for key in group} for group in _CORNER_HEADINGS if {*group} <= {*keys}), {})


def _split_rows(lines: list[str], header: _Header, path: Path) -> Iterator[tuple[list[str], str]]:
    """Yield each row's cells, padded to the header's width, and its origin."""
    # Without `strict`, an unclosed quote would consume all following rows.
    reader = csv.reader(lines[header.line_count :], delimiter=header.delimiter, skipinitialspace=True, strict=True)
    headings = [heading.strip() for heading in header.headings]
    width = max(number for number, heading in enumerate(headings, 1) if heading)
    row_number = header.row_number
    try:
        for row_number, record in enumerate(reader, header.row_number + 1):
            cells = [cell.strip() for cell in record]
            origin = f"{path}, row {row_number}"
            if any(cells[width:]):
                hint = f"put quotes around cells that contain {quote_text(header.delimiter)}"
                raise InputError(f"{origin}: has more cells than the header's {width} columns; {hint}.")
            if any(cells) and cells != headings:  # Concatenated files repeat the header.
                yield cells + [""] * (width - len(cells)), origin
    except csv.Error as error:
        raise InputError(f"{path}, row {row_number + 1}: is not valid CSV ({error}); check its quotes.") from error


class _RowParser:
    def __init__(self, header: _Header, path: Path, needs_files: bool) -> None:
        self.directory = path.absolute().parent
        self.needs_files = needs_files
        self.columns = _find_columns(header, f"{path}, row {header.row_number}", needs_files)
        corner_columns = {} if _BOX[0] in self.columns else _find_corner_columns(header)
        self.corners = tuple(corner_columns)
        self.columns |= corner_columns
        keys = {column: _normalise_heading(header.headings[index]) for column, index in self.columns.items()}
        self.radian_columns = {column for column, key in keys.items() if key.endswith(_RADIANS)}
        # Spreadsheets delimit with semicolons where the comma is the decimal mark and the point groups digits.
        self.grouped_digits = re.compile(r"[1-9]\.\d{3}" if header.delimiter == ";" else r"[1-9],\d{3}")

    def parse_view(self, cells: list[str], origin: str) -> View:
        row = {column: unescape_cell(cells[index]) for column, index in self.columns.items() if cells[index]}
        if self.needs_files and "image" not in row and "depth" not in row:
            raise InputError(f"{origin}: image is empty; name a file, or delete the row.")
        fields: dict[str, Any] = {column: normalise_name(row[column]) for column in _NAME_COLUMNS if column in row}
        fields |= {column: self._parse_path(row, column, origin) for column in _PATH_COLUMNS if column in row}
        fields |= {column: self._parse_number(row, column, origin) for column in _SCALAR_COLUMNS if column in row}
        for field, group in _VECTOR_COLUMNS.items():
            if not row.keys().isdisjoint(group):
                fields[field] = tuple(self._parse_number(row, column, origin) for column in group)
        if not row.keys().isdisjoint(self.corners):
            fields["box"] = self._parse_corners(row, origin)
        if "bit_depth" in fields:
            fields["bit_depth"] = int(fields["bit_depth"]) if fields["bit_depth"].is_integer() else fields["bit_depth"]
        if (box := fields.get("box")) and min(box[2:]) <= 0:
            raise InputError(f"{origin}: the box is {box[2]:g} by {box[3]:g} pixels; give a positive width and height.")
        for column in ("depth_scale", "fx", "fy"):
            if column in row and (value := self._parse_number(row, column, origin)) <= 0:
                raise InputError(f"{origin}: {column} is {value:g}; expected a number above 0.")
        return View(**fields, given_as=row.get("image") or row.get("depth"), origin=origin)

    def _parse_corners(self, row: dict[str, str], origin: str) -> Box:
        left, top, right, bottom = (self._parse_number(row, column, origin) for column in self.corners)
        if max(right, bottom) <= 1:
            raise InputError(f"{origin}: the box's corners look like fractions of the image; give them in pixels.")
        return left, top, right - left, bottom - top

    def _parse_path(self, row: dict[str, str], column: str, origin: str) -> Path:
        if "\n" in row[column] or "\r" in row[column]:
            raise InputError(f"{origin}: {column} contains a line break; remove it, or close the cell's quote.")
        return self.directory / row[column].replace("\\", "/")

    def _parse_number(self, row: dict[str, str], column: str, origin: str) -> float:
        text = row.get(column, "")
        # Only pixel values reach the thousands: an angle of 1,234 has a decimal comma.
        if column in _BOX + _INTRINSICS + self.corners and self.grouped_digits.fullmatch(text):
            hint = f"write {text[0]}{text[2:]} or {text}0"
            raise InputError(f"{origin}: {column} is {quote_text(text)}, which may be thousands or a fraction; {hint}.")
        match = _NUMBER.fullmatch(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        unit = "radians" if column in self.radian_columns else "degrees"
        if match and (not match[2] or (column in ANGLE_NAMES and unit == "degrees")):
            value = math.degrees(float(match[1])) if unit == "radians" else float(match[1])
            if math.isfinite(value):
                return value
        expected = f"a number of {unit}" if column in ANGLE_NAMES else "a number"
        raise InputError(f"{origin}: {column} is {quote_text(text) if text else 'empty'}; expected {expected}.")


def check_manifest_path(path: str | os.PathLike[str]) -> None:
    """Reject an output path before the work starts. An existing manifest may contain manual corrections."""
    if not os.fspath(path).lower().endswith(".csv"):
        raise InputError(f"{path}: is not the name of a manifest; end it with .csv.")
    if os.path.lexists(path):
        raise InputError(f"{path}: exists already; choose another name for the manifest, or delete it.")
    if not Path(path).parent.is_dir():
        raise InputError(f"{path}: its directory does not exist; create it, or choose another.")


def write_manifest(path: str | os.PathLike[str], views: Sequence[View]) -> None:
    """Write the columns that any view has a value for, with paths relative to the manifest's directory."""
    directory = Path(path).absolute().parent.resolve()
    rows = [_format_row(view, directory) for view in views]
    text = io.StringIO()
    writer = csv.DictWriter(text, [column for column in _COLUMNS if any(column in row for row in rows)])
    writer.writeheader()
    writer.writerows(rows)
    try:
        content = text.getvalue().encode("utf-8-sig")  # Excel needs the byte order mark to detect UTF-8.
    except UnicodeEncodeError as error:
        raise InputError(f"{path}: cannot store a file name that is not UTF-8; rename that file.") from error
    write_atomically(path, content)


def _format_row(view: View, directory: Path) -> dict[str, object]:
    row: dict[str, object] = {}
    for field in (*_PATH_COLUMNS, *_NAME_COLUMNS, *_SCALAR_COLUMNS, *_VECTOR_COLUMNS):
        if (value := getattr(view, field)) is None:
            continue
        if field == "intrinsics" and (value := convert_to_camera(value)).distortion:
            raise InputError("a manifest has no columns for lens distortion; undistort the images, or write none.")
        if field in _VECTOR_COLUMNS:
            row.update(zip(_VECTOR_COLUMNS[field], value, strict=True))
        elif field in _SCALAR_COLUMNS:
            row[field] = value
        else:
            row[field] = escape_cell(_get_relative_path(value, directory) if field in _PATH_COLUMNS else str(value))
    return row


def _get_relative_path(image: ImageLike, directory: Path) -> str:
    if not isinstance(image, str | os.PathLike):
        raise InputError("a manifest cannot list in-memory images; save them as files first.")
    path = Path(image).absolute().parent.resolve() / Path(image).name
    with suppress(ValueError):  # A path on another drive stays absolute.
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()
