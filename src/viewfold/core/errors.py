"""The exception that invalid input raises, and helpers that build its messages."""

import json
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that viewfold cannot use. The message is one line: where, what, and what to do."""


def create_read_error(path: object, error: OSError, remedy: str = "check the path") -> InputError:
    return InputError(f"{path}: cannot read it ({error.strerror or error}); {remedy}.")


def quote_text(text: str) -> str:
    """Return `text` in double quotes, escaped to fit on one line."""
    return json.dumps(text, ensure_ascii=False)


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn an ImportError in the block into an InputError that gives the install command for `extra`."""
    try:
        yield
    except ImportError as error:
        missing = (error.name or "a missing package").partition(".")[0]
        raise InputError(f"{purpose} needs {missing}; run: pip install 'viewfold[{extra}]'") from error
