"""A quick look at a data set of any size: some of its records, and how many there are in all."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..codec.arrays import Array
from ..codec.columns.cells import Cells
from ..codec.example import BYTES, STEPS, Slot
from ..codec.framing import FRAME_BYTES
from ..codec.records import SIZE, Records
from ..errors import DataError
from ..storage.index.other_tools import idx_names
from ..storage.sources.base import spread_over
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.compression import Compression
from ..storage.tfrecord.reader import ReadOptions, Span, SpanReader
from ..storage.tfrecord.shard import Shard
from ..threads import parallel_map
from . import pieces
from .pieces import Faults

_WHOLE_BYTES = 32_000_000
_SAMPLE_BYTES = 8 << 20
_MOST_RECORDS = 1 << 18
_PLACES = 16
_BLOCK_BYTES = 256 << 10
_SEARCH_BYTES = 16 << 20
_MOST_LOOKED_UP = 512
_QUICK_IDX_BYTES = 256 << 20


class Sample(NamedTuple):
    records: Records  # the sound ones
    faults: Faults
    is_whole: bool
    total: int  # records in the data set
    is_estimate: bool
    compressions: list[Compression]


class _Ration:
    """Cuts short the search for the next record after damage, which could go on for a terabyte."""

    def __init__(self, span: Span) -> None:
        self.left = _SEARCH_BYTES
        self.is_spent = False
        options = ReadOptions(block_bytes=_BLOCK_BYTES, allocator=self, admit=self._admit)
        self.reader = SpanReader(span, options)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        self.left -= shape[0]
        if self.left < 0:
            self.is_spent = True
            self.reader.interrupt()
        return np.empty(shape, dtype)

    def _admit(self, record_bytes: int) -> None:
        self.left += 4 * record_bytes


def browse(span: Span) -> Iterator[Records]:
    """A file's blocks, each in bounded time. It may give up after a damaged record."""
    ration = _Ration(span)
    for records in ration.reader:
        yield records
        if ration.is_spent:
            ration.reader.close()
        ration.left = _SEARCH_BYTES


class _Look(NamedTuple):
    blocks: list[Records]
    faults: Faults
    is_whole: bool


