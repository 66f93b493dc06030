"""Frames as they arrive: from a camera, and prefetched by another thread."""

import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

import cv2

from viewfold.core.arrays import Pixels
from viewfold.core.errors import InputError
from viewfold.core.views import UnreadableImage


def stream_camera(index: int) -> Generator[tuple[float, Pixels | UnreadableImage]]:
    """Yield the seconds since the camera was opened and the pixels of each frame, until the camera stops."""
    camera = cv2.VideoCapture(index)
    start_s = time.monotonic()
    try:
        if not camera.isOpened():
            raise InputError(f"camera {index}: cannot open it; check that it is plugged in, and not in use.")
        while camera.grab():
            time_s = round(time.monotonic() - start_s, 3)
            is_read, frame = camera.retrieve()
            if is_read:
                yield time_s, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)  # type: ignore[misc]
            else:
                yield time_s, UnreadableImage(f"camera {index}: the frame at {time_s:g} s is damaged; check its cable.")
    finally:
        camera.release()


def read_ahead[Item](items: Iterator[Item], max_count: int) -> Generator[Item]:
    """Yield `items`, while another thread prefetches up to `max_count` of them."""
    buffer: queue.Queue[Item] = queue.Queue(max_count)
    errors: list[BaseException] = []

    def fetch_items() -> None:
        try:
            for item in items:
                buffer.put(item)
        except BaseException as error:  # Including ShutDown from `put`, once the consumer has stopped.
            errors.append(error)
        buffer.shutdown()

    thread = threading.Thread(target=fetch_items, daemon=True)
    thread.start()
    try:
        with suppress(queue.ShutDown):
            while True:
                yield buffer.get()
        if errors:
            raise errors[0]
    finally:
        buffer.shutdown(immediate=True)
        thread.join()
