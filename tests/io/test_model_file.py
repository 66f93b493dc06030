"""A model file restores the saved tree of dataclasses exactly, or is rejected."""

import errno
import json
import os
import pickle
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass
from typing import ClassVar, Literal

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from viewfold.core.arrays import Floats, Ints
from viewfold.core.errors import InputError
from viewfold.core.poses import CIRCLE, POSE_SPACES, PoseSpace
from viewfold.io import model_file
from viewfold.io.migrations import FORMAT
from viewfold.io.model_file import save


@dataclass(frozen=True)
class Left:
    name: ClassVar[str] = "left"
    values: Floats


@dataclass(frozen=True)
class Right:
    name: ClassVar[str] = "right"
    values: Ints


@dataclass(frozen=True)
class Tree:
    branches: tuple[Left | Right | None, ...]
    space: PoseSpace = CIRCLE
    kernel: Literal["gauss", 3] | None = None
    name: str = "tree"
    scalars: tuple[int, float, bool] = (1, 0.5, True)
    child: Tree | None = None
    cache: dict = field(init=False, default_factory=dict)


TREE = Tree((Left(np.arange(6.0).reshape(2, 3)), Right(np.arange(3))))


def load(*arguments):
    return model_file.load(*arguments)[0]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "parts.viewfold"


def assert_trees_equal(loaded, original):
    assert type(loaded) is type(original)
    if is_dataclass(original):
        for member in fields(original):
            assert_trees_equal(getattr(loaded, member.name), getattr(original, member.name))
    elif isinstance(original, tuple):
        for pair in zip(loaded, original, strict=True):
            assert_trees_equal(*pair)
    elif isinstance(original, np.ndarray):
        assert loaded.flags.writeable and loaded.flags.c_contiguous and loaded.flags.aligned
        np.testing.assert_array_equal(loaded, original.astype(original.dtype.name), strict=True)
    else:
        assert repr(loaded) == repr(original)


dtypes = st.sampled_from(["f2", "f4", "f8", ">f8", "i4", "i8", "u1", "?"])
plain_arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
arrays = plain_arrays | plain_arrays.map(np.transpose) | plain_arrays.map(lambda array: np.atleast_1d(array)[::-2])
trees = st.builds(
    Tree,
    st.lists(st.none() | st.builds(Left, arrays) | st.builds(Right, arrays), max_size=3).map(tuple),
    st.sampled_from(list(POSE_SPACES.values())),
    st.sampled_from(["gauss", 3, None]),
    st.text(),
    st.tuples(st.integers(), st.floats() | st.integers(), st.booleans()),
    st.sampled_from([None, TREE]),
)


@settings(derandomize=True, deadline=None, database=None)
@given(trees)
def test_round_trip_preserves_value_and_bytes(path, tree):
    save(path, tree)
    content = path.read_bytes()
    loaded = load(path, Tree)
    assert_trees_equal(loaded, tree)
    save(path, loaded)
    assert path.read_bytes() == content


def test_numpy_scalars_are_saved_as_python_scalars(path):
    save(path, Tree((), scalars=(np.int64(1), np.float32(0.5), np.True_)))
    assert_trees_equal(load(path, Tree), Tree(()))


def test_truncated_or_corrupted_file_is_rejected(path):
    save(path, TREE, model_file.compute_id(TREE))
    content = path.read_bytes()
    for position in range(0, len(content), 3):
        flipped = content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        for corrupted in (content[:position], flipped):
            path.write_bytes(corrupted)
            with pytest.raises(InputError, match=path.name):
                load(path, Tree)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"weights": [1.0]}), "not a viewfold model"),
        (safetensors.numpy.save({"weights": np.ones(2)}), "not a viewfold model"),
        (safetensors.numpy.save({}, {"viewfold": "[]"}), "not a viewfold model"),
    ],
)
def test_file_of_another_type_is_rejected(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        load(path, Tree)


def test_intact_file_of_a_newer_format_is_rejected(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", FORMAT + 1)
        save(path, TREE)
    with pytest.raises(InputError, match=f"{path.name}: has format {FORMAT + 1}, newer than {FORMAT}; upgrade"):
        load(path, Tree)


def test_newer_format_is_reported_although_its_header_is_unknown(path):
    safetensors.numpy.save_file({}, path, {"viewfold": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(InputError, match=f"{path.name}.*format {FORMAT + 1}.*upgrade"):
        load(path, Tree)


def test_missing_field_takes_its_default_and_unknown_field_is_rejected(path):
    old_class = make_dataclass("Old", [("branches", tuple[Left, ...])])
    save(path, old_class(()))
    assert_trees_equal(load(path, Tree), Tree(()))
    save(path, TREE)
    with pytest.raises(InputError, match=r"model\.branches\.1; upgrade"):
        load(path, old_class)
    save(path, Tree(()))
    with pytest.raises(InputError, match=r"model\.space; upgrade"):
        load(path, old_class)


def test_invalid_path_is_named_in_the_error(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "parts.viewfold"):
        with pytest.raises(InputError, match=path.name):
            load(path, Tree)
        with pytest.raises(InputError, match=path.name):
            save(path, TREE)


def test_size_limit_applies_to_load_and_save(path, monkeypatch):
    save(path, TREE)
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="limit"):
        load(path, Tree)
    with pytest.raises(InputError, match="limit"):
        save(path, TREE)


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(errno.ENOSPC, "No space"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_failed_save_keeps_the_old_model_and_no_temporary_file(tmp_path, monkeypatch, fault, raised):
    def raise_fault(descriptor):
        raise fault

    path = tmp_path / "parts.viewfold"
    save(path, TREE)
    monkeypatch.setattr(os, "fsync", raise_fault)
    with pytest.raises(raised):
        save(path, Tree(()))
    assert list(tmp_path.iterdir()) == [path]
    assert_trees_equal(load(path, Tree), TREE)


def test_saved_file_has_default_permissions(tmp_path):
    save(tmp_path / "model", TREE)
    (tmp_path / "plain").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode
