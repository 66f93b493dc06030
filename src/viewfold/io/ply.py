"""The elements of a PLY file, in any of its three encodings, with lists of any lengths."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewfold.core.arrays import Ints, Pixels
from viewfold.core.errors import InputError

HEADER_BYTES = 2**16
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "double": "f8"}
_TYPES["float"] = "f4"
_COLOUR_NAMES = ("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b")


class Column(NamedTuple):
    values: NDArray[Any]
    lengths: Ints | None = None  # Of each row's list; `values` then holds all of them in sequence.


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None


class PlyHeader(NamedTuple):
    encoding: str
    counts: dict[str, int]  # By element.
    properties: dict[str, list[_Property]]
    comments: list[str]
    size: int  # In bytes.


type Element = dict[str, Column]


def parse_ply_header(content: bytes) -> PlyHeader:
    end = re.search(rb"[\r\n]end_header[ \t]*(\r\n|\n|\r)", content[:HEADER_BYTES])
    if not end:
        raise InputError("is truncated or has no PLY header; export it again.")
    encoding, counts, comments = "", {}, []
    properties: dict[str, list[_Property]] = {}
    for line in content[: end.start()].decode(errors="surrogateescape").splitlines():
        match line.split():
            case ["format", encoding, *_]:
                pass
            case ["element", element, count] if count.isdecimal():
                counts[element], properties[element] = int(count), []
            case ["property", "list", length_type, value_type, name] if counts:
                properties[element].append(_Property(name, _parse_type(value_type), _parse_type(length_type)))
            case ["property", value_type, name] if counts:
                properties[element].append(_Property(name, _parse_type(value_type), None))
            case ["element" | "property", *_]:
                raise ValueError(f"the header's line {line!r}")
            case ["comment", _, *_]:
                comments.append(line.split(maxsplit=1)[1])
    return PlyHeader(encoding, counts, properties, comments, end.end())


def parse_ply_elements(content: bytes, header: PlyHeader) -> dict[str, Element]:
    """Text is first converted to doubles, so that it is read as a binary file of those."""
    is_text = header.encoding == "ascii"
    byte_order: Any = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}[header.encoding]
    body = np.fromstring(content[header.size :], sep=" ").view(np.uint8) if is_text else content

    def get_stored_type(dtype: np.dtype) -> np.dtype:
        return np.dtype(float) if is_text else dtype.newbyteorder(byte_order)

    elements, offset = {}, 0 if is_text else header.size
    for name, count in header.counts.items():
        declared = header.properties[name] if count else []
        stored = [
            _Property(each.name, get_stored_type(each.dtype), each.length_dtype and get_stored_type(each.length_dtype))
            for each in declared
        ]
        columns, offset = _read_columns(np.frombuffer(body, np.uint8), offset, count, stored)
        elements[name] = {
            each.name: column._replace(values=column.values.astype(each.dtype))
            for each, column in zip(declared, columns, strict=True)
        }
    if is_text and offset < len(body):
        raise ValueError("it has more values than its header lists")
    return elements


def get_columns(element: Element, *alternatives: tuple[str, ...]) -> NDArray[Any] | None:
    """Return the columns of the first group of names that the element has."""
    names = next((names for names in alternatives if element.keys() >= set(names)), None)
    return None if names is None else np.column_stack([element[name].values for name in names])


def get_colours(element: Element) -> Pixels | None:
    colours = get_columns(element, *_COLOUR_NAMES)
    return None if colours is None else convert_colours(colours)


def convert_colours(colours: NDArray[Any]) -> Pixels:
    """Return 8 bits from floats in 0..1, or from numbers of 8 or 16 bits."""
    peak = np.nanmax(colours, initial=0)
    scale = 255 if colours.dtype.kind == "f" and peak <= 1.001 else 1 / 257 if peak > 255 else 1
    return np.rint(np.nan_to_num(colours * float(scale)).clip(0, 255)).astype(np.uint8)


def _parse_type(name: str) -> np.dtype:
    if name not in _TYPES and not re.fullmatch(r"(u?int|float)\d+", name):
        raise ValueError(f"the type {name!r}")
    return np.dtype(_TYPES.get(name, name))


def _read_columns(body: Pixels, offset: int, count: int, properties: list[_Property]) -> tuple[list[Column], int]:
    """Return an element's columns, and the offset after it."""
    if not properties:
        return [], offset
    # Nearly always, every row is laid out as the first, and a column is a strided view.
    [starts], [lengths], end = _locate_values(body, offset, 1, properties)
    stride = end - offset

    def view_rows(start: int, dtype: np.dtype, length: int) -> NDArray[Any]:
        return np.ndarray((count, length), dtype, body, start, (stride, dtype.itemsize))

    layout = list(zip(properties, starts.tolist(), lengths.tolist(), strict=True))
    if offset + count * stride <= len(body) and all(
        (view_rows(start - each.length_dtype.itemsize, each.length_dtype, 1) == length).all()
        for each, start, length in layout
        if each.length_dtype
    ):
        columns = [
            Column(view_rows(start, each.dtype, length).ravel(), np.full(count, length) if each.length_dtype else None)
            for each, start, length in layout
        ]
        return columns, offset + count * stride
    if count > len(body) or not any(each.length_dtype for each in properties):
        raise _create_truncation_error()
    starts, lengths, end = _locate_values(body, offset, count, properties)
    columns = []
    for each, row_starts, row_lengths in zip(properties, starts.T, lengths.T, strict=True):
        indices = np.arange(row_lengths.sum()) - np.repeat(row_lengths.cumsum() - row_lengths, row_lengths)
        values = _view_every_offset(body, each.dtype)[row_starts.repeat(row_lengths) + indices * each.dtype.itemsize]
        columns.append(Column(values, row_lengths if each.length_dtype else None))
    return columns, end


def _locate_values(body: Pixels, offset: int, count: int, properties: list[_Property]) -> tuple[Ints, Ints, int]:
    """Return the offset and the number of each property's values, (count, property_count), and the offset after."""
    readers = [each.length_dtype and _view_every_offset(body, each.length_dtype) for each in properties]
    sizes = [each.dtype.itemsize for each in properties]
    starts, lengths = [], []
    for _ in range(count):
        for reader, size in zip(readers, sizes, strict=True):
            length = 1
            if reader is not None:
                length = int(reader.item(offset)) if offset < len(reader) else -1
                offset += reader.itemsize
            starts.append(offset)
            lengths.append(length)
            offset += length * size
            if length < 0 or offset > len(body):
                raise _create_truncation_error()
    return np.reshape(starts, (count, -1)), np.reshape(lengths, (count, -1)), offset


def _view_every_offset(body: Pixels, dtype: np.dtype) -> NDArray[Any]:
    return np.ndarray(max(len(body) - dtype.itemsize + 1, 0), dtype, body, 0, (1,))


def _create_truncation_error() -> InputError:
    return InputError("is truncated, or has fewer values than its header lists; copy it again.")
