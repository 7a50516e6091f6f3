"""Copies records to new shards, in order."""

import bisect
import collections
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...codec.framing import FRAME_BYTES, HEADER_BYTES
from ...codec.records import BLOCK, SIZE, START, Records
from ...storage.index.index_file import ShardFacts
from ...storage.tfrecord.compression import Compression
from ...storage.tfrecord.publish import Target
from ...storage.tfrecord.rollover import RollingShards
from ...storage.tfrecord.shard_writer import ShardWriter
from ..common.faults import Faults, sound
from ..common.inputs import Inputs
from ..common.spans import CheckingReader, SpanTask, whole_file
from ..common.tasks import TaskRunner, advance
from .numbering import RecordNumbering, checked_shard_count, even_edges

_WRITE_BYTES = 1 << 20
_WRITE_RECORDS = 4096


class CopiedShards(NamedTuple):
    shards: list[ShardFacts]
    faults: Faults


class _CopyTask(NamedTuple):
    spans: list[SpanTask]  # to write end to end
    shard_records: list[int]  # of each shard but the last, damaged ones included


class Copier(NamedTuple):
    """How the tasks of one conversion read and write."""

    target: Target
    compression: Compression
    salvage: bool

    def read(self, task: SpanTask, faults: Faults) -> CheckingReader:
        # Fresh metadata would hide that records are gone.
        return CheckingReader(task, faults if self.salvage else None, refuse_short=True)

    def write(
        self, blocks: Iterable[Records], shard_records: Sequence[int] = ()
    ) -> list[ShardFacts]:
        """A shard for each of `shard_records`, and one for the rest. Any may be empty."""
        room = collections.deque([*shard_records, sys.maxsize])
        with RollingShards(self.target, self.compression) as output:
            output.start_shard()
            for records in blocks:
                while len(records) > room[0]:
                    write_frames(output.start_shard(), sound(records[: room[0]]))
                    output.end_shard()
                    records = records[room.popleft() :]
                write_frames(output.start_shard(), sound(records))
                room[0] -= len(records)
                del records  # a shuffle's bucket must go before the next one is read
            for _ in room:
                output.start_shard()
                output.end_shard()
            return output.finish()

    def copy(self, task: _CopyTask) -> CopiedShards:
        faults = Faults()
        blocks = (block for span in task.spans for block in self.read(span, faults))
        return CopiedShards(self.write(blocks, task.shard_records), faults)


def copy_in_order(
    inputs: Inputs, copier: Copier, runner: TaskRunner, shards: int | None, shard_bytes: int | None
) -> CopiedShards:
    if shard_bytes is None and shards in (None, 1):
        inputs.look_up()
        tasks: Iterable[_CopyTask] = [_CopyTask(list(map(whole_file, inputs.shards)), [])]
    else:
        tasks = _tasks(RecordNumbering(inputs, copier.salvage, runner), shards or 1, shard_bytes)
    whole = CopiedShards([], Faults())
    for copied in runner.map(copier.copy, tasks):
        whole.shards.extend(copied.shards)
        whole.faults.merge(copied.faults)
    return whole


def _tasks(numbering: RecordNumbering, shards: int, shard_bytes: int | None) -> Iterable[_CopyTask]:
    if shard_bytes is None:
        cuts = even_edges(numbering.records, shards)[1:-1]
    else:
        cuts = numbering.cuts_by_size(shard_bytes)
        checked_shard_count(len(cuts) + 1)
    starts = numbering.task_starts(cuts)
    shard_records = np.diff([0, *cuts]).tolist()
    first_shards = [0, *(bisect.bisect_left(cuts, cut) + 1 for cut in starts), len(cuts) + 1]
    owned = (shard_records[first : after - 1] for first, after in itertools.pairwise(first_shards))
    return map(_CopyTask, numbering.spans_between(starts), owned)


def write_frames(shard: ShardWriter, records: Records) -> None:
    """Copies whole frames, so each record keeps the CRCs that it was first given."""
    sizes = records.refs[:, SIZE] + FRAME_BYTES
    ends, at = np.cumsum(sizes), 0
    while at < len(records):
        fitting = int(np.searchsorted(ends, ends[at] + _WRITE_BYTES))
        stop = min(max(at + 1, fitting), at + _WRITE_RECORDS)
        numbers, starts = records.refs[at:stop, BLOCK], records.refs[at:stop, START] - HEADER_BYTES
        stops = starts + sizes[at:stop]
        # Neighbours in a block are copied together.
        breaks = np.flatnonzero((numbers[1:] != numbers[:-1]) | (starts[1:] != stops[:-1]))
        firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
        extents = np.stack([numbers[firsts], starts[firsts], stops[lasts]], axis=1).tolist()
        parts = [records.blocks[number].data[start:end] for number, start, end in extents]
        shard.write_run(b"".join(parts), sizes[at:stop].cumsum())
        advance()
        at = stop
