"""Reads chosen records of one file in order: as they stream by, or singly if they are sparse."""

from collections.abc import Callable

import numpy as np

from ... import native
from ...codec.arrays import Allocator, Array
from ...codec.framing import FRAME_BYTES
from ...codec.records import NO_RECORDS, ROW, SIZE, START, Block, Records
from ...order.numbers import Numbers, as_array, count_below
from .reader import ReadOptions, ShardSpan, SpanReader, is_skimmed
from .shard import Shard

# Records are read singly if at most one in this many is chosen, or the gaps are this wide.
_SPARSE = 32
_WIDE_GAP_BYTES, _WIDE_REMOTE_GAP_BYTES = 4 << 10, 256 << 10
# A run of chosen records this long is worth a stream of its own.
_LONG_RUN_BYTES = 1 << 20
_MOST_REQUESTS_A_READ = 64
_MOST_ROWS_A_READ = 1 << 16


class ChosenReader:
    """`numbers` ascend, and a record comes once for each time that it is named.

    The shard must have been counted. `pick` reads a block's worth of its records by number.
    """

    record = offset = 0  # it leaves no bookmarks

    def __init__(
        self,
        shard: Shard,
        numbers: Numbers,
        options: ReadOptions,
        ahead_bytes: int,
        pick: Callable[[Array], Records],
    ) -> None:
        assert shard.known
        self.is_done = not len(numbers)
        self._count = shard.known.records
        self._record_bytes = shard.file.size / max(1, self._count)
        self.expected_bytes = round(len(numbers) * self._record_bytes)
        self._shard = shard
        self._left = numbers
        self._options = options
        self._ahead_bytes = ahead_bytes
        self._pick = pick
        self._is_sparse: bool | None = None
        self._stream: SpanReader | None = None
        self._block = NO_RECORDS  # the stream's latest, while it has more to give

    def read(self) -> Records:
        if self.is_done:
            return NO_RECORDS
        if self._is_sparse is None:
            self._is_sparse = self._is_worth_picking() and self._has_offsets()
        records = self._streamed() if self._stream else self._start()
        self._left = self._left[len(records) :]
        self.is_done |= not (len(self._left) or self._stream)
        return records

    def interrupt(self) -> None:
        if stream := self._stream:
            stream.interrupt()

    def close(self) -> None:
        self.is_done = True
        self._block = NO_RECORDS
        if self._stream:
            self._stream.close()

    def _is_worth_picking(self) -> bool:
        numbers = self._left
        if isinstance(numbers, range):
            chosen, gaps = len(numbers), (len(numbers) - 1) * (numbers.step > 1)
        else:
            steps = numbers[1:] - numbers[:-1]
            chosen, gaps = 1 + int(np.count_nonzero(steps)), int(np.count_nonzero(steps > 1))
        reach = int(numbers[-1] - numbers[0]) + 1
        wide = _WIDE_REMOTE_GAP_BYTES if self._shard.file.is_remote else _WIDE_GAP_BYTES
        is_wide = (reach - chosen) * self._record_bytes >= wide * gaps
        # A lone record is picked too, since a stream would check the whole table of offsets.
        is_lone = chosen == 1 and not isinstance(numbers, range)
        return is_lone or (gaps > 0 and (is_wide or reach >= _SPARSE * chosen))

    def _has_offsets(self) -> bool:
        shard = self._shard
        shard.compare_content()
        is_plain = shard.known and shard.known.offsets is not None and shard.compression is None
        return bool(is_plain) and shard.file.takes_ranges

    def _start(self) -> Records:
        """The next records, if they are read singly. Otherwise it starts a stream."""
        left, stop = self._left, int(self._left[-1]) + 1
        if self._is_sparse:
            fitting = int(self._options.block_bytes / max(self._record_bytes, FRAME_BYTES))
            some = as_array(left[: min(max(1, fitting), _MOST_ROWS_A_READ)])
            run_ends = (some[1:] - some[:-1] > 1).nonzero()[0] + 1
            run = int(run_ends[0]) if len(run_ends) else len(some)
            if run > 1 and (some[run - 1] - some[0]) * self._record_bytes >= _LONG_RUN_BYTES:
                stop = _end_of_run(left)
            else:
                if self._shard.file.is_remote and len(run_ends) >= _MOST_REQUESTS_A_READ:
                    some = some[: run_ends[_MOST_REQUESTS_A_READ - 1]]
                if records := self._picked(some):
                    return records
                stop = int(some[0]) + 1
        # A span that runs to the file's end checks the count against it.
        span = ShardSpan(self._shard, int(left[0]), None if stop == self._count else stop)
        self._stream = SpanReader(span, self._options, self._ahead_bytes)
        return self._streamed()

    def _picked(self, numbers: Array) -> Records:
        """As many as fit in a block. A very large record is left to a stream."""
        distinct, repeats = _distinct(numbers)
        records = self._pick(distinct)
        if repeats is None:
            return records
        return records[repeats[: repeats.searchsorted(len(records))]]

    def _streamed(self) -> Records:
        stream = self._stream
        assert stream
        block = self._block or stream.read()
        reached = count_below(self._left, stream.record) if len(block) else 0
        count = min(reached, 1 if is_skimmed(block) else _MOST_ROWS_A_READ)
        self._block = block if count < reached else NO_RECORDS
        if stream.is_done and count == reached:
            self._stream = None
            if stream.record < (stream.span.stop or self._count):  # it was interrupted
                self.is_done = True
        numbers = self._left[:count]
        if isinstance(numbers, range) and count == len(block):
            return block
        rows = as_array(numbers) - (stream.record - len(block))
        return _rows_of(block, rows, self._options.allocator) if count else NO_RECORDS


def _distinct(numbers: Array) -> tuple[Array, Array | None]:
    """Each number once and, if any is repeated, where among those each of `numbers` is."""
    is_new = numbers[1:] != numbers[:-1]
    if is_new.all():
        return numbers, None
    is_new = np.concatenate([[True], is_new])
    return numbers[is_new], is_new.cumsum() - 1


def _end_of_run(numbers: Numbers) -> int:
    """The first number that is missing after the first that is there."""
    for start in range(0, len(numbers), _MOST_ROWS_A_READ):
        some = as_array(numbers[start : start + _MOST_ROWS_A_READ + 1])
        if len(gaps := np.flatnonzero(np.diff(some) > 1)):
            return int(some[gaps[0]]) + 1
    return int(numbers[-1]) + 1


def _rows_of(records: Records, rows: Array, allocator: Allocator) -> Records:
    """Of one read. If much of its block is left out, they are copied, so that they don't pin it."""
    [block] = records.blocks
    distinct, repeats = _distinct(rows)
    refs = records.refs.take(distinct, axis=0)
    # Damage that was chosen counts against `max_skipped`, so it keeps few blocks whole.
    if not block.data or (block.faults and refs[:, SIZE].min() < 0):
        return records[rows]
    ends = refs[:, SIZE].cumsum()
    if 8 * (ends[-1] + FRAME_BYTES * len(refs)) < 7 * len(block.data):
        data = allocator.empty((ends.item(-1),), np.dtype(np.uint8)).data
        if native.enabled():
            native.ext.compact([block.data], refs, data)
        else:
            data[:] = b"".join(Records([block], refs).payloads())
        locate, starts = block.locate, refs[:, START].copy()
        block = Block(data, lambda row, _: locate(distinct.item(row), starts.item(row)))
        refs[:, START], refs[:, ROW] = ends - refs[:, SIZE], np.arange(len(refs))
    return Records([block], refs if repeats is None else refs[repeats])
