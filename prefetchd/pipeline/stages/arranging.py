"""Takes records from the record queue, and puts them in the order that the plan gives.

Each step is a generator of chunks of records, and an error comes after the chunks before it:

    lanes -> shuffle windows -> passes end to end -> mix -> buckets -> the portion's part
"""

import collections
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import numpy as np

from ...codec.arrays import Array
from ...codec.records import Backlog, Records, woven
from ...order.bookmarks import Bookmarks
from ...order.buckets import BucketWindows
from ...order.epoch import Epoch, Portion
from ...order.mix import MixOrder
from ...order.passes import SpanPass
from ...order.shuffle import ShuffleWindows, quotas
from ..budget.memory import BUCKETS, MemoryBudget
from .record_queue import Lane, QueuedPass, RecordQueue

RecordChunks = AsyncIterator[Records]

# Working out a Mix's sources costs a pass over all of them, so it is done for many positions.
_MIXED_POSITIONS = 1 << 15


class Intake(Backlog):
    """A backlog that is filled from a generator."""

    def __init__(self, chunks: RecordChunks) -> None:
        super().__init__()
        self._incoming = chunks

    async def fill(self, least: int) -> bool:
        """Whether it could be brought to `least` records."""
        while self.count < least:
            if (records := await anext(self._incoming, None)) is None:
                return False
            self.push(records)
        return True


