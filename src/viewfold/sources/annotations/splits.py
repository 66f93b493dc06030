"""Choose among the train, validation and test splits of an annotated data set, by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:id|idation|ing)?(?![a-z])")


def order_splits(is_held_out: bool) -> tuple[str, ...]:
    return ("test", "val", "train") if is_held_out else ("train", "val", "test")


def select_split(paths: Sequence[Path], root: Path, is_held_out: bool) -> list[Path]:
    """Return the paths of the preferred split; all of them unless every one is named after a split, below `root`."""
    matches = [_SPLIT.search(path.relative_to(root).as_posix().lower()) for path in paths]
    if not all(matches):
        return list(paths)
    splits = [match and match[1] for match in matches]
    selected = next((split for split in order_splits(is_held_out) if split in splits), None)
    return [path for path, split in zip(paths, splits, strict=True) if split == selected]
