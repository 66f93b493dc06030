"""Read the messages of a ROS 1 or ROS 2 bag, in order or one by one. It needs the extra `ros`."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from viewfold.core.errors import InputError, require_extra
from viewfold.io.files import translate_read_errors
from viewfold.io.ros_messages import decode_message

BAG_SUFFIXES = (".bag", ".mcap", ".db3")
MAX_MESSAGES = 1_000_000  # Of the topics that are read.
_FORMAT_NAME = "a ROS bag that was closed or reindexed"


class Bag:
    def __init__(self, path: Path) -> None:
        with require_extra("ros", "reading a ROS bag"):
            from rosbags.highlevel import AnyReader
            from rosbags.typesys import Stores, get_typestore

        # Bags before ROS 2 Iron have no definitions, and these messages are the same in every release.
        self._reader = AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE))
        self._reader.open()
        self.lock = threading.Lock()

    def list_topics(self, *type_names: str) -> list[str]:
        """Return those that have messages of one of these types, such as "Image"."""
        types = [f"sensor_msgs/msg/{name}" for name in type_names]
        topics = self._reader.topics.items()
        # A lone .db3 or .mcap file may not count its messages.
        return [name for name, info in topics if info.msgtype in types and next(self.read_raw([name]), None)]

    def read_raw(self, topics: Collection[str], time_ns: int | None = None) -> Iterator[tuple[Any, int, bytes]]:
        """Yield each message's connection, time of recording and bytes. time_ns: only those recorded then."""
        connections = [each for each in self._reader.connections if each.topic in topics]
        if sum(each.msgcount for each in connections) > MAX_MESSAGES:
            raise InputError(f"has over {MAX_MESSAGES:,} images; split it.")
        return self._reader.messages(connections, time_ns, None if time_ns is None else time_ns + 1)

    def deserialise(self, connection: Any, content: bytes) -> Any:
        return self._reader.deserialize(content, connection.msgtype)

    def read_message(self, topic: str, time_ns: int | None = None, index: int = 0) -> Any:
        connection, _, content = next(islice(self.read_raw([topic], time_ns), index, None))
        return self.deserialise(connection, content)


@dataclass(frozen=True, slots=True)
class BagImage:
    """An image that is read from its bag when it is needed."""

    path: Path
    topic: str
    time_ns: int  # When it was recorded.
    index: int  # Among the topic's messages of that time.

    @property
    def filename(self) -> str:
        return f"{self.path}#{self.topic}"

    def __array__(self) -> NDArray[Any]:
        with open_bag(self.path) as bag:
            message = bag.read_message(self.topic, self.time_ns, self.index)
        with translate_read_errors(self.filename, "an image"):
            return decode_message(message)


def is_bag(path: Path) -> bool:
    if os.path.isdir(path):  # noqa: PTH112 (Path's method raises for overlong names)
        return (path / "metadata.yaml").is_file() and any(
            set(each.suffixes) & set(BAG_SUFFIXES) for each in path.iterdir()
        )
    return path.suffix.lower() in BAG_SUFFIXES


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Yield the bag for this thread alone. It stays open, since opening reads its whole index."""
    with translate_read_errors(path, _FORMAT_NAME):
        status = path.stat()
        bag = _get_bag(path.absolute(), (status.st_mtime_ns, status.st_size, os.getpid()))
        with bag.lock:
            yield bag


@lru_cache(maxsize=4)
def _get_bag(path: Path, _version: tuple[int, int, int]) -> Bag:
    """A changed file, or a forked process, misses the cache."""
    return Bag(path)
