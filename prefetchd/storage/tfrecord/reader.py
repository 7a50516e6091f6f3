"""Reads a span of a file as blocks of checked records. A damaged one keeps its place."""

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ... import native
from ...codec import framing
from ...codec.arrays import Allocator, Array, BufferPool
from ...codec.framing import FRAME_BYTES, HEADER_BYTES, MAX_RECORD_BYTES
from ...codec.records import NO_RECORDS, SIZE, Block, Origin, Records, consecutive
from ...codec.sniffing import recognise
from ...errors import DataError
from ..filesystems.base import Interruptible
from ..filesystems.local import Descriptor, LocalStream
from ..index.catalog import Catalog
from .compression import CompressionError, detect
from .cursor import Cursor
from .recovery import RecordSearch
from .shard import Shard

# A record this large is cheaper to read straight into its batch than to copy there.
DIRECT_RECORD_BYTES = 64 << 10
_DIRECT_SPAN_BYTES = 8 << 20
_MOST_HELD_FILES = 48
_MOST_MISSING_IN_BLOCK = 1024
_LARGEST_SKIMMED_CHUNK = 4 << 20


@dataclass
class ReadOptions:
    block_bytes: int = 1 << 20
    allocator: Allocator = field(default_factory=BufferPool)
    # Whether large records may be left unread, for a decoder that reads them itself.
    direct: bool = False
    # Hears of a record larger than a block before room is made for it, and may raise.
    admit: Callable[[int], None] = lambda size: None
    # A record that is larger than this and than a block is skimmed: checked in chunks, and never
    # held. It comes out alone, with its size but no bytes.
    most_held_bytes: int = sys.maxsize
    # Gets the size and the chunks of such a payload, before its CRC is known. It may stop early.
    on_skim: Callable[[int, Iterator[memoryview]], None] = lambda size, chunks: None
    # A search for the next record after damage gives up beyond this, and the reading ends there.
    most_searched_bytes: int = sys.maxsize
    # If not, a local file is closed between reads.
    keeps_files_open: bool = True
    held_files: weakref.WeakSet[Descriptor] = field(default_factory=weakref.WeakSet)
    # Where given, a reader that stops inside a compressed file leaves its cursor here, one for each
    # source. A later span of that file then goes on from it, and not from the file's start.
    paused: "dict[Catalog, _PausedRead] | None" = None

    def skims(self, payload_bytes: int) -> bool:
        return payload_bytes + FRAME_BYTES > max(self.most_held_bytes, self.block_bytes)

    def close(self) -> None:
        """Once no reader is at work."""
        for descriptor in list(self.held_files):
            descriptor.close()


def is_skimmed(records: Records) -> bool:
    """Whether what a reader gave is a record with no bytes; see `most_held_bytes`."""
    if len(records) != 1 or records.refs[0, SIZE] <= 0:
        return False
    return not (records.blocks[0].data or records.blocks[0].unread)


class _PausedRead(NamedTuple):
    shard: Shard
    record: int
    cursor: Cursor


class ShardSpan(NamedTuple):
    """A `Span` that is ready to be read: it has the shard itself, where a plan has its number."""

    shard: Shard
    start: int = 0
    stop: int | None = None
    offset: int | None = None  # of record `start`, if that is known


