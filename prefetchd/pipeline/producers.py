"""Producers: pull spans from the filename queue, read and check them, and queue their records."""

import asyncio
from collections.abc import Sequence

import numpy as np

from ..codec.arrays import Array
from ..codec.records import NO_RECORDS, Records, woven
from ..errors import DataError
from ..order.bookmarks import Bookmark
from ..order.passes import SpanPass
from ..order.spans import Span
from ..storage.sources.base import BlockReader, RecordSource
from ..storage.tfrecord.reader import ReadOptions
from .engine import Engine
from .filename_queue import FilenameQueue, LaneSpans, NumberedSpan
from .memory import MemoryBudget
from .record_queue import Lane, RecordQueue, SpanBuffer
from .stats import Stats


class Producers:
    """At most `count` of them read at once, over all the queues."""

    def __init__(
        self,
        count: int,
        sources: Sequence[RecordSource],
        read_options: ReadOptions,
        budget: MemoryBudget,
        engine: Engine,
        stats: Stats,
    ) -> None:
        self._count = count
        self._turns = asyncio.Semaphore(count)
        self._sources = sources
        self._read_options = read_options
        self._budget = budget
        self._engine = engine
        self._stats = stats

    async def produce(self, filenames: FilenameQueue, queue: RecordQueue) -> None:
        """Reading runs on into the next pass, and the next epoch, as soon as one is all read."""
        for pulled in filenames:
            if pulled is None:
                await queue.passes.put(None)
                continue
            the_pass, spans = pulled
            lanes = await queue.put_pass(the_pass, len(spans))
            source = the_pass.source if isinstance(the_pass, SpanPass) else 0
            # Several for each lane, so that its later spans can be read early.
            width = max(1, 2 * self._count // len(lanes))
            async with asyncio.TaskGroup() as producers:
                for number, lane in enumerate(lanes):
                    most = len(the_pass.lanes[number]) if isinstance(the_pass, SpanPass) else width
                    count = max(1, min(width, most))
                    producers.create_task(self._fill(queue, lane, spans[number], source, count))

    async def _fill(
        self, queue: RecordQueue, lane: Lane, spans: LaneSpans, source: int, width: int
    ) -> None:
        async def pull() -> None:
            while not lane.is_closed and (pulled := next(spans, None)):
                await self._read_span(queue, lane, source, *pulled)

        async with asyncio.TaskGroup() as others:
            for _ in range(width - 1):
                others.create_task(pull())
            await pull()
        lane.finish()

    async def _read_span(
        self,
        queue: RecordQueue,
        lane: Lane,
        source: int,
        number: int,
        span: Span | NumberedSpan,
    ) -> None:
        reader = _GuardedReader(self._reader_of(source, span))
        buffer = lane.add_span(reader.expected_bytes)
        try:
            while not buffer.is_finished and not lane.is_closed:
                await queue.reserve(lane, buffer)
                if not lane.is_closed:
                    await self._read_once(reader, lane, buffer, number)
                queue.release()
        finally:
            reader.abandon()

    async def _read_once(
        self, reader: "_GuardedReader", lane: Lane, buffer: SpanBuffer, number: int
    ) -> None:
        try:
            async with self._turns:
                records = await self._engine.work(self._stats.reading, reader.read)
        except Exception as error:
            lane.finish_span(buffer, error)
            return
        nbytes, inner = records.nbytes, reader.inner
        self._stats.count_read(records, nbytes)
        lane.put(buffer, records, nbytes, Bookmark(number, inner.record, inner.offset))
        if inner.is_done:
            lane.finish_span(buffer)

    def _reader_of(self, source: int, span: Span | NumberedSpan) -> BlockReader:
        options, budget = self._read_options, self._budget
        if isinstance(span, NumberedSpan):
            return _NumberedReader(span, self._sources, options, budget)
        options.block_bytes = budget.block_bytes
        return self._sources[source].read_span(span, options, budget.fetch_bytes)


class _GuardedReader:
    """Cancelling a task does not stop its thread, so whichever ends last closes the reader."""

    def __init__(self, inner: BlockReader) -> None:
        self.inner = inner
        self.expected_bytes = inner.expected_bytes
        self._is_reading = self._is_abandoned = False

    def read(self) -> Records:
        self._is_reading = True
        try:
            return NO_RECORDS if self._is_abandoned else self.inner.read()
        finally:
            self._is_reading = False
            if self._is_abandoned:
                self.inner.close()

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._is_reading:
            self.inner.interrupt()
        else:
            self.inner.close()


class _NumberedReader:
    record = offset = 0

    def __init__(
        self,
        span: NumberedSpan,
        sources: Sequence[RecordSource],
        options: ReadOptions,
        budget: MemoryBudget,
    ) -> None:
        self.is_done = False
        self.expected_bytes = len(span.positions) * budget.record_bytes
        self._positions, self._draws = span
        self._sources = sources
        self._options = options
        self._budget = budget
        self._most = len(span.positions)

    def read(self) -> Records:
        some = self._positions[: min(self._most, self._budget.numbers_a_read)]
        draws = self._draws(some)
        try:
            parts = [self._read(self._sources[source], numbers) for source, _, numbers in draws]
        except (DataError, FileNotFoundError, PermissionError):
            if len(some) == 1:
                raise
            self._most = len(some) // 2  # so that the records before the failure are delivered
            return NO_RECORDS
        records = woven(parts, np.concatenate([each.rows for each in draws]))
        is_unread = all(block.unread for block in records.blocks)
        self._budget.see_numbered_read(len(records), 0 if is_unread else records.nbytes)
        self._positions = self._positions[len(some) :]
        self.is_done = not self._positions
        return records

    def _read(self, source: RecordSource, numbers: Array) -> Records:
        listed = source.list_numbers(numbers) if self._options.direct else None
        return listed or source.read_numbers(numbers, self._options.allocator)

    def interrupt(self) -> None:
        """A read is short."""

    def close(self) -> None:
        """It holds nothing open."""
