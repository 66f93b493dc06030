"""Decode a video so that every packet is accounted for, as a frame or as damaged."""

import heapq
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from av import VideoFrame

type TimedFrame = tuple[float, VideoFrame | None]  # None if it is damaged.

_DEFAULT_FRAME_RATE = 25
_MAX_REORDERED_FRAMES = 16  # H.264's limit.


class _Packet(NamedTuple):
    time_s: float
    position: int  # In the order of decoding, as are the next two.
    keyframe: int
    anchor: int  # The last packet that is shown after all before it. Those in between serve only each other.

    def depends_on(self, other: _Packet) -> bool:
        is_anchor = other.position == other.anchor
        is_in_reach = self.keyframe == other.keyframe if is_anchor else self.anchor == other.anchor
        return self.position >= other.position and is_in_reach


def decode_frames(stream: Any) -> Iterator[TimedFrame]:
    """A frame that is predicted from a damaged one is damaged too: the decoder would show an older image in it."""
    damaged: deque[_Packet] = deque(maxlen=1000)
    delayed: deque[tuple[_Packet, VideoFrame | None]] = deque()

    def release_frame() -> TimedFrame:
        packet, frame = delayed.popleft()
        return packet.time_s, None if any(map(packet.depends_on, damaged)) else frame

    for packet, frame, has_failed in _match_packets(stream):
        if frame is None:
            damaged.append(packet)
        delayed.append((packet, frame))
        # After a failure, the packet that caused it may be shown later than the frames that depend on it.
        while len(delayed) > _MAX_REORDERED_FRAMES * has_failed:
            yield release_frame()
    while delayed:
        yield release_frame()


def _match_packets(stream: Any) -> Iterator[tuple[_Packet, VideoFrame | None, bool]]:
    """Yield each packet in the order of display, with its frame and whether the decoder has failed so far.

    Threads report a failure some packets late, so the packet is known by its timestamp, which no frame comes out with.
    """
    import av

    start, rate = stream.start_time or 0, stream.guessed_rate or _DEFAULT_FRAME_RATE

    def convert_stamp(stamp: int) -> float:
        return round(max(float((stamp - start) * stream.time_base), 0), 3)

    pending: list[_Packet] = []  # A heap.
    has_exact_times = stream.container.format.name != "avi"  # AVI stamps its frames in the order of decoding.
    has_failed = has_skipped = False
    keyframe = anchor = 0
    anchor_time_s = 0.0
    for position, packet in enumerate(stream.container.demux(stream)):
        if packet.size and not packet.is_discard:
            stamp = packet.pts if has_exact_times else packet.dts
            has_exact_times &= stamp is not None
            time_s = round(float(position / rate), 3) if stamp is None else convert_stamp(stamp)
            keyframe = position if packet.is_keyframe else keyframe
            anchor, anchor_time_s = (position, time_s) if time_s >= anchor_time_s else (anchor, anchor_time_s)
            heapq.heappush(pending, _Packet(time_s, position, keyframe, anchor))
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames, has_failed = [], True
            if pending and not has_exact_times:
                yield heapq.heappop(pending), None, True
        for frame in frames:
            shown_s = convert_stamp(frame.pts) if has_exact_times and frame.pts is not None else 0
            while len(pending) > 1 and pending[0].time_s < shown_s:
                lost = heapq.heappop(pending)
                has_skipped |= not has_failed  # It was half of an interlaced frame, or before the first keyframe.
                if has_failed:
                    yield lost, None, True
            has_failed |= frame.is_corrupt
            if pending:
                yield heapq.heappop(pending), None if frame.is_corrupt else frame, has_failed
    if not has_skipped:
        yield from ((lost, None, True) for lost in sorted(pending))
