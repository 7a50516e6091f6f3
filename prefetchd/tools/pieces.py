"""Parts of files that a task can read on any machine, and the faults that it meets there."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..codec.arrays import BufferPool
from ..codec.records import SIZE, Records
from ..errors import DataError, printable
from ..storage.filesystems.base import REMOTE_THREADS, File, StorageOptions
from ..storage.index.catalog import Catalog, Change
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord import discovery
from ..storage.tfrecord.compression import WINDOW_BITS, checked_compression
from ..storage.tfrecord.reader import ReadOptions, Span, SpanReader
from ..storage.tfrecord.shard import Shard
from ..threads import parallel_map
from .runner import Progress, advance

MOST_FAULTS_LISTED = 10_000

_AHEAD_BYTES = 8 << 20
_RATIO_SAMPLE_BYTES = 256 << 10


@dataclass
class Faults:
    """The first faults, in order, and how many there were in all."""

    listed: list[DataError] = field(default_factory=list)
    count: int = 0

    def add(self, errors: Iterable[DataError]) -> None:
        for error in errors:
            self.count += 1
            if len(self.listed) < MOST_FAULTS_LISTED:
                self.listed.append(error.with_traceback(None))

    def merge(self, later: "Faults") -> None:
        self.add(later.listed)
        self.count += later.count - len(later.listed)


class Piece(NamedTuple):
    """Records `start` to `stop` of a file, which lie from `offset` to `end` once inflated."""

    file: File
    compression: Any
    weight: int  # its share of the file's stored bytes
    start: int = 0
    stop: int | None = None  # None reads on to the file's end, and so checks that
    offset: int = 0
    end: int | None = None
    claim: tuple[int, str] | None = None  # the file's record count, and who says so
    change: Change | None = None

    def read(self, faults: Faults | None = None, refuse_short: bool = False) -> Iterator[Records]:
        """Its blocks. Damage raises, or else goes to `faults` and keeps its place.

        A cut is one fault. With `refuse_short`, so is any other change that left fewer records.
        """
        # The planner has compared the file with its metadata, and says so if that is of no use.
        shard = Shard(self.file, self.compression, Catalog(), look=not self.change, compare=False)
        span = Span(shard, self.start, self.stop, self.offset)
        reader = SpanReader(span, ReadOptions(allocator=BufferPool(4 << 20)), _AHEAD_BYTES)
        reported = 0
        try:
            length = (self.end or self._guessed_end(reader.shard)) - self.offset
            for records in reader:
                if damaged := records.faults().values():
                    if faults is None:
                        raise next(iter(damaged))
                    faults.add(damaged)
                done = min(
                    self.weight, (reader.offset - self.offset) * self.weight // max(1, length)
                )
                advance(done - reported)
                reported = done
                yield records
            self._check_end(reader, refuse_short)
        except DataError as error:
            if faults is None:
                raise
            faults.add([error])
        finally:
            reader.close()
        advance(0 if self.file.is_pipe else self.weight - reported)

    def _guessed_end(self, shard: Shard) -> int:
        is_quick = self.file.is_pipe or self.file.size < 8 * _AHEAD_BYTES
        return self.file.size if is_quick else inflated_size(shard)

    def _check_end(self, reader: SpanReader, refuse_short: bool) -> None:
        change = self.change if self.stop is None else None
        if change and reader.record < change.records and (change.is_cut or refuse_short):
            cause = (
                f"the file {'was cut' if change.is_cut else 'has changed'}: it has {reader.record} "
                f"records, but had {change.records} according to {printable(change.metadata)}; "
            )
            raise DataError(cause + change.advice, self.file.name, reader.record, reader.offset)
        if self.claim is None:
            return
        if self.stop is None and reader.record != self.claim[0]:
            finding = f"the file has {reader.record} records, but it has {self.claim[0]}"
        elif self.stop is not None and reader.offset != self.end:
            finding = f"the records before this one end here, but at offset {self.end}"
        else:
            return
        cause = f"{finding} according to {self.claim[1]}; remove that if it is out of date"
        raise DataError(cause, self.file.name, reader.record, reader.offset)


def open_files(source: discovery.Paths, compression: object, options: StorageOptions) -> TFRecords:
    judged = checked_compression(compression, auto=True)
    return TFRecords(discovery.resolve(source, options), judged)


def open_data(
    source: discovery.Paths, compression: object, options: StorageOptions, every_set: bool = False
) -> tuple[TFRecords, discovery.Selection]:
    """For a report on the files, which also says what was passed over."""
    judged = checked_compression(compression, auto=True)
    selection = discovery.select(source, options, every_set)
    return TFRecords(selection.data, judged), selection


def threads_for(files: Iterable[File]) -> int:
    """For small reads, which are worth overlapping only if they are slow."""
    return REMOTE_THREADS if any(file.is_remote for file in files) else 1


def look_up(shards: Sequence[Shard]) -> None:
    """For a job that reads every file, and so can probe them all."""

    def probe(shard: Shard) -> None:
        shard.probe = shard.probe or any(shard.catalog.descriptions(shard.file))
        shard.look_up()

    parallel_map(probe, shards, threads_for(shard.file for shard in shards))


def refuse_pipes(data: TFRecords, purpose: str) -> None:
    for shard in data.shards:
        if shard.file.is_pipe:
            name = printable(shard.file.name)
            raise ValueError(f"{name} is a pipe, and {purpose} needs a file; save it as one first")


def cut(shard: Shard, cuts: Sequence[int] = ()) -> list[Piece]:
    """The file's pieces between these record numbers. Any cut needs the file's offsets."""
    file, known, change = shard.file, shard.known, shard.change
    claim = (known.records, known.authority) if known and not known.is_cut else None
    if not len(cuts):
        return [Piece(file, shard.compression, file.size, claim=claim, change=change)]
    if (offsets := shard.offsets()) is None:
        raise DataError("its index was changed or removed after it was read", file.name)
    edges = [0, *cuts, len(offsets) - 1]
    places = offsets[edges].tolist()
    shares = [place * file.size // max(1, places[-1]) for place in places]
    pieces = [
        Piece(file, shard.compression, after - before, start, stop, offset, end, claim, change)
        for (start, offset, before), (stop, end, after) in itertools.pairwise(
            zip(edges, places, shares, strict=True)
        )
    ]
    return [*pieces[:-1], pieces[-1]._replace(stop=None)]


def split(shard: Shard, piece_bytes: int) -> list[Piece]:
    """Even pieces of about this size, if the file is plain and its offsets are known."""
    count = -(-shard.file.size // piece_bytes) if shard.file.takes_ranges else 1
    if count < 2 or shard.compression or shard.is_cut or (offsets := shard.offsets()) is None:
        return cut(shard)
    rows = np.unique(np.searchsorted(offsets, np.arange(1, count) * (shard.file.size // count)))
    return cut(shard, rows[(rows > 0) & (rows < len(offsets) - 1)].tolist())


def sound(records: Records) -> Records:
    is_sound = records.refs[:, SIZE] >= 0
    return records if is_sound.all() else records[np.flatnonzero(is_sound)]


def inflated_size(shard: Shard) -> int:
    """Exact for a plain file, and otherwise judged from how well its start was compressed."""
    if not (compression := shard.judge_compression()):
        return shard.file.size
    rest = head = shard.file.read(0, _RATIO_SAMPLE_BYTES)
    inflated = 0
    with contextlib.suppress(zlib.error):
        while rest and inflated < _AHEAD_BYTES:
            member = zlib.decompressobj(WINDOW_BITS[compression])
            inflated += len(member.decompress(rest, _AHEAD_BYTES))
            rest = member.unused_data if member.eof else member.unconsumed_tail
    return inflated * shard.file.size // max(1, len(head) - len(rest)) or shard.file.size


def reporting(progress: Progress | None, before: int, total: int) -> Callable[[int], None] | None:
    """`on_advance` for one pass of a job, after passes that came to `before`."""
    return None if progress is None else lambda done: progress(before + done, total)
