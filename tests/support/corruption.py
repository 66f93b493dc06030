"""A property of every parser: a corrupted file is read, or refused with one line that names it."""

from hypothesis import settings
from hypothesis import strategies as st

from viewfold import InputError

EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.binary(max_size=3) | st.sampled_from([b"-1", b"99999999999", b"\n", b" ", b"nan"])),
    min_size=1,
    max_size=3,
)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def assert_read_or_refused(path, content, edits, read):
    corrupted = bytearray(content)
    for fraction, replacement in edits:
        position = int(fraction * len(corrupted))
        corrupted[position : position + 1] = replacement
    path.write_bytes(corrupted)
    try:
        assert read(path) is not None
    except InputError as error:
        assert path.parent.name in str(error) and "\n" not in str(error)
