"""A tree of frozen dataclasses as one safetensors file: arrays as tensors, all else as JSON under one metadata key.

Loading builds only the classes that the type hints and the registries name, so a file cannot run code.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import MappingProxyType, NoneType, UnionType
from typing import Any, Literal, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from viewfold.core.errors import InputError, create_read_error
from viewfold.core.poses import POSE_SPACES, PoseSpace
from viewfold.io.atomic import check_replaceable, lock_file, replace_atomically
from viewfold.io.migrations import FORMAT, Arrays, migrate

MAX_BYTES = 4 * 2**30
_METADATA_KEY = "viewfold"
_ID_LENGTH = 12
_get_cached_hints = cache(get_type_hints)

type Registries = Mapping[type, Iterable[type]]  # The dataclasses that implement each abstract field type.


class _MismatchError(Exception):
    """A stored value does not match its type hint. The argument is its dotted location."""


def compute_id(value: object) -> str:
    """Return a hexadecimal digest of all that `save` stores of `value`."""
    arrays: Arrays = {}
    tree = _encode_value(value, "model", arrays)
    return _derive_id(tree, _compute_checksum(tree, arrays))


def save(path: str | os.PathLike[str], value: object, content_id: str = "") -> None:
    """Write a dataclass's init fields atomically. The same arguments give the same bytes.

    content_id: what `load` returns with the value. It is stored, since a migration changes what `compute_id` gives.
    """
    check_writable(path)
    arrays: Arrays = {}
    tree = _encode_value(value, "model", arrays)
    checksum = _compute_checksum(tree, arrays, content_id)
    header = json.dumps({"format": FORMAT, "id": content_id, "crc32": checksum, "model": tree})
    with lock_file(path), replace_atomically(path) as temporary_path:  # A concurrent edit would overwrite it.
        try:
            safetensors.numpy.save_file(arrays, temporary_path, {_METADATA_KEY: header})
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error).rpartition(": ")[2]) from error
        _check_size(path, temporary_path.stat().st_size)


def load[T](path: str | os.PathLike[str], cls: type[T], registries: Registries = MappingProxyType({})) -> tuple[T, str]:
    """Return the saved value and its id. A missing field takes its default, so adding one needs no migration."""
    tree, arrays, content_id = _read_tree(path)
    try:
        return _decode_node(tree, cls, "model", arrays, registries), content_id
    except _MismatchError as error:
        advice = "upgrade viewfold, register the class if it is your own, or fit again"
        raise InputError(f"{path}: this version cannot decode {error}; {advice}.") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` if `path` is not writable, or is an existing file that is not a model."""
    check_replaceable(path)
    target = Path(path)
    try:
        if target.is_file() and target.suffix != ".viewfold" and target.stat().st_size:
            with safetensors.safe_open(path, framework="numpy") as stored:
                stored.metadata()[_METADATA_KEY]
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror or error}); choose another name.") from error
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path}: exists and is not a viewfold model; choose another name, or delete it.") from error


def _read_tree(path: str | os.PathLike[str]) -> tuple[Any, Arrays, str]:
    try:
        with Path(path).open("rb") as file:  # For the OS's error message about a missing file or a directory.
            _check_size(path, os.fstat(file.fileno()).st_size)
        with safetensors.safe_open(path, framework="numpy", backend="pread") as stored:  # mmap would double the RSS.
            header = json.loads(stored.metadata()[_METADATA_KEY])
            if header["format"] > FORMAT:
                raise InputError(f"{path}: has format {header['format']}, newer than {FORMAT}; upgrade viewfold.")
            arrays = {name: np.require(stored.get_tensor(name), requirements=["A", "W"]) for name in stored.keys()}  # noqa: SIM118
        stored_id = str(header.get("id", ""))
        if header["format"] < 1 or header["crc32"] != _compute_checksum(header["model"], arrays, stored_id):
            raise InputError(f"{path}: was altered or damaged after it was saved; copy or fit it again.")
        content_id = stored_id or _derive_id(header["model"], header["crc32"])
        tree = migrate(header["model"], arrays, header["format"])
    except InputError:
        raise
    except OSError as error:
        raise create_read_error(path, error, "check the model's path") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not a viewfold model, or is truncated; give a file that fit wrote.") from error
    return tree, arrays, content_id


