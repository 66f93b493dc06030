"""The size that a video's container declares. FFmpeg would play a truncated file as if it were whole."""

import os
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MP4_BOXES = (b"ftyp", b"free", b"skip", b"wide", b"uuid", b"meta", b"sidx", b"moov", b"moof", b"mdat")
_MAX_BOXES = 10_000


def read_declared_size(file: BinaryIO) -> int:
    """Return the size in bytes that the container declares, or 0 if it declares none."""
    head = file.read(256)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 2**32 - 1 else 8 + size
    if head.startswith(_MATROSKA):
        before, marker, rest = head.partition(_MATROSKA_SEGMENT)
        width = 9 - rest[0].bit_length() if rest else 1  # Leading zeros give a number's length in bytes.
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(rest[:width]) & unknown
        return 0 if size == unknown else len(before + marker) + width + size
    end = 0
    for _ in range(_MAX_BOXES):
        file.seek(end)
        box = file.read(16)
        size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if box[4:8] not in _MP4_BOXES or size < 8:  # Cameras append data of their own.
            break
        end += size
        if end > os.fstat(file.fileno()).st_size:
            break
    return end
