"""The tasks of `convert`, which copy records to new shards in order or shuffled.

A shuffle sorts the records by a seeded hash of their numbers, so its order depends on nothing else.
Its first pass writes sorted runs that fit in memory. The second merges one bucket of hashes at a
time from all the runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..codec import framing, hashing
from ..codec.arrays import Array
from ..codec.framing import FRAME_BYTES, HEADER_BYTES
from ..codec.records import BLOCK, SIZE, START, Block, Records, consecutive
from ..errors import DataError
from ..storage.filesystems.base import File
from ..storage.index.index_file import ShardFacts
from ..storage.tfrecord.compression import Compression
from ..storage.tfrecord.publish import Target
from ..storage.tfrecord.shard_writer import ShardWriter
from ..threads import parallel_map
from . import pieces
from .pieces import Faults, Piece
from .runner import advance

_STEP_BYTES = 1 << 20
_STEP_RECORDS = 4096


class Copy(NamedTuple):
    """Pieces to write end to end. Each shard but the last takes one of `places`."""

    pieces: list[Piece]
    places: list[int]


class Run(NamedTuple):
    """A hidden file. Each bucket is its sorted records, and then a record of their hashes."""

    file: File
    offsets: Array  # of each bucket, and of the end
    counts: Array


class Merge(NamedTuple):
    """One shard: `records` after the first `skip` of these buckets, which every run has."""

    files: list[File]
    offsets: Array  # a row for each run
    skip: int
    records: int
    weight: int


class Copier(NamedTuple):
    """What the tasks of one conversion share."""

    target: Target
    compression: Compression
    salvage: bool
    key: int = 0
    buckets: int = 1
    run_bytes: int = 0

    def copy(self, task: Copy) -> tuple[list[ShardFacts], Faults]:
        faults = Faults()
        blocks = (block for piece in task.pieces for block in self._read(piece, faults))
        return self._write_shards(blocks, task.places), faults

    def scatter(self, task: list[tuple[int, Piece]]) -> tuple[list[Run], Faults]:
        """Each piece comes with the number of its first record among all."""
        faults, runs = Faults(), []
        held: list[tuple[Records, Array]] = []
        held_bytes = 0
        for number, piece in task:
            for records in self._read(piece, faults):
                numbers = number + np.flatnonzero(records.refs[:, SIZE] >= 0)
                number += len(records)
                held.append((pieces.sound(records), hashing.draw(self.key, numbers.astype("u8"))))
                held_bytes += records.nbytes
                if held_bytes >= self.run_bytes:
                    runs.append(self._write_run(held))
                    held, held_bytes = [], 0
        return runs + ([self._write_run(held)] if held else []), faults

    def merge(self, task: Merge) -> ShardFacts:
        return self._write_shards(_merged(task), [])[0]

    def _read(self, piece: Piece, faults: Faults) -> Iterator[Records]:
        # Fresh metadata would hide that records are gone.
        return piece.read(faults if self.salvage else None, refuse_short=True)

    def _write_shards(self, blocks: Iterable[Records], places: Sequence[int]) -> list[ShardFacts]:
        finished: list[ShardFacts] = []
        shard, filled = self.target.new_shard(self.compression), 0
        try:
            for records in blocks:
                while len(finished) < len(places) and filled + len(records) > places[len(finished)]:
                    room = places[len(finished)] - filled
                    _write(shard, pieces.sound(records[:room]))
                    finished.append(shard.finish())
                    records = records[room:]
                    shard, filled = self.target.new_shard(self.compression), 0
                _write(shard, pieces.sound(records))
                filled += len(records)
                del records  # a bucket must go before the next one is read
            finished.append(shard.finish())
            while len(finished) <= len(places):
                shard = self.target.new_shard(self.compression)
                finished.append(shard.finish())
        except BaseException:
            shard.abort()
            raise
        return finished

    def _write_run(self, held: list[tuple[Records, Array]]) -> Run:
        records, hashes = _sorted(held)
        buckets = (hashes >> 32) * self.buckets >> 32
        edges = np.searchsorted(buckets, np.arange(self.buckets + 1, dtype=np.uint64))
        offsets, run = np.zeros(self.buckets + 1, np.int64), self.target.new_shard(None)
        try:
            for bucket, (start, stop) in enumerate(zip(edges, edges[1:], strict=False)):
                if stop > start:
                    _write(run, records[start:stop])
                    run.write(framing.frame(hashes[start:stop].astype("<u8").tobytes()))
                offsets[bucket + 1] = run.framed_bytes
            name = run.finish().name
        except BaseException:
            run.abort()
            raise
        return Run(self.target.store.file(self.target.path_of(name)), offsets, np.diff(edges))


def _write(shard: ShardWriter, records: Records) -> None:
    """Copies whole frames, so each record keeps the CRCs that it was first given."""
    sizes = records.refs[:, SIZE] + FRAME_BYTES
    ends, at = np.cumsum(sizes), 0
    while at < len(records):
        fitting = int(np.searchsorted(ends, ends[at] + _STEP_BYTES))
        stop = min(max(at + 1, fitting), at + _STEP_RECORDS)
        numbers, starts = records.refs[at:stop, BLOCK], records.refs[at:stop, START] - HEADER_BYTES
        stops = starts + sizes[at:stop]
        # Neighbours in a block are copied together.
        breaks = np.flatnonzero((numbers[1:] != numbers[:-1]) | (starts[1:] != stops[:-1]))
        firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
        spans = np.stack([numbers[firsts], starts[firsts], stops[lasts]], axis=1).tolist()
        parts = [records.blocks[number].data[start:end] for number, start, end in spans]
        shard.write(b"".join(parts), sizes[at:stop].tolist())
        advance()
        at = stop


def _sorted(held: Sequence[tuple[Records, Array]]) -> tuple[Records, Array]:
    hashes = np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes in held)])
    order = np.argsort(hashes)  # no two are equal
    return Records.join([records for records, _ in held])[order], hashes[order]


def _merged(task: Merge) -> Iterator[Records]:
    skip, left, reported = task.skip, task.records, 0
    threads = pieces.threads_for(task.files)
    for starts, ends in zip(task.offsets.T, task.offsets.T[1:], strict=False):
        rows = np.flatnonzero(ends > starts).tolist()
        places = [(task.files[row], int(starts[row]), int(ends[row])) for row in rows]
        records = _sorted(parallel_map(_read_bucket, places, threads))[0][skip : skip + left]
        skip, left = 0, left - len(records)
        yield records
        del records
        done = task.weight * (task.records - left) // max(1, task.records)
        advance(done - reported)
        reported = done
    advance(task.weight - reported)


def _read_bucket(place: tuple[File, int, int]) -> tuple[Records, Array]:
    file, start, end = place
    data = memoryview(file.read(start, end - start))
    refs, size = framing.scan(data)
    if size != end - start:
        raise DataError("this temporary file was damaged", file.name, offset=start + size)
    hashes = np.frombuffer(data, "<u8", len(refs) - 1, int(refs[-1, START]))
    return Records([Block(data, consecutive(file.name, 0, start))], refs[:-1]), hashes