def _check_size(path: str | os.PathLike[str], byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_BYTES / 2**30:g} GiB for a model; fit fewer objects.")


def _derive_id(tree: Any, checksum: int) -> str:
    """The arrays enter through the checksum, so that a file without a stored id needs no second pass over them."""
    return hashlib.sha256(json.dumps([tree, checksum]).encode()).hexdigest()[:_ID_LENGTH]


def _compute_checksum(tree: Any, arrays: Arrays, content_id: str = "") -> int:
    checksum = zlib.crc32((content_id + json.dumps(tree)).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum


def _get_tag(cls: Any) -> str | None:
    """Return the `name: ClassVar[str]` that discriminates the dataclasses of a union."""
    return None if any(field.name == "name" for field in fields(cls)) else getattr(cls, "name", None)


def _encode_value(value: Any, location: str, arrays: Arrays) -> Any:
    """Return `value` as JSON, and add its arrays to `arrays` under their locations."""
    if isinstance(value, np.ndarray):
        # safetensors writes an array's raw buffer and ignores its strides.
        arrays[location] = np.asarray(value, value.dtype.newbyteorder("="), order="C")
        return {"array": location}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PoseSpace):
        return {"pose_space": value.name}
    if isinstance(value, tuple):
        return [_encode_value(item, f"{location}.{index}", arrays) for index, item in enumerate(value)]
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.init and field.metadata.get("is_saved", True)]
        encoded = {name: _encode_value(getattr(value, name), f"{location}.{name}", arrays) for name in names}
        return {"name": _get_tag(type(value)), "fields": encoded}
    if isinstance(value, str | int | float | NoneType):
        return value
    raise TypeError(f"{location} is of type {type(value).__name__}, which a model file cannot hold")


def _decode_node(node: Any, hint: Any, location: str, arrays: Arrays, registries: Registries) -> Any:
    while isinstance(hint, TypeAliasType):
        hint = hint.__value__
    origin, options = get_origin(hint) or hint, get_args(hint)
    if origin is UnionType or origin in registries:
        locations = []
        for option in registries.get(origin, options):
            try:
                return _decode_node(node, option, location, arrays, registries)
            except _MismatchError as error:
                locations.append(str(error))
        raise _MismatchError(max(locations, key=len))  # The deepest mismatch.
    match node:
        case {"array": str(name)} if origin in (np.ndarray, NDArray) and name in arrays:
            return arrays[name]
        case {"pose_space": str(name)} if name in POSE_SPACES and origin in type(POSE_SPACES[name]).__mro__:
            return POSE_SPACES[name]
        case {"name": name, "fields": dict(stored)} if is_dataclass(origin) and name == _get_tag(origin):
            return _decode_fields(stored, origin, location, arrays, registries)
        case list() if origin is tuple:
            hints = options[:1] * len(node) if options[1:] == (...,) else options
            if len(hints) == len(node):
                items = enumerate(zip(node, hints, strict=True))
                return tuple(_decode_node(*item, f"{location}.{index}", arrays, registries) for index, item in items)
        case str() | int() | float() | None:
            if type(node) is hint or (hint is float and type(node) is int) or (origin is Literal and node in options):
                return node
    raise _MismatchError(location)


def _decode_fields(stored: dict[str, Any], cls: Any, location: str, arrays: Arrays, registries: Registries) -> Any:
    hints = _get_cached_hints(cls)
    values = {key: _decode_node(stored[key], hints.get(key), f"{location}.{key}", arrays, registries) for key in stored}
    try:
        return cls(**values)
    except (TypeError, ValueError) as error:  # A required field is missing, or the class rejects a value.
        raise _MismatchError(location) from error
