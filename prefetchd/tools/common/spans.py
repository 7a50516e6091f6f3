"""Spans that a task can read on any machine, and check against their files' metadata."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...codec.arrays import Array, BufferPool
from ...codec.records import Records
from ...errors import DataError, printable
from ...storage.index.catalog import Catalog, FileChange, KnownCount
from ...storage.index.scan import find_offsets
from ...storage.tfrecord.reader import ReadOptions, ShardSpan, SpanReader
from ...storage.tfrecord.shard import Shard
from .faults import Faults
from .inputs import inflated_size
from .tasks import TaskRunner, advance

_AHEAD_BYTES = 8 << 20


class SpanTask(NamedTuple):
    """A span, and what reading it should find. Its shard knows nothing, so it is small to send."""

    span: ShardSpan
    stored_bytes: int  # its share of the file's
    end_offset: int | None  # once inflated
    counted: KnownCount | None  # the whole file's records, without their offsets
    change: FileChange | None
    advice: str  # for a count that proves wrong


class CheckingReader(SpanReader):
    """Reports its progress. Damage raises, or else goes to `faults` and keeps its place.

    A cut is one fault. With `refuse_short`, so is any other change that left fewer records.
    """

    def __init__(
        self, task: SpanTask, faults: Faults | None = None, refuse_short: bool = False
    ) -> None:
        super().__init__(task.span, ReadOptions(allocator=BufferPool(4 << 20)), _AHEAD_BYTES)
        self._task = task
        self._faults = faults
        self._refuse_short = refuse_short

    def __iter__(self) -> Iterator[Records]:
        stored_bytes, start, reported = self._task.stored_bytes, self.span.offset or 0, 0
        try:
            length = max(1, (self._task.end_offset or self._guessed_end()) - start)
            for records in super().__iter__():
                for fault in records.faults().values():
                    self._report(fault)
                done = min(stored_bytes, (self.offset - start) * stored_bytes // length)
                advance(done - reported)
                reported = done
                yield records
            self._check_end()
        except DataError as error:
            self._report(error)
        finally:
            self.close()
        advance(0 if self.shard.file.is_pipe else stored_bytes - reported)

    def _report(self, fault: DataError) -> None:
        if self._faults is None:
            raise fault
        self._faults.add([fault])

    def _guessed_end(self) -> int:
        file = self.shard.file
        return (
            file.size if file.is_pipe or file.size < 8 * _AHEAD_BYTES else inflated_size(self.shard)
        )

    def _check_end(self) -> None:
        _, _, end_offset, counted, change, advice = self._task
        is_last, records = self.span.stop is None, self.record
        held = f"{records - 1} whole records" if self.ended_inside_record else f"{records} records"
        if (
            is_last
            and change
            and records < change.records
            and (change.is_cut or self._refuse_short)
        ):
            how = "was cut" if change.is_cut else "has changed"
            finding = f"the file {how}: it has {held}, but had {change.records}"
            authority, advice = change.metadata, change.advice
        elif counted and is_last and records != counted.records:
            finding = f"the file has {held}, but it has {counted.records}"
            authority = counted.authority
        elif counted and not is_last and self.offset != end_offset:
            finding = f"the records before this one end here, but at offset {end_offset}"
            authority = counted.authority
        else:
            return
        cause = f"{finding} according to {printable(authority)}; {advice}"
        raise DataError(cause, self.shard.file.name, records, self.offset)


def whole_file(shard: Shard) -> SpanTask:
    known, change = shard.known, shard.change
    counted = KnownCount(known.records, known.authority) if known and not known.is_cut else None
    # The file has been compared with its metadata here, so the task need not do that again.
    blank = Shard(shard.file, shard.compression, Catalog(), look=not change, compare=False)
    advice = shard.advice_on_count or "remove that if it is out of date"
    return SpanTask(ShardSpan(blank, offset=0), shard.file.size, None, counted, change, advice)


def split_before(shard: Shard, records: Sequence[int]) -> list[SpanTask]:
    """The spans between these record numbers. If there are any, the file needs its offsets."""
    if not records:
        return [whole_file(shard)]
    if (offsets := shard.offsets()) is None:
        raise DataError("its index was changed or removed after it was read", shard.file.name)
    last = len(offsets) - 1

    def between(start: int, stop: int) -> SpanTask:
        begin, end, total = offsets[[start, stop, last]].tolist()
        task, size = whole_file(shard), shard.file.size
        # The last span reads on to the file's end, and so checks that.
        span = ShardSpan(task.span.shard, start, None if stop == last else stop, begin)
        stored_bytes = end * size // total - begin * size // total
        return task._replace(span=span, stored_bytes=stored_bytes, end_offset=end)

    return list(itertools.starmap(between, itertools.pairwise([0, *records, last])))


def split_by_size(shard: Shard, span_bytes: int) -> list[SpanTask]:
    """Even spans of about this size, if the file is plain and its offsets are known."""
    count = -(-shard.file.size // span_bytes) if shard.file.takes_ranges else 1
    if count < 2 or shard.compression or shard.is_cut or (offsets := shard.offsets()) is None:
        return [whole_file(shard)]
    rows = np.unique(np.searchsorted(offsets, np.arange(1, count) * (shard.file.size // count)))
    return split_before(shard, rows[(rows > 0) & (rows < len(offsets) - 1)].tolist())


def scan_in_tasks(shards: Sequence[Shard], salvage: bool, runner: TaskRunner) -> None:
    """Gives shards their offsets. A salvage takes what can be read."""
    runner.progress.total += sum(shard.file.size for shard in shards)
    scans = runner.map(functools.partial(_scan, salvage), list(map(whole_file, shards)))
    with contextlib.closing(scans):
        for shard, (offsets, is_sound) in zip(shards, scans, strict=True):
            compression = shard.judge_compression()
            if (counted := shard.known) and counted.records >= len(offsets):  # so it is listed
                change = FileChange(counted.authority, counted.records, is_cut=True)
                shard.catalog.changes.setdefault(shard.file.path, change)
            if is_sound:
                shard.known = shard.catalog.remember(shard.file, compression, offsets)
            else:
                shard.known = KnownCount(len(offsets) - 1, "a first reading", offsets, compression)


def _scan(salvage: bool, task: SpanTask) -> tuple[Array, bool]:
    """The offsets, and whether the file is sound."""
    faults = Faults()
    return find_offsets(CheckingReader(task, faults if salvage else None)), not faults.count