class Arranger:
    """`measure` gives the lengths that `bucket_by` sorts on. `detach` is `Decoder.detached`."""

    def __init__(
        self,
        queues: Sequence[RecordQueue],
        mix: MixOrder | None,
        budget: MemoryBudget,
        measure: Callable[[Records], Awaitable[Array]],
        detach: Callable[[Records], Awaitable[Records]] | None = None,
    ) -> None:
        # Those of an epoch without counts, from the latest that a coming batch could resume from.
        self.bookmarks: collections.deque[Bookmarks] = collections.deque()
        self._queues = queues
        self._mix = mix
        self._budget = budget
        self._measure = measure
        self._detach = detach
        self._begun: dict[int, QueuedPass | None] = {}  # each queue's latest, or None at its end

    async def records_of(self, epoch: Epoch) -> RecordChunks:
        self.bookmarks = collections.deque([epoch.bookmarks] if epoch.bookmarks else [])
        if not epoch.portions:
            await self._pass_over_the_rest()
        for portion in epoch.portions:
            async for records in self._portion(portion):
                yield records
            await self._pass_over_the_rest()

    def _portion(self, portion: Portion) -> RecordChunks:
        if self._mix and portion.mix_positions is not None:
            chunks = self._mixed(self._mix, portion.mix_positions)
        else:
            chunks = self._passes_of(0)
        if portion.buckets:
            chunks = self._bucketed(chunks, portion.buckets)
        return _part(chunks, portion.skip, portion.length)

    async def _passes_of(self, number: int) -> RecordChunks:
        while queued := await self._next_pass(number):
            the_pass, lanes = queued
            if isinstance(the_pass, SpanPass) and the_pass.windows:
                chunks = _part(self._shuffled(lanes, the_pass, the_pass.windows), the_pass.skip)
            elif isinstance(the_pass, SpanPass) and the_pass.bookmarks:
                chunks = _part(self._bookmarked(lanes[0], the_pass), the_pass.skip)
            else:
                chunks = _as_it_is(lanes[0])
            async for records in chunks:
                yield records

    async def _next_pass(self, number: int) -> QueuedPass | None:
        if previous := self._begun.get(number):
            for lane in previous.lanes:
                lane.close()
        self._begun[number] = queued = await self._queues[number].passes.get()
        return queued

    async def _pass_over_the_rest(self) -> None:
        """Takes each queue as far as the portion's end, past any passes that were not needed."""
        for number in range(len(self._queues)):
            while self._begun.get(number, True):
                await self._next_pass(number)
        self._begun.clear()

    async def _bookmarked(self, lane: Lane, the_pass: SpanPass) -> RecordChunks:
        position, interval = the_pass.position, the_pass.bookmark_interval
        while len(records := await lane.take(interval - position % interval)):
            position += len(records)
            if position % interval == 0:
                self.bookmarks.append(Bookmarks(position, (lane.bookmark(),)))
            yield records

    async def _shuffled(
        self, lanes: list[Lane], the_pass: SpanPass, windows: ShuffleWindows
    ) -> RecordChunks:
        position, queue, budget = the_pass.position, self._queues[the_pass.source], self._budget
        # An error loses the whole window, as part of one would change once the file was mended.
        while len(window := await self._window(lanes, windows.size_at(position), the_pass.source)):
            windows.permute(window.refs, position)
            position += len(window)
            if the_pass.bookmarks:
                self.bookmarks.append(Bookmarks(position, tuple(map(Lane.bookmark, lanes))))
            if self._detach and (last := budget.rows_to_detach(len(window), window.nbytes)):
                yield window[:-last]
                window = await self._detach(window[-last:])
                yield window
                continue
            # The next window is read while this one is parsed, or the workers would idle between
            # them. If the queue cannot hold it, enough records go `first` to fill the hand-off.
            # By the time they are cut into jobs, the previous window has been let go.
            first = 0 if window.nbytes <= queue.capacity else budget.most_jobs * budget.rows_a_job
            if first:
                yield window[:first]
            if queue.capacity:
                most_bytes = window.nbytes // len(lanes) + budget.read_bytes
                for lane in lanes:
                    lane.want(windows.size // len(lanes), most_bytes)
            if first < len(window):
                yield window[first:]

    async def _window(self, lanes: list[Lane], size: int, source: int) -> Records:
        taken: list[list[Records]] = [[] for _ in lanes]
        counts, limits, nbytes = [0] * len(lanes), [size] * len(lanes), 0
        while (wanted := quotas(size, limits)) != counts:
            # Otherwise, with little room to read ahead, the lanes would be read one at a time.
            for lane, quota, count in zip(lanes, wanted, counts, strict=True):
                lane.want(quota - count)
            while short := [
                n for n, count in enumerate(counts) if count < min(wanted[n], limits[n])
            ]:
                for number in short:
                    records = await lanes[number].take(wanted[number] - counts[number])
                    if not len(records):
                        limits[number] = counts[number]
                        continue
                    taken[number].append(records)
                    counts[number] += len(records)
                    nbytes += records.nbytes
                    await self._budget.see_window(source, nbytes, sum(counts) / size)
        return Records.join([records for of_lane in taken for records in of_lane], nbytes)

    async def _mixed(self, mix: MixOrder, positions: range) -> RecordChunks:
        intakes = [Intake(self._passes_of(number)) for number in range(len(self._queues))]
        for start in range(positions.start, positions.stop, _MIXED_POSITIONS):
            some = np.arange(start, min(start + _MIXED_POSITIONS, positions.stop))
            sources = np.empty(len(some), np.int32)
            for draws in mix.draws(some):
                sources[draws.rows] = draws.source
            while len(sources):
                count = self._budget.rows_a_job
                records, error = await _drawn(intakes, sources[:count])
                yield records
                if error:
                    raise error
                sources = sources[count:]
        for intake in intakes:
            await intake.fill(1)  # which checks its last file's count against the file's end

    async def _bucketed(self, chunks: RecordChunks, buckets: BucketWindows) -> RecordChunks:
        arrived, position, nbytes = Backlog(), buckets.position, 0
        while True:
            while arrived.count < buckets.look_ahead and (records := await anext(chunks, None)):
                arrived.push(records)
                nbytes += records.nbytes
                # What lies beyond them is still part of a shuffle window or a block.
                share = arrived.count / buckets.look_ahead
                await self._budget.see_window(BUCKETS, round(nbytes / max(1, share)), min(1, share))
            if not len(window := arrived.pop(buckets.size(arrived.count))):
                return
            nbytes -= window.nbytes
            yield window[buckets.order(await self._measure(window), position)]
            position += len(window)


async def _as_it_is(lane: Lane) -> RecordChunks:
    while len(records := await lane.take(sys.maxsize)):
        yield records


def _part(chunks: RecordChunks, skip: int, count: int | None = None) -> RecordChunks:
    """`count` records, or all the rest, after the first `skip`."""

    async def part() -> RecordChunks:
        start, stop = skip, sys.maxsize if count is None else skip + count
        async for records in chunks:
            if len(some := records[max(0, start) : stop]):
                yield some
            start, stop = start - len(records), stop - len(records)
            if stop <= 0:
                return

    return part() if skip or count is not None else chunks


async def _drawn(intakes: list[Intake], sources: Array) -> tuple[Records, Exception | None]:
    """The next record of each of `sources`, as far as the first that fails."""
    rows = np.argsort(sources, kind="stable")
    ordered = sources[rows]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(rows)]
    wanted = [(intakes[ordered[start]], start, stop) for start, stop in itertools.pairwise(edges)]
    for intake, start, stop in wanted:
        try:
            if intake.count < stop - start:
                await intake.fill(stop - start)
        except Exception as error:
            if not (sound := int(rows[start + intake.count])):
                raise
            records, earlier = await _drawn(intakes, sources[:sound])
            return records, earlier or error
    return woven([intake.pop(stop - start) for intake, start, stop in wanted], rows), None
