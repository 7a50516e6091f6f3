"""Producers: pull spans from the filename queue, read and check them, and queue their records."""

import asyncio
import dataclasses
import functools
import traceback
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, ParamSpec

from ...codec.records import NO_RECORDS, Records
from ...order.bookmarks import Bookmark
from ...order.passes import SpanPass
from ...order.spans import Span
from ...storage.sources.base import BlockReader, RecordSource
from ...storage.tfrecord.reader import ReadOptions
from ..budget.memory import MemoryBudget
from ..engine import Engine
from ..stats import Stats
from .filename_queue import FilenameQueue, LaneSpans, NumberedSpan
from .numbered_reader import NumberedReader
from .record_queue import Lane, RecordQueue, SpanBuffer

P = ParamSpec("P")
_Work = Coroutine[Any, Any, None]


def _letting_go_if_cancelled(method: Callable[P, _Work]) -> Callable[P, _Work]:
    """In Python 3.11, a cancelled `TaskGroup` leaves its frames, and blocks, in a cycle."""

    @functools.wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            await method(*args, **kwargs)
        except asyncio.CancelledError as cancellation:
            traceback.clear_frames(cancellation.__traceback__)
            raise

    return run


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
        notes_sources: bool = False,
    ) -> None:
        self._notes_sources = notes_sources
        self._count = count
        self._turns = asyncio.Semaphore(count)
        self._sources = sources
        self._read_options = read_options
        self._budget = budget
        self._engine = engine
        self._stats = stats

    @_letting_go_if_cancelled
    async def produce(self, filenames: FilenameQueue, queue: RecordQueue) -> None:
        """Reading runs on into the next pass, and the next epoch, as soon as one is all read."""
        for pulled in filenames:
            if pulled is None:
                await queue.passes.put(None)
                continue
            the_pass, spans = pulled
            lanes = await queue.put_pass(the_pass, len(spans))
            # Several for each lane, so that its later spans can be read early.
            width = max(1, 2 * self._count // len(lanes))
            source, widths = 0, [width]
            if isinstance(the_pass, SpanPass):
                source, widths = the_pass.source, [min(width, len(each)) for each in the_pass.lanes]
            async with asyncio.TaskGroup() as producers:
                for lane, its_spans, its_width in zip(lanes, spans, widths, strict=True):
                    producers.create_task(self._fill(queue, lane, its_spans, source, its_width))

    @_letting_go_if_cancelled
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
        reader = _GuardedReader(self._reader_of(source, span), source if self._notes_sources else 0)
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
            return NumberedReader(span, self._sources, options, budget, self._notes_sources)
        if options.block_bytes != budget.block_bytes:
            options = dataclasses.replace(options, block_bytes=budget.block_bytes)
            self._read_options = options
        return self._sources[source].read_span(span, options, budget.fetch_bytes)


class _GuardedReader:
    """Cancelling a task does not stop its thread, so whichever ends last closes the reader."""

    def __init__(self, inner: BlockReader, source: int) -> None:
        self._source = source
        self.inner = inner
        self.expected_bytes = inner.expected_bytes
        self._is_reading = self._is_abandoned = False

    def read(self) -> Records:
        self._is_reading = True
        try:
            return NO_RECORDS if self._is_abandoned else self.inner.read().of_source(self._source)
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
