"""What the server knows of one client of a stream: what it has been sent, and what it holds."""

import asyncio
import secrets
import time
from typing import Any, NamedTuple

import numpy as np

from ..codec.arrays import Array, Batch
from ..pipeline.delivery import Delivery
from . import packing, protocol
from .peer import Peer
from .protocol import Ack, Message, ProtocolError
from .ring import Ring, Segment

_WINDOW_BYTES = 64 << 20
_MOST_PARTS_A_MESSAGE = 10_000
_GATHER_SECONDS = 0.008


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

    __slots__ = ("_arrays", "_ring", "layout", "parts", "segments", "strays")

    def __init__(self, batch: Batch, ring: Ring) -> None:
        """Finds the columns that are in the ring. `copy_strays` must follow if any is not."""
        self.layout: list[tuple[str, np.dtype[Any], tuple[int, ...]]] = []
        self.parts: list[tuple[int, int, int] | None] = []
        self.segments: set[Segment] = set()
        self.strays: list[tuple[int, str, Array]] = []
        self._arrays = list(batch.values())
        self._ring = ring
        for name, column in batch.items():
            part = self._part(column)
            if part is None and column.size:
                self.strays.append((len(self.parts), name, column))
            self.parts.append(part)
            self.layout.append((name, column.dtype, column.shape))

    def copy_strays(self) -> None:
        for at, name, column in self.strays:
            self._arrays[at] = packing.pack(name, column, self._ring)
            self.parts[at] = self._part(self._arrays[at])
        self.strays = []

    def _part(self, array: Array) -> tuple[int, int, int] | None:
        if (found := self._ring.locate(array)) is None:
            return None
        segment, offset = found
        self.segments.add(segment)
        return segment.number, offset, array.nbytes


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
        self._entries: list[tuple[Any, ...]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._flushed_at = 0.0
        self._known: set[int] = set()
        self._ring_segments = ring.segments

    @property
    def room(self) -> int:
        return self.limits.window - (self.sent - self.taken)

    def begin_run(self) -> None:
        self.flush()
        self.run += 1

    def tell(self, kind: str, **fields: Any) -> None:
        self._queue({"type": kind, "run": self.run, **fields})
        self.peer.flush()

    def queue_batch(self, parcel: Parcel, delivery: Delivery, skipped: list[Message]) -> None:
        """Batches go out together, at `flush`."""
        if self._ring_segments is not self._ring.segments:
            self._forget_old_segments()
        for segment in parcel.segments:
            if segment.number not in self._known:
                self._known.add(segment.number)
                self._queue({"type": "segment", "segment": segment.number}, segment)
        if parcel.layout != self._layout:
            columns = [(name, dtype.str, shape) for name, dtype, shape in parcel.layout]
            self._queue({"type": "layout", "columns": columns})
            self._layout = parcel.layout
        self._entries.append((parcel.parts, delivery.rows, delivery.resume_point(), skipped))
        self._parcels[self.sent] = parcel
        self.sent += 1
        if skipped or len(self._entries) * len(parcel.parts) > _MOST_PARTS_A_MESSAGE:
            self._queue_entries()

    def flush_soon(self) -> None:
        """Batches that come in quick succession are gathered, as waking the client is dear."""
        wait = self._flushed_at + _GATHER_SECONDS - time.monotonic()
        if wait <= 0 or self.room <= 0 or 3 * len(self._entries) >= self.limits.window:
            self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(wait, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._flushed_at = None, time.monotonic()
        self._queue_entries()
        self.peer.flush()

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

    def _queue(self, message: Message, segment: Segment | None = None) -> None:
        self._queue_entries()
        self.peer.queue(protocol.frame(message), segment)

    def _queue_entries(self) -> None:
        if self._entries:
            entries, self._entries = self._entries, []
            first = self.sent - len(entries)
            message = {"type": "batches", "run": self.run, "first": first, "batches": entries}
            self.peer.queue(protocol.frame(message))

    def _forget_old_segments(self) -> None:
        self._ring_segments = self._ring.segments
        for number in self._known - {segment.number for segment in self._ring_segments}:
            self._known.remove(number)
            self._queue({"type": "forget", "segment": number})
