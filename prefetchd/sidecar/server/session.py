"""What the server knows of one client of a stream: what it has been sent, and what it holds."""

import secrets
from typing import Any, NamedTuple

from ...ipc.ring import Ring, Segment
from ...pipeline.compute_loop.delivery import Delivery
from .. import protocol
from ..column_bytes import ColumnTypes, dtype_name
from ..protocol import Ack, Message, ProtocolError
from .connection import ClientConnection
from .ring_batch import RingBatch

_AHEAD_BYTES = 64 << 20
_MOST_PARTS_A_MESSAGE = 10_000


class SessionLimits(NamedTuple):
    """How many batches a client is sent ahead, and how many it may hold as views."""

    most_ahead: int
    most_held: int

    @classmethod
    def for_batches(cls, batch_bytes: int, memory: int | None) -> "SessionLimits":
        ahead_bytes = _AHEAD_BYTES if memory is None else min(_AHEAD_BYTES, memory // 8)
        fitting = min(32, ahead_bytes // max(1, batch_bytes))
        return cls(max(2, fitting), max(8, fitting))


class Session:
    def __init__(self, connection: ClientConnection, ring: Ring) -> None:
        self.connection = connection
        self.token = secrets.token_hex(16)
        self.limits = SessionLimits(0, 0)
        # How many times it has sent `start`. Replies carry this, so that it can tell stale ones.
        self.run_number = 0
        self.sent = self.taken = 0
        self.wait_share = 0.0
        self._ring = ring
        self._unreleased: dict[int, RingBatch] = {}
        self._schema: ColumnTypes | None = None
        self._entries: list[tuple[Any, ...]] = []
        self._known: set[int] = set()
        self._ring_segments = ring.segments

    @property
    def room(self) -> int:
        return self.limits.most_ahead - (self.sent - self.taken)

    def begin_run(self) -> None:
        self.flush()
        self.run_number += 1

    def tell(self, kind: str, **fields: Any) -> None:
        self._queue({"type": kind, "run": self.run_number, **fields})
        self.connection.flush()

    def queue_batch(
        self, ring_batch: RingBatch, delivery: Delivery, skipped: list[Message]
    ) -> None:
        """Batches go out together, at `flush`."""
        if self._ring_segments is not self._ring.segments:
            self._forget_old_segments()
        for segment in ring_batch.segments:
            if segment.number not in self._known:
                self._known.add(segment.number)
                self._queue({"type": "segment", "segment": segment.number}, segment)
        if ring_batch.schema != self._schema:
            columns = [(name, dtype_name(dtype), shape) for name, dtype, shape in ring_batch.schema]
            self._queue({"type": "layout", "columns": columns})
            self._schema = ring_batch.schema
        self._entries.append((ring_batch.parts, delivery.rows, delivery.resume_point(), skipped))
        self._unreleased[self.sent] = ring_batch
        self.sent += 1
        if skipped or len(self._entries) * len(ring_batch.parts) > _MOST_PARTS_A_MESSAGE:
            self._queue_entries()

    def flush(self) -> None:
        self._queue_entries()
        self.connection.flush()

    def acknowledge(self, ack: Ack) -> None:
        if not self.taken <= ack.taken <= self.sent:
            raise ProtocolError(f"it took {ack.taken} batches of {self.sent}")
        self.taken, self.wait_share = ack.taken, ack.wait_share
        for numbers in (ack.released, ack.kept):
            for number in numbers:
                if number >= ack.taken or number not in self._unreleased:
                    raise ProtocolError(f"it gave up batch {number}, which it does not hold")
                if numbers is ack.kept:
                    self._ring.retire(self._unreleased[number].segments)
                del self._unreleased[number]
        held = len(self._unreleased) - (self.sent - self.taken)
        # A client below its limit takes all that was sent ahead at once. The rest is a margin.
        if held > 2 * self.limits.most_held + self.limits.most_ahead:
            raise ProtocolError(f"it holds {held} batches, and may hold {self.limits.most_held}")

    def abandon(self) -> None:
        """It has left, and may still have views of whatever it did not release."""
        for ring_batch in self._unreleased.values():
            self._ring.retire(ring_batch.segments)
        self._unreleased.clear()
        self._ring_segments = ()

    def _queue(self, message: Message, segment: Segment | None = None) -> None:
        self._queue_entries()
        self.connection.queue(protocol.frame(message), segment)

    def _queue_entries(self) -> None:
        if self._entries:
            entries, self._entries = self._entries, []
            first = self.sent - len(entries)
            message = {
                "type": "batches",
                "run": self.run_number,
                "first": first,
                "batches": entries,
            }
            self.connection.queue(protocol.frame(message))

    def _forget_old_segments(self) -> None:
        self._ring_segments = self._ring.segments
        for number in self._known - {segment.number for segment in self._ring_segments}:
            self._known.remove(number)
            self._queue({"type": "forget", "segment": number})