def take_sample(data: TFRecords) -> Sample:
    """All of a small data set. Else the starts of some files, and with offsets their middles."""
    threads = pieces.threads_for(shard.file for shard in data.shards)
    parallel_map(Shard.compare_size, data.shards, threads)
    shards = [shard for shard in data.shards if shard.file.size]
    is_small = data.size < _WHOLE_BYTES and len(shards) <= _MOST_LOOKED_UP
    chosen = shards if is_small else spread_over(shards, _PLACES)
    places = []
    if not is_small:
        _look_up_some(shards, data.size, threads)
    for shard in chosen:
        places += _places(shard, 1 if is_small else _PLACES // len(chosen))
    budget = (2 * _WHOLE_BYTES if is_small else _SAMPLE_BYTES) // max(1, len(places))

    def look(span: Span) -> _Look:
        most_bytes = max(budget, span.shard.file.size + 1) if is_small else budget
        return _look(span, most_bytes, _MOST_RECORDS // (1 if is_small else len(places)))

    looks = parallel_map(look, places, threads)
    faults = Faults()
    for found in looks:
        faults.merge(found.faults)
    faults.add(shard.cut_error() for shard in data.shards if shard.is_cut)
    records = Records.join([block for found in looks for block in found.blocks])
    files = [shard for shard in chosen if not shard.file.is_pipe]
    compressions = list(dict.fromkeys(parallel_map(Shard.judge_compression, files, threads)))
    if len(places) == len(shards) == len(chosen) and all(found.is_whole for found in looks):
        return Sample(records, faults, True, len(records), False, compressions)
    if is_small:
        _look_up_some(shards, data.size, threads)
    total, is_estimate = _count(shards, files, records, threads)
    return Sample(records, faults, False, total, is_estimate, compressions)


def strings_by_row(slot: Slot, cells: Cells) -> list[tuple[int, bytes]]:
    """All of a feature's strings, each with the row of its record."""
    rows = np.arange(len(cells.counts))
    if slot.in_lists:
        rows = rows.repeat(cells.counts * (cells.kinds == STEPS))
        cells = cells.steps()
    chosen = np.flatnonzero(cells.kinds == BYTES)
    owners = rows[chosen].repeat(cells.counts[chosen]).tolist()
    return list(zip(owners, cells.take(chosen.tolist()).strings(), strict=True))


def _look_up_some(shards: list[Shard], size: int, threads: int) -> None:
    """Stored counts, where they are quick to get."""
    first = shards[0].file
    beside = (
        first.store.join(first.store.split(first.path)[0], n) for n in idx_names(first.basename)
    )
    is_slow = size > _QUICK_IDX_BYTES and any(map(first.store.find, beside))

    def written(shard: Shard) -> None:
        if shard.known is None and shard.catalog.may_be_written(shard.file, shard.probe):
            shard.learn(shard.catalog.written(shard.file, False))

    some = spread_over(shards, threads if threads > 1 else _MOST_LOOKED_UP)
    parallel_map(written if is_slow else Shard.look_up, some, threads)
    # A Writer's metadata counts the rest of its shards too.
    if any(shards[0].catalog.descriptions(first)):
        parallel_map(written, shards, threads)


def _places(shard: Shard, count: int) -> list[Span]:
    whole = Span(shard)
    if count < 2 or shard.compression or shard.is_cut or shard.file.is_remote:
        return [whole]
    # Unchecked, since the table may be gigabytes long. A wrong offset fails its record's CRC.
    if (offsets := shard.offsets(check=False)) is None:
        return [whole]
    starts = sorted({step * (len(offsets) - 1) // count for step in range(count)})
    stops: list[int | None] = [*starts[1:], None]
    return [
        Span(shard, start, stop, int(offsets[start]))
        for start, stop in zip(starts, stops, strict=True)
    ]


def _look(span: Span, most_bytes: int, most_records: int) -> _Look:
    blocks, faults = [], Faults()
    size = span.shard.file.size
    try:
        for records in browse(span):
            if span.shard.is_cut and records.origin(0).offset == size:
                break  # the missing records are one fault
            faults.add(records.faults().values())
            blocks.append(pieces.sound(records))
            most_bytes -= int(records.refs[:, SIZE].sum()) + FRAME_BYTES * len(records)
            most_records -= len(records)
            if most_bytes <= 0 or most_records <= 0 or faults.count >= _PLACES:
                return _Look(blocks, faults, False)
    except DataError as error:
        faults.add([error])
    return _Look(blocks, faults, not faults.count or size < _SEARCH_BYTES)


def _count(
    shards: list[Shard], sampled: list[Shard], records: Records, threads: int
) -> tuple[int, bool]:
    """The number of records, and whether any of it is estimated."""
    counted = [(shard.known.records, shard.file.size) for shard in shards if shard.known]
    total, counted_bytes = sum(count for count, _ in counted), sum(size for _, size in counted)
    rest = sum(shard.file.size for shard in shards if not shard.known and not shard.file.is_pipe)
    if len(counted) == len(shards):
        return total, False
    if total:
        return _rounded(total + rest * total / counted_bytes), True
    if not rest or not len(records):
        return len(records), True
    inflated = sum(parallel_map(pieces.inflated_size, sampled, threads))
    ratio = inflated / sum(shard.file.size for shard in sampled) if sampled else 1
    mean_bytes = float(records.refs[:, SIZE].mean()) + FRAME_BYTES
    return max(len(records), _rounded(rest * ratio / mean_bytes)), True


def _rounded(estimate: float) -> int:
    return round(float(f"{estimate:.3g}"))