class SpanReader:
    """A damaged record comes out as a place with a fault. `read` raises only if it cannot go on."""

    def __init__(self, span: ShardSpan, options: ReadOptions, ahead_bytes: int = 0) -> None:
        self.span = span
        self.shard = span.shard
        self.record = 0  # the next one's number
        self.is_done = False
        self.ended_inside_record = False  # which has a number, like any damaged one
        self._options = options
        self._ahead_bytes = ahead_bytes
        self._cursor: Cursor | None = None
        self._stop_offset: int | None = None
        self._stride = 1
        self._held: Descriptor | None = None

    @property
    def offset(self) -> int:
        """Of the next record."""
        return self._cursor.offset if self._cursor else 0

    @property
    def expected_bytes(self) -> int:
        return self.shard.file.size

    def __iter__(self) -> Iterator[Records]:
        try:
            while not self.is_done:
                if len(records := self.read()):
                    yield records
        finally:
            self.close()

    def read(self) -> Records:
        """The next block's records. There may be none."""
        try:
            cursor = self._cursor or self._open()
            stop = sys.maxsize if self.span.stop is None else self.span.stop
            if self.record < self.span.start:
                self._next(cursor, self.span.start - self.record)
                return NO_RECORDS
            if self.record == stop:
                return self._finish(cursor)
            records = self._next(cursor, stop - self.record)
        except CompressionError as error:
            self.close()
            raise DataError(str(error), *self._here()) from None
        except BaseException as error:
            self.close()
            if isinstance(error, DataError) and error.record is None and self._cursor:
                _, error.record, error.offset = self._here()
            raise
        # Seeing the end now saves a call, unless there is an error to raise after these records.
        at_stop = self.record == stop and self._stop_offset in (None, cursor.offset)
        at_end = cursor.at_end and self.span.stop is None and self._expected() == self.record
        if at_stop and self.shard.compression and (paused := self._options.paused) is not None:
            if earlier := paused.pop(self.shard.catalog, None):
                earlier.cursor.close()
            paused[self.shard.catalog], self._cursor = _PausedRead(self.shard, stop, cursor), None
        if at_stop or at_end:
            self.close()
        elif not self._options.keeps_files_open and isinstance(cursor.source, LocalStream):
            cursor.source.let_go()
        return records

    def interrupt(self) -> None:
        """From another thread: makes a long `read` return soon, with nothing of use."""
        if self._cursor:
            self._cursor.is_closed = True
            if isinstance(self._cursor.source, Interruptible):
                self._cursor.source.interrupt()

    def close(self) -> None:
        self.is_done = True
        self._held = None
        if self._cursor:
            self._cursor.close()

    def _open(self) -> Cursor:
        span, offset = self.span, 0
        # A whole remote file is compared as it goes by, which takes no request.
        is_whole = not span.start and span.stop is None
        if self.shard.compare_size() and not (is_whole and self.shard.file.is_remote):
            self.shard.compare_content()
        if span.offset is not None:
            self.record, offset = span.start, span.offset
        elif span.start and (known := self.shard.offset_of(span.start)) is not None:
            self.record, offset = span.start, known
        if span.stop is not None:
            self._stop_offset = self.shard.offset_of(span.stop)
        if self.shard.is_cut:
            size = self.shard.file.size
            offset = min(offset, size)
            if self._stop_offset is not None and self._stop_offset > size:
                self._stop_offset = None
        options = self._options
        if pause := self._pause_before_span():
            if offset > pause.cursor.offset:
                pause.cursor.skip(offset - pause.cursor.offset)
            else:
                self.record = pause.record
            self._cursor = pause.cursor
            return self._cursor
        self._cursor = Cursor(
            self.shard,
            offset,
            self._stop_offset,
            options.allocator,
            options.block_bytes,
            self._ahead_bytes,
        )
        return self._cursor

    def _pause_before_span(self) -> _PausedRead | None:
        paused, shard = self._options.paused or {}, self.shard
        if (pause := paused.pop(shard.catalog, None)) is None:
            return None
        if pause.shard is shard and pause.record <= self.span.start:
            return pause
        paused[shard.catalog] = pause
        return None

    def _here(self) -> Origin:
        return Origin(self.shard.file.name, self.record, self.offset)

    def _expected(self) -> int:
        return self.shard.known.records if self.shard.known else self.record

    def _next(self, cursor: Cursor, most: int) -> Records:
        records = self._read_on(cursor, most)
        # A span's end would show a wrong count, but a run may stop sooner and resume by offset.
        if self.shard.is_presumed:
            self.shard.confirm_sizes(self.record - len(records), records.refs[:, SIZE])
        return records

    def _read_on(self, cursor: Cursor, most: int) -> Records:
        if known := self.shard.known:
            most = min(most, known.records - self.record)
            if most <= 0 and cursor.fill(1):
                raise self.shard.contradicts("more data follows", *self._here()[1:])
        if self._options.direct and most > 0 and len(unread := self._list_large(cursor, most)):
            return unread
        if scanned := cursor.read_and_scan(most, self._stride):
            return self._take(cursor, *scanned)
        needed = HEADER_BYTES
        while cursor.fill(needed, self._stride):
            refs, end = framing.scan(cursor.data, most)
            if len(refs):
                return self._take(cursor, cursor.data[:end], refs)
            length = framing.checked_length(cursor.data)
            if length is None or length > MAX_RECORD_BYTES:
                return self._pass_bad_length(cursor, length)
            needed = length + FRAME_BYTES
            if len(cursor.data) >= needed:
                return self._fault(cursor, framing.BAD_PAYLOAD, lambda: cursor.skip(needed))  # noqa: B023
            if cursor.end is not None and cursor.ends_within(needed):
                return self._pass_cut(cursor, cursor.end - cursor.offset, needed)
            if self._options.skims(length):
                return self._skim(cursor, length)
            if needed > cursor.block_bytes:
                self._options.admit(needed)
        if cursor.data:
            return self._pass_cut(cursor, len(cursor.data), needed)
        return self._finish(cursor)

    def _take(self, cursor: Cursor, data: memoryview, refs: Array) -> Records:
        """The sound records at the cursor, which make up `data`."""
        block = Block(data, consecutive(self.shard.file.name, self.record, cursor.offset))
        # Records of one size then fill their blocks exactly, with no tail to copy.
        self._stride = refs.item(-1, SIZE) + FRAME_BYTES
        self.record += len(refs)
        cursor.skip(len(data))
        return Records([block], refs)

    def _skim(self, cursor: Cursor, length: int) -> Records:
        origin, start, needed = self._here(), cursor.offset, length + FRAME_BYTES
        options = self._options
        chunk_bytes = max(cursor.block_bytes, min(options.most_held_bytes, _LARGEST_SKIMMED_CHUNK))
        try:
            is_sound = cursor.check_in_chunks(length, chunk_bytes, options.on_skim)
        except BaseException:
            cursor.offset = start  # for the error to name; nothing more is read
            raise
        if cursor.offset - start < needed:
            return self._pass_cut(cursor, cursor.offset - start, needed, origin)
        if not is_sound:
            return self._fault(cursor, framing.BAD_PAYLOAD, lambda: None, origin)
        self.record += 1
        block = Block(memoryview(b""), lambda row, start: origin)
        return Records([block], np.array([[0, HEADER_BYTES, length, 0]], np.int64))

    def _list_large(self, cursor: Cursor, most: int) -> Records:
        """Large records by their headers alone. Whatever is odd is left to the usual route."""
        source = cursor.source
        if not isinstance(source, LocalStream) or cursor.end is None:
            return NO_RECORDS
        if self._held is None:
            # Its blocks keep the file open, so small files would use up the descriptors.
            is_long = cursor.end - cursor.offset >= _DIRECT_SPAN_BYTES
            is_small = 1 < self._stride < DIRECT_RECORD_BYTES
            if is_small or not is_long or len(self._options.held_files) >= _MOST_HELD_FILES:
                return NO_RECORDS
            self._held = Descriptor(source.descriptor.file)
            self._options.held_files.add(self._held)
        stop = min(cursor.end, cursor.offset + 8 * cursor.block_bytes)
        refs = np.empty((min(most, 1 + (stop - cursor.offset) // DIRECT_RECORD_BYTES), 4), np.int64)
        count, end = native.ext.hop(
            self._held.fd, cursor.offset, stop, cursor.end, DIRECT_RECORD_BYTES, refs
        )
        if not count:
            self._held = None
            return NO_RECORDS
        locate = consecutive(self.shard.file.name, self.record, 0)
        block = Block(memoryview(b""), locate, unread=self._held)
        self.record += count
        cursor.skip(end - cursor.offset)
        return Records([block], refs[:count])

    def _finish(self, cursor: Cursor) -> Records:
        """At the span's last record, or where the bytes end."""
        if cursor.is_closed:
            self.close()
            return NO_RECORDS
        if self.record == self.span.stop:
            if self._stop_offset not in (None, cursor.offset):
                raise self.shard.contradicts("a record starts here", *self._here()[1:])
        elif self.record < (self.span.stop or max(self.span.start, self._expected())):
            if self.shard.known is None:
                raise self.shard.file.changed()
            return self._pass_missing(cursor)
        self.close()
        return NO_RECORDS

    def _pass_missing(self, cursor: Cursor) -> Records:
        """A place for each counted record that the file ends before."""
        shard, first, offset = self.shard, self.record, cursor.offset
        if not shard.is_cut and shard.offsets() is not None:
            return self._fault(cursor, shard.lacks(first, offset).cause, lambda: None)
        span = self.span
        stop = span.start if first < span.start else span.stop or self._expected()
        self.record = min(stop, first + _MOST_MISSING_IN_BLOCK)
        faults = [shard.lacks(record, offset) for record in range(first, self.record)]
        return Records.of(faults, lambda row, _: Origin(shard.file.name, first + row, offset))

    def _fault(
        self,
        cursor: Cursor,
        cause: str,
        move_on: Callable[[], object],
        passed: Origin | None = None,
    ) -> Records:
        """A place for the damaged record at the cursor, or the one that it has just `passed`."""
        origin = passed or self._here()
        self.shard.compare_content()
        self.shard.look_up()
        offsets = self.shard.offsets()
        if offsets is not None and self.record + 1 < len(offsets):
            if offsets[self.record] != origin.offset:
                raise self.shard.contradicts(f"{cause}, and it starts here", *origin[1:])
            cursor.move_to(int(offsets[self.record + 1]))
        else:
            move_on()
        self.record += 1
        return Records.of([DataError(cause, *origin)], lambda row, start: origin)

    def _pass_cut(
        self, cursor: Cursor, present: int, needed: int, passed: Origin | None = None
    ) -> Records:
        origin = passed or self._here()
        if cursor.offset == 0 and needed == HEADER_BYTES:
            self._refuse_if_foreign(bytes(cursor.data))
        if self._stop_offset is not None and self._stop_offset < self.shard.file.size:
            raise self.shard.contradicts("a record runs on from here", *origin[1:])
        self.ended_inside_record = True
        part = "record" if needed > HEADER_BYTES else "record's header"
        cause = f"the file is truncated: it ends after {present} of this {part}'s {needed} bytes"
        if self.shard.is_cut and (change := self.shard.change):
            cause += f", and it had {change.records} records; {change.advice}"
        return self._fault(cursor, cause, lambda: cursor.skip(0 if passed else present), origin)

    def _pass_bad_length(self, cursor: Cursor, length: int | None) -> Records:
        cause, options = framing.BAD_LENGTH, self._options
        if length is not None:
            cause = f"its length, {length} bytes, is over the limit of {MAX_RECORD_BYTES}"
        elif cursor.offset == 0:
            self._refuse_if_foreign(bytes(cursor.data[:512]))
        search = RecordSearch(cursor, self._here(), options.admit, options.most_searched_bytes)
        place = self._fault(cursor, cause, search.run)
        if cursor.is_closed:
            self.close()
        return place

    def _refuse_if_foreign(self, head: bytes) -> None:
        if not self.shard.compression and (packed := detect(head)):
            what: str | None = f'{packed.upper()} data, so use compression="auto"'
        elif (what := recognise(head)) and self.shard.compression:
            what += ", compressed"
        if what:
            raise DataError(f"this is not a TFRecord file: it is {what}", *self._here())
