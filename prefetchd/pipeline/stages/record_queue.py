"""The record queue: checked records on their way from the producers, bounded in bytes.

Reads finish in any order, but a lane gives its records in the order of its spans. Timing therefore
decides only when a batch is ready, never what is in it.
"""

import asyncio
import collections
import itertools
import sys
import weakref
from typing import NamedTuple

from ...codec.records import NO_RECORDS, Records
from ...order.bookmarks import Bookmark
from ...order.passes import Pass, SpanPass
from ..budget.memory import MemoryBudget

# What a read's records cost besides their bytes, so that tiny files are bounded too.
_READ_OVERHEAD_BYTES = 1024
_MOST_QUEUED_PASSES = 3
_MOST_SPANS_AHEAD = 128


class FinishedRead(NamedTuple):
    """The records of one read, and where their lane goes on after them."""

    records: Records
    nbytes: int
    after: Bookmark


class SpanBuffer:
    """One span's records, which wait here until the spans before it in its lane are all read."""

    def __init__(self, expected_bytes: int) -> None:
        self.reads: list[FinishedRead] = []
        self.expected_bytes = expected_bytes  # that are held here, or still to come
        self.held_bytes = 0
        self.is_finished = False
        self.error: Exception | None = None


class QueuedPass(NamedTuple):
    the_pass: Pass
    lanes: list["Lane"]


class RecordQueue:
    """The passes of one filename queue. It may hold `fraction` of the bytes that are read ahead."""

    def __init__(self, budget: MemoryBudget, fraction: float) -> None:
        self.nbytes = 0
        self.passes: asyncio.Queue[QueuedPass | None] = asyncio.Queue(_MOST_QUEUED_PASSES)
        self._budget = budget
        self._fraction = fraction
        self._reads_under_way = 0
        self._waiting: dict[asyncio.Future[None], tuple[Lane, SpanBuffer]] = {}

    @property
    def capacity(self) -> float:
        return self._budget.ahead_bytes * self._fraction

    async def put_pass(self, the_pass: Pass, lanes: int) -> list["Lane"]:
        noted = the_pass.bookmarks if isinstance(the_pass, SpanPass) else None
        starts = noted.lanes if noted else [Bookmark()] * lanes
        queued = QueuedPass(the_pass, [Lane(self, start, lanes) for start in starts])
        await self.passes.put(queued)
        return queued.lanes

    async def reserve(self, lane: "Lane", span: SpanBuffer) -> None:
        """Waits for room for one read of `span`. `release` must follow that read."""
        if self._admits(lane, span):
            self._reads_under_way += 1
        else:
            room = asyncio.get_running_loop().create_future()
            self._waiting[room] = lane, span
            await room

    def release(self) -> None:
        self._reads_under_way -= 1
        self.give_room()

    def give_room(self) -> None:
        """To the producers that wait, those of the emptiest lanes first."""
        waiting = self._waiting
        for room in sorted(waiting, key=lambda room: waiting[room][0].ready_bytes):
            if not room.cancelled() and self._admits(*waiting[room]):
                self._reads_under_way += 1
                room.set_result(None)
                del waiting[room]

    def _admits(self, lane: "Lane", span: SpanBuffer) -> bool:
        if lane.is_needed(span):
            return True
        capacity = self.capacity
        coming = self._reads_under_way * self._budget.read_bytes
        return self.nbytes + coming < capacity and lane.is_near(span, capacity)


