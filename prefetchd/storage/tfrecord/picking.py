"""Reads records by number, in any order, from plain files."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import native
from ...codec import framing
from ...codec.arrays import Allocator, Array, BufferPool
from ...codec.framing import FRAME_BYTES, HEADER_BYTES, MAX_RECORD_BYTES
from ...codec.records import NO_RECORDS, ROW, SIZE, START, Block, Origin, Records, consecutive
from ...errors import DataError, printable
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS
from ..filesystems.local import LocalFile
from ..index.extents import Extents
from .reader import ReadOptions
from .shard import Shard

logger = logging.getLogger("prefetchd")

# Fetching this much more costs less than another request does.
_BRIDGED_GAP_BYTES = 64 << 10
# A request's own headers take about this much.
_NARROW_GAP_BYTES = 1 << 10
_LONGEST_RUN_BYTES = 4 << 20
# A job opens each file that its unread records lie in, so those must be few, or the records large.
_MOST_FILES_LEFT_UNREAD, _LEAST_BYTES_LEFT_UNREAD = 64, 16 << 10
_NO_BYTES = memoryview(b"")


class _PickedFile(NamedTuple):
    picker: "Picker"
    first_number: int
    handle: tuple[bytes, int, int]

    def read_records(
        self, origins: Sequence[Origin], sizes: Sequence[int]
    ) -> Iterator[bytes | DataError]:
        numbers = self.first_number + np.array([origin.record for origin in origins])
        return self.picker.pick(numbers, BufferPool()).payloads_and_faults()


class Picker:
    def __init__(self, shards: Sequence[Shard], counts: Array) -> None:
        self._shards = shards
        self._ends = np.cumsum(counts)
        self._firsts = self._ends - counts
        self._sizes = np.array([shard.file.size for shard in shards], np.int64)
        self._is_local = all(isinstance(shard.file, LocalFile) for shard in shards)
        local = (shard.file.identity for shard in shards if isinstance(shard.file, LocalFile))
        self._identities = np.fromiter(local, object)
        self._threads = 1 if self._is_local else REMOTE_THREADS
        self._picks_under_way: list[None] = []  # a count that needs no lock
        if slow := next((shard.file for shard in shards if not shard.file.takes_ranges), None):
            logger.warning(
                "the server of %s ignores Range, so reading by number fetches a file again for "
                "each batch; set the storage option cache_bytes, or use shuffle=True",
                printable(slow.name),
            )
        self._extents = Extents(shards, counts)
        is_large = self._sizes.sum() >= _LEAST_BYTES_LEFT_UNREAD * counts.sum()
        is_worth_it = len(shards) <= _MOST_FILES_LEFT_UNREAD or is_large
        self._may_leave_unread = self._is_local and is_worth_it

    def list_unread(self, numbers: Array) -> Records | None:
        """The records, left in their files for a decoder that reads and checks them by itself.

        None if that would be slower, or anything seems amiss.
        """
        if not self._may_leave_unread:
            return None
        files, rows = self._places(numbers)
        starts, stops = self._extents.of(files, rows, check=False)
        refs = np.empty((len(numbers), 4), np.int64)
        if (used := native.ext.refer(self._sizes, files, rows, starts, stops, refs)) is None:
            return None
        block_files = memoryview(used).cast("q")
        native.ext.advise(tuple(map(self._identities.item, block_files)), refs)
        return Records(list(map(self._unread_block, block_files)), refs)

    def pick_from(self, file: int, rows: Array, options: ReadOptions) -> Records:
        """A block's worth of a file's records, and little of what lies between them.

        It gives none if the first is so large that a `SpanReader` should check its header first.
        """
        starts, stops = self._extents.of(np.full(len(rows), file), rows, check=False)
        ends, allocator = np.maximum(stops - starts, 0).cumsum(), options.allocator
        if not (fitting := int(ends.searchsorted(options.block_bytes, "right"))):
            if ends[0] > _LONGEST_RUN_BYTES or options.skims(ends.item(0) - FRAME_BYTES):
                return NO_RECORDS
            options.admit(ends.item(0))
            fitting = 1
        rows, starts, stops = rows[:fitting], starts[:fitting], stops[:fitting]
        if gathered := self._gather_from(file, rows, starts, stops, allocator):
            return gathered
        self._picks_under_way.append(None)
        try:
            # Every producer may be here at once, and they share the same turns to send requests.
            threads = -(-self._threads // len(self._picks_under_way))
            return self._pick(self._firsts[file] + rows, allocator, _NARROW_GAP_BYTES, threads)
        finally:
            self._picks_under_way.pop()

    def pick(self, numbers: Array, allocator: Allocator) -> Records:
        return self._pick(numbers, allocator, _BRIDGED_GAP_BYTES, self._threads)

    def _gather_from(
        self, file: int, rows: Array, starts: Array, stops: Array, allocator: Allocator
    ) -> Records | None:
        """With little Python, as a wide Mix takes few records at a time. None if any is amiss."""
        sizes = stops - starts
        if not (self._is_local and native.enabled()) or min(starts.min(), sizes.min() - 1) < 0:
            return None
        ends, picks = sizes.cumsum(), np.zeros((len(rows), 4), np.int64)
        picks[:, 1], picks[:, 2], picks[:, 3] = starts, sizes, ends - sizes
        data = allocator.empty((ends.item(-1),), np.dtype(np.uint8)).data
        if native.ext.gather((self._identities[file],), picks, data):
            return None
        refs = np.zeros_like(picks)
        refs[:, START], refs[:, SIZE] = picks[:, 3] + HEADER_BYTES, sizes - FRAME_BYTES
        refs[:, ROW], name = np.arange(len(rows)), self._shards[file].file.name
        block = Block(data, lambda row, _: Origin(name, rows.item(row), starts.item(row)))
        return Records([block], refs)

    def _pick(
        self, numbers: Array, allocator: Allocator, bridged_bytes: int, threads: int
    ) -> Records:
        order = np.argsort(numbers)
        files, rows = self._places(numbers[order])
        starts, stops = self._extents.of(files, rows, check=False)
        sizes = stops - starts
        if (starts < 0).any() or (sizes <= 0).any() or (stops > self._sizes[files]).any():
            starts, stops = self._extents.of(files, rows, check=True)
        # Only a damaged stretch can be longer than a record, and its header shows that.
        sizes = np.where(stops - starts > MAX_RECORD_BYTES + FRAME_BYTES, 12, stops - starts)
        places = np.cumsum(sizes) - sizes
        data = allocator.empty((int(sizes.sum()),), np.dtype(np.uint8)).data
        doubtful: Sequence[int] = range(len(numbers))
        if self._is_local and native.enabled():
            used, local_numbers = np.unique(files, return_inverse=True)
            picks = np.stack([local_numbers, starts, sizes, places], axis=1)
            doubtful = native.ext.gather(tuple(self._identities[used]), picks, data)

        def origin(row: int, start: int = 0) -> Origin:
            return Origin(self._shards[files[row]].file.name, int(rows[row]), int(starts[row]))

        def read_run(run: list[int]) -> list[tuple[int, str]]:
            extents = [(int(starts[row]), int(sizes[row])) for row in run]
            shard, causes = self._shards[files[run[0]]], []
            for row, record in zip(run, shard.file.read_extents(extents), strict=True):
                data[places[row] : places[row] + len(record)] = record
                if cause := _diagnose(record, int(sizes[row])):
                    causes.append((row, cause))
                    if shard.is_presumed:
                        _confirm_header(shard, rows.item(row))
            return causes

        faults = {
            row: shard.lacks(int(rows[row]), min(int(starts[row]), shard.file.size))
            for row in np.flatnonzero(stops > self._sizes[files]).tolist()
            if (shard := self._shards[files[row]]).is_cut
        }
        unread = [row for row in doubtful if row not in faults]
        runs = self._runs(unread, files, starts, sizes, bridged_bytes)
        for causes in parallel_map(read_run, runs, threads):
            faults |= {row: DataError(cause, *origin(row)) for row, cause in causes}
        if faults:  # perhaps the index is what is damaged
            checked = self._extents.of(files, rows, check=True)
            if not np.array_equal(checked, (starts, stops)):
                return self._pick(numbers, allocator, bridged_bytes, threads)
        refs = np.zeros((len(numbers), 4), np.int64)
        refs[order, START] = places + HEADER_BYTES
        refs[order, SIZE] = sizes - FRAME_BYTES
        refs[order, ROW] = np.arange(len(numbers))
        refs[order[list(faults)], SIZE] = -1
        return Records([Block(data, origin, faults)], refs)

    def _places(self, numbers: Array) -> tuple[Array, Array]:
        """Each record's file, and its number in that."""
        files = self._ends.searchsorted(numbers, "right")
        return files, numbers - self._firsts[files]

    def _unread_block(self, file: int) -> Block:
        unread = _PickedFile(self, self._firsts.item(file), self._identities[file])
        return Block(_NO_BYTES, consecutive(self._shards[file].file.name, 0, 0), unread=unread)

    def _runs(
        self, rows: Sequence[int], files: Array, starts: Array, sizes: Array, bridged_bytes: int
    ) -> list[list[int]]:
        """The rows, in groups that one request should fetch."""

        def joins(run: list[int], row: int) -> bool:
            first, last = run[0], run[-1]
            if files[row] != files[last] or starts[row] < starts[last]:
                return False
            is_near = starts[row] - starts[last] - sizes[last] <= bridged_bytes
            is_short = starts[row] + sizes[row] - starts[first] <= _LONGEST_RUN_BYTES
            return bool(is_near and is_short) or not self._shards[files[row]].file.takes_ranges

        runs: list[list[int]] = []
        for row in rows:
            if runs and joins(runs[-1], row):
                runs[-1].append(row)
            else:
                runs.append([row])
        return runs


def _confirm_header(shard: Shard, record: int) -> None:
    """A sound record of another size is no damage to skip."""
    if (at := shard.offset_of(record)) is not None:
        length = framing.checked_length(shard.file.read(at, HEADER_BYTES))
        room = min(shard.file.size - at - FRAME_BYTES, MAX_RECORD_BYTES)
        if length is not None and length <= room:
            shard.confirm_sizes(record, np.array([length]))


def _diagnose(record: bytes, size: int) -> str | None:
    length = framing.checked_length(record)
    if length is None and len(record) >= HEADER_BYTES:
        return framing.BAD_LENGTH
    if length is None or length + FRAME_BYTES > size:
        return f"the file is truncated, or its index is stale: this record has only {size} bytes"
    if length + FRAME_BYTES < size:
        return f"the index is stale: this record has {length + FRAME_BYTES} bytes, not {size}"
    return None if framing.payload_is_sound(record, length) else framing.BAD_PAYLOAD
