"""Normalise and sort user-supplied names, and escape them for spreadsheets."""

import re
from unicodedata import normalize

_DIGITS = re.compile(r"(\d{1,30})")
_OTHER_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_FORMULA = re.compile(r"'*\s*[-=+@]")


def normalise_name(name: str) -> str:
    """Make names equal that look equal: macOS decomposes accents, and pasted text has no-break or zero-width spaces."""
    return _OTHER_SPACES.sub(" ", _INVISIBLE.sub("", normalize("NFC", name))).strip()


def get_natural_sort_key(name: str) -> tuple[tuple[str | int, ...], str]:
    """Return a case-insensitive key that sorts frame2 before frame10. Only equal names tie."""
    parts = _DIGITS.split(name.casefold())
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts)), name


def escape_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell[0] == "'" and _FORMULA.match(cell) else cell