class Lane:
    """Spans whose records come out one after another, however their reads overlap."""

    def __init__(self, queue: RecordQueue, start: Bookmark, lane_count: int) -> None:
        self.ready_bytes = 0
        self.is_closed = False  # to the producers, as nothing more will be taken
        # A cycle would keep all that was read ahead until the garbage collector came.
        self._queue: RecordQueue = weakref.proxy(queue)
        self._lane_count = lane_count  # of its pass, which share the queue's room evenly
        self._spans: collections.deque[SpanBuffer] = collections.deque()
        self._has_last_span = False
        self._ready: collections.deque[FinishedRead] = collections.deque()
        self._ready_records = 0
        self._rows_taken = 0  # of the first ready read
        self._after_whole_reads = start
        self._wanted = self._most_wanted_bytes = 0
        self._error: Exception | None = None
        self._arrival: asyncio.Future[None] | None = None

    # The producers' end.

    def add_span(self, expected_bytes: int) -> SpanBuffer:
        self._spans.append(span := SpanBuffer(expected_bytes))
        return span

    def put(self, span: SpanBuffer, records: Records, nbytes: int, after: Bookmark) -> None:
        if len(records) and not self.is_closed:
            span.reads.append(read := FinishedRead(records, nbytes + _READ_OVERHEAD_BYTES, after))
            span.held_bytes += read.nbytes
            self._queue.nbytes += read.nbytes
            self._release_in_order()

    def finish_span(self, span: SpanBuffer, error: Exception | None = None) -> None:
        span.is_finished, span.error, span.expected_bytes = True, error, 0
        self._release_in_order()

    def finish(self) -> None:
        self._has_last_span = True
        self._wake()

    def is_needed(self, span: SpanBuffer) -> bool:
        """Whether its next read must not wait for room: a taker wants it, and has counted that."""
        is_short = self._wanted > self._ready_records and self.ready_bytes < self._most_wanted_bytes
        return self.is_closed or (is_short and span is self._spans[0])

    def is_near(self, span: SpanBuffer, capacity: float) -> bool:
        """Whether all that comes before its next read fits in this lane's share of `capacity`."""
        before = self.ready_bytes
        for earlier in itertools.islice(self._spans, _MOST_SPANS_AHEAD):
            if earlier is span:
                return before + span.held_bytes < capacity / self._lane_count
            before += max(earlier.held_bytes, earlier.expected_bytes)
        return False

    # The consumers' end.

    def want(self, count: int, most_bytes: int = sys.maxsize) -> None:
        """Says that `count` records will be taken. If not at once, `most_bytes` must bound them."""
        self._wanted, self._most_wanted_bytes = count, most_bytes
        if count > self._ready_records:
            self._queue.give_room()

    async def take(self, most: int) -> Records:
        """From 1 to `most` records, or none at the end. An error is raised in its turn."""
        while not self._ready:
            if self._error:
                raise self._error
            if self._has_last_span:
                return NO_RECORDS
            self._arrival = asyncio.get_running_loop().create_future()
            self.want(max(1, self._wanted))
            await self._arrival
        read, start = self._ready[0], self._rows_taken
        count = min(most, len(read.records) - start)
        self._ready_records -= count
        self._wanted = max(0, self._wanted - count)
        if start + count < len(read.records):
            self._rows_taken += count
            return read.records[start : start + count]
        self._ready.popleft()
        self._rows_taken, self._after_whole_reads = 0, read.after
        self.ready_bytes -= read.nbytes
        self._queue.nbytes -= read.nbytes
        self._queue.give_room()
        return read.records[start:] if start else read.records

    def bookmark(self) -> Bookmark:
        """Just after the last record taken."""
        if not self._rows_taken:
            return self._after_whole_reads
        read = self._ready[0]
        _, record, offset = read.records.origin(self._rows_taken)
        return Bookmark(read.after.span, record or 0, offset or 0)

    def close(self) -> None:
        self._queue.nbytes -= self.ready_bytes
        self._ready.clear()
        self.ready_bytes, self._error = 0, None
        self._refuse_reads()

    def _release_in_order(self) -> None:
        while self._spans:
            first = self._spans[0]
            for read in first.reads:
                self._ready.append(read)
                self._ready_records += len(read.records)
            self.ready_bytes += first.held_bytes
            first.expected_bytes = max(0, first.expected_bytes - first.held_bytes)
            first.reads, first.held_bytes = [], 0
            if first.error:
                self._error, first.error = first.error, None
                self._refuse_reads()
            elif first.is_finished:
                self._spans.popleft()
            else:
                break
        if self._ready or self._error:
            self._wake()

    def _refuse_reads(self) -> None:
        self.is_closed = True
        while self._spans:
            span = self._spans.pop()
            self._queue.nbytes -= span.held_bytes
            span.reads, span.error = [], None
        self._queue.give_room()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
