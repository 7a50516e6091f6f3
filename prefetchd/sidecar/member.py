"""What the server knows of one client of a stream: what it has been sent, and what it holds."""

import secrets
from typing import Any, NamedTuple

from ..codec.arrays import Array, Batch
from . import packing, protocol
from .peer import Peer
from .protocol import Ack, Message, ProtocolError
from .ring import Ring, Segment

_WINDOW_BYTES = 64 << 20


class Limits(NamedTuple):
    """How many batches a client is sent ahead, and how many it may hold as views."""

    window: int
    most_held: int

    @classmethod
    def for_batches(cls, batch_bytes: int, memory: int | None) -> "Limits":
        window_bytes = _WINDOW_BYTES if memory is None else min(_WINDOW_BYTES, memory // 8)
        fitting = min(32, window_bytes // max(1, batch_bytes))
        return cls(max(2, fitting), max(8, fitting))


class Parcel:
    """A batch in the ring. Its slots stay as they are for as long as this lives."""

    def __init__(self, batch: Batch, ring: Ring) -> None:
        """Finds the columns that are in the ring. `copy_strays` must follow if any is not."""
        self.layout = [(name, column.dtype, column.shape) for name, column in batch.items()]
        self.parts: list[tuple[int, int, int] | None] = [None] * len(batch)
        self.segments: set[Segment] = set()
        self.strays: list[tuple[int, str, Array]] = []
        self._arrays: list[Array] = []
        self._ring = ring
        for at, (name, column) in enumerate(batch.items()):
            if column.size and not self._place(at, column):
                self.strays.append((at, name, column))

    def copy_strays(self) -> None:
        for at, name, column in self.strays:
            self._place(at, packing.pack(name, column, self._ring))
        self.strays = []

    def _place(self, at: int, array: Array) -> bool:
        if found := self._ring.locate(array):
            segment, offset = found
            self.parts[at] = segment.number, offset, array.nbytes
            self.segments.add(segment)
            self._arrays.append(array)
        return bool(found)


class Member:
    def __init__(self, peer: Peer, ring: Ring) -> None:
        self.peer = peer
        self.session = secrets.token_hex(16)
        self.limits = Limits(0, 0)
        # How many times it has sent `start`. Replies carry this, so that it can tell stale ones.
        self.run = 0
        self.sent = self.taken = 0
        self.wait_share = 0.0
        self._ring = ring
        self._parcels: dict[int, Parcel] = {}
        self._layout: list[Any] | None = None
        self._known: set[int] = set()
        self._ring_segments = ring.segments

    @property
    def has_room(self) -> bool:
        return self.sent - self.taken < self.limits.window

    def tell(self, kind: str, **fields: Any) -> None:
        self.peer.send({"type": kind, "run": self.run, **fields})

    def queue_batch(self, parcel: Parcel, fields: Message) -> None:
        if self._ring_segments is not self._ring.segments:
            self._forget_old_segments()
        for segment in parcel.segments:
            if segment.number not in self._known:
                self._known.add(segment.number)
                message = {"type": "segment", "segment": segment.number}
                self.peer.queue(protocol.frame(message), segment)
        if parcel.layout != self._layout:
            columns = [(name, dtype.str, shape) for name, dtype, shape in parcel.layout]
            self.peer.queue(protocol.frame({"type": "layout", "columns": columns}))
            self._layout = parcel.layout
        message = {"type": "batch", "run": self.run, "number": self.sent, "parts": parcel.parts}
        self.peer.queue(protocol.frame(message | fields))
        self._parcels[self.sent] = parcel
        self.sent += 1

    def acknowledge(self, ack: Ack) -> None:
        if not self.taken <= ack.taken <= self.sent:
            raise ProtocolError(f"it took {ack.taken} batches of {self.sent}")
        self.taken, self.wait_share = ack.taken, ack.wait_share
        for numbers in (ack.released, ack.kept):
            for number in numbers:
                if number >= ack.taken or number not in self._parcels:
                    raise ProtocolError(f"it gave up batch {number}, which it does not hold")
                if numbers is ack.kept:
                    self._ring.retire(self._parcels[number].segments)
                del self._parcels[number]
        held = len(self._parcels) - (self.sent - self.taken)
        # A client below its limit takes a whole window at once, and a Ctrl-C can lose it a few.
        if held > 2 * self.limits.most_held + self.limits.window:
            raise ProtocolError(f"it holds {held} batches, and may hold {self.limits.most_held}")

    def abandon(self) -> None:
        """It has left, and may still have views of whatever it did not release."""
        for parcel in self._parcels.values():
            self._ring.retire(parcel.segments)
        self._parcels.clear()
        self._ring_segments = ()

    def _forget_old_segments(self) -> None:
        self._ring_segments = self._ring.segments
        for number in self._known - {segment.number for segment in self._ring_segments}:
            self._known.remove(number)
            self.peer.queue(protocol.frame({"type": "forget", "segment": number}))
