"""A lane is a run of spans whose records come out in order, however their reads overlap."""

import asyncio
import collections
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ..codec.records import NO_RECORDS, Records
from .streams import Stream

# What a piece costs besides its records, so that tiny files are bounded too.
_PIECE_OVERHEAD = 1024


class Reader(Protocol):
    """A `SpanReader`, or a `PickReader`."""

    is_done: bool
    record: int

    @property
    def offset(self) -> int: ...
    def read(self) -> Records: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Scheduler(Protocol):
    """The filename queue, as a lane sees it."""

    buffered_bytes: int

    def refill(self) -> None: ...


class Bookmark(NamedTuple):
    """Where a lane goes on: which of its spans, and where in that span's file."""

    span: int = 0
    record: int = 0
    offset: int = 0


class Piece(NamedTuple):
    records: Records
    nbytes: int
    after: Bookmark


class Reading:
    """One span on its way in. A producer carries it for one block at a time."""

    def __init__(self, reader: Reader, number: int, expected_bytes: int) -> None:
        self.reader = reader
        self.number = number
        self.expected_bytes = expected_bytes
        self.is_carried = False
        self.is_finished = False
        self.pieces: list[Piece] = []
        self.failure: Exception | None = None
        self._in_thread = False
        self._is_abandoned = False

    @property
    def is_idle(self) -> bool:
        return not self.is_carried and not self.is_finished

    def read(self) -> Piece:
        """Runs in a worker thread."""
        self._in_thread = True
        try:
            records = NO_RECORDS if self._is_abandoned else self.reader.read()
        finally:
            self._in_thread = False
            if self._is_abandoned:
                self.reader.close()
        after = Bookmark(self.number, self.reader.record, self.reader.offset)
        return Piece(records, records.nbytes + _PIECE_OVERHEAD, after)

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._in_thread:
            self.reader.interrupt()
        else:
            self.reader.close()


class Lane(Stream):
    def __init__(
        self, readings: Iterator[Reading], scheduler: Scheduler, start: Bookmark | None = None
    ) -> None:
        self.ready_bytes = 0
        self._scheduler = scheduler
        self._unopened = readings
        self._next = next(readings, None)
        # The first unfinished reading, and those after it that were begun early.
        self._readings: collections.deque[Reading] = collections.deque()
        self._ready: collections.deque[Piece] = collections.deque()
        self._rows_taken = 0  # of the first ready piece
        self._after_whole_pieces = start or Bookmark()
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._records_due = 0

    @property
    def is_awaited(self) -> bool:
        return self._waiter is not None or self._records_due > 0

    def expect(self, count: int) -> None:
        """Hears that `count` records are about to be taken, so their room is already counted."""
        ready = sum(len(piece.records) for piece in self._ready) - self._rows_taken
        self._records_due = count - ready

    def bookmark(self) -> Bookmark:
        """Just after the last record taken."""
        if not self._rows_taken:
            return self._after_whole_pieces
        piece = self._ready[0]
        _, record, offset = piece.records.origin(self._rows_taken)
        return Bookmark(piece.after.span, record or 0, offset or 0)

    async def take(self, most: int) -> Records:
        while not self._ready:
            if self._failure:
                raise self._failure
            if not self.unread_lanes():
                return NO_RECORDS
            self._waiter = asyncio.get_running_loop().create_future()
            waiter = self._waiter
            self._scheduler.refill()
            await waiter
        piece, start = self._ready[0], self._rows_taken
        if start + most < len(piece.records):
            self._rows_taken += most
            return piece.records[start : start + most]
        self._ready.popleft()
        self._rows_taken, self._after_whole_pieces = 0, piece.after
        self.ready_bytes -= piece.nbytes
        self._scheduler.buffered_bytes -= piece.nbytes
        self._scheduler.refill()
        return piece.records[start:] if start else piece.records

    def unread_lanes(self) -> list["Lane"]:
        return [self] if self._readings or self._next else []

    def first_idle(self) -> Reading | None:
        """The reading that the lane's next records depend on, unless it is being carried."""
        reading = self._readings[0] if self._readings else self._open_next()
        return reading if reading and reading.is_idle else None

    def later_idle(self, allowance: int, width: int) -> Reading | None:
        """A later reading, if all that comes before it would leave room within `allowance`."""
        ahead = self.ready_bytes
        for reading in self._readings:
            ahead += sum(piece.nbytes for piece in reading.pieces)
            if ahead >= allowance:
                return None
            if reading.is_idle:
                return reading
            ahead += 0 if reading.is_finished else reading.expected_bytes
        return self._open_next() if ahead < allowance and len(self._readings) < width else None

    def receive(self, reading: Reading, result: Piece | Exception) -> None:
        reading.is_carried = False
        if not self._readings:
            return  # closed, or failed, meanwhile
        if isinstance(result, Exception):
            reading.failure, reading.is_finished = result, True
        else:
            reading.is_finished = reading.reader.is_done
            if len(result.records):
                reading.pieces.append(result)
                reading.expected_bytes = max(0, reading.expected_bytes - result.nbytes)
                self._scheduler.buffered_bytes += result.nbytes
        self._release_in_order()
        if self._waiter and (self._ready or not self.unread_lanes()):
            if not self._waiter.done():
                self._waiter.set_result(None)
            self._waiter = None

    def close(self) -> None:
        self._stop_reading()
        self._scheduler.buffered_bytes -= self.ready_bytes
        self._ready.clear()
        self.ready_bytes, self._failure, self._waiter = 0, None, None

    def _release_in_order(self) -> None:
        while self._readings:
            first = self._readings[0]
            self._ready.extend(first.pieces)
            self.ready_bytes += sum(piece.nbytes for piece in first.pieces)
            self._records_due -= sum(len(piece.records) for piece in first.pieces)
            first.pieces.clear()
            if first.failure:
                self._failure, first.failure = first.failure, None
                self._stop_reading()
            elif first.is_finished:
                self._readings.popleft()
            else:
                break

    def _stop_reading(self) -> None:
        for reading in self._readings:
            reading.abandon()
            self._scheduler.buffered_bytes -= sum(piece.nbytes for piece in reading.pieces)
        self._readings.clear()
        self._next, self._unopened = None, iter(())

    def _open_next(self) -> Reading | None:
        if reading := self._next:
            self._readings.append(reading)
            self._next = next(self._unopened, None)
        return reading
